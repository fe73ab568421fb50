"""A hidden Markov chain over tokens, as the kernels take it."""

from dataclasses import dataclass

import numpy as np

from fdvf_fast._native import learn
from fdvf_fast.arrays import Floats, Indices, Integers, Singles

VECTOR_WIDTH = 8
# Nothing is impossible, so a wrong model still filters, and products stay normal numbers.
LEAST_PROBABILITY = 1e-9


@dataclass(frozen=True)
class ExpectedCounts:
    """Expected counts of first states [S], tokens [tokens, S] and moves [moves, S, S]."""

    initial: Floats
    tokens: Floats
    moves: Floats

    def blended(
        self, weight: float, other: "ExpectedCounts", other_weight: float
    ) -> "ExpectedCounts":
        return ExpectedCounts(
            weight * self.initial + other_weight * other.initial,
            weight * self.tokens + other_weight * other.tokens,
            weight * self.moves + other_weight * other.moves,
        )


@dataclass(frozen=True)
class Chain:
    """Single precision, with the states padded by zeros to whole vectors."""

    states: int
    initial: Singles
    evidence: Singles
    move_of_token: Indices
    forward: Singles
    backward: Singles

    @staticmethod
    def of(
        initial: Floats, evidence: Floats, move_of_token: Indices, transition: Floats
    ) -> "Chain":
        """From P(s₁) [S], P(token | s) [tokens, S] and P(s′ | move, s) [moves, S, S]."""
        states = len(initial)
        width = VECTOR_WIDTH if states <= VECTOR_WIDTH else states + -states % (2 * VECTOR_WIDTH)

        def padded(table: Floats, state_axes: int) -> Singles:
            out = np.zeros(table.shape[:-state_axes] + (width,) * state_axes, np.float32)
            out[tuple(map(slice, table.shape))] = np.maximum(table, LEAST_PROBABILITY)
            return out

        forward = padded(transition, 2)
        backward = np.ascontiguousarray(forward.transpose(0, 2, 1))
        return Chain(
            states, padded(initial, 1), padded(evidence, 1), move_of_token, forward, backward
        )

    @property
    def width(self) -> int:
        return len(self.initial)

    def log_likelihood(self, starts: Integers, tokens: Indices, episodes: Indices) -> Floats:
        """Of each of `episodes`, which must ascend."""
        out = np.empty(len(episodes))
        learn.expectations(self, (starts, tokens), episodes, out)
        return out

    def expect(
        self,
        starts: Integers,
        tokens: Indices,
        episodes: Indices,
        rewards: tuple[Floats, Floats] | None = None,
    ) -> tuple[ExpectedCounts, float]:
        """The expected counts and the log-likelihood. `rewards` is each row's reward, and the
        [tokens, width] array to add them to, weighted as the tokens are."""
        out = np.empty(len(episodes))
        sums = np.zeros(self.width), np.zeros(self.evidence.shape), np.zeros(self.forward.shape)
        learn.expectations(self, (starts, tokens), episodes, out, sums, rewards)
        initial, by_token, moves = sums
        real = slice(self.states)
        moves = (moves * self.forward)[:, real, real]
        return ExpectedCounts(initial[real], by_token[:, real], moves), float(out.sum())
