"""The stationary form of `fdvf` against a plain twin, and the questions that pooling answers."""

import numpy as np
import polars as pl
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from plain_minimax import Pooled

import fdvf_fast as ff
from estimates import codes, covers, rungs
from estimators.layouts import forced
from estimators.plain_estimators import basis, identified
from estimators.ragged import Case, Log, Policy, random_log, random_policy
from fdvf_fast.model import examples

pytestmark = pytest.mark.usefixtures("unaudited")

POOLED = [
    ff.FDVF(ff.Lags(2, 2), stationary=True),
    ff.Minimax(ff.Lags(1, 1), stationary=True),
    ff.WeightedMinimax(ff.Windows(1, 1), stationary=True),
]
MODEL = examples.random_model(3, 4, 2, seed=1, reward_noise=0.2)
UNIFORM, TARGET = examples.uniform_policy(MODEL), examples.random_policy(MODEL, 2)


def plain_fdvf(rows, log, policy, discount, horizon):
    """The value and its standard error, one step at a time, on the rows themselves. Then the
    backup's spectral radius, and how many directions it had to give up."""
    history, future, following = rows.whitened()
    weight, root = rows.weight, np.sqrt(rows.weight)[:, None]
    canonical, strong = identified(basis(root * history), basis(root * future), weight.sum())
    onto = np.linalg.pinv(root * future) @ canonical

    mass = weight * rows.ratio
    cell = np.eye(np.prod(log.shape))[rows.observation * log.shape[1] + rows.action]
    chances = np.zeros_like(cell)
    if policy.table is not None:
        by_observation = np.kron(np.eye(log.shape[0]), np.ones(log.shape[1]))
        chances = by_observation[rows.observation] * policy.table[0].ravel()
    else:
        cell *= 0
    cell_mass = mass @ cell + 1
    slope = chances - rows.ratio[:, None] * cell
    in_cell = cell @ cell_mass
    left_out = np.where(in_cell > 0, in_cell / np.maximum(in_cell - mass, 1), 1.0)

    def back_up(theta, fit):
        outcome = rows.reward + discount * following @ theta
        mean = mass @ outcome / mass.sum()
        advantage = (mass * (outcome - mean)) @ cell / cell_mass
        surprise = rows.ratio * (outcome - mean - cell @ advantage)
        theta = fit @ (surprise + mean + chances @ advantage)
        return theta, (left_out * surprise, mean + chances @ advantage - future @ theta)

    theta, steps = np.zeros(future.shape[1]), []
    for rank in range(strong.shape[1], -1, -1):
        fit = onto @ (root * np.hstack([strong[:, :rank], canonical[:, rank:]])).T
        moves = [back_up(unit, fit)[0] - back_up(theta, fit)[0] for unit in np.eye(len(theta))]
        radius = np.abs(np.linalg.eigvals(moves)).max()
        if rank <= 1 or radius <= (3 ** (1 / horizon) if horizon else 1):
            break
    for _ in range(horizon or 90):
        theta, residuals = back_up(theta, fit)
        steps.append(residuals)
    value = rows.first_weight @ future @ theta

    errors, wanted = rows.first_weight * (future @ theta - value), rows.first_weight @ future
    for surprise, rest in reversed(steps):
        weights = wanted @ fit
        through_cells = weight * (cell @ (weights @ slope / cell_mass))
        errors += weights * (surprise + rest) + through_cells * surprise
        by_outcome = rows.ratio * (weights + through_cells)
        wanted = (
            discount
            * (by_outcome + mass * (weights.sum() - by_outcome.sum()) / mass.sum())
            @ following
        )
    stderr = np.bincount(rows.episode, errors).std(ddof=1) * np.sqrt(log.episodes)
    return value, stderr, radius, strong.shape[1] - rank


def check(case, family, horizon, twin=None, **keywords):
    """Tells how many directions were given up."""
    estimates = case.compare(ff.FDVF(family, stationary=True), horizon=horizon)
    log, dropped = twin or case.log, 0
    rows = Pooled(log, case.policies[0].first_steps(log.steps), family, **keywords)
    for estimate, policy in zip(estimates, case.policies, strict=True):
        rows.ratio = (policy.logged[: log.steps] / log.propensity)[rows.step, rows.episode]
        value, stderr, radius, lost = plain_fdvf(rows, log, policy, case.discount, horizon)
        assert estimate.value == pytest.approx(value, rel=1e-6)
        assert estimate.stderr == pytest.approx(stderr, rel=1e-3)
        assert estimate.diagnostics.details["spectral_radius"] == pytest.approx(radius, rel=1e-5)
        assert ("directions_dropped" in codes(estimate)) == (lost > 0)
        assert not (lost and estimate.reliable)
        dropped += lost
    return dropped


@settings(max_examples=20)
@given(
    st.integers(0, 10**6),
    st.sampled_from([ff.Lags(2, 2), ff.Lags(0, 1), ff.Lags(1, 3), ff.Windows(1, 2)]),
    st.sampled_from([(0, 0), (0.05, 0), (0.05, 0.04)]),
    st.sampled_from(["table", "greedy", "rows"]),
    st.sampled_from([(1, 1.0), (7, 0.9), (45, 1.0), (None, 0.6)]),
)
def test_pooled_fdvf_equals_its_plain_twin(seed, family, leaving, kind, question):
    log = random_log(seed, 40, 25, ending=leaving[0], censoring=leaving[1])
    policy, (horizon, discount) = random_policy(log, seed + 1, kind), question
    check(Case(log, [policy], discount, shards=3), family, horizon)


@pytest.mark.parametrize("stray", [0, 110])
def test_pooled_fdvf_on_several_tiles_with_many_targets_and_a_folded_tail(stray):
    log = random_log(1, 2200, 6, ending=0.05, censoring=0.04, stray=stray)
    kinds = enumerate(["table", "greedy", "rows", "table", "table"])
    case = Case(log, [random_policy(log, *pair) for pair in kinds], 0.9, shards=2)
    # The last step holds the whole tail, so it is not pooled, but its rewards are in the mean.
    folded = log.folded(6, 0.9)
    twin = log.first_steps(5) if stray else log
    check(case, ff.Lags(1, 2), 5, twin, centre=folded.reward[folded.alive].mean())


def test_pooled_expressions_get_one_answer_from_both_layouts():
    log = random_log(2, 4400, 6, ending=0.05, censoring=0.04)
    kinds = enumerate(["table", "greedy", "rows", "table", "table"])
    case = Case(log, [random_policy(log, *pair) for pair in kinds], 0.9, shards=2)
    method, found = ff.FDVF(ff.Features([], ["observation", "reward"]), stationary=True), []
    for layout in "by cell", "by target":
        with forced(layout):
            found.append(case.estimates(method))
    assert np.isfinite(found).all()
    np.testing.assert_allclose(*found, rtol=1e-9)


@pytest.mark.parametrize("seed", [12, 32])
def test_directions_that_make_the_backup_grow_are_dropped(seed):
    """In these logs a direction passes the noise edge by chance."""
    rows = MODEL.simulate(UNIFORM, 20, 100, seed=seed)
    names = "observation", "action", "reward", "propensity"
    columns = (rows[name].to_numpy().reshape(20, 100).T for name in names)
    log = Log(*columns, np.full(20, 100), np.zeros(20, bool), TARGET.shape)
    policy = Policy(TARGET[log.observation, log.action], TARGET[None])
    assert check(Case(log, [policy]), ff.Lags(1, 1), 100) > 0


def test_the_observation_alone_gives_fitted_q_evaluation(monkeypatch):
    # Each row of the ladder then shows its own value, and not the logged mean plus its gain.
    monkeypatch.setattr("fdvf_fast.methods.auto.answer.CLEAR_GAIN", (-2, -1))
    logs = MODEL.simulate(UNIFORM, 30, 400)
    rows = logs.with_columns(next=pl.col("observation").shift(-1).over("episode")).drop_nulls()
    cell = np.eye(8)[2 * rows["observation"] + rows["action"]]
    reward, moves = (
        cell.T @ x / cell.sum(0)[:, None]
        for x in (rows[["reward"]].to_numpy(), np.eye(4)[rows["next"]])
    )
    choose = np.kron(np.eye(4), np.ones(2)) * TARGET.ravel()
    values = np.linalg.solve(np.eye(4) - 0.9 * choose @ moves, choose @ reward)
    expected = values[logs.filter(step=0)["observation"]].mean()
    estimate = ff.evaluate(logs, TARGET, discount=0.9)
    assert rungs(estimate)["pooled fqe"]["value"] == pytest.approx(expected, rel=1e-5)


@pytest.mark.parametrize("method", POOLED, ids=lambda method: method.label)
class TestQuestions:
    def test_marking_the_time_limit_changes_nothing(self, method):
        logs = MODEL.simulate(UNIFORM, 30, 40)
        marked = ff.Logs(logs, truncated=pl.lit(True))
        first, second = (ff.evaluate(x, TARGET, method, horizon=60) for x in (logs, marked))
        assert (first.value, first.stderr) == (second.value, second.stderr)
        assert covers(first, MODEL.value(TARGET, 60), stderr=2)

    def test_rows_past_the_horizon_are_used(self, method):
        logs = MODEL.simulate(UNIFORM, 30, 100)
        result = ff.compare(logs, {"new": TARGET}, ["wpdis", method], horizon=8)
        cut, pooled = result
        assert cut.value == ff.evaluate(logs, TARGET, "wpdis", horizon=8).value
        assert (cut.log.rows, pooled.log.rows) == (240, 3000)

    def test_an_endless_sum_needs_episodes_that_end(self, method):
        logs = ff.Logs(MODEL.simulate(UNIFORM, 30, 40), truncated=pl.lit(True))
        with pytest.raises(ff.InputError, match="horizon, or a discount"):
            ff.evaluate(logs, TARGET, method)

    def test_the_sum_to_the_end_of_censored_episodes(self, method):
        model = examples.random_model(3, 4, 2, seed=1, terminal_probability=0.1)
        logs = model.simulate(UNIFORM, 4000, 9)
        cut = 3 + pl.col("episode") % 6
        logs = logs.with_columns(cut=pl.len().over("episode") > cut).filter(pl.col("step") < cut)
        estimate = ff.evaluate(ff.Logs(logs, truncated="cut"), TARGET, method)
        assert abs(estimate.value - model.value(TARGET, None)) < 2.5 * estimate.stderr < 0.7

    def test_a_process_that_drifts_is_flagged(self, method):
        logs = MODEL.simulate(UNIFORM, 37, 100).with_columns(
            pl.col("reward") + pl.col("step") / 100
        )
        estimate = ff.evaluate(logs, TARGET, method, horizon=300)
        found = {notice.code for notice in estimate.warnings if notice.unreliable}
        # With the reward among its features, a backup can learn the trend as a growing state.
        assert found & {"not_stationary", "unstable_recursion", "directions_dropped"}

    def test_cut_offs_taken_for_endings_are_flagged(self, method):
        logs = MODEL.simulate(UNIFORM, 37, 100).filter(
            pl.col("step") < 100 - pl.col("episode") % 20
        )
        assert not ff.evaluate(logs, TARGET, method).reliable

    def test_a_target_that_changes_with_the_step_is_refused(self, method):
        with pytest.raises(ff.InputError, match="changes with the step"):
            ff.evaluate(MODEL.simulate(UNIFORM, 30, 4), np.stack([TARGET, UNIFORM] * 2), method)

    def test_episodes_shorter_than_the_window_are_refused(self, method):
        with pytest.raises(ff.InputError, match="longer than the future window"):
            ff.evaluate(MODEL.simulate(UNIFORM, 30, 1), TARGET, method)

    def test_a_horizon_too_long_for_memory_is_refused(self, method):
        with pytest.raises(ff.InputError, match="too l"):
            ff.evaluate(MODEL.simulate(UNIFORM, 30, 9), TARGET, method, horizon=10**10)

    def test_constant_rewards(self, method):
        logs = MODEL.simulate(UNIFORM, 30, 20).with_columns(reward=pl.lit(2.0))
        assert ff.evaluate(logs, TARGET, method, horizon=500).value == pytest.approx(1000)

    def test_one_episode_has_a_value_and_no_interval(self, method):
        estimate = ff.evaluate(MODEL.simulate(UNIFORM, 1, 3000), TARGET, method, horizon=50)
        assert estimate.value == pytest.approx(MODEL.value(TARGET, 50), rel=0.15)
        assert np.isnan(estimate.stderr)
        assert not estimate.reliable
