"""Filling a store with a log's shards: as the rows come if they are in order, else regrouped.

A reading is a function that fills one process's store with its share of the log.
"""

from collections import defaultdict
from collections.abc import Callable, Generator, Iterator
from concurrent.futures import Executor
from contextlib import ExitStack, closing, contextmanager
from dataclasses import replace
from functools import partial
from itertools import chain, pairwise
from typing import Any

import numpy as np
import polars as pl

from fdvf_fast.arrays import Hashes, Integers
from fdvf_fast.errors import InputError
from fdvf_fast.logs.encode.build import ReadTotals, build
from fdvf_fast.logs.encode.episode_values import SEGMENT, refuse_many
from fdvf_fast.logs.ingest import episodes, regroup
from fdvf_fast.logs.schema.plan import Plan
from fdvf_fast.sources.labels import Registry
from fdvf_fast.sources.source import Frame, count_rows, runs
from fdvf_fast.store.cluster import ClusterStore, open_workers
from fdvf_fast.store.shard import Shard
from fdvf_fast.store.space import ArraySpace, memory_budget
from fdvf_fast.store.store import LocalStore, Store, unreported

Reading = Callable[[LocalStore], ReadTotals]
Built = Generator[tuple[Shard, ReadTotals], None, None]

NUMBERS = "load/"
"""Before a column's key, this names the place of each of a shard's labels among its share's."""
SHARE = "load share"
_ROW_BYTES = 17
_WATCHED, _MOST_WATCHED = np.uint64(1 << 54), 4096
_HASHES_AT_ONCE = 1 << 22


@contextmanager
def ingest(
    frame: Frame, plan: Plan, executor: Executor | None, progress: Callable[[int], None]
) -> Iterator[tuple[Store, ReadTotals]]:
    """Reads the log into a store, in which each shard still has codes of its own."""
    with ExitStack() as stack:
        workers = None if executor is None else stack.enter_context(closing(open_workers(executor)))
        cluster = None if workers is None else ClusterStore(workers)
        attempt = stack.enter_context(ExitStack())

        def read(readings: list[Reading]) -> tuple[Store, ReadTotals]:
            attempt.close()
            if cluster is not None:
                totals = ReadTotals()
                for part in cluster.read(readings):
                    totals.add(part)
                progress(totals.rows)
                return cluster, totals
            size = int(frame.estimated_size()) if isinstance(frame, pl.DataFrame) else 0
            local = attempt.enter_context(closing(LocalStore(ArraySpace(memory_budget(size)))))
            local.report = progress
            totals, local.report = readings[0](local), unreported
            return local, totals

        count = 1 if workers is None else workers.count
        try:
            store, totals = read(_in_order(frame, plan, count))
            scattered = _comes_twice(store, totals)
        except episodes.ScatteredError:
            scattered = True
        except InputError:
            # A piece of a scattered episode can look wrong when the whole is not.
            if plan.row_wise or not plan.episode:
                raise
            scattered = True
        yield read(_by_bucket(frame, plan, count)) if scattered else (store, totals)


def _in_order(frame: Frame, plan: Plan, workers: int) -> list[Reading]:
    """Gives each worker a run of whole episodes."""
    rows = count_rows(frame) if workers > 1 or plan.counts_quickly else 0
    if workers == 1 or not rows:
        return [partial(_read_ordered, frame, plan, 0, rows, 0)]
    windows = -(-rows // plan.shard_rows)
    firsts = {round(worker * windows / workers) * plan.shard_rows for worker in range(workers)}
    cuts = sorted({0, rows, *(episodes.episode_start(frame, row, rows) for row in firsts if row)})
    return [
        partial(_read_ordered, frame.slice(start, end - start), plan, share, end - start, start)
        for share, (start, end) in enumerate(pairwise(cuts))
    ]


def _by_bucket(frame: Frame, plan: Plan, workers: int) -> list[Reading]:
    """Gives each worker some of the buckets that episodes are hashed into."""
    rows = count_rows(frame)
    # Half full, which leaves room for buckets that come out larger by chance.
    count = max(1, -(-2 * rows // plan.shard_rows))
    cuts = sorted({worker * count // workers for worker in range(workers + 1)})
    frames = [frame] * (len(cuts) - 1)
    if isinstance(frame, pl.DataFrame) and len(frames) > 1:
        # A frame has to be sent, so each worker gets its own rows only.
        found = [regroup.buckets_of(part, count) for part in episodes.checked_batches(frame, plan)]
        owner = np.searchsorted(cuts[1:], np.concatenate(found), side="right")
        frames = [frame.filter(owner == share) for share in range(len(frames))]
    return [
        partial(_read_regrouped, frames[share], plan, share, rows * len(held) // count, held, count)
        for share, held in enumerate(map(range, cuts, cuts[1:]))
    ]


def _read_ordered(
    frame: Frame, plan: Plan, share: int, rows: int, first_row: int, store: LocalStore
) -> ReadTotals:
    """Reads about so many rows, and raises `ScatteredError` if they turn out to be out of order."""

    def built() -> Built:
        blocks = episodes.ordered_blocks(_reported(frame, plan, store, first_row), plan, first_row)
        watched = np.zeros(0, np.uint64)
        keep = partial(_kept, store, plan, False)
        for shard, totals in store.on_threads(keep, blocks, large=True):
            # Following one episode in a thousand shows early that a log is in date partitions.
            if plan.episode and _has_repeats(watched := _watch(watched, shard, store)):
                raise episodes.ScatteredError
            yield shard, totals

    return _fill(store, plan, share, rows, built())


def _read_regrouped(
    frame: Frame, plan: Plan, share: int, rows: int, held: range, count: int, store: LocalStore
) -> ReadTotals:
    """Reads about so many rows, which are those in the buckets `held` out of `count`."""

    def of_bucket(bucket: pl.DataFrame) -> list[tuple[Shard, ReadTotals]]:
        store.report(0)
        blocks = regroup.sorted_blocks(bucket, plan, count == 1) if bucket.height else iter(())
        del bucket
        return [_kept(store, plan, True, block) for block in blocks]

    def built() -> Built:
        stream = runs(_reported(frame, plan, store), plan.shard_rows // 2)
        if count == 1:
            yield from chain.from_iterable(map(of_bucket, runs(stream, 2 * plan.shard_rows)))
            return
        fits = 8 * len(frame.collect_schema()) * rows <= memory_budget()
        with closing(ArraySpace(memory_budget() * fits)) as space:
            pack = partial(regroup.Run, space, held, count)
            packed = list(store.on_threads(pack, stream, large=True))
            gather = partial(regroup.bucket, packed, space=space)
            for shards in store.on_threads(lambda at: of_bucket(gather(at)), range(len(held))):
                yield from shards

    return _fill(store, plan, share, rows, built())


def _reported(
    frame: Frame, plan: Plan, store: LocalStore, first_row: int = 0
) -> Iterator[pl.DataFrame]:
    rows = 0
    for batch in episodes.checked_batches(frame, plan, first_row):
        store.report(rows := rows + batch.height)
        yield batch


def _kept(
    store: LocalStore, plan: Plan, regrouped: bool, block: tuple[pl.DataFrame, Integers]
) -> tuple[Shard, ReadTotals]:
    shard, totals = build(*block, plan, regrouped=regrouped)
    return shard.with_arrays(store.space.keep), totals


def _fill(store: LocalStore, plan: Plan, share: int, rows: int, built: Built) -> ReadTotals:
    """Adds shards to an empty store, and numbers their labels in the order in which they come."""
    row_bytes = _ROW_BYTES + 4 * sum(field.width for field in plan.fields)
    if row_bytes * rows > 2 * store.space.free_bytes:
        # Keeping a small part of the shards in memory gains little.
        store.space.free_bytes = 0
    totals, registries = ReadTotals(), defaultdict[str, Registry](Registry)
    with closing(built):
        for shard, part in built:
            columns: dict[str, Any] = {**shard.columns, SHARE: np.array([share])}
            for key, [(_, labels)] in part.labels.items():
                columns[NUMBERS + key] = store.space.keep(registries[key].add(labels))
            if plan.segment is not None:
                refuse_many(registries[SEGMENT].labels.height, plan.segment)
            store.blocks.append([replace(shard, columns=columns)])
            totals.add(replace(part, labels={}))
    return replace(totals, labels={key: [(share, registries[key].labels)] for key in registries})


def _watch(watched: Hashes, shard: Shard, store: LocalStore) -> Hashes:
    hashes = store.space.reader()(shard.episode_hash)
    return np.append(watched[:_MOST_WATCHED], hashes[hashes < _WATCHED])


def _comes_twice(store: Store, totals: ReadTotals) -> bool:
    """Tells whether an episode comes twice. A collision of hashes only costs a regrouping."""
    spans = sorted(span for span in totals.spans if span is not None)
    if len(spans) == len(totals.spans) and all(one[1] < two[0] for one, two in pairwise(spans)):
        return False
    parts = -(-int(totals.alive[0]) // _HASHES_AT_ONCE)
    hashes = (np.concatenate(store.map(_hashes_in_part, part, parts)) for part in range(parts))
    return any(map(_has_repeats, hashes))


def _hashes_in_part(shard: Shard, part: int, parts: int) -> Hashes:
    hashes = shard.episode_hash
    return hashes if parts == 1 else hashes[hashes // np.uint64(2**64 // parts + 1) == part]


def _has_repeats(hashes: Hashes) -> bool:
    hashes.sort()
    return bool(np.any(hashes[1:] == hashes[:-1]))
