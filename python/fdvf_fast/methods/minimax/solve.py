"""The two losses are minimised over a linear class by reweighted least squares.

With ℓₕ² = shareₕ·(‖mₕ‖² + ridgeₕ·‖Pθₕ‖²), `minimax` minimises Σℓₕ²/2 and `weighted_minimax` Σℓₕ.
Each round of the second is the first with step h weighted by 1/ℓₕ, which never raises its loss.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cache
from typing import Any

import numpy as np
from scipy import sparse
from scipy.linalg import blas, cholesky, solve_triangular
from scipy.sparse.linalg import LinearOperator, cg

from fdvf_fast.arrays import Floats
from fdvf_fast.methods.minimax.equations import Equation

Inverse = Callable[[Floats, float], tuple[Floats, bool]]
"""Given a right side and a relative tolerance, it solves, and tells whether it met that."""

MOST_CONJUGATE_STEPS = 3000
MOST_ROUNDS = 300
MOST_REFINEMENTS = 30
# A round that promises less than this share of the loss is the last. With a ridge, the looser one
# already puts the value within a small part of its standard error.
TOLERANCE = 1e-11
TOLERANCE_WITH_RIDGE = 1e-8
# The normal equations are singular. Damping makes them definite; each round starts from the true
# gradient, so the damping leaves no bias, and rounds from zero end at the least norm.
DAMPING = 1e-9
DAMPING_OF_ROUNDING = 1e-13
# Some ℓₕ are exactly 0 at the optimum, so they are floored: at a share of the reward's scale, or
# of what the ridge charges for a function of that scale.
NORM_FLOOR = 1e-8
NORM_FLOOR_WITH_RIDGE = 0.1


class System(ABC):
    """All steps' equations form one linear map M, of vectors that hold each step's in turn."""

    def __init__(self, equations: Sequence[Equation]) -> None:
        self.equations = equations
        steps = np.arange(len(equations))
        self.row_step = np.repeat(steps, [part.current.shape[0] for part in equations])
        self.column_step = np.repeat(steps, [part.current.shape[1] for part in equations])
        self.reward = np.concatenate([part.reward for part in equations])
        self.ridge = np.array([part.ridge for part in equations])
        self.shares = np.array([part.share for part in equations])
        self._free = np.concatenate([part.free for part in equations])
        self._row_starts = self.row_step.searchsorted(steps)
        self._column_starts = self.column_step.searchsorted(steps)

    @abstractmethod
    def times(self, coefficients: Floats) -> Floats: ...

    @abstractmethod
    def transposed_times(self, moments: Floats) -> Floats: ...

    @abstractmethod
    def inverse(self, weights: Floats, ridge: Floats, damping: Floats) -> Inverse:
        """Inverts Σₕ weightsₕ(MₕᵀMₕ + ridgeₕ·Pₕ) + dampingₕ·Iₕ, where P is `penalised`."""

    def penalised(self, coefficients: Floats) -> Floats:
        """Takes each step's free direction out of the coefficients."""
        along = self.sum_by_step(self._free * coefficients)
        return coefficients - along[self.column_step] * self._free

    def sum_by_step(self, by_column: Floats) -> Floats:
        return np.add.reduceat(by_column, self._column_starts)

    def squares_by_step(self, moments: Floats) -> Floats:
        return np.add.reduceat(moments**2, self._row_starts)

    def split(self, coefficients: Floats) -> list[Floats]:
        return np.split(coefficients, self._column_starts[1:])

    def split_moments(self, moments: Floats) -> list[Floats]:
        return np.split(moments, self._row_starts[1:])


class _Blocks:
    """An equation m = reward + following·θ′ − current·θ is kept with its matrices' products."""

    def __init__(self, equation: Equation) -> None:
        self.current = equation.current
        self.following = equation.following + equation.left @ equation.right.T
        if equation.endless:
            self.current = self.current - self.following
        self.square = self.current.T @ self.current
        self.coupling = -self.current.T @ self.following
        self.next = self.following.T @ self.following


class DenseSystem(System):
    """The normal equations are block-tridiagonal, so Cholesky's cost is linear in the steps."""

    def __init__(self, equations: Sequence[Equation]) -> None:
        super().__init__(equations)
        # A pooled fit repeats one equation.
        self._blocks = list(map(cache(_Blocks), equations))

    def times(self, coefficients: Floats) -> Floats:
        parts = self.split(coefficients)
        moments = [-blocks.current @ part for blocks, part in zip(self._blocks, parts, strict=True)]
        for step, part in enumerate(parts[1:]):
            moments[step] += self._blocks[step].following @ part
        return np.concatenate(moments)

    def transposed_times(self, moments: Floats) -> Floats:
        parts = self.split_moments(moments)
        sums = [-part @ blocks.current for blocks, part in zip(self._blocks, parts, strict=True)]
        for step, part in enumerate(parts[:-1]):
            sums[step + 1] += part @ self._blocks[step].following
        return np.concatenate(sums)

    def inverse(self, weights: Floats, ridge: Floats, damping: Floats) -> Inverse:
        diagonals: list[Floats] = []
        links: list[Floats] = []
        passed: Floats | float = 0.0
        for step, (blocks, weight) in enumerate(zip(self._blocks, weights, strict=True)):
            free = self.equations[step].free
            square = weight * (blocks.square - np.outer(ridge[step] * free, free))
            square += passed
            square[np.diag_indices(len(square))] += weight * ridge[step] + damping[step]
            diagonals.append(cholesky(square.T, overwrite_a=True, check_finite=False))
            if len(diagonals) < len(weights):
                links.append(blas.dtrsm(weight, diagonals[-1], blocks.coupling, trans_a=True))
                passed = weight * blocks.next - links[-1].T @ links[-1]

        def solve(right: Floats, tolerance: float) -> tuple[Floats, bool]:
            parts = self.split(right.copy())
            for step, upper in enumerate(diagonals):
                if step:
                    parts[step] -= parts[step - 1] @ links[step - 1]
                parts[step] = solve_triangular(upper, parts[step], "T", check_finite=False)
            for step, upper in reversed(list(enumerate(diagonals))):
                if step < len(links):
                    parts[step] -= links[step] @ parts[step + 1]
                parts[step] = solve_triangular(upper, parts[step], check_finite=False)
            return np.concatenate(parts), True

        return solve


class SparseSystem(System):
    """Tabular features are solved by conjugate gradients, since a factor would fill in."""

    def __init__(self, equations: Sequence[Equation]) -> None:
        super().__init__(equations)
        rows, columns = len(self.row_step), len(self.column_step)
        endless = equations[0].endless
        backups = equations if endless else equations[:-1]
        skipped = 0 if endless else equations[0].current.shape[1]
        ranks = sum(backup.left.shape[1] for backup in backups)
        current = _diagonal([part.current for part in equations], 0, 0, (rows, columns))
        following = _diagonal([part.following for part in backups], 0, skipped, (rows, columns))
        self._matrix = following - current
        self._left = _diagonal([part.left for part in backups], 0, 0, (rows, ranks))
        self._right = _diagonal([part.right for part in backups], skipped, 0, (columns, ranks))
        self._transposes = self._matrix.T, self._left.T, self._right.T

    def times(self, coefficients: Floats) -> Floats:
        return self._matrix @ coefficients + self._left @ (self._transposes[2] @ coefficients)

    def transposed_times(self, moments: Floats) -> Floats:
        return self._transposes[0] @ moments + self._right @ (self._transposes[1] @ moments)

    def inverse(self, weights: Floats, ridge: Floats, damping: Floats) -> Inverse:
        by_row, penalty = weights[self.row_step], (weights * ridge)[self.column_step]
        extra, shape = damping[self.column_step], (len(self.column_step),) * 2
        # One scale a step keeps together the many eigenvalues that only the ridge supplies.
        scale = sparse.diags_array(1 / weights[self.column_step])

        def product(vector: Floats) -> Floats:
            fitted = self.transposed_times(by_row * self.times(vector))
            return fitted + penalty * self.penalised(vector) + extra * vector

        def solve(right: Floats, tolerance: float) -> tuple[Floats, bool]:
            normal: Any = LinearOperator(shape, product, dtype=np.float64)
            found, failed = cg(normal, right, rtol=tolerance, maxiter=MOST_CONJUGATE_STEPS, M=scale)
            return found, not failed

        return solve


def _diagonal(blocks: Sequence[Any], row: int, column: int, shape: tuple[int, int]) -> Any:
    """Makes a sparse matrix with `blocks` along a diagonal that starts at (`row`, `column`)."""
    if not blocks:
        return sparse.csr_array(shape)
    joined: Any = sparse.block_diag([sparse.coo_array(block) for block in blocks], format="coo")
    return sparse.csr_array((joined.data, (joined.row + row, joined.col + column)), shape=shape)


@dataclass(frozen=True)
class Minimum:
    """The minimiser θ of a loss gives the value, and the weights w that its error is made of.

    For any V, the value is Ê[V(f₁)] + Σₕ Ê[wₕδₕ(V)] − `unmatched`ᵀθ(V), with the same weights.
    The least loss fits the noise in the moments, so its residuals would overstate the standard
    error several times. They are taken at `tame_values`, under a ridge as large as that noise.
    """

    system: System
    value: float
    tame_values: Floats
    attenuation: float  # how far that ridge moves the value, as the noise does already
    weights: Floats  # in each step's basis of ψ
    unmatched: Floats  # the part of the target's mean of φ that the weights do not reproduce
    losses: Floats  # each step's term of the paper's loss, which has no ridge
    rounds: int
    converged: bool


def minimise(
    system: System, first: Floats, weighted: bool, reward_scale: float, noise: Floats
) -> Minimum:
    """Minimises a loss. `first` is Ê[φ(f₁)], and `noise` is what sampling adds to each MₕᵀMₕ."""
    shares = system.shares
    values, weights = np.zeros(len(system.column_step)), shares
    floor = reward_scale * np.maximum(NORM_FLOOR, NORM_FLOOR_WITH_RIDGE * np.sqrt(system.ridge))
    tolerance = TOLERANCE_WITH_RIDGE if system.ridge.any() else TOLERANCE
    inverse = _inverse(system, weights, system.ridge)
    moments, rounds, converged, reweighing = system.reward, 0, False, False
    while not converged and rounds < (MOST_ROUNDS if reweighing else MOST_REFINEMENTS):
        rounds += 1
        penalised = system.penalised(values)
        squares = system.squares_by_step(moments) + system.ridge * system.sum_by_step(penalised**2)
        rounding = 1e-12 * (reward_scale + np.abs(values).max())
        if reweighing:
            weights = np.sqrt(shares / np.maximum(squares, np.maximum(floor, 100 * rounding) ** 2))
            weights /= weights.max()
            inverse = _inverse(system, weights, system.ridge)
        gradient = system.transposed_times(weights[system.row_step] * moments)
        gradient += (weights * system.ridge)[system.column_step] * penalised
        step, reached = inverse(gradient, 0.1 if reweighing else 1e-5)
        values = values - step
        moments = system.reward + system.times(values)
        converged = gradient @ step <= weights @ (tolerance * squares + rounding**2)
        if not reached:
            converged = False
            break
        # Least squares is the start; once it has settled, or has had its chance, reweighing begins.
        if weighted and not reweighing and len(shares) > 1 and (converged or rounds == 3):
            converged, reweighing = False, True
    wanted = np.zeros_like(values)
    wanted[: len(first)] = first
    adjoint, reached = inverse(wanted, 1e-5)
    del inverse
    matching = weights[system.row_step] * system.times(adjoint)
    # The ridge is doubled too, so that its pull is counted.
    extra = system.ridge + noise
    pull = (weights * extra)[system.column_step] * system.penalised(values)
    shrinkage, tamed = _inverse(system, weights, system.ridge + extra)(pull, 1e-5)
    squares = shares * system.squares_by_step(moments)
    return Minimum(
        system,
        float(wanted @ values),
        values - shrinkage,
        -float(wanted @ shrinkage),
        -matching / shares[system.row_step],
        wanted - system.transposed_times(matching),
        np.sqrt(squares) if weighted else squares / 2,
        rounds,
        bool(converged and reached and tamed),
    )


def _inverse(system: System, weights: Floats, ridge: Floats) -> Inverse:
    before = np.append(0.0, weights[:-1])
    damping = weights * np.maximum(DAMPING - ridge, 0) + DAMPING_OF_ROUNDING * (weights + before)
    return system.inverse(weights, ridge, damping)
