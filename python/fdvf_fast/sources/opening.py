"""Files, frames, Arrow streams and dicts of arrays may each be opened as a source."""

import os
import sys
import tempfile
from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from functools import cache
from itertools import count
from pathlib import Path
from typing import Any, ClassVar, Protocol, TypeAlias
from weakref import WeakKeyDictionary

import numpy as np
import polars as pl

from fdvf_fast.errors import InputError
from fdvf_fast.sources.faults import COPIES, POLARS_ERRORS, explained
from fdvf_fast.sources.files import FileSource
from fdvf_fast.sources.formats.table import Request
from fdvf_fast.sources.headers import Expected, literal, require_column, stored_column
from fdvf_fast.sources.paths import find_files
from fdvf_fast.sources.source import Frame, Source, Uses

_CONVERSION_ERRORS = (TypeError, ValueError, OverflowError, NotImplementedError, *POLARS_ERRORS)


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


class PolarsSource(Source):
    def __init__(self, frame: Any, owner: str) -> None:
        self._frame: Frame = frame
        self.owner, self.is_query = owner, isinstance(frame, pl.LazyFrame)
        with explained(f"read {owner.lower()}"):
            self._stored = frame.collect_schema().names()
        self.header = list(map(literal, self._stored))

    def scan(self, names: Sequence[str], uses: Uses, *, number_files: bool = False) -> Frame:
        frame = self._frame
        columns = {name: require_column(name, self._stored, self.owner) for name in names}
        if isinstance(frame, pl.DataFrame):
            return pl.DataFrame([frame[column].alias(name) for name, column in columns.items()])
        return frame.select(stored_column(column, name) for name, column in columns.items())

    def hold(self) -> None:
        with explained(f"read {self.owner.lower()}"):
            self._frame = self._frame.lazy().collect()


class ArrowSource(PolarsSource):
    """It takes an Arrow stream into memory, since a log may be read several times."""

    _consumed: ClassVar[WeakKeyDictionary[Any, pl.DataFrame]] = WeakKeyDictionary()
    """This keeps the rows of iterators, which give them only once."""

    def __init__(self, stream: Any, owner: str) -> None:
        once = isinstance(stream, Iterator) and bool(type(stream).__weakrefoffset__)
        if once and stream in self._consumed:
            frame = self._consumed[stream]
        else:
            # The exporter runs its own query here, and may raise anything.
            with explained(f"read {owner.lower()}", (Exception, *POLARS_ERRORS)):
                frame = pl.DataFrame(stream)
        if once:
            self._consumed[stream] = frame
        super().__init__(frame, owner)
        duckdb = sys.modules.get("duckdb")
        self.is_query = duckdb is not None and isinstance(stream, duckdb.DuckDBPyRelation)


class ArraysSource(Source):
    """It reads a dict of arrays. Entries that are not asked for may hold anything."""

    def __init__(self, arrays: Any, owner: str) -> None:
        self._arrays, self.owner = arrays, owner
        self.header = [literal(str(name)) for name in arrays]

    def scan(self, names: Sequence[str], uses: Uses, *, number_files: bool = False) -> Frame:
        columns = [self._column(name) for name in names]
        for column in columns:
            if len(column) != len(columns[0]):
                raise InputError(
                    f"{self.owner} has {len(columns[0]):,} values of {columns[0].name!r} but "
                    f"{len(column):,} of {column.name!r}. Each needs one for every row."
                )
        return pl.DataFrame(columns)

    def _column(self, name: str) -> pl.Series:
        with explained(f"read column {name!r} as one kind of value", _CONVERSION_ERRORS):
            values = self._arrays[require_column(name, list(self._arrays), self.owner)]
            if isinstance(values, pl.Series):
                return values.alias(name)
            if hasattr(values, "iloc"):
                return _from_pandas(values).alias(name)
            if hasattr(values, "__arrow_c_stream__") or hasattr(values, "__arrow_c_array__"):
                return pl.Series(values).alias(name)
            if not isinstance(values, list | tuple):
                values = _plain_array(values, name, self.owner)
            if isinstance(values, np.ndarray):
                return pl.Series(name, values)
            # Without this, polars would refuse 0.5 after 0.
            numeric = {int, float} <= set(map(type, values))
            return pl.Series(name, values, pl.Float64 if numeric else None)


def _plain_array(values: Any, name: str, owner: str) -> Any:
    """Converts values to an array that polars reads as it is, or else to a list."""
    array = np.asanyarray(values)
    if array.ndim == 0:
        raise InputError(f"{owner} has {values!r:.60} as {name!r}, not a value for every row.")
    if array.dtype == object or isinstance(array, np.ma.MaskedArray):
        return array.tolist()
    if array.dtype.kind == "M" and np.datetime_data(array.dtype)[0] not in ("D", "ms", "us", "ns"):
        return array.astype("datetime64[us]")
    return array.astype(array.dtype.newbyteorder("="), copy=False)


class PandasSource(ArraysSource):
    """It reads a pandas frame, with the named levels of its index as columns."""

    def __init__(self, frame: Any, owner: str) -> None:
        levels = [name for name in frame.index.names if name is not None and name not in frame]
        # Column labels may be categories or intervals, which take no new name.
        frame = frame.set_axis(list(map(str, frame.columns)), axis="columns")
        super().__init__(frame.reset_index(levels) if levels else frame, owner)


def _from_pandas(column: Any) -> pl.Series:
    pandas = sys.modules["pandas"]
    if isinstance(column.dtype, pandas.SparseDtype):
        column = column.sparse.to_dense()
    if pandas.api.types.infer_dtype(column) in ("interval", "period"):
        column = column.astype("category").cat.as_ordered()
    if not isinstance(column.dtype, pandas.CategoricalDtype):
        return pl.Series(pl.from_pandas(column.rename("")))
    categories = column.cat.categories
    if categories.inferred_type in ("interval", "period", "string", "mixed", "mixed-integer"):
        # Bins and periods are spelled as in a file that pandas saved.
        labels = pl.Series(list(map(str, categories)), dtype=pl.String)
        labels = labels.cast(pl.Enum(labels) if column.cat.ordered else pl.Categorical)
    else:
        labels = _from_pandas(categories.to_series())
    codes = pl.Series(column.cat.codes.to_numpy())
    return labels.gather(codes.set(codes < 0, None))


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
