"""Matching the names that are asked for with the names that a table has."""

import re
import unicodedata
from collections.abc import Collection, Sequence
from dataclasses import dataclass

import polars as pl
import polars.selectors as selectors

from fdvf_fast.errors import InputError
from fdvf_fast.sources.faults import listed

COPY_MARK = "_duplicated_"
"""What polars puts between a repeated name and its number."""
TITLE_ROWS = 100
"""How far down a header is looked for."""
_COPY = re.compile(rf"{COPY_MARK}\d+$")


def literal(name: str) -> str:
    """The name under which a column is handled.

    Polars takes `*` and `^...$` for patterns, even inside the methods of a series. A space at the
    end stops that, and still finds the column, since names match whatever their spaces.
    """
    return f"{name} " if name == "*" or (name.startswith("^") and name.endswith("$")) else name


def stored_column(column: str, name: str) -> pl.Expr:
    """A table's own column, whatever it is called, under `name`."""
    return selectors.by_name(column).as_expr().alias(name)


def find_column(name: str, header: Sequence[str], owner: str) -> str | None:
    """The column called `name`, or else called so but for case and spaces."""
    matches = [column for column in header if name in (literal(column), _COPY.sub("", column))]
    matches = matches or [
        column for column in header if plain(_COPY.sub("", column)) == plain(name)
    ]
    if len(matches) > 1:
        raise InputError(
            f"{owner} has more than one column that could be {name!r}: {listed(matches)}. "
            "Rename or remove one."
        )
    return matches[0] if matches else None


def require_column(name: str, header: Sequence[str], owner: str, remedy: str = "") -> str:
    column = find_column(name, header, owner)
    if column is None:
        fault = f"{owner} has no column {name!r}; its columns are {listed(header, 30)}."
        raise InputError(f"{fault} {remedy}".strip())
    return column


def is_unnamed(column: str) -> bool:
    """Spreadsheets leave such columns, and pandas saves its index as one."""
    return re.fullmatch(r"\s*|__UNNAMED__\d+|Unnamed: \d+", _COPY.sub("", column)) is not None


def plain(name: str) -> str:
    return "_".join(unicodedata.normalize("NFC", name).casefold().split())


@dataclass(frozen=True)
class Expected:
    """What a header is likely to hold, by which it is told from a title above it."""

    names: Collection[str] = ()
    labels: Collection[str] = ()
    """Names that the rows below may hold too, as those of a policy hold its actions."""

    def header_row(self, rows: Sequence[Sequence[str | None]]) -> tuple[int, tuple[int, ...]]:
        """The first of the rows that hold most of it, and its score. An empty row is the last."""
        names, labels = set(map(plain, self.names)), set(map(plain, self.labels))
        cells = [{plain(cell) for cell in row if cell} - {""} for row in rows] or [set()]
        scores = [(bool(own & names), len(own & (names | labels)), bool(own)) for own in cells]
        return scores.index(max(scores)), max(scores)
