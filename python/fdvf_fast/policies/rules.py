"""Policies that are written as polars expressions."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import polars as pl

from fdvf_fast.arrays import Floats, Hashes
from fdvf_fast.errors import InputError
from fdvf_fast.policies.form import ChoiceError, Choices, Form
from fdvf_fast.sources.columns import Column


@dataclass(frozen=True, eq=False)
class ActionRule(Form):
    """An expression for the action that the policy takes."""

    rule: pl.Expr

    def __post_init__(self) -> None:
        _require_expression("action", self.rule)

    @property
    def columns(self) -> Sequence[Column]:
        return [Column.of(self.rule)]

    @property
    def breadth(self) -> int:
        return 1

    def choose(self, values: Sequence[pl.Series], units: Hashes) -> Choices:
        return Choices.certain(values[0])

    def __repr__(self) -> str:
        return f"Policy(action={self.rule})"


@dataclass(frozen=True, eq=False)
class ProbabilityRule(Form):
    """An expression for the probability of each action."""

    actions: pl.Series
    rules: tuple[pl.Expr, ...]

    @staticmethod
    def of(probabilities: Mapping[Any, pl.Expr | float]) -> "ProbabilityRule":
        if not isinstance(probabilities, Mapping) or not probabilities:
            raise InputError("probabilities= takes a dict from each action to its probability.")
        labels = [key.item() if isinstance(key, np.generic) else key for key in probabilities]
        if len({isinstance(label, str) for label in labels}) > 1 or None in labels:
            raise InputError(f"The actions in probabilities= are not of one kind: {labels!r:.80}.")
        rules = tuple(
            pl.lit(float(rule)) if isinstance(rule, int | float | np.number) else rule
            for rule in probabilities.values()
        )
        for rule in rules:
            _require_expression("probabilities", rule)
        return ProbabilityRule(pl.Series("action", labels, strict=False), rules)

    @property
    def columns(self) -> Sequence[Column]:
        return [replace(Column.of(rule), is_amount=True) for rule in self.rules]

    @property
    def breadth(self) -> int:
        return len(self.rules)

    def choose(self, values: Sequence[pl.Series], units: Hashes) -> Choices:
        return Choices.drawn(self.actions, np.column_stack(list(map(_numbers, values))))

    def __repr__(self) -> str:
        return f"Policy(probabilities={', '.join(map(str, self.rules))})"


@dataclass(frozen=True, eq=False)
class LoggedProbabilityRule(Form):
    """An expression for the probability of the action in each row of the log."""

    rule: pl.Expr

    def __post_init__(self) -> None:
        _require_expression("logged_probability", self.rule)

    @property
    def columns(self) -> Sequence[Column]:
        return [replace(Column.of(self.rule), is_amount=True)]

    @property
    def reads_logged_action(self) -> bool:
        return True

    def choose(self, values: Sequence[pl.Series], units: Hashes) -> Choices:
        return Choices.of_logged_action(_numbers(values[0]))

    def __repr__(self) -> str:
        return f"Policy(logged_probability={self.rule})"


def _require_expression(keyword: str, rule: object) -> None:
    if not isinstance(rule, pl.Expr):
        raise InputError(
            f"{keyword}= takes polars expressions, such as pl.col(name) or pl.lit(value), not "
            f"{rule!r:.80}."
        )


def _numbers(values: pl.Series) -> Floats:
    if not (values.dtype.is_numeric() or values.dtype in (pl.Boolean, pl.Null)):
        raise ChoiceError(f"gives probabilities of type {values.dtype},")
    return values.cast(pl.Float64).to_numpy()
