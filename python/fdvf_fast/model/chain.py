"""Under a memoryless policy, the hidden states form a Markov chain with exact values."""

from collections import deque
from collections.abc import Iterator
from itertools import count, islice

import numpy as np
import scipy

from fdvf_fast.arrays import Flags, Floats
from fdvf_fast.errors import InputError
from fdvf_fast.model.tables import Sparse, Tables, at, entry_rows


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
