"""A log in which every path has exactly its probability gives the exact value."""

from itertools import product

import numpy as np
import polars as pl
import pytest

import fdvf_fast as ff

pytestmark = pytest.mark.usefixtures("unaudited")

HORIZON = 3
INITIAL = np.array([0.5, 0.5])
TRANSITION = np.array([[[3, 1], [1, 3]], [[4, 0], [2, 2]]]) / 4
EMISSION = np.array([[3, 1], [1, 3]]) / 4
REWARD = np.array([[1.0, 0.2], [-0.4, 2.0]])
MODEL = ff.POMDP(INITIAL, TRANSITION, EMISSION, REWARD)
TARGET = np.array([[0.9, 0.1], [0.3, 0.7]])
EPISODES = 2 * 8**HORIZON * 4 ** (HORIZON - 1)
SEEN = pl.col("observation")


def paths():
    """Observations and actions [paths, steps], and each path's chance under uniform actions."""
    cells = np.array(list(product(range(2), repeat=2 * HORIZON))).reshape(-1, 2, HORIZON)
    chances = np.tile(INITIAL, (len(cells), 1))
    for seen, taken in cells.transpose(2, 1, 0):
        chances = np.einsum("ps,pst->pt", chances * EMISSION.T[seen] / 2, TRANSITION[taken])
    return cells[:, 0], cells[:, 1], chances.sum(1)


@pytest.fixture(scope="module")
def population():
    observation, action, chance = paths()
    copies = chance * EPISODES
    assert np.array_equal(copies, copies.round())
    observation, action = (
        np.repeat(x, copies.astype(int), 0).ravel() for x in (observation, action)
    )
    episode, step = np.divmod(np.arange(len(action)), HORIZON)
    columns = {"episode": episode, "step": step, "observation": observation, "action": action}
    return pl.DataFrame(columns | {"reward": REWARD[observation, action], "propensity": 0.5})


FAMILIES = [
    ff.Lags(1, 1),
    ff.Lags(2, 2),
    ff.Windows(1, 1),
    ff.Windows(None, None),
    ff.Features([SEEN, pl.col("action")], [SEEN]),
]


@pytest.mark.parametrize("family", FAMILIES, ids=lambda family: str(family)[:30])
@pytest.mark.parametrize("method", [ff.Minimax, ff.WeightedMinimax])
@pytest.mark.parametrize(("discount", "centre"), [(1.0, False), (0.8, True)])
def test_the_minimax_pair(population, family, method, discount, centre):
    estimate = ff.evaluate(
        population, TARGET, method(family, ridge=0, centre=centre), discount=discount
    )
    assert estimate.value == pytest.approx(
        MODEL.value(TARGET, HORIZON, discount=discount), abs=1e-8
    )
    assert estimate.reliable


@pytest.mark.parametrize("method", [ff.Minimax, ff.WeightedMinimax])
def test_beliefs_of_a_wrong_model(population, method):
    wrong = ff.POMDP([0.3, 0.7], TRANSITION[::-1], [[0.6, 0.4], [0.1, 0.9]], REWARD)
    estimate = ff.evaluate(population, TARGET, method(ff.Beliefs(wrong), ridge=0))
    assert estimate.value == pytest.approx(MODEL.value(TARGET, HORIZON), abs=1e-8)


@pytest.mark.parametrize("family", FAMILIES, ids=lambda family: str(family)[:30])
def test_fdvf(population, family):
    """Its corrections for a finite sample are of the order of one over the episodes."""
    estimate = ff.evaluate(population, TARGET, ff.FDVF(family))
    assert estimate.value == pytest.approx(MODEL.value(TARGET, HORIZON), abs=10 / EPISODES)


@pytest.mark.parametrize(
    "method",
    [
        ff.FDVF(ff.Features([SEEN], [SEEN]), stationary=True),
        ff.Minimax(ff.Lags(1, 1), stationary=True, ridge=0),
        ff.WeightedMinimax(ff.Windows(1, 1), stationary=True, ridge=0),
    ],
    ids=lambda method: method.label,
)
@pytest.mark.parametrize(("horizon", "discount"), [(1, 1.0), (3, 1.0), (40, 1.0), (None, 0.9)])
def test_the_stationary_form_extrapolates(population, method, horizon, discount):
    result = ff.compare(population, {"new": TARGET}, [method], horizon=horizon, discount=discount)
    new, old = (MODEL.value(p, horizon, discount=discount) for p in (TARGET, np.full((2, 2), 0.5)))
    assert result.to_polars()["value"][0] == pytest.approx(new, abs=1e-8)
    assert result.differences()["difference"][0] == pytest.approx(new - old, abs=1e-8)


@pytest.mark.parametrize("method", [ff.Minimax, ff.WeightedMinimax])
@pytest.mark.parametrize("discount", [1.0, 0.7])
def test_the_true_model_has_no_loss(population, method, discount):
    models = {
        "swapped": ff.POMDP(INITIAL, TRANSITION[::-1], EMISSION, REWARD),
        "true": MODEL,
        "richer": ff.POMDP(INITIAL, TRANSITION, EMISSION, REWARD + 0.01),
    }
    estimate = ff.evaluate(
        population, TARGET, method(ff.Candidates.from_models(models)), discount=discount
    )
    details = estimate.diagnostics.details
    assert details["winner"] == details["ranking"]["candidate"][0] == "true"
    assert details["loss"] < 1e-6 < details["margin"]
    assert estimate.value == pytest.approx(
        MODEL.value(TARGET, HORIZON, discount=discount), abs=1e-8
    )
