"""Models of the real libraries as policies, against importance sampling by hand."""

import lightgbm
import numpy as np
import polars as pl
import pytest
import xgboost
from sklearn.compose import make_column_transformer
from sklearn.linear_model import LinearRegression, LogisticRegression
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder, StandardScaler
from sklearn.tree import DecisionTreeClassifier

import fdvf_fast as ff
import shop
from estimates import codes
from shop import ACTIONS, COLUMNS, RULE, described, weighed_by_hand

NUMBERS = ["spend", "visits"]
BOOSTING = {"n_estimators": 5, "n_jobs": 1}


def lessons():
    rows = shop.log(200, seed=5)
    labels = rows.select(pl.when(pl.col("plan") == "plus").then(pl.lit("wait")).otherwise(RULE))
    return rows, labels.to_series().to_numpy().astype(str)


def categories(rows):
    return rows[COLUMNS].to_pandas().astype({"plan": "category"})


def pipeline():
    columns = make_column_transformer((OneHotEncoder(), ["plan"]), (StandardScaler(), NUMBERS))
    return make_pipeline(columns, LogisticRegression())


# Each model, the form that it is fitted on, and what it cannot say of itself.
MODELS = {
    "a pipeline on pandas": (pipeline, lambda rows: rows[COLUMNS].to_pandas(), {}),
    "a pipeline on a whole polars log": (pipeline, lambda rows: rows, {}),
    "a tree on an array": (
        lambda: DecisionTreeClassifier(max_depth=3, random_state=0),
        lambda rows: rows[NUMBERS].to_numpy(),
        {"features": NUMBERS},
    ),
    "lightgbm": (lambda: lightgbm.LGBMClassifier(verbose=-1, **BOOSTING), categories, {}),
    "xgboost": (
        lambda: xgboost.XGBClassifier(enable_categorical=True, **BOOSTING),
        categories,
        {"actions": ACTIONS},
    ),
}


def value_of(policy, rows=None, **settings):
    return ff.evaluate(described(shop.log() if rows is None else rows), policy, "pdis", **settings)


def by_hand(chances):
    rows = shop.log()
    taken = np.searchsorted(ACTIONS, rows["action"].to_numpy())
    return pytest.approx(weighed_by_hand(rows, chances[np.arange(rows.height), taken]), rel=1e-5)


@pytest.mark.filterwarnings("error::UserWarning")
@pytest.mark.parametrize("name", MODELS)
def test_a_model_is_asked_in_the_form_that_it_was_fitted_on(name):
    (make, form, told), (rows, labels) = MODELS[name], lessons()
    model = make().fit(
        form(rows), np.searchsorted(ACTIONS, labels) if "actions" in told else labels
    )
    chances = model.predict_proba(form(shop.log()))
    greedy = np.eye(3)[chances.argmax(1)]
    for settings, expected in (
        ({}, greedy),
        ({"output": "probabilities"}, chances),
        ({"output": "scores", "epsilon": 0.3}, 0.7 * greedy + 0.1),
    ):
        found = value_of(ff.Policy.from_model(model, **told, **settings))
        assert found.value == by_hand(expected)
        assert "model_taken_as_untrained" in codes(found)


def test_the_boosters_own_interfaces():
    rows, labels = lessons()
    coded, seen = np.searchsorted(ACTIONS, labels), categories(shop.log())
    shared = {"num_class": 3, "nthread": 1}
    light = lightgbm.train(
        shared | {"objective": "multiclass", "verbose": -1},
        lightgbm.Dataset(categories(rows), coded),
        3,
    )
    matrix = xgboost.DMatrix(categories(rows), coded, enable_categorical=True)
    extreme = xgboost.train(shared | {"objective": "multi:softprob"}, matrix, 3)
    for model, chances in (light, light.predict(seen)), (extreme, extreme.inplace_predict(seen)):
        policy = ff.Policy.from_model(model, actions=ACTIONS, output="probabilities")
        assert value_of(policy).value == by_hand(chances)


def test_a_regressor_of_each_actions_worth():
    rows = shop.log(200, seed=5)
    worths = np.outer(rows["spend"], [-1, 1, 0]) + np.array([0, 0, 0.3])
    model = LinearRegression().fit(rows[NUMBERS], worths)
    expected = np.eye(3)[model.predict(shop.log()[NUMBERS]).argmax(1)]
    assert value_of(ff.Policy.from_model(model, output="scores")).value == by_hand(expected)


def test_the_log_is_predicted_once_but_for_a_few_small_trials():
    sizes = []

    def choose(rows):
        assert rows.columns == COLUMNS
        sizes.append(rows.height)
        return rows.select(RULE).to_series()

    policies = {"model": ff.Policy.from_model(choose), "rule": ff.Policy(action=RULE)}
    result = ff.compare(described(shop.log()), policies, rewards=["reward", "complaints"])
    assert sizes[0] == shop.log().height > sum(sizes[1:])
    assert len(sizes) < 10
    assert result.differences("rule")["difference"].to_list() == [0, 0]


def test_a_model_serves_as_the_logging_policy():
    rows, target = shop.log(), ff.Policy(action=RULE)
    behavior = ff.Policy.from_model(shop.logging, output="probabilities")
    found = value_of(target, rows.drop("propensity"), behavior=behavior)
    assert found.value == pytest.approx(value_of(target).value)
    with pytest.raises(ff.InputError, match=r"probability 0 .* episode \d"):
        value_of(target, behavior=target)


def spoiled(value):
    def choose(rows):
        chances = np.full((rows.height, 3), 1 / 3)
        marked = (rows["visits"] == shop.log().filter(episode=41)["visits"][2]).to_numpy()
        if marked.any():
            chances[marked] = value()
        return chances

    return choose


@pytest.mark.parametrize(
    ("choose", "cause"),
    [
        (spoiled(lambda: 1 / 0), r"ZeroDivisionError.* episode 41\b"),
        (spoiled(lambda: np.nan), r"episode 41\b"),
        (spoiled(lambda: 0.5), r"sum to 1.* episode 41\b"),
        (spoiled(lambda: [-1, 1, 1]), r"episode 41\b"),
        (lambda rows: np.ones((rows.height, 2)) / 2, r"the shape \(\d+, 2\).* episode"),
        (lambda rows: np.ones((1, 3)) / 3, r"the shape \(1, 3\)"),
    ],
)
def test_a_bad_answer_is_refused_with_the_policy_and_the_episode(choose, cause):
    policy = ff.Policy.from_model(choose, output="probabilities")
    with pytest.raises(ff.InputError, match=f"'mine'.*{cause}"):
        ff.compare(described(shop.log()), {"mine": policy}, ["pdis"])


def test_an_action_that_the_log_never_has_withholds_the_verdict():
    policy = ff.Policy.from_model(lambda rows: np.where(rows["age"] > 70, "call", "help"))
    (found,) = ff.compare(described(shop.log()), {"mine": policy}, ["pdis"])
    messages = [warning.message for warning in found.warnings if warning.unreliable]
    assert any("'mine'" in text and "never has the action 'call'" in text for text in messages)


def test_a_model_that_reads_the_reward_is_not_trusted():
    policy = ff.Policy.from_model(
        lambda rows: np.where(rows["reward"] > 0, "sell", "help"), ["reward"]
    )
    found = value_of(policy)
    assert not found.reliable
    assert "rule_outside_observation" in codes(found)
