"""The statistical checks catch the usual slips, and leave correct logs alone."""

import numpy as np
import polars as pl
import pytest

import fdvf_fast as ff
from log_twin import TARGET, UNIFORM, as_table, codes_of, draw, make_log

col = pl.col
MISMATCH, NO_OVERLAP = "propensity_mismatch", "no_overlap"


def varying_log(episodes, steps, observations, actions, concentration, seed):
    """Each row has a behavior of its own, drawn independently."""
    rng = np.random.default_rng(seed)
    log = make_log([steps] * episodes, seed, np.ones((observations, 1)))
    chances = rng.dirichlet([concentration] * actions, log.height)
    action = draw(chances, rng)
    return log.with_columns(action=action, propensity=chances[np.arange(log.height), action])


def sticky_log(episodes, seed=0):
    """The logging policy repeats its last action four times in five."""
    rng = np.random.default_rng(seed)
    log = make_log([5] * episodes, seed)
    switch = rng.random((episodes, 5)) < [0.5, 0.2, 0.2, 0.2, 0.2]
    propensity = np.where(np.arange(5) == 0, 0.5, np.where(switch, 0.2, 0.8))
    return log.with_columns(action=switch.cumsum(1).ravel() % 2, propensity=propensity.ravel())


def correct_log(seed):
    """Tiny or sparse, with a table of propensities or a row's own, and a covered target."""
    rng = np.random.default_rng(seed)
    episodes, steps = rng.choice([1, 3, 20, 300, 2000]), rng.choice([1, 2, 10])
    observations, actions = rng.choice([1, 5, 1000]), rng.choice([2, 3, 40])
    concentration = rng.choice([0.5, 2, 20])
    if seed % 2:
        log = varying_log(episodes, steps, observations, actions, concentration, seed)
    else:
        behavior = rng.dirichlet([concentration] * actions, observations)
        log = make_log([steps] * episodes, seed, 0.9 * behavior + 0.1 / actions)
    return log, rng.dirichlet([1] * actions, observations)


def test_correct_logs_raise_no_alarm():
    too_little_data = {"thin_overlap", "ratios_off_one"}
    found = [codes_of(*correct_log(seed)) for seed in range(200)]
    assert set().union(*found) <= too_little_data and sum(map(bool, found)) <= 4


@pytest.mark.parametrize("treated", [[0.3] * 3, [0.7] * 3, [0.3, 0.5, 0.7], [0.45] * 3])
def test_the_probability_of_treatment_is_told_from_a_propensity(treated):
    treated = np.array(treated)
    log = make_log([10] * 600, behavior=np.column_stack([1 - treated, treated]))
    assert codes_of(log, TARGET) == set()
    assert codes_of(log.with_columns(propensity=treated[log["observation"]]), TARGET) == {MISMATCH}


@pytest.mark.parametrize(("low", "high"), [(0.1, 0.5), (0.5, 0.9), (0.2, 0.8)])
def test_that_slip_is_caught_where_it_varies_by_row(low, high):
    rng = np.random.default_rng(0)
    treated = rng.uniform(low, high, 3000)
    log = make_log([3] * 1000).with_columns(action=rng.random(3000) < treated, propensity=treated)
    assert codes_of(log) == {MISMATCH}


@pytest.mark.parametrize("factor", [0.5, 1.5])
def test_propensities_off_by_a_factor_are_caught(factor):
    log = make_log([10] * 1000, behavior=np.full((50, 8), 1 / 8))
    assert codes_of(log.with_columns(col("propensity") * factor)) == {MISMATCH}
    assert codes_of(log, behavior=np.tile([0.3] + [0.1] * 7, (50, 1))) == {MISMATCH}


def test_rounded_propensities_pass():
    log = make_log([10] * 7000, behavior=np.full((1, 3), 1 / 3))
    assert codes_of(ff.Logs(log, propensity=0.33), np.full((1, 3), 1 / 3)) == set()


def test_propensities_that_remember_are_noticed_until_the_memory_is_declared():
    assert codes_of(sticky_log(500), UNIFORM) == {"propensity_history"}
    assert codes_of(ff.Logs(sticky_log(500), memory=1), UNIFORM) == set()


def test_counts_notice_a_memory():
    log = sticky_log(500).drop("propensity")
    assert codes_of(log, behavior=ff.Counts()) == {"estimated_propensities", "counts_miss_history"}
    assert codes_of(ff.Logs(log, memory=1), behavior=ff.Counts()) == {"estimated_propensities"}


def test_counts_too_sparse_for_the_target_are_unreliable():
    for observations, expected in [(3, set()), (200, {"uncounted_actions"}), (600, {NO_OVERLAP})]:
        coin = np.full((observations, 2), 0.5)
        found = codes_of(make_log([5] * 300, behavior=coin), coin, behavior=ff.Counts())
        assert found == {"estimated_propensities", *expected}


HOLE = np.array([[0.3, 0.3, 0.4], [0.5, 0.5, 0.0], [0.2, 0.2, 0.6]])
THIRDS = np.full((3, 3), 1 / 3)


def test_an_action_that_the_behavior_bars():
    log = make_log([5] * 40, behavior=HOLE)
    assert codes_of(log, THIRDS) == codes_of(log, as_table(THIRDS)) == {NO_OVERLAP}
    assert codes_of(log.head(20), THIRDS, behavior=HOLE) == {NO_OVERLAP}
    assert codes_of(log, HOLE) == codes_of(log, HOLE, behavior=HOLE) == set()
    nearly = 0.99 * HOLE + 0.01 * THIRDS
    assert codes_of(make_log([5] * 40, behavior=nearly), THIRDS) == {NO_OVERLAP}
    assert codes_of(make_log([5] * 8000, behavior=nearly), THIRDS) == set()


def test_an_action_barred_at_one_step():
    log = make_log([3] * 300, behavior=THIRDS)
    first = make_log([3] * 300, behavior=np.tile([0.5, 0.5, 0], (3, 1)))
    log = pl.concat([first.filter(step=0), log.remove(step=0)])
    by_step = np.stack([np.tile([0.5, 0.5, 0], (3, 1)), THIRDS, THIRDS])
    for behavior in (None, by_step):
        assert codes_of(log, THIRDS, behavior=behavior) == {NO_OVERLAP}
        assert codes_of(log, by_step, behavior=behavior) == set()


def test_a_rare_observation_is_checked_on_the_whole_log():
    log = make_log([10] * 200_000, behavior=THIRDS[:2])
    rare = make_log([1] * 12, behavior=HOLE[1:2]).with_columns(col("episode") - 12, observation=2)
    assert codes_of(pl.concat([rare, log], how="vertical_relaxed"), THIRDS) == {NO_OVERLAP}


def test_an_action_that_is_in_no_row_where_propensities_vary():
    log = varying_log(500, 4, 3, 2, 1.0, seed=0)
    assert codes_of(log, np.tile([0.48, 0.48, 0.04], (3, 1))) == {NO_OVERLAP}


def test_a_rule_on_other_columns_is_checked_by_its_weights():
    log = make_log([5] * 2000, behavior=HOLE).with_columns(copy="observation")
    chosen = pl.when(col("copy") == 1).then(2).otherwise(0)
    assert codes_of(log, ff.Policy(action=chosen)) == {NO_OVERLAP}
    rule = ff.Policy(logged_probability=col("action") == chosen)
    assert codes_of(log, rule) == {"rule_outside_observation", NO_OVERLAP}


def test_a_deterministic_log_covers_only_itself():
    log = make_log([2] * 3, behavior=np.eye(2)[[0, 1, 0]])
    assert codes_of(log, np.eye(2)[[0, 1, 0]]) == set()
    assert codes_of(log, TARGET) == {NO_OVERLAP}
    assert codes_of(log, np.eye(2)[[1, 0, 1]]) == {NO_OVERLAP, "no_match"}


def test_an_action_too_rare_to_be_seen():
    log = make_log([5] * 100, behavior=np.tile([1 - 1e-5, 1e-5], (3, 1)))
    assert codes_of(log, UNIFORM) == {"thin_overlap"}


@pytest.mark.parametrize("episodes", [300, 20_000])
def test_icu_sepsis_covers_a_mixture_and_not_the_uniform_policy(shared, episodes):
    with np.load(shared / "data" / "icu-sepsis" / "dynamics.npz") as data:
        moves, start, expert = data["tx_mat"], data["d_0"], data["expert_policy"]
    lines = (shared / "data" / "icu-sepsis" / "admissible_actions.txt").read_text().splitlines()[1:]
    admissible = np.array([np.isin(range(25), list(map(int, line.split()))) for line in lines])
    value = np.eye(716)[714]
    for _ in range(30):
        gain = np.where(admissible, moves @ value, -1)
        value[:713] = gain.max(axis=1)[:713]
    rng = np.random.default_rng(0)
    episode, state, steps = np.arange(episodes), rng.choice(716, episodes, p=start), []
    while len(episode):
        action = draw(expert[state], rng)
        columns = {"observation": state, "action": action, "propensity": expert[state, action]}
        steps.append(pl.DataFrame({"episode": episode, "step": len(steps), "reward": 0, **columns}))
        state = draw(moves[state, action], rng)
        episode, state = episode[state < 713], state[state < 713]
    mixture = (expert + np.eye(25)[gain.argmax(axis=1)])[:713] / 2
    assert codes_of(pl.concat(steps), mixture) == set()
    assert codes_of(pl.concat(steps), np.full((716, 25), 0.04)) == {NO_OVERLAP}
