import json

import numpy as np
import polars as pl
import pytest

import fdvf_fast as ff
from estimates import codes, covers, leader, misses
from fdvf_fast.model.examples import random_model, random_policy, uniform_policy


def setting(episodes=20_000, horizon=20, shape=(4, 8, 3), **knobs):
    model = random_model(*shape, seed=1, **knobs)
    target = random_policy(model, seed=2, exploration=0.2)
    logs = model.simulate(uniform_policy(model), episodes, horizon, seed=3)
    return model, logs, target


def test_a_hidden_state_moves_the_answer_to_beliefs():
    model, logs, target = setting(stickiness=0.85, observation_noise=0.5, hidden_reward=1.0)
    truth, estimate = model.value(target, 20), ff.evaluate(logs, target)
    naive, weighted = (ff.evaluate(logs, target, method) for method in ("fqe", "wdr"))
    assert misses(naive, truth) and "hidden_state" in codes(naive)
    assert (
        estimate.reliable
        and covers(estimate, truth, stderr=0.1)
        and leader(estimate).startswith("beliefs")
    )
    assert estimate.stderr < weighted.stderr / 2
    ladder = estimate.diagnostics.details["ladder"]
    assert sum(rung["weight"] for rung in ladder) == pytest.approx(1)
    assert sum(rung["weight"] * rung["value"] for rung in ladder) == pytest.approx(estimate.value)
    assert {"identified_rank", "weight_second_moment"} <= set(estimate.diagnostics.steps.columns)


def test_a_state_in_plain_view_keeps_fqe():
    model, logs, target = setting(shape=(5, 5, 3), observation_noise=0, reward_noise=0.5)
    estimate = ff.evaluate(logs, target)
    assert leader(estimate) == "fqe" and estimate.reliable
    assert covers(estimate, model.value(target, 20), stderr=0.05)


def test_outcomes_without_chance_keep_the_exact_fqe():
    moves = np.array([np.roll(np.eye(3), shift, 1) for shift in (1, 2)])
    model = ff.POMDP([1, 0, 0], moves, np.eye(3), [[0, 1], [2, 0.5], [3, -1]])
    target = [[0.1, 0.9], [0.8, 0.2], [0.3, 0.7]]
    estimate = ff.evaluate(model.simulate(uniform_policy(model), 5_000, 25), target)
    assert estimate.value == pytest.approx(model.value(target, 25), rel=1e-10)
    assert estimate.diagnostics.ladder["rung"].to_list()[:2] == ["fqe", "wdr"]


def test_the_logging_policy_gets_its_mean_return():
    model, logs, _ = setting(2_000)
    estimate = ff.evaluate(logs, uniform_policy(model))
    assert estimate.reliable and estimate.value == pytest.approx(logs["reward"].sum() / 2_000)


@pytest.mark.parametrize("horizon", [1, 2])
def test_short_trials(horizon):
    model, logs, target = setting(400, horizon, reward_noise=0.3)
    estimate = ff.evaluate(logs, target)
    assert estimate.reliable and covers(estimate, model.value(target, horizon), stderr=0.06)


def test_few_long_episodes_are_pooled():
    model, logs, target = setting(37, 210)
    estimate = ff.evaluate(logs, target)
    assert "steps_pooled" in codes(estimate) and covers(
        estimate, model.value(target, 210), stderr=3
    )


@pytest.mark.parametrize("question", [{"discount": 0.95}, {"horizon": 100}])
def test_pooling_by_choice_sums_over_the_logged_steps_only(question):
    model, logs, target = setting(300, 20, reward_noise=0.3)
    comparison = ff.compare(logs, {"new": target}, **question)
    (estimate,), discount = comparison, question.get("discount", 1)
    new, old = (model.value(p, 20, discount=discount) for p in (target, uniform_policy(model)))
    assert "steps_pooled" in codes(estimate) and covers(estimate, new, stderr=0.4)
    gain = comparison.differences().row(0, named=True)
    assert gain["lower"] < new - old < gain["upper"] < gain["lower"] + 1.2


def test_a_horizon_past_the_log_is_pointed_out_unless_it_is_reached():
    _, logs, target = setting(1000, 8)
    pooled = ff.FDVF(ff.Lags(1, 1), stationary=True)
    assert "horizon_past_log" in codes(ff.evaluate(logs, target, horizon=9))
    assert "horizon_past_log" not in codes(ff.evaluate(logs, target, horizon=8))
    assert "horizon_past_log" not in codes(ff.evaluate(logs, target, pooled, horizon=9))


def test_episodes_that_stop_short_of_the_horizon_are_pooled():
    model, logs, target = setting(1_000, 30)
    cut = ff.Logs(logs, truncated=pl.lit(True))
    comparison = ff.compare(cut, {"new": target}, discount=0.95)
    truth = model.value(target, None, discount=0.95)
    gain = truth - model.value(uniform_policy(model), None, discount=0.95)
    assert covers(next(iter(comparison)), truth, stderr=0.15)
    row = comparison.differences().row(0, named=True)
    assert abs(row["difference"] - gain) <= 3 * row["stderr"] < gain


def test_ended_and_censored_episodes():
    model, logs, target = setting(terminal_probability=0.05, stickiness=0.8)
    limit = pl.col("episode").hash(1) % 38 + 1
    kept = logs.with_columns(cut=pl.len().over("episode") > limit).filter(pl.col("step") < limit)
    estimate = ff.evaluate(ff.Logs(kept, truncated="cut"), target, horizon=20)
    assert estimate.reliable and covers(estimate, model.value(target, 20), stderr=0.1)


def test_a_hundred_thousand_observations():
    model, logs, target = setting(
        30_000, 10, stickiness=0.8, observation_noise=0.3, reward_noise=0.2
    )
    copies = 12_500
    detail = np.random.default_rng(0).integers(copies, size=logs.height)
    logs = logs.with_columns(pl.col("observation").cast(pl.Int64) * copies + detail)
    estimate = ff.evaluate(logs, np.repeat(target, copies, axis=0))
    assert logs["observation"].n_unique() > 90_000
    assert covers(estimate, model.value(target, 10), stderr=0.03)


def test_actions_never_logged_are_never_reliable():
    model, _, target = setting(10)
    behavior = np.tile([0.5, 0.5, 0.0], (model.n_observations, 1))
    assert not ff.evaluate(model.simulate(behavior, 5_000, 10), target).reliable


@pytest.mark.parametrize("episodes", [1, 2, 10])
@pytest.mark.parametrize("horizon", [1, 3, 40])
def test_tiny_logs_are_unreliable_and_do_not_fail(episodes, horizon):
    _, logs, target = setting(episodes, horizon)
    estimate = ff.evaluate(logs, target)
    assert np.isfinite(estimate.value) and not estimate.reliable


@pytest.mark.parametrize(("propensity", "episodes"), [(1e-12, 1), (1e-20, 2_000), (1e-100, 2_000)])
def test_rungs_that_overflow_are_left_out(propensity, episodes):
    _, logs, target = setting(2_000, 10, stickiness=0.85, hidden_reward=1.0)
    wrong = pl.when(pl.col("episode") < episodes).then(propensity).otherwise("propensity")
    estimate = ff.evaluate(logs.with_columns(propensity=wrong), target)
    assert not abs(estimate.value) > 10 and not estimate.reliable


def test_constant_rewards():
    _, logs, target = setting(3_000, 8)
    estimate = ff.evaluate(logs.with_columns(reward=pl.lit(2.0)), target)
    assert estimate.value == pytest.approx(16) and "no_variation" in codes(estimate)


def test_units_and_row_order_do_not_matter():
    _, logs, target = setting(5_000, 12, stickiness=0.8)
    plain = ff.evaluate(logs, target)
    moved = logs.with_columns(pl.col("reward") * 1e6 + 1e9).sample(fraction=1, shuffle=True, seed=0)
    other = ff.evaluate(moved, target)
    assert (other.value - 12e9) / 1e6 == pytest.approx(plain.value, abs=0.05 * plain.stderr)
    assert other.stderr / 1e6 == pytest.approx(plain.stderr, rel=0.05)


def test_compare_gives_what_evaluate_gives():
    model, logs, target = setting(5_000, 12, stickiness=0.8)
    targets = {"a": target, "b": random_policy(model, seed=5), "same": uniform_policy(model)}
    for estimate in ff.compare(logs, targets):
        alone = ff.evaluate(logs, targets[estimate.policy])
        assert (estimate.value, estimate.stderr) == pytest.approx((alone.value, alone.stderr))


def test_the_unstable_recursion_is_flagged_by_fdvf_and_avoided_by_auto(shared):
    cases = json.loads((shared / "cases/accuracy.json").read_text())
    case = next(case for case in cases if "4x4" in case["model"])
    logs = ff.read_pomdp(shared / case["model"]).simulate(case["behavior"], 50_000, 30, seed=0)
    target = np.array(case["target"])
    assert not ff.evaluate(logs, target, "fdvf").reliable
    assert ff.evaluate(logs, target).value == pytest.approx(case["value"], abs=0.15)


def test_a_window_that_misses_the_state_is_flagged():
    # The first action sets the state for good, and only a reward two steps on shows it.
    moves = np.zeros((2, 7, 7))
    moves[0, 0, 1] = moves[1, 0, 2] = 1
    moves[:, [1, 2, 3, 4, 5, 6], [3, 4, 5, 6, 0, 0]] = 1
    paid = np.zeros((7, 2))
    paid[6] = 1
    model = ff.POMDP(np.eye(7)[0], moves, np.full((7, 2), 0.5), state_reward=paid, reward_noise=0.1)
    logs, target = model.simulate(uniform_policy(model), 20_000, 12), [[0.1, 0.9], [0.2, 0.8]]
    short, long = (ff.evaluate(logs, target, ff.FDVF(ff.Lags(4, future))) for future in (1, 4))
    truth = model.value(target, 12)
    assert misses(short, truth) and "window_too_short" in codes(short)
    assert covers(long, truth, stderr=0.02) and long.reliable


@pytest.mark.parametrize("method", ["fdvf", "minimax", "weighted_minimax"])
def test_rewards_booked_as_one_total_at_the_end_are_flagged(method):
    model, logs, target = setting(horizon=25, shape=(4, 6, 3), reward_noise=0.4)
    total = pl.col("reward").sum().over("episode") * (pl.col("step") == 24)
    booked = ff.evaluate(logs.with_columns(reward=total), target, method)
    assert misses(booked, model.value(target, 25)) and "window_too_short" in codes(booked)
    assert ff.evaluate(logs, target, method).reliable


def test_a_logging_policy_with_memory_is_doubted_except_by_importance_sampling():
    random, episodes, steps = np.random.default_rng(0), 5_000, 30
    repeats = random.random((episodes, steps)) < 0.8
    action = (random.integers(2, size=(episodes, 1)) + np.cumsum(~repeats, axis=1)) % 2
    propensity = np.where(np.arange(steps) == 0, 0.5, np.where(repeats, 0.8, 0.2))
    logs = pl.DataFrame(
        {
            "episode": np.repeat(np.arange(episodes), steps),
            "step": np.tile(np.arange(steps), episodes),
            "observation": random.integers(2, size=episodes * steps),
            "action": action.ravel(),
            "reward": (np.cumsum(action, axis=1) + random.normal(size=action.shape)).ravel(),
            "propensity": propensity.ravel(),
        }
    )
    target = [[0.3, 0.7], [0.3, 0.7]]
    assert "logging_memory" in codes(ff.evaluate(logs, target, "fdvf"))
    auto = ff.evaluate(logs, target)
    assert any("may remember" in verdict for verdict in auto.diagnostics.ladder["verdict"])
    assert covers(auto, 0.7 * steps * (steps + 1) / 2, stderr=25)
    assert "logging_memory" not in codes(ff.evaluate(logs, target, "wpdis"))
