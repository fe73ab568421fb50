"""The candidate with the least loss wins, and its residuals say how far its value can be trusted.

The estimate is Ê[V(f₁)], and its bias is Σₕ γʰ E[wδₕ] for an effective weight w (Zhang & Jiang
2024, Lemma 1). The interval allows for that sum as the log shows it, and for its noise.
"""

from functools import partial

import numpy as np
import polars as pl
from scipy.special import chdtrc, ndtri

from fdvf_fast.arrays import Floats, ratio_or
from fdvf_fast.engine import tally
from fdvf_fast.engine.covariance import Columns, Influence, JointCovariance
from fdvf_fast.engine.study import Study, View
from fdvf_fast.engine.tasks import Task, early
from fdvf_fast.errors import InputError
from fdvf_fast.findings import Kind
from fdvf_fast.logs.dataset import Target
from fdvf_fast.methods.fit import Fit, PendingFit
from fdvf_fast.methods.minimax.candidates import Candidates
from fdvf_fast.methods.minimax.loss_table import LossTable, step_rows
from fdvf_fast.methods.minimax.model_classes import FiniteClasses, ModelClasses, sample_count

FIT_TEST_LIMIT = 4.0
# Steps with fewer episodes have skewed means, and are left out of the test of fit.
FEWEST_TESTED_EPISODES = 30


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
