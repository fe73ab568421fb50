"""A log that has been read and coded, before policies are set against it."""

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np
import polars as pl

from fdvf_fast.arrays import Flags, Floats, Integers
from fdvf_fast.errors import InputError
from fdvf_fast.logs.episodes import find_episode
from fdvf_fast.logs.plan import Plan
from fdvf_fast.logs.policy_tables import Distributions, make_table
from fdvf_fast.logs.vocabulary import Cells
from fdvf_fast.policies.policy import Policy
from fdvf_fast.sources.source import Frame
from fdvf_fast.store.cluster import ClusterStore
from fdvf_fast.store.local import LocalStore
from fdvf_fast.store.lookup import first_marked


@dataclass(frozen=True)
class CodedLog:
    frame: Frame
    plan: Plan
    store: LocalStore | ClusterStore
    cells: Cells
    alive: Integers
    origin: int
    counted: pl.DataFrame | None
    """The labels of the shard column `COUNTED`."""
    unlogged: Mapping[str, Mapping[object, str]]
    """As in `Draft`."""

    def place(self, step: int, episode_hash: int) -> str:
        episode = find_episode(self.frame, self.plan, episode_hash)
        return f"in {episode}, at position {step} (counting from 0)"

    def find(self, marks: Flags) -> tuple[int, int, str] | None:
        """The step, cell and place of a row that is marked in [1 or steps, cells]."""
        if (found := first_marked(self.store, marks)) is None:
            return None
        step, cell, episode_hash = found
        return step, cell, self.place(step, episode_hash)

    def table(self, policy: Policy, title: str) -> tuple[Floats, Distributions | None]:
        """[1 or steps, cells]. A policy may leave out the steps at which a cell does not occur."""
        steps = len(self.alive)
        table = make_table(policy, title, self.cells, self.plan, steps, self.origin)
        undefined = np.isnan(table.probability)
        if found := self.find(undefined):
            step, cell, place = found
            raise InputError(f"{table.fault(step, cell)}, which occurs {place}.")
        probability = np.where(undefined, 0.0, table.probability)
        if np.all(probability == probability[0]):
            return probability[:1].copy(), table.distributions
        return np.pad(
            probability, ((0, steps - len(probability)), (0, 0)), "edge"
        ), table.distributions
