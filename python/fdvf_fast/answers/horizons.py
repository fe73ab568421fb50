"""The answer at growing horizons ends in the answer for the whole one.

One sequential regression gives a curve A(h) for all horizons at once. It is tied to the main answer
M as a Brownian bridge is: A(h) + w·(M − A(H)), where w is the slope of A(h)'s error on A(H)'s. That
removes A's noise and bias as far as they grow with those at the end. A bias that builds up at
another pace is allowed for by √(w(1 − w)) times the part of M − A(H) that noise does not explain,
with the slack of M's interval.
"""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from fdvf_fast.answers.checked import Checked
from fdvf_fast.engine.covariance import Columns, Influence, JointCovariance
from fdvf_fast.engine.study import Study, View
from fdvf_fast.engine.tasks import Task
from fdvf_fast.logs.dataset import LOGGING_POLICY
from fdvf_fast.methods.adjusted import Adjusted, Variant
from fdvf_fast.methods.fit import Fit
from fdvf_fast.methods.observational import needs_adjusting
from fdvf_fast.results.group import Group

MOST_HORIZONS = 12
VARIANT = Variant("weighted by recent steps", True, 0.5)
SCORED_ROWS, SCORED_SHARE = 100_000, 0.1
"""The curve's shape is taken from about so many rows, and this share of the rest."""


@dataclass(frozen=True)
class Horizons:
    study: Study
    earlier: range
    adjusted: Adjusted

    @staticmethod
    def of(study: Study) -> "Task[Horizons]":
        stride = math.ceil(study.steps / MOST_HORIZONS)
        earlier = range(stride, study.steps, stride)
        # Where the main answer adjusts for the past, its fits are shared.
        rough = not (yield from needs_adjusting(study))
        adjusted = yield from Adjusted.of(study, earlier, [VARIANT], rough=rough)
        if (share := SCORED_ROWS / study.rows + SCORED_SHARE) < 1:
            kernel = partial(_sampled, adjusted.influence, share)
            adjusted = replace(adjusted, influence=replace(adjusted.influence, kernel=kernel))
        return Horizons(study, earlier, adjusted)

    def at(self, place: int, found: Checked) -> Checked:
        """Gives the values and gains at one of the earlier horizons."""
        value = partial(self.adjusted.value, found.joint, variant=0)
        tied = partial(self._tied, found.joint)
        part, end = value(-1, horizon=place), value(-1)
        logged, gains = tied(part, end, found.values[LOGGING_POLICY]), dict(found.gains)
        for lane, target in enumerate(self.study.targets):
            if not gains[target].exact:
                ends = value(lane, horizon=place) - part, value(lane) - end
                gains[target] = tied(*ends, gains[target])
        values = {t: replace(logged + gains[t], findings=found.values[t].findings) for t in gains}
        return Checked(values, gains, found.joint)

    def _tied(self, joint: JointCovariance, part: Fit, end: Fit, whole: Fit) -> Fit:
        shared, variance = joint.covariance_of(np.array([part.contrast, end.contrast]))[1]
        # A whole horizon that lies past the log is no end to tie the curve to.
        can_tie = variance > 0 and not self.study.runs_past_log
        share = float(np.clip(shared / variance, 0, 1)) if can_tie else 0
        gap = whole - end
        unexplained = np.fmax(gap.value**2 - gap.noise(joint) ** 2, 0) + max(gap.slack) ** 2 / 4
        bias = np.sqrt(share * (1 - share) * unexplained)
        return replace(part, bias=float(bias)) + gap * share


def _sampled(influence: Influence, share: float, view: View, members: tuple[int, int]) -> Columns:
    """Scores a share of the episodes, each of which stands for the others that it leaves out."""
    hashes, centre = view.shard.episode_hash[slice(*members)], influence.centre[:, None]
    columns = np.tile(centre, len(hashes))
    if len(drawn := np.flatnonzero(hashes < share * 2**64)):
        sample = View(view.shard.take(members[0] + drawn), view.scope)
        columns[:, drawn] += (influence.kernel(sample, (0, len(drawn))).estimates - centre) / share
    return Columns(columns)


def along(
    whole: Group,
    found: Sequence[Checked],
    curves: Sequence[Horizons],
    group: Callable[[Sequence[Checked]], Group],
) -> tuple[Group, ...]:
    """Gives a group for each horizon, from what was `found` in the study of each curve."""
    study, earlier = curves[0].study, curves[0].earlier
    pairs = list(zip(curves, found, strict=True))
    groups = [group([c.at(place, f) for c, f in pairs]) for place in range(len(earlier))]
    last = whole.first.horizon or (None if study.runs_past_log else study.longest)
    return tuple(
        replace(at, estimates=tuple(replace(e, horizon=horizon) for e in at.estimates))
        for at, horizon in zip([*groups, whole], [*earlier, last], strict=True)
    )
