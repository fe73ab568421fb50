"""A pass evaluates finite classes of functions, which are given by coefficients or by models."""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from fdvf_fast._native import loss
from fdvf_fast.arrays import Codes, Floats, Singles
from fdvf_fast.engine.study import Study, View
from fdvf_fast.engine.tasks import Task
from fdvf_fast.errors import InputError
from fdvf_fast.logs.dataset import Target
from fdvf_fast.model.pomdp import POMDP
from fdvf_fast.model.tables import CellCodes, at, cell_codes
from fdvf_fast.store.shard import Shard
from fdvf_fast.theory.functions import sweep_beliefs, sweep_futures
from fdvf_fast.theory.problem import SAMPLES, Problem
from fdvf_fast.theory.setting import Setting

SAMPLES_PER_EPISODE = 2
MOST_SAMPLES = 2_000_000
MOST_WEIGHTED_STEPS = 3
PROPENSITY_TOLERANCE = 1e-3


class FeatureMatrix(NamedTuple):
    """The features X of some rows are held as blocks of columns, and never written out.

    A block is a matrix, or codes with their number, which stand for an indicator of each code.
    Rows past a block's end are zero.
    """

    blocks: list[tuple[Codes, int] | Singles]
    rows: int

    @staticmethod
    def constant(rows: int) -> "FeatureMatrix":
        return FeatureMatrix([(np.zeros(rows, np.uint8), 1)], rows)

    @property
    def widths(self) -> list[int]:
        return [block[1] if isinstance(block, tuple) else block.shape[1] for block in self.blocks]

    def cross(self, other: "FeatureMatrix", weights: Floats | None) -> Floats:
        """Gives Xᵀ·diag(weights)·other."""
        return loss.cross(self.blocks, other.blocks, min(self.rows, other.rows), weights)


class FunctionColumns(NamedTuple):
    """Each function at one step is a column of `matrix` times `numbers`, or of `numbers` alone."""

    matrix: FeatureMatrix | None
    numbers: Floats

    def evaluated(self) -> Floats:
        if self.matrix is None:
            return self.numbers
        return loss.times(*self.matrix, np.ascontiguousarray(self.numbers))


@dataclass(frozen=True)
class CoefficientClasses:
    """Value functions and weights are given by coefficients [features, candidates] for each step.

    `matrices` gives the features of the history and of the future at each of a shard's steps. Both
    begin with a block of indicators that covers every row.
    """

    matrices: Callable[[View], list[tuple[FeatureMatrix, ...]]]
    values: Sequence[Floats]
    weights: Sequence[Floats]
    numbers_per_row: int = 0
    span = 0

    def on(self, view: View) -> tuple[list[FunctionColumns], Iterable[FunctionColumns]]:
        """Gives the value functions and the weights at each of the shard's steps."""
        histories, futures = zip(*self.matrices(view), strict=True)
        values = list(map(FunctionColumns, futures, self.values))
        return values, map(FunctionColumns, histories, self.weights)

    def narrowed(self, value: int, weights: list[int]) -> "CoefficientClasses":
        """Keeps one value function and a few weights."""
        values = [by_step[:, [value]] for by_step in self.values]
        return replace(self, values=values, weights=[w[:, weights] for w in self.weights])


class _Member(NamedTuple):
    """A model has V = p(f)·`value` (Eq. 7) and w = b(τ)·`weight` (Eq. 11), each [steps, states]."""

    setting: Setting
    codes: CellCodes
    value: Floats
    weight: Floats
    uncovered: Floats


@dataclass(frozen=True)
class ModelClasses:
    """The classes of candidate models have the same methods as `CoefficientClasses`.

    With a `span`, each model offers its beliefs, padded to that width, in place of its weight.
    Their span holds every residual 𝔅ᴴV under the model.

    Where a reward depends on the hidden state, the last few futures are too short to give an FDVF.
    From `weighted_from` on, every candidate therefore uses V = μ(r + γV′), which always is one.
    """

    values: Sequence[_Member]
    weights: Sequence[_Member]
    weighted_from: int
    span: int = 0

    @property
    def numbers_per_row(self) -> int:
        return len(self.values) + 1

    def on(self, view: View) -> tuple[list[FunctionColumns], Iterator[FunctionColumns]]:
        shard, scope = view
        values = np.empty((len(self.values), shard.starts[-1]))
        for by_row, member in zip(values, self.values, strict=True):
            for futures in sweep_futures(member.setting, shard, member.codes, metric=scope.metric):
                by_row[shard.rows(futures.step)] = futures.posteriors @ member.value[futures.step]
        first = self.values[0]
        for step in reversed(range(self.weighted_from, shard.steps)):
            rows, outcome = shard.rows(step), shard.rewards[scope.metric][shard.rows(step)].copy()
            outcome[: shard.alive(step + 1)] += scope.discount * values[0, shard.rows(step + 1)]
            chance = at(first.setting.target, step)[first.codes][shard.cell[rows]]
            values[:, rows] = chance / shard.propensity(rows) * outcome
        by_step = (values[:, shard.rows(step)].T for step in range(shard.steps))
        return [FunctionColumns(None, numbers) for numbers in by_step], self._weights(shard)

    def _weights(self, shard: Shard) -> Iterator[FunctionColumns]:
        sweeps = [sweep_beliefs(member.setting, shard, member.codes) for member in self.weights]
        for step, beliefs in enumerate(zip(*sweeps, strict=True)):
            if self.span:
                columns = [np.pad(b, ((0, 0), (0, self.span - b.shape[1]))) for b in beliefs]
            else:
                columns = [b @ m.weight[step] for b, m in zip(beliefs, self.weights, strict=True)]
            # The kernels take them in single precision, and their squares must agree with that.
            yield FunctionColumns(None, np.column_stack(columns).astype(np.float32).astype(float))

    def spanning(self) -> "ModelClasses":
        return replace(self, span=max(member.setting.tables.states for member in self.weights))

    def narrowed(self, value: int, weights: list[int]) -> "ModelClasses":
        chosen = [self.weights[index] for index in weights]
        return ModelClasses([self.values[value]], chosen, self.weighted_from)


FiniteClasses = CoefficientClasses | ModelClasses


def model_classes(models: Mapping[str, POMDP], study: Study, target: Target) -> Task[FiniteClasses]:
    if target.table is None:
        raise InputError(
            f"Candidate models need the probabilities of {target.name!r} as a table of the "
            "observation, since a model has no other columns."
        )
    if study.steps < study.longest:
        raise InputError(
            f"Candidate models need whole futures, and few episodes pass {study.steps:,} "
            f"steps. Pass horizon={study.steps} or less."
        )
    behavior = yield from study.shared(_propensity_table, lambda: _propensity_table(study))
    members = []
    for name, model in models.items():
        try:
            members.append(_member(study, model, behavior, target.table))
        except InputError as error:
            raise InputError(f"Candidate {name!r}: {error}") from error
    covered = 1 + min(int(np.flatnonzero(m.uncovered == 0).max(initial=0)) for m in members)
    return ModelClasses(members, members, max(covered, study.steps - MOST_WEIGHTED_STEPS))


def sample_count(study: Study) -> int:
    """Gives the episodes to simulate for a model whose paths are too many to list."""
    return min(max(SAMPLES, SAMPLES_PER_EPISODE * study.episodes), MOST_SAMPLES)


def _member(study: Study, model: POMDP, behavior: Floats, target: Floats) -> _Member:
    codes = cell_codes(study.vocabulary, *model._tables.codebooks)
    if len(np.unique(codes[0])) < len(np.unique(study.vocabulary.cell_observation)):
        raise InputError("a model has a choice at every step, so available= does not apply")
    behavior, target = (_completed(model, codes, p[: study.steps]) for p in (behavior, target))
    steps, discount, samples, seed = study.steps, study.discount, sample_count(study), study.seed
    problem = Problem(model, behavior, target, steps, discount=discount, samples=samples, seed=seed)
    value, weight = problem.fdvf("weighted", nearest=True), problem.weights(nearest=True)
    return _Member(value._setting, codes, value.coefficients, weight.coefficients, value.uncovered)


def _completed(model: POMDP, codes: CellCodes, by_cell: Floats) -> Floats:
    """Gives a policy [steps, O, A], in which unlogged actions share what the logged ones leave."""
    table = np.full((len(by_cell), model.n_observations, model.n_actions), np.nan)
    table[:, codes[0], codes[1]] = by_cell
    unknown = np.isnan(table)
    left = np.maximum(1 - np.nansum(table, axis=2, keepdims=True), 0)
    table = np.where(unknown, left / np.maximum(unknown.sum(2, keepdims=True), 1), table)
    totals = table.sum(2, keepdims=True)
    if np.abs(totals - 1).max() > 0.02:
        step, observation, _ = np.unravel_index(np.abs(totals - 1).argmax(), totals.shape)
        raise InputError(
            f"the probabilities of the model's actions for observation {observation} add up to "
            f"{totals[step, observation, 0]:.3g} in the log, not 1"
        )
    return table / totals


def _propensity_table(study: Study) -> Task[Floats]:
    """Gives the propensities [1 or steps, cells], with NaN for a cell that a step lacks."""
    ranges = np.array((yield from study.sum(_propensity_range, study.vocabulary.cells)))
    least, most = ranges[:, 0].min(0), ranges[:, 1].max(0)
    if (most.max(0) <= least.min(0) * (1 + PROPENSITY_TOLERANCE)).all():
        return most.max(0, keepdims=True)
    for step, cell in np.argwhere(most > least * (1 + PROPENSITY_TOLERANCE))[:1]:
        raise InputError(
            "Candidate models need a logging policy that reads only the observation, but at step "
            f"{step} one observation and action has propensities from {least[step, cell]:.3g} to "
            f"{most[step, cell]:.3g}. Use WeightedMinimax(Beliefs(model)) instead."
        )
    return np.where(most > 0, most, np.nan)


def _propensity_range(view: View, cells: int) -> list[tuple[Floats, Floats]]:
    shard, shape = view.shard, (view.scope.steps, cells)
    least, most = np.full(shape, np.inf), np.zeros(shape)
    rows = slice(shard.starts[-1])
    places = shard.places()[0], shard.cell[rows]
    np.minimum.at(least, places, shard.propensity(rows))
    np.maximum.at(most, places, shard.propensity(rows))
    return [(least, most)]
