"""The files of Stata, SAS and SPSS give what their rows give as a frame."""

import datetime
import gzip
import sys

import polars as pl
import pyreadstat
import pytest

import fdvf_fast as ff
from log_twin import TARGET, as_table, make_log, numbers_of, plain_episodes, read

col = pl.col
LOG = make_log([3, 1, 4, 2] * 5)
EXPECTED = plain_episodes(LOG)
TABLE = as_table(TARGET)
ARMS = {0: "placebo", 1: "drug"}
WRITERS = {
    "dta": pyreadstat.write_dta,
    "sav": pyreadstat.write_sav,
    "zsav": lambda *given, **options: pyreadstat.write_sav(*given, compress=True, **options),
    "xpt": pyreadstat.write_xport,
}
LABELLED = ["dta", "sav"]


def saved(folder, kind, rows=LOG, name="log", **options):
    WRITERS[kind](rows, path := folder / f"{name}.{kind}", **options)
    return path


@pytest.mark.parametrize("kind", WRITERS)
def test_a_log_and_a_table_are_read(tmp_path, kind):
    assert read(saved(tmp_path, kind), saved(tmp_path, kind, TABLE, "table")) == EXPECTED


@pytest.mark.parametrize("kind", WRITERS)
def test_dates_order_the_steps(tmp_path, kind):
    days = pl.lit(datetime.date(2023, 12, 20)) + pl.duration(days=7 * col("step"))
    assert read(saved(tmp_path, kind, LOG.with_columns(step=days).reverse())) == EXPECTED


@pytest.mark.parametrize("kind", WRITERS)
def test_a_missing_reward_is_refused(tmp_path, kind):
    path = saved(tmp_path, kind, LOG.with_columns(pl.when(col("step") < 3).then("reward")))
    with pytest.raises(ff.InputError, match="'reward', is null in episode 2"):
        read(path)


def test_a_code_that_spss_declares_missing_is_no_number(tmp_path):
    rows = LOG.with_columns(pl.when(col("step") < 3).then("reward").otherwise(-99))
    with pytest.raises(ff.InputError, match="'reward', is null in episode 2"):
        read(saved(tmp_path, "sav", rows, missing_ranges={"reward": [-99]}))


@pytest.mark.parametrize("kind", LABELLED)
def test_value_labels_name_the_actions(tmp_path, kind):
    path = saved(tmp_path, kind, variable_value_labels={"action": ARMS})
    named = TABLE.with_columns(col("action").replace_strict(ARMS))
    assert numbers_of(read(path, named)) == numbers_of(EXPECTED)
    for by_code in (TARGET, TABLE, ff.Policy(action=pl.lit(1))):
        with pytest.raises(ff.InputError, match='"value_labels": False'):
            read(path, by_code)
    assert read(ff.Logs(path, read_options={"value_labels": False})) == EXPECTED


@pytest.mark.parametrize("kind", LABELLED)
def test_a_rule_on_the_codes_of_a_labelled_column_is_refused(tmp_path, kind):
    path = saved(tmp_path, kind, variable_value_labels={"observation": dict(enumerate("abc"))})
    for test in (col("observation") == 1, col("observation").is_in([1]), col("observation") > 1):
        policy = ff.Policy(action=test.cast(pl.Int8))
        with pytest.raises(ff.InputError, match='"value_labels": False'):
            read(path, policy)
        codes = ff.Logs(path, read_options={"value_labels": False})
        assert read(codes, policy) == read(LOG, policy)


@pytest.mark.parametrize("kind", LABELLED)
def test_steps_rewards_and_partly_labelled_columns_keep_their_codes(tmp_path, kind):
    log = LOG.with_columns(reward=(col("reward") > 0).cast(pl.Int64))
    labels = {
        "step": dict(enumerate(["screening", "baseline", "week 10", "end"])),
        "reward": {0: "relapsed", 1: "cured"},
        "observation": {0: "none"},
    }
    path = saved(tmp_path, kind, log.reverse(), variable_value_labels=labels)
    assert read(path) == plain_episodes(log)


@pytest.mark.parametrize("kind", LABELLED)
def test_a_code_that_is_also_another_action_s_label_needs_the_option(tmp_path, kind):
    rows = LOG.with_columns(col("action") + 1)
    path = saved(tmp_path, kind, rows, variable_value_labels={"action": {1: "No", 2: "Yes"}})
    with pytest.raises(ff.InputError, match=r"1 could mean 'Yes' or 'No'.*value_labels"):
        read(path, ff.Policy(action=pl.lit(1)))
    expected = numbers_of(read(LOG, ff.Policy(action=pl.lit(0))))
    for named, action in ((True, "No"), (False, 1)):
        logs = ff.Logs(path, read_options={"value_labels": named})
        assert numbers_of(read(logs, ff.Policy(action=pl.lit(action)))) == expected


def test_single_precision_labels_match_a_table(tmp_path):
    log, table = (rows.with_columns(col("observation") / 10) for rows in (LOG, TABLE))
    log = log.cast({"observation": pl.Float32}).to_pandas()
    log.to_stata(tmp_path / "log.dta", write_index=False)
    assert numbers_of(read(tmp_path / "log.dta", table)) == numbers_of(EXPECTED)


@pytest.mark.parametrize("kind", WRITERS)
def test_a_file_cut_short_is_refused_by_name(tmp_path, kind):
    path = saved(tmp_path, kind)
    path.write_bytes(path.read_bytes()[:-301])
    with pytest.raises(ff.InputError, match=f"log.{kind}"):
        read(path)


def test_a_compressed_file_is_to_be_unpacked(tmp_path):
    (packed := tmp_path / "log.dta.gz").write_bytes(
        gzip.compress(saved(tmp_path, "dta").read_bytes())
    )
    with pytest.raises(ff.InputError, match="Unpack it"):
        read(packed)


def test_the_missing_library_is_named(tmp_path, monkeypatch):
    path = saved(tmp_path, "dta")
    monkeypatch.setitem(sys.modules, "pyreadstat", None)
    with pytest.raises(ff.InputError, match="pip install pyreadstat"):
        read(path)
