"""From one target's rungs to its fit, and whether that can be trusted."""

from collections.abc import Sequence
from dataclasses import replace
from math import isclose

import numpy as np

from fdvf_fast.checks import late_effects
from fdvf_fast.engine.covariance import JointCovariance
from fdvf_fast.findings import Finding, Kind, kinds
from fdvf_fast.methods.auto import rules
from fdvf_fast.methods.auto.ladder import Ladder, described
from fdvf_fast.methods.auto.rung import DOUBTS, Fault, Rung
from fdvf_fast.methods.fit import Fit

TESTS = ("state_test_z", "history_test_z", "residual_test_z")


def settled(
    joint: JointCovariance, foot: Rung, top: Rung, *, one_step: bool, sees_more: bool
) -> list[Rung] | None:
    """The two ends with one of them set aside, if no rung between them could do better."""
    quiet, noisy = joint.stderr(foot.contrast), joint.stderr(top.contrast)
    if one_step or (not top.fault and noisy <= rules.CHEAP_SAFETY * quiet):
        return [replace(foot, fault=Fault.NEEDLESS), replace(top, fault=None)]
    if sees_more and not top.fault:
        return [replace(foot, fault=Fault.SEES_MORE), top]
    if not (foot.fault or foot.doubt) and isclose(
        foot.fit.value, top.fit.value, rel_tol=rules.ROUNDING
    ):
        return [foot, replace(top, fault=Fault.EXACT)]
    return None


def conclude(joint: JointCovariance, rungs: Sequence[Rung], *, probing: bool) -> Fit:
    """The blend, with the readings and findings of the rung that has most of its weight."""
    ladder = Ladder(joint, rungs)
    blend = ladder.descend()
    leading = int(blend.weights.argmax())
    leader = rungs[leading]
    tests = {
        name: rung.fit.details[name] for rung in rungs for name in TESTS if name in rung.fit.details
    }
    fit = replace(
        leader.fit,
        value=ladder.value(blend.weights),
        contrast=blend.weights @ ladder.contrasts,
        findings=_kept_findings(ladder, leading)
        + _distrust(ladder, leading)
        + [Kind.STEPS_POOLED()] * leader.fit.pooled,
        bias=blend.bias,
        details={**leader.fit.details, **tests, **described(ladder.table(blend))},
    )
    if probing and not leader.fault:
        fit = _probed(joint, ladder, leading, fit)
    return replace(fit, details={**fit.details, "bias_allowance": fit.bias})


def approximated(joint: JointCovariance, fit: Fit, rungs: Sequence[Rung], origin: float) -> Fit:
    """With an allowance for features that only approximate the state. It grows with the distance
    from `origin`, which the log itself settles, up to what an unbiased rung leaves open."""
    if fit.probe is None:
        return fit
    name, usable = "weight_second_moment", [rung for rung in rungs if not rung.fault]
    moments = (np.mean({**own.fit.details, **own.fit.steps}.get(name, 1)) for own in usable)
    deviation = np.sqrt(max([1.0, *moments]) - 1)
    bias = rules.APPROXIMATE_BIAS * deviation * abs(fit.value - origin)
    for gap in (fit - rung.fit for rung in usable if rung.unbiased):
        bias = min(bias, np.hypot(gap.value, gap.noise(joint)))
    bias = float(np.hypot(fit.bias, bias))
    return replace(fit, bias=bias, details={**fit.details, "bias_allowance": bias})


def _kept_findings(ladder: Ladder, leading: int) -> list[Finding]:
    rungs, leader = ladder.rungs, ladder.rungs[leading]
    # The ladder has weighed a doubt if the leader was checked by a rung that is free of it.
    checks = [] if np.isnan(ladder.gaps[leading]) else rungs[leading + 1 :]
    doubts = [{DOUBTS.get(kind) for kind in kinds(rung.fit.findings)} for rung in checks]
    weighed = {kind for kind, doubt in DOUBTS.items() if any(doubt not in own for own in doubts)}
    if leader.fit.pooled:
        # Pooled rungs share their empty cells, so none checks another for them.
        weighed.discard(Kind.SPARSE_CELLS)
    return [finding for finding in leader.fit.findings if finding.kind not in weighed]


def _distrust(ladder: Ladder, leading: int) -> list[Finding]:
    leader = ladder.rungs[leading]
    if leader.fault:
        return [Kind.NO_STABLE_METHOD(name=leader.name, reason=leader.fault.value)]
    checked = not np.isnan(ladder.gaps[leading]) and any(
        not rung.fault for rung in ladder.rungs[leading + 1 :]
    )
    if leader.unbiased or checked:
        return []
    if leader.doubt:
        return [Kind.UNCHECKED(name=leader.name, reason=leader.doubt.value)]
    below = zip(ladder.rungs[1:leading], ladder.gaps[1:leading], strict=True)
    refuted = [
        rung.doubt for rung, gap in below if rung.doubt and abs(gap) > rules.MODELS.trusted_gap
    ]
    return [Kind.METHODS_DISAGREE(reason=doubt.value) for doubt in refuted[:1]]


def _probed(joint: JointCovariance, ladder: Ladder, leading: int, fit: Fit) -> Fit:
    """A rung can be wrong near the logging policy and right at the target. A higher one that passes
    the probe shows which."""
    bound = np.inf
    for index, rung in list(enumerate(ladder.rungs))[leading + 1 :]:
        missed = 0.0 if rung.fit.probe is None else rung.fit.probe.gap
        if fit.probe and not rung.fault and abs(missed) < abs(fit.probe.gap) / 2:
            bound = float(np.hypot(*ladder.gap(ladder.single[leading], ladder.single[index])))
            break
    if fit.probe is None:
        return fit
    score, bias, findings = late_effects.judged(fit.probe, fit.value, fit.bias, joint.units, bound)
    return replace(
        fit,
        bias=bias,
        findings=[*fit.findings, *findings],
        details={**fit.details, "probe_z": score},
    )
