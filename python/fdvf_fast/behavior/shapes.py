"""Columns that hold what lines and their bends miss: ranks of skewed numbers, and boosted trees."""

from dataclasses import replace
from functools import partial

import numpy as np
from scipy.special import ndtri

from fdvf_fast._native import learn
from fdvf_fast.arrays import Floats, Integers, Singles, by_column, left_over, ratio_or, sums_by
from fdvf_fast.behavior.history import History
from fdvf_fast.behavior.predictors import FOLDS, Derived, Predictors
from fdvf_fast.engine.study import Sample
from fdvf_fast.threads import ordered_map

SHARES = np.r_[0.001, 0.003, np.arange(0.01, 1, 0.02), 0.997, 0.999]
SKEWED = 0.9
"""A number also enters by its rank if the two have a lower correlation."""
MOST_COLUMNS, TRIAL_ROUNDS, MOST_ROUNDS, RELEVANT = 200, 16, 300, 0.4
"""Trees are grown in full if a trial on the residuals removes so many standard errors of bias."""


def with_ranks(sample: Sample) -> Predictors:
    """Gives the observation's columns, and the normal scores of those that are skewed."""
    predictors = Predictors.of(sample.dataset)
    surveyed = predictors.observation(sample.shard)[:: sample.rows // 20_000 + 1].T
    for place in predictors.named:
        column, values = predictors.observed[place], surveyed[place]
        if not column.is_label and len(known := values[values == values]):
            quantiles = np.quantile(known, SHARES, method="lower")
            distinct, tie = np.unique(quantiles, return_inverse=True)
            scores = sums_by(tie, np.array(ndtri(SHARES))) / sums_by(tie)
            if len(distinct) > 8 and np.corrcoef(quantiles, scores[tie])[0, 1] < SKEWED:
                ranks = partial(_ranks, place, distinct, scores)
                predictors = predictors.adding(("rank", place), ranks, [column.name])
    return predictors


def _ranks(place: int, values: Floats, scores: Floats, seen: Singles, fold: Integers) -> Singles:
    return by_column(np.interp(seen[:, place], values, scores))


def with_trees(history: History, sample: Sample) -> History:
    """Adds trees that foretell the action and the outcomes, if the history's lines leave a bias."""
    rows, told, left = history.misfit(sample)
    columns, wanted = history.predictors.named[:MOST_COLUMNS], [0, -2, -1]
    own = np.ascontiguousarray(rows.values.T[columns])
    given = np.c_[history.scores(rows), np.ones(sample.rows)]

    def grown(rounds: int, outcome: Floats) -> tuple[Derived, float]:
        trees = partial(_foretold, columns, learn.boost(own, outcome, rows.fold, FOLDS, rounds))
        added = left_over(trees(rows.values, rows.fold), given)
        sizes = np.linalg.norm(left, axis=1) * np.linalg.norm(added)
        action, *outcomes = np.abs(ratio_or(left @ added, sizes, 0.0))[wanted]
        return trees, float(action * max(outcomes) * sample.rows**0.5)

    trials = ordered_map(partial(grown, TRIAL_ROUNDS), left[wanted[: 2 + (sample.steps > 1)]])
    if max(removed for _, removed in trials) < RELEVANT:
        return history
    # Residuals would have them undo the lines, which is harder than to do without.
    found = list(ordered_map(partial(grown, MOST_ROUNDS), told[wanted[: 2 + (sample.steps > 1)]]))
    predictors = history.predictors
    for at, (trees, _) in enumerate(found):
        predictors = predictors.adding(("trees", at), trees, [""])
    return replace(History.of(sample, predictors), removed=max(removed for _, removed in found))


def _foretold(columns: list[int], forest: object, seen: Singles, fold: Integers) -> Singles:
    return learn.foretell(forest, np.ascontiguousarray(seen.T[columns]), fold, FOLDS)
