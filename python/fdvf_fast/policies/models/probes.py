"""Asking a model about a few rows again, to see what its answer for a batch depended on."""

from collections.abc import Callable
from contextlib import suppress
from typing import Any

import numpy as np
import polars as pl

from fdvf_fast.arrays import Floats, Integers
from fdvf_fast.sources.faults import POLARS_ERRORS

_OTHERS, _COPIES, _MOST_ROWS = 24, 500, 1 << 17
_MOST_VALUES, _MOST_BATCHES = 1 << 23, 16


def first_failing_row(ask: Callable[[Integers], Any], rows: int) -> int:
    """Halves a batch on which `ask` raised an error, until one row is left."""
    first, end = 0, rows
    while end - first > 1:
        middle = (first + end) // 2
        try:
            ask(np.arange(first, middle))
            first = middle
        except Exception:
            end = middle
    return first


def depends_on_other_rows(
    ask: Callable[[Integers], pl.Series | Floats],
    rows: pl.DataFrame,
    answers: pl.Series | Floats,
    logged_rows: int | None,
) -> bool:
    """Tells whether `ask` departs from its `answers` when the same rows come in other company.

    A few rows are each asked about alone, and then in so many copies that they set any mean or
    quantile. A plain function is also asked about more rows at once, to show a top k: as many as
    the `logged_rows`, which are 0 if not known, and None for a fitted model.
    """
    is_action = isinstance(answers, pl.Series)
    key = pl.Series(answers if is_action else np.square(answers) @ np.arange(answers.shape[1]))
    gaps = rows.select(pl.sum_horizontal(pl.all().is_null())).to_series()
    chosen = {key.arg_min() or 0, key.arg_max() or 0, gaps.arg_max() or 0, rows.height - 1}
    others = np.random.default_rng(0).integers(rows.height, size=_OTHERS)
    trials = [np.full(2, row) for row in chosen]
    trials += [np.append(np.full(_COPIES, row), others) for row in chosen]
    if logged_rows is not None:
        # A top k that is larger than the batch answers all its rows alike.
        most = _MOST_VALUES // rows.width if key.n_unique() == 1 else _MOST_ROWS * bool(logged_rows)
        count = min(logged_rows or _MOST_BATCHES * rows.height, most)
        trials += [np.arange(count) % rows.height] * (count > rows.height)
    for trial in trials:
        # An error on a made-up batch shows nothing either way.
        with suppress(Exception, *POLARS_ERRORS):
            before, now = answers[trial], ask(trial)
            if isinstance(before, pl.Series):
                if not before.equals(pl.Series(now)):
                    return True
            elif not np.allclose(before, now, atol=1e-4, equal_nan=True):
                return True
    return False
