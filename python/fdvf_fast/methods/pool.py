"""The rows of all steps as one sample of transitions, for the stationary form.

A row counts only if the window of its next future fits before the cut-off of its episode. An
episode that ended inside the window does not show its cut-off, so its row is weighted by the
chance that the window would have fitted. Keeping it in full would select on the future.
"""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray

from fdvf_fast.arrays import Flags, Floats, Integers, code_type
from fdvf_fast.errors import InputError
from fdvf_fast.features.design import CELL, POSITION, Block, BlockArrays, Side
from fdvf_fast.logs.dataset import Target
from fdvf_fast.methods.lanes import probability_of
from fdvf_fast.methods.matrix import FeatureMatrix
from fdvf_fast.store.shard import Shard
from fdvf_fast.store.store import Scratch
from fdvf_fast.study import Scope, Study, episode_lengths

BATCH_ROWS = 1 << 17


@dataclass(frozen=True)
class Pool:
    """Which rows are pooled, and with what weight. A future spans `reach` steps."""

    scope: Scope
    reach: int
    staying: Floats
    """[steps]: the chance that an episode which goes on after a step is still logged."""

    @staticmethod
    def of(study: Study, reach: int) -> "Pool":
        continuing = np.append(study.alive[1:], 0)
        staying = continuing / np.maximum(continuing + study.dataset.censored[: study.steps], 1)
        if study.steps < study.dataset.steps:
            # The last step's reward holds a whole folded tail.
            staying[-2:] = 0
        if np.count_nonzero(staying) < reach:
            raise InputError(
                f"Pooling steps needs episodes longer than the future window of {reach} steps, "
                f"and the longest has {study.steps}. Shorten the window, or drop stationary=True."
            )
        return Pool(study.scope, reach, staying)

    def transitions(self, shard: Shard, scratch: Scratch) -> Iterator["PooledRows"]:
        """The rows whose own future and next future are both whole."""
        return self._batches(shard, scratch, int(self.scope.starts(shard)[-1]), self.reach)

    def first_rows(self, shard: Shard, scratch: Scratch) -> Iterator["PooledRows"]:
        """The first row of each episode whose first future is whole."""
        return self._batches(shard, scratch, shard.episodes, self.reach - 1)

    def _batches(
        self, shard: Shard, scratch: Scratch, rows: int, ahead: int
    ) -> Iterator["PooledRows"]:
        starts = self.scope.starts(shard)
        lengths = episode_lengths(starts)
        ended = np.ones(len(lengths), bool) if shard.censored is None else ~shard.censored
        survival = np.cumprod(np.append(1.0, self.staying))
        for first in range(0, rows, BATCH_ROWS):
            row = np.arange(first, min(first + BATCH_ROWS, rows))
            step = starts.searchsorted(row, "right") - 1
            episode = row - starts[step]
            last, needed = lengths[episode] - 1, np.minimum(step + ahead, len(self.staying))
            fitting = survival[needed] / np.maximum(survival[last], 1e-300) * ended[episode]
            weight = np.where((needed <= last) & (survival[needed] > 0), 1.0, fitting)
            kept = weight > 0
            if kept.any():
                parts = step[kept], episode[kept], last[kept], weight[kept]
                yield PooledRows(shard, scratch, self.scope, *parts)


class PooledRows:
    """Rows of any steps. A block's `step` counts from each row's own."""

    def __init__(
        self,
        shard: Shard,
        scratch: Scratch,
        scope: Scope,
        step: Integers,
        episode: Integers,
        last: Integers,
        weight: Floats,
    ) -> None:
        self._shard, self._scratch, self._scope, self._last = shard, scratch, scope, last
        self.step, self.episode, self.weight = step, episode, weight
        self._places: dict[int, tuple[Integers, Flags]] = {}

    def __len__(self) -> int:
        return len(self.step)

    @cached_property
    def reward(self) -> Floats:
        return self._scope.reward(self._shard, self._scratch)[self._place(0)[0]]

    def ratio(self, target: Target, offset: int = 0) -> Floats:
        """μ, which is 1 outside the episode."""
        shard, (row, inside) = self._shard, self._place(offset)
        return np.where(inside, probability_of(shard, target, row) / shard.propensity(row), 1.0)

    def cells(self) -> NDArray[Any]:
        return self._shard.cell[self._place(0)[0]]

    def matrix(self, side: Side) -> FeatureMatrix:
        parts = [self._gather(block, columns) for block, columns in side]
        blocks, columns, arrays = zip(*parts, strict=True)
        return FeatureMatrix(Side(blocks, columns, side.width), list(arrays), len(self))

    def by_episode(self, values: Floats) -> Floats:
        """The weighted sum of `values` in each of the shard's episodes."""
        sums = np.bincount(self.episode, self.weight * values, self._shard.episodes)
        return np.asarray(sums, np.float64)

    def _place(self, offset: int) -> tuple[Integers, Flags]:
        """The rows `offset` steps on, or the nearest in the episode, and which are the former."""
        if offset not in self._places:
            step = np.clip(self.step + offset, 0, self._last)
            inside = step == self.step + offset
            self._places[offset] = self._shard.starts[step] + self.episode, inside
        return self._places[offset]

    def _gather(self, block: Block, columns: Integers) -> tuple[Block, Integers, BlockArrays]:
        row, inside = self._place(block.step)
        if block.kind == "dense":
            values = self._scratch.read(block.source)[row] * inside[:, None]
            return block, columns, (None, block.size, None, 0.0, values)
        if block.source == POSITION:
            codes = np.minimum(self.step, block.size - 1)
        else:
            column = self._shard.cell if block.source == CELL else self._scratch.read(block.source)
            codes = column[row]
        # One more code stands for "outside the episode", and codes with equal features merge.
        slots = columns.reshape(block.size, -1)
        slots = np.vstack([slots, np.full(slots.shape[1], -1)])
        slots, merged = np.unique(slots, axis=0, return_inverse=True)
        merged = merged.astype(code_type(len(slots)))
        codes = np.where(inside, merged[codes], merged[-1])
        reward = None
        if block.kind == "paired":
            reward = self._scope.reward(self._shard, self._scratch)[row]
        arrays = codes, len(slots), reward, block.centre, None
        return replace(block, size=len(slots)), slots.ravel(), arrays


def refuse_changing(target: Target) -> None:
    if target.table is not None and (target.table != target.table[0]).any():
        raise InputError(
            f"The policy {target.name!r} changes with the step, so steps cannot be pooled. "
            "Drop stationary=True, or put what the policy depends on into the observation."
        )
