import numpy as np
import polars as pl
import pytest

import fdvf_fast as ff
from estimates import codes
from fdvf_fast.hidden_states import sizing
from fdvf_fast.hidden_states.filtering import Filter
from fdvf_fast.methods import fitted_model
from fdvf_fast.model.examples import random_model, random_policy, uniform_policy

HORIZON = 10


def setting(episodes=20_000, **knobs):
    model = random_model(4, 8, 3, seed=1, **knobs)
    target = random_policy(model, seed=2)
    logs = model.simulate(uniform_policy(model), episodes, HORIZON, seed=3)
    return model, logs, target


@pytest.mark.parametrize(
    ("knobs", "states"),
    [
        ({}, [4]),
        ({"terminal_probability": 0.1}, [4]),
        # Rewards that vary with both the state and the observation can take extra states.
        ({"hidden_reward": 1.0, "reward_noise": 0.5}, [4, 8]),
    ],
)
def test_model_finds_the_states_and_the_value(knobs, states):
    model, logs, target = setting(**knobs)
    estimate = ff.evaluate(logs, target, "model", discount=0.9)
    assert estimate.diagnostics.details["states"] in states
    assert estimate.value == pytest.approx(model.value(target, HORIZON, discount=0.9), rel=0.015)
    assert np.isnan(estimate.stderr) and not estimate.reliable
    assert codes(estimate) == {"no_standard_error"}


def test_running_out_of_cycles_is_not_called_convergence(monkeypatch):
    monkeypatch.setattr(fitted_model, "CYCLES", (1, 1))
    _, logs, target = setting(2_000)
    estimate = ff.evaluate(logs, target, "model")
    assert "not_converged" in codes(estimate)
    assert estimate.diagnostics.details["converged"] is False


@pytest.mark.parametrize("method", [ff.FDVF, ff.Minimax, ff.WeightedMinimax])
@pytest.mark.parametrize("source", ["true", "wrong", "fitted"])
def test_beliefs_find_the_value_whatever_made_them(method, source):
    model, logs, target = setting(observation_noise=0.3, stickiness=0.7)
    wrong = random_model(4, 8, 3, seed=9, observation_noise=0.6, stickiness=0.4)
    features = ff.Beliefs({"true": model, "wrong": wrong, "fitted": None}[source])
    truth, estimate = model.value(target, HORIZON), ff.evaluate(logs, target, method(features))
    assert abs(wrong.value(target, HORIZON) - truth) > 0.15
    assert estimate.value == pytest.approx(truth, abs=0.06)


def test_beliefs_of_a_model_with_terminal_states():
    model, logs, target = setting(terminal_probability=0.15, hidden_reward=0.5)
    estimate = ff.evaluate(logs, target, ff.FDVF(ff.Beliefs(model)))
    assert abs(estimate.value - model.value(target, HORIZON)) < 3 * estimate.stderr < 0.15


def test_a_label_that_the_model_lacks_is_named():
    _, logs, target = setting(500)
    with pytest.raises(ff.InputError, match="observation 5"):
        ff.evaluate(logs, target, ff.FDVF(ff.Beliefs(random_model(4, 5, 3))))
    with pytest.raises(ff.InputError, match="POMDP"):
        ff.Beliefs("hallway.POMDP")


def test_model_refuses_a_target_that_reads_other_columns():
    _, logs, _ = setting(500)
    target = ff.Policy(logged_probability=pl.col("propensity"))
    with pytest.raises(ff.InputError, match="table"):
        ff.evaluate(logs, target, "model")


def models_of(monkeypatch, logs, target, **options):
    """The filters behind `Beliefs()`, one for each metric, and the estimates."""
    filters, design = {}, Filter.design

    def watched(features, study, *args):
        filters[study.scope.metric] = features
        return design(features, study, *args)

    monkeypatch.setattr(Filter, "design", watched)
    monkeypatch.setattr(ff.FDVF, "needs_audit", False)
    return filters, list(ff.compare(logs, {"new": target}, ff.FDVF(ff.Beliefs()), **options))


@pytest.mark.parametrize(
    ("reward", "is_left_out"),
    [
        (pl.col("observation").shift(-1).fill_null(0), True),
        (pl.col("reward").sum() * (pl.col("step") == HORIZON - 1), True),
        (pl.col("reward"), False),
    ],
)
def test_a_reward_that_the_next_row_explains_is_left_out(monkeypatch, reward, is_left_out):
    _, logs, target = setting(2_000, hidden_reward=1.0, observation_noise=0.7)
    filters, _ = models_of(monkeypatch, logs.with_columns(reward=reward.over("episode")), target)
    assert (filters[0].tokenizer.bins == 1) == is_left_out


def test_a_metric_borrows_the_first_ones_model_unless_that_shows_a_bias(monkeypatch):
    monkeypatch.setattr(sizing, "AMPLE_ROWS", 0)
    _, logs, target = setting(3_000, reward_noise=0.5)
    metrics = {"paid": "reward", "lost": -pl.col("reward")}
    filters, (paid, lost) = models_of(monkeypatch, logs, target, rewards=metrics)
    assert filters[1].chain is filters[0].chain
    assert lost.value == pytest.approx(-paid.value, rel=1e-9)

    # Only the reward shows the state, so a model of the actions' costs cannot serve it.
    model, logs, target = setting(10_000, hidden_reward=1.0, observation_noise=1.0, stickiness=0.5)
    metrics = {"cost": pl.col("action") * 1.0, "paid": "reward"}
    filters, (_, paid) = models_of(monkeypatch, logs, target, rewards=metrics)
    assert filters[1].chain is not filters[0].chain
    assert abs(paid.value - model.value(target, HORIZON)) < 3 * paid.stderr
