"""Dates and times written as text put the steps in order."""

import re
from datetime import datetime, time, timedelta

import polars as pl
import pytest
from hypothesis import given
from hypothesis import strategies as st

import fdvf_fast as ff
from fdvf_fast.logs.ingest.times import parse_times
from fdvf_fast.logs.schema import plan
from log_twin import make_log, plain_episodes, read

LOG = make_log([3, 1, 4, 4, 2, 4, 1, 3])
EXPECTED = plain_episodes(LOG)


def with_steps(*texts):
    return LOG.with_columns(step=pl.Series(texts).gather(LOG["step"])).reverse()


@pytest.mark.parametrize(
    "texts",
    [
        ("2023-09", "2023-10", "2024-01", "2024-02"),
        ("9/2023", "10/2023", "1/2024", "2/2024"),
        ("09.2023", "10.2023", "01.2024", "02.2024"),
        ("Nov 2023", "Dec 2023", "January 2024", "FEB 2024"),
        ("Jan-24", "Feb-24", "Mar-24", "Apr-24"),
        ("2023Q3", "2023-Q4", "2024Q1", "2024Q2"),
        ("2023-W09", "2023-W52", "2024-W01", "2024-W02"),
        ("12:30 AM", "9:00 am", "12:05 PM", "1 p.m."),
        ("9:00", "10:00", "10:00:01", "23:59"),
        ("2024-06-01 11:00 AM", "2024-06-01 12:00 PM", "2024-06-01 01:00 PM", "2024-06-02"),
        ("2024-06-01", "2024-06-01 09:00", "2024-06-01T09:00:01.5", "2024-6-2"),
        ("2024-06-01 12:00+09:00", "2024-06-01 04:00 UTC", "2024-06-01 1:00 -0400", "2024/6/2"),
        ("30/01/2024", "31/01/2024", "01/02/2024", "02/02/2024"),
        ("1/30/24", "1/31/24 9:00 PM", "2/1/24", "2/2/24"),
        ("31.12.23", "01.01.24", "02.01.24", "01.02.24"),
        ("31-Dec-23", "1-Jan-24", "2-Jan-24", "1-Feb-24"),
        ("Sunday, March 31, 2024", "Mon, Apr 1, 2024", "April 2, 2024", "May 1, 2024"),
        ("01/03/2024", "02/03/2024", "03/03/2024", "04/03/2024"),
    ],
    ids=lambda texts: texts[0],
)
def test_steps_as_people_write_them(tmp_path, texts):
    with_steps(*texts).write_csv(tmp_path / "log.csv")
    assert read(with_steps(*texts)) == read(tmp_path / "log.csv") == EXPECTED


def test_the_whole_column_decides_which_comes_first(monkeypatch):
    monkeypatch.setattr(plan, "SHARD_ROWS", 4)
    log = with_steps("1/2/2024", "1/3/2024", "2/1/2024", "2/2/2024").reverse()
    last = (pl.col("episode") == 7) & (pl.col("step") == "2/1/2024")
    assert (
        read(log.with_columns(step=pl.when(last).then(pl.lit("2/13/2024")).otherwise("step")))
        == EXPECTED
    )


@pytest.mark.parametrize(
    ("texts", "right"),
    [
        (("02/01/2024", "03/01/2024", "01/02/2024", "02/02/2024"), 0),
        (("1/2/24 1:00 PM", "1/3/24 9:00 AM", "2/1/24 9:00 AM", "2/1/24 1:00 PM"), 1),
        (("24/01/30", "24/01/31", "24/02/01", "24/02/02"), 1),
        (("24-01-30", "24-01-31", "24-02-01", "24-02-02"), 1),
    ],
)
def test_two_readings_that_differ_in_order_are_both_offered(texts, right):
    with pytest.raises(ff.InputError, match="two ways") as raised:
        read(with_steps(*texts))
    remedies = re.findall(r'step=(pl.*?"\))', str(raised.value))
    assert read(ff.Logs(with_steps(*texts), step=eval(remedies[right]))) == EXPECTED


@pytest.mark.parametrize("odd", ["01/13/2024", "31/02/2024", "16/01/24", "16/01/2024 13:00 PM"])
def test_a_date_unlike_the_others_is_refused(odd):
    with pytest.raises(ff.InputError, match=f"is '{odd}' in episode"):
        read(with_steps("13/01/2024", "14/01/2024", odd, "15/01/2024").reverse())


@given(st.lists(st.integers(0, 10**15), min_size=1, max_size=20))
def test_times_are_those_that_were_written(offsets):
    times = [datetime(2000, 1, 1) + timedelta(microseconds=at) for at in offsets]
    iso = pl.Series([at.isoformat() + "+00:00" for at in times])
    twelve = pl.Series([at.strftime("%m/%d/%Y %I:%M:%S.%f %p") for at in times])
    assert parse_times(iso, "%Y %m %d").to_list() == times
    assert parse_times(twelve, "%m %d %Y").to_list() == times


WRAPPING = {
    "New Year": ("Dec 30", "Dec 31", "Jan 01", "Jan 02"),
    "months": ("November", "December", "January", "February"),
    "midnight": ("22:30", "23:30", "00:30", "01:30"),
    "times": (time(22), time(23), time(0), time(1)),
    "a clock of twelve hours": ("11:00", "12:00", "1:00", "2:00"),
    "hours": (22, 23, 0, 1),
    "weeks": (51, 52, 1, 2),
    "months as numbers": (11, 12, 1, 2),
    "visits": (1.8, 1.9, 1.10, 1.11),
    "months as floats": (2024.8, 2024.9, 2024.10, 2024.11),
}
LONG = make_log([4, 4, 3] * 10)


def in_order(steps):
    return LONG.with_columns(step=pl.Series(steps).gather(LONG["step"]))


@pytest.mark.parametrize("kind", WRAPPING)
@pytest.mark.parametrize("step", ["step", pl.col("step").rank("dense")], ids=["plain", "ranked"])
def test_steps_that_start_again_are_not_sorted(kind, step):
    log = in_order(WRAPPING[kind])
    with pytest.raises(ff.InputError, match=r"may start again.*step=None"):
        read(ff.Logs(log, step=step))
    assert read(ff.Logs(log, step=None)) == plain_episodes(LONG)


@pytest.mark.parametrize(
    "steps", [(2330, 2345, 0, 15), (20, 22, 2, 4), (98, 99, 0, 1), (112023, 122023, 12024, 22024)]
)
def test_a_clock_in_whole_numbers_is_not_sorted_as_a_time(steps):
    log = in_order(steps)
    with pytest.raises(ff.InputError, match="rank"):
        read(log)
    for logs in (ff.Logs(log, step=pl.col("step").rank("dense")), log.cast({"step": pl.Float64})):
        with pytest.raises(ff.InputError, match="may start again"):
            read(logs)


@pytest.mark.parametrize(
    ("steps", "stored"),
    [((2, 4, 10, 12), [2, 3, 0, 1]), ((20240130, 20240131, 20240201, 20240202), [2, 3, 0, 1])],
)
def test_partitions_in_the_order_of_their_names_are_no_wrap(steps, stored):
    log = pl.concat(in_order(steps).filter(step=steps[place]) for place in stored)
    assert read(ff.Logs(log, step=pl.col("step").rank("dense"))) == plain_episodes(LONG)


def test_whole_dates_and_a_sorted_log_settle_a_wrap():
    dated = in_order([f"{day} {2023 + day.startswith('Jan')}" for day in WRAPPING["New Year"]])
    assert read(dated) == plain_episodes(LONG)
    doses = in_order([1.10, 1.11, 1.8, 1.9])
    doses = doses.sort("episode", (LONG["step"] + 2) % 4)
    with pytest.raises(ff.InputError, match="sort the log"):
        read(doses)
    assert read(doses.sort("episode", "step")) == plain_episodes(LONG)


@pytest.mark.parametrize(
    "steps",
    [
        ("Mar 30", "Mar 31", "Apr 01", "Apr 02"),
        ("9:00", "11:00", "13:00", "17:00"),
        (0.5, 1.5, 2.5, 10.5),
        (21, 22, 23, 24),
        ("2024.8", "2024.9", "2024.10", "2024.11"),
    ],
    ids=str,
)
def test_steps_that_do_not_start_again_may_come_in_any_order(tmp_path, steps):
    log = in_order(steps)
    for rows in (log, log.reverse(), log.sample(fraction=1, shuffle=True, seed=0)):
        rows.write_csv(tmp_path / "log.csv")
        assert read(rows) == read(tmp_path / "log.csv") == plain_episodes(LONG)


def test_steps_that_are_one_number_are_told_how_to_differ():
    with pytest.raises(ff.InputError, match=r"repeated.*write 1\.01"):
        read(in_order([1.1, 1.10, 1.11, 1.12]))
    assert read(in_order([1.01, 1.10, 1.11, 1.12])) == plain_episodes(LONG)


def test_names_have_no_order_but_that_of_the_rows():
    log = in_order(["Sat", "Sun", "Mon", "Tue"])
    with pytest.raises(ff.InputError, match=r"no order.*step=None"):
        read(log)
    assert read(ff.Logs(log, step=None)) == plain_episodes(LONG)


def test_an_unusual_format_is_read_as_the_remedy_says():
    log = in_order([f"2024年01月{day:02}日" for day in (8, 9, 10, 11)]).reverse()
    with pytest.raises(ff.InputError, match="unusual format") as raised:
        read(log)
    remedy = re.search(r'step=(pl.*?)"%d', str(raised.value))[1] + '"%Y年%m月%d日")'
    assert read(ff.Logs(log, step=eval(remedy))) == plain_episodes(LONG)


@pytest.mark.parametrize("steps", [pl.col("step") * 7, pl.col("step") + (pl.col("episode") == 3)])
def test_the_remedy_for_missing_steps_works(steps):
    log = LONG.with_columns(steps)
    with pytest.raises(ff.InputError, match="is missing") as raised:
        read(log)
    remedy = str(raised.value).split("step=")[1].rstrip(".")
    assert read(ff.Logs(log, step=eval(remedy))) == plain_episodes(LONG)
