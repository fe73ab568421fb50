"""Propensities that are not in the log, from counts of its actions."""

from dataclasses import dataclass, replace

import numpy as np
import polars as pl
from scipy.sparse import csr_array

from fdvf_fast.arrays import Floats, Indices, Integers
from fdvf_fast.behavior.bounds import deviation
from fdvf_fast.logs.encode.build import COUNTED
from fdvf_fast.logs.encode.vocabulary import ACTION, AVAILABLE
from fdvf_fast.sources.labels import intern, intern_arrays
from fdvf_fast.store.shard import Shard, row_steps
from fdvf_fast.store.store import Store

SPARSE = 0.01
"""Decisions an episode that are the only one of their kind at their step. With more, counts by step
miss actions that the logging policy takes, so steps that look alike are counted together."""


@dataclass(frozen=True)
class Frequencies:
    """How often each action is taken, in each period and at each value of the counted columns."""

    stratum: Indices
    """For each code of the shard column `COUNTED`: the values of the counted columns."""
    period: Integers
    """For each step."""
    keys: Integers
    """Sorted: period × codes + code, for the pairs that occur."""
    counts: Floats
    share: Floats

    @property
    def where(self) -> str:
        periods = self.period[-1] + 1
        if periods == len(self.period):
            return "at each step"
        return "over all steps" if periods == 1 else f"in {periods} runs of steps"

    def table(self, values: Floats) -> Floats:
        """[periods, codes], from a value for each key."""
        table = np.zeros((self.period[-1] + 1, len(self.stratum)))
        table.ravel()[self.keys] = values
        return table


def count_actions(store: Store, labels: pl.DataFrame, alive: Integers) -> Frequencies:
    """`labels` are those of the column `COUNTED`."""
    keys, sums = np.zeros(0, np.int64), np.zeros((2, 0))
    for more_keys, more_sums in store.map(_count, labels.height):
        keys, position = np.unique(np.append(keys, more_keys), return_inverse=True)
        sums = np.array([np.bincount(position, part) for part in np.hstack([sums, more_sums])])
    # Weights set the shares, and plain counts say how far chance can move them.
    plain, mass = sums
    counts = np.maximum(mass * plain.sum() / max(mass.sum(), 1e-300), 1e-12)
    stratum = intern(labels.drop(ACTION), labels.height)[0]
    action = intern(labels.select(ACTION), labels.height)[0]
    step, code = np.divmod(keys, labels.height)
    free = labels[AVAILABLE].to_numpy() if AVAILABLE in labels else np.ones(labels.height, bool)

    def within(period: Integers) -> tuple[Frequencies, Floats]:
        """With the share of each pair of step and code."""
        pairs, position = np.unique(period[step] * labels.height + code, return_inverse=True)
        totals = np.bincount(position, counts).astype(float)
        when, which = np.divmod(pairs, labels.height)
        group = intern_arrays(when, stratum[which])[0]
        share = np.where(free[which], totals / np.bincount(group, totals)[group], 1.0)
        return Frequencies(stratum, period, pairs, totals, share), share[position]

    def alike(found: Frequencies, share: Floats) -> bool:
        """Whether no step has more or less of an action than its period's shares give."""
        place = intern_arrays(step, stratum[code])[0]
        rows = np.bincount(place, counts)[place]
        when, which = np.divmod(found.keys, labels.height)
        periods = np.append(found.period[step], when)
        runs = intern_arrays(periods, stratum[np.append(code, which)])[0]
        chances = csr_array((found.share * free[which], (runs[len(step) :], action[which])))
        trials = csr_array((counts, (step, runs[: len(step)])), (len(alive), chances.shape[0]))
        expected = (trials @ chances).toarray().ravel()
        places = step * chances.shape[1] + action[code]
        taken = np.bincount(places, counts * free[code], len(expected))
        variance = expected - (trials @ chances.multiply(chances)).toarray().ravel()
        in_cells = deviation(counts - rows * share, rows * share * (1 - share))
        evidence = np.append(in_cells, deviation(taken - expected, variance))
        return bool(evidence.max() < np.log(100 * len(evidence)))

    steps = np.arange(len(alive))
    if np.count_nonzero((plain == 1) & free[code]) > SPARSE * alive[0]:
        for period in 0 * steps, np.ceil(np.log2(steps + 1)).astype(np.int64):
            if alike(*(tried := within(period))):
                return tried[0]
    return within(steps)[0]


def _count(shard: Shard, codes: int) -> tuple[Integers, Floats]:
    """Gives the keys that occur, and for each its rows and their sample weight."""
    numbers, keys = _pairs(shard, row_steps(shard), codes)
    weight = None if shard.weight is None else shard.weight[shard.places()[1]]
    return keys, np.array([np.bincount(numbers), np.bincount(numbers, weight)], float)


def _pairs(shard: Shard, when: Integers, codes: int) -> tuple[Indices, Integers]:
    """A number for each row's pair of time and code, and the key of each number."""
    keys = when * codes + shard.columns[COUNTED]
    numbers, first_rows = intern_arrays(keys)
    return numbers, keys[first_rows]


def with_frequencies(shard: Shard, frequencies: Frequencies) -> Shard:
    """Makes the frequencies the propensities, and drops the column that they were counted on."""
    numbers, keys = _pairs(shard, frequencies.period[row_steps(shard)], len(frequencies.stratum))
    propensity = frequencies.share[np.searchsorted(frequencies.keys, keys)].take(numbers)
    columns = {key: column for key, column in shard.columns.items() if key != COUNTED}
    return replace(shard, columns=columns).with_row_propensity(propensity)
