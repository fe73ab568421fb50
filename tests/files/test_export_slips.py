"""Slips between an export and its description that would change the value unseen."""

import datetime

import pandas as pd
import polars as pl
import polars.selectors as selectors
import pytest

import fdvf_fast as ff
from fdvf_fast.cli.main import main
from fdvf_fast.model.examples import random_model, uniform_policy

col = pl.col
MODEL = random_model(2, 2, 2, seed=1, reward_noise=0.2)
LOG = MODEL.simulate(uniform_policy(MODEL), 300, 4, seed=0)
POLICY = pl.DataFrame(
    {"observation": [0, 0, 1, 1], "action": [0, 1, 0, 1], "probability": [0.1, 0.9, 0.7, 0.3]}
)
TIMED = LOG.with_columns(step=pl.datetime(2024, 9, 29) + pl.duration(days=col("step")))
EARLY = col("step") < datetime.datetime(2024, 10, 1)


def value(logs, policy=POLICY):
    return ff.evaluate(logs, policy, "pdis").value


CLEAN = pytest.approx(value(LOG), rel=1e-12)


@pytest.mark.parametrize("dtype", [pl.String, pl.Categorical, pl.Enum(["0", "12", "4", "8"])])
@pytest.mark.parametrize("shuffle", [False, True])
def test_ranked_text_steps_are_in_the_order_of_their_numbers(dtype, shuffle):
    log = LOG.with_columns((col("step") * 4).cast(pl.String).cast(dtype))
    log = log.sample(fraction=1, shuffle=shuffle, seed=0)
    assert value(ff.Logs(log, step=col("step").rank("dense"))) == CLEAN


def test_ranked_dates_are_in_the_order_of_time():
    log = TIMED.with_columns(col("step").dt.strftime("%d/%m/%Y"))
    assert value(ff.Logs(log, step=col("step").rank("dense"))) == CLEAN


@pytest.mark.parametrize("episode", ["episode", ["shop", "episode"]])
def test_episodes_spelled_two_ways_across_files_are_refused(tmp_path, episode):
    padded = TIMED.with_columns(col("episode").cast(pl.String).str.zfill(6), shop=pl.lit("a"))
    padded.filter(EARLY).write_csv(tmp_path / "1.csv")
    padded.filter(~EARLY).write_csv(tmp_path / "2.csv")
    assert value(ff.Logs(tmp_path, episode=episode)) == CLEAN
    padded.filter(~EARLY).cast({"episode": pl.Int64}).write_csv(tmp_path / "2.csv")
    with pytest.raises(ff.InputError, match=r"'0' and .*'000000' differ only"):
        value(ff.Logs(tmp_path, episode=episode))
    as_text = ff.Logs(tmp_path, episode=col("episode").cast(pl.String))
    assert ff.evaluate(as_text, POLICY, "pdis").log.episodes == 600


@pytest.mark.parametrize(
    ("column", "types", "message"),
    [
        ("episode", (pl.Float64, pl.String), "'0' and '0.0' differ only"),
        ("observation", (pl.Float32, pl.Float64), r"Float32 in .*1\.parquet"),
    ],
)
def test_label_types_that_clash_across_files_are_refused(tmp_path, column, types, message):
    TIMED.filter(EARLY).cast({column: types[0]}).write_parquet(tmp_path / "1.parquet")
    TIMED.filter(~EARLY).cast({column: types[1]}).write_parquet(tmp_path / "2.parquet")
    with pytest.raises(ff.InputError, match=message):
        value(tmp_path)


def test_episodes_too_large_for_floats_are_refused():
    with pytest.raises(ff.InputError, match="merge neighbouring labels"):
        value(TIMED.with_columns(col("episode").cast(pl.Float64) + 2.0**60))


def test_labels_read_through_an_expression_keep_their_spelling(tmp_path):
    version = col("observation").replace_strict({0: "1.1", 1: "1.10"}).alias("version")
    long_id = "8944100030" + col("episode").cast(pl.String).str.zfill(10)
    TIMED.with_columns(version, episode=long_id).drop("observation").write_csv(tmp_path / "l.csv")
    logs = ff.Logs(
        tmp_path / "l.csv",
        episode=col("episode").cast(pl.String),
        observation=col("version").alias("observation"),
    )
    assert value(logs, POLICY.with_columns(version.alias("observation"))) == CLEAN


@pytest.mark.parametrize(
    "reward",
    [
        pl.sum_horizontal(pl.exclude("episode", "step", "observation", "action", "propensity")),
        pl.sum_horizontal(selectors.numeric() - selectors.integer() - selectors.ends_with("ty")),
        pl.last(),
    ],
)
def test_selectors_see_the_columns_of_the_log_alone(reward):
    log = LOG.select(pl.exclude("reward"), Gain="reward")
    assert value(ff.Logs(log, reward=reward)) == CLEAN


def test_a_rule_may_not_read_a_name_that_means_two_things():
    logs = ff.Logs(LOG.with_columns(level=0), observation=(1 - col("observation")).alias("level"))
    with pytest.raises(ff.InputError, match="reads 'level', which names both"):
        value(logs, ff.Policy(action=col("level")))


def test_pandas_bins_match_their_own_csv(tmp_path):
    def binned(frame):
        frame = frame.to_pandas()
        return frame.assign(observation=pd.cut(frame["observation"], [-1, 0, 1]))

    binned(POLICY).to_csv(tmp_path / "policy.csv", index=False)
    assert value(binned(LOG), tmp_path / "policy.csv") == CLEAN


@pytest.mark.parametrize(
    "label", [pl.time(8 + col("action")), pl.datetime(2024, 1, 1 + col("action"))]
)
def test_times_as_labels_match_their_own_csv(tmp_path, label):
    POLICY.with_columns(action=label).write_csv(tmp_path / "policy.csv")
    assert value(LOG.with_columns(action=label), tmp_path / "policy.csv") == CLEAN


@pytest.mark.parametrize(
    ("flags", "message"),
    [(["--read-option", "null_values=3"], "is null"), (["--skip-lines", "-1"], "refuses")],
)
def test_odd_reader_options_give_one_line(tmp_path, capsys, flags, message):
    LOG.write_csv(log := tmp_path / "log.csv")
    POLICY.write_csv(policy := tmp_path / "policy.csv")
    assert main(["evaluate", str(log), "--target", str(policy), *flags]) != 0
    assert message in capsys.readouterr().err


def test_a_few_marked_episodes_do_not_extend_the_many_that_ended():
    logs = ff.Logs(LOG, truncated=col("episode") == 0)
    with pytest.raises(ff.InputError, match="1 are marked as cut off but 299 as ended"):
        ff.evaluate(logs, POLICY, discount=0.95)
    assert ff.evaluate(logs, POLICY, "pdis", horizon=4).value == CLEAN
