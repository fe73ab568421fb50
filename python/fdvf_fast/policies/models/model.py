"""A fitted model, or any function of a batch of rows, as a policy."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import polars as pl

from fdvf_fast.arrays import Floats
from fdvf_fast.errors import InputError
from fdvf_fast.policies.models.answers import (
    ModelError,
    as_actions,
    as_labels,
    as_matrix,
    places_among,
)
from fdvf_fast.policies.models.inputs import Form, attribute, forms, own_names
from fdvf_fast.sources.columns import is_text
from fdvf_fast.sources.faults import listed

_METHODS = {
    "action": ("predict",),
    "probabilities": ("predict_proba", "predict"),
    "scores": ("decision_function", "predict_proba", "predict"),
}


@dataclass(frozen=True)
class Model:
    fitted: Any
    """None for a plain function."""
    predict: Callable[..., Any]
    features: tuple[str, ...] | None
    """None is the observation."""
    actions: pl.Series | None
    classes: pl.Series | None
    """What it calls the actions, if it says."""
    output: str
    epsilon: float
    has_codes: bool
    """Whether it may answer with places among `actions`, and not with labels."""

    @staticmethod
    def of(model: Any, features: Any, actions: Any, output: str, epsilon: float) -> "Model":
        if not isinstance(output, str) or output not in _METHODS:
            raise InputError(f"output must be one of {listed(_METHODS)}, not {output!r:.80}.")
        if not (isinstance(epsilon, int | float | np.number) and 0 <= epsilon <= 1):
            raise InputError(f"epsilon must lie between 0 and 1, not {epsilon!r:.80}.")
        fitted, predict = _method(model, output)
        owner = model if fitted is None else fitted
        names = own_names(owner) if features is None else checked_features(features)
        own = attribute(owner, "classes_")
        classes = None if own is None else as_labels(own)
        labels = classes if actions is None else as_labels(actions)
        renames = actions is not None and labels is not None and not _spells_out(labels, classes)
        if renames and classes is not None and len(classes) != len(actions):
            raise InputError(
                f"actions= needs a label for each of the model's classes, {listed(classes)}, "
                f"not {actions!r:.80}."
            )
        columns = None if names is None else tuple(names)
        return Model(fitted, predict, columns, labels, classes, output, float(epsilon), renames)

    @property
    def title(self) -> str:
        if self.fitted is not None:
            return type(self.fitted).__name__
        return str(getattr(self.predict, "__name__", type(self.predict).__name__))

    def bound(self, observation: Sequence[str], actions: Callable[[], pl.Series]) -> "Model":
        """With what it leaves to a log: its features, and its actions if it needs them."""
        needs_actions = self.actions is None and (self.output != "action" or self.epsilon > 0)
        return replace(
            self,
            features=self.features or tuple(observation),
            actions=as_labels(actions()) if needs_actions else self.actions,
        )

    def choose(self, rows: pl.DataFrame) -> pl.Series | Floats:
        """Each row's action, or [rows, actions] of probabilities. A row without an answer is null,
        or NaN."""
        answer = self._predicted(rows)
        if self.output == "action":
            taken = self._labelled(as_actions(answer, rows.height))
            if not self.epsilon:
                return taken
            assert self.actions is not None
            places = places_among(taken, self.actions).cast(pl.Float64).to_numpy()[:, None]
            chances = np.where(np.isnan(places), np.nan, places == np.arange(len(self.actions)))
        else:
            chances = self._chances(answer, rows.height)
        # Mixing would lift a negative probability, and so hide it.
        mixed = (1 - self.epsilon) * chances + self.epsilon / chances.shape[1]
        return np.where(chances < 0, chances, mixed)

    def _labelled(self, taken: pl.Series) -> pl.Series:
        if not self.has_codes or self.actions is None:
            return taken
        if self.classes is not None:
            return self.actions.gather(places_among(taken, self.classes))
        if is_text(self.actions.dtype) and not is_text(taken.dtype):
            return self.actions.gather(places_among(taken, pl.Series(range(len(self.actions)))))
        return taken

    def _chances(self, answer: Any, rows: int) -> Floats:
        assert self.actions is not None
        columns = self.actions if self.has_codes or self.classes is None else self.classes
        matrix = as_matrix(answer, rows, columns, self.output, binary=self.fitted is not None)
        if self.output == "scores":
            best = matrix.argmax(1)[:, None] == np.arange(len(columns))
            matrix = np.where(matrix.max(1, keepdims=True) > -np.inf, best, np.nan)
        chances = np.zeros((rows, len(self.actions)))
        chances[:, places_among(columns, self.actions).to_numpy()] = matrix
        return chances

    def _predicted(self, rows: pl.DataFrame) -> Any:
        failures: list[tuple[Form, Exception]] = []
        for form in [pl.DataFrame.clone] if self.fitted is None else forms(self.fitted):
            try:
                return self.predict(form(rows))
            except Exception as error:
                failures.append((form, error))
        form, cause = failures[0]
        first, end = 0, rows.height
        while end - first > 1:
            middle = (first + end) // 2
            try:
                self.predict(form(rows[first:middle]))
                first = middle
            except Exception:
                end = middle
        raise ModelError(
            f"was given the columns {listed(rows.columns)}, and raised {type(cause).__name__} "
            f"({cause!s:.300})",
            first,
        ) from cause


def checked_features(features: Any) -> list[str]:
    names = [features] if isinstance(features, str) else features
    names = list(names) if hasattr(names, "__iter__") else []
    if not (names and all(isinstance(name, str) for name in names)):
        raise InputError(f"features= takes the names of columns, not {features!r:.80}.")
    return list(dict.fromkeys(map(str, names)))


def is_model(given: Any) -> bool:
    return callable(given) or any(hasattr(type(given), name) for name in _METHODS["scores"])


def _method(model: Any, output: str) -> tuple[Any, Callable[..., Any]]:
    """The fitted model, if there is one, and what to call."""
    if not isinstance(model, type):
        for name in _METHODS[output]:
            if callable(method := attribute(model, name)):
                return model, method
        if callable(model):
            is_method = attribute(model, "__name__") in _METHODS["scores"]
            return attribute(model, "__self__") if is_method else None, model
    raise InputError(
        f"from_model takes a function, or a fitted model with {' or '.join(_METHODS[output])}, "
        f"not {model!r:.80}."
    )


def _spells_out(actions: pl.Series, classes: pl.Series | None) -> bool:
    """Whether the classes are among the actions by name. As many numbers are taken in order."""
    if classes is None or not set(classes) <= set(actions):
        return False
    return is_text(classes.dtype) or len(classes) < len(actions)
