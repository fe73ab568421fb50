"""One step's instrumental-variable regression, in which the history instruments the future."""

from dataclasses import dataclass

import numpy as np

from fdvf_fast.arrays import Floats, Integers
from fdvf_fast.methods.gram import Gram
from fdvf_fast.methods.lapack import divide_by_triangle, eigenpairs_above, pivoted_cholesky

# A feature is dropped when the others explain all but this share of its mean square.
RANK_CUT = 1e-10
# Canonical correlations must pass this multiple of the largest that noise alone would give.
NOISE_EDGE = 1.5


@dataclass(frozen=True)
class Whitener:
    """An orthonormal basis: the features `kept`, times the inverse of the upper `factor`."""

    kept: Integers
    factor: Floats
    width: int

    @staticmethod
    def of(gram: Floats) -> "Whitener":
        present = np.flatnonzero(gram.diagonal() > 0)
        scale = np.sqrt(gram.diagonal()[present])
        part = gram if len(present) == len(gram) else gram.take(present, 0).take(present, 1)
        unit = part * (1 / scale)
        unit *= 1 / scale[:, None]
        factor, order = pivoted_cholesky(unit, RANK_CUT)
        return Whitener(present[order], np.asfortranarray(factor * scale[order]), len(gram))

    @property
    def rank(self) -> int:
        return len(self.kept)

    def whiten(self, moments: Floats) -> Floats:
        """Moments against the features [width, k], as moments against the basis [rank, k]."""
        return divide_by_triangle(self.factor, moments[self.kept].T, on_right=True).T

    def unwhiten(self, coordinates: Floats) -> Floats:
        """Coefficients of the basis [rank, k], as coefficients of the features [width, k]."""
        coefficients = np.zeros((self.width, coordinates.shape[1]))
        coefficients[self.kept] = divide_by_triangle(self.factor, coordinates.copy("F"))
        return coefficients


@dataclass(frozen=True)
class Identification:
    """The canonical directions of the future that the history identifies.

    Along them the coefficient of φ̃ⱼ is (σⱼÊ[ψ̃ⱼY] − κÊ[φ̃ⱼY]) / (σⱼ² − κ), where κ removes the
    bias of many instruments. Along all others it is that of plain regression.
    """

    history: Whitener
    future: Whitener
    cross: Floats
    """Ê[ψφᵀ] between the two bases."""
    history_directions: Floats
    future_directions: Floats
    correlations: Floats
    kappa: float

    @staticmethod
    def of(gram: Gram, edge: float = NOISE_EDGE) -> "Identification":
        history, future = Whitener.of(gram.history), Whitener.of(gram.future)
        kept = gram.cross.take(history.kept, 0).take(future.kept, 1).T
        half = divide_by_triangle(history.factor, kept, on_right=True)
        cross = divide_by_triangle(future.factor, half, transposed=True).T
        index = np.arange(min(history.rank, future.rank))
        noise = (np.sqrt(history.rank - index) + np.sqrt(future.rank - index)) ** 2 / gram.episodes
        floor = np.maximum(edge * noise, RANK_CUT)
        squares, directions = _leading_eigenpairs(cross.T @ cross, floor)
        correlations = np.sqrt(squares)
        kappa = max(history.rank - len(squares) - 1, 0) / gram.episodes
        partners = cross @ directions / correlations
        return Identification(history, future, cross, partners, directions, correlations, kappa)

    @property
    def rank(self) -> int:
        return len(self.correlations)

    @property
    def _gain(self) -> Floats:
        return (self.correlations / (self.correlations**2 - self.kappa))[:, None]

    def value(self, by_history: Floats, by_future: Floats) -> Floats:
        """θ, from Ê[ψY] and Ê[φY]."""
        return self.future.unwhiten(self._coordinates(self.history.whiten(by_history), by_future))

    def misfit(self, by_history: Floats, by_future: Floats) -> Floats:
        """‖Ê[ψ̃(Y − V)]‖² for each lane: what the history still predicts of the residual."""
        whitened = self.history.whiten(by_history)
        return ((whitened - self.cross @ self._coordinates(whitened, by_future)) ** 2).sum(0)

    def _coordinates(self, whitened_history: Floats, by_future: Floats) -> Floats:
        regression = self.future.whiten(by_future)
        explained = self.correlations[:, None] * (self.future_directions.T @ regression)
        left_over = self.history_directions.T @ whitened_history - explained
        return regression + self.future_directions @ (self._gain * left_over)

    def weight(self, wanted: Floats) -> tuple[Floats, Floats]:
        """The coefficients on ψ and φ of the w with Ê[wφ] = `wanted`: `value`, transposed."""
        regression = self.future.whiten(wanted)
        along = self._gain * (self.future_directions.T @ regression)
        rest = regression - self.future_directions @ (self.correlations[:, None] * along)
        return self.history.unwhiten(self.history_directions @ along), self.future.unwhiten(rest)


def _leading_eigenpairs(matrix: Floats, floor: Floats) -> tuple[Floats, Floats]:
    """Eigenpairs from the largest down, for as long as each passes its entry of `floor`."""
    reach = 12
    while len(floor):
        # The floor falls, so the first `reach` pairs can pass only if they pass this.
        values, vectors = eigenpairs_above(matrix, floor[:reach][-1])
        count = int(np.cumprod(values[: len(floor)] > floor[: len(values)]).sum())
        if count < reach or reach >= len(floor):
            return values[:count], vectors[:, :count].copy()
        reach = 4 * count
    return np.empty(0), np.empty((len(matrix), 0))
