"""The kernels of the direct estimate of the gain, against their plain twins and exact values."""

from contextlib import contextmanager
from functools import cache
from itertools import product

import numpy as np
import plain_gains as plain
import polars as pl
import pytest
from plain_estimators import ratios, summary
from ragged import KINDS, Case, Log, Policy, random_log, random_policy

from fdvf_fast.engine import covariance as spread
from fdvf_fast.engine import tally
from fdvf_fast.engine.gains import Gains, GainTerm
from fdvf_fast.engine.sampled import SampleRows
from fdvf_fast.engine.step_counts import StepCounts
from fdvf_fast.engine.study import Study
from fdvf_fast.engine.tasks import run
from fdvf_fast.features.advantages import DECAYS, WINDOWS, Advantages, _Scores, _Traces
from fdvf_fast.loading import load

# The kernels work in single precision.
SINGLE = {"rtol": 1e-4, "atol": 1e-4}
SCALE = 1.7
LOGS = {
    "one step": (30, 1, {}, 1.0),
    "shorter than a window": (30, 5, {}, 0.9),
    "several tiles": (700, 12, {"jitter": 0.1}, 1.0),
    "endings and censoring": (700, 12, {"ending": 0.1, "censoring": 0.05}, 0.9),
}


@contextmanager
def studied(case):
    with load(case.logs(), case.targets()) as (dataset,):
        (step_counts,) = StepCounts.of_dataset(dataset)
        yield Study(dataset, step_counts, 0, case.discount, 0)


@cache
def generated(name):
    """A case whose targets fill two groups of lanes; the kernels' settings, which are random so
    that every entry counts; and the twins' traces and advantages."""
    episodes, steps, knobs, discount = LOGS[name]
    log, random = random_log(2, episodes, steps, **knobs), np.random.default_rng(0)
    policies = [random_policy(log, *pair) for pair in enumerate([*KINDS, "table", "steps"])]
    case = Case(log, policies, discount)
    scores, maps, smoother = (
        random.normal(0, 0.3, shape).astype(np.float32)
        for shape in [(log.shape[0], 4), (steps, 24, 12), (steps, len(DECAYS), 4)]
    )
    centre = random.normal(size=steps)
    with studied(case) as study:
        seen = _Scores(study.vocabulary.cell_observation[None], scores)
    maker = Advantages(_Traces(seen, centre, SCALE), maps, smoother)
    traces = plain.traces(log, scores[log.observation, :3], centre, SCALE, DECAYS)
    advantages = plain.advantages(log, traces, discount, maps, smoother, DECAYS, WINDOWS)
    return case, maker, traces, advantages


@pytest.mark.parametrize("name", LOGS)
def test_traces_and_advantages_match_their_twins(name):
    case, maker, traces, advantages = generated(name)
    with studied(case) as study:
        rows = SampleRows(run(study.sample(study.rows)))
    # Each episode's first reward is its own.
    order = np.argsort(case.log.reward[0])
    episode = order[case.log.reward[0][order].searchsorted(rows.sample.reward[: len(order)])]
    at = rows.step, episode[rows.episode]
    assert rows.count == case.log.length.sum()
    np.testing.assert_allclose(rows.made(maker.traces), traces[at], **SINGLE)
    np.testing.assert_allclose(rows.made(maker), advantages[at], **SINGLE)


@pytest.mark.parametrize("name", LOGS)
def test_the_terms_of_the_gain_match_their_twins(name, monkeypatch):
    monkeypatch.setattr(spread, "_BATCH", 400)
    case, maker, _, advantages = generated(name)
    log, alive = case.log, case.log.alive.sum(1)
    with studied(case) as study:
        direct = Gains.of(study, study.targets, maker, SCALE, run(tally.rewards(study)))
        found = run(spread.joint_covariance(study, [direct.influence]))
    worth = SCALE * plain.worths(log, case.discount) * alive / np.maximum(alive - 1, 0.5)
    for lane, policy in enumerate(case.policies):
        *terms, distance = plain.terms(log, policy, advantages, worth)
        np.testing.assert_allclose(
            [(found.mean_of(mix), found.stderr(mix)) for mix in direct.contrasts(found, lane)],
            [summary(term.mean(), term) for term in terms],
            **SINGLE,
        )
        assert direct.distance(found, lane) == pytest.approx(distance.sum() / alive.sum() / 2)


def test_the_trend_is_the_slope_of_the_later_rewards():
    case, maker, _, _ = generated("endings and censoring")
    with studied(case) as study:
        direct = Gains.of(study, study.targets, maker, SCALE, run(tally.rewards(study)))
        trend = direct.trend(run(spread.joint_covariance(study, [direct.influence])))
    late = case.log.frame().filter(pl.col("step") >= case.log.steps // 3)
    assert trend.gap == pytest.approx(np.polyfit(late["step"], late["reward"], 1)[0])
    away = pl.col("step") - pl.col("step").mean()
    pull = away * (pl.col("reward") - pl.col("reward").mean().over("step")) / (away**2).sum()
    pulls = late.with_columns(pull=pull).group_by("episode").agg(pl.sum("pull"))["pull"]
    episodes = case.log.episodes
    assert trend.stderr == pytest.approx(np.sqrt((pulls**2).sum() * episodes / (episodes - 1)))


def test_the_second_order_is_exact_where_rewards_follow_two_decisions():
    """The log has every sequence of a fair coin equally often, so its means are expectations."""
    steps, discount, chance = 6, 0.9, np.array([0.2, 0.8])
    action = np.tile(np.array(list(product([0, 1], repeat=steps))).T, 10)
    episodes, before = action.shape[1], np.vstack([0 * action[0], action[:-1]])
    reward = 1.0 + action - 3 * action * before
    length, censored = np.full(episodes, steps), np.zeros(episodes, bool)
    log = Log(0 * action, action, reward, np.full(action.shape, 0.5), length, censored, (1, 2))
    policy = Policy(chance[action], chance[None, None])
    with studied(Case(log, [policy], discount)) as study:
        maker, rewards = run(Advantages.of(study)), run(tally.rewards(study))
        direct = Gains.of(study, study.targets, maker, maker.traces.scale, rewards)
        found = run(spread.joint_covariance(study, [direct.influence]))
    first, second = map(
        found.mean_of, direct.contrasts(found, 0)[[GainTerm.WHOLE, GainTerm.SECOND_ORDER]]
    )
    gain = (discount ** np.arange(steps) @ reward) @ (ratios(log, policy).prod(0) - 1) / episodes
    assert abs(second) > 0.3 * abs(gain)
    assert (first + second) * (1 - 1 / episodes) == pytest.approx(gain, rel=1e-5)
