"""Each bound policy as the estimators take it, with the findings that its form earns."""

from dataclasses import replace

import numpy as np

from fdvf_fast import _native
from fdvf_fast.arrays import Floats
from fdvf_fast.findings import Finding, Kind
from fdvf_fast.logs.coded_log import CodedLog
from fdvf_fast.logs.dataset import Dataset, Target
from fdvf_fast.policies.bound import BoundPolicy
from fdvf_fast.policies.by_row import RowDistribution, named_key
from fdvf_fast.policies.form import Origin
from fdvf_fast.policies.spelling import action_codes
from fdvf_fast.policies.tabulating import tabulated
from fdvf_fast.sources.faults import listed
from fdvf_fast.store.shard import Shard

_TAKEN_ON_TRUST = {Origin.FITTED: Kind.MODEL_UNTRAINED, Origin.LEARNED: Kind.POLICY_UNLEARNED}
_FIRST_ROWS = 1000


def as_target(policy: BoundPolicy, log: CodedLog, dataset: Dataset) -> Target:
    """Gives a table over the dataset's cells, or else the policy's column in the shards."""
    origin = policy.form.origin
    findings = [_TAKEN_ON_TRUST[origin]()] if origin in _TAKEN_ON_TRUST else []
    if dataset.dosed:
        findings += _outside_observation(policy, log, dataset)
        target = Target(policy.name, new_doses=policy.key)
    elif policy.by_row:
        outside = _outside_observation(policy, log, dataset)
        distribution = None
        if (named := log.labels.get(named_key(policy.key))) is not None:
            actions = named.to_series()
            codes = np.full(len(actions), len(dataset.vocabulary.actions), np.uint32)
            given = actions.is_not_null()
            logged = dataset.vocabulary.actions
            codes[given.to_numpy()] = action_codes(logged, actions.filter(given))
            distribution = RowDistribution(actions, policy.key, codes)
        sees_more = bool(outside) and _sees_more(policy, dataset)
        target = Target(policy.name, None, policy.key, distribution, sees_more=sees_more)
        findings += outside
    else:
        target = tabulated(policy.form, policy.name, policy.title, log, dataset)
    crossed, fitted = origin is Origin.CROSS_FITTED, origin in _TAKEN_ON_TRUST
    target = replace(target, findings=tuple(findings), changes=policy.changes)
    return replace(target, cross_fitted=crossed, fitted=fitted)


def is_logging_policy(target: Target, dataset: Dataset) -> bool:
    """Tells whether its probability is the propensity in every row."""
    return all(dataset.store.map(_equals_propensity, target))


def _outside_observation(policy: BoundPolicy, log: CodedLog, dataset: Dataset) -> list[Finding]:
    if policy.outcomes_read:
        return [Kind.READS_OUTCOME(title=policy.title, names=listed(sorted(policy.outcomes_read)))]
    known = {*policy.observation.names, *log.plan.clocks, log.plan.action.name}
    outside = sorted(policy.reads - known)
    if policy.row_wise and not outside:
        return []
    return [Kind.READS_MORE(title=policy.title, names=f": {listed(outside)}" * bool(outside))]


def _sees_more(policy: BoundPolicy, dataset: Dataset) -> bool:
    if dataset.fields:
        # With many columns every row is its own observation, so only the form can tell.
        return not policy.form.reads_logged_action
    return any(dataset.store.map(_varies_in_cells, policy.key, dataset.vocabulary.cells))


def _varies_in_cells(shard: Shard, column: str, cells: int) -> bool:
    def varies(rows: slice) -> bool:
        found = _native.data.ranges(shard.cell[rows], shard.columns[column][rows], cells)
        _, least, greatest = found.reshape(-1, 3).T
        # Probabilities that were stored in a column may have been rounded.
        return bool((greatest - least > 1e-4).any())

    steps = (shard.rows(step) for step in range(shard.steps) if shard.alive(step) > 1)
    return varies(slice(None)) and any(map(varies, steps))


def _equals_propensity(shard: Shard, target: Target) -> bool:
    # Nearly every target differs within the first few rows.
    first = slice(min(_FIRST_ROWS, shard.episodes))
    table, column = target.on(shard)
    chance = np.asarray(table)[0, shard.cell[first]] if column is None else column[first]
    starts_alike = _equal(chance, shard.propensity(first))
    return starts_alike and _equal(target.chance(shard), shard.propensity())


def _equal(chance: Floats, propensity: Floats) -> bool:
    """Tells whether they are equal but for rounding to six decimals."""
    return bool(np.all(np.abs(chance - propensity) <= np.minimum(1e-6, 1e-3 * propensity)))
