"""Σψδ for every candidate at one step of a batch, by the cheaper of two routes."""

from typing import NamedTuple

import numpy as np

from fdvf_fast._native import loss
from fdvf_fast.arrays import Floats
from fdvf_fast.methods.minimax.classes import Values, Weights
from fdvf_fast.methods.minimax.matrix import BlockArrays, FeatureMatrix

# Tables of ψ against φ pay off when there are this many rows for each of their entries.
ROWS_PER_ENTRY = 1.0


class Rows(NamedTuple):
    """`weight` is each episode's, and defaults to 1."""

    ratio: Floats
    reward: Floats
    weight: Floats | None
    discount: float

    def weighted(self, values: Floats) -> Floats:
        return values if self.weight is None else self.weight * values


def residual_sums(
    rows: Rows, now: Values, following: Values, weights: Weights
) -> tuple[list[Floats], Floats]:
    """Σψ·[δ, μ − 1] for each of the history's matrices, and [Σμy, ΣV]."""
    history = weights.matrices[0]
    if now.matrix is not None:
        entries = history.width * now.matrix.width
        if ROWS_PER_ENTRY * entries <= len(rows.ratio):
            return _through_moments(rows, now.matrix, now.numbers, following, history)
    candidates = now.numbers.shape[1]
    blocks = [block for matrix in weights.matrices for block in matrix.arrays]
    parts = loss.residual_sums(rows, _in_panels(now), _in_panels(following), blocks, _panels(now))
    raw, sums = (np.hstack(list(part))[:, :candidates] for part in parts)
    edges = np.cumsum([matrix.width for matrix in weights.matrices])[:-1]
    excess = rows.weighted(rows.ratio - 1)
    return [
        np.hstack([part, matrix.totals(excess)])
        for matrix, part in zip(weights.matrices, np.split(raw, edges), strict=True)
    ], sums


def _through_moments(
    rows: Rows, future: FeatureMatrix, theta: Floats, following: Values, history: FeatureMatrix
) -> tuple[list[Floats], Floats]:
    """As c + γNθ′ − Aθ, so that a row costs the same however many candidates there are.

    Both sides begin with a block of indicators that covers every row, and so adds up to 1.
    """
    ratio, cross = rows.weighted(rows.ratio), history.cross(future, rows.weight)
    values, backups = cross @ theta, history.totals(ratio * rows.reward)
    if following.matrix is not None:
        after = history.cross(following.matrix, ratio) @ following.numbers
        backups = backups + rows.discount * after
    ones = cross[:, : future.widths[0]].sum(1, keepdims=True)
    totals = np.hstack([backups - values, history.totals(ratio) - ones])
    covering = slice(history.widths[0])
    return [totals], np.array(
        np.broadcast_arrays(backups[covering].sum(0), values[covering].sum(0))
    )


def _panels(values: Values) -> int:
    return -(-values.numbers.shape[1] // loss.PANEL)


def _in_panels(values: Values) -> tuple[list[BlockArrays] | None, Floats]:
    matrix, count = values.matrix, _panels(values)
    numbers = values.numbers
    panels = np.zeros((len(numbers), count, loss.PANEL))
    panels.reshape(len(numbers), count * loss.PANEL)[:, : numbers.shape[1]] = numbers
    if matrix is None:
        return None, panels
    return matrix.arrays, np.ascontiguousarray(panels.transpose(1, 0, 2))
