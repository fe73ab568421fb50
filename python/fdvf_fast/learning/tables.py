"""Learning a table, by mirror ascent on the fitted value from the logging policy."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import polars as pl

from fdvf_fast.arrays import Flags, Floats, Integers, ratio_or, sums_by
from fdvf_fast.engine import tally
from fdvf_fast.engine.study import Study
from fdvf_fast.engine.tasks import run
from fdvf_fast.errors import InputError
from fdvf_fast.learning.evidence import Sampled, Summed
from fdvf_fast.learning.goal import Goal
from fdvf_fast.learning.support import Barred, is_steady, is_tried
from fdvf_fast.logs.dataset import Target
from fdvf_fast.policies.learned import TablePolicy
from fdvf_fast.sources.labels import intern

STOPS = (1, 2, 3, 4, 6, 8, 11, 15)
"""The ascent may stop after these steps."""
RATE, GROWTH = 0.4, 1.25
"""A typical advantage first changes a log-probability by `RATE`, which grows until it turns."""
PRICE_HALVINGS = 12
LEAST_PROBABILITY = 0.02
"""A smaller probability is rounded to 0 before a table is judged."""
KEPT_ALIVE = 0.002
"""The logging policy keeps this share during the ascent, so that an action can come back."""
ENOUGH_CARRYING = 50
PRIOR = 20
"""An observation with this many rows takes steps half as long."""
FLOOR = 0.2
"""An observation counts for at least this share of its logged visits."""


@dataclass(frozen=True)
class LearnedTable:
    """A probability for each of a learner's entries."""

    learner: "TableLearner"
    chances: Floats

    def target(self) -> Target:
        return Target("", self.learner.by_cell(self.chances)[None])

    def policy(self) -> TablePolicy:
        rows = self.learner.rows[np.flatnonzero(np.diff(self.learner.group, prepend=-1))]
        frame = self.learner.labels.with_columns(probability=self.chances)
        return TablePolicy(frame, tuple((rows / rows.sum()).tolist()))


class TableLearner:
    """Its tables have an entry for each group of observations and each action chosen in it."""

    of_cell: Integers
    """This gives each cell's entry, or −1 where there is no choice."""
    rows: Floats
    """This counts the rows of each entry's group."""
    barred: Flags
    """Whether the action could not be taken in some of its group's rows."""

    def __init__(self, study: Study, goal: Goal, features: Sequence[str]) -> None:
        for name in {"action", "probability"} & set(features):
            raise InputError(
                f"A learned table has a column {name!r} of its own, so the observation cannot. "
                "Rename it, or pass max_depth= to learn a tree."
            )
        self.goal, vocabulary = goal, study.vocabulary
        free = np.flatnonzero(~vocabulary.forced_cells)
        seen = vocabulary.observations.select(features)[vocabulary.cell_observation[free]]
        labels = seen.with_columns(action=vocabulary.actions[vocabulary.cell_action[free]])
        self.labels = distinct = labels.unique().sort(pl.all())
        both = pl.concat([distinct, labels])
        entry = intern(both, both.height)[0][distinct.height :].astype(np.int64)
        self.group = group = intern(distinct.drop("action"), distinct.height)[0].astype(np.int64)
        self.of_cell = np.full(vocabulary.cells, -1)
        self.of_cell[free] = entry
        counts = self._from_cells(run(tally.counts(study)).sum(0))
        sums = run(tally.tally(study, tally.ANY_TABLE)).sums.sum(0).T[:2]
        (inverse, squares), self.rows = map(self._from_cells, sums), self._total(counts)
        shares = counts / np.where(is_steady(counts, inverse, squares), inverse, self.rows)
        self.logged = shares / self._total(shares)

        gaps, entry_of = Barred.of(study), np.full((group[-1] + 1, len(vocabulary.actions)), -1)
        entry_of[group[entry], vocabulary.cell_action[free]] = entry
        gap_groups = group[self.of_cell[gaps.shard.cell[gaps.rows]]]
        self.barred = gaps.rules_out(entry_of[gap_groups, gaps.actions], self.logged)
        self.tried = is_tried(self.rows, inverse, squares) & ~self.barred
        # Beyond this Ê[w²], too few episodes carry an estimate for the ascent to trust it.
        episodes = study.step_counts.effective[0]
        self._most_square = max(episodes / min(np.sqrt(episodes), ENOUGH_CARRYING), 4.0)

    def start(self) -> LearnedTable:
        return LearnedTable(self, self.logged)

    def path(self, episodes: Sequence[Summed | Sampled], floors: Floats) -> list[LearnedTable]:
        goal, table, path = self.goal, self.logged, list[LearnedTable]()
        logged = goal.worth([part.values([self.start().target()])[0] for part in episodes])
        rates, last, reach = np.full(len(table), RATE), np.zeros(len(table)), 1.0

        def moved(prices: Floats) -> Floats:
            direction = prices / sizes @ advantages / np.linalg.norm(prices)
            stepped = self._supported(trusted * np.exp(reach * np.clip(rates * direction, -1, 1)))
            return (1 - KEPT_ALIVE) * stepped + KEPT_ALIVE * self.logged

        def kept_to(floor: Floats) -> Floats:
            """Takes a step, with each guard-rail's price found by bisection of its logarithm."""
            prices, stepped = np.zeros(len(floor)), moved(np.eye(len(sizes))[0])
            for halving in range(PRICE_HALVINGS):
                broken = (gains + slopes @ (stepped - trusted))[1:] < floor
                if not (broken.any() or prices.any()):
                    break
                factor = np.exp(np.where(broken, 8.0, -8.0) / 2**halving)
                prices = np.where(prices > 0, prices * factor, broken)
                stepped = moved(np.append(1.0, prices))
            return stepped

        for step in range(STOPS[-1] + 1):
            scored = (part.by_cell(self.by_cell(table)) for part in episodes)
            values, by_cell, visits, squares = zip(*scored, strict=True)
            if step and not max(squares) <= self._most_square:
                reach /= 2
            else:
                trusted, gains = table, goal.worth(values) - logged
                slopes = goal.slopes(values, np.array(list(map(self._from_cells, by_cell))))
                advantages = np.array([row - self._total(row * table) for row in slopes])
                advantages *= self._per_visit(visits[0], table)
                if not step:
                    sizes = np.sqrt(np.average(advantages**2, 1, table * self.rows)) + 1e-100
                # Where the best choice is a mix, steps of one length leap back and forth across it.
                turn, last = self._total(table * advantages[0] * last), advantages[0]
                rates *= np.select([turn < 0, turn > 0], [0.5, GROWTH], 1.0)
            if step in STOPS:
                path += map(self._rounded, [trusted, *map(kept_to, floors[1:])])
            table = kept_to(floors[0])
        return path

    def by_cell(self, table: Floats) -> Floats:
        return np.append(table, 1.0)[self.of_cell]

    def _from_cells(self, values: Floats) -> Floats:
        return sums_by(self.of_cell + 1, values, len(self.group) + 1)[1:]

    def _total(self, values: Floats) -> Floats:
        return sums_by(self.group, values)[self.group]

    def _supported(self, weights: Floats) -> Floats:
        """Turns weights into probabilities, with at most the logged share on untried actions."""
        table = weights / self._total(weights)
        others = np.minimum(table, self.logged) * ~(self.tried | self.barred)
        tried = self._total(table * self.tried)
        scale = ratio_or(1 - self._total(others), tried, 0.0)
        return np.where(tried > 0, others + scale * table * self.tried, self.logged)

    def _per_visit(self, visits: Floats, table: Floats) -> Floats:
        """Scales slopes to one visit. An observation that the policy left counts as rare."""
        visited = np.abs(np.nan_to_num(self._total(self._from_cells(visits))))
        logged = self.rows * (visited @ table) / (self.rows @ table)
        return self.rows / (self.rows + PRIOR) / np.maximum(visited, FLOOR * logged + 1e-300)

    def _rounded(self, table: Floats) -> LearnedTable:
        kept = table * (table >= np.minimum(LEAST_PROBABILITY, self.logged / 2))
        return LearnedTable(self, kept / self._total(kept))
