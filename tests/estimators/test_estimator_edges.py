"""Logs and targets at the edges: long, tiny, unmatched, oversized, or with a thin tail."""

from dataclasses import replace

import numpy as np
import polars as pl
import pytest
from plain_estimators import BASELINES
from ragged import Case, random_log, random_policy

import fdvf_fast as ff
from auto.worlds import maze, steered
from estimates import codes

METHODS = [*BASELINES, "fdvf"]


@pytest.fixture(scope="module")
def long_log():
    return random_log(0, 12, 2000, (2, 2))


@pytest.mark.parametrize("method", BASELINES)
def test_two_thousand_steps_stay_finite(long_log, method):
    estimate = ff.evaluate(long_log.frame(), np.array([[0.95, 0.05], [0.05, 0.95]]), method)
    assert np.isfinite([estimate.value, estimate.stderr, *estimate.interval]).all()
    assert not estimate.reliable


@pytest.mark.parametrize("method", ["is", "wis", "pdis", "wpdis", "dr", "wdr"])
def test_weights_beyond_the_range_of_floats(long_log, method):
    frame = long_log.frame().with_columns(action=0, propensity=0.01)
    estimate = ff.evaluate(frame, np.array([[1.0], [1.0]]), method)
    # All weights are equal, so the normalised value is the mean return.
    assert estimate.value == pytest.approx(long_log.reward.sum(0).mean(), rel=1e-9)
    assert np.isfinite(estimate.stderr)
    assert not estimate.reliable


def test_tiles_whose_weights_have_other_scales_are_summed_in_one():
    """The weights of the last 300 episodes grow to 1e120, and those of the others stay near 1."""
    episode, step = np.divmod(np.arange(1500 * 30), 30)
    ratio = np.where(episode < 1200, 1.0, 1e4) * np.where(step == 3, 1 + episode % 3, 1)
    reward = np.cos(episode + step)
    frame = pl.DataFrame({"episode": episode, "step": step, "reward": reward})
    frame = frame.with_columns(observation=0, action=0, propensity=1 / ratio)
    weights = ratio.reshape(-1, 30).cumprod(1)
    plain = ((weights * reward.reshape(-1, 30)).sum(0) / weights.sum(0)).sum()
    assert ff.evaluate(frame, np.ones((1, 1)), "wpdis").value == pytest.approx(plain, rel=1e-9)


def test_fdvf_over_two_thousand_steps_is_flagged_and_finite_or_failed(long_log):
    target = np.array([[0.95, 0.05], [0.05, 0.95]])
    estimate = ff.evaluate(long_log.frame(), target, ff.FDVF(ff.Lags(1, 1)))
    assert np.isfinite([estimate.value, estimate.stderr]).all() != ("failed" in codes(estimate))
    assert not estimate.reliable


def test_an_fdvf_that_explodes_says_that_it_failed():
    logs, target, _ = steered(maze(8, 12, 4, 3, slip=0.02), 2000, 200, exploration=0)
    logger = np.full_like(target, 1 / 3)
    result = ff.compare(logs, {"far": target, "logger": logger}, [ff.FDVF(ff.Lags(2, 2))])
    far, near = result
    assert {"failed", "unstable_recursion"} <= codes(far) and not far.reliable
    assert np.isnan([far.value, far.stderr, *far.interval]).all()
    assert "exploded" in repr(far) and "e+" not in repr(far).splitlines()[0]
    assert result.to_dict()["decisions"][0]["verdict"] == "no verdict"
    # The failure of one target spoils no other.
    assert near.value == pytest.approx(logs["reward"].sum() / 2000, rel=0.01)
    assert 0 < near.stderr < 0.02 * near.value and "failed" not in codes(near)


@pytest.mark.parametrize(("discount", "flagged"), [(1.0, True), (0.9, False)])
def test_fdvf_flags_more_steps_than_episodes(discount, flagged):
    frame, method = random_log(0, 150, 200, (2, 2)).frame(), ff.FDVF(ff.Lags(1, 1))
    estimate = ff.evaluate(frame, np.eye(2), method, discount=discount)
    assert ("too_many_features" in codes(estimate)) == flagged


@pytest.mark.parametrize("method", METHODS)
@pytest.mark.parametrize("share", [1.0, 0.3])
@pytest.mark.parametrize("steps", [1, 6])
def test_actions_never_logged_are_never_reliable(method, share, steps):
    target = np.tile([(1 - share) / 2, (1 - share) / 2, share], (3, 1))
    estimate = ff.evaluate(random_log(1, 3000, steps).frame(), target, method)
    assert np.isfinite(estimate.value)
    assert not estimate.reliable


@pytest.mark.parametrize("method", METHODS)
def test_a_target_that_no_episode_matches_is_never_reliable(method):
    """Each action is logged with each observation, but never at the step that the target needs."""
    log = random_log(2, 3000, 4)
    action = log.action.copy()
    action[2] = 0
    propensity = np.where(np.arange(4)[:, None] == 2, 1.0, log.propensity)
    frame = replace(log, action=action, propensity=propensity).frame()
    estimate = ff.evaluate(frame, np.tile([0.0, 1.0], (3, 1)), method)
    assert np.isfinite(estimate.value)
    assert not estimate.reliable


@pytest.mark.parametrize("method", METHODS)
def test_one_step(method):
    log = random_log(3, 5000, 1)
    policy = random_policy(log, 4)
    means = [
        [log.reward[(log.observation == o) & (log.action == a)].mean() for a in range(2)]
        for o in range(3)
    ]
    expected = (policy.table[0] * means).sum(1)[log.observation].mean()
    estimate = ff.evaluate(log.frame(), policy.table[0], method)
    assert estimate.reliable
    assert abs(estimate.value - expected) < 3 * estimate.stderr < 0.1


@pytest.mark.parametrize("method", METHODS)
@pytest.mark.parametrize("steps", [1, 5])
def test_one_episode(method, steps):
    estimate = ff.evaluate(random_log(5, 1, steps).frame(), np.full((3, 2), 0.5), method)
    assert np.isfinite(estimate.value)
    assert not estimate.reliable


@pytest.mark.parametrize("method", METHODS)
@pytest.mark.parametrize("scale", [1e-30, 1e30])
def test_the_unit_of_reward_does_not_matter(method, scale):
    log = random_log(6, 2000, 5, ending=0.1)
    case = Case(log, [random_policy(log, 7)])
    scaled = replace(case, log=replace(log, reward=log.reward * scale))
    np.testing.assert_allclose(scaled.estimates(method) / scale, case.estimates(method), rtol=1e-7)


@pytest.mark.parametrize("method", ["wis", "wpdis", "dr", "wdr", "fqe", "mis", "fdvf"])
def test_a_shift_of_rewards_shifts_the_value(method):
    log = random_log(8, 2000, 5)
    case = Case(log, [random_policy(log, 9)])
    shifted = replace(case, log=replace(log, reward=log.reward + 1e6))
    np.testing.assert_allclose(
        shifted.estimates(method) - [5e6, 0], case.estimates(method), atol=1e-5
    )


def test_an_oversized_fdvf_is_refused_with_its_size():
    frame = random_log(10, 3000, 6, (1500, 2)).frame()
    with pytest.raises(ff.InputError, match=r"too large.* [\d,]+ history and [\d,]+ future.* GiB"):
        ff.evaluate(frame, np.full((1500, 2), 0.5), "fdvf")


def test_links_that_outnumber_cells_are_refused_too():
    """Each of 400 observations has an action of its own: few cells, but thousands of links."""
    log = random_log(10, 30_000, 4, (400, 2))
    frame = replace(log, action=log.observation, propensity=np.ones_like(log.reward)).frame()
    with pytest.raises(ff.InputError, match="too large"):
        ff.evaluate(frame, np.eye(400), "fdvf")


def with_stray(log, steps, reward):
    stray = pl.DataFrame({"step": np.arange(steps)}).with_columns(
        episode=log.episodes, observation=0, action=0, reward=reward, propensity=0.5
    )
    frame = log.frame()
    return pl.concat([frame, stray.select(frame.columns).cast(frame.schema)])


@pytest.mark.parametrize("method", METHODS)
def test_a_thin_tail_is_folded_into_the_last_thick_step(method):
    log, target, discount = random_log(11, 3000, 3), np.full((3, 2), 0.5), 0.999
    estimate = ff.evaluate(with_stray(log, 5000, 0.001), target, method, discount=discount)
    folded = 0.001 * (discount ** np.arange(5000 - 2)).sum()
    by_hand = with_stray(log, 3, pl.when(pl.col("step") == 2).then(folded).otherwise(0.001))
    expected = ff.evaluate(by_hand, target, method, discount=discount)
    assert (estimate.value, estimate.stderr) == pytest.approx((expected.value, expected.stderr))
    assert "thin_tail" in codes(estimate)
    assert estimate.reliable == expected.reliable
    assert estimate.log.longest == 5000


def test_a_thin_tail_that_matters_is_unreliable():
    log = random_log(11, 3000, 3)
    frame = with_stray(log, 5000, 1.0).with_columns(
        # The stray leaves the target's path, so its tail adds nothing to the standard error.
        action=pl.when(pl.col("episode") == 3000).then(1).otherwise("action")
    )
    estimate = ff.evaluate(frame, np.tile([1.0, 0.0], (3, 1)), "wpdis")
    assert any(notice.code == "thin_tail" and notice.unreliable for notice in estimate.warnings)


@pytest.mark.parametrize("method", ["wis", "fqe", "fdvf"])
def test_a_stray_does_not_hide_that_all_other_episodes_were_cut_off(method):
    frame = with_stray(random_log(11, 3000, 3), 5000, 0.001)
    logs = ff.Logs(frame, truncated=pl.col("episode") < 3000)
    with pytest.raises(ff.InputError, match="cut off after 3 steps"):
        ff.evaluate(logs, np.full((3, 2), 0.5), method)
