"""The shards of one process, in memory up to a budget and on disk beyond it."""

from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from typing import Any, Concatenate, TypeVar

import numpy as np
from numpy.typing import DTypeLike, NDArray

from fdvf_fast.sources.labels import Registry
from fdvf_fast.store.shard import Shard
from fdvf_fast.store.space import Slot, Space
from fdvf_fast.store.store import Arguments, Result, Scratch, Store
from fdvf_fast.threads import ordered_map, thread_count

Item = TypeVar("Item")
Field = tuple[str, int | str | None]


class Part(Scratch):
    """A shard and its scratch arrays, as slots of a space."""

    def __init__(self, space: Space, shard: Shard) -> None:
        self._space = space
        self._scratch: dict[str, Slot] = {}
        self._fields = {field: space.keep(array) for field, array in _fields(shard).items()}
        self._shard: Shard | None = None
        self.changed = False

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"_shard": None}

    @property
    def shard(self) -> Shard:
        if self._shard is None:
            arrays = {field: self._space.view(slot).view() for field, slot in self._fields.items()}
            for array in arrays.values():
                array.flags.writeable = False
            self._shard = _assembled(arrays)
        return self._shard

    def replace(self, shard: Shard) -> None:
        old, new = _fields(self.shard), _fields(shard)
        self._shard, self.changed = None, True
        for field in old:
            if new.get(field) is not old[field]:
                self._space.free(self._fields.pop(field))
        for field in new:
            if field not in self._fields:
                self._fields[field] = self._space.keep(new[field])

    def rest(self) -> None:
        self._space.rest([*self._fields.values(), *self._scratch.values()])

    def create(
        self, key: str, shape: int | tuple[int, ...], dtype: DTypeLike = np.float64
    ) -> NDArray[Any]:
        if key in self._scratch:
            self._space.free(self._scratch.pop(key))
        self._scratch[key] = self._space.zeros(shape, dtype)
        return self.write(key)

    def read(self, key: str) -> NDArray[Any]:
        # A write through it would be left out when a lost worker's passes are run again.
        array = self._space.view(self._scratch[key]).view()
        array.flags.writeable = False
        return array

    def write(self, key: str) -> NDArray[Any]:
        self.changed = True
        return self._space.view(self._scratch[key])

    def drop(self, prefix: str) -> None:
        for key in [key for key in self._scratch if key.startswith(prefix)]:
            self.changed = True
            self._space.free(self._scratch.pop(key))


def _fields(shard: Shard) -> dict[Field, NDArray[Any]]:
    fields: dict[Field, NDArray[Any]] = {
        (name, None): array for name, array in vars(shard).items() if isinstance(array, np.ndarray)
    }
    fields |= {("rewards", index): array for index, array in enumerate(shard.rewards)}
    return fields | {("columns", key): array for key, array in shard.columns.items()}


def _assembled(fields: dict[Field, NDArray[Any]]) -> Shard:
    plain: dict[str, Any] = {"row_propensity": None}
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
    """The whole log, or a worker's share of it."""

    def __init__(self, budget: int, *, folder: str | None = None, threaded: bool = True) -> None:
        self.budget = budget
        self.space = Space(budget if folder is None else 0, folder)
        self.registries: dict[str, Registry] = {}
        """While the log is read: the labels behind the codes in this store."""
        self.report: Callable[[int], None] = _never
        """Called with the rows read, and with 0 between shards; it may raise to stop the work."""
        self._threaded = threaded
        self._parts: list[Part] = []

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
        """`large` items are drawn only as fast as the threads take them."""
        if not self._threaded:
            return map(task, items)
        return ordered_map(task, items, thread_count() if large else None)

    def add(self, part: Part) -> None:
        self._parts.append(part)

    def each(
        self,
        command: Callable[Concatenate["LocalStore", Arguments], Result],
        *args: Arguments.args,
        **kwargs: Arguments.kwargs,
    ) -> list[Result]:
        """Runs a command on every process's store, of which this is the only one."""
        return [command(self, *args, **kwargs)]

    def map(
        self,
        function: Callable[Concatenate[Shard, Scratch, Arguments], Result],
        *args: Arguments.args,
        **kwargs: Arguments.kwargs,
    ) -> Iterator[Result]:
        return self._visit(lambda part: function(part.shard, part, *args, **kwargs))

    def rewrite(self, function: Callable[..., Shard], *args: Any) -> None:
        """A pass that replaces each shard with what it returns."""
        for _ in self._visit(lambda part: part.replace(function(part.shard, part, *args))):
            pass

    def _visit(self, task: Callable[[Part], Result]) -> Iterator[Result]:
        def visit(part: Part) -> Result:
            self.report(0)
            try:
                return task(part)
            finally:
                part.rest()

        if len(self._parts) == 1:
            return iter([visit(self._parts[0])])
        return self.on_threads(visit, self._parts)

    @property
    def shards(self) -> int:
        return len(self._parts)

    def take_changed(self) -> bool:
        """Whether a pass has changed anything since this was last asked."""
        changed = any(part.changed for part in self._parts)
        for part in self._parts:
            part.changed = False
        return changed

    def close(self) -> None:
        self._parts = []
        self.space.close()
