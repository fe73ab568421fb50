"""Handing rows to a fitted model in the form that it was fitted on, which it seldom records."""

from collections.abc import Callable, Iterator
from functools import partial
from importlib import import_module
from importlib.util import find_spec
from typing import Any, TypeAlias

import polars as pl

from fdvf_fast.sources.columns import is_text

Form: TypeAlias = Callable[[pl.DataFrame], Any]

_TAKE_ARRAYS = ("sklearn", "lightgbm", "xgboost")


def attribute(model: Any, name: str) -> Any:
    """None if it lacks it, for which some libraries raise errors of their own."""
    try:
        return getattr(model, name)
    except Exception:
        return None


def own_names(model: Any) -> list[str] | None:
    """The columns that it reads, if it knows them."""
    for source in "feature_names_in_", "feature_name_", "feature_names", "feature_name":
        if (found := attribute(model, source)) is not None:
            names = list(map(str, found() if callable(found) else found))
            # LightGBM makes up these names for an array's columns.
            if names[:1] in (["Column_0"], []):
                return None
            dropped = _dropped(model, names)
            return [name for name in names if name not in dropped]
    return None


def forms(model: Any) -> list[Form]:
    """The kinds of input that it may have been fitted on, the likeliest first."""
    names, library = own_names(model), type(model).__module__.partition(".")[0]
    found: list[Form] = [partial(_named, names)]
    if find_spec("pandas") and find_spec("pyarrow"):
        # Polars spells a gap None, which an encoder fitted on it will have listed.
        encoded = (own for part in _parts(model) for own in attribute(part, "categories_") or ())
        found.insert(any(None in list(own) for own in encoded), partial(_for_pandas, model, names))
    if names is None:
        found.insert(0 if library in _TAKE_ARRAYS else len(found), pl.DataFrame.to_numpy)
    if library == "xgboost" and hasattr(model, "inplace_predict"):
        return [partial(_as_matrix, form) for form in found]
    return found


def _named(names: list[str] | None, rows: pl.DataFrame) -> pl.DataFrame:
    """Columns under other names than the model's stand for its own in their order."""
    if names is None:
        return rows
    if set(names) <= set(rows.columns):
        return pl.DataFrame([rows[name] for name in names])
    if len(names) == rows.width:
        return rows.rename(dict(zip(rows.columns, names, strict=True)))
    return rows


def _for_pandas(model: Any, names: list[str] | None, rows: pl.DataFrame) -> Any:
    rows = _named(names, rows)
    return rows.to_pandas().astype(dict.fromkeys(_categorical(model, rows), "category"))


def _as_matrix(form: Form, rows: pl.DataFrame) -> Any:
    return import_module("xgboost").DMatrix(form(rows), enable_categorical=True)


def _inner(model: Any) -> list[Any]:
    """The fitted steps directly within it."""
    lists = (
        attribute(model, name) or () for name in ("steps", "transformers_", "transformer_list")
    )
    best = attribute(model, "best_estimator_")
    return [part[1] for own in lists for part in own] + [best] * (best is not None)


def _parts(model: Any) -> Iterator[Any]:
    yield model
    for part in _inner(model):
        yield from _parts(part)


def _first_step(model: Any) -> Any:
    """The one that is handed the rows as they are."""
    wraps = attribute(model, "steps") or attribute(model, "best_estimator_") is not None
    return _first_step(_inner(model)[0]) if wraps else model


def _dropped(model: Any, names: list[str]) -> set[str]:
    """A pipeline may have been fitted on a whole log, rewards and all, and use a few columns."""
    for name, treatment, columns in attribute(_first_step(model), "transformers_") or ():
        if name == "remainder" and isinstance(treatment, str) and treatment == "drop":
            if all(isinstance(own, str) for own in columns):
                return set(columns)
            if len(columns) < len(names):
                return {names[place] for place in columns}
    return set()


def _categorical(model: Any, rows: pl.DataFrame) -> list[str]:
    """The columns that a boosted model took as categories."""
    first, last = _first_step(model), list(_parts(model))[-1]
    for part in first, last:
        booster = attribute(part, "booster_") or part
        text = [own.name for own in rows if is_text(own.dtype)]
        if attribute(booster, "pandas_categorical"):
            settings = booster.params if part is first else {}
            places = settings.get("categorical_column") or settings.get("categorical_feature") or ()
            return [name for at, name in enumerate(rows.columns) if at in places or name in text]
        kinds = attribute(part.get_booster() if _is_fitted_xgboost(part) else part, "feature_types")
        if kinds and "c" in kinds:
            pairs = zip(rows.columns, kinds, strict=False)
            return [name for name, kind in pairs if kind == "c"] if part is first else text
    return []


def _is_fitted_xgboost(model: Any) -> bool:
    return hasattr(model, "get_booster") and attribute(model, "n_features_in_") is not None
