"""What every estimator returns for a target, and the spread of the episodes' influences."""

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np
import polars as pl

from fdvf_fast.arrays import Floats
from fdvf_fast.errors import Notice
from fdvf_fast.methods.sweep import Readings
from fdvf_fast.store.shard import Shard
from fdvf_fast.store.store import Scratch, Store
from fdvf_fast.study import Study


class Influence(NamedTuple):
    """A column of a scratch array [episodes, lanes]. The estimate's error is, to first order,
    the error of that column's mean."""

    key: str
    lane: int = 0


@dataclass(frozen=True)
class Fit:
    method: str
    value: float
    influence: Influence | None
    """None if there is no standard error; a notice then says why."""
    notices: tuple[Notice, ...] = ()
    bias: float = 0.0
    """How much bias the interval must allow for."""
    steps: Mapping[str, Floats] = field(default_factory=dict)
    """Readings, one per step."""
    details: Mapping[str, Any] = field(default_factory=dict)
    """Further findings, by name."""
    needs_memoryless_logging: bool = True
    needs_memoryless_target: bool = True
    """Whether the target must choose from the observation alone."""

    @property
    def pooled(self) -> bool:
        return "pooled_rows" in self.details


class Method(ABC):
    """An estimator. Instances are frozen settings."""

    @abstractmethod
    def fit(self, study: Study) -> list[Fit]:
        """One fit for each of the study's targets."""

    @property
    @abstractmethod
    def label(self) -> str:
        """What results call it."""

    @property
    def pools_steps(self) -> bool:
        """Whether it learns from the rows past the horizon too."""
        return False

    def logging_fit(self, study: Study) -> Fit | None:
        """The logging policy's own value, if this method's question is not its mean return."""
        return None

    def number_columns(self) -> Mapping[str, pl.Expr]:
        """Further columns to read from the log, by their keys in `Shard.columns`."""
        return {}


@dataclass(frozen=True)
class Spread:
    """The means of some influences, and the covariance of those means."""

    mean: Floats
    covariance: Floats
    freedom: Floats
    """The degrees of freedom of each variance: few if a few episodes make most of it."""

    @property
    def stderr(self) -> Floats:
        return np.sqrt(self.covariance.diagonal())

    def stderr_of_difference(self, first: int, second: int) -> float:
        variance = self.covariance
        paired = variance[first, first] + variance[second, second] - 2 * variance[first, second]
        return float(np.sqrt(max(paired, 0.0)))


def z_score(gap: float, spread: Spread, first: int, second: int) -> float:
    """A gap between two estimates in units of its paired error; 0 if it is only rounding."""
    rounding = 1e-6 * spread.stderr[first] + 1e-12 * abs(spread.mean[first]) + 1e-300
    return float(gap / (spread.stderr_of_difference(first, second) + rounding))


def step_readings(readings: Readings, lane: int) -> dict[str, Floats]:
    return {
        "weight_second_moment": readings.weight_square[:, lane],
        "least_value": readings.least_value[:, lane],
        "most_value": readings.most_value[:, lane],
    }


def spread_of(store: Store, episodes: int, influences: Sequence[Influence]) -> Spread:
    """Exploded influences give infinite or NaN entries, in their own rows and columns only."""
    with np.errstate(all="ignore"):
        mean = store.sum(_sum_influences, influences) / episodes
        products, fourth = store.sum(_sum_products, influences, mean)
        squares = products.diagonal()
        # Satterthwaite: a variance estimated from n terms of kurtosis k has 2n/(k − 1) of them.
        freedom = 2 / np.maximum(fourth / squares**2 - 1 / episodes, 1e-300)
        freedom = np.fmin(freedom, max(episodes - 1, 1))
        return Spread(mean, products / episodes / (episodes - 1), freedom)


def _sum_influences(shard: Shard, scratch: Scratch, influences: Sequence[Influence]) -> Floats:
    with np.errstate(all="ignore"):
        return np.array([scratch.read(key)[:, lane].sum() for key, lane in influences])


def _sum_products(
    shard: Shard, scratch: Scratch, influences: Sequence[Influence], mean: Floats
) -> tuple[Floats, Floats]:
    with np.errstate(all="ignore"):
        centred = np.stack([scratch.read(key)[:, lane] for key, lane in influences])
        centred -= mean[:, None]
        products = centred @ centred.T
        centred *= centred
        return products, np.einsum("ij,ij->i", centred, centred)
