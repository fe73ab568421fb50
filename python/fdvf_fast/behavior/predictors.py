"""What was known before each logged action, as columns of numbers with names."""

import dataclasses
from collections.abc import Callable, Hashable, Mapping, Sequence
from typing import NamedTuple

import numpy as np
import polars as pl

from fdvf_fast.arrays import Integers, Singles, by_column
from fdvf_fast.logs.dataset import Dataset
from fdvf_fast.logs.encode.vocabulary import Vocabulary, sorted_labels
from fdvf_fast.logs.encode.wide import WIDE, Field
from fdvf_fast.sources.faults import shown
from fdvf_fast.sources.labels import Registry
from fdvf_fast.store.shard import Shard

FOLDS = 4
Derived = Callable[[Singles, Integers], Singles]
"""It makes further columns from the observation's own, and from each row's fold."""


def folds_of(shard: Shard, episode: Integers) -> Integers:
    """Gives the fold of each of these episodes. A cluster's episodes share one."""
    return (shard.unit_hash >> np.uint64(9) & np.uint64(FOLDS - 1)).astype(np.int64)[episode]


class Predictor(NamedTuple):
    """One column. Its values are numbers, or stand for `labels` or for the values of a `field`."""

    name: str
    ordered: bool = True
    labels: pl.Series | None = None
    field: Field | None = None
    is_derived: bool = False

    @property
    def is_label(self) -> bool:
        return not self.ordered or (self.labels is not None and not self.labels.dtype.is_numeric())

    def words(self, low: float, high: float) -> str:
        """Describes the rows from `low` to `high`, or the missing ones if those are NaN."""
        if np.isnan(low):
            return f"{self.name} is missing"
        relation = "" if low == high else "at most " if low == -np.inf else "at least "
        value = high if low == -np.inf else low
        if self.labels is not None:
            return f"{self.name} is {relation}{shown(self.labels[int(value)])}"
        text = f"{value:.4g}" if self.field is None else self.field.words(value)
        return f"{self.name} is {relation}{text}"


@dataclasses.dataclass(frozen=True)
class Predictors:
    """The observation's columns, and then the step and what the step before showed."""

    observed: Sequence[Predictor]
    vocabulary: Vocabulary
    by_cell: Singles | None
    """For an observation that is a label, this has the value of each column in each cell."""
    derived: Mapping[Hashable, Derived] = dataclasses.field(default_factory=dict)
    """These make the last of the `observed` columns."""

    @staticmethod
    def of(dataset: Dataset) -> "Predictors":
        vocabulary = dataset.vocabulary
        if dataset.fields:
            observed = [
                Predictor(
                    repr(field.name) + f"[{at}]" * field.is_array, not field.is_label, None, field
                )
                for field in dataset.fields
                for at in range(field.width)
            ]
            return Predictors(observed, vocabulary, None)
        observed, ranks = [], []
        for column in vocabulary.observations:
            registry, distinct = Registry(), sorted_labels([column.to_frame()])
            registry.add(distinct)
            ranks.append(registry.add(column.to_frame()))
            observed.append(Predictor(repr(column.name), True, distinct.to_series()))
        by_cell = np.array(ranks, np.float32).T[vocabulary.cell_observation]
        return Predictors(observed, vocabulary, by_cell)

    @property
    def columns(self) -> list[Predictor]:
        earlier = [
            Predictor("the step (from 0)"),
            Predictor("the previous action", False, self.vocabulary.actions),
            Predictor("the previous reward"),
        ]
        if self.by_cell is not None:
            earlier += [seen._replace(name=f"the previous {seen.name}") for seen in self.observed]
        return [*self.observed, *earlier]

    def observation(self, shard: Shard) -> Singles:
        """Gives the `observed` columns of every row, as [rows, columns]."""
        rows = shard.starts[-1]
        by_cell = self.by_cell
        own = shard.columns[WIDE][:rows] if by_cell is None else by_cell.take(shard.cell[:rows], 0)
        if not self.derived:
            return own
        fold = folds_of(shard, shard.places()[1])
        return by_column(own, *(derive(own, fold) for derive in self.derived.values()))

    @property
    def named(self) -> list[int]:
        """Lists the observation's own columns, without the entries of arrays."""
        own = [column for column in self.observed if not column.is_derived]
        return [at for at, column in enumerate(own) if not (column.field and column.field.is_array)]

    def adding(self, key: Hashable, derived: Derived, names: Sequence[str]) -> "Predictors":
        """Adds some derived columns, or renews those of the same key."""
        added = [Predictor(name, is_derived=True) for name in names if key not in self.derived]
        all_derived = {**self.derived, key: derived}
        return Predictors([*self.observed, *added], self.vocabulary, self.by_cell, all_derived)

    def values(self, shard: Shard) -> Singles:
        """Gives all the `columns` of every row, as [columns, rows]."""
        seen, before = self.observation(shard).T, shard.earlier_rows()
        action = self.vocabulary.cell_action[shard.cell[before]]
        reward = shard.rewards[0][before].clip(-1e38, 1e38)
        remembered = () if self.by_cell is None else seen[:, before]
        earlier = np.array([action, reward, *remembered], np.float32)
        earlier[:, : shard.episodes] = np.nan
        return np.ascontiguousarray(np.vstack([seen, shard.places()[0], earlier], dtype=np.float32))
