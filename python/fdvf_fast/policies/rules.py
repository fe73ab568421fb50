"""Evaluating a policy's rule on rows: of the log, or of every step and observation."""

from collections.abc import Set
from dataclasses import dataclass

import numpy as np
import polars as pl

from fdvf_fast.arrays import Flags, Floats
from fdvf_fast.errors import InputError
from fdvf_fast.policies.folds import Folds
from fdvf_fast.policies.model_answers import ModelError
from fdvf_fast.policies.models import Model
from fdvf_fast.policies.policy import Policy, sums_to_one
from fdvf_fast.sources.columns import Column, nan_as_null
from fdvf_fast.sources.faults import listed, shown
from fdvf_fast.sources.labels import action_codes, intern

_NEGLIGIBLE = 1e-4
_MOST_NAMED = 1000


@dataclass(frozen=True)
class Choices:
    """In each row, `probability[row, k]` is that of `actions[which[row, k]]`."""

    actions: pl.Series
    which: np.ndarray
    probability: Floats
    valid: Flags


@dataclass(frozen=True)
class Rule:
    title: str
    kind: str
    columns: tuple[Column, ...]
    actions: pl.Series
    model: Model | None = None
    fold: tuple[Folds, int] | None = None

    @staticmethod
    def of(policy: Policy, title: str) -> "Rule | None":
        """A model must have been given its features and, if it needs them, its actions."""
        if (model := policy._model) is not None:
            kind = "action" if model.output == "action" and not model.epsilon else "probabilities"
            actions = pl.Series() if model.actions is None else model.actions
            return Rule(
                title,
                kind,
                tuple(map(Column.of, model.features or ())),
                actions,
                model,
                policy._fold,
            )
        columns = tuple(map(Column.of, policy._rules))
        return (
            Rule(title, policy._kind, columns, policy._actions, None, policy._fold)
            if columns
            else None
        )

    def answers(self, values: list[pl.Series], asked: Flags | None = None) -> list[pl.Series]:
        """What the methods below take, from the values of `columns`. A model gets only the rows
        that are `asked`."""
        if self.model is None:
            return values
        names = self.model.features or ()
        rows = pl.DataFrame([own.alias(name) for own, name in zip(values, names, strict=True)])
        places = np.arange(rows.height) if asked is None else np.flatnonzero(asked)
        if not len(places):
            return [pl.Series([None]).new_from_index(0, rows.height)] * (
                1 if self.kind == "action" else len(self.actions)
            )
        try:
            found = self.model.choose(rows if asked is None else rows.filter(asked))
        except ModelError as error:
            raise ModelError(f"{self.title} {error}", int(places[error.row])) from error.__cause__
        answers = [found] if isinstance(found, pl.Series) else [pl.Series(own) for own in found.T]
        return (
            answers
            if asked is None
            else [own.gather(np.maximum(np.cumsum(asked) - 1, 0)) for own in answers]
        )

    @property
    def reads(self) -> set[str]:
        return {name for column in self.columns for name in column.reads or ()}

    def reads_only(self, known: Set[str], action: str) -> bool:
        """Whether it is a function of these columns of one row."""
        allowed = known if self.kind == "logged_probability" else known - {action}
        return self.reads <= allowed and all(column.row_wise for column in self.columns)

    def choices(self, values: list[pl.Series]) -> Choices:
        """For the rules that name actions; `values` are its `answers`."""
        if self.kind == "action":
            (taken,) = values
            valid = nan_as_null(taken).is_not_null()
            codes, first_rows = intern([taken], len(taken))
            certain = np.ones((len(taken), 1))
            return Choices(taken[first_rows], codes[:, None], certain, valid.to_numpy())
        probability = np.array([self._numbers(column) for column in values]).T
        totals = probability.sum(axis=1)
        sound = (probability >= 0).all(axis=1) & sums_to_one(totals, len(values))
        probability /= np.where(sound, totals, 1.0)[:, None]
        which = np.broadcast_to(np.arange(len(values)), probability.shape)
        return Choices(self.actions, which, probability, sound)

    def probability_of(self, values: list[pl.Series], action: pl.Series) -> Floats:
        """The probability of the action in each row; NaN where the rule gives none."""
        if self.kind == "logged_probability":
            probability = self._numbers(values[0])
            return np.where((probability >= 0) & (probability <= 1), probability, np.nan)
        choices = self.choices(values)
        logged, first_rows = intern([action], len(action))
        codes = action_codes(action[first_rows], choices.actions, whole_log=False)
        pairs = zip(choices.probability.T, choices.which.T, strict=True)
        taken = sum(chance * (codes.take(which) == logged) for chance, which in pairs)
        return np.where(choices.valid, taken, np.nan)

    def unlogged(
        self, values: list[pl.Series], action: pl.Series, asked: Flags | None
    ) -> dict[object, int]:
        """Actions that it takes and these rows never have, each with the first row where it
        does."""
        if self.kind == "logged_probability":
            return {}
        logged = action.unique()

        def are_foreign(actions: pl.Series) -> Flags:
            return action_codes(logged, actions, whole_log=False) == len(logged)

        if not are_foreign(values[0].unique() if self.kind == "action" else self.actions).any():
            return {}
        choices = self.choices(values)
        foreign = are_foreign(choices.actions)
        taken = foreign[choices.which] & (choices.probability > _NEGLIGIBLE)
        rows, places = np.nonzero(taken if asked is None else taken & asked[:, None])
        which, first = np.unique(choices.which[rows, places], return_index=True)
        return dict(
            zip(choices.actions.gather(which[:_MOST_NAMED]), rows[first].tolist(), strict=False)
        )

    def fault(self, values: list[pl.Series], row: int) -> str:
        """Why the rule gives no probability in this row."""
        given = [column[row] for column in values]
        if self.kind == "action":
            return f"{self.title} gives the action {shown(given[0])}"
        if self.kind == "logged_probability":
            return f"{self.title} gives the probability {shown(given[0])}, outside [0, 1],"
        return f"{self.title} gives {listed(given)}, which are not probabilities that sum to 1,"

    def _numbers(self, values: pl.Series) -> Floats:
        if not (values.dtype.is_numeric() or values.dtype in (pl.Boolean, pl.Null)):
            raise InputError(f"{self.title} gives probabilities of type {values.dtype}.")
        return values.cast(pl.Float64).to_numpy().clip(-1e300, 1e300)
