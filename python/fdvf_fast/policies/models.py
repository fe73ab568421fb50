"""A fitted model, or any function of a batch of rows, as a policy."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial
from importlib import import_module
from importlib.util import find_spec
from typing import Any

import numpy as np
import polars as pl

from fdvf_fast.arrays import Floats
from fdvf_fast.errors import InputError
from fdvf_fast.sources.columns import is_text
from fdvf_fast.sources.faults import listed

_METHODS = {
    "action": ("predict",),
    "probabilities": ("predict_proba", "predict"),
    "scores": ("decision_function", "predict"),
}


class ModelError(InputError):
    """A model failed on some rows, of which this is one."""

    def __init__(self, message: str, row: int = 0) -> None:
        super().__init__(message)
        self.row = row


@dataclass(frozen=True)
class Model:
    model: Any
    features: tuple[str, ...] | None
    """None is the observation."""
    actions: pl.Series | None
    output: str
    epsilon: float

    @staticmethod
    def of(
        model: Any, features: str | Sequence[str] | None, actions: Any, output: str, epsilon: float
    ) -> "Model":
        if output not in _METHODS:
            raise InputError(f"output must be one of {listed(_METHODS)}, not {output!r:.80}.")
        if not (isinstance(epsilon, int | float | np.number) and 0 <= epsilon <= 1):
            raise InputError(f"epsilon must lie between 0 and 1, not {epsilon!r:.80}.")
        names = (
            _own_names(model)
            if features is None
            else [features]
            if isinstance(features, str)
            else list(features)
        )
        if names is not None and not (names and all(isinstance(name, str) for name in names)):
            raise InputError(f"features= takes the names of columns, not {features!r:.80}.")
        labels = _attribute(model, "classes_") if actions is None else actions
        found = Model(
            model,
            None if names is None else tuple(map(str, names)),
            None if labels is None else _labels(labels),
            output,
            float(epsilon),
        )
        if found._method() is None:
            raise InputError(
                f"from_model takes a function, or a model with {' or '.join(_METHODS[output])}, "
                f"not {model!r:.80}."
            )
        return found

    @property
    def needs_actions(self) -> bool:
        return self.actions is None and (self.output != "action" or self.epsilon > 0)

    def on(self, observation: Sequence[str]) -> "Model":
        return replace(self, features=self.features or tuple(observation))

    def _method(self) -> Callable[..., Any] | None:
        found = (_attribute(self.model, name) for name in _METHODS[self.output])
        return next(filter(None, found), self.model if callable(self.model) else None)

    def choose(self, rows: pl.DataFrame) -> pl.Series | Floats:
        """Each row's action, or [rows, actions] of probabilities. A row without an answer is null,
        or NaN."""
        answer = self._predicted(rows)
        if self.output == "action":
            taken = self._taken(answer, rows.height)
            if not self.epsilon:
                return taken
            assert self.actions is not None
            place = taken.replace_strict(
                self.actions, range(len(self.actions)), default=None, return_dtype=pl.Float64
            )
            if (unknown := place.is_null() & taken.is_not_null()).any():
                row = int(unknown.arg_true()[0])
                raise ModelError(
                    f"gives the action {taken[row]!r}, which is not among {listed(self.actions)},",
                    row,
                )
            places = place.to_numpy()[:, None]
            chances = (places == np.arange(len(self.actions))) + 0 * places
        else:
            chances = self._matrix(answer, rows.height)
            if self.output == "scores":
                best = chances.argmax(1)[:, None] == np.arange(chances.shape[1])
                chances = np.where(np.isnan(chances).any(1, keepdims=True), np.nan, best)
        return (1 - self.epsilon) * chances + self.epsilon / chances.shape[1]

    def _taken(self, answer: Any, rows: int) -> pl.Series:
        values = answer if isinstance(answer, pl.Series) else np.asarray(answer)
        if values.shape not in ((rows,), (rows, 1)):
            raise ModelError(
                f"returns the shape {values.shape} for {rows:,} rows, and should return an action "
                "for"
                'each. For a column for each action, pass output="probabilities" or "scores". '
                "It was first asked"
            )
        taken = values if isinstance(values, pl.Series) else _series(values.ravel())
        taken = taken.fill_nan(None) if taken.dtype.is_float() else taken
        if self.actions is None:
            return taken
        # A model that was fitted to codes answers in codes, for which `actions` gives the labels.
        classes = _attribute(self.model, "classes_")
        if classes is None and taken.dtype.is_numeric() and is_text(self.actions.dtype):
            classes = range(len(self.actions))
        if (
            classes is None
            or len(classes) != len(self.actions)
            or set(classes) == set(self.actions)
        ):
            return taken.cast(pl.String) if is_text(taken.dtype) else taken
        return taken.replace_strict(_labels(classes), self.actions, default=None)

    def _matrix(self, answer: Any, rows: int) -> Floats:
        assert self.actions is not None
        names = list(map(str, getattr(answer, "columns", ())))
        try:
            matrix = np.asarray(answer, np.float64)
        except (TypeError, ValueError) as error:
            raise ModelError(
                f"returns {self.output} that are not numbers ({error}), first"
            ) from error
        if matrix.shape == (rows,) and len(self.actions) == 2 and self._method() is not self.model:
            # Models of two classes give the second one's probability, or its score against 0.
            matrix = np.column_stack([(self.output == "probabilities") * (1 - matrix), matrix])
        if matrix.shape != (rows, len(self.actions)):
            raise ModelError(
                f"returns the shape {matrix.shape} for {rows:,} rows, and should return a column "
                f"for each of the actions {listed(self.actions)}. It was first asked"
            )
        labels = list(map(str, self.actions))
        return (
            matrix[:, [names.index(label) for label in labels]]
            if set(names) == set(labels)
            else matrix
        )

    def _predicted(self, rows: pl.DataFrame) -> Any:
        method, failures = self._method(), []
        assert method is not None
        for form in self._forms():
            try:
                return method(form(rows))
            except Exception as error:
                failures.append((form, error))
        form, cause = failures[0]
        first, end = 0, rows.height
        while end - first > 1:
            middle = (first + end) // 2
            try:
                method(form(rows[first:middle]))
                first = middle
            except Exception:
                end = middle
        raise ModelError(f"raised {type(cause).__name__} ({cause!s:.300})", first) from cause

    def _forms(self) -> list[Callable[[pl.DataFrame], Any]]:
        """The kinds of input that it may have been fitted on, the likeliest first."""
        model, names = self.model, _own_names(self.model)
        if self._method() is model:
            return [lambda rows: rows]
        library = type(model).__module__.partition(".")[0]

        def named(rows: pl.DataFrame) -> pl.DataFrame:
            renamed = (
                names is not None and len(names) == rows.width and set(names) != set(rows.columns)
            )
            return (
                rows.rename(dict(zip(rows.columns, names or (), strict=True)))
                if renamed
                else rows.select(names or rows.columns)
            )

        def for_pandas(rows: pl.DataFrame) -> Any:
            frame = named(rows).to_pandas()
            return frame.astype(dict.fromkeys(_categorical(model, named(rows)), "category"))

        forms: list[Callable[[pl.DataFrame], Any]] = [named]
        if find_spec("pandas") and find_spec("pyarrow"):
            # Polars spells a gap None, which an encoder fitted on it will have listed.
            forms.insert(any(None in list(own) for own in _encoded_labels(model)), for_pandas)
        if names is None:
            forms.insert(
                0 if library in ("sklearn", "lightgbm", "xgboost") else len(forms),
                pl.DataFrame.to_numpy,
            )
        if library == "xgboost" and hasattr(model, "inplace_predict"):
            return [partial(_as_matrix, form) for form in forms]
        return forms


def _as_matrix(form: Callable[[pl.DataFrame], Any], rows: pl.DataFrame) -> Any:
    return import_module("xgboost").DMatrix(form(rows), enable_categorical=True)


def _attribute(model: Any, name: str) -> Any:
    """Some libraries raise errors of their own for what a model lacks."""
    try:
        return getattr(model, name)
    except Exception:
        return None


def _own_names(model: Any) -> list[str] | None:
    for attribute in "feature_names_in_", "feature_name_", "feature_names", "feature_name":
        if (names := _attribute(model, attribute)) is not None:
            names = list(map(str, names() if callable(names) else names))
            # LightGBM makes up these names for an array's columns.
            return None if names[:1] in (["Column_0"], []) else names
    return None


def _parts(model: Any) -> Iterator[Any]:
    """A model, and the fitted steps within it."""
    yield model
    for attribute in "steps", "transformers_", "transformer_list":
        for part in _attribute(model, attribute) or ():
            yield from _parts(part[1])
    if (best := _attribute(model, "best_estimator_")) is not None:
        yield from _parts(best)


def _encoded_labels(model: Any) -> list[Any]:
    return [labels for part in _parts(model) for labels in _attribute(part, "categories_") or ()]


def _categorical(model: Any, rows: pl.DataFrame) -> list[str]:
    """The columns that a boosted model took as categories."""
    booster = _attribute(model, "booster_") or model
    if _attribute(booster, "pandas_categorical"):
        places = (
            booster.params.get("categorical_column")
            or booster.params.get("categorical_feature")
            or ()
        )
        return [
            name
            for place, name in enumerate(rows.columns)
            if place in places or is_text(rows[name].dtype)
        ]
    booster = model.get_booster() if hasattr(model, "get_booster") else model
    kinds = zip(rows.columns, _attribute(booster, "feature_types") or (), strict=False)
    return [name for name, kind in kinds if kind == "c"]


def _series(values: Any) -> pl.Series:
    if values.dtype != object:
        return pl.Series("action", values)
    return pl.Series(
        "action", np.where(values == values, values, np.array(None)).tolist(), strict=False
    )


def _labels(actions: Any) -> pl.Series:
    labels = actions if isinstance(actions, pl.Series) else _series(np.asarray(list(actions)))
    if (
        labels.is_empty()
        or labels.has_nulls()
        or labels.is_duplicated().any()
        or labels.dtype.is_nested()
    ):
        raise InputError(
            f"actions= takes distinct labels, one for each action, not {actions!r:.80}."
        )
    return labels.alias("action")
