"""Merging a large alphabet of observations into a few groups that behave alike.

An observation is placed by its mean reward and the mean of the rewards after it. Those means come
from other episodes than the row's own, or a group would give away the row's future.
"""

import numpy as np

from fdvf_fast.arrays import Floats, Integers
from fdvf_fast.engine.alphabet import Alphabet
from fdvf_fast.engine.returns import Returns
from fdvf_fast.engine.study import Sample, Study
from fdvf_fast.engine.tally import rewards
from fdvf_fast.engine.tasks import Task, early, ready

SAMPLE_ROWS = 1_500_000
"""Groups and models are fitted to a sample of so many rows."""
MOST_OBSERVATIONS = 64
FOLDS = 5
REWARD_LEVELS = 4
OUTLOOK_LEVELS = 6
# An observation with this share of the rows keeps a group to itself.
OWN_GROUP_SHARE = 0.03


def compact_alphabet(study: Study) -> Task[Alphabet]:
    """The log's own cells if they are few, and otherwise (group, action) pairs."""
    cells, whole = Alphabet.of_cells(study.vocabulary), study.whole
    if cells.observations <= MOST_OBSERVATIONS:
        return ready(cells)
    return whole.shared("groups", lambda: _grouped(whole, cells))


def _grouped(study: Study, cells: Alphabet) -> Task[Alphabet]:
    yield from early(study.sample(SAMPLE_ROWS), rewards(study))
    sample = yield from study.sample(SAMPLE_ROWS)
    groups = _groups(sample, (yield from Returns.of(study)).of_sample(sample), cells)
    pairs = groups[:, cells.observation] * cells.actions + cells.action
    used, codes = np.unique(pairs, return_inverse=True)
    group = np.unique(used // cells.actions, return_inverse=True)[1]
    parts = codes.reshape(pairs.shape), group, used % cells.actions
    table, observation, action = (part.astype(np.uint32) for part in parts)
    return Alphabet(table, observation, action)


def _groups(sample: Sample, sums: Floats, cells: Alphabet) -> Integers:
    """[folds, observations]: the group of each observation, for the episodes of each fold."""
    observation = cells.observation[sample.cell]
    fold = (sample.shard.unit_hash % np.uint64(FOLDS)).astype(np.int64)[sample.places()[1]]
    slot = fold * cells.observations + observation

    def outside_fold(values: Floats | None) -> Floats:
        totals = np.bincount(slot, values, FOLDS * cells.observations).reshape(FOLDS, -1)
        return totals.sum(0) - totals

    counts = outside_fold(None)

    def levels(values: Floats, count: int) -> Integers:
        means = outside_fold(values - values.mean()) / (counts + 1)
        cuts = np.quantile(means.ravel()[slot], np.arange(1, count) / count)
        return cuts.searchsorted(means)

    reward, outlook = sums[:, 0], sums[:, 2] - sums[:, 0]
    groups = levels(reward, REWARD_LEVELS) * OUTLOOK_LEVELS + levels(outlook, OUTLOOK_LEVELS)
    share = np.bincount(observation, minlength=cells.observations) / len(observation)
    frequent = np.flatnonzero(share >= OWN_GROUP_SHARE)
    groups[:, frequent] = REWARD_LEVELS * OUTLOOK_LEVELS + np.arange(len(frequent))
    return groups
