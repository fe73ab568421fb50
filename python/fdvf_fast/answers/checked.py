"""A method's values and gains get the findings that any method can earn, and may form ratios."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np

from fdvf_fast.checks import general, support
from fdvf_fast.checks.review import LogChecks, review, target_findings
from fdvf_fast.checks.stability import has_failed
from fdvf_fast.engine import tally
from fdvf_fast.engine.covariance import JointCovariance
from fdvf_fast.engine.steps import solve_tables
from fdvf_fast.engine.study import Study
from fdvf_fast.engine.tasks import Task, both, ready, together, unless_refused
from fdvf_fast.errors import InputError
from fdvf_fast.findings import Finding, Kind, kinds
from fdvf_fast.logs.dataset import LOGGING_POLICY, Target
from fdvf_fast.methods.fit import Fit, PendingFit

SHARED_TRAINING = 0.8
"""Each fold trains the others' policies, so their errors go together: for a policy that follows the
sign of pure noise, this multiple of the standard error adds to it."""
UNSEEN_EVENTS = 1.53
"""No standard error is less than so many rare events would move the estimate. An interval then
reaches three of them, which is as many as go unseen in one log of twenty."""
_CROWDED = {Kind.CROWDED_STEPS, Kind.MANY_STEPS, Kind.CROWDED_POOL}
_EXPLODING = {Kind.UNSTABLE, Kind.GROWING, *_CROWDED}
CLEAR_OF_ZERO = 4.0
"""In standard errors: nearer 0, a denominator makes the ratio's error far from normal."""


@dataclass(frozen=True)
class Checked:
    """For each target, and then perhaps the logging policy, its value and its gain."""

    values: Mapping[Target, Fit]
    gains: Mapping[Target, Fit]
    """These are over the logging policy. There are none unless it was asked for."""
    joint: JointCovariance

    def __or__(self, other: "Checked") -> "Checked":
        """Adds the targets of another dataset. The first one's logging policy is kept."""
        return Checked({**other.values, **self.values}, {**other.gains, **self.gains}, self.joint)


@dataclass(frozen=True)
class Context:
    """What those findings need to know of a study."""

    study: Study
    rewards: tally.Rewards
    folded_return: float
    of_log: Mapping[Target, Sequence[Finding]]
    """These are the findings of the log's own checks."""
    outliving: Mapping[Target, Sequence[Finding]]
    tilt: Mapping[Target, float]
    """This is each target's Ê[(μ − 1)²]."""
    log: LogChecks

    @staticmethod
    def of(study: Study, by_step: bool) -> "Task[Context]":
        targets = [*study.targets, LOGGING_POLICY]
        step = support.first_thin_step(study) if by_step and not study.is_wide else None
        fitted = ready(None) if step is None else unless_refused(solve_tables(study, study.targets))
        totals = both(tally.rewards(study), general.later_return(study, study.steps))
        found = together(target_findings(study, target) for target in targets)
        ((rewards, (_, folded)), tables), of_log = yield from both(both(totals, fitted), found)
        outliving = {
            target: support.outliving(study, support.Reach.of(study, tables, lane), step)
            for lane, target in enumerate(study.targets)
            if tables is not None and step is not None
        }
        tilts = [tally.tilt_square(study, aim) for aim in (yield from tally.aims(study, targets))]
        findings = dict(zip(targets, of_log, strict=True))
        tilt = dict(zip(targets, tilts, strict=True))
        log = yield from review(study)
        return Context(study, rewards, folded, findings, outliving, tilt, log)


def checked(context: Context, draft: PendingFit, joint: JointCovariance) -> Checked:
    targets = [*context.study.targets, LOGGING_POLICY]
    fits = [_unless_failed(context, joint, fit) for fit in draft.finish(joint)]
    values = {
        target: _with_findings(context, joint, fit, target, is_gain=False)
        for fit, target in zip(fits, targets, strict=False)
    }

    def gain(lane: int, target: Target) -> Fit:
        if target.on_policy:
            return Fit(0.0, np.zeros(len(joint.mean)), exact=True)
        fit = fits[lane] - fits[-1]
        if draft.gain is not None:
            fit = _unless_failed(context, joint, draft.gain(joint, lane))
        return _with_findings(context, joint, fit, target, is_gain=True)

    compared = targets if LOGGING_POLICY in values else []
    gains = {target: gain(lane, target) for lane, target in enumerate(compared)}
    return Checked(values, gains, joint)


def refused(studies: Sequence[Study], error: InputError) -> Checked:
    """Stands for the answers in a segment that a method cannot take."""
    fit = Fit(np.nan, None, [Kind.SEGMENT_REFUSED(cause=error)])
    targets = [*(target for study in studies for target in study.targets), LOGGING_POLICY]
    fits = dict.fromkeys(targets, fit)
    return Checked(fits, fits, JointCovariance.empty(studies[0].step_counts.units))


def _unless_failed(context: Context, joint: JointCovariance, fit: Fit) -> Fit:
    if fit.contrast is None or not kinds(fit.findings) & _EXPLODING:
        return fit
    study = context.study
    endless = max(study.steps, 1 / (1 - study.discount) if study.discount < 1 else 0)
    steps = (fit.pooled_horizon or endless) if fit.pooled else study.steps
    if not has_failed(context.rewards, steps, fit.value, joint.stderr(fit.contrast)):
        return fit
    return replace(fit, value=np.nan, contrast=None, findings=[Kind.FAILED(), *fit.findings])


def _with_findings(
    context: Context, joint: JointCovariance, fit: Fit, target: Target, *, is_gain: bool
) -> Fit:
    study = context.study
    if unseen := target.unseen_share:
        logged = study.discount ** np.arange(study.steps) * study.reach @ context.rewards.mean
        gain = fit.value - logged * (not is_gain)
        fit = replace(fit, bias=float(np.hypot(fit.bias, unseen / (1 - unseen) * gain)))
    if target.cross_fitted:
        fit = replace(fit, bias=float(np.hypot(fit.bias, SHARED_TRAINING * fit.noise(joint))))

    stderr, summed = fit.stderr(joint), fit.pooled_horizon if fit.pooled else study.longest
    findings = [*context.of_log[target], *fit.findings, *general.of_log(study)]
    findings += general.of_horizon(study, summed)
    # To count rewards as logged is exact for the logging policy.
    if fit.pooled or not target.on_policy:
        findings += general.of_thin_tail(study, context.folded_return, stderr)
    if where := context.log.dropout:
        kind = Kind.CORRECTED_DROPOUT if fit.corrects_dropout else Kind.INFORMATIVE_DROPOUT
        findings = [found for found in findings if found.kind is not Kind.CENSORED]
        findings.append(kind(evidence=where))
    if not target.on_policy and context.log.logger_remembers and fit.needs_memoryless_logging:
        findings.append(Kind.LOGGING_MEMORY())
    if fit.contrast is not None:
        freedom = joint.freedom_of(fit.contrast, gaps=is_gain)
        findings += general.of_spread(fit.value, stderr, freedom, study.step_counts.units)
    sees_more = target.sees_more and not target.on_policy
    if sees_more and fit.needs_memoryless_target and study.steps > 1:
        findings.append(Kind.TARGET_SEES_MORE())
    if not fit.pooled:
        findings += context.outliving.get(target, [])

    tilt = context.tilt[target]
    weight = max(tilt, np.sqrt(tilt)) + (not is_gain)
    least = UNSEEN_EVENTS * context.rewards.event_size * weight / study.step_counts.effective[0]
    if least > stderr and Kind.NO_VARIATION not in kinds(findings):
        fit = replace(fit, bias=float(np.sqrt(least**2 - fit.noise(joint) ** 2)))
    return replace(fit, findings=findings)


def ratio(above: Checked, below: Checked) -> Checked:
    """Gives a metric that is a ratio of two expected sums, by the delta method."""
    joint = above.joint

    def quotient(top: Fit, bottom: Fit, rate: float, size: Fit) -> Fit:
        """(top − rate·bottom) / size, with its error to first order in those two."""
        # A denominator may well be the same in every episode.
        findings = [*top.findings, *(f for f in bottom.findings if f.kind is not Kind.NO_VARIATION)]
        if not abs(size.value) > CLEAR_OF_ZERO * size.stderr(joint) and size.contrast is not None:
            findings.append(Kind.SMALL_DENOMINATOR())
        unit = 1 / size.value if size.value else np.nan
        contrast = None
        if not (top.contrast is None or bottom.contrast is None or np.isnan(unit * rate)):
            contrast = (top.contrast - rate * bottom.contrast) * unit
        details = {name: reading for name, reading in top.details.items() if name != "ladder"}
        leeway = (top - bottom * rate) * unit
        # The two sums' biases cancel only as far as their gains do.
        sums = top, bottom * rate
        parts = np.nan_to_num([(fit.value - fit.origin) * (1 - 1 / fit.ratio) for fit in sums])
        common = float(np.abs(parts).min() * abs(unit) / 2) * bool(parts.prod() > 0)
        return replace(
            top,
            bounds=(-np.inf, np.inf),
            value=leeway.value,
            contrast=contrast,
            findings=findings,
            bias=leeway.bias,
            ratio=leeway.ratio,
            origin=leeway.origin,
            slack=(leeway.slack[0] + common, leeway.slack[1] + common),
            details=details,
        )

    def value(top: Fit, bottom: Fit) -> Fit:
        rate = top.value / bottom.value if bottom.value else np.nan
        fit = quotient(top, bottom, rate, bottom)
        return replace(fit, value=rate, origin=fit.origin + rate)

    values = {target: value(top, below.values[target]) for target, top in above.values.items()}

    def gain(target: Target) -> Fit:
        top, bottom, start = above.gains[target], below.gains[target], values[LOGGING_POLICY]
        if top.exact and bottom.exact:
            return top
        size = below.values[LOGGING_POLICY] + bottom
        fit = quotient(top, bottom, start.value, size)
        if Kind.SMALL_DENOMINATOR in kinds(start.findings) - kinds(fit.findings):
            fit = replace(fit, findings=[*fit.findings, Kind.SMALL_DENOMINATOR()])
        if fit.contrast is None or start.contrast is None or size.contrast is None:
            return replace(fit, contrast=None)
        carried = (bottom.value * start.contrast + fit.value * size.contrast) / size.value
        return replace(fit, contrast=fit.contrast - carried)

    return Checked(values, {target: gain(target) for target in above.gains}, joint)
