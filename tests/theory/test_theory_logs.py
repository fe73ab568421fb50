"""The theory on logs: functions evaluated on them, and matrices of their paths."""

import pickle
from collections import Counter

import numpy as np
import polars as pl
import pytest
from hypothesis import given, settings
from numpy.testing import assert_allclose
from theory_twin import any_cases, columns_by_path, paths_of, random_case

import fdvf_fast as ff
from fdvf_fast.logs.schema import plan


def episodes_of(log):
    """For each episode, its cells, its states and its rewards."""
    return [
        (
            tuple(part.select("observation", "action").rows()),
            list(part["state"]),
            list(part["reward"]),
        )
        for part in log.partition_by("episode")
    ]


def simulated(case, episodes=40):
    return case.model.simulate(case.behavior, episodes, case.horizon, states=True)


@settings(max_examples=20)
@given(any_cases())
def test_functions_on_a_log_match_their_formulas(case):
    problem, log = case.problem(), simulated(case)
    thetas = {
        n: problem.fdvf(n, nearest=True).coefficients for n in ("weighted", "reward_weighted")
    }
    weights = problem.weights().coefficients
    futures = [case.futures(step) for step in range(case.horizon)]
    histories = [case.histories(step) for step in range(case.horizon)]
    expected = []
    for cells, _, rewards in episodes_of(log):
        for step in range(len(cells)):
            paths, u, _, _, ratios = futures[step]
            place, joint = paths.index(cells[step:]), histories[step][cells[:step]]
            p = u[place] / u[place].sum()
            total = sum(case.discount**t * (r + case.shift) for t, r in enumerate(rewards[step:]))
            inverse = np.linalg.pinv(u.T, rtol=1e-6)[place] @ problem.state_values[step]
            weighted, rewarded = p @ thetas["weighted"][step], p @ thetas["reward_weighted"][step]
            weight = joint @ weights[step] / joint.sum()
            expected.append([total * ratios[place], inverse, weighted, total * rewarded, weight])
    names = "importance", "pseudo_inverse", "weighted", "reward_weighted"
    functions = [*(problem.fdvf(name, nearest=True) for name in names), problem.weights()]
    for function, values in zip(functions, np.transpose(expected), strict=True):
        found = function.evaluate(log.sample(fraction=1, shuffle=True, seed=0))
        assert found.select("episode", "step").rows() == log.select("episode", "step").rows()
        assert_allclose(found["value"], values, rtol=1e-4, atol=1e-7)
        assert found["possible"].all()


@settings(max_examples=20)
@given(any_cases())
def test_logged_matrices_are_the_exact_columns_of_the_paths_seen(case):
    problem, log = case.problem(), simulated(case)
    logged = problem.logged_matrices(log)
    for step in logged.beliefs:
        alive = [cells for cells, _, _ in episodes_of(log) if len(cells) > step]
        for found, exact, seen in [
            (logged.beliefs[step], problem.belief_matrix(step), [c[:step] for c in alive]),
            (logged.outcomes[step], problem.outcome_matrix(step), [c[step:] for c in alive]),
        ]:
            assert dict(
                zip(paths_of(found.index), found.index["episodes"], strict=True)
            ) == Counter(seen)
            exact = columns_by_path(exact)
            for path, column in columns_by_path(found).items():
                assert_allclose(column, exact[path], atol=1e-14)


def check_counts(log, counted):
    episodes, rows = episodes_of(log), range(len(counted.states))
    assert list(counted.beliefs) == list(range(log["step"].max() + 1)) == list(counted.outcomes)
    for step in counted.beliefs:
        alive = [(cells, states[step]) for cells, states, _ in episodes if len(cells) > step]
        past = Counter((cells[:step], state) for cells, state in alive)
        future = Counter((cells[step:], state) for cells, state in alive)
        totals = Counter(state for _, state in alive)
        beliefs, outcomes = map(columns_by_path, (counted.beliefs[step], counted.outcomes[step]))
        assert set(beliefs) == {path for path, _ in past}
        assert set(outcomes) == {path for path, _ in future}
        for path, column in beliefs.items():
            counts = np.array([past[path, state] for state in rows])
            assert_allclose(column, counts / counts.sum())
        for path, column in outcomes.items():
            assert_allclose(column, [future[path, s] / max(totals[s], 1) for s in rows])


@settings(max_examples=20)
@given(any_cases())
def test_counted_matrices_match_plain_counting(case):
    log = simulated(case)
    check_counts(log, ff.theory.count_matrices(log.drop("reward", "propensity")))


def test_paths_are_grouped_across_shards(monkeypatch):
    monkeypatch.setattr(plan, "SHARD_EPISODES", 64)
    log = simulated(random_case(0, horizon=5, ends=True), 400)
    check_counts(log, ff.theory.count_matrices(log))


def test_counts_approach_the_model():
    case = random_case(0, 2, 2, horizon=2)
    counted = ff.theory.count_matrices(simulated(case, 100_000), steps=[1])
    problem = case.problem()
    assert list(counted.beliefs) == [1]
    for found, exact in [
        (counted.beliefs, problem.belief_matrix),
        (counted.outcomes, problem.outcome_matrix),
    ]:
        for path, column in columns_by_path(exact(1)).items():
            assert_allclose(columns_by_path(found[1])[path], column, atol=0.03)


def test_counted_matrices_keep_the_logs_labels():
    log = pl.DataFrame(
        {
            "user": [1, 1, 2],
            "step": [0, 1, 0],
            "page": list("aba"),
            "ad": list("xyy"),
            "mood": list("hgg"),
        }
    )
    counted = ff.theory.count_matrices(
        ff.Logs(log, episode="user", observation="page", action="ad"), "mood"
    )
    assert counted.states.to_list() == ["g", "h"]
    assert counted.outcomes[0].index.to_dicts() == [
        {"page_0": "a", "ad_0": "x", "page_1": "b", "ad_1": "y", "episodes": 1},
        {"page_0": "a", "ad_0": "y", "page_1": None, "ad_1": None, "episodes": 1},
    ]
    assert_allclose(counted.outcomes[0].matrix.toarray(), [[0, 1], [1, 0]])


def test_a_function_of_one_model_is_judged_under_another():
    truth, wrong = random_case(0, ends=True), random_case(1, ends=True)
    function = ff.theory.Problem(wrong.model, truth.behavior, truth.target, 3).fdvf(
        "reward_weighted"
    )
    residuals = truth.problem().residuals(function)
    values = pickle.loads(pickle.dumps(function)).evaluate(simulated(truth, 50_000))
    first = values.filter(step=0)["value"]
    assert first.mean() == pytest.approx(
        residuals.estimate, abs=4 * first.std() / len(first) ** 0.5
    )
    assert not residuals.is_learnable
    with pytest.raises(ff.InputError, match="horizon"):
        random_case(0, horizon=2).problem().residuals(function)


def test_paths_that_the_model_rules_out_are_marked():
    model = ff.POMDP([0.5, 0.5], [np.eye(2)], np.eye(2), [[1.0], [2.0]])
    problem = ff.theory.Problem(model, [[1], [1]], [[1], [1]], 3)
    log = pl.DataFrame(
        {"episode": 7, "step": [0, 1, 2], "observation": [0, 1, 1], "action": 0, "reward": 1.0}
    )
    assert problem.fdvf().evaluate(log).rows() == [
        (7, 0, 0, False),
        (7, 1, 4, True),
        (7, 2, 2, True),
    ]
    assert problem.weights().evaluate(log)["possible"].to_list() == [True, True, False]


def test_logs_that_do_not_fit_the_model_are_refused():
    case = random_case(0)
    function, log = case.problem().fdvf(), simulated(case)
    with pytest.raises(ff.InputError, match="observation 3, but the model's"):
        function.evaluate(log.with_columns(pl.col("observation") + 1))
    with pytest.raises(ff.InputError, match="episodes of 2 steps"):
        function.evaluate(log.filter(pl.col("step") < 2))
    with pytest.raises(ff.InputError, match="cut off"):
        function.evaluate(ff.Logs(log.filter(pl.col("step") < 2), truncated=pl.col("step") == 1))
    with pytest.raises(ff.InputError, match="one observation"):
        function.evaluate(ff.Logs(log, observation=["observation", "state"]))
