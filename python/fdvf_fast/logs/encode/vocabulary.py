"""The labels behind a log's codes."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import polars as pl

from fdvf_fast.arrays import Flags, Floats, Indices
from fdvf_fast.sources.faults import described, explained, shown
from fdvf_fast.sources.labels import Registry, intern, intern_arrays

ACTION = "__fdvf_action"
AVAILABLE = "__fdvf_available"
ANY = "__fdvf_any"
"""This column stands for the observation in cells that have none of its columns."""


@dataclass(frozen=True)
class Vocabulary:
    """The labels behind the codes, sorted, so that codes do not depend on the order of rows.

    A cell is a pair of an observation and an action that occurs. Cells are sorted by observation,
    then by action. A step with no choice gets an observation code of its own for each action that
    is forced there, so two codes may share a label.
    """

    observations: pl.DataFrame
    """This has a row for each observation code, and the observation's columns."""
    actions: pl.Series
    cell_observation: Indices
    cell_action: Indices
    forced: Flags
    """For each observation code, this tells whether it is a step with no choice."""

    @staticmethod
    def of(cells: pl.DataFrame, action_name: str) -> "Vocabulary":
        """Makes it from the sorted labels of all cells."""
        seen = cells.drop(ACTION, AVAILABLE, strict=False)
        actions = sorted_labels([cells.select(ACTION)])
        registry = Registry()
        registry.add(actions)
        action = registry.add(cells.select(ACTION))
        forced = ~cells[AVAILABLE].to_numpy() if AVAILABLE in cells else np.zeros(len(action), bool)
        label, taken = intern(seen, seen.height)[0], np.where(forced, action.astype(np.int64), -1)
        observation, first_cells = intern_arrays(label, taken)
        named = actions.to_series().alias(action_name)
        return Vocabulary(seen[first_cells], named, observation, action.copy(), forced[first_cells])

    @property
    def cells(self) -> int:
        return len(self.cell_observation)

    @property
    def n_observations(self) -> int:
        return self.observations.height

    @property
    def forced_cells(self) -> Flags:
        return self.forced[self.cell_observation]

    def totals(self, table: Floats) -> Floats:
        """Sums the last axis of a table over each observation's cells."""
        firsts = np.searchsorted(self.cell_observation, np.arange(self.n_observations))
        return np.add.reduceat(table, firsts, axis=-1)

    def seen(self, observation: int) -> str:
        """Describes an observation for a message."""
        if self.observations.columns == [ANY]:
            return "any observation"
        return described(self.observations, int(observation))

    def taken(self, action: int) -> str:
        """Describes an action for a message."""
        return f"action {shown(self.actions[int(action)])}"


def sorted_labels(parts: Sequence[pl.DataFrame]) -> pl.DataFrame:
    """Sorts the distinct rows of labels. A step's lack of choice sorts before its action."""
    registry = Registry()
    for part in parts:
        registry.add(part)
    with explained("sort the labels"):
        return registry.labels.sort(sorted(registry.labels.columns, key=ACTION.__eq__))
