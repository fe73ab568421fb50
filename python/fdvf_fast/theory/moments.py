"""The second moments Σ_H, Σ_F and Σ_R are summed over paths, and the constructions solve them."""

from dataclasses import dataclass
from functools import cached_property, partial

import numpy as np

from fdvf_fast._native import theory
from fdvf_fast.arrays import Floats
from fdvf_fast.theory.setting import Setting, check_numbers
from fdvf_fast.theory.sources import Sampling, Source, choose_sources
from fdvf_fast.theory.spectrum import NearestSolution, Spectrum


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
