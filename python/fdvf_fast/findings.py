"""This module lists what a check can find, and the warning that each finding becomes."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from enum import Enum
from functools import partial
from typing import Any, NamedTuple

from fdvf_fast.errors import Notice
from fdvf_fast.wording import Terms

_AUTO = 'Use method="auto".'
_MORE = "Log more episodes, shorten the horizon, or evaluate a policy nearer the logging one."
_TRIED = "Check the propensities, and keep the target to actions that the logging policy takes."
_EPISODES = "Log more episodes, or merge rare observations."


class Wording(NamedTuple):
    code: str
    message: str
    remedy: str
    """This helps whatever the method. It never names one, so advice cannot go round in a circle."""
    if_named: str = ""
    """This takes the remedy's place if the method was not `auto`."""
    unreliable: bool = True
    assumes: str = ""
    """A verdict that carries this warning takes this on trust."""


_caution = partial(Wording, unreliable=False)
_bad_fit = partial(Wording, remedy=_MORE, if_named=_AUTO)


class Kind(Enum):
    """The fields in a message are the facts of its finding."""

    PROPENSITY_MISMATCH = Wording(
        "propensity_mismatch",
        "The propensities disagree with the logged actions: {evidence}.",
        "A propensity is the probability of the action taken in its row: 1 - P(treat) where there "
        "was no treatment. Check too that no rows were filtered out by action, and that steps with "
        "no choice are marked with available=.",
    )
    COLUMN_PREDICTS_ACTION = Wording(
        "propensity_mismatch",
        "The action can be told from more than its propensity allows: {evidence}.",
        "If a column is known only after the action, as a cost or an outcome is, keep it out of "
        "the observation and the policies, or .shift() it. If it was known before, the "
        "propensities are wrong there: each is the probability of the action taken in its row.",
    )
    REWARD_OBSERVED = Wording(
        "propensity_mismatch",
        "The observation holds the reward, {name!r}, so adjusting for it hides an action's effect.",
        "Leave it out, or .shift() it. If it is known before the action, give it an .alias().",
    )
    ESTIMATE_MISSES_COLUMN = Wording(
        "counts_miss_history",
        "The logging policy saw more than its propensities were estimated from: {evidence}.",
        "Estimate them from that too, or log them. If it is known only after the action, keep it "
        "out of the observation.",
    )
    PROPENSITY_HISTORY = _caution(
        "propensity_history",
        "For the same step, observation and action, the propensities vary with the previous "
        "{past}: the logging policy saw more than the observation.",
        "No action is needed if the propensities are true. To sharpen the estimate, add what it "
        "saw to the observation, or set Logs(memory=m).",
    )
    COUNTED_PROPENSITIES = _caution(
        "estimated_propensities",
        "The propensities are the actions' frequencies {where}, given {names}. This assumes that "
        "the logging policy saw nothing else; if it did, the value is biased, and the interval "
        "does not show it.",
        "Log the propensities, or give Counts everything that the logging policy saw.",
        assumes="the logging policy saw only what its propensities were estimated from",
    )
    MODELLED_PROPENSITIES = _caution(
        "estimated_propensities",
        "The propensities come from a model. This assumes that it is right, and that the logging "
        "policy saw nothing else; if not, the value is biased, and the interval does not show it.",
        "Log the propensities, or give the model everything that the logging policy saw.",
    )
    INFERRED_PROPENSITIES = _caution(
        "estimated_propensities",
        "The propensities of {share:.0%} of the rows were inferred from the observation, the step "
        "and the past. In {floored:.2%} of the rows they were raised to a floor of {floor:.2g}.",
        "Give Inferred every column that the logging policy saw, and read sensitivity().",
    )
    CHANGE_INFERRED = _caution(
        "estimated_propensities",
        "How often policy {name!r} arrives at each action was inferred from the observation, the "
        "step and the past. This assumes that the logging policy saw nothing else that matters."
        "{dose}",
        "Put every column that it saw into the observation, and read sensitivity().",
    )
    HIDDEN_STATE_SEEN = _caution(
        "hidden_state_seen",
        "The logging policy seems to have acted on a hidden state. Adjusted for what was logged, "
        "the gain in {name!r} is {first:+.3g}; by a model of that state, it is {second:+.3g}. The "
        "estimate lies halfway, and the interval holds both.",
        "Log what the logging policy saw, or choose some actions at random.",
    )
    HIDDEN_STATE_UNSIZED = HIDDEN_STATE_SEEN._replace(
        message="The logging policy seems to have acted on a hidden state, and too few episodes "
        "show what that does to this estimate.",
        unreliable=True,
    )
    UNCOUNTED_ACTIONS = _caution(
        "uncounted_actions",
        "For {share:.1%} of the decisions that policy {name!r} changes, its action was never "
        "counted with that observation, so the logged actions stand in. The interval allows for "
        "these decisions mattering as much as the others.",
        "Log more episodes, or merge rare observations.",
    )
    UNEVEN_STARTS = _caution(
        "uneven_starts",
        "Episodes start at different steps: {starts}. Each is taken to begin at its first row.",
        "If the export cut off their beginnings, leave those episodes out. If not, pass {ranked}.",
    )
    INFORMATIVE_DROPOUT = Wording(
        "informative_dropout",
        "Episodes were cut off {evidence}. So those that stayed do not stand for the rest.",
        "Pass a horizon that few episodes were cut off before.",
    )
    CORRECTED_DROPOUT = _caution(
        "corrected_dropout",
        "Episodes were cut off {evidence}. The estimate corrects for that, and assumes that "
        "nothing unlogged decided who was cut off.",
        "Put whatever else foretells a cut-off into the observation.",
        assumes="nothing unlogged decided who was cut off",
    )
    NO_MATCH = Wording(
        "no_match",
        "{title} takes no logged row's action.{spelling}",
        "Check that the policy and the log spell their actions alike.",
    )
    NO_OVERLAP = Wording(
        "no_overlap",
        "{title} takes actions that the logging policy does not take: {evidence}.{spelling}",
        "No log can show their effect. Keep the policy to actions that were tried, or mark steps "
        "with no choice by available=.",
    )
    THIN_OVERLAP = Wording(
        "thin_overlap",
        "{title} takes actions that are too rare in this log: {evidence}.{spelling}",
        "Collect more episodes, or evaluate a policy closer to the logging policy.",
    )
    READS_MORE = _caution(
        "rule_outside_observation",
        "{title} reads more than one row's observation{names}. Named methods other than "
        "importance sampling assume that a policy sees nothing else.",
        "Add what it chooses by to observation=, or set Logs(memory=m) for earlier steps.",
    )
    READS_OUTCOME = Wording(
        "rule_outside_observation",
        "{title} reads {names}, which is known only after the action.",
        "Have it choose by what is known before: no policy can be run on more.",
    )
    MODEL_UNTRAINED = _caution(
        "model_taken_as_untrained",
        "The model is taken not to have been trained on this log. If it was, its gain is "
        "overstated.",
        "To judge a model on the log that it learns from, use Policy.from_learner.",
        assumes="no policy was trained on this log",
    )
    POLICY_UNLEARNED = _caution(
        "model_taken_as_untrained",
        "The policy is taken not to have been learned from this log. If it was, its gain is "
        "overstated.",
        "On that log, go by the gain that learn reports, which is cross-fitted.",
    )
    MEMORISED = Wording(
        "memorised_log",
        "Policy {name!r} seems to have been trained on this log: a model that imitates its choices "
        "on other episodes loses {share:.0%} of its gain.",
        "Pass its training code to Policy.from_learner, or judge it on a later log.",
    )
    HIDDEN_STATE = _bad_fit(
        "hidden_state",
        "Earlier steps predict the outcome beyond what the observation tells (z = {score:.1f}), so "
        "the observation is not a state and this value may be biased.",
    )
    ACTIONS_PREDICT = _bad_fit(
        "hidden_state",
        "Earlier actions predict the outcome beyond what the features tell (z = {score:.1f}), so "
        "this value is biased.",
    )
    SPARSE_CELLS = Wording(
        "sparse_cells",
        "The target makes {unseen:.2g} decisions an episode whose observation and action the fit "
        "had no rows for; they were given an average outcome.",
        _EPISODES,
        _AUTO,
    )
    WINDOW_TOO_SHORT = Wording(
        "window_too_short",
        "The history predicts the residuals up to {ratio:.1f} times better than chance would, so "
        "the future's features miss part of the hidden state, and the value may be biased.",
        "If rewards are booked late, as a total at the end is, move each to the step that earned "
        "it.",
        _AUTO,
    )
    UNSTABLE = _bad_fit(
        "unstable_recursion",
        "The weights' second moment reaches {moment:.3g}: the history and the future tell too "
        "little of the hidden state, and errors compound over the steps.",
    )
    GROWING = _bad_fit(
        "unstable_recursion",
        "The fitted backup grows without bound: the history and the future tell too little of the "
        "hidden state, and errors compound.",
    )
    FAILED = _bad_fit(
        "failed",
        "The fit exploded, far beyond any return that the logged rewards allow, so it gives no "
        "value.",
    )
    CROWDED_STEPS = Wording(
        "too_many_features",
        "{steps} steps have fewer than {least} episodes for each feature.",
        _EPISODES,
        _AUTO,
    )
    MANY_STEPS = _bad_fit(
        "too_many_features",
        "About {steps:,.0f} steps are each fitted to at most {episodes:,} episodes, so their small "
        "biases can add up to more than the interval allows for.",
    )
    CROWDED_POOL = Wording(
        "too_many_features",
        "{rows:,.0f} pooled rows are too few for {features:,} features.",
        _EPISODES,
        _AUTO,
    )
    DIRECTIONS_DROPPED = _bad_fit(
        "directions_dropped",
        "The fitted backup grew without bound, so the weakest {dropped} of its {identified} "
        "directions of hidden state were left to plain regression, which can bias the value.",
    )
    DRIFT = Wording(
        "not_stationary",
        "Early and late steps disagree (z = {score:.1f}), but pooling takes the process and both "
        "policies to be the same at every step.",
        "Mark episodes that were cut off with truncated=, or put what changes into the "
        "observation.",
        'Mark episodes that were cut off with truncated=, or use method="auto".',
    )
    FINAL_OUTCOME = Wording(
        "not_stationary",
        "The rewards of the last steps differ from those before, and pooling leaves them out.",
        "Pass a horizon that the longest episodes reach.",
        _AUTO,
    )
    RATIOS_OFF_ONE = Wording(
        "ratios_off_one",
        "The target's probability over the propensity should average 1, and averages {mean:.3g}"
        "{where}: the log lacks actions that the target takes, or the propensities are wrong.",
        _TRIED,
    )
    FEW_EFFECTIVE = _bad_fit(
        "low_effective_sample",
        "The weights rest on {size:.3g} effective episodes of {episodes:,}.",
    )
    WEIGHTS_OFF_ONE = Wording(
        "weights_off_one",
        "The weights average {mean:.3g} and should average 1, so the log lacks episodes that "
        "matter to the target, or the propensities are wrong.",
        _TRIED,
        'Check the propensities, and use method="auto".',
    )
    WEIGHTS_OVERFLOW = Wording(
        "weights_overflow",
        "The weights are too large to add up, so the value given for {label} is that of w{label}.",
        "Weights should average 1: check the propensities.",
    )
    OUTLIVES_LOG = Wording(
        "outlives_log",
        "Only {episodes:,} logged episodes last more than {step:,} steps, but about {chance:.0%} "
        "of the target's would, so its later rewards are not seen.",
        "Pass horizon={step}.",
    )
    TARGET_SEES_MORE = Wording(
        "target_sees_more",
        "The target's probabilities differ between rows of one step, observation and action, which "
        "biases this estimate.",
        "Add what it reads to observation=, or set Logs(memory=m) for earlier steps.",
    )
    LOGGING_MEMORY = Wording(
        "logging_memory",
        "This estimate is biased if the logging policy remembers earlier steps, as its "
        "propensities suggest. It holds if they only follow the hidden state.",
        "Set Logs(memory=m), or add what it remembers to the observation.",
        _AUTO,
    )
    NOT_IDENTIFIED = _bad_fit(
        "not_identified",
        "No weight on the history features reproduces the futures that the target meets, so the "
        "log does not settle this value.",
    )
    SOLVER_STOPPED = Wording(
        "not_converged",
        "The solver stopped after {rounds} rounds, short of the least loss.",
        "Pass a larger ridge, or use fewer features.",
    )
    EM_STOPPED = Wording(
        "not_converged",
        "EM was still improving after {cycles} accelerated cycles.",
        "Try another seed, and compare the values.",
    )
    NO_STANDARD_ERROR = Wording(
        "no_standard_error",
        "A fitted model's own value has no standard error: most of its error comes from the model "
        "being wrong, which its own noise does not show.",
        "",
        _AUTO,
    )
    NO_CANDIDATE_FITS = Wording(
        "no_candidate_fits",
        "Even the best candidate, {winner!r}, has residuals that the log rules out (z = "
        "{score:.1f}). The ranking stands, but its value may be far off.",
        "",
        'Add candidates, or use method="auto" for the value.',
    )
    ASSUMES_CLASSES = _caution(
        "assumes_classes",
        "The interval assumes that one of the value functions is right, and that the weights can "
        "tell it from the others.",
        "",
        'Compare with method="auto".',
        assumes="one of the candidates is right",
    )
    DELAYED_EFFECTS = Wording(
        "delayed_effects",
        "Actions have late or lasting effects that this estimate misses, so it may be too {way} by "
        "about {size:.3g}.",
        "Add what builds up, such as the dose so far, to the observation; or evaluate a policy "
        "nearer the logging one.",
    )
    STEPS_POOLED = _caution(
        "steps_pooled",
        "The steps were pooled, which assumes that neither the system nor the logging policy "
        "changes over an episode.",
        "If they do, add what changes to the observation.",
        assumes="nothing changes over an episode",
    )
    NO_STABLE_METHOD = Wording(
        "no_stable_method",
        "No method is stable on this log. {name} was used, though {reason}.",
        _MORE,
    )
    UNCHECKED = Wording("unchecked", "No stable method could check {name}, and {reason}.", _MORE)
    LENGTHS_FIXED = Wording(
        "lengths_fixed",
        "The episodes are few and of about one length, as in a trial, so the policy is taken not "
        "to change how long they last.",
        "If it may, compare a reward of 1 for each step as well.",
        unreliable=False,
        assumes="the policy does not change how long an episode lasts",
    )
    CONTRADICTED = _bad_fit(
        "methods_disagree",
        "An estimate that assumes less shows this one to be too {way} by about {size:.3g}.",
    )
    SMALL_SAMPLE = _caution(
        "small_sample",
        "With {units}, intervals can cover less often than they claim.",
        "Read the interval as a rough guide, or log more.",
    )
    TINY_SAMPLE = Wording(
        "small_sample",
        "With only {units}, the error cannot be measured well enough for an interval to hold.",
        "Log more, or, if this is a segment, merge it with another.",
    )
    THIN_TAIL = _caution(
        "thin_tail",
        "Only {episodes} episodes pass {steps:,} steps, too few to reweigh, so their later rewards "
        "count as logged; they add up to {size:.3g} an episode of the log.",
        "If those episodes are strays, remove them or pass horizon={steps}.",
    )
    HEAVY_THIN_TAIL = THIN_TAIL._replace(unreliable=True)
    CENSORED = _caution(
        "censored",
        "{episodes:,} episodes were cut off. The estimate assumes that when an episode was cut off "
        "has nothing to do with how it was going.",
        "If late starters differ from early ones, keep only episodes with a full horizon.",
        assumes="episodes were not cut off for how they were going",
    )
    HORIZON_PAST_LOG = Wording(
        "horizon_past_log",
        "The log stops after {steps}, where {share:.0%} of its episodes stop at once, so it shows "
        "nothing of the rest of horizon={horizon}.",
        "If the episodes ended there, leave out horizon=. If they went on, mark them with "
        "truncated=.",
    )
    VALUE_PAST_LOG = Wording(
        "horizon_past_log",
        "About {share:.0%} of the steps that count lie past the log's last, and those who last so "
        "long need not be like the rest.",
        "Pass horizon={steps}, or a smaller discount.",
    )
    REPEATED_REWARD = Wording(
        "repeated_reward",
        "Each episode has one value of {name!r} in all its rows, and the rows were summed.",
        "If it is a result that counts once, name it by outcome=, or pass Metric(outcome=True). "
        "If it is earned again at each step, pass outcome=False.",
    )
    OUTCOME_PAST_HORIZON = Wording(
        "outcome_past_horizon",
        "Some episodes with an outcome go on after {steps}, so their outcomes count as 0.",
        "Leave out the horizon, and mark by truncated= only episodes that were lost. To count only "
        "early outcomes, pass a reward that is 0 before the last row.",
    )
    EXPORT_DATE = Wording(
        "unmarked_cut_off",
        "{share:.0%} of the episodes stop at the log's last step, {last}, though they started at "
        "different times. They seem to have been cut off by the export, and count as ended.",
        "Mark the rows of that step with truncated=, and pass a horizon. If the episodes did end "
        "there, pass truncated=pl.lit(False).",
    )
    SEGMENT_REFUSED = Wording(
        "segment_refused",
        "The method cannot take this segment. {cause}",
        "Merge it with another segment.",
    )
    SMALL_DENOMINATOR = Wording(
        "small_denominator",
        "The ratio's denominator is too near 0, beside its own error, for an interval to hold.",
        "Log more episodes, or compare the two sums as metrics of their own.",
    )
    OVERFLOW = Wording(
        "overflow",
        "The estimate overflowed.",
        "Scale the rewards down, and check the propensities.",
    )
    NO_VARIATION = Wording(
        "no_variation",
        "Every episode gives the same answer, so the log cannot show how wrong it may be: an "
        "outcome that was never logged could change it.",
        "Check the reward column, and that some episodes follow the target.",
    )
    HEAVY_TAIL = Wording(
        "heavy_tail",
        "One or two episodes make most of the variance, so the standard error is a guess.",
        "Look for outlying rewards or tiny propensities, or log more episodes.",
    )

    def __call__(self, **facts: Any) -> "Finding":
        return Finding(self, facts)

    @staticmethod
    def of(notice: Notice) -> "Kind | None":
        """Finds the first kind that gives a warning with this code and effect."""
        wanted = notice.code, notice.unreliable
        return next((k for k in Kind if (k.value.code, k.value.unreliable) == wanted), None)


@dataclass(frozen=True)
class Finding:
    kind: Kind
    facts: Mapping[str, Any] = field(default_factory=dict)

    @property
    def unreliable(self) -> bool:
        return bool(self.kind.value.unreliable)

    def notice(self, named: bool, terms: Terms) -> Notice:
        """Words it in the log's `terms`. `named` says that the method was not `auto`."""
        wording = self.kind.value
        remedy = wording.if_named if named and wording.if_named else wording.remedy
        message, remedy = (terms(text).format(**self.facts) for text in (wording.message, remedy))
        return Notice(wording.code, message, remedy, wording.unreliable)


def kinds(findings: Iterable[Finding]) -> set[Kind]:
    return {finding.kind for finding in findings}
