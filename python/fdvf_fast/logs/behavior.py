"""Propensities that are not in the log: from a behavior table, or from counts."""

from dataclasses import dataclass, replace

import numpy as np
import polars as pl

from fdvf_fast.arrays import Floats, Integers
from fdvf_fast.logs.build import ACTION, AVAILABLE, COUNTED
from fdvf_fast.sources.labels import Indices, intern, intern_arrays
from fdvf_fast.store.local import LocalStore
from fdvf_fast.store.lookup import at_rows, row_steps
from fdvf_fast.store.shard import Shard
from fdvf_fast.store.store import Store


def apply_table(store: LocalStore, table: Floats) -> None:
    store.rewrite(_with_table, table)


def _with_table(shard: Shard, table: Floats) -> Shard:
    if len(table) == 1:
        return shard.with_cell_propensity(table[0])
    return shard.with_row_propensity(at_rows(table, shard))


@dataclass(frozen=True)
class Frequencies:
    """How often each action is taken, at each step and value of the counted columns."""

    stratum: Indices
    """For each code of the shard column `COUNTED`: the values of the counted columns."""
    keys: Integers
    """Sorted: step × codes + code, for the pairs that occur."""
    counts: Floats
    share: Floats


def count_actions(store: Store, labels: pl.DataFrame) -> Frequencies:
    """`labels` are those of the column `COUNTED`."""
    keys, counts = np.zeros(0, np.int64), np.zeros(0)
    for more_keys, more_counts in store.map(_count, labels.height):
        keys, position = np.unique(np.append(keys, more_keys), return_inverse=True)
        counts = np.bincount(position, np.append(counts, more_counts)).astype(np.float64)
    stratum = intern(labels.drop(ACTION), labels.height)[0]
    step, code = np.divmod(keys, labels.height)
    group = intern_arrays(step, stratum[code])[0]
    share = counts / np.bincount(group, counts)[group]
    if AVAILABLE in labels:
        share[~labels[AVAILABLE].to_numpy()[code]] = 1.0
    return Frequencies(stratum, keys, counts, share)


def _pairs(shard: Shard, codes: int) -> tuple[Indices, Integers]:
    """A number for each row's pair of step and code, and the key of each number."""
    keys = row_steps(shard) * codes + shard.columns[COUNTED]
    numbers, first_rows = intern_arrays(keys)
    return numbers, keys[first_rows]


def _count(shard: Shard, codes: int) -> tuple[Integers, Integers]:
    numbers, keys = _pairs(shard, codes)
    return keys, np.bincount(numbers)


def apply_frequencies(store: LocalStore, frequencies: Frequencies) -> None:
    store.rewrite(_with_frequencies, frequencies)


def _with_frequencies(shard: Shard, frequencies: Frequencies) -> Shard:
    numbers, keys = _pairs(shard, len(frequencies.stratum))
    propensity = frequencies.share[np.searchsorted(frequencies.keys, keys)].take(numbers)
    return shard.with_row_propensity(propensity)


def drop_counted(store: LocalStore) -> None:
    store.rewrite(_without_counted)


def _without_counted(shard: Shard) -> Shard:
    return replace(
        shard, columns={key: shard.columns[key] for key in shard.columns if key != COUNTED}
    )
