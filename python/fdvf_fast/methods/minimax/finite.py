"""Choosing from a finite class, and how far the winner's value can be trusted.

The estimate is Ê[V(f₁)], and its bias is Σₕ γʰ E[wδₕ] for an effective weight w (Zhang & Jiang
2024, Lemma 1). The interval allows for that sum as the log shows it, and for its noise.
"""

from dataclasses import dataclass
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
from fdvf_fast.methods.minimax.candidates import Candidates, Models
from fdvf_fast.methods.minimax.loss_table import LossTable, Plan
from fdvf_fast.methods.minimax.model_classes import sample_count

FIT_TEST_LIMIT = 4.0
# Steps with fewer episodes have skewed means, and are left out of the test of fit.
FEWEST_TESTED_EPISODES = 30


@dataclass(frozen=True)
class _Audit:
    """The winner's residuals against a few weights. Arrays have an entry for each weight."""

    correction: Floats
    """Σₕ γʰ Ê[wδₕ]"""
    correction_error: Floats
    step_errors: Floats
    """[steps, weights]: the standard error of each Ê[wδₕ]."""
    misfit: float
    """How far the residuals are from a mean of 0, as a normal score."""

    @staticmethod
    def of(
        study: Study, joint: JointCovariance, influence: Influence, size: float, slack: float
    ) -> "_Audit":
        """`size` is that of the value and the rewards, and `slack` the variance that V's own error
        adds, as a share of the log's."""
        episodes, (correction, error) = study.step_counts.effective[0], joint.tests[influence]
        means, squares = joint.readings[influence] / study.mass[0]
        # Residuals that are only rounding must not look significant.
        rounding = 1e-6 * size
        errors = np.sqrt(np.maximum(squares - means**2, 0) / episodes)
        scores = ratio_or(means**2, (1 + slack) * errors**2 + rounding**2, 0.0)
        tested = (study.alive >= FEWEST_TESTED_EPISODES)[:, None] & (
            errors + np.abs(means) > rounding
        )
        chance = chdtrc(np.maximum(tested.sum(0), 1), (scores * tested).sum(0))
        overall = ratio_or(correction**2, (1 + slack) * error**2 + rounding**2, 0.0)
        misfit = max(-ndtri(max(chance.min(), 1e-300)), np.sqrt(overall.max()))
        return _Audit(correction, error, errors, float(misfit))


def finite(
    study: Study,
    candidates: Candidates,
    target: Target,
    weighted: bool,
    centre: bool,
    groups: int,
) -> Task[PendingFit]:
    study.require_whole_horizon()
    if groups > study.episodes / 2 and groups > 1:
        raise InputError(
            f"median_of_means={groups} needs at least {2 * groups} episodes, and the log has "
            f"{study.episodes}."
        )
    yield from early(tally.aims(study, [target]), tally.rewards(study))
    classes = yield from candidates._classes(study, target, weighted)
    shape = len(candidates.names), len(candidates.weight_names)
    table = yield from LossTable.of(study, Plan(classes, target, groups), shape, weighted, centre)
    by_weight = table.losses.sum(2)
    if not np.isfinite(by_weight).all():
        value, weight = np.argwhere(~np.isfinite(by_weight))[0]
        raise InputError(
            f"The loss of candidate {candidates.names[value]!r} against the weight "
            f"{candidates.weight_names[weight]!r} overflows. Scale them down, or remove them."
        )
    losses, worst = by_weight.max(1), by_weight.argmax(1)
    order = np.argsort(losses, kind="stable")
    winner, models = int(order[0]), isinstance(candidates, Models)
    value = float(table.first_values[winner])

    # A model vouches for its own weight. Of given weights, any could be the effective one.
    narrowed = classes.narrowed(winner, [winner if models else worst[winner], worst[winner]])
    slack = study.episodes / sample_count(study) if models else 0.0
    kernel = partial(_audit, Plan(narrowed, target), table.levels[:, winner], value)
    influence = Influence(kernel, np.array([value]), tests=2)
    rewards = yield from tally.rewards(study)
    ranking = pl.DataFrame(
        {
            "candidate": candidates.names,
            "value": table.first_values,
            "loss": losses,
            "worst_weight": np.array(candidates.weight_names)[worst],
        }
    )
    details = {
        "winner": candidates.names[winner],
        "margin": float(losses[order[1]] - losses[winner]) if len(order) > 1 else np.inf,
        "ranking": ranking[order],
        "loss": float(losses[winner]),
        "loss_table": table.losses,
    }

    def finish(joint: JointCovariance) -> list[Fit]:
        audit = _Audit.of(study, joint, influence, abs(value) + np.abs(rewards.mean).max(), slack)
        bias = (
            float(np.hypot(audit.correction[0], audit.correction_error[0]))
            if models or weighted
            else 0
        )
        if not models:
            noise = audit.step_errors[:, 1].sum() if weighted else 2 * audit.correction_error[1]
            rivals = table.first_values[losses <= losses[winner] + noise]
            bias = max(bias, float(np.abs(rivals - value).max()))
        findings = [Kind.ASSUMES_CLASSES()] * (not models)
        if audit.misfit > FIT_TEST_LIMIT:
            findings = [Kind.NO_CANDIDATE_FITS(winner=details["winner"], score=audit.misfit)]
        steps = {"loss": table.losses[winner, worst[winner]]}
        readings = details | {"fit_test_z": audit.misfit}
        return [
            Fit(
                value,
                joint.contrast(influence, 0),
                findings,
                bias,
                steps,
                readings,
            )
        ]

    return PendingFit([influence], finish)


def _audit(
    plan: Plan, levels: Floats, value: float, view: View, members: tuple[int, int]
) -> Columns:
    """Each episode's influence and its Σₕ γʰwδₕ; and Σwδ and Σ(wδ)² [steps, weights]."""
    discount, sums = view.scope.discount, np.zeros((2, len(levels), 2))
    columns = np.zeros((3, members[1] - members[0]))
    for batch in plan.batches(view, np.arange(*members)):
        values, all_weights = plan.classes.on(batch.view)
        now, own = values[0].evaluated()[:, 0], batch.episodes - members[0]
        columns[0, own] = value + batch.rows(0, weighted=False).weighted(now - value)
        for step, weights in enumerate(all_weights):
            rows = batch.rows(step, weighted=False)
            following = (
                values[step + 1].evaluated()[:, 0] if step + 1 < len(values) else np.zeros(0)
            )
            outcome = rows.reward - levels[step]
            outcome[: len(following)] += discount * following
            residual = rows.weighted(rows.ratio * outcome + levels[step] - now)
            assert weights.coefficients is not None
            terms = weights.matrices[0].times(weights.coefficients).T * residual
            columns[1:, own[: len(residual)]] += discount**step * terms
            weight = batch.view.shard.weight
            weighted = terms if weight is None else terms * weight[: len(residual)]
            sums[:, step] += weighted.sum(1), np.einsum("ij,ij->i", weighted, terms)
            now = following
    return Columns(columns[:1], columns[1:], sums)
