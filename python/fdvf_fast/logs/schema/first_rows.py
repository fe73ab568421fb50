"""The first rows settle whether an observation is a label, and which rows an expression reads.

An expression sees one episode at a time. Users often mean the whole log, as in `x > x.median()`, or
reach ahead without noticing. Either would give a wrong value with no sign of it, so each is tried
on made-up episodes of real rows.
"""

from collections.abc import Sequence, Set
from contextlib import suppress
from copy import copy
from dataclasses import replace

import numpy as np
import polars as pl

from fdvf_fast.errors import InputError
from fdvf_fast.logs.encode.wide import HEAD_ROWS, Field, is_countable, refuse_many
from fdvf_fast.logs.schema.plan import Observation, Plan
from fdvf_fast.sources.columns import EPISODE, Column, is_text, nan_as_null
from fdvf_fast.sources.faults import explained
from fdvf_fast.sources.source import Frame

_STEPS = 4
_EPISODES = 128
_BEFOREHAND = (
    "An expression sees one episode at a time. To use the whole log, as for a mean or a rank, add "
    "the column to the frame beforehand, or write the number in."
)


def is_plainly_label(frame: Frame, plan: Plan, names: Sequence[str]) -> bool:
    """Tells whether an observation is one column of integers or text, which is always a label."""
    if len(names) > 1 or not isinstance(name := plan.observation[0].source, str):
        return False
    dtype = frame.collect_schema()[name]
    return dtype.is_integer() or is_text(dtype)


def read(frame: Frame, plan: Plan) -> pl.DataFrame:
    """Reads the start of the log, with the position in the episode under any name that it has."""
    with explained("read the log"):
        head = frame.lazy().head(HEAD_ROWS).collect()
    clocks = filter(plan.is_added, plan.clocks)
    return head.with_columns(pl.int_range(pl.len()).alias(name) for name in clocks)


def observed_in(head: pl.DataFrame, plan: Plan) -> pl.DataFrame:
    """Evaluates the action and every column of an observation, but for the remembered steps."""
    columns = (*plan.observation, plan.action, *plan.joined)
    values = (part.evaluate(head, plan.header).alias(part.name) for part in columns)
    return pl.DataFrame([nan_as_null(part) for part in values])


def looks_countable(seen: pl.DataFrame, names: Sequence[str], tabled: Set[str]) -> bool:
    """Tells from the first rows whether an observation with these columns can be a label."""
    seen = pl.DataFrame([seen[name] for name in names if name in seen])
    with explained("compare the observations"):
        return is_countable(seen.unique(), seen.height, tabled)


def countable_names(seen: pl.DataFrame, plan: Plan) -> set[str]:
    """Names the observation's columns that must stay labels, however many, for counts on them."""
    floats = {column.name for column in seen if column.dtype.is_float()}
    names = set(plan.declared_names) - floats
    if not looks_countable(seen, plan.declared_names, names):
        raise InputError(
            "Counts() counts on the observation, which has too many values for that here. Name a "
            'few labels, as in Counts("plan"), or fit the propensities with Policy.from_learner.'
        )
    return set(plan.declared_names)


def as_wide(
    seen: pl.DataFrame, plan: Plan, names: tuple[str, ...], tabled: Set[str]
) -> Observation:
    """Takes the columns as they are, and codes only those that a table looks up."""
    origin = {name: plan.lags[name][0] if name in plan.lags else name for name in names}
    fields = tuple(replace(Field.of(seen[origin[name]]), name=name) for name in names)
    refuse_many(fields)
    return Observation(names, tuple(name for name in names if name in tabled), fields)


class Trial:
    """Two draws of rows from the start of a log, each laid out as the same short episodes."""

    def __init__(self, head: pl.DataFrame, plan: Plan) -> None:
        self._plan, self._position = plan, pl.Series(np.tile(np.arange(_STEPS), _EPISODES))
        draws = np.random.default_rng(0).integers(head.height, size=(2, _STEPS * _EPISODES))
        clocks = [name for name in plan.clocks if name in head]
        layout = head[self._position.clip(upper_bound=head.height - 1)].select(clocks)
        episode = pl.Series(EPISODE, np.repeat(np.arange(_EPISODES), _STEPS))
        self._rows, self._others = (head[draw].with_columns(*layout, episode) for draw in draws)

    def reads_later_rows(self, column: Column) -> bool:
        later, names = self._position >= _STEPS // 2, set(self._rows.columns)
        # A rank may pass its limit only in a long episode.
        long = copy(self)
        one = pl.lit(0).alias(EPISODE)
        long._rows, long._others = self._rows.with_columns(one), self._others.with_columns(one)
        half = pl.Series(np.arange(len(later)) >= len(later) // 2)
        return self._moves(column, names, later, ~later) or long._moves(column, names, half, ~half)

    def reads_in_own_row(self, column: Column, names: Set[str]) -> set[str]:
        """Gives those of the `names` whose value in a row affects the column in that row."""
        read, last = set(column.reads or ()) & names, self._position == _STEPS - 1
        return {name for name in read if column.row_wise or self._moves(column, {name}, last, last)}

    def expects_whole_log(self, column: Column, one_step: bool) -> bool:
        """Tells whether it sets rows against each other, where an episode has but one value."""
        numbered = pl.int_range(pl.len()).alias(EPISODE)
        alone = self._values(column, self._rows.with_columns(numbered))
        together = self._values(column, self._rows.with_columns(pl.lit(0).alias(EPISODE)))
        if alone is None or together is None or together.n_unique() == 1:
            return False
        return alone.n_unique() == 1 or (one_step and not alone.equals(together))

    def _moves(self, column: Column, names: Set[str], changed: pl.Series, read: pl.Series) -> bool:
        mixed = (self._others[name].zip_with(changed, self._rows[name]) for name in names)
        tried = self._rows, self._rows, self._rows.with_columns(mixed)
        first, again, other = (self._values(column, rows) for rows in tried)
        if first is None or again is None or other is None or not first.equals(again):
            return False
        return not first.filter(read).equals(other.filter(read))

    def _values(self, column: Column, rows: pl.DataFrame) -> pl.Series | None:
        # It may need what real episodes have and these lack, which shows nothing either way.
        with suppress(InputError):
            return column.evaluate(rows, self._plan.header)
        return None


def refuse_reading_ahead(trial: Trial, column: Column, subject: str) -> None:
    if not column.row_wise and trial.reads_later_rows(column):
        raise InputError(
            f"{subject} reads later rows of the episode, which no policy can see. {_BEFOREHAND} "
            "For what came before, use .shift() or .cum_sum()."
        )


def refuse_misread_expressions(trial: Trial, plan: Plan, one_step: bool) -> None:
    """Refuses the log's own expressions where they reach ahead, or are meant for the whole log."""
    # A method's features are meant for one episode, however short.
    features = set(map(id, (*plan.numbers.values(), *plan.labels.values())))
    for part, column in plan.columns():
        if column.row_wise or part in ("episode", "step") or id(column) in features:
            continue
        subject = f"In {part}=, {column.title}" if part else f"T{column.title[1:]}"
        one_value = one_step or part in ("sample_weight", "cluster", "by")
        if one_value and trial.expects_whole_log(column, one_step):
            raise InputError(f"{subject} has no other rows to compare with. {_BEFOREHAND}")
        if part in ("observation", "available") and not one_step:
            refuse_reading_ahead(trial, column, subject)
