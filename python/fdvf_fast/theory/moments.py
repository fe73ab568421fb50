"""The second moments Σ_H, Σ_F and Σ_R are summed over paths, and the constructions solve them.

They are singular more often than not, so they are solved through their SVD.
"""

from dataclasses import dataclass
from functools import cached_property, partial
from typing import NamedTuple

import numpy as np

from fdvf_fast._native import theory
from fdvf_fast.arrays import Flags, Floats
from fdvf_fast.theory.setting import Setting, check_numbers
from fdvf_fast.theory.sources import Sampling, Source, choose_sources

RANK_CUT = 1e-12
"""Singular values below this share of the largest count as zero."""
RANGE_TOLERANCE = RANK_CUT**0.5
"""A covered vector may reach this far into the directions that the cut drops."""


class NearestSolution(NamedTuple):
    """θ is a centre, which is a multiple of all-ones, plus the least offset that fits."""

    spectrum: "Spectrum"
    theta: Floats
    offset: Floats
    gap: Floats  # what the centre leaves of the right side, and the offset solves for
    outside: Floats  # the part of the right side that is out of range; zeros if it is covered
    uncovered: float  # the norm of that part


class Spectrum:
    """It holds the singular values and vectors of a matrix on the `live` states, largest first."""

    def __init__(self, matrix: Floats, live: Flags, *, symmetric: bool = True) -> None:
        left, self.values, right = np.linalg.svd(matrix[np.ix_(live, live)], hermitian=symmetric)
        self.live = live
        self.left, self.right = np.zeros((2, len(live), len(self.values)))
        self.left[live], self.right[live] = left, right.T
        self.rank = int((self.values > RANK_CUT * self.values[0]).sum())
        self._kept = self.left[:, : self.rank], self.values[: self.rank], self.right[:, : self.rank]

    def solve(self, wanted: Floats, centre: float, image: Floats | float) -> NearestSolution:
        """Finds the solution nearest `centre` · 1, given the exact `image` of that point.

        Only the gap meets the matrix, so a sampled matrix still gives on-policy answers exactly.
        """
        left, values, right = self._kept
        gap = wanted - image
        offset = right @ (gap @ left / values)
        outside = gap - left @ (gap @ left)
        scale = max(np.linalg.norm(wanted), np.linalg.norm(image))
        if np.linalg.norm(outside) <= RANGE_TOLERANCE * scale:
            outside = np.zeros_like(outside)
        uncovered = float(np.linalg.norm(outside))
        return NearestSolution(self, centre * self.live + offset, offset, gap, outside, uncovered)

    def inverse_row(self, state: int) -> Floats:
        left, values, right = self._kept
        return left @ (right[state] / values)

    def root(self, power: float) -> Floats:
        """Gives W [rank, S] with WᵀW = Σ^(2·power) on the range of a symmetric Σ."""
        left, values, _ = self._kept
        return np.asarray((left * values**power).T)


@dataclass(frozen=True)
class SecondMoments:
    """The arrays are [H, S, S]. A standard error is 0 at a step whose paths were all listed."""

    belief: Floats  # Σ_H = Σ_τ P_b(τ) b bᵀ
    outcome: Floats  # Σ_F = Σ_f u uᵀ / Z
    outcome_reward: Floats  # Σ_R, whose row s is E_b[R⁺ p(f) | s]
    belief_stderr: Floats
    outcome_stderr: Floats
    outcome_reward_stderr: Floats
    belief_method: tuple[str, ...]  # for each step, "exact" or "monte_carlo"
    outcome_method: tuple[str, ...]


@dataclass(frozen=True)
class PathMoments:
    """The moments of all histories, or of all futures, are summed when they are first needed."""

    setting: Setting
    futures: bool
    method: str = "exact"
    samples: int = 0
    seed: int = 0

    @cached_property
    def sources(self) -> list[Source]:
        states = self.setting.tables.states
        check_numbers("second moments", self.setting.horizon, states, states)
        return choose_sources(self.setting, self.futures, self.method, self.samples, self.seed)

    @property
    def methods(self) -> tuple[str, ...]:
        return tuple(source.method for source in self.sources for _ in source.steps)

    @cached_property
    def matrices(self) -> Floats:
        """These are [Σ_H], or [Σ_F, Σ_R], each [H, S, S]."""
        return np.hstack([self._sums(source, False)[0] for source in self.sources])

    def stderrs(self) -> Floats:
        """Gives the standard errors of `matrices`, which takes another pass over any sample."""
        errors = np.zeros_like(self.matrices)
        for source in self.sources:
            if isinstance(source, Sampling):
                errors[:, source.steps] = list(map(source.stderr, *self._sums(source, True)))
        return errors

    def _sums(self, source: Source, squares: bool) -> Floats:
        steps, states = source.steps, self.setting.tables.states
        request = self.futures, steps.start, steps.stop, states, squares
        sums = source.run(partial(theory.Visitor.moments, *request))["sums"]
        return sums.reshape(len(steps), -1, 1 + squares, states, states).swapaxes(0, 2)

    def weights(self, step: int) -> NearestSolution:
        """Solves Σ_H θ = d^e (Eq. 11), knowing that Σ_H 1 = d^b."""
        behavior, target = self.setting.occupancies[step]
        return Spectrum(self.matrices[0, step], self.setting.live).solve(target, 1, behavior)

    def weighted(self, step: int) -> NearestSolution:
        """Solves Σ_F θ = V^e (Eq. 7), knowing that Σ_F 1 = 1."""
        live, target = self.setting.live, self.setting.values[step, 1]
        centre = float(target[live].mean())
        spectrum = Spectrum(self.matrices[0, step], live)
        return spectrum.solve(target, centre, np.where(live, centre, 0.0))

    def reward_weighted(self, step: int) -> NearestSolution:
        """Solves Σ_R θ = V^e (Eq. 12), knowing that Σ_R 1 = V^b."""
        behavior, target = self.setting.values[step]
        symmetric = self.setting.tables.rewards.visible
        spectrum = Spectrum(self.matrices[1, step], self.setting.live, symmetric=symmetric)
        return spectrum.solve(target, 1, behavior)

    def pseudo_inverse(self, step: int) -> NearestSolution:
        """Solves O Oᵀ θ = V^e, up to the step's scale."""
        spectrum = Spectrum(self.setting.outcome_grams[0][step], self.setting.live)
        return spectrum.solve(self.setting.values[step, 1], 0, 0)
