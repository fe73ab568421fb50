import learning_twin as twin
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from fdvf_fast._native import engine
from fdvf_fast.engine.alphabet import Alphabet
from fdvf_fast.engine.returns import Returns
from fdvf_fast.engine.study import Scope, View
from fdvf_fast.hidden_states.chain import Chain
from fdvf_fast.hidden_states.filtering import Filter
from fdvf_fast.hidden_states.model import LearnedModel, TokenRows
from fdvf_fast.hidden_states.tokens import Tokenizer, padded_edges
from fdvf_fast.store.shard import Shard

SINGLE = {"rtol": 2e-4, "atol": 1e-6}
TOKENS, MOVES = 7, 3

lengths = st.lists(st.integers(1, 9), min_size=1, max_size=140).map(lambda x: sorted(x)[::-1])
sizes = st.sampled_from([1, 3, 8, 11, 20, 40, 64])
seeds = st.integers(0, 2**32 - 1)


def view_of(starts, cells, rewards=None, censored=None):
    rewards = np.zeros(len(cells)) if rewards is None else rewards
    hashes = np.zeros(starts[1], np.uint64)
    shard = Shard(starts, cells, (rewards,), np.ones(len(cells)), hashes, censored)
    return View(shard, Scope(None, 0, 1.0, np.ones(len(starts) - 1)))


def alphabet_of(observation, action):
    cells = np.arange(len(action), dtype=np.uint32)[None]
    return Alphabet(cells, np.uint32(observation), np.uint32(action))


def filtered(chain, starts, tokens, *directions):
    """The beliefs and the posteriors, where each row's cell is its token."""
    count = len(chain.evidence)
    alphabet = alphabet_of(range(count), [0] * count)
    tokenizer = Tokenizer(alphabet, np.empty((1, 0)), episodes_end=False, horizon=len(starts))
    return engine.features(view_of(starts, tokens), Filter(tokenizer, chain, *directions))


def random_chain(states, lengths, seed):
    random = np.random.default_rng(seed)
    initial = random.dirichlet(np.ones(states))
    evidence = random.uniform(0.01, 1, (TOKENS, states))
    transition = random.dirichlet(np.ones(states), (MOVES, states))
    moves = random.integers(MOVES, size=TOKENS).astype(np.uint32)
    tokens = random.integers(TOKENS, size=sum(lengths)).astype(np.uint32)
    plain = initial, evidence[tokens], transition[moves[tokens]]
    return Chain.of(initial, evidence, moves, transition), tokens, plain


@given(sizes, lengths, seeds)
def test_filters_match_their_twins(states, lengths, seed):
    chain, tokens, (initial, evidence, matrices) = random_chain(states, lengths, seed)
    starts, episodes = twin.step_major(lengths)
    before, after = filtered(chain, starts, tokens)
    for rows in episodes:
        expected = twin.beliefs(initial, evidence[rows], matrices[rows])
        np.testing.assert_allclose(before[rows, :states], expected, **SINGLE)
        expected = twin.futures(evidence[rows], matrices[rows])
        np.testing.assert_allclose(after[rows, :states], expected, **SINGLE)
    assert not before[:, states:].any() and not after[:, states:].any()
    directions = np.random.default_rng(seed).random((2, chain.width, 24), np.float32)
    narrowed = filtered(chain, starts, tokens, *directions)
    np.testing.assert_allclose(narrowed, [before, after] @ directions, **SINGLE)


def test_a_code_out_of_range_is_an_error_and_not_a_crash():
    chain, tokens, _ = random_chain(3, [2], seed=0)
    with pytest.raises(RuntimeError, match="internal error"):
        filtered(chain, np.arange(3), tokens + np.uint32(TOKENS))


@given(sizes, lengths, seeds)
def test_expected_visits_match_their_twin(states, lengths, seed):
    chain, tokens, (initial, evidence, matrices) = random_chain(states, lengths, seed)
    starts, episodes = twin.step_major(lengths)
    random = np.random.default_rng(seed)
    chosen = np.sort(random.integers(len(lengths), size=len(lengths))).astype(np.uint32)
    rewards = random.normal(size=len(tokens))
    expected, likelihoods = np.zeros((2, TOKENS, states)), []
    for rows in (episodes[index] for index in chosen):
        singles, _, likelihood = twin.smooth(initial, evidence[rows], matrices[rows])
        np.add.at(expected[0], tokens[rows], singles)
        np.add.at(expected[1], tokens[rows], singles * rewards[rows, None])
        likelihoods.append(likelihood)
    visits = chain.visits(starts, tokens, chosen, rewards)
    np.testing.assert_allclose(visits, expected, rtol=2e-4, atol=1e-4)
    np.testing.assert_allclose(chain.log_likelihood(starts, tokens, chosen), likelihoods, atol=1e-4)


@given(sizes, lengths, seeds)
def test_an_em_step_matches_its_twin(states, lengths, seed):
    random, observation, action = np.random.default_rng(seed), [0, 0, 1], [0, 1, 1]
    tokenizer = Tokenizer(alphabet_of(observation, action), np.zeros((2, 1)), True, horizon=9)
    shapes = states, (2, states), (3, 4, states), (2, 2, states, states)
    model = LearnedModel.normalised(tokenizer, [random.uniform(0.1, 1, shape) for shape in shapes])
    starts, episodes = twin.step_major(lengths)
    tokens = random.integers(12, size=starts[-1]).astype(np.uint32)
    (first, seen, outcomes, moves), total = map(np.zeros, shapes), 0.0
    for rows in episodes:
        cell, outcome = np.divmod(tokens[rows], 4)
        shown, move = np.take(observation, cell), (np.take(action, cell), outcome % 2)
        evidence = model.emission[shown] * model.outcome[cell, outcome]
        singles, pairs, likelihood = twin.smooth(model.initial, evidence, model.transition[move])
        first, total = first + singles[0], total + likelihood
        np.add.at(seen, shown, singles)
        np.add.at(outcomes, (cell, outcome), singles)
        np.add.at(moves, (move[0][:-1], move[1][:-1]), pairs)

    def smoothed(counts, axis, coarser=None):
        counts = counts + 0.5 * (1 / counts.shape[axis] if coarser is None else coarser)
        return counts / counts.sum(axis, keepdims=True)

    by_action = smoothed(np.array([outcomes[0], outcomes[1:].sum(0)]), 1)[action]
    expected = [smoothed(first, 0), smoothed(seen, 0), smoothed(outcomes, 1, by_action)]
    expected.append(smoothed(moves, 3, smoothed(moves.sum(1, keepdims=True), 3)))
    rows = TokenRows(starts, tokens, np.arange(len(lengths), dtype=np.uint32))
    updated, log_likelihood = model.em_step(rows, prior=0.5)
    assert log_likelihood == pytest.approx(total, rel=1e-5)
    for found, table in zip(updated.tables, expected, strict=True):
        np.testing.assert_allclose(found, table, **SINGLE)


def test_a_long_episode_does_not_underflow():
    chain, tokens, plain = random_chain(5, [5000], seed=1)
    (log_likelihood,) = chain.log_likelihood(np.arange(5001), tokens, np.zeros(1, np.uint32))
    assert log_likelihood == pytest.approx(twin.smooth(*plain)[2], rel=1e-5)


@given(lengths, seeds)
def test_tokens_hold_the_cell_the_bin_and_the_ending(lengths, seed):
    random = np.random.default_rng(seed)
    starts, episodes = twin.step_major(lengths)
    alphabet = alphabet_of([0, 0, 1], [0, 1, 1])
    edges = [np.array([0.0]), np.array([-0.5, 0.5])]
    tokenizer = Tokenizer(alphabet, padded_edges(edges), episodes_end=True, horizon=9)
    cells, rewards = (
        random.integers(3, size=starts[-1]).astype(np.uint8),
        random.normal(size=starts[-1]),
    )
    censored = random.random(len(lengths)) < 0.3
    tokens = engine.tokens(view_of(starts, cells, rewards, censored), tokenizer)
    for rows, cut_off in zip(episodes, censored, strict=True):
        for row in rows:
            ended = row == rows[-1] and len(rows) < 9 and not cut_off
            reward_bin = np.searchsorted(edges[alphabet.action[cells[row]]], rewards[row])
            assert tokens[row] == 6 * int(cells[row]) + 3 * ended + reward_bin


@given(lengths, seeds)
def test_fading_returns_match_their_twin(lengths, seed):
    random = np.random.default_rng(seed)
    starts, episodes = twin.step_major(lengths)
    rewards, centre, decays = (
        random.normal(size=starts[-1]),
        random.normal(size=9),
        [0, 0.5, 0.9, 1],
    )
    view = view_of(starts, np.zeros(len(rewards), np.uint8), rewards)
    (out,) = engine.features(view, Returns(centre, 2.0, decays))
    for rows in episodes:
        scaled = (rewards[rows] - centre[: len(rows)]) / 2
        expected = np.transpose([twin.fading_returns(scaled, decay) for decay in decays])
        np.testing.assert_allclose(out[rows], expected, atol=1e-5)


def test_with_one_action_filtering_and_an_em_step_match_hmmlearn():
    # Imported late, since it takes a second.
    from hmmlearn import hmm

    random, states, symbols, episodes, steps = np.random.default_rng(0), 4, 6, 200, 15
    initial = random.dirichlet(np.ones(states))
    transition = random.dirichlet(np.ones(states), states)
    emission = random.dirichlet(np.ones(symbols), states)
    seen = random.integers(symbols, size=(episodes, steps))
    peer = hmm.CategoricalHMM(states, n_features=symbols, n_iter=1, init_params="")
    peer.startprob_, peer.transmat_, peer.emissionprob_ = initial, transition, emission

    alphabet = alphabet_of(range(symbols), [0] * symbols)
    tokenizer = Tokenizer(alphabet, np.empty((1, 0)), episodes_end=False, horizon=steps)
    model = LearnedModel.normalised(
        tokenizer, [initial, emission.T, np.ones((symbols, 1, states)), transition[None, None]]
    )
    starts, tokens = np.arange(steps + 1) * episodes, seen.T.ravel().astype(np.uint32)
    beliefs, _ = filtered(model.chain, starts, tokens)
    for step in range(1, steps):
        posterior = peer.predict_proba(seen[0, :step, None])[-1]
        np.testing.assert_allclose(beliefs[starts[step], :states], posterior @ transition, **SINGLE)

    rows = TokenRows(starts, tokens, np.arange(episodes, dtype=np.uint32))
    updated, log_likelihood = model.em_step(rows, prior=1e-12)
    flat = seen.reshape(-1, 1), [steps] * episodes
    assert log_likelihood == pytest.approx(peer.score(*flat), rel=1e-6)
    peer.fit(*flat)
    np.testing.assert_allclose(updated.initial, peer.startprob_, **SINGLE)
    np.testing.assert_allclose(updated.transition[0, 0], peer.transmat_, **SINGLE)
    np.testing.assert_allclose(updated.emission.T, peer.emissionprob_, **SINGLE)
