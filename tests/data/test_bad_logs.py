"""Bad input is refused by column, value and episode."""

import numpy as np
import polars as pl
import pytest

import fdvf_fast as ff
from fdvf_fast.logs.schema import plan
from log_twin import TARGET, codes_of, make_log, plain_episodes, read

LOG = make_log([3, 1, 4, 4, 2, 6, 1, 3]).with_columns(pl.col("episode") + 70)
HERE = (pl.col("episode") == 73) & (pl.col("step") == 2)


def with_value(column, value):
    return LOG.with_columns(pl.when(HERE).then(pl.lit(value)).otherwise(column).alias(column))


BAD = [
    (with_value("reward", None), "'reward', is null in episode 73, at position 2"),
    (with_value("reward", np.nan), "'reward', is nan in episode 73"),
    (with_value("reward", np.inf), "'reward', is inf in episode 73"),
    (with_value("reward", "lots"), "'reward', is 'lots' in episode 73"),
    (with_value("propensity", 0.0), "'propensity', is 0.0 in episode 73"),
    (with_value("propensity", 1.5), "'propensity', is 1.5 in episode 73"),
    (with_value("propensity", -0.7), r"is -0.7 in episode 73.*\.exp\(\)"),
    (with_value("propensity", np.nan), "'propensity', is nan in episode 73"),
    (with_value("observation", None), "not cover the observation observation=null.*episode 73"),
    (with_value("observation", np.nan), "observation=null.*episode 73"),
    (with_value("observation", 7), "not cover the observation observation=7.*episode 73"),
    (with_value("observation", -1), "not cover the observation observation=-1.*episode 73"),
    (with_value("action", None), "'action', is null in episode 73.*available="),
    (with_value("action", 2), "not cover action 2"),
    (with_value("step", None), "'step', is null in episode 73"),
    (with_value("step", np.nan), "'step', is nan in episode 73"),
    (with_value("step", 1), "Step 1 is repeated in episode 73"),
    (with_value("episode", None), "'episode', is null in row"),
    (LOG.filter(~HERE), "Step 2 is missing from episode 73"),
    (LOG.filter(~HERE).cast({"step": pl.Float64}), "Step 2 is missing from episode 73"),
    (LOG.remove(episode=73, step=0), "Step 0 is missing from episode 73"),
    (pl.concat([LOG, LOG.filter(episode=71)]), "Step 0 is repeated in episode 71"),
    (LOG.clear(), "empty"),
    (LOG.drop("reward"), "no column 'reward'.*reward="),
    (LOG.drop("propensity"), "no column 'propensity'.*behavior="),
    (LOG.drop("step"), "no column 'step'.*step=None"),
    (LOG.with_columns(reward=pl.concat_list("reward", 0)), "'reward'.*must be a number"),
    (LOG.with_columns(step=pl.lit("Easter")), "'Easter'.*to_datetime"),
    (LOG.with_columns(step=pl.struct("step")), "cannot order rows"),
    (LOG.with_columns(action=pl.Series([object()] * LOG.height)), "Python objects"),
]


@pytest.mark.parametrize(("log", "message"), BAD, ids=[message for _, message in BAD])
@pytest.mark.parametrize("scattered", [False, True])
def test_a_bad_log_is_refused(log, message, scattered, monkeypatch):
    if scattered and pl.Object not in log.dtypes:
        monkeypatch.setattr(plan, "SHARD_ROWS", 8)
        log = log.reverse().lazy()
    with pytest.raises(ff.InputError, match=message):
        read(log)


def test_rows_past_the_horizon_are_not_judged():
    log = with_value("reward", None).with_columns(
        observation=with_value("observation", 9)["observation"]
    )
    assert read(log, horizon=2) == plain_episodes(LOG, horizon=2)


def test_episodes_that_start_anywhere_get_a_warning():
    log = LOG.with_columns(pl.col("step") + pl.col("episode"))
    assert read(log) == plain_episodes(LOG)
    assert codes_of(log) == {"uneven_starts"}


@pytest.mark.parametrize(
    ("keywords", "message"),
    [
        ({"propensity": 0}, "outside"),
        ({"propensity": float("nan")}, "outside"),
        ({"propensity": None}, "propensity= takes"),
        ({"observation": []}, "observation= takes"),
        ({"action": ["action", "step"]}, "action= takes"),
        ({"memory": -1}, "memory="),
        ({"read_options": {"separator": ";"}}, "already read"),
        ({"observation": ["observation", "action"]}, "called 'action'"),
        ({"available": "reward"}, "true or false"),
        ({"truncated": pl.col("step") == 0}, "episode 70.*last row"),
        ({"reward": pl.col("reward").shift()}, "null in episode 70.*fill_null"),
        ({"reward": pl.col("reward").str.len_chars()}, "Could not evaluate"),
        ({"reward": pl.col("profit") * 2}, "no column 'profit'"),
        ({"episode": pl.col("episode").unique()}, "Could not evaluate"),
    ],
    ids=lambda value: "+".join(value) if isinstance(value, dict) else value,
)
def test_bad_settings_are_refused(keywords, message):
    with pytest.raises(ff.InputError, match=message):
        read(ff.Logs(LOG, **keywords))


@pytest.mark.parametrize(
    "keywords",
    [
        {"horizon": 0},
        {"horizon": 2.5},
        {"rewards": []},
        {"rewards": ["reward"] * 2},
        {"executor": 2},
    ],
    ids=str,
)
def test_bad_keywords_are_refused(keywords):
    with pytest.raises(ff.InputError, match=next(iter(keywords))):
        read(LOG, TARGET, **keywords)


def test_misspelt_keywords_are_refused(tmp_path):
    with pytest.raises(TypeError, match="rewrd"):
        ff.Logs(LOG, rewrd="reward")
    LOG.write_csv(tmp_path / "log.csv")
    with pytest.raises(ff.InputError, match="no option 'sep'"):
        read(ff.Logs(tmp_path / "log.csv", read_options={"sep": ";"}))


def test_bad_files_are_refused(tmp_path):
    LOG.write_parquet(tmp_path / "good.parquet")
    LOG.drop("reward").write_parquet(tmp_path / "short.parquet")
    (tmp_path / "cut.parquet").write_bytes((tmp_path / "good.parquet").read_bytes()[:200])
    (tmp_path / "empty.csv").touch()
    (tmp_path / "log.rds").touch()
    for names, message in [
        (["nothing.parquet"], "No file was found"),
        (["cut.parquet"], "Could not read .*cut.parquet"),
        (["empty.csv"], "empty"),
        (["log.rds"], "does not say"),
        (["good.parquet", "empty.csv"], "several formats"),
        (["good.parquet", "good.parquet"], "twice"),
        (["good.parquet", "short.parquet"], "short.parquet has no column 'reward'"),
    ]:
        with pytest.raises(ff.InputError, match=message):
            read([tmp_path / name for name in names])
    with pytest.raises(ff.InputError, match="Expected a path"):
        read({1, 2})
