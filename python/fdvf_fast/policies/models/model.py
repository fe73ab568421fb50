"""A fitted model, or any function of a batch of rows, as a policy."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
import polars as pl

from fdvf_fast.arrays import Floats, Hashes, Integers
from fdvf_fast.errors import InputError
from fdvf_fast.policies.form import ChoiceError, Choices, Form, LoggedLabels, OpenLog, Origin
from fdvf_fast.policies.models import libraries
from fdvf_fast.policies.models.answers import as_actions, as_labels, as_matrix, places_among
from fdvf_fast.policies.models.inputs import AS_FUNCTION, matched_features, prepared
from fdvf_fast.policies.models.libraries import attribute, predicts_probabilities
from fdvf_fast.policies.models.probes import depends_on_other_rows, first_failing_row
from fdvf_fast.sources.columns import Column, is_text
from fdvf_fast.sources.faults import listed

_METHODS = {
    "action": ("predict",),
    "probabilities": ("predict_proba", "predict"),
    "scores": ("decision_function", "predict_proba", "predict"),
}


@dataclass(frozen=True, eq=False)
class ModelPolicy(Form):
    """A user's model or function, which is asked about a batch of rows at a time."""

    fitted: Any
    """This is None for a plain function."""
    predict: Callable[..., Any]
    features: tuple[str, ...]
    actions: pl.Series
    classes: pl.Series
    """The model calls the actions by these labels. Like the two above, it is empty if unknown."""
    output: str
    epsilon: float
    has_codes: bool
    """This says whether it may answer with places among `actions`, and not with labels."""
    title: str = ""
    logged_rows: int = 0

    @classmethod
    def of(cls, model: Any, features: Any, actions: Any, output: str, epsilon: float) -> Self:
        """Checks the arguments of `Policy.from_model`."""
        if not isinstance(output, str) or output not in _METHODS:
            raise InputError(f"output must be one of {listed(_METHODS)}, not {output!r:.80}.")
        if not (isinstance(epsilon, int | float | np.number) and 0 <= epsilon <= 1):
            raise InputError(f"epsilon must lie between 0 and 1, not {epsilon!r:.80}.")
        fitted, predict = _method(model, output)
        if output == "action" and predicts_probabilities(fitted):
            output = "scores"
        names = () if features is None else tuple(checked_features(features))
        known = attribute(model if fitted is None else fitted, "classes_")
        classes = pl.Series() if known is None else as_labels(known)
        labels = classes if actions is None else as_labels(actions)
        # Classes may name the actions themselves, but as many numbers are taken in order.
        are_actions = len(classes) and set(classes) <= set(labels)
        spelled = are_actions and (is_text(classes.dtype) or len(classes) < len(labels))
        renames = actions is not None and not spelled
        if renames and len(classes) not in (0, len(labels)):
            raise InputError(
                f"actions= needs a label for each of the model's classes, {listed(classes)}, "
                f"not {actions!r:.80}."
            )
        return cls(fitted, predict, names, labels, classes, output, float(epsilon), renames)

    @property
    def columns(self) -> Sequence[Column]:
        return [Column.of(name) for name in self.features]

    @property
    def breadth(self) -> int:
        return 1 if self.output == "action" and not self.epsilon else len(self.actions)

    @property
    def origin(self) -> Origin:
        return Origin.FITTED

    def for_log(self, log: OpenLog, title: str) -> Form:
        names = libraries.needed_names(self.predict if self.fitted is None else self.fitted)
        features = matched_features(self.features, names, log.plan, title)
        return replace(self, features=features, title=title)

    def for_labels(self, labels: LoggedLabels) -> Form:
        actions = self.actions if self.breadth else as_labels(labels.actions())
        return replace(self, actions=actions, logged_rows=labels.rows)

    def choose(self, values: Sequence[pl.Series], units: Hashes) -> Choices:
        rows = pl.DataFrame(dict(zip(self.features, values, strict=True)))
        given = prepared(self.fitted, rows, self.title)
        try:
            predicted = self.predict(given(slice(None)))
        except Exception as error:
            remedy = "" if self.fitted is None else f". If it needs another form, {AS_FUNCTION}"
            raise ChoiceError(
                f"was given the columns {listed(rows.columns)}, and raised {type(error).__name__} "
                f"({error!s:.300}{remedy})",
                first_failing_row(lambda at: self.predict(given(at)), rows.height),
            ) from error
        answers = self._answers(predicted, rows.height)

        def asked(at: Integers) -> pl.Series | Floats:
            return self._answers(self.predict(given(at)), len(at))

        logged_rows = self.logged_rows if self.fitted is None else None
        if depends_on_other_rows(asked, rows, answers, logged_rows):
            raise InputError(
                f"{self.title} answers differently for the same row when other rows come with it, "
                "and it is given the log in arbitrary batches. For a mean, a rank or a top share, "
                "add that column to the log beforehand, or write the number in. If it draws at "
                'random, return the chances instead, with output="probabilities".'
            )
        if isinstance(answers, pl.Series):
            return Choices.certain(answers)
        return Choices.drawn(self.actions, answers)

    def _answers(self, predicted: Any, rows: int) -> pl.Series | Floats:
        """Gives each row's action, or its probabilities. A row without an answer is null or NaN."""
        if self.output == "action":
            taken = self._labelled(as_actions(predicted, rows))
            if not self.epsilon:
                return taken
            places = places_among(taken, self.actions).cast(pl.Float64).to_numpy()[:, None]
            chances = np.where(np.isnan(places), np.nan, places == np.arange(len(self.actions)))
        else:
            chances = self._chances(predicted, rows)
        # Mixing would lift a negative probability, and so hide it.
        mixed = (1 - self.epsilon) * chances + self.epsilon / chances.shape[1]
        return np.where(chances < 0, chances, mixed)

    def _labelled(self, taken: pl.Series) -> pl.Series:
        if not self.has_codes:
            return taken
        if len(self.classes):
            return self.actions.gather(places_among(taken, self.classes))
        if is_text(self.actions.dtype) and not is_text(taken.dtype):
            return self.actions.gather(places_among(taken, pl.Series(range(len(self.actions)))))
        return taken

    def _chances(self, predicted: Any, rows: int) -> Floats:
        columns = self.actions if self.has_codes or self.classes.is_empty() else self.classes
        output = "probabilities" if predicts_probabilities(self.fitted) else self.output
        # An unknown model's one column of scores could be a margin or a probability.
        is_known = libraries.booster_library(self.fitted) or hasattr(self.fitted, "get_params")
        binary = self.fitted is not None and bool(is_known or output == "probabilities")
        matrix = as_matrix(predicted, rows, columns, output, binary)
        if self.output == "scores":
            best = matrix.argmax(1)[:, None] == np.arange(len(columns))
            matrix = np.where(matrix.max(1, keepdims=True) > -np.inf, best, np.nan)
        chances = np.zeros((rows, len(self.actions)))
        chances[:, places_among(columns, self.actions).to_numpy()] = matrix
        return chances

    def __repr__(self) -> str:
        source = self.predict if self.fitted is None else self.fitted
        return f"Policy.from_model({attribute(source, '__name__') or type(source).__name__})"


def checked_features(features: Any) -> list[str]:
    names = [features] if isinstance(features, str) else features
    names = list(names) if hasattr(names, "__iter__") else []
    if not (names and all(isinstance(name, str) for name in names)):
        raise InputError(f"features= takes the names of columns, not {features!r:.80}.")
    return list(dict.fromkeys(map(str, names)))


def is_model(given: Any) -> bool:
    return callable(given) or any(hasattr(type(given), name) for name in _METHODS["scores"])


def _method(model: Any, output: str) -> tuple[Any, Callable[..., Any]]:
    """Gives the fitted model, or None for a plain function, and what to call."""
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
