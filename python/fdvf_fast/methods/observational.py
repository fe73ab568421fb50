"""What `auto` does where the log was no clean experiment: it adjusts for all that was logged.

It starts from the quietest variant of the sequential regression that the log allows, and moves to
one that assumes less as far as the two disagree, or if that one is hardly noisier.
"""

from dataclasses import dataclass, replace
from functools import cache

import numpy as np

from fdvf_fast.behavior.inferred import SAMPLE_ROWS, history_of
from fdvf_fast.checks.review import review
from fdvf_fast.engine import tally
from fdvf_fast.engine.covariance import JointCovariance
from fdvf_fast.engine.study import Study
from fdvf_fast.engine.tasks import Task, both
from fdvf_fast.methods.adjusted import SHARED_ROWS, VARIANTS, Adjusted, Variant
from fdvf_fast.methods.fit import Fit, Method, PendingFit
from fdvf_fast.methods.second_explanation import second_gains

AGREEING, DISAGREEING = 2.0, 4.0
"""Between these gaps, in standard errors, the weight passes to the variant that assumes less."""
HARDLY_NOISIER = 1.15
BIAS_RATIO = 1.25
"""A variant whose weights do not multiply may be off by this factor."""
SAMPLE_BIAS = 0.25
"""Models fitted to a sample may leave this share of that sample's noise, however large the log."""
TREE_BIAS = 0.5
"""Trees that remove a bias of z standard errors leave one whose square is about this times z."""
FITTED_ROWS = 40
"""A regression's own residuals understate its variance by about so many of its rows."""
FEWEST_EFFECTIVE = 100
"""Weights are multiplied only if they leave so many effective episodes."""
_USE = {True: "Used.", False: "Only a check on the others."}


def needs_adjusting(study: Study) -> Task[bool]:
    """Tells whether propensities or ratios were estimated, or drop-out follows what was logged."""
    if _is_modelled(study):
        return True
    # Only pooling can see past the log's last step.
    if study.runs_past_log:
        return False
    return bool(study.dataset.estimated or (yield from review(study)).dropout)


def _is_modelled(study: Study) -> bool:
    inferred = study.dataset.plan.infers and study.dataset.estimated
    return bool(inferred) or any(target.changes for target in study.targets)


@dataclass(frozen=True)
class Observational(Method):
    @property
    def label(self) -> str:
        return "auto"

    def plan(self, study: Study, compared: bool) -> Task[PendingFit]:
        study.require_whole_horizon()
        (history, _), aims = yield from both(history_of(study), tally.aims(study, study.targets))
        is_final = study.dataset.is_outcome(study.scope.metric)
        # An outcome at the end may hang on any step, and not just on recent ones.
        first = -1 if study.steps == 1 else 1 + history.past_matters * (1 + is_final)
        variants = VARIANTS[first:]
        adjusted, second = yield from both(Adjusted.of(study, (), variants), second_gains(study))
        beyond = max(study.whole.rows / SAMPLE_ROWS - 1, 0)
        # This is the variance that the influences do not show, as a share of theirs.
        unseen = SAMPLE_BIAS**2 * beyond + TREE_BIAS * history.removed * (1 + beyond)
        unseen *= _is_modelled(study)
        unseen += FITTED_ROWS / min(study.rows, study.episodes + SHARED_ROWS)

        @cache
        def gain(joint: JointCovariance, lane: int) -> Fit:
            growth = (study.steps - 1) * np.log(max(tally.ratio_square(study, aims[lane]), 1))
            room = np.log(max(study.step_counts.effective[0] / FEWEST_EFFECTIVE, 1))
            # With few episodes for their length, slopes on a sum over all steps are biased.
            is_ample = study.episodes >= max(FEWEST_EFFECTIVE, study.steps)
            gains = {
                variant: adjusted.value(joint, lane, place) - adjusted.value(joint, -1, place)
                for place, variant in enumerate(variants)
                if not place
                or (growth <= room if variant.multiplies else is_ample or variant.decay != 1)
            }
            fit = _blended(joint, gains, adjusted.value(joint, -1, -1))
            fit = replace(fit, bias=float(np.hypot(fit.bias, unseen**0.5 * fit.noise(joint))))
            return fit if second is None else second.held(fit, joint, lane)

        def finish(joint: JointCovariance) -> list[Fit]:
            logged = adjusted.value(joint, -1, -1)
            values = [gain(joint, lane) + logged for lane in range(len(study.targets))]
            return values + [logged] * compared

        return PendingFit([adjusted.influence], finish, compared, gain)


def _blended(joint: JointCovariance, gains: dict[Variant, Fit], logged: Fit) -> Fit:
    fits, shares = list(gains.values()), np.eye(len(gains))[0]
    blend = fits[0]
    for place, fit in enumerate(fits[1:], 1):
        gap = fit - blend
        score = abs(gap.value) / max(gap.noise(joint), 1e-300)
        share = float(np.interp(score, (AGREEING, DISAGREEING), (0, 1)))
        # To be rid of the ratio is worth any noise that leaves the interval as narrow.
        spared = (BIAS_RATIO - 1) / 2 * abs(blend.value) * (fit is gains.get(VARIANTS[-1]))
        share = max(share, fit.noise(joint) <= max(HARDLY_NOISIER * blend.noise(joint), spared))
        shares *= 1 - share
        shares[place], blend = share, blend * (1 - share) + fit * share
    unbiased = shares @ [variant.multiplies for variant in gains]
    ladder = [
        {"rung": variant.name, "weight": float(share), "verdict": _USE[bool(share)]}
        | {"value": fit.value + logged.value, "stderr": (fit + logged).noise(joint)}
        for (variant, fit), share in zip(gains.items(), shares, strict=True)
    ]
    details = {"ladder": ladder, "leading_rung": ladder[shares.argmax()]["rung"]}
    # A share between two variants says that it is not known which is right.
    doubt = float(np.sqrt(shares @ [(fit.value - blend.value) ** 2 for fit in fits]))
    return replace(blend, bias=doubt, ratio=float(BIAS_RATIO ** (1 - unbiased)), details=details)
