"""Combining a ladder of estimates, each noisier and less biased than the one before.

Each rung is checked against those above it. It keeps its weight while the gap could be noise, and
the interval allows for as much bias as that check could have missed.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import pairwise
from typing import Any

import numpy as np

from fdvf_fast.arrays import Floats
from fdvf_fast.engine.covariance import JointCovariance
from fdvf_fast.methods.auto import rules
from fdvf_fast.methods.auto.rung import Doubt, Fault, Rung


@dataclass(frozen=True)
class Blend:
    weights: Floats
    bias: float


class Ladder:
    def __init__(
        self, joint: JointCovariance, rungs: Sequence[Rung], style: rules.Style = rules.MODELS
    ) -> None:
        self.rungs, self._units, self._style = list(rungs), joint.units, style
        self.contrasts = np.array([rung.contrast for rung in rungs])
        self.values = np.array([rung.fit.value for rung in rungs])
        self._covariance = joint.covariance_of(self.contrasts)
        self.stderrs = np.sqrt(np.maximum(self._covariance.diagonal(), 0))
        self.single = np.eye(len(rungs))
        self.gaps = np.full(len(rungs), np.nan)
        """Each rung's z-score against what the rungs above it give."""

    def stderr(self, weights: Floats) -> float:
        used = weights != 0
        variance = weights[used] @ self._covariance[used][:, used] @ weights[used]
        return float(np.sqrt(np.maximum(variance, 0.0)))

    def value(self, weights: Floats) -> float:
        return float(weights[weights != 0] @ self.values[weights != 0])

    def gap(self, own: Floats, other: Floats) -> tuple[float, float]:
        """With its paired standard error."""
        least = max(1e-12 * abs(self.value(own)), 1e-300)
        return self.value(own - other), max(self.stderr(own - other), least)

    def descend(self) -> Blend:
        """From the top usable rung down."""
        usable = self._usable()
        blend = Blend(self.single[usable[-1]], self.rungs[usable[-1]].fit.bias)
        for index, following in reversed(list(pairwise(usable))):
            blend = self._step_down(index, following, blend)
        return blend

    def _usable(self) -> list[int]:
        foot, noise = self.rungs[0], self.stderrs
        usable = [index for index, rung in enumerate(self.rungs) if not rung.fault]
        if not foot.doubt or usable not in ([], [0]):
            return usable or [0]
        # A shaky check is better than none, unless it is noisier than a single episode. Exploded
        # weights are worth the risk only against a hidden state.
        stand_ins = [
            index
            for index, rung in enumerate(self.rungs[1:], 1)
            if noise[index] <= noise[0] * np.sqrt(self._units)
            and (foot.doubt is Doubt.NOT_A_STATE or rung.fault is not Fault.EXPLODED)
        ]
        # With few effective episodes, an unbiased rung's standard error is far too small.
        stand_ins.sort(key=lambda index: (self.rungs[index].unbiased, noise[index]))
        return usable + stand_ins[:1] or [0]

    def _step_down(self, index: int, following: int, above: Blend) -> Blend:
        own, rung, noise = self.single[index], self.rungs[index], self.stderrs[index]
        gap, check = self.gap(own, above.weights)
        self.gaps[index] = gap / check
        if rung.doubt is Doubt.NOT_A_STATE:
            # Agreeing with a noisy rung cannot clear one that a sharper rung refutes.
            self.gaps[index] = max(
                gap / check, np.divide(*self.gap(own, self.single[following])), key=abs
            )
        if not noise < self.stderr(above.weights):
            return above
        style = self._style
        kept = share_kept(
            self.gaps[index],
            rules.DOUBTED_GAP if rung.doubt else style.trusted_gap,
            style.sharpness,
        )
        if not self.rungs[following].unbiased:
            kept *= rung.most_kept
        # A doubted rung is known only as well as the check knows it.
        own_bias = max(check, above.bias)
        if not rung.doubt:
            own_bias = min(style.missed_by_check * check, style.missed_at_most * noise)
        squared = kept * own_bias**2 + (1 - kept) * above.bias**2 + kept * (1 - kept) * gap**2
        # The first rung fails wherever a state is hidden, which says nothing of the others.
        if index > 0 and not self.rungs[int(above.weights.argmax())].unbiased:
            squared += (1 - kept) * style.gap_left**2 * max(gap**2 - check**2, 0.0)
        return Blend(kept * own + (1 - kept) * above.weights, float(np.sqrt(squared)))

    def table(self, blend: Blend) -> list[dict[str, Any]]:
        columns = self.rungs, self.values, self.stderrs, blend.weights, self.gaps
        return [
            {
                "rung": rung.name,
                "value": float(value),
                "stderr": float(stderr),
                "weight": float(weight),
                "verdict": _verdict(rung, weight, gap),
            }
            for rung, value, stderr, weight, gap in zip(*columns, strict=True)
        ]


def described(table: list[dict[str, Any]]) -> dict[str, Any]:
    """The details of a result, from its ladder's table."""
    leader = max(table, key=lambda row: row["weight"])
    choice = (
        f"{leader['weight']:.0%} of the answer comes from {leader['rung']}. {leader['verdict']}"
    )
    return {"ladder": table, "leading_rung": leader["rung"], "choice": choice}


def share_kept(score: float, halfway: float, sharpness: int) -> float:
    return float(1 / (1 + min(abs(score) / halfway, 1e6) ** sharpness))


def _verdict(rung: Rung, weight: float, gap: float) -> str:
    if rung.fault:
        return (
            f"{'Used for want of better, though' if weight else 'Set aside:'} {rung.fault.value}."
        )
    role = "Used" if weight >= 0.5 else "Partly used" if weight >= 0.05 else "Not used"
    reason = f"it is {abs(gap):.1f} standard errors from the less biased estimates"
    if np.isnan(gap):
        reason = "no usable estimate assumes less, so it checks the others"
    return f"{role}: {reason}{', and ' + rung.doubt.value if rung.doubt else ''}."
