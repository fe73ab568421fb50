"""Reading and checking a policy that is given as a frame or a file."""

import numpy as np
import polars as pl

from fdvf_fast.errors import InputError
from fdvf_fast.logs.plan import Plan
from fdvf_fast.policies.policy import Policy, sums_to_one
from fdvf_fast.sources.columns import is_text
from fdvf_fast.sources.faults import DECIMAL_COMMA, described, explained, listed, shown
from fdvf_fast.sources.headers import find_column, require_column
from fdvf_fast.sources.labels import composed, intern
from fdvf_fast.sources.source import Source, open_source
from fdvf_fast.sources.text import parse_numbers

POSITION = "__fdvf_position"
ACTION = "__fdvf_action"
PROBABILITY = "__fdvf_probability"


def read_policy_frame(policy: Policy, title: str, plan: Plan) -> pl.DataFrame:
    """The observation columns that it names, `ACTION`, `PROBABILITY`, and `POSITION` if given."""
    source = open_source(policy._source, policy._read_options, title)
    names = _find_columns(source, plan)
    numbers = [names[key] for key in (PROBABILITY, POSITION) if key in names]
    scan = source.scan(list(names.values()), labels=list(names.values()), numbers=numbers)
    with explained(f"read {source.owner}"):
        given = scan.lazy().collect()
    if given.is_empty():
        raise InputError(f"{source.owner} is empty.")
    keys = given.drop(names[PROBABILITY])

    def refuse(wrong: pl.Series, key: str, need: str) -> None:
        if wrong.any():
            row = int(wrong.arg_true()[0])
            value = given[names[key]][row]
            comma = isinstance(value, str) and "," in value and not source.decimal_comma
            raise InputError(
                f"{source.owner} has {shown(value)} in column {names[key]!r}, in the row "
                f"{described(keys, row)}. It must be {need}.{DECIMAL_COMMA * comma}"
            )

    frame = pl.DataFrame({key: given[name] for key, name in names.items()})
    for key in names.keys() - {PROBABILITY, POSITION, *plan.lags}:
        labels = frame[key].fill_nan(None) if frame[key].dtype.is_float() else frame[key]
        refuse(labels.is_null(), key, "a label")
    # A frame made with pandas or NumPy marks the start of an episode with NaN.
    frame = frame.with_columns(
        frame[name].fill_nan(None)
        for name in plan.lags
        if name in frame and frame[name].dtype.is_float()
    )
    probability = _numbers(frame[PROBABILITY], source)
    refuse(~probability.is_between(0, 1 + 1e-6).fill_null(False), PROBABILITY, "a number in [0, 1]")
    if POSITION in frame:
        position = _numbers(frame[POSITION], source)
        whole = (position == position.floor()) & position.is_between(0, 2**32)
        refuse(~whole.fill_null(False), POSITION, "a position in the episode, from 0")
        frame = frame.with_columns(position.cast(pl.Int64))
    frame = composed(frame.drop(ACTION)).with_columns(frame[ACTION], probability)
    absent = [column.name for column in plan.observation if column.name not in names]
    ignored = f" It has no column {listed(absent)}." if absent else ""
    if unread := _unread(source, names):
        ignored += (
            f" Its columns {listed(unread)} are not read: they are not part of the observation, "
            "and the position in the episode must be called `step`."
        )
    return _normalised(frame, keys, names[ACTION], source, ignored)


def _find_columns(source: Source, plan: Plan) -> dict[str, str]:
    """For each column of the result, the table's name for it."""
    spellings = {name: [name] for name in plan.observation_names}
    spellings[ACTION] = [plan.action.name, "action"]
    if len(plan.observation) == 1:
        spellings[plan.observation[0].name].append("observation")
    for name, (remembered, lag) in plan.lags.items():
        own = spellings[ACTION if remembered == plan.action.name else remembered]
        spellings[name] = [f"{spelling}_lag{lag}" for spelling in own]
    spellings |= {PROBABILITY: ["probability"], POSITION: ["step"]}
    names: dict[str, str] = {}
    for key, options in spellings.items():
        for name in options:
            if key not in names and name not in names.values() and source.has(name):
                names[key] = name
    absent = [column.name for column in plan.observation if column.name not in names]
    # A table may ignore part of the observation, unless a column of it may be a misspelling.
    for key in [ACTION, PROBABILITY, *(absent if _unread(source, names) else ())]:
        if key not in names:
            remedy = "It needs the observation columns, the action column and `probability`."
            require_column(spellings[key][0], source.header, source.owner, remedy)
            raise InputError(f"{source.owner} uses column {spellings[key][0]!r} twice. {remedy}")
    return names


def _unread(source: Source, names: dict[str, str]) -> list[str]:
    return [
        column
        for column in source.header
        if column.strip() and find_column(column, list(names.values()), source.owner) is None
    ]


def _numbers(values: pl.Series, source: Source) -> pl.Series:
    if is_text(values.dtype):
        return parse_numbers(values.cast(pl.String), source.decimal_comma).alias(values.name)
    if values.dtype.is_numeric() or values.dtype == pl.Boolean:
        return values.cast(pl.Float64)
    return pl.Series(values.name, [None] * len(values), pl.Float64)


def _normalised(
    frame: pl.DataFrame, keys: pl.DataFrame, action: str, source: Source, ignored: str
) -> pl.DataFrame:
    """Checks that each observation has one distribution, and takes the rounding out of its sum."""
    entries, first_rows = intern(frame.drop(PROBABILITY), frame.height)
    if len(first_rows) < frame.height:
        row = int(np.flatnonzero(first_rows[entries] != np.arange(frame.height))[0])
        raise InputError(f"{source.owner} has two rows for {described(keys, row)}.{ignored}")
    groups, first_rows = intern(frame.drop(ACTION, PROBABILITY), frame.height)
    probability = frame[PROBABILITY].to_numpy()
    totals = np.bincount(groups, probability).astype(np.float64)
    wrong = np.flatnonzero(~sums_to_one(totals, int(np.bincount(groups).max())) & (totals > 0))
    if len(wrong):
        row = int(first_rows[wrong[0]])
        where = f" for {described(keys.drop(action), row)}" if keys.width > 1 else ""
        raise InputError(
            f"{source.owner} has probabilities that sum to {totals[wrong[0]]:.9g}, not 1,{where}. "
            f"Rounded ones need six decimals.{ignored}".replace(",.", ".")
        )
    # Zeros only, as for a terminal state, leave the observation uncovered.
    covered = totals[groups] > 0
    if not covered.any():
        raise InputError(f"{source.owner} has probabilities that sum to 0, not 1.")
    scaled = probability / np.where(covered, totals[groups], 1.0)
    return frame.with_columns(pl.Series(PROBABILITY, scaled)).filter(covered)
