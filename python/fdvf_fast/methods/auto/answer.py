"""From one target's candidates to its gain, with the table that explains it."""

from collections.abc import Sequence
from functools import reduce
from operator import add
from typing import Any

import numpy as np

from fdvf_fast.arrays import Floats
from fdvf_fast.checks.residuals import normal_score
from fdvf_fast.engine.covariance import JointCovariance
from fdvf_fast.engine.study import Study
from fdvf_fast.findings import Finding, Kind
from fdvf_fast.methods.auto import rule
from fdvf_fast.methods.auto.candidates import CHECKS, Candidate, Estimator, Fault
from fdvf_fast.methods.fit import Fit

CLEAR_GAIN = 5.0, 12.0
"""As a gain passes these multiples of some noise, it can carry that noise in the value's place."""
NOTABLE_WEIGHT = 0.05
_TESTS = "state_test_z", "history_test_z", "residual_test_z"


def gain_from(
    study: Study,
    joint: JointCovariance,
    candidates: Sequence[Candidate],
    baseline: Fit,
    distance: float,
) -> Fit:
    """Gives the gain that, added to `baseline`, is the target's value."""
    usable = [each for each in candidates if each.fault in (None, Fault.EXPLODED)]
    usable = usable or [candidates[0]]
    weights, biases, ratio, selection, slack = rule.weigh(_evidence(study, joint, usable, distance))
    gain = _mean([each.gain for each in usable], weights)
    logging = _mean([each.logging for each in usable], weights)
    # A model's value of the logging policy lacks some of the logged mean's noise. Since the value
    # and the gain must differ by that mean, one of them has to carry it.
    surplus = logging - baseline
    clarity = np.nan_to_num(abs(gain.value) / max(surplus.noise(joint), 1e-300))
    if moved := float(np.interp(clarity, CLEAR_GAIN, (0, 1))):
        gain += surplus * moved
    values = [each.gain + each.logging * moved + baseline * (1 - moved) for each in candidates]
    weighed = {each.estimator: found for each, *found in zip(usable, weights, biases, strict=True)}
    pairs = zip(candidates, values, strict=True)
    rows = [_row(joint, each, value, *weighed.get(each.estimator, (0, 0))) for each, value in pairs]

    ranked = [usable[place] for place in np.argsort(-weights, kind="stable")]
    fitted = next((each for each in ranked if not each.estimator.is_direct), candidates[0]).gain
    pooled = float(weights @ [each.gain.pooled for each in usable])
    return Fit(
        gain.value,
        gain.contrast,
        _findings(ranked) + [Kind.STEPS_POOLED()] * (pooled >= NOTABLE_WEIGHT),
        bias=selection,
        steps=fitted.steps,
        details=_details(joint, candidates, fitted, rows),
        needs_memoryless_logging=False,
        needs_memoryless_target=ranked[0].gain.needs_memoryless_target,
        pooled=pooled > 0.5,
        pooled_horizon=fitted.pooled_horizon,
        ratio=ratio,
        slack=(slack, slack),
    )


def _mean(fits: Sequence[Fit], weights: Floats) -> Fit:
    return reduce(add, (fit * weight for fit, weight in zip(fits, weights, strict=True) if weight))


def _evidence(
    study: Study, joint: JointCovariance, usable: Sequence[Candidate], distance: float
) -> rule.Evidence:
    gains, episodes = [each.gain for each in usable], float(study.step_counts.effective[0])
    contrasts = np.array([gain.contrast for gain in gains])
    covariance = np.nan_to_num(joint.covariance_of(contrasts))
    np.fill_diagonal(covariance, np.maximum(covariance.diagonal(), 0))
    return rule.Evidence(
        [each.estimator for each in usable],
        np.nan_to_num([gain.value for gain in gains]),
        covariance,
        np.array([joint.freedom_of(contrast, gaps=True) for contrast in contrasts]),
        np.array([each.doubt is not None for each in usable]),
        np.array([each.fault is not None for each in usable]),
        np.nan_to_num([gain.probe or (0.0, 0.0) for gain in gains]),
        distance,
        episodes,
        min(gain.details.get("effective_sample_size", episodes) for gain in gains),
        study.is_wide,
    )


def _findings(ranked: Sequence[Candidate]) -> list[Finding]:
    """Keeps what is held against the leading candidate, unless a sound one has checked it."""
    leader, *others = ranked
    sound = [each.estimator for each in others if not (each.doubt or each.fault)]
    if any(kind.is_direct for kind in (leader.estimator, *sound)):
        return []
    if leader.fault:
        reason = leader.fault.value
        return [*leader.gain.findings, Kind.NO_STABLE_METHOD(name=leader.name, reason=reason)]
    if not leader.doubt or any((leader.estimator, kind) in CHECKS for kind in sound):
        return [] if leader.doubt else [*leader.gain.findings]
    return [*leader.gain.findings, Kind.UNCHECKED(name=leader.name, reason=leader.doubt.value)]


def _row(
    joint: JointCovariance, candidate: Candidate, value: Fit, weight: float, bias: float
) -> dict[str, Any]:
    role = "Used" if weight >= 0.5 else "Partly used" if weight >= NOTABLE_WEIGHT else "Not used"
    verdict = f"{role}: it assumes {'that ' * (candidate.estimator is not Estimator.WEIGHTS)}"
    verdict += candidate.estimator.value.assumes
    verdict += f", but {candidate.doubt.value}" if candidate.doubt else ""
    verdict += f"; its checks allow a bias of {bias:.2g}." if bias > 0 else "."
    if candidate.fault:
        role = "Used for want of better, though" if weight else "Set aside:"
        verdict = f"{role} {candidate.fault.value}."
    figures = {"value": value.value, "stderr": value.noise(joint), "weight": float(weight)}
    return {"rung": candidate.name, **figures, "verdict": verdict}


def _details(
    joint: JointCovariance, candidates: Sequence[Candidate], fitted: Fit, rows: list[dict[str, Any]]
) -> dict[str, Any]:
    """`fitted` is the leading estimate among those that are not direct."""
    readings = (each.gain.details for each in candidates)
    details = {**fitted.details} | {n: found[n] for found in readings for n in _TESTS if n in found}
    if fitted.probe:
        details["probe_z"] = -normal_score(fitted.probe, fitted.value, 0.0, joint.units)
    leader = max(rows, key=lambda row: row["weight"])
    weight, name = leader["weight"], leader["rung"]
    choice = f"{weight:.0%} of the answer comes from {name}. {leader['verdict']}"
    return details | {"ladder": rows, "leading_rung": name, "choice": choice}
