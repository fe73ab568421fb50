"""Finite classes: the loss table against its plain twin, and what the result says."""

import numpy as np
import polars as pl
import pytest
from hypothesis import given
from hypothesis import strategies as st
from plain_minimax import table_losses

import fdvf_fast as ff
from estimators.ragged import Case, cases, random_log, random_policy
from fdvf_fast.loading import load
from fdvf_fast.model import examples

pytestmark = pytest.mark.usefixtures("unaudited")


def episode_hashes(log):
    with load(log.frame(), numbers={"episode": pl.col("episode")}) as (dataset,):
        (shard,) = dataset.store.map(lambda shard: shard)
        return shard.episode_hash[shard.columns["episode"][: log.episodes].argsort()]


def over_lags(log, tables, ahead):
    """[candidate, step, episode], from tables [candidate, step, lag, O, A]."""
    out = np.zeros((len(tables), log.steps, log.episodes))
    for step in range(log.steps):
        for lag in range(tables.shape[2]):
            t = step + lag if ahead else step - 1 - lag
            if 0 <= t < log.steps:
                out[:, step] += (
                    tables[:, step, lag, log.observation[t], log.action[t]] * log.alive[t]
                )
    if not ahead:
        out[:, 0] = 1
    return out


@given(
    cases(episodes=(8, 60, 700)),
    st.sampled_from([(1, 1), (4, 3), (9, 5)]),
    st.sampled_from(["minimax", "weighted", "median"]),
    st.booleans(),
    st.sampled_from([0, np.inf]),
)
def test_the_table_equals_its_plain_twin(case, counts, kind, centre, rows_per_entry):
    log, random = case.log, np.random.default_rng(counts)
    values, weights = (random.normal(size=(n, max(log.steps, 2), 2, *log.shape)) for n in counts)
    candidates = ff.Candidates.from_tables(values, weights)
    method = ff.Minimax(candidates, centre=centre)
    if kind != "minimax":
        method = ff.WeightedMinimax(
            candidates, centre=centre, median_of_means=3 if kind == "median" else None
        )
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("fdvf_fast.methods.minimax.finite.ROWS_PER_ENTRY", rows_per_entry)
        estimates = case.compare(method)
    functions = over_lags(log, values, True), over_lags(log, weights, False)
    groups = episode_hashes(log) % 3 if kind == "median" else None
    for estimate, policy in zip(estimates, case.policies, strict=True):
        fit, settings = estimate.diagnostics, (kind != "minimax", centre, groups)
        table, first_values = table_losses(log, policy, case.discount, *functions, *settings)
        np.testing.assert_allclose(fit.details["loss_table"], table, rtol=1e-9, atol=1e-10)
        losses = table.sum(2).max(1)
        assert fit.details["winner"] == str(losses.argmin())
        assert estimate.value == pytest.approx(first_values[losses.argmin()], abs=1e-10)
        assert fit.steps["loss"].sum() == pytest.approx(losses.min(), abs=1e-9)
        margin = np.diff(np.sort(np.append(losses, np.inf)))[0]
        assert fit.details["margin"] == pytest.approx(margin, abs=1e-9)


@pytest.mark.parametrize("method", [ff.Minimax, ff.WeightedMinimax])
@pytest.mark.parametrize("batch_numbers", [1 << 23, 100])
def test_coefficients_are_those_of_the_expressions(method, batch_numbers, monkeypatch):
    monkeypatch.setattr("fdvf_fast.methods.minimax.finite.BATCH_NUMBERS", batch_numbers)
    log, random = random_log(0, 300, 4, ending=0.2), np.random.default_rng(1)
    policy = random_policy(log, 2)
    features = ff.Features([pl.col("reward") + 100], ["observation", pl.col("reward") * 3])
    values, weights = random.normal(size=(5, 4, 3)), random.normal(size=(2, 2))
    candidates = ff.Candidates.from_coefficients(features, values, weights)
    estimate = ff.evaluate(log.frame(), policy.table[0], method(candidates), discount=0.9)
    future = np.stack([np.ones_like(log.reward), log.observation, 3 * log.reward])
    history = weights[:, :1, None] + weights[:, 1:, None] * np.roll(log.reward + 100, 1, axis=0)
    history[:, 0] = 1
    functions = np.einsum("khf,fhi->khi", values, future), history
    table, _ = table_losses(log, policy, 0.9, *functions, method is ff.WeightedMinimax, True)
    np.testing.assert_allclose(
        estimate.diagnostics.details["loss_table"], table, rtol=1e-5, atol=1e-4
    )


def setting(**knobs):
    models = {
        f"m{seed}": examples.random_model(3, seed=seed, actions=2, **knobs) for seed in range(4)
    }
    behavior, target = (
        examples.random_policy(models["m2"], s, exploration=e) for s, e in ((0, 0.8), (1, 0.4))
    )
    return models, models["m2"].simulate(behavior, 6000, 6), target


@pytest.mark.parametrize("method", [ff.Minimax, ff.WeightedMinimax])
@pytest.mark.parametrize(
    "knobs",
    [{"observations": 5}, {"observations": 2, "hidden_reward": 0.8, "terminal_probability": 0.1}],
    ids=["seen rewards", "hidden rewards and endings"],
)
def test_the_true_model_wins_and_its_absence_is_flagged(method, knobs):
    models, logs, target = setting(**knobs)
    estimate = ff.evaluate(logs, target, method(ff.Candidates.from_models(models)))
    assert estimate.diagnostics.details["winner"] == "m2"
    assert estimate.reliable
    assert abs(estimate.value - models["m2"].value(target, 6)) < 2 * estimate.stderr < 0.2
    others = ff.Candidates.from_models([models["m0"], models["m1"]])
    estimate = ff.evaluate(logs, target, method(others))
    assert [notice.code for notice in estimate.warnings if notice.unreliable] == [
        "no_candidate_fits"
    ]


def test_model_candidates_equal_the_theorys_functions():
    models, logs, target = setting(observations=4)
    logs, behavior = (
        logs.filter(pl.col("episode") < 300),
        examples.random_policy(models["m2"], 0, exploration=0.8),
    )
    method = ff.WeightedMinimax(ff.Candidates.from_models(models), centre=False)
    table = ff.evaluate(logs, target, method, horizon=4).diagnostics.details["loss_table"]
    problems = [ff.theory.Problem(model, behavior, target, 4) for model in models.values()]
    values = np.array([p.fdvf().evaluate(logs)["value"] for p in problems]).reshape(4, -1, 4)
    weights = np.array([p.weights(nearest=True).evaluate(logs)["value"] for p in problems])
    rows = logs.filter(pl.col("step") < 4)
    ratio = (target / behavior)[rows["observation"], rows["action"]].reshape(-1, 4)
    outcome = rows["reward"].to_numpy().reshape(-1, 4) + np.pad(
        values[..., 1:], ((0, 0), (0, 0), (0, 1))
    )
    means = np.einsum("kih,jih->kjh", ratio * outcome - values, weights.reshape(4, -1, 4)) / 300
    np.testing.assert_allclose(table, np.abs(means), atol=1e-5)


def test_the_median_of_means_withstands_one_wild_episode():
    models, logs, target = setting(observations=5)
    wild = logs.with_columns(
        pl.col("reward") - 3000 * ((pl.col("episode") == 7) & (pl.col("step") == 0))
    )
    candidates = ff.Candidates.from_models(models)
    plain, robust = (
        ff.evaluate(
            wild, target, ff.WeightedMinimax(candidates, centre=False, median_of_means=groups)
        )
        for groups in (None, 5)
    )
    assert robust.diagnostics.steps["loss"][0] < 0.5 * plain.diagnostics.steps["loss"][0]


TABLES = np.zeros((2, 1, 3, 2))


@pytest.mark.parametrize(
    ("make", "cause"),
    [
        (lambda: ff.Candidates.from_models({}), "empty"),
        (lambda: ff.Candidates.from_models("model"), "dict or a list"),
        (lambda: ff.Candidates.from_models({"a": 1}), "not a POMDP"),
        (lambda: ff.Candidates.from_tables(TABLES[:, 0], TABLES), "3 axes"),
        (lambda: ff.Candidates.from_tables([TABLES[0], TABLES[0, :, :2]], TABLES), "one shape"),
        (lambda: ff.Candidates.from_tables(TABLES + np.nan, TABLES), "nan"),
        (lambda: ff.Candidates.from_coefficients(ff.Lags(), [[1]], [[1]]), "Features"),
        (
            lambda: ff.Candidates.from_coefficients(ff.Features([], "reward"), [[1]], [[1]]),
            "needs 2",
        ),
        (
            lambda: ff.Minimax(ff.Candidates.from_tables(TABLES, TABLES), stationary=True),
            "stationary",
        ),
        (lambda: ff.WeightedMinimax(median_of_means=5), "Candidates only"),
        (lambda: ff.WeightedMinimax(median_of_means=0), "median_of_means"),
        (lambda: ff.Minimax(ridge=-1), "ridge"),
        (lambda: ff.Minimax("lags"), "takes features"),
    ],
)
def test_bad_settings_are_refused(make, cause):
    with pytest.raises(ff.InputError, match=cause):
        make()


@pytest.mark.parametrize(
    ("candidates", "cause"),
    [
        (ff.Candidates.from_tables(TABLES[:, :, :2], TABLES), "observation"),
        (ff.Candidates.from_tables(np.zeros((1, 2, 1, 3, 2)), TABLES), "describe 2 steps"),
        (ff.Candidates.from_tables(TABLES + 1e300, TABLES + 1e300), "overflows"),
        (ff.Candidates.from_models({"small": examples.random_model(2, 2, 2)}), "'small'"),
    ],
)
def test_candidates_that_do_not_suit_the_log_are_refused(candidates, cause):
    log = random_log(0, 50, 3)
    with pytest.raises(ff.InputError, match=cause):
        Case(log, [random_policy(log, 1)]).compare(ff.WeightedMinimax(candidates))


def test_models_need_a_logging_policy_of_the_observation():
    models, logs, target = setting(observations=5)
    logs = logs.with_columns(pl.col("propensity") * (1 - 0.1 * (pl.col("episode") % 2)))
    with pytest.raises(ff.InputError, match="reads only the observation"):
        ff.evaluate(logs, target, ff.Minimax(ff.Candidates.from_models(models)))
