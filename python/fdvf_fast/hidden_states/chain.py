"""A hidden Markov chain over tokens, as the kernels take it."""

from dataclasses import dataclass

import numpy as np

from fdvf_fast._native import learn
from fdvf_fast.arrays import Floats, Indices, Integers, Singles

VECTOR_WIDTH = 8
# Nothing is impossible, so a wrong model still filters, and products stay normal numbers.
LEAST_PROBABILITY = 1e-9


@dataclass(frozen=True)
class Chain:
    """Its tables are in single precision, with the states padded by zeros to whole vectors."""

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
        """Takes P(s₁) [S], P(token | s) [tokens, S] and P(s′ | move, s) [moves, S, S]."""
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
        """Gives the log-likelihood of each of `episodes`, which must ascend."""
        out = np.empty(len(episodes))
        learn.expectations(self, (starts, tokens), episodes, out)
        return out

    def visits(
        self, starts: Integers, tokens: Indices, episodes: Indices, rewards: Floats
    ) -> Floats:
        """Gives [2, tokens, S]: each token's expected rows in each state, and their rewards."""
        visits = np.zeros((2, *self.evidence.shape))
        counts = np.zeros(self.width), visits[0], np.zeros(self.forward.shape)
        likelihoods = np.empty(len(episodes))
        learn.expectations(
            self, (starts, tokens), episodes, likelihoods, counts, (rewards, visits[1])
        )
        return visits[..., : self.states]
