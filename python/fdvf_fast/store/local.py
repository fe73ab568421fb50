"""The shards of one process, in memory up to a budget and on disk beyond it."""

from collections.abc import Callable, Iterable, Iterator
from typing import Any

from fdvf_fast.store.shard import Shard
from fdvf_fast.store.space import ArraySpace
from fdvf_fast.store.store import Job, Result, Rewrite, Store, merged
from fdvf_fast.threads import Item, ordered_map, thread_count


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
        total: Result = merged(self._visit(lambda _, shards: job(shards)))
        return total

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
