"""The rewards to come as features of the future.

With them, whatever the history cannot identify falls back on the logged return, which is exact
for the logging policy. They play the part of R⁺ in the reward-weighted construction.
"""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from fdvf_fast._native import learn
from fdvf_fast.arrays import Floats
from fdvf_fast.features.design import Block, Design, Side
from fdvf_fast.hidden_states.pilot import Pilot
from fdvf_fast.store.shard import Shard
from fdvf_fast.store.store import Scratch
from fdvf_fast.study import Scope, Study

DECAYS = (0.0, 0.6, 0.85, 0.97)


def with_returns(study: Study, designs: list[Design]) -> list[Design]:
    def fill() -> str:
        key = study.new_key()
        study.store.run(_fill, study.scope, _Fading.of(study), key)
        return key

    key = study.shared("returns", fill)
    return [
        Design(design.history, design.future + Side.of(Block("dense", key, step, len(DECAYS))))
        for step, design in enumerate(designs)
    ]


def pilot_returns(study: Study, pilot: Pilot) -> NDArray[np.float32]:
    """[rows, decays], in units of a typical reward."""
    out = np.empty((len(pilot.reward), len(DECAYS)), np.float32)
    learn.fading_returns(pilot.starts, pilot.reward, *_Fading.of(study), out)
    return out


class _Fading(NamedTuple):
    centre: Floats
    scale: float
    decays: list[float]

    @staticmethod
    def of(study: Study) -> "_Fading":
        mean, deviation = study.reward_moments
        # Where episodes end, a reward of zero has a meaning, and centring would lose it.
        centre = mean * (study.alive[-1] == study.episodes)
        scale = float(np.hypot(deviation, mean - centre).max()) or 1.0
        return _Fading(centre, scale, [study.discount * decay for decay in DECAYS])


def _fill(shard: Shard, scratch: Scratch, scope: Scope, fading: _Fading, key: str) -> None:
    starts = scope.starts(shard)
    out = scratch.create(key, (int(starts[-1]), len(DECAYS)), np.float32)
    learn.fading_returns(starts, scope.reward(shard, scratch), *fading, out)
