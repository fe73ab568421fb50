"""Listed paths, second moments and maxima, against brute force."""

import numpy as np
import polars as pl
import pytest
from hypothesis import given
from numpy.testing import assert_allclose
from theory_twin import Case, any_cases, columns_by_path, distributions, paths_of, random_case

import fdvf_fast as ff
from fdvf_fast.model.examples import random_model, random_policy, uniform_policy
from fdvf_fast.theory import matrices, sources


def check_against_brute_force(case):
    problem = case.problem(method="exact")
    moments, table = problem.second_moments(), problem.coverage().to_polars()
    for step in range(case.horizon):
        found = moments.belief[step], moments.outcome[step], moments.outcome_reward[step]
        assert_allclose(found, case.moments(step), atol=1e-12)
        _, u, v, largest, ratio = case.futures(step)
        assert_allclose(problem.state_values[step], ratio @ v, atol=1e-12)
        p = u / u.sum(axis=1, keepdims=True)
        singular = np.linalg.svd(u[:, ~case.terminal], compute_uv=False)
        rank_deficient = len(singular) < (~case.terminal).sum()
        row = table.row(step, named=True)
        assert row["sigma_min_outcome_matrix"] == pytest.approx(
            0 if rank_deficient else singular[-1], abs=1e-8
        )
        leverage = np.einsum("fi,ij,fj->f", p, np.linalg.pinv(found[1], rtol=1e-12), p)
        expected = {
            "outcome_regularity": leverage,
            "max_abs_importance": largest * ratio,
            "max_abs_pseudo_inverse": np.linalg.pinv(u.T, rtol=1e-6) @ problem.state_values[step],
            "max_abs_weighted": p @ problem.fdvf(nearest=True).coefficients[step],
            "max_abs_reward_weighted": largest
            * (p @ problem.fdvf("reward_weighted", nearest=True).coefficients[step]),
        }
        for name, values in expected.items():
            if np.isfinite(row[name]):
                assert row[name] == pytest.approx(np.abs(values).max(), rel=1e-5), name


@given(any_cases())
def test_moments_and_maxima_match_brute_force(case):
    check_against_brute_force(case)


@given(any_cases())
def test_matrices_hold_exactly_the_possible_paths(case):
    problem = case.problem()
    for step in range(case.horizon):
        beliefs, joints = problem.belief_matrix(step), case.histories(step)
        assert sorted(paths_of(beliefs.index)) == sorted(joints)
        for (path, belief), chance in zip(
            columns_by_path(beliefs).items(), beliefs.index["probability"], strict=True
        ):
            assert_allclose(belief * chance, joints[path], atol=1e-14)

        outcomes, (paths, u, v, _, _) = problem.outcome_matrix(step), case.futures(step)
        order = [paths.index(path) for path in paths_of(outcomes.index)]
        assert sorted(order) == list(range(len(paths)))
        assert outcomes.matrix.nnz == np.count_nonzero(u)
        assert_allclose(outcomes.matrix.toarray().T, u[order], atol=1e-14)
        assert_allclose(outcomes.index["reward"], (v.sum(1) / u.sum(1))[order], atol=1e-12)

        counted = sources.count_paths(problem._setting, True, case.horizon - step)
        assert round(counted.paths[-1]) == len(paths)
        assert round(sources.count_paths(problem._setting, False, step).paths[-1]) == len(joints)


def test_rewards_that_read_the_next_observation(tmp_path):
    random = np.random.default_rng(0)
    transition, emission = distributions(random, (2, 3, 3), 0.3), distributions(random, (3, 2))
    reward = random.integers(-3, 4, (2, 3, 3, 2))
    lines = ["states: 3 actions: 2 observations: 2 O: *", *emission.ravel()]
    for action in range(2):
        lines += [f"T: {action}", *transition[action].ravel()]
        for state in range(3):
            lines += [f"R: {action} : {state}", *reward[action, state].ravel()]
    (tmp_path / "model.pomdp").write_text("\n".join(map(str, lines)))
    emissions = np.array([np.eye(3)[[0, 0, 0]], *[np.pad(emission, ((0, 0), (1, 0)))] * 3])
    paid = np.pad(reward, ((0, 0),) * 3 + ((1, 0),)).transpose(1, 0, 2, 3)[None, :, None]
    check_against_brute_force(
        Case(
            ff.read_pomdp(tmp_path / "model.pomdp"),
            np.full(3, 1 / 3),
            np.array([transition] * 3),
            emissions,
            np.broadcast_to(paid, (3, 3, 3, 2, 3, 3)),
            np.zeros(3, bool),
            *distributions(random, (2, 3, 3, 2)),
            horizon=3,
            discount=0.9,
        )
    )


@pytest.mark.parametrize(
    ("states", "hidden", "shares"), [(2, False, 7), (3, False, 2), (5, True, 7), (11, False, 2)]
)
def test_shared_and_paused_walks_cover_the_tree_once(monkeypatch, states, hidden, shares):
    case = random_case(states, states, horizon=6, zeros=0.3, hidden=hidden, ends=True)
    whole = case.problem().second_moments()
    monkeypatch.setattr(sources.Enumeration, "_shares", lambda self: shares)
    monkeypatch.setattr(sources, "_WORK_PER_CALL", 1e5)
    monkeypatch.setattr(matrices, "_NUMBERS_PER_BATCH", 2000)
    shared = case.problem().second_moments()
    assert_allclose(shared.belief, whole.belief, atol=1e-12)
    assert_allclose(shared.outcome_reward, whole.outcome_reward, atol=1e-12)

    parts = list(case.problem().futures(0))
    index = pl.concat(part.index for part in parts)
    u = np.hstack([part.matrix.toarray() for part in parts])
    assert len(parts) > 1 and not index.is_duplicated().any()
    assert_allclose(u @ (u / u.sum(axis=0)).T, whole.outcome[0], atol=1e-12)
    total = sum(part.index["probability"].sum() for part in case.problem().histories(5))
    assert total == pytest.approx(whole.belief[5].sum())


@pytest.mark.parametrize("method", ["exact", "monte_carlo"])
def test_threads_never_change_a_result(monkeypatch, method):
    monkeypatch.setattr(sources.Enumeration, "_shares", lambda self: 5)
    tables = []
    for threads in ("1", "3"):
        monkeypatch.setenv("RAYON_NUM_THREADS", threads)
        problem = random_case(1, horizon=5).problem(method=method, samples=3000)
        tables.append(problem.coverage().to_polars())
    assert tables[0].equals(tables[1])


def test_impossible_branches_are_never_entered():
    ring = np.roll(np.eye(5), 1, axis=1)
    model = ff.POMDP(np.full(5, 0.2), [ring, ring.T], np.eye(5), np.ones((5, 2)))
    forward = np.tile([1.0, 0.0], (5, 1))
    problem = ff.theory.Problem(model, forward, forward, 300, method="exact")
    assert problem.outcome_matrix(0).matrix.shape == (5, 5)
    assert_allclose(problem.second_moments().outcome, np.tile(np.eye(5), (300, 1, 1)))


def test_exact_requests_that_cannot_finish_or_fit_are_refused_with_their_size():
    model = random_model()
    policies = uniform_policy(model), random_policy(model)
    with pytest.raises(ff.InputError, match=r"step 0 has 1\.5e54 futures"):
        ff.coverage(model, *policies, horizon=30, method="exact")
    with pytest.raises(ff.InputError, match=r"1,073,741,824 columns.*GiB"):
        ff.theory.Problem(model, *policies, 5).outcome_matrix(0)
    with pytest.raises(ff.InputError, match="histories"):
        ff.theory.Problem(model, *policies, 2000).histories(1999)
    with pytest.raises(ff.InputError, match="residuals need every future"):
        ff.theory.Problem(model, *policies, 5).residuals(lambda step, futures: 0)
    large = random_model(600)
    with pytest.raises(ff.InputError, match="100 × 600 × 600"):
        ff.coverage(large, *policies, horizon=100)


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"method": "sampled"}, "method must be one of"),
        ({"horizon": 0}, "horizon is 0"),
        ({"horizon": 10**6}, "limit of 10,000"),
        ({"samples": 1}, "samples is 1"),
        ({"discount": 2}, "discount is 2"),
        ({"reward_shift": np.nan}, "reward_shift must be a finite number"),
        ({"target": np.eye(4)}, "target must have the shape"),
        ({"model": "tiger"}, "model must be a POMDP"),
    ],
)
def test_bad_settings_are_refused(options, cause):
    model = random_model()
    policy = uniform_policy(model)
    arguments = {"model": model, "behavior": policy, "target": policy, "horizon": 2}
    with pytest.raises(ff.InputError, match=cause):
        ff.coverage(**arguments | options)
