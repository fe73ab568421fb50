"""The Markov chain of hidden states under a memoryless policy, and its exact values."""

from __future__ import annotations

from collections.abc import Iterator
from itertools import islice

import numpy as np
import scipy

from fdvf_fast.arrays import Flags, Floats
from fdvf_fast.errors import InputError
from fdvf_fast.model.tables import Sparse, Tables, at, entry_rows


class Chain:
    """`policy` is [1 or H, O, A]. Probability that enters a terminal state leaves the chain."""

    def __init__(self, tables: Tables, policy: Floats) -> None:
        self.tables = tables
        self.policy = policy
        self.settled = max(tables.distinct_steps, len(policy)) - 1
        """The step from which nothing varies."""
        self._cached: tuple[int, Sparse, Floats] | None = None

    def _action_probabilities(self, step: int) -> Floats:
        """[S, A]"""
        return np.asarray(at(self.tables.emissions, step) @ at(self.policy, step))

    def step(self, step: int) -> tuple[Sparse, Floats]:
        """The moves between live states [S, S], and each state's mean reward [S]."""
        step = min(step, self.settled)
        if self._cached is None or self._cached[0] != step:
            self._cached = step, self._moves(step), self._mean_reward(step)
        return self._cached[1:]

    def _moves(self, step: int) -> Sparse:
        tables = self.tables
        transition = at(tables.transitions, step)
        rows = entry_rows(transition)
        chance = self._action_probabilities(step).T.ravel()[rows] * transition.data
        kept = (chance > 0) & ~tables.terminal[transition.indices]
        places = rows[kept] % tables.states, transition.indices[kept]
        return scipy.sparse.csr_array((chance[kept], places), shape=(tables.states, tables.states))

    def _mean_reward(self, step: int) -> Floats:
        tables, choices = self.tables, at(self.policy, step)
        emission = at(tables.emissions, step)
        mean: Floats = (self._action_probabilities(step) * tables.state_reward(step)).sum(axis=1)
        if tables.rewards.observation:
            paid = (choices * at(tables.rewards.observation, step)).sum(axis=1)
            mean += np.asarray(emission @ paid)
        if tables.rewards.emission:
            reward = at(tables.rewards.emission, step)
            mean += np.einsum("so,oa,soa->s", emission.toarray(), choices, reward)
        return mean

    def occupancies(self) -> Iterator[Floats]:
        """d_h for h = 0, 1, …: the probability of being alive in each state."""
        occupancy, step = self.tables.initial, 0
        while True:
            yield occupancy
            occupancy = np.asarray(occupancy @ self.step(step)[0])
            step += 1

    def state_values(self, horizon: int, discount: float = 1.0, shift: float = 0.0) -> Floats:
        """V_h [horizon + 1, S]: the expected rewards, each plus `shift`, from a state on."""
        values = np.zeros((horizon + 1, self.tables.states))
        for step in reversed(range(horizon)):
            moves, reward = self.step(step)
            values[step] = (
                reward + shift * ~self.tables.terminal + discount * (moves @ values[step + 1])
            )
        return values

    def value(self, horizon: int, discount: float) -> float:
        value = np.zeros(self.tables.states)
        for step in reversed(range(horizon)):
            moves, reward = self.step(step)
            value = reward + discount * (moves @ value)
        return float(self.tables.initial @ value)

    def endless_value(self, discount: float) -> float:
        """The value with no horizon: the first steps, then a linear system for the rest."""
        occupancy = next(islice(self.occupancies(), self.settled, None))
        moves, reward = self.step(self.settled)
        visited = reachable(moves, occupancy > 0)
        if discount == 1:
            into_terminal = at(self.tables.transitions, self.settled) @ (1.0 * self.tables.terminal)
            chance = self._action_probabilities(self.settled).T.ravel() * into_terminal
            exits = chance.reshape(-1, self.tables.states).sum(axis=0) > 0
            trapped = np.flatnonzero(visited & ~reachable(moves.T.tocsr(), exits))
            if len(trapped):
                raise InputError(
                    f"episodes that reach state {self.tables.origin[trapped[0]]} never end:"
                    " give a horizon, or a discount below 1"
                )
        kept = np.flatnonzero(visited)
        system = scipy.sparse.eye_array(len(kept)) - discount * moves[kept][:, kept]
        rest = occupancy[kept] @ scipy.sparse.linalg.spsolve(system.tocsc(), reward[kept])
        return self.value(self.settled, discount) + discount**self.settled * float(rest)


def reachable(moves: Sparse, sources: Flags) -> Flags:
    """The states that some number of moves, zero included, leads to from the sources."""
    # Before 1.15, SciPy's graph routines take 32-bit indices only.
    narrow = moves.data, moves.indices.astype(np.int32), moves.indptr.astype(np.int32)
    distance = scipy.sparse.csgraph.dijkstra(
        scipy.sparse.csr_array(narrow, shape=moves.shape),
        indices=np.flatnonzero(sources),
        unweighted=True,
        min_only=True,
    )
    return np.asarray(np.isfinite(distance))
