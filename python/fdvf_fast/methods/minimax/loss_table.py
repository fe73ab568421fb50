"""The loss of every value function against every weight at every step, in one pass.

Episodes that were cut off have no whole future, so the others stand in for them: each is weighted
by the inverse of its chance of being logged to its end.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np

from fdvf_fast._native import engine
from fdvf_fast.arrays import Floats, Integers, ratio_or
from fdvf_fast.engine.study import Study, View
from fdvf_fast.engine.tasks import Task
from fdvf_fast.logs.dataset import Target
from fdvf_fast.methods.minimax.classes import FiniteClasses, Values, Weights
from fdvf_fast.methods.minimax.equations import Space
from fdvf_fast.methods.minimax.residual_sums import Rows, residual_sums

BATCH_NUMBERS = 1 << 23


@dataclass(frozen=True)
class Batch:
    """Some of a shard's episodes, as a shard of their own."""

    view: View
    episodes: Integers
    inflation: Floats | None
    """For each episode: how many it stands for, since others were cut off."""
    reward: Floats
    ratio: Floats

    def rows(self, step: int, *, weighted: bool = True) -> Rows:
        shard, weight = self.view.shard, self.inflation
        if weighted and shard.weight is not None:
            weight = shard.weight if weight is None else shard.weight * weight
        own, weight = shard.rows(step), None if weight is None else weight[: shard.alive(step)]
        return Rows(self.ratio[own], self.reward[own], weight, self.view.scope.discount)


@dataclass(frozen=True)
class Plan:
    """What a pass over finite classes needs. Episodes fall into `groups` by their hash."""

    classes: FiniteClasses
    target: Target
    groups: int = 1

    def batches(self, view: View, chosen: Integers) -> Iterator[Batch]:
        shard, scope = view
        inflation = np.append(1.0, scope.inflation).cumprod()
        size = (
            BATCH_NUMBERS // max(self.classes.numbers_per_row * min(shard.steps, scope.steps), 1)
            + 1
        )
        for first in range(0, len(chosen), size):
            episodes, weight = chosen[first : first + size], None
            part = (
                shard
                if len(episodes) == shard.episodes and scope.cut is None
                else shard.take(episodes)
            )
            if inflation[-1] != 1:
                weight = inflation[np.minimum(shard.lengths(episodes), scope.steps) - 1]
                weight *= 1 if part.censored is None else ~part.censored
            own = View(part, scope)
            yield Batch(own, episodes, weight, *engine.rows(own, self.target.on(part))[:2])


@dataclass(frozen=True)
class LossTable:
    losses: Floats
    """[values, weights, steps]: |Ê[wδ]|, or Ê[δξ − ξ²/2]."""
    first_values: Floats
    """[values]: Ê[V(f₁)]."""
    levels: Floats
    """[steps, values]: the ȳ that δ is centred on, or zeros."""

    @staticmethod
    def of(
        study: Study, plan: Plan, shape: tuple[int, int], weighted: bool, centre: bool
    ) -> "Task[LossTable]":
        """`shape` counts the value functions and the weights."""
        losses = np.zeros((*shape, study.steps))
        sums, masses, episodes, by_step = yield from study.sum(_sum_table, plan, shape[0], weighted)
        levels = ratio_or(sums[:, 0], masses[:, None], 0.0) * centre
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
        return LossTable(losses, sums[0, 1] / episodes.sum(), levels)


def _best_in_spans(means: Floats, grams: Floats) -> Floats:
    """mᵀG⁺m/2 for each span. All are padded to one width."""
    parts = zip(np.split(means, len(grams)), grams, strict=True)
    return np.column_stack(
        [
            np.sum(Space.of(gram[0], gram).whitener.whiten(part) ** 2, axis=0) / 2
            if gram.any()
            else 0 * part[0]
            for part, gram in parts
        ]
    )


def _sum_table(
    view: View, plan: Plan, candidates: int, weighted: bool
) -> tuple[Floats, Floats, Floats, tuple[Any, ...]]:
    """Per step [Σμy, ΣV] and Σμ; each group's episodes; and per step, each group's Σw·[δ, μ − 1]
    with Σw². A step that the shard lacks has zeros for the last two."""
    steps, shard = view.scope.steps, view.shard
    sums, masses, episodes = (
        np.zeros((steps, 2, candidates)),
        np.zeros(steps),
        np.zeros(plan.groups),
    )
    by_step: list[list[Any]] = [[0.0, 0.0] for _ in range(steps)]
    for group in range(plan.groups):
        for batch in plan.batches(
            view, np.flatnonzero(shard.episode_hash % np.uint64(plan.groups) == group)
        ):
            episodes[group] += batch.rows(0).weighted(np.ones(len(batch.episodes))).sum()
            values, all_weights = plan.classes.on(batch.view)
            values.append(Values(None, np.zeros((0, candidates))))
            for step, weights in enumerate(all_weights):
                rows = batch.rows(step)
                parts, own_sums = residual_sums(rows, values[step], values[step + 1], weights)
                totals = _by_weight(weights, parts)
                if np.ndim(by_step[step][0]) == 0:
                    by_step[step][0] = np.zeros((plan.groups, *totals.shape))
                by_step[step][0][group] += totals
                if not weighted:
                    by_step[step][1] += _squares(weights, rows.weighted(np.ones(len(rows.ratio))))
                sums[step] += own_sums
                masses[step] += rows.weighted(rows.ratio).sum()
    return sums, masses, episodes, tuple(map(tuple, by_step))


def _by_weight(weights: Weights, parts: list[Floats]) -> Floats:
    """Sums against each matrix's features, as sums against each weight or each padded span."""
    if weights.coefficients is not None:
        return weights.coefficients.T @ parts[0]
    width = max(map(len, parts))
    return np.vstack([np.pad(part, ((0, width - len(part)), (0, 0))) for part in parts])


def _squares(weights: Weights, weight: Floats) -> Floats:
    if weights.coefficients is not None:
        return weight @ weights.matrices[0].times(weights.coefficients) ** 2
    grams = [matrix.cross(matrix, weight) for matrix in weights.matrices]
    width = max(map(len, grams))
    return np.array([np.pad(gram, (0, width - len(gram))) for gram in grams])
