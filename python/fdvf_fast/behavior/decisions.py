"""The rows that the checks look at: whole episodes, chosen by hash, with a choice at each step."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray

from fdvf_fast.arrays import Floats, Integers
from fdvf_fast.logs.vocabulary import Cells
from fdvf_fast.sources.labels import Indices, intern_arrays
from fdvf_fast.store.shard import Shard
from fdvf_fast.store.store import Store

_ROWS = 1 << 16
_LEAST_EPISODES = 64


@dataclass(frozen=True)
class Sample:
    step: Integers
    cell: Integers
    propensity: Floats
    previous_cell: Integers
    """Meaningless at step 0, as is `previous_reward`."""
    previous_reward: Floats
    columns: dict[str, NDArray[Any]]


def draw_sample(store: Store, cells: Cells, alive: Integers, columns: Sequence[str]) -> Sample:
    # A stray long episode must not fill the sample.
    alive = alive[1000 * alive >= alive[0]]
    share = max(_ROWS / alive.sum(), _LEAST_EPISODES / alive[0])
    steps = min(int(np.searchsorted(share * np.cumsum(alive), 2 * _ROWS)) + 1, len(alive))
    highest = min(int(share * 2.0**64), 2**64 - 1)
    parts = store.map(_draw, highest, steps, list(columns))
    arrays = [np.concatenate(arrays) for arrays in zip(*parts, strict=True)]
    if cells.forced_observation.any():
        free = ~cells.forced[arrays[1]]
        arrays = [array[free] for array in arrays]
    step, cell, propensity, previous_cell, previous_reward, *others = arrays
    return Sample(
        step,
        cell.astype(np.int64),
        propensity,
        previous_cell.astype(np.int64),
        previous_reward,
        dict(zip(columns, others, strict=True)),
    )


def _draw(shard: Shard, highest: int, steps: int, columns: list[str]) -> list[NDArray[Any]]:
    episodes = np.flatnonzero(shard.episode_hash <= np.uint64(highest))
    lengths = np.minimum(shard.lengths(episodes), steps)
    step = np.arange(lengths.sum()) - np.repeat(np.cumsum(lengths) - lengths, lengths)
    rows = shard.starts[step] + np.repeat(episodes, lengths)
    cell = shard.cell[rows]
    before = [np.roll(cell, 1), np.roll(shard.rewards[0][rows], 1)]
    return [
        step,
        cell,
        shard.propensity(rows),
        *before,
        *(shard.columns[key][rows] for key in columns),
    ]


class Tally:
    """The sample's distinct rows of step, cell and propensity, each with its count."""

    def __init__(self, sample: Sample, cells: Cells) -> None:
        self.of_row, first_rows = intern_arrays(sample.step, sample.cell, sample.propensity)
        self.count = np.bincount(self.of_row).astype(np.float64)
        self.step, self.cell = sample.step[first_rows], sample.cell[first_rows]
        self.propensity = sample.propensity[first_rows]
        self.observation, self.action = cells.observation[self.cell], cells.action[self.cell]
        self.stratum: Indices = intern_arrays(self.step, self.observation)[0]
        """The pair of step and observation."""
        self.pair, self.first_of_pair = intern_arrays(self.stratum, self.action)
        """The pair of step and cell."""

    @cached_property
    def tabular(self) -> bool:
        """Whether the propensity is a function of the step and the cell."""
        first = self.propensity[self.first_of_pair][self.pair]
        return bool(np.all(np.abs(self.propensity - first) <= 1e-9 * first))

    @cached_property
    def floor(self) -> float:
        return propensity_floor(self.propensity.min(), self.propensity)


def propensity_floor(least: float, propensities: Floats) -> float:
    """Half the least probability that the log shows some action to have had."""
    others = 1 - propensities[propensities < 1 - 1e-9]
    return float(min(least, others.min(initial=1.0))) / 2
