"""Every estimator against its plain twin, in each layout of the sums that it can take."""

from dataclasses import replace
from functools import cache, partial

import numpy as np
import plain_estimators as plain
import polars as pl
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from layouts import forced
from ragged import KINDS, Case, cases, random_log, random_policy

import fdvf_fast as ff
from auto import learning_twin
from estimates import codes
from fdvf_fast.engine import covariance as spread
from minimax.plain_minimax import features_at

pytestmark = pytest.mark.usefixtures("unaudited")

EXACT = {"rtol": 1e-9, "atol": 1e-10}
SOLVED = {"rtol": 1e-6, "atol": 1e-7}
# Dense features are kept in single precision.
SINGLE = {"rtol": 1e-4, "atol": 1e-5}
THICK_STEPS = 5
LARGE = {
    # A shard has more episodes than any kernel's tile, and the targets fill two groups of lanes.
    "two shards of several tiles": (8400, {}, 1.0, 2),
    "endings and censoring": (8400, {"ending": 0.15, "censoring": 0.08}, 0.9, 2),
    "a folded tail": (2200, {"ending": 0.1, "censoring": 0.05, "stray": 110}, 0.97, 2),
    "uneven propensities": (2200, {"ending": 0.1, "jitter": 0.1}, 0.9, 3),
}


@cache
def large(name):
    """The case, and the same with its thin tail folded as the twins need it."""
    episodes, knobs, discount, shards = LARGE[name]
    log = random_log(1, episodes, THICK_STEPS, **knobs)
    kinds = [*KINDS, "table", "steps"]
    case = Case(log, [random_policy(log, *pair) for pair in enumerate(kinds)], discount, shards)
    policies = [policy.first_steps(THICK_STEPS) for policy in case.policies]
    return case, replace(case, log=log.folded(THICK_STEPS, discount), policies=policies)


@pytest.fixture(autouse=True, scope="module")
def several_batches():
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(spread, "_BATCH", 2500)
        yield


def check_baselines(case, twin, layout):
    with forced(layout):
        result = case.compare(*plain.BASELINES)
    for name, estimator in plain.BASELINES.items():
        found = result.to_polars().filter(method=name)["value", "stderr"]
        expected = [estimator(twin.log, policy, twin.discount) for policy in twin.policies]
        np.testing.assert_allclose(found, expected, err_msg=name, **EXACT)


@settings(max_examples=60)
@given(cases(), st.sampled_from(["tallied", "streamed"]))
def test_baselines(case, layout):
    check_baselines(case, case, layout)


@pytest.mark.parametrize("layout", ["tallied", "streamed"])
@pytest.mark.parametrize("name", LARGE)
def test_baselines_on_large_logs(name, layout):
    check_baselines(*large(name), layout)


@pytest.mark.parametrize(("episodes", "some"), [(12, True), (3000, False)])
def test_decisions_in_empty_cells_are_counted(episodes, some):
    log = random_log(3, episodes, 5, (4, 3))
    case = Case(log, [random_policy(log, seed, "steps") for seed in range(3)])
    found = [e.diagnostics.details["unseen_decisions"] for e in case.compare("fqe")]
    expected = [plain.unseen_decisions(log, policy) for policy in case.policies]
    assert (min(expected) > 0.1) == some
    np.testing.assert_allclose(found, expected, **EXACT)


@pytest.mark.parametrize("code_type", ["uint16", "uint32"])
def test_the_width_of_the_codes_changes_no_bit(code_type, monkeypatch):
    case, methods = large("uneven propensities")[0], [*plain.BASELINES, "fdvf", ff.FDVF(LAGS)]
    expected = case.compare(*methods).to_polars()
    monkeypatch.setattr("fdvf_fast.logs.coded_log.code_type", lambda _: np.dtype(code_type))
    assert case.compare(*methods).to_polars().equals(expected)


def check_fdvf(case, twin, family, features, layouts, tolerance):
    smoothers = plain.smoothers(twin.log, partial(features, twin.log))
    expected = [plain.fdvf(twin.log, policy, twin.discount, smoothers) for policy in twin.policies]
    for layout in layouts:
        with forced(layout):
            result = case.compare(ff.FDVF(family))
        for estimate, wanted in zip(result, expected, strict=True):
            if "failed" in codes(estimate):
                assert np.abs(wanted).max() > np.abs(twin.log.reward).sum(0).max()
            else:
                found = estimate.value, estimate.stderr
                np.testing.assert_allclose(found, wanted, err_msg=layout, **tolerance)
            ranks = [canonical.shape[1] for canonical, _ in smoothers]
            assert estimate.diagnostics.steps["features"].to_list() == ranks


CODED = ["by target", "streamed"]
LAGS = ff.Lags(2, 2)


@given(cases(episodes=(900, 60)), st.integers(0, 4), st.integers(1, 4))
def test_lags(case, history, future):
    features = partial(plain.lag_features, history=history, future=future)
    check_fdvf(case, case, ff.Lags(history, future), features, CODED, SOLVED)


@pytest.mark.parametrize("name", LARGE)
def test_lags_on_large_logs(name):
    features = partial(plain.lag_features, history=2, future=2)
    check_fdvf(*large(name), LAGS, features, CODED, SOLVED)


@given(
    cases(episodes=(60, 8)),
    st.sampled_from([0, 1, 2, 9, 20, None]),
    st.sampled_from([1, 2, 3, 9, 20, None]),
    st.booleans(),
)
def test_windows(case, history, future, rewards):
    windows = ff.Windows(history, future, rewards=rewards)

    def features(log, step):
        return features_at(log, windows, [(step, i) for i in range(log.episodes)], None)

    check_fdvf(case, case, windows, features, CODED, SOLVED)


def columns(width):
    """`Features` with so many on each side, and their twin. They are small whole numbers."""
    seen, taken, paid = pl.col("observation"), pl.col("action"), pl.col("reward")
    history = [(paid * (k + 1)).floor() % 3 + seen * taken for k in range(width)]
    future = [(paid * (k + 2)).floor() % 4 + seen for k in range(width)]

    def features(log, step):
        seen, taken, paid = log.observation, log.action, log.reward
        k, ones = np.arange(width), np.ones((log.episodes, 1))
        past = np.floor(paid[step - 1, :, None] * (k + 1)) % 3 + (seen * taken)[step - 1, :, None]
        ahead = np.floor(paid[step, :, None] * (k + 2)) % 4 + seen[step, :, None]
        alive = log.alive[step][:, None]
        return np.hstack([ones, past * (step > 0)]) * alive, np.hstack([ones, ahead]) * alive

    return ff.Features(history, future), features


@settings(max_examples=20)
@given(cases(episodes=(700,), jitters=(0.0,)), st.sampled_from([1, 3, 4, 8, 13, 16]))
def test_expressions(case, width):
    case = replace(case, policies=[*case.policies, random_policy(case.log, 0)])
    check_fdvf(case, case, *columns(width), ["by cell", "by target"], SINGLE)


@pytest.mark.parametrize("name", LARGE)
def test_expressions_on_large_logs(name):
    case, twin = large(name)
    family, features = columns(3)
    # The expressions read the rewards as they were logged.
    unfolded = case.log.first_steps(THICK_STEPS)
    layouts = ["by cell"] * (name != "uneven propensities") + ["by target"]
    check_fdvf(case, twin, family, lambda _, step: features(unfolded, step), layouts, SINGLE)


def test_uneven_propensities_are_never_summed_by_cell():
    """Those sums leave a row out of its cell's mean as if it had the average propensity."""
    case = large("uneven propensities")[0]
    with pytest.raises(AssertionError, match="by cell"), forced("by cell"):
        case.compare(ff.FDVF(columns(3)[0]))


@pytest.mark.parametrize("stationary", [False, True])
@pytest.mark.parametrize("name", ["endings and censoring", "a folded tail"])
def test_fitted_beliefs_get_one_answer_from_both_layouts(name, stationary):
    case = large(name)[0]
    case = replace(case, policies=[p for p in case.policies if p.table is None or len(p.table) < 2])
    found = []
    for layout in "by cell", "by target":
        with forced(layout):
            found.append(case.estimates(ff.FDVF(ff.Beliefs(), stationary=stationary), horizon=200))
    assert np.isfinite(found).all()
    np.testing.assert_allclose(*found, **SOLVED)


def test_beliefs_of_a_given_model():
    random = np.random.default_rng(0)
    initial, moves = random.dirichlet(np.ones(3)), random.dirichlet(np.ones(3), (2, 3))
    emission = random.dirichlet(np.ones(4), 3)
    log = random_log(2, 600, 5, (4, 2), ending=0.1, censoring=0.05)
    before, after = np.zeros((2, log.steps, log.episodes, 3))
    for episode, length in enumerate(log.length):
        rows = slice(length), episode
        evidence, matrices = emission.T[log.observation[rows]], moves[log.action[rows]]
        before[rows] = learning_twin.beliefs(initial, evidence, matrices)
        after[rows] = learning_twin.futures(evidence, matrices)

    def features(log, step):
        return before[step], np.hstack([after[step], plain.lag_features(log, step, 0, 1)[1]])

    case = Case(log, [random_policy(log, *pair) for pair in enumerate(KINDS)], 0.9, 2)
    family = ff.Beliefs(ff.POMDP(initial, moves, emission, np.zeros((4, 2))))
    check_fdvf(case, case, family, features, ["by target"], SINGLE)


@pytest.mark.parametrize("name", LARGE)
def test_the_residual_test(name):
    case, twin = large(name)
    smoothers = plain.smoothers(
        twin.log, partial(plain.lag_features, twin.log, history=0, future=1)
    )
    expected = [plain.residual_test(twin.log, p, twin.discount, smoothers) for p in twin.policies]
    found = [e.diagnostics.details["residual_test_z"] for e in case.compare(ff.FDVF(ff.Lags(0, 1)))]
    assert np.abs(expected).max() > 1
    np.testing.assert_allclose(found, expected, rtol=1e-3, atol=1e-3)
