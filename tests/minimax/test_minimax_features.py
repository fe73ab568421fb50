"""`Windows` and `Features`, with each estimator."""

import numpy as np
import polars as pl
import pytest

import fdvf_fast as ff
from fdvf_fast.model import examples

pytestmark = pytest.mark.usefixtures("unaudited")

ESTIMATORS = [ff.FDVF, ff.Minimax, ff.WeightedMinimax]
MODEL = examples.random_model(3, 3, 2, seed=1, reward_noise=0.2)
TARGET = examples.random_policy(MODEL, 2)
LOGS = MODEL.simulate(examples.uniform_policy(MODEL), 3000, 5)
SEEN, TAKEN = pl.col("observation"), pl.col("action")


@pytest.mark.parametrize("estimator", ESTIMATORS)
@pytest.mark.parametrize("stationary", [False, True])
def test_expressions_for_a_window_give_the_windows_answer(estimator, stationary):
    history = [(o == SEEN) & (a == TAKEN) for o in range(3) for a in range(2)]
    features = ff.Features(history, [1e9 + 5.0 * (o == SEEN) for o in range(3)])
    # Pooled, a user's future is allowed half of a short episode, so this log has three steps.
    logs = LOGS.filter(pl.col("step") < 3) if stationary else LOGS
    first, second = (
        ff.evaluate(logs, TARGET, estimator(family, stationary=stationary))
        for family in (features, ff.Windows(1, 1))
    )
    assert first.value == pytest.approx(second.value, rel=1e-4)
    assert first.stderr == pytest.approx(second.stderr, rel=1e-2)


def test_two_sets_of_expressions_in_one_comparison():
    methods = [ff.Minimax(ff.Features("observation", [part])) for part in (SEEN, SEEN == 1)]
    together = [estimate.value for estimate in ff.compare(LOGS, {"new": TARGET}, methods)]
    assert together == [ff.evaluate(LOGS, TARGET, method).value for method in methods]
    assert together[0] != together[1]


@pytest.mark.parametrize(
    ("history", "future", "cause"),
    [
        ([SEEN.shift(-1).fill_null(0)], [SEEN], "later rows"),
        ([pl.col("reward").mean()], [SEEN], "later rows"),
        ([], [pl.col("reward").cum_sum()], "earlier rows"),
        ([], [SEEN.shift(1) == 2], "earlier rows"),
        ([SEEN], [], "at least one"),
        ([3], [SEEN], "list of polars expressions"),
    ],
)
def test_bad_expressions_are_refused(history, future, cause):
    with pytest.raises(ff.InputError, match=cause):
        ff.Features(history, future)


def test_expressions_may_look_their_own_way():
    to_go = pl.col("reward").sum() - pl.col("reward").cum_sum() + pl.col("reward")
    history = [
        pl.col("reward").ewm_mean(alpha=0.5),
        SEEN.cast(pl.String).str.contains("1"),
        SEEN == 2,
    ]
    features = ff.Features(history, [to_go, SEEN == 1, SEEN == 2, pl.int_range(pl.len())])
    estimate = ff.evaluate(LOGS, TARGET, ff.FDVF(features))
    assert abs(estimate.value - MODEL.value(TARGET, 5)) < 3 * estimate.stderr < 0.3
    with pytest.raises(ff.InputError, match="bounded length"):
        ff.evaluate(LOGS, TARGET, ff.FDVF(features, stationary=True))


@pytest.mark.parametrize(
    "future", [SEEN.shift(-1), pl.col("absent"), pl.lit("text"), 1 / (SEEN - SEEN)], ids=str
)
def test_expressions_that_give_no_number_are_refused(future):
    with pytest.raises(ff.InputError):
        ff.evaluate(LOGS, TARGET, ff.Minimax(ff.Features([], [future])))


@pytest.mark.parametrize("settings", [{"history": -1}, {"future": 0}, {"future": 1.5}])
def test_bad_windows_are_refused(settings):
    with pytest.raises(ff.InputError, match="whole number"):
        ff.Windows(**settings)


def test_whole_futures_cannot_be_pooled():
    with pytest.raises(ff.InputError, match="fixed length"):
        ff.evaluate(LOGS, TARGET, ff.Minimax(ff.Windows(1, None), stationary=True))


def test_windows_too_many_for_a_dense_solve_are_solved_sparsely():
    logs, whole = MODEL.simulate(examples.uniform_policy(MODEL), 5000, 6), ff.Windows(None, None)
    with pytest.raises(ff.InputError, match=r"too large.*GiB.*Shorten"):
        ff.evaluate(logs, TARGET, ff.FDVF(whole))
    estimate = ff.evaluate(logs, TARGET, ff.Minimax(whole))
    assert estimate.diagnostics.steps["features"].max() > 4096
    assert estimate.diagnostics.details["converged"]
    assert "too_many_features" in [notice.code for notice in estimate.warnings]


@pytest.mark.parametrize("estimator", ESTIMATORS)
def test_windows_too_many_for_memory_are_refused_before_any_is_made(estimator, monkeypatch):
    monkeypatch.setattr("fdvf_fast.features.windows.MAX_BYTES", 1 << 20)
    monkeypatch.delattr("fdvf_fast.features.windows.engine.window_hashes")
    with pytest.raises(ff.InputError, match=r"distinct windows need about .* use Lags"):
        ff.evaluate(LOGS, TARGET, estimator(ff.Windows(None, None)))


def test_a_history_that_identifies_nothing_is_flagged():
    estimate = ff.evaluate(LOGS, np.eye(2)[[0, 0, 0]], ff.Minimax(ff.Windows(0, 1)))
    assert "not_identified" in [notice.code for notice in estimate.warnings if notice.unreliable]
