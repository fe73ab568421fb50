"""Policies as users give them: arrays, tables and rules."""

from collections.abc import Callable, Mapping, Sequence
from copy import copy
from types import MappingProxyType
from typing import Any, Literal, TypeAlias

import numpy as np
import polars as pl
from numpy.typing import NDArray

from fdvf_fast.arrays import Flags, Floats, Integers
from fdvf_fast.errors import InputError
from fdvf_fast.policies.folds import Folds
from fdvf_fast.policies.learned import TablePolicy, TreePolicy
from fdvf_fast.policies.models import Model, is_model
from fdvf_fast.policies.saved import read_learned
from fdvf_fast.sources.opening import SourceLike, check_source, is_source
from fdvf_fast.wording import counted

TableLike: TypeAlias = NDArray[Any] | Sequence[Sequence[Any]] | SourceLike

PER_ROW_REMEDY = (
    "add each row's probability of its logged action to the log as a column, and pass "
    "Policy(logged_probability=pl.col(name))"
)


class Policy:
    """A policy, from exactly one of a table and three kinds of rule.

    Args:
        table: An array [observations, actions] or [steps, observations, actions] for labels that
            are integer codes; or a frame or file with the observation columns, the action column,
            `probability`, and optionally `step`, the position in the episode from 0. Actions that
            it leaves out have probability 0. In place of the action and `probability`, it may
            have a column of probabilities for each action, named by its label. Or a file that a
            learned policy was saved to.
        action: An expression for the action that the policy takes.
        probabilities: For each action's label, an expression or number for its probability.
        logged_probability: An expression for the probability of the action in each row of the log.
        read_options: Keywords for polars' reader, if `table` is a file.
    """

    _kind = "table"
    _read_options: Mapping[str, Any] = MappingProxyType({})
    _array: Floats | None = None
    _source: Any = None
    _rules: Sequence[pl.Expr] = ()
    _model: Model | None = None
    _learner: tuple[Callable[[pl.DataFrame], Any], int] | None = None
    _learned: TablePolicy | TreePolicy | None = None
    _fold: tuple[Folds, int] | None = None
    """For a policy that a learner gave: the one fold that it is judged on."""

    def __init__(
        self,
        table: TableLike | None = None,
        *,
        action: pl.Expr | None = None,
        probabilities: Mapping[Any, pl.Expr | float] | None = None,
        logged_probability: pl.Expr | None = None,
        read_options: Mapping[str, Any] = {},
    ) -> None:
        if isinstance(table, pl.Expr):
            raise InputError(
                "A bare expression could give an action or a probability. Say which: "
                "Policy(action=...), Policy(probabilities={label: ...}) or "
                "Policy(logged_probability=...)."
            )
        if is_model(table):
            raise InputError(f"{table!r:.80} is a model or a function: pass Policy.from_model(it).")
        if holds_policy(table):
            raise InputError("What learn returns holds its policy: pass fit.policy.")
        if (
            sum(form is not None for form in (table, action, probabilities, logged_probability))
            != 1
        ):
            raise InputError(
                "A policy takes exactly one of a table, action=, probabilities= and "
                "logged_probability=."
            )
        self._read_options = read_options
        self._actions = pl.Series()
        if (learned := read_learned(table)) is not None:
            vars(self).update(vars(Policy._of_learned(learned)))
        elif is_source(table):
            check_source(table, read_options)
            self._source = table
        elif read_options:
            raise InputError("read_options= applies to a policy in a file.")
        elif table is not None:
            self._array = _checked_array(table)
        elif probabilities is not None:
            self._kind, self._actions = "probabilities", _action_labels(probabilities)
            self._rules = [
                pl.lit(float(rule)) if isinstance(rule, int | float | np.number) else rule
                for rule in probabilities.values()
            ]
        else:
            self._kind = "logged_probability" if action is None else "action"
            self._rules = [rule for rule in (action, logged_probability) if rule is not None]
        for rule in self._rules:
            if not isinstance(rule, pl.Expr):
                raise InputError(
                    f"{self._kind}= takes polars expressions, such as pl.col(name) or "
                    f"pl.lit(value), not {rule!r:.80}."
                )

    @classmethod
    def from_model(
        cls,
        model: Any,
        features: str | Sequence[str] | None = None,
        *,
        actions: Sequence[Any] | None = None,
        output: Literal["action", "probabilities", "scores"] = "action",
        epsilon: float = 0.0,
    ) -> "Policy":
        """A fitted model, or a function of a polars frame of rows. It must not have seen this log.

        Args:
            model: Anything with `predict` or `predict_proba`, or a function.
            features: The columns that it takes. By default its own names, else the observation.
            actions: The label of each of its classes or columns. By default its `classes_`, else
                the log's actions, sorted.
            output: What it gives: each row's action; a probability for each action; or a score for
                each, of which the largest is taken.
            epsilon: The chance of a uniform choice in its place.
        """
        policy = cls.__new__(cls)
        policy._model = Model.of(model, features, actions, output, epsilon)
        return policy

    @classmethod
    def from_learner(cls, train: Callable[[pl.DataFrame], Any], folds: int = 5) -> "Policy":
        """A policy that is trained on the log itself, and so is judged by cross-fitting.

        Args:
            train: Takes a frame of whole episodes, with the log's own columns, and returns any
                policy, or a model that `from_model` takes as it is.
            folds: Each fold's episodes are judged under the policy trained without them.
        """
        if not callable(train):
            raise InputError(
                f"from_learner takes a function from a frame to a policy, not {train!r:.80}."
            )
        policy = cls.__new__(cls)
        policy._learner = train, Folds(folds).count
        return policy

    @staticmethod
    def _of_learned(rules: TablePolicy | TreePolicy) -> "Policy":
        if isinstance(rules, TablePolicy):
            policy = Policy(rules.table)
        else:
            policy = Policy(probabilities={own: rules.probability(own) for own in rules.actions})
        policy._learned = rules
        return policy

    def _bound(self, observation: Sequence[str], actions: Callable[[], pl.Series]) -> "Policy":
        """A model with what it leaves to a log or a POMDP. Other policies are as they were."""
        if self._model is None:
            return self
        policy = copy(self)
        policy._model = self._model.bound(observation, actions)
        return policy

    def __repr__(self) -> str:
        if self._learner is not None:
            return f"Policy.from_learner(folds={self._learner[1]})"
        if self._model is not None:
            return f"Policy.from_model({self._model.title})"
        if self._learned is not None:
            return f"Policy(learned, with {counted(len(self._learned.rules()), 'rule')})"
        if self._array is not None:
            return f"Policy(array of shape {self._array.shape})"
        return f"Policy({self._kind}={', '.join(map(str, self._rules)) or '...'})"


class Counts:
    """As `behavior=`: estimate the logging policy by counting actions.

    It assumes that the logging policy saw nothing but `columns`; by default, the observation.
    """

    def __init__(self, *columns: str | pl.Expr | Sequence[str | pl.Expr]) -> None:
        groups = [item if isinstance(item, list | tuple) else [item] for item in columns]
        self._columns: list[Any] = [column for group in groups for column in group]
        if not all(isinstance(column, str | pl.Expr) for column in self._columns):
            raise InputError(f"Counts takes names of columns or expressions, not {columns!r:.80}.")

    def __repr__(self) -> str:
        return f"Counts({', '.join(map(repr, self._columns))})"


PolicyLike: TypeAlias = Policy | TableLike


def as_policy(policy: PolicyLike | Counts) -> Policy:
    if isinstance(policy, Counts):
        raise InputError("Counts estimates the logging policy: pass it as behavior=.")
    return policy if isinstance(policy, Policy) else Policy(policy)


def holds_policy(given: object) -> bool:
    """As what `learn` returns does."""
    return isinstance(getattr(type(given), "policy", None), property)


def sums_to_one(totals: Floats, terms: int | Integers) -> Flags:
    """Allows for probabilities that were rounded to six decimals."""
    return np.asarray(np.abs(totals - 1) <= 1e-6 + 5e-7 * terms)


def _checked_array(table: Any) -> Floats:
    """[1 or steps, observations, actions]. A row of zeros is an observation that is not covered."""
    try:
        array = np.array(table, np.float64)
    except (TypeError, ValueError, OverflowError) as error:
        raise InputError(
            f"A policy is an array, a frame, a file or a named rule, not {table!r:.80}."
        ) from error
    if array.ndim not in (2, 3) or array.size == 0:
        raise InputError(
            "A policy array has the shape [observations, actions] or "
            f"[steps, observations, actions], not {list(array.shape)}."
        )
    outside = np.argwhere(~((array >= 0) & (array <= 1 + 1e-6)))
    if len(outside):
        raise InputError(
            f"The policy array holds {array[tuple(outside[0])]} at {outside[0].tolist()}, "
            "which is not a probability."
        )
    totals = array.sum(axis=-1)
    wrong = np.argwhere(~sums_to_one(totals, array.shape[-1]) & (totals > 0))
    if len(wrong):
        step = f" at step {wrong[0][0]}" if array.ndim == 3 else ""
        raise InputError(
            f"The policy's probabilities for observation {wrong[0][-1]}{step} sum to "
            f"{totals[tuple(wrong[0])]:.9g}, not 1.{_other_layout(array)}"
        )
    return array


def _other_layout(array: Floats) -> str:
    if not sums_to_one(array.sum(axis=-2), array.shape[-2]).all():
        return ""
    if array.ndim == 2:
        return " Its columns do: if it is [actions, observations], transpose it."
    return f" If it is [rows of the log, actions, positions], as in obp, {PER_ROW_REMEDY}."


def _action_labels(probabilities: object) -> pl.Series:
    if not isinstance(probabilities, Mapping) or not probabilities:
        raise InputError("probabilities= takes a dict from each action to its probability.")
    labels = [label.item() if isinstance(label, np.generic) else label for label in probabilities]
    if len({isinstance(label, str) for label in labels}) > 1 or None in labels:
        raise InputError(f"The actions in probabilities= are not of one kind: {labels!r:.80}.")
    return pl.Series("action", labels, strict=False)
