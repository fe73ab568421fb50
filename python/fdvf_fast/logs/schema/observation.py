"""How an observation is taken: as one label, or as many columns. The first rows settle it."""

from collections.abc import Sequence, Set
from dataclasses import replace

import polars as pl

from fdvf_fast.errors import InputError
from fdvf_fast.logs.encode.wide import HEAD_ROWS, Field, is_countable, refuse_many
from fdvf_fast.logs.schema.plan import Observation, Plan
from fdvf_fast.sources.columns import is_text, nan_as_null
from fdvf_fast.sources.faults import explained
from fdvf_fast.sources.source import Frame


def is_plainly_label(frame: Frame, plan: Plan, names: Sequence[str]) -> bool:
    """Tells whether an observation is one column of integers or text, which is always a label."""
    if len(names) > 1 or not isinstance(name := plan.observation[0].source, str):
        return False
    dtype = frame.collect_schema()[name]
    return dtype.is_integer() or is_text(dtype)


def first_rows(frame: Frame, plan: Plan) -> pl.DataFrame:
    """Reads the start of the log, with the position in the episode under any name that it has."""
    with explained("read the log"):
        head = frame.lazy().head(HEAD_ROWS).collect()
    return head.with_columns(
        pl.int_range(pl.len()).alias(name) for name in plan.clocks if plan.is_added(name)
    )


def observed_in(head: pl.DataFrame, plan: Plan) -> pl.DataFrame:
    """Evaluates the action and every column of an observation, but for the remembered steps."""
    columns = (*plan.observation, plan.action, *plan.joined)
    return pl.DataFrame(
        [nan_as_null(part.evaluate(head, plan.header)).alias(part.name) for part in columns]
    )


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
