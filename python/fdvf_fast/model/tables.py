"""The rest of the package sees a model only as these plain tables, and the labels of their codes.

Each tuple holds a table per step, and its last table serves all later steps.
"""

from collections.abc import Sequence
from dataclasses import dataclass, fields
from functools import cached_property
from typing import Any, NamedTuple, TypeAlias, TypeVar, overload

import numpy as np
import polars as pl
from scipy.sparse import csr_array

from fdvf_fast import _native
from fdvf_fast.arrays import Flags, Floats, Indices, Integers
from fdvf_fast.errors import InputError
from fdvf_fast.logs.encode.vocabulary import Vocabulary
from fdvf_fast.policies.spelling import comparable

CellCodes = tuple[Indices, Indices]
"""Each of a log's cells has a code for the model's observation, and one for its action."""
Sparse: TypeAlias = "csr_array[np.float64, tuple[int, int]]"
Table = TypeVar("Table")


class Codebook(NamedTuple):
    """A model's observations or actions go by codes below `size`, or by the `names` in its file."""

    size: int
    names: tuple[str, ...] | None = None

    def codes(self, labels: pl.Series, kind: str, owner: str) -> Indices:
        size, names = self
        if names and "" in names and labels.has_nulls():
            # The blank before the first action is an empty cell in a file.
            text = labels.cast(pl.String).fill_null("")
            labels = labels.fill_null(names.index("")) if labels.dtype.is_numeric() else text
        numbers = distinct = labels.unique(maintain_order=True)
        if not distinct.dtype.is_integer():
            numbers = comparable(distinct, pl.Series([0]))[0]
        codes = numbers.cast(pl.Int64, strict=False)
        if names and not distinct.dtype.is_numeric():
            named = distinct.cast(pl.String).replace_strict(names, range(size), default=None)
            codes = named.cast(pl.Int64).fill_null(codes)
        for unknown in distinct.filter(~codes.is_between(0, size - 1).fill_null(False))[:1]:
            raise InputError(
                f"{owner} has the {kind} {unknown!r}, but the model's {kind}s are numbered from 0"
                f" to {size - 1}" + (", or go by their names" if names else "")
            )
        return labels.replace_strict(distinct, codes).to_numpy().astype(np.uint32)


def cell_codes(vocabulary: Vocabulary, observations: Codebook, actions: Codebook) -> CellCodes:
    logged = vocabulary.observations
    if logged.width != 1:
        raise InputError(f"a model has one observation, but the log's are {logged.columns}")
    seen = observations.codes(logged.to_series(), "observation", "the log")
    taken = actions.codes(vocabulary.actions, "action", "the log")
    return seen[vocabulary.cell_observation], taken[vocabulary.cell_action]


@overload
def at(tables: Floats, step: int) -> Floats: ...
@overload
def at(tables: Sequence[Table], step: int) -> Table: ...
def at(tables: Any, step: int) -> Any:
    return tables[min(step, len(tables) - 1)]


def entry_rows(table: Sparse) -> Integers:
    """Gives the row of each stored entry."""
    return np.repeat(np.arange(table.shape[0]), np.diff(table.indptr))


@dataclass(frozen=True, eq=False)
class RewardTerms:
    """These terms add up to a reward. An empty tuple is a term that the model lacks."""

    observation: tuple[Floats, ...] = ()  # [O, A]
    state: tuple[Floats, ...] = ()  # [S, A]
    emission: tuple[Floats, ...] = ()  # [S, O, A]
    transition: tuple[Floats, ...] = ()  # [stored entries of the step's transition table]
    arrival: "Sparse | None" = None  # [those entries, the next observation]
    noise: float = 0.0  # the deviation of added Gaussian noise

    @property
    def visible(self) -> bool:
        """Tells whether the observation and the action settle the reward's mean."""
        return not (self.state or self.emission or self.transition) and self.arrival is None


@dataclass(frozen=True, eq=False)
class Tables:
    """At step h the state emits an observation, an action is taken, and the state moves.

    An episode ends on entering a terminal state, whose rows are empty. In a model from a file, the
    emission of step 0 is the blank, and a state has a copy for each way that it emits.
    """

    initial: Floats  # [S]
    emissions: tuple[Sparse, ...]  # [S, O]
    transitions: tuple[Sparse, ...]  # [A·S, S], with row `action * S + state`
    rewards: RewardTerms
    terminal: Flags  # [S]
    origin: Integers  # [S]: the state as the user numbers it
    max_horizon: int | None = None  # the number of steps, where tables are given step by step
    action_names: tuple[str, ...] | None = None
    observation_names: tuple[str, ...] | None = None

    @property
    def states(self) -> int:
        return len(self.initial)

    @property
    def observations(self) -> int:
        return self.emissions[0].shape[1]

    @property
    def actions(self) -> int:
        return self.transitions[0].shape[0] // self.states

    @property
    def codebooks(self) -> tuple[Codebook, Codebook]:
        observations = Codebook(self.observations, self.observation_names)
        return observations, Codebook(self.actions, self.action_names)

    def settled(self, policy: Floats) -> int:
        """Gives the step from which neither the tables nor the policy vary."""
        rewards = self.rewards
        terms = (rewards.observation, rewards.state, rewards.emission, rewards.transition)
        return max(map(len, (self.emissions, self.transitions, policy, *terms))) - 1

    def emission(self, step: int) -> Floats:
        return at(self.emissions, step).toarray()

    def transition(self, step: int) -> Floats:
        return at(self.transitions, step).toarray().reshape(self.actions, self.states, self.states)

    @cached_property
    def moves(self) -> list[list[Sparse]]:
        """Each step has a sparse table [S, S] for each action."""
        firsts = range(0, self.actions * self.states, self.states)
        return [[table[row : row + self.states] for row in firsts] for table in self.transitions]

    def state_reward(self, step: int) -> Floats:
        """Gives the mean [S, A] of the terms that do not read this step's observation."""
        rewards, transition = self.rewards, at(self.transitions, step)
        moves = np.zeros(transition.nnz)
        if rewards.transition:
            moves += at(rewards.transition, step)
        if rewards.arrival is not None:
            entry, seen = entry_rows(rewards.arrival), rewards.arrival.indices
            chance = at(self.emissions, step + 1)[transition.indices[entry], seen]
            moves += np.bincount(entry, rewards.arrival.data * chance, transition.nnz)
        by_row = np.bincount(entry_rows(transition), transition.data * moves, transition.shape[0])
        mean = by_row.reshape(self.actions, self.states).T.astype(float)
        return mean + at(rewards.state, step) if rewards.state else mean

    @cached_property
    def native(self) -> "_native.model.Model":
        return _native.model.Model(self)

    def __getstate__(self) -> dict[str, Any]:
        # The native copy does not pickle; it is built again where it is needed.
        return {field.name: getattr(self, field.name) for field in fields(self)}
