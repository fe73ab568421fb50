"""A code page that was guessed wrong is refused wherever the user names a label."""

import re

import numpy as np
import polars as pl
import pytest

import fdvf_fast as ff

col = pl.col
LABEL = "zniżka"
RANDOM = np.random.default_rng(0)
LOG = pl.DataFrame(
    {
        "observation": RANDOM.choice(["brak", LABEL], 200),
        "action": RANDOM.integers(0, 2, 200),
        "reward": RANDOM.normal(size=200).round(3),
    }
)
SEEN = col("observation")
RULE = (SEEN == LABEL).cast(pl.Int8)
TREAT = ff.Policy(action=pl.lit(1))
TABLE = pl.DataFrame({"observation": ["brak", LABEL], "action": [0, 1], "probability": 1.0})
NAMED = {
    "action": {"policy": ff.Policy(action=RULE)},
    "is_in": {"policy": ff.Policy(action=SEEN.is_in([LABEL, "inna"]).cast(pl.Int8))},
    "contains": {"policy": ff.Policy(action=SEEN.str.contains("niż").cast(pl.Int8))},
    "replace": {"policy": ff.Policy(action=SEEN.replace_strict({LABEL: 1}, default=0))},
    "when": {"policy": ff.Policy(action=pl.when(observation=LABEL).then(1).otherwise(0))},
    "probabilities": {"policy": ff.Policy(probabilities={0: 1 - RULE, 1: RULE})},
    "logged": {"policy": ff.Policy(logged_probability=(col("action") == RULE).cast(float))},
    "table": {"policy": TABLE},
    "action's label": {
        "policy": ff.Policy(probabilities={LABEL: 1}),
        "parts": {"action": "observation", "observation": "action"},
    },
    "behavior": {"behavior": ff.Policy(probabilities={0: 0.6 - RULE / 5, 1: 0.4 + RULE / 5})},
    "reward": {"parts": {"reward": col("reward") - RULE}},
    "available": {"parts": {"available": SEEN != LABEL}},
}


def value(source, options=None, policy=TREAT, parts=None, **keywords):
    logs = ff.Logs(source, episode=None, propensity=0.5, read_options=options or {}, **parts or {})
    return ff.evaluate(logs, policy, "is", **keywords).value


def offered(error):
    return eval(re.search(r"read_options=(\{.*?\})", str(error))[1])


@pytest.fixture
def path(tmp_path, unaudited):
    (path := tmp_path / "log.csv").write_text(LOG.write_csv(), "cp1250")
    return path


@pytest.mark.parametrize("place", NAMED)
def test_a_label_that_another_code_page_shows_is_refused(path, place):
    with pytest.raises(ff.InputError, match="its encoding is not cp1252") as raised:
        value(path, **NAMED[place])
    assert value(path, offered(raised.value), **NAMED[place]) == value(LOG, **NAMED[place])


@pytest.mark.parametrize("depth", [None, 1])
def test_a_learned_policy_knows_its_labels(tmp_path, path, depth):
    log = LOG.with_columns(reward=col("reward") / 9 + (col("action") == RULE))
    # A tree names the labels on one side of its question only.
    log = log.with_columns(SEEN.replace("brak", "żaden"))
    path.write_text(log.write_csv(), "cp1250")
    fit = ff.learn(ff.Logs(log, episode=None, propensity=0.5), max_depth=depth)
    fit.save(tmp_path / "policy.json")
    for policy in (fit.policy, ff.Policy(tmp_path / "policy.json")):
        with pytest.raises(ff.InputError, match="its encoding is not"):
            value(path, policy=policy)


def test_a_table_in_a_file_is_told_of_the_guess(tmp_path, path):
    TABLE.write_csv(table := tmp_path / "table.csv")
    with pytest.raises(ff.InputError, match="encoding") as raised:
        value(path, policy=table)
    assert value(path, offered(raised.value), table) == value(LOG, policy=TABLE)


def test_a_label_that_is_merely_absent_is_no_fault(path):
    log = LOG.with_columns(SEEN.replace(LABEL, "café"))
    path.write_text(log.write_csv(), "cp1252")
    policy = ff.Policy(action=SEEN.is_in(["café", "thé"]).cast(pl.Int8))
    assert value(path, policy=policy) == value(log, policy=policy)


def test_one_damaged_character_does_not_garble_a_rule(path):
    path.write_bytes(LOG.write_csv().encode() + b"caf\xc3,0,1\n")
    with pytest.raises(ff.InputError, match="its encoding is not") as raised:
        value(path, **NAMED["action"])
    with pytest.raises(ff.InputError, match=r"Line 202 of .* is not utf-8 text. Mend that line"):
        value(path, offered(raised.value), **NAMED["action"])


@pytest.mark.parametrize("ending", ["", "\n"])
def test_a_file_may_end_with_an_accent(path, ending):
    log = LOG.select("action", "reward", SEEN.replace(LABEL, "café")).sort("observation")
    path.write_text(log.write_csv().rstrip() + ending, "cp1252")
    policy = ff.Policy(action=(SEEN == "café").cast(pl.Int8))
    assert value(path, policy=policy) == value(log, policy=policy)
