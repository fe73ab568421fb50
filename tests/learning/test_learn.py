"""Learned tables and trees, judged by their true values."""

import json
import pickle
from functools import cache

import numpy as np
import polars as pl
import pytest

import fdvf_fast as ff
import shop
from fdvf_fast.cli.main import main
from fdvf_fast.learning import evidence
from fdvf_fast.learning.goal import Goal
from shop import ACTIONS, described

RICH = (pl.col("spend") > 0).alias("rich")
FORMS = {"table": ["rich", "plan"], "tree": shop.COLUMNS}


def logs_of(form, episodes=1500, parts=None, **settings):
    return described(shop.log(episodes, **settings).with_columns(RICH), FORMS[form], **parts or {})


@cache
def fitted(form):
    return ff.learn(logs_of(form))


def true_gain(fit, column="reward"):
    def choose(seen):
        chances = (fit.to_expr(action).alias(action) for action in ACTIONS)
        return seen.with_columns(RICH).with_columns(chances).select(ACTIONS).to_numpy()

    new = shop.rolled_out(20_000, 99, choose)[column].sum() / 20_000
    return new - shop.true_value(column=column)


@pytest.mark.parametrize("form", FORMS)
def test_it_learns_to_pay_now_for_later_and_says_what_that_gains(form):
    fit, best = fitted(form), shop.true_value(shop.RULE) - shop.true_value()
    gain = true_gain(fit)
    assert gain > 0.85 * best
    assert fit.gain.reliable
    assert abs(fit.gain.value - gain) < 3 * fit.gain.stderr < gain
    unhappy = pl.DataFrame({"spend": -1.5, "rich": False, "plan": "free", "age": 40, "visits": 1.0})
    assert unhappy.select(fit.to_expr()).item() == "help"
    assert "share of decisions" in str(fit)


def test_it_settles_on_a_mix_where_that_is_best():
    """A change of action pays, and nothing shows the last one."""
    moves, paid = np.eye(2)[:, None].repeat(2, 1), 1 - np.eye(2)
    model = ff.POMDP([0.5, 0.5], moves, [[1], [1]], state_reward=paid)
    fit = ff.learn(model.simulate([[0.44, 0.56]], 4000, 10))
    assert fit.to_polars()["probability"].to_list() == pytest.approx([0.5, 0.5], abs=0.02)


@pytest.mark.parametrize("form", FORMS)
def test_with_useless_actions_it_keeps_the_logging_policy(form):
    fit = ff.learn(logs_of(form, 600, useless=True))
    assert fit.keeps_logging
    assert fit.gain.interval[0] <= 0 <= fit.gain.interval[1]
    assert str(fit).startswith("Nothing better")


@pytest.mark.parametrize("form", FORMS)
def test_guard_rails_hold_and_a_cost_is_lowered(form):
    assert true_gain(fitted(form), "complaints") > 0.5
    rail = ff.Metric("complaints", greater_is_better=False, margin=0.3)
    guarded = ff.learn(logs_of(form), rewards=["reward", rail])
    assert true_gain(guarded, "complaints") < 0.3 < true_gain(guarded)
    lowered = ff.learn(logs_of(form, 600), rewards=[rail])
    assert lowered.gain.interval[1] < 0
    assert true_gain(lowered, "complaints") < -0.5


@pytest.mark.parametrize("form", FORMS)
def test_weights_count_in_the_learning(form):
    turned = pl.col("episode") % 3 > 0
    rows = shop.log(1500).with_columns(RICH, reward=pl.col("reward") * (1 - 2 * turned))
    logs = described(
        rows, FORMS[form], sample_weight=1 - 0.99 * turned, cluster=pl.col("episode") // 6
    )
    assert true_gain(ff.learn(logs)) > 1


@pytest.mark.parametrize("form", FORMS)
def test_it_keeps_to_actions_that_were_tried(form):
    def choose(seen):
        return np.where(seen["plan"].to_numpy()[:, None] == "team", [0.5, 0, 0.5], 1 / 3)

    rows = shop.rolled_out(1500, 1, choose).with_columns(RICH)
    fit = ff.learn(described(rows, FORMS[form]))
    assert not fit.keeps_logging
    assert rows.filter(plan="team").select(fit.to_expr("sell").mean()).item() < 0.02
    # Without the plan it cannot tell where selling was tried, so it may not sell at all.
    blind = ff.learn(described(rows, FORMS[form]), FORMS[form][:1])
    assert rows.filter(plan="team").select(blind.to_expr("sell").sum()).item() == 0


def test_only_the_allowed_features_and_steps_with_a_choice_are_used():
    free = pl.col("age") > 30
    rows = shop.log(1500).with_columns(
        action=pl.when(free).then("action").otherwise(pl.lit("rest"))
    )
    fit = ff.learn(described(rows, available=free), ["plan"], max_depth=1)
    leaves = fit.to_polars()
    assert leaves["rule"].str.starts_with("plan").all()
    assert "rest" not in leaves["action"]
    assert leaves["share"].sum() == pytest.approx(1)
    with pytest.raises(ff.InputError, match="after the action"):
        ff.learn(described(rows), ["reward"])


@pytest.mark.parametrize("form", FORMS)
def test_a_saved_policy_is_the_same_policy(form, tmp_path):
    fit, logs = fitted(form), logs_of(form, 300, seed=3)
    path = fit.save(tmp_path / "policy.json")
    rule = ff.Policy(probabilities={action: fit.to_expr(action) for action in ACTIONS})
    forms = fit.policy, ff.Policy(path), rule, pickle.loads(pickle.dumps(fit)).policy
    values = ff.compare(logs, dict(zip("abcd", forms, strict=True)), ["pdis"]).to_polars()["value"]
    np.testing.assert_allclose(values, values[0])
    stored = path.read_text()
    for text, cause in (
        (json.dumps(json.loads(stored) | {"version": 3}), "version 3"),
        (stored[:-40], "policy.json"),
    ):
        path.write_text(text)
        with pytest.raises(ff.InputError, match=cause):
            ff.Policy(path)


def test_the_command_learns_what_python_does(tmp_path, capsys):
    log, saved, page, plot, sql = (
        str(tmp_path / name) for name in ("l.csv", "p.json", "r.html", "t.svg", "p.sql")
    )
    shop.log(600).with_columns(pl.col("plan").replace("team", "<b>team")).write_csv(log)
    flags = [log, "--observation", "plan"]
    outputs = ["--output", saved, "--report", page, "--plot", plot, "--sql", sql, "--json"]
    assert main(["learn", *flags, "--max-depth", "1", *outputs]) == 0
    found = json.loads(capsys.readouterr().out)
    fit = ff.learn(described(log, "plan"), max_depth=1)
    assert found["gain"]["value"] == fit.gain.value
    assert (tmp_path / "p.sql").read_text("utf-8") == fit.to_sql() + "\n"
    assert "  WHEN " in (tmp_path / "r.html").read_text("utf-8")
    assert "<svg" in (tmp_path / "t.svg").read_text("utf-8")
    assert "<b>team" not in (tmp_path / "r.html").read_text("utf-8")
    assert main(["evaluate", *flags, "--target", saved, "--method", "wpdis"]) == 0
    assert "not to have been learned from this log" in capsys.readouterr().out


@pytest.mark.parametrize("wrong", [{"max_depth": 0}, {"folds": 1}, {"features": ["absent"]}])
def test_bad_settings_are_refused(wrong):
    with pytest.raises(ff.InputError, match=r"max_depth|folds|absent"):
        ff.learn(logs_of("table"), **wrong)


@pytest.mark.parametrize("edge", [0.0, 0.5, 0.62])
def test_a_tree_stops_at_the_edge_of_a_region_where_an_action_was_never_taken(edge):
    random = np.random.default_rng(0)
    x, other = random.normal(size=(2, 6000))
    action = np.where(x > edge, random.integers(2, size=6000), random.integers(3, size=6000))
    rows = pl.DataFrame({"x": x, "other": other, "action": action}).with_columns(
        reward=(action == 2) + random.normal(size=6000), propensity=np.where(x > edge, 1 / 2, 1 / 3)
    )
    fit = ff.learn(ff.Logs(rows, observation=["x", "other"], episode=None))
    taken = rows.select(fit.to_expr(2)).to_series()
    assert taken.filter(x <= edge).mean() > 0.85
    assert taken.filter(x > edge).mean() < 0.01


RISKS = pl.DataFrame({"risk": np.arange(10)})


def offers(rows=6000):
    """An offer costs 1. It keeps 30% more of the three riskiest tenths, and 5% of the others."""
    random = np.random.default_rng(0)
    risk, action = random.integers(10, size=rows), random.integers(2, size=rows)
    churn = random.random(rows) < 0.5 - action * np.where(risk > 6, 0.3, 0.05)
    columns = {"risk": risk, "action": action, "churn": 1.0 * churn, "propensity": 0.5}
    return pl.DataFrame(columns | {"spend": action * random.uniform(0.5, 1.5, rows)})


def within_budget(margin, depth):
    logs = ff.Logs(offers(), observation="risk", reward="churn", episode=None)
    spend = ff.Metric("spend", greater_is_better=False, margin=margin)
    rewards = [ff.Metric("churn", greater_is_better=False), spend]
    return ff.learn(logs, rewards=rewards, max_depth=depth, method="dr")


@pytest.mark.parametrize("depth", [None, 1])
@pytest.mark.parametrize(("margin", "least_kept"), [(0.001, 0.088), (-0.4, 0.015)])
def test_a_budget_is_kept_and_goes_where_it_pays(margin, least_kept, depth):
    """Today's offers cost 0.5 and keep 0.0625, so the tighter budget must let churn rise."""
    offered = RISKS.select(within_budget(margin, depth).to_expr(1)).to_series().to_numpy()
    assert offered.mean() <= 0.5 + margin
    assert offered @ np.where(RISKS["risk"] > 6, 0.03, 0.005) > least_kept


def test_the_command_says_when_no_policy_keeps_to_a_budget(tmp_path, capsys):
    offers().write_csv(log := tmp_path / "offers.csv")
    flags = ["learn", str(log), "--observation", "risk", "--no-episode", "--method", "dr"]
    flags += ["--reward", "churn", "--reward", "spend", "--max-depth", "1"]
    flags += ["--lower-is-better", "churn", "--lower-is-better", "spend", "--margin"]
    for margin, is_met in ("spend=-0.1", True), ("spend=-0.6", False):
        assert main([*flags, margin]) == 0
        assert ("No policy was shown to keep" not in capsys.readouterr().out) == is_met


@pytest.mark.parametrize(("effect", "searches"), [(3.0, 1), (0.1, 2)])
def test_a_sample_is_searched_first_and_the_whole_log_if_that_is_unclear(
    effect, searches, monkeypatch
):
    shares, summed = [], evidence._summed
    monkeypatch.setattr(evidence, "FEWEST_SAMPLED_ROWS", 0)
    monkeypatch.setattr(evidence, "ROWS_PER_ROOT", 10)
    monkeypatch.setattr(evidence, "_summed", lambda *args: shares.append(args[1]) or summed(*args))
    noise = np.random.default_rng(1).normal(size=40_000)
    rows = offers(40_000).with_columns(reward=effect * pl.col("action") + noise)
    fit = ff.learn(ff.Logs(rows, observation=pl.col("risk") > 4, episode=None), method="dr")
    assert shares == [0.05, 1.0][:searches]
    assert fit.gain.value == pytest.approx(effect / 2, abs=0.02)
    # Only the whole log gives so small an error.
    assert fit.gain.stderr < 0.02


def test_a_harm_that_beliefs_miss_outweighs_an_instant_reward():
    """Each message pays 0.25 at once, and costs 0.05 at every later step."""
    random = np.random.default_rng(0)
    sent = random.integers(2, size=(1500, 24))
    reward = 0.25 * sent - 0.05 * (sent.cumsum(1) - sent) + random.normal(size=sent.shape)
    episode, step = np.indices(sent.shape).reshape(2, -1)
    columns = {"episode": episode, "step": step, "action": sent.ravel(), "reward": reward.ravel()}
    fit = ff.learn(pl.DataFrame(columns | {"observation": 0, "propensity": 0.5}))
    assert pl.DataFrame({"observation": [0]}).select(fit.to_expr(1)).item() < 0.2


@pytest.mark.parametrize(
    ("aim", "spend", "moves"),
    [((-3, -1), (-2, -1), True), ((-9, 1), (-2, -1), False), ((-3, -1), (1.5, 2), False)],
)
def test_a_move_needs_the_final_intervals_on_its_side(aim, spend, moves):
    goal = Goal(["churn", "spend"], ["churn", "spend"], -np.ones(2), np.array([-np.inf, -1]))
    assert goal.is_met([aim, spend]) == moves
