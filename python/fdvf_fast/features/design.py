"""How a feature family tells the estimators what its features are at each step."""

from abc import ABC, abstractmethod
from collections.abc import Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, contextmanager
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Literal

import numpy as np
import polars as pl
from numpy.typing import NDArray

from fdvf_fast.arrays import Codes, Floats, Integers
from fdvf_fast.store.shard import Shard
from fdvf_fast.store.store import Scratch
from fdvf_fast.study import Scope, Study

BlockArrays = tuple[Codes | None, int, Floats | None, float, NDArray[np.float32] | None]

CELL = "cell"
POSITION = "position"
"""In pooled designs only: the step, with all from the block's last code on merged."""
# Futures that run to the episode's end are taken to have forgotten it after this many steps.
FADING_STEPS = 16


@dataclass(frozen=True)
class Block:
    """Raw features read from one step of a per-row column: `CELL`, or a scratch array.

    An "indicator" block has one per code. A "paired" block has two per code: its indicator, and
    the reward less `centre` in its slot. A "dense" block is a float32 matrix [rows, size].
    """

    kind: Literal["indicator", "paired", "dense"]
    source: str
    step: int
    size: int
    centre: float = 0.0

    @property
    def width(self) -> int:
        return 2 * self.size if self.kind == "paired" else self.size

    def arrays(self, shard: Shard, scratch: Scratch, scope: Scope, episodes: int) -> BlockArrays:
        """The block on the shard's first `episodes` episodes, as the kernels take it."""
        return _leading_rows([self], shard, scratch, scope, episodes)[0]


def block_arrays(
    blocks: Sequence[Block], shard: Shard, scratch: Scratch, scope: Scope, step: int
) -> list[BlockArrays]:
    """The blocks on the episodes alive at `step`."""
    return _leading_rows(blocks, shard, scratch, scope, scope.alive(shard, step))


def _leading_rows(
    blocks: Sequence[Block], shard: Shard, scratch: Scratch, scope: Scope, episodes: int
) -> list[BlockArrays]:
    # This runs under the interpreter lock for every shard of every pass, so it looks up little.
    columns: dict[str, NDArray[Any]] = {CELL: shard.cell}
    reward, arrays = scope.reward(shard, scratch), list[BlockArrays]()
    start_of, steps = shard.starts.item, min(scope.steps, shard.steps)
    for block in blocks:
        if block.source not in columns:
            columns[block.source] = scratch.read(block.source)
        rows = slice(0, 0)
        if block.step < steps:
            start = start_of(block.step)
            rows = slice(start, min(start_of(block.step + 1), start + episodes))
        column = columns[block.source][rows]
        if block.kind == "dense":
            arrays.append((None, block.size, None, 0.0, column))
        else:
            values = reward[rows] if block.kind == "paired" else None
            arrays.append((column, block.size, values, block.centre, None))
    return arrays


@dataclass(frozen=True, eq=False)
class Side:
    """The history features ψ or the future features φ of one step.

    Each is a sum of raw features: `columns` holds, for each block, the feature that each of its
    raw features adds to, or -1.
    """

    blocks: tuple[Block, ...] = ()
    columns: tuple[Integers, ...] = ()
    width: int = 0

    @staticmethod
    def of(block: Block, columns: Integers | None = None) -> "Side":
        """One block; by default each raw feature is a feature."""
        columns = np.arange(block.width) if columns is None else columns.astype(np.int64)
        return Side((block,), (columns,), int(columns.max(initial=-1)) + 1)

    def __add__(self, other: "Side") -> "Side":
        shifted = tuple(np.where(own < 0, -1, own + self.width) for own in other.columns)
        return Side(self.blocks + other.blocks, self.columns + shifted, self.width + other.width)

    def __iter__(self) -> Iterator[tuple[Block, Integers]]:
        return zip(self.blocks, self.columns, strict=True)

    def shifted(self, steps: int) -> "Side":
        blocks = tuple(replace(block, step=block.step + steps) for block in self.blocks)
        return replace(self, blocks=blocks)

    @cached_property
    def _feature_of_raw(self) -> Integers:
        return np.concatenate([np.empty(0, np.int64), *self.columns])

    @property
    def raw_width(self) -> int:
        return len(self._feature_of_raw)

    def collect(self, raw_totals: Floats) -> Floats:
        """Sums over raw features [raw, lanes], as sums over features [width, lanes]."""
        slots = self._feature_of_raw + 1
        lanes = [np.bincount(slots, lane, self.width + 1)[1:] for lane in raw_totals.T]
        return np.column_stack(lanes)

    def spread(self, coefficients: Floats) -> Floats:
        """Coefficients of features [width, lanes], as coefficients of raw features."""
        padded = np.concatenate([coefficients, np.zeros((1, coefficients.shape[1]))])
        return padded.take(self._feature_of_raw, axis=0)


def constant(cells: int, step: int = 0) -> Side:
    """One feature, which is 1 while the episode lasts."""
    return Side.of(Block("indicator", CELL, step, cells), np.zeros(cells, np.int64))


@dataclass(frozen=True)
class Design:
    history: Side
    future: Side


@dataclass(frozen=True)
class PooledDesign:
    """One design for all steps. Blocks count their steps from the row's own, and are zero outside
    the episode. The future depends on `reach` steps, the row's own included."""

    history: Side
    future: Side
    reach: int

    @staticmethod
    def around(design: Design, step: int, reach: int) -> "PooledDesign":
        """The design of `step`, with a start symbol for each length of history that is short."""
        history = design.history.shifted(-step)
        depth = max(-block.step for block in history.blocks)
        if depth > 0:
            history += Side.of(Block("indicator", POSITION, 0, depth + 1))
        return PooledDesign(history, design.future.shifted(-step), reach)


class FeatureFamily(ABC):
    """A way to describe histories and futures. Instances are frozen settings."""

    @abstractmethod
    def designs(self, study: Study) -> AbstractContextManager[list[Design]]:
        """A design for each step. Their scratch columns last until the context ends."""

    @contextmanager
    def pooled(self, study: Study) -> Iterator[PooledDesign]:
        """The design for the stationary form: by default, that of the middle step."""
        with self.designs(study) as designs:
            step = len(designs) // 2
            future = designs[step].future.blocks
            reach = max(block.step for block in future) - step + 1
            if any(block.kind == "dense" for block in future):
                reach = max(reach, min(FADING_STEPS, study.steps // 2))
            yield PooledDesign.around(designs[step], step, reach)

    def number_columns(self) -> Mapping[str, pl.Expr]:
        """Further columns to read from the log, by their keys in `Shard.columns`."""
        return {}
