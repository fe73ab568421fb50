"""Intervals: for one estimate, and for several at once."""

import numpy as np
from scipy.special import ndtr, stdtrit

from fdvf_fast.arrays import Floats

_DRAWS = 40_000


def confidence_interval(
    value: float, stderr: float, level: float, freedom: float
) -> tuple[float, float]:
    half = float(stdtrit(freedom, (1 + level) / 2)) * stderr
    return value - half, value + half


def joint_level(covariance: Floats, level: float, *, one_sided: bool = False) -> float:
    """The level of two-sided intervals at which all hold together, or all their lower ends do.

    It comes from the largest of normal errors with this covariance, in draws that never change.
    """
    sides = 1 if one_sided else 2
    varying = np.flatnonzero((covariance.diagonal() > 0) & np.isfinite(covariance.diagonal()))
    tail = (1 - level) / sides
    if len(varying) > 1:
        size = np.sqrt(covariance.diagonal()[varying])
        values, vectors = np.linalg.eigh(
            covariance[np.ix_(varying, varying)] / size / size[:, None]
        )
        root = vectors * np.sqrt(np.maximum(values, 0)) @ vectors.T
        draws = np.random.default_rng(0).standard_normal((len(size), _DRAWS), np.float32)
        errors = root.astype(np.float32) @ draws
        largest = (errors if one_sided else np.abs(errors)).max(0)
        # Bonferroni's bound holds whatever the draws, and serves where they are too few.
        drawn = ndtr(-float(np.quantile(largest, level))) if (1 - level) * _DRAWS >= 100 else 0.0
        tail = float(np.clip(drawn, tail / len(size), tail))
    return max(1 - 2 * tail, 0.0)
