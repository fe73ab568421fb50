"""A policy as a checked table over a model's observations and actions."""

from collections.abc import Iterator

import numpy as np

from fdvf_fast.arrays import Flags, Floats
from fdvf_fast.errors import InputError
from fdvf_fast.model.chain import Chain
from fdvf_fast.model.policy_forms import Model, policy_array
from fdvf_fast.model.tables import at
from fdvf_fast.policies.form import sums_to_one


def policy_table(
    model: Model, policy: object, horizon: int | None, name: str, *, everywhere: bool = False
) -> Floats:
    """[1 or horizon, O, A]. A row may be all zero if the policy never meets its observation.

    With `everywhere`, it may be so only if no state emits the observation at that step.
    """
    table = policy_array(model, policy, horizon, name)
    shape = model.n_observations, model.n_actions
    if table.shape[-2:] != shape:
        raise InputError(
            f"{name} must have the shape [O, A] or [H, O, A] with O = {shape[0]} and"
            f" A = {shape[1]}, not {list(table.shape)}"
        )
    table = table.reshape(-1, *shape)
    if len(table) > 1 and (horizon is None or len(table) < horizon):
        raise InputError(f"{name} describes {len(table)} steps, but the horizon is {horizon}")
    table = table[:horizon]
    totals = table.sum(axis=2)
    empty = totals == 0
    for step, observation in np.argwhere(~sums_to_one(totals, shape[1]) & ~empty)[:1]:
        raise InputError(
            f"the probabilities of {name} for observation {observation} at step {step} sum to"
            f" {totals[step, observation]:.9g}, not 1"
        )
    table = np.ascontiguousarray(table / np.where(empty, 1, totals)[..., None])
    if empty.any():
        chain = Chain(model._tables, table)
        live = [~chain.tables.terminal] * (chain.settled + 1)
        for step, states in enumerate(live if everywhere else _newly_reached(chain)):
            if step == horizon:
                break
            met = (1.0 * states) @ at(chain.tables.emissions, step) > 0
            for observation in np.flatnonzero(met & empty[min(step, len(empty) - 1)])[:1]:
                raise InputError(
                    f"{name} gives no action for observation {observation}, which can occur at"
                    f" step {step}: its probabilities there sum to 0, not 1"
                )
    return table


def _newly_reached(chain: Chain) -> Iterator[Flags]:
    """The states of each step, less those already met since the tables stopped varying."""
    states = chain.tables.initial > 0
    met, step = np.zeros_like(states), 0
    while states.any():
        yield states
        if step >= chain.settled:
            met |= states
        states = ((1.0 * states) @ chain.step(step)[0] > 0) & ~met
        step += 1
