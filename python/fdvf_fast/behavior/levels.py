"""Columns of many levels, such as a clinic or a store's number, each with habits of its own.

A slope for each level would be shrunk, and leave part of the bias. A level's mean action in the
whole log, with the row's own, leaves none: given it, the level says no more of the row's action.
This is Mundlak's device. So such means join the observation.
"""

from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from fdvf_fast.arrays import Floats, Hashes, Integers, Singles, by_column, sums_by
from fdvf_fast.behavior.history import PAIR_SCORE, History
from fdvf_fast.engine.study import Sample, Study, View
from fdvf_fast.engine.tasks import Task

MOST_COLUMNS, AMPLE_EPISODES = 8, 20
"""A level of fewer episodes may lack an action by chance, so it has means only if a bias shows."""
LEAST_SHARE = 0.01
"""Without such a bias, levels must explain this share of what is left of an action or outcome."""
Places = tuple[int, ...]
"""The values of these columns make a level together."""


@dataclass(frozen=True)
class _Sums:
    keys: Hashes
    by_level: Floats

    @staticmethod
    def of(values: Hashes, terms: Floats) -> "_Sums":
        keys, level = np.unique(values, return_inverse=True)
        return _Sums(keys, np.array([sums_by(level, term) for term in terms]))

    def __add__(self, other: "_Sums") -> "_Sums":
        return _Sums.of(np.append(self.keys, other.keys), np.c_[self.by_level, other.by_level])


def with_level_means(study: Study, history: History, sample: Sample, size: float) -> Task[History]:
    """Adds the means of each column that the history misses, if its levels have this mean size."""
    fewest: dict[Places, int] = {}
    while len(fewest) < MOST_COLUMNS and (missed := _most_missed(history, sample, size)):
        fewest.update([missed])
        history = yield from _with_means(study, history, sample, *missed)
    # A column's means must allow for those of the columns that came after it.
    for earlier in list(fewest.items())[:-1]:
        history = yield from _with_means(study, history, sample, *earlier)
    return history


def _most_missed(history: History, sample: Sample, size: float) -> tuple[Places, int] | None:
    """Gives the column whose levels matter most, and the episodes that a level of it needs."""
    (rows, _, left), known = history.misfit(sample), history.predictors
    unit = np.unique(sample.shard.unit_hash, return_inverse=True)[1][rows.episode]
    # Where whole clusters act alike, it is only between them that levels can be compared.
    turn = np.unique(unit * sample.steps + rows.step, return_index=True, return_inverse=True)
    member = unit if np.array_equal(rows.action[turn[1][turn[2]]], rows.action) else rows.episode
    labels = tuple(place for place in known.named if known.observed[place].is_label)
    evidence = [
        (*_evidence(_keys(rows.values, places), member, left, max(size, len(places))), places)
        for places in (*zip(known.named, strict=True), *[labels] * (len(labels) > 1))
        if ("means", places) not in known.derived
    ]
    bias, alike, places = max(evidence, key=lambda each: max(each[:2]), default=(0, 0, ()))
    fewest = 1 if bias >= PAIR_SCORE else AMPLE_EPISODES
    return (places, fewest) if max(bias, alike) >= PAIR_SCORE else None


def _keys(values: Singles, places: Places) -> Hashes:
    # Adding 0 makes the two zeros alike, and gaps must have one pattern of bits too.
    bits = np.nan_to_num(values[:, places] + 0, nan=np.inf).view(np.uint32)
    return bits @ np.random.default_rng(0).integers(2**63, size=len(places), dtype=np.uint64)


def _evidence(values: Hashes, member: Integers, left: Floats, size: float) -> tuple[float, float]:
    """Scores how a level's episodes agree: in one's choices and another's two outcomes, which is a
    bias, and in any one of those."""
    level = np.unique(values, return_inverse=True)[1]
    members, member = np.unique(level * len(level) + member, return_inverse=True)
    if not level.any() or len(members) <= size * (level.max() + 1):
        return 0, 0
    own = np.array([sums_by(member, each) for each in (*left, np.ones(len(level)))])
    level = members // len(level)
    # Each episode meets the mean of its level's others, so that large levels drown no small ones.
    share = 1 / sums_by(level)[level]
    others, squares = ([sums_by(level, a)[level] - a for a in part] for part in (own, own**2))
    agreed, noise = (own * share) @ np.transpose(others), (own * share) ** 2 @ np.transpose(squares)
    scores = agreed / np.sqrt(noise * (1 + np.eye(len(own))) + 1e-9)
    is_large = agreed.diagonal()[:-1] > LEAST_SHARE * agreed[-1, -1] * left.var(1)
    return np.abs(scores[:-3, -3:-1]).max(), (scores.diagonal()[:-1] * is_large).max()


def _with_means(
    study: Study, history: History, sample: Sample, places: Places, fewest: int
) -> Task[History]:
    # The other columns differ by level too, and are summed up by their slopes within levels.
    plain = replace(history, seen_map=None)
    found = plain.describe(sample.view)
    level = np.unique(_keys(found.values, places), return_inverse=True)[1]
    gaps = found.seen.T.astype(float)
    for feature in gaps:
        feature -= (sums_by(level, feature) / sums_by(level))[level]
    told = gaps @ np.c_[found.action[:, 0], history.paid(found.reward)]
    slopes = np.linalg.lstsq(gaps @ gaps.T, told, 1e-6)[0]
    total = yield from study.sum(_summed, plain, places, slopes)
    episodes, mass, *sums = total.by_level
    means, used = by_column(*(each / mass for each in sums)), episodes >= fewest
    # In a small level, the mean reward would give the row's own away.
    means[episodes < AMPLE_EPISODES, -1] = np.nan
    names = [history.predictors.observed[places[0]].name * (len(places) == 1)] * len(sums)
    derived = partial(_looked_up, places, total.keys[used], means[used])
    predictors = history.predictors.adding(("means", places), derived, names)
    return replace(History.of(sample, predictors), removed=history.removed)


def _looked_up(places: Places, known: Hashes, means: Singles, seen: Singles, _: object) -> Singles:
    level = known.searchsorted(keys := _keys(seen, places))
    level[np.append(known, np.uint64(0))[level] != keys] = len(known)
    return np.pad(means, ((0, 1), (0, 0)), constant_values=np.nan).take(level, axis=0)


def _summed(view: View, history: History, places: Places, slopes: Floats) -> _Sums:
    rows = history.describe(view)
    values, weight = _keys(rows.values, places), view.shard.weights[rows.episode]
    arrives = (rows.step == 0) | (values != values[view.shard.earlier_rows()[: len(values)]])
    terms = by_column(rows.choices(view), rows.seen @ slopes, history.paid(rows.reward))
    return _Sums.of(values, np.vstack([arrives, weight, weight * terms.T]))
