"""The beliefs and outcomes of logged episodes under a model, a step at a time.

A path that the model holds impossible has the zero vector.
"""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass
from typing import TypeAlias

import numpy as np
from numpy.typing import NDArray

from fdvf_fast.arrays import Floats
from fdvf_fast.model.tables import at
from fdvf_fast.store.shard import Shard
from fdvf_fast.theory.setting import Setting

CellCodes: TypeAlias = tuple[NDArray[np.uint32], NDArray[np.uint32]]
"""The model's observation, and its action, in each cell."""


@dataclass(frozen=True)
class Futures:
    """The futures of the episodes alive at a step."""

    step: int
    posteriors: Floats
    """p(f) [episodes, S]"""
    log_totals: Floats
    """log Z(f)"""
    returns: Floats
    """R⁺, as logged, with the setting's discount and shift."""
    ratios: Floats
    """The product of μ from this step on."""


def sweep_beliefs(setting: Setting, shard: Shard, codes: CellCodes) -> Iterator[Floats]:
    """b(τ_h) [episodes alive at h, S], for h = 0, 1, …"""
    beliefs = np.tile(setting.tables.initial, (shard.episodes, 1))
    for step in range(shard.steps):
        if step:
            cells = shard.cell[shard.rows(step - 1)][: shard.alive(step)]
            beliefs, _ = setting.native.extend(False, step - 1, beliefs, None, cells, codes)
        yield beliefs


def sweep_futures(
    setting: Setting, shard: Shard, codes: CellCodes, *, metric: int = 0, first_step: int = 0
) -> Iterator[Futures]:
    """From the shard's last step back to its first, which is the model's `first_step`."""
    posteriors = np.zeros((0, setting.tables.states))
    log_totals, returns, ratios = np.zeros((3, shard.episodes))
    ratios += 1
    for place in reversed(range(shard.steps)):
        step, rows, alive = first_step + place, shard.rows(place), shard.alive(place)
        cells = shard.cell[rows]
        posteriors, factors = setting.native.extend(True, step, posteriors, None, cells, codes)
        step_ratios = at(setting.ratios, step)[codes][cells]
        with np.errstate(divide="ignore", over="ignore", invalid="ignore"):
            log_totals[:alive] += np.log(factors)
            # A ratio of 0 wins over a product that has overflowed.
            ratios[:alive] = np.where(step_ratios > 0, ratios[:alive] * step_ratios, 0)
        returns[:alive] *= setting.discount
        returns[:alive] += shard.rewards[metric][rows] + setting.shift
        running = (values[:alive].copy() for values in (log_totals, returns, ratios))
        yield Futures(step, posteriors, *running)
