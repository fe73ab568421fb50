"""Finite classes of value functions and of weights, as a pass evaluates them."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace

import numpy as np

from fdvf_fast.arrays import Floats
from fdvf_fast.engine.study import View
from fdvf_fast.methods.minimax.matrix import FeatureMatrix


@dataclass(frozen=True)
class Values:
    """V at one step, a column per candidate: `matrix` times `numbers`, or else `numbers` itself."""

    matrix: FeatureMatrix | None
    numbers: Floats

    def evaluated(self) -> Floats:
        return self.numbers if self.matrix is None else self.matrix.times(self.numbers)


@dataclass(frozen=True)
class Weights:
    """The functions of the history at one step.

    With `coefficients`, there is one for each column of `matrices[0]` times them. Without, each
    matrix stands for its whole span, and the loss takes the best function in it.
    """

    matrices: list[FeatureMatrix]
    coefficients: Floats | None


class FiniteClasses(ABC):
    """It travels to the shards, so it must pickle."""

    @property
    @abstractmethod
    def numbers_per_row(self) -> int:
        """How many numbers `on` holds for each row, which bounds the size of a batch."""

    @abstractmethod
    def on(self, view: View) -> tuple[list[Values], Iterator[Weights]]:
        """For each of the shard's steps."""

    @abstractmethod
    def narrowed(self, value: int, weights: Sequence[int]) -> "FiniteClasses":
        """One value function and a few weights, none of them a span."""


@dataclass(frozen=True)
class LinearClasses(FiniteClasses):
    """Coefficients [features, candidates] for each step. The first step's weight is a constant.

    Each side begins with a block of indicators that covers every row.
    """

    matrices: Callable[[View], list[tuple[FeatureMatrix, FeatureMatrix]]]
    """The history's and the future's, at each of a shard's steps."""
    values: Sequence[Floats]
    weights: Sequence[Floats | None]
    numbers: int = 0

    @property
    def numbers_per_row(self) -> int:
        return self.numbers

    def on(self, view: View) -> tuple[list[Values], Iterator[Weights]]:
        histories, futures = zip(*self.matrices(view), strict=True)
        weights = (
            Weights([history], own) for history, own in zip(histories, self.weights, strict=False)
        )
        return [Values(*pair) for pair in zip(futures, self.values, strict=False)], weights

    def narrowed(self, value: int, weights: Sequence[int]) -> "LinearClasses":
        ones = np.ones((1, len(weights)))
        return replace(
            self,
            values=[part[:, [value]] for part in self.values],
            weights=[ones if part is None else part[:, list(weights)] for part in self.weights],
        )
