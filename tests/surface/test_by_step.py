"""The answer at growing horizons, against exact values and against calls with that horizon."""

import pickle

import numpy as np
import polars as pl
import pytest
from matplotlib.figure import Figure
from surface_cases import MODEL, PROMOTE, SUPPORT, UNIFORM, log

import fdvf_fast as ff
from fdvf_fast.answers import horizons

pytestmark = pytest.mark.usefixtures("unaudited")
TARGETS = {"support": SUPPORT, "promote": PROMOTE}


def covers(rows, truths, name="value"):
    """At twice the interval's reach, since many rows are checked."""
    prefix = "" if name == "value" else "difference_"
    lower, upper = (2 * rows[prefix + end] - rows[name] for end in ("lower", "upper"))
    truths = pl.Series(truths, dtype=pl.Float64)
    return ((lower - 1e-6 <= truths) & (truths <= upper + 1e-6)).all()


def exact(policy, rows, discount=1.0):
    model = ff.read_pomdp(MODEL)
    return np.array([model.value(policy, steps, discount=discount) for steps in rows["horizon"]])


@pytest.fixture(scope="module")
def result():
    return ff.compare(log(), TARGETS, by_step=True, discount=0.9)


def test_the_curve_follows_the_exact_values(result):
    columns = "policy reward horizon value stderr lower upper difference"
    assert result.by_step().columns[:8] == columns.split()
    assert result.by_step().columns[8:] == ["difference_lower", "difference_upper", "reliable"]
    for name, policy in TARGETS.items():
        rows = result.by_step().filter(policy=name)
        assert rows["horizon"].to_list() == [1, 2, 3, 4, 5, 6] and rows["reliable"].all()
        assert covers(rows, values := exact(policy, rows, 0.9))
        assert covers(rows, values - exact(UNIFORM, rows, 0.9), "difference")
        assert rows["stderr"].max() < 1.5 * rows["stderr"][-1]
        assert rows["stderr"][0] < rows["stderr"][-1] / 3


def test_the_curve_leads_up_to_the_chosen_method_s_answer(result):
    biased = ff.compare(log(), TARGETS, ["fqe"], by_step=True, discount=0.9).by_step()
    apart = (biased["difference"] - result.by_step()["difference"])[:6]
    assert abs(apart[0]) < abs(apart[5]) / 5 and 0.5 < apart[4] / apart[5] < 1
    assert not biased["reliable"].any()


@pytest.mark.parametrize("baseline", [None, "promote"])
def test_the_last_row_is_the_main_answer(result, baseline):
    last = result.by_step(baseline).filter(policy="support").row(-1, named=True)
    value, gap = result.estimate("support"), result.differences(baseline).row(0, named=True)
    assert (last["value"], last["lower"], last["upper"]) == (value.value, *value.interval)
    assert (last["difference"], last["difference_lower"]) == (gap["difference"], gap["lower"])


def test_a_baseline_s_curve_is_subtracted(result):
    ours, base = result.by_step("promote").partition_by("policy")
    assert covers(ours, exact(SUPPORT, ours, 0.9) - exact(PROMOTE, ours, 0.9), "difference")
    assert base["difference"].to_list() == base["difference_upper"].to_list() == [0] * 6


def test_it_is_drawn_printed_and_stored(result):
    ax = result.plot("steps", ax=Figure().add_subplot())
    gains = result.by_step().filter(policy=result.rank()["policy"][0])["difference"]
    assert list(ax.lines[0].get_ydata()) == gains.to_list() and len(ax.collections) == 2
    assert "The gain so far, by step" in str(result)
    assert pickle.loads(pickle.dumps(result)).to_dict()["by_step"] == result.by_step().to_dicts()


def test_it_must_be_asked_for_and_changes_no_answer():
    plain = ff.compare(log(), TARGETS, ["wpdis"])
    for call in plain.by_step, lambda: plain.plot("steps"):
        with pytest.raises(ff.InputError, match="by_step=True"):
            call()
    asked = ff.compare(log(), TARGETS, ["wpdis"], by_step=True)
    assert asked.verdicts()["lower"].to_list() == pytest.approx(plain.verdicts()["lower"].to_list())


def test_ratios_segments_clusters_and_weights_match_calls_with_that_horizon():
    episode = pl.col("episode")
    logs = ff.Logs(log(), cluster=episode // 3, sample_weight=1 + episode % 4)
    rewards = {"per step": ff.Metric("reward", per=1), "steps": pl.lit(1.0)}
    asked = {"methods": ["wpdis", "is"], "rewards": rewards, "by": episode // 3 % 2}
    curve = ff.compare(logs, TARGETS, horizon=4, by_step=True, **asked).by_step()
    short = ff.compare(logs, TARGETS, horizon=2, **asked).to_polars().filter(method="wpdis")
    rows = curve.filter(horizon=2)
    assert curve["horizon"].max() == 4 and rows[:, :3].equals(short[:, :3])
    assert covers(rows, short["value"])
    assert rows.filter(reward="steps")["value"].to_list() == pytest.approx([2] * 6)


def test_cut_off_episodes_are_not_taken_to_have_ended():
    last = 2 + pl.col("episode") % 4
    logs = ff.Logs(log().filter(pl.col("step") <= last), truncated=pl.col("step") == last)
    rows = ff.compare(logs, {"a": SUPPORT}, ["wdr"], horizon=6, by_step=True).by_step()
    assert covers(rows, exact(SUPPORT, rows))
    pooled = ff.FDVF(ff.Lags(2, 2), stationary=True)
    rows = ff.compare(logs, {"a": SUPPORT}, [pooled], discount=0.6, by_step=True).by_step()
    assert rows["horizon"][-1] is None and covers(rows[:-1], exact(SUPPORT, rows[:-1], 0.6))


def test_a_long_log_has_few_horizons_and_is_scored_in_part(monkeypatch):
    whole = ff.compare(log(1500, 26), {"a": SUPPORT}, ["fdvf"], by_step=True).by_step()
    monkeypatch.setattr(horizons, "SCORED_ROWS", 8000)
    rows = ff.compare(log(1500, 26), {"a": SUPPORT}, ["fdvf"], by_step=True).by_step()
    assert rows["horizon"].to_list() == [*range(3, 26, 3), 26]
    assert covers(rows, exact(SUPPORT, rows))
    assert 1.3 < rows["stderr"][0] / whole["stderr"][0] < 3


def test_a_fault_of_the_log_reaches_every_row():
    wrong = log().with_columns(propensity=pl.when(pl.col("action") == 0).then(0.6).otherwise(0.2))
    rows = ff.compare(wrong, {"a": SUPPORT}, ["wpdis"], by_step=True).by_step()
    assert rows.height == 6 and not rows["reliable"].any()


def test_one_step_is_one_row():
    rows = ff.compare(log(), TARGETS, horizon=1, by_step=True).by_step()
    assert rows["horizon"].to_list() == [1, 1]
