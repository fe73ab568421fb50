"""A table of text, for a terminal or a page."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import polars as pl

from fdvf_fast.results.words.markup import Html, tag
from fdvf_fast.wording import printable, width


class Column(NamedTuple):
    title: str
    cells: Sequence[str]
    numeric: bool = False


@dataclass(frozen=True)
class Table:
    columns: Sequence[Column]
    flagged: Sequence[bool] = ()
    """The rows that a page sets apart."""

    @staticmethod
    def of(frame: pl.DataFrame) -> "Table":
        def column(own: pl.Series) -> Column:
            if own.dtype == pl.Boolean:
                own = own.replace_strict({True: "yes", False: "no"}, return_dtype=pl.String)
            form = (
                "{}" if own.dtype == pl.String else "{:,}" if own.dtype.is_integer() else "{:.5g}"
            )
            cells = ["-" if value is None else form.format(value) for value in own]
            return Column(own.name, cells, own.dtype.is_numeric())

        return Table(list(map(column, frame)))

    @property
    def height(self) -> int:
        return len(self.columns[0].cells)

    def take(self, rows: Sequence[int]) -> "Table":
        columns = [c._replace(cells=[c.cells[row] for row in rows]) for c in self.columns]
        return Table(columns, [self.flagged[row] for row in rows if self.flagged])

    def text(self) -> str:
        padded = []
        for column in self.columns:
            cells = [printable(cell) for cell in (column.title, *column.cells)]
            widest = max(map(width, cells))
            gaps = (" " * (widest - width(cell)) for cell in cells)
            pairs = zip(gaps, cells, strict=True)
            padded.append([gap + cell if column.numeric else cell + gap for gap, cell in pairs])
        return "\n".join("  ".join(row).rstrip() for row in zip(*padded, strict=True))

    def html(self) -> Html:
        kinds = [".number" * column.numeric for column in self.columns]
        columns = list(zip(self.columns, kinds, strict=True))
        head = tag("tr", (tag("th" + kind, c.title, scope="col") for c, kind in columns))
        rows = (
            tag(
                "tr" + ".flagged" * flagged,
                (tag("td" + kind, c.cells[row], data_title=c.title) for c, kind in columns),
            )
            for row, flagged in enumerate(self.flagged or [False] * self.height)
        )
        return tag("table", tag("thead", head), tag("tbody", rows))
