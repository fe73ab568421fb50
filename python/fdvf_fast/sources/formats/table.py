"""What a format's reader is given, and what it gives back."""

import inspect
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal

import polars as pl

from fdvf_fast.errors import InputError
from fdvf_fast.sources.faults import explained
from fdvf_fast.sources.headers import Expected
from fdvf_fast.sources.paths import File

Role = Literal["action", "amount", "code", "label"]
"""An amount is a reward or a probability, and a code is a step or a flag."""
_EXACT = {pl.Float32: 2.0**24, pl.Float64: 1e15}
"""Whole numbers up to these limits were not rounded. Excel keeps 15 digits."""


@dataclass(frozen=True)
class Request:
    options: Mapping[str, Any]
    expected: Expected
    new_path: Callable[[], Path]
    """This gives a place for a copy, which lasts as long as the source is open."""


@dataclass(frozen=True)
class Spelling:
    """It says how a table writes numbers that may be text."""

    separator: str
    plain: frozenset[str] = frozenset()
    """These columns hold nothing but digits, points, signs and exponents."""
    decimal_comma: bool | None = None


@dataclass(frozen=True)
class Scan:
    """It is a call of one of polars' lazy readers. Files with equal scans are read as one."""

    reader: Callable[..., pl.LazyFrame]
    options: Mapping[str, Any]


@dataclass(frozen=True)
class FileTable:
    file: File
    schema: pl.Schema
    rows: pl.DataFrame | Scan
    path: str = ""
    spelling: Spelling | None = None
    guess: str | None = None
    """This is the code page of the table's text, if that was guessed."""
    labelled: tuple[str, ...] = ()
    """These columns have value labels for their codes."""
    load: Callable[[Mapping[str, Role]], pl.DataFrame] | None = None
    """This reads some columns, in formats where what they hold depends on their roles."""


def scanned(file: File, path: str, scan: Scan) -> FileTable:
    with explained(f"read {file}"):
        schema = call_reader(scan.reader, path, scan.options, file).collect_schema()
    return FileTable(file, schema, scan, path)


def frame_of(tables: Sequence[FileTable]) -> pl.LazyFrame:
    """Scans one table, or several with the same scan, which then decodes them as one."""
    rows, paths = tables[0].rows, [table.path for table in tables]
    if isinstance(rows, pl.DataFrame):
        return rows.lazy()
    return call_reader(rows.reader, paths, rows.options, tables[0].file)


def narrowed(column: pl.Series) -> pl.Series:
    """Restores the integers and dates that a format has stored as floats and times."""
    exact = next((limit for dtype, limit in _EXACT.items() if column.dtype == dtype), None)
    if exact and ((column == column.floor()) & (column.abs() < exact)).all():
        return column.cast(pl.Int64)
    if column.dtype == pl.Datetime and (column == column.dt.truncate("1d")).all():
        return column.dt.date()
    return column


def call_reader(
    reader: Callable[..., Any], source: Any, options: Mapping[str, Any], file: File
) -> Any:
    """Calls one of polars' readers with the user's keywords."""
    if unknown := options.keys() - inspect.signature(reader).parameters.keys():
        raise InputError(f"pl.{reader.__name__} has no option {min(unknown)!r}.")
    try:
        with explained(f"read {file}"):
            return reader(source, **options)
    except InputError:
        raise
    except (TypeError, ValueError, OverflowError, RuntimeError) as error:
        raise InputError(f"pl.{reader.__name__} refuses read_options=: {error}.") from error


def take_option(options: dict[str, Any], key: str, kind: type, default: Any = None) -> Any:
    """Removes an option that polars is not to see. Numbers are counts."""
    value = options.pop(key, None)
    if value is None:
        return default
    if not isinstance(value, kind) or (isinstance(value, int) and not 0 <= value < 1 << 63):
        need = {int: "a count", bool: "true or false", str: "text"}[kind]
        raise InputError(f"The reader refuses {value!r:.80} for {key}, which must be {need}.")
    return value


def take_options(options: Mapping[str, Any], file: File, **kinds: type) -> list[Any]:
    """Gives the values of the options that a format has, and refuses any other option."""
    if unknown := options.keys() - kinds:
        raise InputError(f"{file} has no option {min(unknown)!r}, only {', '.join(kinds)}.")
    return [take_option(dict(options), key, kind) for key, kind in kinds.items()]
