"""Users' own training code, cross-fitted."""

import polars as pl
import pytest
from sklearn.linear_model import LogisticRegression
from sklearn.tree import DecisionTreeClassifier

import fdvf_fast as ff
import shop
from estimates import codes
from shop import RULE, described

NUMBERS = ["spend", "visits"]


def memorise(rows):
    paid = rows.filter(pl.col("reward") > 1)
    return DecisionTreeClassifier(random_state=0).fit(paid["visits", "age"], paid["action"])


def test_a_learner_that_overfits_claims_no_gain():
    rows = shop.log(1500, useless=True)
    policies = {
        "in sample": ff.Policy.from_model(memorise(rows)),
        "crossed": ff.Policy.from_learner(memorise),
    }
    leaked, honest = ff.compare(described(rows), policies).differences().rows(named=True)
    assert leaked["difference"] > 3 * honest["stderr"]
    assert honest["lower"] < 0 < honest["upper"]


def test_folds_keep_clusters_whole_and_each_episode_is_judged_once():
    rows, left_out = shop.log().with_columns(user=pl.col("episode") // 6), []

    def train(seen):
        assert seen.columns == rows.columns
        assert set(seen.group_by("user").len()["len"]) == {6 * shop.STEPS}
        left_out.extend(set(rows["user"]) - set(seen["user"]))
        return ff.Policy(action=RULE)

    policies = {"crossed": ff.Policy.from_learner(train, folds=3), "fixed": ff.Policy(action=RULE)}
    crossed, fixed = ff.compare(described(rows, cluster="user"), policies, ["wpdis"])
    assert sorted(left_out) == list(range(100))
    assert crossed.value == pytest.approx(fixed.value)


def test_no_episode_is_judged_by_a_policy_that_saw_it():
    def train(seen):
        known = pl.col("visits").is_in(seen["visits"].implode())
        return ff.Policy(action=pl.when(known).then(pl.lit("wait")).otherwise(RULE))

    policies = {"crossed": ff.Policy.from_learner(train), "fixed": ff.Policy(action=RULE)}
    crossed, fixed = ff.compare(described(shop.log()), policies, ["pdis"])
    assert crossed.value == pytest.approx(fixed.value)


def test_learn_serves_as_training_code():
    policy = ff.Policy.from_learner(lambda seen: ff.learn(described(seen, "plan"), folds=2), 2)
    result = ff.compare(described(shop.log(), "plan"), {"learned": policy})
    assert result.verdicts()["verdict"].item() == "better"


def test_a_learner_gives_propensities_to_a_log_that_has_none():
    rows, target = shop.log(3000), ff.Policy(action=RULE)
    behavior = ff.Policy.from_learner(
        lambda seen: LogisticRegression().fit(seen[NUMBERS], seen["action"])
    )
    found = ff.evaluate(described(rows.drop("propensity")), target, behavior=behavior)
    assert found.reliable
    assert "estimated_propensities" in codes(found)
    assert abs(found.value - shop.true_value(RULE)) < 3 * found.stderr < 1.5


@pytest.mark.parametrize(
    ("train", "cause"),
    [(lambda rows: 1 / 0, "ZeroDivisionError"), (lambda rows: None, "no policy")],
)
def test_training_that_fails_is_named(train, cause):
    with pytest.raises(ff.InputError, match=f"'mine', fold 1.*{cause}"):
        ff.compare(described(shop.log()), {"mine": ff.Policy.from_learner(train)})


@pytest.mark.parametrize("step", ["step", "day", None])
def test_training_sees_the_columns_that_its_policy_may_read(step):
    day = pl.date(2024, 1, 29) + pl.duration(days=pl.col("step"))
    rows = shop.log().with_columns(day=day.dt.strftime("%d %b %Y"), position="step")
    wanted = rows.with_columns(double=2 * pl.col("spend")).with_columns(
        pl.col("double", "action").shift().over("episode").name.suffix("_lag1")
    )
    rows = rows.sample(fraction=1, shuffle=True, seed=0) if step else rows.sort("step", "episode")
    folds = []

    def train(seen):
        folds.append(seen.sort("episode", "position").select(wanted.columns))
        return ff.Policy(action=pl.col("action_lag1").fill_null("help"))

    double = (2 * pl.col("spend")).alias("double")
    logs = described(rows if step == "step" else rows.drop("step"), double, step=step, memory=1)
    ff.evaluate(logs, ff.Policy.from_learner(train, folds=2), "pdis", horizon=3)
    assert pl.concat(folds).sort("episode", "step").equals(wanted)
