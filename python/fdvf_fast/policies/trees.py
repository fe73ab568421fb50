"""A decision tree as a policy."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any, TypeAlias

import polars as pl

from fdvf_fast.sources.faults import shown
from fdvf_fast.sources.headers import literal


@dataclass(frozen=True)
class Leaf:
    probabilities: tuple[float, ...]
    """Of each action."""
    share: float
    """Of the logged decisions."""


@dataclass(frozen=True)
class Question:
    """Whether a column is at most a `limit`, or else among some `labels`."""

    column: str
    index: int | None
    """The place in an array."""
    limit: float | None
    labels: tuple[str, ...]
    """Beside a limit, they are what to call the values on its two sides, if anything."""
    if_missing: bool
    has_gaps: bool
    """Whether the log had any, so that `if_missing` is worth a mention."""

    @property
    def expression(self) -> pl.Expr:
        value = pl.col(literal(self.column))
        if self.index is not None:
            value = value.cast(pl.List(pl.Float64)).list.get(self.index, null_on_oob=True)
        if self.limit is None:
            return value.cast(pl.String).is_in(list(self.labels)).fill_null(self.if_missing)
        return (value.cast(pl.Float64).fill_nan(None) <= self.limit).fill_null(self.if_missing)

    def words(self, answer: bool) -> str:
        name = self.column + ("" if self.index is None else f"[{self.index}]")
        if self.limit is None and not self.labels:
            return f"{name} is {'' if answer == self.if_missing else 'not '}missing"
        if self.limit is None:
            verb = "is " + "not " * (not answer) + "one of " * (len(self.labels) > 1)
            labels = (
                own if own.removeprefix("-").isdecimal() else shown(own) for own in self.labels
            )
            text = f"{name} {verb}{', '.join(labels)}"
        elif self.labels:
            text = f"{name} is {self.labels[0 if answer else -1]}"
        else:
            text = f"{name} {'≤' if answer else '>'} {self.limit:.12g}"
        return f"{text} (or missing)" if self.has_gaps and answer == self.if_missing else text


@dataclass(frozen=True)
class Split:
    question: Question
    yes: "Node"
    no: "Node"


Node: TypeAlias = Split | Leaf


def leaves(node: Node, path: tuple[str, ...] = ()) -> Iterator[tuple[tuple[str, ...], Leaf]]:
    """Each with its conditions, in words."""
    if isinstance(node, Leaf):
        yield path, node
    else:
        yield from leaves(node.yes, (*path, node.question.words(True)))
        yield from leaves(node.no, (*path, node.question.words(False)))


def expression(node: Node, values: Sequence[Any]) -> pl.Expr:
    """One of `values` for each leaf, in order."""
    remaining = iter(values)

    def written(node: Node) -> pl.Expr:
        if isinstance(node, Leaf):
            return pl.lit(next(remaining))
        return pl.when(node.question.expression).then(written(node.yes)).otherwise(written(node.no))

    return written(node)
