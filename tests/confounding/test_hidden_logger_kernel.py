"""The recursions of the model in which the action may depend on the state, against enumeration."""

from dataclasses import replace

import numpy as np
import pytest

from fdvf_fast._native import confounding as kernel
from fdvf_fast.confounding.channels import SILENT, Channels, ranks
from fdvf_fast.confounding.model import Likelihood

LEVELS = 2


@pytest.fixture
def rows():
    """Three episodes, of three, two and one steps."""
    rng, sizes = np.random.default_rng(0), np.array([3, 2, 7, 0], np.uint8)
    classes = rng.integers(sizes.clip(1), size=(6, 4)).astype(np.uint8)
    action, classes[3, 1] = classes[:, 1].copy(), SILENT
    weight, inputs = np.float32([1, 0.5, 2]), rng.standard_normal((2, 6), np.float32)
    reads = np.ones((2, 4), bool)
    return Channels(np.array([0, 3, 5, 6]), weight, action, classes, (1, 2), inputs, reads, sizes)


def random_model():
    rng = np.random.default_rng(1)
    shapes = (LEVELS, 8), (2, LEVELS, LEVELS), (2, 8, 8), (2, 4, 8, LEVELS, 8)
    model = [rng.random(shape, np.float32) ** 3 + 0.01 for shape in shapes]
    return model, np.exp(rng.standard_normal((6, 4), np.float32))


def paths(model, tilts, rows, places):
    """Gives the probability of an episode's rows with each path, on an axis for each step."""
    initial, moves, drifts, emissions = model
    joint = initial.ravel().astype(float)
    for row in places:
        action = rows.action[row]
        for channel, (size, heard) in enumerate(zip(rows.sizes, rows.classes[row], strict=True)):
            if heard < size:
                odds = emissions[action, channel, :size].reshape(size, -1).T
                odds = odds * tilts[row, channel] ** np.arange(size)
                joint = joint * odds[:, heard] / odds.sum(1)
        if row != places[-1]:
            joint = joint[..., None] * np.kron(moves[action], drifts[action])
    return joint


def smooth(model, rows, tilts, draws=None):
    counts = [np.zeros(part.shape) for part in model]
    return kernel.smooth(model, rows, tilts, counts, np.empty_like(tilts), draws)


def test_the_likelihood_sums_over_all_paths(rows):
    model, tilts = random_model()
    each = [np.log(paths(model, tilts, rows, at).sum()) for at in ([0, 3, 5], [1, 4], [2])]
    assert smooth(model, rows, tilts) == pytest.approx(rows.weight @ each, rel=1e-5)


def test_paths_are_drawn_from_their_posterior(rows):
    (model, tilts), copies = random_model(), 60_000
    exact, twice = paths(model, tilts, rows, [1, 4]), np.repeat([1, 4], copies)
    many = replace(rows, action=rows.action[twice], classes=rows.classes[twice])
    many = replace(many, starts=copies * np.arange(3), weight=np.ones(copies, np.float32))
    states = np.empty(2 * copies, np.uint8)
    uniforms = np.random.default_rng(2).random(2 * copies, np.float32)
    smooth(model, many, tilts[twice], (uniforms, states))
    drawn = np.zeros(exact.shape)
    np.add.at(drawn, tuple(states.reshape(2, -1)), 1 / copies)
    assert np.abs(drawn - exact / exact.sum()).sum() < 0.05


def test_the_gradient_is_the_slope_of_the_evidence(rows):
    rng, likelihood = np.random.default_rng(3), Likelihood(rows, 3, is_seen=True)
    point = [0.3 * rng.standard_normal(part.shape) for part in likelihood.start()]
    for at, gradient in enumerate(likelihood(point)[1]):
        way = 0.003 * rng.standard_normal(gradient.shape)
        up, down = (
            likelihood([*point[:at], point[at] + step, *point[at + 1 :]])[0] for step in (way, -way)
        )
        assert (up - down) / 2 == pytest.approx((gradient * way).sum(), rel=0.01, abs=3e-6), at


def test_a_value_that_most_rows_share_has_a_class_to_itself():
    values = np.append(np.zeros(970), np.linspace(-1, 1, 30))
    assert (ranks(values) == np.sign(values) + 1).all()
