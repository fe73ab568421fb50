"""The loss of every value function against every weight at every step, in one pass.

Episodes that were cut off have no whole future, so the others stand in for them: each is weighted
by the inverse of its chance of being logged to its end.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from fdvf_fast._native import moments
from fdvf_fast.arrays import Floats, Integers
from fdvf_fast.logs.dataset import Target
from fdvf_fast.methods.cells import ratio_or
from fdvf_fast.methods.identify import Whitener
from fdvf_fast.methods.lanes import Lanes, StepInputs
from fdvf_fast.methods.minimax.classes import FiniteClasses, Values, Weights
from fdvf_fast.methods.minimax.residual_sums import Rows, residual_sums
from fdvf_fast.store.shard import Shard
from fdvf_fast.store.store import Scratch
from fdvf_fast.study import Study, episode_lengths

BATCH_NUMBERS = 1 << 23


@dataclass(frozen=True)
class Batch:
    """Some of a shard's episodes, as a shard of their own."""

    shard: Shard
    episodes: Integers | slice
    weight: Floats | None

    def ratio_and_reward(self, inputs: StepInputs) -> tuple[Floats, Floats]:
        arrays = inputs.arrays(self.shard, Scratch())
        ratio = np.empty((len(arrays.reward), 1))
        moments.ratios(arrays, ratio)
        return ratio[:, 0], arrays.reward

    def weights(self, rows: int) -> Floats:
        return np.ones(rows) if self.weight is None else self.weight[:rows]


@dataclass(frozen=True)
class Plan:
    """What a pass over finite classes needs. Episodes fall into `groups` by their hash."""

    classes: FiniteClasses
    inputs: Sequence[StepInputs]
    groups: int = 1

    @staticmethod
    def of(study: Study, target: Target, classes: FiniteClasses, groups: int = 1) -> "Plan":
        lanes = Lanes(study, (target,))
        return Plan(classes, [lanes.inputs(step) for step in range(study.steps)], groups)

    def batches(self, shard: Shard, scratch: Scratch, group: int = 0) -> Iterator[Batch]:
        scope = self.inputs[0].scope
        starts, rewards = scope.starts(shard), (scope.reward(shard, scratch),) * len(shard.rewards)
        shard = replace(shard, starts=starts, rewards=rewards)
        inflation = np.array([1.0, *(inputs.inflation for inputs in self.inputs)]).cumprod()
        weight: Floats | None = None
        if inflation[-1] != 1:
            weight = inflation[episode_lengths(starts) - 1]
            weight *= 1 if shard.censored is None else ~shard.censored
        size = BATCH_NUMBERS // max(self.classes.numbers_per_row * shard.steps, 1) + 1
        if self.groups == 1 and size >= shard.episodes:
            yield Batch(shard, slice(None), weight)
            return
        chosen = np.flatnonzero(shard.episode_hash % np.uint64(self.groups) == group)
        for first in range(0, len(chosen), size):
            episodes = chosen[first : first + size]
            yield Batch(
                _take(shard, episodes), episodes, None if weight is None else weight[episodes]
            )


@dataclass(frozen=True)
class LossTable:
    losses: Floats
    """[values, weights, steps]: |Ê[wδ]|, or Ê[δξ − ξ²/2]."""
    first_values: Floats
    """[values]: Ê[V(f₁)]."""
    levels: Floats
    """[steps, values]: the ȳ that δ is centred on, or zeros."""
    ratio_sums: Floats
    """[3, steps]: Σμ, Σμ² and the number of rows."""

    @staticmethod
    def of(
        study: Study, plan: Plan, shape: tuple[int, int], weighted: bool, centre: bool
    ) -> "LossTable":
        """`shape` counts the value functions and the weights."""
        losses = np.zeros((*shape, study.steps))
        sums, ratio_sums, episodes, by_step = study.store.sum(_sum_table, plan, shape[0], weighted)
        levels = ratio_or(sums[:, 0], ratio_sums[0][:, None], 0.0) * centre
        for step, (totals, squares) in enumerate(by_step):
            if np.ndim(totals) == 0:
                continue
            # The last column holds Σψ(μ − 1).
            centred = totals[..., :-1] - totals[..., -1:] * levels[step]
            means = centred[episodes > 0] / episodes[episodes > 0, None, None]
            if weighted:
                losses[..., step] = np.abs(np.median(means, axis=0)).T
            elif squares.ndim == 1:
                losses[..., step] = means[0].T - squares / episodes[0] / 2
            else:
                losses[..., step] = _best_in_spans(means[0], squares / episodes[0])
        return LossTable(losses, sums[0, 1] / episodes.sum(), levels, ratio_sums)


def _best_in_spans(means: Floats, grams: Floats) -> Floats:
    """mᵀG⁺m/2 for each span. All are padded to one width."""
    parts = zip(np.split(means, len(grams)), grams, strict=True)
    return np.column_stack(
        [
            np.sum(Whitener.of(gram).whiten(part) ** 2, axis=0) / 2 if gram.any() else 0 * part[0]
            for part, gram in parts
        ]
    )


def _take(shard: Shard, episodes: Integers) -> Shard:
    alive = episodes.searchsorted(np.diff(shard.starts))
    alive = alive[alive > 0]
    rows = np.concatenate([shard.starts[step] + episodes[:n] for step, n in enumerate(alive)])
    return Shard(
        np.append(0, np.cumsum(alive)),
        shard.cell[rows],
        (shard.rewards[0][rows],) * len(shard.rewards),
        shard.propensity(rows),
        shard.episode_hash[episodes],
        columns={name: column[rows] for name, column in shard.columns.items()},
    )


def _sum_table(
    shard: Shard, scratch: Scratch, plan: Plan, candidates: int, weighted: bool
) -> tuple[Floats, Floats, Floats, list[list[Any]]]:
    """Per step [Σμy, ΣV] and `ratio_sums`; each group's episodes; and per step, each group's
    Σw·[δ, μ − 1] with Σw². A step that the shard lacks has zeros for the last two."""
    steps, scope = len(plan.inputs), plan.inputs[0].scope
    sums, ratio_sums = np.zeros((steps, 2, candidates)), np.zeros((3, steps))
    episodes = np.zeros(plan.groups)
    by_step: list[list[Any]] = [[0.0, 0.0] for _ in range(steps)]
    for group in range(plan.groups):
        for batch in plan.batches(shard, scratch, group):
            episodes[group] += batch.weights(batch.shard.episodes).sum()
            values, all_weights = plan.classes.on(batch.shard, scope)
            values.append(Values(None, np.zeros((0, candidates))))
            for step, weights in enumerate(all_weights):
                ratio, reward = batch.ratio_and_reward(plan.inputs[step])
                weight = None if batch.weight is None else batch.weight[: len(ratio)]
                rows = Rows(ratio, reward, weight, scope.discount)
                parts, own_sums = residual_sums(rows, values[step], values[step + 1], weights)
                totals = _by_weight(weights, parts)
                if np.ndim(by_step[step][0]) == 0:
                    by_step[step][0] = np.zeros((plan.groups, *totals.shape))
                by_step[step][0][group] += totals
                if not weighted:
                    by_step[step][1] += _squares(weights, batch.weights(len(ratio)))
                sums[step] += own_sums
                ratio_sums[:, step] += rows.ratio_sums()
    return sums, ratio_sums, episodes, by_step


def _by_weight(weights: Weights, parts: list[Floats]) -> Floats:
    """Sums against each matrix's features, as sums against each weight or each padded span."""
    if weights.coefficients is not None:
        return weights.coefficients.T @ parts[0]
    width = max(map(len, parts))
    return np.vstack([np.pad(part, ((0, width - len(part)), (0, 0))) for part in parts])


def _squares(weights: Weights, weight: Floats) -> Floats:
    if weights.coefficients is not None:
        return weight @ weights.matrices[0].times(weights.coefficients) ** 2
    grams = [matrix.square(weight) for matrix in weights.matrices]
    width = max(map(len, grams))
    return np.array([np.pad(gram, (0, width - len(gram))) for gram in grams])
