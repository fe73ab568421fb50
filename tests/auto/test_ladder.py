"""The blend of rungs whose values and noises are set by hand."""

from types import SimpleNamespace

import numpy as np
import pytest

from fdvf_fast.methods.auto.ladder import Ladder
from fdvf_fast.methods.auto.rung import Doubt, Fault, Rung
from fdvf_fast.methods.fit import Fit


def blend(*rungs):
    """Each rung is its value, its standard error, and what is held against it. The rungs' errors
    are independent."""
    spread = SimpleNamespace(units=10_000, covariance_of=lambda mixes: mixes @ mixes.T)
    mixes = np.diag([stderr for _, stderr, _ in rungs])
    pairs = zip(rungs, mixes, strict=True)
    judged = [Rung("", Fit(value, mix), **against) for (value, _, against), mix in pairs]
    return Ladder(spread, judged).descend()


@pytest.mark.parametrize(("against", "halfway"), [({}, 3), ({"doubt": Doubt.RESIDUALS}, 1.5)])
def test_a_rung_keeps_its_weight_until_the_gap_shows(against, halfway):
    gaps = halfway / 3, halfway, 3 * halfway
    near, middle, far = (blend((gap, 0.01, against), (0, 1, {})).weights[0] for gap in gaps)
    assert near > 0.99 and middle == pytest.approx(0.5, abs=0.001) and far < 0.01


def test_a_doubted_rung_is_known_only_as_well_as_its_check():
    trusted, doubted = (
        blend((0, 0.01, against), (0, 1, {})) for against in ({}, {"doubt": Doubt.OUTGROWN})
    )
    assert (trusted.bias, doubted.bias) == pytest.approx((0.011, 1), rel=1e-3)


def test_a_noisy_rung_cannot_clear_a_refuted_foot():
    foot = 0, 0.01, {"doubt": Doubt.NOT_A_STATE}
    assert blend(foot, (1, 0.1, {}), (0, 0.2, {})).weights[0] < 0.01


@pytest.mark.parametrize(("doubt", "leader"), [(Doubt.NOT_A_STATE, 1), (Doubt.EMPTY_CELLS, 0)])
def test_exploded_weights_are_used_only_against_a_hidden_state(doubt, leader):
    exploded = 1, 0.1, {"fault": Fault.EXPLODED}
    assert blend((0, 0.2, {"doubt": doubt}), exploded).weights.argmax() == leader
