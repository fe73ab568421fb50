"""A step's sums give its condition Ê[ψδ] = 0, in bases where Ê[ψψᵀ] and Ê[φφᵀ] are the identity.

There the inner maximum of both estimators is a function of ‖Ê[ψδ]‖ alone.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, TypeAlias

import numpy as np
from scipy import sparse
from scipy.sparse.linalg import LinearOperator

from fdvf_fast._native import engine
from fdvf_fast.arrays import Floats, Integers
from fdvf_fast.engine.design import Design
from fdvf_fast.engine.moments import Moments, Pool
from fdvf_fast.engine.pooling import Totals
from fdvf_fast.engine.study import Study, View
from fdvf_fast.engine.tasks import Task
from fdvf_fast.features.windows import Numbered
from fdvf_fast.logs.dataset import Target

Matrix: TypeAlias = Any
"""This is a NumPy array or a linear operator, or a sparse array if the features are tabular."""


@dataclass(frozen=True)
class Basis:
    """`whitener` takes one side's features to an orthonormal basis, where `ones` is a constant."""

    whitener: Matrix
    ones: Floats

    @staticmethod
    def of(mean: Floats, gram: Floats | None) -> "Basis":
        """Tabular features need no `gram`, since their mean is its diagonal."""
        whitener: Matrix
        if gram is None:
            kept = np.flatnonzero(mean > 0)
            places, shape = (np.arange(len(kept)), kept), (len(kept), len(mean))
            whitener = sparse.csr_array((mean[kept] ** -0.5, places), shape=shape)
        else:
            factor = engine.Whitener(np.ascontiguousarray(gram))
            # The factor's triangular solves are more accurate than its inverse would be.
            whiten, back = (partial(_on_columns, f) for f in (factor.whiten, factor.unwhiten))
            shape = len(whiten(mean)), len(mean)
            whitener = LinearOperator(shape, whiten, back, whiten, np.float64, back)
        return Basis(whitener, whitener @ mean)

    @property
    def rank(self) -> int:
        return len(self.ones)

    def between(self, moments: Matrix, right: "Basis") -> Matrix:
        return (right.whitener @ (self.whitener @ moments).T).T


def _on_columns(solve: Callable[[Floats], Floats], given: Floats) -> Floats:
    return solve(np.ascontiguousarray(given[:, None] if given.ndim == 1 else given))


@dataclass(frozen=True, eq=False)
class Equation:
    """The moment is Ê[ψδ] = `reward` + (`following` + `left`·`right`ᵀ)·θ′ − `current`·θ.

    It is a mean over `rows` rows, a `share` of the first step's. The last step has no θ′, and if
    `endless`, θ′ is θ. The part of low rank is kept apart so that `following` can stay sparse.
    """

    reward: Floats
    following: Matrix
    left: Floats
    right: Floats
    current: Matrix
    rows: float
    ridge: float
    free: Floats  # the direction of θ that the ridge leaves alone, or zeros
    share: float = 1.0
    endless: bool = False
    level: Floats | None = None  # once centred, the coefficients of ȳ on [1, θ′]

    def centred(self, ones: Floats, ratios: Floats) -> "Equation":
        """Replaces μy by μ(y − ȳ) + ȳ, for y = r + γV′ and its μ-weighted mean. `ratios` is Ê[ψμ].

        Both have the same mean given the history. Without this, noise in Ê[ψμ] is multiplied by
        the whole value to come, and acts as a ridge that pulls the value toward zero.
        """
        mass = float(ones @ ratios)
        if not mass > 0:
            return self
        slope = self.following.T @ ones + self.right @ (ones @ self.left)
        level = np.append(ones @ self.reward, slope) / mass
        reward = self.reward + (ones - ratios) * level[0]
        left, right = np.c_[self.left, ones - ratios], np.c_[self.right, level[1:]]
        return replace(self, reward=reward, left=left, right=right, level=level)

    def level_at(self, reward: Floats, following: Floats) -> Floats:
        """Gives ȳ for several y, each with its multiple of the reward and its column of θ′."""
        if self.level is None:
            return np.zeros(len(reward))
        return self.level[0] * reward + self.level[1:] @ following


@dataclass(frozen=True)
class StepSums:
    """These are means over one step, or over all steps pooled. The lists have a part per target."""

    history: Basis
    future: Basis
    current: Matrix  # Ê[ψφᵀ], in the two bases
    scalars: Sequence[Floats]  # Ê[ψμ·[1, r, cut off, goes on]], in the history's basis
    following: Sequence[Matrix]  # Ê[ψμφ′ᵀ], on the features
    first: Floats  # if pooled, Ê[φ(f₁)] on the features
    totals: Totals

    @staticmethod
    def dense(found: Moments, step: int) -> "StepSums":
        """Reads a step's means from the engine. Pooled ones leave out the constant that ends φ."""
        design = found.design
        gram, weighted, first, steps = engine.read_sums(design, found.aims, found.source, step)
        width, rows = design.future.width - (found.pool is not None), float(gram[0, 0])
        past = slice(1, 1 + design.history.width)
        ahead = slice(past.stop, past.stop + width)
        gram, weighted = gram / rows, weighted[:, past] / rows
        history, future = (Basis.of(gram[0, side], gram[side, side]) for side in (past, ahead))
        return StepSums(
            history,
            future,
            history.between(gram[past, ahead], future),
            [history.whitener @ by_target[:, :4] for by_target in weighted],
            list(weighted[..., 4 : 4 + width]),
            np.array(first[ahead]) / (first[0] or 1),
            Totals(rows, first[0], steps / rows),
        )

    @staticmethod
    def sparse(
        study: Study, design: Design, targets: Sequence[Target], pool: Pool | None
    ) -> "Task[list[StepSums]]":
        """Gives the means of tabular features for each step, or one set for all steps pooled."""
        past, ahead = (family.bounds for family in design.families if isinstance(family, Numbered))
        sums = yield from study.sum(_add_windows, design, (past, ahead), targets, pool)
        cross, first, steps, *by_target = sums
        ahead = np.append(ahead, ahead[-1])

        def at(step: int) -> StepSums:
            before, now = slice(*past[step : step + 2]), slice(*ahead[step : step + 2])
            after = now if pool else slice(*ahead[step + 1 : step + 3])
            rows = float(cross[before].sum())
            pairs = cross[before, now] / rows
            history, future = Basis.of(pairs.sum(1), None), Basis.of(pairs.sum(0), None)
            return StepSums(
                history,
                future,
                history.between(pairs, future),
                [history.whitener @ (scalars[before] / rows) for scalars, _ in by_target],
                [following[before, after] / rows for _, following in by_target],
                first[now] / first.sum(),
                Totals(rows, float(first.sum()), steps / rows),
            )

        return [at(step) for step in range(len(past) - 1)]


def is_tabular(design: Design) -> bool:
    """Tells whether a row has one feature on each side, so that the Gram matrices are diagonal."""
    return bool(design.families) and all(isinstance(family, Numbered) for family in design.families)


def _add_windows(
    view: View,
    design: Design,
    bounds: Sequence[Integers],
    targets: Sequence[Target],
    pool: Pool | None,
) -> tuple[Any, ...]:
    """Sums over one shard, with the windows of all steps numbered end to end."""
    shard = view.shard
    codes = [engine.features(view, family)[0] for family in design.families]
    step, episode = (part[: len(codes[0])] for part in shard.places())
    past, ahead = (codes[side] + bounds[side][0 if pool else step] for side in (0, 1))
    shape = int(bounds[0][-1]), int(bounds[1][-1])
    alive = np.append(np.diff(shard.starts)[: view.scope.steps], 0)
    goes_on = episode < alive[step + 1]
    following = ahead[(np.arange(len(step)) + alive[step])[goes_on]]
    cut = ~goes_on & (False if shard.censored is None else shard.censored[episode])
    by_target = []
    for target in targets:
        reward, ratio, weight, opening = engine.rows(view, target.on(shard), pool)
        mass = weight * ratio
        scalars = [np.bincount(past, mass * part, shape[0]) for part in (1, reward, cut, goes_on)]
        pairs = sparse.csr_array((mass[goes_on], (past[goes_on], following)), shape)
        by_target.append((np.column_stack(scalars), pairs))
    first = np.bincount(ahead[: shard.episodes], opening, shape[1])
    return sparse.csr_array((weight, (past, ahead)), shape), first, float(weight @ step), *by_target
