"""Learning a table, by mirror ascent on the fitted value from the logging policy."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import reduce
from operator import add
from typing import Any

import numpy as np
import polars as pl

from fdvf_fast.arrays import Flags, Floats, Integers, ratio_or, sums_by
from fdvf_fast.engine import tally
from fdvf_fast.engine.study import Study
from fdvf_fast.engine.tasks import run, together
from fdvf_fast.errors import InputError
from fdvf_fast.learning.evidence import Sampled, Summed, design_for
from fdvf_fast.learning.goal import Goal
from fdvf_fast.learning.support import Barred, is_steady, is_tried
from fdvf_fast.policies.folds import Folds
from fdvf_fast.policies.learned import TablePolicy
from fdvf_fast.sources.labels import intern
from fdvf_fast.store.shard import Shard

STEPS = (1, 2, 3, 4, 6, 8, 11, 14, 18, 23, 29)
"""The ascent may stop after these steps."""
RATE = 0.4
"""At the start, a typical advantage changes a log-probability by this much."""
LEAST_PROBABILITY = 0.02
"""A smaller probability is rounded to 0 before a table is judged."""
KEPT_ALIVE = 0.002
"""The logging policy keeps this share during the ascent, so that an action can come back."""
PRIOR = 20
"""An observation with this many rows takes steps half as long."""
FLOOR = 0.2
"""An observation counts for at least this share of its logged visits."""
SAMPLE_ROWS = 500_000


@dataclass(frozen=True)
class Entries:
    """A table has an entry for each group of observations and each action chosen in it."""

    of_cell: Integers
    """This gives each cell's entry, or −1 where there is no choice."""
    group: Integers
    labels: pl.DataFrame
    start: Floats
    """This is the logging policy, as nearly as the groups allow."""
    tried: Flags
    barred: Flags
    """Whether the action could not be taken in some of its group's rows."""
    rows: Floats
    """This counts the rows of each entry's group."""

    @staticmethod
    def of(study: Study, features: Sequence[str]) -> "Entries":
        vocabulary = study.vocabulary
        free = np.flatnonzero(~vocabulary.forced[vocabulary.cell_observation])
        seen = vocabulary.observations.select(features)[vocabulary.cell_observation[free]]
        labels = seen.with_columns(action=vocabulary.actions[vocabulary.cell_action[free]])
        distinct = labels.unique().sort(pl.all())
        both = pl.concat([distinct, labels])
        entry = intern(both, both.height)[0][distinct.height :].astype(np.int64)
        group = intern(distinct.drop("action"), distinct.height)[0].astype(np.int64)
        of_cell = np.full(vocabulary.cells, -1)
        of_cell[free] = entry
        counts, (inverse, squares) = (
            run(tally.counts(study)).sum(0),
            run(tally.tally(study, tally.ANY_TABLE)).sums.sum(0).T[:2],
        )
        counts, inverse, squares = (
            sums_by(entry, part[free]) for part in (counts, inverse, squares)
        )
        rows = np.bincount(group, counts).astype(float)[group]
        start = np.where(is_steady(counts, inverse, squares), counts / inverse, counts / rows)
        start /= np.bincount(group, start)[group]

        gaps, entry_of = Barred.of(study), np.full((group[-1] + 1, len(vocabulary.actions)), -1)
        entry_of[group[entry], vocabulary.cell_action[free]] = entry
        gap_groups = group[of_cell[gaps.shard.cell[gaps.rows]]]
        barred = gaps.rules_out(entry_of[gap_groups, gaps.actions], start)
        tried = is_tried(rows, inverse, squares) & ~barred
        return Entries(of_cell, group, distinct, start, tried, barred, rows)

    def total(self, values: Floats) -> Floats:
        return np.bincount(self.group, values).astype(float)[self.group]

    def supported(self, weights: Floats) -> Floats:
        """Turns weights into probabilities, with at most the logged share on untried actions."""
        table = weights / self.total(weights)
        others = np.minimum(table, self.start) * ~(self.tried | self.barred)
        tried = self.total(table * self.tried)
        scale = ratio_or(1 - self.total(others), tried, 0.0)
        return np.where(tried > 0, others + scale * table * self.tried, self.start)

    def from_cells(self, values: Floats) -> Floats:
        return np.bincount(self.of_cell + 1, values, len(self.group) + 1).astype(float)[1:]

    def by_cell(self, table: Floats) -> Floats:
        return np.append(table, 1.0)[self.of_cell]


class TableLearner:
    """It learns a table by mirror ascent, and judges tables on any of the folds."""

    def __init__(
        self, studies: Sequence[Study], goal: Goal, folds: Folds, features: Sequence[str]
    ) -> None:
        for name in {"action", "probability"} & set(features):
            raise InputError(
                f"A learned table has a column {name!r} of its own, so the observation cannot. "
                "Rename it, or pass max_depth= to learn a tree."
            )
        self._goal = goal
        designs = run(together(map(design_for, studies)))
        self._entries = Entries.of(studies[0], features)
        self._evidence: Callable[[Sequence[int]], Sequence[Summed | Sampled]]
        pairs = list(zip(studies, designs, strict=True))
        if all(Summed.fits(*pair) for pair in pairs):
            parts: Any = run(together(Summed.by_fold(*pair, folds) for pair in pairs))
            self.folds = [fold for fold, summed in enumerate(parts[0]) if summed is not None]
            self._evidence = lambda some: [
                reduce(add, (by_fold[fold] for fold in some)) for by_fold in parts
            ]
        else:
            sample = run(studies[0].sample(SAMPLE_ROWS))
            fold = folds.of(sample.shard.unit_hash)
            self.folds = np.unique(fold).tolist()
            self._evidence = lambda some: Sampled.of_each(
                studies, designs, sample, np.isin(fold, some)
            )

    def path(self, folds: Sequence[int]) -> list[Floats]:
        entries, goal, evidence = self._entries, self._goal, self._evidence(folds)
        table, path = entries.start, []
        worths: list[Floats] = []
        sizes, rates, last = np.zeros(0), np.full(len(table), RATE), np.zeros(len(table))

        def moved(prices: Floats) -> tuple[Floats, Floats]:
            change = rates * (prices @ advantages) / (np.linalg.norm(prices * sizes) + 1e-300)
            stepped = entries.supported(table * np.exp(np.clip(change, -1, 1)))
            stepped = (1 - KEPT_ALIVE) * stepped + KEPT_ALIVE * entries.start
            return stepped, worths[-1] - worths[0] + slopes @ (stepped - table)

        for step in range(1, STEPS[-1] + 1):
            sums, slopes, visits = map(
                np.array,
                zip(*(part.slopes(entries.by_cell(table)) for part in evidence), strict=True),
            )
            worths.append(goal.worth(sums))
            slopes = np.nan_to_num(
                goal.slopes(sums, np.array([entries.from_cells(row) for row in slopes]))
            )
            advantages = np.array(
                [row - entries.total(row * table) for row in slopes]
            ) * self._per_visit(visits[0], table)
            if step == 1:
                sizes = np.sqrt(np.average(advantages**2, 1, table * entries.rows))
            # Where the best choice is a mix, steps of one length leap back and forth across it.
            rates[entries.total(table * advantages[0] * last) < 0] /= 2
            last, table = advantages[0], goal.priced_steps(moved, sizes)[-1][0]
            path += [self._rounded(table)] * (step in STEPS)
        return path

    def _per_visit(self, visits: Floats, table: Floats) -> Floats:
        """Scales slopes to one visit. An observation that the policy left counts as rare."""
        entries = self._entries
        visited = np.abs(np.nan_to_num(entries.total(entries.from_cells(visits))))
        logged = entries.rows * (visited @ table) / (entries.rows @ table)
        return entries.rows / (entries.rows + PRIOR) / np.maximum(visited, FLOOR * logged + 1e-300)

    def _rounded(self, table: Floats) -> Floats:
        entries = self._entries
        kept = table * (table >= np.minimum(LEAST_PROBABILITY, entries.start / 2))
        return kept / entries.total(kept)

    def gains(self, folds: Sequence[int], candidates: Sequence[Floats]) -> Floats:
        tables = [self._entries.by_cell(table) for table in (self._entries.start, *candidates)]
        worth = self._goal.worth(np.array([part.values(tables) for part in self._evidence(folds)]))
        return worth[:, 1:] - worth[:, :1]

    def chances(self, table: Floats) -> Callable[[Shard], Floats]:
        return _ByCell(self._entries.by_cell(table))

    def start(self) -> Floats:
        """Gives the table that is nearest to the logging policy."""
        return self._entries.start

    def policy(self, table: Floats) -> TablePolicy:
        entries = self._entries
        rows = entries.rows[np.flatnonzero(np.diff(entries.group, prepend=-1))]
        frame = entries.labels.with_columns(probability=table)
        return TablePolicy(frame, tuple((rows / rows.sum()).tolist()))


@dataclass(frozen=True)
class _ByCell:
    table: Floats

    def __call__(self, shard: Shard) -> Floats:
        return self.table.take(shard.cell)
