"""Tail bounds, each as evidence: minus the logarithm of a bound on the chance of the data."""

import numpy as np
from scipy.special import xlogy

from fdvf_fast.arrays import Floats

SLACK = 1.02
"""Propensities may be off by this factor, which allows for rounding."""
INFERRED_SLACK = 2.0
"""Inferred ones may be off by this factor in some region, which the regressions make up for."""


def threshold(tests: float | Floats) -> Floats:
    """The evidence that one of so many tests reaches by chance once in 100,000 logs."""
    return np.asarray(np.log(1e5 * np.maximum(tests, 1)))


def shortfall(totals: Floats, trials: Floats, cap: float) -> Floats:
    """That weights in [0, cap] average under 1: Chernoff's bound.

    The cap is a guess from the data, and a few rows can show only small weights, hence its floor.
    """
    cap = max(cap, 4.0)
    mean = np.minimum(SLACK * totals / np.maximum(trials, 1), 1)
    return np.asarray(trials / cap * (1 - mean + xlogy(mean, mean)))


def deviation(gap: Floats, variance: Floats) -> Floats:
    """That a sum of terms within 1 of their means is off by `gap`: Bernstein's bound."""
    return np.asarray(gap**2 / np.maximum(2 * (variance + np.abs(gap) / 3), 1e-300) - np.log(2))
