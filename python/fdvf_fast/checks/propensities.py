"""Do the propensities agree with how often actions are taken?

If they are right, the weight 1{action = a} / propensity has mean 1 wherever `a` can be taken, and
never more. That holds given anything that was known before the action, so a column under which it
fails was either set by the action, or was seen by the logging policy and not by its propensities.
"""

from itertools import product

import numpy as np

from fdvf_fast.arrays import Flags, Floats, ratio_or, sums_by
from fdvf_fast.behavior.bounds import deviation, shortfall, threshold
from fdvf_fast.behavior.decisions import Decisions
from fdvf_fast.checks.regions import Departure, Region, RegionSearch
from fdvf_fast.findings import Finding, Kind
from fdvf_fast.sources.labels import intern_arrays

LEAK_LIMIT = 4.2
"""In standard errors, this is how far the expected reward may go with an action's weight."""
MOST_ACTIONS_TESTED = 8


def mismatch(search: RegionSearch, spans: Floats, estimated: bool) -> Finding | None:
    """Looks for an action that is taken too often: in all rows, or in those of some region."""
    decisions = search.decisions
    if region := search.overall(Departure.EXCESS):
        return Kind.PROPENSITY_MISMATCH(evidence=_described(decisions, region))
    if not estimated and (evidence := _too_seldom(decisions)):
        # Among several columns, one may have been set by the action.
        several = len(decisions.vocabulary.observations.columns) > 1
        return (Kind.COLUMN_PREDICTS_ACTION if several else Kind.PROPENSITY_MISMATCH)(
            evidence=evidence
        )
    if not estimated and (evidence := _miscalibrated(decisions, False)):
        return Kind.PROPENSITY_MISMATCH(evidence=evidence)
    action = int(spans[:, :, Departure.EXCESS, 0].max(0).argmax())
    if region := search.narrowed(Departure.EXCESS, action, spans):
        kind = Kind.ESTIMATE_MISSES_COLUMN if estimated else Kind.COLUMN_PREDICTS_ACTION
        return kind(evidence=_described(decisions, region))
    evidence = None if estimated else _miscalibrated(decisions, True)
    return Kind.PROPENSITY_MISMATCH(evidence=evidence) if evidence else None


def leaked_reward(search: RegionSearch, barred: Flags) -> Finding | None:
    """Tests the one mix of columns that would do most harm: the mix that predicts the reward.

    A weak effect of the action on a column is too small for a search to find. But a baseline that
    reads the column takes that same effect out of the gain. `barred` rows have gaps in overlap.
    """
    decisions = search.decisions
    mass = decisions.mass * ~barred
    rewards = np.array([decisions.centred(reward) for reward in decisions.shard.rewards])
    rewards /= np.maximum(np.abs(rewards).max(1, keepdims=True), 1e-300)
    actions = commonest_actions(decisions)
    for (expected, names), action in product(decisions.foretold(rewards), actions):
        expected = expected - mass @ expected / max(mass.sum(), 1e-300)
        score = decisions.z_score(mass * (search.weights(action) - 1) * expected)
        if abs(score) > LEAK_LIMIT:
            taken = decisions.vocabulary.taken(action)
            evidence = f"{taken} goes with the reward that {names} foretells (z = {score:.1f})"
            return Kind.COLUMN_PREDICTS_ACTION(evidence=evidence)
    return None


def commonest_actions(decisions: Decisions) -> list[int]:
    """Lists those that are common enough for their weights to be near normal."""
    counts = sums_by(decisions.action, decisions.mass > 0)
    order = np.argsort(-counts, kind="stable")[:MOST_ACTIONS_TESTED]
    return order[counts[order] >= 100].tolist()


def remembered(decisions: Decisions) -> Finding | None:
    """Tests whether the step before moves the propensity of one step, observation and action."""
    later, shard = (decisions.step > 0) & (decisions.mass > 0), decisions.shard
    if not later.any():
        return None
    strata = intern_arrays(decisions.step[later], shard.cell[later])[0]
    propensity, before = decisions.propensity[later], shard.earlier_rows()[later]
    gaps = propensity - (sums_by(strata, propensity) / sums_by(strata))[strata]
    gaps[np.abs(gaps) <= 1e-9 * propensity] = 0
    if not gaps.any():
        return None
    reward = shard.rewards[0][before]
    pasts: dict[str, np.ndarray] = {
        "action": decisions.action[before],
        "observation": decisions.observation[before],
        "reward": np.sign(reward - np.median(reward)).astype(np.int8),
    }
    for (name, past), kind in product(pasts.items(), (decisions.action, shard.cell)):
        group = intern_arrays(past, kind[later])[0]
        totals, squares = (sums_by(group, part) for part in (gaps, gaps**2))
        if ratio_or(totals**2, 2 * squares, 0.0).max() > threshold(6 * len(totals)):
            return Kind.PROPENSITY_HISTORY(past=name)
    return None


def _described(decisions: Decisions, region: Region) -> str:
    mass = decisions.mass * region.rows
    share = mass @ (decisions.action == region.action) / mass.sum()
    return (
        f"{decisions.vocabulary.taken(region.action)} is taken in {share:.1%} of "
        f"{np.count_nonzero(mass):,} rows{region.where}, but its propensity is about "
        f"{share / region.mean:.3g}"
    )


def _too_seldom(decisions: Decisions) -> str | None:
    """This is only for a table of propensities: where they vary, some may be 0 and never logged."""
    mass, propensity = decisions.mass, decisions.propensity
    stratum = intern_arrays(decisions.step, decisions.observation)[0]
    pair, firsts = intern_arrays(stratum, decisions.action)
    is_table = np.all(np.abs(propensity - propensity[firsts][pair]) <= 1e-9 * propensity)
    if not is_table or decisions.predictors.by_cell is None:
        return None
    # An action counts at the steps at which it is seen, since it may be barred at the others.
    trials, squares = (sums_by(stratum, part)[stratum[firsts]] for part in (mass, mass**2))
    weights = sums_by(pair, mass / propensity)
    others = 1 - propensity[propensity < 1 - 1e-9]
    cap = 2 / min(propensity.min(), others.min(initial=1.0))
    for test, by_observation in (decisions.shard.cell, True), (decisions.action, False):
        total, size, noise = (sums_by(test[firsts], part) for part in (weights, trials, squares))
        effective = ratio_or(size, noise, 0.0)
        evidence = shortfall(total * effective, size * effective, cap)
        worst = int(evidence.argmax())
        if evidence[worst] > threshold(int(np.count_nonzero(size))):
            row = int(np.argmax(test == worst))
            rows = np.isin(stratum, stratum[test == worst])
            seen = (decisions.vocabulary.seen(decisions.observation[row]),) * by_observation
            mean = float(total[worst] / size[worst])
            return _described(decisions, Region(int(decisions.action[row]), rows, seen, mean))
    return None


def _miscalibrated(decisions: Decisions, by_observation: bool) -> str | None:
    """With two actions, every row gives the probability of both, so calibration can be tested."""
    mass, logged = decisions.mass, np.unique(decisions.action[decisions.mass > 0])
    if len(logged) != 2:
        return None
    taken = decisions.action == logged[1]
    chance = np.where(taken, decisions.propensity, 1 - decisions.propensity)
    group = decisions.observation * by_observation
    largest = mass.max()
    # The bands overlap, so that rounding cannot sort rows into them by their action.
    for centre in (0.0, 0.5, 1.0):
        weight = mass / largest * np.maximum(1 - 2 * np.abs(chance - centre), 0)
        terms = weight * (taken - chance)
        gap = np.abs(sums_by(group, terms))
        gap = np.maximum(gap - 0.01 * sums_by(group, mass / largest * (weight > 0)), 0)
        variance = sums_by(group, weight**2 * chance * (1 - chance))
        evidence = deviation(gap, variance)
        worst = int(evidence.argmax())
        needed = threshold(6 * len(gap))
        is_clustered = decisions.shard.cluster_hash is not None
        if evidence[worst] > needed and not (
            is_clustered and decisions.z_score(terms * (group == worst)) ** 2 < needed
        ):
            weight = np.where(group == worst, weight, 0)
            return (
                f"where they give {decisions.vocabulary.taken(logged[1])} a probability of about "
                f"{np.average(chance, weights=weight):.3g}, it is taken in "
                f"{np.average(taken, weights=weight):.1%} of rows"
            )
    return None
