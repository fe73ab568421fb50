"""Filling a store with a log's shards: as the rows come if they are in order, else regrouped."""

from collections.abc import Callable, Iterator
from concurrent.futures import Executor
from contextlib import ExitStack, closing, contextmanager

import numpy as np
import polars as pl

from fdvf_fast.errors import InputError
from fdvf_fast.logs.encode.build import has_repeats
from fdvf_fast.logs.ingest.episodes import ScatteredError
from fdvf_fast.logs.ingest.reading import (
    ReadTotals,
    Share,
    hashes_in_part,
    ordered_shares,
    read_share,
    scattered_shares,
)
from fdvf_fast.logs.schema.plan import Plan
from fdvf_fast.sources.source import Frame
from fdvf_fast.store.cluster import ClusterStore
from fdvf_fast.store.local import LocalStore
from fdvf_fast.store.space import memory_budget
from fdvf_fast.store.store import Store
from fdvf_fast.store.workers import open_workers

_HASHES_AT_ONCE = 1 << 22


@contextmanager
def ingest(
    frame: Frame, plan: Plan, executor: Executor | None, progress: Callable[[int], None]
) -> Iterator[tuple[LocalStore | ClusterStore, ReadTotals]]:
    """Reads the log into a store. Each shard has provisional codes until `apply_codes` runs."""
    with ExitStack() as stack:
        workers = None if executor is None else stack.enter_context(closing(open_workers(executor)))
        cluster = None if workers is None else ClusterStore(workers)
        attempt = stack.enter_context(ExitStack())

        def read(shares: list[Share]) -> tuple[LocalStore | ClusterStore, ReadTotals]:
            attempt.close()
            if cluster is None:
                size = int(frame.estimated_size()) if isinstance(frame, pl.DataFrame) else 0
                local = attempt.enter_context(closing(LocalStore(memory_budget(size))))
                with local.reporting(progress):
                    return local, read_share(local, shares[0])
            summary = ReadTotals()
            for part in cluster.read(read_share, shares):
                summary.add(part)
                progress(summary.rows_read)
            return cluster, summary

        count = 1 if workers is None else workers.count
        try:
            store, summary = read(ordered_shares(frame, plan, count))
            scattered = not summary.increasing and _comes_twice(store, int(summary.alive[0]))
        except ScatteredError:
            scattered = True
        except InputError:
            # A piece of a scattered episode can look wrong when the whole is not.
            if plan.row_wise or not plan.episode:
                raise
            scattered = True
        if scattered:
            store, summary = read(scattered_shares(frame, plan, count))
        yield store, summary


def _comes_twice(store: Store, episodes: int) -> bool:
    """Tells whether an episode comes twice. A collision of hashes only costs a regrouping."""
    parts = -(-episodes // _HASHES_AT_ONCE)
    return any(
        has_repeats(np.concatenate(store.map(hashes_in_part, part, parts))) for part in range(parts)
    )
