"""What a model returns, as an action or a row of numbers for each row that it was given."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import polars as pl
from numpy.typing import NDArray

from fdvf_fast.arrays import Floats
from fdvf_fast.errors import InputError
from fdvf_fast.policies.form import ChoiceError as ModelError
from fdvf_fast.sources.columns import is_text, nan_as_null
from fdvf_fast.sources.faults import POLARS_ERRORS, listed, shown

_UNREADABLE = (TypeError, ValueError, OverflowError, *POLARS_ERRORS)


def as_labels(actions: Any) -> pl.Series:
    try:
        labels = _series(np.asarray(list(actions), object))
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
    """Null where it gives none."""
    try:
        values = answer if isinstance(answer, pl.Series) else np.asarray(answer)
        fits = values.shape in ((rows,), (rows, 1))
        taken = values if isinstance(values, pl.Series) else _series(values.ravel()[: rows * fits])
    except _UNREADABLE:
        raise ModelError(
            f"returns {answer!r:.60}, and not an action for each row, starting"
        ) from None
    if not fits or taken.dtype.is_nested():
        given = f"the shape {values.shape}" if values.shape and not fits else f"{answer!r:.60}"
        other = ' (a column for each action needs output="probabilities" or "scores")'
        raise ModelError(
            f"returns {given}, and not an action for each of {rows:,} rows"
            f"{other * (len(values.shape) == 2)}, starting"
        )
    return taken.cast(pl.String) if is_text(taken.dtype) else nan_as_null(taken)


def as_matrix(answer: Any, rows: int, columns: pl.Series, output: str, binary: bool) -> Floats:
    """With a column for each of `columns`. A `binary` model may give the second one alone."""
    names = list(
        map(str, answer if isinstance(answer, Mapping) else getattr(answer, "columns", ()))
    )
    try:
        matrix = np.asarray(
            np.column_stack(list(answer.values())) if isinstance(answer, Mapping) else answer,
            np.float64,
        )
    except _UNREADABLE as error:
        raise ModelError(f"returns {output} that are not numbers ({error}), starting") from error
    if matrix.shape == (rows,) and len(columns) == 2 and binary:
        # A score is measured against 0.
        matrix = np.column_stack(
            [1 - matrix if output == "probabilities" else np.zeros(rows), matrix]
        )
    if matrix.shape != (rows, len(columns)):
        raise ModelError(
            f"returns the shape {matrix.shape}, and not a column for each of the actions "
            f"{listed(columns)} in each of {rows:,} rows, starting"
        )
    labels = list(map(str, columns))
    return matrix[:, list(map(names.index, labels))] if set(names) == set(labels) else matrix


def places_among(taken: pl.Series, labels: pl.Series) -> pl.Series:
    """Null where no action is taken."""
    places = pl.Series([None], dtype=pl.Int64).new_from_index(0, len(taken))
    if taken.count() and is_text(taken.dtype) == is_text(labels.dtype):
        ours, theirs = (
            own.cast(pl.Float64) if own.dtype.is_numeric() or own.dtype == pl.Boolean else own
            for own in (taken, labels)
        )
        if taken.dtype.is_integer() and labels.dtype.is_integer():
            ours, theirs = taken.cast(pl.Int128), labels.cast(pl.Int128)
        places = ours.replace_strict(
            theirs, range(len(labels)), default=None, return_dtype=pl.Int64
        )
    if (unknown := places.is_null() & taken.is_not_null()).any():
        row = int(unknown.arg_true()[0])
        raise ModelError(
            f"gives the action {shown(taken[row])}, which is not among {listed(labels)},", row
        )
    return places


def _series(values: NDArray[Any]) -> pl.Series:
    if values.dtype != object:
        return pl.Series("action", values)
    given = np.where(values == values, values, np.array(None)).tolist()
    if given and isinstance(given[0], np.generic):
        given = np.array(given).tolist()
    found = pl.Series("action", given, strict=False)
    if found.dtype == pl.Object or found.dtype.is_nested():
        raise TypeError("these are no labels")
    return found
