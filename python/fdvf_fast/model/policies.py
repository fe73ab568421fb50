"""A policy becomes a table over a model's codes, under which its states form a Markov chain."""

from collections import deque
from collections.abc import Iterator
from itertools import count, islice
from typing import Any, cast

import numpy as np
import polars as pl
import scipy

from fdvf_fast.arrays import Flags, Floats
from fdvf_fast.errors import InputError
from fdvf_fast.logs.logs import Logs
from fdvf_fast.logs.schema.plan import make_plan
from fdvf_fast.model.tables import Sparse, Tables, at, entry_rows
from fdvf_fast.policies.form import ChoiceError, Form, LoggedLabels, OpenLog, sums_to_one
from fdvf_fast.policies.policy import form_of
from fdvf_fast.policies.tables.arrays import ArrayTable
from fdvf_fast.policies.tables.frames import ACTION, POSITION, PROBABILITY, FrameTable
from fdvf_fast.sources.faults import POLARS_ERRORS, explained
from fdvf_fast.sources.opening import PolarsSource

MAX_ENTRIES = 100_000_000


class StateChain:
    """`policy` is [1 or H, O, A]. Probability that enters a terminal state leaves the chain."""

    def __init__(self, tables: Tables, policy: Floats) -> None:
        self.tables, self.policy, self.settled = tables, policy, tables.settled(policy)
        self._latest: dict[int, tuple[Sparse, Floats]] = {}

    def step(self, step: int) -> tuple[Sparse, Floats]:
        """Gives the moves between live states [S, S], and each state's mean reward [S]."""
        step = min(step, self.settled)
        if step not in self._latest:
            self._latest = {step: (self._moves(step), self._mean_reward(step))}
        return self._latest[step]

    def _action_probabilities(self, step: int) -> Floats:
        return np.asarray(at(self.tables.emissions, step) @ at(self.policy, step))

    def _moves(self, step: int) -> Sparse:
        tables, transition = self.tables, at(self.tables.transitions, step)
        rows = entry_rows(transition)
        chance = self._action_probabilities(step).T.ravel()[rows] * transition.data
        kept = (chance > 0) & ~tables.terminal[transition.indices]
        places = rows[kept] % tables.states, transition.indices[kept]
        return scipy.sparse.csr_array((chance[kept], places), shape=(tables.states, tables.states))

    def _mean_reward(self, step: int) -> Floats:
        tables, choices = self.tables, at(self.policy, step)
        mean: Floats = (self._action_probabilities(step) * tables.state_reward(step)).sum(axis=1)
        if paid := tables.rewards.observation:
            mean += at(tables.emissions, step) @ (choices * at(paid, step)).sum(axis=1)
        if paid := tables.rewards.emission:
            mean += np.einsum("so,oa,soa->s", tables.emission(step), choices, at(paid, step))
        return mean

    def occupancies(self) -> Iterator[Floats]:
        """Yields the probability of being alive in each state, at steps 0, 1, and so on."""
        occupancy = self.tables.initial
        for step in count():
            yield occupancy
            occupancy = np.asarray(occupancy @ self.step(step)[0])

    def state_values(self, horizon: int, discount: float, shift: float = 0.0) -> Iterator[Floats]:
        """Yields each state's expected rewards, each plus `shift`, from the horizon back to 0."""
        values, shifts = np.zeros(self.tables.states), shift * ~self.tables.terminal
        for step in reversed(range(horizon)):
            yield values
            moves, reward = self.step(step)
            values = reward + shifts + discount * (moves @ values)
        yield values

    def value(self, horizon: int, discount: float) -> float:
        return float(self.tables.initial @ deque(self.state_values(horizon, discount), 1)[0])

    def endless_value(self, discount: float) -> float:
        """Gives the value with no horizon: the first steps, then a linear system for the rest."""
        occupancy = next(islice(self.occupancies(), self.settled, None))
        moves, reward = self.step(self.settled)
        visited = _reachable(moves, occupancy > 0)
        if discount == 1:
            into_terminal = at(self.tables.transitions, self.settled) @ (1.0 * self.tables.terminal)
            chance = self._action_probabilities(self.settled).T.ravel() * into_terminal
            exits = chance.reshape(-1, self.tables.states).sum(axis=0) > 0
            for trapped in np.flatnonzero(visited & ~_reachable(moves.T.tocsr(), exits))[:1]:
                raise InputError(
                    f"episodes that reach state {self.tables.origin[trapped]} never end:"
                    " give a horizon, or a discount below 1"
                )
        kept = np.flatnonzero(visited)
        system = scipy.sparse.eye_array(len(kept)) - discount * moves[kept][:, kept]
        rest = occupancy[kept] @ scipy.sparse.linalg.spsolve(system.tocsc(), reward[kept])
        return self.value(self.settled, discount) + discount**self.settled * float(rest)


def _reachable(moves: Sparse, sources: Flags) -> Flags:
    """Marks the states that some number of moves, zero included, leads to from the sources."""
    # Before 1.15, SciPy's graph routines take 32-bit indices only.
    narrow = moves.data, moves.indices.astype(np.int32), moves.indptr.astype(np.int32)
    graph, starts = scipy.sparse.csr_array(narrow, shape=moves.shape), np.flatnonzero(sources)
    distance = scipy.sparse.csgraph.dijkstra(graph, indices=starts, unweighted=True, min_only=True)
    return np.isfinite(distance)


def policy_table(
    tables: Tables, policy: Any, horizon: int | None, name: str, *, everywhere: bool = False
) -> Floats:
    """Gives an array [1 or horizon, O, A], in which a row may be zero if the policy never meets it.

    With `everywhere`, it may be so only if no state emits the observation at that step.
    """
    table = _array(tables, form_of(policy), horizon, name)
    shape = tables.observations, tables.actions
    if table.shape[-2:] != shape:
        raise InputError(
            f"{name} must have the shape [O, A] or [H, O, A] with O = {shape[0]} and"
            f" A = {shape[1]}, not {list(table.shape)}"
        )
    table = table.reshape(-1, *shape)
    if len(table) > 1 and (horizon is None or len(table) < horizon):
        raise InputError(f"{name} describes {len(table)} steps, but the horizon is {horizon}")
    totals = table[:horizon].sum(axis=2)
    empty = totals == 0
    for step, observation in np.argwhere(~sums_to_one(totals, shape[1]) & ~empty)[:1]:
        raise InputError(
            f"the probabilities of {name} for observation {observation} at step {step} sum to"
            f" {totals[step, observation]:.9g}, not 1"
        )
    table = np.ascontiguousarray(table[:horizon] / np.where(empty, 1, totals)[..., None])
    if empty.any():
        _refuse_gaps(StateChain(tables, table), empty, horizon, name, everywhere)
    return table


def _refuse_gaps(
    chain: StateChain, empty: Flags, horizon: int | None, name: str, everywhere: bool
) -> None:
    tables, step = chain.tables, 0
    states, checked = ~tables.terminal if everywhere else tables.initial > 0, tables.terminal
    while states.any() and step != horizon:
        met = (1.0 * states) @ at(tables.emissions, step) > 0
        for observation in np.flatnonzero(met & empty[min(step, len(empty) - 1)])[:1]:
            raise InputError(
                f"{name} gives no action for observation {observation}, which can occur at"
                f" step {step}: its probabilities there sum to 0, not 1"
            )
        # Once the tables stop varying, a state needs no second look.
        if step >= chain.settled:
            checked = checked | states
        states = (states if everywhere else (1.0 * states) @ chain.step(step)[0] > 0) & ~checked
        step += 1


def _array(tables: Tables, form: Form, horizon: int | None, name: str) -> Floats:
    if isinstance(form, ArrayTable):
        return form.array
    # The policy is read as it would be for a log that the model simulates.
    log = pl.DataFrame(schema=dict.fromkeys(["episode", "step", "observation", "action"], pl.Int64))
    with explained(f"read {name}", POLARS_ERRORS):
        form = form.for_log(OpenLog(make_plan(Logs(log), PolarsSource(log, "The model"))), name)
        if not isinstance(form, FrameTable):
            form = form.for_labels(LoggedLabels(lambda: pl.Series(range(tables.actions))))
            return _from_rule(tables, form, horizon, name)
        actions = pl.Series([*map(str, range(tables.actions)), *(tables.action_names or ())])
        form = form.for_labels(LoggedLabels(lambda: actions.unique(maintain_order=True)))
        return _from_frame(tables, cast(FrameTable, form).entries, horizon, name)


def _zeros(tables: Tables, by_step: bool, horizon: int | None, name: str) -> Floats:
    if by_step and horizon is None:
        raise InputError(f"{name} reads the step, and so needs a horizon")
    shape = horizon if by_step and horizon else 1, tables.observations, tables.actions
    if np.prod(shape, dtype=float) > MAX_ENTRIES:
        raise InputError(f"{name} needs a table {list(shape)}, above the limit of {MAX_ENTRIES:,}")
    return np.zeros(shape)


def _from_frame(tables: Tables, frame: pl.DataFrame, horizon: int | None, name: str) -> Floats:
    table = _zeros(tables, POSITION in frame, horizon, name)
    step = frame[POSITION].to_numpy() if POSITION in frame else np.zeros(frame.height, np.int64)
    (observations, actions), used = tables.codebooks, step < len(table)
    action = actions.codes(frame[ACTION], "action", name)
    seen: Any = np.arange(tables.observations)
    if "observation" in frame:
        seen = observations.codes(frame["observation"], "observation", name)[used, None]
    chances = frame[PROBABILITY].to_numpy()
    np.add.at(table, (step[used, None], seen, action[used, None]), chances[used, None])
    return table


def _from_rule(tables: Tables, form: Form, horizon: int | None, name: str) -> Floats:
    axes = ["step", "observation", *["action"] * form.reads_logged_action]
    if not (form.reads <= set(axes) and all(column.row_wise for column in form.columns)):
        raise InputError(
            f"{name} reads {sorted(form.reads)}, but in a model a rule sees only the"
            " `observation` and the `step` of one row"
        )
    table = _zeros(tables, "step" in form.reads, horizon, name)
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
    codes = tables.codebooks[1].codes(choices.actions, "action", name)
    entries = choices.matrix[choices.row].tocoo()
    np.add.at(table.reshape(-1, tables.actions), (entries.row, codes[entries.col]), entries.data)
    return table
