"""A model's beliefs as features: what the history and the future say of its hidden state."""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from fdvf_fast._native import engine
from fdvf_fast.arrays import Floats, Singles
from fdvf_fast.engine.design import Design, FeatureKernel, Side, fading_reach
from fdvf_fast.engine.study import Sample, Study
from fdvf_fast.hidden_states.canonical import canonical
from fdvf_fast.hidden_states.chain import Chain
from fdvf_fast.hidden_states.grouping import MOST_OBSERVATIONS
from fdvf_fast.hidden_states.tokens import Tokenizer
from fdvf_fast.store.shard import Shard

MOST_DIRECTIONS = 24
"""Fitted beliefs are cut to these, since a log seldom identifies more and sums cost the square."""
_DIRECTION_ROWS = 50_000


@dataclass(frozen=True, eq=False)
class Filter(FeatureKernel):
    """Fills b(τ) and p(f), or a few directions of each."""

    kind = "beliefs"
    outputs = 2
    tokenizer: Tokenizer
    chain: Chain
    history: Singles | None = None
    future: Singles | None = None
    metric: int | None = None
    """It reads this metric's rewards, if not those of the study that it serves."""

    def on(self, shard: Shard) -> Self:
        if self.metric is None:
            return self
        return replace(self, tokenizer=replace(self.tokenizer, rewards=shard.rewards[self.metric]))

    def narrowed(self, sample: Sample) -> "Filter":
        """Keeps the directions in which the two agree most."""
        if self.chain.states <= MOST_DIRECTIONS:
            return self
        beliefs, posteriors = engine.features(sample.part(_DIRECTION_ROWS).view, self)
        both = np.hstack([beliefs, posteriors], dtype=np.float64)
        gram = both.T @ both / len(both)
        sides = canonical(gram, self.chain.width)[:2]
        history, future = (np.zeros((self.chain.width, MOST_DIRECTIONS), np.float32) for _ in sides)
        for padded, side in zip((history, future), sides, strict=True):
            padded[:, : side.shape[1]] = side[:, :MOST_DIRECTIONS]
        return replace(self, history=history, future=future)

    def design(self, study: Study, centre: Floats | None = None) -> Design:
        """φ also has the observation now and, given its `centre`, the reward."""
        alphabet, chain = self.tokenizer.alphabet, self.chain
        states = np.where(np.arange(chain.width) < chain.states, np.arange(chain.width), -1)
        states = states if self.history is None else np.arange(MOST_DIRECTIONS)
        sides = Side.of("dense", 0, states), Side.of("dense", 1, states)
        means, cells = np.zeros(study.steps) if centre is None else centre, study.vocabulary.cells
        design = Design(*sides, means, cells, (self,), reach=fading_reach(study))
        design, symbols = design.with_symbols(alphabet)
        are_few = alphabet.observations <= 4 * MOST_OBSERVATIONS
        levels = alphabet.observation.astype(np.int64) * are_few
        present = Side.of("indicator", symbols, levels)
        if centre is not None:
            slots = np.column_stack([levels, levels.max() + 1 + alphabet.action])
            present = Side.of("paired", symbols, slots.ravel())
        return replace(design, future=design.future + present)
