"""The blend of rungs whose values and noises are set by hand."""

import numpy as np
import pytest

from fdvf_fast.logs.load import load
from fdvf_fast.methods.auto.ladder import EXPLODED, NOT_A_STATE, Ladder, Rung
from fdvf_fast.methods.fit import Fit, Influence
from fdvf_fast.model.examples import random_model, uniform_policy
from fdvf_fast.study import Study


@pytest.fixture
def study():
    model = random_model(2, 2, 2)
    with load(model.simulate(uniform_policy(model), 10_000, 1)) as dataset:
        yield Study(dataset, 0, 1.0, 0)


def add_noise(shard, scratch, key, stderr):
    noise = np.random.default_rng(list(key.encode())).normal(size=(shard.episodes, 1))
    scratch.create(key, noise.shape)[:] = noise * stderr * np.sqrt(shard.episodes)


def rung(study, value, stderr, **judgement):
    key = study.new_key()
    study.store.run(add_noise, key, stderr)
    return Rung("", Fit("", value, Influence(key)), **judgement)


def weights(study, *rungs):
    return Ladder(study, rungs).descend().weights


def test_a_rung_keeps_its_weight_until_the_gap_shows(study):
    top = rung(study, 0, 1)
    near, halfway, far = (weights(study, rung(study, gap, 0.01), top)[0] for gap in (1, 3, 9))
    assert near > 0.99 and halfway == pytest.approx(0.5, abs=0.05) and far < 0.01


def test_a_noisy_rung_cannot_clear_a_refuted_foot(study):
    foot = rung(study, 0, 0.01, doubt=NOT_A_STATE)
    assert weights(study, foot, rung(study, 1, 0.1), rung(study, 0, 0.2))[0] < 0.01


@pytest.mark.parametrize(("doubt", "leader"), [(NOT_A_STATE, 1), ("empty cells", 0)])
def test_exploded_weights_are_used_only_against_a_hidden_state(study, doubt, leader):
    exploded = rung(study, 1, 0.1, fault=EXPLODED)
    assert weights(study, rung(study, 0, 0.2, doubt=doubt), exploded).argmax() == leader
