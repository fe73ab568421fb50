"""How many episodes reach each step, and with what weight."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import Any

import numpy as np
from numpy.typing import NDArray

from fdvf_fast.arrays import Floats, Integers
from fdvf_fast.errors import InputError
from fdvf_fast.logs.dataset import Dataset
from fdvf_fast.store.shard import Shard
from fdvf_fast.store.store import merged

LEAST_WEIGHT = 1e-12
"""What a weight of 0 counts for, so that no step has no mass."""


@dataclass(frozen=True)
class StepCounts:
    """Counts of one segment or of the whole log, with an entry for each step."""

    segment: int | None
    alive: Integers
    censored: Integers
    """The episodes cut off right after the step, though the horizon lies beyond it."""
    mass: Floats
    censored_mass: Floats
    squares: Floats
    """These are the summed squares of the weights of the episodes alive."""
    clusters: NDArray[np.uint64] | None = None
    """The clusters' hashes ascend."""
    scale: float | None = None
    """What the weights are multiplied by, so that they average 1."""

    @staticmethod
    def of_dataset(dataset: Dataset) -> "list[StepCounts]":
        """Counts the whole log, then each segment."""
        cluster, weight = dataset.plan.cluster, dataset.plan.weight
        if not (dataset.segments or cluster or weight):
            mass, cut = dataset.alive.astype(float), dataset.censored.astype(float)
            return [StepCounts(None, dataset.alive, dataset.censored, mass, cut, mass)]
        parts: Any = dataset.store.reduce(partial(_by_segment, len(dataset.segments) or 1))
        whole = replace(merged(parts), segment=None)
        if weight and not 0 < whole.squares[0] < np.inf:
            raise InputError(
                f"The sample weight, {weight.title}, is 0 in every episode, or past 1e±150."
            )
        if cluster and whole.units == 1:
            raise InputError(
                f"The cluster, {cluster.title}, is the same in every episode, and an error "
                "cannot be measured from one independent unit. Name a finer one, or leave "
                "cluster= out."
            )
        found = [whole, *parts[: len(dataset.segments)]]
        return [step_counts._normalised() for step_counts in found] if weight else found

    def _normalised(self) -> "StepCounts":
        scale = self.alive[0] / self.mass[0] if self.mass[0] > 0 else 0.0
        return replace(
            self,
            mass=np.maximum(self.mass * scale, LEAST_WEIGHT * self.alive),
            censored_mass=self.censored_mass * scale,
            squares=np.maximum(self.squares * scale**2, LEAST_WEIGHT**2 * self.alive),
            scale=scale,
        )

    @staticmethod
    def of_shard(shard: Shard, segment: int | None) -> "StepCounts":
        last = shard.lengths(np.arange(shard.episodes)) - 1
        weight = shard.weights
        cut = np.zeros(shard.episodes) if shard.censored is None else shard.censored

        def ending(values: NDArray[Any]) -> Floats:
            return np.bincount(last, values, shard.steps).astype(float)

        mass, squares = (np.cumsum(ending(part)[::-1])[::-1].copy() for part in (weight, weight**2))
        clusters = None if shard.cluster_hash is None else np.unique(shard.cluster_hash)
        censored = ending(cut).astype(np.int64)
        alive = np.diff(shard.starts)
        return StepCounts(segment, alive, censored, mass, ending(cut * weight), squares, clusters)

    def __add__(self, other: "StepCounts") -> "StepCounts":
        steps = max(len(self.alive), len(other.alive))
        counts: dict[str, Any] = {
            name: sum(np.pad(part, (0, steps - len(part))) for part in (ours, getattr(other, name)))
            for name, ours in self._counts().items()
        }
        clusters = self.clusters
        if clusters is not None and other.clusters is not None:
            both = np.sort(np.append(clusters, other.clusters), kind="stable")
            clusters = both[np.append(True, both[1:] != both[:-1])]
        return replace(self, clusters=clusters, **counts)

    def first_steps(self, steps: int | None) -> "StepCounts":
        if steps is None or steps > len(self.alive):
            return self
        counts = {name: count[:steps].copy() for name, count in self._counts().items()}
        counts["censored"][-1] = counts["censored_mass"][-1] = 0
        return replace(self, **counts)

    def _counts(self) -> dict[str, Any]:
        names = "alive", "censored", "mass", "censored_mass", "squares"
        return {name: getattr(self, name) for name in names}

    @property
    def units(self) -> int:
        """Counts the independent units: clusters, or else episodes."""
        return int(self.alive[0]) if self.clusters is None else len(self.clusters)

    @cached_property
    def effective(self) -> Floats:
        """How many unweighted episodes would be as informative."""
        return self.mass**2 / np.maximum(self.squares, 1e-300)

    @property
    def ended(self) -> Integers:
        """The episodes that stop at each step without being cut off."""
        return self.alive - np.append(self.alive[1:], 0) - self.censored


def _by_segment(count: int, shards: Sequence[Shard]) -> tuple[StepCounts | None, ...]:
    found = {shard.segment: StepCounts.of_shard(shard, shard.segment) for shard in shards}
    return tuple(map(found.get, range(count)))
