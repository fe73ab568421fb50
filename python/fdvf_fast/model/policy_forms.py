"""A policy of any form as an array over a model's observations and actions."""

from typing import Any, Protocol, cast

import numpy as np
import polars as pl

from fdvf_fast.arrays import Floats
from fdvf_fast.errors import InputError
from fdvf_fast.logs.logs import Logs
from fdvf_fast.logs.schema.plan import make_plan
from fdvf_fast.model.labels import model_codes
from fdvf_fast.model.tables import Tables
from fdvf_fast.policies.form import ChoiceError, Form, LoggedLabels, OpenLog
from fdvf_fast.policies.policy import form_of
from fdvf_fast.policies.tables.arrays import ArrayTable
from fdvf_fast.policies.tables.frames import FrameTable
from fdvf_fast.policies.tables.reading import ACTION, POSITION, PROBABILITY
from fdvf_fast.sources.faults import POLARS_ERRORS, explained
from fdvf_fast.sources.frames import PolarsSource

MAX_ENTRIES = 100_000_000


class Model(Protocol):
    """What reading a policy needs of a `POMDP`."""

    action_names: tuple[str, ...] | None
    observation_names: tuple[str, ...] | None
    _tables: Tables

    @property
    def n_observations(self) -> int: ...

    @property
    def n_actions(self) -> int: ...


def policy_array(model: Model, given: Any, horizon: int | None, name: str) -> Floats:
    """Gives [O, A], or [steps, O, A] for a policy that reads the step."""
    form = form_of(given)
    if isinstance(form, ArrayTable):
        return form.array
    # The policy is read as it would be for a log that the model simulates.
    log = pl.DataFrame(schema=dict.fromkeys(["episode", "step", "observation", "action"], pl.Int64))
    with explained(f"read {name}", POLARS_ERRORS):
        form = form.for_log(OpenLog(make_plan(Logs(log), PolarsSource(log, "The model"))), name)
        if not isinstance(form, FrameTable):
            form = form.for_labels(LoggedLabels(lambda: pl.Series(range(model.n_actions))))
            return _from_rule(model, form, horizon, name)
        actions = pl.Series([*map(str, range(model.n_actions)), *(model.action_names or ())])
        form = form.for_labels(LoggedLabels(lambda: actions.unique(maintain_order=True)))
        return _from_frame(model, cast(FrameTable, form).entries, horizon, name)


def _zeros(model: Model, by_step: bool, horizon: int | None, name: str) -> Floats:
    if by_step and horizon is None:
        raise InputError(f"{name} reads the step, and so needs a horizon")
    shape = horizon if by_step and horizon else 1, model.n_observations, model.n_actions
    if np.prod(shape, dtype=float) > MAX_ENTRIES:
        raise InputError(f"{name} needs a table {list(shape)}, above the limit of {MAX_ENTRIES:,}")
    return np.zeros(shape)


def _from_frame(model: Model, frame: pl.DataFrame, horizon: int | None, name: str) -> Floats:
    """A table may call observations and actions by the model's names for them."""
    table = _zeros(model, POSITION in frame, horizon, name)
    step = frame[POSITION].to_numpy() if POSITION in frame else np.zeros(frame.height, np.int64)
    action = model_codes(frame[ACTION], "action", model.n_actions, model.action_names, name)
    observation = np.arange(model.n_observations, dtype=np.uint32)[None, :]
    if "observation" in frame:
        known = model.n_observations, model.observation_names
        observation = model_codes(frame["observation"], "observation", *known, name)[:, None]
    used = step < len(table)
    observation = observation[used] if "observation" in frame else observation
    places = step[used, None], observation, action[used, None]
    np.add.at(table, places, frame[PROBABILITY].to_numpy()[used, None])
    return table


def _from_rule(model: Model, form: Form, horizon: int | None, name: str) -> Floats:
    axes = ["step", "observation", *["action"] * form.reads_logged_action]
    if not (form.reads <= set(axes) and all(column.row_wise for column in form.columns)):
        raise InputError(
            f"{name} reads {sorted(form.reads)}, but in a model a rule sees only the"
            " `observation` and the `step` of one row"
        )
    table = _zeros(model, "step" in form.reads, horizon, name)
    places = np.indices(table.shape[: len(axes)]).reshape(len(axes), -1)
    grid = pl.DataFrame(dict(zip(axes, places, strict=True)))
    try:
        values = [column.evaluate(grid) for column in form.columns]
        choices = form.choose(values, np.zeros(grid.height, np.uint64))
        if choices.row[row := int(choices.row.argmin())] < 0:
            raise ChoiceError(choices.fault(row), row)
    except ChoiceError as error:
        where = grid["observation"][error.row]
        raise InputError(f"{name} {error} for observation {where}") from error.__cause__
    if form.reads_logged_action:
        return choices.probability_of(grid["action"]).reshape(table.shape)
    codes = model_codes(choices.actions, "action", model.n_actions, model.action_names, name)
    entries = choices.matrix[choices.row].tocoo()
    np.add.at(table.reshape(-1, model.n_actions), (entries.row, codes[entries.col]), entries.data)
    return table
