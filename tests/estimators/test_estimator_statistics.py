"""Estimates against exact values, and standard errors against the spread of estimates."""

import numpy as np
import polars as pl
import pytest
from plain_estimators import BASELINES
from scipy import stats

import fdvf_fast as ff
from fdvf_fast.model.examples import random_model, random_policy, uniform_policy

pytestmark = pytest.mark.usefixtures("unaudited")

UNBIASED = ["is", "wis", "pdis", "wpdis", "dr", "wdr", "fdvf"]


@pytest.mark.parametrize(("ending", "discount"), [(0.0, 1.0), (0.15, 0.9)])
def test_exact_value_under_hidden_state(ending, discount):
    model = random_model(
        3, 6, 2, hidden_reward=0.7, reward_noise=0.1, terminal_probability=ending, stickiness=0.4
    )
    target, behavior = random_policy(model), random_policy(model, 5, exploration=0.8)
    logs = model.simulate(behavior, 100_000, 6, seed=0)
    truth = model.value(target, 6, discount=discount)
    for estimate in ff.compare(logs, {"t": target}, [*BASELINES, "fdvf"], discount=discount):
        covered = abs(estimate.value - truth) < 3.5 * estimate.stderr
        assert estimate.reliable == (estimate.method in UNBIASED), estimate
        assert covered or not estimate.reliable, estimate
        assert estimate.stderr < 0.02 * truth


def test_exact_value_when_the_observation_is_the_state():
    model = random_model(4, 4, 3, observation_noise=0, reward_noise=0.3)
    target = np.array([random_policy(model, seed) for seed in range(5)])
    logs = model.simulate(uniform_policy(model), 30_000, 5, seed=1)
    for estimate in ff.compare(logs, {"t": target}, [*BASELINES, "fdvf"]):
        assert abs(estimate.value - model.value(target, 5)) < 3.5 * estimate.stderr < 0.4, estimate
        assert estimate.reliable


@pytest.mark.parametrize("steps", [1, 3])
def test_intervals_cover_on_sparse_cells(steps):
    """200 cells and 200 episodes: most cells hold one row or none."""
    model = random_model(50, 50, 4, observation_noise=0, stickiness=0, reward_noise=1)
    target, methods = random_policy(model), ["fqe", "dr", "mis", ff.FDVF(ff.Lags(1, 1))]
    truth, found = model.value(target, steps), []
    for seed in range(100):
        logs = model.simulate(uniform_policy(model), 200, steps, seed=seed)
        estimates = ff.compare(logs, {"t": target}, methods)
        found.append([(e.value, *e.interval) for e in estimates])
    values, lower, upper = np.transpose(found)
    assert np.mean((lower <= truth) & (truth <= upper), 1).min() >= 0.9
    needed = 2 * 1.96 * np.sqrt(np.mean((values - truth) ** 2, 1))
    # A row's residual leaves it out of its cell, which overstates the error of so sparse a table.
    assert np.max(np.mean(upper - lower, 1) / needed) < 1.9


@pytest.mark.parametrize("level", [0.5, 0.95, 0.999])
def test_with_many_episodes_an_interval_is_the_normal_one(level):
    model = random_model(3, 4, 2, reward_noise=1)
    logs, targets = model.simulate(uniform_policy(model), 20_000, 3), {"t": random_policy(model)}
    result = ff.compare(logs, targets, [*BASELINES, "fdvf"], level=level)
    for frame, centre in (result.to_polars(), "value"), (result.differences(), "difference"):
        half = stats.norm.isf((1 - level) / 2) * frame["stderr"]
        np.testing.assert_allclose(frame["upper"] - frame[centre], half, rtol=5e-3)
        np.testing.assert_allclose(frame[centre] - frame["lower"], half, rtol=5e-3)


@pytest.fixture(scope="module")
def comparison():
    model = random_model(3, 4, 2, reward_noise=1, terminal_probability=0.1)
    targets = {str(seed): random_policy(model, seed, exploration=0.7) for seed in range(5)}
    targets["near"] = 0.98 * targets["0"] + 0.01
    logs = model.simulate(uniform_policy(model), 4000, 5, seed=2)
    return logs, targets, ff.compare(logs, targets, [*BASELINES, "fdvf"])


def test_compare_equals_evaluate(comparison):
    logs, targets, together = comparison
    for estimate in together:
        alone = ff.evaluate(logs, targets[estimate.policy], estimate.method)
        assert (estimate.value, estimate.stderr) == pytest.approx(
            (alone.value, alone.stderr), rel=1e-9
        )
        assert estimate.reliable == alone.reliable


def test_differences_are_paired(comparison):
    logs, targets, together = comparison
    alone = {(e.policy, e.method): e for e in together}
    for row in together.differences("0").filter(policy="near").iter_rows(named=True):
        near, base = alone["near", row["method"]], alone["0", row["method"]]
        assert row["difference"] == pytest.approx(near.value - base.value)
        assert 0 < row["stderr"] < 0.1 * base.stderr
    ratio = targets["0"][logs["observation"], logs["action"]] / logs["propensity"].to_numpy()
    episode = logs["episode"].to_numpy()
    weight = (
        logs.with_columns(ratio=ratio)
        .select(pl.col("ratio").cum_prod().over("episode"))
        .to_numpy()[:, 0]
    )
    gaps = np.bincount(episode, (weight - 1) * logs["reward"].to_numpy())
    row = together.differences().filter(policy="0", method="pdis").row(0, named=True)
    assert row["difference"] == pytest.approx(gaps.mean())
    assert row["stderr"] == pytest.approx(gaps.std(ddof=1) / np.sqrt(len(gaps)))
