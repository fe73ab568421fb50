"""How a family of features tells the engine what they are. One description serves all steps."""

from abc import ABC, abstractmethod
from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import ClassVar, Literal, Self

import numpy as np
import polars as pl

from fdvf_fast.arrays import Flags, Floats, Indices, Integers
from fdvf_fast.engine.alphabet import Alphabet
from fdvf_fast.engine.study import Study
from fdvf_fast.engine.tasks import Task
from fdvf_fast.store.shard import Shard

# Canonical correlations must pass this multiple of the largest that noise alone would give.
NOISE_EDGE = 1.5
# Futures that run to the episode's end are taken to have forgotten it after this many steps.
FADING_STEPS = 16

TermKind = Literal["indicator", "paired", "dense"]


class FeatureKernel:
    """The settings of a kernel that fills columns of codes or numbers, a tile at a time."""

    kind: ClassVar[str]
    outputs: ClassVar[int] = 1

    def on(self, shard: Shard) -> Self:
        """Gives the same kernel with whatever it reads from the shard."""
        return self


@dataclass(frozen=True, eq=False)
class Symbols(FeatureKernel):
    kind = "symbols"
    table: Indices


@dataclass(frozen=True)
class Position(FeatureKernel):
    """The step, with all from `last` on merged."""

    kind = "position"
    last: int


@dataclass(frozen=True, eq=False)
class Term:
    """Raw features read from one column, `offset` steps from the row's own, or zero past an end.

    An "indicator" has one for each code. A "paired" term has two: the indicator, and the centred
    reward in its slot. A "dense" term has one for each number.
    """

    kind: TermKind
    column: int | None
    """This counts the columns that the design's kernels fill. None is the log's cell."""
    features: Integers
    """The feature that each raw feature adds to, or −1."""
    offset: int = 0
    opening: bool = False
    """Whether it counts at the first step only."""


@dataclass(frozen=True, eq=False)
class Side:
    """The history features ψ, the future features φ, or the controls."""

    terms: tuple[Term, ...] = ()
    width: int = 0

    @staticmethod
    def of(
        kind: TermKind,
        column: int | None,
        features: Integers | Indices | int,
        offset: int = 0,
        *,
        opening: bool = False,
    ) -> "Side":
        """One term. A number of `features` makes each raw feature its own."""
        places = np.arange(features) if isinstance(features, int) else features.astype(np.int64)
        return Side((Term(kind, column, places, offset, opening),), int(places.max(initial=-1)) + 1)

    @staticmethod
    def constant(cells: int) -> "Side":
        """One feature, which is 1 while the episode lasts."""
        return Side.of("indicator", None, np.zeros(cells, np.int64))

    def __add__(self, other: "Side") -> "Side":
        shifted = (
            replace(term, features=np.where(term.features < 0, -1, term.features + self.width))
            for term in other.terms
        )
        return Side((*self.terms, *shifted), self.width + other.width)


@dataclass(frozen=True)
class Selection:
    """Which of a design's features a fit uses."""

    history: Flags
    future: Flags
    edge: float


@dataclass(frozen=True, eq=False)
class Design:
    history: Side
    future: Side
    centre: Floats
    """Per step: the reward's mean, or NaN where the reward does not vary."""
    cells: int
    """How many the response's table has: the log's, or 1 for all rows alike."""
    families: tuple[FeatureKernel, ...] = ()
    controls: Side = Side()
    """Features known before the action, whose regression is taken out of the response."""
    reach: int = 1
    """The steps that a pooled future depends on, the row's own included."""
    edge: float = NOISE_EDGE

    @property
    def terms(self) -> tuple[Term, ...]:
        return self.history.terms + self.future.terms + self.controls.terms

    @property
    def is_dense_or_by_cell(self) -> bool:
        """Whether its only codes are the row's own cell, as sums by cell need."""
        coded = (term for term in self.terms if term.kind != "dense")
        plain = "indicator", None, 0, False
        return all((term.kind, term.column, term.offset, term.opening) == plain for term in coded)

    def making(self, maker: FeatureKernel) -> tuple["Design", int]:
        """Adds a kernel to the design. Also gives the first column that it fills."""
        first = sum(family.outputs for family in self.families)
        return replace(self, families=(*self.families, maker)), first

    def with_symbols(self, alphabet: Alphabet) -> tuple["Design", int | None]:
        return (self, None) if alphabet.is_cells else self.making(Symbols(alphabet.table))

    def with_starts(self) -> "Design":
        """Adds, for pooling, a start symbol for each length of history that is short."""
        depth = max(-term.offset for term in self.history.terms)
        if depth <= 0:
            return self
        design, column = self.making(Position(depth))
        return replace(design, history=self.history + Side.of("indicator", column, depth + 1))

    def by_cell(self, study: Study) -> "Design":
        """Makes the means of the log's cells its only controls."""
        return replace(self, controls=Side(), cells=study.vocabulary.cells)

    def on(self, shard: Shard) -> "Design":
        return replace(self, families=tuple(family.on(shard) for family in self.families))

    def selection(self, future: int | None = None) -> Selection:
        """Selects all of the history, and so many of the future's features."""
        used = np.arange(self.future.width) < (future or self.future.width)
        return Selection(np.ones(self.history.width, bool), used, self.edge)


def fading_reach(study: Study) -> int:
    return max(min(FADING_STEPS, study.steps // 2), 1)


class FeatureFamily(ABC):
    """A way to describe histories and futures. Instances are frozen settings."""

    @abstractmethod
    def design(self, study: Study, pooled: bool) -> Task[Design]:
        """Describes the features for a fit at each step, or for one fit to all steps."""

    def number_columns(self) -> Mapping[str, pl.Expr]:
        """Further columns to read from the log, by their keys in `Shard.columns`."""
        return {}
