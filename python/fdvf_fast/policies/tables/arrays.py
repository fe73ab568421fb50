"""A policy may be given as an array, which labels index as codes from 0."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import polars as pl
from scipy.sparse import csr_array

from fdvf_fast.arrays import Floats, Hashes, Integers
from fdvf_fast.errors import InputError
from fdvf_fast.logs.schema.plan import POSITION_COLUMN, observed
from fdvf_fast.policies.form import Choices, Form, LoggedLabels, OpenLog, sums_to_one
from fdvf_fast.policies.spelling import comparable
from fdvf_fast.sources.columns import Column
from fdvf_fast.sources.faults import shown

_PER_ROW_REMEDY = (
    "add each row's probability of its logged action to the log as a column, and pass "
    "Policy(logged_probability=pl.col(name))"
)
_MOST_UNUSED = 100
"""An array may be this many times as tall as the log's codes need."""
_FEWEST_ROWS = 10
"""A shorter log can be as long as a table by coincidence."""


@dataclass(frozen=True, eq=False)
class ArrayTable(Form):
    """The array of probabilities is [observations, actions] or [steps, observations, actions].

    A row of zeros stands for an observation that the policy does not cover.
    """

    array: Floats
    observation: str = ""
    title: str = ""

    @staticmethod
    def of(table: Any) -> "ArrayTable":
        try:
            array = np.array(table, np.float64)
        except (TypeError, ValueError, OverflowError) as error:
            raise InputError(
                f"A policy is an array, a frame, a file or a named rule, not {table!r:.80}."
            ) from error
        if array.ndim not in (2, 3) or array.size == 0:
            raise InputError(
                "A policy array has the shape [observations, actions] or "
                f"[steps, observations, actions], not {list(array.shape)}."
            )
        for place in np.argwhere(~((array >= 0) & (array <= 1 + 1e-6)))[:1].tolist():
            raise InputError(
                f"The policy array holds {array[*place]} at {place}, which is not a probability."
            )
        totals = array.sum(axis=-1)
        for place in np.argwhere(~sums_to_one(totals, array.shape[-1]) & (totals > 0))[:1]:
            step = f" at step {place[0]}" if array.ndim == 3 else ""
            raise InputError(
                f"The policy's probabilities for observation {place[-1]}{step} sum to "
                f"{totals[*place]:.9g}, not 1.{_other_layout(array)}"
            )
        return ArrayTable(array)

    @property
    def columns(self) -> Sequence[Column]:
        return [observed(self.observation), *[POSITION_COLUMN] * (self.array.ndim == 3)]

    @property
    def breadth(self) -> int:
        return self.array.shape[-1]

    @property
    def _described(self) -> str:
        return f"is an array of shape {list(self.array.shape)}, indexed by codes from 0, so it"

    def for_log(self, log: OpenLog, title: str) -> Form:
        if len(log.plan.observation) > 1:
            raise InputError(
                f"{title} is an array, but the observation has several columns. Give it as a frame "
                "with those columns, the action and `probability`."
            )
        return replace(self, observation=log.plan.observation[0].name, title=title)

    def for_labels(self, labels: LoggedLabels) -> Form:
        if labels.observations.width == 1:
            self._refuse_rows_of_the_log(labels)
        actions = labels.actions()
        for place in np.flatnonzero(_indices_below(actions, self.breadth) < 0)[:1].tolist():
            raise InputError(
                f"{self.title} {self._described} does not cover action {shown(actions[place])}."
            )
        return self

    def choose(self, values: Sequence[pl.Series], units: Hashes) -> Choices:
        height, width = self.array.shape[-2:]
        lines = self.array.reshape(-1, width)
        code = _indices_below(values[0], height)
        step = values[1].to_numpy().astype(np.int64) if len(values) > 1 else np.zeros_like(code)
        covered = (code >= 0) & (step * height < len(lines))
        used, row = np.unique(np.where(covered, step * height + code, 0), return_inverse=True)
        totals = lines[used].sum(axis=1)

        def fault(at: int) -> str:
            if code[at] < 0:
                return f"{self._described} does not cover"
            if not covered[at]:
                needs = f"needs horizon={len(self.array)} or less"
                return f"{self._described} {needs}: it does not cover step {step[at]}"
            return "has probabilities that sum to 0, not 1,"

        matrix = csr_array(lines[used] / np.where(totals > 0, totals, 1.0)[:, None])
        row = np.where(covered & (totals[row] > 0), row, -1)
        return Choices(pl.Series("action", range(width)), matrix, row, fault)

    def _refuse_rows_of_the_log(self, labels: LoggedLabels) -> None:
        """An array with an entry for each logged row would be read as if its first were a table."""
        array, alive = self.array, labels.alive
        if np.all(array == array.reshape(-1, array.shape[-1])[0]):
            return
        height, episodes, steps = array.shape[-2], int(alive[0]), len(alive)
        needed = int(_indices_below(labels.observations.to_series(), height).max()) + 1
        lengths = {length for length in (labels.rows, int(alive.sum())) if length >= _FEWEST_ROWS}
        by_row = 0 < needed < height and (height in lengths or height > _MOST_UNUSED * needed)
        if array.ndim == 3 and len(array) == episodes >= _FEWEST_ROWS:
            # It may be [episodes, actions, positions], or [episodes, steps, actions].
            by_row |= steps == 1 or (height == steps and (episodes > steps or needed < height))
        if by_row:
            part = f"[:{needed}]" if array.ndim == 2 else f"[:{steps}, :{needed}]"
            raise InputError(
                f"{self.title} is an array of shape {list(array.shape)}, which seems to have an "
                f"entry for each row of the log: that has {labels.rows:,} rows, and observations "
                f"below {needed}. If so, {_PER_ROW_REMEDY}. If it is indexed by observation, pass "
                f"array{part}."
            )

    def __repr__(self) -> str:
        return f"Policy(array of shape {self.array.shape})"


def _indices_below(labels: pl.Series, size: int) -> Integers:
    """Reads labels as indices below `size`, and gives −1 for those that are none."""
    if labels.dtype.is_nested():
        return np.full(len(labels), -1)
    if not labels.dtype.is_integer():
        labels = comparable(labels, pl.Series([0]))[0].cast(pl.String, strict=False)
    indices = labels.cast(pl.Int64, strict=False).fill_null(-1).to_numpy()
    return np.where((indices >= 0) & (indices < size), indices, -1)


def _other_layout(array: Floats) -> str:
    if not sums_to_one(array.sum(axis=-2), array.shape[-2]).all():
        return ""
    if array.ndim == 2:
        return " Its columns do: if it is [actions, observations], transpose it."
    return f" If it is [rows of the log, actions, positions], as in obp, {_PER_ROW_REMEDY}."
