"""Giving each segment shards of its own, so that one pass serves them all."""

from dataclasses import replace

import numpy as np
import polars as pl

from fdvf_fast.errors import InputError
from fdvf_fast.logs.encode.build import SEGMENT
from fdvf_fast.sources.columns import Column
from fdvf_fast.sources.faults import POLARS_ERRORS
from fdvf_fast.store.shard import Shard

MOST_SEGMENTS = 200
MISSING = "(missing)"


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
