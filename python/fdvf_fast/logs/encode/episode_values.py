"""What an episode has one of: its cluster, weight and segment, and whether it was cut off."""

import numpy as np
import polars as pl

from fdvf_fast.arrays import Flags, Floats, Hashes
from fdvf_fast.logs.encode.block import Block
from fdvf_fast.logs.ingest.episodes import episode_hashes
from fdvf_fast.sources.columns import Column, at_sorted_rows
from fdvf_fast.sources.faults import shown


def of_episodes(rows: Block, values: pl.Series, column: Column, part: str) -> pl.Series:
    """Gives the one value that each episode has, and refuses an episode with two."""
    first, runs = rows.bounds[:-1], values.rle_id()
    changing = runs.gather(first) != runs.gather(rows.bounds[1:] - 1)
    if changing.any():
        start = int(first[changing.arg_true()[0]])
        wrong = (runs > runs[start]).fill_null(False)
        need = f"the same throughout an episode, and this one starts with {shown(values[start])}"
        rows.refuse(wrong, values, column, part, need)
    return at_sorted_rows(values, first)


def cluster_hashes(rows: Block, column: Column) -> Hashes:
    labels = rows.labels(column)
    if labels.has_nulls():
        need = "a label; an episode that shares nothing with others needs one of its own"
        rows.refuse(labels.is_null(), labels, column, "cluster", need)
    return episode_hashes(of_episodes(rows, labels, column, "cluster"))


def sample_weights(rows: Block, column: Column) -> Floats:
    values, numbers = rows.numbers(column, "sample weight")
    wrong = ~((numbers >= 0) & numbers.is_finite()).fill_null(False)
    if wrong.any():
        rows.refuse(wrong, values, column, "sample weight", "a finite number, 0 or more")
    return of_episodes(rows, numbers, column, "sample weight").to_numpy()


def censored(rows: Block) -> Flags | None:
    """Tells for each episode whether it was cut off before the horizon."""
    column = rows.plan.truncated
    if column is None:
        return None
    flags = rows.flags(column, "truncated=").to_numpy()
    short = rows.lengths < (rows.plan.horizon or np.inf)
    last = flags[rows.bounds[1:] - 1]
    early = flags & np.repeat(short & ~last, np.diff(rows.bounds))
    if early.any():
        need = "true on the last row too, since an episode is cut off after its last row"
        rows.refuse(pl.Series(early), rows.values(column), column, "flag truncated=", need)
    return np.asarray(last & short)
