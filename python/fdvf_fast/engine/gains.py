"""The gain over the logging policy, estimated directly: Σₕ ρₕ(μₕ − 1)Aₕ.

That holds for any logging policy with true propensities. The product ρ of the earlier μ is expanded
to first or second order, so that noise grows only polynomially with the horizon.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from enum import IntEnum
from functools import partial
from typing import NamedTuple

import numpy as np

from fdvf_fast._native import engine
from fdvf_fast.arrays import Floats, ratio_or
from fdvf_fast.engine.covariance import Columns, Influence, JointCovariance
from fdvf_fast.engine.design import FeatureKernel
from fdvf_fast.engine.steps import Test
from fdvf_fast.engine.study import Study, View
from fdvf_fast.engine.tally import Rewards
from fdvf_fast.logs.dataset import Target


class GainTerm(IntEnum):
    """These are the first-order term of each advantage, and then what higher orders add to it."""

    SMOOTHED = 0
    NEAR = 1
    MIDDLE = 2
    WHOLE = 3
    RUNS_OF_2 = 4
    """In a run term, ρ is the product of the last 2, 4 or 8 ratios."""
    RUNS_OF_4 = 5
    RUNS_OF_8 = 6
    SECOND_ORDER = 7


class _Request(NamedTuple):
    worth: Floats
    trend: Floats


@dataclass(frozen=True)
class Gains:
    influence: Influence
    lanes: int
    slope: float
    rows: float
    """An episode has so many rows on average."""

    @staticmethod
    def of(
        study: Study,
        targets: Sequence[Target],
        advantages: FeatureKernel,
        unit: float,
        rewards: Rewards,
    ) -> "Gains":
        """`unit` is what an advantage of 1 is worth."""
        step, effective = np.arange(study.steps), study.step_counts.effective[: study.steps]
        worth = np.cumprod(np.append(unit, study.discount * study.inflation[:-1]))
        # A step's mean, which is in the baseline, takes up a share of each of its outcomes.
        worth *= effective / np.maximum(effective - 1, 0.5)
        late = study.mass * (step >= study.steps // 3)
        away = (step - np.average(step, weights=late)) * (late > 0)
        away = ratio_or(away, np.array(away**2 @ late), 0.0)
        request = _Request(worth, np.column_stack([rewards.mean, away * study.mass[0]]))
        kernel = partial(_influence, advantages, targets, request)
        influence = Influence(kernel, np.zeros(len(GainTerm) * len(targets)), len(targets) + 1)
        slope = float(away * late @ rewards.mean)
        return Gains(influence, len(targets), slope, float(study.reach.sum()))

    def contrasts(self, joint: JointCovariance, lane: int) -> Floats:
        """Gives one target's contrast for each term."""
        columns = (term * self.lanes + lane for term in GainTerm)
        return np.array([joint.contrast(self.influence, column) for column in columns])

    def distance(self, joint: JointCovariance, lane: int) -> float:
        """The share of decisions that the target makes otherwise."""
        return float(joint.tests[self.influence][0][lane]) / self.rows / 2

    def trend(self, joint: JointCovariance) -> Test:
        """The change in the mean reward from one step to the next, after the first third."""
        return Test(self.slope, float(joint.tests[self.influence][1][-1]))


def _influence(
    advantages: FeatureKernel,
    targets: Sequence[Target],
    request: _Request,
    view: View,
    members: tuple[int, int],
) -> Columns:
    bound = [target.on(view.shard) for target in targets]
    columns = engine.gain_influence(view, members, advantages.on(view.shard), bound, request)
    return Columns(*np.split(columns, [len(GainTerm) * len(targets)]))
