"""`Problem` and `coverage` are the entry points of the theory."""

from collections.abc import Callable, Iterable, Iterator
from typing import Any

import numpy as np

from fdvf_fast.arrays import Floats, Integers
from fdvf_fast.errors import InputError
from fdvf_fast.model.checks import checked_horizon, checked_seed, real_number, whole_number
from fdvf_fast.model.policies import policy_table
from fdvf_fast.model.pomdp import POMDP, tables_of
from fdvf_fast.theory import matrices
from fdvf_fast.theory.coefficients import Coverage
from fdvf_fast.theory.figures import coverage_figures
from fdvf_fast.theory.functions import Construction, FutureFunction, HistoryFunction
from fdvf_fast.theory.matrices import Matrices, PathMatrix, batches, path_matrix, whole_matrix
from fdvf_fast.theory.moments import NearestSolution, PathMoments, SecondMoments
from fdvf_fast.theory.residuals import BellmanResiduals, ClassCoverage, ValueFunction, residuals_of
from fdvf_fast.theory.setting import MAX_HORIZON, Setting, check_numbers
from fdvf_fast.theory.sources import Enumeration, enumeration

METHODS = ("auto", "exact", "monte_carlo")
SAMPLES = 20_000


class Problem:
    """The problem is to evaluate `target` from logs of `behavior`, in a known model.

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
        tables = tables_of(model)
        horizon = checked_horizon(tables, horizon)
        if horizon > MAX_HORIZON:
            raise InputError(f"horizon is {horizon:,}, above the theory's limit of {MAX_HORIZON:,}")
        check_numbers("emission tables", len(tables.emissions), tables.states, tables.observations)
        check_numbers("state values", horizon, tables.states)
        # Outcomes are conditioned on every state, so the policies must be defined in all of them.
        behavior = policy_table(tables, behavior, horizon, "behavior", everywhere=True)
        target = policy_table(tables, target, horizon, "target", everywhere=True)
        discount = real_number("discount", discount, 0, 1)
        shift = real_number("reward_shift", reward_shift)
        self._setting = Setting(tables, behavior, target, horizon, discount, shift)
        options = method, whole_number("samples", samples, 2, 10**12), checked_seed(seed)
        self._histories = PathMoments(self._setting, False, *options)
        self._futures = PathMoments(self._setting, True, *options)

    @property
    def states(self) -> Integers:
        """This gives the model's state behind each row of every matrix and vector.

        A file's state has several rows if what it emits depends on the action that led to it.
        """
        return self._setting.tables.origin.copy()

    @property
    def state_values(self) -> Floats:
        """These are the target's state values V^e [H, S]. Steps count from 0."""
        return self._setting.values[:-1, 1].copy()

    @property
    def occupancy(self) -> Floats:
        """These are the target's state distributions d^e [H, S]."""
        return self._setting.occupancies[:, 1].copy()

    def histories(self, step: int) -> Iterator[PathMatrix]:
        """Yields the columns of B in batches, in memory that does not grow with their number."""
        source = self._listing(False, step)
        return (path_matrix(source, [batch]) for batch in batches(source))

    def futures(self, step: int) -> Iterator[PathMatrix]:
        """Yields the columns of O in batches, in memory that does not grow with their number."""
        source = self._listing(True, step)
        return (path_matrix(source, [batch]) for batch in batches(source))

    def belief_matrix(self, step: int) -> PathMatrix:
        """Gives B, with a column for each history that has positive probability."""
        return whole_matrix(self._listing(False, step))

    def outcome_matrix(self, step: int) -> PathMatrix:
        """Gives O, with a column for each future that has positive probability in some state."""
        return whole_matrix(self._listing(True, step))

    def logged_matrices(self, logs: Any, *, steps: Iterable[int] | None = None) -> Matrices:
        """Gives the columns of B and O for the histories and futures that a log holds."""
        return matrices.restrict_matrices(self._setting, logs, steps)

    def second_moments(self) -> SecondMoments:
        """Sums Σ_H, Σ_F and Σ_R without building B or O."""
        past, ahead = self._histories, self._futures
        (outcome, rewarded), (belief,) = ahead.matrices, past.matrices
        rest: Any = *past.stderrs(), *ahead.stderrs(), past.methods, ahead.methods
        return SecondMoments(belief, outcome, rewarded, *rest)

    def coverage(self) -> Coverage:
        """Gives every coverage coefficient, at every step."""
        return Coverage(coverage_figures(self._histories, self._futures))

    def fdvf(self, construction: str = "weighted", *, nearest: bool = False) -> FutureFunction:
        """Builds the FDVF "importance", "pseudo_inverse", "weighted" or "reward_weighted".

        Where none exists the call is refused, unless `nearest` asks for the least-squares one.
        """
        setting, names = self._setting, tuple(map(str, Construction))
        if construction not in names:
            raise InputError(f"construction must be one of {names}, not {construction!r}")
        kind = Construction(construction)
        solvers = {
            Construction.PSEUDO_INVERSE: self._futures.pseudo_inverse,
            Construction.WEIGHTED: self._futures.weighted,
            Construction.REWARD_WEIGHTED: self._futures.reward_weighted,
        }
        if kind is not Construction.IMPORTANCE:
            solved = self._solved(solvers[kind], f"{kind} FDVF", nearest)
            return FutureFunction(*solved, setting, kind)
        if setting.unsupported.any():
            raise InputError(
                f"at step {setting.unsupported.argmax()} the target takes an action that the"
                " behavior policy never takes, so importance weights cannot give its value"
            )
        unused = np.zeros((setting.horizon, setting.tables.states))
        return FutureFunction(unused, np.zeros(setting.horizon), setting, kind)

    def weights(self, *, nearest: bool = False) -> HistoryFunction:
        """Builds the effective history weights (Eq. 11). `nearest` is as for `fdvf`."""
        solved = self._solved(self._histories.weights, "effective weight", nearest)
        return HistoryFunction(*solved, self._setting)

    def residuals(self, function: ValueFunction) -> BellmanResiduals:
        """Gives both Bellman residuals of a function under this model, by listing all futures.

        The function is an FDVF, perhaps of another model, or any `function(step, futures)` that
        gives a number for each row of a frame like `PathMatrix.index`.
        """
        return residuals_of(self._setting, [function])[0]

    def class_coverage(self, functions: Iterable[ValueFunction]) -> ClassCoverage:
        """Gives IV, Dr and refined coverage for a finite class of what `residuals` takes."""
        if not (members := list(functions)):
            raise InputError("the class of functions is empty")
        return ClassCoverage.of(residuals_of(self._setting, members))

    def _listing(self, futures: bool, step: int) -> Enumeration:
        step = whole_number("step", step, 0, self._setting.horizon - 1)
        return enumeration(self._setting, futures, range(step, step + 1))

    def _solved(
        self, solve: Callable[[int], NearestSolution], name: str, nearest: bool
    ) -> tuple[Floats, Floats]:
        solutions = map(solve, range(self._setting.horizon))
        thetas, uncovered = zip(*((one.theta, one.uncovered) for one in solutions), strict=True)
        for step in [] if nearest else np.flatnonzero(uncovered):
            raise InputError(
                f"no {name} exists at step {step}, where a part of norm {uncovered[step]:.3g} is"
                " uncovered: pass nearest=True for the least-squares solution"
            )
        return np.array(thetas), np.array(uncovered)


def coverage(model: POMDP, behavior: Any, target: Any, horizon: int, **settings: Any) -> Coverage:
    """Tells whether logs of `behavior` can support `target`, by every coefficient at every step.

    The settings are those of `theory.Problem`: discount, reward_shift, method, samples and seed.
    """
    return Problem(model, behavior, target, horizon, **settings).coverage()
