"""The policy that `learn` returns is the one that it judged, in every form in which it is used."""

import json
import pickle
import sqlite3
from datetime import date
from decimal import Decimal

import duckdb
import numpy as np
import polars as pl
import pytest

import fdvf_fast as ff

ROWS = 900
NAN = float("nan")


def log_of(values, good, name="x", actions=(0, 1)):
    """The second action earns 1 at the `good` places among the values, and loses 1 elsewhere."""
    random = np.random.default_rng(0)
    place, action = random.integers(len(values), size=ROWS), random.integers(2, size=ROWS)
    pays = np.isin(place, good)
    reward = action * (2 * pays - 1) + 0.2 * random.normal(size=ROWS)
    columns = {name: pl.Series(values).gather(place), "action": pl.Series(actions).gather(action)}
    return pl.DataFrame(columns | {"reward": reward, "pays": pays}).with_columns(propensity=0.5)


def logs_of(rows, observation="x", **parts):
    return ff.Logs(rows, observation=observation, episode=None, **parts)


def value_of(logs, policy):
    return ff.evaluate(logs, policy, "pdis").value


def best_value(rows):
    return rows.select(
        (2 * pl.col("reward") * pl.col("pays") * (pl.col("action") == 1)).mean()
        + (2 * pl.col("reward") * ~pl.col("pays") * (pl.col("action") == 0)).mean()
    ).item()


def assert_sql_agrees(fit, rows, action=None):
    expected = rows.with_columns(answer=fit.to_expr(action))["answer"].to_list()
    query = f"SELECT {fit.to_sql(action)} FROM rows"
    with duckdb.connect() as database:
        database.register("rows", rows.to_arrow())
        assert [answer for (answer,) in database.execute(query).fetchall()] == expected
    database = sqlite3.connect(":memory:")
    names = ", ".join('"' + name.replace('"', '""') + '"' for name in rows.columns)
    database.execute(f"CREATE TABLE rows ({names})")
    rows = rows.with_columns(pl.col(pl.Date).cast(pl.String))
    database.executemany(f"INSERT INTO rows VALUES ({', '.join('?' * rows.width)})", rows.rows())
    assert [answer for (answer,) in database.execute(query)] == expected
    database.close()


def assert_takes_the_best(fit, rows, folder, observation="x", **parts):
    """Checks the expression, the policy, a pickle, and the saved file, also on a CSV file."""
    assert rows.select((fit.to_expr() == 1).eq_missing(pl.col("pays")).all()).item()
    assert fit.to_expr().meta.is_row_separable()
    saved, copy = fit.save(folder / "policy.json"), pickle.loads(pickle.dumps(fit))
    assert rows.select(copy.to_expr()).equals(rows.select(fit.to_expr()))
    rows.write_csv(folder / "log.csv")
    for source, policy in (rows, fit.policy), (rows, saved), (folder / "log.csv", saved):
        found = value_of(logs_of(source, observation, **parts), policy)
        assert found == pytest.approx(best_value(rows))


LABELS = {
    "tenths": ([0.1, 0.2, 0.3], [0]),
    "32 bits": (pl.Series([0.1, 0.2, 0.3, 0.7], dtype=pl.Float32), [0, 1, 2]),
    "32 bits, far from 0": (pl.Series([1000.1, 1000.2, 1000.3], dtype=pl.Float32), [2]),
    "near values": ([1.0, 1.0 + 1e-9, 1.0 + 2e-9], [1]),
    "just past a round number": ([2.9, 0.1 * 3 * 10 + 4e-16, 3.1], [0, 1]),
    "large integers": ([2**60, 2**60 + 1, 2**60 + 2], [1]),
    "nan": ([0.5, 1.5, NAN, None], [2, 3]),
    "nan with the low ones": ([0.5, 1.5, NAN], [0, 2]),
    "infinity": ([-np.inf, 0.5, np.inf, 1.5], [0, 1]),
    "flags": ([True, False, None], [0]),
    "one number in two spellings": (["1", "01", "b"], [0]),
    "text that spells nan": (["nan", None, "b"], [1]),
    "quotes": (["it's", 'a "b"', "'); DROP TABLE rows; --", "back\\", None], [0, 2, 4]),
    "categories": (pl.Series(["a", "b", "c"], dtype=pl.Categorical), [1]),
}


@pytest.mark.parametrize("depth", [None, 2])
@pytest.mark.parametrize("case", LABELS)
def test_every_form_takes_the_actions_that_were_judged(case, depth, tmp_path):
    rows = log_of(*LABELS[case])
    fit = ff.learn(logs_of(rows), max_depth=depth, method="pdis")
    assert_takes_the_best(fit, rows, tmp_path)
    assert_sql_agrees(fit, rows)
    assert_sql_agrees(fit, rows, 1)


@pytest.mark.parametrize("depth", [None, 1])
def test_labels_may_change_their_type(depth, tmp_path):
    kinds = [
        [0, 1],
        [0.0, 1.0],
        [False, True],
        ["0", "1"],
        ["False", "True"],
        [Decimal("0.00"), Decimal("1.00")],
        pl.Series(["0", "1"], dtype=pl.Categorical),
    ]
    for learned in kinds:
        fit = ff.learn(logs_of(log_of(learned, [1])), max_depth=depth, method="pdis")
        saved = fit.save(tmp_path / "policy.json")
        for later in (log_of(values, [1]) for values in kinds):
            assert value_of(logs_of(later), saved) == pytest.approx(best_value(later))
            assert later.select((fit.to_expr() == 1).eq_missing(pl.col("pays")).all()).item()


@pytest.mark.parametrize("depth", [None, 1])
@pytest.mark.parametrize(
    "actions", [pl.Series([0.1, 0.3], dtype=pl.Float32), [False, True], ["don't", 'say "yes"']]
)
def test_actions_and_names_keep_their_spelling(actions, depth, tmp_path):
    name = 'the "x" isn\'t'
    rows = log_of(["a", "b"], [1], name, actions)
    fit = ff.learn(logs := logs_of(rows, name), max_depth=depth, method="pdis")
    assert rows.select(fit.to_expr()).dtypes == [rows["action"].dtype]
    assert rows.select(fit.to_expr(actions[1])).to_series().equals(rows["pays"].cast(float))
    best = best_value(log_of(["a", "b"], [1]))
    for policy in fit.policy, fit.save(tmp_path / "policy.json"):
        assert value_of(logs, policy) == pytest.approx(best)
    assert_sql_agrees(fit, rows)


def test_a_table_has_no_answer_for_an_observation_that_it_lacks():
    rows = log_of([date(2024, 1, 1), date(2024, 1, 2)], [1])
    fit = ff.learn(logs_of(rows), method="pdis")
    later = log_of([date(2024, 1, 2), date(2024, 1, 3), None], [0])
    assert later.select(fit.to_expr().is_null() != pl.col("pays")).to_series().all()
    assert_sql_agrees(fit, later)
    with pytest.raises(ff.InputError, match="does not cover"):
        value_of(logs_of(later), fit.policy)


@pytest.mark.parametrize("depth", [None, 1])
@pytest.mark.parametrize("name", ["x", "turned"])
def test_an_expression_in_the_observation_is_part_of_the_policy(name, depth, tmp_path):
    rows, turned = log_of([1.5, 2.5, 3.5], [0]), (5 - pl.col("x")).alias(name)
    fit = ff.learn(logs_of(rows, turned), max_depth=depth, method="pdis")
    assert_takes_the_best(fit, rows, tmp_path, turned)
    for other in "x", (2 * pl.col("x")).alias(name):
        assert value_of(logs_of(rows, other), fit.policy) == pytest.approx(best_value(rows))
        with pytest.raises(ff.InputError, match="the same expression"):
            value_of(logs_of(rows, other), tmp_path / "policy.json")
    with pytest.raises(ff.InputError, match="as a column"):
        fit.to_sql()
    assert "cannot be written in SQL" in fit.report(tmp_path / "page.html").read_text("utf-8")


def test_an_expression_over_an_episode_is_not_taken_for_the_column_that_it_reads(tmp_path):
    rows = log_of([1.5, 2.5], [0]).with_columns(episode=pl.int_range(ROWS) // 2)
    rows = rows.with_columns(x=pl.col("x").diff().over("episode").fill_null(pl.col("x")))
    logs = ff.Logs(rows, observation=pl.col("x").cum_sum(), step=None)
    fit = ff.learn(logs, max_depth=1, method="pdis")
    best = value_of(logs, ff.Policy(action=(pl.col("x").cum_sum() < 2).cast(int)))
    assert value_of(logs, fit.save(tmp_path / "p.json")) == pytest.approx(best)
    with pytest.raises(ff.InputError, match="alias"):
        fit.to_expr()


@pytest.mark.parametrize("depth", [None, 1])
@pytest.mark.parametrize("flags", [[False, True], [0, 1], ["No", "Yes"]])
def test_rows_with_no_choice_are_left_alone(flags, depth, tmp_path):
    free = pl.Series(np.arange(ROWS) % 3 > 0)
    rows = log_of(["a", "b"], [1]).with_columns(free=pl.Series(flags).gather(free.cast(int)))
    fit = ff.learn(logs_of(rows, available="free"), max_depth=depth, method="pdis")
    for action in None, 1:
        assert rows.select(fit.to_expr(action)).to_series().is_not_null().equals(free)
        assert_sql_agrees(fit, rows, action)
    saved = fit.save(tmp_path / "policy.json")
    assert value_of(logs_of(rows.drop("free")), saved) == pytest.approx(best_value(rows))
    with pytest.raises(ff.InputError, match="available="):
        value_of(logs_of(rows), saved)


@pytest.mark.parametrize("depth", [None, 1])
def test_a_logging_policy_that_knows_more_is_kept_and_not_imitated(depth, tmp_path):
    rows = log_of([1, 2], [1]).with_columns(
        action=(pl.col("pays") ^ (pl.int_range(ROWS) % 10 == 0)).cast(int), x=pl.int_range(ROWS) % 3
    )
    right = pl.col("action") == pl.col("pays")
    logs = logs_of(rows := rows.with_columns(reward=1.0 * right, propensity=0.1 + 0.8 * right))
    fit = ff.learn(logs, max_depth=depth, method="pdis")
    saved = fit.save(tmp_path / "policy.json")
    assert fit.keeps_logging and json.loads(saved.read_text())["keeps_logging"]
    relearned = ff.Policy.from_learner(lambda rows: ff.learn(logs_of(rows), method="pdis"), 2)
    for policy in fit.policy, saved, pickle.loads(pickle.dumps(fit)).policy, relearned:
        assert value_of(logs, policy) == pytest.approx(0.9)
    for action in None, 1:
        assert rows.select(fit.to_expr(action).is_null().all()).item()
        assert_sql_agrees(fit, rows, action)
    with pytest.raises(ff.InputError, match="keeps the logging policy"):
        ff.evaluate(logs, saved, behavior=ff.Counts())


@pytest.mark.parametrize("depth", [None, 1])
def test_rules_that_are_the_logging_policy_need_no_propensities(depth):
    rows = log_of([1, 2], [1]).with_columns(reward=1.0)
    fit = ff.learn(logs_of(rows), max_depth=depth, method="pdis")
    assert fit.keeps_logging
    assert rows.with_columns(fit.to_expr(1))["probability"].unique().to_list() == [0.5]
    assert ff.evaluate(logs_of(rows), fit.policy, behavior=ff.Counts()).value == pytest.approx(1)
    assert_sql_agrees(fit, rows, 1)
