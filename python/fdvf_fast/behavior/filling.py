"""Filling in the propensities of a log that has none."""

from collections.abc import Sequence
from dataclasses import replace

from fdvf_fast.behavior.counts import count_actions, with_frequencies
from fdvf_fast.behavior.uncounted import completed
from fdvf_fast.errors import InputError
from fdvf_fast.findings import Kind
from fdvf_fast.logs.coded_log import CodedLog
from fdvf_fast.logs.dataset import Dataset, Target
from fdvf_fast.logs.encode.build import COUNTED
from fdvf_fast.policies.bound import BoundPolicy
from fdvf_fast.policies.form import Origin
from fdvf_fast.policies.targets import as_target
from fdvf_fast.sources.faults import listed
from fdvf_fast.store.shard import Shard


def from_policy(policy: BoundPolicy, log: CodedLog, datasets: Sequence[Dataset]) -> list[Dataset]:
    """Takes the propensities from a logging policy that was given, or was trained on the log."""
    behaviors = [as_target(policy, log, dataset) for dataset in datasets]
    modelled = policy.form.origin in (Origin.FITTED, Origin.CROSS_FITTED)
    # The shards' own cells are those of the first dataset.
    if found := next(filter(None, log.store.map(_first_impossible, behaviors[0])), None):
        step, cell, episode = found
        vocabulary = datasets[0].vocabulary
        seen = (
            "" if policy.by_row else f" with {vocabulary.seen(vocabulary.cell_observation[cell])}"
        )
        remedy = (
            " Have it return probabilities above 0, as with "
            'Policy.from_model(model, output="probabilities", epsilon=0.01).'
        )
        taken = vocabulary.taken(vocabulary.cell_action[cell])
        raise InputError(
            f"{policy.title} gives probability 0 to {taken}{seen}, which was taken "
            f"{log.place(step, episode)}.{remedy * modelled}"
        )
    log.store.rewrite(_with_propensities, behaviors[0])
    estimated = Kind.MODELLED_PROPENSITIES() if modelled else None
    return [
        replace(dataset, behavior=behavior, estimated=estimated)
        for dataset, behavior in zip(datasets, behaviors, strict=True)
    ]


def from_counts(log: CodedLog, datasets: Sequence[Dataset]) -> list[Dataset]:
    """Takes each action's frequency for its propensity."""
    plan = log.plan
    names = [column.name for column in plan.counted or ()] or plan.declared_names
    frequencies = count_actions(log.store, log.labels[COUNTED], log.alive)
    log.store.rewrite(with_frequencies, frequencies)
    estimated = Kind.COUNTED_PROPENSITIES(where=frequencies.where, names=listed(names))
    filled = []
    for dataset, observation in zip(datasets, plan.observations, strict=True):
        targets = dataset.targets
        if names == list(observation.coded):
            targets = tuple(completed(target, frequencies, dataset) for target in targets)
        counted = set(names) >= set(observation.coded)
        filled.append(replace(dataset, targets=targets, estimated=estimated, counted=counted))
    return filled


def _first_impossible(shard: Shard, behavior: Target) -> tuple[int, int, int] | None:
    if behavior.table is not None and behavior.table.min() > 0:
        return None
    chance = behavior.chance(shard)
    row = int(chance.argmin())
    return None if chance[row] > 0 else shard.place(row)


def _with_propensities(shard: Shard, behavior: Target) -> Shard:
    if behavior.table is not None and len(behavior.table) == 1:
        return shard.with_cell_propensity(behavior.table[0])
    return shard.with_row_propensity(behavior.chance(shard).copy())
