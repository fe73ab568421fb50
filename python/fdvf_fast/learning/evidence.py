"""What some folds of the log say of a policy: its value, and the gradient of that value.

With the FDVF's weights w and y = r + γV(f′), ∂J/∂π(a|o) = Σₕ Ê[wₕ·1{o, a}·(yₕ − c) / π_b(a|o)], up
to a term that all of an observation's actions share. The level c only takes out noise.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial, reduce
from operator import add
from types import SimpleNamespace
from typing import NamedTuple

import numpy as np

from fdvf_fast._native import engine
from fdvf_fast.arrays import Floats, Indices, ratio_or, sums_by
from fdvf_fast.engine import tally
from fdvf_fast.engine.design import Design, Selection
from fdvf_fast.engine.moments import MOST_SHARED_BYTES, Layout, add_sums, kept_bytes, moments
from fdvf_fast.engine.returns import Returns
from fdvf_fast.engine.steps import Controls, Solution, StepTotals, solve_steps
from fdvf_fast.engine.study import Sample, Study, View
from fdvf_fast.engine.tasks import Task, run, together, unless_refused
from fdvf_fast.features.beliefs import Beliefs
from fdvf_fast.features.observed import Observed
from fdvf_fast.logs.dataset import LOGGING_POLICY, Target
from fdvf_fast.policies.folds import Folds
from fdvf_fast.store.store import merged

FEWEST_SAMPLED_ROWS, ROWS_PER_ROOT = 500_000, 300
"""The search reads a sample of so many rows, or so many for each root of the log's rows."""
FEWEST_SAMPLED_ALIVE = 1000
FEWEST_ALIVE = 5
"""Steps that fewer episodes reach teach nothing, and are left out."""
MOST_ROW_CELLS = 1024
CLEAR_SHIFT, LARGE_SHIFT = 3.0, 0.1
"""A shift of the gradient counts if its square is these multiples of the noise's and its own."""
_BY_CELL = Layout(True, False)


class Gradient(NamedTuple):
    """A policy's value, with its derivative and its visits for each cell or each row."""

    value: float
    slopes: Floats
    visits: Floats
    weight_square: float
    """Ê[w²] grows as the policy goes where the log has seldom been."""


@dataclass(frozen=True)
class Summed:
    """Sums by step and cell of some episodes, by which a table is judged without reading rows."""

    study: Study
    design: Design
    selection: Selection
    logging_table: Floats | None
    sums: Floats
    tallies: Floats
    """These are the tallies of the logging policy, and of one over the propensity."""

    def __add__(self, other: "Summed") -> "Summed":
        return replace(self, sums=self.sums + other.sums, tallies=self.tallies + other.tallies)

    def _solved(self, targets: Sequence[Target]) -> tuple[Solution, StepTotals]:
        study, design, mass = self.study, self.design, self.tallies[0, ..., 0].sum(1)
        effective = mass * study.step_counts.effective[: study.steps] / study.mass
        steps = max(int(np.count_nonzero(np.minimum.accumulate(effective) >= FEWEST_ALIVE)), 1)
        scope = replace(study.scope, inflation=study.inflation[:steps])
        rewards = self.tallies[0, :steps, :, 2].sum(1) / mass[:steps]
        totals = StepTotals(scope, mass[:steps], effective[:steps], rewards)
        seen = study.vocabulary.cell_observation
        aims = [tally.aim_from(self.tallies[1, :steps], target, seen) for target in targets]
        settings = (_BY_CELL, self.sums), self.selection, Controls.of(design, len(aims))
        found = engine.solve_steps(totals, design, aims, *settings)
        return Solution.of(design, targets, aims, found), totals

    def values(self, targets: Sequence[Target]) -> Floats:
        """Gives the value of the logging policy, and then of each target."""
        if self.logging_table is not None:
            return self._solved([Target("", self.logging_table), *targets])[0].value
        solution, (scope, alive, _, rewards) = self._solved(targets)
        reach = np.cumprod(np.append(1, scope.discount * scope.inflation[:-1])) * alive / alive[0]
        return np.append(reach @ rewards, solution.value)

    def by_cell(self, table: Floats) -> Gradient:
        solution, (scope, alive, *_) = self._solved([Target("", table[None])])
        found = engine.table_gradient(scope, self.design, self.sums, _with_levels(solution))
        return _gradient(solution, *found.T / alive[0])


@dataclass(frozen=True)
class Sampled:
    """Some episodes in memory, on which any policy can be judged."""

    study: Sample
    design: Design
    selection: Selection

    def _solved(self, targets: Sequence[Target]) -> Solution:
        found = run(moments(self.study, self.design, targets, roughly=True))
        return run(solve_steps(found, self.selection))

    def values(self, targets: Sequence[Target]) -> Floats:
        """Gives the value of the logging policy, and then of each target."""
        asked = (_given(each.chance(self.study.shard)) if each.column else each for each in targets)
        return self._solved([LOGGING_POLICY, *asked]).value

    def by_row(self, target: Target | Floats, pessimism: float = 0.0) -> Gradient:
        """Takes a target, or its probability of each row's action.

        With `pessimism`, an action loses that share of a typical outcome where it was not tried.
        """
        sample = self.study
        solution = self._solved([target if isinstance(target, Target) else _given(target)])
        design, fit = self.design.on(sample.shard), _with_levels(solution)
        weights, outcomes = engine.row_scores(sample.view, design, fit).T
        visits, outcomes = weights / sample.mass[0], outcomes + pessimism * outcomes.std()
        slopes = visits * outcomes / sample.shard.propensity(slice(len(visits)))
        return _gradient(solution, slopes, visits)

    def by_cell(self, table: Floats) -> Gradient:
        value, *rows, square = self.by_row(Target("", table[None]))
        slopes, visits = (sums_by(self.study.cell, part, len(table)) for part in rows)
        return Gradient(value, slopes, visits, square)


class FoldedSample:
    """A sample of the log in folds, with features for the study of each summed column."""

    def __init__(
        self, studies: Sequence[Study], folds: Folds, *, for_tables: bool, whole: bool = False
    ) -> None:
        """Only sums by cell, which serve tables alone, can take in the `whole` of a large log."""
        self._studies, first = studies, studies[0]
        self._designs, lean = zip(*run(together(map(_features, studies))), strict=True)
        rows = max(FEWEST_SAMPLED_ROWS, int(ROWS_PER_ROOT * first.rows**0.5))
        self._summed: Sequence[dict[int, Summed]] = ()
        if for_tables and all(map(_fits_cells, studies, self._designs)):
            share = 1.0 if whole or 2 * rows > first.rows else rows / first.rows
            summing = map(partial(_summed, folds, share), studies, self._designs)
            self._summed, self.can_grow = run(together(summing)), share < 1
            self.folds = list(self._summed[0])
        else:
            self.sample, self.can_grow = run(first.sample(rows, learning=True)), False
            self._fold = folds.of(self.sample.shard.unit_hash)
            self.folds = np.unique(self._fold).tolist()
        self._selections = [each.selection() for each in self._designs]
        if not first.is_wide:
            by_fold = zip(*(self.of([fold]) for fold in self.folds), strict=True)
            self._selections = list(map(_sufficient, by_fold, lean))

    def of(self, folds: Sequence[int]) -> list[Summed] | list[Sampled]:
        """Gives the episodes of these folds, once for each study."""
        if self._summed:
            sums = (reduce(add, map(summed.__getitem__, folds)) for summed in self._summed)
            return [replace(a, selection=b) for a, b in zip(sums, self._selections, strict=True)]
        shard = self.sample.shard.take(np.flatnonzero(np.isin(self._fold, folds)))
        samples = (Sample(study, shard) for study in self._studies)
        designs = (replace(d, cells=1) if d.cells > MOST_ROW_CELLS else d for d in self._designs)
        return list(map(Sampled, samples, designs, self._selections))


def _given(chances: Floats) -> Target:
    return Target("", column=lambda shard: chances)


def _with_levels(solution: Solution) -> SimpleNamespace:
    """Gives the gradient's kernels one target's functions, and the level c by step and cell."""
    fit, seen = solution.functions, solution.aims[0].observation
    by_cell = fit.controls.reshape(len(fit.controls), -1, 4)[..., :2]
    total, mass = np.add.reduceat(by_cell, np.flatnonzero(np.diff(seen, prepend=-1)), axis=1).T
    levels = (total + ratio_or(total.sum(0), mass.sum(0), 0.0)) / (mass + 1)
    return SimpleNamespace(**vars(fit), levels=np.ascontiguousarray(levels.T[:, seen]))


def _gradient(solution: Solution, slopes: Floats, visits: Floats) -> Gradient:
    return Gradient(float(solution.value[0]), slopes, visits, float(solution.weight_square.mean()))


def _features(study: Study) -> Task[tuple[Design, Selection]]:
    """Gives beliefs and the rewards to come, with the selection that leaves those rewards out."""
    if study.steps > 1 and (beliefs := (yield from unless_refused(Beliefs().design(study, False)))):
        design = (yield from Returns.of(study)).added_to(beliefs)
        return design, design.selection(beliefs.future.width)
    design = yield from Observed().design(study, False)
    return design, design.selection()


def _sufficient(folds: Sequence[Summed | Sampled], lean: Selection) -> Selection:
    """Keeps the rewards to come as features only if they shift the logging policy's gradient.

    With them that gradient is exact, even for a delayed effect that beliefs miss. But they carry
    every later reward's noise, and far from the logging policy they can make values explode.
    """
    if lean.future.all():
        return lean
    vocabulary, counts = folds[0].study.vocabulary, run(tally.counts(folds[0].study.whole)).sum(0)
    seen, taken = vocabulary.cell_observation, vocabulary.cell_action
    rows = sums_by(seen, counts)[seen]
    table = ratio_or(counts, rows, 0.0)

    def advantages(fold: Summed | Sampled) -> Floats:
        slopes = fold.by_cell(table).slopes
        return ratio_or(slopes - sums_by(seen, slopes * table)[seen], rows, 0.0)

    exact = np.array(list(map(advantages, folds)))
    shifts = exact - [advantages(replace(fold, selection=lean)) for fold in folds]
    # A shift that all observations share stands out of the noise sooner.
    shared = [ratio_or(sums_by(taken, row * counts), sums_by(taken, counts), 0) for row in shifts]
    for shift in shifts, np.array(shared)[:, taken]:
        square, noise = shift.mean(0) ** 2 @ counts, shift.var(0) @ counts / (len(folds) - 1)
        if square > max(CLEAR_SHIFT * noise, noise + LARGE_SHIFT * exact.mean(0) ** 2 @ counts):
            return folds[0].selection
    return lean


def _fits_cells(study: Study, design: Design) -> bool:
    plain = design.cells == study.vocabulary.cells and not design.controls.width
    small = plain and design.is_dense_or_by_cell
    return small and kept_bytes(study, design, [], _BY_CELL) <= MOST_SHARED_BYTES


def _summed(folds: Folds, share: float, study: Study, design: Design) -> Task[dict[int, Summed]]:
    table = yield from tally.logging_table(study)
    if share < 1:
        study = yield from study.share_of_episodes(share, FEWEST_SAMPLED_ALIVE)
    sums = yield from study.sum_blocks(_fold_sums, design, folds, study.vocabulary.cell_observation)
    make = partial(Summed, study, design, design.selection(), table)
    return {fold: make(*pair) for fold, pair in enumerate(sums) if pair}


def _fold_sums(
    views: Sequence[View], design: Design, folds: Folds, observation: Indices
) -> tuple[tuple[Floats, Floats] | None, ...]:
    def of_fold(view: View, fold: int) -> tuple[Floats, Floats] | None:
        members = np.flatnonzero(folds.of(view.shard.unit_hash) == fold)
        if not len(members):
            return None
        taken = [View(view.shard.take(members), view.scope)]
        tallies = [tally.summed(taken, each, observation, 0)[0] for each in (LOGGING_POLICY, None)]
        return add_sums(taken, design, _BY_CELL, [], [], None), np.array(tallies)

    return merged(tuple(of_fold(view, fold) for fold in range(folds.count)) for view in views)
