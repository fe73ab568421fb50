"""The ratio μ of a rule that changes the logged action (Díaz, Williams, Hoffman & Schenck 2023).

A row's μ is 1 if the rule leaves its action be, plus the density of the changed rows over that of
all logged rows. A classifier that tells those two apart gives the second term as its odds. Where a
propensity p can be used, that term is h·(1 − p)/p instead, for the chance h that the rule turns
another action into this one. With two actions h is 0 or 1, whatever the logging policy saw.
"""

from dataclasses import dataclass, replace

import numpy as np

from fdvf_fast.arrays import Flags, Floats, Singles
from fdvf_fast.behavior.classifier import Classifier, Examples
from fdvf_fast.behavior.history import Described
from fdvf_fast.behavior.inferred import RowModel, row_weights, tree_values
from fdvf_fast.engine.study import Sample
from fdvf_fast.findings import Kind
from fdvf_fast.logs.dataset import DOSE, Dataset, Target
from fdvf_fast.policies.spelling import action_codes
from fdvf_fast.sources.faults import listed
from fdvf_fast.store.shard import Shard

DOSE_BINS = 16
"""The classifier sees a dose only in so many bins, so that a moved atom meets logged rows."""
LARGEST_ODDS = 50.0
NEGLIGIBLE = 0.005
"""This share of the decisions may go where the log has no rows."""
LEAST_MASS = 0.85
"""The second terms must add up to this share of the changed rows, but for their noise."""


@dataclass(frozen=True)
class _Arrivals:
    """It gives the second term of μ: how often the rule turns another action into a row's own."""

    model: RowModel
    edges: Floats | None
    usual: Floats
    """This line gives the usual action from the score of the history that foretells it."""
    others: int
    """If propensities are used, each action has so many others. If not, this is 0."""
    classifier: Classifier | None = None

    def values(self, rows: Described, *actions: Floats) -> list[Singles]:
        """Gives the trees' columns for these rows, with each of some actions."""
        score, values = self.model.history.action_score(rows), tree_values(rows)

        def with_action(action: Floats) -> Singles:
            if self.edges is not None:
                middles = (self.edges[1:] + self.edges[:-1]) / 2
                action = self.edges[middles.searchsorted(action)]
            unusual = action - np.polyval(self.usual, score)
            return np.hstack([np.stack([action, unusual, score], 1), values], dtype=np.float32)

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
    return replace(dataset, targets=tuple(targets))


def _with_ratio(dataset: Dataset, model: RowModel, sample: Sample, target: Target) -> Target:
    if not any(dataset.store.map(_changes_some, model, target)):
        return Target(target.name, on_policy=True, changes=True)
    shard, rows = sample.shard, model.history.describe(sample.view)
    logged, new, free = _actions(shard, model, target)
    share, changed, taken = row_weights(shard, rows), new != logged, np.unique(logged[free])
    share, reference, edges, others = share / share.sum(), logged, None, 0
    if dataset.dosed:
        levels = np.append(np.arange(0.5, DOSE_BINS) / DOSE_BINS, (NEGLIGIBLE, 1 - NEGLIGIBLE))
        edges = np.unique(np.quantile(logged[free], levels, method="lower"))
    elif len(taken) == 2 or (len(taken) > 2 and not dataset.estimated):
        others = len(taken) - 1
        offset = 1 + np.random.default_rng(0).integers(others, size=len(logged))
        reference = taken[(taken.searchsorted(logged) + offset) % len(taken)]
    score = model.history.action_score(rows)
    usual = np.linalg.lstsq(np.vander(score[free], 2), logged[free])[0]
    arrivals = _Arrivals(model, edges, usual, others)
    as_logged, before, after = arrivals.values(rows, logged, reference, new)
    fold, weight = (np.append(part[free], part[changed]) for part in (rows.fold, share * len(new)))
    stacked = Examples(None, np.vstack([before[free], after[changed]]), fold)
    classes = (np.arange(len(fold)) >= free.sum()).astype(np.int64)
    arrivals = replace(arrivals, classifier=Classifier.of(stacked, classes, weight))
    key = f"ratio/{target.name}"
    dataset.store.rewrite(_with_column, key, arrivals, target)

    off, cause = _off_the_log(dataset, target, logged, new, share)
    if not off:
        propensity = shard.propensity()
        arrived = share * free * arrivals.of(as_logged, rows.fold, propensity)
        missing = share @ changed - arrived.sum()
        allowed = (1 - LEAST_MASS) * (share @ changed) + 3 * np.linalg.norm(arrived)
        alone = (
            propensity[changed] >= 1
            if others
            else (arrivals.odds(after[changed], rows.fold[changed]) >= LARGEST_ODDS)
        )
        off = max(share[changed] @ alone, missing * (missing > allowed))
        off, cause = off * (off > NEGLIGIBLE), "no row like it has the action that it changes to"
    facts = {"title": f"Policy {target.name!r}", "spelling": ""}
    findings = [Kind.CHANGE_INFERRED(name=target.name)] * (others != 1)
    findings += [
        Kind.NO_OVERLAP(evidence=f"in {off:.1%} of the decisions, {cause}", **facts)
    ] * bool(off)
    return replace(target, column=key, findings=(*target.findings, *findings), sees_more=True)


def _actions(shard: Shard, model: RowModel, target: Target) -> tuple[Floats, Floats, Flags]:
    """Gives the logged action and the new one, as doses or codes, and which rows had a choice."""
    actions = model.history.actions
    free = ~model.history.predictors.vocabulary.forced_cells[shard.cell]
    if target.new_doses is not None:
        return shard.columns[DOSE], shard.columns[target.new_doses], free
    assert target.distribution is not None
    logged = actions.cell_action[shard.cell].astype(float)
    new = target.distribution.expected(shard, np.arange(len(actions.by_action))[:, None] * 1.0)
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
    dataset: Dataset, target: Target, logged: Floats, new: Floats, share: Floats
) -> tuple[float, str]:
    """Gives the share of the new actions that are outside the log, if it matters, and the cause."""
    if not dataset.dosed:
        assert target.distribution is not None
        actions, named = dataset.vocabulary.actions, target.distribution.named.drop_nulls()
        never = listed(named.filter(action_codes(actions, named) == len(actions)).unique().sort())
        cause = f"it takes {never}, and the log has only {listed(actions)}. Keep it to those"
        return float(share @ (new == len(actions))), cause
    off, given = (new < logged.min()) | (new > logged.max()), np.unique(new[new != logged])
    cause = f"it leaves the logged range, {logged.min():g} to {logged.max():g}. Clip it to that"
    if share @ off <= NEGLIGIBLE and len(given) <= DOSE_BINS:
        off = np.isin(new, np.setdiff1d(given, logged))
        dose = new[off.argmax()]
        cause = f"no row has its fixed dose of {dose:g}. Add to or scale the logged dose instead"
    return float(share @ off * (share @ off > NEGLIGIBLE)), cause
