"""Folds of episodes, which keep each cluster whole."""

from dataclasses import dataclass
from numbers import Integral

import numpy as np
from numpy.typing import NDArray

from fdvf_fast._native import data
from fdvf_fast.arrays import Integers
from fdvf_fast.errors import InputError

MOST_FOLDS = 20


@dataclass(frozen=True)
class Folds:
    count: int
    seed: int = 0

    def __post_init__(self) -> None:
        if not (isinstance(self.count, Integral) and 2 <= self.count <= MOST_FOLDS):
            raise InputError(
                f"folds must be a whole number from 2 to {MOST_FOLDS}, not {self.count!r}."
            )

    def of(self, unit_hash: NDArray[np.uint64]) -> Integers:
        mixed = data.mix(unit_hash ^ np.uint64(self.seed % 2**64))
        return (mixed % np.uint64(self.count)).astype(np.int64)
