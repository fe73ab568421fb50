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

from fdvf_fast.arrays import Singles
from fdvf_fast.errors import InputError
from fdvf_fast.sources.columns import is_text, nan_as_null
from fdvf_fast.sources.faults import explained, shown

WIDE = "__fdvf_wide"
"""The shard column [rows, values]."""
HEAD_ROWS = 1 << 15
MOST_VALUES = 4096
FEW_VALUES = 20
FEW_LEVELS = 12
"""Beside other columns, a number with no more distinct values is a label."""
COUNTABLE = 256
"""So many labels, or their combinations, are never too many to count."""
ROWS_PER_LABEL = 10
MOST_COMBINATIONS = 1 << 16
_LARGEST = float(np.finfo(np.float32).max)


@dataclass(frozen=True)
class Field:
    name: str
    is_label: bool
    width: int = 1
    is_array: bool = False
    is_time: bool = False
    offset: float = 0.0
    """Taken from its numbers, if they lie too far from 0 for single precision to tell them
    apart."""
    levels: Mapping[float, Any] = field(default_factory=dict, compare=False)
    """If it has few values, or is a label: the commonest, by what they are stored as."""

    @property
    def kind(self) -> str:
        if self.is_array:
            return f"array of {self.width:,}"
        return "label" if self.is_label or self.levels else "number"

    def level(self, key: float) -> str:
        return (
            shown(self.levels[key])
            if key in self.levels
            else "a rare label"
            if self.is_label
            else f"{key + self.offset:g}"
        )

    @staticmethod
    def of(values: pl.Series) -> "Field":
        name, dtype = values.name, values.dtype
        if isinstance(dtype, pl.Array | pl.List) and _flat(values).dtype.is_numeric():
            sizes = (
                [math.prod(dtype.shape)]
                if isinstance(dtype, pl.Array)
                else values.list.len().drop_nulls()
            )
            return Field(name, False, max(int(sizes[0]), 1) if len(sizes) else 1, True)
        if not (dtype.is_numeric() or dtype.is_temporal() or dtype in (pl.Boolean, pl.Null)):
            return Field(name, True)._with_levels(values, COUNTABLE)
        numbers = _numbers(values).to_numpy()
        known = numbers[np.isfinite(numbers)]
        middle, spread = (
            (float(np.median(known)), float(np.ptp(known))) if len(known) else (0.0, 0.0)
        )
        unit = (
            2.0 ** math.ceil(math.log2(256 * spread)) if 0 < spread < 1e300 else abs(middle) or 1.0
        )
        offset = round(middle / unit) * unit if spread or abs(middle) > 1 << 16 else 0.0
        found = Field(name, False, is_time=dtype.is_temporal(), offset=offset)
        return (
            found._with_levels(values, FEW_LEVELS) if len(np.unique(known)) <= FEW_LEVELS else found
        )

    def _with_levels(self, values: pl.Series, most: int) -> "Field":
        common = (
            nan_as_null(values)
            .drop_nulls()
            .alias("value")
            .value_counts(sort=True)
            .to_series()
            .head(most)
        )
        return replace(
            self, levels=dict(zip(self.stored(common).ravel().tolist(), common, strict=True))
        )

    def stored(self, values: pl.Series) -> Singles:
        """[rows, width]; infinite only where the values are."""
        if self.is_label:
            return label_keys(values)[:, None]
        if not self.is_array:
            numbers = (
                values
                if values.dtype.is_float() and not self.offset
                else _numbers(values) - self.offset
            )
            return _narrowed(numbers)[:, None]
        with explained(
            f"read column {self.name!r} as arrays of {self.width:,} numbers, like its first"
        ):
            arrays = (
                values.cast(pl.Array(pl.Float64, self.width))
                if isinstance(values.dtype, pl.List)
                else values
            )
        matrix = np.full((len(values), self.width), np.nan, np.float32)
        matrix[arrays.is_not_null().to_numpy()] = _narrowed(_flat(arrays.drop_nulls())).reshape(
            -1, self.width
        )
        return matrix


def label_keys(labels: pl.Series) -> Singles:
    """Whole numbers below 2²⁴, which single precision holds exactly."""
    with explained(f"use column {labels.name!r} as labels"):
        hashes = (labels.cast(pl.String) if is_text(labels.dtype) else labels).hash().to_numpy()
    keys = (hashes >> np.uint64(40)).astype(np.int32).astype(np.float32)
    if labels.has_nulls():
        keys[labels.is_null().to_numpy()] = np.nan
    return keys


def _flat(values: pl.Series) -> pl.Series:
    while isinstance(values.dtype, pl.Array | pl.List):
        values = values.explode()
    return values


def _numbers(values: pl.Series) -> pl.Series:
    return (values.to_physical() if values.dtype.is_temporal() else values).cast(pl.Float64)


def _narrowed(numbers: pl.Series) -> Singles:
    narrow = numbers.cast(pl.Float32)
    if narrow.is_infinite().any() and not numbers.is_infinite().any():
        narrow = narrow.clip(-_LARGEST, _LARGEST)
    return narrow.to_numpy()


def is_countable(labels: pl.DataFrame, rows: int, tabled: Collection[str]) -> bool:
    """Whether an observation with these distinct values, in so many rows, is a label.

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
    if (count := sum(own.width for own in fields)) > MOST_VALUES:
        raise InputError(
            f"The observation has {count:,} values in a row, and the limit is {MOST_VALUES:,}. "
            "Keep the columns that matter, or the leading components of an embedding."
        )
