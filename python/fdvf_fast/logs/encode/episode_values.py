"""What an episode has one of: its cluster, weight and segment, and whether it was cut off.

Each segment gets shards of its own, so that one pass serves them all.
"""

from dataclasses import replace

import numpy as np
import polars as pl

from fdvf_fast.arrays import Flags, Floats, Hashes
from fdvf_fast.errors import InputError
from fdvf_fast.logs.encode.block import Block
from fdvf_fast.logs.ingest.episodes import episode_hashes
from fdvf_fast.sources.columns import Column, at_sorted_rows
from fdvf_fast.sources.faults import POLARS_ERRORS, shown
from fdvf_fast.store.shard import Shard

SEGMENT = "__fdvf_segment"
MOST_SEGMENTS = 200
MISSING = "(missing)"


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


def refuse_many(count: int, column: Column) -> None:
    if count > MOST_SEGMENTS:
        raise InputError(
            f"by= takes up to {MOST_SEGMENTS} segments, and {column.title} has at least {count:,} "
            "values. Group them into fewer."
        )


def segment_names(labels: pl.Series, column: Column) -> tuple[str, ...]:
    refuse_many(len(labels), column)
    try:
        names = labels.cast(pl.String).to_list()
    except POLARS_ERRORS:
        # Polars has no text for durations, lists, or bytes that are not UTF-8.
        names = [None if label is None else str(label) for label in labels.to_list()]
    missing = MISSING
    while missing in names:
        missing += "*"
    return tuple(missing if name is None else name for name in names)


def split_by_segment(shard: Shard) -> list[Shard]:
    columns = dict(shard.columns)
    codes, whole = columns.pop(SEGMENT), replace(shard, columns=columns)
    present = np.flatnonzero(np.bincount(codes)).tolist()
    return [replace(whole.take(np.flatnonzero(codes == code)), segment=code) for code in present]
