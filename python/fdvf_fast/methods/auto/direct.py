"""`auto`'s second ladder, of direct estimates of the gain, and how it is weighed against the first.

The direct ones need no model of the state, and are sharp on small logs. But they extrapolate from
the logging policy, so their bias grows with the gain. Where that is large, the models take over.
"""

from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from fdvf_fast.checks.general import FEWEST_DEGREES_OF_FREEDOM
from fdvf_fast.engine import tally
from fdvf_fast.engine.covariance import JointCovariance
from fdvf_fast.engine.gains import Gains, GainTerm
from fdvf_fast.engine.study import Study
from fdvf_fast.engine.tasks import Task, both
from fdvf_fast.features.advantages import Advantages
from fdvf_fast.methods.auto import rules
from fdvf_fast.methods.auto.ladder import Ladder, described, share_kept
from fdvf_fast.methods.auto.rung import Rung
from fdvf_fast.methods.fit import Fit

NAME = "the direct estimate of the gain"


@dataclass(frozen=True)
class Direct:
    gains: Gains
    leverage: list[float]
    """For each target: its gain if its tilt had caused all of a trend of 1 a step."""

    @staticmethod
    def of(study: Study) -> "Task[Direct]":
        advantages, aims = yield from both(Advantages.of(study), tally.aims(study, study.targets))
        unit = advantages.traces.scale / (1 - advantages.fitted_share)
        gains = Gains.of(study, study.targets, advantages, unit, (yield from tally.rewards(study)))
        step = np.arange(study.steps)
        area = float(study.discount**step * study.reach @ step)
        return Direct(gains, [area * np.sqrt(tally.tilt_square(study, aim)) for aim in aims])

    def gain(self, joint: JointCovariance, lane: int, base: int | None = None) -> Fit:
        """Over another target, or else over the logging policy."""
        lanes = [lane] if base is None else [lane, base]
        terms = self.gains.contrasts(joint, lane) - (
            0 if base is None else self.gains.contrasts(joint, base)
        )
        second = joint.mean_of(terms[GainTerm.SECOND_ORDER])
        contrasts = [terms[GainTerm.WHOLE], terms[GainTerm.WHOLE] + terms[GainTerm.SECOND_ORDER]]
        if not any(self._builds_up(joint, own) for own in lanes):
            contrasts = [*terms[: GainTerm.WHOLE], *contrasts]
        rungs = [Rung(NAME, Fit(joint.mean_of(contrast), contrast)) for contrast in contrasts]
        rungs[-1] = Rung(NAME, replace(rungs[-1].fit, bias=rules.THIRD_ORDER * abs(second)))
        ladder = Ladder(joint, rungs, rules.DIRECT)
        blend = ladder.descend()
        value, noise = ladder.value(blend.weights), ladder.stderr(blend.weights)
        stderr = float(np.hypot(noise, blend.bias))
        weak = rules.PLANNING_MARGIN * noise, rules.PLANNING_MARGIN * stderr
        distance = max(self.gains.distance(joint, own) for own in lanes)
        share = max(rules.LEAST_BIAS_SHARE, rules.BIAS_PER_DISTANCE * distance)
        bias = float(np.hypot(blend.bias, share * max(abs(value) - rules.SURE_GAIN * stderr, 0)))
        return Fit(
            value,
            blend.weights @ ladder.contrasts,
            bias=bias,
            needs_memoryless_logging=False,
            needs_memoryless_target=False,
            weak=weak,
        )

    def _builds_up(self, joint: JointCovariance, lane: int) -> bool:
        """Whether the rewards drift enough to hide an effect that lasts, which windows would
        miss."""
        trend, noise = (
            self.gains.trend(joint),
            joint.stderr(self.gains.contrasts(joint, lane)[GainTerm.WHOLE]),
        )
        return abs(trend.gap) > max(
            rules.TREND_LIMIT * trend.stderr, noise / max(self.leverage[lane], 1e-300)
        )


class Combined(NamedTuple):
    fit: Fit
    direct: float = 0.0
    """The direct estimate's share. The models' ladder has what these two leave."""
    top: float = 0.0


def combined(
    joint: JointCovariance, modelled: Fit, direct: Fit, top: Rung | None, *, of_gain: bool
) -> Combined:
    """`top` is the models' rung of importance weights."""
    assert modelled.contrast is not None and direct.contrast is not None
    freedom = joint.freedom_of(direct.contrast, gaps=True)
    if not (
        np.isfinite(direct.stderr(joint))
        and freedom >= min(FEWEST_DEGREES_OF_FREEDOM, joint.units - 1)
    ):
        return Combined(modelled)
    gap, check = modelled.value - direct.value, joint.stderr(modelled.contrast - direct.contrast)
    conflict = float(np.sqrt(np.fmax(gap**2 - (rules.CONFLICT * check) ** 2, 0)))
    direct = replace(direct, bias=float(np.hypot(direct.bias, conflict / 2)))
    if any(finding.unreliable for finding in modelled.findings):
        return _centred(joint, direct, [modelled, top.fit if top else modelled])
    if modelled.pooled:
        modelled = replace(
            modelled, bias=float(np.hypot(modelled.bias, rules.POOLED_CONFLICT * conflict))
        )
    halfway = rules.MODELS_AHEAD if of_gain and modelled.probe is not None else 1.0
    own = modelled.stderr(joint)
    share = 1 - share_kept(own / max(direct.stderr(joint), 1e-300), halfway, rules.CHOICE_SHARPNESS)
    if share < rules.LEAST_SHARE:
        share = 0.0
    fit = replace(
        direct if share > 0.5 else modelled,
        value=share * direct.value + (1 - share) * modelled.value,
        contrast=share * np.asarray(direct.contrast) + (1 - share) * np.asarray(modelled.contrast),
        bias=share * direct.bias + (1 - share) * modelled.bias,
        weak=None if direct.weak is None or own < halfway * direct.weak[1] else direct.weak,
    )
    return Combined(fit, share)


def _centred(joint: JointCovariance, direct: Fit, shaky: list[Fit]) -> Combined:
    """Estimates that failed their checks give no interval. Where they are far sharper than the
    direct one, they still give a better centre for its interval."""
    fits, stderr = [direct, *shaky], direct.stderr(joint)
    errors = np.array([stderr, *(rules.UNDERSTATED * fit.stderr(joint) for fit in shaky)])
    shares = np.nan_to_num((errors / max(stderr, 1e-300)).clip(1e-30) ** -rules.CENTRE_SHARPNESS)
    shares *= shares >= rules.LEAST_SHARE * shares.sum()
    shares /= shares.sum()
    if not stderr or shares[0] == 1:
        return Combined(direct, 1.0)
    used = [(share, fit) for share, fit in zip(shares, fits, strict=True) if share]
    value = float(sum(share * fit.value for share, fit in used))
    contrast = np.sum([share * np.asarray(fit.contrast) for share, fit in used], axis=0)
    bias = np.sqrt(
        max(max(stderr, abs(value - direct.value)) ** 2 - joint.stderr(contrast) ** 2, 0)
    )
    fit = replace(direct, value=value, contrast=contrast, bias=float(bias))
    return Combined(fit, shares[0], 0.0 if shaky[0] is shaky[1] else shares[2])


def with_direct(joint: JointCovariance, modelled: Fit, direct: Fit, top: Rung | None) -> Fit:
    """For a value, whose diagnostics show both."""
    fit, share, weighted = combined(joint, modelled, direct, top, of_gain=False)
    role = "Used" if share >= 0.5 else "Partly used" if share >= 0.05 else "Not used"
    row = {
        "rung": NAME,
        "value": direct.value,
        "stderr": direct.stderr(joint),
        "weight": share,
        "verdict": f"{role}: it needs no model, but extrapolates from the logging policy.",
    }
    rest = 1 - share - weighted
    ladder = [own | {"weight": rest * own["weight"]} for own in modelled.details["ladder"]]
    ladder[-1]["weight"] += weighted
    if weighted >= 0.05:
        ladder[-1]["verdict"] = "Used for the value, with the direct estimate's error."
    details = {**modelled.details, "bias_allowance": fit.bias} | described([*ladder, row])
    if share > 0.5:
        details = {
            name: own for name, own in details.items() if name not in ("horizon", "pooled_rows")
        }
    return replace(fit, steps=modelled.steps, details=details)
