"""Tests of whether the past still predicts a fit's residuals."""

import numpy as np
from scipy.special import ndtri, stdtr

from fdvf_fast.arrays import ratio_or
from fdvf_fast.engine.covariance import JointCovariance
from fdvf_fast.engine.steps import TargetSolution, Test
from fdvf_fast.engine.study import Study
from fdvf_fast.engine.tally import tilt_square
from fdvf_fast.findings import Finding, Kind

TEST_LIMIT = 3.5
# Residuals are noisier in some cells than in others, which alone can double the ratio.
MISFIT_LIMIT = 3.0
# A reward that is booked late spoils one step's fit, which the mean over all steps would hide.
STEP_MISFIT_LIMIT = 4.0
LEAST_FREEDOM = 15


def normal_score(
    test: Test, value: float, stderr: float, units: int, allowed: float = 0.0
) -> float:
    """The z that is as extreme as the t statistic of the part of a gap beyond `allowed`.

    `value` and `stderr` are those of the fit: a gap that is only their rounding scores 0.
    """
    if units < 2 or not np.isfinite([*test, allowed]).all():
        return float("nan")
    noise = test.stderr + 1e-6 * stderr + 1e-9 * abs(value) + 1e-300
    ratio = max(abs(test.gap) - allowed, 0.0) / noise
    tail = float(stdtr(units - 1, -ratio))
    return float(np.copysign(-ndtri(tail) if tail > 0 else ratio, test.gap))


def remembering_score(lane: TargetSolution, joint: JointCovariance, allowed: float = 0.0) -> float:
    """If the features are adequate, weights that remember more of the earlier actions change
    nothing."""
    contrast = lane.contrast(joint)
    # On sparse cells the residuals lean on the step's mean, which alone opens a gap this wide.
    lean = lane.memory * abs(joint.mean_of(contrast) - lane.estimate(joint))
    test = lane.remembered(joint)
    return normal_score(test, lane.value, joint.stderr(contrast), joint.units, max(lean, allowed))


def actions_predict(score: float) -> list[Finding]:
    return [Kind.ACTIONS_PREDICT(score=score)] * bool(abs(score) > TEST_LIMIT)


def misfit_ratios(
    study: Study, lane: TargetSolution, joint: JointCovariance
) -> tuple[float, float]:
    """Sargan's statistic over its degrees of freedom, over all steps and at the worst one: near 1
    for a good fit, and 0 where there is too little to test."""
    readings, (identified, history, _) = lane.readings(joint), lane.solution.extras["ranks"].T
    spare = history - identified
    episodes = (lane.solution.sample or study).step_counts.effective[: study.steps]
    statistic = episodes * lane.solution.extras["misfit"][:, 0, lane.index]
    noise = spare * readings.residual_squares / study.alive
    # Residuals that are only rounding test nothing.
    rounding = 1e-12 * spare @ np.maximum(readings.most_value**2, readings.least_value**2)
    if not (noise.sum() > rounding and spare.sum() >= LEAST_FREEDOM):
        return 0.0, 0.0
    # A step counts by its part in the value, so that a misfit in tiny residuals raises no alarm.
    part = (study.discount ** np.arange(study.steps) * study.reach) ** 2
    floor = part @ noise / part.sum()
    by_step = ratio_or(part * statistic, np.maximum(part * noise, floor), 0.0)
    testable = (spare >= LEAST_FREEDOM) & (floor > 0)
    return float(statistic.sum() / noise.sum()), float(by_step[testable].max(initial=0.0))


def misfit(study: Study, lane: TargetSolution, overall: float, worst: float) -> list[Finding]:
    # The logging policy's own value is right whatever the features.
    if not tilt_square(study, lane.aim) or (overall <= MISFIT_LIMIT and worst <= STEP_MISFIT_LIMIT):
        return []
    return [Kind.WINDOW_TOO_SHORT(ratio=max(overall, worst))]
