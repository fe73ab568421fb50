"""Wording of input errors, and turning polars' errors into them."""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager

import polars as pl

from fdvf_fast.errors import InputError

DECIMAL_COMMA = ' If the comma is a decimal mark, set read_options={"decimal_comma": True}.'
_REMEDIES = {
    "more fields than": (
        "A line has more fields than the header. If a title stands above the header, set "
        'read_options={"skip_lines": n}. If the fields are not separated by commas, set '
        '{"separator": ";"} or {"separator": "\\t"}, with "decimal_comma": True for numbers like '
        '0,5. If lines only end in spare separators, set {"truncate_ragged_lines": True}.'
    ),
    "utf-8": (
        "Save the file as UTF-8, or pass the frame from "
        'pl.read_csv(path, encoding="cp1252") with its own encoding.'
    ),
}


@contextmanager
def explained(doing: str) -> Iterator[None]:
    """Reports a failure inside polars as bad input; `doing` completes "Could not"."""
    try:
        yield
    except (pl.exceptions.PolarsError, pl.exceptions.PanicException, OSError) as error:
        cause = str(error).strip().split("\n\n")[0].replace("\n", " ").rstrip(".")
        remedies = [remedy for sign, remedy in _REMEDIES.items() if sign in cause.lower()]
        raise InputError(" ".join([f"Could not {doing}: {cause:.400}.", *remedies])) from error


def shown(value: object) -> str:
    """A value from the user's data, as a message quotes it."""
    if value is None:
        return "null"
    if isinstance(value, pl.Series):
        value = value.to_list()
    return f"{value!r:.80}" if isinstance(value, str | bytes) else f"{value!s:.200}"


def listed(values: Iterable[object], limit: int = 12) -> str:
    items = [shown(value) for value in values]
    return ", ".join(items[:limit] + ["..."] * (len(items) > limit))


def described(labels: pl.DataFrame, row: int) -> str:
    """A row of labels, such as `plan='free', usage=3`."""
    return ", ".join(
        f"{name}={shown(value)}" for name, value in labels.row(row, named=True).items()
    )
