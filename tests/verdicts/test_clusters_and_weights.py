"""Clusters and sample weights, against statsmodels and against logs that spell them out."""

import numpy as np
import polars as pl
import pytest
import statsmodels.api as sm
from verdict_worlds import METHODS, MORE, TARGETS, figures, name_of, shop

import fdvf_fast as ff
from executors import process_pool

pytestmark = pytest.mark.usefixtures("unaudited")


@pytest.mark.parametrize("cluster", [None, "user"])
@pytest.mark.parametrize("weight", [None, "w"])
def test_one_step_errors_agree_with_statsmodels(cluster, weight):
    rows = shop(steps=1)
    result = ff.compare(ff.Logs(rows, cluster=cluster, sample_weight=weight), TARGETS, ["pdis"])
    ratio = MORE[rows["observation"], rows["action"]] / rows["propensity"].to_numpy()
    groups = rows[cluster or "episode"].to_numpy()
    for found, terms in (
        (result.to_polars().select("value", "stderr").row(0), ratio),
        (result.differences().select("difference", "stderr").row(0), ratio - 1),
    ):
        weights = rows[weight].to_numpy() if weight else 1.0
        model = sm.WLS(terms * rows["reward"].to_numpy(), np.ones(rows.height), weights)
        fit = model.fit(cov_type="cluster", cov_kwds={"groups": groups})
        assert found[0] == pytest.approx(fit.params[0])
        assert found[1] == pytest.approx(fit.bse[0], rel=0.02)


@pytest.mark.parametrize("method", METHODS, ids=name_of)
def test_copies_within_a_cluster_add_no_evidence(method):
    rows = shop()
    copies = pl.concat(
        rows.with_columns(episode=pl.col("episode") * 4 + copy, source="episode")
        for copy in range(4)
    )
    once = ff.evaluate(rows, MORE, method)
    clustered = ff.evaluate(ff.Logs(copies, cluster="source"), MORE, method)
    assert clustered.log.clusters == once.log.episodes
    assert clustered.stderr == pytest.approx(once.stderr, rel=0.3)
    assert abs(clustered.value - once.value) < once.stderr


@pytest.mark.parametrize("method", ["pdis", "wpdis", "fqe", "mis"])
def test_a_whole_weight_is_so_many_copies(method):
    rows = shop()
    copies = rows.with_columns(copy=pl.int_ranges("w")).explode("copy")
    spelled = ff.evaluate(ff.Logs(copies, episode=["episode", "copy"]), MORE, method)
    weighted = ff.evaluate(ff.Logs(rows, sample_weight="w"), MORE, method)
    assert weighted.value == pytest.approx(spelled.value, abs=0.02 * spelled.stderr)
    assert weighted.stderr > 1.3 * spelled.stderr


@pytest.mark.parametrize("method", METHODS, ids=name_of)
def test_weights_have_no_scale(method):
    small, large = (
        ff.compare(ff.Logs(shop(), sample_weight=pl.col("w") * scale), TARGETS, [method])
        for scale in (2.0**-40, 2.0**60)
    )
    np.testing.assert_allclose(figures(small.verdicts()), figures(large.verdicts()), 1e-9)


def test_weights_undo_oversampling():
    rows = shop(4000)
    rich = pl.col("reward").sum().over("episode") > 4
    kept = rows.filter(rich | (pl.col("episode") % 4 == 0)).with_columns(w=4 - 3 * rich)
    whole, plain = ff.evaluate(rows, MORE), ff.evaluate(kept, MORE)
    weighted = ff.evaluate(ff.Logs(kept, sample_weight="w"), MORE)
    assert abs(weighted.value - whole.value) < 3 * weighted.stderr < (plain.value - whole.value) / 2


def changed(column, value):
    place = (pl.col("episode") == 17) & (pl.col("step") == 2)
    return shop().with_columns(pl.when(place).then(value).otherwise(column).alias(column))


@pytest.mark.parametrize(
    ("keyword", "column", "value"),
    [
        ("cluster", "user", 999),
        ("cluster", "user", None),
        ("sample_weight", "w", 9),
        ("sample_weight", "w", -1),
        ("sample_weight", "w", None),
        ("sample_weight", "w", float("inf")),
    ],
)
def test_a_bad_value_is_refused_with_its_column_and_episode(keyword, column, value):
    with pytest.raises(ff.InputError, match=rf"'{column}'.* episode 17\b"):
        ff.evaluate(ff.Logs(changed(column, value), **{keyword: column}), MORE)


def test_a_single_cluster_and_weights_of_nothing_are_refused():
    rows = shop().with_columns(site=pl.lit("here"), nothing=0)
    with pytest.raises(ff.InputError, match="'site'"):
        ff.evaluate(ff.Logs(rows, cluster="site"), MORE)
    with pytest.raises(ff.InputError, match="'nothing'"):
        ff.evaluate(ff.Logs(rows, sample_weight="nothing"), MORE)


@pytest.mark.parametrize(
    "parts", [{"cluster": pl.col("user") % 5}, {"sample_weight": 1 + 1e4 * (pl.col("episode") < 5)}]
)
def test_a_few_effective_units_give_no_verdict(parts):
    verdicts = ff.compare(ff.Logs(shop(), **parts), TARGETS).verdicts()
    assert set(verdicts["verdict"]) == {"no verdict"}


def test_workers_give_the_same_answers(tmp_path):
    for part, rows in enumerate(shop().iter_slices(800)):
        rows.write_parquet(tmp_path / f"{part}.parquet")
    logs = ff.Logs(tmp_path, cluster="user", sample_weight="w")
    asked = {"rewards": ["reward", ff.Metric("refund", per="orders")], "by": "country"}
    alone = ff.compare(logs, TARGETS, ["auto", "wpdis"], **asked)
    with process_pool() as pool:
        shared = ff.compare(logs, TARGETS, ["auto", "wpdis"], executor=pool, **asked)
    np.testing.assert_allclose(figures(shared.differences()), figures(alone.differences()), 1e-4)
