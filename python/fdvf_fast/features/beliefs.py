"""Features from a model: what the history and the future each say about its hidden state."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass

import numpy as np

from fdvf_fast._native import learn
from fdvf_fast.errors import InputError
from fdvf_fast.features.design import Block, Design, FeatureFamily, Side
from fdvf_fast.features.grouping import MOST_OBSERVATIONS
from fdvf_fast.hidden_states.chain import Chain
from fdvf_fast.hidden_states.given import given_chain
from fdvf_fast.hidden_states.search import Search
from fdvf_fast.hidden_states.tokens import Tokenizer
from fdvf_fast.model.pomdp import POMDP
from fdvf_fast.store.shard import Shard
from fdvf_fast.store.store import Scratch
from fdvf_fast.study import Scope, Study


@dataclass(frozen=True)
class Beliefs(FeatureFamily):
    """ψ is the belief b(τ), and φ the posterior p(f), with the observation and reward now.

    The model only makes features, so it may be wrong if they keep their rank. Without one, a
    model is fitted to the log.
    """

    model: POMDP | None = None

    def __post_init__(self) -> None:
        if self.model is not None and not isinstance(self.model, POMDP):
            raise InputError(f"Beliefs takes a POMDP or None, not {type(self.model).__name__}.")

    @contextmanager
    def designs(self, study: Study) -> Iterator[list[Design]]:
        if self.model is None:
            learned = Search.of(study).roomy
            tokenizer, chain = learned.tokenizer, learned.chain
        else:
            tokenizer, chain = given_chain(self.model, study)
        key = study.new_key()
        study.store.run(_filter, study.scope, tokenizer, chain, key)
        alphabet = tokenizer.alphabet
        mean, deviation = study.reward_moments
        levels = alphabet.observation.astype(np.int64)
        if alphabet.observations > 4 * MOST_OBSERVATIONS:
            levels = np.zeros_like(levels)

        def states(side: str, step: int) -> Side:
            real = np.where(np.arange(chain.width) < chain.states, np.arange(chain.width), -1)
            return Side.of(Block("dense", key + side, step, chain.width), real)

        def present(step: int) -> Side:
            # A fitted model has already taken the reward as evidence.
            if self.model is None or deviation[step] == 0:
                return Side.of(Block("indicator", alphabet.source, step, alphabet.size), levels)
            block = Block("paired", alphabet.source, step, alphabet.size, float(mean[step]))
            return Side.of(
                block, np.column_stack([levels, levels.max() + 1 + alphabet.action]).ravel()
            )

        yield [
            Design(states("history", step), states("future", step) + present(step))
            for step in range(study.steps)
        ]
        study.store.drop(key)


def _filter(
    shard: Shard, scratch: Scratch, scope: Scope, tokenizer: Tokenizer, chain: Chain, key: str
) -> None:
    starts, codes = scope.starts(shard), tokenizer.alphabet.codes(shard, scratch)
    tokens = tokenizer.tokens(starts, codes, scope.reward(shard, scratch), shard.censored)
    shape = len(tokens), chain.width
    learn.beliefs(chain, starts, tokens, scratch.create(key + "history", shape, np.float32))
    learn.futures(chain, starts, tokens, scratch.create(key + "future", shape, np.float32))
