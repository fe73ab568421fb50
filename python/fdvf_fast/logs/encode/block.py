"""The rows of a block of whole episodes: their values, checked, and moved into a shard's order."""

import sys
from copy import copy
from dataclasses import dataclass
from typing import Any, NoReturn

import numpy as np
import polars as pl
from numpy.typing import NDArray

from fdvf_fast import _native
from fdvf_fast.arrays import Codes, Floats, Indices, Integers
from fdvf_fast.errors import InputError
from fdvf_fast.logs.ingest.episodes import episode_name
from fdvf_fast.logs.schema.plan import OBSERVED, Plan
from fdvf_fast.sources.columns import EPISODE, Column, at_sorted_rows, chunks, is_text, nan_as_null
from fdvf_fast.sources.faults import shown
from fdvf_fast.sources.labels import intern_narrow
from fdvf_fast.sources.text import FLAG_WORDS, MISSING, parse_numbers

_FINITE = -sys.float_info.max, sys.float_info.max, "a finite number"
_PROBABILITY = sys.float_info.min, 1.0, "the probability of the action taken, in (0, 1]"


@dataclass(frozen=True)
class Coded:
    codes: Codes
    """The codes are in the order of the block's rows."""
    first_rows: Indices
    labels: pl.DataFrame

    @staticmethod
    def of(columns: list[pl.Series]) -> "Coded":
        codes, first_rows = intern_narrow(columns, len(columns[0]))
        labels = pl.DataFrame([at_sorted_rows(column, first_rows) for column in columns])
        return Coded(codes, first_rows, labels)


class Block:
    """A block has whole episodes up to the horizon. Expressions see the rows past it too."""

    def __init__(self, frame: pl.DataFrame, bounds: Integers, plan: Plan) -> None:
        self._frame, self._whole, self.plan = frame, bounds, plan
        self.lengths = np.diff(bounds)
        """These are the episodes' lengths before the horizon cuts them."""
        self.bounds, self._kept = bounds, None
        if plan.horizon is not None and self.lengths.max() > plan.horizon:
            self._kept = pl.Series(self._positions() < plan.horizon)
            self.bounds = np.append(0, np.cumsum(np.minimum(self.lengths, plan.horizon)))
        self.count = int(self.bounds[-1])
        self.arrangement = _native.data.Arrangement(self.bounds)
        seen = self._observed()
        self._add_readable(seen)
        self.seen = {name: self._cut(values).alias(name) for name, values in seen.items()}
        """It holds the observation's columns and the action, by name."""
        self.action = self.seen[plan.action.name]
        self.available = None
        if plan.available is not None:
            self.available = self.flags(plan.available, "available=")
        if self.action.has_nulls():
            self._check_actions()

    def whole(self) -> "Block":
        """Gives the same episodes with their rows past the horizon, which are left unchecked."""
        rows = copy(self)
        rows.bounds, rows._kept = self._whole, None
        return rows

    def _observed(self) -> dict[str, pl.Series]:
        plan = self.plan
        parts = *plan.observation, plan.action, *plan.joined
        seen = {part.name: part.evaluate(self._frame, plan.header) for part in parts}
        labels = {plan.action.name, *(name for seen in plan.observations for name in seen.coded)}
        seen |= {name: nan_as_null(seen[name]) for name in seen if name in labels or plan.memory}
        positions = pl.Series(self._positions()) if plan.memory else pl.Series()
        for name, (remembered, lag) in plan.lags.items():
            earlier = pl.when(pl.lit(positions) >= lag).then(pl.lit(seen[remembered]).shift(lag))
            seen[name] = pl.select(earlier).to_series()
        return seen

    def _positions(self) -> np.ndarray:
        return np.arange(self._whole[-1]) - np.repeat(self._whole[:-1], self.lengths)

    def _add_readable(self, seen: dict[str, pl.Series]) -> None:
        """Gives expressions the observation's aliases and lags, and the position."""
        reads = {name for _, column in self.plan.columns() for name in column.reads or ()}
        for name in filter(self.plan.is_added, reads):
            values = seen.get(name.removeprefix(OBSERVED))
            values = pl.Series(self._positions()) if values is None else values
            self._frame = self._frame.with_columns(values.alias(name))

    def _cut(self, values: pl.Series) -> pl.Series:
        return values if self._kept is None else values.filter(self._kept)

    def values(self, column: Column) -> pl.Series:
        return self._cut(column.evaluate(self._frame, self.plan.header))

    def place(self, row: int) -> str:
        episode = int(np.searchsorted(self.bounds, row, side="right")) - 1
        name = episode_name(self._frame[EPISODE][int(self._whole[episode])], self.plan)
        if not self.plan.episode:
            return f"in {name}"
        return f"in {name}, at position {row - self.bounds[episode]} (counting from 0)"

    def refuse(
        self, wrong: pl.Series, values: pl.Series, column: Column, part: str, need: str
    ) -> NoReturn:
        row = int(wrong.arg_true()[0])
        raise InputError(
            f"The {part}, {column.title}, is {shown(values[row])} {self.place(row)}. "
            f"It must be {need}.{_remedy(values[row], column, part)}"
        )

    def _check_actions(self) -> None:
        wrong = self.action.is_null()
        wrong = wrong if self.available is None else wrong & self.available
        if wrong.any():
            need = "a label, except at steps with no choice, which are marked by available="
            self.refuse(wrong, self.action, self.plan.action, "action", need)

    def labels(self, column: Column) -> pl.Series:
        return nan_as_null(self.values(column))

    def floats(self, values: pl.Series, column: Column, part: str) -> pl.Series:
        if values.dtype == pl.Float64:
            return values
        if is_text(values.dtype):
            return parse_numbers(values.cast(pl.String), FLAG_WORDS)
        if not (values.dtype.is_numeric() or values.dtype in (pl.Boolean, pl.Null)):
            self.refuse(pl.Series([True]), values, column, part, f"a number, not {values.dtype}")
        return values.cast(pl.Float64)

    def flags(self, column: Column, part: str) -> pl.Series:
        values = self.values(column)
        if values.dtype == pl.Boolean and not values.has_nulls():
            return values
        numbers = self.floats(values, column, f"flag {part}")
        wrong = ~numbers.is_in([0.0, 1.0]).fill_null(False)
        if wrong.any():
            self.refuse(wrong, values, column, f"flag {part}", "true or false")
        return numbers == 1

    def arranged(self, values: NDArray[Any]) -> NDArray[Any]:
        """Moves numbers, codes, or rows of either into the shard's order."""
        if self.count == len(self.lengths):
            return values
        if values.ndim == 2 and values.dtype == np.float32:
            out: NDArray[Any] = np.empty(values.shape, np.float32)
            self.arrangement.singles([np.ascontiguousarray(values)], out.ravel())
            return out
        if values.ndim == 2:
            return values.take(self.arranged(np.arange(self.count, dtype=np.uint32)), axis=0)
        out = np.empty_like(values)
        if values.dtype == np.float64:
            self.arrangement.numbers([values], -np.inf, np.inf, out)
        else:
            self.arrangement.codes(values, out)
        return out

    def numbers(self, column: Column, part: str) -> tuple[pl.Series, pl.Series]:
        """Gives a column's values as the log has them, and as floats."""
        return (values := self.values(column)), self.floats(values, column, part)

    def moved(self, values: pl.Series, numbers: pl.Series, column: Column, part: str) -> Floats:
        """Moves numbers into the shard's order, and refuses any that cannot play this part."""
        low, high, need = _PROBABILITY if part == "propensity" else _FINITE
        out = np.empty(self.count)
        if numbers.has_nulls() or not self.arrangement.numbers(chunks(numbers), low, high, out):
            self.refuse(~numbers.is_between(low, high).fill_null(False), values, column, part, need)
        return out


def _remedy(value: object, column: Column, part: str) -> str:
    if value is None and not column.row_wise and part != "outcome":
        return " An expression that looks at other steps may need .fill_null()."
    if isinstance(value, str) and value.strip() not in ("", *MISSING):
        text, value = value, parse_numbers(pl.Series([value]))[0]
        if value is None:
            return " Write it as a plain number, such as 1234.5." * any(map(str.isdigit, text))
    if part == "reward" and (value is None or isinstance(value, str) or value != value):
        fill = ".fill_nan(0)" * isinstance(value, float) + ".fill_null(0)"
        return (
            " If it is a result that counts once, at the end, name it by outcome=. If a missing "
            f"reward means that nothing was earned, pass reward={column.code}{fill}. If it is not "
            "known, leave out the episode, or end it before that step and mark it by truncated=."
        )
    if part != "propensity" or not isinstance(value, int | float):
        return ""
    if value <= 0:
        remedy = f"pass propensity={column.code}.exp(); mark steps with no choice by available="
        return f" For log-probabilities, {remedy}."
    return " Percentages and weights must be turned into probabilities." if value > 1 else ""
