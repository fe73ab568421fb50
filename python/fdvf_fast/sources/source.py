"""Frames and files behind one interface: a header, and a scan of chosen columns."""

import glob
import inspect
import os
import sys
from abc import ABC, abstractmethod
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from itertools import groupby
from pathlib import Path
from typing import Any, Protocol, TypeAlias

import polars as pl

from fdvf_fast.errors import InputError
from fdvf_fast.sources.faults import explained
from fdvf_fast.sources.headers import find_column, require_column
from fdvf_fast.sources.paths import common_format, find_files, partition_values
from fdvf_fast.sources.text import Survey


class PandasFrame(Protocol):
    """Stands for `pandas.DataFrame`, since pandas is optional."""

    @property
    def iloc(self) -> Any: ...


PathLike: TypeAlias = str | os.PathLike[str]
Frame: TypeAlias = pl.DataFrame | pl.LazyFrame
SourceLike: TypeAlias = PathLike | Sequence[PathLike] | Frame | PandasFrame

FILE = "__fdvf_file"
_BATCH_ROWS = 1 << 19
_SCANS: dict[str, tuple[Callable[..., pl.LazyFrame], dict[str, Any]]] = {
    "parquet": (pl.scan_parquet, {"glob": False, "hive_partitioning": False}),
    "ipc": (pl.scan_ipc, {"glob": False, "hive_partitioning": False}),
    "ndjson": (pl.scan_ndjson, {"infer_schema_length": None}),
    "csv": (pl.scan_csv, {"glob": False, "infer_schema": False}),
    "tsv": (pl.scan_csv, {"glob": False, "infer_schema": False, "separator": "\t"}),
}


def batches(frame: Frame, owner: str = "the log") -> Iterator[pl.DataFrame]:
    """The rows in order, in batches of any size; polars decodes ahead on its own threads."""
    if isinstance(frame, pl.DataFrame):
        yield from frame.iter_slices(_BATCH_ROWS)
        return
    with explained(f"read {owner}"):
        for batch in runs(frame.collect_batches(), 3 * _BATCH_ROWS // 4):
            yield from batch.iter_slices(_BATCH_ROWS) if batch.height > _BATCH_ROWS else [batch]


def runs(stream: Iterable[pl.DataFrame], rows: int) -> Iterator[pl.DataFrame]:
    """Joins batches, without copying them, until each has `rows` or more."""
    held, count = [], 0
    for batch in stream:
        held.append(batch)
        count += batch.height
        if count >= rows:
            yield pl.concat(held, rechunk=False)
            held, count = [], 0
    if held:
        yield pl.concat(held, rechunk=False)


def count_rows(frame: Frame) -> int:
    with explained("read the log"):
        return int(frame.lazy().select(pl.len()).collect().item())


class Source(ABC):
    owner: str
    """What messages call it, such as "The log"."""
    header: list[str]
    decimal_comma = False
    files: Sequence[Path] = ()
    counts_quickly = False
    """Whether its rows can be counted without decoding them."""

    def has(self, name: str) -> bool:
        return find_column(name, self.header, self.owner) is not None

    @abstractmethod
    def scan(
        self,
        names: Sequence[str],
        *,
        labels: Collection[str] = (),
        numbers: Collection[str] = (),
        number_files: bool = False,
    ) -> Frame:
        """These columns, under these names.

        In text files, `labels` keep spellings that a number would merge, and `numbers` stay text,
        to be parsed where a fault can name its episode. `number_files` adds the column `FILE`.
        """


def is_source(source: object) -> bool:
    return isinstance(source, Frame) or _is_pandas(source) or bool(_paths(source))


def check_source(source: object, options: Mapping[str, Any]) -> None:
    if not is_source(source):
        raise InputError(
            "Expected a path, a list of paths, or a polars or pandas frame, "
            f"not {type(source).__name__} {source!r:.60}."
        )
    if not isinstance(options, Mapping):
        raise InputError(f"read_options= takes a dict of keywords, not {options!r:.80}.")
    if options and not _paths(source):
        raise InputError("read_options= applies to files; a frame is already read.")


def open_source(source: SourceLike, options: Mapping[str, Any], owner: str) -> Source:
    if isinstance(source, Frame):
        return _PolarsSource(source, owner)
    if _is_pandas(source):
        return _PandasSource(source, owner)
    return _FileSource(find_files(_paths(source)), options, owner)


def _paths(source: object) -> list[PathLike]:
    items: list[Any] = list(source) if isinstance(source, list | tuple) else [source]
    return items if all(isinstance(item, str | os.PathLike) for item in items) else []


def _is_pandas(source: object) -> bool:
    return "pandas" in sys.modules and isinstance(source, sys.modules["pandas"].DataFrame)


class _PolarsSource(Source):
    def __init__(self, frame: Frame, owner: str) -> None:
        self._frame, self.owner = frame, owner
        with explained(f"read {owner.lower()}"):
            self.header = frame.collect_schema().names()

    def scan(self, names: Sequence[str], **_: Any) -> Frame:
        columns = {name: require_column(name, self.header, self.owner) for name in names}
        if isinstance(self._frame, pl.DataFrame):
            return pl.DataFrame({name: self._frame[column] for name, column in columns.items()})
        return self._frame.select(_named(column, name) for name, column in columns.items())


class _PandasSource(Source):
    def __init__(self, frame: Any, owner: str) -> None:
        levels = [name for name in frame.index.names if name is not None and name not in frame]
        self._frame = frame.reset_index(levels) if levels else frame
        self.owner = owner
        self.header = [str(name) for name in self._frame.columns]

    def scan(self, names: Sequence[str], **_: Any) -> Frame:
        return pl.DataFrame({name: self._column(name) for name in names})

    def _column(self, name: str) -> pl.Series:
        position = self.header.index(require_column(name, self.header, self.owner))
        column = self._frame.iloc[:, position]
        if getattr(getattr(column.dtype, "categories", None), "inferred_type", "") == "interval":
            # The bins of pd.cut, spelled as in a policy that pandas saved.
            column = column.cat.rename_categories(str)
        try:
            return pl.Series(pl.from_pandas(column))
        except (TypeError, ValueError, OverflowError, NotImplementedError) as error:
            raise InputError(f"Column {name!r} does not hold one kind of value: {error}") from error


class _FileSource(Source):
    def __init__(self, files: Sequence[Path], options: Mapping[str, Any], owner: str) -> None:
        self._scan, defaults = _SCANS[common_format(files)]
        unknown = sorted(set(options) - set(inspect.signature(self._scan).parameters))
        if unknown:
            raise InputError(f"pl.{self._scan.__name__} has no option {unknown[0]!r}.")
        self._options = defaults | dict(options)
        self.counts_quickly = self._scan in (pl.scan_parquet, pl.scan_ipc)
        self.decimal_comma = bool(options.get("decimal_comma"))
        self.files = [file for file in files if not file.is_file() or file.stat().st_size]
        self.owner = f"{owner} {files[0]}" if len(files) == 1 else owner
        if not self.files:
            raise InputError(f"{self.owner} is empty.")
        self._schemas = [self._schema(file) for file in self.files]
        self._partitions = partition_values(self.files)
        stored = [name for schema in self._schemas for name in schema]
        self.header = list(dict.fromkeys([*stored, *self._partitions]))

    def has(self, name: str) -> bool:
        # Files may spell a header differently, which is no ambiguity.
        headers = [*map(list, self._schemas), list(self._partitions)]
        return any(find_column(name, header, self.owner) is not None for header in headers)

    def _schema(self, file: Path) -> pl.Schema:
        with explained(f"read {file}"):
            return self._open([file], {}).collect_schema()

    def _open(self, files: Sequence[Path], options: Mapping[str, Any]) -> pl.LazyFrame:
        # Only the NDJSON reader cannot be told that a path is no pattern.
        paths = [str(file) if "glob" in self._options else glob.escape(str(file)) for file in files]
        try:
            return self._scan(paths, **(self._options | dict(options)))
        except (TypeError, ValueError, OverflowError, RuntimeError) as error:
            raise InputError(
                f"pl.{self._scan.__name__} refuses read_options=: {error}. For an encoding other "
                "than UTF-8, pass the frame from pl.read_csv(path, encoding=...)."
            ) from error

    def scan(
        self,
        names: Sequence[str],
        *,
        labels: Collection[str] = (),
        numbers: Collection[str] = (),
        number_files: bool = False,
    ) -> Frame:
        for name in labels:
            self._refuse_mixed_floats(name)
        selections = [self._select(index, names, number_files) for index in range(len(self.files))]
        scans = []
        # Like files share one scan, which decodes across their boundaries.
        for _, group in groupby(
            range(len(self.files)),
            lambda index: (self._schemas[index], [str(expr) for expr in selections[index]]),
        ):
            indices = list(group)
            known = {"schema": self._schemas[indices[0]]} if self._scan is pl.scan_ndjson else {}
            scan = self._open([self.files[index] for index in indices], known)
            scans.append(scan.with_columns(selections[indices[0]]))
        kept = [*names, *[FILE] * number_files]
        frame = pl.concat(
            [scan.select(_named(name, name) for name in kept) for scan in scans],
            how="vertical_relaxed",
        )
        return self._typed(frame, labels, numbers) if self._scan is pl.scan_csv else frame

    def _refuse_mixed_floats(self, name: str) -> None:
        """Widened to 64 bits, a 32-bit 0.1 is another label than the 64-bit 0.1."""
        files = {
            schema[column]: file
            for file, schema in zip(self.files, self._schemas, strict=True)
            if (column := find_column(name, schema.names(), self.owner)) is not None
        }
        if pl.Float32() in files and pl.Float64() in files:
            raise InputError(
                f"Column {name!r} is Float32 in {files[pl.Float32()]} and Float64 in "
                f"{files[pl.Float64()]}, so its labels would not match. Save both in one type."
            )

    def _select(self, index: int, names: Sequence[str], number_files: bool) -> list[pl.Expr]:
        header, owner = self._schemas[index].names(), f"The file {self.files[index]}"
        selection = [pl.lit(index, pl.UInt32).alias(FILE)] * number_files
        for name in names:
            key = find_column(name, list(self._partitions), owner)
            if key is not None and find_column(name, header, owner) is None:
                values = self._partitions[key]
                selection.append(pl.lit(values[index], values.dtype).alias(name))
            else:
                selection.append(_named(require_column(name, header, owner), name))
        return selection

    def _typed(
        self, frame: pl.LazyFrame, labels: Collection[str], numbers: Collection[str]
    ) -> pl.LazyFrame:
        """Types the text columns, by one pass over them, and leaves out blank lines."""
        with explained(f"read {self.files[0]}"):
            schema = frame.collect_schema()
        given = [self._options.get(option) for option in ("schema", "schema_overrides")]
        declared = [name for types in given if isinstance(types, Mapping) for name in types]
        stored = [
            name
            for name in schema
            if find_column(name, self._schemas[0].names(), self.owner) is not None
        ]
        text = [name for name in stored if schema[name] == pl.String]
        surveys = {
            name: Survey(self.decimal_comma, name in labels)
            for name in text
            if name not in numbers and find_column(name, declared, self.owner) is None
        }
        if surveys:
            place = str(self.files[0]) if len(self.files) == 1 else self.owner.lower()
            for batch in batches(frame.select(_named(name, name) for name in surveys), place):
                for name, survey in surveys.items():
                    survey.add(batch[name])
        if all(survey.has_gaps for survey in surveys.values()):
            cells = [pl.col(name).cast(pl.String).str.strip_chars() for name in stored]
            frame = frame.filter(pl.any_horizontal(cell.fill_null("") != "" for cell in cells))
        return frame.with_columns(survey.typed(name) for name, survey in surveys.items())


def _named(column: str, name: str) -> pl.Expr:
    return pl.col(column).alias(name)
