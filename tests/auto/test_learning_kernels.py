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
from fdvf_fast.hidden_states.model import LearnedModel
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
def test_expected_counts_match_their_twin(states, lengths, seed):
    chain, tokens, (initial, evidence, matrices) = random_chain(states, lengths, seed)
    starts, episodes = twin.step_major(lengths)
    random = np.random.default_rng(seed)
    chosen = np.sort(random.integers(len(lengths), size=len(lengths))).astype(np.uint32)
    rewards, paid = random.normal(size=len(tokens)), np.zeros(chain.evidence.shape)
    counts, log_likelihood = chain.expect(starts, tokens, chosen, (rewards, paid))

    first, by_token, by_reward = np.zeros(states), *np.zeros((2, TOKENS, states))
    by_move, likelihoods = np.zeros((MOVES, states, states)), []
    for rows in (episodes[index] for index in chosen):
        singles, pairs, likelihood = twin.smooth(initial, evidence[rows], matrices[rows])
        first += singles[0]
        np.add.at(by_token, tokens[rows], singles)
        np.add.at(by_reward, tokens[rows], singles * rewards[rows, None])
        np.add.at(by_move, chain.move_of_token[tokens[rows[:-1]]], pairs)
        likelihoods.append(likelihood)
    np.testing.assert_allclose(counts.initial, first, **SINGLE)
    np.testing.assert_allclose(counts.tokens, by_token, **SINGLE)
    np.testing.assert_allclose(counts.moves, by_move, **SINGLE)
    np.testing.assert_allclose(paid[:, :states], by_reward, rtol=2e-4, atol=1e-4)
    np.testing.assert_allclose(chain.log_likelihood(starts, tokens, chosen), likelihoods, atol=1e-4)
    assert log_likelihood == pytest.approx(sum(likelihoods), rel=1e-5, abs=1e-4)


def test_a_long_episode_does_not_underflow():
    chain, tokens, plain = random_chain(5, [5000], seed=1)
    _, log_likelihood = chain.expect(np.arange(5001), tokens, np.zeros(1, np.uint32))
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
    model = LearnedModel(
        tokenizer, initial, emission.T, np.ones((symbols, 1, states)), transition[None, None]
    )
    starts, tokens = np.arange(steps + 1) * episodes, seen.T.ravel().astype(np.uint32)
    beliefs, _ = filtered(model.chain, starts, tokens)
    for step in range(1, steps):
        posterior = peer.predict_proba(seen[0, :step, None])[-1]
        np.testing.assert_allclose(beliefs[starts[step], :states], posterior @ transition, **SINGLE)

    counts, log_likelihood = model.chain.expect(
        starts, tokens, np.arange(episodes, dtype=np.uint32)
    )
    flat = seen.reshape(-1, 1), [steps] * episodes
    assert log_likelihood == pytest.approx(peer.score(*flat), rel=1e-6)
    peer.fit(*flat)
    updated = LearnedModel.maximising(tokenizer, counts, prior=1e-12)
    np.testing.assert_allclose(updated.initial, peer.startprob_, **SINGLE)
    np.testing.assert_allclose(updated.transition[0, 0], peer.transmat_, **SINGLE)
    np.testing.assert_allclose(updated.emission.T, peer.emissionprob_, **SINGLE)
