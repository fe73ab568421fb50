"""Results pickle as versioned plain data, so that their classes can move.

A pickle names nothing but `restore`, which must therefore stay in this module. To rename a stored
class or to change its fields, raise `VERSION` and add a step to `_migrated`.
"""

import io
import pickle
from collections.abc import Mapping
from contextlib import suppress
from typing import Any

import numpy as np
import polars as pl

VERSION = 1
"""Version 0 is what releases pickled by naming their classes, which must stay importable."""
_CLASSES: dict[str, type["Stored"]] = {}


class Stored:
    """An object that pickles as the name of its class, a version, and its fields as plain data."""

    def __init_subclass__(cls) -> None:
        _CLASSES.setdefault(cls.__name__, cls)

    def __reduce__(self) -> tuple[Any, ...]:
        return restore, (type(self).__name__, VERSION, _packed(vars(self)))

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(_migrated(type(self).__name__, 0, state))


def restore(kind: str, version: int, packed: Any) -> Stored:
    """Rebuilds an object of the class named `kind`, as pickled by this release or an older one."""
    if version > VERSION:
        raise pickle.UnpicklingError("A newer fdvf_fast stored this result: upgrade to open it.")
    restored = object.__new__(_CLASSES[kind])
    vars(restored).update(_migrated(kind, version, _unpacked(packed)))
    return restored


def _packed(value: Any) -> Any:
    """Writes every container as a pair of a tag and its contents. Frames become Arrow files."""
    match value:
        case np.generic():
            return value.item()
        case np.ndarray():
            return "array", (value.ravel().tolist(), value.dtype.str, value.shape)
        case pl.DataFrame():
            return "frame", value.write_ipc(None).getvalue()
        case pl.Series():
            return "series", _packed(value.to_frame())
        case pl.Expr():
            return "expression", (value.meta.serialize(), str(value))
        case Mapping():
            return "dict", [_packed(pair) for pair in value.items()]
        case list() | tuple():
            return "list" if isinstance(value, list) else "tuple", list(map(_packed, value))
    return value


def _unpacked(packed: Any) -> Any:
    match packed:
        case "array", (values, dtype, shape):
            return np.array(values, dtype).reshape(shape)
        case "frame", arrow:
            return pl.read_ipc(arrow)
        case "series", frame:
            return _unpacked(frame).to_series()
        case "expression", (serialized, text):
            # Another version of polars may misread it, and the rest of the result must still open.
            with suppress(pl.exceptions.PolarsError):
                if str(expression := pl.Expr.deserialize(io.BytesIO(serialized))) == text:
                    return expression
            return None
        case tag, items:
            return {"dict": dict, "list": list, "tuple": tuple}[tag](map(_unpacked, items))
    return packed


def _migrated(kind: str, version: int, state: dict[str, Any]) -> dict[str, Any]:
    """Brings stored fields up to date. A new field with a plain default needs no step here."""
    if version == 0 and kind == "Group":
        state = state if "gaps" in state else _with_differences(**state)
        renamed = {"weak_noise": "noise", "weak_stderrs": "planning_stderrs"}
        return {"_levels": {}} | {renamed.get(name, name): part for name, part in state.items()}
    if version == 0 and kind == "TreePolicy":
        return {"actions": pl.Series("action", state["actions"]), "root": state["root"]}
    if version == 0 and kind == "Learned":
        kept = state["keeps_logging"]
        vars(state["_rules"]).update(keeps_logging=kept, is_stand_in=kept)
        return {"_rules": state["_rules"], "_comparison": state["_comparison"]}
    if version == 0 and kind == "Policy" and state.get("_learned"):
        return {"_form": state["_learned"]}
    return state


def _with_differences(estimates: Any, covariance: Any, bias: Any, freedom: Any) -> dict[str, Any]:
    """Works out a group's differences. The first release stored only the values."""
    values, variances = np.array([estimate.value for estimate in estimates]), covariance.diagonal()
    with np.errstate(invalid="ignore", over="ignore"):
        variance = np.maximum(np.add.outer(variances, variances) - 2 * covariance, 0)
        gaps = np.subtract.outer(values, values)
        stderrs = np.sqrt(variance + np.add.outer(bias**2, bias**2))
    notices = {
        (i, j): tuple(dict.fromkeys(estimates[i].warnings + estimates[j].warnings))
        for j in range(len(values))
        for i in range(j)
    }
    return {
        "estimates": estimates,
        "gaps": gaps,
        "stderrs": stderrs,
        "weak_noise": np.sqrt(variance),
        "weak_stderrs": stderrs,
        "freedom": np.minimum.outer(freedom, freedom),
        "notices": notices,
        "covariance": covariance,
    }
