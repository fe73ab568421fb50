"""The kernels of learning, against a model's exact value and a search of every tree."""

from itertools import product

import numpy as np
import pytest

import fdvf_fast as ff
from fdvf_fast._native import engine
from fdvf_fast.engine.step_counts import StepCounts
from fdvf_fast.engine.study import Study
from fdvf_fast.learning.evidence import FoldedSample
from fdvf_fast.loading import load
from fdvf_fast.model import examples
from fdvf_fast.policies.folds import Folds

STEPS, DISCOUNT = 5, 0.9


@pytest.mark.parametrize("ending", [0, 0.15])
def test_the_gradient_is_that_of_the_exact_value(ending):
    # The second action costs now, and leads to the state that pays.
    moves = np.array([[[0.9, 0.1], [0.4, 0.6]], [[0.4, 0.6], [0.1, 0.9]]]) * (1 - ending)
    moves = np.pad(moves, ((0, 0), (0, 1), (0, 1)))
    moves[..., 2] = 1 - moves.sum(2)
    seen, paid = (
        [[0.5, 0.3, 0.1, 0.1], [0.1, 0.1, 0.3, 0.5], [0.25] * 4],
        [[0, -0.2], [2, 1.8], [0, 0]],
    )
    model = ff.POMDP([0.5, 0.5, 0], moves, seen, state_reward=paid, terminal=[2])
    behavior, table = (examples.random_policy(model, seed, exploration=0.7) for seed in (1, 2))
    with load(model.simulate(behavior, 60_000, STEPS)) as (dataset,):
        study = Study(dataset, StepCounts.of_dataset(dataset)[0], 0, DISCOUNT, 0)
        by_cell = table[dataset.vocabulary.cell_observation, dataset.vocabulary.cell_action]
        summed, by_row = (
            FoldedSample([study], Folds(4), for_tables=sums).of(range(4))[0].by_cell(by_cell)
            for sums in (True, False)
        )

    def exact(change):
        ends = (
            model.value(table + size * change, STEPS, discount=DISCOUNT) for size in (1e-5, -1e-5)
        )
        return np.subtract(*ends) / 2e-5

    expected = np.array([exact(np.outer(seen, [-1, 1])) for seen in np.eye(4)])
    slopes = summed[1].reshape(4, 2) @ [-1, 1]
    np.testing.assert_allclose(slopes, expected, atol=0.05 * np.abs(expected).max())
    # One kernel reads only sums, and the other only rows.
    for ours, theirs in zip(summed, by_row, strict=True):
        np.testing.assert_allclose(ours, theirs, atol=1e-3 * np.abs(theirs).max())


def most_collected(bins, scores, depth):
    """`scores` is [rows, actions]. The first column is of labels, and the others in order."""
    best = scores.sum(0).max()
    if depth:
        sides = [np.array(side)[bins[:, 0]] for side in product([False, True], repeat=3)]
        sides += [column <= limit for column in bins.T[1:] for limit in range(4)]
        for side in sides:
            parts = (most_collected(bins[half], scores[half], depth - 1) for half in (side, ~side))
            best = max(best, sum(parts))
    return best


def collected(nodes, bins, scores):
    if (node := next(nodes)) is None:
        return scores.sum(0).max()
    side = node[1] >> bins[:, node[0]].astype(int) & 1 == 1
    return sum(collected(nodes, bins[half], scores[half]) for half in (side, ~side))


@pytest.mark.parametrize("depth", [1, 2])
@pytest.mark.parametrize("seed", range(6))
def test_the_search_finds_the_best_tree(depth, seed):
    random = np.random.default_rng(seed)
    bins, action = random.integers([3, 5, 5], size=(400, 3)), random.integers(2, size=400)
    # Neither of these columns pays without the other.
    score = ((bins[:, 1] > 1) ^ (bins[:, 2] > 2) ^ action) + random.normal(size=400)
    rows = bins.astype(np.uint8), action.astype(np.uint32), score
    nodes = engine.grow_tree(rows, [False, True, True], 2, depth, 0.0)
    scores = np.eye(2)[action] * score[:, None]
    assert collected(iter(nodes), bins, scores) == pytest.approx(
        most_collected(bins, scores, depth)
    )
    assert engine.grow_tree(rows, [False, True, True], 2, depth, 100.0) == [None]
