"""Scheduling, so that all methods, targets and metrics share each pass over the log.

1. A task is a generator. When it needs sums over the rows, it yields a `PassRequest` and waits.
2. `together` advances several tasks, and yields all their requests as one list.
3. `run` answers such a list in one pass over the store, and resumes the task.
4. A `Promise` lets several tasks wait for one, which `Study.shared` keeps by name.
5. `aside` asks for work that needs no pass. All that is asked at once shares the threads.
6. An `InputError` reaches whoever waits for the task that raised it.
"""

from collections.abc import Callable, Generator, Iterable, Sequence
from contextvars import copy_context
from dataclasses import dataclass, field
from functools import partial
from typing import Any, Generic, TypeAlias, TypeVar, cast

from fdvf_fast.errors import InputError
from fdvf_fast.store.shard import Shard
from fdvf_fast.store.store import Job, Store
from fdvf_fast.threads import ordered_map

Result = TypeVar("Result")
Other = TypeVar("Other")


@dataclass(eq=False)
class PassRequest:
    store: Store | None
    job: Job[Any]
    done: bool = False
    result: Any = field(default=None, repr=False)


Task: TypeAlias = Generator[Sequence[PassRequest], None, Result]


def ready(result: Result) -> Task[Result]:
    """A task that needs no rows."""
    yield from ()
    return result


class Promise(Generic[Result]):
    """A task that several others can wait for."""

    def __init__(self, task: Task[Result]) -> None:
        self._task: Task[Result] | None = task
        self._waiting: Sequence[PassRequest] = ()
        self._result: Result | None = None
        self._error: InputError | None = None

    def pending(self) -> Sequence[PassRequest]:
        """Goes on as far as it can, and tells what it then needs."""
        while self._task is not None and all(request.done for request in self._waiting):
            try:
                self._waiting = next(self._task)
            except StopIteration as end:
                self._task, self._waiting, self._result = None, (), end.value
            except InputError as error:
                self._task, self._waiting, self._error = None, (), error
        return self._waiting

    def wait(self) -> Task[Result]:
        while waiting := self.pending():
            yield waiting
        if self._error is not None:
            raise self._error
        return cast(Result, self._result)


def together(tasks: Iterable[Task[Result]]) -> Task[list[Result]]:
    promises = [Promise(task) for task in tasks]
    while waiting := [request for promise in promises for request in promise.pending()]:
        yield waiting
    results = []
    for promise in promises:
        results.append((yield from promise.wait()))
    return results


def both(first: Task[Result], second: Task[Other]) -> Task[tuple[Result, Other]]:
    one, other = yield from together(cast(list[Task[Any]], [first, second]))
    return one, other


def early(*tasks: Task[Any]) -> Task[None]:
    """Runs shared tasks in the same passes, ahead of their use."""
    yield from together(tasks)


def aside(work: Callable[[], Result]) -> Task[Result]:
    """Does some work beside that of other tasks. It must not wait for a shared task."""
    context = copy_context()

    def attempt(_: object) -> Result | InputError:
        try:
            return context.run(work)
        except InputError as error:
            return error

    yield [request := PassRequest(None, attempt)]
    if isinstance(request.result, InputError):
        raise request.result
    return cast(Result, request.result)


def unless_refused(task: Task[Result]) -> Task[Result | None]:
    try:
        return (yield from task)
    except InputError:
        return None


def run(task: Task[Result]) -> Result:
    """One pass over each store for all that the task asks at a time."""
    while True:
        try:
            waiting = [request for request in dict.fromkeys(next(task)) if not request.done]
        except StopIteration as end:
            return cast(Result, end.value)
        for store in dict.fromkeys(request.store for request in waiting):
            asked = [request for request in waiting if request.store is store]
            jobs = [request.job for request in asked]
            alone = ordered_map(lambda job: job(()), jobs)
            results = list(alone) if store is None else store.reduce(partial(_run_jobs, jobs))
            for request, result in zip(asked, results, strict=True):
                request.result, request.done = result, True


def _run_jobs(jobs: Sequence[Callable[..., Any]], shards: Sequence[Shard]) -> tuple[Any, ...]:
    return tuple(job(shards) for job in jobs)
