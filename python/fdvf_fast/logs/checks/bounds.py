"""Tail bounds, each as evidence: minus the logarithm of a bound on the chance of the data."""

import numpy as np
from scipy.special import xlogy

from fdvf_fast.arrays import Floats

SLACK = 1.02
"""Propensities may be off by this factor, which allows for rounding."""
_STAKES = np.array([0.5, 0.2, 0.06, 0.015, 0.003, 0.0005])


def threshold(tests: float | Floats) -> Floats:
    """The evidence that one of so many tests reaches by chance once in 100,000 logs."""
    return np.asarray(np.log(1e5 * np.maximum(tests, 1)))


def winnings(weights: Floats, counts: Floats) -> Floats:
    """[stakes, rows]: the log gain, over a weight of 0, of betting that weights exceed 1."""
    odds = (_STAKES / (1 - _STAKES) / SLACK)[:, None]
    return np.asarray(counts * np.log1p(odds * weights))


def excess(gains: Floats, trials: Floats) -> Floats:
    """That nonnegative weights average over 1, from their summed `winnings` [stakes, tests].

    The wealth Π(1 + λ(w − 1)) has mean at most 1, whatever the tails; Markov's bound does the rest.
    """
    wealth = gains + np.log1p(-_STAKES)[:, None] * trials
    return np.asarray(wealth.max(axis=0) - np.log(len(_STAKES)))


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
