"""A store keeps shards, and a pass adds up a function of them. These stores are in one process."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import partial
from typing import Any, TypeVar

from fdvf_fast.arrays import Flags
from fdvf_fast.store.shard import Shard, at_rows
from fdvf_fast.store.space import ArraySpace
from fdvf_fast.threads import Item, ordered_map, thread_count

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


def unreported(rows: int) -> None:
    """Stands for `LocalStore.report` where nobody follows the work."""


class LocalStore(Store):
    """It holds the whole log, or a worker's share of it, in this process."""

    def __init__(self, space: ArraySpace, *, threaded: bool = True) -> None:
        self.space, self._threaded = space, threaded
        self.blocks: list[list[Shard]] = []
        """Each block has a shard for each segment. Its arrays are slots of the space."""
        self.report: Callable[[int], None] = unreported
        """This is told the rows read, and 0 between shards. It may raise to stop the work."""

    def on_threads(
        self, task: Callable[[Item], Result], items: Iterable[Item], *, large: bool = False
    ) -> Iterator[Result]:
        """Maps a task over items on threads. `large` items are drawn only as they are needed."""
        if not self._threaded:
            return map(task, items)
        return ordered_map(task, items, thread_count() if large else None)

    def reduce(self, job: Job[Result]) -> Result:
        return merged(self._visit(lambda _, shards: job(shards)))

    def rewrite(self, function: Rewrite, *args: Any) -> None:
        def rewritten(kept: Shard, shard: Shard) -> list[Shard]:
            slots = dict(zip(map(id, shard.arrays()), kept.arrays(), strict=True))

            def keep(array: Any) -> Any:
                return slots.pop(id(array)) if id(array) in slots else self.space.keep(array)

            made = function(shard, *args)
            made = [part.with_arrays(keep) for part in (made if isinstance(made, list) else [made])]
            for unused in slots.values():
                self.space.free(unused)
            return made

        def rewrite(block: list[Shard], shards: list[Shard]) -> None:
            block[:] = [part for parts in map(rewritten, block, shards) for part in parts]

        merged(self._visit(rewrite))

    def _visit(self, task: Callable[[list[Shard], list[Shard]], Result]) -> Iterator[Result]:
        def visit(block: list[Shard]) -> Result:
            self.report(0)
            read = self.space.reader()
            return task(block, [shard.with_arrays(read) for shard in block])

        return (map if len(self.blocks) == 1 else self.on_threads)(visit, self.blocks)

    def close(self) -> None:
        self.blocks = []
        self.space.close()


def first_marked(store: Store, marks: Flags) -> tuple[int, int, int] | None:
    """Finds the step, cell and episode hash of a row whose entry is true, if there is one."""
    if not marks.any():
        return None
    return next(filter(None, store.map(_first_marked, marks)), None)


def _first_marked(shard: Shard, marks: Flags) -> tuple[int, int, int] | None:
    marked = at_rows(marks, shard)
    row = int(marked.argmax())
    return shard.place(row) if marked[row] else None
