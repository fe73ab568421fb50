"""Features on a batch of rows, as a matrix that is never written out."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy import sparse

from fdvf_fast._native import moments
from fdvf_fast.arrays import Floats
from fdvf_fast.features.design import Block, BlockArrays, Side, block_arrays
from fdvf_fast.methods.lanes import LANES
from fdvf_fast.store.shard import Shard
from fdvf_fast.store.store import Scratch
from fdvf_fast.study import Scope


@dataclass(frozen=True)
class FeatureMatrix:
    """X, with a row for each of `rows` rows and a column for each feature of `side`."""

    side: Side
    arrays: list[BlockArrays]
    rows: int

    @staticmethod
    def at(side: Side, shard: Shard, scratch: Scratch, scope: Scope, step: int) -> "FeatureMatrix":
        """On the episodes alive at `step`."""
        arrays = block_arrays(side.blocks, shard, scratch, scope, step)
        return FeatureMatrix(side, arrays, scope.alive(shard, step))

    @staticmethod
    def of(values: Floats) -> "FeatureMatrix":
        """A matrix that is written out already. The kernels take it in single precision."""
        rows, width = values.shape
        arrays = None, width, None, 0.0, np.ascontiguousarray(values, np.float32)
        return FeatureMatrix(Side.of(Block("dense", "", 0, width)), [arrays], rows)

    def times(self, coefficients: Floats) -> Floats:
        """X·coefficients, for any number of columns."""
        parts = []
        for group in _lane_groups(coefficients):
            parts.append(np.empty((self.rows, group.shape[1])))
            raw = np.ascontiguousarray(self.side.spread(group))
            moments.predict((self.arrays, raw), parts[-1])
        return np.hstack(parts)[:, : coefficients.shape[1]]

    def totals(self, vectors: Floats) -> Floats:
        """Xᵀ·vectors, for any number of columns."""
        parts = [moments.project(self.arrays, group) for group in _lane_groups(vectors)]
        return self.side.collect(np.hstack(parts)[:, : vectors.shape[1]])

    def cross(self, other: "FeatureMatrix", weights: Floats | None) -> Floats:
        """Xᵀ·diag(weights)·other."""
        product = np.zeros((self.side.width, other.side.width))
        for left in range(len(self.arrays)):
            for right in range(len(other.arrays)):
                self._add_table(left, other, right, weights, product)
        return product

    def square(self, weights: Floats | None) -> Floats:
        """Xᵀ·diag(weights)·X, for half the work of `cross`."""
        within, between = np.zeros((2, self.side.width, self.side.width))
        for left in range(len(self.arrays)):
            for right in range(left, len(self.arrays)):
                self._add_table(left, self, right, weights, within if left == right else between)
        return within + between + between.T

    def sparse_cross(self, other: "FeatureMatrix", weights: Floats | None) -> Any:
        """`cross` as a sparse array, where each side is one block of indicators."""
        left, right = (part.side.columns[0][part.arrays[0][0]] for part in (self, other))
        rows = min(len(left), len(right))
        kept = np.flatnonzero((left[:rows] >= 0) & (right[:rows] >= 0))
        entries = np.ones(len(kept)) if weights is None else weights[kept]
        shape = self.side.width, other.side.width
        return sparse.csr_array((entries, (left[kept], right[kept])), shape=shape)

    def _add_table(
        self, left: int, other: "FeatureMatrix", right: int, weights: Floats | None, out: Floats
    ) -> None:
        blocks = [self.arrays[left], other.arrays[right]]
        (table,) = moments.cross(blocks, [(0, 1, 0)], self.rows, weights)
        moments.fold(table, self.side.columns[left], other.side.columns[right], out)


def _lane_groups(columns: Floats) -> list[Floats]:
    if columns.shape[1] == 1:
        return [np.ascontiguousarray(columns)]
    padded = np.pad(columns, ((0, 0), (0, -columns.shape[1] % LANES)))
    return [np.ascontiguousarray(part) for part in np.hsplit(padded, padded.shape[1] // LANES)]
