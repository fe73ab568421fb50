"""These functions check the arrays and settings that models are given."""

from numbers import Integral, Real

import numpy as np

from fdvf_fast.arrays import Floats
from fdvf_fast.errors import InputError
from fdvf_fast.model.tables import Tables

MAX_HORIZON = 10_000_000


def whole_number(name: str, value: object, lowest: int, highest: float) -> int:
    if isinstance(value, bool) or not isinstance(value, Integral):
        raise InputError(f"{name} must be a whole number, not {value!r}")
    if not lowest <= int(value) <= highest:
        raise InputError(f"{name} is {value}, outside its limits of {lowest} and {highest:,}")
    return int(value)


def real_number(name: str, value: object, low: float = -np.inf, high: float = np.inf) -> float:
    if isinstance(value, bool) or not isinstance(value, Real) or not np.isfinite(float(value)):
        raise InputError(f"{name} must be a finite number, not {value!r}")
    if not low <= float(value) <= high:
        raise InputError(f"{name} is {value}, outside [{low:g}, {high:g}]")
    return float(value)


def checked_seed(seed: object) -> int:
    return whole_number("seed", seed, 0, 2**64 - 1)


def checked_horizon(tables: Tables, horizon: object) -> int:
    steps = whole_number("horizon", horizon, 1, MAX_HORIZON)
    if tables.max_horizon is not None and steps > tables.max_horizon:
        raise InputError(f"horizon is {steps}, but the model describes {tables.max_horizon} steps")
    return steps


def finite_array(name: str, values: object) -> Floats:
    """Makes a checked copy, so that the caller's later changes cannot undo the checks."""
    try:
        given = np.asarray(values)
        if given.dtype.kind not in "biufO":
            raise TypeError(f"its type is {given.dtype}")
        array = np.array(given, dtype=np.float64, order="C")
    except (TypeError, ValueError) as error:
        raise InputError(f"{name} must be an array of real numbers: {error}") from error
    for place in np.argwhere(~np.isfinite(array))[:1].tolist():
        raise InputError(f"{name}{place} is {array[tuple(place)]}, and must be finite")
    return array
