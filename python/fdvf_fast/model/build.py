"""From the arrays that a user gives to checked step tables."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import scipy

from fdvf_fast.arrays import Flags, Floats
from fdvf_fast.errors import InputError
from fdvf_fast.model.checks import check_sums, finite_array, real_number
from fdvf_fast.model.tables import Rewards, Sparse, Tables, at, entry_rows, with_values

_OTHER_REWARDS = (
    "; a reward that reads the hidden state goes in state_reward=[S, A],"
    " emission_reward=[S, O, A] or transition_reward=[A, S, S]"
)


def build_tables(
    initial: object,
    transition: object,
    emission: object,
    *,
    reward: object,
    state_reward: object,
    emission_reward: object,
    transition_reward: object,
    reward_noise: float,
    terminal: object,
    steps: int | None,
) -> Tables:
    start = finite_array("initial", initial)
    if start.ndim != 1 or not len(start):
        raise InputError(f"initial must have the shape [S], not {list(start.shape)}")
    states = len(start)
    ends = _terminal_flags(terminal, states)
    start = _initial(start, ends)
    moves = _move_tables("transition", transition, states)
    actions = moves[0].shape[0] // states
    emissions = _emission_tables(emission, states)
    sizes = {"S": states, "A": actions, "O": emissions[0].shape[1]}

    if all(term is None for term in (reward, state_reward, emission_reward, transition_reward)):
        raise InputError("the model needs reward=[O, A]" + _OTHER_REWARDS)
    terms = {
        "reward": _dense_steps("reward", reward, "OA", sizes, _OTHER_REWARDS),
        "state_reward": _dense_steps("state_reward", state_reward, "SA", sizes),
        "emission_reward": _dense_steps("emission_reward", emission_reward, "SOA", sizes),
    }
    paid = []
    if transition_reward is not None:
        paid = _move_tables("transition_reward", transition_reward, states, actions)
    counts = {name: len(term) for name, term in terms.items()}
    counts |= {"transition": len(moves), "emission": len(emissions), "transition_reward": len(paid)}
    max_horizon = _described_steps(counts, steps, states)

    transitions = _distributions(
        "transition",
        moves,
        np.tile(ends, actions),
        lambda row: f"action {row // states} in state {row % states}",
    )
    return Tables(
        initial=start,
        emissions=_distributions("emission", emissions, ends, lambda row: f"state {row}"),
        transitions=transitions,
        rewards=Rewards(
            observation=terms["reward"],
            state=terms["state_reward"],
            emission=terms["emission_reward"],
            transition=_on_entries(paid, transitions),
            noise=real_number("reward_noise", reward_noise, 0),
        ),
        terminal=ends,
        origin=np.arange(states),
        max_horizon=max_horizon,
    )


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
    check_sums(
        start.sum(keepdims=True),
        int(np.count_nonzero(start)),
        np.array([False]),
        lambda _: "initial",
    )
    if start[ends].any():
        state = np.flatnonzero(ends & (start > 0))[0]
        raise InputError(f"initial[{state}] is {start[state]}, but state {state} is terminal")
    return start / float(start.sum())


def _holds_sparse(given: object) -> bool:
    if isinstance(given, list | tuple):
        return bool(given) and _holds_sparse(given[0])
    return scipy.sparse.issparse(given)


def _sparse(name: str, given: Any, shape: tuple[int, int]) -> Sparse:
    if not _holds_sparse(given) or getattr(given, "shape", None) != shape:
        raise InputError(f"each table of {name} must be a sparse matrix of the shape {list(shape)}")
    table: Sparse = scipy.sparse.csr_array(given, copy=True)
    table.sum_duplicates()
    return with_values(table, finite_array(f"{name}.data", table.data))


def _dense_steps(
    name: str, given: object, axes: str, sizes: dict[str, int], advice: str = ""
) -> tuple[Floats, ...]:
    """The tables of an array with these axes, or with a step axis before them."""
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
    """[A·S, S] for each step, from an array or from lists of a sparse matrix per action."""
    if not _holds_sparse(given):
        sizes = {"S": states} if actions is None else {"A": actions, "S": states}
        dense = _dense_steps(name, finite_array(name, given), "ASS", sizes)
        return [scipy.sparse.csr_array(table.reshape(-1, states)) for table in dense]
    steps = (
        [given] if not isinstance(given, list | tuple) or scipy.sparse.issparse(given[0]) else given
    )
    tables = []
    for matrices in steps:
        if not isinstance(matrices, list | tuple) or len(matrices) != (actions or len(matrices)):
            raise InputError(f"a sparse {name} must be a list with an [S, S] matrix per action")
        actions = len(matrices)
        blocks = [_sparse(name, matrix, (states, states)) for matrix in matrices]
        tables.append(scipy.sparse.vstack(blocks, format="csr"))
    return tables


def _emission_tables(given: Any, states: int) -> list[Sparse]:
    if not _holds_sparse(given):
        dense = _dense_steps("emission", finite_array("emission", given), "SO", {"S": states})
        return [scipy.sparse.csr_array(table) for table in dense]
    matrices = given if isinstance(given, list | tuple) else [given]
    shape = (states, getattr(matrices[0], "shape", (0,))[-1])
    return [_sparse("emission", matrix, shape) for matrix in matrices]


def _described_steps(counts: dict[str, int], steps: int | None, states: int) -> int | None:
    varying = {name: count for name, count in counts.items() if count > 1}
    if steps is not None:
        varying["steps"] = steps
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
    name: str, tables: Sequence[Sparse], unused: Flags, describe: Callable[[int], str]
) -> tuple[Sparse, ...]:
    """Rows checked and freed of rounding error; the `unused` ones are left empty."""

    def checked(table: Sparse, when: str) -> Sparse:
        rows = entry_rows(table)
        totals = np.bincount(rows, table.data, table.shape[0]).astype(float)
        if (table.data < 0).any():
            entry = table.data.argmin()
            raise InputError(
                f"the {name} row of {describe(rows[entry])}{when} holds the negative"
                f" probability {table.data[entry]} in column {table.indices[entry]}"
            )
        terms = np.diff(table.indptr).astype(np.int64)
        check_sums(totals, terms, unused, lambda row: f"the {name} row of {describe(row)}{when}")
        result = with_values(table, table.data / np.where(unused, np.inf, totals)[rows])
        result.eliminate_zeros()
        return result

    return tuple(
        checked(table, f" at step {step}" if len(tables) > 1 else "")
        for step, table in enumerate(tables)
    )


def _on_entries(paid: Sequence[Sparse], transitions: Sequence[Sparse]) -> tuple[Floats, ...]:
    """The reward of each move that can happen."""
    steps = range(max(len(paid), len(transitions)) if paid else 0)
    return tuple(
        np.asarray(at(paid, step)[entry_rows(at(transitions, step)), at(transitions, step).indices])
        for step in steps
    )
