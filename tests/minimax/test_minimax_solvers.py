"""The linear solvers against a general convex solver, on moments that are written out in full."""

from dataclasses import replace

import cvxpy as cp
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from plain_minimax import Pooled, step_equations

import fdvf_fast as ff
from estimators.ragged import Case, cases, random_log, random_policy

pytestmark = pytest.mark.usefixtures("unaudited")

FAMILIES = [
    ff.Lags(2, 1),
    ff.Lags(1, 2),
    ff.Windows(2, 1),
    ff.Windows(1, 2),
    ff.Windows(None, None),
]


def convex_solution(equations, weighted, ridge, centre, first=None):
    """The value and the papers' loss. In a lone equation, the next θ is the same θ."""
    thetas = [cp.Variable(len(mean)) for *_, mean in equations]
    plain, terms = [], []
    for step, (share, rows, reward, following, cross, mean) in enumerate(equations):
        moment = reward - cross @ thetas[step]
        if following.size:
            moment += following @ thetas[min(step + 1, len(thetas) - 1)]
        spread = (np.eye(len(mean)) - centre * np.outer(mean, mean)) @ thetas[step]
        root = np.sqrt(1 / rows if ridge is None else ridge)
        for into, vector in (plain, moment), (terms, cp.hstack([moment, root * spread])):
            into.append(
                np.sqrt(share) * cp.norm(vector) if weighted else share * cp.sum_squares(vector) / 2
            )
    cp.Problem(cp.Minimize(sum(terms))).solve(solver=cp.CLARABEL)
    first = equations[0][-1] if first is None else first
    return first @ thetas[0].value, sum(term.value for term in plain)


def least_squares_value(equations, ridge, centre):
    edges = np.cumsum([0] + [len(mean) for *_, mean in equations])
    rows, sides = [], []
    for step, (share, count, reward, following, cross, mean) in enumerate(equations):
        columns = slice(edges[step], edges[step + 1])
        block = np.zeros((len(reward) + len(mean), edges[-1]))
        block[: len(reward), columns] = cross
        if following.size:
            block[: len(reward), edges[step + 1] : edges[step + 2]] = -following
        root = np.sqrt(1 / count if ridge is None else ridge)
        block[len(reward) :, columns] = root * (np.eye(len(mean)) - centre * np.outer(mean, mean))
        rows.append(np.sqrt(share) * block)
        sides.append(np.sqrt(share) * np.pad(reward, (0, len(mean))))
    theta = np.linalg.lstsq(np.vstack(rows), np.concatenate(sides), rcond=1e-9)[0]
    return equations[0][-1] @ theta[: edges[1]]


@settings(max_examples=25)
@given(
    cases(episodes=(8, 60)), st.sampled_from(FAMILIES), st.sampled_from([None, 0.01]), st.booleans()
)
def test_minimax_is_the_least_squares_solution(case, family, ridge, centre):
    fits = case.compare(ff.Minimax(family, ridge=ridge, centre=centre))
    for fit, policy in zip(fits, case.policies, strict=True):
        equations = step_equations(case.log, policy, case.discount, family, centre)
        if all((policy.logged * case.log.alive).any(1)):
            expected = least_squares_value(equations, ridge, centre)
            assert fit.value == pytest.approx(expected, rel=1e-5, abs=1e-6)
        assert fit.diagnostics.details["converged"]


@pytest.mark.parametrize("family", [ff.Lags(2, 1), ff.Windows(2, 1)], ids=str)
@pytest.mark.parametrize("method", [ff.Minimax, ff.WeightedMinimax])
@pytest.mark.parametrize(("ending", "censoring", "discount"), [(0, 0, 1.0), (0.15, 0.1, 0.9)])
def test_the_papers_losses_reach_their_minimum(family, method, ending, censoring, discount):
    log = random_log(1, 500, 4, ending=ending, censoring=censoring)
    policy = random_policy(log, 2)
    (fit,) = Case(log, [policy], discount, 2).compare(method(family, ridge=0, centre=False))
    equations = step_equations(log, policy, discount, family, centre=False)
    value, loss = convex_solution(equations, method is ff.WeightedMinimax, 0, False)
    assert fit.diagnostics.details["converged"]
    assert loss > 1e-3
    assert fit.diagnostics.details["loss"] == pytest.approx(loss, rel=1e-6)
    assert fit.value == pytest.approx(value, abs=1e-4)


@pytest.mark.parametrize("family", [ff.Lags(1, 2), ff.Windows(1, 2)], ids=str)
def test_without_a_ridge_ties_go_to_the_least_norm(family):
    log = random_log(3, 300, 3)
    policy = random_policy(log, 4)
    expected = least_squares_value(step_equations(log, policy, 1.0, family, False), 0, False)
    (fit,) = Case(log, [policy]).compare(ff.Minimax(family, ridge=0, centre=False))
    assert fit.value == pytest.approx(expected, rel=1e-5)


@pytest.mark.parametrize("family", FAMILIES[:4], ids=str)
def test_the_default_weighted_loss_is_minimised(family):
    log = random_log(5, 400, 4, ending=0.1)
    policy = random_policy(log, 6)
    (fit,) = Case(log, [policy]).compare(ff.WeightedMinimax(family))
    value, _ = convex_solution(step_equations(log, policy, 1.0, family, True), True, None, True)
    assert fit.value == pytest.approx(value, abs=2e-3)


@pytest.mark.parametrize("family", [ff.Lags(2, 2), ff.Windows(1, 2)], ids=str)
@pytest.mark.parametrize("method", [ff.Minimax, ff.WeightedMinimax])
@pytest.mark.parametrize("horizon", [None, 1, 4])
def test_pooled_losses_are_minimised(family, method, horizon):
    log = random_log(7, 40, 15, ending=0.04, censoring=0.03)
    policy = random_policy(log, 8)
    (fit,) = Case(log, [policy], 0.9, 3).compare(method(family, stationary=True), horizon=horizon)

    rows = Pooled(log, policy, family)
    history, future, following = rows.whitened()
    share = rows.weight / rows.weight.sum()
    outcome = np.column_stack([rows.reward, 0.9 * following])
    level = np.average(outcome, axis=0, weights=share * rows.ratio)
    backup = history.T * share @ (rows.ratio[:, None] * (outcome - level) + level)
    cross, mean = history.T * share @ future, share @ future
    equation = 1, rows.weight.sum(), backup[:, 0], backup[:, 1:], cross, mean
    last = equation if horizon is None else (*equation[:3], np.zeros(0), *equation[4:])
    equations = [equation] * ((horizon or 1) - 1) + [last]
    first = rows.first_weight @ future
    value, loss = convex_solution(equations, method is ff.WeightedMinimax, None, True, first)
    assert fit.value == pytest.approx(value, abs=1e-3)
    assert fit.diagnostics.details["loss"] == pytest.approx(loss, rel=1e-2)


def test_running_out_of_rounds_is_reported(monkeypatch):
    monkeypatch.setattr("fdvf_fast.methods.minimax.solve.MOST_ROUNDS", 3)
    log = random_log(1, 500, 4)
    (fit,) = Case(log, [random_policy(log, 2)]).compare(ff.WeightedMinimax())
    assert not fit.diagnostics.details["converged"]
    assert [notice.unreliable for notice in fit.warnings if notice.code == "not_converged"] == [
        True
    ]


def test_running_out_of_conjugate_steps_is_reported(monkeypatch):
    monkeypatch.setattr("fdvf_fast.methods.minimax.solve.MOST_CONJUGATE_STEPS", 2)
    log = random_log(1, 500, 4)
    (fit,) = Case(log, [random_policy(log, 2)]).compare(ff.Minimax(ff.Windows()))
    assert "not_converged" in [notice.code for notice in fit.warnings]


@pytest.mark.parametrize("method", [ff.Minimax(), ff.WeightedMinimax(ff.Windows(1, 1))], ids=str)
def test_the_value_follows_the_rewards_scale_and_shift(method):
    log = random_log(9, 600, 5)
    policies = [random_policy(log, 10)]
    ((value, stderr),) = Case(log, policies).estimates(method)
    moved = Case(replace(log, reward=1e-3 * log.reward + 50), policies).estimates(method)
    np.testing.assert_allclose((moved[0] - [250, 0]) * 1e3, [value, stderr], rtol=1e-3)
