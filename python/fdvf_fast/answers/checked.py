"""A method's values and differences, with the findings that any method can earn."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

import numpy as np

from fdvf_fast.diagnostics import general, support
from fdvf_fast.diagnostics.findings import Finding, Kind, kinds
from fdvf_fast.diagnostics.stability import has_failed
from fdvf_fast.engine import tally
from fdvf_fast.engine.spread import Spread
from fdvf_fast.engine.steps import solve_tables
from fdvf_fast.engine.study import Study
from fdvf_fast.engine.tasks import Task, both, ready, unless_refused
from fdvf_fast.errors import InputError
from fdvf_fast.logs.dataset import LOGGING_POLICY, Target
from fdvf_fast.methods.fit import Draft, Fit

SHARED_TRAINING = 0.8
"""Each fold trains the others' policies, so their errors go together: for a policy that follows the
sign of pure noise, this multiple of the standard error adds to it."""
ALIKE = 2e-6
"""Probabilities that differ by a smaller share give a gap whose variance is lost in rounding."""
_EXPLODING = {
    Kind.UNSTABLE,
    Kind.GROWING,
    Kind.CROWDED_STEPS,
    Kind.MANY_STEPS,
    Kind.CROWDED_POOL,
}


@dataclass(frozen=True)
class Checked:
    values: Sequence[Fit]
    """The targets', and perhaps then the logging policy's."""
    contrast: Callable[[int, int], Fit]
    """One value less a later one."""
    spread: Spread


@dataclass(frozen=True)
class Context:
    """What those findings need to know of a study."""

    study: Study
    rewards: tally.Rewards
    folded_return: float
    outliving: dict[Target, list[Finding]]

    @staticmethod
    def of(study: Study, by_step: bool) -> "Task[Context]":
        step = support.first_thin_step(study) if by_step and not study.is_wide else None
        fitted = ready(None) if step is None else unless_refused(solve_tables(study, study.targets))
        totals = both(tally.rewards(study), general.later_return(study, study.steps))
        (rewards, (_, folded)), tables = yield from both(totals, fitted)
        outliving = {
            target: support.outliving(study, support.Reach.of(study, tables, lane), step)
            for lane, target in enumerate(study.targets)
            if tables is not None and step is not None
        }
        return Context(study, rewards, folded, outliving)


def checked(context: Context, draft: Draft, spread: Spread) -> Checked:
    targets = [*context.study.targets, LOGGING_POLICY]
    fits = [_unless_failed(context, spread, fit) for fit in draft.finish(spread)]
    last = len(targets) - 1

    def contrast(index: int, base: int) -> Fit:
        pair, plain = (targets[index], targets[base]), fits[index].minus(fits[base])
        if all(target.on_policy for target in pair) or _alike(pair, plain, fits[base], spread):
            return Fit(0.0, np.zeros(len(spread.mean)), exact=True)
        # A copy of the logging policy is exactly as far from the others as that policy is.
        if pair[0].on_policy:
            return contrast(base, last).scaled(-1)
        if pair[1].on_policy and base < last:
            return contrast(index, last)
        if draft.contrast is not None:
            fit = _unless_failed(context, spread, draft.contrast(spread, index, base))
        elif base < last and plain.bias:
            fit = replace(plain, bias=_unshared_bias(spread, fits[index], fits[base], fits[last]))
        else:
            fit = plain
        return _with_findings(context, spread, fit, pair)

    values = [
        _with_findings(context, spread, fit, [target])
        for fit, target in zip(fits, targets, strict=False)
    ]
    return Checked(values, contrast, spread)


def refused(study: Study, error: InputError, compared: bool) -> Checked:
    """For a segment that a method cannot take."""
    fit = Fit(np.nan, None, [Kind.SEGMENT_REFUSED(cause=error)])
    return Checked(
        [fit] * (len(study.targets) + compared),
        lambda index, base: fit,
        Spread.empty(study.census.units),
    )


def _alike(pair: Sequence[Target], gap: Fit, base: Fit, spread: Spread) -> bool:
    """Whether two policies act alike wherever the log could tell them apart."""
    one, other = (target.table for target in pair)
    if one is not None and other is not None:
        return one.shape == other.shape and np.allclose(one, other, ALIKE, 1e-12)
    noise = base.noise(spread)
    return (
        noise > 0
        and abs(gap.value) <= 1e-9 * noise
        and gap.noise(spread) <= 1e-6 * noise
        and not gap.findings
    )


def _unshared_bias(spread: Spread, one: Fit, other: Fit, logging: Fit) -> float:
    """Two gains are taken to share their bias as far as they share their noise."""
    apart = np.hypot(one.minus(logging).noise(spread), other.minus(logging).noise(spread))
    share = np.fmin(one.minus(other).noise(spread) / apart, 1) if apart else 1
    return float(max(share * np.hypot(one.bias, other.bias), abs(one.bias - other.bias)))


def _unless_failed(context: Context, spread: Spread, fit: Fit) -> Fit:
    if fit.mix is None or not kinds(fit.findings) & _EXPLODING:
        return fit
    study, steps = context.study, fit.details.get("horizon", context.study.steps)
    steps = steps or max(study.steps, 1 / (1 - study.discount) if study.discount < 1 else 0)
    if not has_failed(context.rewards, steps, fit.value, spread.stderr(fit.mix)):
        return fit
    return replace(fit, value=np.nan, mix=None, findings=[Kind.FAILED(), *fit.findings])


def _with_findings(context: Context, spread: Spread, fit: Fit, targets: Sequence[Target]) -> Fit:
    study = context.study
    if unseen := max(target.unseen_share for target in targets):
        logged = study.discount ** np.arange(study.steps) * study.reach @ context.rewards.mean
        gain = fit.value - logged * (len(targets) == 1)
        fit = replace(fit, bias=float(np.hypot(fit.bias, unseen / (1 - unseen) * gain)))
    if any(target.cross_fitted for target in targets):
        fit = replace(
            fit, bias=float(np.hypot(fit.bias, SHARED_TRAINING * fit.noise(spread))), weak=None
        )
    stderr = fit.stderr(spread)
    findings = [*fit.findings, *general.of_log(study, context.folded_return, stderr)]
    findings += general.of_horizon(study, fit.details.get("horizon", study.longest))
    off_policy = [target for target in targets if not target.on_policy]
    if not (off_policy or fit.pooled):
        # To count rewards as logged is exact for the logging policy.
        findings = [own for own in findings if own.kind.value.code != "thin_tail"]
    if off_policy and study.dataset.logger_remembers and fit.needs_memoryless_logging:
        findings.append(Kind.LOGGING_MEMORY())
    if fit.mix is not None:
        freedom = spread.freedom_of(fit.mix, gaps=len(targets) > 1)
        findings += general.of_spread(fit.value, stderr, freedom, study.census.units)
    if (
        any(target.sees_more for target in off_policy)
        and fit.needs_memoryless_target
        and study.steps > 1
    ):
        findings.append(Kind.TARGET_SEES_MORE())
    if not fit.pooled:
        findings += [finding for target in targets for finding in context.outliving.get(target, [])]
    return replace(fit, findings=findings)
