"""The simulator draws logs from a model."""

import numpy as np
import polars as pl

from fdvf_fast import _native
from fdvf_fast.arrays import Floats, Integers
from fdvf_fast.errors import InputError
from fdvf_fast.model.checks import whole_number
from fdvf_fast.model.tables import Tables

MAX_ROWS = 2_000_000_000
BATCH_ROWS = 1 << 21
"""Python regains control after about this many rows, so that Ctrl-C works."""
_COLUMN_TYPES = {
    "episode": np.int64,
    "step": np.int32,
    "observation": np.int32,
    "action": np.int32,
    "reward": np.float64,
    "propensity": np.float64,
}


def simulate(
    tables: Tables, policy: Floats, episodes: int, horizon: int, seed: int, states: bool
) -> pl.DataFrame:
    episodes = whole_number("episodes", episodes, 1, MAX_ROWS)
    source = _native.model.Episodes(tables.native, policy, horizon, seed)
    types = _COLUMN_TYPES | ({"state": np.int32} if states else {})
    try:
        starts = _episode_starts(source, tables, episodes, horizon)
        columns = {name: np.empty(starts[-1], dtype) for name, dtype in types.items()}
    except MemoryError as error:
        raise InputError(f"{episodes:,} episodes do not fit in memory: {error}") from error
    first = 0
    while first < episodes:
        last = min(int(np.searchsorted(starts, starts[first] + BATCH_ROWS)), episodes)
        batch = {name: column[starts[first] : starts[last]] for name, column in columns.items()}
        source.write(first, starts[first : last + 1], batch)
        if states:
            batch["state"][:] = tables.origin[batch["state"]]
        first = last
    return pl.DataFrame(columns)


def _episode_starts(
    source: "_native.model.Episodes", tables: Tables, episodes: int, horizon: int
) -> Integers:
    """Finds each episode's first row, and the end. Playing twice spares a copy of the log."""
    if not tables.terminal.any():
        _check_rows(episodes * horizon)
        return np.arange(episodes + 1, dtype=np.int64) * horizon
    starts = np.zeros(episodes + 1, np.int64)
    first, rows = 0, 0
    while first < episodes:
        # Batches grow with the evidence that episodes are shorter than the horizon.
        count = max(BATCH_ROWS // horizon, min(first, BATCH_ROWS * first // max(rows, 1)), 1)
        lengths = starts[first + 1 : first + 1 + count]
        source.measure(first, lengths)
        first, rows = first + len(lengths), rows + int(lengths.sum())
        _check_rows(rows)
    return np.cumsum(starts, out=starts)


def _check_rows(rows: int) -> None:
    if rows > MAX_ROWS:
        raise InputError(
            f"the log would have {rows:,} rows or more, above the limit of {MAX_ROWS:,}:"
            " simulate it in parts, each with another seed"
        )
