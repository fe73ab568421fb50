"""For each part of the ladder, a log on which the answer is worse without it."""

import numpy as np
import polars as pl
from worlds import coin_log, maze, steered

import fdvf_fast as ff
from estimates import covers, rungs
from fdvf_fast.model.examples import random_model

col = pl.col


def belief_rung(estimate):
    """Its number of states, and its row."""
    name = next(name for name in rungs(estimate) if name.startswith("beliefs"))
    return int(name.split()[1]), rungs(estimate)[name]


def test_lags_are_fitted_where_the_beliefs_explode():
    logs, target, truth = steered(maze(61, 6, 2, 2, slip=0.3, blur=0.2), 4000, 30, exploration=0)
    estimate = ff.evaluate(logs, target)
    assert "exploded" in belief_rung(estimate)[1]["verdict"]
    assert any(name.startswith("lags") for name in rungs(estimate)) and estimate.reliable
    assert covers(estimate, truth, stderr=0.6)


def test_the_model_grows_while_a_bias_shows():
    logs, target, truth = steered(maze(1, 16, 4, 2, slip=0.1), 12_000, 12)
    estimate = ff.evaluate(logs, target)
    assert belief_rung(estimate)[0] == 16 and estimate.reliable
    assert covers(estimate, truth, stderr=0.03)
    assert not any(name.startswith("lags") for name in rungs(estimate))


def test_the_model_does_not_grow_to_describe_what_no_value_depends_on():
    """The observation has a cycle of its own, which only a larger model could follow."""
    clock = (col("step") + col("episode")) % 13
    logs = coin_log(12_000, 13).with_columns(observation=clock, reward=col("action") + col("luck"))
    estimate = ff.evaluate(logs, [[0.1, 0.9]] * 13)
    assert belief_rung(estimate)[0] == 8 and covers(estimate, 13 * 1.4, stderr=0.03)


def test_beliefs_that_the_log_has_outgrown_are_doubted():
    logs, target, truth = steered(maze(2, 16, 4, 3, slip=0.3), 3000, 12)
    estimate = ff.evaluate(logs, target)
    _, beliefs = belief_rung(estimate)
    assert abs(beliefs["value"] - truth) > 3 * beliefs["stderr"]
    assert "more states" in beliefs["verdict"]
    assert beliefs["weight"] < 0.2 and covers(estimate, truth, stderr=0.3)


def test_beliefs_whose_residuals_earlier_actions_predict_are_doubted():
    """The last action only raises rewards that are in the top bin anyway, so no model sees it."""
    prize = 5 * (col("luck") > 0.8) * col("action").shift(fill_value=0).over("episode")
    logs, truth = coin_log(3000, 12).with_columns(reward=col("luck") + prize), 6 + 0.9 * 11
    estimate = ff.evaluate(logs, [[0.1, 0.9]])
    _, beliefs = belief_rung(estimate)
    assert abs(beliefs["value"] - truth) > 3 * beliefs["stderr"]
    assert "predict its residuals" in beliefs["verdict"]
    assert beliefs["weight"] < 0.2 and covers(estimate, truth, stderr=1)


def test_intervals_cover_and_are_not_much_wider_than_they_must_be():
    model = random_model(3, 3, 2, seed=1, reward_noise=0.3, stickiness=0.8, hidden_reward=1.0)
    found = []
    for seed in range(20):
        logs, target, truth = steered(model, 1500, 10, seed=seed)
        estimate = ff.evaluate(logs, target)
        found.append(np.subtract([estimate.value, *estimate.interval], truth))
    error, lower, upper = np.transpose(found)
    assert np.mean((lower <= 0) & (upper >= 0)) >= 0.9
    # The allowance for bias makes them about half as wide again.
    assert np.mean(upper - lower) < 2 * (2 * 1.96 * np.sqrt(np.mean(error**2)))
