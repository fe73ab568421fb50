"""Names for the kinds of array that the package passes around."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

Floats = NDArray[np.float64]
Integers = NDArray[np.int64]
Flags = NDArray[np.bool_]
Indices = NDArray[np.uint32]
Hashes = NDArray[np.uint64]
Singles = NDArray[np.float32]
Codes = NDArray[np.unsignedinteger[Any]]


def code_type(size: int) -> np.dtype[np.unsignedinteger[Any]]:
    """The narrowest unsigned type that holds codes below `size`."""
    return np.dtype(np.uint8 if size <= 1 << 8 else np.uint16 if size <= 1 << 16 else np.uint32)


def ratio_or(numerator: Floats, denominator: Floats, otherwise: Floats | float) -> Floats:
    positive = denominator > 0
    return np.where(positive, numerator / np.where(positive, denominator, 1.0), otherwise)


def sums_by(groups: NDArray[Any], values: NDArray[Any] | None = None, size: int = 0) -> Floats:
    """Adds up the values within each group, or counts the group's members."""
    return np.bincount(groups, values, size).astype(np.float64, copy=False)


def by_column(*parts: NDArray[Any]) -> Singles:
    """Joins columns, and keeps each one contiguous, since NumPy is slow along short rows."""
    columns = [np.atleast_2d(part.T) for part in parts]
    out = np.empty((sum(map(len, columns)), len(parts[0])), np.float32)
    return np.concatenate(columns, out=out).T


def left_over(outcomes: NDArray[Any], inputs: NDArray[Any]) -> Floats:
    """Gives the residuals of the outcomes' columns, by least squares."""
    given = inputs.astype(float, copy=False)
    return outcomes - given @ np.linalg.lstsq(given.T @ given, given.T @ outcomes, 1e-9)[0]
