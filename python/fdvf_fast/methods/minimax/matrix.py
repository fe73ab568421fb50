"""Features on a batch of rows, as a matrix that is never written out."""

from dataclasses import dataclass
from typing import TypeAlias

import numpy as np

from fdvf_fast._native import loss
from fdvf_fast.arrays import Codes, Floats, Singles

BlockArrays: TypeAlias = tuple[Codes, int] | Singles
"""Codes with their number, for an indicator of each; or a matrix. Rows past its end are zero."""


@dataclass(frozen=True)
class FeatureMatrix:
    arrays: list[BlockArrays]
    rows: int

    @staticmethod
    def of(values: Floats) -> "FeatureMatrix":
        """A matrix that is written out already. The kernels take it in single precision."""
        return FeatureMatrix([np.ascontiguousarray(values, np.float32)], len(values))

    @staticmethod
    def constant(rows: int) -> "FeatureMatrix":
        return FeatureMatrix([(np.zeros(rows, np.uint8), 1)], rows)

    @property
    def widths(self) -> list[int]:
        return [part[1] if isinstance(part, tuple) else part.shape[1] for part in self.arrays]

    @property
    def width(self) -> int:
        return sum(self.widths)

    def times(self, coefficients: Floats) -> Floats:
        return loss.times(self.arrays, self.rows, np.ascontiguousarray(coefficients))

    def totals(self, vector: Floats) -> Floats:
        """Xᵀ·vector, as a column."""
        return loss.totals(self.arrays, vector)

    def cross(self, other: "FeatureMatrix", weights: Floats | None) -> Floats:
        """Xᵀ·diag(weights)·other."""
        return loss.cross(self.arrays, other.arrays, min(self.rows, other.rows), weights)
