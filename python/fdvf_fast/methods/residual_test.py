"""Tests of whether the past still predicts a fit's residuals."""

from collections.abc import Sequence

import numpy as np

from fdvf_fast.arrays import Flags, Floats, Integers
from fdvf_fast.errors import Notice
from fdvf_fast.logs.dataset import Target
from fdvf_fast.methods.fit import Fit, Influence, spread_of, z_score
from fdvf_fast.methods.lanes import Lanes, ratio_square
from fdvf_fast.methods.sweep import FittedStep, Readings, Weigher, weigh_errors
from fdvf_fast.study import Study

# Residuals are noisier in some cells than in others, which alone can double the ratio.
MISFIT_LIMIT = 3.0
# A reward that is booked late spoils one step's fit, which the mean over all steps would hide.
STEP_MISFIT_LIMIT = 4.0
LEAST_FREEDOM = 15


def residual_tests(
    lanes: Lanes, fitted: Sequence[FittedStep], weighers: Sequence[Weigher], readings: Readings
) -> list[float]:
    """A z-score for each lane, against richer instruments: damped importance weights.

    If the features are adequate, weights that remember more of the earlier actions change nothing.
    """
    study = lanes.study
    squares = np.array([max(ratio_square(study, target), 1.0) for target in lanes.targets])
    # Any more memory than this, and the weights' second moment would grow with the horizon.
    memory = np.minimum(0.5, 0.8 / np.sqrt(squares))
    remembering = weigh_errors(study, fitted, weighers, memory)
    scores = []
    for lane in range(len(lanes)):
        pair = [Influence(readings.key, lane), Influence(remembering.key, lane)]
        spread = spread_of(study.store, study.episodes, pair)
        # On sparse cells the residuals lean on the step's mean, which alone opens a gap this wide.
        lean = memory[lane] * abs(spread.mean[0] - readings.first_value[lane])
        gap = spread.mean[1] - spread.mean[0]
        scores.append(z_score(gap - np.clip(gap, -lean, lean), spread, 0, 1))
    study.store.drop(remembering.key)
    return scores


def misfit_ratios(
    study: Study, misfits: Floats, spare: Integers, readings: Readings
) -> tuple[Floats, Floats]:
    """Sargan's statistic over its degrees of freedom, for each lane, over all steps and at the
    worst one: near 1 for a good fit, and 0 where there is too little to test.

    `misfits` is [steps, lanes], and `spare` counts each step's unused history directions.
    """
    statistic = study.alive[:, None] * misfits
    noise = spare[:, None] * readings.residual_square
    # Residuals that are only rounding test nothing.
    rounding = 1e-12 * spare @ np.maximum(readings.most_value**2, readings.least_value**2)
    testable = (noise.sum(0) > rounding) & (spare.sum() >= LEAST_FREEDOM)
    overall = _ratio(statistic.sum(0), noise.sum(0), testable)
    # A step counts by its part in the value, so that a misfit in tiny residuals raises no alarm.
    part = (study.discount ** np.arange(study.steps) * study.alive / study.episodes)[:, None] ** 2
    floor = (part * noise).sum(0) / part.sum()
    testable = testable & (spare[:, None] >= LEAST_FREEDOM) & (floor > 0)
    return overall, _ratio(part * statistic, np.maximum(part * noise, floor), testable).max(0)


def _ratio(statistic: Floats, noise: Floats, testable: Flags) -> Floats:
    return np.divide(statistic, noise, out=np.zeros_like(noise), where=testable)


def misfit_notices(study: Study, target: Target, fit: Fit) -> tuple[Notice, ...]:
    overall, worst = fit.details["misfit_ratio"], fit.details["step_misfit_ratio"]
    # The logging policy's own value is right whatever the features.
    if abs(ratio_square(study, target) - 1) < 1e-9:
        return ()
    if overall <= MISFIT_LIMIT and worst <= STEP_MISFIT_LIMIT:
        return ()
    return (
        Notice(
            "window_too_short",
            f"The history predicts the residuals up to {max(overall, worst):.1f} times better than "
            "chance would, so the future's features miss part of the hidden state, and the value "
            "may be biased.",
            'Lengthen the future window, or use method="auto". If rewards are booked late, as a '
            "total at the end is, move each to the step that earned it.",
            unreliable=True,
        ),
    )
