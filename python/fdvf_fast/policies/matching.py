"""Finding a learned policy's labels in a column of any type, in polars and in SQL."""

from collections.abc import Iterable, Sequence
from datetime import date
from decimal import Decimal
from typing import Any

import polars as pl

from fdvf_fast.errors import InputError
from fdvf_fast.sources.columns import is_text
from fdvf_fast.sources.text import FLAG_WORDS

GAP = -1
"""This is the place of a missing value among labels."""
_NAN = ("NaN", "nan", "-nan")
_TRUTH = {"true": "1", "yes": "1", "false": "0", "no": "0"}
_TRUE_FLAGS = ["1", "1.0", *(word for word, flag in FLAG_WORDS.items() if flag)]


def as_number(value: pl.Expr, *, strict: bool = False) -> pl.Expr:
    """Reads a value through its text, by which true is 1 and a 32-bit 0.1 is the 64-bit 0.1."""
    text = value.cast(pl.String).str.strip_chars().str.to_lowercase()
    return text.replace(_TRUTH).cast(pl.Float64, strict=strict).fill_nan(None)


def place_among(value: pl.Expr, labels: pl.Series) -> pl.Expr:
    """Gives the place of each value among distinct `labels`, `GAP` for a gap, and else null.

    A value that is not spelled as any label still matches the only one that is the same number.
    """
    dtype, places = labels.dtype, list(range(len(labels)))
    if dtype.is_nested() or dtype in (pl.Binary, pl.Duration):
        found = value.cast(dtype).replace_strict(labels, places, default=None)
        return pl.when(value.is_null()).then(GAP).otherwise(found)
    text = labels.cast(pl.String)
    # Reading a CSV file trims its text, and composes its accents.
    tidied = text.str.strip_chars().str.normalize("NFC")
    spellings = dict.fromkeys([None, *_NAN], GAP) | _only_places(tidied) | _only_places(text)
    found = value.cast(pl.String).replace_strict(spellings, default=None, return_dtype=pl.Int64)
    numbers = pl.select(as_number(pl.lit(text))).to_series()
    # From this size on, different integers are one float.
    if exact := {key: at for key, at in _only_places(numbers).items() if abs(key) < 2**53}:
        return found.fill_null(as_number(value).replace_strict(exact, default=None))
    return found


def _only_places(keys: pl.Series) -> dict[Any, int]:
    """Gives the place of each key that occurs only once."""
    single = keys.is_unique() & keys.is_not_null()
    return dict(zip(keys.filter(single), single.arg_true(), strict=True))


def lookalikes(others: Sequence[str], labels: Sequence[Any]) -> tuple[str, ...]:
    """Gives those of the `others` that `place_among` would take for a gap or for a label."""
    frame = pl.DataFrame({"other": others}, {"other": pl.String})
    place = place_among(pl.col("other"), pl.Series(labels).cast(pl.String))
    return tuple(frame.filter(place.is_not_null())["other"].sort())


def is_true(flag: pl.Expr) -> pl.Expr:
    return flag.cast(pl.String).str.strip_chars().str.to_lowercase().is_in(_TRUE_FLAGS)


def sql_is_true(column: str) -> str:
    return f"LOWER(TRIM(CAST({column} AS VARCHAR))) IN ({_sql_list(_TRUE_FLAGS)})"


def sql_is_missing(column: str, labels: Sequence[Any] = ()) -> str:
    """Tests for a null or a NaN, unless that is how one of the `labels` is spelled."""
    spellings = [text for text in _NAN if text not in labels]
    spelled = f" OR CAST({column} AS VARCHAR) IN ({_sql_list(spellings)})" * bool(spellings)
    return f"({column} IS NULL{spelled})"


def sql_is_among(column: str, labels: pl.Series) -> str:
    """Tests for the `labels`. A 32-bit one is listed twice, as a database may have widened it."""
    values = labels.to_list() + (written(labels) if labels.dtype == pl.Float32 else [])
    if is_text(labels.dtype) or labels.dtype == pl.Date:
        column = f"CAST({column} AS VARCHAR)"
    return f"{column} IN ({_sql_list(values)})"


def _sql_list(values: Iterable[Any]) -> str:
    return ", ".join(map(sql_value, values))


def sql_value(value: Any) -> str:
    """Writes a label or a number as an SQL literal."""
    if value is None:
        return "NULL"
    if isinstance(value, float):
        # Without an exponent it would be a decimal, which databases round in their own ways.
        digits = repr(value).replace("inf", "9e999")
        return digits if "e" in digits else f"{digits}e0"
    if isinstance(value, int | Decimal):
        return str(value).upper()
    if isinstance(value, str) or type(value) is date:
        return sql_quoted(str(value), "'")
    raise InputError(f"SQL has no standard way to write {value!r:.80}. Use to_expr().")


def sql_quoted(text: str, mark: str) -> str:
    if "\0" in text:
        raise InputError(f"SQL has no standard way to write {text!r:.80}. Use to_expr().")
    return mark + text.replace(mark, 2 * mark) + mark


def written(labels: pl.Series) -> list[Any]:
    """Gives labels as JSON values that `place_among` takes for the same labels."""
    if labels.dtype.is_float() and labels.is_finite().all():
        return labels.cast(pl.String).cast(pl.Float64).to_list()
    as_it_is = labels.dtype.is_integer() or labels.dtype.is_nested() or labels.dtype == pl.Boolean
    return (labels if as_it_is else labels.cast(pl.String)).to_list()
