"""Does the log show what a target would do?

That an action is missing from a few rows proves nothing. What does is a logging policy that is
known to give it probability 0, propensities that leave no probability over for it, or a region with
more rows without it than chance allows. A gap matters only if the target would get there.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property, partial
from typing import NamedTuple

import numpy as np

from fdvf_fast import _native
from fdvf_fast.arrays import Flags, Floats, sums_by
from fdvf_fast.behavior.bounds import SLACK, threshold
from fdvf_fast.behavior.decisions import Decisions
from fdvf_fast.checks.propensities import commonest_actions
from fdvf_fast.checks.regions import PROMISING, Departure, Region, RegionSearch
from fdvf_fast.engine.study import Study
from fdvf_fast.engine.tally import RatioSums
from fdvf_fast.findings import Finding, Kind
from fdvf_fast.logs.dataset import Target
from fdvf_fast.policies.spelling import action_codes
from fdvf_fast.sources.faults import listed
from fdvf_fast.store.shard import Shard
from fdvf_fast.store.store import merged

NEGLIGIBLE = 1e-4
"""This share of a target's probability is too small to move its value."""
NEGLIGIBLE_IF_INFERRED = 0.004
"""A classifier smooths over corners this small, where an action is rare and not barred."""
NEGLIGIBLE_DECISIONS = 0.02
"""Ratios may miss 1 by so many decisions an episode, so that a thin tail raises no alarm."""
ESTIMATED_SLACK = (-0.05, 0.25)
"""Ratios over estimated propensities may miss 1 by so much. Only a shortfall suggests a gap."""
MANY = 15
"""An event that is expected so many times fails to happen less than once in a million logs."""
MOST_SEARCHES = 12
MOST_COMPARED_ACTIONS = 64
# These are in standard errors of the mean ratio.
LIMIT_OVER_STEPS = 4.0
LIMIT_AT_ONE_STEP = 5.0


def untried_regions(search: RegionSearch, spans: Floats) -> list[Region]:
    """Finds the regions in which an action is never taken, or far too seldom."""
    decisions, regions = search.decisions, list[Region]()
    evidence = spans[:, :, Departure.SHORTFALL, 0].max(0)
    ranked = np.argsort(-evidence).tolist()
    promising = [action for action in ranked if evidence[action] > PROMISING]
    common = commonest_actions(decisions) * (len(decisions.predictors.observed) > 1)
    for action in dict.fromkeys([*promising, *common][:MOST_SEARCHES]):
        remaining, first = search, spans
        if action in common:
            # A limit on a sum of columns, such as a risk score, is no limit on any one of them.
            ((score, names),) = decisions.foretold(np.minimum(search.weights(action), 20)[None])
            remaining = search.with_column(f"a mix of {names}", score)
            first = np.concatenate([spans, remaining.only_last_column().spans()])
        while len(regions) < MOST_SEARCHES and (
            region := remaining.narrowed(Departure.SHORTFALL, action, first)
        ):
            regions.append(region)
            remaining = remaining.among(~region.rows)
            first = remaining.spans()
    return regions


class _Gap(NamedTuple):
    missing: Floats
    """In each row of the sample, this share of the target's probability was never tried."""
    where: str = ""
    is_certain: bool = True
    """If it is not, the sample may merely lack an action that the whole log has."""


@dataclass
class Overlap:
    """What a log shows of where its actions were tried."""

    study: Study
    decisions: Decisions
    regions: Sequence[Region]

    def check(self, target: Target, aim: RatioSums) -> tuple[list[Finding], bool]:
        """Gives the findings, and whether the log has gaps that the target never reaches."""
        decisions, title = self.decisions, f"Policy {target.name!r}"
        facts = {"title": title, "spelling": self._spelling(target)}
        chance = target.chance(decisions.shard)
        found = []
        if not aim.mass[:, ~decisions.vocabulary.forced_cells].any() and decisions.mass.any():
            found.append(Kind.NO_MATCH(**facts))

        gaps = [gap for gap in self._gaps(target, chance) if self._counts(gap, aim)]
        missing = np.max([0 * chance, *(gap.missing for gap in gaps)], axis=0)
        if gaps and _is_reached(decisions, missing > NEGLIGIBLE, chance > 0):
            worst = max(gaps, key=lambda gap: decisions.mass @ gap.missing)
            return [*found, Kind.NO_OVERLAP(evidence=self._described(worst), **facts)], False

        # The rows of a gap that it never reaches say nothing about it.
        ratios = chance / decisions.propensity
        one_action = np.zeros(len(chance), np.uint32)
        mass = decisions.mass * (missing <= NEGLIGIBLE)
        search = RegionSearch.of(decisions, one_action, ratios, mass)
        if not gaps:
            found += self._in_whole_log(target, aim, facts) or self._short(search, target, facts)
        elif search.overall(Departure.SHORTFALL):
            found += self._short(search, target, facts)
        return found, bool(gaps)

    def _gaps(self, target: Target, chance: Floats) -> Iterator[_Gap]:
        decisions, distribution = self.decisions, target.distribution
        shard, actions = decisions.shard, len(decisions.vocabulary.actions)
        yield _Gap((decisions.propensity >= 1 - 1e-12) * (1 - chance))
        if target.table is not None and (by_observation := self._never_logged(target)).any():
            yield _Gap(by_observation[decisions.observation])
        if distribution is None:
            return
        each = np.eye(actions + 1)
        behavior = self.study.dataset.behavior
        if behavior and behavior.distribution and actions <= MOST_COMPARED_ACTIONS:
            barred = behavior.distribution.expected(shard, each) == 0
            yield _Gap((distribution.expected(shard, each) * barred).sum(1)[: len(chance)])
        for region in self.regions:
            taken = distribution.expected(shard, each[:, [region.action]])[:, 0]
            if not self._shares_gap(region, taken, chance):
                continue
            where = f" on {decisions.vocabulary.taken(region.action)}{region.where}"
            yield _Gap(taken * region.rows * (1 - region.mean), where, is_certain=False)

    def _shares_gap(self, region: Region, taken: Floats, chance: Floats) -> bool:
        """Tells whether the target's own weights fall short in a region. Where the action is barred
        in only some of its rows, the target may keep to the others."""
        decisions = self.decisions
        ratios = chance / decisions.propensity * (decisions.action == region.action)
        mass = region.rows * decisions.mass / decisions.mass[decisions.mass > 0].mean()
        largest = max(1.0, ratios.max() * (region.mean > 0))
        lacking = mass @ (taken - ratios)
        return bool(lacking > 2.5 * np.sqrt(largest * mass @ taken))

    def _counts(self, gap: _Gap, aim: RatioSums) -> bool:
        """Tells whether a gap is large enough to matter, and the whole log does not refute it."""
        share = self.decisions.mass @ gap.missing / self.decisions.weight.sum()
        least = NEGLIGIBLE_IF_INFERRED if self.study.dataset.plan.infers else NEGLIGIBLE
        if gap.is_certain or share <= least:
            return bool(share > (NEGLIGIBLE if gap.is_certain else least))
        surplus, variance = (part.sum() for part in _surplus(self.study, aim))
        return bool(surplus + share * self.study.mass.sum() / 2 < 3 * np.sqrt(variance))

    def _described(self, gap: _Gap) -> str:
        decisions = self.decisions
        mass = decisions.mass * (gap.missing > NEGLIGIBLE)
        row, where = int(np.argmax(mass * gap.missing)), gap.where
        if not where:
            # The columns that best pick these rows out say where the gap is.
            inside = (mass > 0).astype(np.uint32)
            search = RegionSearch.by_rates(decisions, inside, decisions.mass)
            region = (
                search.narrowed(Departure.EXCESS, 1, search.spans()) if inside.min() == 0 else None
            )
            seen = decisions.vocabulary.seen(decisions.observation[row])
            where = f", above all{region.where}" if region else f", as with {seen}"
        return (
            f"in {mass.sum() / decisions.mass.sum():.2%} of the decisions, it puts "
            f"{mass @ gap.missing / mass.sum():.3g} of its probability there{where}"
        )

    def _spelling(self, target: Target) -> str:
        if target.distribution is None:
            return ""
        named, logged = target.distribution.named.drop_nulls(), self.decisions.vocabulary.actions
        never = named.filter(action_codes(logged, named) == len(logged)).unique(maintain_order=True)
        return (
            f" The log never has the action {listed(never)}, only {listed(logged.drop_nulls())}: "
            "if that is a slip, spell them alike, or give a model's labels as actions=."
        ) * bool(len(never))

    def _in_whole_log(self, target: Target, aim: RatioSums, facts: dict[str, str]) -> list[Finding]:
        """Looks for gaps that are too small for the sample."""
        study, vocabulary = self.study, self.decisions.vocabulary
        if target.table is not None and (missing := self._never_logged(target)).any():
            worst = int(np.argmax(missing * self._tried.rows))
            evidence = (
                f"they have {missing[worst]:.3g} of its probability with {vocabulary.seen(worst)}"
            )
            return [Kind.NO_OVERLAP(evidence=evidence, **facts)]
        if study.dataset.counted:
            lost = -_surplus(study, aim)[0].sum() / study.mass[0]
            evidence = (
                f"{lost:.2g} times an episode, one that was never counted with its observation"
            )
            return [Kind.NO_OVERLAP(evidence=evidence, **facts)] * bool(lost > 0.01)
        if facts["spelling"] and self._tried.rarest_action >= 5:
            forced, actions = vocabulary.forced_cells, len(vocabulary.actions)
            foreign = sum(study.store.map(_foreign_mass, target, forced, actions))
            evidence = f"{foreign / study.rows:.3g} of its probability is on actions in no row"
            if foreign > (MANY if self._tried.leaves_room else NEGLIGIBLE * study.rows):
                kind = Kind.THIN_OVERLAP if self._tried.leaves_room else Kind.NO_OVERLAP
                return [kind(evidence=evidence, **facts)]
        return []

    def _short(self, search: RegionSearch, target: Target, facts: dict[str, str]) -> list[Finding]:
        """Its ratios average 1 where it is covered, and less where it is not."""
        region = search.overall(Departure.SHORTFALL)
        if target.distribution is None:
            region = search.narrowed(Departure.SHORTFALL, 0, search.spans()) or region
        if region is None:
            return []
        evidence = f"its importance weights average {region.mean:.3g}, not 1{region.where}"
        kind = Kind.NO_OVERLAP if region.conditions else Kind.THIN_OVERLAP
        return [kind(evidence=evidence, **facts)]

    def _never_logged(self, target: Target) -> Floats:
        """Gives each observation a table's probability of actions that cannot be taken with it."""
        assert target.table is not None
        missing = 1 - self.decisions.vocabulary.totals(target.table).max(axis=0)
        if missing.max() <= NEGLIGIBLE or self.study.dataset.estimated:
            return 0 * missing
        log = self._tried
        floor = log.floor if log.leftover is None else np.minimum(log.floor, log.leftover)
        barred = (log.rows * floor > threshold(len(missing))) & (log.rows * missing > MANY)
        if log.leftover is not None:
            barred |= np.abs(log.leftover) <= 1e-6
        return missing * (barred & (missing > NEGLIGIBLE))

    @cached_property
    def _tried(self) -> "_Tried":
        vocabulary = self.decisions.vocabulary
        ranges = self.study.store.reduce(partial(_ranges, vocabulary.cells))
        rows, least, greatest = ranges.rows, ranges.least, ranges.greatest
        # Propensities that vary within a cell show it only if cells recur.
        recur = bool((rows - 1) @ (1 - least) >= MANY)
        single = recur and bool(np.all(greatest - least <= 1e-9 * least))
        actions = sums_by(vocabulary.cell_action, rows * ~vocabulary.forced_cells)
        others = 1 - greatest[greatest < 1 - 1e-9]
        return _Tried(
            vocabulary.totals(rows),
            1 - vocabulary.totals(least) if single else None,
            min(least.min(), others.min(initial=1.0)) / 2,
            actions[actions > 0].min(initial=np.inf),
            single or not recur,
        )


class _Tried(NamedTuple):
    """What the whole log shows of each observation."""

    rows: Floats
    leftover: Floats | None
    """If each cell has one propensity, the logged actions leave this much probability over."""
    floor: float
    """This is half the least probability that the log shows any action to have had."""
    rarest_action: float
    """The rarest action has so many rows."""
    leaves_room: bool
    """Whether the propensities leave room for actions that chance has left out."""


def ratios_off_one(study: Study, aim: RatioSums) -> list[Finding]:
    """Tests that the target's probability over the propensity averages 1, on all of a study."""
    surplus, variance = _surplus(study, aim)
    slack = np.array(ESTIMATED_SLACK if study.dataset.estimated else (0, SLACK - 1))
    surplus -= surplus.clip(*slack[:, None] * study.mass)
    worst = np.abs(surplus[np.abs(surplus) > LIMIT_AT_ONE_STEP * np.sqrt(variance)]).sum()
    if abs(surplus.sum()) > LIMIT_OVER_STEPS * np.sqrt(variance.sum()):
        worst = max(worst, abs(surplus.sum()))
    if worst <= NEGLIGIBLE_DECISIONS * study.mass[0]:
        return []
    step = int(np.abs(surplus).argmax())
    where = f" at step {step}" * (len(surplus) > 1)
    return [Kind.RATIOS_OFF_ONE(mean=aim.mass[step].sum() / study.mass[step], where=where)]


def _surplus(study: Study, aim: RatioSums) -> tuple[Floats, Floats]:
    """Gives Σ(μ − 1) at each step, with its variance."""
    total, squares, step_counts = aim.mass.sum(1), aim.squares.sum(1), study.step_counts
    # Measured from 1, a step where every μ is 0 has a variance too.
    tilt = np.maximum(squares - 2 * total + study.mass, 0)
    spread = tilt * step_counts.squares[0] / study.mass[0]
    return total - study.mass, spread


def _is_reached(decisions: Decisions, gap: Flags, followed: Flags) -> bool:
    """Tells whether the target can get to a gap, from the steps by which episodes first enter it.

    It cannot if there is some count of steps before the gap of which the target would never have
    taken all, though by chance it often would have.
    """
    shard, gap = decisions.shard, gap & (decisions.mass > 0)
    entered, run = np.zeros(shard.episodes, bool), np.full(shard.episodes, np.inf)
    runs = []
    for step in range(shard.steps):
        rows, alive = shard.rows(step), shard.alive(step)
        runs.append(run[:alive][gap[rows] & ~entered[:alive]])
        entered[:alive] |= gap[rows]
        run[:alive] = np.where(followed[rows], run[:alive] + 1, 0)
    before = np.concatenate(runs)
    longest = before.max(initial=0)
    expected = np.count_nonzero(before == longest) * followed[~gap].mean() if not gap.all() else 0
    return bool(longest == np.inf or expected < MANY)


@dataclass(frozen=True)
class _Ranges:
    """For each cell, its rows and their least and greatest propensity."""

    rows: Floats
    least: Floats
    greatest: Floats

    def __add__(self, other: "_Ranges") -> "_Ranges":
        least = np.minimum(self.least, other.least)
        return _Ranges(self.rows + other.rows, least, np.maximum(self.greatest, other.greatest))


def _ranges(cells: int, shards: Sequence[Shard]) -> _Ranges:
    found = (_native.data.ranges(shard.cell, shard.propensity(), cells) for shard in shards)
    return merged(_Ranges(*part.reshape(cells, 3).T) for part in found)


def _foreign_mass(shard: Shard, target: Target, forced: Flags, actions: int) -> float:
    assert target.distribution is not None
    foreign = (np.arange(actions + 1) == actions).astype(float)[:, None]
    return float(target.distribution.expected(shard, foreign)[:, 0] @ ~forced[shard.cell])
