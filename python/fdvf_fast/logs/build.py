"""From a block of whole episodes to a shard: evaluate, validate, code, transpose."""

import sys
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, NoReturn

import numpy as np
import polars as pl
from numpy.typing import DTypeLike, NDArray

from fdvf_fast import _native
from fdvf_fast.arrays import Codes, Flags, Floats, Singles
from fdvf_fast.errors import InputError
from fdvf_fast.logs.episodes import Block, ScatteredError, episode_hashes, episode_name
from fdvf_fast.logs.plan import POSITION, Plan
from fdvf_fast.logs.steps import Origins, check_steps
from fdvf_fast.logs.wide import WIDE, Field
from fdvf_fast.policies.models import ModelError
from fdvf_fast.policies.rules import Rule
from fdvf_fast.sources.columns import (
    EPISODE,
    Column,
    at_sorted_rows,
    chunks,
    is_narrow,
    is_text,
    nan_as_null,
)
from fdvf_fast.sources.faults import shown
from fdvf_fast.sources.labels import Indices, intern_narrow
from fdvf_fast.sources.text import FLAG_WORDS, MISSING, parse_numbers
from fdvf_fast.store.shard import Shard

CELL = "__fdvf_cell"
COUNTED = "__fdvf_counted"
SEGMENT = "__fdvf_segment"
ANY = "__fdvf_any"
"""Stands for the observation in cells that have none of its columns."""
ACTION = "__fdvf_action"
AVAILABLE = "__fdvf_available"

Allocate = Callable[[int, DTypeLike], NDArray[Any]]

_FINITE = (-sys.float_info.max, sys.float_info.max)
_PROPENSITY = (sys.float_info.min, 1.0)


@dataclass(frozen=True)
class Draft:
    """A shard whose codes are still its own."""

    shard: Shard
    labels: dict[str, pl.DataFrame]
    """For `CELL` and each coded column, the labels of each code."""
    origins: Origins | None
    span: tuple[int, int] | None
    """The first and last episode label, if the labels are integers that increase."""
    unlogged: dict[str, dict[object, str]]
    """For each target's column, the actions that it takes and this shard lacks, each with a
    place."""


@dataclass(frozen=True)
class _Coded:
    codes: Codes
    """In the block's order."""
    first_rows: Indices
    labels: pl.DataFrame


def build(block: Block, plan: Plan, allocate: Allocate, *, regrouped: bool) -> Draft:
    episodes = at_sorted_rows(block.frame.get_column(EPISODE), block.bounds[:-1])
    hashes, span = episode_hashes(episodes), _span(episodes)
    if not regrouped and span is None and has_repeats(hashes):
        raise ScatteredError
    origins = check_steps(block, plan, regrouped=regrouped)
    rows = _Rows(block, plan, allocate, hashes)
    cells = rows.coded(
        [*([rows.seen[name] for name in plan.cell_names] or [rows.constant()]), *rows.choice]
    )
    coded = {CELL: cells}
    for key, column in plan.labels.items():
        coded[key] = rows.coded([rows.labels(column)])
    if plan.counted is not None:
        strata = [rows.labels(column) for column in plan.counted]
        strata = [
            labels.alias(str(index))
            for index, labels in enumerate(
                strata or [rows.seen[name] for name in plan.declared_names]
            )
        ]
        coded[COUNTED] = rows.coded([*strata, *rows.choice])
    columns: dict[str, np.ndarray] = {key: rows.arranged_codes(coded[key]) for key in coded}
    columns |= {key: rows.numbers(column, "feature") for key, column in plan.numbers.items()}
    answers = {key: rows.answers(rule) for key, rule in plan.rules.items()}
    unlogged = {}
    for key, rule in plan.rules.items():
        columns[key] = rows.arranged(rows.probability(rule, answers[key]))
        unlogged[key] = rows.unlogged(rule, answers[key])
    if plan.wide is not None:
        columns[WIDE] = rows.matrix(plan.wide.fields)
    order = rows.arrangement.order()
    if plan.segment is not None:
        segments = rows.of_episodes(rows.labels(plan.segment), plan.segment, "segment")
        codes, first_rows = intern_narrow([segments], len(segments))
        coded[SEGMENT] = _Coded(codes, first_rows, segments.gather(first_rows).to_frame())
        columns[SEGMENT] = codes[order]
    censored = rows.censored()
    rewards = tuple(rows.numbers(column, "reward") for column in plan.rewards.values())
    row_propensity, cell_propensity = rows.propensity(cells)
    shard = Shard(
        starts=rows.arrangement.starts(),
        cell=columns.pop(CELL),
        rewards=rewards,
        row_propensity=row_propensity,
        cell_propensity=cell_propensity,
        episode_hash=hashes[order],
        censored=censored[order] if censored is not None and censored.any() else None,
        columns=columns,
        weight=None if plan.weight is None else rows.weights(plan.weight)[order],
        cluster_hash=None if plan.cluster is None else rows.unit_hash[order],
    )
    labels = {key: coded[key].labels for key in coded}
    return Draft(shard, labels, origins, span, unlogged)


def has_repeats(hashes: np.ndarray) -> bool:
    ordered = np.sort(hashes)
    return bool(np.any(ordered[1:] == ordered[:-1]))


def _span(episodes: pl.Series) -> tuple[int, int] | None:
    if not (episodes.dtype.is_integer() and is_narrow(episodes.dtype)):
        return None
    labels = episodes.to_numpy()
    return (int(labels[0]), int(labels[-1])) if np.all(labels[1:] > labels[:-1]) else None


class _Rows:
    """The rows of a block up to the horizon. Expressions see the rows past it too."""

    def __init__(
        self, block: Block, plan: Plan, allocate: Allocate, hashes: NDArray[np.uint64]
    ) -> None:
        self._allocate = allocate
        self._plan, self._frame, self._whole = plan, block.frame, block.bounds
        self._lengths = np.diff(block.bounds)
        self._bounds, self._kept = block.bounds, None
        if plan.horizon is not None and self._lengths.max() > plan.horizon:
            self._kept = pl.Series(self._positions() < plan.horizon)
            self._bounds = np.append(0, np.cumsum(np.minimum(self._lengths, plan.horizon)))
        self._count = int(self._bounds[-1])
        self.arrangement = _native.data.Arrangement(self._bounds)

        parts = *plan.observation, plan.action, *plan.joined
        seen = {part.name: part.evaluate(self._frame, plan.header) for part in parts}
        labels = {*plan.cell_names, *plan.declared_names[len(plan.observation) :], plan.action.name}
        seen = {
            name: nan_as_null(own) if name in labels or plan.memory else own
            for name, own in seen.items()
        }
        positions = pl.Series(self._positions()) if plan.memory else pl.Series()
        for name, (remembered, lag) in plan.lags.items():
            earlier = pl.when(pl.lit(positions) >= lag).then(pl.lit(seen[remembered]).shift(lag))
            seen[name] = pl.select(earlier).to_series()
        self._add_readable(seen)
        seen = {name: self._cut(values).alias(name) for name, values in seen.items()}
        self._action = seen[plan.action.name]
        self.seen = seen
        self.choice = [self._action.alias(ACTION)]
        self._available = None
        if plan.available is not None:
            self._available = self._flags(
                self._values(plan.available), plan.available, "available="
            )
            self.choice.append(self._available.alias(AVAILABLE))
        if self._action.has_nulls():
            self._check_actions()
        self.unit_hash = hashes if plan.cluster is None else self._clusters(plan.cluster)

    def _positions(self) -> np.ndarray:
        return np.arange(self._whole[-1]) - np.repeat(self._whole[:-1], self._lengths)

    def _add_readable(self, seen: dict[str, pl.Series]) -> None:
        """Gives expressions the observation's aliases and lags, and the position."""
        reads = {name for _, column in self._plan.columns() for name in column.reads or ()}
        for name in reads & self._plan.added:
            values = seen[name] if name in seen else pl.Series(POSITION, self._positions())
            self._frame = self._frame.with_columns(values.alias(name))

    def _cut(self, values: pl.Series) -> pl.Series:
        return values if self._kept is None else values.filter(self._kept)

    def _values(self, column: Column) -> pl.Series:
        return self._cut(column.evaluate(self._frame, self._plan.header))

    def _place(self, row: int) -> str:
        episode = int(np.searchsorted(self._bounds, row, side="right")) - 1
        name = episode_name(self._frame[EPISODE][int(self._whole[episode])], self._plan)
        if not self._plan.episode:
            return f"in {name}"
        return f"in {name}, at position {row - self._bounds[episode]} (counting from 0)"

    def _refuse(
        self, wrong: pl.Series, values: pl.Series, column: Column, part: str, need: str
    ) -> NoReturn:
        row = int(wrong.arg_true()[0])
        raise InputError(
            f"The {part}, {column.title}, is {shown(values[row])} {self._place(row)}. "
            f"It must be {need}.{_remedy(values[row], column, part)}"
        )

    def _check_actions(self) -> None:
        wrong = self._action.is_null()
        wrong = wrong if self._available is None else wrong & self._available
        if wrong.any():
            need = "a label, except at steps with no choice, which are marked by available="
            self._refuse(wrong, self._action, self._plan.action, "action", need)

    def labels(self, column: Column) -> pl.Series:
        return nan_as_null(self._values(column))

    def coded(self, columns: list[pl.Series]) -> _Coded:
        codes, first_rows = intern_narrow(columns, self._count)
        labels = pl.DataFrame([at_sorted_rows(column, first_rows) for column in columns])
        return _Coded(codes, first_rows, labels)

    def arranged_codes(self, coded: _Coded) -> Codes:
        out = np.empty_like(coded.codes)
        self.arrangement.codes(coded.codes, out)
        return out

    def _floats(self, values: pl.Series, column: Column, part: str) -> pl.Series:
        if values.dtype == pl.Float64:
            return values
        if is_text(values.dtype):
            return parse_numbers(values.cast(pl.String), FLAG_WORDS)
        if not (values.dtype.is_numeric() or values.dtype in (pl.Boolean, pl.Null)):
            self._refuse(pl.Series([True]), values, column, part, f"a number, not {values.dtype}")
        return values.cast(pl.Float64)

    def _flags(self, values: pl.Series, column: Column, part: str) -> pl.Series:
        if values.dtype == pl.Boolean and not values.has_nulls():
            return values
        numbers = self._floats(values, column, f"flag {part}")
        wrong = ~numbers.is_in([0.0, 1.0]).fill_null(False)
        if wrong.any():
            self._refuse(wrong, values, column, f"flag {part}", "true or false")
        return numbers == 1

    def _moved(self, numbers: pl.Series, valid: tuple[float, float]) -> Floats | None:
        """The numbers in the shard's order; None if one lies outside `valid`."""
        if numbers.has_nulls():
            return None
        out = self._allocate(self._count, np.float64)
        return out if self.arrangement.numbers(chunks(numbers), *valid, out) else None

    def arranged(self, numbers: Floats) -> Floats:
        out = self._allocate(self._count, np.float64)
        self.arrangement.numbers([numbers], *_FINITE, out)
        return out

    def numbers(self, column: Column, part: str) -> Floats:
        values = self._values(column)
        numbers = self._floats(values, column, part)
        moved = self._moved(numbers, _FINITE)
        if moved is None:
            wrong = ~numbers.is_finite().fill_null(False)
            self._refuse(wrong, values, column, part, "a finite number")
        return moved

    def constant(self) -> pl.Series:
        return pl.Series(ANY, np.zeros(self._count, np.int8))

    def matrix(self, fields: Sequence[Field]) -> Singles:
        """[rows, values], in the shard's order."""
        parts = [field.stored(self.seen[field.name]) for field in fields]
        out = self._allocate(self._count * sum(field.width for field in fields), np.float32)
        if not self.arrangement.singles(parts, out):
            field, part = next(
                pair for pair in zip(fields, parts, strict=True) if np.isinf(pair[1]).any()
            )
            wrong, need = (
                pl.Series(np.count_nonzero(np.isinf(part), axis=1) > 0),
                "finite, or null where it is not known",
            )
            self._refuse(wrong, self.seen[field.name], Column.of(field.name), "observation", need)
        return out.reshape(self._count, -1)

    def answers(self, rule: Rule) -> list[pl.Series]:
        try:
            return rule.answers(
                [self._values(column) for column in rule.columns], self._asked(rule)
            )
        except ModelError as error:
            raise InputError(f"{error} {self._place(error.row)}.") from error.__cause__

    def _asked(self, rule: Rule) -> Flags | None:
        """The rows at which it must choose; None for all."""
        asked = None if self._available is None else self._available.to_numpy()
        if rule.fold is None:
            return asked
        own = np.repeat(rule.fold[0].of(self.unit_hash) == rule.fold[1], np.diff(self._bounds))
        return own if asked is None else own & asked

    def unlogged(self, rule: Rule, values: list[pl.Series]) -> dict[object, str]:
        found = rule.unlogged(values, self._action, self._asked(rule))
        return {action: self._place(row) for action, row in found.items()}

    def probability(self, rule: Rule, values: list[pl.Series]) -> Floats:
        """Of each row's action, in the block's order."""
        probability = rule.probability_of(values, self._action)
        if (asked := self._asked(rule)) is not None:
            probability = np.where(asked, probability, 1.0)
        wrong = np.flatnonzero(np.isnan(probability))
        if len(wrong):
            raise InputError(f"{rule.fault(values, int(wrong[0]))} {self._place(wrong[0])}.")
        return probability

    def propensity(self, cells: _Coded) -> tuple[Floats, None] | tuple[None, Floats]:
        """For each row or, if that says as much, for each cell."""
        given = self._plan.propensity
        if isinstance(given, Rule):
            probability = self.probability(given, self.answers(given))
            row = int(probability.argmin())
            if probability[row] == 0:
                raise InputError(
                    f"{given.title} gives probability 0 to the action {shown(self._action[row])}, "
                    f"which was taken {self._place(row)}."
                )
            return self.arranged(probability), None
        if not isinstance(given, Column):
            if given is None or self._available is None:
                return None, np.full(len(cells.first_rows), given or 1.0)
            return self.arranged(np.where(self._available.to_numpy(), given, 1.0)), None
        values = self._values(given)
        numbers = self._floats(values, given, "propensity")
        if self._available is not None:
            numbers = numbers.set(~self._available, 1.0)
        if not numbers.has_nulls():
            by_cell = _native.data.shared_values(cells.codes, cells.first_rows, chunks(numbers))
            if by_cell is not None and _PROPENSITY[0] <= by_cell.min() <= by_cell.max() <= 1:
                return None, by_cell
        moved = self._moved(numbers, _PROPENSITY)
        if moved is None:
            wrong = ~numbers.is_between(*_PROPENSITY).fill_null(False)
            need = "the probability of the action taken, in (0, 1]"
            self._refuse(wrong, values, given, "propensity", need)
        return moved, None

    def of_episodes(self, values: pl.Series, column: Column, part: str) -> pl.Series:
        """The one value that each episode has."""
        first, runs = self._bounds[:-1], values.rle_id()
        changing = runs.gather(first) != runs.gather(self._bounds[1:] - 1)
        if changing.any():
            start = int(first[changing.arg_true()[0]])
            wrong = (runs > runs[start]).fill_null(False)
            need = (
                f"the same throughout an episode, and this one starts with {shown(values[start])}"
            )
            self._refuse(wrong, values, column, part, need)
        return at_sorted_rows(values, first)

    def _clusters(self, column: Column) -> NDArray[np.uint64]:
        labels = self.labels(column)
        if labels.has_nulls():
            need = "a label; an episode that shares nothing with others needs one of its own"
            self._refuse(labels.is_null(), labels, column, "cluster", need)
        return episode_hashes(self.of_episodes(labels, column, "cluster"))

    def weights(self, column: Column) -> Floats:
        values = self._values(column)
        numbers = self._floats(values, column, "sample weight")
        wrong = ~((numbers >= 0) & numbers.is_finite()).fill_null(False)
        if wrong.any():
            self._refuse(wrong, values, column, "sample weight", "a finite number, 0 or more")
        return self.of_episodes(numbers, column, "sample weight").to_numpy()

    def censored(self) -> Flags | None:
        """For each episode, whether it was cut off before the horizon."""
        column = self._plan.truncated
        if column is None:
            return None
        values = self._values(column)
        flags = self._flags(values, column, "truncated=").to_numpy()
        short = self._lengths < (self._plan.horizon or np.inf)
        last = flags[self._bounds[1:] - 1]
        early = flags & np.repeat(short & ~last, np.diff(self._bounds))
        if early.any():
            need = "true on the last row too, since an episode is cut off after its last row"
            self._refuse(pl.Series(early), values, column, "flag truncated=", need)
        return np.asarray(last & short)


def _remedy(value: object, column: Column, part: str) -> str:
    if value is None and not column.row_wise:
        return " An expression that looks at other steps may need .fill_null()."
    if isinstance(value, str) and value.strip() not in ("", *MISSING):
        text, value = value, parse_numbers(pl.Series([value]))[0]
        if value is None:
            return " Write it as a plain number, such as 1234.5." * any(map(str.isdigit, text))
    if part == "reward" and (value is None or isinstance(value, str) or value != value):
        fill = ".fill_nan(0)" * isinstance(value, float) + ".fill_null(0)"
        return (
            " If a missing reward means that nothing was earned, as before a final outcome, pass "
            f"reward=pl.col({column.name!r}){fill}. If it is not known, leave out the episode, or "
            "end it before that step and mark it by truncated=."
        )
    if part != "propensity" or not isinstance(value, int | float):
        return ""
    if value <= 0:
        return (
            f" For log-probabilities, pass propensity=pl.col({column.name!r}).exp(); mark steps "
            "with no choice by available=."
        )
    return " Percentages and weights must be turned into probabilities." if value > 1 else ""
