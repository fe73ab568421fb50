"""A pass evaluates finite classes of functions on each batch of episodes through these types."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from fdvf_fast._native import loss
from fdvf_fast.arrays import Codes, Floats, Singles
from fdvf_fast.engine.study import View


class FeatureMatrix(NamedTuple):
    """The features X of some rows are held as blocks of columns, and never written out.

    A block is a matrix, or codes with their number, which stand for an indicator of each code.
    Rows past a block's end are zero.
    """

    blocks: list[tuple[Codes, int] | Singles]
    rows: int

    @staticmethod
    def constant(rows: int) -> "FeatureMatrix":
        return FeatureMatrix([(np.zeros(rows, np.uint8), 1)], rows)

    @property
    def widths(self) -> list[int]:
        return [block[1] if isinstance(block, tuple) else block.shape[1] for block in self.blocks]

    def cross(self, other: "FeatureMatrix", weights: Floats | None) -> Floats:
        """Gives Xᵀ·diag(weights)·other."""
        return loss.cross(self.blocks, other.blocks, min(self.rows, other.rows), weights)


class FunctionColumns(NamedTuple):
    """Each function at one step is a column of `matrix` times `numbers`, or of `numbers` alone."""

    matrix: FeatureMatrix | None
    numbers: Floats

    def evaluated(self) -> Floats:
        if self.matrix is None:
            return self.numbers
        return loss.times(*self.matrix, np.ascontiguousarray(self.numbers))


@dataclass(frozen=True)
class CoefficientClasses:
    """Value functions and weights are given by coefficients [features, candidates] for each step.

    `matrices` gives the features of the history and of the future at each of a shard's steps. Both
    begin with a block of indicators that covers every row.
    """

    matrices: Callable[[View], list[tuple[FeatureMatrix, ...]]]
    values: Sequence[Floats]
    weights: Sequence[Floats]
    numbers_per_row: int = 0
    span = 0

    def on(self, view: View) -> tuple[list[FunctionColumns], Iterable[FunctionColumns]]:
        """Gives the value functions and the weights at each of the shard's steps."""
        histories, futures = zip(*self.matrices(view), strict=True)
        values = list(map(FunctionColumns, futures, self.values))
        return values, map(FunctionColumns, histories, self.weights)

    def narrowed(self, value: int, weights: list[int]) -> "CoefficientClasses":
        """Keeps one value function and a few weights."""
        values = [by_step[:, [value]] for by_step in self.values]
        return replace(self, values=values, weights=[w[:, weights] for w in self.weights])
