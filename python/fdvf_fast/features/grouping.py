"""Merging a large alphabet of observations into a few groups that behave alike.

An observation is placed by its mean reward and the mean of the rewards after it. Those means come
from other episodes than the row's own, or a group would give away the row's future.
"""

import numpy as np

from fdvf_fast.arrays import Codes, Floats, Integers, code_type
from fdvf_fast.features.alphabet import Alphabet
from fdvf_fast.features.returns import pilot_returns
from fdvf_fast.hidden_states.pilot import Pilot, ragged_indices
from fdvf_fast.store.shard import Shard
from fdvf_fast.store.store import Scratch
from fdvf_fast.study import Scope, Study

MOST_OBSERVATIONS = 64
FOLDS = 5
REWARD_LEVELS = 4
OUTLOOK_LEVELS = 6
# An observation with this share of the rows keeps a group to itself.
OWN_GROUP_SHARE = 0.03


def compact_alphabet(study: Study) -> Alphabet:
    """The log's own cells if they are few, and otherwise (group, action) pairs."""
    cells = Alphabet.of_cells(study)
    if cells.observations <= MOST_OBSERVATIONS:
        return cells
    return study.shared("groups", lambda: _grouped(study, cells))


def _grouped(study: Study, cells: Alphabet) -> Alphabet:
    groups = _groups(study, Pilot.of(study, cells), cells)
    pairs = groups[:, cells.observation] * cells.actions + cells.action
    used, codes = np.unique(pairs, return_inverse=True)
    key = study.new_key()
    lookup = codes.reshape(pairs.shape).astype(code_type(len(used)))
    study.store.run(_recode, study.scope, lookup, key)
    group = np.unique(used // cells.actions, return_inverse=True)[1]
    return Alphabet(key, group.astype(np.uint32), (used % cells.actions).astype(np.uint32))


def _groups(study: Study, pilot: Pilot, cells: Alphabet) -> Integers:
    """[folds, observations]: the group of each observation, for the episodes of each fold."""
    sums = pilot_returns(study, pilot)
    observation = cells.observation[pilot.codes]
    fold = (pilot.hashes % np.uint64(FOLDS)).astype(np.int64)[
        ragged_indices(np.diff(pilot.starts))[1]
    ]
    slot = fold * cells.observations + observation

    def outside_fold(values: Floats | None) -> Floats:
        totals = np.bincount(slot, values, FOLDS * cells.observations).reshape(FOLDS, -1)
        return totals.sum(0) - totals

    counts = outside_fold(None)

    def levels(values: Floats, count: int) -> Integers:
        means = outside_fold(values - values.mean()) / (counts + 1)
        cuts = np.quantile(means.ravel()[slot], np.arange(1, count) / count)
        return cuts.searchsorted(means)

    reward, outlook = sums[:, 0].astype(float), (sums[:, 2] - sums[:, 0]).astype(float)
    groups = levels(reward, REWARD_LEVELS) * OUTLOOK_LEVELS + levels(outlook, OUTLOOK_LEVELS)
    share = np.bincount(observation, minlength=cells.observations) / len(observation)
    frequent = np.flatnonzero(share >= OWN_GROUP_SHARE)
    groups[:, frequent] = REWARD_LEVELS * OUTLOOK_LEVELS + np.arange(len(frequent))
    return groups


def _recode(shard: Shard, scratch: Scratch, scope: Scope, lookup: Codes, key: str) -> None:
    starts = scope.starts(shard)
    fold = (shard.episode_hash % np.uint64(FOLDS)).astype(np.intp)
    out = scratch.create(key, int(starts[-1]), lookup.dtype)
    out[:] = lookup[fold[ragged_indices(np.diff(starts))[1]], shard.cell[: len(out)]]
