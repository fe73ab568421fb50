"""Room for arrays: memory up to a budget, and then a temporary file."""

import mmap
import os
import tempfile
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import IO, Any, NamedTuple, TypeAlias

import numpy as np
from numpy.typing import NDArray

from fdvf_fast.errors import InputError

BUDGET_VARIABLE = "FDVF_FAST_MEMORY_MB"
_DEFAULT_BUDGET = 400 << 20
_CACHE_LINE = 64


def memory_budget(input_bytes: int = 0) -> int:
    """Gives the bytes of shards to keep in memory, by default at least an input frame's."""
    setting = os.environ.get(BUDGET_VARIABLE, "")
    if not setting:
        return max(_DEFAULT_BUDGET, input_bytes)
    if not setting.isdecimal():
        raise InputError(f"{BUDGET_VARIABLE}={setting!r} is not a whole number of megabytes.")
    return int(setting) << 20


@contextmanager
def writing_to_disk() -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise OSError(
            error.errno,
            f"Could not write temporary files in {tempfile.gettempdir()}: {error.strerror}. Free "
            f"some disk space, point TMPDIR at a larger disk, or raise {BUDGET_VARIABLE} to keep "
            "more in memory.",
        ) from error


class Extent(NamedTuple):
    """An extent says where in the file an array lies."""

    offset: int
    shape: tuple[int, ...]
    dtype: np.dtype[Any]


Slot: TypeAlias = NDArray[Any] | Extent


class ArraySpace:
    """It keeps arrays that will not change, and gives a slot for each.

    Its file has no name, so the system removes it however the process ends. Given a `path`, it
    writes there instead, and can be pickled for another process to carry on.
    """

    def __init__(self, budget: int, path: Path | None = None) -> None:
        self.free_bytes, self._path = budget, path
        self._lock = threading.Lock()
        self._file: IO[bytes] | None = None if path is None else open(path, "a+b")  # noqa: SIM115
        # Until glibc has seen so large a block freed, it gives each pass's tables back to the
        # system, and the next pass faults them in again.
        np.empty(30 << 20, np.uint8)

    def __reduce__(self) -> tuple[Any, ...]:
        return ArraySpace, (self.free_bytes, self._path)

    def keep(self, array: NDArray[Any]) -> Slot:
        array = np.ascontiguousarray(array).view()
        array.flags.writeable = False
        with self._lock, writing_to_disk():
            if array.nbytes < max(self.free_bytes, mmap.PAGESIZE):
                self.free_bytes -= array.nbytes
                return array
            self._file = self._file or tempfile.TemporaryFile(prefix="fdvf_fast-")  # noqa: SIM115
            offset = self._file.seek(0, os.SEEK_END)
            self._file.writelines([array.data, bytes(-array.nbytes % _CACHE_LINE)])
            self._file.flush()
        return Extent(offset, array.shape, array.dtype)

    def free(self, slot: Slot) -> None:
        with self._lock:
            self.free_bytes += 0 if isinstance(slot, Extent) else slot.nbytes

    def reader(self) -> Callable[[Slot], NDArray[Any]]:
        """Gives a function from slots to arrays. The file stays mapped while one of them lives."""
        memory: Any = None
        if self._file is not None and os.fstat(self._file.fileno()).st_size:
            memory = mmap.mmap(self._file.fileno(), 0, access=mmap.ACCESS_READ)

        def read(slot: Slot) -> NDArray[Any]:
            if isinstance(slot, Extent):
                return np.ndarray(slot.shape, slot.dtype, memory, slot.offset)
            return slot

        return read

    def close(self) -> None:
        # On a full disk, closing fails again to write what is buffered.
        with suppress(OSError):
            if self._file is not None:
                self._file.close()
