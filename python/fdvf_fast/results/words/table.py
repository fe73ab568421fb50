"""A table holds text, and sets it for a terminal or a page."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import polars as pl

from fdvf_fast.results.words.markup import Html, tag
from fdvf_fast.wording import printable, width


class PrintedColumn(NamedTuple):
    title: str
    cells: Sequence[str]
    numeric: bool = False


@dataclass(frozen=True)
class Table:
    columns: Sequence[PrintedColumn]
    flagged: Sequence[bool] = ()
    """A page sets these rows apart."""

    @staticmethod
    def of(frame: pl.DataFrame, form: str = "{:.5g}") -> "Table":
        """Writes a frame's cells. `form` is that of its floats."""

        def cell(value: object) -> str:
            if value is None or isinstance(value, bool):
                return {None: "-", True: "yes", False: "no"}[value]
            return {float: form, int: "{:,}"}.get(type(value), "{}").format(value)

        columns = [PrintedColumn(c.name, list(map(cell, c)), c.dtype.is_numeric()) for c in frame]
        return Table(columns)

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
