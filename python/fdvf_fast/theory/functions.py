"""A model defines functions of futures and of histories, which are evaluated on a log by step.

A path that the model holds impossible has the zero vector.
"""

from abc import ABC, abstractmethod
from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from enum import StrEnum, auto
from typing import Any, NamedTuple

import numpy as np
import polars as pl

from fdvf_fast.arrays import Floats
from fdvf_fast.errors import InputError
from fdvf_fast.loading import load
from fdvf_fast.logs.dataset import Dataset
from fdvf_fast.logs.logs import Logs, as_list
from fdvf_fast.model.tables import CellCodes, at, cell_codes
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


class Construction(StrEnum):
    """Zhang & Jiang's Section 4 has four ways to build a future-dependent value function."""

    IMPORTANCE = auto()  # V = R⁺ Πμ
    PSEUDO_INVERSE = auto()  # V = u·θ, times a scale for the step
    WEIGHTED = auto()  # V = p·θ (Eq. 7)
    REWARD_WEIGHTED = auto()  # V = R⁺ p·θ (Eq. 12)


@dataclass(frozen=True, eq=False)
class _PathFunction(ABC):
    coefficients: Floats  # θ [H, S]
    uncovered: Floats  # [H]: the norm of the part of V^e or d^e that it misses
    _setting: Setting = field(repr=False)

    def evaluate(self, logs: Any) -> pl.DataFrame:
        """Gives `episode`, `step` and `value` for each row of the log up to the horizon.

        A path that the model holds impossible has b = p = u = 0, and `possible` false.
        """
        setting, of_futures = self._setting, isinstance(self, FutureFunction)
        logs = paths_only(logs, rewards=of_futures)
        if logs.available is not None:
            raise InputError("a model has a choice at every step, so available= does not apply")
        columns = [] if logs.episode is None else as_list(logs.episode)
        keys = {f"episode_{i}" if columns[1:] else "episode": c for i, c in enumerate(columns)}
        with load(logs, horizon=setting.horizon, labels=keys) as (dataset,):
            if of_futures:
                check_whole_futures(dataset, setting)
            codes = cell_codes(dataset.vocabulary, *setting.tables.codebooks)
            rows = pl.concat(dataset.store.map(self._rows, codes, list(keys)))
        if not keys:
            return rows.with_row_index("episode")
        # Codes are in the order of their labels.
        rows = rows.sort(*keys, "step")
        return rows.with_columns(dataset.labels[key].gather(rows[key]).alias(key) for key in keys)

    def _rows(self, shard: Shard, codes: CellCodes, keys: list[str]) -> pl.DataFrame:
        values, possible = np.empty(len(shard.cell)), np.empty(len(shard.cell), bool)
        for step, part, vectors in self._by_step(shard, codes):
            values[shard.rows(step)], possible[shard.rows(step)] = part, vectors.any(axis=1)
        steps = np.repeat(np.arange(shard.steps, dtype=np.int32), np.diff(shard.starts))
        labels = {key: shard.columns[key] for key in keys}
        return pl.DataFrame({**labels, "step": steps, "value": values, "possible": possible})

    @abstractmethod
    def _by_step(self, shard: Shard, codes: CellCodes) -> Iterator[tuple[int, Floats, Floats]]:
        """Yields each step with the values of its rows, and the vectors that they came from."""


@dataclass(frozen=True, eq=False)
class FutureFunction(_PathFunction):
    """This is a future-dependent value function V(f), by one of the four constructions."""

    construction: Construction

    def _by_step(self, shard: Shard, codes: CellCodes) -> Iterator[tuple[int, Floats, Floats]]:
        for futures in sweep_futures(self._setting, shard, codes):
            values = self._factors(futures)
            if self._per_reward:
                values = futures.returns * np.where(futures.returns, values, 0)
            yield futures.step, values, futures.posteriors

    @property
    def _per_reward(self) -> bool:
        return self.construction in (Construction.IMPORTANCE, Construction.REWARD_WEIGHTED)

    def _factors(self, futures: Futures) -> Floats:
        """Gives V, without its factor R⁺ if it has one."""
        if self.construction is Construction.IMPORTANCE:
            return futures.ratios
        product = futures.posteriors @ self.coefficients[futures.step]
        if self.construction is Construction.PSEUDO_INVERSE:
            with np.errstate(over="ignore"):
                scale = np.exp(futures.log_totals - self._setting.outcome_grams[1][futures.step])
                product *= np.where(product, scale, 0)
        return product


class HistoryFunction(_PathFunction):
    """The function b(τ)·θ is an effective history weight, or a Bellman residual given τ."""

    def _by_step(self, shard: Shard, codes: CellCodes) -> Iterator[tuple[int, Floats, Floats]]:
        for step, beliefs in enumerate(sweep_beliefs(self._setting, shard, codes)):
            yield step, beliefs @ self.coefficients[step], beliefs
