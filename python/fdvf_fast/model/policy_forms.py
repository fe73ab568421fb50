"""A policy of any form as an array over a model's observations and actions."""

from typing import Any, Protocol

import numpy as np
import polars as pl

from fdvf_fast.arrays import Floats
from fdvf_fast.errors import InputError
from fdvf_fast.logs.logs import Logs
from fdvf_fast.logs.plan import make_plan
from fdvf_fast.logs.policy_frames import ACTION, POSITION, PROBABILITY, read_policy_frame
from fdvf_fast.model.labels import model_codes
from fdvf_fast.model.tables import Tables
from fdvf_fast.policies.model_answers import ModelError
from fdvf_fast.policies.policy import Policy, as_policy
from fdvf_fast.policies.rules import Rule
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
    """[O, A], or [steps, O, A] for a policy that reads the step."""
    policy = as_policy(given)
    if policy._learner is not None:
        raise InputError(
            f"{name} is a learner, which needs a log to train on: pass the policy that it returns"
        )
    policy = policy._bound(["observation"], lambda: pl.Series(range(model.n_actions)))
    if policy._array is not None:
        return policy._array
    with explained(f"read {name}", POLARS_ERRORS):
        if rule := Rule.of(policy, name):
            return _from_rule(model, rule, horizon)
        return _from_frame(model, policy, horizon, name)


def _zeros(model: Model, by_step: bool, horizon: int | None, name: str) -> Floats:
    if by_step and horizon is None:
        raise InputError(f"{name} reads the step, and so needs a horizon")
    shape = horizon if by_step and horizon else 1, model.n_observations, model.n_actions
    if np.prod(shape, dtype=float) > MAX_ENTRIES:
        raise InputError(f"{name} needs a table {list(shape)}, above the limit of {MAX_ENTRIES:,}")
    return np.zeros(shape)


def _from_frame(model: Model, policy: Policy, horizon: int | None, name: str) -> Floats:
    # The frame is read as it would be for a log that the model simulates.
    log = pl.DataFrame(schema=dict.fromkeys(["episode", "step", "observation", "action"], pl.Int64))
    source = PolarsSource(log, "The model")
    plan = make_plan(Logs(log), source, {}, None)
    actions = pl.Series([*map(str, range(model.n_actions)), *(model.action_names or ())])
    frame = read_policy_frame(policy, name, plan, actions.unique(maintain_order=True))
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


def _from_rule(model: Model, rule: Rule, horizon: int | None) -> Floats:
    if not rule.reads_only({"observation", "action", "step"}, "action"):
        raise InputError(
            f"{rule.title} reads {sorted(rule.reads)}, but in a model a rule sees only the"
            " `observation` and the `step` of one row"
        )
    table = _zeros(model, "step" in rule.reads, horizon, rule.title)
    per_cell = rule.kind == "logged_probability"
    axes = np.indices(table.shape if per_cell else table.shape[:2])
    columns = zip(["step", "observation", "action"], axes, strict=False)
    grid = pl.DataFrame({name: axis.ravel() for name, axis in columns})
    try:
        values = rule.answers([column.evaluate(grid) for column in rule.columns])
    except ModelError as error:
        where = grid["observation"][error.row]
        raise InputError(f"{error} for observation {where}") from error.__cause__

    def refuse(wrong: np.ndarray) -> None:
        if wrong.any():
            row = int(wrong.argmax())
            raise InputError(
                f"{rule.fault(values, row)} for observation {grid['observation'][row]}"
            )

    if per_cell:
        probability = rule.probability_of(values, grid["action"])
        refuse(np.isnan(probability))
        return probability.reshape(table.shape)
    choices = rule.choices(values)
    refuse(~choices.valid)
    codes = model_codes(choices.actions, "action", model.n_actions, model.action_names, rule.title)
    places = np.arange(grid.height)[:, None], codes[choices.which]
    np.add.at(table.reshape(-1, model.n_actions), places, choices.probability)
    return table
