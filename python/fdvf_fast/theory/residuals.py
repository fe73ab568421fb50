"""A function of futures has two Bellman residuals (Definition 4), which give a class's coverage."""

from collections import deque
from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np
import polars as pl
from numpy.typing import ArrayLike

from fdvf_fast.arrays import Floats
from fdvf_fast.errors import InputError
from fdvf_fast.model.checks import finite_array
from fdvf_fast.model.policies import StateChain
from fdvf_fast.model.tables import at
from fdvf_fast.store.shard import Shard
from fdvf_fast.theory.functions import FutureFunction, HistoryFunction, sweep_futures
from fdvf_fast.theory.matrices import NONE, batches, columns_of, path_matrix
from fdvf_fast.theory.moments import PathMoments, Spectrum
from fdvf_fast.theory.setting import Setting
from fdvf_fast.theory.sources import Enumeration, Gathered, enumeration

ValueFunction = FutureFunction | Callable[[int, pl.DataFrame], ArrayLike]

MAX_FUTURES = 1_000_000_000
"""Each future is handed to the function, which costs far more than summing over it."""
_ROUNDING = 1e-9
"""A residual below this share of the step's values counts as zero."""


@dataclass(frozen=True)
class BellmanResiduals:
    """These are the residuals of one function V. A norm [H] is 0 where only rounding is left."""

    estimate: float  # E_b[V(f₀)]
    error: float  # Σ_h γ^h E_e[𝔅ˢV], which is the target's value minus `estimate` (Lemma 1)
    state: Floats  # 𝔅ˢV [H, S]
    history: HistoryFunction  # 𝔅ᴴV
    history_norm: Floats  # √E_b[(𝔅ᴴV)²]
    behavior_norm: Floats  # √E_b[(𝔅ˢV)²]
    target_norm: Floats  # √E_e[(𝔅ˢV)²]
    is_fdvf: bool  # whether 𝔅ˢV = 0 (Definition 3)

    @property
    def is_learnable(self) -> bool:
        """Tells whether 𝔅ᴴV = 0 (Definition 14)."""
        return not self.history_norm.any()


@dataclass(frozen=True)
class ClassCoverage:
    """Each ratio is the worst over a class of functions. A ratio of 0 to 0 is skipped."""

    iv: Floats  # [H]: √(E_b[(𝔅ˢV)²] / E_b[(𝔅ᴴV)²])
    dr: Floats  # [H]: √(E_e[(𝔅ˢV)²] / E_b[(𝔅ˢV)²])
    refined: float  # |Σ_h E_e[𝔅ˢV]| / √(Σ_h E_b[(𝔅ᴴV)²]) (Appendix A.3)

    @staticmethod
    def of(members: Sequence[BellmanResiduals]) -> "ClassCoverage":
        def worst(above: ArrayLike, below: ArrayLike) -> Floats:
            with np.errstate(divide="ignore", invalid="ignore"):
                return np.asarray(np.where(above, np.divide(above, below), 0.0).max(axis=0))

        history = np.array([member.history_norm for member in members])
        behavior = [member.behavior_norm for member in members]
        errors = [abs(member.error) for member in members]
        iv, dr = worst(behavior, history), worst([each.target_norm for each in members], behavior)
        return ClassCoverage(iv, dr, float(worst(errors, np.linalg.norm(history, axis=1))))


def residuals_of(setting: Setting, functions: Sequence[ValueFunction]) -> list[BellmanResiduals]:
    """Finds each function's means E_b[V(f_h) | s_h] from every future, and then its residuals."""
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
        source = Enumeration(setting, True, range(step, step + 1), counts)
        for batch in batches(source):
            for mean, function in zip(means[:, step], functions, strict=True):
                mean += _batch_mean(source, batch, function)
    # Deciding that a residual is zero takes the exact Σ_H, whatever the problem's method.
    (beliefs,) = PathMoments(setting, futures=False).matrices
    return [_from_means(setting, mean, beliefs) for mean in means]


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


def _batch_mean(source: Enumeration, batch: Gathered, function: ValueFunction) -> Floats:
    tables, step, count = source.setting.tables, source.steps[0], len(batch["masses"])
    if not isinstance(function, FutureFunction):
        paths = path_matrix(source, [batch])
        values = finite_array("the function's result", function(step, paths.index))
        if values.shape not in ((), (count,)):
            raise InputError(
                f"the function must give one number for each of {count} futures,"
                f" not an array of the shape {list(values.shape)}"
            )
        return np.asarray(paths.matrix @ np.broadcast_to(values, count))
    # The function may come from another model, so it reads the futures as it would a log.
    cells = batch["cells"].reshape(count, -1)
    order = np.argsort((cells == NONE).sum(axis=1), kind="stable")
    present = cells[order].T != NONE
    alive, blank = present.sum(axis=1), np.zeros(present.sum())
    starts = np.append(0, np.cumsum(alive[alive > 0]))
    shard = Shard(starts, cells[order].T[present], (blank,), blank, np.zeros(0, np.uint64))
    distinct = np.arange(tables.observations * tables.actions, dtype=np.uint32)
    codes = np.divmod(distinct, np.uint32(tables.actions))
    (futures,) = deque(sweep_futures(function._setting, shard, codes, first_step=step), 1)
    masses = columns_of(batch["rewarded" if function._per_reward else "vectors"], tables.states)
    return np.asarray(masses @ function._factors(futures)[np.argsort(order)])


def _from_means(setting: Setting, means: Floats, beliefs: Floats) -> BellmanResiduals:
    # Weighting by μ gives the target's step, but only over actions that are ever logged.
    chain = StateChain(setting.tables, setting.target * (setting.behavior > 0))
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

    behavior, target = setting.occupancies.swapaxes(0, 1)
    discounts = setting.discount ** np.arange(setting.horizon)
    error = float(discounts @ (target * state).sum(axis=1))
    return BellmanResiduals(
        estimate=float(setting.tables.initial @ means[0]),
        error=error if abs(error) > noise.max() else 0.0,
        state=state,
        history=HistoryFunction(state, np.zeros(setting.horizon), setting),
        history_norm=cleaned(history_norm),
        behavior_norm=cleaned(np.sqrt((behavior * state**2).sum(axis=1))),
        target_norm=cleaned(np.sqrt((target * state**2).sum(axis=1))),
        is_fdvf=not cleaned(np.abs(state).max(axis=1)).any(),
    )
