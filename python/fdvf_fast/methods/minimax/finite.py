"""Choosing from a finite class, and how far the winner's value can be trusted.

The estimate is Ê[V(f₁)], and its bias is Σₕ γʰ E[wδₕ] for an effective weight w (Zhang & Jiang
2024, Lemma 1). The interval allows for that sum as the log shows it, and for its noise.
"""

from dataclasses import dataclass

import numpy as np
import polars as pl
from scipy.special import chdtrc, ndtri

from fdvf_fast.arrays import Floats
from fdvf_fast.errors import InputError, Notice
from fdvf_fast.logs.dataset import Target
from fdvf_fast.methods.cells import ratio_or
from fdvf_fast.methods.fit import Fit, Influence, spread_of
from fdvf_fast.methods.minimax.candidates import Candidates, Models
from fdvf_fast.methods.minimax.loss_table import LossTable, Plan
from fdvf_fast.methods.minimax.model_classes import sample_count
from fdvf_fast.methods.support import ratio_notices
from fdvf_fast.store.shard import Shard
from fdvf_fast.store.store import Scratch
from fdvf_fast.study import Study

FIT_TEST_LIMIT = 4.0
# Steps with fewer episodes have skewed means, and are left out of the test of fit.
FEWEST_TESTED_EPISODES = 30


@dataclass(frozen=True)
class _Audit:
    """The winner's residuals against a few weights. Arrays have an entry for each weight."""

    influence: Influence
    correction: Floats
    """Σₕ γʰ Ê[wδₕ]"""
    correction_error: Floats
    step_errors: Floats
    """[steps, weights]: the standard error of each Ê[wδₕ]."""
    misfit: float
    """How far the residuals are from a mean of 0, as a normal score."""

    @staticmethod
    def of(study: Study, plan: Plan, levels: Floats, value: float, slack: float) -> "_Audit":
        """`slack` is the variance that V's own error adds, as a share of the log's."""
        key, work, episodes = study.new_key(), study.new_key(), study.episodes
        means, squares = study.store.sum(_audit, plan, levels, value, key, work) / episodes
        spread = spread_of(study.store, episodes, [Influence(work, 0), Influence(work, 1)])
        study.store.drop(work)
        # Residuals that are only rounding must not look significant.
        rounding = 1e-6 * (abs(value) + np.abs(study.reward_moments[0]).max())
        errors = np.sqrt(np.maximum(squares - means**2, 0) / episodes)
        scores = ratio_or(means**2, (1 + slack) * errors**2 + rounding**2, 0.0)
        tested = (study.alive >= FEWEST_TESTED_EPISODES)[:, None] & (
            errors + np.abs(means) > rounding
        )
        chance = chdtrc(np.maximum(tested.sum(0), 1), (scores * tested).sum(0))
        overall = ratio_or(spread.mean**2, (1 + slack) * spread.stderr**2 + rounding**2, 0.0)
        misfit = max(-ndtri(max(chance.min(), 1e-300)), np.sqrt(overall.max()))
        return _Audit(Influence(key), spread.mean, spread.stderr, errors, float(misfit))


def fit_finite(
    study: Study,
    candidates: Candidates,
    target: Target,
    label: str,
    weighted: bool,
    centre: bool,
    groups: int,
) -> Fit:
    if groups > study.episodes / 2 and groups > 1:
        raise InputError(
            f"median_of_means={groups} needs at least {2 * groups} episodes, and the log has "
            f"{study.episodes}."
        )
    classes = candidates._classes(study, target, weighted)
    shape = len(candidates.names), len(candidates.weight_names)
    with np.errstate(over="ignore", invalid="ignore"):
        table = LossTable.of(
            study, Plan.of(study, target, classes, groups), shape, weighted, centre
        )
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
    audit = _Audit.of(
        study, Plan.of(study, target, narrowed), table.levels[:, winner], value, slack
    )
    bias = (
        float(np.hypot(audit.correction[0], audit.correction_error[0])) if models or weighted else 0
    )
    if not models:
        noise = audit.step_errors[:, 1].sum() if weighted else 2 * audit.correction_error[1]
        rivals = table.first_values[losses <= losses[winner] + noise]
        bias = max(bias, float(np.abs(rivals - value).max()))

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
        "fit_test_z": audit.misfit,
    }
    notices = (
        *_notices(details["winner"], audit.misfit, models),
        *ratio_notices(study, *table.ratio_sums),
    )
    steps = {"loss": table.losses[winner, worst[winner]]}
    return Fit(label, value, audit.influence, notices, bias, steps, details)


def _notices(winner: object, misfit: float, models: bool) -> list[Notice]:
    if misfit > FIT_TEST_LIMIT:
        return [
            Notice(
                "no_candidate_fits",
                f"Even the best candidate, {winner!r}, has residuals that the log rules out "
                f"(z = {misfit:.1f}). The ranking stands, but its value may be far off.",
                'Add candidates, or use method="auto" for the value.',
                unreliable=True,
            )
        ]
    if models:
        return []
    return [
        Notice(
            "assumes_classes",
            "The interval assumes that one of the value functions is right, and that the weights "
            "can tell it from the others.",
            'Compare with method="auto".',
        )
    ]


def _audit(
    shard: Shard, scratch: Scratch, plan: Plan, levels: Floats, value: float, key: str, work: str
) -> Floats:
    """Leaves each episode's influence and its Σₕ γʰwδₕ. Returns Σwδ and Σ(wδ)² [steps, weights]."""
    scope, sums = plan.inputs[0].scope, np.zeros((2, len(levels), 2))
    influence = scratch.create(key, (shard.episodes, 1))
    corrections = scratch.create(work, (shard.episodes, 2))
    for batch in plan.batches(shard, scratch):
        values, all_weights = plan.classes.on(batch.shard, scope)
        now, correction = values[0].evaluated()[:, 0], np.zeros((batch.shard.episodes, 2))
        influence[batch.episodes, 0] = value + batch.weights(len(now)) * (now - value)
        for step, weights in enumerate(all_weights):
            ratio, reward = batch.ratio_and_reward(plan.inputs[step])
            following = (
                values[step + 1].evaluated()[:, 0] if step + 1 < len(values) else np.zeros(0)
            )
            outcome = reward - levels[step]
            outcome[: len(following)] += scope.discount * following
            residual = batch.weights(len(now)) * (ratio * outcome + levels[step] - now)
            assert weights.coefficients is not None
            terms = weights.matrices[0].times(weights.coefficients) * residual[:, None]
            correction[: len(terms)] += scope.discount**step * terms
            sums[:, step] += terms.sum(0), np.einsum("ij,ij->j", terms, terms)
            now = following
        corrections[batch.episodes] = correction
    return sums
