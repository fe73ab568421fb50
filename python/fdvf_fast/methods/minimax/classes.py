"""Finite classes of value functions and of weights, as a pass evaluates them."""

from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

import numpy as np

from fdvf_fast.arrays import Floats
from fdvf_fast.features.design import Design
from fdvf_fast.features.expressions import Standardised
from fdvf_fast.methods.matrix import FeatureMatrix
from fdvf_fast.store.shard import Shard
from fdvf_fast.store.store import Scratch
from fdvf_fast.study import Scope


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
    def on(self, shard: Shard, scope: Scope) -> tuple[list[Values], Iterator[Weights]]:
        """For each of the shard's steps."""

    @abstractmethod
    def narrowed(self, value: int, weights: Sequence[int]) -> "FiniteClasses":
        """One value function and a few weights, none of them a span."""


@dataclass(frozen=True)
class LinearClasses(FiniteClasses):
    """Coefficients [features, candidates] for each step. The first step's weight is a constant.

    Each side begins with a block of indicators that covers every row.
    """

    designs: Sequence[Design]
    values: Sequence[Floats]
    weights: Sequence[Floats | None]
    columns: Sequence[Standardised] = ()

    @property
    def numbers_per_row(self) -> int:
        return sum(len(part.names) for part in self.columns)

    def on(self, shard: Shard, scope: Scope) -> tuple[list[Values], Iterator[Weights]]:
        scratch, values, weights = Scratch(), [], []
        for part in self.columns:
            part.fill(shard, scratch)
        for step, design in enumerate(self.designs[: shard.steps]):
            future = FeatureMatrix.at(design.future, shard, scratch, scope, step)
            history = FeatureMatrix.at(design.history, shard, scratch, scope, step)
            values.append(Values(future, self.values[step]))
            weights.append(Weights([history], self.weights[step]))
        return values, iter(weights)

    def narrowed(self, value: int, weights: Sequence[int]) -> "LinearClasses":
        ones = np.ones((1, len(weights)))
        return replace(
            self,
            values=[part[:, [value]] for part in self.values],
            weights=[ones if part is None else part[:, list(weights)] for part in self.weights],
        )
