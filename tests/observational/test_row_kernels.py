"""The kernels of linear functions and of boosted trees, against plain NumPy."""

import numpy as np
import pytest

from fdvf_fast._native import engine, learn
from fdvf_fast.arrays import by_column

FOLDS, DEPTH, RATE, PRIOR_ROWS = 4, 6, 0.2, 10


@pytest.mark.parametrize("seed", range(20))
def test_each_row_is_combined_by_its_own_slopes(seed):
    random = np.random.default_rng(seed)
    rows, sets, outputs = random.integers(1, [100, 5, 11])
    blocks = [by_column(random.normal(size=(rows + 3, width)))[3:] for width in (2, 0, 5)]
    slopes, chosen = random.normal(size=(7, sets, outputs)), random.integers(sets, size=rows)
    by_set = np.einsum("rc,cso->sor", np.hstack(blocks), slopes)
    assert np.allclose(engine.combined(blocks, slopes), by_set[0], 1e-12)
    assert np.allclose(
        engine.combined(blocks, slopes, chosen).T, by_set[chosen, :, range(rows)], 1e-12
    )


def test_columns_that_do_not_match_the_slopes_are_refused():
    with pytest.raises(ValueError, match="contiguous column"):
        engine.combined([np.ones((3, 2), np.float32)], np.ones((2, 1, 1)))


def example(seed, rows=900):
    random = np.random.default_rng(seed)
    values = random.normal(size=(3, rows)).astype(np.float32)
    values[2, random.random(rows) < 0.3] = np.nan
    shape = np.sign(values[0] * values[1]) + np.isnan(values[2])
    return values, shape, random.integers(FOLDS, size=rows), random


@pytest.mark.parametrize("seed", range(3))
def test_trees_fit_the_other_folds_residuals_and_foretell_their_own(seed):
    values, shape, fold, random = example(seed)
    outcome = shape + random.normal(size=len(shape)) / 2
    forest = learn.boost(values, outcome, fold, FOLDS, 40)
    sums = np.zeros((FOLDS, len(fold)))
    trees = zip(*(part.reshape(len(forest[0]) // DEPTH, -1) for part in forest), strict=True)
    for at, (columns, thresholds, leaves) in enumerate(trees):
        leaf = 2 ** np.arange(DEPTH)[::-1] @ (values[columns] >= thresholds[:, None])
        others, total = fold != at % FOLDS, sums[at % FOLDS]
        left, count = (np.bincount(leaf, others * a, 2**DEPTH) for a in (outcome - total, 1))
        assert np.allclose(leaves, RATE * left / (count + PRIOR_ROWS), atol=1e-5)
        total += leaves[leaf]
    foretold = learn.foretell(forest, values, fold, FOLDS)
    assert np.allclose(foretold, sums[fold, range(len(fold))], atol=1e-5)
    assert np.corrcoef(foretold, shape)[0, 1] > 0.9


def test_boosting_stops_where_there_is_nothing_to_learn():
    values, _, fold, random = example(0)
    noise = random.normal(size=len(fold))
    assert len(learn.boost(values, noise, fold, FOLDS, 300)[0]) <= 3 * FOLDS * DEPTH
    empty = learn.boost(np.full_like(values, np.nan), noise, fold, FOLDS, 300)
    assert not learn.foretell(empty, values, fold, FOLDS).any()
