"""Gathering episodes whose rows are scattered, in bounded memory.

Each run of rows is sorted by a hash of the episode into buckets of about one shard, and put away.
Each bucket is then read back from every run, and put in episode order.
"""

from collections.abc import Sequence
from itertools import pairwise

import numpy as np
import polars as pl

from fdvf_fast import _native
from fdvf_fast.arrays import Indices
from fdvf_fast.logs.ingest.episodes import Blocks, episode_hashes, even_blocks, label_changes
from fdvf_fast.logs.ingest.steps import STEP, given_steps, refuse_wrapping, sortable, step_keys
from fdvf_fast.logs.schema.plan import Plan
from fdvf_fast.sources.columns import EPISODE, is_narrow, physical
from fdvf_fast.sources.labels import intern_arrays
from fdvf_fast.store.space import ArraySpace, Slot


def buckets_of(frame: pl.DataFrame, count: int) -> Indices:
    # Mixed again, so that a sample chosen by hash is spread over all shards.
    bits = _native.data.mix(episode_hashes(frame.get_column(EPISODE)))
    bits >>= np.uint64(32)
    bits *= np.uint64(count)
    bits >>= np.uint64(32)
    return bits.astype(np.uint32)


def sorted_blocks(frame: pl.DataFrame, plan: Plan, is_all: bool) -> Blocks:
    """Sorts all the rows of some episodes into blocks. Without steps, rows keep their order."""
    # A second hash: labels that collide in the first share a bucket, and must not share a group.
    groups, first_rows = intern_arrays(episode_hashes(frame.get_column(EPISODE), seed=1))
    steps = None
    if plan.step is not None:
        if not isinstance(plan.step.source, str):
            frame = frame.with_columns(given_steps(frame, plan.step, plan).alias(STEP))
        keys = step_keys(frame, plan.step, plan)
        refuse_wrapping(frame, keys, groups, plan.step, plan)
        steps = sortable(keys)
    frame = frame[_native.data.group_rows(groups, len(first_rows), steps)[0]]
    bounds = np.concatenate([[0], label_changes(frame.get_column(EPISODE)), [frame.height]])
    return even_blocks(frame, bounds, plan, is_all)


class Run:
    """A run has the rows of one batch that fall into the buckets `held`, sorted by bucket.

    Columns of a fixed width are kept as arrays, which are far cheaper to cut than Arrow data.
    """

    def __init__(self, space: ArraySpace, held: range, count: int, frame: pl.DataFrame) -> None:
        order, bounds = _native.data.group_rows(buckets_of(frame, count), count, None)
        rows = order[bounds[held.start] : bounds[held.stop]].astype(np.intp)
        self.bounds = (bounds[held.start : held.stop + 1] - bounds[held.start]).tolist()
        # Polars forgets what a category's code means once no series of its type is left.
        self.empty = frame.clear()
        self.values: dict[str, Slot] = {}
        self.nulls: dict[str, Slot] = {}
        for column in frame:
            if is_narrow((values := physical(column)).dtype) or values.dtype == pl.Boolean:
                if values.has_nulls():
                    self.nulls[column.name] = space.keep(values.is_null().to_numpy().take(rows))
                    values = values.fill_null(strategy="zero")
                values = values.shrink_dtype() if values.dtype.is_integer() else values
                self.values[column.name] = space.keep(values.to_numpy().take(rows))
        self.others: list[Slot] = []
        if (others := frame.drop(*self.values)).width:
            others = others[rows]
            pieces = (others[a:b].write_ipc_stream(None) for a, b in pairwise(self.bounds))
            self.others = [space.keep(np.asarray(piece.getbuffer())) for piece in pieces]


def bucket(runs: Sequence[Run], index: int, space: ArraySpace) -> pl.DataFrame:
    """Gives the rows of one of the buckets that are held, in the order in which they came."""
    read, runs = space.reader(), [run for run in runs if run.bounds[index] < run.bounds[index + 1]]
    if not runs:
        return pl.DataFrame()
    cuts, columns = [slice(*run.bounds[index : index + 2]) for run in runs], []
    for empty in runs[0].empty.select(*runs[0].values):
        name, width = empty.name, physical(empty).to_numpy().dtype
        parts = [read(run.values[name])[cut] for run, cut in zip(runs, cuts, strict=True)]
        column = pl.Series(name, np.concatenate(parts, dtype=width, casting="unsafe"))
        if any(name in run.nulls for run in runs):
            nulls = [
                read(run.nulls[name])[cut] if name in run.nulls else np.zeros(len(part), bool)
                for run, cut, part in zip(runs, cuts, parts, strict=True)
            ]
            column = column.set(pl.Series(np.concatenate(nulls)), None)
        is_coded = isinstance(empty.dtype, pl.Categorical | pl.Enum)
        columns.append(column.cat.to(empty.dtype) if is_coded else column.cast(empty.dtype))
    if runs[0].others:
        frames = [pl.read_ipc_stream(read(run.others[index]).tobytes()) for run in runs]
        columns += pl.concat(frames, rechunk=True).get_columns()
    return pl.DataFrame(columns).select(runs[0].empty.columns)
