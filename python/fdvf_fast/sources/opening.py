"""What may serve as a source, and opening it."""

import os
import sys
import tempfile
from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from functools import cache
from itertools import count
from pathlib import Path
from typing import Any, Protocol, TypeAlias

from fdvf_fast.errors import InputError
from fdvf_fast.sources.faults import COPIES
from fdvf_fast.sources.files import FileSource
from fdvf_fast.sources.formats.table import Request
from fdvf_fast.sources.frames import ArraysSource, ArrowSource, PandasSource, PolarsSource
from fdvf_fast.sources.headers import Expected
from fdvf_fast.sources.paths import find_files
from fdvf_fast.sources.source import Frame, Source


class PandasFrame(Protocol):
    """Stands for `pandas.DataFrame`, since pandas is optional."""

    @property
    def iloc(self) -> Any: ...


class ArrowStream(Protocol):
    def __arrow_c_stream__(self, requested_schema: Any = None) -> Any: ...


PathLike: TypeAlias = str | os.PathLike[str]
SourceLike: TypeAlias = (
    PathLike | Sequence[PathLike] | Frame | PandasFrame | ArrowStream | Mapping[str, Any]
)


def is_source(source: object) -> bool:
    return _kind(source) is not None or bool(_paths(source))


def check_source(source: object, options: Mapping[str, Any]) -> None:
    if not is_source(source):
        raise InputError(
            "Expected a path, a list of paths, a frame, an Arrow table or a dict of arrays, "
            f"not {type(source).__name__} {source!r:.60}."
        )
    if not isinstance(options, Mapping):
        raise InputError(f"read_options= takes a dict of keywords, not {options!r:.80}.")
    if options and not _paths(source):
        raise InputError("read_options= applies to files; a frame is already read.")


@contextmanager
def open_source(
    source: SourceLike, options: Mapping[str, Any], owner: str, expected: Expected
) -> Iterator[Source]:
    """Opens a frame or files as a source, whose scans can be read until exit."""
    if (kind := _kind(source)) is not None:
        yield kind(source, owner)
        return
    with ExitStack() as stack:
        numbers = count()

        @cache
        def folder() -> str:
            copies = tempfile.TemporaryDirectory(prefix=COPIES, ignore_cleanup_errors=True)
            return stack.enter_context(copies)

        request = Request(options, expected, lambda: Path(folder(), str(next(numbers))))
        files = FileSource(find_files(_paths(source)), request, owner)
        try:
            yield files
        except InputError as error:
            if str(error).startswith("Could not read the log:"):
                files.refuse_broken_file()
            error.args = (f"{error}{files.hint(str(error))}", *error.args[1:])
            raise


def _paths(source: object) -> list[PathLike]:
    items: list[Any] = list(source) if isinstance(source, list | tuple) else [source]
    return items if all(isinstance(item, str | os.PathLike) for item in items) else []


def _kind(source: object) -> type[PolarsSource | ArraysSource] | None:
    if isinstance(source, Frame):
        return PolarsSource
    if "pandas" in sys.modules and isinstance(source, sys.modules["pandas"].DataFrame):
        return PandasSource
    if isinstance(source, Mapping):
        named = all(isinstance(name, str) for name in source)
        return ArraysSource if named and source else None
    # A series exports a stream too, but of one column.
    is_table = hasattr(type(source), "__arrow_c_stream__") and not hasattr(type(source), "dtype")
    return ArrowSource if is_table else None
