"""An outcome counts once, at the episode's end, and is never summed unnoticed."""

import json

import numpy as np
import polars as pl
import pytest

import fdvf_fast as ff
from fdvf_fast.cli.main import main
from fdvf_fast.logs.schema import plan

LAST = pl.col("step") == pl.col("step").max().over("episode")
TREAT = ff.Policy(probabilities={0: 0.3, 1: 0.7})
Y = pl.col("y")


def trial(episodes=600):
    rng = np.random.default_rng(0)
    lengths = rng.integers(1, 5, episodes)
    log = pl.DataFrame({"episode": np.repeat(np.arange(episodes), lengths)})
    log = log.with_columns(
        step=pl.int_range(pl.len()).over("episode"),
        observation=rng.integers(3, size=log.height),
        action=rng.integers(2, size=log.height),
        cost=rng.random(log.height),
        propensity=0.5,
    )
    log = log.with_columns(y=(pl.col("action") + pl.col("cost")).sum().over("episode"))
    return log.with_columns(booked=pl.when(LAST).then(Y).otherwise(0))


LOG = trial()


def pdis(log=LOG, settings=(), **parts):
    return ff.evaluate(ff.Logs(log, **parts), TREAT, "pdis", **dict(settings))


def codes(estimate):
    return {notice.code for notice in estimate.warnings}


@pytest.mark.parametrize("settings", [{}, {"discount": 0.8}, {"horizon": 2}, {"horizon": 4}])
@pytest.mark.parametrize(
    "written",
    [Y, pl.when(LAST).then(Y), pl.when(LAST).then(Y).otherwise(np.nan), Y.cast(pl.String)],
)
def test_an_outcome_is_the_reward_of_the_last_row(written, settings, monkeypatch):
    monkeypatch.setattr(plan, "SHARD_ROWS", 512)
    log = LOG.with_columns(y=written).sort("step")
    found = pdis(log, settings, outcome="y")
    assert found.value == pytest.approx(pdis(LOG, settings, reward="booked").value, rel=1e-12)
    assert ("outcome_past_horizon" in codes(found)) == (settings.get("horizon") == 2)


@pytest.mark.parametrize("known", [True, False])
def test_an_episode_that_was_lost_has_no_outcome(known):
    lost = (pl.col("episode") % 5 == 0) & (pl.col("step").max().over("episode") < 3)
    log = LOG.with_columns(
        lost=lost & LAST, y=pl.when(~lost | known).then(Y), booked=pl.col("booked") * ~lost
    )
    found = pdis(log, outcome="y", truncated="lost")
    assert found.value == pytest.approx(pdis(log, reward="booked", truncated="lost").value)
    assert found.reliable


def test_outcomes_of_episodes_that_are_marked_at_the_study_end_are_not_lost_unnoticed():
    found = pdis(LOG, {"horizon": 4}, outcome="y", truncated=pl.col("step") == 3)
    assert "outcome_past_horizon" in codes(found)


@pytest.mark.parametrize(
    ("parts", "message"),
    [
        ({"outcome": "booked"}, "the same throughout an episode"),
        ({"outcome": pl.when(pl.col("episode") != 7).then(Y)}, "null in episode 7.*truncated="),
        ({"outcome": Y / pl.col("episode")}, "inf in episode 0"),
        ({"outcome": pl.when(LAST).then(pl.lit("1")).otherwise(pl.lit("soon"))}, "'soon'"),
        ({"outcome": "y", "reward": "cost"}, "not both"),
        ({"outcome": "y", "observation": ["observation", "y"]}, "known only at the episode's end"),
        ({"outcome": "z"}, "outcome="),
        ({"reward": pl.when(LAST).then(Y).alias("z")}, "fill_null"),
    ],
)
def test_bad_outcomes_are_refused(parts, message):
    with pytest.raises(ff.InputError, match=message):
        pdis(**parts)


def test_metrics_follow_the_outcome():
    logs = ff.Logs(LOG, outcome="y")
    rewards = {
        "y": "y",
        "twice": ff.Metric(2 * Y, greater_is_better=False),
        "other": ff.Metric(pl.col("booked").sum(), outcome=True),
        "booked": "booked",
        "ratio": ff.Metric("booked", per="y"),
    }
    values = ff.compare(logs, {"t": TREAT}, "pdis", rewards=rewards).to_polars().filter(policy="t")
    value = pdis(reward="booked").value
    assert values["value"].to_list() == pytest.approx([value, 2 * value, value, value, 1])
    with pytest.raises(ff.InputError, match="mixes the outcome"):
        ff.compare(logs, {"t": TREAT}, rewards=[Y - pl.col("cost")])


@pytest.mark.parametrize(
    ("reward", "repeated"),
    [
        (Y, True),
        (pl.col("episode") % 100 == 3, True),
        (pl.lit(1), False),
        (LAST & (pl.col("step") == 0), False),
        (pl.col("cost") < 0.003, False),
    ],
)
def test_a_repeated_reward_gets_no_verdict(reward, repeated):
    assert ("repeated_reward" in codes(pdis(reward=reward))) == repeated
    assert "repeated_reward" not in codes(pdis(reward=reward, outcome=False))


def test_a_fee_that_the_observation_settles_is_no_outcome():
    plans = pl.col("episode") % 3
    assert pdis(observation=plans.alias("plan"), reward=10 * plans).reliable


def test_learning_takes_an_outcome():
    logs = ff.Logs(LOG, outcome="y"), ff.Logs(LOG.with_columns(y="booked"), reward="y")
    found, booked = (ff.learn(log, method="wpdis").to_dict() for log in logs)
    assert found == booked


def test_the_command_line_takes_an_outcome(tmp_path, capsys):
    path = tmp_path / "log.csv"
    LOG.with_columns(y=pl.when(LAST & (Y > 1)).then(Y), z=Y).write_csv(path)

    def run(*flags):
        target = "--target-probability", "propensity"
        main(["evaluate", str(path), *target, "--method", "pdis", *flags])
        return "".join(capsys.readouterr())

    assert "--missing-reward 0" in run("--outcome", "y")
    found = json.loads(run("--outcome", "y", "--missing-reward", "0", "--json"))
    assert found["value"] == pytest.approx(LOG.filter(Y > 1)["booked"].sum() / 600)
    assert "--no-outcome" in run("--reward", "z")
    assert "outcome" not in run("--reward", "z", "--no-outcome")
