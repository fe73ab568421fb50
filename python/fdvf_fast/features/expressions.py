"""A user's own features, as polars expressions."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import count

import numpy as np
import polars as pl

from fdvf_fast.arrays import Floats
from fdvf_fast.engine.design import Design, FeatureFamily, FeatureKernel, Side, fading_reach
from fdvf_fast.engine.study import Study, View
from fdvf_fast.engine.tasks import Task, together
from fdvf_fast.errors import InputError
from fdvf_fast.features import probe
from fdvf_fast.sources.headers import literal
from fdvf_fast.store.shard import Shard

Expressions = Sequence[pl.Expr | str] | pl.Expr | str

_instances = count()


@dataclass(frozen=True, eq=False)
class Standardised(FeatureKernel):
    """Columns of the shard as (value − centre) / scale, so that float32 is enough."""

    kind = "stored"
    names: list[str]
    centre: Floats
    scale: Floats
    columns: Sequence[Floats] = ()

    @staticmethod
    def of(study: Study, names: list[str]) -> "Task[Standardised]":
        parts = np.array((yield from study.sum(_summarise, names))).reshape(-1, len(names) or 1, 4)
        if not names:
            return Standardised(names, np.zeros(0), np.zeros(0))
        rows, total, least, most = parts.T
        centre = total.sum(1) / rows.sum(1)
        scale = np.maximum(most.max(1) - centre, centre - least.min(1))
        return Standardised(names, centre, np.where(scale > 0, scale, 1.0))

    def on(self, shard: Shard) -> "Standardised":
        return replace(self, columns=[shard.columns[name] for name in self.names])


@dataclass(frozen=True, eq=False, init=False, repr=False)
class Features(FeatureFamily):
    """ψ is a constant and the `history` expressions; φ is a constant and the `future` ones.

    Each expression sees one episode in step order, and gives a number in every row. A history
    expression is read at the row before, so that it cannot see the observation now; it may look
    back from there, but not ahead. A future expression may look ahead, but not back.
    """

    history: tuple[pl.Expr, ...]
    future: tuple[pl.Expr, ...]
    _name: str

    def __init__(self, history: Expressions = (), future: Expressions = ()) -> None:
        object.__setattr__(self, "history", _checked("history", history))
        object.__setattr__(self, "future", _checked("future", future))
        object.__setattr__(self, "_name", f"features {next(_instances)}")
        if not self.future:
            raise InputError("Features needs at least one future expression.")

    def __repr__(self) -> str:
        history, future = (", ".join(map(str, part)) for part in (self.history, self.future))
        return f"Features(history=[{history}], future=[{future}])"

    def number_columns(self) -> Mapping[str, pl.Expr]:
        expressions = self.history + self.future
        return {f"{self._name}/{index}": part for index, part in enumerate(expressions)}

    def standardised(self, study: Study) -> Task[list[Standardised]]:
        """The history's columns and the future's."""
        names, split = list(self.number_columns()), len(self.history)
        return together(Standardised.of(study, part) for part in (names[:split], names[split:]))

    def design(self, study: Study, pooled: bool) -> Task[Design]:
        cells = study.vocabulary.cells
        reach = max(self._least_reach(), fading_reach(study)) if pooled else 1
        history, future = yield from self.standardised(study)
        ones, families = Side.constant(cells), (future, history)[: 1 + bool(self.history)]
        past = Side.of("dense", 1, len(self.history), -1) if self.history else Side()
        ahead = Side.of("dense", 0, len(self.future))
        uncentred = np.zeros(study.steps)
        design = Design(ones + past, ones + ahead, uncentred, cells, families, reach=reach)
        return design.with_starts() if pooled else design

    def _least_reach(self) -> int:
        reach = 1
        for expression in self.future:
            while probe.reads(expression, range(reach, probe.ROWS // 2)):
                reach += max(reach // 2, 1)
                if reach >= probe.ROWS // 2:
                    raise InputError(
                        f"Pooling steps needs futures of bounded length, but {expression} reads "
                        "to the episode's end. Give it a window, or drop stationary=True."
                    )
        return reach


def _checked(side: str, given: Expressions) -> tuple[pl.Expr, ...]:
    parts = [given] if isinstance(given, pl.Expr | str) else given
    if not isinstance(parts, Sequence) or not all(isinstance(p, pl.Expr | str) for p in parts):
        raise InputError(
            f"Features: {side} must be a list of polars expressions or column names, not {given!r}."
        )
    expressions = tuple(pl.col(literal(part)) if isinstance(part, str) else part for part in parts)
    half, ahead = probe.ROWS // 2, side == "history"
    for expression in expressions:
        if probe.reads(expression, range(1, half) if ahead else range(-half, 0)):
            raise InputError(
                f"Features: the {side} expression {expression} reads "
                f"{'later' if ahead else 'earlier'} rows, which would bias the value. A history "
                "expression may only look back, and a future expression only ahead."
            )
    return expressions


def _summarise(view: View, names: list[str]) -> list[tuple[float, ...]]:
    columns = (view.shard.columns[name] for name in names)
    return [(len(column), column.sum(), column.min(), column.max()) for column in columns]
