"""Handing rows to a fitted model in the one form that it was fitted on."""

from dataclasses import dataclass
from importlib import import_module
from importlib.util import find_spec
from typing import Any

import numpy as np
import polars as pl

from fdvf_fast.arrays import Integers
from fdvf_fast.errors import InputError
from fdvf_fast.logs.schema.plan import Plan
from fdvf_fast.policies.models.answers import label_series
from fdvf_fast.policies.models.libraries import (
    attribute,
    booster_library,
    needed_names,
    parts,
    trained_names,
)
from fdvf_fast.sources.columns import is_text, nan_as_null
from fdvf_fast.sources.faults import listed
from fdvf_fast.sources.labels import comparable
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
    spelled = {_plain(name): name for name in offered} | {name: name for name in offered}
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


@dataclass(frozen=True)
class Batch:
    """Some rows, with the names and labels that a model was fitted on."""

    model: Any
    rows: pl.DataFrame
    container: str = "polars"
    categorical: frozenset[str] = frozenset()

    @staticmethod
    def of(model: Any, rows: pl.DataFrame, title: str) -> "Batch":
        """Prepares the rows for a model. A plain function, whose model is None, gets them as is."""
        if model is None:
            return Batch(model, rows)
        names = needed_names(model)
        rows = rows.rename(dict(zip(rows.columns, names or rows.columns, strict=True)))
        container = "pandas" if find_spec("pandas") and find_spec("pyarrow") else "polars"
        named, categorical = {_plain(name): name for name in rows.columns}, set()
        for part, columns in parts(model, rows.columns):
            labels = dict(zip(columns or (), attribute(part, "categories_") or (), strict=False))
            if any(None in list(known) for known in labels.values()):
                # Polars spells a gap None, where pandas has NaN.
                container = "polars"
            if booster_library(part):
                # A ColumnTransformer puts its branch's name in front of a column's.
                taken = columns or [name.split("__", 1)[-1] for name in trained_names(part) or ()]
                seen = [
                    rows.get_column(named.get(_plain(name), ""), default=None) for name in taken
                ]
                for place, known in _categories(part, seen, title).items():
                    values = seen[place]
                    if values is not None and (columns or _shares_labels(values, known)):
                        labels[values.name] = known
                        categorical.add(values.name)
                # All its other columns are numbers.
                labels = dict.fromkeys(columns if names == columns and columns else (), ()) | labels
            for name, known in labels.items():
                if name in rows.columns:
                    rows = rows.with_columns(_respelled(rows[name], known, title))
        if names is None and (booster_library(model) or attribute(model, "n_features_in_")):
            container = "pandas" if categorical else "numpy"
        return Batch(model, rows, container, frozenset(categorical))

    def given(self, at: Integers | None = None) -> Any:
        """Gives what the model's method takes, for the rows `at` these places or for all."""
        rows: Any = self.rows.clone() if at is None else self.rows[at]
        if self.container == "numpy":
            rows = rows.to_numpy()
        elif self.container == "pandas":
            rows = rows.cast({pl.Categorical: pl.String, pl.Enum: pl.String}).to_pandas()
            rows = rows.where(rows.notna())
            for name in self.categorical:
                # Both libraries match the categories to those of training by their labels.
                labels = self.rows[name].drop_nulls().unique().sort().to_list()
                rows[name] = import_module("pandas").Categorical(rows[name], labels)
        if booster_library(self.model) == "xgboost":
            return import_module("xgboost").DMatrix(rows, enable_categorical=True)
        return rows


def _plain(name: str) -> str:
    """Spells a column's name as LightGBM records it."""
    return name.replace(" ", "_")


def _known(labels: Any) -> pl.Series:
    return nan_as_null(label_series(np.asarray(labels, object))).drop_nulls()


def _shares_labels(values: pl.Series, labels: Any) -> bool:
    logged, known = comparable(values.drop_nulls().unique(), _known(labels))
    return logged.is_empty() or bool(logged.is_in(known.implode()).any())


def _respelled(values: pl.Series, labels: Any, title: str) -> pl.Series:
    """Turns text into numbers or the reverse, as for "007" and 7, to match a model's `labels`."""
    known, distinct = _known(labels), nan_as_null(values).drop_nulls().unique()
    if is_text(values.dtype) == is_text(known.dtype) or not len(distinct):
        return values
    text = distinct.cast(pl.String)
    # A new label is the model's to deal with, if it is of the same kind as the known ones.
    is_numeric = known.is_empty() or not parse_numbers(known.cast(pl.String)).has_nulls()
    new = text if is_text(known.dtype) else parse_numbers(text)
    new = new.cast(known.dtype if len(known) else pl.Float64, strict=False)
    logged, spelled = comparable(distinct, known)
    trained = logged.replace_strict(spelled, known, default=None, return_dtype=new.dtype)
    trained = trained.fill_null(new) if is_numeric else trained
    if trained.has_nulls():
        raise InputError(
            f"{title} was fitted on {listed(known) or 'numbers'} in column {values.name!r}, where "
            f"the log has {listed(distinct.filter(trained.is_null()).sort())}. Recode the column, "
            f"or {AS_FUNCTION}."
        )
    return values.replace_strict(distinct, trained, default=None)


def _categories(booster: Any, columns: list[pl.Series | None], title: str) -> dict[int, Any]:
    """Gives the labels of each column that a Booster took as a category, by the column's place."""
    if not trained_names(booster):
        return {}
    if booster_library(booster) == "xgboost":
        places = [at for at, kind in enumerate(booster.feature_types or ()) if kind == "c"]
        found = _xgboost_categories(booster, places)
    else:
        found = _lightgbm_categories(booster, columns)
    if found is None:
        raise InputError(
            f"{title} does not record exactly which categories it was fitted on, so {AS_FUNCTION}."
        )
    return found


def _xgboost_categories(booster: Any, places: list[int]) -> dict[int, Any] | None:
    """Reads the labels, which XGBoost records from 3.1, but cuts short if they are not ASCII."""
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
