"""Observations of many columns, against a simulator's true values."""

import numpy as np
import polars as pl
import pytest

import fdvf_fast as ff
import shop
from estimates import codes, covers
from executors import process_pool
from shop import COLUMNS, RULE, described

TARGET = ff.Policy(action=RULE)


def test_the_default_is_right_and_far_sharper_than_weights():
    result = ff.compare(described(shop.log(3000)), {"rule": TARGET}, ["auto", "wpdis"])
    auto, weighted = result
    assert auto.reliable
    assert covers(auto, shop.true_value(RULE), weighted.stderr / 1.5)
    gain = result.verdicts().row(0, named=True)
    assert 0 < gain["lower"] < shop.true_value(RULE) - shop.true_value() < gain["upper"]


@pytest.mark.parametrize(
    "method", ["fqe", "dr", "wdr", "fdvf", ff.FDVF(ff.Beliefs(), stationary=True)], ids=str
)
def test_named_methods_are_right_on_the_same_features(method):
    assert covers(ff.evaluate(described(shop.log(3000)), TARGET, method), shop.true_value(RULE), 1)


def test_a_model_stands_in_for_the_episodes_that_the_weights_lack():
    logs, target = described(shop.log(400, steps=14)), ff.Policy(action=pl.lit("sell"))
    assert ff.evaluate(logs, target, "wpdis").diagnostics.steps["mean_weight"][-1] == 0
    assert "wdr" in ff.evaluate(logs, target).diagnostics.ladder["rung"]


def test_episodes_may_end_or_be_cut_off():
    ending = ff.evaluate(described(shop.log(3000, leaving=0.1)), TARGET)
    assert covers(ending, shop.true_value(RULE, leaving=0.1), 0.4)
    cut = shop.log(3000).filter(pl.col("step") <= 2 + pl.col("episode") % 4)
    found = ff.evaluate(described(cut, truncated=pl.lit(True)), TARGET, horizon=shop.STEPS)
    assert covers(found, shop.true_value(RULE), 0.4)


def test_few_long_episodes_are_pooled_and_nine_get_no_verdict():
    rows = shop.log(60, steps=80)
    found = ff.evaluate(described(rows), TARGET)
    assert covers(found, shop.true_value(RULE, steps=80), 35)
    assert found.diagnostics.ladder["rung"].str.contains("pooled").any()
    nine = ff.compare(described(rows.filter(pl.col("episode") < 9)), {"rule": TARGET})
    assert nine.verdicts()["verdict"].item() == "no verdict"


def test_clusters_weights_and_segments_on_workers(tmp_path):
    episode = pl.col("episode")
    for part, rows in enumerate(shop.log(1500).iter_slices(2500)):
        rows.write_parquet(tmp_path / f"{part}.parquet")
    logs = described(tmp_path, cluster=episode // 3, sample_weight=1 + episode % 2)
    alone = ff.compare(logs, {"rule": TARGET}, by=episode % 3)
    assert all(covers(each, shop.true_value(RULE), 0.7) for each in alone)
    with process_pool() as pool:
        shared = ff.compare(logs, {"rule": TARGET}, by=episode % 3, executor=pool)
    for ours, theirs in zip(alone, shared, strict=True):
        assert theirs.value == pytest.approx(ours.value, abs=0.05 * ours.stderr)


def readings(estimate):
    return {row["column"]: row for row in estimate.diagnostics.columns.rows(named=True)}


def test_idle_columns_do_no_harm_and_each_is_accounted_for():
    rows = shop.log(1500).with_columns(
        same=3.5,
        twice="spend",
        nothing=pl.lit(None, pl.Float64),
        name=pl.format("n{}", pl.int_range(pl.len())),
        gappy=pl.when(pl.col("age") > 30).then("visits"),
    )
    plain = ff.evaluate(described(rows), TARGET)
    more = ["same", "twice", "nothing", "name", "gappy"]
    found = ff.evaluate(described(rows, [*COLUMNS, *more]), TARGET)
    assert found.value == pytest.approx(plain.value, abs=plain.stderr)
    assert found.stderr < 1.3 * plain.stderr
    read = readings(found)
    kinds = [read[name]["read_as"] for name in ("spend", "plan", "same", "nothing")]
    assert kinds == ["number", "label", "constant", "empty"]
    assert read["gappy"]["missing"] == pytest.approx(13 / 62, abs=0.03)
    assert readings(plain)["spend"]["state_share"] > 0.5 > 0.05 > read["age"]["state_share"]


@pytest.mark.parametrize(
    "form",
    [
        pl.col("spend") * 1e200,
        pl.col("spend") * 1e-200,
        pl.col("spend") + 1.7e9,
        pl.concat_arr("spend", "visits"),
        pl.concat_list("spend", "visits"),
    ],
    ids=["huge", "tiny", "far from 0", "array", "list"],
)
def test_the_form_of_a_number_hardly_matters(form):
    rows = shop.log(1500).with_columns(other=form, chosen=RULE)
    target = ff.Policy(logged_probability=(pl.col("action") == pl.col("chosen")).cast(float))
    plain, found = (
        ff.evaluate(described(rows, [name, "plan"]), target) for name in ("spend", "other")
    )
    assert found.value == pytest.approx(plain.value, abs=plain.stderr)
    assert readings(found)["other"]["state_share"] > 0.5


def test_labels_with_too_many_combinations_take_the_same_road():
    random = np.random.default_rng(0)
    noise = {f"c{n}": random.choice(list("abcd"), 7500) for n in range(8)}
    rows = shop.log(1500).with_columns(**noise, rich=pl.col("spend") > 0)
    rule = pl.when("rich").then(pl.lit("sell")).otherwise(pl.lit("help"))
    found = ff.evaluate(described(rows, ["rich", "plan", *noise]), ff.Policy(action=rule))
    assert len(readings(found)) == 10
    assert covers(found, shop.true_value(RULE), 0.5)


def test_a_column_that_a_rule_reads_joins_the_observation():
    found = ff.evaluate(described(shop.log(), ["plan"]), TARGET)
    assert set(readings(found)) == {"plan", "spend"}
    assert "rule_outside_observation" not in codes(found)


def test_the_place_where_the_target_leaves_the_log_is_named():
    rows = shop.rolled_out(
        1500,
        0,
        lambda seen: np.where(seen["plan"].to_numpy()[:, None] == "team", [0.5, 0, 0.5], 1 / 3),
    )
    found = ff.evaluate(described(rows), TARGET)
    assert not found.reliable
    assert "where plan is 'team'" in str(found.diagnostics)


def test_what_cannot_be_taken_is_refused_by_name():
    rows = shop.log()
    endless = pl.when(pl.col("episode") == 9).then(np.inf).otherwise("visits")
    with pytest.raises(ff.InputError, match=r"'visits'.* inf in episode 9"):
        ff.evaluate(described(rows.with_columns(visits=endless)), TARGET)
    embedded = rows.head(50).with_columns(text=np.random.default_rng(0).random((50, 5000)))
    with pytest.raises(ff.InputError, match="limit is 4,096"):
        ff.evaluate(described(embedded, ["text"]), TARGET)
    with pytest.raises(ff.InputError, match='Use method="auto"'):
        ff.evaluate(described(rows), TARGET, ff.FDVF(ff.Lags(2, 2)))
