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
    """Yields the rows in order, in batches of any size, while polars decodes ahead."""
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
    """It says what columns are wanted for, which decides how a file's text is read."""

    labels: Collection[str] = ()
    """These columns keep spellings that a number would merge."""
    numbers: Collection[str] = ()
    """These columns may be written as amounts, such as 25% or $1,234.50."""
    unparsed: Collection[str] = ()
    """These columns of numbers may stay text, to be parsed where a fault can name its row."""
    steps: Collection[str] = ()
    flags: Collection[str] = ()
    actions: Collection[str] = ()
    identifiers: Collection[str] = ()
    """These columns hold labels that are only compared with each other."""


class Source(ABC):
    owner: str
    """Messages call the source by this name, such as "The log"."""
    header: list[str]
    file_count = 0
    counts_quickly = False
    """It is true if the source's rows can be counted without decoding them."""
    nests = True
    """It is true if the source's cells can hold lists."""
    is_query = False
    """It is true if the rows may come in another order each time. No engine tells if they do."""

    def has(self, name: str) -> bool:
        return find_column(name, self.header, self.owner) is not None

    @abstractmethod
    def scan(self, names: Sequence[str], uses: Uses, *, number_files: bool = False) -> Frame:
        """Gives these columns under these names. `number_files` adds the column `FILE`."""

    def refuse_misread(self, texts: Iterable[str]) -> None:  # noqa: B027
        """Refuses a guessed encoding under which these texts appear only garbled."""

    def hold(self) -> None:  # noqa: B027
        """Runs a query once and for all, so that later scans number its rows alike."""
