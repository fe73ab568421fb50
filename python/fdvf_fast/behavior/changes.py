"""The ratio μ of a rule that changes the logged action (Díaz, Williams, Hoffman & Schenck 2023).

A row's μ is 1 if the rule leaves its action be, plus the density of the changed rows over that of
all logged rows. A classifier that tells those two apart gives the second term as its odds. Where a
propensity p can be used, that term is h·(1 − p)/p instead, for the chance h that the rule turns
another action into this one. With two actions h is 0 or 1, whatever the logging policy saw.
"""

from collections.abc import Iterator
from dataclasses import dataclass, replace

import numpy as np

from fdvf_fast.arrays import Flags, Floats, Integers, Singles, sums_by
from fdvf_fast.behavior.classifier import Classifier, Examples
from fdvf_fast.behavior.history import Described
from fdvf_fast.behavior.inferred import RowModel, tree_values
from fdvf_fast.engine.study import Sample
from fdvf_fast.findings import Kind
from fdvf_fast.logs.dataset import DOSE, Dataset, Target
from fdvf_fast.policies.spelling import action_codes
from fdvf_fast.sources.faults import listed
from fdvf_fast.store.shard import Shard

DOSE_LEVELS = 16
"""The classifier sees a dose rounded to so many levels, so that a moved atom meets logged rows."""
LARGEST_ODDS = 50.0
STRAY = 0.02
"""This share of the changed decisions may go where the log has no rows."""
_AS_DOSE = (
    " Near actions are taken to act alike, as doses do: if they are names, cast them to text."
)
LEAST_MASS = 0.85
"""The second terms must add up to this share of the changed rows, but for their noise."""


@dataclass(frozen=True)
class _Arrivals:
    """It gives the second term of μ: how often the rule turns another action into a row's own."""

    model: RowModel
    levels: Floats
    arriving: Floats
    """For each level, these are the odds over all rows, by which one split can group labels."""
    usual: Floats
    """This line gives the usual action from the score of the history that foretells it."""
    others: int
    """If propensities are used, each action has so many others. If not, this is 0."""
    classifier: Classifier | None = None

    def values(self, rows: Described, *actions: Floats) -> list[Singles]:
        """Gives the trees' columns for these rows, with each of some actions."""
        score, values = self.model.history.action_score(rows), tree_values(rows)

        def with_action(action: Floats) -> Singles:
            level = _nearest(self.levels, action)
            unusual = self.levels[level] - np.polyval(self.usual, score)
            columns = np.stack([level, self.arriving[level], unusual, score], axis=1)
            return np.hstack([columns, values], dtype=np.float32)

        return list(map(with_action, actions))

    def odds(self, values: Singles, fold: np.ndarray) -> Floats:
        assert self.classifier is not None
        chance = self.classifier.chance(Examples(None, values, fold), np.ones(len(fold), np.int64))
        return np.minimum(chance / np.maximum(1 - chance, 1e-9), LARGEST_ODDS)

    def of(self, values: Singles, fold: np.ndarray, propensity: Floats) -> Floats:
        odds = self.odds(values, fold)
        return np.minimum(odds / self.others, 1) * (1 / propensity - 1) if self.others else odds


def with_change_ratios(dataset: Dataset) -> Dataset:
    """Gives each target of a dataset, all of which change the logged action, its ratio."""
    model, sample = RowModel.of(dataset)
    targets = (_with_ratio(dataset, model, sample, target) for target in dataset.targets)
    return replace(dataset, targets=tuple(targets), history=model.history)


def _with_ratio(dataset: Dataset, model: RowModel, sample: Sample, target: Target) -> Target:
    if not any(dataset.store.map(_changes_some, model, target)):
        return Target(target.name, on_policy=True, changes=True)
    shard, rows = sample.shard, model.history.describe(sample.view)
    logged, new, free = _actions(shard, model, target)
    share, changed, taken = shard.weights[rows.episode], new != logged, np.unique(logged[free])
    share, reference, others = share / share.sum(), logged, 0
    if not dataset.dosed and (len(taken) == 2 or (len(taken) > 2 and not dataset.estimated)):
        others = len(taken) - 1
        offset = 1 + np.random.default_rng(0).integers(others, size=len(logged))
        reference = taken[(taken.searchsorted(logged) + offset) % len(taken)]
    usual = np.linalg.lstsq(np.vander(model.history.action_score(rows)[free], 2), logged[free])[0]
    levels = _levels(logged, new[changed]) if dataset.dosed else np.unique(logged)
    come, there = (
        sums_by(_nearest(levels, a), size=len(levels)) for a in (new[changed], reference)
    )
    arrivals = _Arrivals(model, levels, come / (there + 1), usual.astype(float), others)
    as_logged, before, after = arrivals.values(rows, logged, reference, new)
    fold, weight = (np.append(part[free], part[changed]) for part in (rows.fold, share * len(new)))
    stacked = Examples(None, np.vstack([before[free], after[changed]]), fold)
    classes = (np.arange(len(fold)) >= free.sum()).astype(np.int64)
    arrivals = replace(arrivals, classifier=Classifier.of(stacked, classes, weight))
    key = f"ratio/{target.name}"
    dataset.store.rewrite(_with_column, key, arrivals, target)

    propensity, moved = shard.propensity(), share @ changed
    arrived = share * free * arrivals.of(as_logged, rows.fold, propensity)
    alone = propensity >= 1 if others else arrivals.odds(after, rows.fold) >= LARGEST_ODDS
    is_short = arrived.sum() + 3 * np.linalg.norm(arrived) < LEAST_MASS * moved
    unmatched = max(share @ (changed & alone), (moved - arrived.sum()) * is_short)
    gaps = [(share @ off, cause) for off, cause in _off_the_log(dataset, target, logged, new)]
    gaps.append((unmatched, "no row like it has the action that it changes to"))
    evidence = [f"in {off:.1%} of the decisions, {why}" for off, why in gaps if off > STRAY * moved]
    facts = {"title": f"Policy {target.name!r}", "spelling": ""}
    inferred = Kind.CHANGE_INFERRED(name=target.name, dose=_AS_DOSE * dataset.dosed)
    findings = [*target.findings, *[inferred] * (others != 1)]
    findings += [Kind.NO_OVERLAP(evidence=first, **facts) for first in evidence[:1]]
    return replace(target, column=key, findings=tuple(findings), sees_more=True)


def _nearest(levels: Floats, action: Floats) -> Integers:
    return ((levels[1:] + levels[:-1]) / 2).searchsorted(action)


def _levels(logged: Floats, given: Floats) -> Floats:
    """Picks the doses that the classifier tells apart. Each of a few given ones stands alone."""
    distinct, given = np.unique(logged), np.unique(given)
    if len(distinct) <= 4 * DOSE_LEVELS:
        return distinct
    shares = np.append(np.arange(0.5, DOSE_LEVELS) / DOSE_LEVELS, (0.005, 0.995))
    fixed = np.flatnonzero(np.isin(distinct, given) & (len(given) <= DOSE_LEVELS))
    beside = distinct[np.add.outer(fixed, [-1, 0, 1]).clip(0, len(distinct) - 1)]
    return np.union1d(np.quantile(logged, shares, method="lower"), beside)


def _actions(shard: Shard, model: RowModel, target: Target) -> tuple[Floats, Floats, Flags]:
    """Gives the logged action and the new one, as doses or codes, and which rows had a choice."""
    actions = model.history.actions
    free = ~model.history.predictors.vocabulary.forced_cells[shard.cell]
    if target.new_doses is not None:
        return shard.columns[DOSE], shard.columns[target.new_doses], free
    assert target.distribution is not None
    logged = actions.cell_action[shard.cell].astype(float)
    new = target.distribution.expected(shard, np.c_[0.0 : len(actions.by_action)])
    return logged, np.where(free, new[:, 0], logged), free


def _changes_some(shard: Shard, model: RowModel, target: Target) -> bool:
    return not np.array_equal(*_actions(shard, model, target)[:2])


def _with_column(shard: Shard, key: str, arrivals: _Arrivals, target: Target) -> Shard:
    column, model = np.empty(shard.starts[-1]), arrivals.model
    for places, part in shard.pieces():
        view = model.scope.steps_of(part)
        rows, propensity = model.history.describe(view), view.shard.propensity()
        logged, new, free = _actions(view.shard, model, target)
        arrived = arrivals.of(arrivals.values(rows, logged)[0], rows.fold, propensity)
        column[places] = propensity * ((new == logged) + arrived * free)
    return replace(shard, columns={**shard.columns, key: column})


def _off_the_log(
    dataset: Dataset, target: Target, logged: Floats, new: Floats
) -> Iterator[tuple[Flags, str]]:
    """Yields rows whose new action is outside the log, with the cause."""
    if target.distribution is not None:
        actions, named = dataset.vocabulary.actions, target.distribution.named.drop_nulls()
        never = listed(named.filter(action_codes(actions, named) == len(actions)).unique().sort())
        yield new == len(actions), f"it takes {never}, and the log has only {listed(actions)}"
        return
    low, high, given = logged.min(), logged.max(), np.unique(new[new != logged])
    yield (new < low) | (new > high), f"it leaves the logged range, {low:g} to {high:g}. Clip it"
    if len(given) <= DOSE_LEVELS and len(fixed := np.setdiff1d(given, logged)):
        cause = f"no row has its fixed dose of {fixed[0]:g}. Shift or scale the logged dose instead"
        yield np.isin(new, fixed), cause
