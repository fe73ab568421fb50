"""The rule on candidates that are set by hand, and its promises on whole logs."""

import numpy as np
import polars as pl
import pytest
from worlds import coin_log

import fdvf_fast as ff
from estimates import codes
from fdvf_fast.methods.auto.candidates import Estimator
from fdvf_fast.methods.auto.rule import Evidence, weigh
from fdvf_fast.results.intervals import Leeway

col = pl.col
OFTEN, SELDOM = np.array([[0.1, 0.9]]), np.array([[0.7, 0.3]])


def weighed(doubted="", is_wide=False, **candidates):
    """Each candidate is its gain and its noise. Their errors are independent."""
    gains, noise = np.array(list(candidates.values()), float).T
    count, doubts = len(gains), np.array([name == doubted for name in candidates])
    known = (
        np.diag(noise**2),
        np.full(count, 1e6),
        doubts,
        np.zeros(count, bool),
        np.zeros((count, 2)),
    )
    return weigh(
        Evidence([Estimator[name] for name in candidates], gains, *known, 0.3, 1e4, 1e4, is_wide)
    )


def test_a_sharp_estimate_keeps_its_weight_until_a_gap_shows():
    near, far = (weighed(BELIEFS=(10, 0.1), WEIGHTS=(10 + gap, 1)) for gap in (2, 6))
    assert near.weights[0] > 0.99 and far.weights[0] < 0.01
    assert far.biases[0] == pytest.approx(5.6, abs=0.1)


def test_a_doubted_estimate_is_known_only_as_well_as_its_check():
    assert weighed("BELIEFS", BELIEFS=(10, 0.1), WEIGHTS=(10, 1)).weights[0] < 0.3


def test_an_estimate_shares_the_bias_of_its_check():
    assert weighed(NEAR=(0, 3), WHOLE=(0, 0.1), PAIRS=(5, 0.1)).biases[0] > 4.9


def test_whichever_of_runs_and_pairs_adds_more_checks_the_other():
    for runs, pairs in (9, 4), (4, 9):
        weights = weighed(WHOLE=(1, 0.1), RUNS_OF_4=(runs, 0.2), PAIRS=(pairs, 0.2)).weights
        assert weights @ [1, runs, pairs] > 8


def test_a_model_of_many_columns_is_never_taken_as_exact():
    labels, columns = (weighed(is_wide=wide, BELIEFS=(10, 1e-6)).ratio for wide in (False, True))
    assert labels == pytest.approx(1) and columns > 1.01


def test_a_bias_that_outweighs_the_gain_takes_away_its_sign():
    found = weighed(WHOLE=(20, 0.01), RUNS_OF_8=(0.5, 0.01))
    assert found.slack > found.weights @ [20, 0.5]


def test_a_ratio_never_carries_an_end_across_zero():
    assert Leeway(2).widened((1, 3)) == (0.5, 6)
    assert Leeway(2).widened((-3, -1)) == (-6, -0.5)
    assert Leeway(2, 1, 0).widened((-1, 3)) == (-3, 6)


@pytest.mark.parametrize(("seed", "level"), [(0, 0.95), (1, 0.999)])
def test_a_larger_effect_never_loses_its_verdict(seed, level):
    late = col("action").shift(5, fill_value=0).over("episode")
    for size in 0.2, 1, 50:
        logs = coin_log(300, 30, seed).with_columns(reward=size * late + col("luck"))
        found = ff.compare(logs, {"often": OFTEN}, level=level).verdicts().row(0, named=True)
        assert found["verdict"] == "better" and found["lower"] < 10 * size < found["upper"]
        assert found["upper"] < 30 * size


def test_gains_add_up_and_flip_when_two_policies_are_swapped():
    earlier = col("action").shift(2, fill_value=0).over("episode")
    logs = coin_log(800, 10).with_columns(reward=earlier * col("action") + col("luck"))
    result = ff.compare(logs, {"often": OFTEN, "seldom": SELDOM})
    often, seldom, logging = (
        result.estimate(name).value for name in ("often", "seldom", "logging policy")
    )
    assert result.differences()["difference"].to_list() == pytest.approx(
        [often - logging, seldom - logging]
    )
    forth, back = (result.differences(name).row(0, named=True) for name in ("seldom", "often"))
    assert forth["difference"] == pytest.approx(often - seldom) == -back["difference"]
    assert (forth["lower"], forth["upper"], forth["stderr"]) == (
        -back["upper"],
        -back["lower"],
        back["stderr"],
    )
    assert forth["lower"] < 8 * (0.81 - 0.09) < forth["upper"]


def test_a_value_that_hangs_on_runs_is_found():
    run = col("action").rolling_sum(7).over("episode").fill_null(0) == 7
    logs = coin_log(3000, 20).with_columns(reward=run - 0.1 * col("action") + col("luck"))
    found = ff.compare(logs, {"often": OFTEN}).verdicts().row(0, named=True)
    assert found["verdict"] == "better"
    assert found["lower"] < 14 * (0.9**7 - 0.5**7) - 0.8 < found["upper"]


def test_a_risk_stays_within_its_bounds():
    relapse = col("luck") < 0.06 * (1 - col("action")) + 0.002
    logs = coin_log(200, 8).with_columns(reward=relapse)
    logs = logs.filter(col("reward").shift(fill_value=False).cum_sum().over("episode") == 0)
    estimate = ff.evaluate(logs, [[0, 1]])
    assert estimate.interval[0] == 0 <= estimate.value < estimate.interval[1] <= 1


def test_uneven_lengths_cost_a_trial_little():
    def gain(logs, **question):
        result = ff.compare(logs, {"often": OFTEN}, **question)
        return result.verdicts().row(0, named=True), codes(result.estimate("often"))

    logs = coin_log(37, 230).with_columns(reward=5 + 0.3 * col("action") + 2 * col("luck"))
    uneven = logs.filter(col("step") < 150 + col("episode") * 13 % 81)
    (even, _), (found, notes) = gain(logs.filter(col("step") < 210)), gain(uneven)
    assert found["lower"] < 0.12 * uneven.height / 37 < found["upper"] and "lengths_fixed" in notes
    assert found["upper"] - found["lower"] < 1.5 * (even["upper"] - even["lower"])
    rate, _ = gain(uneven, rewards={"rate": ff.Metric("reward", per=1)})
    assert 0.05 < rate["lower"] < 0.12 < rate["upper"] < 0.25
    # Where the length is the reward, nothing may be assumed of it.
    assert "lengths_fixed" not in gain(uneven.with_columns(reward=1.0))[1]


def test_runs_that_the_log_lacks_check_nothing():
    action = (4 * col("draw")).cast(pl.Int64)
    logs = coin_log(3000, 16).with_columns(action=action, propensity=0.25)
    estimate = ff.evaluate(logs.with_columns(reward=(action == 2) + col("luck")), [[0, 0, 1, 0]])
    assert "direct, runs of 9" not in estimate.diagnostics.ladder["rung"]
    assert estimate.reliable and estimate.value == pytest.approx(24, abs=0.3)
