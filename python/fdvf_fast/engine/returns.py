"""The rewards to come as features of the future.

With them, whatever the history cannot identify falls back on the logged return, which is exact
for the logging policy. They play the part of R⁺ in the reward-weighted construction.
"""

from dataclasses import dataclass, replace

import numpy as np

from fdvf_fast._native import engine
from fdvf_fast.arrays import Floats
from fdvf_fast.engine import tally
from fdvf_fast.engine.design import Design, FeatureKernel, Side
from fdvf_fast.engine.study import Sample, Study
from fdvf_fast.engine.tasks import Task

DECAYS = (0.0, 0.6, 0.85, 0.97)


@dataclass(frozen=True, eq=False)
class Returns(FeatureKernel):
    """A sum for each decay, in units of a typical reward."""

    kind = "returns"
    centre: Floats
    scale: float
    decays: list[float]

    @staticmethod
    def of(study: Study) -> "Task[Returns]":
        rewards = yield from tally.rewards(study)
        # Where episodes end, a reward of zero has a meaning, and centring would lose it.
        centre = rewards.mean * (study.alive[-1] == study.episodes)
        scale = float(np.hypot(rewards.deviation, rewards.mean - centre).max()) or 1.0
        return Returns(centre, scale, [study.discount * decay for decay in DECAYS])

    def of_sample(self, sample: Sample) -> Floats:
        """Gives the sums as [rows, decays]."""
        return engine.features(sample.view, self)[0].astype(float)

    def added_to(self, design: Design) -> Design:
        design, column = design.making(self)
        return replace(design, future=design.future + Side.of("dense", column, len(DECAYS)))
