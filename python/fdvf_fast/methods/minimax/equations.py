"""A step's moment condition Ê[ψδ] = 0, in bases where Ê[ψψᵀ] and Ê[φφᵀ] are the identity.

There the inner maximum of both estimators is a function of ‖Ê[ψδ]‖ alone.
"""

from dataclasses import dataclass, replace
from typing import Any, TypeAlias

import numpy as np
from scipy import sparse

from fdvf_fast._native import engine
from fdvf_fast.arrays import Floats

Matrix: TypeAlias = Any
"""A NumPy array, or a SciPy sparse array if the features are tabular."""


class _Whitener:
    def __init__(self, gram: Floats) -> None:
        self._basis = engine.Whitener(np.ascontiguousarray(gram))

    def whiten(self, moments: Floats) -> Floats:
        return self._basis.whiten(np.ascontiguousarray(moments))

    def unwhiten(self, coordinates: Floats) -> Floats:
        return self._basis.unwhiten(np.ascontiguousarray(coordinates))


@dataclass(frozen=True)
class _DiagonalWhitener:
    scale: Matrix

    @staticmethod
    def of(diagonal: Floats) -> "_DiagonalWhitener":
        kept = np.flatnonzero(diagonal > 0)
        places, shape = (np.arange(len(kept)), kept), (len(kept), len(diagonal))
        return _DiagonalWhitener(sparse.csr_array((diagonal[kept] ** -0.5, places), shape=shape))

    def whiten(self, moments: Matrix) -> Matrix:
        return self.scale @ moments

    def unwhiten(self, coordinates: Floats) -> Floats:
        return self.scale.T @ coordinates


@dataclass(frozen=True)
class Space:
    """An orthonormal basis of one side's features. `ones` is the constant function in it."""

    whitener: _Whitener | _DiagonalWhitener
    ones: Floats

    @staticmethod
    def of(mean: Floats, gram: Floats | None) -> "Space":
        """Tabular features need no `gram`: their mean is its diagonal."""
        whitener = _DiagonalWhitener.of(mean) if gram is None else _Whitener(gram)
        return Space(whitener, whitener.whiten(mean[:, None])[:, 0])

    @property
    def rank(self) -> int:
        return len(self.ones)

    def between(self, moments: Matrix, right: "Space") -> Matrix:
        return right.whitener.whiten(self.whitener.whiten(moments).T).T


@dataclass(frozen=True)
class Backup:
    """Ê[ψμy] = `reward` + (`following` + `left`·`right`ᵀ)·θ′, for y = r + γV′.

    The part of low rank is kept apart so that `following` can stay sparse.
    """

    reward: Floats
    following: Matrix
    left: Floats
    right: Floats
    level: Floats | None = None
    """Once centred: ȳ, the μ-weighted mean of y, as a function of [1, θ′]."""

    def centred(self, ones: Floats, ratios: Floats) -> "Backup":
        """With μy replaced by μ(y − ȳ) + ȳ, where `ratios` is Ê[ψμ].

        Both have the same mean given the history. Without this, noise in Ê[ψμ] is multiplied by
        the whole value to come, and acts as a ridge that pulls the value toward zero.
        """
        mass = float(ones @ ratios)
        if not mass > 0:
            return self
        slope = self.following.T @ ones + self.right @ (ones @ self.left)
        level = np.append(ones @ self.reward, slope) / mass
        return replace(
            self,
            reward=self.reward + (ones - ratios) * level[0],
            left=np.column_stack([self.left, ones - ratios]),
            right=np.column_stack([self.right, level[1:]]),
            level=level,
        )

    def level_at(self, reward: Floats, following: Floats) -> Floats:
        """ȳ for several y, each with its multiple of the reward and its column of θ′."""
        if self.level is None:
            return np.zeros(len(reward))
        return self.level[0] * reward + self.level[1:] @ following


@dataclass(frozen=True)
class Equation:
    """m = `backup`(θ′) − `current`·θ, as a mean over `rows` rows, a `share` of the first step's.

    Without θ′ the backup is its reward alone; if `endless`, θ′ is θ.
    """

    backup: Backup
    current: Matrix
    rows: float
    share: float
    ridge: float
    free: Floats
    """The direction of θ that the ridge leaves alone, or zeros."""
    endless: bool = False
