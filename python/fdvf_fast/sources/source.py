"""What frames and files have in common: a header, a scan of chosen columns, and batches."""

from abc import ABC, abstractmethod
from collections.abc import Collection, Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import TypeAlias

import polars as pl

from fdvf_fast.sources.faults import explained
from fdvf_fast.sources.headers import find_column

Frame: TypeAlias = pl.DataFrame | pl.LazyFrame

FILE = "__fdvf_file"
_BATCH_ROWS = 1 << 19
_LEAST_BATCH_ROWS = 1 << 10


def batches(
    frame: Frame, owner: str = "the log", rows: int = _BATCH_ROWS
) -> Iterator[pl.DataFrame]:
    """The rows in order, in batches of any size; polars decodes ahead on its own threads."""
    rows = max(rows, _LEAST_BATCH_ROWS)
    if isinstance(frame, pl.DataFrame):
        yield from frame.iter_slices(rows)
        return
    with explained(f"read {owner}"):
        # Polars calls this method unstable, so nothing else uses it.
        decoded = frame.collect_batches()
        # Joining frames would merge the dictionaries of Parquet's text; series have none.
        for batch in runs((pl.DataFrame(part.get_columns()) for part in decoded), 3 * rows // 4):
            yield from batch.iter_slices(rows) if batch.height > rows else [batch]


def runs(stream: Iterable[pl.DataFrame], rows: int) -> Iterator[pl.DataFrame]:
    """Joins batches, without copying them, until each has `rows` or more."""
    held, count = [], 0
    for batch in stream:
        held.append(batch)
        count += batch.height
        if count >= rows:
            yield pl.concat(held, rechunk=False)
            held, count = [], 0
    if held:
        yield pl.concat(held, rechunk=False)


def count_rows(frame: Frame) -> int:
    with explained("read the log"):
        return int(frame.lazy().select(pl.len()).collect().item())


@dataclass(frozen=True)
class Uses:
    """What columns are wanted for, which decides how a file's text is read."""

    labels: Collection[str] = ()
    """They keep spellings that a number would merge."""
    numbers: Collection[str] = ()
    """They may be written as amounts: 25%, $1,234.50."""
    unparsed: Collection[str] = ()
    """Numbers that may stay text, to be parsed where a fault can name its row."""
    steps: Collection[str] = ()
    flags: Collection[str] = ()
    identifiers: Collection[str] = ()
    """Labels that are only compared with each other."""


class Source(ABC):
    owner: str
    """What messages call it, such as "The log"."""
    header: list[str]
    file_count = 0
    counts_quickly = False
    """Whether its rows can be counted without decoding them."""
    nests = True
    """Whether its cells can hold lists."""
    is_query = False
    """Whether its rows may come in another order each time. No engine has a call that tells."""

    def has(self, name: str) -> bool:
        return find_column(name, self.header, self.owner) is not None

    @abstractmethod
    def scan(self, names: Sequence[str], uses: Uses, *, number_files: bool = False) -> Frame:
        """These columns, under these names. `number_files` adds the column `FILE`."""

    def refuse_misread(self, texts: Iterable[str]) -> None:  # noqa: B027
        """Refuses a guessed encoding under which the source has not these texts, but their like."""

    def hold(self) -> None:  # noqa: B027
        """Runs a query once and for all, so that later scans number its rows alike."""
