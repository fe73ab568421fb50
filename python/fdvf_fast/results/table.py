"""A table of text, for a terminal or a page."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

from fdvf_fast.results.markup import Html, tag
from fdvf_fast.wording import printable, width


class Column(NamedTuple):
    title: str
    cells: Sequence[str]
    numeric: bool = False


@dataclass(frozen=True)
class Table:
    columns: Sequence[Column]
    doubtful: Sequence[bool]
    """The rows that a page sets apart."""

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
                "tr" + ".doubtful" * doubtful,
                (tag("td" + kind, c.cells[row], data_title=c.title) for c, kind in columns),
            )
            for row, doubtful in enumerate(self.doubtful)
        )
        return tag("table", tag("thead", head), tag("tbody", rows))
