"""What a model returns, as an action or a row of numbers for each row that it was given."""

from collections.abc import Mapping
from contextlib import suppress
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
_BY_ACTION = ' (a column for each action needs output="probabilities" or "scores")'


def as_labels(actions: Any) -> pl.Series:
    """Reads a list of distinct actions."""
    try:
        labels = label_series(np.asarray(list(actions), object))
    except _UNREADABLE:
        labels = pl.Series()
    if isinstance(actions, str) or not 0 < len(labels) == labels.drop_nulls().n_unique():
        raise InputError(f"actions= takes a distinct label for each action, not {actions!r:.80}.")
    return labels


def as_actions(answer: Any, rows: int) -> pl.Series:
    """Reads an answer as an action for each row, which is null where the model gives none."""
    given, hint = None, ""
    with suppress(*_UNREADABLE):
        values = answer if isinstance(answer, pl.Series) else np.asarray(answer)
        if values.shape in ((rows,), (rows, 1)):
            taken = values if isinstance(values, pl.Series) else label_series(values.ravel())
            if not taken.dtype.is_nested():
                return taken.cast(pl.String) if is_text(taken.dtype) else nan_as_null(taken)
        elif values.shape:
            given, hint = f"the shape {values.shape}", _BY_ACTION * (len(values.shape) == 2)
    wanted = f"an action for each of {rows:,} rows{hint}"
    raise ChoiceError(f"returns {given or f'{answer!r:.60}'}, and not {wanted}, starting")


def as_matrix(answer: Any, rows: int, columns: pl.Series, output: str, binary: bool) -> Floats:
    """Reads an answer as [rows, columns]. A `binary` model may give the second column alone."""
    is_dict = isinstance(answer, Mapping)
    names = list(map(str, answer if is_dict else getattr(answer, "columns", ())))
    try:
        matrix = np.asarray(np.column_stack(list(answer.values())) if is_dict else answer, float)
    except _UNREADABLE as error:
        raise ChoiceError(f"returns {output} that are not numbers ({error}), starting") from error
    if matrix.shape == (rows,) and len(columns) == 2 and binary:
        # A score is measured against 0.
        first = 1 - matrix if output == "probabilities" else np.zeros(rows)
        matrix = np.column_stack([first, matrix])
    if matrix.shape != (rows, len(columns)):
        raise ChoiceError(
            f"returns the shape {matrix.shape}, and not a column for each of the actions "
            f"{listed(columns)} in each of {rows:,} rows, starting"
        )
    labels = list(map(str, columns))
    return matrix[:, list(map(names.index, labels))] if set(names) == set(labels) else matrix


def places_among(taken: pl.Series, labels: pl.Series) -> pl.Series:
    """Finds each action's place among the `labels`, which is null where none is taken."""
    given, known = taken, labels
    if is_text(taken.dtype) != is_text(labels.dtype) or not taken.count():
        given = labels.clear(len(taken))
    elif taken.dtype.is_integer() and labels.dtype.is_integer():
        given, known = taken.cast(pl.Int128), labels.cast(pl.Int128)
    elif labels.dtype.is_numeric() or labels.dtype == pl.Boolean:
        given, known = taken.cast(pl.Float64), labels.cast(pl.Float64)
    places = given.replace_strict(known, range(len(known)), default=None, return_dtype=pl.Int64)
    for row in (places.is_null() & taken.is_not_null()).arg_true()[:1]:
        cause = f"gives the action {shown(taken[row])}, which is not among {listed(labels)},"
        raise ChoiceError(cause, row)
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
