"""Propensities that are inferred, and drop-out that is corrected for."""

import polars as pl
from studies import TREAT, col, finds, judged, logs_of, visits

import fdvf_fast as ff
from executors import process_pool


def test_an_interaction_that_confounds_is_found_and_a_lasting_effect_is_kept():
    found = judged(logs_of(visits(1500, 4, lasting=1.0)), {"new": TREAT})["new"]
    assert finds(found, 0.5 * (4 + 3), stderr=0.3)
    assert "100% of the rows" in found["said"] and "floor of 0.01" in found["said"]


def test_a_log_beyond_the_sample_is_scored_by_the_sample_s_models(monkeypatch):
    monkeypatch.setattr("fdvf_fast.behavior.inferred.SAMPLE_ROWS", 1500)
    monkeypatch.setattr("fdvf_fast.methods.adjusted.SAMPLE_ROWS", 1500)
    assert finds(judged(logs_of(visits(6000, 1)), {"new": TREAT})["new"], 0.5, stderr=0.025)


def test_workers_give_the_same_answer():
    logs, rules = logs_of(visits(300, 2, leaving=0.3)), {"new": TREAT}
    rules["change"] = ff.Policy(action=pl.max_horizontal("action", "sex"))
    with process_pool(1) as executor:
        assert judged(logs, rules, executor=executor) == judged(logs, rules)


def test_only_the_gaps_are_filled():
    rows = visits(1000, 1)
    gaps = rows.with_columns(propensity=pl.when(col("episode") % 4 > 0).then("p"))
    assert "25% of the rows" in judged(logs_of(gaps), {"new": TREAT})["new"]["said"]
    whole = logs_of(rows, propensity="p")
    assert judged(whole, {"new": TREAT}) == judged(whole, {"new": TREAT}, behavior=None)


def test_a_column_that_a_rule_reads_is_adjusted_for_in_that_rule_alone():
    logs = logs_of(visits(1500, 1), observation="sex")
    severe = ff.Policy(action=(col("severity") > -9).cast(int))
    both = judged(logs, {"blind": TREAT, "severe": severe})
    assert finds(both["severe"], 0.5, stderr=0.06) and both["blind"]["difference"] > 1
    assert judged(logs, {"blind": TREAT})["blind"]["difference"] == both["blind"]["difference"]


def test_what_follows_the_action_and_what_was_never_tried_get_no_verdict():
    rows = visits(1000, 1).with_columns(cost=2.5 * col("action"))
    barred = rows.with_columns(action=col("action") * (col("severity") < 1))
    for logs, named in (logs_of(rows, "cost"), "'cost'"), (logs_of(barred), "'severity'"):
        found = judged(logs, {"new": TREAT})["new"]
        assert found["verdict"] == "no verdict" and named in found["said"]
    assert judged(logs_of(rows, "reward"), {"new": TREAT})["new"]["verdict"] == "no verdict"


def test_drop_out_that_follows_the_reward_is_corrected_for():
    logs = logs_of(visits(2500, 3, leaving=0.6), propensity="p")
    result = ff.compare(logs, {"new": TREAT}, horizon=3)
    for estimate, truth in (result.estimate("new"), 3), (result.estimate("logging policy"), 1.5):
        assert estimate.reliable and abs(estimate.value - truth) < 3 * estimate.stderr < 1
        assert "corrected_dropout" in {warning.code for warning in estimate.warnings}
    plain = ff.evaluate(logs, TREAT, "wpdis", horizon=3)
    assert not plain.reliable and plain.value > 3.8


def test_drop_out_that_leaves_none_like_them_is_withheld():
    logs = logs_of(visits(1000, 2, leaving=1.0), propensity="p")
    found = judged(logs, {"new": TREAT}, behavior=None, horizon=2)["new"]
    assert found["verdict"] == "no verdict" and "informative_dropout" in found["codes"]


def test_a_policy_is_learned_without_propensities():
    gain = ff.learn(logs_of(visits(1500, 1)), behavior=ff.Inferred()).gain
    assert gain.reliable and abs(gain.value - 0.5) < 3 * gain.stderr < 0.25
