"""The model that EM fits, and its maximisation step."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy.special import softmax

from fdvf_fast.arrays import Floats, Indices
from fdvf_fast.hidden_states.chain import Chain, ExpectedCounts
from fdvf_fast.hidden_states.tokens import Tokenizer

PROBABILITY_AXES = (0, 0, 1, 3)
"""The axis along which each of a model's tables sums to 1."""
PRIOR = 0.05
"""The rows' worth of a coarser table that each distribution is mixed with."""


def sum_by(groups: Indices, size: int, table: Floats) -> Floats:
    """The rows of `table`, added up within each of `size` groups."""
    members = groups == np.arange(size)[:, None]
    return (members @ table.reshape(len(table), -1)).reshape(size, *table.shape[1:])


def _smoothed(counts: Floats, axis: int, coarser: Floats | None, prior: float) -> Floats:
    smoothed = counts + (prior / counts.shape[axis] if coarser is None else prior * coarser)
    normalised: Floats = smoothed / smoothed.sum(axis, keepdims=True)
    return normalised


@dataclass(frozen=True, eq=False)
class LearnedModel:
    tokenizer: Tokenizer
    initial: Floats
    emission: Floats
    """P(o | s), [observations, S]."""
    outcome: Floats
    """P(outcome | s, o, a), [cells, outcomes, S]."""
    transition: Floats
    """P(s′ | s, a, bin), [actions, bins, S, S]."""

    @staticmethod
    def maximising(
        tokenizer: Tokenizer, counts: ExpectedCounts, prior: float = PRIOR
    ) -> "LearnedModel":
        alphabet = tokenizer.alphabet
        initial, seen, tokens, moves = _count_tables(tokenizer, counts)
        by_action = _smoothed(sum_by(alphabet.action, alphabet.actions, tokens), 1, None, prior)
        return LearnedModel(
            tokenizer,
            _smoothed(initial, 0, None, prior),
            _smoothed(seen, 0, None, prior),
            _smoothed(tokens, 1, by_action[alphabet.action], prior),
            _smoothed(moves, 3, _smoothed(moves.sum(1, keepdims=True), 3, None, prior), prior),
        )

    @staticmethod
    def from_logits(tokenizer: Tokenizer, logits: list[Floats]) -> "LearnedModel":
        pairs = zip(logits, PROBABILITY_AXES, strict=True)
        return LearnedModel(tokenizer, *(softmax(table, axis) for table, axis in pairs))

    @property
    def tables(self) -> tuple[Floats, ...]:
        return self.initial, self.emission, self.outcome, self.transition

    def count_tables(self, counts: ExpectedCounts) -> tuple[Floats, ...]:
        """The expected counts, shaped as `tables`."""
        return _count_tables(self.tokenizer, counts)

    @property
    def states(self) -> int:
        return len(self.initial)

    @cached_property
    def chain(self) -> Chain:
        evidence = self.outcome * self.emission[self.tokenizer.alphabet.observation][:, None]
        return Chain.of(
            self.initial,
            evidence.reshape(-1, self.states),
            self.tokenizer.move_of_token,
            self.transition.reshape(-1, self.states, self.states),
        )


def _count_tables(tokenizer: Tokenizer, counts: ExpectedCounts) -> tuple[Floats, ...]:
    alphabet, states = tokenizer.alphabet, len(counts.initial)
    tokens = counts.tokens.reshape(alphabet.size, tokenizer.outcomes, states)
    moves = counts.moves.reshape(alphabet.actions, tokenizer.bins, states, states)
    seen = sum_by(alphabet.observation, alphabet.observations, tokens.sum(1))
    return counts.initial, seen, tokens, moves
