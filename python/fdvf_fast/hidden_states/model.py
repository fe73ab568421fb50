"""The hidden-state model that is fitted to a log, and its training."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np

from fdvf_fast._native import learn
from fdvf_fast.arrays import Floats, Indices, Integers
from fdvf_fast.hidden_states.chain import Chain
from fdvf_fast.hidden_states.tokens import Tokenizer

PROBABILITY_AXES = (0, 0, 1, 3)
"""Each of a model's tables sums to 1 along one of these axes."""
PRIOR = 0.05
"""Each distribution is mixed with so many rows' worth of a coarser table."""
TOLERANCE = 0.5
"""EM has converged when a whole cycle gains less log-likelihood than this."""


class TokenRows(NamedTuple):
    """A sample's tokens, laid out as in a shard, and the episodes to use, ascending."""

    starts: Integers
    tokens: Indices
    episodes: Indices


@dataclass(frozen=True, eq=False)
class LearnedModel:
    tokenizer: Tokenizer
    initial: Floats
    emission: Floats
    """This is P(o | s), as [observations, S]."""
    outcome: Floats
    """This is P(outcome | s, o, a), as [cells, outcomes, S]."""
    transition: Floats
    """This is P(s′ | s, a, bin), as [actions, bins, S, S]."""

    @staticmethod
    def normalised(tokenizer: Tokenizer, tables: Sequence[Floats]) -> "LearnedModel":
        pairs = zip(tables, PROBABILITY_AXES, strict=True)
        scaled = (
            np.divide(table, table.sum(axis, keepdims=True), order="C") for table, axis in pairs
        )
        return LearnedModel(tokenizer, *scaled)

    @property
    def tables(self) -> tuple[Floats, ...]:
        return self.initial, self.emission, self.outcome, self.transition

    @property
    def states(self) -> int:
        return len(self.initial)

    @cached_property
    def chain(self) -> Chain:
        evidence = self.outcome * self.emission[self.tokenizer.alphabet.observation][:, None]
        moves = self.transition.reshape(-1, self.states, self.states)
        by_token = evidence.reshape(-1, self.states)
        return Chain.of(self.initial, by_token, self.tokenizer.move_of_token, moves)

    def trained(self, rows: TokenRows, seed: int) -> tuple["LearnedModel", Floats]:
        """Runs Adam and then EM on random batches. Also gives the rows that each state holds."""
        tables, occupancy = learn.train(self, rows, seed)
        return self._with_flat(tables), occupancy

    def em_step(self, rows: TokenRows, prior: float = PRIOR) -> tuple["LearnedModel", float]:
        """Takes one exact step of EM. Also gives the log-likelihood before it."""
        tables, log_likelihood = learn.em_step(self, rows, prior)
        return self._with_flat(tables), log_likelihood

    def converged(self, rows: TokenRows, cycles: int) -> tuple["LearnedModel", bool]:
        """Runs EM with squared extrapolation (Varadhan & Roland 2008). Tells if it converged."""
        model, previous, longest = self, -np.inf, 4.0
        for _ in range(cycles):
            first, start = model.em_step(rows)
            if start - previous < TOLERANCE:
                return first, True
            second, middle = first.em_step(rows)
            leap, length = _extrapolated(model, first, second, longest)
            landed, end = leap.em_step(rows)
            model = landed if end >= middle else second
            longest = max(2 * length, 4.0) if end >= middle else max(length / 4, 1.0)
            previous = start
        return model, False

    def _with_flat(self, tables: Sequence[Floats]) -> "LearnedModel":
        pairs = zip(tables, self.tables, strict=True)
        return LearnedModel(self.tokenizer, *(new.reshape(old.shape) for new, old in pairs))


def _extrapolated(
    start: LearnedModel, first: LearnedModel, second: LearnedModel, longest: float
) -> tuple[LearnedModel, float]:
    # Square roots keep probabilities positive, and weigh changes as the likelihood does.
    roots = [[np.sqrt(table) for table in model.tables] for model in (start, first, second)]
    velocity = [b - a for a, b, _ in zip(*roots, strict=True)]
    bend = [c - 2 * b + a for a, b, c in zip(*roots, strict=True)]
    speed, curve = (sum(float(np.vdot(part, part)) for part in parts) for parts in (velocity, bend))
    length = float(np.clip(np.sqrt(speed / max(curve, 1e-300)), 1.0, longest))
    leaps = [
        np.maximum(a + 2 * length * v + length**2 * b, 0.1 * c)
        for a, c, v, b in zip(roots[0], roots[2], velocity, bend, strict=True)
    ]
    return LearnedModel.normalised(start.tokenizer, [leap**2 for leap in leaps]), length
