"""A log after it has been read: all that estimators see of it."""

import sys
from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import polars as pl

from fdvf_fast.arrays import Floats, Integers
from fdvf_fast.findings import Finding
from fdvf_fast.logs.encode.episode_values import RewardFacts
from fdvf_fast.logs.encode.vocabulary import Vocabulary
from fdvf_fast.logs.encode.wide import Field
from fdvf_fast.logs.metrics import Metric
from fdvf_fast.logs.schema.plan import Plan
from fdvf_fast.store.shard import Shard, at_rows
from fdvf_fast.store.store import Store

DOSE = "dose"
"""This shard column holds the action, where that is a number of any size."""
UNKNOWN_PROPENSITY = sys.float_info.min
"""This marks a propensity that is still to be inferred."""


@dataclass(frozen=True)
class Distribution(ABC):
    """A policy's probabilities of all actions, and not only of the one that was logged."""

    named: pl.Series
    """These are the actions that the policy names, in its own spelling."""

    @abstractmethod
    def expected(self, shard: Shard, values: Floats) -> Floats:
        """Gives Σₐ π(a)·values[a] in each row that has a choice, as [rows, columns].

        `values` has a row for each of the log's actions, and a last one for all other actions.
        """


class Probabilities(NamedTuple):
    """A target as the kernels take it. With neither part, it is the logging policy."""

    table: Floats | None
    column: Floats | None


@dataclass(frozen=True, eq=False)
class Target:
    """A policy to evaluate, as its probability of the action in each row."""

    name: str
    table: Floats | None = None
    """This is [1 or steps, cells]. An observation's cells sum to less than 1 where the policy
    takes actions that were never logged with it."""
    column: str | Callable[[Shard], Floats] | None = None
    """A policy that is no table has a shard column, or a function that works one out."""
    distribution: Distribution | None = None
    findings: tuple[Finding, ...] = ()
    sees_more: bool = False
    """It is true if the policy chooses by more than the observation and the step."""
    on_policy: bool = False
    """It is true if the policy's probability is the propensity in every row."""
    cross_fitted: bool = False
    """It is true if each fold of episodes has a policy of its own, trained on the others."""
    fitted: bool = False
    """It is true if the policy was fitted to some data, which may have been this log."""
    unseen_share: float = 0.0
    """The logged actions stand in for this share of the decisions that it changes."""
    changes: bool = False
    """It is true if the policy changes the action that the logging policy would have taken."""
    new_doses: str | None = None
    """Where the action is a dose, this shard column holds the one that it gives."""

    def on(self, shard: Shard | None) -> Probabilities:
        """Gives the kernels its table, or its column in this shard."""
        if self.column is None or shard is None:
            return Probabilities(self.table, None)
        return Probabilities(None, self.chance(shard))

    def chance(self, shard: Shard) -> Floats:
        """Gives its probability of each row's action."""
        if self.column is None:
            return shard.propensity() if self.table is None else at_rows(self.table, shard)
        return shard.columns[self.column] if isinstance(self.column, str) else self.column(shard)


LOGGING_POLICY = Target("logging policy", on_policy=True)


@dataclass(frozen=True)
class Dataset:
    """A coded log, seen through one observation, with the targets that choose by it."""

    store: Store
    plan: Plan
    vocabulary: Vocabulary
    alive: Integers
    """For each step up to the horizon, this counts the episodes that have a row there."""
    censored: Integers
    """This counts those cut off right after each step, though the horizon lies beyond it."""
    horizon: int | None
    """As it was requested, this may exceed the longest episode, or fall short of the shards."""
    reward_names: tuple[str, ...]
    """These are the keys of the summed columns: each metric's own, then the denominators."""
    targets: tuple[Target, ...] = ()
    behavior: Target | None = None
    """This is the logging policy, if it was given as a policy."""
    labels: Mapping[str, pl.Series] = field(default_factory=dict)
    """For each coded shard column, this gives the label of each code."""
    findings: tuple[Finding, ...] = ()
    """Reading found these, and they hold for the logging policy too."""
    estimated: Finding | None = None
    """If the propensities were estimated, this says how."""
    counted: bool = False
    """It is true if propensities were counted within the cells' observations or finer ones."""
    dosed: bool = False
    """It is true if the action is a number of any size, which the cells then leave out."""
    metrics: Mapping[str, Metric] = field(default_factory=dict)
    reward_facts: Mapping[str, RewardFacts] = field(default_factory=dict)
    segments: tuple[str, ...] = ()
    fields: tuple[Field, ...] = ()
    """For a wide observation, these describe the shard column `WIDE`."""
    joined: tuple[str, ...] = ()
    """These columns joined the observation, because the targets choose by them."""
    projection: Callable[[Shard], Shard] | None = None
    """Where shards hold several observations, this puts this one's cells and values in place."""
    history: Any = None
    """This summary of the past was fitted for the first metric, if ratios were inferred."""

    @property
    def has_estimated_ratios(self) -> bool:
        """Tells whether its answers assume that the logging policy saw nothing unlogged."""
        return bool(self.estimated) or any(target.changes for target in self.targets)

    @property
    def episodes(self) -> int:
        return int(self.alive[0])

    @property
    def steps(self) -> int:
        return len(self.alive)

    def is_outcome(self, metric: int) -> bool:
        """Tells whether a summed column is an outcome, and so 0 before each episode's last row."""
        return bool(self.plan.at_end[self.reward_names[metric]])
