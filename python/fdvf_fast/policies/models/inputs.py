"""Handing rows to a fitted model in the one form that it was fitted on."""

from collections.abc import Callable
from importlib import import_module
from importlib.util import find_spec
from typing import Any

import numpy as np
import polars as pl

from fdvf_fast.arrays import Integers
from fdvf_fast.errors import InputError
from fdvf_fast.logs.schema.plan import Plan
from fdvf_fast.policies.models import libraries
from fdvf_fast.policies.models.answers import label_series
from fdvf_fast.policies.models.libraries import attribute, booster_library, lightgbm_name
from fdvf_fast.policies.spelling import comparable
from fdvf_fast.sources.columns import is_text, nan_as_null
from fdvf_fast.sources.faults import listed
from fdvf_fast.sources.text import parse_numbers

AS_FUNCTION = (
    "pass from_model a function that prepares the rows as in training, such as "
    "lambda rows: model.predict(rows.to_pandas().astype(X.dtypes)), with features=list(X)"
)


def matched_features(
    given: tuple[str, ...], names: list[str] | None, plan: Plan, title: str
) -> tuple[str, ...]:
    """Finds the log's column for each of a model's `names`, among any features that were given."""
    if names is None:
        return given or tuple(plan.declared_names)
    offered = given or (*plan.header, *plan.added)
    spelled = {lightgbm_name(name): name for name in offered} | {name: name for name in offered}
    found = tuple(spelled.get(name, name) for name in names)
    if not given or set(found) <= set(given):
        return found
    if len(given) != len(found) or any(
        name in found and name != wanted for name, wanted in zip(given, found, strict=True)
    ):
        raise InputError(
            f"{title} was fitted on {listed(names)}, and has features={list(given)!r:.200}. "
            "Name one column of the log for each of the model's, in the model's order."
        )
    return given


def prepared(model: Any, rows: pl.DataFrame, title: str) -> Callable[[Integers | slice], Any]:
    """Gives a function from some places among the rows to those rows, as the model takes them.

    They get the names, labels and container of training. A plain function's model is None.
    """
    if model is None:
        return lambda at: rows[at].clone()
    names, library = libraries.needed_names(model), booster_library(model)
    rows = rows.rename(dict(zip(rows.columns, names or rows.columns, strict=True)))
    has_pandas, categorical = bool(find_spec("pandas") and find_spec("pyarrow")), set()
    for part, columns in libraries.parts(model, rows.columns):
        # A gap that was None in training came from polars, since pandas has NaN.
        has_pandas &= not any(None in list(known) for known in attribute(part, "categories_") or ())
        for name, known in _trained_labels(part, columns, rows, title).items():
            rows = rows.with_columns(_respelled(rows[name], known, title))
            if booster_library(part) and len(known):
                categorical.add(name)
    is_unnamed = names is None and (library or attribute(model, "n_features_in_"))

    def given(at: Integers | slice) -> Any:
        some: Any = rows[at].clone()
        if is_unnamed and not categorical:
            some = some.to_numpy()
        elif is_unnamed or has_pandas:
            some = some.cast({pl.Categorical: pl.String, pl.Enum: pl.String}).to_pandas()
            some = some.where(some.notna())
            for name in categorical:
                # Both libraries match the categories to those of training by their labels.
                labels = rows[name].drop_nulls().unique().sort().to_list()
                some[name] = import_module("pandas").Categorical(some[name], labels)
        if library == "xgboost":
            return import_module("xgboost").DMatrix(some, enable_categorical=True)
        return some

    return given


def _trained_labels(
    part: Any, columns: list[str] | None, rows: pl.DataFrame, title: str
) -> dict[str, Any]:
    """Gives the labels that one part of a model knows in each column. Numbers have no labels."""
    library, categories = booster_library(part), attribute(part, "categories_")
    trained = libraries.trained_names(part) if library or categories else None
    if not (trained or categories):
        return {}
    # A ColumnTransformer puts its branch's name in front of a column's.
    taken = columns or [name.split("__", 1)[-1] for name in trained or ()]
    named = {lightgbm_name(column.name): column for column in rows}
    seen = [named.get(lightgbm_name(name)) for name in taken]
    labels: dict[int, Any] | None = dict(enumerate(categories or ()))
    if library == "xgboost":
        labels = _xgboost_categories(part)
    elif library:
        # An earlier step may make the categories, and LightGBM raises an error if it lacks any.
        labels = _lightgbm_categories(part, seen)
        labels = labels if columns else labels or {}
    if labels is None:
        raise InputError(
            f"{title} does not record exactly which categories it was fitted on, so {AS_FUNCTION}."
        )
    # After a step that may have changed a column, only shared labels show that it has not.
    return {
        values.name: labels.get(place, ())
        for place, values in enumerate(seen)
        if values is not None
        and (columns or (place in labels and _shares_labels(values, labels[place])))
    }


def _known(labels: Any) -> pl.Series:
    """Reads a model's labels. Those that no log can hold, such as intervals, match nothing."""
    try:
        return nan_as_null(label_series(np.asarray(labels, object))).drop_nulls()
    except TypeError:
        return pl.Series([repr(label).encode() for label in labels])


def _shares_labels(values: pl.Series, labels: Any) -> bool:
    logged, known = comparable(values.drop_nulls().unique(), _known(labels))
    return logged.is_empty() or bool(logged.is_in(known.implode()).any())


def _respelled(values: pl.Series, labels: Any, title: str) -> pl.Series:
    """Gives a column the type and the spelling of a model's `labels`, as with 7 for "007"."""
    known, is_word = _known(labels), is_text(values.dtype)
    if known.is_empty() and (values.dtype == pl.Boolean or values.dtype.is_decimal()):
        return values.cast(pl.Float64)
    may_differ = is_word != is_text(known.dtype) or (len(known) and values.dtype.is_numeric())
    if not may_differ or values.dtype == known.dtype or not values.count():
        return values
    distinct = nan_as_null(values).drop_nulls().unique()
    logged, spelled = comparable(distinct, known)
    kind = known.dtype if len(known) else pl.Float64
    trained = logged.replace_strict(spelled, known, default=None, return_dtype=kind)
    if not parse_numbers(known.cast(pl.String)).has_nulls():
        # A new number among numbers is the model's to deal with, if its type can hold it.
        numbers = parse_numbers(distinct.cast(pl.String))
        new = (distinct if is_text(known.dtype) else numbers).cast(kind, strict=False)
        is_changed = new.cast(pl.Float64, strict=False).ne_missing(numbers)
        trained = trained.fill_null(new.set(is_changed, None))
    if trained.has_nulls():
        raise InputError(
            f"{title} was fitted on {listed(known) or 'numbers'} in column {values.name!r}, where "
            f"the log has {listed(distinct.filter(trained.is_null()).sort())}. Recode the column, "
            f"or {AS_FUNCTION}."
        )
    return values.replace_strict(distinct, trained, default=None)


def _xgboost_categories(booster: Any) -> dict[int, Any] | None:
    """Reads the labels, which XGBoost records from 3.1, but garbles if they are not ASCII."""
    places = [at for at, kind in enumerate(booster.feature_types or ()) if kind == "c"]
    if not (places and hasattr(booster, "get_categories")):
        return None if places else {}
    stored = dict(enumerate(booster.get_categories(export_to_arrow=True).to_arrow() or ()))
    found = {at: stored[at][1] for at in places if at in stored and stored[at][1] is not None}
    text = (labels.cast("binary") for labels in found.values() if labels.type == "string")
    if len(found) < len(places) or not all(b"".join(part.to_pylist()).isascii() for part in text):
        return None
    return {at: labels.to_pylist() for at, labels in found.items()}


def _lightgbm_categories(booster: Any, columns: list[pl.Series | None]) -> dict[int, Any] | None:
    """LightGBM lists the labels in the columns' order, but places only the unordered ones."""
    lists, settings = booster.pandas_categorical or [], booster.params
    ranges, names = booster.dump_model(1)["feature_infos"], booster.feature_name()

    def fits(place: int, labels: Any) -> bool:
        codes, values = ranges.get(names[place], {}), columns[place]
        in_range = codes.get("min_value", 0) >= -1 and codes.get("max_value", 0) < len(labels)
        return in_range and (values is None or _shares_labels(values, labels))

    def earliest(direction: int) -> list[int]:
        left = iter(range(len(names))[::direction])
        return [next((at for at in left if fits(at, known)), -1) for known in lists[::direction]]

    places = earliest(1)
    if -1 in places or places != earliest(-1)[::-1]:
        places = settings.get("categorical_column") or settings.get("categorical_feature") or []
    return dict(zip(places, lists, strict=True)) if len(places) == len(lists) else None
