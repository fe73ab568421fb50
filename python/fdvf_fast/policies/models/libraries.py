"""What the models of scikit-learn, LightGBM and XGBoost record of their training."""

import json
from collections.abc import Iterator
from typing import Any

import numpy as np

_LIBRARIES = ("sklearn", "lightgbm", "xgboost")


def attribute(model: Any, name: str) -> Any:
    """Gives None for a missing attribute, for which some libraries raise errors of their own."""
    try:
        return getattr(model, name)
    except Exception:
        return None


def booster_library(model: Any) -> str | None:
    """Names the library of a Booster, and gives None for any other model."""
    return _library(model) if type(model).__name__ == "Booster" else None


def predicts_probabilities(model: Any) -> bool:
    """Tells whether it is a Booster whose `predict` gives the probabilities of classes."""
    if booster_library(model) == "xgboost":
        objective = json.loads(model.save_config())["learner"]["objective"]["name"]
        return objective in ("binary:logistic", "reg:logistic", "multi:softprob")
    objective = model.dump_model(1).get("objective", "") if booster_library(model) else ""
    return objective.partition(" ")[0] in ("binary", "cross_entropy", "multiclass", "multiclassova")


def lightgbm_name(name: str) -> str:
    """Spells a column's name as LightGBM records it."""
    return name.replace(" ", "_")


def trained_names(model: Any) -> list[str] | None:
    """Lists the columns that a model was fitted on, if they had names."""
    for source in "feature_names_in_", "feature_name_", "feature_names", "feature_name":
        if (found := attribute(model, source)) is not None:
            names = list(map(str, found() if callable(found) else found))
            # LightGBM makes up these names for an array's columns.
            return None if names[:1] in (["Column_0"], []) else names
    return None


def needed_names(model: Any) -> list[str] | None:
    """Lists the columns that a model uses. A pipeline may have been fitted on a whole log."""
    names, first = trained_names(model), model
    # An ensemble reports the names of its first member, which LightGBM may have respelled.
    members = attribute(model, "named_estimators_") or {}
    spaced = (name for member in members.values() for name in trained_names(member) or ())
    spelled = {lightgbm_name(name): name for name in spaced if " " in name}
    names = names and [spelled.get(name, name) for name in names]
    while hasattr(first, "steps") or hasattr(first, "best_estimator_"):
        first = first.steps[0][1] if hasattr(first, "steps") else first.best_estimator_
    if not (names and attribute(first, "transformers_")):
        return names
    used = {name for _, columns in _branches(first, names) for name in columns}
    return [name for name in names if name in used]


def parts(model: Any, columns: list[str] | None) -> Iterator[tuple[Any, list[str] | None]]:
    """Yields a model and all within it, each with the `columns` that reach it unchanged, if any."""
    columns = columns and (trained_names(model) or columns)
    yield model, columns
    if steps := attribute(model, "steps"):
        for _, step in steps:
            yield from parts(step, columns)
            # An imputer, which has statistics, leaves the labels as they are.
            if not (step in (None, "passthrough") or hasattr(step, "statistics_")):
                columns = None
    elif columns and attribute(model, "transformers_"):
        for branch, taken in _branches(model, columns):
            yield from parts(branch, taken)
    elif (is_known := _library(model) in _LIBRARIES) or hasattr(model, "get_params"):
        # A user's wrapper may change the columns before it hands them on.
        for inner in _held(list(getattr(model, "__dict__", {}).values())):
            yield from parts(inner, columns if is_known else None)


def _library(model: Any) -> str:
    return type(model).__module__.partition(".")[0]


def _branches(transformer: Any, names: list[str]) -> Iterator[tuple[Any, list[str]]]:
    """Yields each branch of a ColumnTransformer that is not dropped, with its columns."""
    for _, branch, chosen in transformer.transformers_:
        if isinstance(chosen, slice) and str in (type(chosen.start), type(chosen.stop)):
            last = names.index(chosen.stop or names[-1])
            chosen = slice(names.index(chosen.start or names[0]), last + 1)
        if not isinstance(chosen, slice):
            chosen = [names.index(at) if isinstance(at, str) else at for at in np.ravel(chosen)]
        if branch != "drop":
            yield branch, np.array(names)[chosen].tolist()


def _held(value: Any) -> list[Any]:
    """Finds the models among a wrapper's attributes, whatever the wrapper calls them."""
    if isinstance(value, list | tuple):
        return [model for item in value for model in _held(item)]
    methods = "predict", "predict_proba", "fit"
    return [value] if any(hasattr(type(value), name) for name in methods) else []
