"""What was known before each logged action, as columns of numbers with names."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import polars as pl

from fdvf_fast.arrays import Singles
from fdvf_fast.logs.dataset import Dataset
from fdvf_fast.logs.encode.vocabulary import Vocabulary, sorted_labels
from fdvf_fast.logs.encode.wide import WIDE, Field
from fdvf_fast.sources.faults import shown
from fdvf_fast.sources.labels import Registry
from fdvf_fast.store.shard import Shard


class Predictor(NamedTuple):
    """One column. Its values are numbers, or stand for `labels` or for the values of a `field`."""

    name: str
    ordered: bool = True
    labels: pl.Series | None = None
    field: Field | None = None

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


@dataclass(frozen=True)
class Predictors:
    """The observation's columns, and then the step and what the step before showed."""

    observed: Sequence[Predictor]
    vocabulary: Vocabulary
    by_cell: Singles | None
    """For an observation that is a label, this has the value of each column in each cell."""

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
        if self.by_cell is None:
            return shard.columns[WIDE][:rows]
        return self.by_cell.take(shard.cell[:rows], axis=0)

    def values(self, shard: Shard) -> Singles:
        """Gives all the `columns` of every row, as [columns, rows]."""
        seen, before = self.observation(shard).T, shard.earlier_rows()
        action = self.vocabulary.cell_action[shard.cell[before]]
        reward = shard.rewards[0][before].clip(-1e38, 1e38)
        remembered = () if self.by_cell is None else seen[:, before]
        earlier = np.array([action, reward, *remembered], np.float32)
        earlier[:, : shard.episodes] = np.nan
        return np.ascontiguousarray(np.vstack([seen, shard.places()[0], earlier], dtype=np.float32))
