"""From the labels in a log or a policy to a model's codes."""

import numpy as np
import polars as pl
from numpy.typing import NDArray

from fdvf_fast.errors import InputError
from fdvf_fast.sources.labels import comparable


def model_codes(
    labels: pl.Series, kind: str, count: int, names: tuple[str, ...] | None, owner: str
) -> NDArray[np.uint32]:
    """A label is a code below `count`, or one of the `names` that a file gave."""
    if names is not None and "" in names and labels.has_nulls():
        # The blank before the first action is an empty cell in a file.
        blank = names.index("")
        labels = (
            labels.fill_null(blank)
            if labels.dtype.is_numeric()
            else labels.cast(pl.String).fill_null("")
        )
    distinct = labels.unique(maintain_order=True)
    numbers = distinct if distinct.dtype.is_integer() else comparable(distinct, pl.Series([0]))[0]
    codes = numbers.cast(pl.Int64, strict=False)
    if names is not None and not distinct.dtype.is_numeric():
        named = distinct.cast(pl.String).replace_strict(names, range(count), default=None)
        codes = named.cast(pl.Int64).fill_null(codes)
    unknown = ~codes.is_between(0, count - 1).fill_null(False)
    if unknown.any():
        raise InputError(
            f"{owner} has the {kind} {distinct.filter(unknown)[0]!r}, but the model's {kind}s are"
            f" numbered from 0 to {count - 1}" + (", or go by their names" if names else "")
        )
    return labels.replace_strict(distinct, codes).to_numpy().astype(np.uint32)
