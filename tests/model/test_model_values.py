"""Exact values and simulated logs, against dense NumPy."""

import importlib.util
import json
import os
import pickle
import subprocess
import sys
from pathlib import Path

import numpy as np
import polars as pl
import pytest
import scipy.sparse
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose

import fdvf_fast as ff
from fdvf_fast.model import pomdp
from fdvf_fast.model.examples import random_model, random_policy, uniform_policy
from fdvf_fast.model.pomdp import tables_of
from model_rewards import mean_reward

HORIZON = 4


@st.composite
def models(draw):
    """A model, its dense tables by step with the reward as [H, S, O, A, S'], and a policy."""
    random = np.random.default_rng(draw(st.integers(0, 2**32)))
    states, observations, actions = (draw(st.integers(1, 4)) for _ in range(3))

    def table(*shape, distribution=False):
        values = random.normal(size=(draw(st.sampled_from([1, HORIZON])), *shape))
        if distribution:
            values = (values - values.max(axis=-1, keepdims=True) + 1.5).clip(0)
            values /= values.sum(axis=-1, keepdims=True)
        return values

    terminal = np.arange(states) >= draw(st.integers(1, states))
    initial = ~terminal / (~terminal).sum()
    transition = table(actions, states, states, distribution=True)
    emission = table(states, observations, distribution=True)
    terms = {
        "reward": table(observations, actions),
        "state_reward": table(states, actions),
        "emission_reward": table(states, observations, actions),
        "transition_reward": table(actions, states, states),
    }
    reward = (
        terms["reward"][:, None, :, :, None]
        + terms["state_reward"][:, :, None, :, None]
        + terms["emission_reward"][..., None]
        + terms["transition_reward"].transpose(0, 2, 1, 3)[:, :, None]
    )
    dynamics = transition, emission
    if draw(st.booleans()):
        sparse = scipy.sparse.coo_array
        dynamics = [[*map(sparse, step)] for step in transition], [*map(sparse, emission)]
        terms["transition_reward"] = [[*map(sparse, step)] for step in terms["transition_reward"]]
    model = ff.POMDP(initial, *dynamics, terminal=terminal, steps=HORIZON, **terms)
    policy = table(observations, actions, distribution=True)
    stacks = (transition, emission, policy, reward)
    return model, initial, terminal, *(np.broadcast_to(t, (HORIZON, *t.shape[1:])) for t in stacks)


def joints(initial, terminal, transition, emission, policy):
    """P(s, o, a, s') at each step."""
    for tables in zip(emission, policy, transition, strict=True):
        joint = np.einsum("s,so,oa,ast->soat", initial, *tables)
        initial = joint.sum(axis=(0, 1, 2)) * ~terminal
        yield joint


@given(models(), st.sampled_from([1.0, 0.7]))
def test_value_matches_dense_propagation(case, discount):
    model, *tables, reward = case
    means = (np.array(list(joints(*tables))) * reward).sum(axis=(1, 2, 3, 4))
    expected = means @ discount ** np.arange(HORIZON)
    assert model.value(tables[-1], HORIZON, discount=discount) == pytest.approx(expected, abs=1e-12)
    live = ~tables[1]
    mean = np.einsum("ast,soat->soa", tables[2][2], reward[2])
    assert_allclose(mean_reward(tables_of(model), 2)[live], mean[live], atol=1e-12)


@given(models())
def test_simulated_rows_have_the_models_frequencies_rewards_and_propensities(case):
    model, *tables, reward = case
    policy, episodes = tables[-1], 4000
    log = model.simulate(policy, episodes=episodes, horizon=HORIZON, seed=3, states=True)
    expected = np.array(list(joints(*tables))).sum(axis=-1)
    found = np.zeros_like(expected)
    places = tuple(log[name].to_numpy() for name in ("step", "state", "observation", "action"))
    np.add.at(found, places, 1)
    assert not found[expected == 0].any()
    assert (np.abs(found - episodes * expected) <= 5 * np.sqrt(episodes * expected) + 2).all()
    assert_allclose(log["propensity"], policy[places[0], places[2], places[3]])
    goes_on = np.flatnonzero(np.diff(places[0]) == 1)
    moves = *(place[goes_on] for place in places), places[1][goes_on + 1]
    assert_allclose(log["reward"].to_numpy()[goes_on], reward[moves], atol=1e-12)
    assert log["episode"].is_sorted() and log["episode"].n_unique() == episodes
    assert log.select((pl.col("step") == pl.int_range(pl.len()).over("episode")).all()).item()


def test_an_episode_depends_only_on_the_seed_and_its_number(monkeypatch):
    model = random_model(terminal_probability=0.2, reward_noise=1.0)
    policy = random_policy(model)
    log = model.simulate(policy, episodes=20_000, horizon=30, seed=5)
    assert log.columns == ["episode", "step", "observation", "action", "reward", "propensity"]
    assert not log.head(50).equals(model.simulate(policy, 100, 30, seed=6).head(50))
    monkeypatch.setattr(pomdp, "BATCH_ROWS", 1000)
    fewer = pickle.loads(pickle.dumps(model)).simulate(policy, episodes=5000, horizon=30, seed=5)
    assert fewer.equals(log.filter(pl.col("episode") < 5000))


def test_threads_never_change_a_log():
    script = (
        "from fdvf_fast.model.examples import *; m = random_model(terminal_probability=0.1);"
        "print(hash(tuple(m.simulate(uniform_policy(m), 20000, 20)['reward'])))"
    )
    outputs = {
        subprocess.check_output([sys.executable, "-c", script], env=os.environ | threads)
        for threads in ({"RAYON_NUM_THREADS": "1"}, {"RAYON_NUM_THREADS": "5"})
    }
    assert len(outputs) == 1


def test_reward_noise_is_gaussian_and_leaves_the_value():
    model = ff.POMDP([1], [[[1]]], [[1]], [[2.0]], reward_noise=0.5)
    reward = model.simulate([[1]], episodes=1000, horizon=100)["reward"]
    moments = reward.mean(), reward.std(), reward.kurtosis() / 10
    assert moments == pytest.approx((2, 0.5, 0), abs=0.01)
    assert model.value([[1]], 3) == 6


def test_a_value_without_a_horizon():
    ending, endless = random_model(terminal_probability=0.2, hidden_reward=0.5), random_model()
    policy = random_policy(ending)
    assert ending.value(policy, None) == pytest.approx(ending.value(policy, 300), rel=1e-12)
    expected = endless.value(policy, 300, discount=0.9)
    assert endless.value(policy, None, discount=0.9) == pytest.approx(expected, rel=1e-12)
    with pytest.raises(ff.InputError, match="never end"):
        endless.value(policy, None)


def test_every_form_of_a_policy_gives_the_same_value(tmp_path):
    model = random_model(3, 4, 2)
    by_step = np.array([random_policy(model, seed) for seed in range(3)])
    step, observation, action = np.indices(by_step.shape).reshape(3, -1)
    frame = pl.DataFrame(
        {"step": step, "observation": observation, "action": action, "probability": by_step.ravel()}
    )
    frame.write_csv(tmp_path / "policy.csv")
    parity = (pl.col("observation") + pl.col("step")) % 2
    alternating = np.eye(2)[np.add.outer(np.arange(3), np.arange(4)) % 2]
    for array, forms in [
        (by_step, [ff.Policy(by_step), frame, tmp_path / "policy.csv"]),
        (by_step[0], [frame.filter(step=0).drop("step").reverse()]),
        ([[0.2, 0.8]] * 4, [pl.DataFrame({"action": [1, 0], "probability": [0.8, 0.2]})]),
        (
            alternating,
            [
                ff.Policy(action=parity),
                ff.Policy(probabilities={1: parity, 0: 1 - parity}),
                ff.Policy(logged_probability=pl.col("action") == parity),
            ],
        ),
    ]:
        for form in forms:
            assert model.value(form, 3) == pytest.approx(model.value(array, 3), rel=1e-12)
    assert model.simulate(frame, 50, 3).equals(model.simulate(by_step, 50, 3))
    assert ff.coverage(model, frame, frame, 3).to_polars()["belief_linf"].to_list() == [1] * 3


def test_a_policy_may_leave_out_only_the_observations_that_it_never_meets():
    model = ff.POMDP([1, 0], [np.eye(2), np.eye(2)[::-1]], np.eye(2), [[1, 2], [3, 4]])
    assert model.value([[1, 0], [0, 0]], 5) == 5
    assert model.value([[0, 1], [0, 0]], 1) == 2
    with pytest.raises(
        ff.InputError, match="no action for observation 1, which can occur at step 1"
    ):
        model.simulate([[0, 1], [0, 0]], 1, 2)


GOOD = {
    "initial": [0.5, 0.5],
    "transition": [np.eye(2)] * 4,
    "emission": np.full((2, 3), 1 / 3),
    "reward": np.ones((3, 4)),
}


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        ({"initial": [0.5, 0.4]}, "initial sums to 0.9"),
        ({"initial": [1.5, -0.5]}, r"initial\[1\] is -0.5"),
        ({"initial": []}, "initial must have the shape"),
        ({"initial": ["a", "b"]}, "array of real numbers"),
        ({"transition": [[[1, 0], [0.5, 0.6]]] * 4}, "action 0 in state 1 sums to 1.1"),
        ({"transition": [[[1, 0], [1.5, -0.5]]] * 4}, "negative probability -0.5"),
        ({"transition": np.eye(2)}, r"\[A, S, S\]"),
        ({"transition": None}, "transition"),
        ({"transition": scipy.sparse.eye_array(2)}, "matrix per action"),
        ({"transition": [scipy.sparse.eye_array(3)] * 4}, r"shape \[2, 2\]"),
        ({"emission": np.full((3, 2), 0.5)}, "emission must have the shape"),
        ({"emission": [[np.nan, 0, 1], [1, 0, 0]]}, r"emission\[0, 0\] is nan"),
        ({"reward": np.ones((2, 4))}, "state_reward="),
        ({"reward": np.ones((2, 3, 4))}, r"could be \[H, O, A\] or \[S, O, A\]"),
        ({"reward": np.ones((5, 3, 4)), "state_reward": np.ones((6, 2, 4))}, "must agree"),
        ({"reward": None}, "needs reward="),
        ({"transition_reward": np.ones((2, 4, 2))}, "transition_reward must have the shape"),
        ({"terminal": [2]}, "terminal must list states"),
        ({"terminal": [1]}, "state 1 is terminal"),
        ({"reward_noise": -1}, "reward_noise is -1"),
    ],
)
def test_bad_models_are_refused(change, cause):
    with pytest.raises(ff.InputError, match=cause):
        ff.POMDP(**GOOD | change)


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        ({"behavior": np.full((4, 4), 0.25)}, "O = 3 and A = 4"),
        ({"behavior": np.full((3, 4), 0.3)}, "sum to 1.2"),
        ({"behavior": np.full((2, 3, 4), 0.25)}, "describes 2 steps"),
        ({"behavior": pl.DataFrame({"action": [4], "probability": [1]})}, "action 4"),
        ({"behavior": ff.Policy(action=pl.col("age"))}, "reads .'age'."),
        ({"behavior": ff.Policy(logged_probability=pl.lit(0.5))}, "sum to 2"),
        ({"episodes": 0}, "episodes is 0"),
        ({"episodes": 10**9}, "above the limit"),
        ({"horizon": 2.5}, "whole number"),
        ({"horizon": 6}, "model describes 5 steps"),
        ({"seed": -1}, "seed is -1"),
    ],
)
def test_bad_requests_are_refused(change, cause):
    model = ff.POMDP(**GOOD | {"reward": np.ones((5, 3, 4))})
    with pytest.raises(ff.InputError, match=cause):
        model.simulate(**{"behavior": uniform_policy(model), "episodes": 1, "horizon": 3} | change)


def test_the_accuracy_cases(shared):
    for case in json.loads((shared / "cases" / "accuracy.json").read_text()):
        model = ff.read_pomdp(shared / case["model"])
        values = [model.value(case[policy], case["horizon"]) for policy in ("target", "behavior")]
        assert_allclose(values, [case["value"], case["behavior_value"]], rtol=1e-9)


def test_icu_sepsis(shared):
    script = Path(__file__).resolve().parents[2] / "examples" / "icu_sepsis.py"
    specification = importlib.util.spec_from_file_location("icu_sepsis", script)
    icu_sepsis = importlib.util.module_from_spec(specification)
    specification.loader.exec_module(icu_sepsis)
    for sofa in (True, False):
        sepsis = icu_sepsis.load(shared / "data" / "icu-sepsis", sofa=sofa)
        assert sepsis.model.value(sepsis.uniform, None) == pytest.approx(0.780071, abs=1e-6)
        assert not sepsis.half_and_half[sepsis.expert == 0].any()
    values = [sepsis.model.value(policy, None) for policy in (sepsis.expert, sepsis.optimal)]
    assert values == pytest.approx([0.781845, 0.875142], abs=1e-6)
    log = sepsis.model.simulate(sepsis.expert, episodes=50_000, horizon=icu_sepsis.HORIZON)
    assert set(log["reward"]) == {0, 1}
    assert log["reward"].sum() / 50_000 == pytest.approx(0.781845, abs=0.007)
