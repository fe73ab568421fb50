"""Passes on workers, each of which keeps a share of the log in a store of its own.

A round is one task a share. The driver remembers how each share was read and the passes that have
changed it. A worker that lacks a share, or holds one that a failed task left half changed, is sent
all of that and rebuilds it.
"""

import pickle
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from itertools import chain
from typing import Any, Concatenate

from fdvf_fast.logs.reading import Share, Summary, read_share
from fdvf_fast.store.local import LocalStore
from fdvf_fast.store.shard import Shard
from fdvf_fast.store.space import BUDGET_VARIABLE
from fdvf_fast.store.store import Arguments, Result, Scratch, Store, add_up
from fdvf_fast.store.workers import Shelf, WorkerLostError, Workers

_ATTEMPTS = 5


@dataclass(frozen=True)
class _Order:
    """Bring a share from the state `after` (None: from nothing) to the state `number`."""

    share: int
    after: int | None
    number: int
    commands: list[bytes]


@dataclass(frozen=True)
class _Reply:
    result: Any
    changed: bool


def _execute(shelf: Shelf, order: _Order) -> _Reply | None:
    """Runs on a worker. None says that it does not hold the share in the right state."""
    store = shelf.take(order.share, order.after)
    if store is None:
        return None
    try:
        for command in order.commands:
            store.take_changed()
            function, args, kwargs = pickle.loads(command)
            result = function(store, *args, **kwargs)
    except BaseException:
        store.close()
        raise
    reply = _Reply(result, store.take_changed())
    shelf.put(order.share, order.number, store)
    return reply


def _map(
    store: LocalStore, function: Callable[..., Any], /, *args: Any, **kwargs: Any
) -> list[Any]:
    return list(store.map(function, *args, **kwargs))


def _sum(
    store: LocalStore, function: Callable[..., Any], /, *args: Any, **kwargs: Any
) -> list[Any]:
    return [store.sum(function, *args, **kwargs)] if store.shards else []


def _run(store: LocalStore, function: Callable[..., Any], /, *args: Any, **kwargs: Any) -> None:
    store.run(function, *args, **kwargs)


class ClusterStore(Store):
    def __init__(self, workers: Workers) -> None:
        self._workers = workers
        self._shares: Sequence[Share] = ()
        self._history: list[bytes] = []
        self._state: int | None = None
        self._rounds = 0

    def read(self, shares: Sequence[Share]) -> list[Summary]:
        """Has each share read, in place of whatever was held before."""
        self._shares, self._history, self._state = shares, [], None
        return [reply.result for reply in self._round([])]

    def each(
        self,
        command: Callable[Concatenate[LocalStore, Arguments], Result],
        *args: Arguments.args,
        **kwargs: Arguments.kwargs,
    ) -> list[Result]:
        """Runs a command on the store of every share."""
        # Pickled now, because the caller may go on to change its arrays.
        message = self._workers.dumps((command, args, kwargs))
        replies = self._round([message])
        if any(reply.changed for reply in replies):
            self._history.append(message)
        return [reply.result for reply in replies]

    def map(
        self,
        function: Callable[Concatenate[Shard, Scratch, Arguments], Result],
        *args: Arguments.args,
        **kwargs: Arguments.kwargs,
    ) -> Iterator[Result]:
        return chain.from_iterable(self.each(_map, function, *args, **kwargs))

    def run(
        self,
        function: Callable[Concatenate[Shard, Scratch, Arguments], object],
        *args: Arguments.args,
        **kwargs: Arguments.kwargs,
    ) -> None:
        self.each(_run, function, *args, **kwargs)

    def sum(
        self,
        function: Callable[Concatenate[Shard, Scratch, Arguments], Result],
        *args: Arguments.args,
        **kwargs: Arguments.kwargs,
    ) -> Result:
        total: Result = add_up(chain.from_iterable(self.each(_sum, function, *args, **kwargs)))
        return total

    def _round(self, commands: list[bytes]) -> list[_Reply]:
        self._rounds += 1

        def submit(share: int, after: int | None) -> None:
            steps = commands
            if after is None:
                reading = self._workers.dumps((read_share, (self._shares[share],), {}))
                steps = [reading, *self._history, *commands]
            self._workers.submit(share, _execute, _Order(share, after, self._rounds, steps))

        replies: dict[int, _Reply] = {}
        errors: list[Exception] = []
        waiting, after = list(range(len(self._shares))), self._state
        for _ in range(_ATTEMPTS):
            for share in waiting:
                submit(share, after)
            for share in waiting:
                try:
                    if (reply := self._workers.result(share)) is not None:
                        replies[share] = reply
                except WorkerLostError:
                    continue
                except Exception as error:
                    # The other tasks end first, so that none is still at work in the next round.
                    errors.append(error)
            if errors:
                raise errors[0]
            waiting, after = [share for share in waiting if share not in replies], None
            if not waiting:
                self._state = self._rounds
                return [replies[share] for share in sorted(replies)]
        raise WorkerLostError(
            f"{_ATTEMPTS} workers in a row were lost with the same share of the log. "
            f"If they ran out of memory, lower {BUDGET_VARIABLE} on them."
        )
