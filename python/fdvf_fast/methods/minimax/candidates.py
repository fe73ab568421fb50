"""A user gives finite classes as models, as tables over cells, or as coefficients of features."""

from collections.abc import Callable, Mapping, Sequence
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
from fdvf_fast.methods.minimax import classes
from fdvf_fast.methods.minimax.classes import CoefficientClasses, FeatureMatrix, FiniteClasses
from fdvf_fast.model.checks import finite_array
from fdvf_fast.model.pomdp import POMDP
from fdvf_fast.model.tables import Codebook, cell_codes

Arrays = Mapping[str, ArrayLike] | Sequence[ArrayLike] | Floats


@dataclass(frozen=True, eq=False, repr=False)
class Candidates:
    """A finite class of value functions V is paired with one of functions of the history.

    Give it to `Minimax` or `WeightedMinimax` in place of features. Each class is a dict from
    names, or a list. The first step has no history: there w is 1, and ξ is the best constant.
    """

    names: tuple[str, ...]
    weight_names: tuple[str, ...]
    _classes: Callable[[Study, Target], Task[FiniteClasses]]
    number_columns: Callable[[], Mapping[str, pl.Expr]] = dict

    @staticmethod
    def from_models(models: Mapping[str, POMDP] | Sequence[POMDP]) -> "Candidates":
        """Each model gives its FDVF, and its effective weights or its Bellman residuals."""
        named = _named("models", models)
        for name, model in named.items():
            if not isinstance(model, POMDP):
                raise InputError(f"Candidate {name!r} is a {type(model).__name__}, not a POMDP.")
        return Candidates(tuple(named), tuple(named), partial(classes.model_classes, named))

    @staticmethod
    def from_tables(values: Arrays, weights: Arrays) -> "Candidates":
        """Each function is a table [lags, O, A], or [H, lags, O, A], that is added up over lags.

        V at step h is Σₗ table[l, oₕ₊ₗ, aₕ₊ₗ], and w is Σₗ table[l, oₕ₋₁₋ₗ, aₕ₋₁₋ₗ].
        Steps outside the episode add nothing.
        """
        names, values = _stacked("values", values, 3)
        weight_names, weights = _stacked("weights", weights, 3)
        return Candidates(names, weight_names, partial(_table_classes, values, weights))

    @staticmethod
    def from_coefficients(features: Features, values: Arrays, weights: Arrays) -> "Candidates":
        """Each function is a constant, then a coefficient for each future or history expression.

        It may have a leading step axis.
        """
        if not isinstance(features, Features):
            raise InputError(f"from_coefficients takes Features(...), not {features!r}.")
        names, values = _stacked("values", values, 1, 1 + len(features.future))
        weight_names, weights = _stacked("weights", weights, 1, 1 + len(features.history))
        make = partial(_expression_classes, features, values, weights)
        return Candidates(names, weight_names, make, features.number_columns)

    def __repr__(self) -> str:
        return f"Candidates({', '.join(self.names)})"


def _table_classes(values: Floats, weights: Floats, study: Study, _: Target) -> Task[FiniteClasses]:
    def by_cell(kind: str, tables: Floats) -> Floats:
        tables = _by_step(kind, tables, study)
        codes = cell_codes(study.vocabulary, Codebook(tables.shape[2]), Codebook(tables.shape[3]))
        return tables[:, :, *codes]

    values, weights = by_cell("values", values), by_cell("weights", weights)
    matrices = partial(_lagged, study.vocabulary.cells, weights.shape[1], values.shape[1])
    ahead = [np.concatenate(lags[: study.steps - step]) for step, lags in enumerate(values)]
    back = [np.concatenate(lags[:step]) for step, lags in enumerate(weights) if step]
    return ready(CoefficientClasses(matrices, ahead, [np.ones((1, weights.shape[-1])), *back]))


def _lagged(cells: int, back: int, ahead: int, view: View) -> list[tuple[FeatureMatrix, ...]]:
    shard, steps = view.shard, view.scope.steps

    def matrix(step: int, lags: range) -> FeatureMatrix:
        alive = shard.alive(step)
        blocks: Any = [(shard.cell[shard.rows(lag)][:alive], cells) for lag in lags]
        return FeatureMatrix(blocks, alive) if blocks else FeatureMatrix.constant(alive)

    return [
        (matrix(step, range(step)[::-1][:back]), matrix(step, range(step, steps)[:ahead]))
        for step in range(min(steps, shard.steps))
    ]


def _expression_classes(
    features: Features, values: Floats, weights: Floats, study: Study, _: Target
) -> Task[FiniteClasses]:
    def rescaled(side: Standardised, coefficients: Floats) -> Floats:
        level, slopes = coefficients[0], coefficients[1:]
        return np.vstack([level + side.centre @ slopes, side.scale[:, None] * slopes])

    history, future = yield from features.standardised(study)
    ahead = [rescaled(future, by_step) for by_step in _by_step("values", values, study)]
    back = [rescaled(history, by_step) for by_step in _by_step("weights", weights, study)]
    back[0] = np.ones((1, weights.shape[-1]))
    numbers = len(history.names) + len(future.names)
    return CoefficientClasses(partial(_expressed, history, future), ahead, back, numbers)


def _expressed(
    history: Standardised, future: Standardised, view: View
) -> list[tuple[FeatureMatrix, ...]]:
    shard = view.shard
    sides = history, future
    past, ahead = (engine.features(view, side.on(shard)) if side.names else [] for side in sides)

    def matrix(step: int, columns: list[Any], read_at: int) -> FeatureMatrix:
        ones = FeatureMatrix.constant(shard.alive(step))
        blocks = [column[shard.rows(read_at)][: ones.rows] for column in columns if read_at >= 0]
        return FeatureMatrix(ones.blocks + blocks, ones.rows)

    steps = range(min(view.scope.steps, shard.steps))
    return [(matrix(step, past, step - 1), matrix(step, ahead, step)) for step in steps]


def _by_step(kind: str, given: Floats, study: Study) -> Floats:
    if 1 < len(given) < study.steps:
        raise InputError(
            f"The candidate {kind} describe {len(given)} steps, and the log has "
            f"{study.steps}. Pass horizon={len(given)}."
        )
    return np.broadcast_to(given[: study.steps], (study.steps, *given.shape[1:]))


def _named(kind: str, given: Any) -> dict[str, Any]:
    if isinstance(given, Sequence | np.ndarray) and not isinstance(given, str):
        given = dict(enumerate(given)) if np.iterable(given) else given
    if not isinstance(given, Mapping):
        raise InputError(f"Candidates: {kind} must be a dict or a list, not {given!r:.40}.")
    if not given:
        raise InputError(f"Candidates: {kind} is empty.")
    return {str(name): member for name, member in given.items()}


def _stacked(kind: str, given: Arrays, axes: int, width: int = 0) -> tuple[tuple[str, ...], Floats]:
    """Gives the functions' names, and their numbers as an array [1 or steps, …, candidates]."""
    named = {name: finite_array(f"{kind}[{name!r}]", a) for name, a in _named(kind, given).items()}
    shape, *others = shapes = {array.shape for array in named.values()}
    if others or len(shape) not in (axes, axes + 1) or 0 in shape:
        raise InputError(
            f"Candidates: the {kind} must share one shape of {axes} axes, or of {axes + 1} with a "
            f"leading step axis, and have {sorted(map(list, shapes))}."
        )
    if width and shape[-1] != width:
        raise InputError(
            f"Each of the {kind} needs {width} coefficients, a constant and one for each "
            f"expression, and has {shape[-1]}."
        )
    return tuple(named), np.stack([*named.values()], -1).reshape(-1, *shape[-axes:], len(named))
