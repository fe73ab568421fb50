"""Finite classes as a user gives them: models, tables over cells, or coefficients of features."""

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
import polars as pl
from numpy.typing import ArrayLike

from fdvf_fast._native import engine
from fdvf_fast.arrays import Floats
from fdvf_fast.engine.study import Study, View
from fdvf_fast.engine.tasks import Task, ready
from fdvf_fast.errors import InputError
from fdvf_fast.features.expressions import Features, Standardised
from fdvf_fast.logs.dataset import Target
from fdvf_fast.methods.minimax.classes import FiniteClasses, LinearClasses
from fdvf_fast.methods.minimax.matrix import FeatureMatrix
from fdvf_fast.methods.minimax.model_classes import ModelClasses
from fdvf_fast.model.checks import finite_array
from fdvf_fast.model.labels import model_codes
from fdvf_fast.model.pomdp import POMDP

Arrays = Mapping[str, ArrayLike] | Sequence[ArrayLike] | Floats


@dataclass(frozen=True, eq=False, repr=False)
class Candidates(ABC):
    """A finite class of value functions V, and one of functions of the history to test them with.

    Give it to `Minimax` or `WeightedMinimax` in place of features. Each class is a dict from
    names, or a list. The first step has no history: there w is 1, and ξ is the best constant.
    """

    names: tuple[str, ...]
    weight_names: tuple[str, ...]

    @staticmethod
    def from_models(models: Mapping[str, POMDP] | Sequence[POMDP]) -> "Candidates":
        """Each model gives its FDVF, and its effective weights or its Bellman residuals."""
        named = _named("models", models)
        for name, model in named.items():
            if not isinstance(model, POMDP):
                raise InputError(f"Candidate {name!r} is a {type(model).__name__}, not a POMDP.")
        return Models(tuple(named), tuple(named), named)

    @staticmethod
    def from_tables(values: Arrays, weights: Arrays) -> "Candidates":
        """Each function is a table [lags, O, A], or [H, lags, O, A], that is added up over lags.

        V at step h is Σₗ table[l, oₕ₊ₗ, aₕ₊ₗ], and w is Σₗ table[l, oₕ₋₁₋ₗ, aₕ₋₁₋ₗ].
        Steps outside the episode add nothing.
        """
        (names, first), (others, second) = (
            _stacked("values", values, 3),
            _stacked("weights", weights, 3),
        )
        return _Tables(names, others, first, second)

    @staticmethod
    def from_coefficients(features: Features, values: Arrays, weights: Arrays) -> "Candidates":
        """Each function is a constant, then a coefficient for each future or history expression.

        It may have a leading step axis.
        """
        if not isinstance(features, Features):
            raise InputError(f"from_coefficients takes Features(...), not {features!r}.")
        (names, first), (others, second) = (
            _stacked("values", values, 1),
            _stacked("weights", weights, 1),
        )
        for kind, given, side in (
            ("values", first, features.future),
            ("weights", second, features.history),
        ):
            if given.shape[1] != 1 + len(side):
                raise InputError(
                    f"Each of the {kind} needs {1 + len(side)} coefficients, a constant and one "
                    f"for each expression, and has {given.shape[1]}."
                )
        return _Coefficients(names, others, first, second, features)

    def __repr__(self) -> str:
        return f"Candidates({', '.join(self.names)})"

    def number_columns(self) -> Mapping[str, pl.Expr]:
        return {}

    @abstractmethod
    def _classes(self, study: Study, target: Target, weighted: bool) -> Task[FiniteClasses]: ...


@dataclass(frozen=True, eq=False, repr=False)
class Models(Candidates):
    models: Mapping[str, POMDP]

    def _classes(self, study: Study, target: Target, weighted: bool) -> Task[FiniteClasses]:
        return ModelClasses.of(study, self.models, target, spans=not weighted)


@dataclass(frozen=True, eq=False, repr=False)
class _Given(Candidates):
    values: Floats
    """[1 or steps, …, candidates], as are the weights."""
    weights: Floats

    def _by_step(self, study: Study) -> tuple[Floats, Floats]:
        for kind, given in ("values", self.values), ("weights", self.weights):
            if 1 < len(given) < study.steps:
                raise InputError(
                    f"The candidate {kind} describe {len(given)} steps, and the log has "
                    f"{study.steps}. Pass horizon={len(given)}."
                )
        values, weights = (
            np.broadcast_to(given[: study.steps], (study.steps, *given.shape[1:]))
            for given in (self.values, self.weights)
        )
        return values, weights

    def _first_weights(self, weighted: bool) -> Floats | None:
        return np.ones((1, len(self.weight_names))) if weighted else None


@dataclass(frozen=True, eq=False, repr=False)
class _Tables(_Given):
    def _classes(self, study: Study, target: Target, weighted: bool) -> Task[FiniteClasses]:
        cells, steps = study.vocabulary.cells, study.steps
        values, weights = (_by_cell(study, part) for part in self._by_step(study))

        by_value = [np.concatenate(own[: steps - step]) for step, own in enumerate(values)]
        by_weight = [np.concatenate(own[:step]) for step, own in enumerate(weights) if step]
        matrices = partial(_lagged, cells, weights.shape[1], values.shape[1])
        return ready(LinearClasses(matrices, by_value, [self._first_weights(weighted), *by_weight]))


def _lagged(
    cells: int, back: int, ahead: int, view: View
) -> list[tuple[FeatureMatrix, FeatureMatrix]]:
    shard, steps = view.shard, view.scope.steps

    def lags(step: int, others: range) -> FeatureMatrix:
        alive = shard.alive(step)
        blocks = [(shard.cell[shard.rows(other)][:alive], cells) for other in others]
        return FeatureMatrix(list(blocks), alive) if blocks else FeatureMatrix.constant(alive)

    return [
        (
            lags(step, range(step - 1, max(step - back, 0) - 1, -1)),
            lags(step, range(step, min(step + ahead, steps))),
        )
        for step in range(min(steps, shard.steps))
    ]


@dataclass(frozen=True, eq=False, repr=False)
class _Coefficients(_Given):
    features: Features

    def number_columns(self) -> Mapping[str, pl.Expr]:
        return self.features.number_columns()

    def _classes(self, study: Study, target: Target, weighted: bool) -> Task[FiniteClasses]:
        history, future = yield from self.features.standardised(study)
        values, weights = self._by_step(study)
        return LinearClasses(
            partial(_expressed, history, future),
            [_on_standardised(future, part) for part in values],
            [self._first_weights(weighted), *(_on_standardised(history, w) for w in weights[1:])],
            len(history.names) + len(future.names),
        )


def _expressed(
    history: Standardised, future: Standardised, view: View
) -> list[tuple[FeatureMatrix, FeatureMatrix]]:
    shard = view.shard
    past, ahead = (
        engine.features(view, side.on(shard)) if side.names else [] for side in (history, future)
    )

    def with_constant(columns: list[Any], step: int, read_at: int) -> FeatureMatrix:
        ones = FeatureMatrix.constant(shard.alive(step))
        own = [column[shard.rows(read_at)][: ones.rows] for column in columns if read_at >= 0]
        return FeatureMatrix(ones.arrays + own, ones.rows)

    steps = range(min(view.scope.steps, shard.steps))
    return [
        (with_constant(past, step, step - 1), with_constant(ahead, step, step)) for step in steps
    ]


def _on_standardised(columns: Standardised, coefficients: Floats) -> Floats:
    level, slopes = coefficients[0], coefficients[1:]
    return np.vstack([level + columns.centre @ slopes, columns.scale[:, None] * slopes])


def _by_cell(study: Study, tables: Floats) -> Floats:
    """[steps, lags, O, A, candidates] as [steps, lags, cells, candidates]."""
    vocabulary, (observations, actions) = study.vocabulary, tables.shape[2:4]
    if vocabulary.observations.width != 1:
        raise InputError(
            "Candidate tables have one observation, and the log has "
            f"{vocabulary.observations.columns}."
        )
    seen = model_codes(vocabulary.observations[:, 0], "observation", observations, None, "the log")
    taken = model_codes(vocabulary.actions, "action", actions, None, "the log")
    return tables[:, :, seen[vocabulary.cell_observation], taken[vocabulary.cell_action]]


def _named(kind: str, given: object) -> dict[str, Any]:
    if isinstance(given, Mapping):
        named = {str(name): member for name, member in given.items()}
    elif (
        isinstance(given, Sequence | np.ndarray)
        and not isinstance(given, str)
        and np.iterable(given)
    ):
        named = {str(index): member for index, member in enumerate(given)}
    else:
        raise InputError(
            f"Candidates: {kind} must be a dict or a list, not {type(given).__name__}."
        )
    if not named:
        raise InputError(f"Candidates: {kind} is empty.")
    return named


def _stacked(kind: str, given: Arrays, axes: int) -> tuple[tuple[str, ...], Floats]:
    """The names, and an array [1 or steps, …, candidates]."""
    named = {name: finite_array(f"{kind}[{name!r}]", a) for name, a in _named(kind, given).items()}
    shapes = {array.shape for array in named.values()}
    shape = next(iter(shapes))
    if len(shapes) > 1 or len(shape) not in (axes, axes + 1) or 0 in shape:
        raise InputError(
            f"Candidates: the {kind} must share one shape of {axes} axes, or of {axes + 1} with a "
            f"leading step axis, and have {sorted(map(list, shapes))}."
        )
    stacked = np.stack(list(named.values()), axis=-1)
    return tuple(named), stacked.reshape(-1, *stacked.shape[-axes - 1 :])
