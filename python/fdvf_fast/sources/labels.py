"""Numbering the distinct labels of columns."""

from collections.abc import Iterable
from typing import Any

import numpy as np
import polars as pl
from numpy.typing import NDArray

from fdvf_fast import _native
from fdvf_fast.arrays import Codes, Indices
from fdvf_fast.sources.columns import integer_keys


def intern_narrow(columns: Iterable[pl.Series], rows: int) -> tuple[Codes, Indices]:
    """Gives each row's code, in order of first appearance, and each code's first row."""
    keys = []
    for column in columns:
        keys.append(integer_keys(column))
        if column.has_nulls():
            keys.append(integer_keys(column.is_null()))
    return _native.data.intern(keys, rows)


def intern(columns: Iterable[pl.Series], rows: int) -> tuple[Indices, Indices]:
    codes, first_rows = intern_narrow(columns, rows)
    return codes.astype(np.uint32, copy=False), first_rows


def intern_arrays(*columns: NDArray[np.generic]) -> tuple[Indices, Indices]:
    keys = [[np.ascontiguousarray(column).view(f"i{column.itemsize}")] for column in columns]
    codes, first_rows = _native.data.intern(keys, len(columns[0]))
    return codes.astype(np.uint32, copy=False), first_rows


class Registry:
    """It numbers distinct rows of labels as they arrive."""

    def __init__(self) -> None:
        self.labels = pl.DataFrame()

    def add(self, labels: pl.DataFrame) -> Indices:
        """Adds rows of labels, and gives the number of each."""
        labels = pl.DataFrame([_without_negative_zero(column) for column in labels])
        known = self.labels.height
        # A relaxed concatenation runs a whole query, even where the types already agree.
        how: Any = "vertical" if labels.dtypes == self.labels.dtypes else "vertical_relaxed"
        both = pl.concat([self.labels, labels], how=how) if known else labels
        codes, first_rows = intern(both, both.height)
        if len(first_rows) > known:
            self.labels = both[first_rows]
        return codes[known:]


def _without_negative_zero(column: pl.Series) -> pl.Series:
    # Floats are coded by their bits.
    is_float = column.dtype.is_float()
    return column.abs().zip_with(column.eq_missing(0), column) if is_float else column
