"""Second moments of features, from tables that neighbouring steps and windows share."""

from dataclasses import dataclass

import numpy as np

from fdvf_fast._native import moments
from fdvf_fast.arrays import Floats, Integers
from fdvf_fast.features.design import Block, Design, Side, block_arrays
from fdvf_fast.store.shard import Shard
from fdvf_fast.store.store import Scratch
from fdvf_fast.study import Scope, Study

Pair = tuple[Block, Block]


@dataclass(frozen=True)
class Gram:
    """Means over the `episodes` alive at a step: G = Ê[ψψᵀ], A = Ê[ψφᵀ] and F = Ê[φφᵀ]."""

    history: Floats
    cross: Floats
    future: Floats
    episodes: float


def _order(block: Block) -> tuple[int, str, str]:
    return block.step, block.source, block.kind


def _pair(left: Block, right: Block) -> Pair:
    return (left, right) if _order(left) <= _order(right) else (right, left)


class GramWalk:
    """Gives the moments of each step in turn, from the last step to the first.

    A table over the episodes alive at a step is that of the step after, plus the episodes that
    end between them, so no row is counted twice for the same pair of blocks.
    """

    def __init__(self, study: Study) -> None:
        self._study = study
        self._step = study.steps
        self._tables: dict[Pair, Floats] = {}

    def step_back(self, designs: list[Design]) -> None:
        """Moves to the step before, and fills the tables that its `designs` need."""
        self._step -= 1
        step, alive = self._step, self._study.alive
        needed: dict[Pair, None] = {}
        for design in designs:
            blocks = design.history.blocks + design.future.blocks
            needed |= {_pair(left, right): None for left in blocks for right in blocks}
        self._tables = {pair: self._tables[pair] for pair in needed if pair in self._tables}
        some_end = step + 1 < len(alive) and alive[step] > alive[step + 1]
        missing = [
            (pair, pair in self._tables)
            for pair in needed
            if pair not in self._tables or (some_end and pair[1].step <= step)
        ]
        blocks = tuple(dict.fromkeys(block for pair, _ in missing for block in pair))
        requests = [
            (blocks.index(left), blocks.index(right), old) for (left, right), old in missing
        ]
        if not missing:
            return
        tables = self._study.store.sum(_cross, self._study.scope, step, blocks, requests)
        for (pair, old), table in zip(missing, tables, strict=True):
            self._tables[pair] = self._tables[pair] + table if old else table

    def tables(self) -> "StepTables":
        """The tables of the present step, which later steps leave as they are."""
        return StepTables(self._tables, int(self._study.alive[self._step]))

    def gram(self, design: Design) -> Gram:
        return self.tables().gram(design)


@dataclass(frozen=True)
class StepTables:
    sums: dict[Pair, Floats]
    episodes: int

    def gram(self, design: Design) -> Gram:
        history, future = design.history, design.future
        matrices = self._square(history), self._product(history, future), self._square(future)
        for matrix in matrices:
            matrix *= 1 / self.episodes
        return Gram(*matrices, self.episodes)

    def _product(self, left: Side, right: Side) -> Floats:
        matrix = np.zeros((left.width, right.width))
        for first, rows in left:
            for second, columns in right:
                self._fold(first, second, rows, columns, matrix)
        return matrix

    def _square(self, side: Side) -> Floats:
        between = np.zeros((side.width, side.width))
        parts = sorted(side, key=lambda part: _order(part[0]))
        for index, (first, rows) in enumerate(parts):
            for second, columns in parts[index + 1 :]:
                self._fold(first, second, rows, columns, between)
        square: Floats = between + between.T
        for block, rows in parts:
            self._fold(block, block, rows, rows, square)
        return square

    def _fold(
        self, first: Block, second: Block, rows: Integers, columns: Integers, matrix: Floats
    ) -> None:
        pair = _pair(first, second)
        table = self.sums[pair]
        if pair[0] is not first:
            table = np.ascontiguousarray(table.transpose(1, 0, 3, 2))
        if first.kind == "dense" or first != second:
            moments.fold(table, rows, columns, matrix)
            return
        # Of a coded block's table with itself, only the diagonal is kept.
        down, across = rows.reshape(first.size, -1, 1), columns.reshape(first.size, 1, -1)
        kept = (down >= 0) & (across >= 0)
        np.add.at(matrix.reshape(-1), (down * matrix.shape[1] + across)[kept], table[:, 0][kept])


def _cross(
    shard: Shard,
    scratch: Scratch,
    scope: Scope,
    step: int,
    blocks: tuple[Block, ...],
    requests: list[tuple[int, int, bool]],
) -> list[Floats]:
    counted = scope.alive(shard, step + 1)
    arrays, pairs = block_arrays(blocks, shard, scratch, scope, step), []
    for left, right, old in requests:
        codes, _, reward, centre, _ = arrays[left]
        if left == right and codes is not None:
            # A code meets only itself, so a copy of the block with one code gives the diagonal.
            arrays.append((np.zeros(len(codes), np.uint8), 1, reward, centre, None))
            right = len(arrays) - 1
        pairs.append((left, right, counted if old else 0))
    return moments.cross(arrays, pairs, scope.alive(shard, step))
