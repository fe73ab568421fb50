"""Tokens: one code for a row's observation, action and outcome.

The outcome is the bin of the reward, and whether the episode ends there.
"""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from fdvf_fast._native import engine
from fdvf_fast.arrays import Floats, Indices
from fdvf_fast.engine.alphabet import Alphabet
from fdvf_fast.engine.study import Sample

# An action's rewards keep their own values up to this many, and go into quantile bins beyond it.
MOST_EXACT_REWARDS = 8
QUANTILE_BINS = 4


@dataclass(frozen=True, eq=False)
class Tokenizer:
    alphabet: Alphabet
    edges: Floats
    """The edges of the rewards' bins are [actions, bins − 1], padded with infinity."""
    episodes_end: bool
    horizon: int
    rewards: Floats | None = None
    """These are binned in place of a shard's rewards, where the model is another metric's."""

    @staticmethod
    def fitted(alphabet: Alphabet, sample: Sample, episodes_end: bool, horizon: int) -> "Tokenizer":
        action, reward = sample.vocabulary.cell_action[sample.cell], sample.reward
        # A narrow type is sorted by counting.
        order = np.argsort(action.astype(np.uint16), kind="stable")
        ends = np.bincount(action, minlength=alphabet.actions).cumsum()
        edges = [_edges(paid) for paid in np.split(reward[order], ends[:-1])]
        return Tokenizer(alphabet, padded_edges(edges), episodes_end, horizon)

    @property
    def bins(self) -> int:
        return int(self.edges.shape[1]) + 1

    @property
    def outcomes(self) -> int:
        return self.bins * (1 + self.episodes_end)

    @property
    def ending(self) -> int:
        return self.bins * self.episodes_end

    @cached_property
    def move_of_token(self) -> Indices:
        """A move is an action with its reward's bin, since a reward may reveal the next state."""
        moves = self.alphabet.action[:, None] * self.bins + np.arange(self.outcomes) % self.bins
        return moves.ravel().astype(np.uint32)

    def tokens(self, sample: Sample) -> Indices:
        return engine.tokens(sample.view, self)


def padded_edges(by_action: list[Floats]) -> Floats:
    edges = np.full((len(by_action), max(map(len, by_action))), np.inf)
    for row, cuts in zip(edges, by_action, strict=True):
        row[: len(cuts)] = cuts
    return edges


def _edges(rewards: Floats) -> Floats:
    ordered = np.sort(rewards)
    values = ordered[np.append(True, ordered[1:] > ordered[:-1])[: len(ordered)]]
    if len(values) <= MOST_EXACT_REWARDS:
        return (values[:-1] + values[1:]) / 2
    # A value that fills a bin by itself, such as the zero of a rare reward, is set apart first.
    cuts = ordered[np.arange(1, QUANTILE_BINS) * len(ordered) // QUANTILE_BINS]
    share = (ordered.searchsorted(cuts, "right") - ordered.searchsorted(cuts)) / len(ordered)
    atoms = cuts[share > 1 / QUANTILE_BINS]
    edges = np.unique(np.append(cuts, np.nextafter(atoms, -np.inf)))
    return edges[(edges >= ordered[0]) & (edges < ordered[-1])]
