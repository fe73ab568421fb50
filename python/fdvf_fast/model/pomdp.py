"""`POMDP` is the public class of known models, which are given as arrays or read from a file."""

import os
from pathlib import Path
from typing import Any

import numpy as np
import polars as pl
from numpy.typing import ArrayLike
from scipy.sparse import csr_array

from fdvf_fast import _native
from fdvf_fast.arrays import Floats, Integers
from fdvf_fast.errors import InputError
from fdvf_fast.model.build import build_tables
from fdvf_fast.model.checks import checked_horizon, checked_seed, real_number, whole_number
from fdvf_fast.model.policies import StateChain, policy_table
from fdvf_fast.model.tables import RewardTerms, Sparse, Tables
from fdvf_fast.sources.formats.decoding import guess_encoding

MAX_ROWS = 2_000_000_000
BATCH_ROWS = 1 << 21
"""Python regains control after about this many rows, so that Ctrl-C works."""
_COLUMN_TYPES = {
    "episode": np.int64,
    "step": np.int32,
    "observation": np.int32,
    "action": np.int32,
    "reward": np.float64,
    "propensity": np.float64,
}
MAX_FILE_BYTES = 1 << 28


class POMDP:
    """A POMDP is a finite model with a hidden state.

    At each step the state s emits an observation o, the policy takes an action a, a reward is
    paid and the state moves to s'. The reward is the sum of the terms that are given. Any table
    but `initial` may have a leading step axis.

    Args:
        initial: [S], the distribution of the first state.
        transition: [A, S, S], or a list of one SciPy sparse matrix per action.
        emission: [S, O], dense or sparse.
        reward: [O, A].
        state_reward: [S, A].
        emission_reward: [S, O, A].
        transition_reward: [A, S, S], in either form that `transition` takes.
        reward_noise: the deviation of Gaussian noise on simulated rewards.
        terminal: the states that end an episode when entered. Their rows are not used.
        discount: kept as `model.discount`, and applied only where it is passed on.
        steps: the length of the step axis. Needed only when `reward` alone has one, and its
            length is also the number of states.
    """

    discount: float
    state_names: tuple[str, ...] | None = None
    _tables: Tables

    def __init__(
        self,
        initial: ArrayLike,
        transition: Any,
        emission: Any,
        reward: ArrayLike | None = None,
        *,
        state_reward: ArrayLike | None = None,
        emission_reward: ArrayLike | None = None,
        transition_reward: Any = None,
        reward_noise: float = 0.0,
        terminal: ArrayLike = (),
        discount: float = 1.0,
        steps: int | None = None,
    ) -> None:
        self.discount = real_number("discount", discount, 0, 1)
        rewards = reward, state_reward, emission_reward, transition_reward
        noise = real_number("reward_noise", reward_noise, 0)
        self._tables = build_tables(initial, transition, emission, rewards, noise, terminal, steps)

    @property
    def n_states(self) -> int:
        return int(self._tables.origin[-1]) + 1

    @property
    def n_observations(self) -> int:
        return self._tables.observations

    @property
    def n_actions(self) -> int:
        return self._tables.actions

    @property
    def action_names(self) -> tuple[str, ...] | None:
        return self._tables.action_names

    @property
    def observation_names(self) -> tuple[str, ...] | None:
        """A file may give a name for each code. The blank observation's name is empty."""
        return self._tables.observation_names

    def value(self, policy: Any, horizon: int | None, *, discount: float = 1.0) -> float:
        """Gives the exact expected discounted sum of an episode's first `horizon` rewards.

        `horizon=None` sums them all, which needs a discount below 1 or episodes that end.
        """
        tables = self._tables
        discount = real_number("discount", discount, 0, 1)
        horizon = tables.max_horizon if horizon is None else checked_horizon(tables, horizon)
        chain = StateChain(tables, policy_table(tables, policy, horizon, "policy"))
        return chain.endless_value(discount) if horizon is None else chain.value(horizon, discount)

    def simulate(
        self, behavior: Any, episodes: int, horizon: int, *, seed: int = 0, states: bool = False
    ) -> pl.DataFrame:
        """Draws a log of `behavior`, by episode and then step, in the columns of `Logs`.

        An episode depends only on the seed and its number. `states` adds a `state` column.
        """
        tables = self._tables
        horizon = checked_horizon(tables, horizon)
        policy = policy_table(tables, behavior, horizon, "behavior")
        return simulate(tables, policy, episodes, horizon, checked_seed(seed), states)

    def __repr__(self) -> str:
        states, observations, actions = self.n_states, self.n_observations, self.n_actions
        return f"POMDP({states=}, {observations=}, {actions=})"


def tables_of(model: object) -> Tables:
    """Gives the tables of a model, and refuses anything that is not one."""
    if not isinstance(model, POMDP):
        raise InputError(f"model must be a POMDP, not {type(model).__name__}")
    return model._tables


def simulate(
    tables: Tables, policy: Floats, episodes: int, horizon: int, seed: int, states: bool
) -> pl.DataFrame:
    episodes = whole_number("episodes", episodes, 1, MAX_ROWS)
    source = _native.model.Episodes(tables.native, policy, horizon, seed)
    types = _COLUMN_TYPES | ({"state": np.int32} if states else {})
    try:
        starts = _episode_starts(source, tables, episodes, horizon)
        columns = {name: np.empty(starts[-1], dtype) for name, dtype in types.items()}
    except MemoryError as error:
        raise InputError(f"{episodes:,} episodes do not fit in memory: {error}") from error
    first = 0
    while first < episodes:
        last = min(int(np.searchsorted(starts, starts[first] + BATCH_ROWS)), episodes)
        batch = {name: column[starts[first] : starts[last]] for name, column in columns.items()}
        source.write(first, starts[first : last + 1], batch)
        if states:
            batch["state"][:] = tables.origin[batch["state"]]
        first = last
    return pl.DataFrame(columns)


def _episode_starts(
    source: "_native.model.Episodes", tables: Tables, episodes: int, horizon: int
) -> Integers:
    """Finds each episode's first row, and the end. Playing twice spares a copy of the log."""
    if not tables.terminal.any():
        _check_rows(episodes * horizon)
        return np.arange(episodes + 1, dtype=np.int64) * horizon
    starts = np.zeros(episodes + 1, np.int64)
    first, rows = 0, 0
    while first < episodes:
        # Batches grow with the evidence that episodes are shorter than the horizon.
        count = max(BATCH_ROWS // horizon, min(first, BATCH_ROWS * first // max(rows, 1)), 1)
        lengths = starts[first + 1 : first + 1 + count]
        source.measure(first, lengths)
        first, rows = first + len(lengths), rows + int(lengths.sum())
        _check_rows(rows)
    return np.cumsum(starts, out=starts)


def _check_rows(rows: int) -> None:
    if rows > MAX_ROWS:
        raise InputError(
            f"the log would have {rows:,} rows or more, above the limit of {MAX_ROWS:,}:"
            " simulate it in parts, each with another seed"
        )


def read_pomdp(path: str | os.PathLike[str]) -> POMDP:
    """Reads a model in Cassandra's format.

    Observation 0 is the blank seen before the first action, and the file's observations follow.
    In a file without `observations:`, the observation is the state and there is no blank. Costs
    are negated. The file's discount is kept as `model.discount`, and is 1 where it has none.
    """
    try:
        size = Path(path).stat().st_size
        if size > MAX_FILE_BYTES:
            raise ValueError(f"the file has {size:,} bytes, above the limit of {MAX_FILE_BYTES:,}")
        encoding = guess_encoding(Path(path).read_bytes())
        text = Path(path).read_text(encoding, errors="backslashreplace")
        parsed = _native.model.read(text.removeprefix("\ufeff"))
    except (OSError, TypeError, ValueError) as error:
        raise InputError(f"{path}: {error}") from error
    model = POMDP.__new__(POMDP)
    model._tables, model.state_names = _file_tables(parsed), tuple(parsed["names"][0]) or None
    model.discount = 1.0 if parsed["discount"] is None else parsed["discount"]
    return model


def _file_tables(parsed: "_native.model.FileModel") -> Tables:
    states, observations = len(parsed["initial"]), parsed["observations"]
    emissions = [_sparse(parsed["emission"], observations)]
    _, action_names, observation_names = map(tuple, parsed["names"])
    if parsed["starts_blank"]:
        blank = np.ones(states), np.zeros(states), np.arange(states + 1)
        emissions.insert(0, _sparse(blank, observations))
        observation_names = observation_names and ("", *observation_names)
    paid, arrival = parsed["transition_reward"], _sparse(parsed["arrival_reward"], observations)
    return Tables(
        initial=parsed["initial"],
        emissions=tuple(emissions),
        transitions=(_sparse(parsed["transition"], states),),
        rewards=RewardTerms(transition=(paid,), arrival=arrival if arrival.nnz else None),
        terminal=np.zeros(states, bool),
        origin=parsed["origin"].astype(np.int64),
        action_names=action_names or None,
        observation_names=observation_names or None,
    )


def _sparse(parts: tuple[Any, Any, Any], width: int) -> Sparse:
    values, columns, starts = parts
    indexed = values, columns.astype(np.int32), starts.astype(np.int32)
    return csr_array(indexed, shape=(len(starts) - 1, width))
