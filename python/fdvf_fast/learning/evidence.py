"""What some folds of the log say of a policy: its value, and the gradient of that value.

Arrays have a row for each summed column of the log: the metrics, then any denominators.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from fdvf_fast._native import engine
from fdvf_fast.arrays import Flags, Floats, Indices, ratio_or
from fdvf_fast.engine import tally
from fdvf_fast.engine.design import Design
from fdvf_fast.engine.moments import (
    MOST_SHARED_BYTES,
    Layout,
    add_sums,
    kept_bytes,
    moments,
)
from fdvf_fast.engine.returns import Returns
from fdvf_fast.engine.steps import Controls, Solution, StepTotals, solve_steps
from fdvf_fast.engine.study import Sample, Study, View
from fdvf_fast.engine.tasks import Task, run, unless_refused
from fdvf_fast.features.beliefs import Beliefs
from fdvf_fast.features.observed import Observed
from fdvf_fast.logs.dataset import LOGGING_POLICY, Target
from fdvf_fast.policies.folds import Folds
from fdvf_fast.store.store import merged

FEWEST_ALIVE = 5
"""Steps that fewer episodes reach teach nothing, and are left out."""
MOST_ROW_CELLS = 1024
_BY_CELL = Layout(True, False)


def design_for(study: Study) -> Task[Design]:
    """Describes the state by beliefs and the rewards to come, or else by the observation."""
    beliefs = (
        None if study.steps == 1 else (yield from unless_refused(Beliefs().design(study, False)))
    )
    if beliefs is None:
        return (yield from Observed().design(study, False))
    return (yield from Returns.of(study)).added_to(beliefs)


class _Sloped(NamedTuple):
    values: Floats
    weights: Floats
    imputed: Floats
    removed: Floats
    levels: Floats

    @staticmethod
    def of(solution: Solution) -> "_Sloped":
        """Takes what the gradient needs from a solution with one target."""
        functions, seen = solution.functions, solution.aims[0].observation
        by_cell = functions.controls.reshape(len(functions.controls), -1, 4)[..., :2]
        total, mass = np.add.reduceat(by_cell, np.flatnonzero(np.diff(seen, prepend=-1)), axis=1).T
        overall = ratio_or(total.sum(0), mass.sum(0), 0.0)
        levels = np.ascontiguousarray(((total + overall) / (mass + 1)).T[:, seen])
        return _Sloped(
            functions.values, functions.weights, functions.imputed, functions.removed, levels
        )


@dataclass(frozen=True)
class Summed:
    """Sums by cell of some episodes, by which any table is judged without reading rows."""

    study: Study
    design: Design
    sums: Floats
    counts: Floats
    inverse: Floats
    """This is the tally of one over the propensity."""

    @staticmethod
    def fits(study: Study, design: Design) -> bool:
        possible = (
            design.cells == study.vocabulary.cells
            and not design.controls.width
            and design.is_dense_or_by_cell
        )
        return possible and kept_bytes(study, design, [], _BY_CELL) <= MOST_SHARED_BYTES

    @staticmethod
    def by_fold(study: Study, design: Design, folds: Folds) -> "Task[list[Summed | None]]":
        found = yield from study.sum_blocks(
            _fold_sums, design, folds, study.vocabulary.cell_observation
        )
        return [None if sums is None else Summed(study, design, *sums) for sums in found]

    def __add__(self, other: "Summed") -> "Summed":
        return replace(
            self,
            sums=self.sums + other.sums,
            counts=self.counts + other.counts,
            inverse=self.inverse + other.inverse,
        )

    def _solved(self, tables: Sequence[Floats]) -> tuple[Solution, StepTotals]:
        study, mass = self.study, self.counts.sum(1)
        effective = mass * study.step_counts.effective[: study.steps] / study.mass
        steps = max(int(np.count_nonzero(np.minimum.accumulate(effective) >= FEWEST_ALIVE)), 1)
        scope = replace(study.scope, inflation=study.inflation[:steps])
        question = StepTotals(
            scope, mass[:steps], effective[:steps], run(tally.rewards(study)).mean[:steps]
        )
        targets, design = [Target("", table[None]) for table in tables], self.design
        aims = [
            tally.aim_from(self.inverse[:steps], target, study.vocabulary.cell_observation)
            for target in targets
        ]
        found = engine.solve_steps(
            question,
            design,
            aims,
            (_BY_CELL, self.sums),
            design.selection(),
            Controls.of(design, len(aims)),
        )
        return Solution.of(design, targets, aims, found), question

    def values(self, tables: Sequence[Floats]) -> Floats:
        return self._solved(tables)[0].value

    def slopes(self, table: Floats) -> tuple[float, Floats, Floats]:
        """Gives the value and, for each cell, its derivative and the target's visits."""
        solution, question = self._solved([table])
        slopes, visits = (
            engine.table_gradient(question.scope, self.design, self.sums, _Sloped.of(solution)).T
            / question.alive[0]
        )
        return float(solution.value[0]), slopes, visits


def _fold_sums(
    views: Sequence[View], design: Design, folds: Folds, observation: Indices
) -> tuple[tuple[Floats, ...] | None, ...]:
    def of_fold(view: View, fold: int) -> tuple[Floats, ...] | None:
        members = np.flatnonzero(folds.of(view.shard.unit_hash) == fold)
        if not len(members):
            return None
        taken = [View(view.shard.take(members), view.scope)]
        counts, inverse = (
            tally.summed(taken, target, observation, 0)[0] for target in (LOGGING_POLICY, None)
        )
        return add_sums(taken, design, _BY_CELL, [], [], None), counts[..., 0].copy(), inverse

    return merged(tuple(of_fold(view, fold) for fold in range(folds.count)) for view in views)


@dataclass(frozen=True)
class Sampled:
    """Some episodes in memory, on which any policy can be judged."""

    sample: Sample
    design: Design

    @staticmethod
    def of_each(
        studies: Sequence[Study], designs: Sequence[Design], sample: Sample, chosen: Flags
    ) -> "list[Sampled]":
        """Makes one for each study, on the same chosen episodes."""
        shard = sample.shard.take(np.flatnonzero(chosen))
        fitting = (
            design if design.cells <= MOST_ROW_CELLS else replace(design, cells=1)
            for design in designs
        )
        return [
            Sampled(Sample(study, shard), design)
            for study, design in zip(studies, fitting, strict=True)
        ]

    def _solved(self, targets: Sequence[Target]) -> Solution:
        return run(solve_steps(run(moments(self.sample, self.design, targets, roughly=True))))

    def values(self, tables: Sequence[Floats]) -> Floats:
        return self.values_of([Target("", table[None]) for table in tables])

    def values_of(self, targets: Sequence[Target]) -> Floats:
        return self._solved(targets).value

    def scores(self, target: Target) -> tuple[float, Floats, Floats]:
        """Gives the value, and each row's weight and how much better it went than expected."""
        solution, sample = self._solved([target]), self.sample
        weights, outcomes = engine.row_scores(
            sample.view, self.design.on(sample.shard), _Sloped.of(solution)
        ).T
        return float(solution.value[0]), weights / sample.mass[0], outcomes

    def slopes(self, table: Floats) -> tuple[float, Floats, Floats]:
        value, weights, outcomes = self.scores(Target("", table[None]))
        cell = self.sample.cell
        scores = weights * outcomes / self.sample.shard.propensity(slice(len(cell)))
        slopes, visits = (
            np.bincount(cell, part, len(table)).astype(float) for part in (scores, weights)
        )
        return value, slopes, visits
