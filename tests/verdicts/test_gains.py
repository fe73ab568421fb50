"""Gains and verdicts: near policies, many policies, and logs that are awkward but sound."""

import numpy as np
import polars as pl
import pytest
from scipy.stats import norm
from verdict_worlds import (
    LESS,
    LOGGER,
    METHODS,
    MORE,
    TARGETS,
    name_of,
    shop,
    trial,
    true_value,
)

import fdvf_fast as ff
from estimates import codes


def gain(logs, target=MORE, **settings):
    return ff.compare(logs, {"new": target}, **settings).verdicts().row(0, named=True)


@pytest.mark.parametrize("method", METHODS, ids=name_of)
def test_policies_that_act_alike_differ_by_exactly_nothing(method):
    policies = {"logger": LOGGER, "more": MORE, "again": MORE.copy()}
    result = ff.compare(shop(), policies, [method])
    for baseline, policy in (None, "logger"), ("more", "again"):
        row = result.verdicts(baseline).filter(policy=policy).row(0, named=True)
        assert (row["difference"], row["stderr"], row["verdict"]) == (0, 0, "no clear difference")
    assert result.estimate("logging policy").reliable


def test_the_error_between_near_twins_shrinks_with_their_distance():
    policies = {str(share): MORE + share * (LESS - MORE) for share in (0, 0.1, 0.01)}
    far, near = ff.compare(shop(), policies).differences("0").rows(named=True)
    assert far["stderr"] / near["stderr"] == pytest.approx(10, rel=0.3)
    assert near["lower"] < true_value(policies["0.01"]) - true_value(MORE) < near["upper"] < 0


def test_joint_intervals_allow_for_the_policies_that_differ():
    def widening(policies):
        result = ff.compare(shop(), dict(enumerate(policies)), ["wpdis"])
        one, joint = (result.differences(joint=flag).row(0, named=True) for flag in (False, True))
        assert result.verdicts()["upper"][0] == joint["upper"]
        return (joint["upper"] - joint["lower"]) / (one["upper"] - one["lower"])

    apart = [LOGGER + 0.3 * np.outer(row, [-1, 1]) for row in np.eye(3)]
    assert widening([MORE] * 3) == pytest.approx(1, abs=0.01)
    independent = norm.ppf((1 + 0.95 ** (1 / 3)) / 2) / norm.ppf(0.975)
    assert widening(apart) == pytest.approx(independent, abs=0.02)


def test_only_a_policy_that_is_beaten_cannot_be_best():
    rival = MORE + np.outer([0.05, 0, -0.05], [-1, 1])
    ranks = ff.compare(shop(), TARGETS | {"rival": rival}).rank()
    assert ranks["could_be_best"].to_list() == [True, True, False]
    assert ranks["policy"][-1] == "less"


def test_the_planned_size_is_that_of_a_z_test():
    result = ff.compare(shop(), {"more": MORE}, ["wpdis"])
    deviation = result.differences()["stderr"].item() * np.sqrt(600)
    expected = ((norm.ppf(0.975) + norm.ppf(0.9)) * deviation / 0.05) ** 2
    assert result.sample_size(0.05, 0.9)["episodes"].item() == pytest.approx(expected, rel=0.01)
    for wrong in {"gain": 0}, {"gain": 1, "power": 80}:
        with pytest.raises(ff.InputError):
            result.sample_size(**wrong)


@pytest.mark.parametrize("stray", [0, 400])
def test_a_small_trial_of_uneven_lengths_is_answered_at_once(stray):
    rows = trial(stray=stray)
    result = ff.compare(ff.Logs(rows, available="free"), {"more": MORE})
    found = result.verdicts().row(0, named=True)
    assert found["verdict"] == "better"
    policies = (0.8 * table + 0.2 * np.array([1, 0]) for table in (MORE, LOGGER))
    new, old = (true_value(table, rows.height // 37) for table in policies)
    assert found["lower"] < new - old < found["upper"]


def test_one_stray_episode_leaves_pooling_on():
    rows = trial(stray=400).filter((pl.col("step") < 150) | (pl.col("episode") == 0))
    assert "steps_pooled" in codes(ff.evaluate(ff.Logs(rows, available="free"), MORE))


def rolled_out(chance, episodes=3000, steps=4):
    """Treating always pays 0.3. `chance(hidden, last action, episode)` is that of treating."""
    random, episode, rows = np.random.default_rng(1), np.arange(episodes), []
    hidden, action = random.integers(2, size=episodes), np.zeros(episodes, int)
    for step in range(steps):
        treats = chance(hidden, action, episode)
        action = (random.random(episodes) < treats).astype(int)
        columns = {
            "episode": episode,
            "step": step + 0 * episode,
            "observation": hidden ^ (random.random(episodes) < 0.3),
            "action": action,
            "propensity": np.where(action, treats, 1 - treats),
            "reward": hidden + 0.3 * action + random.normal(0, 0.5, episodes),
        }
        rows.append(pl.DataFrame(columns))
    return pl.concat(rows)


LOGGERS = {
    "two in one log": lambda hidden, last, episode: 0.3 + 0.4 * (episode % 2),
    "sees the state": lambda hidden, last, episode: 0.3 + 0.4 * hidden,
    "remembers": lambda hidden, last, episode: 0.3 + 0.4 * last,
    "adapts": lambda hidden, last, episode: 0.3 + 0.4 * episode / len(episode),
}
TREATING = np.array([[0.2, 0.8]] * 2)


@pytest.mark.parametrize("logger", LOGGERS)
def test_true_propensities_get_an_answer_whatever_the_logger_saw(logger):
    rows = rolled_out(LOGGERS[logger])
    found, truth = gain(rows, TREATING), 4 * 0.3 * (0.8 - rows["action"].mean())
    assert found["verdict"] == "better"
    assert abs(found["difference"] - truth) < 3 * found["stderr"]


def test_counts_give_a_verdict_unless_the_log_shows_confounding():
    result = ff.compare(shop(3000).drop("propensity"), {"more": MORE}, behavior=ff.Counts())
    found = result.verdicts().row(0, named=True)
    assert found["verdict"] == "better"
    assert found["lower"] < true_value(MORE) - true_value(LOGGER) < found["upper"]
    assert "saw only what its propensities were estimated from" in " ".join(str(result).split())
    confounded = rolled_out(LOGGERS["sees the state"]).drop("propensity")
    estimate = ff.evaluate(confounded, TREATING, behavior=ff.Counts())
    assert "counts_miss_history" in codes(estimate)
    assert not estimate.reliable
