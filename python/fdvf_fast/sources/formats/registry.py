"""Which reader a file's name calls for."""

from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path

import polars as pl

from fdvf_fast.errors import InputError
from fdvf_fast.sources.faults import explained, listed
from fdvf_fast.sources.formats.delimited import open_delimited
from fdvf_fast.sources.formats.json import open_json
from fdvf_fast.sources.formats.packing import unzip
from fdvf_fast.sources.formats.statistical import READERS, open_statistical
from fdvf_fast.sources.formats.table import FileTable, Request, Scan, call_reader, scanned
from fdvf_fast.sources.formats.workbook import open_workbook
from fdvf_fast.sources.paths import COMPRESSED, File

Reader = Callable[[File, Request], FileTable | None]
"""A reader opens one file, and gives None if there is nothing in it."""


def open_tables(files: Sequence[File], request: Request) -> list[FileTable]:
    unpacked = (unzip(f, request) if f.name.suffix.lower() == ".zip" else [f] for f in files)
    files = [member for members in unpacked for member in members]
    readers = {_reader(file): file for file in files}
    if len(readers) > 1:
        raise InputError(
            f"The files are of several formats: {listed(readers.values())}. "
            "Pick one with a glob such as folder/**/*.parquet."
        )
    (reader,) = readers
    tables = []
    for file in files:
        table = reader(file, request) if file.path.stat().st_size else None
        if table is not None:
            tables.append(table)
        elif not (reader in (open_delimited, open_json) and _is_complete(file)):
            remedy = " If a copy or an export failed, repeat it; if not, remove the file."
            raise InputError(f"The file {file} is empty.{remedy * (len(files) > 1)}")
    return tables


def _is_complete(file: File) -> bool:
    """Tells whether the file's folder is marked as finished, as Spark's with empty parts are."""
    folders = file.name.parents[: len(file.folders) + 1]
    return any((folder / "_SUCCESS").exists() for folder in folders)


def _scanned(scan: Callable[..., pl.LazyFrame], file: File, request: Request) -> FileTable:
    options = {"glob": False, "hive_partitioning": False, **request.options}
    return scanned(file, str(file.path), Scan(scan, options))


def _open_arrow(file: File, request: Request) -> FileTable:
    """Opens an Arrow file or stream. A stream has no index, so it is read whole."""
    with explained(f"read {file}"), open(file.path, "rb") as stream:
        indexed = stream.read(6) == b"ARROW1"
    if indexed:
        return _scanned(pl.scan_ipc, file, request)
    frame = call_reader(pl.read_ipc_stream, file.path, request.options, file)
    return FileTable(file, frame.schema, frame)


_SUFFIXES: dict[Reader, tuple[str, ...]] = {
    partial(_scanned, pl.scan_parquet): (".parquet", ".pq", ".parq"),
    open_delimited: (".csv", ".txt", ".tsv", ".tab", ".psv"),
    open_json: (".ndjson", ".jsonl", ".json"),
    _open_arrow: (".arrow", ".arrows", ".ipc", ".feather"),
    open_workbook: (".xlsx", ".xlsm"),
    open_statistical: tuple(READERS),
}


def _reader(file: File) -> Reader:
    name = Path(file.name.name.lower())
    suffix = Path(name.stem).suffix if name.suffix in COMPRESSED else name.suffix
    for reader, suffixes in _SUFFIXES.items():
        if suffix in suffixes:
            return reader
    raise InputError(
        f"The name of {file} does not say that it is Parquet, CSV, JSON, Arrow, .xlsx, Stata, SAS "
        "or SPSS. Save it as one of those, or leave it out with a glob."
    )
