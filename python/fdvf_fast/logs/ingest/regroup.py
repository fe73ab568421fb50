"""Gathering episodes whose rows are scattered, in bounded memory.

Each run of rows is sorted by a hash of the episode into buckets of about one shard, and appended
to one temporary file. Each bucket is then read back from every run, and put in episode order.
"""

import io
import tempfile
import threading
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from itertools import pairwise
from typing import IO, Any

import numpy as np
import polars as pl
from numpy.typing import NDArray

from fdvf_fast import _native
from fdvf_fast.arrays import Integers
from fdvf_fast.logs.ingest.episodes import Block, episode_hashes, even_blocks, label_changes
from fdvf_fast.logs.ingest.steps import STEP, given_steps, refuse_wrapping, sortable, step_keys
from fdvf_fast.logs.schema.plan import Plan
from fdvf_fast.sources.columns import EPISODE, is_narrow, physical
from fdvf_fast.sources.labels import intern_arrays
from fdvf_fast.store.space import writing_to_disk


def bucket_count(rows: int, plan: Plan) -> int:
    # Half full, which leaves room for buckets that come out larger by chance.
    return max(1, -(-2 * rows // plan.shard_rows))


def buckets_of(frame: pl.DataFrame, count: int) -> NDArray[np.uint32]:
    # Mixed again, so that a sample chosen by hash is spread over all shards.
    bits = _native.data.mix(episode_hashes(frame.get_column(EPISODE)))
    bits >>= np.uint64(32)
    bits *= np.uint64(count)
    bits >>= np.uint64(32)
    return bits.astype(np.uint32)


def sorted_blocks(frame: pl.DataFrame, plan: Plan) -> Iterator[Block]:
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
    return even_blocks(frame, bounds, plan)


@dataclass(frozen=True)
class _Run:
    """It says where a run's buckets lie in the file, as fixed-width records and Arrow data."""

    record: np.dtype[np.void]
    records: Integers
    others: Integers


class Buckets:
    """It collects the rows that fall into the buckets `owned`, out of `count` buckets in all."""

    def __init__(self, schema: pl.Schema, count: int, owned: range, *, on_disk: bool) -> None:
        self._schema, self._count, self._owned = schema, count, owned
        stored = {
            name: pl.Series(dtype=dtype).to_physical().dtype for name, dtype in schema.items()
        }
        self._fixed = {
            name: dtype for name, dtype in stored.items() if is_narrow(dtype) or dtype == pl.Boolean
        }
        self._others = [name for name in schema if name not in self._fixed]
        with writing_to_disk():
            self._file: IO[bytes] = (
                tempfile.TemporaryFile(prefix="fdvf_fast-") if on_disk else io.BytesIO()  # noqa: SIM115
            )
        self._lock = threading.Lock()
        self._runs: list[_Run] = []
        self._categories: dict[str, pl.Series] = {}

    def close(self) -> None:
        # On a full disk, closing fails again to write what is buffered.
        with suppress(OSError):
            self._file.close()

    def pack(self, frame: pl.DataFrame) -> tuple[NDArray[np.void], Integers, list[bytes]]:
        """Sorts rows by bucket, and gives their records, the buckets' bounds and Arrow data."""
        order, bounds = _native.data.group_rows(buckets_of(frame, self._count), self._count, None)
        bounds = bounds[self._owned.start : self._owned.stop + 1]
        rows = order[bounds[0] : bounds[-1]].astype(np.intp)
        bounds = bounds - bounds[0]
        fields = {}
        for index, name in enumerate(self._fixed):
            column = frame.get_column(name)
            # Polars forgets what a category's code means once no series of its type is left.
            self._categories.setdefault(name, column.clear())
            values = physical(column)
            if values.has_nulls():
                fields[f"null{index}"] = values.is_null().to_numpy()
                values = values.fill_null(strategy="zero")
            fields[f"value{index}"] = _narrowed(values).to_numpy()
        records = np.empty(len(rows), [(name, values.dtype) for name, values in fields.items()])
        for name, array in fields.items():
            records[name] = array.take(rows)
        if not self._others:
            return records, bounds, []
        others = frame.select(self._others)[rows]
        pieces = [others[start:end] for start, end in pairwise(bounds)]
        return records, bounds, [piece.write_ipc_stream(None).getvalue() for piece in pieces]

    def append(self, records: NDArray[np.void], bounds: Integers, others: list[bytes]) -> None:
        start = self._file.tell()
        with writing_to_disk():
            self._file.write(records.view(np.uint8).data)
            self._file.write(b"".join(others))
            self._file.flush()
        sizes = np.cumsum([start + records.nbytes, *map(len, others)])
        self._runs.append(_Run(records.dtype, start + bounds * records.itemsize, sizes))

    def read(self, bucket: int) -> pl.DataFrame:
        """Gives a bucket's rows, in the order in which they came."""
        index = bucket - self._owned.start
        pieces = [np.frombuffer(self._bytes(run.records, index), run.record) for run in self._runs]
        if not sum(map(len, pieces)):
            return pl.DataFrame(schema=self._schema)
        columns = [
            self._column(pieces, position, name) for position, name in enumerate(self._fixed)
        ]
        if self._others:
            frames = [pl.read_ipc_stream(self._bytes(run.others, index)) for run in self._runs]
            columns += pl.concat(frames, rechunk=True).get_columns()
        return pl.DataFrame(columns).select(self._schema.names())

    def _bytes(self, offsets: Integers, index: int) -> bytes:
        with self._lock:
            self._file.seek(offsets[index])
            return self._file.read(offsets[index + 1] - offsets[index])

    def _column(self, pieces: list[NDArray[Any]], position: int, name: str) -> pl.Series:
        width = pl.Series(dtype=self._fixed[name]).to_numpy().dtype
        parts = [piece[f"value{position}"] for piece in pieces]
        column = pl.Series(name, np.concatenate(parts, dtype=width, casting="unsafe"))
        null = f"null{position}"
        if any(null in (piece.dtype.names or ()) for piece in pieces):
            masks = [
                piece[null] if null in (piece.dtype.names or ()) else np.zeros(len(piece), bool)
                for piece in pieces
            ]
            column = column.set(pl.Series(np.concatenate(masks)), None)
        dtype = self._schema[name]
        if isinstance(dtype, pl.Categorical | pl.Enum):
            return column.cat.to(dtype)
        return column.cast(dtype)


def _narrowed(values: pl.Series) -> pl.Series:
    return values.shrink_dtype() if values.dtype.is_integer() else values
