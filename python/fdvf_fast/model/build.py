"""The arrays that a user gives to `POMDP` are checked, and become its tables."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from scipy.sparse import csr_array, issparse, vstack

from fdvf_fast.arrays import Flags, Floats, sums_by
from fdvf_fast.errors import InputError
from fdvf_fast.model.checks import MAX_HORIZON, finite_array, whole_number
from fdvf_fast.model.tables import RewardTerms, Sparse, Tables, at, entry_rows
from fdvf_fast.policies.form import sums_to_one

_OTHER_REWARDS = (
    "; a reward that reads the hidden state goes in state_reward=[S, A],"
    " emission_reward=[S, O, A] or transition_reward=[A, S, S]"
)


def build_tables(
    initial: object,
    transition: object,
    emission: object,
    rewards: Sequence[object],
    noise: float,
    terminal: object,
    steps: int | None,
) -> Tables:
    """Takes the arguments of `POMDP`, with its four terms of the reward in order."""
    start = finite_array("initial", initial)
    if start.ndim != 1 or not len(start):
        raise InputError(f"initial must have the shape [S], not {list(start.shape)}")
    states, ends = len(start), _terminal_flags(terminal, len(start))
    start = _initial(start, ends)
    moves = _move_tables("transition", transition, states)
    emissions, actions = _emission_tables(emission, states), moves[0].shape[0] // states
    if all(term is None for term in rewards):
        raise InputError("the model needs reward=[O, A]" + _OTHER_REWARDS)
    sizes = {"S": states, "A": actions, "O": emissions[0].shape[1]}
    seen = _dense_steps("reward", rewards[0], "OA", sizes, _OTHER_REWARDS)
    hidden = _dense_steps("state_reward", rewards[1], "SA", sizes)
    both = _dense_steps("emission_reward", rewards[2], "SOA", sizes)
    paid = []
    if rewards[3] is not None:
        paid = _move_tables("transition_reward", rewards[3], states, actions)
    named = {"reward": seen, "state_reward": hidden, "emission_reward": both}
    others = {"transition": moves, "emission": emissions, "transition_reward": paid}
    max_horizon = _described_steps({**named, **others}, steps, states)

    def move(row: int) -> str:
        return f"the transition row of action {row // states} in state {row % states}"

    transitions = _distributions(moves, np.tile(ends, actions), move)
    emitted = _distributions(emissions, ends, "the emission row of state {}".format)
    terms = RewardTerms(seen, hidden, both, _on_entries(paid, transitions), noise=noise)
    return Tables(start, emitted, transitions, terms, ends, np.arange(states), max_horizon)


def _terminal_flags(terminal: object, states: int) -> Flags:
    given = np.array(sorted(terminal) if isinstance(terminal, set) else terminal, ndmin=1)
    if given.dtype == bool and given.shape == (states,):
        return given
    if given.size and (given.dtype.kind not in "iu" or given.min() < 0 or given.max() >= states):
        raise InputError(
            f"terminal must list states from 0 to {states - 1}, or be {states} booleans,"
            f" not {terminal!r}"
        )
    return np.isin(np.arange(states), given)


def _initial(start: Floats, ends: Flags) -> Floats:
    if start.min() < 0:
        raise InputError(f"initial[{start.argmin()}] is {start.min()}, a negative probability")
    if not sums_to_one(start.sum(keepdims=True), int(np.count_nonzero(start))):
        raise InputError(f"initial sums to {start.sum():.9g}, not 1")
    for state in np.flatnonzero(ends & (start > 0))[:1]:
        raise InputError(f"initial[{state}] is {start[state]}, but state {state} is terminal")
    return start / float(start.sum())


def _holds_sparse(given: object) -> bool:
    if isinstance(given, list | tuple):
        return bool(given) and _holds_sparse(given[0])
    return issparse(given)


def _sparse(name: str, given: Any, shape: tuple[int, int]) -> Sparse:
    if not _holds_sparse(given) or getattr(given, "shape", None) != shape:
        raise InputError(f"each table of {name} must be a sparse matrix of the shape {list(shape)}")
    table: Sparse = csr_array(given, copy=True)
    table.sum_duplicates()
    table.data = finite_array(f"{name}.data", table.data)
    return table


def _dense_steps(
    name: str, given: object, axes: str, sizes: dict[str, int], advice: str = ""
) -> tuple[Floats, ...]:
    """Splits an array that has these axes, and perhaps a step axis before them, by step."""
    if given is None:
        return ()
    array = finite_array(name, given)
    shape = array.shape[-len(axes) :]
    fits = all(sizes.get(axis, size) == size for axis, size in zip(axes, shape, strict=False))
    if array.ndim - len(axes) not in (0, 1) or not fits or not array.size:
        known = ", ".join(f"{axis} = {size}" for axis, size in sizes.items() if axis in axes)
        names = ", ".join(axes)
        raise InputError(
            f"{name} must have the shape [{names}] or [H, {names}] with {known},"
            f" not {list(array.shape)}{advice}"
        )
    return tuple(array.reshape(-1, *shape))


def _move_tables(name: str, given: Any, states: int, actions: int | None = None) -> list[Sparse]:
    """Makes each step's table [A·S, S], from an array or from a sparse matrix per action."""
    if not _holds_sparse(given):
        sizes = {"S": states} if actions is None else {"A": actions, "S": states}
        dense = _dense_steps(name, finite_array(name, given), "ASS", sizes)
        return [csr_array(table.reshape(-1, states)) for table in dense]
    by_step = isinstance(given, list | tuple) and not issparse(given[0])
    tables = []
    for matrices in given if by_step else [given]:
        if not isinstance(matrices, list | tuple) or len(matrices) != (actions or len(matrices)):
            raise InputError(f"a sparse {name} must be a list with an [S, S] matrix per action")
        actions = len(matrices)
        blocks = [_sparse(name, matrix, (states, states)) for matrix in matrices]
        tables.append(vstack(blocks, format="csr"))
    return tables


def _emission_tables(given: Any, states: int) -> list[Sparse]:
    if not _holds_sparse(given):
        dense = _dense_steps("emission", finite_array("emission", given), "SO", {"S": states})
        return [csr_array(table) for table in dense]
    matrices = given if isinstance(given, list | tuple) else [given]
    shape = (states, getattr(matrices[0], "shape", (0,))[-1])
    return [_sparse("emission", matrix, shape) for matrix in matrices]


def _described_steps(tables: dict[str, Any], steps: int | None, states: int) -> int | None:
    varying = {name: len(by_step) for name, by_step in tables.items() if len(by_step) > 1}
    if steps is not None:
        varying["steps"] = whole_number("steps", steps, 1, MAX_HORIZON)
    if len(set(varying.values())) > 1:
        found = ", ".join(f"{name} has {count}" for name, count in varying.items())
        raise InputError(f"tables that vary by step must agree on the number of steps: {found}")
    if varying == {"reward": states}:
        raise InputError(
            f"reward could be [H, O, A] or [S, O, A], since there are {states} states:"
            f" pass steps={states} for the first, or give it as emission_reward= for the second"
        )
    return next(iter(varying.values()), None)


def _distributions(
    tables: Sequence[Sparse], unused: Flags, describe: Callable[[int], str]
) -> tuple[Sparse, ...]:
    """Checks the rows and frees them of rounding error, in place. `unused` ones are emptied."""
    for step, table in enumerate(tables):
        rows, when = entry_rows(table), f" at step {step}" * (len(tables) > 1)
        for entry in np.flatnonzero(table.data < 0)[:1]:
            raise InputError(
                f"{describe(rows[entry])}{when} holds the negative probability"
                f" {table.data[entry]} in column {table.indices[entry]}"
            )
        totals, terms = sums_by(rows, table.data, table.shape[0]), sums_by(rows, size=len(unused))
        for row in np.flatnonzero(~sums_to_one(totals, terms.astype(np.int64)) & ~unused)[:1]:
            raise InputError(f"{describe(row)}{when} sums to {totals[row]:.9g}, not 1")
        table.data /= np.where(unused, np.inf, totals)[rows]
        table.eliminate_zeros()
    return tuple(tables)


def _on_entries(paid: Sequence[Sparse], transitions: Sequence[Sparse]) -> tuple[Floats, ...]:
    """Picks out the reward of each move that can happen, at each step."""
    steps = range(max(len(paid), len(transitions)) if paid else 0)
    pairs = ((at(paid, step), at(transitions, step)) for step in steps)
    return tuple(np.asarray(reward[entry_rows(moves), moves.indices]) for reward, moves in pairs)
