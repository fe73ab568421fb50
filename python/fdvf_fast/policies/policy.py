"""Policies as users give them: arrays, tables and rules."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any, Literal, TypeAlias

import polars as pl
from numpy.typing import NDArray

from fdvf_fast.errors import InputError
from fdvf_fast.policies.folds import Folds
from fdvf_fast.policies.form import Form
from fdvf_fast.policies.learners import Learner
from fdvf_fast.policies.models.model import ModelPolicy, is_model
from fdvf_fast.policies.rules import ActionRule, LoggedProbabilityRule, ProbabilityRule
from fdvf_fast.policies.saved import read_learned
from fdvf_fast.policies.tables.arrays import ArrayTable
from fdvf_fast.policies.tables.frames import FrameTable
from fdvf_fast.sources.opening import SourceLike, check_source, is_source
from fdvf_fast.stored import Stored

TableLike: TypeAlias = NDArray[Any] | Sequence[Sequence[Any]] | SourceLike


class Policy(Stored):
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

    def __init__(
        self,
        table: TableLike | Form | None = None,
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
        if _holds_policy(table):
            raise InputError("What learn returns holds its policy: pass fit.policy.")
        given = table, action, probabilities, logged_probability
        if sum(form is not None for form in given) != 1:
            raise InputError(
                "A policy takes exactly one of a table, action=, probabilities= and "
                "logged_probability=."
            )
        self._form = _form(table, action, probabilities, logged_probability, read_options)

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
            model: Anything with `predict` or `predict_proba`, or a function. Its answer for a row
                must not depend on the other rows.
            features: The columns that it takes. By default its own names, else the observation.
            actions: The label of each of its classes or columns. By default its `classes_`, else
                the log's actions, sorted.
            output: What it gives: each row's action; a probability for each action; or a score for
                each, of which the largest is taken.
            epsilon: The chance of a uniform choice in its place.
        """
        return cls(ModelPolicy.of(model, features, actions, output, epsilon))

    @classmethod
    def from_learner(cls, train: Callable[[pl.DataFrame], Any], folds: int = 5) -> "Policy":
        """A policy that is trained on the log itself, and so is judged by cross-fitting.

        Args:
            train: Takes a frame of whole episodes, with the log's columns and the observation's
                aliases and lags. It returns any policy, or a model that `from_model` takes as is.
            folds: Each fold's episodes are judged under the policy trained without them.
        """
        if not callable(train):
            raise InputError(
                f"from_learner takes a function from a frame to a policy, not {train!r:.80}."
            )
        return cls(Learner(train, Folds(folds).count, _trained_form))

    def __repr__(self) -> str:
        return repr(self._form)


class EstimatedBehavior:
    """A way to estimate the logging policy from the log, given some of its columns."""

    def __init__(self, *columns: str | pl.Expr | Sequence[str | pl.Expr]) -> None:
        groups = [item if isinstance(item, list | tuple) else [item] for item in columns]
        self.columns: list[Any] = [column for group in groups for column in group]
        if not all(isinstance(column, str | pl.Expr) for column in self.columns):
            kind = type(self).__name__
            raise InputError(f"{kind} takes names of columns or expressions, not {columns!r:.80}.")

    def __repr__(self) -> str:
        return f"{type(self).__name__}({', '.join(map(repr, self.columns))})"


class Counts(EstimatedBehavior):
    """As `behavior=`, it estimates the logging policy by counting actions.

    It assumes that the logging policy saw nothing but `columns`; by default, the observation.
    """


class Inferred(EstimatedBehavior):
    """As `behavior=`, it infers each missing propensity by a cross-fitted classifier.

    That reads the observation, the step, what came before, and any further `columns`.
    """


PolicyLike: TypeAlias = Policy | TableLike


def form_of(policy: PolicyLike | EstimatedBehavior) -> Form:
    """Gives the form of a policy, or of anything that `Policy` takes."""
    if isinstance(policy, EstimatedBehavior):
        raise InputError(
            f"{type(policy).__name__} estimates the logging policy: pass it as behavior=."
        )
    return (policy if isinstance(policy, Policy) else Policy(policy))._form


def _form(
    table: Any,
    action: pl.Expr | None,
    probabilities: Mapping[Any, pl.Expr | float] | None,
    logged_probability: pl.Expr | None,
    read_options: Mapping[str, Any],
) -> Form:
    if (learned := read_learned(table)) is not None:
        return learned
    if is_source(table):
        check_source(table, read_options)
        return FrameTable(table, read_options)
    if read_options:
        raise InputError("read_options= applies to a policy in a file.")
    if action is not None:
        return ActionRule(action)
    if probabilities is not None:
        return ProbabilityRule.of(probabilities)
    if logged_probability is not None:
        return LoggedProbabilityRule(logged_probability)
    return table if isinstance(table, Form) else ArrayTable.of(table)


def _trained_form(given: Any, as_behavior: bool) -> Form:
    """Gives the form of whatever a user's training code returned."""
    if is_model(given):
        # Propensities of 0 and 1 would be of no use.
        chances = as_behavior and hasattr(given, "predict_proba")
        return form_of(Policy.from_model(given, output="probabilities" if chances else "action"))
    return form_of(given.policy if _holds_policy(given) else given)


def _holds_policy(given: object) -> bool:
    """Tells whether it is a result of `learn`."""
    return isinstance(getattr(type(given), "policy", None), property)
