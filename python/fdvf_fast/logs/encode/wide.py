"""Observations of many columns: when a log has them, and how they are kept.

Each value becomes one 32-bit float: a number as it is, a label as its hash, and a gap as NaN. What
to make of them is settled later, on a sample that does not depend on the order of the rows.
"""

import math
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
import polars as pl

from fdvf_fast import _native
from fdvf_fast.arrays import Floats, Singles
from fdvf_fast.errors import InputError
from fdvf_fast.sources.columns import as_text, nan_as_null
from fdvf_fast.sources.faults import explained, shown
from fdvf_fast.wording import counted

WIDE = "__fdvf_wide"
"""This shard column holds the values of a wide observation, as [rows, values]."""
HEAD_ROWS = 1 << 15
MOST_VALUES = 4096
FEW_VALUES = 20
FEW_LEVELS = 12
"""Beside other columns, a number with no more distinct values is a label."""
COUNTABLE = 256
"""So many labels, or their combinations, are never too many to count."""
ROWS_PER_LABEL = 10
MOST_COMBINATIONS = 1 << 16
_ORDINARY = 2.0**40


@dataclass(frozen=True)
class Field:
    """A field says how one column of a wide observation is stored."""

    name: str
    is_label: bool
    width: int = 1
    is_array: bool = False
    dtype: pl.DataType = field(default_factory=pl.Float64)
    offset: float = 0.0
    """This is subtracted from numbers that lie too far from 0 for single precision."""
    unit: float = 1.0
    """Numbers that are too large or too small for single precision are divided by this."""
    levels: Mapping[float, Any] = field(default_factory=dict, compare=False)
    """For labels and for few numbers, this maps what is stored to the commonest values."""

    @property
    def kind(self) -> str:
        if self.is_array:
            return f"array of {self.width:,}"
        return "label" if self.is_label or self.levels else "number"

    def in_own_units(self, stored: Floats) -> Floats:
        return stored * self.unit + self.offset

    def words(self, stored: float) -> str:
        """Writes a stored value as the log has it."""
        if stored in self.levels:
            return shown(self.levels[stored])
        if self.is_label:
            return "a rare label"
        number = stored * self.unit + self.offset
        if self.dtype.is_temporal():
            return shown(pl.Series([round(number)]).cast(self.dtype)[0])
        return f"{number:.{12 if self.offset else 4}g}"

    @staticmethod
    def of(values: pl.Series) -> "Field":
        name, dtype = values.name, values.dtype
        flat = _flat(values)
        is_number = flat.dtype.is_numeric() or flat.dtype == pl.Boolean
        if not (is_number or dtype.is_temporal() or dtype == pl.Null):
            return Field(name, True, dtype=dtype)._with_levels(values, COUNTABLE)
        if dtype.is_nested():
            sizes = values.list.len().drop_nulls() if isinstance(dtype, pl.List) else ()
            width = math.prod(dtype.shape) if isinstance(dtype, pl.Array) else next(iter(sizes), 1)
            largest = _numbers(flat.head(HEAD_ROWS)).abs().fill_nan(None).max()
            return Field(name, False, max(width, 1), True, dtype, unit=_unit(largest))
        numbers = _numbers(values).to_numpy()
        known = np.unique(numbers[np.isfinite(numbers)])
        # Halves, since the difference of two finite numbers can overflow.
        half = float(known[-1] / 2 - known[0] / 2) if len(known) else 0.0
        offset = _offset(float(known[len(known) // 2]), half) if len(known) else 0.0
        found = Field(name, False, dtype=dtype, offset=offset, unit=_unit(half))
        return found._with_levels(values, FEW_LEVELS) if len(known) <= FEW_LEVELS else found

    def _with_levels(self, values: pl.Series, most: int) -> "Field":
        counts = nan_as_null(values).drop_nulls().alias("value").value_counts(sort=True)
        common = counts.to_series().head(most)
        keys = self.stored(common).ravel().tolist()
        return replace(self, levels=dict(zip(keys, common, strict=True)))

    def stored(self, values: pl.Series) -> Singles:
        """Gives the matrix [rows, width] that is kept. It is infinite only where values are."""
        if not self.is_array:
            return self._narrowed(values)[:, None]
        size = counted(self.width, "number")
        with explained(f"read column {self.name!r} as arrays of {size}, like its first"):
            is_list = isinstance(values.dtype, pl.List)
            arrays = values.cast(pl.Array(pl.Float64, self.width)) if is_list else values
        matrix = np.full((len(values), self.width), np.nan, np.float32)
        known = self._narrowed(_flat(arrays.drop_nulls()))
        matrix[arrays.is_not_null().to_numpy()] = known.reshape(-1, self.width)
        return matrix

    def _narrowed(self, values: pl.Series) -> Singles:
        out = np.empty(len(values), np.float32)
        if self.is_label:
            _native.data.text_keys(as_text(values), out)
        else:
            _native.data.narrow(_numbers(values), self.offset, self.unit, out)
        return out


def _offset(middle: float, half_range: float) -> float:
    """Gives a round number near the values, if they lie far from 0 for their range."""
    if not half_range:
        return middle if abs(middle) > 1 << 16 else 0.0
    if half_range > abs(middle):
        return 0.0
    step = 2.0 ** min(math.ceil(math.log2(half_range)) + 9, 1023)
    return round(middle / step) * step


def _unit(size: Any) -> float:
    """Gives a power of 2 near an extreme size, since dividing by one changes no digit."""
    usual = not size or not math.isfinite(size) or 1 / _ORDINARY < size < _ORDINARY
    return 1.0 if usual else 2.0 ** math.floor(math.log2(size))


def _flat(values: pl.Series) -> pl.Series:
    while isinstance(values.dtype, pl.Array | pl.List):
        values = values.explode()
    return values


def _numbers(values: pl.Series) -> pl.Series:
    return (values.to_physical() if values.dtype.is_temporal() else values).cast(pl.Float64)


def is_countable(labels: pl.DataFrame, rows: int, tabled: Collection[str]) -> bool:
    """Tells whether an observation with these distinct values, in so many rows, is a label.

    It always is if a policy's table lists all of its columns.
    """
    if set(labels.columns) <= set(tabled):
        return True
    for values in labels:
        if values.dtype.is_float() or values.dtype.is_decimal():
            distinct = values.unique().cast(pl.Float64).drop_nans().drop_nulls()
            few = len(distinct) <= max(FEW_VALUES, min(COUNTABLE, rows / 2 / ROWS_PER_LABEL))
            if not (few or ((distinct == distinct.floor()) & distinct.is_finite()).all()):
                return False
        elif Field.of(values.head(HEAD_ROWS)).is_array and values.n_unique() > FEW_VALUES:
            return False
    most = max(COUNTABLE, min(rows / ROWS_PER_LABEL, MOST_COMBINATIONS))
    return labels.width == 1 or labels.height <= most


def refuse_many(fields: Sequence[Field]) -> None:
    if (count := sum(field.width for field in fields)) > MOST_VALUES:
        raise InputError(
            f"The observation has {count:,} values in a row, and the limit is {MOST_VALUES:,}. "
            "Keep the columns that matter, or the leading components of an embedding."
        )
