"""A block of validated, coded episodes."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from fdvf_fast.arrays import Codes, Flags, Floats, Integers


@dataclass(frozen=True)
class Shard:
    """Ragged episodes, step-major and longest first: row `starts[h] + i` is episode i at step h.

    Every array is contiguous and read-only.
    """

    starts: Integers
    cell: Codes
    """Per row: the (observation, action) pair, as an index into the vocabulary's cells."""
    rewards: tuple[Floats, ...]
    """Per row, for each metric."""
    row_propensity: Floats | None
    """None if `cell_propensity` holds it."""
    episode_hash: NDArray[np.uint64]
    """Per episode: a well-mixed hash of its label, for folds and pilot samples."""
    censored: Flags | None = None
    """Per episode: whether it was cut off before the horizon. None if none was."""
    columns: Mapping[str, NDArray[Any]] = field(default_factory=dict)
    """Further per-row columns: float64 numbers, or codes of labels."""
    cell_propensity: Floats | None = None
    """Per cell, where all its rows share one. That halves the shard, and spares a division."""

    @property
    def steps(self) -> int:
        return len(self.starts) - 1

    @property
    def episodes(self) -> int:
        return int(self.starts[1])

    def rows(self, step: int) -> slice:
        """The rows of `step`; empty past the longest episode."""
        last = len(self.starts) - 1
        return slice(int(self.starts[min(step, last)]), int(self.starts[min(step + 1, last)]))

    def propensity(self, rows: slice | Integers = slice(None)) -> Floats:
        if self.row_propensity is not None:
            return self.row_propensity[rows]
        return np.take(np.asarray(self.cell_propensity), self.cell[rows])

    def with_row_propensity(self, by_row: Floats) -> "Shard":
        return replace(self, row_propensity=by_row, cell_propensity=None)

    def with_cell_propensity(self, by_cell: Floats) -> "Shard":
        if len(by_cell) > len(self.cell):
            return self.with_row_propensity(by_cell.take(self.cell))
        return replace(self, row_propensity=None, cell_propensity=by_cell)

    def alive(self, step: int) -> int:
        rows = self.rows(step)
        return int(rows.stop - rows.start)

    def lengths(self, episodes: Integers) -> Integers:
        """The number of steps of each of these episodes."""
        return np.searchsorted(-np.diff(self.starts), -episodes, side="left").astype(np.int64)
