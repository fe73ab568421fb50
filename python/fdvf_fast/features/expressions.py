"""A user's own features, as polars expressions."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from itertools import count

import numpy as np
import polars as pl

from fdvf_fast.arrays import Floats
from fdvf_fast.errors import InputError
from fdvf_fast.features import probe
from fdvf_fast.features.design import (
    FADING_STEPS,
    Block,
    Design,
    FeatureFamily,
    PooledDesign,
    Side,
    constant,
)
from fdvf_fast.features.limits import refuse_oversized
from fdvf_fast.store.shard import Shard
from fdvf_fast.store.store import Scratch
from fdvf_fast.study import Study

Expressions = Sequence[pl.Expr | str] | pl.Expr | str

_instances = count()


@dataclass(frozen=True)
class Standardised:
    """Columns as a dense block holds them: (value − centre) / scale, so that float32 is enough."""

    key: str
    names: list[str]
    centre: Floats
    scale: Floats

    @staticmethod
    def of(study: Study, names: list[str], key: str) -> "Standardised":
        if not names:
            return Standardised(key, names, np.zeros(0), np.zeros(0))
        parts = np.array(list(study.store.map(_summarise, names, int(study.dataset.alive.sum()))))
        centre = parts[:, 0].sum(0)
        scale = np.maximum(parts[:, 2].max(0) - centre, centre - parts[:, 1].min(0))
        return Standardised(key, names, centre, np.where(scale > 0, scale, 1.0))

    def fill(self, shard: Shard, scratch: Scratch) -> None:
        rows = int(shard.starts[-1])
        matrix = scratch.create(self.key, (rows, len(self.names)), np.float32)
        for index, name in enumerate(self.names):
            matrix[:, index] = (shard.columns[name][:rows] - self.centre[index]) / self.scale[index]

    def side(self, step: int, read_at: int, cells: int) -> Side:
        """A constant, then the columns at the step `read_at`."""
        ones = constant(cells, step)
        if not len(self.centre):
            return ones
        return ones + Side.of(Block("dense", self.key, read_at, len(self.centre)))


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

    def standardised(self, study: Study, key: str) -> tuple[Standardised, Standardised]:
        """The history's columns and the future's, to be kept under `key`."""
        names, split = list(self.number_columns()), len(self.history)
        return (
            Standardised.of(study, names[:split], key + "history"),
            Standardised.of(study, names[split:], key + "future"),
        )

    def designs_on(self, study: Study, history: Standardised, future: Standardised) -> list[Design]:
        cells = study.vocabulary.cells
        return [
            Design(
                history.side(step, step - 1, cells) if step else constant(cells),
                future.side(step, step, cells),
            )
            for step in range(study.steps)
        ]

    @contextmanager
    def designs(self, study: Study) -> Iterator[list[Design]]:
        refuse_oversized(self, len(self.history) + 1, len(self.future) + 1, study.steps, 0)
        with self._filled(study) as columns:
            yield self.designs_on(study, *columns)

    @contextmanager
    def pooled(self, study: Study) -> Iterator[PooledDesign]:
        reach = max(self._least_reach(), min(FADING_STEPS, study.steps // 2))
        cells = study.vocabulary.cells
        with self._filled(study) as (history, future):
            design = Design(history.side(0, -1, cells), future.side(0, 0, cells))
            yield PooledDesign.around(design, 0, reach)

    @contextmanager
    def _filled(self, study: Study) -> Iterator[tuple[Standardised, Standardised]]:
        key = study.new_key()
        columns = self.standardised(study, key)
        study.store.run(_fill, columns)
        yield columns
        study.store.drop(key)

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
    expressions = tuple(pl.col(part) if isinstance(part, str) else part for part in parts)
    half, ahead = probe.ROWS // 2, side == "history"
    for expression in expressions:
        if probe.reads(expression, range(1, half) if ahead else range(-half, 0)):
            raise InputError(
                f"Features: the {side} expression {expression} reads "
                f"{'later' if ahead else 'earlier'} rows, which would bias the value. A history "
                "expression may only look back, and a future expression only ahead."
            )
    return expressions


def _summarise(shard: Shard, scratch: Scratch, names: list[str], rows: int) -> Floats:
    columns = (shard.columns[name] for name in names)
    return np.array([(column.sum() / rows, column.min(), column.max()) for column in columns]).T


def _fill(shard: Shard, scratch: Scratch, columns: Sequence[Standardised]) -> None:
    for part in columns:
        part.fill(shard, scratch)
