"""Keeping a learned policy to the actions that were tried."""

import numpy as np

from fdvf_fast.arrays import Flags, Floats, ratio_or

FEWEST_EFFECTIVE_ROWS = 5
SHORTFALL = 3.0
"""In standard errors."""


def is_tried(rows: Floats, inverse: Floats, squares: Floats) -> Flags:
    """Whether an action could be taken throughout some rows, from the sums of 1 / propensity and of
    its square over those that took it: the first then comes to about the number of rows."""
    enough = ratio_or(inverse**2, squares, 0.0) >= FEWEST_EFFECTIVE_ROWS
    return enough & (inverse + SHORTFALL * np.sqrt(np.maximum(squares - inverse, 0)) >= 0.98 * rows)


def is_steady(counts: Floats, inverse: Floats, squares: Floats) -> Flags:
    """Whether the rows that took an action all have one propensity, from the same sums. It is then
    known exactly, where a frequency is not."""
    return counts * squares <= inverse**2 * (1 + 1e-9)
