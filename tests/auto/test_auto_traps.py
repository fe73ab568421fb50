"""Logs on which a fit would be confidently wrong: thin parts, odd ends and late effects."""

import numpy as np
import polars as pl
import pytest
from worlds import coin_log

import fdvf_fast as ff
from estimates import codes, covers, leader, misses, rungs

col = pl.col
ALWAYS_1 = ff.Policy(action=pl.lit(1))


def long_tail(episodes, steps, rare_share=0.5):
    """One popular observation pays 1 with chance 0.9, and thousands of rare ones with 0.1."""
    rare = col("draw") < rare_share
    return coin_log(episodes, steps).with_columns(
        observation=rare * (1 + col("draw") * 20_000 // rare_share).cast(pl.Int64),
        reward=col("luck") < pl.when(rare).then(0.1).otherwise(0.9),
    )


@pytest.mark.parametrize("rare_share", [0.5, 0.05])
def test_empty_cells_are_flagged_in_the_table_methods_and_avoided_by_auto(rare_share):
    logs, truth = long_tail(40_000, 1, rare_share), 0.9 - 0.8 * rare_share
    auto, *tabled = ff.compare(logs, {"1": ALWAYS_1}, ["auto", "fqe", "dr", "wdr"])
    assert auto.reliable and covers(auto, truth, stderr=0.006)
    assert all(misses(e, truth) and "sparse_cells" in codes(e) for e in tabled)


def test_empty_cells_are_doubted_when_steps_are_pooled():
    estimate = ff.evaluate(long_tail(100, 20), ALWAYS_1)
    pooled = rungs(estimate)["pooled beliefs"]
    assert pooled["value"] > 10 + 3 * pooled["stderr"] and "cells are empty" in pooled["verdict"]
    assert pooled["weight"] < 0.5 and covers(estimate, 10, stderr=1)


def retention(episodes, steps, churn):
    """Action 0 ends the episode with chance `churn`, and action 1 with chance 0.02."""
    ends = col("draw") < pl.when(col("action") == 1).then(0.02).otherwise(churn)
    logs = coin_log(episodes, steps).with_columns(reward=0.5 + col("luck"))
    return logs.filter(ends.shift(fill_value=False).cum_sum().over("episode") == 0)


@pytest.mark.parametrize("method", ["auto", "fdvf", "fqe"])
def test_a_target_that_outlives_the_log_is_flagged(method):
    logs = retention(5000, 100, 0.3)
    assert "outlives_log" in codes(ff.evaluate(logs, ALWAYS_1, method, horizon=100))
    assert "outlives_log" not in codes(ff.evaluate(logs, ALWAYS_1, method, horizon=15))
    assert "outlives_log" not in codes(ff.evaluate(logs, [[0.5, 0.5]], method, horizon=100))


@pytest.mark.parametrize("horizon", [365, None])
def test_pooling_goes_past_the_longest_episode_if_it_ended_by_chance(horizon):
    estimate = ff.evaluate(retention(400, 365, 0.1), ALWAYS_1, horizon=horizon)
    assert "steps_pooled" in codes(estimate) and covers(estimate, 50, stderr=15)
    assert estimate.diagnostics.details["horizon"] == horizon


@pytest.mark.parametrize("mean_outcome", [5, 0])
def test_a_final_outcome_is_not_pooled_away(mean_outcome):
    outcome = (col("step") == 19) * (mean_outcome + 6 * (col("action") - 0.5) + col("luck") - 0.5)
    logs = coin_log(150, 20).with_columns(reward=outcome - 0.1 * col("action"))
    estimate = ff.evaluate(logs, [[0.2, 0.8]])
    assert "steps_pooled" not in codes(estimate) and covers(
        estimate, mean_outcome + 1.8 - 1.6, stderr=0.3
    )
    pooled = ff.evaluate(logs, [[0.2, 0.8]], ff.FDVF(ff.Lags(1, 1), stationary=True))
    assert "not_stationary" in codes(pooled)


def test_a_target_that_cannot_be_pooled_leaves_the_others_as_they_are():
    logs = coin_log(150, 20).with_columns(reward=col("action") + col("luck"))
    changing = ff.Policy(action=col("step") % 2)
    other, steady = ff.compare(logs, {"changing": changing, "steady": ALWAYS_1})
    assert "steps_pooled" not in codes(other) and covers(other, 20, stderr=0.3)
    assert "steps_pooled" in codes(steady) and steady.value == ff.evaluate(logs, ALWAYS_1).value


def test_a_rule_is_distrusted_only_if_it_really_sees_more():
    logs = coin_log(4000, 3).with_columns(reward=col("action") + col("luck"), stored=0.7)
    sticky = 0.2 + 0.6 * col("action").shift().fill_null(0)
    remembering, stored = (
        ff.Policy(probabilities={1: chance, 0: 1 - chance})
        for chance in (sticky, col("stored") - 0.1 * col("step"))
    )
    auto, fdvf = ff.compare(logs, {"rule": remembering}, ["auto", "fdvf"])
    assert auto.reliable and covers(auto, 1.5 + 0.2 + 0.32 + 0.392, stderr=0.04)
    assert auto.diagnostics.details["leading_rung"] == "wdr"
    assert "target_sees_more" in codes(fdvf)
    assert ff.evaluate(logs, stored, "fdvf").reliable


def test_one_longer_episode_does_not_lift_the_end_of_all_the_others():
    logs = coin_log(301, 31).with_columns(reward=col("action") + col("luck"))
    logs = logs.filter((col("step") < 30) | (col("episode") == 0))
    gain = ff.compare(logs, {"rarely": [[0.7, 0.3]]}, discount=0.95).differences()
    assert -4 < gain["lower"].item() < -0.2 * (1 - 0.95**30) / 0.05 < gain["upper"].item() < -2.5


@pytest.mark.parametrize(
    ("episodes", "reward", "truth", "width"),
    [
        (300, col("action").shift(5, fill_value=0).over("episode") + col("luck"), 37.5, 16),
        (
            1000,
            (col("step") == 29) & (col("luck") < col("action").mean().over("episode")),
            0.9,
            0.8,
        ),
    ],
    ids=["delayed, pooled", "total dose, by step"],
)
def test_late_effects_are_covered(episodes, reward, truth, width):
    logs = coin_log(episodes, 30).with_columns(reward=reward)
    lower, upper = ff.evaluate(logs, [[0.1, 0.9]]).interval
    assert lower < truth < upper < lower + width


def test_the_probe_passes_immediate_effects_and_flags_large_late_ones():
    logs = coin_log(400, 30).with_columns(reward=col("action") + col("luck"))
    assert ff.evaluate(logs, [[0.1, 0.9]]).reliable
    late = logs.with_columns(col("reward").shift(8, fill_value=0).over("episode"))
    estimate = ff.evaluate(late, [[0.1, 0.9]])
    assert estimate.diagnostics.details["probe_z"] < -3 and covers(estimate, 22 * 1.4, stderr=6)
    assert "delayed_effects" in codes(ff.evaluate(late, [[0.1, 0.9]], "fdvf"))


def test_a_model_that_is_wrong_near_the_logging_policy_gives_way_to_one_that_is_not():
    # Listening hints at the state, and opening a door resets it. The target ignores the hints.
    moves = [np.eye(2), np.full((2, 2), 0.5), np.full((2, 2), 0.5)]
    hints, paid = [[0.85, 0.15], [0.15, 0.85]], [[-1, -100, 10], [-1, 10, -100]]
    model = ff.POMDP([0.5, 0.5], moves, hints, state_reward=paid)
    logs = model.simulate([[0.1, 0.1, 0.8], [0.8, 0.1, 0.1]], 30_000, 20, seed=0)
    estimate = ff.evaluate(logs, [[0.7, 0.15, 0.15]] * 2)
    assert leader(estimate).startswith("beliefs") and estimate.reliable
    assert covers(estimate, model.value([[0.7, 0.15, 0.15]] * 2, 20), stderr=5)
