"""Canonical correlation, from second moments."""

import numpy as np

from fdvf_fast.arrays import Floats

# Features are single precision, so a direction with less of their mean square is only rounding.
RANK_CUT = 1e-6


def whitener(gram: Floats) -> Floats:
    """W, with WᵀGW the identity."""
    size = np.sqrt(gram.diagonal())
    scale = np.divide(1, size, out=np.zeros(len(size)), where=size > 1e-6 * size.max(initial=0))
    values, vectors = np.linalg.eigh(gram * scale * scale[:, None])
    kept = values > RANK_CUT * values.max(initial=0)
    return scale[:, None] * vectors[:, kept] / np.sqrt(values[kept])


def canonical(gram: Floats, split: int) -> tuple[Floats, Floats, Floats]:
    """Directions of the first `split` features and of the others, and their correlations."""
    first, second = whitener(gram[:split, :split]), whitener(gram[split:, split:])
    cross = first.T @ gram[:split, split:] @ second
    left, correlations, right = np.linalg.svd(cross, full_matrices=False)
    return first @ left, second @ right.T, correlations
