"""Logs that are already in Python: their containers, shapes, gaps and order."""

from concurrent.futures import ThreadPoolExecutor

import duckdb
import numpy as np
import pandas as pd
import polars as pl
import pytest

import fdvf_fast as ff
from fdvf_fast import loading as load
from fdvf_fast.logs.schema import plan
from log_twin import TARGET, as_table, make_log, numbers_of, plain_episodes, read

col = pl.col
LOG = make_log([3, 1, 4, 4, 2, 6, 1, 3] * 3)
EXPECTED = plain_episodes(LOG)
TABLE = as_table(TARGET)

CONTAINERS = {
    "arrays": lambda rows: {c.name: c.to_numpy() for c in rows} | {"size": 3, "info": None},
    "lists": lambda rows: rows.to_dict(as_series=False),
    "objects": lambda rows: {c.name: c.to_numpy().astype(object) for c in rows},
    "series": lambda rows: dict(rows.to_pandas().items()),
    "columns": lambda rows: {c.name: c.to_numpy()[:, None] for c in rows},
    "lists of one": lambda rows: rows.select(pl.concat_list(name) for name in rows.columns).lazy(),
    "pyarrow": pl.DataFrame.to_arrow,
    "reader": lambda rows: rows.to_arrow().to_reader(),
    "duckdb": lambda rows: duckdb.from_arrow(rows.to_arrow()),
    "categories": lambda rows: rows.to_pandas().astype("category"),
    "nullable": lambda rows: rows.to_pandas().convert_dtypes(),
}


@pytest.mark.parametrize("kind", CONTAINERS)
def test_containers_give_the_frame_s_result(kind):
    assert read(CONTAINERS[kind](LOG), CONTAINERS[kind](TABLE)) == EXPECTED


@pytest.mark.parametrize(
    ("reward", "message"),
    [
        (np.zeros(3), "72 values of .* but 3 of 'reward'"),
        (0.5, "0.5 as 'reward'"),
        ([1, "a"] * 36, "'reward'"),
        (np.ma.masked_less(LOG["reward"].to_numpy(), 0), "'reward', is null"),
    ],
)
def test_arrays_that_are_no_column_are_refused(reward, message):
    with pytest.raises(ff.InputError, match=message):
        read(CONTAINERS["arrays"](LOG) | {"reward": reward})


def test_pandas_bins_periods_and_ordered_categories():
    def binned(rows):
        frame = rows.to_pandas()
        return frame.assign(observation=pd.cut(frame["observation"], [-1, 0, 1, 2]))

    log, words = binned(LOG), ["one", "two", "three", "four", "five", "six"]
    months = pd.period_range("2024-10", periods=6, freq="M")[log["step"]]
    for step in (months, pd.Categorical.from_codes(log["step"], words, ordered=True)):
        for table in (binned(TABLE), binned(TABLE).astype(object)):
            assert numbers_of(read(log.assign(step=step), table)) == numbers_of(EXPECTED)


def test_an_expression_may_unwrap_a_column_or_leave_it():
    arrays = CONTAINERS["columns"](LOG)
    for seen in (col("observation").arr.first(), col("observation") + 0):
        assert read(ff.Logs(arrays, observation=seen)) == EXPECTED
    wide = LOG.with_columns(embedding=np.ones((LOG.height, 3)) * LOG["reward"].to_numpy()[:, None])
    assert read(ff.Logs(wide, reward=col("embedding").arr.last())) == EXPECTED


@pytest.mark.parametrize("dropped", [[], ["step"]])
def test_a_row_for_each_episode_is_answered_with_explode(dropped):
    nested = LOG.drop(dropped).group_by("episode", maintain_order=True).agg(pl.all())
    with pytest.raises(ff.InputError, match="holds lists") as raised:
        read(nested)
    frame = eval(str(raised.value).split("save ")[1].rstrip("."), {"frame": nested})
    assert read(ff.Logs(frame, step=None if dropped else "step")) == EXPECTED


@pytest.mark.parametrize("gap", [None, np.nan])
@pytest.mark.parametrize("dtype", [pl.Float64, pl.String])
def test_a_null_observation_is_a_label(tmp_path, gap, dtype):
    seen = col("observation").cast(pl.Float64).replace(1, gap if dtype == pl.Float64 else None)
    log, table = (rows.with_columns(seen.cast(dtype)) for rows in (LOG, TABLE))
    log.write_csv(tmp_path / "log.csv")
    table.write_csv(tmp_path / "table.csv")
    for logs in (log, tmp_path / "log.csv"):
        for policy in (table, tmp_path / "table.csv"):
            with load.load(logs, {"target": policy}) as (dataset,):
                (shard,) = dataset.store.map(lambda shard: shard)
                found = zip(shard.rewards[0], dataset.targets[0].table[0, shard.cell], strict=True)
            assert sorted(found) == sorted((row[2], row[4]) for rows in EXPECTED for row in rows)


@pytest.mark.parametrize("method", ["pdis", "wdr", "dr"])
@pytest.mark.parametrize("policy", [TARGET, TABLE, ff.Policy(action=col("reward") > 0)])
def test_no_action_is_needed_where_there_is_no_choice(method, policy):
    log = make_log([4] * 300).with_columns(free=col("step") != 2)
    values = [
        ff.evaluate(ff.Logs(rows, available="free"), policy, method).value
        for rows in (
            log.with_columns(pl.when("free").then("action").otherwise(forced))
            for forced in (None, 0)
        )
    ]
    assert values[0] == pytest.approx(values[1], rel=1e-9)


def test_an_action_is_needed_where_there_is_a_choice():
    log = LOG.with_columns(pl.when(col("step") < 2).then("action"))
    with pytest.raises(ff.InputError, match="'action', is null in episode 2, at position 3"):
        read(ff.Logs(log, available=col("step") != 2))


def test_yes_and_no_serve_as_booleans():
    flagged = LOG.with_columns(skip=col("step") == 1, cut=col("episode") == 2)
    spelled = flagged.with_columns(col("skip", "cut").replace_strict({True: "Yes", False: "no"}))
    expected = read(ff.Logs(flagged, available=~col("skip"), truncated="cut"))
    for available in (
        ~col("skip"),
        col("skip") == "no",
        ~col("skip") & ((col("cut") == "no") | (col("cut") == "Yes")),
        col("skip").eq(False),
        pl.lit(True) != col("skip"),
    ):
        assert read(ff.Logs(spelled, available=available, truncated="cut")) == expected
    answers = LOG.with_columns(
        observation=pl.when(col("observation") > 0).then(pl.lit("yes")).otherwise(pl.lit("no"))
    )
    for rule in (pl.when("observation").then(1).otherwise(0), col("observation").eq_missing(True)):
        found = numbers_of(read(answers, ff.Policy(action=rule)))
        assert found == numbers_of(plain_episodes(LOG, np.eye(2)[[0, 1, 1]]))


def test_a_stream_that_gives_its_rows_once_can_be_evaluated_twice():
    logs = ff.Logs(LOG.to_arrow().to_reader())
    assert read(logs) == read(logs) == EXPECTED


@pytest.mark.parametrize("gap", [None, np.nan])
def test_the_remedy_for_missing_rewards_works(gap):
    def final(otherwise):
        return LOG.with_columns(pl.when(col("step") == 2).then("reward").otherwise(otherwise))

    with pytest.raises(ff.InputError, match="name it by outcome=") as raised:
        read(final(gap))
    reward = eval(str(raised.value).split("reward=")[1].split(". If")[0])
    assert read(ff.Logs(final(gap), reward=reward)) == plain_episodes(final(0))


ROWS = LOG.with_row_index("row").lazy()
QUERIES = {
    "plain": ROWS,
    "join": ROWS.join(ROWS.select("row").reverse(), on="row"),
    "unique": ROWS.select(pl.struct(pl.all()).unique()).unnest("row"),
}
BY_ROW_ORDER = {
    "steps with step=": {"step": None},
    "steps with step": {"step": pl.int_range(pl.len())},
    "episodes with episode=": {"episode": (col("step") == 0).cum_sum()},
}


@pytest.mark.parametrize("remedy", BY_ROW_ORDER)
@pytest.mark.parametrize("query", QUERIES)
def test_a_query_needs_its_steps_and_episodes_named(query, remedy):
    with pytest.raises(ff.InputError, match=f"depends on row order.*{remedy}"):
        read(ff.Logs(QUERIES[query], **BY_ROW_ORDER[remedy]))
    assert read(ff.Logs(QUERIES[query], episode="episode", step="step")) == EXPECTED


@pytest.mark.parametrize("remedy", BY_ROW_ORDER)
def test_the_rows_of_a_query_have_an_order(remedy):
    with duckdb.connect() as database:
        database.register("log", ROWS.collect().to_arrow())
        query = database.sql("select *, 1 as date_of_join from log order by row")
        with pytest.raises(ff.InputError, match=r"query.collect\(\) .* query.pl\(\)"):
            read(ff.Logs(query, **BY_ROW_ORDER[remedy]))
        assert read(query) == EXPECTED
        for rows in (query.pl(), ROWS.collect()):
            assert read(ff.Logs(rows, **BY_ROW_ORDER[remedy])) == EXPECTED


def test_the_remedy_for_missing_rewards_keeps_the_condition():
    final = pl.when(col("step") == 2).then("reward")
    with pytest.raises(ff.InputError, match="name it by outcome=") as raised:
        read(ff.Logs(LOG, reward=final))
    remedy = str(raised.value).split("reward=")[1].split(". If")[0]
    reward = eval(remedy.replace("your expression", "final"))
    expected = plain_episodes(LOG.with_columns(final.otherwise(0)))
    assert read(ff.Logs(LOG, reward=reward)) == expected


@pytest.mark.parametrize(
    "parts",
    [{}, {"episode": "id"}, {"episode": None, "observation": "a1"}, {"action": ["a1", "a2"]}],
    ids=str,
)
def test_a_column_for_each_visit_is_answered_with_a_reshape(parts):
    log = make_log([2] * 20).with_columns(col("step") + 1)
    log = log.rename({"episode": "id", "action": "a"})
    wide = log.pivot("step", index="id", separator="")
    with pytest.raises(ff.InputError, match=r"wide_to_long.*A row for each person"):
        read(ff.Logs(wide, **parts))
    rows = pd.wide_to_long(wide.to_pandas(), log.columns[2:], i="id", j="step")
    assert read(ff.Logs(rows, episode="id", action="a")) == plain_episodes(log)


def test_workers_do_not_number_the_rows_of_an_unordered_query(monkeypatch):
    monkeypatch.setattr(plan, "SHARD_ROWS", 16)
    query = ROWS.unique().map_batches(
        lambda rows: rows.sample(fraction=1.0, shuffle=True), slice_pushdown=False
    )
    with ThreadPoolExecutor(3) as workers:
        found = read(ff.Logs(query, episode=None), executor=workers)
    assert found == sorted([row] for rows in EXPECTED for row in rows)


ODD_TYPES = {
    "null": pl.lit(None),
    "binary": col("action").cast(pl.String).cast(pl.Binary),
    "time": col("action").cast(pl.Time),
    "duration": col("action").cast(pl.Duration),
    "zoned": col("action").cast(pl.Datetime("ms", "Asia/Tokyo")),
    "decimal": col("action").cast(pl.Decimal(38, 30)),
    "int128": col("action").cast(pl.Int128),
    "list": pl.concat_list("action", "step"),
    "array": pl.concat_arr("action", "action"),
    "struct": pl.struct("action"),
    "text": pl.format("a{}", "action"),
}


@pytest.mark.parametrize("kind", ODD_TYPES)
def test_no_type_raises_anything_but_an_input_error(kind):
    log, table = LOG.head(8).with_columns(free=True), TABLE.with_columns(step=0)
    refused = 0
    for part in [*log.columns, "probability"]:
        odd = ODD_TYPES[kind].alias(part)
        odd_log, odd_table = log.with_columns(odd), table.with_columns(odd).select(TABLE.columns)
        for rows, policy in [(odd_log, TARGET), (odd_log, TABLE), (log, odd_table)]:
            try:
                ff.evaluate(ff.Logs(rows, available="free"), policy, "is")
            except ff.InputError:
                refused += 1
    assert refused
