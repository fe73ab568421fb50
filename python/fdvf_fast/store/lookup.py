"""Passes that look up a [steps, cells] table at every row."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from fdvf_fast.arrays import Flags, Integers
from fdvf_fast.store.shard import Shard
from fdvf_fast.store.store import Store


def row_steps(shard: Shard) -> Integers:
    return np.repeat(np.arange(shard.steps), np.diff(shard.starts))


def at_rows(table: NDArray[Any], shard: Shard) -> NDArray[Any]:
    """Gives the table's entry for each row. The table's last row serves all later steps."""
    if len(table) == 1:
        return np.asarray(table[0].take(shard.cell))
    return table.take(np.minimum(row_steps(shard), len(table) - 1) * table.shape[1] + shard.cell)


def first_marked(store: Store, marks: Flags) -> tuple[int, int, int] | None:
    """Finds the step, cell and episode hash of a row whose entry is true, if there is one."""
    if not marks.any():
        return None
    return next(filter(None, store.map(_first_marked, marks)), None)


def _first_marked(shard: Shard, marks: Flags) -> tuple[int, int, int] | None:
    marked = at_rows(marks, shard)
    row = int(marked.argmax())
    return shard.place(row) if marked[row] else None
