"""Running the checks of the propensities, and of each target's overlap with them, on a sample."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from fdvf_fast.arrays import Floats
from fdvf_fast.errors import Notice
from fdvf_fast.logs.build import COUNTED
from fdvf_fast.logs.checks.frequencies import check_frequencies
from fdvf_fast.logs.checks.history import check_counts, check_fitted, check_propensity_history
from fdvf_fast.logs.checks.overlap import Overlap
from fdvf_fast.logs.checks.sample import Sample, Tally, draw_sample
from fdvf_fast.logs.checks.uncounted import completed
from fdvf_fast.logs.coded_log import CodedLog
from fdvf_fast.logs.counts import drop_counted
from fdvf_fast.logs.dataset import Target
from fdvf_fast.logs.policy_tables import MAX_ENTRIES
from fdvf_fast.logs.propensities import Filled
from fdvf_fast.logs.targets import Tabled
from fdvf_fast.sources.faults import listed
from fdvf_fast.store.lookup import at_rows
from fdvf_fast.store.shard import Shard
from fdvf_fast.store.store import Store


def reviewed(
    log: CodedLog, targets: Sequence[Tabled], filled: Filled
) -> tuple[list[Target], list[Notice]]:
    """The targets with their own notices, and the notices about the propensities."""
    store, cells, plan, frequencies = log.store, log.cells, log.plan, filled.frequencies
    counted = [column.name for column in plan.counted or ()] or plan.declared_names
    if (
        frequencies is not None
        and counted == list(plan.cell_names)
        and (frequencies.period[-1] + 1) * len(frequencies.stratum) <= MAX_ENTRIES // 16
    ):
        episodes = int(log.alive[0])
        targets = [(completed(own, frequencies, cells, episodes), full) for own, full in targets]
    columns = [str(target.column) for target, _ in targets if target.table is None]
    sample = draw_sample(store, cells, log.alive, [*columns, *[COUNTED] * bool(frequencies)])
    targets = [
        (replace(own, on_policy=_is_logger(store, sample, own)), full) for own, full in targets
    ]
    of_log = check_fitted(sample, cells) if filled.by_model else []
    if frequencies is not None:
        of_log = check_counts(sample, frequencies, cells, listed(counted))
        store.prepare(drop_counted)
    if not len(sample.step):
        return [target for target, _ in targets], of_log
    tally = Tally(sample, cells)
    mismatches = []
    if frequencies is None:
        mismatches = check_frequencies(tally, cells)
        # With many columns, the cells do not hold what the logging policy saw.
        of_log += mismatches + ([] if plan.wide else check_propensity_history(sample, tally, cells))
    overlap = Overlap(
        store,
        cells,
        sample,
        tally,
        episodes=int(log.alive[0]),
        behavior=filled.table,
        counted=frequencies is not None,
        counted_on_observation=set(counted) >= set(plan.cell_names),
        mismatched=bool(mismatches),
    )
    return [
        replace(own, notices=(*own.notices, *overlap.check(own, full))) for own, full in targets
    ], of_log


def _is_logger(store: Store, sample: Sample, target: Target) -> bool:
    table = target.table
    chance = (
        sample.columns[str(target.column)]
        if table is None
        else table[np.minimum(sample.step, len(table) - 1), sample.cell]
    )
    return _equal(chance, sample.propensity) and all(store.map(_equals_propensity, target))


def _equals_propensity(shard: Shard, target: Target) -> bool:
    chance = (
        shard.columns[str(target.column)] if target.table is None else at_rows(target.table, shard)
    )
    return _equal(chance, shard.propensity())


def _equal(chance: Floats, propensity: Floats) -> bool:
    """But for rounding to six decimals."""
    return bool(np.all(np.abs(chance - propensity) <= np.minimum(1e-6, 1e-3 * propensity)))
