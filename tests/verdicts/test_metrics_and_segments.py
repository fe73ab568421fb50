"""Directions, margins and ratios; and segments, against the log's parts on their own."""

import numpy as np
import polars as pl
import pytest
from verdict_worlds import METHODS, MORE, REFUND, TARGETS, figures, name_of, shop, true_value

import fdvf_fast as ff
from estimates import codes

pytestmark = pytest.mark.usefixtures("unaudited")


def test_a_cost_turns_the_verdicts_and_the_ranks_but_no_sign():
    metrics = {"plain": "refund", "cost": ff.Metric("refund", greater_is_better=False)}
    result = ff.compare(shop(3000), TARGETS, rewards=metrics)
    plain, cost = (result.verdicts().filter(reward=name) for name in metrics)
    assert plain["verdict"].to_list() == ["better", "worse"] == cost["verdict"].to_list()[::-1]
    np.testing.assert_allclose(figures(plain), figures(cost))
    assert result.rank()["policy"].to_list() == ["more", "less"]
    assert result.rank("cost")["policy"].to_list() == ["less", "more"]


@pytest.mark.parametrize(
    ("margin", "verdict", "passes"), [(0.5, "within margin", True), (0.02, "worse", False)]
)
def test_a_margin_is_a_guard_rail(margin, verdict, passes):
    rail = ff.Metric("refund", greater_is_better=False, margin=margin)
    result = ff.compare(shop(3000), {"more": MORE}, rewards=["reward", rail])
    assert result.verdicts()["verdict"].to_list() == ["better", verdict]
    assert result.rank()["passes"].item() is passes
    assert ("is the one to try" in str(result)) is passes


def test_a_ratio_has_the_delta_methods_error():
    rows = shop()
    result = ff.compare(rows, {"more": MORE}, ["pdis"], rewards=[ff.Metric("reward", per="orders")])
    ratio = pl.Series(MORE[rows["observation"], rows["action"]]) / rows["propensity"]
    top, bottom = (
        rows.with_columns(ratio=ratio)
        .group_by("episode")
        .agg((pl.col("reward", "orders") * pl.col("ratio").cum_prod()).sum())
        .to_numpy()
        .T[1:]
    )
    value = top.sum() / bottom.sum()
    (found,) = result
    assert found.value == pytest.approx(value)
    expected = np.std(top - value * bottom, ddof=1) / bottom.mean() / np.sqrt(len(top))
    assert found.stderr == pytest.approx(expected, rel=0.01)


@pytest.mark.parametrize("method", METHODS, ids=name_of)
def test_the_mean_for_a_step_is_the_sum_over_the_steps(method):
    metrics = {"sum": "refund", "mean": ff.Metric("refund", per=1)}
    total, mean = ff.compare(shop(), {"more": MORE}, [method], rewards=metrics)
    assert 4 * mean.value == pytest.approx(total.value, abs=0.2 * total.stderr)
    assert abs(total.value - true_value(MORE, rewards=REFUND)) < 4 * total.stderr < 0.4


def test_a_baseline_whose_denominator_is_near_zero_gives_no_verdict():
    centred = pl.col("reward") - shop()["reward"].mean()
    result = ff.compare(shop(), TARGETS, rewards=[ff.Metric("refund", per=centred)])
    assert set(result.verdicts()["verdict"]) == {"no verdict"}


@pytest.mark.parametrize("wrong", [{"margin": 0}, {"margin": "a"}, {"greater_is_better": "no"}])
def test_a_bad_metric_is_refused(wrong):
    with pytest.raises(ff.InputError, match=next(iter(wrong))):
        ff.Metric("refund", **wrong)


@pytest.mark.parametrize("method", METHODS, ids=name_of)
def test_a_segment_gets_what_its_own_log_would(method):
    rows = shop(1200)
    found = ff.compare(rows, TARGETS, [method], by="country").differences()
    assert found["segment"].unique(maintain_order=True).to_list() == [None, "de", "fr"]
    for name, part in (None, rows), ("fr", rows.filter(country="fr")):
        within = figures(found.filter(pl.col("segment").eq_missing(name)))
        alone = figures(ff.compare(part, TARGETS, [method]).differences())
        # Under `auto`, segments share the features that were fitted to the whole log.
        slack = 0.5 * alone[:, 1].max() if method == "auto" and name else 1e-6
        np.testing.assert_allclose(within, alone, atol=slack)


def test_small_and_unnamed_segments_are_flagged_and_kept():
    episode = pl.col("episode")
    label = pl.when(episode < 1).then(pl.lit("one")).when(episode < 8).then(pl.lit("few"))
    result = ff.compare(shop().with_columns(kind=label), {"more": MORE}, by="kind")
    verdicts = dict(result.verdicts().select("segment", "verdict").rows())
    assert len(verdicts) == 4
    assert (verdicts[None], verdicts["one"], verdicts["few"]) == ("better", *["no verdict"] * 2)
    assert "small_sample" in codes(result.estimate("more", segment="few"))
    assert sum(each.log.episodes for each in result if each.segment) == 600


def test_a_segment_that_changes_is_refused():
    with pytest.raises(ff.InputError, match=r"'observation'.* episode \d"):
        ff.compare(shop(), TARGETS, by="observation")


def test_a_segment_that_is_harmed_is_named():
    turned = pl.when(pl.col("episode") % 4 == 0)
    rows = shop(3000).with_columns(
        reward=turned.then(-pl.col("reward")).otherwise("reward"),
        plan=turned.then(pl.lit("free")).otherwise(pl.lit("paid")),
    )
    assert "it is worse in free" in str(ff.compare(rows, {"more": MORE}, by="plan"))
