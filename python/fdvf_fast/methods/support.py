"""Whether the log holds the decisions that a target makes: if so, μ averages 1 at every step."""

from collections.abc import Sequence

import numpy as np

from fdvf_fast.arrays import Floats, Integers
from fdvf_fast.errors import Notice
from fdvf_fast.methods.sweep import FittedStep
from fdvf_fast.study import Study

LIMIT_OVER_STEPS = 4.0
LIMIT_AT_ONE_STEP = 5.0
# Gaps below this many decisions an episode are let pass, so that a thin tail raises no alarm.
NEGLIGIBLE_DECISIONS = 0.02


def support_notices(study: Study, steps: Sequence[FittedStep], lane: int) -> tuple[Notice, ...]:
    total, squares = np.array([step.ratio_sums[:, lane] for step in steps]).T
    return ratio_notices(study, total, squares, study.alive)


def ratio_notices(
    study: Study, total: Floats, squares: Floats, rows: Floats | Integers
) -> tuple[Notice, ...]:
    """From Σμ, Σμ² and the number of rows, at each step or over all."""
    gap = total - rows
    # Measured from 1, so that a step where every μ is 0 has a variance.
    variance = np.maximum(squares - 2 * total + rows, 0)
    suspect = np.abs(gap) > LIMIT_AT_ONE_STEP * np.sqrt(variance)
    worst = np.abs(gap[suspect]).sum()
    if abs(gap.sum()) > LIMIT_OVER_STEPS * np.sqrt(variance.sum()):
        worst = max(worst, abs(gap.sum()))
    if worst <= NEGLIGIBLE_DECISIONS * study.episodes:
        return ()
    step = int(np.abs(gap).argmax())
    where = f" at step {step}" if len(gap) > 1 else ""
    return (
        Notice(
            "ratios_off_one",
            "The target's probability over the propensity should average 1, and averages "
            f"{total[step] / rows[step]:.3g}{where}: the log lacks actions that "
            "the target takes, or the propensities are wrong.",
            "Check the propensities, and keep the target to actions that the logging policy takes.",
            unreliable=True,
        ),
    )
