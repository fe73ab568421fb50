"""A model is given its rows as in training, and a function may not set rows against each other."""

import lightgbm
import numpy as np
import pandas as pd
import polars as pl
import pytest
import xgboost
from sklearn.calibration import CalibratedClassifierCV
from sklearn.compose import make_column_transformer
from sklearn.ensemble import HistGradientBoostingClassifier, StackingClassifier, VotingClassifier
from sklearn.frozen import FrozenEstimator
from sklearn.impute import SimpleImputer
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import FixedThresholdClassifier, GridSearchCV
from sklearn.multiclass import OneVsRestClassifier
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer, OneHotEncoder, StandardScaler
from sklearn.tree import DecisionTreeClassifier

import fdvf_fast as ff

STORES = [30, 10, 40, 20]
PADDED = ["030", "010", "040", "020"]
WORDS = ["mid", "low", "top", "high"]
RECODES = hasattr(xgboost.Booster, "get_categories")


def light():
    return lightgbm.LGBMClassifier(n_estimators=8, learning_rate=0.5, verbose=-1, n_jobs=1)


def extreme():
    return xgboost.XGBClassifier(n_estimators=8, enable_categorical=True, n_jobs=1)


def encoded(*before):
    encoder = make_pipeline(*before, OneHotEncoder(handle_unknown="ignore"))
    columns = make_column_transformer((encoder, [2]), remainder="passthrough")
    return make_pipeline(columns, DecisionTreeClassifier(random_state=0))


def shoppers(labels=STORES, seed=0, ordered=None, among=4):
    """Gives some rows and the action to teach. They hold categories unless `ordered` is None."""
    random = np.random.default_rng(seed)
    store, spend = random.integers(4 - among, 4, 400), random.normal(size=400)
    rows = pd.DataFrame({"net spend": spend, "flag": store * 7 % 2 ^ (spend > 1)})
    rows["store"] = np.array(labels)[store]
    if ordered is not None:
        rows = rows.astype({"store": pd.CategoricalDtype(labels, ordered)})
    return rows, (np.isin(store, [0, 3]) ^ (spend > 0.5)).astype(int)


def agreement(policy, rows, wanted):
    """Gives the share of rows in which the policy takes the `wanted` action."""
    rows = pl.DataFrame(rows)
    both = [rows.with_columns(action=a, reward=np.equal(wanted, a) * 1.0) for a in (0, 1)]
    logs = ff.Logs(pl.concat(both), episode=None, observation=rows.columns[0], propensity=0.5)
    return ff.evaluate(logs, policy, "is").value


def assert_followed(model, trained=STORES, logged=STORES, ordered=None, **settings):
    """Checks a model on a log that lacks its first store, against its own predictions."""
    model.fit(*shoppers(trained, ordered=ordered))
    wanted = model.predict(shoppers(trained, 1, ordered, among=3)[0])
    policy = ff.Policy.from_model(model, **settings)
    assert agreement(policy, shoppers(logged, 1, among=3)[0], wanted) == pytest.approx(1)


def passing():
    columns = make_column_transformer((StandardScaler(), [0]), remainder="passthrough")
    return columns.set_output(transform="pandas")


WRAPPERS = {
    "bare": lambda model: model,
    "pipeline": make_pipeline,
    "after a transformer": lambda model: make_pipeline(passing(), model),
    "after a function": lambda model: make_pipeline(FunctionTransformer(pd.DataFrame.copy), model),
    "search": lambda model: GridSearchCV(model, {"max_depth": [3]}, cv=2),
    "calibrated": lambda model: CalibratedClassifierCV(make_pipeline(model), cv=2),
    "threshold": lambda model: FixedThresholdClassifier(model, threshold=0.4),
    "one against the rest": OneVsRestClassifier,
    "voting": lambda model: VotingClassifier([("only", model)]),
    "stacking": lambda model: StackingClassifier([("only", model)], light(), cv=2),
}


@pytest.mark.parametrize("wrapper", WRAPPERS)
@pytest.mark.parametrize("booster", [light, extreme][: 1 + RECODES])
def test_numbered_categories_reach_a_booster_inside_any_wrapper(wrapper, booster):
    assert_followed(WRAPPERS[wrapper](booster()), ordered=False)


def test_a_vote_gives_each_member_the_names_that_it_knows():
    assert_followed(VotingClassifier([("light", light()), ("tree", DecisionTreeClassifier())]))


def test_a_frozen_booster_is_looked_into():
    frozen = FrozenEstimator(light().fit(*shoppers(ordered=False)))
    assert_followed(CalibratedClassifierCV(frozen), ordered=False)


@pytest.mark.parametrize("labels", [STORES, WORDS, [3, 2, 5, 4]])
@pytest.mark.parametrize("booster", [light, extreme][: 1 + RECODES])
def test_ordered_categories_keep_their_order(booster, labels):
    assert_followed(booster(), labels, labels, ordered=True)


@pytest.mark.parametrize(("trained", "logged"), [(STORES, PADDED), (PADDED, STORES)])
@pytest.mark.parametrize(
    ("make", "ordered"),
    [
        (encoded, None),
        (lambda: encoded(SimpleImputer(strategy="most_frequent")), None),
        (lambda: make_pipeline(FunctionTransformer(pd.DataFrame.copy), encoded()), None),
        (lambda: HistGradientBoostingClassifier(max_iter=8), False),
        (light, False),
        (light, True),
    ],
)
def test_padded_codes_are_spelled_as_in_training(make, ordered, trained, logged):
    assert_followed(make(), trained, logged, ordered)


@pytest.mark.parametrize(("make", "ordered"), [(encoded, None), (light, False)])
def test_labels_stored_in_single_precision_still_match(make, ordered):
    assert_followed(make(), [0.3, 0.1, 0.7, 0.2], np.float32([0.3, 0.1, 0.7, 0.2]), ordered)


def test_a_pipeline_may_make_its_own_categories():
    def binned(rows):
        return rows.assign(store=pd.cut(rows["store"], [0, 15, 25, 35, 45], labels=WORDS))

    assert_followed(make_pipeline(FunctionTransformer(binned), light()))


@pytest.mark.parametrize("make", [light, extreme, DecisionTreeClassifier])
def test_padded_codes_serve_as_numbers(make):
    assert_followed(make(), logged=PADDED)


@pytest.mark.parametrize(("make", "ordered"), [(encoded, None), (light, False)])
@pytest.mark.parametrize(("trained", "logged"), [(STORES, PADDED), (WORDS, WORDS)])
def test_new_labels_and_gaps_are_left_to_the_model(make, ordered, trained, logged):
    def later(labels, new):
        stores = [*labels[1:], new, None] * 80
        return shoppers(seed=1)[0].assign(store=stores)

    rows, taught = shoppers(trained, ordered=ordered)
    model = make().fit(rows.assign(store=rows["store"].mask(rows.index < 60)), taught)
    seen = later(trained, type(trained[0])(99))
    wanted = model.predict(seen if ordered is None else seen.astype({"store": "category"}))
    assert agreement(ff.Policy.from_model(model), later(logged, "99"), wanted) == pytest.approx(1)


def assert_refused_and_remedied(model, trained, logged, cause):
    training, taught = shoppers(trained, ordered=True)
    model.fit(training, taught)
    wanted = model.predict(shoppers(trained, 1, True, among=3)[0])
    rows = shoppers(logged, 1, among=3)[0]
    with pytest.raises(ff.InputError, match=f"{cause}.*astype"):
        agreement(ff.Policy.from_model(model), rows, wanted)
    remedy = ff.Policy.from_model(
        lambda rows: model.predict(rows.to_pandas().astype(training.dtypes)), list(training)
    )
    recoded = shoppers(trained, 1, among=3)[0]
    assert agreement(remedy, recoded, wanted) == pytest.approx(1)


@pytest.mark.parametrize(
    ("trained", "logged"), [(STORES, WORDS), (WORDS, STORES), (STORES, [30.5, 10.5, 40, 20])]
)
def test_labels_of_another_kind_are_refused(trained, logged):
    assert_refused_and_remedied(encoded(), trained, logged, "in column 'store'")


def test_xgboost_that_does_not_record_its_categories_is_refused(monkeypatch):
    monkeypatch.delattr(xgboost.Booster, "get_categories", raising=False)
    assert_refused_and_remedied(extreme(), STORES, STORES, "which categories")


def test_xgboost_that_garbles_its_categories_is_refused():
    labels = ["é", "a", "b", "c"]
    assert_refused_and_remedied(extreme(), labels, labels, "which categories")


def test_ordered_categories_that_fit_two_columns_are_refused():
    assert_refused_and_remedied(light(), [1, 0, 3, 2], [1, 0, 3, 2], "which categories")


def test_a_model_that_fails_is_not_tried_in_another_form():
    first = FunctionTransformer(lambda rows: rows.drop_nulls())
    rows, taught = shoppers()
    model = make_pipeline(first, LogisticRegression()).fit(pl.DataFrame(rows), taught)
    wanted = model.predict(pl.DataFrame(rows))
    with pytest.raises(ff.InputError, match=r"AttributeError.*pass from_model a function"):
        agreement(ff.Policy.from_model(model), rows, wanted)
    remedy = ff.Policy.from_model(lambda rows: model.predict(rows), list(rows))
    assert agreement(remedy, rows, wanted) == pytest.approx(1)


@pytest.mark.parametrize("output", ["action", "scores"])
@pytest.mark.parametrize("make", [light, extreme])
def test_a_binary_boosters_probability_is_read_as_one(make, output):
    rows, taught = shoppers()
    model = make().fit(rows, taught)
    booster = model.booster_ if make is light else model.get_booster()
    for given in model, booster, booster.predict:
        policy = ff.Policy.from_model(given, output=output)
        assert agreement(policy, rows, model.predict(rows)) == pytest.approx(1)


def test_renamed_features_must_keep_the_models_order():
    rows, taught = shoppers()
    model = DecisionTreeClassifier().fit(rows, taught)
    rows = rows.rename(columns={"store": "shop"})
    with pytest.raises(ff.InputError, match="in the model's order"):
        agreement(ff.Policy.from_model(model, ["shop", "flag", "net spend"]), rows, taught)
    assert agreement(ff.Policy.from_model(model, list(rows)), rows, taught) == pytest.approx(1)


x = pl.col("x")
AGGREGATES = {
    "median": x > x.median(),
    "mean": x >= x.mean(),
    "top tenth": x.rank() > 0.9 * pl.len(),
    "all but the lowest": x >= x.quantile(0.1),
    "budget": x.rank("ordinal", descending=True) <= 1500,
    "share of the largest": x / x.max() > 0.5,
    "row before": x > x.shift(fill_value=0),
    "running total": x.abs().cum_sum() < 1000,
}


def numbers(distinct):
    random = np.random.default_rng(0)
    return {"x": random.integers(distinct, size=1000) if distinct else random.normal(size=1000)}


@pytest.mark.parametrize("distinct", [2, 5, 0])
@pytest.mark.parametrize("name", AGGREGATES)
def test_a_function_that_aggregates_is_refused(name, distinct):
    policy = ff.Policy.from_model(lambda rows: rows.select(AGGREGATES[name].cast(int)).to_series())
    with pytest.raises(ff.InputError, match=r"other rows.*beforehand"):
        agreement(policy, numbers(distinct), np.ones(1000))


@pytest.mark.parametrize(("distinct", "rows", "top"), [(5, 100_000, 150_000), (0, 1000, 5000)])
def test_a_top_share_that_is_larger_than_a_batch_is_refused(distinct, rows, top):
    chosen = (x.rank("ordinal") <= top).cast(int)
    policy = ff.Policy.from_model(lambda rows: rows.select(chosen).to_series())
    with pytest.raises(ff.InputError, match="other rows"):
        agreement(policy, {"x": np.resize(numbers(distinct)["x"], rows)}, np.ones(rows))


def test_gaps_filled_from_the_batch_are_refused():
    rows = pl.DataFrame(numbers(0)).with_columns(y=pl.when(x.abs() > 0.005).then(x + 1))
    rule = (pl.col("y").fill_null(pl.col("y").mean()) > 0).cast(int)
    policy = ff.Policy.from_model(lambda rows: rows.select(rule).to_series(), "y")
    with pytest.raises(ff.InputError, match="other rows"):
        agreement(policy, rows, np.ones(1000))


def test_a_pipeline_that_centres_its_batch_is_refused():
    rows, taught = shoppers()
    centred = FunctionTransformer(lambda rows: rows - rows.mean())
    model = make_pipeline(centred, LogisticRegression()).fit(rows, taught)
    with pytest.raises(ff.InputError, match="other rows"):
        agreement(ff.Policy.from_model(model, output="probabilities"), rows, taught)


def test_the_remedies_for_an_aggregate_and_for_a_random_draw():
    rows = pl.DataFrame(numbers(5)).with_columns(middle=x.median())
    wanted, middle = (rows["x"] > rows["middle"]).to_numpy(), rows["x"].median()
    for policy in (
        ff.Policy.from_model(lambda rows: (rows["x"] > rows["middle"]).cast(int), rows.columns),
        ff.Policy.from_model(lambda rows: (rows["x"] > middle).cast(int)),
    ):
        assert agreement(policy, rows, wanted) == pytest.approx(1)
    random = np.random.default_rng(0)
    with pytest.raises(ff.InputError, match='output="probabilities"'):
        agreement(ff.Policy.from_model(lambda r: random.integers(2, size=len(r))), rows, wanted)
    chances = ff.Policy.from_model(lambda r: np.full((len(r), 2), 0.5), output="probabilities")
    assert agreement(chances, rows, wanted) == pytest.approx(0.5)
