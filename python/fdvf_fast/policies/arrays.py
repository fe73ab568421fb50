"""Policy arrays, which labels index as codes from 0."""

import numpy as np
import polars as pl

from fdvf_fast.arrays import Integers
from fdvf_fast.errors import InputError
from fdvf_fast.logs.vocabulary import Cells
from fdvf_fast.policies.policy import PER_ROW_REMEDY, Policy
from fdvf_fast.sources.labels import comparable

_MOST_UNUSED = 100
"""An array may be this many times as tall as the log's codes need."""
_FEWEST_ROWS = 10
"""A shorter log is as long as a table by coincidence."""


def indices_below(labels: pl.Series, size: int) -> Integers:
    """Labels as indices below `size`; -1 for those that are none."""
    if labels.dtype.is_nested():
        return np.full(len(labels), -1)
    if not labels.dtype.is_integer():
        labels = comparable(labels, pl.Series([0]))[0].cast(pl.String, strict=False)
    indices = labels.cast(pl.Int64, strict=False).fill_null(-1).to_numpy()
    return np.where((indices >= 0) & (indices < size), indices, -1)


def refuse_rows_of_the_log(
    policy: Policy, title: str, cells: Cells, rows: int, alive: Integers
) -> None:
    """An array with an entry for each logged row would be read as if its first were the policy."""
    array = policy._array
    if array is None or cells.vocabulary.observations.width > 1:
        return
    if np.all(array == array.reshape(-1, array.shape[-1])[0]):
        return
    height, episodes, steps = array.shape[-2], int(alive[0]), len(alive)
    needed = int(indices_below(cells.vocabulary.observations.to_series(), height).max()) + 1
    lengths = {length for length in (rows, int(alive.sum())) if length >= _FEWEST_ROWS}
    by_row = 0 < needed < height and (height in lengths or height > _MOST_UNUSED * needed)
    if array.ndim == 3 and len(array) == episodes >= _FEWEST_ROWS:
        # [episodes, actions, positions], or [episodes, steps, actions].
        by_row |= steps == 1 or (height == steps and (episodes > steps or needed < height))
    if by_row:
        part = f"[:{needed}]" if array.ndim == 2 else f"[:{steps}, :{needed}]"
        raise InputError(
            f"{title} is an array of shape {list(array.shape)}, which seems to have an entry for "
            f"each row of the log: that has {rows:,} rows, and observations below {needed}. If so, "
            f"{PER_ROW_REMEDY}. If it is indexed by observation, pass array{part}."
        )
