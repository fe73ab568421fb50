"""A fit to a sample, which scores the whole log, against a fit to the whole log."""

from dataclasses import replace
from functools import cache

import numpy as np
import polars as pl
import pytest

import fdvf_fast as ff
from fdvf_fast.engine import sample_fit, steps
from fdvf_fast.engine.design import Design
from fdvf_fast.model.examples import random_model, random_policy, uniform_policy

EPISODES, HORIZON = 40_000, 6
MODEL = random_model(3, 4, 2, seed=4, observation_noise=0.4, stickiness=0.7, reward_noise=0.3)
TARGET = random_policy(MODEL, seed=2)
METHOD = ff.FDVF(ff.Beliefs(MODEL))


@cache
def plain_log():
    return MODEL.simulate(uniform_policy(MODEL), EPISODES, HORIZON, seed=3)


def both_fits(monkeypatch, logs, target=TARGET, method=METHOD, **options):
    """The estimates from the whole log and from a sample, and the samples that were used."""
    monkeypatch.setattr(ff.FDVF, "needs_audit", False)
    whole, samples = list(ff.compare(logs, {"new": target}, method, **options)), []
    marked = steps.Solution.of_sample
    monkeypatch.setattr(sample_fit, "LEAST_ROWS", 0)
    monkeypatch.setattr(
        steps.Solution,
        "of_sample",
        lambda fit, sample: samples.append(sample) or marked(fit, sample),
    )
    return whole, list(ff.compare(logs, {"new": target}, method, **options)), samples


def assert_alike(whole, sampled):
    for ours, theirs in zip(sampled, whole, strict=True):
        assert abs(ours.value - theirs.value) <= 0.5 * theirs.stderr
        assert ours.stderr == pytest.approx(theirs.stderr, rel=0.05)
        assert [note.code for note in ours.warnings] == [note.code for note in theirs.warnings]


def with_rare_action():
    behavior = np.tile([0.5, 0.5], (4, 1))
    behavior[0] = 0.9995, 0.0005
    return MODEL.simulate(behavior, EPISODES, HORIZON, seed=3), {}


def cut_off():
    last = pl.col("episode") % 11 + 1
    rows = plain_log().filter(pl.col("step") <= last)
    return ff.Logs(rows, truncated=(pl.col("step") == last) & (last < HORIZON - 1)), {}


LOGS = {
    "plain": lambda: (plain_log(), {}),
    "discounted, far from 0": lambda: (
        plain_log().with_columns(pl.col("reward") + 1e3),
        {"discount": 0.8},
    ),
    "weights": lambda: (ff.Logs(plain_log(), sample_weight=pl.col("episode") % 3 + 1), {}),
    "clusters": lambda: (ff.Logs(plain_log(), cluster=pl.col("episode") // 20), {}),
    "cut off": cut_off,
}


@pytest.mark.parametrize("name", LOGS)
def test_a_sample_gives_the_answer_of_the_whole_log(monkeypatch, name):
    logs, options = LOGS[name]()
    whole, sampled, (sample,) = both_fits(monkeypatch, logs, **options)
    assert sample.episodes < 0.4 * EPISODES
    assert whole[0].value != sampled[0].value
    assert_alike(whole, sampled)


def test_a_row_outside_the_sample_is_not_taken_out_of_its_cell(monkeypatch):
    """The target seldom takes the rare action, so a sample with empty cells for it will do."""
    target = TARGET.copy()
    target[0] = 0.999, 0.001
    logs = with_rare_action()[0].with_columns(pl.col("reward") + 1e3)
    whole, sampled, samples = both_fits(monkeypatch, logs, target, ff.FDVF(ff.Lags(1, 1)))
    assert samples
    assert_alike(whole, sampled)


def test_what_is_rare_is_fitted_on_the_whole_log(monkeypatch):
    rare_reward = plain_log().with_columns(reward=(pl.int_range(pl.len()) % 499 == 0).cast(float))
    for logs in rare_reward, with_rare_action()[0]:
        with monkeypatch.context() as patch:
            whole, sampled, samples = both_fits(patch, logs)
        assert not samples and sampled[0].value == whole[0].value


def test_only_a_large_segment_is_sampled(monkeypatch):
    small = (pl.col("episode") % 50 == 0).alias("small")
    whole, sampled, samples = both_fits(monkeypatch, plain_log(), by=small)
    assert len(samples) == 2 and min(sample.episodes for sample in samples) > EPISODES / 50
    assert_alike(whole, sampled)


def test_a_step_that_few_episodes_reach_keeps_them_all(monkeypatch):
    logs = plain_log().filter((pl.col("step") < HORIZON - 1) | (pl.col("episode") % 400 == 0))
    whole, sampled, (sample,) = both_fits(monkeypatch, logs)
    assert sample.alive[-1] == EPISODES // 400 and sample.episodes < 0.4 * EPISODES
    assert sample.reach[-1] == pytest.approx(1 / 400, rel=0.1)
    assert_alike(whole, sampled)


def test_large_weights_call_for_more_episodes(monkeypatch):
    monkeypatch.setattr(sample_fit, "USUAL_WEIGHT_SQUARE", 0.01)
    whole, sampled, samples = both_fits(monkeypatch, plain_log())
    assert not samples and sampled[0].value == whole[0].value


def test_the_errors_of_a_sample_raise_no_alarm(monkeypatch):
    """They move the plain probe in proportion to √(log / sample), which is made large here."""
    for name in "EVENTS_PER_STEP", "ROWS_PER_CELL", "EPISODES_PER_FEATURE":
        monkeypatch.setattr(sample_fit, name, 1)
    monkeypatch.setattr(sample_fit, "EPISODES_PER_ROOT", 0.5)
    probes, probe = [], steps.TargetSolution.probe
    monkeypatch.setattr(
        steps.TargetSolution, "probe", lambda *args: probes.append(probe(*args)) or probes[-1]
    )
    *_, samples = both_fits(monkeypatch, plain_log())
    assert samples[0].episodes < EPISODES / 40
    assert abs(probes[-1].gap) < 3 * probes[-1].stderr


def test_a_very_long_tail_of_few_episodes_is_folded():
    lengths = np.repeat([5000, 50, 3], [4, 40, 1956])
    episode = np.repeat(np.arange(len(lengths)), lengths)
    logs = plain_log().head(len(episode)).with_columns(episode=episode)
    estimate = ff.evaluate(
        logs.with_columns(step=pl.int_range(pl.len()).over("episode")), TARGET, "fqe"
    )
    assert len(estimate.diagnostics.steps) == 50
    assert "thin_tail" in [note.code for note in estimate.warnings] and not estimate.reliable


@pytest.mark.parametrize(("target", "is_needed"), [(np.eye(2)[[0] * 4], True), (TARGET, False)])
def test_a_direction_just_missed_calls_for_more_episodes_if_it_is_needed(
    monkeypatch, target, is_needed
):
    """A stricter edge makes the model's directions as weak as that."""
    selection = Design.selection
    monkeypatch.setattr(sample_fit, "NOISE_EDGE", 300.0)
    monkeypatch.setattr(Design, "selection", lambda design: replace(selection(design), edge=300.0))
    monkeypatch.setattr(sample_fit, "NEEDED_DIRECTION", 1.05)
    whole, sampled, samples = both_fits(monkeypatch, plain_log(), target)
    assert (not samples) == (sampled[0].value == whole[0].value) == is_needed
