"""The final codes: every label in the log, sorted."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import polars as pl

from fdvf_fast.arrays import Codes, Flags, Floats, code_type
from fdvf_fast.logs.build import ACTION, ANY, AVAILABLE
from fdvf_fast.logs.dataset import Vocabulary
from fdvf_fast.sources.faults import described, explained, shown
from fdvf_fast.sources.labels import Indices, Registry, intern, intern_arrays


@dataclass(frozen=True)
class Cells:
    """A vocabulary, as the checks read it."""

    vocabulary: Vocabulary

    @property
    def forced_observation(self) -> Flags:
        return self.vocabulary.forced

    @property
    def observation(self) -> Indices:
        return self.vocabulary.cell_observation

    @property
    def action(self) -> Indices:
        return self.vocabulary.cell_action

    @property
    def forced(self) -> Flags:
        return self.forced_observation[self.observation]

    @property
    def n_observations(self) -> int:
        return self.vocabulary.observations.height

    @property
    def n_actions(self) -> int:
        return len(self.vocabulary.actions)

    def totals(self, table: Floats) -> Floats:
        """Sums the last axis over each observation's cells."""
        firsts = np.searchsorted(self.observation, np.arange(self.n_observations))
        return np.add.reduceat(table, firsts, axis=-1)

    def seen(self, observation: int) -> str:
        if self.vocabulary.observations.columns == [ANY]:
            return "any observation"
        return described(self.vocabulary.observations, int(observation))

    def taken(self, action: int) -> str:
        return f"action {shown(self.vocabulary.actions[int(action)])}"


def sorted_labels(parts: Sequence[pl.DataFrame]) -> pl.DataFrame:
    """The distinct rows. A step's lack of choice sorts before its action."""
    registry = Registry()
    for part in parts:
        registry.add(part)
    with explained("sort the labels"):
        return registry.labels.sort(sorted(registry.labels.columns, key=ACTION.__eq__))


def in_order(labels: pl.DataFrame) -> Codes:
    return np.arange(labels.height, dtype=code_type(labels.height))


def make_cells(labels: pl.DataFrame, action_name: str) -> Cells:
    """From the sorted labels of all cells."""
    seen = labels.drop(ACTION, AVAILABLE, strict=False)
    actions = sorted_labels([labels.select(ACTION)])
    registry = Registry()
    registry.add(actions)
    action = registry.add(labels.select(ACTION))
    forced = ~labels[AVAILABLE].to_numpy() if AVAILABLE in labels else np.zeros(len(action), bool)
    observation, first_cells = intern_arrays(
        intern(seen, seen.height)[0], np.where(forced, action.astype(np.int64), -1)
    )
    vocabulary = Vocabulary(
        seen[first_cells],
        actions.to_series().alias(action_name),
        observation,
        action.copy(),
        forced[first_cells],
    )
    return Cells(vocabulary)
