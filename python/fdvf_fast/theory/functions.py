"""Functions of futures and of histories that a model defines, to be evaluated on any log."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import polars as pl

from fdvf_fast.arrays import Floats
from fdvf_fast.store.shard import Shard
from fdvf_fast.theory.logged.reading import evaluate_rows
from fdvf_fast.theory.logged.sweeps import CellCodes, Futures, sweep_beliefs, sweep_futures
from fdvf_fast.theory.setting import Setting

CONSTRUCTIONS = ("importance", "pseudo_inverse", "weighted", "reward_weighted")


@dataclass(frozen=True, eq=False)
class FutureFunction:
    """A future-dependent value function V(f), by one of the four constructions."""

    construction: str
    coefficients: Floats
    """θ [H, S]. V is p·θ if `weighted`, and R⁺ p·θ if `reward_weighted`. For `pseudo_inverse`
    it is u·θ times a scale for the step; `importance` has no use for θ."""
    uncovered: Floats
    """[H]: the norm of the part of V^e that it misses; 0 where it is an FDVF."""
    _setting: Setting = field(repr=False)
    _log_scales: Floats = field(repr=False)

    def evaluate(self, logs: Any) -> pl.DataFrame:
        """`episode`, `step` and `value` for each row of the log up to the horizon.

        A future that the model holds impossible has p = u = 0, and `possible` false.
        """
        return evaluate_rows(self._setting, logs, self._on_shard, whole_futures=True)

    def _on_shard(self, shard: Shard, codes: CellCodes) -> Iterator[tuple[int, Floats, Floats]]:
        for futures in sweep_futures(self._setting, shard, codes):
            yield futures.step, self._values(futures), futures.posteriors

    def _values(self, futures: Futures) -> Floats:
        plain, per_reward = self._terms(futures)
        return np.asarray(plain + futures.returns * np.where(futures.returns, per_reward, 0))

    def _terms(self, futures: Futures) -> tuple[Floats, Floats]:
        """V = first + R⁺ · second."""
        nothing = np.zeros(len(futures.returns))
        if self.construction == "importance":
            return nothing, futures.ratios
        product = futures.posteriors @ self.coefficients[futures.step]
        if self.construction == "reward_weighted":
            return nothing, product
        if self.construction == "pseudo_inverse":
            with np.errstate(over="ignore"):
                scale = np.exp(futures.log_totals - self._log_scales[futures.step])
                product *= np.where(product, scale, 0)
        return product, nothing


@dataclass(frozen=True, eq=False)
class HistoryFunction:
    """b(τ)·θ: an effective history weight, or a Bellman residual given the history."""

    coefficients: Floats
    """θ [H, S]"""
    uncovered: Floats
    """[H]: for weights, the norm of the part of d^e that they miss; otherwise 0."""
    _setting: Setting = field(repr=False)

    def evaluate(self, logs: Any) -> pl.DataFrame:
        """`episode`, `step` and `value` for each row of the log up to the horizon.

        A history that the model holds impossible has b = 0, and `possible` false.
        """
        return evaluate_rows(self._setting, logs, self._on_shard, whole_futures=False)

    def _on_shard(self, shard: Shard, codes: CellCodes) -> Iterator[tuple[int, Floats, Floats]]:
        for step, beliefs in enumerate(sweep_beliefs(self._setting, shard, codes)):
            yield step, beliefs @ self.coefficients[step], beliefs
