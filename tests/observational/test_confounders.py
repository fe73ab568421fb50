"""Logged causes that lines and a few indicators miss: levels, skew, shapes and many columns."""

import numpy as np
import polars as pl
import pytest
from scipy.special import expit
from studies import TREAT, col, finds, judged, logs_of, visits

import fdvf_fast as ff
from executors import process_pool
from fdvf_fast.loading import load
from fdvf_fast.logs.schema import plan

ROWS = 12_000


def study(columns, cause, **roles):
    """Treating does nothing. `cause` steers both the treatment and the reward."""
    random = np.random.default_rng(1)
    action = 1 * (random.random(len(cause)) < expit(0.8 * cause))
    rows = pl.DataFrame(
        columns | {"action": action, "reward": cause + random.normal(size=len(cause))}
    )
    return ff.Logs(rows, observation=list(columns), episode=None, step=None, **roles)


def gain(logs, **keywords):
    return judged(logs, {"all": TREAT}, **keywords)["all"]


def stores(count):
    random = np.random.default_rng(0)
    store = random.integers(count, size=ROWS)
    return store, random.normal(size=count)[store], random


@pytest.mark.parametrize("written", ["id", "text", "price"])
def test_each_store_has_habits_of_its_own(written):
    store, habit, random = stores(400)
    spelled = {"id": store, "text": store.astype(str), "price": store * 1.37}[written]
    assert finds(gain(study({"store": spelled, "noise": random.normal(size=ROWS)}, habit)), 0, 0.02)


def test_stores_that_are_the_clusters_are_adjusted_for():
    store, habit, _ = stores(40)
    assert finds(gain(study({"store": store.astype(str)}, habit, cluster="store")), 0, 0.03)


def test_whole_clusters_that_act_alike_are_compared_by_their_columns():
    school, size, random = stores(600)
    action = 1 * (random.random(600) < 0.5)[school]
    reward = action + size + random.normal(size=600)[school] + random.normal(size=ROWS)
    rows = pl.DataFrame({"school": school, "size": size, "action": action, "reward": reward})
    logs = ff.Logs(rows, observation="size", cluster="school", episode=None, step=None)
    assert finds(gain(logs), 0.5, 0.1)


def test_levels_too_small_to_hold_both_actions_get_no_verdict():
    store, habit, _ = stores(ROWS // 2)
    assert gain(study({"store": store}, habit))["verdict"] == "no verdict"


def test_the_other_columns_may_differ_by_store():
    store, habit, random = stores(200)
    age = random.normal(size=200)[store] + random.normal(size=ROWS)
    assert finds(gain(study({"store": store, "age": age}, habit + age)), 0, 0.03)


def test_a_level_means_the_same_in_every_shard_and_on_workers(monkeypatch):
    store, habit, _ = stores(400)
    whole = gain(logs := study({"store": store}, habit))
    monkeypatch.setattr(plan, "SHARD_ROWS", 3000)
    with process_pool(1) as executor:
        found = gain(logs, executor=executor)
    assert found["difference"] == pytest.approx(whole["difference"], abs=1e-5)


def test_skewed_numbers_enter_by_their_ranks():
    scores = np.random.default_rng(0).normal(size=(12, ROWS))
    columns = {f"spend {at}": np.exp(2.5 * each) for at, each in enumerate(scores)}
    assert finds(gain(study(columns, scores.sum(0) / 3)), 0, 0.015)


def test_trees_take_a_shape_out_and_the_interval_allows_for_what_they_leave():
    one, other = np.random.default_rng(0).normal(size=(2, ROWS))
    columns = {"one": one, "other": other}
    shaped = gain(study(columns, np.sign(np.sin(2 * one) * other)))
    assert abs(shaped["difference"]) < 0.05
    assert finds(shaped, 0, 0.06)
    assert shaped["stderr"] > 1.5 * gain(study(columns, one))["stderr"]


def test_trees_do_not_hide_the_strongest_column():
    one, other = np.random.default_rng(0).normal(size=(2, ROWS))
    logs = study({"one": one, "other": other}, 1.5 * one + np.sign(np.sin(2 * one) * other) / 2)
    found = ff.compare(logs, {"all": TREAT}, behavior=ff.Inferred()).sensitivity()
    assert found["benchmark"].to_list() == ["one"]
    assert found["benchmark_strength"].item() > 0.2


def test_noisy_slopes_of_many_columns_leave_no_bias():
    values = np.random.default_rng(0).normal(size=(150, 1500))
    columns = {f"x{at}": each for at, each in enumerate(values)}
    assert abs(gain(study(columns, values.sum(0) / 8))["difference"]) < 0.08


def test_a_trait_of_each_episode_is_not_taken_for_the_levels_of_a_column():
    rows = visits(1000, 4).with_columns(same=1)
    rows = rows.with_columns(reward=col("reward") + 9 * col("action").mean().over("episode"))
    with load(logs_of(rows, "same"), {"all": TREAT}, behavior=ff.Inferred()) as (dataset,):
        assert not [key for key in dataset.history.predictors.derived if "means" in key]


def test_labels_may_act_together():
    pair, habit, random = stores(144)
    columns = {"region": (pair // 12).astype(str), "plan": (pair % 12).astype(str)}
    assert finds(gain(study(columns | {"noise": random.normal(size=ROWS)}, habit)), 0, 0.015)
