"""Fitted models and their beliefs, beside hmmlearn: `python benches/parts/hidden_states.py`."""

import time

import numpy as np
from hmmlearn.hmm import CategoricalHMM

import fdvf_fast as ff
from fdvf_fast.engine.alphabet import Alphabet
from fdvf_fast.hidden_states.model import LearnedModel, TokenRows
from fdvf_fast.hidden_states.tokens import Tokenizer
from fdvf_fast.model.examples import random_model, random_policy, uniform_policy


def em_iteration(
    states: int = 8, symbols: int = 16, episodes: int = 50_000, steps: int = 20
) -> None:
    random = np.random.default_rng(0)
    initial = random.dirichlet(np.ones(states))
    transition = random.dirichlet(np.ones(states), states)
    emission = random.dirichlet(np.ones(symbols), states)
    seen = random.integers(symbols, size=(episodes, steps))

    peer = CategoricalHMM(
        states, n_features=symbols, n_iter=1, init_params="", implementation="scaling"
    )
    peer.startprob_, peer.transmat_, peer.emissionprob_ = initial, transition, emission
    start = time.perf_counter()
    peer.fit(seen.reshape(-1, 1), np.full(episodes, steps))
    theirs = time.perf_counter() - start

    codes = np.arange(symbols, dtype=np.uint32)
    alphabet = Alphabet(codes[None], codes, np.zeros(symbols, np.uint32))
    tokenizer = Tokenizer(alphabet, np.empty((1, 0)), episodes_end=False, horizon=steps)
    model = LearnedModel(
        tokenizer, initial, emission.T.copy(), np.ones((symbols, 1, states)), transition[None, None]
    )
    rows = np.arange(steps + 1) * episodes, seen.T.ravel().astype(np.uint32)
    start = time.perf_counter()
    model, _ = model.em_step(TokenRows(*rows, np.arange(episodes, dtype=np.uint32)))
    ours = time.perf_counter() - start

    np.testing.assert_allclose(model.transition[0, 0], peer.transmat_, atol=1e-4)
    np.testing.assert_allclose(model.emission.T, peer.emissionprob_, atol=1e-4)
    print(f"EM iteration, {states} states, {episodes:,} × {steps}, one thread each:")
    print(f"  hmmlearn {theirs:.2f} s, fdvf_fast {ours:.3f} s: {theirs / ours:.0f}× faster")


def wrong_model(horizon: int = 10, seeds: int = 6) -> None:
    model = random_model(4, 8, 3, seed=1, observation_noise=0.3, stickiness=0.7)
    wrong = random_model(4, 8, 3, seed=9, observation_noise=0.6, stickiness=0.4)
    target = random_policy(model, seed=2)
    truth = model.value(target, horizon)
    print(f"A wrong model's own value is off by {wrong.value(target, horizon) - truth:.3f}.")
    for episodes in 10_000, 100_000, 1_000_000:
        logs = (
            model.simulate(uniform_policy(model), episodes, horizon, seed=seed)
            for seed in range(seeds)
        )
        errors = [
            ff.evaluate(log, target, ff.FDVF(ff.Beliefs(wrong))).value - truth for log in logs
        ]
        print(f"  beliefs, {episodes:>9,} episodes: RMSE {np.sqrt(np.mean(np.square(errors))):.4f}")


if __name__ == "__main__":
    em_iteration()
    wrong_model()
