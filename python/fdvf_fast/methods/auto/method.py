"""`auto`: which rungs to fit."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cache
from typing import NamedTuple

import numpy as np

from fdvf_fast.checks import endings
from fdvf_fast.checks.general import later_return
from fdvf_fast.checks.history import history_test
from fdvf_fast.checks.review import review
from fdvf_fast.checks.stability import many_steps
from fdvf_fast.engine import tally
from fdvf_fast.engine.covariance import JointCovariance, joint_covariance
from fdvf_fast.engine.study import Study
from fdvf_fast.engine.tasks import Task, both, early, ready, run, together, unless_refused
from fdvf_fast.findings import Kind
from fdvf_fast.hidden_states.grouping import SAMPLE_ROWS
from fdvf_fast.logs.dataset import LOGGING_POLICY, Target
from fdvf_fast.methods.auto import rules, rungs
from fdvf_fast.methods.auto.conclusion import approximated, conclude, settled
from fdvf_fast.methods.auto.direct import Direct, combined, with_direct
from fdvf_fast.methods.auto.rung import Doubt, Fault, Rung
from fdvf_fast.methods.fit import Fit, Method, PendingFit
from fdvf_fast.methods.importance import logged_mean
from fdvf_fast.methods.observational import Observational, needs_adjusting


@dataclass(frozen=True)
class Auto(Method):
    @property
    def label(self) -> str:
        return "auto"

    def plan(self, study: Study, compared: bool) -> Task[PendingFit]:
        if (yield from needs_adjusting(study)):
            return (yield from Observational().plan(study, compared))
        steps = _steps_before_strays(study)
        if steps is None:
            return (yield from _plan(study, compared))
        body = study.first_steps(steps)
        draft, later = yield from both(_plan(body, compared), later_return(study, steps))
        return _with_strays(study, body, draft, *later)


class _Middle(NamedTuple):
    """The rungs between the ends, or the pooled ones that take the place of all."""

    rungs: rungs.Rungs
    targets: Sequence[Target]
    """Those that it serves. The logging policy follows them."""
    is_pooled: bool


class _Lane(NamedTuple):
    ladder: list[Rung]
    logging: list[Rung]
    """The logging policy on the same rungs."""
    is_pooled: bool
    sees_more: bool

    @property
    def top(self) -> Rung | None:
        return None if self.is_pooled else self.ladder[-1]


def _plan(study: Study, compared: bool) -> Task[PendingFit]:
    samples = [study.sample(rules.SETTLING_ROWS), study.whole.sample(SAMPLE_ROWS)] * (
        study.steps > 1
    )
    yield from early(
        tally.rewards(study),
        tally.aims(study, study.targets),
        tally.logging_table(study),
        history_test(study),
        *samples,
    )
    remembers = (yield from review(study)).logger_remembers
    table, count = (yield from tally.logging_table(study)), len(study.targets)
    targets = [*study.targets, replace(LOGGING_POLICY, table=table)]
    # Only pooling can see past the log's last step, and nothing can check it there.
    beyond = bool(study.step_counts.censored[-1] and study.steps == study.longest)
    logged, direct, ends = None, None, rungs.NONE
    if beyond:
        pooled = yield from rungs.pooled(study, targets, endings.pooled_horizon(study))
        middles = [_Middle(pooled, targets[:-1], True)]
    else:
        modelled = both(rungs.ends(study, targets), _middle(study, targets))
        plain = both(logged_mean(study), Direct.of(study) if study.steps > 1 else ready(None))
        (ends, middles), (logged, direct) = yield from both(modelled, plain)

    @cache
    def lanes(joint: JointCovariance) -> list[_Lane]:
        outer: list[Sequence[Rung]] = [*zip(*ends.finish(joint), strict=True)] or [()] * len(
            targets
        )
        found: dict[Target, _Lane] = {}

        def ladder(lane: int, between: list[Rung]) -> list[Rung]:
            return [
                _for_log(study, own, remembers)
                for own in (*outer[lane][:1], *between, *outer[lane][1:])
            ]

        for middle in middles:
            inner = middle.rungs.finish(joint)
            for place, target in enumerate(middle.targets):
                wanted = [rung for rung in inner if rung[place].fault is not Fault.SPARE]
                steps = ladder(targets.index(target), [rung[place] for rung in wanted])
                logging = ladder(count, [rung[-1] for rung in wanted])
                found[target] = _Lane(steps, logging, middle.is_pooled, target.sees_more)
        return [found[target] for target in study.targets]

    def modelled_fit(joint: JointCovariance, lane: _Lane, *, of_gain: bool) -> Fit:
        fit = concluded(joint, lane)
        if not study.is_wide:
            return fit
        origin = 0.0 if of_gain else lane.logging[1 - beyond].fit.value
        return approximated(joint, fit, lane.ladder, origin)

    def concluded(joint: JointCovariance, lane: _Lane) -> Fit:
        ladder, _, is_pooled, sees_more = lane
        if beyond:
            return conclude(joint, ladder, probing=False)
        ends = settled(joint, ladder[0], ladder[-1], one_step=study.steps == 1, sees_more=sees_more)
        fit = conclude(joint, ends or (ladder[1:-1] if is_pooled else ladder), probing=True)
        biased = sees_more and fit.needs_memoryless_target and study.steps > 1
        return replace(
            fit,
            findings=[*fit.findings, *[Kind.TARGET_SEES_MORE()] * biased],
            needs_memoryless_target=False,
        )

    def finish(joint: JointCovariance) -> list[Fit]:
        fits = [modelled_fit(joint, own, of_gain=False) for own in lanes(joint)]
        if logged is None:
            return fits + [conclude(joint, lanes(joint)[0].logging, probing=False)] * compared
        (mean,) = logged.finish(joint)
        if direct is not None:
            gains = (direct.gain(joint, lane) + mean for lane in range(count))
            tops = (own.top for own in lanes(joint))
            fits = [with_direct(joint, *own) for own in zip(fits, gains, tops, strict=True)]
        return fits + [mean] * compared

    def gain(joint: JointCovariance, lane: int) -> Fit:
        own = lanes(joint)[lane]
        ladder = [ours - theirs for ours, theirs in zip(own.ladder, own.logging, strict=True)]
        gap = own._replace(ladder=ladder)
        fit = modelled_fit(joint, gap, of_gain=True)
        if direct is None:
            return fit
        return combined(joint, fit, direct.gain(joint, lane), gap.top, of_gain=True)[0]

    influences = [
        *ends.influences,
        *(part for own in middles for part in own.rungs.influences),
        *(logged.influences if logged else ()),
    ]
    return PendingFit(
        influences + ([direct.gains.influence] if direct else []), finish, compared, gain
    )


def _for_log(study: Study, rung: Rung, logger_remembers: bool) -> Rung:
    """A logging policy that may remember is a doubt, which the ladder weighs, and not a fault."""
    if study.is_wide:
        rung = replace(rung, most_kept=rules.APPROXIMATE_SHARE)
    if not (logger_remembers and rung.fit.needs_memoryless_logging):
        return rung
    fit = replace(rung.fit, needs_memoryless_logging=False)
    return replace(rung, fit=fit, doubt=rung.doubt or Doubt.LOGGER_REMEMBERS)


def _steps_before_strays(study: Study) -> int | None:
    """Where a small log's episodes end, if only one or two that go on keep it from pooling."""
    steps = int(np.count_nonzero(study.step_counts.alive > rules.MOST_STRAYS))
    if (
        not (_is_small_and_long(study) and 0 < steps < study.longest == study.steps)
        or study.step_counts.censored.any()
    ):
        return None
    pools = endings.ends_steadily
    return steps if pools(study.first_steps(steps)) and not pools(study) else None


def _with_strays(
    study: Study, body: Study, draft: PendingFit, total: float, size: float
) -> PendingFit:
    """Their later rewards count as logged. Their later decisions may gain as much as the others."""
    worth = study.discount ** np.arange(study.steps) * study.reach
    share = float(worth[body.steps :].sum() / worth[: body.steps].sum())
    findings = [Kind.THIN_TAIL(episodes=study.alive[body.steps], steps=body.steps, size=size)]

    def widened(fit: Fit, shift: float, bias: float) -> Fit:
        return replace(
            fit,
            value=fit.value + shift,
            bias=float(np.hypot(fit.bias, bias)),
            findings=[*fit.findings, *findings],
        )

    def gain(joint: JointCovariance, lane: int) -> Fit:
        assert draft.gain is not None
        fit = draft.gain(joint, lane)
        return widened(
            fit,
            0.0,
            min(share, rules.LEAST_BIAS_SHARE)
            * max(abs(fit.value) - rules.SURE_GAIN * fit.stderr(joint), 0),
        )

    def finish(joint: JointCovariance) -> list[Fit]:
        return [widened(fit, total, size) for fit in draft.finish(joint)]

    return replace(draft, finish=finish, gain=gain, scope=body.scope)


def _middle(study: Study, targets: Sequence[Target]) -> Task[list[_Middle]]:
    *judged, logging = targets
    if study.steps == 1:
        return [_Middle(rungs.NONE, judged, False)]
    easy = [] if study.is_wide else (yield from _settled_by_ends(study, targets))
    hard = [target for target in judged if target not in easy]
    middles = (yield from _between(study, [*hard, logging])) if hard else []
    return [_Middle(rungs.NONE, easy, False), *middles]


def _between(study: Study, targets: Sequence[Target]) -> Task[list[_Middle]]:
    judged = targets[:-1]
    rewards = yield from tally.rewards(study)
    if (
        _is_small_and_long(study)
        and endings.ends_steadily(study)
        and not endings.final_outcome(study, rewards)
    ):
        # Pooling by choice must not change the question, so it stops where the episodes must end.
        steps = study.longest if endings.has_fixed_end(study) else study.dataset.horizon
        horizon = None if steps is None else endings.unless_endless(int(steps), study.discount)
        if pooled := (yield from unless_refused(rungs.pooled(study, targets, horizon))):
            return [_Middle(pooled, judged, True)]
        if len(judged) > 1:
            # A target that cannot be pooled must not change the answers for the others.
            alone = yield from together(_between(study, [one, targets[-1]]) for one in judged)
            return [middle for (middle,) in alone]
    return [_Middle((yield from rungs.between(study, targets)), judged, False)]


def _settled_by_ends(study: Study, targets: Sequence[Target]) -> Task[list[Target]]:
    """Lists the targets that need no rung between the ends, as far as a sample shows."""
    sample = yield from study.sample(rules.SETTLING_ROWS)
    ends = run(unless_refused(rungs.ends(sample, targets)))
    if ends is None:
        return []
    joint = run(joint_covariance(sample, ends.influences))
    pairs = zip(targets[:-1], *ends.finish(joint), strict=False)
    return [
        target
        for target, foot, top in pairs
        if settled(joint, foot, top, one_step=False, sees_more=target.sees_more)
    ]


def _is_small_and_long(study: Study) -> bool:
    few = study.episodes < rules.FEW_EPISODES or bool(many_steps(study))
    return few and study.rows >= rules.LONG_EPISODES * study.episodes
