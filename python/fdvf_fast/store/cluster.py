"""Passes on workers, each of which keeps a share of the log in a store of its own.

A round is one task a share. No pass changes a share, so a worker that lacks one needs only the few
commands by which it was read.
"""

import pickle
from collections.abc import Callable, Sequence
from functools import partial
from operator import methodcaller
from typing import Any

import cloudpickle

from fdvf_fast.errors import InputError
from fdvf_fast.sources.faults import POLARS_ERRORS
from fdvf_fast.store.local import LocalStore
from fdvf_fast.store.space import BUDGET_VARIABLE
from fdvf_fast.store.store import Job, Result, Rewrite, Store, merged
from fdvf_fast.store.workers import Shelf, WorkerLostError, Workers

_ATTEMPTS = 5


class ClusterStore(Store):
    def __init__(self, workers: Workers) -> None:
        self._workers = workers
        self._readings: list[bytes] = []
        self._rewrites: list[bytes] = []
        self._state = 0

    def read(self, readings: Sequence[Callable[[LocalStore], Result]]) -> list[Result]:
        """Fills a store by each of the readings, in place of what was held."""
        self._readings, self._rewrites = list(map(_pickled, readings)), []
        return self._round([], None, self._state + 1)

    def rewrite(self, function: Rewrite, *args: Any) -> None:
        command = _pickled(methodcaller("rewrite", function, *args))
        self._round([command], self._state, self._state + 1)
        self._rewrites.append(command)

    def reduce(self, job: Job[Result]) -> Result:
        command = _pickled(methodcaller("reduce", job))
        total: Result = merged(self._round([command], self._state, self._state))
        return total

    def _round(self, commands: list[bytes], before: int | None, after: int) -> list[Any]:
        replies: dict[int, Any] = {}
        errors: list[Exception] = []
        waiting = list(range(len(self._readings)))
        for _ in range(_ATTEMPTS):
            for share in waiting:
                rebuild = [self._readings[share], *self._rewrites] * (before is None)
                self._workers.submit(share, partial(_run, rebuild + commands, share, before, after))
            for share in waiting:
                try:
                    if (reply := self._workers.result(share)) is not None:
                        replies[share] = pickle.loads(reply)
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


def _pickled(command: object) -> bytes:
    try:
        return cloudpickle.dumps(command)
    except (Exception, *POLARS_ERRORS) as error:
        raise InputError(
            f"The log, a policy or a feature cannot be pickled for the workers: {error}. Let "
            "the function open such things itself, or leave out executor=."
        ) from error


def _run(
    commands: list[bytes], share: int, before: int | None, after: int, shelf: Shelf
) -> bytes | None:
    """Takes a share from the state `before` to `after`, or gives None if the worker lacks it."""
    if (store := shelf.take(share, before)) is None:
        return None
    try:
        for command in commands:
            result = pickle.loads(command)(store)
    except BaseException:
        store.close()
        raise
    shelf.put(share, after, store)
    # Dask would leave arrays misaligned inside its message, which the kernels refuse.
    return pickle.dumps(result, pickle.HIGHEST_PROTOCOL)
