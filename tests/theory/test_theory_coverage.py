"""Coverage against reference values, by sampling, and where matrices are singular."""

import json
import os
import signal
import subprocess
import sys

import numpy as np
import polars as pl
import pytest
from numpy.testing import assert_allclose
from theory_twin import random_case

import fdvf_fast as ff
from fdvf_fast.model.examples import random_model, random_policy, uniform_policy
from fdvf_fast.theory.residuals import ClassCoverage

MOMENTS = {
    "sigma_belief": "belief",
    "sigma_outcome": "outcome",
    "sigma_outcome_reward": "outcome_reward",
}


@pytest.fixture(params=range(3))
def reference(shared, request):
    case = json.loads((shared / "cases" / "theory.json").read_text())[request.param]
    model = ff.POMDP(*(case[name] for name in ("initial", "transition", "emission", "reward")))
    for step in case["steps"]:
        step |= {f"max_abs_{name}": value for name, value in step.pop("max_abs_fdvf").items()}
    return case, (model, case["behavior"], case["target"], case["horizon"])


def test_every_reference_figure(reference):
    case, arguments = reference
    assert arguments[0].value(*arguments[2:]) == pytest.approx(case["value"], rel=1e-12)
    table, moments = (
        ff.coverage(*arguments).to_polars(),
        ff.theory.Problem(*arguments).second_moments(),
    )
    assert {*table["belief_method"], *table["outcome_method"]} == {"exact"}
    for step, figures in enumerate(case["steps"]):
        for name, expected in figures.items():
            found = getattr(moments, MOMENTS[name]) if name in MOMENTS else table[name]
            assert_allclose(found[step], expected, rtol=1e-8, atol=1e-12, err_msg=name)


def check_within_errors(sampled, exact, errors=4.5):
    both = sampled.figures.with_columns(exact=exact.figures["value"])
    estimates = both.filter(pl.col("stderr").is_not_null())
    assert (estimates["stderr"] > 0).any()
    miss = (pl.col("value") - pl.col("exact")).abs() - errors * pl.col("stderr")
    assert estimates.filter(pl.col("value") != pl.col("exact"), miss > 1e-9).is_empty()
    assert both["value"].is_infinite().equals(both["exact"].is_infinite(), check_names=False)


def test_monte_carlo_agrees_with_the_reference_within_its_error(reference):
    _, arguments = reference
    check_within_errors(ff.coverage(*arguments, method="monte_carlo"), ff.coverage(*arguments))


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"hidden": True, "shift": 4.0},
        {"ends": True, "discount": 0.8},
        {"varying": True, "zeros": 0.4},
    ],
)
def test_monte_carlo_agrees_with_enumeration(options):
    case = random_case(5, 2, 4, horizon=5, **options)
    sampled, exact = case.problem(method="monte_carlo", samples=40_000), case.problem()
    results = sampled.coverage(), exact.coverage()
    check_within_errors(*results)
    moments = sampled.second_moments(), exact.second_moments()
    for name in MOMENTS.values():
        found, expected = (getattr(each, name) for each in moments)
        stderr = getattr(moments[0], f"{name}_stderr")
        assert (np.abs(found - expected) <= 4.5 * stderr + 1e-12).all()
    for name in ("max_abs_pseudo_inverse", "max_abs_importance"):
        found, expected = (result.to_polars()[name] for result in results)
        assert (found <= expected * (1 + 1e-6)).all()
        assert found[-1] == pytest.approx(expected[-1])


def test_standard_errors_match_the_spread_over_seeds():
    model = random_model(3, 6, 2, seed=1)
    arguments = model, uniform_policy(model), random_policy(model, 1), 6
    runs = [ff.coverage(*arguments, method="monte_carlo", samples=1500, seed=s) for s in range(40)]
    figures = pl.concat(run.figures for run in runs).filter(
        pl.col("step") == 3, pl.col("stderr") > 0
    )
    ratios = figures.group_by("figure").agg(pl.col("value").std() / pl.col("stderr").mean())
    assert ratios.height == 7
    assert ratios["value"].is_between(0.55, 1.3).all(), ratios


def test_auto_lists_the_cheap_steps_and_says_so():
    model = random_model(3, 6, 2)
    result = ff.coverage(model, uniform_policy(model), random_policy(model), 40, samples=500)
    table = result.to_polars()
    assert table["step"].to_list() == list(range(40))
    assert table["belief_method"].rle().struct["value"].to_list() == ["exact", "monte_carlo"]
    assert table["outcome_method"].rle().struct["value"].to_list() == ["monte_carlo", "exact"]
    sampled = table["outcome_method"] == "monte_carlo"
    assert (table["outcome_regularity_is_lower_bound"] == sampled).all()
    assert ((table["outcome_l2_stderr"] > 0) == sampled).all()
    assert set(result.figures.filter(figure="latent_ratio")["method"]) == {"exact"}
    assert "≥" in repr(result) and "±" in repr(result)


def test_a_long_horizon_stays_finite():
    model = random_model(3, 6, 2)
    policies = uniform_policy(model), random_policy(model)
    # A path's probability is about 12⁻ᴴ, which underflows from 300 steps on.
    table = ff.coverage(model, *policies, 600, method="monte_carlo", samples=100).to_polars()
    assert not table.select(pl.col(pl.Float64).is_nan().any()).to_numpy().any()
    assert table["belief_linf"].max() < 20 and table["outcome_linf"].max() < 2


def test_states_that_no_move_enters_are_still_sampled_at_every_step():
    transition = np.array([[[0, 0.5, 0.5], [0, 0.9, 0.1], [0, 0.2, 0.8]]])
    model = ff.POMDP([1, 0, 0], transition, np.eye(3), np.ones((3, 1)))
    policy = np.ones((3, 1))
    problem = ff.theory.Problem(model, policy, policy, 12, method="monte_carlo", samples=3000)
    assert_allclose(problem.second_moments().outcome, np.tile(np.eye(3), (12, 1, 1)), atol=0.1)


def test_a_reward_that_the_future_cannot_tell_is_uncovered():
    transition = np.full((2, 2, 2), 0.5)
    model = ff.POMDP([0.5, 0.5], transition, np.ones((2, 1)), state_reward=[[1, 3], [1, 0]])
    problem = ff.theory.Problem(model, [[0.5, 0.5]], [[0.0, 1.0]], 1)
    row = problem.coverage().to_polars().row(0, named=True)
    assert row["outcome_l2"] == row["outcome_linf"] == row["max_abs_weighted"] == np.inf
    assert row["outcome_uncovered"] == pytest.approx(np.hypot(1.5, 1.5))
    with pytest.raises(ff.InputError, match="no weighted FDVF exists at step 0"):
        problem.fdvf("weighted")
    assert_allclose(problem.fdvf("weighted", nearest=True).coefficients, [[1.5, 1.5]])


def test_a_state_that_only_the_target_reaches_is_uncovered():
    model = ff.POMDP([1, 0], [[[1, 0], [1, 0]], [[0, 1], [0, 1]]], np.eye(2), np.ones((2, 2)))
    problem = ff.theory.Problem(model, [[1, 0], [1, 0]], [[0.7, 0.3], [1, 0]], 2)
    row = problem.coverage().to_polars().row(1, named=True)
    assert row["belief_l2"] == row["belief_linf"] == row["latent_ratio"] == np.inf
    assert row["action_ratio"] == row["max_abs_importance"] == np.inf
    assert row["belief_uncovered"] == pytest.approx(0.3)
    with pytest.raises(ff.InputError, match="no effective weight exists at step 1"):
        problem.weights()
    with pytest.raises(ff.InputError, match="never takes"):
        problem.fdvf("importance")


def test_a_shift_repairs_rewards_near_zero():
    model = ff.POMDP([1.0], np.ones((2, 1, 1)), [[1.0]], [[-1.0, 1.0]])
    arguments = model, [[0.5, 0.5]], [[0.0, 1.0]], 1
    assert ff.coverage(*arguments).to_polars()["outcome_linf"][0] == np.inf
    assert ff.coverage(*arguments, reward_shift=2).to_polars()["outcome_linf"][0] == 1.5


def test_steps_that_no_episode_reaches():
    model = ff.POMDP([1, 0], [[[0, 1], [0, 0]]], [[1], [0]], [[2.0]], terminal=[1])
    for method in ("exact", "monte_carlo"):
        table = ff.coverage(model, [[1]], [[1]], 3, method=method).to_polars()
        assert_allclose(table["belief_l2"], [1, 0, 0])
        assert_allclose(table["outcome_l2"], [4, 4, 4])


@pytest.mark.parametrize("name", ["tiger.95", "4x3.95", "shuttle.95", "paint.95"])
def test_public_models_are_covered_on_policy(shared, name):
    model = ff.read_pomdp(shared / "data" / "pomdp" / "pomdp-org" / f"{name}.POMDP")
    policy = random_policy(model)
    table = ff.coverage(model, policy, policy, 30, samples=500).to_polars()
    for figure in ("belief_l2", "belief_linf", "outcome_linf", "latent_ratio"):
        assert_allclose(table[figure], 1, rtol=1e-9)


def test_rates_follow_the_theorems():
    problem = random_case(2).problem()
    result = problem.coverage()
    worst = result.to_polars().max().row(0, named=True)
    of_class = ClassCoverage(np.array([1.0, 3.0]), np.array([2.0, 1.0]), 1.0)
    rates = ff.theory.error_rates(
        result,
        episodes=400,
        functions=10,
        critics=5,
        class_coverage=of_class,
        function_range=4,
        critic_range=2,
        approximation_error=0.5,
    )
    noise = np.sqrt(worst["action_ratio"] * np.log(50 / 0.05) / 400)
    common = 9 * (worst["outcome_linf"] + 1) * noise
    expected = [90 * noise, common * worst["belief_l2"] ** 0.5, common * worst["belief_linf"] + 0.5]
    assert rates["theorem"].to_list() == [2, 9, 10]
    assert_allclose(rates["rate"], expected)
    assert rates["note"].str.contains("up to an unstated constant").all()


INTERRUPTED = """
import fdvf_fast as ff
from fdvf_fast.model.examples import random_model, uniform_policy
from fdvf_fast.theory import sources

model = random_model(4, 4, 2)
policy = uniform_policy(model)
in_order = sources.ordered_map
sources.ordered_map = lambda *work: (print(flush=True) or part for part in in_order(*work))
ff.coverage(model, policy, policy, 11, method="{}", samples=10**11)
"""


@pytest.mark.skipif(os.name == "nt", reason="needs SIGINT")
@pytest.mark.parametrize("method", ["exact", "monte_carlo"])
def test_ctrl_c_stops_a_long_call(method):
    command = [sys.executable, "-c", INTERRUPTED.format(method)]
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.PIPE) as process:
        try:
            process.stdout.readline()
            process.send_signal(signal.SIGINT)
            assert b"KeyboardInterrupt" in process.communicate(timeout=30)[1]
        finally:
            process.kill()
