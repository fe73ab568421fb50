"""Asking a policy about every row of a log, where no table over the log's cells can hold it."""

from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
import polars as pl

from fdvf_fast.arrays import Floats, Hashes, Indices, code_type
from fdvf_fast.errors import InputError
from fdvf_fast.logs.dataset import Distribution
from fdvf_fast.logs.encode.block import Block, Coded
from fdvf_fast.logs.schema.plan import Derived
from fdvf_fast.policies.form import ChoiceError, Choices, Form
from fdvf_fast.store.shard import Shard

MOST_KEPT_ACTIONS = 16
"""A policy that names more actions in a row keeps only its probability of the logged one."""


def named_key(key: str) -> str:
    """Names the shard column of the actions that the policy in column `key` names in each row."""
    return f"actions/{key}"


def _chances_key(key: str) -> str:
    return f"chances/{key}"


@dataclass(frozen=True)
class RowDistribution(Distribution):
    """The actions that a policy names in each row, and their probabilities, as a shard has them."""

    key: str
    action_codes: Indices
    """For each action that the policy names, this is the log's code, or one past the last."""

    def expected(self, shard: Shard, values: Floats) -> Floats:
        named, chances = shard.columns[named_key(self.key)], shard.columns[_chances_key(self.key)]
        by_name = values[self.action_codes]
        terms = (by_name[named[:, at]] * chances[:, at, None] for at in range(named.shape[1]))
        return sum(terms, np.zeros((len(named), values.shape[1])))


def asked_by_row(form: Form, title: str, key: str) -> Derived:
    """Asks reading for a shard column `key`, with the form's probability of each row's action."""
    return Derived(form.columns, partial(_encoded, form, title, key))


def _encoded(form: Form, title: str, key: str, rows: Block, units: Hashes) -> dict[str, Any]:
    values, action = [rows.values(column) for column in form.columns], rows.action
    asked: Any = slice(None)
    if rows.available is not None:
        asked = np.flatnonzero(rows.available.to_numpy())
        values, action = [column.gather(asked) for column in values], action.gather(asked)
        units = units[asked]

    def refusal(cause: object, row: int) -> InputError:
        return InputError(f"{title} {cause} {rows.place(int(np.arange(rows.count)[asked][row]))}.")

    try:
        choices = form.choose(values, units) if len(units) else None
    except ChoiceError as error:
        raise refusal(error, error.row) from error.__cause__
    # Where there is no choice, every policy takes the logged action.
    probability = np.ones(rows.count)
    if choices is not None:
        if choices.row.min() < 0:
            row = int(choices.row.argmin())
            raise refusal(choices.fault(row), row)
        if rows.plan.dosed:
            return {key: _doses(title, rows, choices, asked)}
        probability[asked] = choices.probability_of(action)
    if not 0 < form.breadth <= MOST_KEPT_ACTIONS:
        return {key: probability}

    actions = pl.Series("action", [None]) if choices is None else choices.actions.alias("action")
    named = np.zeros((rows.count, form.breadth), code_type(len(actions)))
    chances = np.zeros(named.shape, np.float32)
    if choices is not None:
        named[asked], chances[asked] = choices.by_row(form.breadth)
    coded = Coded(named, np.zeros(0, np.uint32), actions.to_frame())
    return {key: probability, named_key(key): coded, _chances_key(key): chances}


def _doses(title: str, rows: Block, choices: Choices, asked: Any) -> Floats:
    """Gives the dose that a policy gives in each row, and the logged one where it has no choice."""
    matrix = choices.matrix
    if not (choices.actions.dtype.is_numeric() and np.all(np.diff(matrix.indptr) == 1)):
        raise InputError(
            f"The action is a dose, so {title.lower()[:1]}{title[1:]} must give one number in each "
            "row, as Policy(action=...) does. If the numbers are names, cast the action to text."
        )
    doses = rows.action.cast(pl.Float64).fill_null(0).to_numpy().copy()
    doses[asked] = choices.actions.cast(pl.Float64).to_numpy()[matrix.indices[choices.row]]
    return doses
