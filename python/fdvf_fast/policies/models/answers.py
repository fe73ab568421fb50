"""What a model returns, as an action or a row of numbers for each row that it was given."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import polars as pl
from numpy.typing import NDArray

from fdvf_fast.arrays import Floats
from fdvf_fast.errors import InputError
from fdvf_fast.policies.form import ChoiceError
from fdvf_fast.sources.columns import is_text, nan_as_null
from fdvf_fast.sources.faults import POLARS_ERRORS, listed, shown

_UNREADABLE = (TypeError, ValueError, OverflowError, *POLARS_ERRORS)


def as_labels(actions: Any) -> pl.Series:
    """Reads a list of distinct actions."""
    try:
        labels = label_series(np.asarray(list(actions), object))
    except _UNREADABLE:
        labels = pl.Series()
    if (
        isinstance(actions, str)
        or labels.is_empty()
        or labels.has_nulls()
        or labels.is_duplicated().any()
    ):
        raise InputError(
            f"actions= takes distinct labels, one for each action, not {actions!r:.80}."
        )
    return labels


def as_actions(answer: Any, rows: int) -> pl.Series:
    """Reads an answer as an action for each row, which is null where the model gives none."""
    try:
        values = answer if isinstance(answer, pl.Series) else np.asarray(answer)
        fits = values.shape in ((rows,), (rows, 1))
        taken = (
            values if isinstance(values, pl.Series) else label_series(values.ravel()[: rows * fits])
        )
    except _UNREADABLE:
        raise ChoiceError(
            f"returns {answer!r:.60}, and not an action for each row, starting"
        ) from None
    if not fits or taken.dtype.is_nested():
        given = f"the shape {values.shape}" if values.shape and not fits else f"{answer!r:.60}"
        other = ' (a column for each action needs output="probabilities" or "scores")'
        raise ChoiceError(
            f"returns {given}, and not an action for each of {rows:,} rows"
            f"{other * (len(values.shape) == 2)}, starting"
        )
    return taken.cast(pl.String) if is_text(taken.dtype) else nan_as_null(taken)


def as_matrix(answer: Any, rows: int, columns: pl.Series, output: str, binary: bool) -> Floats:
    """Reads an answer as [rows, columns]. A `binary` model may give the second column alone."""
    names = list(
        map(str, answer if isinstance(answer, Mapping) else getattr(answer, "columns", ()))
    )
    try:
        matrix = np.asarray(
            np.column_stack(list(answer.values())) if isinstance(answer, Mapping) else answer,
            np.float64,
        )
    except _UNREADABLE as error:
        raise ChoiceError(f"returns {output} that are not numbers ({error}), starting") from error
    if matrix.shape == (rows,) and len(columns) == 2 and binary:
        # A score is measured against 0.
        matrix = np.column_stack(
            [1 - matrix if output == "probabilities" else np.zeros(rows), matrix]
        )
    if matrix.shape != (rows, len(columns)):
        raise ChoiceError(
            f"returns the shape {matrix.shape}, and not a column for each of the actions "
            f"{listed(columns)} in each of {rows:,} rows, starting"
        )
    labels = list(map(str, columns))
    return matrix[:, list(map(names.index, labels))] if set(names) == set(labels) else matrix


def places_among(taken: pl.Series, labels: pl.Series) -> pl.Series:
    """Finds each action's place among the `labels`, which is null where none is taken."""
    places = pl.Series([None], dtype=pl.Int64).new_from_index(0, len(taken))
    if taken.count() and is_text(taken.dtype) == is_text(labels.dtype):
        ours, theirs = (
            side.cast(pl.Float64) if side.dtype.is_numeric() or side.dtype == pl.Boolean else side
            for side in (taken, labels)
        )
        if taken.dtype.is_integer() and labels.dtype.is_integer():
            ours, theirs = taken.cast(pl.Int128), labels.cast(pl.Int128)
        places = ours.replace_strict(
            theirs, range(len(labels)), default=None, return_dtype=pl.Int64
        )
    if (unknown := places.is_null() & taken.is_not_null()).any():
        row = int(unknown.arg_true()[0])
        raise ChoiceError(
            f"gives the action {shown(taken[row])}, which is not among {listed(labels)},", row
        )
    return places


def label_series(values: NDArray[Any]) -> pl.Series:
    """Makes a series of an array of labels, in which NaN and None are gaps."""
    if values.dtype != object:
        return pl.Series("action", values)
    given = np.where(values == values, values, np.array(None)).tolist()
    if given and isinstance(given[0], np.generic):
        given = np.array(given).tolist()
    found = pl.Series("action", given, strict=False)
    if found.dtype == pl.Object or found.dtype.is_nested():
        raise TypeError("these are no labels")
    return found
