"""The ratio μ of a rule that changes the logged action (Díaz, Williams, Hoffman & Schenck 2023).

A row's μ is 1 if the rule leaves its action be, plus the density of the changed rows over that of
all logged rows. A classifier that tells those two apart gives the second term as its odds.
"""

from dataclasses import replace

import numpy as np

from fdvf_fast.arrays import Floats
from fdvf_fast.behavior.classifier import Classifier, Examples
from fdvf_fast.behavior.history import Described
from fdvf_fast.behavior.inferred import RowModel, row_weights, tree_values
from fdvf_fast.engine.study import Sample
from fdvf_fast.findings import Finding, Kind
from fdvf_fast.logs.dataset import DOSE, Dataset, Target
from fdvf_fast.sources.faults import listed
from fdvf_fast.store.shard import Shard

DOSE_BINS = 16
"""The classifier sees a dose only in so many bins, so that a moved atom meets logged rows."""
LARGEST_ODDS = 50.0
NEGLIGIBLE = 0.005
"""This share of the decisions may go where the log has no rows."""
LEAST_MASS = 0.8
"""The odds must add up to this share of the changed rows."""


def with_change_ratios(dataset: Dataset) -> Dataset:
    """Gives each target of a dataset, all of which change the logged action, its ratio."""
    model, sample = RowModel.of(dataset)
    targets = (_with_ratio(dataset, model, sample, target) for target in dataset.targets)
    return replace(dataset, targets=tuple(targets))


def _with_ratio(dataset: Dataset, model: RowModel, sample: Sample, target: Target) -> Target:
    if not any(dataset.store.map(_changes_some, model, target)):
        return Target(target.name, on_policy=True, changes=True)
    shard, edges = sample.shard, None
    rows, _ = model.describe(shard, is_sample=True)
    (logged, new), weight = _actions(shard, model, target), row_weights(shard, rows)
    if dataset.dosed:
        edges = np.unique(np.quantile(logged, np.arange(1, DOSE_BINS) / DOSE_BINS, method="lower"))
    changed = np.flatnonzero(new != logged)
    before, after = (_examples(rows, action, edges) for action in (logged, new))
    fold = np.append(rows.fold, rows.fold[changed])
    stacked = Examples(None, np.vstack([before.values, after.values[changed]]), fold)
    classes = (np.arange(len(fold)) >= len(logged)).astype(np.int64)
    classifier = Classifier.of(stacked, classes, np.append(weight, weight[changed]))

    key = f"ratio/{target.name}"
    dataset.store.rewrite(_with_column, key, model, target, classifier, edges)
    odds, share = _odds(classifier, stacked), weight / weight.sum()
    findings = _off_the_log(dataset, target, logged, new, share) or _unmatched(
        target, share @ odds[: len(logged)], share[changed], odds[len(logged) :]
    )
    findings = [*target.findings, Kind.CHANGE_INFERRED(name=target.name), *findings]
    return replace(target, column=key, findings=tuple(findings), sees_more=True)


def _actions(shard: Shard, model: RowModel, target: Target) -> tuple[Floats, Floats]:
    """Gives the logged action and the new one, as doses or as codes of the sorted labels."""
    if target.new_doses is not None:
        return shard.columns[DOSE], shard.columns[target.new_doses]
    assert target.distribution is not None
    actions = model.history.actions
    logged = actions.cell_action[shard.cell].astype(float)
    new = target.distribution.expected(shard, np.arange(len(actions.by_action))[:, None] * 1.0)
    return logged, np.where(model.forced_cells[shard.cell], logged, new[:, 0])


def _changes_some(shard: Shard, model: RowModel, target: Target) -> bool:
    return not np.array_equal(*_actions(shard, model, target))


def _examples(rows: Described, action: Floats, edges: Floats | None) -> Examples:
    binned = action if edges is None else edges.searchsorted(action)
    return Examples(
        None, np.column_stack([binned.astype(np.float32), tree_values(rows)]), rows.fold
    )


def _odds(classifier: Classifier, examples: Examples) -> Floats:
    chance = classifier.chance(examples, np.ones(len(examples.fold), np.int64))
    return np.minimum(chance / np.maximum(1 - chance, 1e-9), LARGEST_ODDS)


def _with_column(
    shard: Shard,
    key: str,
    model: RowModel,
    target: Target,
    classifier: Classifier,
    edges: Floats | None,
) -> Shard:
    column = shard.propensity().copy()
    for places, part in shard.pieces():
        rows, had_choice = model.describe(part)
        logged, new = _actions(model.scope.steps_of(part).shard, model, target)
        odds = _odds(classifier, _examples(rows, logged, edges))
        column[places] *= (new == logged) + odds * had_choice
    return replace(shard, columns={**shard.columns, key: column})


def _off_the_log(
    dataset: Dataset, target: Target, logged: Floats, new: Floats, share: Floats
) -> list[Finding]:
    """Looks for new actions that are outside the logged range, or are a dose that no row has."""
    if not dataset.dosed:
        assert target.distribution is not None
        actions, named = dataset.vocabulary.actions, target.distribution.named
        off, limit = new == len(actions), 0.0
        cause = f"the log has only {listed(actions)}, and it takes {listed(named.drop_nulls())}"
    elif len(fixed := np.setdiff1d(new, logged)) and len(np.unique(new)) <= DOSE_BINS:
        off, limit = np.isin(new, fixed), NEGLIGIBLE
        cause = f"no row has its fixed dose of {fixed[0]:g}. Change the logged dose instead"
    else:
        off, limit = (new < logged.min()) | (new > logged.max()), NEGLIGIBLE
        cause = f"it leaves the logged range, {logged.min():g} to {logged.max():g}. Clip it to that"
    evidence = f"in {share @ off:.1%} of the decisions, {cause}"
    facts = {"title": f"Policy {target.name!r}", "evidence": evidence, "spelling": ""}
    return [Kind.NO_OVERLAP(**facts)] * bool(share @ off > limit)


def _unmatched(target: Target, mass: float, changed: Floats, odds: Floats) -> list[Finding]:
    """Looks for changed rows that have no like among the logged ones."""
    alone = max(
        changed @ (odds >= LARGEST_ODDS),
        (changed.sum() - mass) * (mass < LEAST_MASS * changed.sum()),
    )
    evidence = f"in {alone:.1%} of the decisions, no row like it has the action that it changes to"
    facts = {"title": f"Policy {target.name!r}", "evidence": evidence, "spelling": ""}
    return [Kind.NO_OVERLAP(**facts)] * bool(alone > NEGLIGIBLE)
