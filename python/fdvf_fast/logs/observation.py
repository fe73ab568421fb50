"""How the observation is taken: as one label, or as many columns. The first rows settle it."""

from collections.abc import Iterable
from dataclasses import replace

import polars as pl

from fdvf_fast.errors import InputError
from fdvf_fast.logs.plan import Plan, Wide
from fdvf_fast.logs.policy_frames import table_columns
from fdvf_fast.logs.wide import HEAD_ROWS, Field, is_countable, refuse_many
from fdvf_fast.policies.policy import Policy
from fdvf_fast.sources.columns import is_text, nan_as_null
from fdvf_fast.sources.faults import explained
from fdvf_fast.sources.source import Frame


def tabled_columns(plan: Plan, policies: Iterable[Policy]) -> set[str]:
    """Those of the observation that policies look up in a table, which must stay labels."""
    names: set[str] = set()
    for policy in policies:
        if policy._array is not None:
            names |= {plan.observation[0].name}
        elif policy._source is not None:
            names |= table_columns(policy, plan)
    return names


def is_plainly_label(frame: Frame, plan: Plan) -> bool:
    """One column of integers or text is a label, however many values it has."""
    if len(plan.observation_names) > 1 or not isinstance(name := plan.observation[0].source, str):
        return False
    dtype = frame.collect_schema()[name]
    return dtype.is_integer() or is_text(dtype)


def first_rows(frame: Frame, plan: Plan) -> pl.DataFrame:
    """Their observations, but for the remembered steps."""
    with explained("read the log"):
        head = frame.lazy().head(HEAD_ROWS).collect()
    head = head.with_row_index("step") if "step" in plan.added else head
    columns = (*plan.observation, plan.action, *plan.joined)
    return pl.DataFrame(
        [nan_as_null(part.evaluate(head, plan.header)).alias(part.name) for part in columns]
    )


def looks_countable(head: pl.DataFrame, plan: Plan, tabled: set[str]) -> bool:
    seen = head.drop(plan.action.name)
    # Counts need labels, however many.
    tabled = tabled | {own.name for own in seen if plan.counted == () and not own.dtype.is_float()}
    with explained("compare the observations"):
        return is_countable(seen.unique(), seen.height, tabled)


def as_wide(head: pl.DataFrame, plan: Plan, tabled: set[str]) -> Wide:
    if plan.counted == ():
        raise InputError(
            "Counts() counts on the observation, which has too many values for that here. Name a "
            'few labels, as in Counts("plan"), or fit the propensities with Policy.from_learner.'
        )
    fields = {values.name: Field.of(values) for values in head}
    fields |= {name: replace(fields[of], name=name) for name, (of, _) in plan.lags.items()}
    kept = tuple(fields[name] for name in plan.observation_names)
    refuse_many(kept)
    return Wide(kept, tuple(name for name in plan.observation_names if name in tabled))
