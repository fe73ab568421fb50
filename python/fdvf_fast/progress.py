"""A progress line on standard error, for work that turns out to be long."""

import shutil
import sys
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any, Concatenate

from fdvf_fast.errors import InputError
from fdvf_fast.store.shard import Shard
from fdvf_fast.store.store import Arguments, Result, Scratch, Store

DELAY_SECONDS = 1.0
REFRESH_SECONDS = 0.2
_READING = "{desc} [{elapsed}]"
_FITTING = "{desc} |{bar:20}| {n}/{total} fits [{elapsed}{postfix}]"


@dataclass
class Progress:
    """Counters that the work sets, and that a thread of their own draws."""

    drawn: bool
    task: str = "Reading the log"
    fits: int = 0
    total: int = 0
    """The fits to make from the log that has been read; 0 while it is being read."""
    passes: int = 0

    def read(self, rows: int) -> None:
        self.task, self.total = f"Reading the log: {rows:,} rows", 0

    @contextmanager
    def fitting(self, label: str, total: int) -> Iterator[None]:
        self.task, self.total = f"Estimating by {label}", total
        yield
        self.fits += 1

    def counting(self, store: Store) -> Store:
        return _CountedStore(store, self) if self.drawn else store


@contextmanager
def progress_line(wanted: bool | None) -> Iterator[Progress]:
    """None draws after a delay, and only where someone is watching; True draws at once."""
    if wanted not in (None, True, False):
        raise InputError(f"progress must be None, True or False, not {wanted!r:.80}.")
    progress = Progress(drawn=_watched() if wanted is None else bool(wanted))
    if not progress.drawn:
        yield progress
        return
    finished = threading.Event()
    # A thread keeps the clock moving through a long pass, and spares the work all drawing.
    painter = threading.Thread(target=_draw, args=(progress, finished, bool(wanted)), daemon=True)
    painter.start()
    try:
        yield progress
    finally:
        finished.set()
        painter.join()


def _watched() -> bool:
    stream = sys.stderr
    in_notebook = type(stream).__module__.partition(".")[0] == "ipykernel"
    return in_notebook or (hasattr(stream, "isatty") and stream.isatty())


def _draw(progress: Progress, finished: threading.Event, at_once: bool) -> None:
    started = time.time()
    if not at_once and finished.wait(DELAY_SECONDS):
        return
    # Imported late, so that short calls never pay for it.
    from tqdm import tqdm

    # Left to itself, tqdm draws nothing on a terminal that reports no size.
    columns, rows = shutil.get_terminal_size()
    with tqdm(
        desc=progress.task, bar_format=_READING, leave=False, ncols=columns - 1, nrows=rows
    ) as bar:
        bar.start_t = started
        last = False
        while not last:
            last = finished.wait(REFRESH_SECONDS)
            total = progress.total
            bar.bar_format = _FITTING if total else _READING
            bar.n, bar.total = progress.fits, total or None
            bar.set_description_str(progress.task, refresh=False)
            bar.set_postfix_str(f"{progress.passes:,} passes")


class _CountedStore(Store):
    def __init__(self, store: Store, progress: Progress) -> None:
        self._store, self._progress = store, progress

    def map(
        self,
        function: Callable[Concatenate[Shard, Scratch, Arguments], Result],
        *args: Arguments.args,
        **kwargs: Arguments.kwargs,
    ) -> Iterator[Result]:
        self._progress.passes += 1
        return self._store.map(function, *args, **kwargs)

    # A cluster's store has its own `run` and `sum`, which keep results on the workers.
    def run(self, function: Callable[..., object], *args: Any, **kwargs: Any) -> None:
        self._progress.passes += 1
        self._store.run(function, *args, **kwargs)

    def sum(self, function: Callable[..., Result], *args: Any, **kwargs: Any) -> Result:
        self._progress.passes += 1
        return self._store.sum(function, *args, **kwargs)

    def drop(self, prefix: str) -> None:
        self._store.drop(prefix)
