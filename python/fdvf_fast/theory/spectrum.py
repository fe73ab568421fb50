"""The second moments are singular more often than not, so they are solved through their SVD."""

from typing import NamedTuple

import numpy as np

from fdvf_fast.arrays import Flags, Floats

RANK_CUT = 1e-12
"""Singular values below this share of the largest count as zero."""
RANGE_TOLERANCE = RANK_CUT**0.5
"""A covered vector may reach this far into the directions that the cut drops."""


class NearestSolution(NamedTuple):
    """θ is a centre, which is a multiple of all-ones, plus the least offset that fits."""

    spectrum: "Spectrum"
    theta: Floats
    offset: Floats
    gap: Floats  # what the centre leaves of the right side, and the offset solves for
    outside: Floats  # the part of the right side that is out of range; zeros if it is covered
    uncovered: float  # the norm of that part


class Spectrum:
    """It holds the singular values and vectors of a matrix on the `live` states, largest first."""

    def __init__(self, matrix: Floats, live: Flags, *, symmetric: bool = True) -> None:
        left, self.values, right = np.linalg.svd(matrix[np.ix_(live, live)], hermitian=symmetric)
        self.live = live
        self.left, self.right = np.zeros((2, len(live), len(self.values)))
        self.left[live], self.right[live] = left, right.T
        self.rank = int((self.values > RANK_CUT * self.values[0]).sum())
        self._kept = self.left[:, : self.rank], self.values[: self.rank], self.right[:, : self.rank]

    def solve(self, wanted: Floats, centre: float, image: Floats | float) -> NearestSolution:
        """Finds the solution nearest `centre` · 1, given the exact `image` of that point.

        Only the gap meets the matrix, so a sampled matrix still gives on-policy answers exactly.
        """
        left, values, right = self._kept
        gap = wanted - image
        offset = right @ (gap @ left / values)
        outside = gap - left @ (gap @ left)
        scale = max(np.linalg.norm(wanted), np.linalg.norm(image))
        if np.linalg.norm(outside) <= RANGE_TOLERANCE * scale:
            outside = np.zeros_like(outside)
        uncovered = float(np.linalg.norm(outside))
        return NearestSolution(self, centre * self.live + offset, offset, gap, outside, uncovered)

    def inverse_row(self, state: int) -> Floats:
        left, values, right = self._kept
        return left @ (right[state] / values)

    def root(self, power: float) -> Floats:
        """Gives W [rank, S] with WᵀW = Σ^(2·power) on the range of a symmetric Σ."""
        left, values, _ = self._kept
        return np.asarray((left * values**power).T)
