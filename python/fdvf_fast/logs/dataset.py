"""A log after it has been read: all that estimators see of it."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np
import polars as pl
from numpy.typing import NDArray

from fdvf_fast.arrays import Floats, Integers
from fdvf_fast.errors import Notice
from fdvf_fast.logs.metrics import Metric
from fdvf_fast.logs.wide import Field
from fdvf_fast.store.shard import Shard
from fdvf_fast.store.store import Store


@dataclass(frozen=True)
class Vocabulary:
    """The labels behind the codes, sorted, so that codes do not depend on the order of rows.

    A cell is an (observation, action) pair that occurs; cells are sorted by observation, then
    action. A step with no choice gets an observation code of its own for each forced action,
    so two codes may share a label.
    """

    observations: pl.DataFrame
    """A row per observation code, a column per observation column."""
    actions: pl.Series
    cell_observation: NDArray[np.uint32]
    cell_action: NDArray[np.uint32]
    forced: NDArray[np.bool_]
    """For each observation code, whether it is a step with no choice."""

    @property
    def cells(self) -> int:
        return len(self.cell_observation)

    @property
    def n_observations(self) -> int:
        return self.observations.height


class Probabilities(NamedTuple):
    """A target as the kernels take it. With neither, it is the logging policy."""

    table: Floats | None
    column: Floats | None


@dataclass(frozen=True, eq=False)
class Target:
    """A policy to evaluate, as its probability of the action in each row."""

    name: str
    table: Floats | None = None
    """[1 or steps, cells]. An observation's cells sum to less than 1 where the policy takes
    actions that were never logged with it."""
    column: str | Callable[[Shard], Floats] | None = None
    """For a policy that is no table: the shard column that holds it, or how to work it out."""
    notices: tuple[Notice, ...] = ()
    sees_more: bool = False
    """Whether `column` differs between rows of one step and cell."""
    on_policy: bool = False
    """Whether its probability is the propensity in every row."""
    cross_fitted: bool = False
    """Whether each fold of episodes has a policy of its own, trained on the others."""
    unseen_share: float = 0.0
    """Of the decisions that it changes, those for which the logged actions stand in."""

    def on(self, shard: Shard | None) -> Probabilities:
        """Without a shard, only a table is known."""
        if self.column is None or shard is None:
            return Probabilities(self.table, None)
        column = self.column
        return Probabilities(
            None, shard.columns[column] if isinstance(column, str) else column(shard)
        )


LOGGING_POLICY = Target("logging policy", on_policy=True)


@dataclass(frozen=True)
class Dataset:
    store: Store
    vocabulary: Vocabulary
    alive: Integers
    """[steps]: the episodes that have a row at each step, up to the horizon."""
    censored: Integers
    """[steps]: the episodes cut off right after each step, though the horizon lies beyond it."""
    horizon: int | None
    """As requested. It may exceed the longest episode, or for a pooling method fall short."""
    reward_names: tuple[str, ...]
    """The keys of the columns that are summed: each metric's own, then the denominators."""
    targets: tuple[Target, ...]
    labels: Mapping[str, pl.Series] = field(default_factory=dict)
    """For each coded shard column, the label of each code."""
    notices: tuple[Notice, ...] = ()
    """Warnings about the log that hold for the logging policy too."""
    propensity_notices: tuple[Notice, ...] = ()
    """Those that hold for every other policy, which each target has among its own."""
    metrics: Mapping[str, Metric] = field(default_factory=dict)
    segments: tuple[str, ...] = ()
    cluster: str | None = None
    """What messages call its column, as is the next."""
    weight: str | None = None
    fields: tuple[Field, ...] = ()
    """For an observation of many columns, those of the shard column `WIDE`."""
    joined: tuple[str, ...] = ()
    logger_remembers: bool = False
    """Whether the propensities vary with the step before."""

    @property
    def episodes(self) -> int:
        return int(self.alive[0])

    @property
    def steps(self) -> int:
        return len(self.alive)
