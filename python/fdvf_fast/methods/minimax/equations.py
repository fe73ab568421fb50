"""A step's condition Ê[ψδ] = 0 is written in bases where Ê[ψψᵀ] and Ê[φφᵀ] are the identity.

There the inner maximum of both estimators is a function of ‖Ê[ψδ]‖ alone.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, TypeAlias

import numpy as np
from scipy import sparse
from scipy.sparse.linalg import LinearOperator

from fdvf_fast._native import engine
from fdvf_fast.arrays import Floats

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
