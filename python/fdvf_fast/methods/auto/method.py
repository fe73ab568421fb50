"""`auto` fits several candidates for each gain, and weighs them by one rule.

`candidates` declares them, `fitting` fits those that a log calls for, `doubts` lists what is
known against each, `rule` weighs them, and `answer` explains the result.
A value is the logging policy's value plus the gain.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cache

import numpy as np

from fdvf_fast.checks import endings
from fdvf_fast.checks.history import history_test
from fdvf_fast.engine import tally
from fdvf_fast.engine.covariance import JointCovariance
from fdvf_fast.engine.gains import Gains
from fdvf_fast.engine.study import Study
from fdvf_fast.engine.tasks import Task, both, early, unless_refused
from fdvf_fast.findings import Kind
from fdvf_fast.hidden_states.predictive import fitted_state
from fdvf_fast.logs.dataset import LOGGING_POLICY
from fdvf_fast.methods.auto import fitting
from fdvf_fast.methods.auto.answer import gain_from
from fdvf_fast.methods.auto.candidates import RUNS, Candidate, Estimator
from fdvf_fast.methods.auto.doubts import Signs, candidate, overflow
from fdvf_fast.methods.fit import Fit, Method, PendingFit
from fdvf_fast.methods.importance import logged_mean
from fdvf_fast.methods.observational import Observational, needs_adjusting

STAYING_SHARE = 0.9
"""A log is a trial if this share of its episodes last over half as long as the median one."""


@dataclass(frozen=True)
class Auto(Method):
    @property
    def label(self) -> str:
        return "auto"

    def plan(self, study: Study, compared: bool) -> Task[PendingFit]:
        samples = [each.sample() for each in (study, study.whole)]
        samples *= study.longest > 1
        is_modelled = study.is_wide and study.steps > 1 and not study.dataset.estimated
        state = [unless_refused(fitted_state(study))] if is_modelled else []
        yield from early(tally.rewards(study), tally.aims(study, study.targets), *samples, *state)
        adjusts = yield from needs_adjusting(study)
        pending = yield from (Observational().plan if adjusts else _plan)(study, compared)
        return (yield from bounded(study, pending))


def _plan(asked: Study, compared: bool) -> Task[PendingFit]:
    trial = yield from even_trial(asked)
    study, scale = trial or (asked, None)
    yield from early(tally.logging_table(study), history_test(study))
    table = yield from tally.logging_table(study)
    targets = [*study.targets, replace(LOGGING_POLICY, table=table)]
    logged = direct = with_endings = None
    if study.runs_past_log:
        # Only pooling can see past the log's last step, and nothing can check it there.
        fitted = yield from fitting.pooled(study, targets, endings.pooled_horizon(study))
    elif study.steps == 1:
        (_, weights), logged = yield from both(fitting.ends(study, targets), logged_mean(study))
        fitted = [weights]
    else:
        plain = both(logged_mean(asked), fitting.direct(study))
        fitted, (logged, direct) = yield from both(fitting.ladder(study, targets), plain)
        with_endings = (yield from fitting.direct(asked)) if trial else None
    signs = yield from Signs.of(study, fitted)
    fits = _Fits(study, fitted, logged, direct, with_endings, scale, signs, asked.longest)

    def finish(joint: JointCovariance) -> list[Fit]:
        baseline, lanes = fits.baseline(joint), range(len(study.targets))
        values = [gain(joint, lane).added_to(baseline, joint) for lane in lanes]
        return values + [baseline] * compared

    scopes = {influence: study.scope for each in fitted for influence in each.pending.influences}
    for gains, source in (direct, study), (with_endings, asked):
        scopes |= {gains.influence: source.scope} if gains else {}
    gain, influences = cache(fits.gain), [*scopes, *(logged.influences if logged else ())]
    return PendingFit(influences, finish, compared, gain, scopes)


@dataclass(frozen=True)
class _Fits:
    """All that was fitted for one study. Given the covariance, it yields candidates and gains."""

    study: Study
    fitted: Sequence[fitting.Fitted]
    logged: PendingFit | None
    """This is the logged mean return, unless the horizon lies past the log."""
    direct: Gains | None
    with_endings: Gains | None
    """For a trial, these come from the episodes as they were logged."""
    trial_scale: float | None
    signs: Signs
    longest: int

    def baseline(self, joint: JointCovariance) -> Fit:
        if self.logged is not None:
            return self.logged.finish(joint)[0]
        nothing = Fit(0.0, np.zeros(len(joint.mean)))
        values = [candidate(each, each.finish(joint)[-1], nothing, joint) for each in self.fitted]
        return gain_from(self.study, joint, values, nothing, 0.0)

    def gain(self, joint: JointCovariance, lane: int) -> Fit:
        baseline = self.baseline(joint)
        found = [*self._modelled(joint, lane, baseline), *self._direct(joint, lane, baseline)]
        found = self.signs.held_against(found, joint, lane, self.direct)
        # Without the direct estimates, the deviation of μ bounds the share of decisions changed.
        distance = self.direct.distance(joint, lane) if self.direct else self.signs.tilts[lane] / 2
        fit = gain_from(self.study, joint, found, baseline, float(np.fmin(distance, 1)))
        if self.trial_scale is None:
            return fit
        findings = [*fit.findings, Kind.LENGTHS_FIXED()]
        return replace(fit, findings=findings, pooled_horizon=self.longest)

    def _modelled(self, joint: JointCovariance, lane: int, baseline: Fit) -> Iterator[Candidate]:
        target = self.study.targets[lane]
        for each in self.fitted:
            if target in each.targets and target not in each.needless_for:
                fits = each.finish(joint)
                found = candidate(each, fits[each.targets.index(target)], fits[-1], joint)
                if self.trial_scale is not None:
                    found = replace(found, gain=found.gain * self.trial_scale, logging=baseline)
                yield found

    def _direct(self, joint: JointCovariance, lane: int, baseline: Fit) -> Iterator[Candidate]:
        for estimator in (each for each in Estimator if self.signs.has_runs(lane, RUNS.get(each))):
            is_plain = estimator is not Estimator.ENDINGS
            if estimator.is_direct and (gains := self.direct if is_plain else self.with_endings):
                contrast = gains.contrasts(joint, lane)[list(estimator.value.terms)].sum(0)
                gain = Fit(joint.mean_of(contrast), contrast)
                gain = replace(gain, needs_memoryless_logging=False, needs_memoryless_target=False)
                gain *= self.trial_scale if is_plain and self.trial_scale else 1
                fault = overflow(gain, joint)
                yield Candidate(estimator, estimator.value.title, gain, baseline, fault=fault)


def even_trial(study: Study) -> Task[tuple[Study, float] | None]:
    """Gives a trial of uneven lengths as one of its median length, and its gains' factor.

    A few endings cannot show how actions change an episode's length, and allowing for that would
    swamp the gain. So shorter episodes count as cut off, unless their length or end is the reward.
    """
    alive, dataset = study.step_counts.alive, study.dataset
    median = int(np.count_nonzero(2 * alive >= study.episodes))
    uneven = alive[-1] < study.episodes and alive[median // 2] >= STAYING_SHARE * study.episodes
    if not (uneven and fitting.is_small_and_long(study)) or study.step_counts.censored.any():
        return None
    sample = yield from study.sample()
    last = ~sample.shard.leaving(sample.steps)[0]
    squares = (sample.reward - np.median(sample.reward)) ** 2
    is_denominator = dataset.reward_names[study.scope.metric] not in dataset.metrics
    if not (is_denominator or squares[last].sum() < squares.sum() / 4):
        return None
    worth = study.discount ** np.arange(study.longest)
    mass = study.step_counts.mass
    return study.cut_off_before(median), float(worth @ mass / mass[0] / worth[:median].sum())


def bounded(study: Study, pending: PendingFit) -> Task[PendingFit]:
    """Keeps each value within what the logged rewards can add up to, as a risk within 0 and 1."""
    rewards, steps = (yield from tally.rewards(study)), 1.0
    if study.longest > 1 or study.runs_past_log:
        sample = yield from study.sample()
        unended = np.logical_or(*sample.shard.leaving(sample.steps))
        steps = np.inf if sample.reward[unended].any() else 1.0
    least, most = min(rewards.least.min(), 0), max(rewards.most.max(), 0)
    # Where no reward was ever logged, its size is not known.
    bounds = (least and least * steps, most and most * steps) if least < most else (-np.inf, np.inf)

    values = cache(pending.finish)

    def within(fit: Fit) -> Fit:
        return replace(fit, value=float(np.clip(fit.value, *bounds)), bounds=bounds)

    def finish(joint: JointCovariance) -> list[Fit]:
        return [within(fit) for fit in values(joint)]

    def gain(joint: JointCovariance, lane: int) -> Fit:
        assert pending.gain is not None
        fit, value = pending.gain(joint, lane), values(joint)[lane]
        return replace(fit, value=fit.value + within(value).value - value.value)

    return replace(pending, finish=finish, gain=gain)
