"""The entry points of the theory."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from functools import cached_property
from typing import Any

import numpy as np

from fdvf_fast.arrays import Floats
from fdvf_fast.errors import InputError
from fdvf_fast.model.checks import checked_seed, whole_number
from fdvf_fast.model.pomdp import POMDP
from fdvf_fast.theory import figures, moments
from fdvf_fast.theory.coefficients import Coverage
from fdvf_fast.theory.functions import CONSTRUCTIONS, FutureFunction, HistoryFunction
from fdvf_fast.theory.logged.matrices import Matrices, restrict_matrices
from fdvf_fast.theory.matrices import PathMatrix, batches, source_at, whole_matrix
from fdvf_fast.theory.outcome_gram import outcome_grams
from fdvf_fast.theory.residuals import (
    ClassCoverage,
    Residuals,
    ValueFunction,
    residuals_from,
    state_means,
    worst_of,
)
from fdvf_fast.theory.setting import check_numbers, checked_setting
from fdvf_fast.theory.sources import Enumeration, Source, choose_sources
from fdvf_fast.theory.spectrum import Solution

METHODS = ("auto", "exact", "monte_carlo")
SAMPLES = 20_000


class Problem:
    """Evaluating `target` from logs of `behavior`, in a known model. Steps count from 0.

    Args:
        discount: applies to values and to R⁺.
        reward_shift: is added to every reward. Σ_R is better conditioned when rewards are far
            from zero. All results are then those of the shifted rewards.
        method: how second moments and maxima are found. "exact" lists every path, or refuses;
            "monte_carlo" samples; "auto" lists the steps that are cheap and samples the others.
        samples: episodes per Monte Carlo pass. Futures take more where a state is rarely reached.
    """

    def __init__(
        self,
        model: POMDP,
        behavior: Any,
        target: Any,
        horizon: int,
        *,
        discount: float = 1.0,
        reward_shift: float = 0.0,
        method: str = "auto",
        samples: int = SAMPLES,
        seed: int = 0,
    ) -> None:
        if method not in METHODS:
            raise InputError(f"method must be one of {METHODS}, not {method!r}")
        self._setting = checked_setting(model, behavior, target, horizon, discount, reward_shift)
        self._options = method, whole_number("samples", samples, 2, 10**12), checked_seed(seed)

    @property
    def states(self) -> np.ndarray:
        """The model's state behind each row of every matrix and vector.

        A file's state has several rows if what it emits depends on the action that led to it.
        """
        return self._setting.tables.origin.copy()

    @property
    def state_values(self) -> Floats:
        """V^e [H, S]"""
        return self._setting.target_values[:-1].copy()

    @property
    def occupancy(self) -> Floats:
        """d^e [H, S]"""
        return self._setting.target_occupancy.copy()

    def histories(self, step: int) -> Iterator[PathMatrix]:
        """The columns of B in batches, in memory that does not grow with their number."""
        return (batch.public() for batch in batches(self._source(False, step)))

    def futures(self, step: int) -> Iterator[PathMatrix]:
        """The columns of O in batches, in memory that does not grow with their number."""
        return (batch.public() for batch in batches(self._source(True, step)))

    def belief_matrix(self, step: int) -> PathMatrix:
        """B, with a column for each history that has positive probability."""
        return whole_matrix(self._source(False, step))

    def outcome_matrix(self, step: int) -> PathMatrix:
        """O, with a column for each future that has positive probability in some state."""
        return whole_matrix(self._source(True, step))

    def logged_matrices(self, logs: Any, *, steps: Iterable[int] | None = None) -> Matrices:
        """The columns of B and O for the histories and futures that a log holds."""
        return restrict_matrices(self._setting, logs, steps)

    def second_moments(self) -> moments.SecondMoments:
        """Σ_H, Σ_F and Σ_R, summed without building B or O."""
        histories, futures = self._history_sources, self._future_sources
        belief, outcome = (moments.gather_moments(s, stderr=True) for s in (histories, futures))
        return moments.SecondMoments(
            *(belief[:, 0, 0], outcome[:, 0, 0], outcome[:, 1, 0]),
            *(belief[:, 0, 1], outcome[:, 0, 1], outcome[:, 1, 1]),
            moments.methods(histories),
            moments.methods(futures),
        )

    def coverage(self) -> Coverage:
        """Every coverage coefficient, at every step."""
        setting = self._setting
        # Futures are the more numerous, so a request that is too large fails here, at once.
        futures, histories = self._future_sources, self._history_sources
        beliefs = [row for s in histories for row in figures.belief_figures(s, self._belief)]
        outcomes = [row for s in futures for row in figures.outcome_figures(s, self._outcome)]
        return Coverage(
            [
                beliefs[step] | outcomes[step] | figures.model_figures(setting, step)
                for step in range(setting.horizon)
            ]
        )

    def fdvf(self, construction: str = "weighted", *, nearest: bool = False) -> FutureFunction:
        """The FDVF "importance", "pseudo_inverse", "weighted" or "reward_weighted".

        Where none exists the call is refused, unless `nearest` asks for the least-squares one.
        """
        setting = self._setting
        if construction not in CONSTRUCTIONS:
            raise InputError(f"construction must be one of {CONSTRUCTIONS}, not {construction!r}")
        steps, log_scales = range(setting.horizon), np.zeros(setting.horizon)
        if construction == "importance":
            if setting.unsupported.any():
                raise InputError(
                    f"at step {setting.unsupported.argmax()} the target takes an action that the"
                    " behavior policy never takes, so importance weights cannot give its value"
                )
            unused = np.zeros((setting.horizon, setting.tables.states))
            return FutureFunction(construction, unused, np.zeros(len(steps)), setting, log_scales)
        if construction == "pseudo_inverse":
            solved = (moments.solve_pseudo_inverse(setting, step) for step in steps)
            log_scales = outcome_grams(setting).log_scales
        elif construction == "weighted":
            solved = (moments.solve_weighted(setting, h, self._outcome[h, 0]) for h in steps)
        else:
            solved = (moments.solve_reward_weighted(setting, h, self._outcome[h, 1]) for h in steps)
        stacked = _stack([solution for _, solution in solved], f"{construction} FDVF", nearest)
        return FutureFunction(construction, *stacked, setting, log_scales)

    def weights(self, *, nearest: bool = False) -> HistoryFunction:
        """The effective history weights. `nearest` is as for `fdvf`."""
        setting = self._setting
        solutions = [
            moments.solve_weights(setting, step, belief)[1]
            for step, belief in enumerate(self._belief[:, 0])
        ]
        return HistoryFunction(*_stack(solutions, "effective weight", nearest), setting)

    def residuals(self, function: ValueFunction) -> Residuals:
        """Both Bellman residuals of a function under this model, from a listing of all futures.

        The function is an FDVF, perhaps of another model, or any `function(step, futures)` that
        gives a number for each row of a frame like `PathMatrix.index`.
        """
        return self._residuals([function])[0]

    def class_coverage(self, functions: Iterable[ValueFunction]) -> ClassCoverage:
        """IV, Dr and refined coverage of a finite class of the functions that `residuals` takes."""
        members = list(functions)
        if not members:
            raise InputError("the class of functions is empty")
        return worst_of(self._residuals(members))

    def _residuals(self, functions: list[ValueFunction]) -> list[Residuals]:
        means = state_means(self._setting, functions)
        # Deciding that a residual is zero takes the exact Σ_H, whatever the method.
        beliefs = moments.gather_moments(choose_sources(self._setting, False, "exact", 0, 0))
        return [residuals_from(self._setting, mean, beliefs[:, 0, 0]) for mean in means]

    def _source(self, futures: bool, step: int) -> Enumeration:
        step = whole_number("step", step, 0, self._setting.horizon - 1)
        return source_at(self._setting, futures, step)

    def _sources(self, futures: bool) -> list[Source]:
        states = self._setting.tables.states
        check_numbers("second moments", self._setting.horizon, states, states)
        return choose_sources(self._setting, futures, *self._options)

    @cached_property
    def _history_sources(self) -> list[Source]:
        return self._sources(False)

    @cached_property
    def _future_sources(self) -> list[Source]:
        return self._sources(True)

    @cached_property
    def _belief(self) -> Floats:
        return moments.gather_moments(self._history_sources)[:, :, 0]

    @cached_property
    def _outcome(self) -> Floats:
        return moments.gather_moments(self._future_sources)[:, :, 0]


def _stack(solutions: list[Solution], name: str, nearest: bool) -> tuple[Floats, Floats]:
    uncovered = np.array([solution.uncovered for solution in solutions])
    if uncovered.any() and not nearest:
        step = int(np.flatnonzero(uncovered)[0])
        raise InputError(
            f"no {name} exists at step {step}, where a part of norm {uncovered[step]:.3g} is"
            " uncovered: pass nearest=True for the least-squares solution"
        )
    return np.array([solution.theta for solution in solutions]), uncovered


def coverage(
    model: POMDP,
    behavior: Any,
    target: Any,
    horizon: int,
    *,
    discount: float = 1.0,
    reward_shift: float = 0.0,
    method: str = "auto",
    samples: int = SAMPLES,
    seed: int = 0,
) -> Coverage:
    """Whether logs of `behavior` can support `target`: every coefficient, at every step.

    The arguments are those of `theory.Problem`.
    """
    return Problem(
        model,
        behavior,
        target,
        horizon,
        discount=discount,
        reward_shift=reward_shift,
        method=method,
        samples=samples,
        seed=seed,
    ).coverage()
