"""Combining a ladder of estimates, each noisier and less biased than the one before.

Each rung is checked against the next. It keeps its weight while the gap between them could be
noise, and the interval allows for as much bias as that check could have missed.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from itertools import pairwise
from typing import Any

import numpy as np

from fdvf_fast.arrays import Floats
from fdvf_fast.logs.dataset import Target
from fdvf_fast.methods.fit import Fit, Influence, spread_of
from fdvf_fast.store.shard import Shard
from fdvf_fast.store.store import Scratch
from fdvf_fast.study import Study

# The gap, in paired standard errors, at which a rung keeps half its weight.
TRUSTED_GAP = 3.0
DOUBTED_GAP = 1.5
SHARPNESS = 6
# The bias allowed for in a trusted rung: a share of the check's standard error, up to a multiple
# of its own.
MISSED_BY_CHECK = 0.6
MISSED_IF_TRUSTED = 1.1
# The share of a real gap by which the noisier rung is taken to be biased as well.
GAP_LEFT = 0.3
NOT_A_STATE = "the observation is not a state"
EXPLODED = "its weights exploded"

Refit = Callable[[Sequence[Target]], list[Fit]]


@dataclass(frozen=True)
class Rung:
    name: str
    fit: Fit
    doubt: str = ""
    """Evidence from outside the ladder that the rung is biased."""
    fault: str = ""
    """Why the rung cannot be used at all."""
    unbiased: bool = False
    refit: Refit | None = None
    """The same estimator, for other targets."""


@dataclass(frozen=True)
class Blend:
    weights: Floats
    bias: float


class Ladder:
    def __init__(self, study: Study, rungs: Sequence[Rung]) -> None:
        self.study, self.rungs = study, list(rungs)
        influences = [rung.fit.influence for rung in rungs if rung.fit.influence is not None]
        self.spread = spread_of(study.store, study.episodes, influences)
        self.values = np.array([rung.fit.value for rung in rungs])
        self.gaps = np.full(len(rungs), np.nan)
        """Each rung's z-score against what the rungs above it give."""

    def stderr(self, weights: Floats) -> float:
        used = weights != 0
        variance = weights[used] @ self.spread.covariance[np.ix_(used, used)] @ weights[used]
        return float(np.sqrt(max(variance, 0.0)))

    def value(self, weights: Floats) -> float:
        return float(weights[weights != 0] @ self.values[weights != 0])

    def descend(self) -> Blend:
        """From the top usable rung down."""
        usable, single = self._usable(), np.eye(len(self.rungs))
        blend = Blend(single[usable[-1]], 0.0)
        for index, following in reversed(list(pairwise(usable))):
            blend = self._step_down(index, following, blend)
        return blend

    def _usable(self) -> list[int]:
        foot, noise = self.rungs[0], self.spread.stderr
        usable = [index for index, rung in enumerate(self.rungs) if not rung.fault]
        if not foot.doubt or usable not in ([], [0]):
            return usable or [0]
        # A shaky check is better than none, unless it is noisier than a single episode. Exploded
        # weights are worth the risk only against a hidden state.
        stand_ins = [
            index
            for index, rung in enumerate(self.rungs[1:], 1)
            if noise[index] <= noise[0] * np.sqrt(self.study.episodes)
            and (foot.doubt == NOT_A_STATE or rung.fault != EXPLODED)
        ]
        # With few effective episodes, an unbiased rung's standard error is far too small.
        stand_ins.sort(key=lambda index: (self.rungs[index].unbiased, noise[index]))
        return usable + stand_ins[:1] or [0]

    def gap(self, own: Floats, other: Floats) -> tuple[float, float]:
        """With its paired standard error."""
        least = max(1e-12 * abs(self.value(own)), 1e-300)
        return self.value(own - other), max(self.stderr(own - other), least)

    def _step_down(self, index: int, following: int, above: Blend) -> Blend:
        own, next_up = np.eye(len(self.rungs))[[index, following]]
        rung, noise = self.rungs[index], self.stderr(own)
        gap, check = self.gap(own, above.weights)
        self.gaps[index] = gap / check
        if rung.doubt == NOT_A_STATE:
            # Agreeing with a noisy rung cannot clear one that a sharper rung refutes.
            self.gaps[index] = max(gap / check, np.divide(*self.gap(own, next_up)), key=abs)
        if not noise < self.stderr(above.weights):
            return above
        halfway = DOUBTED_GAP if rung.doubt else TRUSTED_GAP
        kept = 1 / (1 + min(abs(self.gaps[index]) / halfway, 1e6) ** SHARPNESS)
        # A doubted rung is known only as well as the check knows it.
        own_bias = max(check, above.bias)
        if not rung.doubt:
            own_bias = min(MISSED_BY_CHECK * check, MISSED_IF_TRUSTED * noise)
        shown = np.sqrt(max(gap**2 - check**2, 0.0))
        squared = kept * own_bias**2 + (1 - kept) * above.bias**2 + kept * (1 - kept) * gap**2
        if self._shares_assumptions(index, above):
            squared += (1 - kept) * (GAP_LEFT * shown) ** 2
        return Blend(kept * own + (1 - kept) * above.weights, float(np.sqrt(squared)))

    def _shares_assumptions(self, index: int, above: Blend) -> bool:
        """The first rung fails wherever a state is hidden, which says nothing of the others."""
        return index > 0 and not self.rungs[int(above.weights.argmax())].unbiased

    def fit(self, blend: Blend) -> Fit:
        """The blend, with the readings and warnings of the rung that has most of its weight."""
        leader = self.rungs[int(blend.weights.argmax())]
        parts = [
            (rung.fit.influence, float(weight))
            for rung, weight in zip(self.rungs, blend.weights, strict=True)
            if weight and rung.fit.influence is not None
        ]
        key = self.study.new_key()
        self.study.store.run(_mix, parts, key)
        details = {"ladder": self._table(blend), "leading_rung": leader.name}
        return replace(
            leader.fit,
            value=self.value(blend.weights),
            influence=Influence(key),
            bias=blend.bias,
            details={**leader.fit.details, **details, "bias_allowance": blend.bias},
        )

    def _table(self, blend: Blend) -> list[dict[str, Any]]:
        columns = self.rungs, self.values, self.spread.stderr, blend.weights, self.gaps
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


def _verdict(rung: Rung, weight: float, gap: float) -> str:
    if rung.fault:
        return f"{'Used for want of better, though' if weight else 'Set aside:'} {rung.fault}."
    role = "Used" if weight >= 0.5 else "Partly used" if weight >= 0.05 else "Not used"
    if np.isnan(gap):
        reason = "no usable rung assumes less, so it checks the others"
    else:
        reason = f"it is {abs(gap):.1f} standard errors from the less biased rungs"
    return f"{role}: {reason}{', and ' + rung.doubt if rung.doubt else ''}."


def _mix(shard: Shard, scratch: Scratch, parts: list[tuple[Influence, float]], key: str) -> None:
    mixed = scratch.create(key, (shard.episodes, 1))[:, 0]
    for (source, lane), weight in parts:
        mixed += weight * scratch.read(source)[:, lane]
