"""A model defines functions of futures and of histories, which can be evaluated on any log."""

from abc import ABC, abstractmethod
from collections.abc import Iterator
from dataclasses import dataclass, field
from enum import StrEnum, auto
from typing import Any

import numpy as np
import polars as pl

from fdvf_fast.arrays import Floats
from fdvf_fast.errors import InputError
from fdvf_fast.loading import load
from fdvf_fast.logs.logs import as_list
from fdvf_fast.model.labels import CellCodes, cell_codes
from fdvf_fast.store.shard import Shard
from fdvf_fast.theory import sweeps
from fdvf_fast.theory.setting import Setting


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
        logs = sweeps.paths_only(logs, rewards=of_futures)
        if logs.available is not None:
            raise InputError("a model has a choice at every step, so available= does not apply")
        columns = [] if logs.episode is None else as_list(logs.episode)
        keys = {f"episode_{i}" if columns[1:] else "episode": c for i, c in enumerate(columns)}
        with load(logs, horizon=setting.horizon, labels=keys) as (dataset,):
            if of_futures:
                sweeps.check_whole_futures(dataset, setting)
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
        for futures in sweeps.sweep_futures(self._setting, shard, codes):
            values = self._factors(futures)
            if self._per_reward:
                values = futures.returns * np.where(futures.returns, values, 0)
            yield futures.step, values, futures.posteriors

    @property
    def _per_reward(self) -> bool:
        return self.construction in (Construction.IMPORTANCE, Construction.REWARD_WEIGHTED)

    def _factors(self, futures: sweeps.Futures) -> Floats:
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
        for step, beliefs in enumerate(sweeps.sweep_beliefs(self._setting, shard, codes)):
            yield step, beliefs @ self.coefficients[step], beliefs
