"""What a format's reader is given, and what it gives back."""

import inspect
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import Any

import polars as pl

from fdvf_fast.errors import InputError
from fdvf_fast.sources.faults import explained
from fdvf_fast.sources.headers import Expected
from fdvf_fast.sources.paths import File


@dataclass(frozen=True)
class Request:
    options: Mapping[str, Any]
    expected: Expected
    new_path: Callable[[], Path]
    """A place for a copy, which lasts as long as the source is open."""


@dataclass(frozen=True)
class Spelling:
    """What is known of a table whose numbers may be text."""

    separator: str
    plain: frozenset[str] = frozenset()
    """The columns with nothing but digits, points, signs and exponents."""
    decimal_comma: bool | None = None


@dataclass(frozen=True)
class Scan:
    """A call of one of polars' lazy readers. Files with equal ones are read as one."""

    reader: Callable[..., pl.LazyFrame]
    options: Mapping[str, Any]


@dataclass(frozen=True)
class Table:
    file: File
    schema: pl.Schema
    rows: pl.DataFrame | Scan
    path: str = ""
    """What the scan reads."""
    spelling: Spelling | None = None


def scanned(file: File, path: str, scan: Scan) -> Table:
    with explained(f"read {file}"):
        schema = call_reader(scan.reader, path, scan.options, file).collect_schema()
    return Table(file, schema, scan, path)


def frame_of(tables: Sequence[Table]) -> pl.LazyFrame:
    """One table, or several with the same scan, which then decodes across their boundaries."""
    rows, paths = tables[0].rows, [table.path for table in tables]
    if isinstance(rows, pl.DataFrame):
        return rows.lazy()
    frame: pl.LazyFrame = call_reader(rows.reader, paths, rows.options, tables[0].file)
    return frame


@cache
def _keywords(reader: Callable[..., Any]) -> set[str]:
    return set(inspect.signature(reader).parameters)


def call_reader(
    reader: Callable[..., Any], source: Any, options: Mapping[str, Any], file: File
) -> Any:
    """One of polars' readers, with the user's keywords."""
    unknown = sorted(set(options) - _keywords(reader))
    if unknown:
        raise InputError(f"pl.{reader.__name__} has no option {unknown[0]!r}.")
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
