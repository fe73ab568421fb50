"""Reading a share of the log into a store, in this process or on a worker."""

from collections.abc import Generator, Iterator, Mapping
from contextlib import closing
from dataclasses import dataclass, field, replace
from functools import partial
from itertools import chain, pairwise

import numpy as np
import polars as pl

from fdvf_fast import _native
from fdvf_fast.arrays import Codes, Integers
from fdvf_fast.logs.encode.build import CELL, SEGMENT, build
from fdvf_fast.logs.encode.outcomes import RewardFacts
from fdvf_fast.logs.encode.segments import refuse_many
from fdvf_fast.logs.ingest.episodes import (
    Block,
    Hashes,
    ScatteredError,
    checked_batches,
    episode_start,
    ordered_blocks,
)
from fdvf_fast.logs.ingest.regroup import Buckets, bucket_count, buckets_of, sorted_blocks
from fdvf_fast.logs.ingest.steps import Origins
from fdvf_fast.logs.schema.plan import Plan
from fdvf_fast.sources.labels import Registry
from fdvf_fast.sources.source import Frame, count_rows, runs
from fdvf_fast.store.local import LocalStore, Part
from fdvf_fast.store.shard import Shard

_ROW_BYTES = 17
_NUMBERS = "load/"
_WATCHED = np.uint64(1 << 54)


@dataclass(frozen=True)
class Share:
    """One process reads a share: ordered rows from `first_row` on, or some buckets of any rows."""

    frame: Frame
    plan: Plan
    rows: int = 0
    """This is roughly how many rows the share has, or 0 if that is unknown."""
    first_row: int = 0
    buckets: int | None = None
    owned: range = range(0)


@dataclass
class ReadTotals:
    """It records what has been read, apart from the shards."""

    rows_read: int = 0
    alive: Integers = field(default_factory=lambda: np.zeros(0, np.int64))
    censored: Integers = field(default_factory=lambda: np.zeros(0, np.int64))
    origins: Origins | None = None
    counted_steps: bool = True
    """It is true if all steps are integers, and not times."""
    spans: list[tuple[int, int] | None] = field(default_factory=list)
    calendar: list[pl.DataFrame] = field(default_factory=list)
    rewards: dict[str, RewardFacts] = field(default_factory=dict)
    labels: dict[str, list[pl.DataFrame]] = field(default_factory=dict)

    def add(self, other: "ReadTotals") -> None:
        self.rows_read += other.rows_read
        self.counted_steps &= other.counted_steps
        self.alive = _added(self.alive, other.alive)
        self.censored = _added(self.censored, other.censored)
        if other.origins is not None:
            self.origins = self.origins.merged(other.origins) if self.origins else other.origins
        self.spans += other.spans
        self.calendar += other.calendar
        for key, facts in other.rewards.items():
            self.rewards[key] = facts.merged(self.rewards.get(key, RewardFacts()))
        for key, labels in other.labels.items():
            self.labels.setdefault(key, []).extend(labels)

    @property
    def increasing(self) -> bool:
        """Tells whether the labels themselves show that no episode comes twice."""
        spans = [span for span in self.spans if span is not None]
        ordered = all(before[1] < after[0] for before, after in pairwise(sorted(spans)))
        return ordered and len(spans) == len(self.spans)


def _added(total: Integers, part: Integers) -> Integers:
    longer, shorter = (total, part.copy()) if len(total) >= len(part) else (part.copy(), total)
    longer[: len(shorter)] += shorter
    return longer


def ordered_shares(frame: Frame, plan: Plan, workers: int) -> list[Share]:
    if workers == 1:
        return [Share(frame, plan, count_rows(frame) if plan.counts_quickly else 0)]
    rows = count_rows(frame)
    windows = -(-rows // plan.shard_rows)
    firsts = {round(worker * windows / workers) * plan.shard_rows for worker in range(workers)}
    cuts = sorted({0, rows, *(episode_start(frame, row, rows) for row in firsts if row)})
    shares = [
        Share(frame.slice(start, end - start), plan, end - start, start)
        for start, end in pairwise(cuts)
    ]
    return shares or [Share(frame, plan)]


def scattered_shares(frame: Frame, plan: Plan, workers: int) -> list[Share]:
    rows = count_rows(frame)
    count = bucket_count(rows, plan)
    cuts = sorted({worker * count // workers for worker in range(workers + 1)})
    shares = [
        Share(frame, plan, rows * (end - start) // count, 0, count, range(start, end))
        for start, end in pairwise(cuts)
    ]
    if isinstance(frame, pl.LazyFrame) or len(shares) == 1:
        return shares
    # A frame has to be sent, so each worker gets its own rows only.
    buckets = np.concatenate([buckets_of(batch, count) for batch in checked_batches(frame, plan)])
    masks = ((share.owned.start <= buckets) & (buckets < share.owned.stop) for share in shares)
    return [replace(share, frame=frame.filter(next(masks))) for share in shares]


@dataclass(frozen=True)
class _Placed:
    """It describes a shard that has been built and handed to the store's space."""

    part: Part
    labels: dict[str, pl.DataFrame]
    summary: ReadTotals
    watched: list[int]


def read_share(store: LocalStore, share: Share) -> ReadTotals:
    """Fills an empty store. Raises `ScatteredError` if ordered rows turn out not to be."""
    values = sum(field.width for field in share.plan.fields)
    # Keeping a small part of the shards in memory gains little.
    store.space.keep_on_disk = (_ROW_BYTES + 4 * values) * share.rows > 2 * store.budget
    summary = ReadTotals()
    watched: set[int] = set()
    reader = _read_ordered if share.buckets is None else _read_regrouped
    with closing(reader(store, share)) as stream:
        for placed in stream:
            if not watched.isdisjoint(placed.watched):
                raise ScatteredError
            watched.update(placed.watched)
            store.add(placed.part)
            numbers = {
                _NUMBERS + key: store.registries.setdefault(key, Registry()).add(labels)
                for key, labels in placed.labels.items()
            }
            if share.plan.segment is not None:
                refuse_many(store.registries[SEGMENT].labels.height, share.plan.segment)
            shard = placed.part.shard
            placed.part.replace(replace(shard, columns={**shard.columns, **numbers}))
            del shard
            placed.part.rest()
            summary.add(placed.summary)
    summary.labels = {key: [registry.labels] for key, registry in store.registries.items()}
    return summary


def _place(block: Block, store: LocalStore, plan: Plan, *, regrouped: bool) -> _Placed:
    draft = build(block, plan, store.space.empty, regrouped=regrouped)
    shard, counted = draft.shard, draft.origins is not None
    alive = np.diff(shard.starts)
    summary = ReadTotals(
        block.frame.height,
        alive,
        _censored(shard),
        draft.origins,
        counted,
        [draft.span],
        draft.calendar,
        draft.rewards,
    )
    # Following one episode in a thousand shows early that a log is in date partitions.
    watched = [] if regrouped else shard.episode_hash[shard.episode_hash < _WATCHED].tolist()
    return _Placed(Part(store.space, shard), draft.labels, summary, watched)


def _censored(shard: Shard) -> Integers:
    counts = np.zeros(shard.steps, np.int64)
    if shard.censored is not None:
        counts += np.bincount(shard.lengths(np.flatnonzero(shard.censored)) - 1, None, shard.steps)
    return counts


def _reported(store: LocalStore, share: Share) -> Iterator[pl.DataFrame]:
    rows = 0
    for batch in checked_batches(share.frame, share.plan, share.first_row):
        rows += batch.height
        store.report(rows)
        yield batch


def _read_ordered(store: LocalStore, share: Share) -> Generator[_Placed, None, None]:
    blocks = ordered_blocks(_reported(store, share), share.plan, share.first_row)
    place = partial(_place, store=store, plan=share.plan, regrouped=False)
    yield from store.on_threads(place, blocks, large=True)


def _read_regrouped(store: LocalStore, share: Share) -> Generator[_Placed, None, None]:
    plan = share.plan

    def place(frame: pl.DataFrame) -> list[_Placed]:
        store.report(0)
        blocks = sorted_blocks(frame, plan) if frame.height else iter(())
        del frame
        return [_place(block, store, plan, regrouped=True) for block in blocks]

    stream = runs(_reported(store, share), plan.shard_rows // 2)
    if share.buckets == 1:
        yield from chain.from_iterable(map(place, runs(stream, 2 * plan.shard_rows)))
        return
    schema = share.frame.collect_schema()
    on_disk = 8 * len(schema) * share.rows > store.budget
    with closing(Buckets(schema, share.buckets or 1, share.owned, on_disk=on_disk)) as buckets:
        for packed in store.on_threads(buckets.pack, stream, large=True):
            buckets.append(*packed)
        for bucket in store.on_threads(lambda index: place(buckets.read(index)), share.owned):
            yield from bucket


def apply_codes(store: LocalStore, final: Mapping[str, tuple[pl.DataFrame, Codes]]) -> None:
    """Recodes the shards, given every row of labels in the log and the code that it gets."""
    tables = {}
    for key, provisional in store.registries.items():
        registry = Registry()
        registry.add(final[key][0])
        tables[key] = final[key][1][registry.add(provisional.labels)]
    store.registries = {}
    store.rewrite(_recoded, tables, final[CELL][0].height)


def _recoded(shard: Shard, tables: Mapping[str, Codes], cells: int) -> Shard:
    columns = {**shard.columns, CELL: shard.cell}
    finals = {key: table[columns.pop(_NUMBERS + key)] for key, table in tables.items()}
    for key, final in finals.items():
        out = np.empty(columns[key].shape, final.dtype)
        _native.data.recode(columns[key].ravel(), final, out.ravel())
        columns[key] = out
    recoded = replace(shard, cell=columns.pop(CELL), columns=columns)
    if shard.cell_propensity is None:
        return recoded
    by_cell = np.ones(cells)
    by_cell[finals[CELL]] = shard.cell_propensity
    return recoded.with_cell_propensity(by_cell)


def hashes_in_part(shard: Shard, part: int, parts: int) -> Hashes:
    hashes = shard.episode_hash
    return hashes[hashes % np.uint64(parts) == part]
