"""These threads run shards and per-step solves.

They do without `concurrent.futures`, whose locks are released by Python code. A Ctrl-C that lands
there leaves one held, and a thread that waits on it for ever keeps the process from ending.
"""

import atexit
import os
import threading
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from functools import cache, partial
from queue import SimpleQueue
from typing import Any, Generic, TypeVar

Item = TypeVar("Item")
Result = TypeVar("Result")


def thread_count() -> int:
    """Reads `RAYON_NUM_THREADS`, which the Rust kernels obey too, or else counts usable cores."""
    setting = os.environ.get("RAYON_NUM_THREADS", "")
    if setting.isdigit() and int(setting) > 0:
        return int(setting)
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


class _Call(Generic[Result]):
    """A call belongs to the first thread that claims it."""

    def __init__(self, call: Callable[[], Result]) -> None:
        self._calls, self.done = [call], False
        self._results: list[Result] = []
        self._error: BaseException | None = None
        self._claims: dict[str, int] = {}
        self._unfinished = threading.Lock()
        self._unfinished.acquire()

    def _claim(self) -> bool:
        return self._claims.setdefault("owner", threading.get_ident()) == threading.get_ident()

    def run(self) -> None:
        """An error waits its turn, so that the first one raised never depends on the threads."""
        if self._claim() and not self.done:
            try:
                self._results.append(self._calls.pop()())
            except BaseException as error:
                self._error = error
                on_main = threading.current_thread() is threading.main_thread()
                if on_main and isinstance(error, KeyboardInterrupt):
                    raise
            finally:
                self.done = True
                self._unfinished.release()

    def settle(self) -> None:
        """Waits for the call if another thread has it, and otherwise keeps it from starting."""
        if not self._claim():
            with self._unfinished:
                pass
        self.done, self._calls = True, []

    def result(self) -> Result:
        self.settle()
        if self._error is not None:
            raise self._error
        return self._results.pop()


@cache
def _pool(threads: int, process: int) -> SimpleQueue[_Call[Any] | None]:
    # Keyed by process, because threads do not survive a fork.
    tasks: SimpleQueue[_Call[Any] | None] = SimpleQueue()

    def serve() -> None:
        while (task := tasks.get()) is not None:
            task.run()
            del task

    def stop() -> None:
        # Python would freeze them in mid-task, and an unfinished map would then wait for ever.
        for _ in servers:
            tasks.put(None)
        for server in servers:
            server.join()

    servers = [threading.Thread(None, serve, "fdvf_fast", daemon=True) for _ in range(threads)]
    for server in servers:
        server.start()
    atexit.register(stop)
    return tasks


def ordered_map(
    function: Callable[[Item], Result], items: Iterable[Item], ahead: int | None = None
) -> Iterator[Result]:
    """Maps on all threads and yields in order, holding few results at once, or at most `ahead`.

    The caller is one of the threads: rather than wait, it takes over a task that has not started.
    """
    threads = thread_count()
    ahead = 2 * threads if ahead is None else min(ahead, 2 * threads)
    if threads == 1 or ahead == 0:
        yield from map(function, items)
        return
    pool = _pool(threads - 1, os.getpid())
    pending: deque[_Call[Result]] = deque()

    def oldest() -> Result:
        for task in pending:
            if pending[0].done:
                break
            task.run()
        result = pending[0].result()
        pending.popleft()
        return result

    try:
        for item in items:
            pending.append(_Call(partial(function, item)))
            pool.put(pending[-1])
            if len(pending) > ahead:
                yield oldest()
        while pending:
            yield oldest()
    finally:
        # After an error, no task may go on using files that the caller is about to remove.
        # The latest go first, so that none starts while an earlier one is awaited.
        for task in reversed(pending):
            task.settle()
