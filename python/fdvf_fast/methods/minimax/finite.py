"""One pass finds each candidate's loss against each weight, and the one with the least loss wins.

The estimate is Ê[V(f₁)], and its bias is Σₕ γʰ E[wδₕ] for an effective weight w (Zhang & Jiang
2024, Lemma 1). The interval allows for that sum as the log shows it, and for its noise.
Episodes that were cut off have no whole future, so the others stand in for them: each is weighted
by the inverse of its chance of being logged to its end.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import partial
from typing import Any, NamedTuple

import numpy as np
import polars as pl
from scipy.special import chdtrc, ndtri

from fdvf_fast._native import engine, loss
from fdvf_fast.arrays import Floats, Integers, ratio_or
from fdvf_fast.engine import tally
from fdvf_fast.engine.covariance import Columns, Influence, JointCovariance
from fdvf_fast.engine.study import Study, View
from fdvf_fast.engine.tasks import Task, early
from fdvf_fast.errors import InputError
from fdvf_fast.findings import Kind
from fdvf_fast.logs.dataset import Target
from fdvf_fast.methods.fit import Fit, PendingFit
from fdvf_fast.methods.minimax.candidates import Candidates
from fdvf_fast.methods.minimax.classes import (
    FeatureMatrix,
    FiniteClasses,
    FunctionColumns,
    ModelClasses,
    sample_count,
)
from fdvf_fast.methods.minimax.equations import Basis

BATCH_NUMBERS = 1 << 23
# Tables of ψ against φ pay off when there are this many rows for each of their entries.
ROWS_PER_ENTRY = 1.0
FIT_TEST_LIMIT = 4.0
# Steps with fewer episodes have skewed means, and are left out of the test of fit.
FEWEST_TESTED_EPISODES = 30


class StepRows(NamedTuple):
    """The rows of one step of a batch come with the functions that are evaluated on them."""

    episodes: Integers  # their places in the shard
    ratio: Floats
    reward: Floats
    stand_in: Floats  # how many episodes each stands for, since others were cut off
    weight: Floats  # the sample weight
    now: FunctionColumns
    following: FunctionColumns
    history: FunctionColumns


def step_rows(
    view: View, classes: FiniteClasses, target: Target, chosen: Integers
) -> Iterator[tuple[int, StepRows]]:
    """Goes through the chosen episodes of a shard in batches, and through each batch by step."""
    shard, scope = view
    inflation = np.append(1.0, scope.inflation).cumprod()
    size = BATCH_NUMBERS // max(classes.numbers_per_row * min(shard.steps, scope.steps), 1) + 1
    for first in range(0, len(chosen), size):
        episodes = chosen[first : first + size]
        whole = len(episodes) == shard.episodes and scope.cut is None
        batch = shard if whole else shard.take(episodes)
        stand_in = inflation[np.minimum(shard.lengths(episodes), scope.steps) - 1]
        if inflation[-1] != 1 and batch.censored is not None:
            stand_in *= ~batch.censored
        weight = np.ones(len(episodes)) if batch.weight is None else batch.weight
        reward, ratio = engine.rows(View(batch, scope), target.on(batch))[:2]
        values, histories = classes.on(View(batch, scope))
        values.append(FunctionColumns(None, np.zeros((0, values[0].numbers.shape[1]))))
        for step, history in enumerate(histories):
            rows, alive = batch.rows(step), slice(batch.alive(step))
            columns = episodes[alive], ratio[rows], reward[rows], stand_in[alive], weight[alive]
            yield step, StepRows(*columns, values[step], values[step + 1], history)


@dataclass(frozen=True)
class LossTable:
    """A loss is |Ê[wδ]| if `weighted`, and otherwise Ê[δξ − ξ²/2].

    Episodes fall into `groups` by their hash, and the first Ê is the median over those groups.
    """

    classes: FiniteClasses
    target: Target
    shape: tuple[int, int]  # the numbers of value functions and of weights
    weighted: bool
    groups: int

    def computed(self, study: Study, centre: bool) -> Task[tuple[Floats, Floats, Floats]]:
        """Gives the losses [values, weights, steps], Ê[V(f₁)], and the ȳ [steps, values] in δ."""
        sums, masses, episodes, totals, grams = yield from study.sum(self._sums)
        levels = ratio_or(sums[:, 0], masses[:, None], 0.0) * centre
        centred = totals[..., :-1] - totals[..., -1:] * levels[:, None]
        means = centred[episodes > 0] / episodes[episodes > 0, None, None, None]
        if self.weighted:
            losses = np.abs(np.median(means, axis=0))
        else:
            grams /= episodes[0]
            means = means.reshape(*grams.shape[:3], -1)
            losses = means[:, :, 0] - grams[:, :, 0, :1] / 2
            # The best ξ in a span gives mᵀG⁺m/2. At the first step, ξ spans the constants.
            for place in np.ndindex(len(grams) if self.classes.span else 1, self.shape[1]):
                whitener = Basis.of(grams[place][0], grams[place]).whitener
                losses[place] = np.sum((whitener @ means[place]) ** 2, axis=0) / 2
        return losses.T.copy(), sums[0, 1] / episodes.sum(), levels

    def _sums(self, view: View) -> tuple[Floats, ...]:
        """Sums [μy, V], μ, the episodes, w·[δ, μ − 1] and wwᵀ over one shard."""
        (values, weights), steps, span = self.shape, view.scope.steps, self.classes.span or 1
        sums, masses = np.zeros((steps, 2, values)), np.zeros(steps)
        totals = np.zeros((self.groups, steps, weights * span, values + 1))
        episodes, grams = np.zeros(self.groups), np.zeros((steps, weights, span, span))
        for group in range(self.groups):
            chosen = np.flatnonzero(view.shard.episode_hash % np.uint64(self.groups) == group)
            for step, rows in step_rows(view, self.classes, self.target, chosen):
                weight = rows.weight * rows.stand_in
                by_weight, by_value = _residual_sums(rows, weight, view.scope.discount)
                totals[group, step] += by_weight
                sums[step] += by_value
                masses[step] += (weight * rows.ratio).sum()
                episodes[group] += 0 if step else weight.sum()
                if self.classes.span:
                    spans = rows.history.numbers.T.reshape(weights, span, -1)
                    grams[step] += spans * weight @ spans.swapaxes(1, 2)
                elif not self.weighted:
                    grams[step, :, 0, 0] += weight @ rows.history.evaluated() ** 2
        return sums, masses, episodes, totals, grams


def _residual_sums(rows: StepRows, weight: Floats, discount: float) -> tuple[Floats, Floats]:
    """Gives Σw·[δ, μ − 1] and [Σμy, ΣV] for every candidate, by the cheaper of two routes."""
    now, following, (features, numbers) = rows.now, rows.following, rows.history
    history = features or FeatureMatrix([np.ascontiguousarray(numbers, np.float32)], len(weight))
    ratio, candidates = weight * rows.ratio, now.numbers.shape[1]
    if now.matrix and ROWS_PER_ENTRY * sum(history.widths) * len(now.numbers) <= len(weight):
        # As c + γNθ′ − Aθ, a row costs the same however many candidates there are.
        values = history.cross(now.matrix, weight) @ now.numbers
        backups = loss.totals(history.blocks, ratio * rows.reward) + np.zeros_like(values)
        if following.matrix:
            backups += discount * (history.cross(following.matrix, ratio) @ following.numbers)
        # The history's first block of indicators adds up to 1 in every row.
        sums = np.array([backups, values])[:, : history.widths[0]].sum(1)
        residuals = backups - values
    else:
        panels = -(-candidates // loss.PANEL)
        sides = _in_panels(now, panels), _in_panels(following, panels)
        columns = rows.ratio, rows.reward, weight, discount
        found = loss.residual_sums(columns, *sides, history.blocks, panels)
        residuals, sums = (np.hstack(list(by_panel))[:, :candidates] for by_panel in found)
    totals = np.hstack([residuals, loss.totals(history.blocks, ratio - weight)])
    return numbers.T @ totals if features else totals, sums


def _in_panels(functions: FunctionColumns, count: int) -> tuple[Any, Floats]:
    """Lays out functions as the kernel takes them, in panels of `loss.PANEL` columns."""
    matrix, numbers = functions
    panels = np.zeros((len(numbers), count, loss.PANEL))
    panels.reshape(len(numbers), count * loss.PANEL)[:, : numbers.shape[1]] = numbers
    if matrix is None:
        return None, panels
    return matrix.blocks, np.ascontiguousarray(panels.transpose(1, 0, 2))


def finite(
    study: Study, candidates: Candidates, target: Target, weighted: bool, centre: bool, groups: int
) -> Task[PendingFit]:
    study.require_whole_horizon()
    if groups > study.episodes / 2 and groups > 1:
        raise InputError(
            f"median_of_means={groups} needs at least {2 * groups} episodes, and the log has "
            f"{study.episodes}."
        )
    yield from early(tally.aims(study, [target]), tally.rewards(study))
    classes = yield from candidates._classes(study, target)
    if isinstance(classes, ModelClasses) and not weighted:
        classes = classes.spanning()
    names, weight_names = candidates.names, candidates.weight_names
    request = LossTable(classes, target, (len(names), len(weight_names)), weighted, groups)
    table, values, levels = yield from request.computed(study, centre)
    by_weight = table.sum(2)
    for candidate, weight in np.argwhere(~np.isfinite(by_weight))[:1]:
        raise InputError(
            f"The loss of candidate {names[candidate]!r} against the weight "
            f"{weight_names[weight]!r} overflows. Scale them down, or remove them."
        )
    losses, worst = by_weight.max(1), by_weight.argmax(1)
    order = np.argsort(losses, kind="stable")
    winner, models = int(order[0]), isinstance(classes, ModelClasses)
    value = float(values[winner])

    # A model vouches for its weight. Of given weights, any could be the effective one.
    narrowed = classes.narrowed(winner, [winner if models else worst[winner], worst[winner]])
    kernel = partial(_influence, narrowed, target, levels[:, winner], value)
    influence = Influence(kernel, np.array([value]), tests=2)
    rewards = yield from tally.rewards(study)
    # Residuals that are only rounding must not look significant.
    rounding = 1e-6 * (abs(value) + np.abs(rewards.mean).max())
    # A model's V is itself simulated, which adds to the variance of its residuals.
    inflation = 1 + study.episodes / sample_count(study) * models
    ranking = pl.DataFrame({"candidate": names, "value": values, "loss": losses})
    details = {
        "winner": names[winner],
        "margin": float(losses[order[1]] - losses[winner]) if len(order) > 1 else np.inf,
        "ranking": ranking.with_columns(worst_weight=pl.Series(weight_names)[worst])[order],
        "loss": float(losses[winner]),
        "loss_table": table,
    }

    def finish(joint: JointCovariance) -> list[Fit]:
        # For each of the two weights, these are Σₕ γʰ Ê[wδₕ] and each step's Ê[wδₕ].
        total, error = joint.tests[influence]
        means, squares = joint.readings[influence] / study.mass[0]
        errors = np.sqrt(np.maximum(squares - means**2, 0) / study.step_counts.effective[0])
        scores = ratio_or(means**2, inflation * errors**2 + rounding**2, 0.0)
        tested = errors + np.abs(means) > rounding
        tested[study.alive < FEWEST_TESTED_EPISODES] = False
        chance = chdtrc(np.maximum(tested.sum(0), 1), (scores * tested).sum(0))
        overall = ratio_or(total**2, inflation * error**2 + rounding**2, 0.0)
        misfit = float(max(-ndtri(max(chance.min(), 1e-300)), np.sqrt(overall.max())))

        bias = float(np.hypot(total[0], error[0])) if models or weighted else 0
        if not models:
            noise = errors[:, 1].sum() if weighted else 2 * error[1]
            bias = max(bias, float(np.abs(values[losses <= losses[winner] + noise] - value).max()))
        findings = [Kind.ASSUMES_CLASSES()] * (not models)
        if misfit > FIT_TEST_LIMIT:
            findings = [Kind.NO_CANDIDATE_FITS(winner=names[winner], score=misfit)]
        steps, readings = {"loss": table[winner, worst[winner]]}, details | {"fit_test_z": misfit}
        return [Fit(value, joint.contrast(influence, 0), findings, bias, steps, readings)]

    return PendingFit([influence], finish)


def _influence(
    classes: FiniteClasses,
    target: Target,
    levels: Floats,
    value: float,
    view: View,
    members: tuple[int, int],
) -> Columns:
    """Gives each episode's influence and its Σₕ γʰwδₕ, and Σwδ and Σ(wδ)² [steps, weights]."""
    discount, sums = view.scope.discount, np.zeros((2, len(levels), 2))
    columns = np.zeros((3, members[1] - members[0]))
    for step, rows in step_rows(view, classes, target, np.arange(*members)):
        now, following = rows.now.evaluated()[:, 0], rows.following.evaluated()[:, 0]
        places, outcome = rows.episodes - members[0], rows.reward - levels[step]
        if step == 0:
            columns[0, places] = value + rows.stand_in * (now - value)
        outcome[: len(following)] += discount * following
        residual = rows.stand_in * (rows.ratio * outcome + levels[step] - now)
        terms = rows.history.evaluated().T * residual
        columns[1:, places] += discount**step * terms
        sums[:, step] += terms @ rows.weight, terms**2 @ rows.weight
    return Columns(columns[:1], columns[1:], sums)
