"""Room for arrays: memory up to a budget, then temporary files mapped into memory."""

import math
import mmap
import os
import tempfile
import threading
import weakref
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from typing import IO, Any, TypeAlias

import numpy as np
from numpy.typing import DTypeLike, NDArray

from fdvf_fast.errors import InputError

BUDGET_VARIABLE = "FDVF_FAST_MEMORY_MB"
_DEFAULT_BUDGET = 400 << 20
_SEGMENT = 256 << 20
_HUGE_PAGE = 2 << 20
_SLAB = 64 << 20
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


@dataclass(frozen=True)
class Extent:
    segment: int
    offset: int
    size: int
    shape: tuple[int, ...]
    dtype: np.dtype[Any]


Slot: TypeAlias = NDArray[Any] | Extent


class Space:
    """Hands out slots, and arrays for them.

    Its files have no names, so the system removes them however the process ends. Given a `folder`,
    it names them instead, and can be pickled for another process to carry on.
    """

    def __init__(self, budget: int, folder: str | None = None) -> None:
        self._free_bytes, self._folder = budget, folder
        self._segments: list[tuple[str, int]] = []
        self.keep_on_disk = False
        """If this is true, all but the smallest arrays go to disk, whatever the budget."""
        self._used = 0
        self._open()

    def _open(self) -> None:
        self._lock = threading.RLock()
        self._files: dict[int, tuple[IO[bytes], mmap.mmap]] = {}
        self._views: dict[Extent, NDArray[Any]] = {}
        self._slab = np.empty(0, np.uint8)
        # Until glibc has seen so large a block freed, it gives each pass's tables back to the
        # system, and the next pass faults them in again.
        np.empty(30 << 20, np.uint8)

    def __getstate__(self) -> dict[str, Any]:
        local = ("_lock", "_files", "_views", "_slab")
        return {name: value for name, value in vars(self).items() if name not in local}

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state)
        self._open()

    def empty(self, count: int, dtype: DTypeLike) -> NDArray[Any]:
        """Gives an array to fill and then `keep`.

        Large ones are cut from slabs, which get huge pages: alone, each would spend longer on the
        small pages at its ends than on being filled.
        """
        size = count * np.dtype(dtype).itemsize
        with self._lock:
            largest = 0 if self.keep_on_disk else min(self._free_bytes, _SLAB // 2)
            if not _HUGE_PAGE // 4 <= size <= largest:
                return np.empty(count, dtype)
            if len(self._slab) < size:
                slab = np.empty(_SLAB, np.uint8)
                self._slab = slab[-slab.ctypes.data % _HUGE_PAGE :]
            array, self._slab = self._slab[:size], self._slab[_rounded_up(size, _CACHE_LINE) :]
        return array.view(dtype)

    def keep(self, array: NDArray[Any]) -> Slot:
        """Gives a slot with these values, which will not change."""
        array = np.ascontiguousarray(array)
        if not (self.keep_on_disk and array.nbytes >= mmap.PAGESIZE) and self._reserve(
            array.nbytes
        ):
            return array
        extent = self._allocate(array.shape, array.dtype)
        self.view(extent)[...] = array
        self.rest([extent])
        return extent

    def view(self, slot: Slot) -> NDArray[Any]:
        if isinstance(slot, np.ndarray):
            return slot
        with self._lock:
            if slot not in self._views:
                memory = self._file(slot.segment)[1]
                self._views[slot] = np.ndarray(slot.shape, slot.dtype, memory, slot.offset)
            return self._views[slot]

    def rest(self, slots: Iterable[Slot]) -> None:
        """Hands the pages of these slots back to the system, which keeps their contents."""
        if not hasattr(mmap, "MADV_DONTNEED"):
            return
        for slot in slots:
            if isinstance(slot, Extent) and slot.segment in self._files:
                # A fault maps the pages around it too, up to a huge page.
                start = slot.offset // _HUGE_PAGE * _HUGE_PAGE
                end = _rounded_up(slot.offset + slot.size, _HUGE_PAGE)
                self._files[slot.segment][1].madvise(mmap.MADV_DONTNEED, start, end - start)

    def free(self, slot: Slot) -> None:
        with self._lock:
            if isinstance(slot, np.ndarray):
                self._free_bytes += slot.nbytes
            elif isinstance(slot, Extent):
                # The disk space goes only with the last view, so that none turns to zeros.
                weakref.finalize(self.view(slot), _punch, self._file(slot.segment)[1], slot)
                del self._views[slot]

    def close(self) -> None:
        """Frees the space. A file that an array still maps is removed with that array."""
        with self._lock:
            for file, _ in self._files.values():
                file.close()
            self._segments = []
            self._open()

    def _reserve(self, size: int) -> bool:
        with self._lock:
            fits = size <= self._free_bytes or size < mmap.PAGESIZE
            self._free_bytes -= size * fits
            return fits

    def _allocate(self, shape: tuple[int, ...], dtype: np.dtype[Any]) -> Extent:
        size = _rounded_up(math.prod(shape) * dtype.itemsize, mmap.PAGESIZE)
        with self._lock, writing_to_disk():
            if not self._segments or self._used + size > self._segments[-1][1]:
                self._add_segment(size)
            extent = Extent(len(self._segments) - 1, self._used, size, shape, dtype)
            self._used += size
            # A mapped page that finds the disk full kills the process, so claim the room now.
            _claim(self._file(extent.segment)[0], extent.offset, size)
        return extent

    def _add_segment(self, size: int) -> None:
        # Segments grow, so that a log of any size needs few open files.
        so_far = sum(length for _, length in self._segments)
        length = _rounded_up(max(size, _SEGMENT, so_far // 4), _HUGE_PAGE)
        file: IO[bytes]
        if self._folder is None:
            file = tempfile.TemporaryFile(prefix="fdvf_fast-", buffering=0)  # noqa: SIM115
        else:
            file = tempfile.NamedTemporaryFile(dir=self._folder, buffering=0, delete=False)  # noqa: SIM115
        try:
            file.truncate(length)
            self._files[len(self._segments)] = (file, mmap.mmap(file.fileno(), length))
        except OSError:
            file.close()
            raise
        self._segments.append((str(file.name), length))
        self._used = 0

    def _file(self, segment: int) -> tuple[IO[bytes], mmap.mmap]:
        if segment not in self._files:
            path, length = self._segments[segment]
            file = open(path, "r+b", buffering=0)  # noqa: SIM115
            self._files[segment] = (file, mmap.mmap(file.fileno(), length))
        return self._files[segment]


def _rounded_up(size: int, unit: int) -> int:
    return -(-size // unit) * unit


def _claim(file: IO[bytes], offset: int, size: int) -> None:
    if hasattr(os, "posix_fallocate"):
        os.posix_fallocate(file.fileno(), offset, size)
        return
    file.seek(offset)
    while size:
        size -= file.write(bytes(min(size, _HUGE_PAGE)))


def _punch(memory: mmap.mmap, extent: Extent) -> None:
    # Where holes cannot be punched, the space comes back when the file is closed.
    with suppress(AttributeError, OSError):
        memory.madvise(mmap.MADV_REMOVE, extent.offset, extent.size)
