"""What the models of the action and the outcome add only where the log asks for it."""

import numpy as np
import polars as pl
import pytest
from scipy.special import expit
from studies import TREAT, finds, judged, logs_of, visits

import fdvf_fast as ff
from fdvf_fast.behavior.classifier import Classifier, Examples
from fdvf_fast.engine.covariance import JointCovariance
from fdvf_fast.methods import observational
from fdvf_fast.methods.fit import Fit
from fdvf_fast.methods.second_explanation import SecondGains


def test_a_number_that_confounds_in_waves_is_adjusted_for():
    random = np.random.default_rng(0)
    age = random.normal(size=6000)
    action = 1 * (random.random(6000) < expit(1.5 * np.sin(4 * age)))
    reward = 3 * np.sin(4 * age) + random.normal(size=6000)
    rows = pl.DataFrame({"age": age, "action": action, "reward": reward})
    logs = ff.Logs(rows, episode=None, step=None, observation="age")
    assert finds(judged(logs, {"new": TREAT})["new"], 0, stderr=0.035)


@pytest.mark.parametrize("crossed", [0, 2])
def test_trees_are_asked_only_if_they_add_to_a_line(crossed):
    random = np.random.default_rng(0)
    values = random.normal(size=(22_000, 40)).astype(np.float32)
    odds = crossed * (values[:, 0] > 0) * (values[:, 1] > 0)
    classes = 1 * (random.random(len(odds)) < expit(odds))
    examples = Examples(values, values, np.arange(len(odds)))
    classifier = Classifier.of(examples, classes, np.ones(len(odds)))
    assert (classifier.shares[0] > 0) == (crossed > 0)
    plain = classifier.by_fold[0][1].predict_proba(values[::2])[np.arange(11_000), classes[::2]]
    line = Classifier(classifier.by_fold, np.array([0, 1.0]), classifier.rates)
    np.testing.assert_allclose(line.chance(examples, classes)[::2], plain, rtol=1e-5)


def independent(*errors):
    freedom = np.full(len(errors), 1e3)
    return JointCovariance(
        np.zeros(len(errors)), np.diag(errors) ** 2, freedom, freedom, 1000, {}, {}, {}
    )


@pytest.mark.parametrize(("gap", "share"), [(9, 0), (15, 0.5), (25, 1)])
def test_a_share_between_two_variants_adds_their_gap_to_the_error(gap, share):
    fits = Fit(0.0, np.array([1.0, 0])), Fit(gap, np.array([0, 1.0]))
    gains = dict(zip(observational.VARIANTS[2:4], fits, strict=True))
    fit = observational._blended(independent(3.0, 4.0), gains, Fit(0.0, np.zeros(2)))
    assert fit.value == pytest.approx(share * gap)
    assert fit.bias == pytest.approx(gap * np.sqrt(share * (1 - share)))


def test_a_sum_over_all_steps_is_not_used_on_few_long_episodes():
    def rungs(episodes):
        result = ff.compare(logs_of(visits(episodes, 12)), {"new": TREAT}, behavior=ff.Inferred())
        return [rung["rung"] for rung in result.estimate("new").diagnostics.details["ladder"]]

    assert "weighted by all steps" in set(rungs(120)) - set(rungs(60))


def test_the_second_answer_is_no_surer_than_the_first_on_as_few_episodes():
    second = SecondGains(np.array([[[0.0], [0.01]]]), (0.0, 0.0), "reward", share=0.25)
    held = second.held(Fit(0.0, np.ones(1)), independent(1.0), 0)
    assert held.slack == pytest.approx((2, 2))
