"""Passes: adding up a function of shards, wherever they are kept."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Sequence
from functools import partial
from typing import Any, TypeVar

from fdvf_fast.store.shard import Shard
from fdvf_fast.threads import ordered_map

HELD_BLOCK_ROWS = 400_000

Result = TypeVar("Result")
Job = Callable[[Sequence[Shard]], Result]
"""A job takes the shards of one block of the log: one shard, or one for each segment."""
Rewrite = Callable[..., Shard | list[Shard]]


class Store(ABC):
    """A store holds shards, which never change once the log is read.

    A job and its result must pickle, and it must depend on nothing else, so that a worker can run
    it, or run it again.
    """

    @abstractmethod
    def reduce(self, job: Job[Result]) -> Result:
        """Runs a job on all blocks, and merges the results in order, so that sums never vary."""

    def rewrite(self, function: Rewrite, *args: Any) -> None:
        """Replaces each shard with the one or more that `function(shard, *args)` gives."""
        raise NotImplementedError

    def map(self, function: Callable[..., Result], *args: Any) -> list[Result]:
        """Gives `function(shard, *args)` for each shard."""
        return self.reduce(partial(_each, function, args))


class HeldStore(Store):
    """It holds a few small shards in memory."""

    def __init__(self, *shards: Shard) -> None:
        # Sums start afresh in each block, so small shards share one.
        count = max(sum(len(shard.cell) for shard in shards) // HELD_BLOCK_ROWS, 2)
        self._blocks = [shards[first::count] for first in range(min(count, len(shards)))]

    def reduce(self, job: Job[Result]) -> Result:
        return merged((map if len(self._blocks) == 1 else ordered_map)(job, self._blocks))


class Projected(Store):
    """It shows another store's shards, each through a function."""

    def __init__(self, store: Store, projection: Callable[[Shard], Shard]) -> None:
        self._store, self._projection = store, projection

    def reduce(self, job: Job[Result]) -> Result:
        return self._store.reduce(partial(_on_projected, job, self._projection))

    def rewrite(self, function: Rewrite, *args: Any) -> None:
        self._store.rewrite(function, *args)


def _on_projected(
    job: Job[Result], projection: Callable[[Shard], Shard], shards: Sequence[Shard]
) -> Result:
    return job(list(map(projection, shards)))


def _each(function: Callable[..., Result], args: Any, shards: Sequence[Shard]) -> list[Result]:
    return [function(shard, *args) for shard in shards]


def merged(results: Iterable[Any]) -> Any:
    """Merges results: tuples entry by entry, None as nothing, and all else by `+=`."""
    total = None
    for result in results:
        total = _merged(total, result)
    return total


def _merged(total: Any, part: Any) -> Any:
    if total is None or part is None:
        return part if total is None else total
    if isinstance(total, tuple):
        return tuple(_merged(*pair) for pair in zip(total, part, strict=True))
    total += part
    return total
