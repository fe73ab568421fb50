"""Work that turns out to be long shows a progress line on standard error."""

import shutil
import sys
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass

from fdvf_fast.errors import InputError
from fdvf_fast.store.store import Job, Result, Store

DELAY_SECONDS = 1.0
REFRESH_SECONDS = 0.2
_PLAIN = "{desc} [{elapsed}{postfix}]"
_BAR = "{desc} |{bar:20}| {n}/{total} [{elapsed}{postfix}]"


@dataclass
class Progress:
    """The work sets these counters, and a separate thread draws them."""

    drawn: bool
    task: str = "Reading the log"
    done: int = 0
    total: int = 0
    """This counts the task's parts, if their number is known."""
    passes: int = 0
    rows: int = 0

    def read(self, rows: int) -> None:
        # A log that turns out to be scattered is read again, which must not wind the count back.
        self.rows = max(self.rows, rows)
        self.start(f"Reading the log: {self.rows:,} rows")

    def start(self, task: str, total: int = 0) -> None:
        self.task, self.done, self.total = task, 0, total

    def counting(self, store: Store) -> Store:
        return _CountedStore(store, self) if self.drawn else store


@contextmanager
def progress_line(wanted: bool | None) -> Iterator[Progress]:
    """Draws a line at once if it is `wanted`. With None it waits, and needs someone watching."""
    if wanted not in (None, True, False):
        raise InputError(f"progress must be None, True or False, not {wanted!r:.80}.")
    in_notebook = type(sys.stderr).__module__.partition(".")[0] == "ipykernel"
    watched = in_notebook or (hasattr(sys.stderr, "isatty") and sys.stderr.isatty())
    progress = Progress(drawn=watched if wanted is None else bool(wanted))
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


def _draw(progress: Progress, finished: threading.Event, at_once: bool) -> None:
    started = time.time()
    if not at_once and finished.wait(DELAY_SECONDS):
        return
    # Imported late, so that short calls never pay for it.
    from tqdm import tqdm

    # Left to itself, tqdm draws nothing on a terminal that reports no size.
    columns, rows = shutil.get_terminal_size()
    bar = tqdm(desc=progress.task, bar_format=_PLAIN, leave=False, ncols=columns - 1, nrows=rows)
    with bar:
        bar.start_t, last = started, False
        while not last:
            last = finished.wait(REFRESH_SECONDS)
            total = progress.total
            bar.bar_format = _BAR if total else _PLAIN
            bar.n, bar.total = progress.done, total or None
            bar.set_description_str(progress.task, refresh=False)
            bar.set_postfix_str(f"pass {progress.passes:,}" * bool(progress.passes))


class _CountedStore(Store):
    def __init__(self, store: Store, progress: Progress) -> None:
        self._store, self._progress = store, progress

    def reduce(self, job: Job[Result]) -> Result:
        self._progress.passes += 1
        return self._store.reduce(job)
