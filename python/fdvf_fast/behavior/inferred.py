"""Propensities that a classifier infers from all that was known before each action."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from fdvf_fast.arrays import Flags, Floats, Integers
from fdvf_fast.behavior.classifier import Classifier, Examples
from fdvf_fast.behavior.history import Described, History
from fdvf_fast.behavior.levels import with_level_means
from fdvf_fast.behavior.shapes import with_ranks, with_trees
from fdvf_fast.engine.step_counts import StepCounts
from fdvf_fast.engine.study import Sample, Scope, Study, View
from fdvf_fast.engine.tasks import Task, run
from fdvf_fast.errors import InputError
from fdvf_fast.findings import Kind
from fdvf_fast.logs.dataset import UNKNOWN_PROPENSITY, Dataset
from fdvf_fast.store.shard import Shard
from fdvf_fast.store.store import Projected

SAMPLE_ROWS = 150_000
MOST_ACTIONS = 64
FLOOR = 0.02
"""No propensity is inferred to be less than this share of an even chance."""


@dataclass(frozen=True)
class RowModel:
    """It describes every row of any shard, as it did those of the sample that it was fitted to."""

    history: History
    scope: Scope

    @staticmethod
    def of(dataset: Dataset) -> "tuple[RowModel, Sample]":
        study = Study(dataset, StepCounts.of_dataset(dataset)[0], 0, 1.0, 0)
        history, sample = run(history_of(study))
        scope = replace(study.scope, inflation=np.ones(study.longest))
        return RowModel(history, scope), sample


def tree_values(rows: Described) -> np.ndarray:
    """Gives the columns that trees split on. The slower half of the past is left to regressions."""
    recent = rows.past[:, : rows.past.shape[1] // 2]
    return np.concatenate([rows.values, rows.step[:, None], recent], axis=1, dtype=np.float32)


def with_inferred(datasets: Sequence[Dataset]) -> list[Dataset]:
    """Fills the gaps in the propensities, for each dataset from its own observation."""
    gaps = sum(datasets[0].store.map(_count_propensities, UNKNOWN_PROPENSITY))
    if not gaps:
        return list(datasets)
    # The first dataset's take the place of the gaps, so the others must be filled before it.
    others = [_inferred(each, gaps, f"propensity/{at}") for at, each in enumerate(datasets[1:])]
    return [_inferred(datasets[0], gaps, None), *others]


def _inferred(dataset: Dataset, gaps: int, key: str | None) -> Dataset:
    actions = len(dataset.vocabulary.actions)
    if actions > MOST_ACTIONS:
        raise InputError(
            f"Inferred() takes up to {MOST_ACTIONS} actions that are labels, and the log has "
            f"{actions:,}. Merge some, or make the action a number."
        )
    model, sample = RowModel.of(dataset)
    examples, taken, unknown, weight = _examples(model, sample.view)
    # Rows with logged propensities may come from another policy, such as an experiment.
    chosen = unknown if unknown.any() else ~unknown
    classifier = Classifier.of(examples.among(chosen), taken[chosen], weight[chosen])
    floor = FLOOR / actions
    dataset.store.rewrite(_filled, model, classifier, floor, key)
    if key is not None:
        projection = partial(_with_propensities, key, model.scope)
        dataset = replace(
            dataset, store=Projected(dataset.store, projection), projection=projection
        )
    rows, floored = dataset.alive.sum(), sum(dataset.store.map(_count_propensities, floor))
    found = Kind.INFERRED_PROPENSITIES(share=gaps / rows, floor=floor, floored=floored / rows)
    return replace(dataset, estimated=found, history=model.history)


def _with_propensities(key: str, scope: Scope, shard: Shard) -> Shard:
    return scope.steps_of(shard).shard.with_row_propensity(shard.columns[key])


def _count_propensities(shard: Shard, value: float) -> int:
    return int(np.count_nonzero(shard.propensity() == value))


def _examples(model: RowModel, view: View) -> tuple[Examples, Integers, Flags, Floats]:
    rows, shard = model.history.describe(view), view.shard
    features = np.hstack([rows.seen, rows.past, rows.periods(model.scope.steps)])
    taken = model.history.actions.cell_action[shard.cell].astype(np.int64)
    examples = Examples(features, tree_values(rows), rows.fold)
    return examples, taken, shard.propensity() == UNKNOWN_PROPENSITY, shard.weights[rows.episode]


def _filled(
    shard: Shard, model: RowModel, classifier: Classifier, floor: float, key: str | None
) -> Shard:
    propensity = shard.propensity().copy()
    for rows, part in shard.pieces():
        examples, taken, unknown, _ = _examples(model, model.scope.steps_of(part))
        inferred = classifier.chance(examples, taken).clip(floor, 1 - floor)
        propensity[rows[unknown]] = inferred[unknown]
    if key is None:
        return shard.with_row_propensity(propensity)
    return replace(shard, columns={**shard.columns, key: propensity})


def history_of(study: Study, rows: int = SAMPLE_ROWS) -> Task[tuple[History, Sample]]:
    """Fits the summary of the past once for each metric, on a sample of all segments."""

    def fitted() -> Task[tuple[History, Sample]]:
        sample = yield from study.whole.sample(rows)
        dataset = study.dataset
        if dataset.history and (study.scope.metric, study.discount) == (0, 1):
            return dataset.history, sample
        history = History.of(sample, with_ranks(sample))
        can_be_biased = (
            dataset.plan.infers or dataset.has_estimated_ratios or dataset.censored.any()
        )
        if can_be_biased and rows == SAMPLE_ROWS:
            # A smooth shape also shows in a number's chance ties, so small levels come last.
            history = yield from with_level_means(study.whole, history, sample, 5)
            history = with_trees(history, sample)
            history = yield from with_level_means(study.whole, history, sample, 1.05)
        return history, sample

    return study.whole.shared((History, rows), fitted)
