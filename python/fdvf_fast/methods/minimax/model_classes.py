"""The finite classes that candidate models give: each model's FDVF, and its weights or beliefs."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np

from fdvf_fast.arrays import Floats
from fdvf_fast.engine.study import Study, View
from fdvf_fast.engine.tasks import Task
from fdvf_fast.errors import InputError
from fdvf_fast.logs.dataset import Target
from fdvf_fast.methods.minimax.classes import FiniteClasses, Values, Weights
from fdvf_fast.methods.minimax.matrix import FeatureMatrix
from fdvf_fast.model.pomdp import POMDP
from fdvf_fast.model.tables import at
from fdvf_fast.store.shard import Shard
from fdvf_fast.theory.logged.reading import cell_codes
from fdvf_fast.theory.logged.sweeps import CellCodes, sweep_beliefs, sweep_futures
from fdvf_fast.theory.problem import SAMPLES, Problem
from fdvf_fast.theory.setting import Setting

SAMPLES_PER_EPISODE = 2
MOST_SAMPLES = 2_000_000
MOST_WEIGHTED_STEPS = 3
PROPENSITY_TOLERANCE = 1e-3


@dataclass(frozen=True)
class _Member:
    """V = p(f)·`value` (Eq. 7) and w = b(τ)·`weight` (Eq. 11), each [steps, states]."""

    setting: Setting
    codes: CellCodes
    value: Floats
    weight: Floats


@dataclass(frozen=True)
class ModelClasses(FiniteClasses):
    """With `spans`, a model offers all of span b(τ), which holds every residual 𝔅ᴴV under it.

    Where a reward depends on the hidden state, the last few futures are too short to give an FDVF.
    From `weighted_from` on, every candidate therefore uses V = μ(r + γV′), which always is one.
    """

    values: Sequence[_Member]
    weights: Sequence[_Member]
    spans: bool
    weighted_from: int

    @staticmethod
    def of(
        study: Study, models: Mapping[str, POMDP], target: Target, spans: bool
    ) -> Task[FiniteClasses]:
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
        behavior = yield from study.shared("propensity table", lambda: _propensity_table(study))
        members, covered = [], study.steps
        for name, model in models.items():
            try:
                member, uncovered = _member(study, model, behavior, target.table)
            except InputError as error:
                raise InputError(f"Candidate {name!r}: {error}") from error
            members.append(member)
            covered = min(covered, int(np.flatnonzero(uncovered == 0).max(initial=0)) + 1)
        return ModelClasses(
            members, members, spans, max(covered, study.steps - MOST_WEIGHTED_STEPS)
        )

    @property
    def numbers_per_row(self) -> int:
        return len(self.values) + 1

    def on(self, view: View) -> tuple[list[Values], Iterator[Weights]]:
        shard, scope = view
        values = np.empty((len(self.values), shard.starts[-1]))
        for own, member in zip(values, self.values, strict=True):
            for futures in sweep_futures(member.setting, shard, member.codes, metric=scope.metric):
                own[shard.rows(futures.step)] = futures.posteriors @ member.value[futures.step]
        first = self.values[0]
        for step in reversed(range(self.weighted_from, shard.steps)):
            rows, outcome = shard.rows(step), shard.rewards[scope.metric][shard.rows(step)].copy()
            outcome[: shard.alive(step + 1)] += scope.discount * values[0, shard.rows(step + 1)]
            chance = at(first.setting.target, step)[first.codes][shard.cell[rows]]
            values[:, rows] = chance / shard.propensity(rows) * outcome
        by_step = [Values(None, values[:, shard.rows(step)].T) for step in range(shard.steps)]
        return by_step, self._weights(shard)

    def _weights(self, shard: Shard) -> Iterator[Weights]:
        sweeps = [sweep_beliefs(member.setting, shard, member.codes) for member in self.weights]
        for step, beliefs in enumerate(zip(*sweeps, strict=True)):
            if self.spans:
                yield Weights([FeatureMatrix.of(belief) for belief in beliefs], None)
            else:
                pairs = zip(beliefs, self.weights, strict=True)
                weights = np.column_stack([belief @ own.weight[step] for belief, own in pairs])
                yield Weights([FeatureMatrix.of(weights)], np.eye(len(beliefs)))

    def narrowed(self, value: int, weights: Sequence[int]) -> "ModelClasses":
        chosen = [self.weights[index] for index in weights]
        return replace(self, values=[self.values[value]], weights=chosen, spans=False)


def sample_count(study: Study) -> int:
    """For a model's second moments where its paths are too many to list."""
    return min(max(SAMPLES, SAMPLES_PER_EPISODE * study.episodes), MOST_SAMPLES)


def _member(study: Study, model: POMDP, behavior: Floats, target: Floats) -> tuple[_Member, Floats]:
    codes = cell_codes(model, study.dataset)
    if len(np.unique(codes[0])) < len(np.unique(study.vocabulary.cell_observation)):
        raise InputError("a model has a choice at every step, so available= does not apply")
    problem = Problem(
        model,
        _completed(model, codes, behavior),
        _completed(model, codes, target[: study.steps]),
        study.steps,
        discount=study.discount,
        samples=sample_count(study),
        seed=study.seed,
    )
    value, weight = problem.fdvf("weighted", nearest=True), problem.weights(nearest=True)
    return _Member(value._setting, codes, value.coefficients, weight.coefficients), value.uncovered


def _completed(model: POMDP, codes: CellCodes, by_cell: Floats) -> Floats:
    """A policy [steps, O, A]. What the logged cells leave over is spread over the other actions."""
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
    """[1 or steps, cells]; NaN for a cell that a step lacks."""
    ranges = np.array((yield from study.sum(_propensity_range, study.vocabulary.cells)))
    least, most = ranges[:, 0].min(0), ranges[:, 1].max(0)
    if (most.max(0) <= least.min(0) * (1 + PROPENSITY_TOLERANCE)).all():
        return most.max(0, keepdims=True)
    if (most > least * (1 + PROPENSITY_TOLERANCE)).any():
        step, cell = np.argwhere(most > least * (1 + PROPENSITY_TOLERANCE))[0]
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
