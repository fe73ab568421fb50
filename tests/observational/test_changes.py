"""Rules that change the action that the logging policy would have taken."""

import numpy as np
import polars as pl
import pytest
from studies import col, finds, judged, logs_of, visits

import fdvf_fast as ff

DOSE = col("action")


def doses(spread=4.0):
    """A unit pays 0.2, and the severe get more."""
    random, rows = np.random.default_rng(1), visits(2000, 1)
    dose = (10 + 3 * rows["severity"] + spread * random.normal(size=2000)).clip(0, 20)
    reward = 0.2 * dose - rows["severity"] + random.normal(size=2000)
    return rows.with_columns(action=dose, reward=reward)


def test_changes_to_a_dose_are_valued_or_told_why_not():
    rows = doses()
    rules = {
        "today": DOSE,
        "more": (DOSE + 2).clip(0, 20),
        "beyond": DOSE + 5,
        "fixed": pl.when(col("sex") == 1).then(12.3).otherwise(DOSE),
    }
    found = judged(logs_of(rows), {name: ff.Policy(action=rule) for name, rule in rules.items()})
    assert (found["today"]["difference"], found["today"]["stderr"]) == (0, 0)
    assert finds(found["more"], 0.2 * rows.select(rules["more"] - DOSE).mean().item(), 0.03)
    for name, cause in ("beyond", "logged range, 0 to 20"), ("fixed", "fixed dose of 12.3"):
        assert found[name]["verdict"] == "no verdict" and cause in found[name]["said"]


def test_a_change_that_no_like_row_shows_gets_no_verdict():
    more = ff.Policy(action=(DOSE + 3).clip(0, 18))
    found = judged(logs_of(doses(spread=0.2)), {"more": more})["more"]
    assert found["verdict"] == "no verdict" and "no row like it" in found["said"]


def test_one_of_many_numbered_actions_is_not_taken_for_its_neighbours():
    item = np.random.default_rng(0).integers(30, size=3000)
    rows = {"observation": item * 0, "action": item, "reward": item % 2 + np.sin(np.arange(3000))}
    found = judged(ff.Logs(rows, episode=None), {"odd": ff.Policy(action=DOSE // 2 * 2 + 1)})
    assert finds(found["odd"], 0.5, stderr=0.04) and "cast them to text" in found["odd"]["said"]


def test_one_level_above_the_one_given():
    random = np.random.default_rng(0)
    level = random.integers(4, size=2000)
    rows = {"observation": level * 0, "action": level, "reward": random.normal(level**2, 0.1)}
    logs, up = ff.Logs(rows, episode=None, propensity=0.25), (DOSE + 1).clip(0, 3)
    found = judged(logs, {"up": ff.Policy(action=up), "off": ff.Policy(action=DOSE + 1)})
    assert finds(found["up"], (1 + 3 + 5) / 4, stderr=0.1)
    assert found["off"]["verdict"] == "no verdict" and "it takes 4" in found["off"]["said"]


def test_logged_propensities_keep_a_change_right_whatever_the_logging_policy_saw():
    logs = logs_of(visits(4000, 1), observation="sex", propensity="p")
    women_too = ff.Policy(action=pl.when(col("sex") == 1).then(1).otherwise(DOSE))
    assert finds(judged(logs, {"new": women_too}, behavior=None)["new"], 0.25, stderr=0.06)


def test_learning_refuses_doses():
    with pytest.raises(ff.InputError, match="dose of any size"):
        ff.learn(logs_of(doses()), behavior=ff.Inferred())
