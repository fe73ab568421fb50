"""What a format's reader is given, and what it gives back."""

import inspect
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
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
class Table:
    file: File
    frame: pl.LazyFrame
    spelling: Spelling | None = None
    scan_many: Callable[[list[Path]], pl.LazyFrame] | None = None
    """Reads like files as one, which decodes across their boundaries."""
    schema: pl.Schema = field(init=False)

    def __post_init__(self) -> None:
        with explained(f"read {self.file}"):
            object.__setattr__(self, "schema", self.frame.collect_schema())


def call_reader(
    reader: Callable[..., Any], source: Any, options: Mapping[str, Any], file: File
) -> Any:
    """One of polars' readers, with the user's keywords."""
    unknown = sorted(set(options) - set(inspect.signature(reader).parameters))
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
