"""The shards of one process, in memory up to a budget and on disk beyond it."""

from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from typing import Any, TypeVar

import numpy as np
from numpy.typing import NDArray

from fdvf_fast.sources.labels import Registry
from fdvf_fast.store.shard import Shard
from fdvf_fast.store.space import Space
from fdvf_fast.store.store import Job, Result, Store, merged
from fdvf_fast.threads import ordered_map, thread_count

Item = TypeVar("Item")
Field = tuple[str, int | str | None]


class Part:
    """It holds one shard, whose arrays are slots of a space."""

    def __init__(self, space: Space, shard: Shard) -> None:
        self._space, self._segment = space, shard.segment
        self._fields = {field: space.keep(array) for field, array in _fields(shard).items()}
        self._shard: Shard | None = None

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"_shard": None}

    @property
    def shard(self) -> Shard:
        if self._shard is None:
            arrays = {field: self._space.view(slot).view() for field, slot in self._fields.items()}
            for array in arrays.values():
                array.flags.writeable = False
            self._shard = _assembled(arrays, self._segment)
        return self._shard

    def replace(self, shard: Shard) -> None:
        old, new = _fields(self.shard), _fields(shard)
        self._shard, self._segment = None, shard.segment
        for field in old:
            if new.get(field) is not old[field]:
                self._space.free(self._fields.pop(field))
        for field in new:
            if field not in self._fields:
                self._fields[field] = self._space.keep(new[field])

    def rest(self) -> None:
        self._space.rest(self._fields.values())


def _fields(shard: Shard) -> dict[Field, NDArray[Any]]:
    fields: dict[Field, NDArray[Any]] = {
        (name, None): array for name, array in vars(shard).items() if isinstance(array, np.ndarray)
    }
    fields |= {("rewards", index): array for index, array in enumerate(shard.rewards)}
    return fields | {("columns", key): array for key, array in shard.columns.items()}


def _assembled(fields: dict[Field, NDArray[Any]], segment: int) -> Shard:
    plain: dict[str, Any] = {"row_propensity": None, "segment": segment}
    plain |= {name: array for (name, key), array in fields.items() if key is None}
    metrics = sum(name == "rewards" for name, _ in fields)
    return Shard(
        rewards=tuple(fields["rewards", index] for index in range(metrics)),
        columns={str(key): array for (name, key), array in fields.items() if name == "columns"},
        **plain,
    )


def _never(rows: int) -> None:
    pass


class LocalStore(Store):
    """It holds the whole log, or a worker's share of it, in this process."""

    def __init__(self, budget: int, *, folder: str | None = None, threaded: bool = True) -> None:
        self.budget = budget
        self.space = Space(budget if folder is None else 0, folder)
        self.registries: dict[str, Registry] = {}
        """While the log is read, these hold the labels behind the codes in this store."""
        self.report: Callable[[int], None] = _never
        """This is told the rows read, and 0 between shards. It may raise to stop the work."""
        self._threaded = threaded
        self._blocks: list[list[Part]] = []

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"report": _never}

    @contextmanager
    def reporting(self, report: Callable[[int], None]) -> Iterator[None]:
        self.report = report
        try:
            yield
        finally:
            self.report = _never

    def on_threads(
        self, task: Callable[[Item], Result], items: Iterable[Item], *, large: bool = False
    ) -> Iterator[Result]:
        """Maps a task over items on threads. `large` items are drawn only as they are needed."""
        if not self._threaded:
            return map(task, items)
        return ordered_map(task, items, thread_count() if large else None)

    def add(self, part: Part) -> None:
        self._blocks.append([part])

    def prepare(self, command: Callable[..., object], *args: Any) -> None:
        """Runs a step of reading, `command(store, *args)`, on the store of every process."""
        command(self, *args)

    def reduce(self, job: Job[Result]) -> Result:
        total: Result = merged(self._visit(lambda parts: job([part.shard for part in parts])))
        return total

    def rewrite(self, function: Callable[..., Shard | list[Shard]], *args: Any) -> None:
        """Replaces each shard with the one or more that `function(shard, *args)` gives."""

        def rewrite(parts: list[Part]) -> None:
            for part in list(parts):
                made = function(part.shard, *args)
                first, *others = made if isinstance(made, list) else [made]
                parts += [Part(self.space, shard) for shard in others]
                part.replace(first)

        merged(self._visit(rewrite))

    def _visit(self, task: Callable[[list[Part]], Result]) -> Iterator[Result]:
        def visit(parts: list[Part]) -> Result:
            self.report(0)
            try:
                return task(parts)
            finally:
                for part in parts:
                    part.rest()

        return (map if len(self._blocks) == 1 else self.on_threads)(visit, self._blocks)

    def close(self) -> None:
        self._blocks = []
        self.space.close()
