"""The beliefs and outcomes of logged episodes are computed under a model, a step at a time.

A path that the model holds impossible has the zero vector.
"""

from collections.abc import Iterator
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
import polars as pl

from fdvf_fast.arrays import Floats
from fdvf_fast.errors import InputError
from fdvf_fast.logs.dataset import Dataset
from fdvf_fast.logs.logs import Logs
from fdvf_fast.model.labels import CellCodes
from fdvf_fast.model.tables import at
from fdvf_fast.store.shard import Shard
from fdvf_fast.theory.setting import Setting


class Futures(NamedTuple):
    """These are the futures of the episodes that are alive at a step."""

    step: int
    posteriors: Floats  # p(f) [episodes, S]
    log_totals: Floats  # log Z(f)
    returns: Floats  # R⁺ as logged, with the setting's discount and shift
    ratios: Floats  # the product of μ from this step on


def paths_only(logs: Any, *, rewards: bool = False) -> Logs:
    """The theory reads no propensities, and most of it no rewards, so a log need not have them."""
    given = logs if isinstance(logs, Logs) else Logs(logs)
    given = given if rewards else replace(given, reward=pl.lit(0.0), outcome=None)
    return replace(given, propensity=1.0)


def check_whole_futures(dataset: Dataset, setting: Setting | None) -> None:
    if dataset.censored.any():
        raise InputError(
            f"{dataset.censored.sum():,} episodes are cut off before the horizon, so their futures"
            f" are unknown: use a horizon of at most {np.flatnonzero(dataset.censored)[0] + 1}"
        )
    shortest = int((dataset.alive == dataset.episodes).sum())
    if setting and shortest < setting.horizon and not setting.tables.terminal.any():
        raise InputError(
            f"the log has episodes of {shortest} steps, but the horizon is {setting.horizon}"
            " and the model has no terminal state"
        )


def sweep_beliefs(setting: Setting, shard: Shard, codes: CellCodes) -> Iterator[Floats]:
    """Yields the beliefs b(τ) [episodes alive, S] of each of the shard's steps."""
    beliefs = np.tile(setting.tables.initial, (shard.episodes, 1))
    for step in range(shard.steps):
        if step:
            cells = shard.cell[shard.rows(step - 1)][: shard.alive(step)]
            beliefs, _ = setting.native.extend(False, step - 1, beliefs, None, cells, codes)
        yield beliefs


def sweep_futures(
    setting: Setting, shard: Shard, codes: CellCodes, *, metric: int = 0, first_step: int = 0
) -> Iterator[Futures]:
    """Goes from the shard's last step back to its first, which is the model's `first_step`."""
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
