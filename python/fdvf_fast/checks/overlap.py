"""Does the log show what a target would do?

A cell that is missing from a sparse log proves nothing. What does is a behavior policy that is
known to give it probability 0, propensities that leave no probability over for it, or more rows
without it than the rarest logged action would allow.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property, partial

import numpy as np

from fdvf_fast import _native
from fdvf_fast.arrays import Flags, Floats
from fdvf_fast.errors import Notice
from fdvf_fast.logs.checks.bounds import excess, shortfall, threshold, winnings
from fdvf_fast.logs.checks.frequencies import mismatch
from fdvf_fast.logs.checks.sample import Sample, Tally, propensity_floor
from fdvf_fast.logs.dataset import Target
from fdvf_fast.logs.policy_tables import Distributions
from fdvf_fast.logs.vocabulary import Cells
from fdvf_fast.sources.labels import intern_arrays
from fdvf_fast.store.lookup import at_rows, first_marked
from fdvf_fast.store.shard import Shard
from fdvf_fast.store.store import Store, merged

_NEGLIGIBLE = 1e-4
"""A share of the target's probability too small to move its value."""
_EXHAUSTED = 1e-6
_MANY = 15
"""An event expected so many times fails to happen less than once in a million logs."""


@dataclass(frozen=True)
class _Coverage:
    """What the whole log shows for each observation."""

    rows: Floats
    leftover: Floats | None
    """The probability that the logged actions leave, if each cell has a single propensity."""
    floor: float
    rarest_action: float
    """The rows that it has."""
    may_hide_rare_actions: bool
    """Whether the propensities show room for actions that chance has left out."""


@dataclass
class Overlap:
    store: Store
    cells: Cells
    sample: Sample
    tally: Tally
    episodes: int
    behavior: Distributions | None
    counted: bool
    """Whether the propensities are counts, which leave nothing over whatever the behavior does."""
    counted_on_observation: bool
    mismatched: bool

    def check(self, target: Target, distributions: Distributions | None) -> list[Notice]:
        tally, title = self.tally, f"Policy {target.name!r}"
        if target.table is None:
            rows, count = tally.of_row, np.ones(len(tally.of_row))
            chance = self.sample.columns[str(target.column)]
        else:
            rows, count = np.arange(len(tally.count), dtype=np.uint32), tally.count
            chance = target.table[np.minimum(tally.step, len(target.table) - 1), tally.cell]
        weights = chance / np.maximum(tally.propensity[rows], 1e-300)
        total, trials = np.array([count @ weights]), np.array([count.sum()])
        average = f"importance weights average {total[0] / trials[0]:.3g}, not 1"
        unlogged = "" if distributions is None else distributions.unlogged
        notices = []
        if not chance.any() and not any(self.store.map(_matches, target, self.cells.forced)):
            remedy = "Check that the policy and the log spell their actions alike."
            notices.append(
                Notice("no_match", f"{title} takes no logged row's action.{unlogged}", remedy, True)
            )
        gains = winnings(weights, count).sum(axis=1, keepdims=True)
        if not (self.mismatched or self.counted) and excess(gains, trials) > threshold(1):
            notices.append(mismatch(f"for policy {target.name!r}, the {average}"))
        if self.behavior is not None and distributions is not None:
            finding = self._barred(distributions, self.behavior)
        elif self.counted:
            finding = self._lost_by_counts(target)
        else:
            finding = self._certain(rows, count, chance) or self._exhausted(target, chance)
            finding = finding or self._never_logged(target)
            finding = finding or self._short(rows, count, chance, weights)
        rare = None if finding else self._absent(distributions)
        if rare and self.behavior is None and not self._coverage.may_hide_rare_actions:
            finding = rare
        elif not self.mismatched and weights.any():
            short = shortfall(total, trials, 2 * weights.max()) > threshold(1)
            rare = f"its {average}" if short else rare
        if finding:
            message = f"{title} takes actions that the logging policy does not take: {finding}."
            remedy = (
                "No log can show their effect. Keep the policy to actions that were tried, or mark "
                "steps with no choice by available=."
            )
            notices.append(Notice("no_overlap", message + unlogged, remedy, unreliable=True))
        elif rare:
            message = f"{title} takes actions that are too rare in this log: {rare}."
            remedy = "Collect more episodes, or evaluate a policy closer to the logging policy."
            notices.append(Notice("thin_overlap", message + unlogged, remedy, unreliable=True))
        return notices

    def _barred(self, target: Distributions, behavior: Distributions) -> str | None:
        """Compares two known policies, at the steps and observations that occur."""
        steps = np.arange(max(len(target.row), len(behavior.row)))
        ours, theirs = (
            policy.row[np.minimum(steps, len(policy.row) - 1)].ravel()
            for policy in (target, behavior)
        )
        pair, firsts = intern_arrays(ours, theirs)
        chosen = target.matrix[ours[firsts]]
        allowed = chosen.multiply(behavior.matrix[theirs[firsts]] > 0).sum(axis=1)
        barred = np.asarray(chosen.sum(axis=1) - allowed)[pair].reshape(len(steps), -1)
        marks = (barred > _NEGLIGIBLE)[:, self.cells.observation] & ~self.cells.forced
        if (found := first_marked(self.store, marks)) is None:
            return None
        step, observation = found[0], self.cells.observation[found[1]]
        return self._share(barred[min(step, steps[-1]), observation], observation, step)

    def _share(self, missing: float, observation: int, step: int | None = None) -> str:
        when = "" if step is None else f" at step {step}"
        return (
            f"they have {missing:.3g} of its probability with {self.cells.seen(observation)}{when}"
        )

    def _lost_by_counts(self, target: Target) -> str | None:
        if target.table is None or not self.counted_on_observation:
            return None
        lost = sum(self.store.map(_lost_weight, target.table)) / self.episodes
        if lost <= 0.01:
            return None
        return f"{lost:.2g} times an episode, one that was never counted with its observation"

    def _certain(self, rows: np.ndarray, count: Floats, chance: Floats) -> str | None:
        """A propensity of 1 rules out every other action."""
        missing = np.where(self.tally.propensity[rows] >= 1 - 1e-12, 1 - chance, 0)
        worst = int(missing.argmax())
        if np.average(missing, weights=count) <= _NEGLIGIBLE:
            return None
        row = rows[worst]
        return self._share(missing[worst], self.tally.observation[row], self.tally.step[row])

    def _exhausted(self, target: Target, chance: Floats) -> str | None:
        """At a step and observation, the logged actions' propensities already sum to 1."""
        tally, firsts = self.tally, self.tally.first_of_pair
        counts = np.bincount(tally.pair, tally.count).astype(np.float64)
        if (
            target.table is None
            or not tally.tabular
            or not _repeated(counts, tally.propensity[firsts])
        ):
            return None
        stratum = tally.stratum[firsts]
        closed = np.abs(np.bincount(stratum, tally.propensity[firsts]) - 1) <= _EXHAUSTED
        missing = np.where(closed, 1 - np.bincount(stratum, chance[firsts]), 0)[stratum]
        worst = int(missing.argmax())
        if missing[worst] <= _NEGLIGIBLE:
            return None
        row = firsts[worst]
        return self._share(missing[worst], tally.observation[row], tally.step[row])

    def _never_logged(self, target: Target) -> str | None:
        """Pairs of observation and action that are nowhere in the log."""
        if target.table is None:
            return None
        missing = 1 - self.cells.totals(target.table).max(axis=0)
        if missing.max() <= _NEGLIGIBLE:
            return None
        log = self._coverage
        floor = log.floor if log.leftover is None else np.minimum(log.floor, log.leftover)
        barred = (log.rows * floor > threshold(len(missing))) & (log.rows * missing > _MANY)
        if log.leftover is not None:
            barred |= np.abs(log.leftover) <= _EXHAUSTED
        worst = int(np.argmax(barred * (missing > _NEGLIGIBLE) * missing * log.rows))
        if barred[worst] and missing[worst] > _NEGLIGIBLE:
            return self._share(missing[worst], worst)
        return None

    def _absent(self, distributions: Distributions | None) -> str | None:
        """Actions that are in no row at all, in a log where no other action is rare."""
        if distributions is None:
            return None
        unknown = distributions.matrix[:, [self.cells.n_actions]].toarray().ravel()
        absent = unknown[distributions.row].min(axis=0) * ~self.cells.forced_observation
        if absent.max() <= _NEGLIGIBLE:
            return None
        log = self._coverage
        if log.rarest_action < 5 or absent @ log.rows <= _MANY:
            return None
        return (
            f"{absent @ log.rows / log.rows.sum():.3g} of its probability is on actions in no row"
        )

    def _short(
        self, rows: np.ndarray, count: Floats, chance: Floats, weights: Floats
    ) -> str | None:
        """Weights average 1 where the target is covered, and less where it is not."""
        if self.mismatched:
            return None
        tally = self.tally
        cap = (chance.max() or 1.0) / tally.floor
        for group in (np.zeros_like(rows), tally.step[rows], tally.observation[rows]):
            trials = np.bincount(group, count).astype(np.float64)
            totals = np.bincount(group, count * weights).astype(np.float64)
            evidence = shortfall(totals, trials, cap)
            worst = int(evidence.argmax())
            if evidence[worst] > threshold(int(np.count_nonzero(trials))):
                return (
                    f"in {trials[worst]:,.0f} rows, such as those with "
                    f"{self.cells.seen(tally.observation[rows[group == worst][0]])}, its "
                    f"importance weights average {totals[worst] / trials[worst]:.3g}, not 1"
                )
        return None

    @cached_property
    def _coverage(self) -> _Coverage:
        cells = self.cells
        ranges = self.store.reduce(partial(_ranges, cells.vocabulary.cells))
        rows, least, greatest = ranges.rows, ranges.least, ranges.greatest
        single = bool(np.all(greatest - least <= 1e-9 * least)) and _repeated(rows, least)
        actions = np.bincount(cells.action, rows * ~cells.forced)
        return _Coverage(
            cells.totals(rows),
            1 - cells.totals(least) if single else None,
            propensity_floor(least.min(), greatest),
            actions[actions > 0].min(),
            single or not _repeated(rows, least),
        )


def _repeated(counts: Floats, propensity: Floats) -> bool:
    """Whether cells recur often enough that propensities which vary would have shown it."""
    return bool((counts - 1) @ (1 - propensity) >= _MANY)


@dataclass(frozen=True)
class _Ranges:
    """For each cell: its rows, and their least and greatest propensity."""

    rows: Floats
    least: Floats
    greatest: Floats

    def __add__(self, other: "_Ranges") -> "_Ranges":
        least = np.minimum(self.least, other.least)
        return _Ranges(self.rows + other.rows, least, np.maximum(self.greatest, other.greatest))


def _ranges(cells: int, shards: Sequence[Shard]) -> _Ranges:
    found = (_native.data.ranges(shard.cell, shard.propensity(), cells) for shard in shards)
    return merged(_Ranges(*part.reshape(cells, 3).T) for part in found)


def _matches(shard: Shard, target: Target, forced: Flags) -> int:
    table = target.table
    chance = shard.columns[str(target.column)] if table is None else at_rows(table, shard)
    return int(np.count_nonzero(chance * ~forced[shard.cell]))


def _lost_weight(shard: Shard, table: Floats) -> float:
    return float(np.sum(1 - at_rows(table, shard) / shard.propensity()))
