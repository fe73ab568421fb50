"""Propensities that a classifier infers from all that was known before each action."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from fdvf_fast.arrays import Flags, Floats, Integers
from fdvf_fast.behavior.classifier import Classifier, Examples
from fdvf_fast.behavior.history import Described, History
from fdvf_fast.engine.step_counts import StepCounts
from fdvf_fast.engine.study import Sample, Scope, Study, View
from fdvf_fast.engine.tasks import run
from fdvf_fast.errors import InputError
from fdvf_fast.findings import Kind
from fdvf_fast.logs.dataset import UNKNOWN_PROPENSITY, Dataset
from fdvf_fast.store.shard import Shard

SAMPLE_ROWS = 150_000
MOST_ACTIONS = 64
FLOOR = 0.02
"""No propensity is inferred to be less than this share of an even chance."""


@dataclass(frozen=True)
class RowModel:
    """It describes every row of any shard, as it did those of the sample that it was fitted to."""

    history: History
    scope: Scope
    forced_cells: Flags

    @staticmethod
    def of(dataset: Dataset) -> "tuple[RowModel, Sample]":
        study = Study(dataset, StepCounts.of_dataset(dataset)[0], 0, 1.0, 0)
        sample = run(study.sample(SAMPLE_ROWS))
        scope = replace(study.scope, inflation=np.ones(study.longest))
        return RowModel(History.of(sample), scope, dataset.vocabulary.forced_cells), sample

    def describe(self, shard: Shard, *, is_sample: bool = False) -> tuple[Described, Flags]:
        """Also tells which rows had a choice."""
        view = View(shard, self.scope) if is_sample else self.scope.steps_of(shard)
        return self.history.describe(view), ~self.forced_cells[view.shard.cell]


def row_weights(shard: Shard, rows: Described) -> Floats:
    """Gives each row the sample weight of its episode."""
    return np.ones(len(rows.step)) if shard.weight is None else shard.weight[rows.episode]


def tree_values(rows: Described) -> np.ndarray:
    """Gives the columns that trees split on."""
    return np.column_stack([rows.values, rows.step, rows.past]).astype(np.float32)


def with_inferred(base: Dataset, datasets: Sequence[Dataset]) -> list[Dataset]:
    """Fills the gaps in the propensities, from the observation that `base` shows."""
    actions = len(base.vocabulary.actions)
    gaps = sum(base.store.map(_count_propensities, UNKNOWN_PROPENSITY))
    if not gaps:
        return list(datasets)
    if actions > MOST_ACTIONS:
        raise InputError(
            f"Inferred() takes up to {MOST_ACTIONS} actions that are labels, and the log has "
            f"{actions:,}. Merge some, or make the action a number."
        )
    model, sample = RowModel.of(base)
    examples, taken, unknown, weight = _examples(model, sample.shard, is_sample=True)
    # Rows with logged propensities may come from another policy, such as an experiment.
    chosen = unknown if unknown.any() else ~unknown
    classifier = Classifier.of(examples.among(chosen), taken[chosen], weight[chosen])
    floor = FLOOR / actions
    base.store.rewrite(_filled, model, classifier, floor)
    rows, floored = base.alive.sum(), sum(base.store.map(_count_propensities, floor))
    found = Kind.INFERRED_PROPENSITIES(share=gaps / rows, floor=floor, floored=floored / rows)
    return [replace(dataset, estimated=found) for dataset in datasets]


def _count_propensities(shard: Shard, value: float) -> int:
    return int(np.count_nonzero(shard.propensity() == value))


def _examples(
    model: RowModel, shard: Shard, *, is_sample: bool = False
) -> tuple[Examples, Integers, Flags, Floats]:
    rows, _ = model.describe(shard, is_sample=is_sample)
    features = np.hstack([rows.seen, rows.past, rows.periods(model.scope.steps)])
    cell = shard.cell if is_sample else model.scope.steps_of(shard).shard.cell
    taken = model.history.actions.cell_action[cell].astype(np.int64)
    unknown = shard.propensity() == UNKNOWN_PROPENSITY
    examples = Examples(features, tree_values(rows), rows.fold)
    return examples, taken, unknown, row_weights(shard, rows)


def _filled(shard: Shard, model: RowModel, classifier: Classifier, floor: float) -> Shard:
    propensity = shard.propensity().copy()
    for rows, part in shard.pieces():
        examples, taken, unknown, _ = _examples(model, part)
        inferred = classifier.chance(examples, taken).clip(floor, 1 - floor)
        propensity[rows[unknown]] = inferred[unknown]
    return shard.with_row_propensity(propensity)
