"""Matching the names that are asked for with the names that a table has."""

import re
import unicodedata
from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass
from functools import lru_cache

import polars as pl
import polars.selectors as selectors

from fdvf_fast.errors import InputError
from fdvf_fast.sources.faults import listed

COPY_MARK = "_duplicated_"
"""Polars puts this between a repeated column name and its number."""
TITLE_ROWS = 100
"""A header is looked for in this many rows."""
_COPY = re.compile(rf"{COPY_MARK}\d+$")
_NUMBER = re.compile(r"\s*-?[0-9][0-9.,]*\s*")


def literal(name: str) -> str:
    """Gives the name under which a column is handled.

    Polars takes `*` and `^...$` for patterns, even inside the methods of a series. A space at the
    end stops that, and still finds the column, since names match whatever their spaces.
    """
    return f"{name} " if name == "*" or (name.startswith("^") and name.endswith("$")) else name


def stored_column(column: str, name: str) -> pl.Expr:
    """Selects a stored column, whatever it is called, under `name`."""
    return selectors.by_name(column).as_expr().alias(name)


def find_column(name: str, header: Sequence[str], owner: str) -> str | None:
    """Finds the column called `name`, or else called so but for case and spaces."""
    exact, loose = _index(tuple(header))
    matches = exact.get(name) or loose.get(plain(name), [])
    if len(matches) > 1:
        raise InputError(
            f"{owner} has more than one column that could be {name!r}: {listed(matches)}. "
            "Rename or remove one."
        )
    return matches[0] if matches else None


@lru_cache(maxsize=8)
def _index(header: tuple[str, ...]) -> tuple[dict[str, list[str]], dict[str, list[str]]]:
    """Indexes the columns by their exact names, and by their names without case and spaces."""
    exact: dict[str, list[str]] = {}
    loose: dict[str, list[str]] = {}
    for column in header:
        original = _COPY.sub("", column)
        for name in {literal(column), original}:
            exact.setdefault(name, []).append(column)
        loose.setdefault(plain(original), []).append(column)
    return exact, loose


def require_column(name: str, header: Sequence[str], owner: str, remedy: str = "") -> str:
    column = find_column(name, header, owner)
    if column is None:
        fault = f"{owner} has no column {name!r}; its columns are {listed(header, 30)}."
        raise InputError(f"{fault} {remedy}".strip())
    return column


def is_unnamed(column: str) -> bool:
    """Tells whether a column has no name, like a spreadsheet's spare one or pandas' index."""
    return re.fullmatch(r"\s*|__UNNAMED__\d+|Unnamed: \d+", _COPY.sub("", column)) is not None


@lru_cache(maxsize=1024)
def plain(name: str) -> str:
    return "_".join(unicodedata.normalize("NFC", name).casefold().split())


def check_title(rows: Sequence[Sequence[str | None]], lines: int, owner: str) -> None:
    """Refuses to pass over rows of data that stand above the header, which is the last row."""
    *title, header = ([cell for cell in row if cell and cell.strip()] for row in rows)
    for cells in title:
        numbers = sum(_NUMBER.fullmatch(cell) is not None for cell in cells)
        if numbers >= 2 and len(cells) >= max(3, len(header) - 1):
            raise InputError(
                f"{owner} has what looks like a row of data above its header: {listed(cells)}. "
                "Move the header to the top or, if all above it is a title, set "
                f'read_options={{"skip_lines": {lines}}}.'
            )


@dataclass(frozen=True)
class Expected:
    """It lists what a header is likely to hold, to tell the header from a title above it."""

    names: Collection[str] = ()
    labels: Collection[str] = ()
    """The rows below the header may hold these names too, as a policy's hold its actions."""

    def header_row(self, rows: Iterable[Sequence[str | None]]) -> tuple[int, tuple[int, ...]]:
        """Finds the first row that holds most of the expected names, and gives its score."""
        names = set(map(plain, self.names))
        wanted = names | set(map(plain, self.labels))
        best, most = 0, (False, 0, False)
        for place, row in enumerate(rows):
            cells = {plain(cell) for cell in row if cell} - {""}
            if (score := (bool(cells & names), len(cells & wanted), bool(cells))) > most:
                best, most = place, score
            if cells and wanted <= cells:
                break
        return best, most
