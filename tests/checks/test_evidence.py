"""No verdict is given without evidence, and each remedy leads to the right one."""

import datetime as dt
from dataclasses import replace

import numpy as np
import polars as pl
import pytest
from clinic import EFFECT, STEPS, Clinic, col
from sklearn.tree import DecisionTreeClassifier

import fdvf_fast as ff
from estimates import codes, covers

TREAT = ff.Policy(action=pl.lit(1))


def coin_flips(episodes, steps, seed=0):
    """Treating pays 0.4 at once, and a lasting level shows in the observation."""
    random, count = np.random.default_rng(seed), episodes * steps
    episode, step = np.divmod(np.arange(count), steps)
    level, action = random.integers(2, size=episodes)[episode], random.integers(2, size=count)
    reward = level + 0.4 * action + random.normal(size=count)
    columns = {"episode": episode, "step": step, "observation": level, "action": action}
    return pl.DataFrame(
        columns | {"reward": reward, "propensity": 0.5, "luck": random.random(count)}
    )


def verdict(logs, policy=TREAT, **keywords):
    return ff.compare(logs, {"new": policy}, **keywords).verdicts().row(0, named=True)


@pytest.mark.parametrize("columns", [False, True])
def test_a_gap_that_the_policy_keeps_out_of_is_no_fault(columns):
    clinic = Clinic(columns=columns, barred=True)
    careful = ff.Policy(action=col("grade").is_in([1, 2]).cast(pl.Int64))
    found = clinic.judged(policy=careful)
    assert found["verdict"] == "better"
    assert abs(found["difference"] - EFFECT * STEPS * 0.15) < 3 * found["stderr"]


def test_a_gap_in_two_rows_of_a_hundred_is_found_in_a_column_of_numbers():
    clinic = Clinic(columns=True, episodes=5000)
    frail = col("pulse") > 2.05
    rows = clinic.rows.with_columns(
        action=pl.when(frail).then(0).otherwise("action"),
        propensity=pl.when(frail).then(1.0).otherwise("propensity"),
    )
    found = clinic.judged(clinic.logs(rows=rows))
    assert "no_overlap" in found["codes"] and "'pulse'" in found["said"]


@pytest.mark.parametrize("columns", [False, True])
def test_learning_meets_the_same_checks(columns):
    clinic = Clinic(columns=columns, barred=True)
    fit = ff.learn(clinic.logs())
    chosen = clinic.rows.with_columns(chosen=fit.to_expr())
    assert chosen.filter(grade=3)["chosen"].sum() == 0 < chosen["chosen"].sum()
    leaky = ff.learn(replace(clinic, barred=False).logs("bill"))
    assert "propensity_mismatch" in str(leaky)


def test_shifting_the_column_that_the_action_sets_restores_the_verdict():
    clinic = Clinic()
    assert clinic.judged(clinic.logs(col("bill").shift().alias("last_bill")))["verdict"] == "better"


def test_sample_weights_undo_a_log_that_was_thinned_by_outcome():
    rows = coin_flips(40_000, 1).with_columns(
        reward=(col("luck") < 0.05 + 0.2 * col("action")) * 1.0
    )
    kept = rows.filter((col("reward") > 0) | (col("episode") % 5 == 0))
    kept = kept.with_columns(weight=5 - 4 * col("reward"))
    assert verdict(kept)["verdict"] == "no verdict"
    for behavior in (None, ff.Counts()):
        found = verdict(ff.Logs(kept, sample_weight="weight"), behavior=behavior)
        assert abs(found["difference"] - 0.1) < 3 * found["stderr"] < 0.015


def test_a_harm_that_was_never_seen_under_the_policy_does_not_pass_a_guard_rail():
    rows = coin_flips(600, 1).with_columns(harm=1.0 * (col("action") == 0) * (col("luck") < 0.004))
    guard = {"harm": ff.Metric("harm", greater_is_better=False, margin=0.001)}
    assert rows["harm"].sum() > 0
    assert verdict(rows, rewards=guard)["verdict"] not in ("better", "within margin")


def test_policies_that_differ_only_off_the_log_get_no_verdict():
    policies = {str(other): ff.Policy(probabilities={1: 0.7, other: 0.3}) for other in (5, 6)}
    assert ff.compare(coin_flips(500, 2), policies).verdicts("5")["verdict"][0] == "no verdict"


def cut_off(chance):
    rows = coin_flips(4000, 5).with_columns(lost=col("luck") < chance)
    return ff.Logs(
        rows.filter(~col("lost").shift().cum_max().over("episode").fill_null(False)),
        truncated="lost",
    )


def test_dropping_out_at_random_is_no_fault():
    assert covers(ff.evaluate(cut_off(0.15), TREAT, horizon=5), 4.5, stderr=0.2)


def test_dropping_out_by_the_state_gives_no_wrong_value():
    found = ff.evaluate(cut_off(0.3 * col("observation")), TREAT, horizon=5)
    assert "corrected_dropout" in codes(found) and covers(found, 4.5, stderr=0.2)


@pytest.mark.parametrize("kind", ["date", "time", "week"])
def test_episodes_that_stop_at_the_export_are_found_and_can_be_marked(kind):
    day = col("episode") % 8 + col("step")
    stamps = {
        "date": dt.date(2025, 3, 1) + pl.duration(days=day),
        "time": dt.datetime(2025, 3, 1) + pl.duration(days=day, minutes=col("episode") % 700),
        "week": 10 + day,
    }
    rows = coin_flips(3000, 6).with_columns(day=day, step=stamps[kind])
    assert verdict(rows, horizon=6)["verdict"] == "better"
    assert verdict(rows.filter(col("episode") % 8 < 3), horizon=6)["verdict"] == "better"
    rows = rows.filter(col("day") < 8)
    assert "unmarked_cut_off" in codes(ff.evaluate(rows, TREAT, horizon=6))
    assert covers(ff.evaluate(ff.Logs(rows, truncated=col("day") == 7), TREAT, horizon=6), 5.4, 0.3)
    assert ff.evaluate(ff.Logs(rows, truncated=pl.lit(False)), TREAT).reliable


def test_steps_that_count_down_to_an_event_are_no_export():
    rows = coin_flips(2000, 5).filter(col("step") >= col("episode") % 4)
    found = ff.evaluate(rows.with_columns(step=col("step") - 5), TREAT)
    assert "unmarked_cut_off" not in codes(found)


def test_a_horizon_far_past_the_log_is_withheld_until_it_is_explained():
    rows = coin_flips(2000, 3)
    assert "horizon_past_log" in codes(ff.evaluate(rows, TREAT, horizon=12))
    assert covers(ff.evaluate(rows, TREAT), 2.7, stderr=0.15)


def test_a_model_that_memorised_the_log_is_caught_and_its_training_code_is_not():
    rows = coin_flips(3000, 1).with_columns(reward=col("reward") - 0.4 * col("action"))
    logs = ff.Logs(rows, observation="luck")

    def train(part):
        best = part.select((col("reward") > 0.5) == (col("action") == 1)).to_series().cast(int)
        return DecisionTreeClassifier(random_state=0).fit(part.select("luck"), best)

    assert "memorised_log" in codes(ff.evaluate(logs, ff.Policy.from_model(train(rows))))
    assert verdict(logs, ff.Policy.from_learner(train))["verdict"] == "no clear difference"


@pytest.mark.parametrize(
    "rule",
    [col("luck") > col("luck").mean(), col("luck").rank() < 50, col("luck").shift(-1) > 0.5],
    ids=["mean", "rank", "next"],
)
def test_a_rule_that_reads_later_rows_is_refused(rule):
    with pytest.raises(ff.InputError, match="Policy 'new'"):
        verdict(coin_flips(200, 4), ff.Policy(action=rule.fill_null(False).cast(pl.Int64)))
