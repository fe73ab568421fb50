"""A remedy works when it is followed."""

import re

import numpy as np
import polars as pl
import pytest
from verdict_worlds import LOGGER, MORE, POOLED, shop, true_value

import fdvf_fast as ff
from estimates import codes
from fdvf_fast.findings import Kind
from fdvf_fast.methods.registry import METHODS

ALWAYS = np.array([[0.0, 1.0]] * 3)


def remedy(estimate, code):
    return next(notice.remedy for notice in estimate.warnings if notice.code == code)


@pytest.mark.parametrize("kind", Kind, ids=lambda kind: kind.name)
def test_advice_cannot_go_round_in_a_circle(kind):
    """Under `auto` it names no method, and under another it names only `auto`."""
    named = r'method="?(\w+)|\b(?:use|try) (' + "|".join(METHODS) + r")\b"
    assert not re.search(named, kind.value.remedy, re.IGNORECASE)
    assert {first or second for first, second in re.findall(named, kind.value.if_named)} <= {"auto"}


@pytest.mark.parametrize(
    ("method", "code", "episodes", "steps", "target"),
    [
        ("fqe", "hidden_state", 3000, 4, MORE),
        ("wpdis", "low_effective_sample", 1000, 12, ALWAYS),
        ("fdvf", "too_many_features", 40, 60, MORE),
        ("model", "no_standard_error", 600, 4, MORE),
    ],
)
def test_auto_answers_where_a_named_method_sends_to_it(method, code, episodes, steps, target):
    rows = shop(episodes, steps, users=10**5)
    assert 'method="auto"' in remedy(ff.evaluate(rows, target, method), code)
    found = ff.evaluate(rows, target)
    assert found.reliable
    assert abs(found.value - true_value(target, steps)) < 3 * found.stderr < found.value


def test_marking_cut_off_episodes_ends_the_drift():
    rows = shop(1500, 12, users=10**5).filter(pl.col("step") <= 5 + pl.col("episode") % 7)
    assert "truncated=" in remedy(ff.evaluate(rows, MORE, POOLED), "not_stationary")
    marked = ff.evaluate(ff.Logs(rows, truncated=pl.lit(True)), MORE, POOLED, horizon=12)
    assert "not_stationary" not in codes(marked)
    assert abs(marked.value - true_value(MORE, 12)) < 4 * marked.stderr


def test_the_horizon_that_is_named_leaves_out_the_strays():
    rows = shop(2000)
    stray = rows.head(400).with_columns(episode=pl.lit(-1, pl.Int64), step=pl.int_range(400))
    rows = pl.concat([rows, stray.cast(rows.schema)])
    horizon = re.search(r"horizon=(\d+)", remedy(ff.evaluate(rows, MORE), "thin_tail"))[1]
    found = ff.evaluate(rows, MORE, horizon=int(horizon))
    assert found.reliable
    assert "thin_tail" not in codes(found)


def test_memory_lets_a_target_see_the_step_before():
    last = pl.col("observation").shift().over("episode").fill_null(0)
    target = ff.Policy(probabilities={1: 0.2 + 0.3 * last, 0: 0.8 - 0.3 * last})
    assert "memory=" in remedy(ff.evaluate(shop(), target, "fdvf"), "target_sees_more")
    last = pl.col("observation_lag1").fill_null(0)
    target = ff.Policy(probabilities={1: 0.2 + 0.3 * last, 0: 0.8 - 0.3 * last})
    assert "target_sees_more" not in codes(ff.evaluate(ff.Logs(shop(), memory=1), target, "fdvf"))


def test_keeping_to_logged_actions_restores_the_overlap():
    rows = shop().with_columns(
        action=pl.col("action") * (pl.col("observation") > 0),
        propensity=pl.when(pl.col("observation") > 0).then("propensity").otherwise(1.0),
    )
    assert "no_overlap" in codes(ff.evaluate(rows, MORE))
    assert ff.evaluate(rows, np.vstack([[1, 0], MORE[1:]])).reliable


def test_more_episodes_and_merged_segments_get_a_verdict():
    rows = shop().with_columns(shop=pl.col("episode") // 10)
    small = ff.compare(rows.filter(pl.col("shop") < 6), {"more": MORE}, by="shop")
    assert "merge" in remedy(small.estimate("more", segment="0"), "small_sample")
    merged = ff.compare(rows, {"more": MORE}, by=pl.col("shop") // 30)
    assert merged.verdicts()["obstacle"].is_null().all()


def test_the_right_propensities_end_the_mismatch():
    rows = shop(3000)
    of_treating = rows.with_columns(propensity=LOGGER[rows["observation"], 1])
    assert "propensity_mismatch" in codes(ff.evaluate(of_treating, MORE))
    assert ff.evaluate(of_treating, MORE, behavior=LOGGER).reliable
