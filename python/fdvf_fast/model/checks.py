"""Checks of the arrays and settings that models are given."""

from collections.abc import Callable
from numbers import Integral, Real

import numpy as np

from fdvf_fast.arrays import Flags, Floats, Integers
from fdvf_fast.errors import InputError
from fdvf_fast.model.tables import Tables
from fdvf_fast.policies.form import sums_to_one

MAX_HORIZON = 10_000_000


def whole_number(name: str, value: object, lowest: int, highest: float) -> int:
    if isinstance(value, bool) or not isinstance(value, Integral):
        raise InputError(f"{name} must be a whole number, not {value!r}")
    if not lowest <= int(value) <= highest:
        raise InputError(f"{name} is {value}, outside its limits of {lowest} and {highest:,}")
    return int(value)


def real_number(
    name: str, value: object, lowest: float = -np.inf, highest: float = np.inf
) -> float:
    if isinstance(value, bool) or not isinstance(value, Real) or not np.isfinite(float(value)):
        raise InputError(f"{name} must be a finite number, not {value!r}")
    if not lowest <= float(value) <= highest:
        raise InputError(f"{name} is {value}, outside [{lowest:g}, {highest:g}]")
    return float(value)


def checked_seed(seed: object) -> int:
    return whole_number("seed", seed, 0, 2**64 - 1)


def checked_horizon(tables: Tables, horizon: object) -> int:
    steps = whole_number("horizon", horizon, 1, MAX_HORIZON)
    if tables.max_horizon is not None and steps > tables.max_horizon:
        raise InputError(f"horizon is {steps}, but the model describes {tables.max_horizon} steps")
    return steps


def finite_array(name: str, values: object) -> Floats:
    """A copy, so that the caller's later changes cannot undo the checks."""
    try:
        given = np.asarray(values)
        if given.dtype.kind not in "biufO":
            raise TypeError(f"its type is {given.dtype}")
        array = np.array(given, dtype=np.float64, order="C")
    except (TypeError, ValueError) as error:
        raise InputError(f"{name} must be an array of real numbers: {error}") from error
    if not np.isfinite(array).all():
        place = np.argwhere(~np.isfinite(array))[0].tolist()
        raise InputError(f"{name}{place} is {array[tuple(place)]}, and must be finite")
    return array


def check_sums(
    totals: Floats, terms: int | Integers, exempt: Flags, describe: Callable[[int], str]
) -> None:
    wrong = np.flatnonzero(~sums_to_one(totals, terms) & ~exempt)
    if len(wrong):
        raise InputError(f"{describe(int(wrong[0]))} sums to {totals[wrong[0]]:.9g}, not 1")
