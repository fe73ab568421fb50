"""The nodes of a decision tree: in words, as a polars expression, and in SQL."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import TypeAlias

import polars as pl

from fdvf_fast.errors import InputError
from fdvf_fast.policies import matching
from fdvf_fast.sources.faults import shown
from fdvf_fast.stored import Stored


@dataclass(frozen=True)
class Leaf(Stored):
    """The probability of each action, for a `share` of the logged decisions."""

    probabilities: tuple[float, ...]
    share: float


@dataclass(frozen=True)
class Question(Stored):
    """It asks whether a column is at most a `limit` or, without one, among some `labels`."""

    column: str
    index: int | None
    """If the column holds arrays, it asks about this place in them."""
    limit: float | None
    labels: tuple[str, ...] | tuple[int, ...]
    """Beside a limit, they are "false" and "true" if the column is a flag."""
    if_missing: bool
    has_gaps: bool
    """Whether the log had missing values, so that `if_missing` is worth a mention."""
    unlike: tuple[str, ...] = ()
    """The log had these labels too, which must not pass for `labels` or gaps, as "01" for "1"."""
    has_few_values: bool = False
    """Whether its numbers may be codes, which a later log may hold as text or categories."""

    def expression(self, value: pl.Expr) -> pl.Expr:
        if self.index is not None:
            value = value.cast(pl.List(pl.Float64)).list.get(self.index, null_on_oob=True)
        if self.limit is None:
            known = pl.Series([*map(str, self.labels), *self.unlike], dtype=pl.String)
            first = matching.GAP if self.if_missing else 0
            place = matching.place_among(value, known)
            return place.is_between(first, len(self.labels) - 1).fill_null(False)
        by_text = self.has_few_values or self.labels
        number = matching.as_number(value, strict=True) if by_text else value.cast(pl.Float64)
        return (number.fill_nan(None) <= self.limit).fill_null(self.if_missing)

    def sql(self, column: str) -> str:
        if self.index is not None:
            raise InputError(
                f"SQL has no standard way to read inside the array {self.column!r}. Give its "
                "values columns of their own, and learn on those."
            )
        tests = [matching.sql_is_missing(column, self.labels + self.unlike)] * self.if_missing
        if self.limit is not None:
            limit = matching.sql_value(self.limit)
            tests.insert(0, f"CAST({column} AS DOUBLE PRECISION) <= {limit}")
        elif self.labels:
            tests.insert(0, matching.sql_is_among(column, pl.Series(self.labels)))
        return f"({' OR '.join(tests)})" if tests[1:] else tests[0]

    def words(self, answer: bool) -> str:
        name = self.column + ("" if self.index is None else f"[{self.index}]")
        if self.limit is None and not self.labels:
            return f"{name} is {'' if answer == self.if_missing else 'not '}missing"
        if self.limit is None:
            verb = "is " + "not " * (not answer) + "one of " * (len(self.labels) > 1)
            text = f"{name} {verb}{', '.join(map(shown, self.labels))}"
        elif self.labels:
            text = f"{name} is {self.labels[0 if answer else -1]}"
        else:
            text = f"{name} {'≤' if answer else '>'} {str(self.limit).removesuffix('.0')}"
        return f"{text} (or missing)" if self.has_gaps and answer == self.if_missing else text


@dataclass(frozen=True)
class Split(Stored):
    question: Question
    yes: "Node"
    no: "Node"


Node: TypeAlias = Split | Leaf
Answers: TypeAlias = tuple[tuple[Question, bool], ...]


def leaves(node: Node, path: Answers = ()) -> Iterator[tuple[Answers, Leaf]]:
    """Gives each leaf, with the questions and answers that lead to it.

    Yes comes before no, so a row's leaf is the first one whose every yes holds for it.
    """
    if isinstance(node, Leaf):
        yield path, node
    else:
        yield from leaves(node.yes, (*path, (node.question, True)))
        yield from leaves(node.no, (*path, (node.question, False)))
