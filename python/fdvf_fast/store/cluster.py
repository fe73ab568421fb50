"""Passes on workers, each of which keeps a share of the log in a store of its own between tasks.

A round is one task a share. No pass changes a share, so a worker that lacks one needs only the few
commands by which it was read.
"""

import concurrent.futures
import os
import pickle
import shutil
import sys
import tempfile
import uuid
from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from operator import methodcaller
from pathlib import Path
from typing import Any

import cloudpickle

from fdvf_fast.errors import InputError
from fdvf_fast.sources.faults import POLARS_ERRORS
from fdvf_fast.store.space import BUDGET_VARIABLE, ArraySpace, memory_budget, writing_to_disk
from fdvf_fast.store.store import Job, LocalStore, Result, Rewrite, Store, merged, unreported
from fdvf_fast.threads import thread_count

_PATIENCE_SECONDS = 0.5
_WORKER_WAIT_SECONDS = 60
_ATTEMPTS = 5


class WorkerLostError(RuntimeError):
    """A worker went away with its share."""


class Shelf(ABC):
    """A worker keeps stores on a shelf. One that is in use is off it, so a task may safely die."""

    @abstractmethod
    def take(self, share: int, state: int | None) -> LocalStore | None:
        """Gives the share's store if it is in this state, or an empty one for the state None."""

    @abstractmethod
    def put(self, share: int, state: int, store: LocalStore) -> None: ...


class Workers(ABC):
    def __init__(self, count: int) -> None:
        self.count = count
        self._tasks: dict[int, concurrent.futures.Future[Any]] = {}

    def submit(self, share: int, task: Callable[[Shelf], Any]) -> None:
        """Starts a task where the share is kept."""
        executor, shelf = self._place(share)
        self._tasks[share] = executor.submit(partial(task, shelf))

    def result(self, share: int) -> Any:
        """Waits for the share's latest task."""
        # Polars' signal handler resumes a wait that has no timeout, which would hold up Ctrl-C.
        while not concurrent.futures.wait([self._tasks[share]], _PATIENCE_SECONDS).done:
            if not self._is_alive(share):
                raise WorkerLostError
        return self._tasks[share].result()

    def close(self) -> None:
        """Stops the tasks, and frees what the workers hold."""
        for task in self._tasks.values():
            task.cancel()

    @abstractmethod
    def _place(self, share: int) -> tuple[concurrent.futures.Executor, Shelf]: ...

    def _is_alive(self, share: int) -> bool:
        return True


def open_workers(executor: object) -> Workers:
    # If it is Dask's, then Dask is already imported.
    distributed = sys.modules.get("distributed")
    if distributed is not None and isinstance(executor, distributed.Client):
        return _DaskWorkers(executor, distributed)
    if isinstance(executor, concurrent.futures.Executor):
        return _PoolWorkers(executor)
    raise InputError(
        f"executor= takes a concurrent.futures.Executor or a Dask Client, not {executor!r:.80}."
    )


_held: dict[str, dict[int, tuple[int, LocalStore]]] = {}
"""A Dask worker keeps here the state and the store of each share of each run."""


@dataclass(frozen=True)
class _ProcessShelf(Shelf):
    run: str
    threaded: bool

    def take(self, share: int, state: int | None) -> LocalStore | None:
        held = _held.setdefault(self.run, {}).pop(share, None)
        if held is not None and held[0] == state:
            return held[1]
        if held is not None:
            held[1].close()
        if state is not None:
            return None
        store = LocalStore(ArraySpace(memory_budget()), threaded=self.threaded)
        store.report = self._check
        return store

    def put(self, share: int, state: int, store: LocalStore) -> None:
        self._check(0)
        _held[self.run][share] = (state, store)

    def _check(self, rows: int) -> None:
        if self.run not in _held:
            raise concurrent.futures.CancelledError


def _release(run: str) -> None:
    for _, store in _held.pop(run, {}).values():
        store.close()


class _DaskWorkers(Workers):
    """Each share is pinned to a worker, which keeps it in its own memory and on its own disk."""

    def __init__(self, client: Any, distributed: Any) -> None:
        self._client, self._dask = client, distributed
        self._run = uuid.uuid4().hex
        self._homes: dict[int, str] = {}
        self._lure: Any = None
        self._threads = self._living()
        super().__init__(len(self._threads))

    def _living(self) -> dict[str, int]:
        if not self._client.nthreads():
            # An adaptive cluster starts workers only for tasks, and keeps those that hold results.
            self._lure = self._client.submit(os.getpid, pure=False)
            try:
                self._client.wait_for_workers(1, timeout=_WORKER_WAIT_SECONDS)
            except TimeoutError as error:
                raise RuntimeError("The Dask cluster has no workers.") from error
        return dict(sorted(self._client.nthreads().items()))

    def _place(self, share: int) -> tuple[concurrent.futures.Executor, Shelf]:
        if share not in self._homes:
            self._threads |= (living := self._living())
            self._homes[share] = min(living, key=list(self._homes.values()).count)
        home = self._homes[share]
        shelf = _ProcessShelf(self._run, threaded=self._threads[home] > 1)
        return self._client.get_executor(workers=[home], pure=False), shelf

    def _is_alive(self, share: int) -> bool:
        # A task that is pinned to a dead worker would wait for ever.
        return self._homes[share] in self._client.nthreads()

    def result(self, share: int) -> Any:
        try:
            return super().result(share)
        except (WorkerLostError, self._dask.KilledWorker):
            self._tasks[share].cancel()
            del self._homes[share]
            raise WorkerLostError from None

    def close(self) -> None:
        # A cluster that has gone holds nothing.
        with suppress(OSError, RuntimeError):
            super().close()
            self._client.run(_release, self._run, on_error="ignore")


_forked_from: list[int] = []
"""This process is a fork of these ones, made after they had imported the library."""
if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=lambda: _forked_from.append(os.getppid()))


@dataclass(frozen=True)
class _FolderShelf(Shelf):
    folder: Path
    caller: int

    def take(self, share: int, state: int | None) -> LocalStore | None:
        if self.caller in _forked_from:
            raise InputError(
                "The executor's workers are forks of this process, in which polars would hang. "
                'Pass ProcessPoolExecutor(mp_context=multiprocessing.get_context("spawn")).'
            )
        if not self.folder.is_dir():
            raise InputError(
                f"A worker cannot see {self.folder}. Point TMPDIR at a folder that all the "
                "executor's workers share, or use a Dask client, whose workers need none."
            )
        home = self.folder / str(share)
        if state is None:
            shutil.rmtree(home, ignore_errors=True)
            with writing_to_disk():
                home.mkdir()
                store = LocalStore(ArraySpace(0, home / "arrays"), threaded=False)
        elif (home / f"state{state}").exists():
            store = pickle.loads((home / f"state{state}").read_bytes())
            (home / f"state{state}").unlink()
        else:
            return None
        store.report = self._check
        return store

    def put(self, share: int, state: int, store: LocalStore) -> None:
        draft, store.report = self.folder / str(share) / "draft", unreported
        with writing_to_disk():
            draft.write_bytes(pickle.dumps(store))
        store.close()
        draft.replace(draft.with_name(f"state{state}"))

    def _check(self, rows: int) -> None:
        if not self.folder.is_dir():
            raise concurrent.futures.CancelledError


class _PoolWorkers(Workers):
    """Any worker may get any task, so shares are kept in a folder that all of them see."""

    def __init__(self, executor: concurrent.futures.Executor) -> None:
        # An executor does not tell how many workers it has.
        super().__init__(thread_count())
        self._executor = executor
        with writing_to_disk():
            self._folder = Path(tempfile.mkdtemp(prefix="fdvf_fast-"))

    def _place(self, share: int) -> tuple[concurrent.futures.Executor, Shelf]:
        return self._executor, _FolderShelf(self._folder, os.getpid())

    def close(self) -> None:
        super().close()
        # Renamed first, so that a task still running stops, and can add no file.
        closed = self._folder.with_name(f"{self._folder.name}-closed")
        try:
            os.rename(self._folder, closed)
        except OSError:
            closed = self._folder
        shutil.rmtree(closed, ignore_errors=True)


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
        return merged(self._round([command], self._state, self._state))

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
