"""Passes on workers, each of which keeps a share of the log in a store of its own.

A round is one task a share. No pass changes a share, so a worker that lacks one needs only the few
steps by which it was read.
"""

import pickle
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

from fdvf_fast.store.local import LocalStore
from fdvf_fast.store.space import BUDGET_VARIABLE
from fdvf_fast.store.store import Job, Result, Store, merged
from fdvf_fast.store.workers import Shelf, WorkerLostError, Workers

_ATTEMPTS = 5


@dataclass(frozen=True)
class _Order:
    """Run commands on a share in the state `before` (None: from nothing), which leaves it
    `after`."""

    share: int
    before: int | None
    after: int
    commands: list[bytes]


def _execute(shelf: Shelf, order: _Order) -> tuple[Any] | None:
    """Runs an order on a worker. It gives None if the share is not there in the right state."""
    store = shelf.take(order.share, order.before)
    if store is None:
        return None
    try:
        for command in order.commands:
            function, args = pickle.loads(command)
            result = function(store, *args)
    except BaseException:
        store.close()
        raise
    shelf.put(order.share, order.after, store)
    return (result,)


class ClusterStore(Store):
    def __init__(self, workers: Workers) -> None:
        self._workers = workers
        self._readings: list[bytes] = []
        self._preparations: list[bytes] = []
        self._state = 0

    def read(self, command: Callable[..., Result], shares: Sequence[object]) -> list[Result]:
        """Fills a store with each share, by `command(store, share)`, in place of what was held."""
        self._readings = [self._workers.dumps((command, (share,))) for share in shares]
        self._preparations = []
        return self._round([], None, self._state + 1)

    def prepare(self, command: Callable[..., object], *args: Any) -> None:
        message = self._workers.dumps((command, args))
        self._round([message], self._state, self._state + 1)
        self._preparations.append(message)

    def reduce(self, job: Job[Result]) -> Result:
        message = self._workers.dumps((LocalStore.reduce, (job,)))
        total: Result = merged(self._round([message], self._state, self._state))
        return total

    def _round(self, commands: list[bytes], before: int | None, after: int) -> list[Any]:
        replies: dict[int, Any] = {}
        errors: list[Exception] = []
        waiting = list(range(len(self._readings)))
        for _ in range(_ATTEMPTS):
            for share in waiting:
                rebuilding = [self._readings[share], *self._preparations] * (before is None)
                order = _Order(share, before, after, rebuilding + commands)
                self._workers.submit(share, _execute, order)
            for share in waiting:
                try:
                    if (reply := self._workers.result(share)) is not None:
                        (replies[share],) = reply
                except WorkerLostError:
                    continue
                except Exception as error:
                    # The other tasks end first, so that none is still at work in the next round.
                    errors.append(error)
            if errors:
                raise errors[0]
            waiting, before = [share for share in waiting if share not in replies], None
            if not waiting:
                self._state = after
                return [replies[share] for share in sorted(replies)]
        raise WorkerLostError(
            f"{_ATTEMPTS} workers in a row were lost with the same share of the log. "
            f"If they ran out of memory, lower {BUDGET_VARIABLE} on them."
        )
