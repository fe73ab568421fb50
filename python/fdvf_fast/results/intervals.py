"""Intervals: for one estimate, and for several at once."""

from typing import NamedTuple

import numpy as np
from scipy.special import ndtr, stdtrit

from fdvf_fast.arrays import Floats

_DRAWS = 40_000


def confidence_interval(
    value: float, stderr: float, level: float, freedom: float
) -> tuple[float, float]:
    half = float(stdtrit(freedom, (1 + level) / 2)) * stderr
    return value - half, value + half


class Leeway(NamedTuple):
    """It says how far an interval reaches past its noise, to allow for bias.

    An estimate whose mean lies between Δ / ratio and Δ · ratio has the sign of Δ. Inverting that
    moves each end away from the other without carrying it across `origin`, so a verdict stands
    however large the effect is. The ends then move by `below` and `above`.
    """

    ratio: float = 1.0
    below: float = 0.0
    above: float = 0.0
    origin: float = 0.0

    def widened(self, interval: tuple[float, float]) -> tuple[float, float]:
        lower, upper = interval
        if self.ratio > 1:
            factors = np.array([self.ratio, 1 / self.ratio])
            lower = self.origin + np.min((lower - self.origin) * factors)
            upper = self.origin + np.max((upper - self.origin) * factors)
        return float(lower - self.below), float(upper + self.above)

    def allowance(self, value: float) -> float:
        """Gives the bias as a standard error, which is half of the longer reach from `value`."""
        lower, upper = self.widened((value, value))
        return max(value - lower, upper - value) / 2 if np.isfinite(value) else 0.0


def joint_level(covariance: Floats, level: float, *, one_sided: bool = False) -> float:
    """The level of two-sided intervals at which all hold together, or all their lower ends do.

    It comes from the largest of normal errors with this covariance, in draws that never change.
    """
    sides = 1 if one_sided else 2
    varying = np.flatnonzero((covariance.diagonal() > 0) & np.isfinite(covariance.diagonal()))
    tail = (1 - level) / sides
    if len(varying) > 1:
        size = np.sqrt(covariance.diagonal()[varying])
        correlation = covariance[np.ix_(varying, varying)] / size / size[:, None]
        values, vectors = np.linalg.eigh(correlation)
        root = vectors * np.sqrt(np.maximum(values, 0)) @ vectors.T
        draws = np.random.default_rng(0).standard_normal((len(size), _DRAWS), np.float32)
        errors = root.astype(np.float32) @ draws
        largest = (errors if one_sided else np.abs(errors)).max(0)
        # Bonferroni's bound holds whatever the draws, and serves where they are too few.
        drawn = ndtr(-float(np.quantile(largest, level))) if (1 - level) * _DRAWS >= 100 else 0.0
        tail = float(np.clip(drawn, tail / len(size), tail))
    return max(1 - 2 * tail, 0.0)
