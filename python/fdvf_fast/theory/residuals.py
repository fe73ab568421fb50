"""The Bellman residuals of a function of futures (Definition 4), and coverage for a class."""

from __future__ import annotations

from collections import deque
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import TypeAlias

import numpy as np
import polars as pl
from numpy.typing import ArrayLike

from fdvf_fast.arrays import Floats
from fdvf_fast.errors import InputError
from fdvf_fast.model.chain import Chain
from fdvf_fast.model.checks import finite_array
from fdvf_fast.model.tables import at
from fdvf_fast.store.shard import Shard
from fdvf_fast.theory.functions import FutureFunction, HistoryFunction
from fdvf_fast.theory.logged.sweeps import sweep_futures
from fdvf_fast.theory.matrices import NONE, Batch, batches
from fdvf_fast.theory.setting import Setting
from fdvf_fast.theory.sources import Enumeration, enumeration
from fdvf_fast.theory.spectrum import Spectrum

ValueFunction: TypeAlias = FutureFunction | Callable[[int, pl.DataFrame], ArrayLike]

MAX_FUTURES = 1_000_000_000
"""Each future is handed to the function, which costs far more than summing over it."""
_ROUNDING = 1e-9
"""A residual below this share of the step's values counts as zero."""


@dataclass(frozen=True)
class Residuals:
    """Of one function V. The norms are arrays [H], and are 0 where only rounding is left."""

    estimate: float
    """E_b[V(f₀)]"""
    error: float
    """Σ_h γ^h E_e[𝔅ˢV], which is the target's value minus `estimate` (Lemma 1)."""
    state: Floats
    """𝔅ˢV [H, S]"""
    history: HistoryFunction
    """𝔅ᴴV"""
    history_norm: Floats
    """√E_b[(𝔅ᴴV)²]"""
    behavior_norm: Floats
    """√E_b[(𝔅ˢV)²]"""
    target_norm: Floats
    """√E_e[(𝔅ˢV)²]"""
    is_fdvf: bool
    """Whether 𝔅ˢV = 0 (Definition 3)."""

    @property
    def is_learnable(self) -> bool:
        """Whether 𝔅ᴴV = 0 (Definition 14)."""
        return not self.history_norm.any()


@dataclass(frozen=True)
class ClassCoverage:
    """The worst case over a class of functions. A ratio of 0 to 0 is skipped."""

    iv: Floats
    """[H]: √(E_b[(𝔅ˢV)²] / E_b[(𝔅ᴴV)²])"""
    dr: Floats
    """[H]: √(E_e[(𝔅ˢV)²] / E_b[(𝔅ˢV)²])"""
    refined: float
    """|Σ_h E_e[𝔅ˢV]| / √(Σ_h E_b[(𝔅ᴴV)²]) (Appendix A.3)"""


def state_means(setting: Setting, functions: Sequence[ValueFunction]) -> Floats:
    """E_b[V(f_h) | s_h] [functions, H + 1, S], from every future."""
    for function in functions:
        _check_function(setting, function)
    counts = enumeration(setting, True, range(setting.horizon)).counts
    if counts.paths.sum() > MAX_FUTURES:
        raise InputError(
            f"residuals need every future, and step 0 has {counts.describe(setting.horizon)};"
            f" the limit over all steps is {MAX_FUTURES:,}"
        )
    means = np.zeros((len(functions), setting.horizon + 1, setting.tables.states))
    for step in range(setting.horizon):
        for batch in batches(Enumeration(setting, True, range(step, step + 1), counts)):
            for mean, function in zip(means[:, step], functions, strict=True):
                mean += _batch_mean(batch, function)
    return means


def _check_function(setting: Setting, function: object) -> None:
    def terms(of: Setting) -> tuple[object, ...]:
        return of.tables.observations, of.tables.actions, of.horizon, of.discount, of.shift

    if not isinstance(function, FutureFunction):
        if not callable(function):
            raise InputError(f"a value function must be an FDVF or a callable, not {function!r}")
    elif terms(function._setting) != terms(setting):
        raise InputError(
            "the function's observations, actions, horizon, discount and reward shift are"
            f" {terms(function._setting)}, but the problem's are {terms(setting)}"
        )


def _batch_mean(batch: Batch, function: ValueFunction) -> Floats:
    if not isinstance(function, FutureFunction):
        values = finite_array("the function's result", function(batch.step, batch.index()))
        if values.shape not in ((), (len(batch.cells),)):
            raise InputError(
                f"the function must give one number for each of {len(batch.cells)} futures,"
                f" not an array of the shape {list(values.shape)}"
            )
        return np.asarray(batch.vectors @ np.broadcast_to(values, len(batch.cells)))
    # The function may come from another model, so it reads the futures as it would a log.
    order = np.argsort((batch.cells == NONE).sum(axis=1), kind="stable")
    by_step = batch.cells[order].T
    present = by_step != NONE
    distinct = np.arange(function._setting.tables.observations * batch.actions, dtype=np.uint32)
    alive, blank = present.sum(axis=1), np.zeros(present.sum())
    starts = np.append(0, np.cumsum(alive[alive > 0]))
    shard = Shard(starts, by_step[present], (blank,), blank, np.zeros(0, np.uint64))
    codes = np.divmod(distinct, np.uint32(batch.actions))
    (futures,) = deque(sweep_futures(function._setting, shard, codes, first_step=batch.step), 1)
    plain, per_reward = np.array(function._terms(futures))[:, np.argsort(order)]
    assert batch.rewarded is not None
    return np.asarray(batch.vectors @ plain + batch.rewarded @ per_reward)


def residuals_from(setting: Setting, means: Floats, beliefs: Floats) -> Residuals:
    """`beliefs` is Σ_H [H, S, S]."""
    # Weighting by μ gives the target's step, but only over actions that are ever logged.
    chain = Chain(setting.tables, setting.target * (setting.behavior > 0))
    state, history_norm = np.zeros_like(means[1:]), np.zeros(setting.horizon)
    noise = np.zeros(setting.horizon)
    for step in range(setting.horizon):
        moves, reward = chain.step(step)
        logged = at(setting.tables.emissions, step) @ at(chain.policy, step).sum(axis=1)
        terms = [reward + setting.shift * logged, setting.discount * (moves @ means[step + 1])]
        state[step] = terms[0] + terms[1] - means[step]
        noise[step] = _ROUNDING * np.abs([*terms, means[step]]).max()
        root = Spectrum(beliefs[step], setting.live).root(0.5)
        history_norm[step] = np.linalg.norm(root @ state[step])

    def cleaned(norm: Floats) -> Floats:
        return np.where(norm > noise, norm, 0.0)

    discounts = setting.discount ** np.arange(setting.horizon)
    error = float(discounts @ (setting.target_occupancy * state).sum(axis=1))
    return Residuals(
        estimate=float(setting.tables.initial @ means[0]),
        error=error if abs(error) > noise.max() else 0.0,
        state=state,
        history=HistoryFunction(state, np.zeros(setting.horizon), setting),
        history_norm=cleaned(history_norm),
        behavior_norm=cleaned(np.sqrt((setting.behavior_occupancy * state**2).sum(axis=1))),
        target_norm=cleaned(np.sqrt((setting.target_occupancy * state**2).sum(axis=1))),
        is_fdvf=not cleaned(np.abs(state).max(axis=1)).any(),
    )


def worst_of(members: Sequence[Residuals]) -> ClassCoverage:
    def worst(above: ArrayLike, below: ArrayLike) -> Floats:
        with np.errstate(divide="ignore", invalid="ignore"):
            return np.asarray(np.where(above, np.divide(above, below), 0.0).max(axis=0))

    history = np.array([member.history_norm for member in members])
    behavior = [member.behavior_norm for member in members]
    errors = [abs(member.error) for member in members]
    return ClassCoverage(
        iv=worst(behavior, history),
        dr=worst([member.target_norm for member in members], behavior),
        refined=float(worst(errors, np.linalg.norm(history, axis=1))),
    )
