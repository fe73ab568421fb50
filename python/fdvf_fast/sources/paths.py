"""Finding the files of a log, their format, and the partition values in their paths."""

import glob
import os
from collections.abc import Sequence
from pathlib import Path
from urllib.parse import unquote

import polars as pl

from fdvf_fast.errors import InputError
from fdvf_fast.sources.faults import listed
from fdvf_fast.sources.text import typed_values

_FORMATS = {
    "parquet": (".parquet", ".pq", ".parq"),
    "csv": (".csv", ".txt"),
    "tsv": (".tsv", ".tab"),
    "ndjson": (".ndjson", ".jsonl", ".json"),
    "ipc": (".arrow", ".ipc", ".feather"),
}
_COMPRESSED = (".gz", ".zst", ".zstd", ".zlib")


def find_files(patterns: Sequence[str | os.PathLike[str]]) -> list[Path]:
    """Absolute paths, so that a worker in another folder finds them too."""
    files = [file for pattern in patterns for file in _expand(os.path.expanduser(pattern))]
    seen = set()
    for file in files:
        if file in seen:
            raise InputError(f"The file {file} is named twice, so its rows would count twice.")
        seen.add(file)
    return files


def _expand(pattern: str) -> list[Path]:
    if os.path.exists(pattern):
        matches = [Path(pattern)]
    else:
        found = map(Path, glob.glob(pattern, recursive=True))
        matches = [path for path in found if not path.name.startswith("_")]
    files = set()
    for path in matches:
        if not path.is_dir():
            files.add(path)
            continue
        for folder, folders, names in os.walk(path, followlinks=True, onerror=_refuse):
            folders[:] = filter(_holds_data, folders)
            files.update(Path(folder, name) for name in filter(_holds_data, names))
    if not files:
        remote = " For remote storage, pass a polars lazy frame." if "://" in pattern else ""
        raise InputError(f"No file was found at {pattern!r}.{remote}")
    return sorted(Path(os.path.abspath(file)) for file in files)


def _refuse(error: OSError) -> None:
    raise InputError(f"Could not list a folder of the log: {error}.")


def _holds_data(name: str) -> bool:
    """Writers leave markers, checksums and notes beside the data."""
    if name.startswith("_"):
        return "=" in name
    return not (name.startswith(".") or name.endswith(".md"))


def common_format(files: Sequence[Path]) -> str:
    formats = {_format(file): file for file in files}
    if len(formats) > 1:
        raise InputError(
            f"The files are of several formats: {listed(formats.values())}. "
            "Pick one with a glob such as folder/**/*.parquet."
        )
    return next(iter(formats))


def _format(file: Path) -> str:
    name = Path(file.name.lower())
    suffix = Path(name.stem).suffix if name.suffix in _COMPRESSED else name.suffix
    for format_name, suffixes in _FORMATS.items():
        if suffix in suffixes:
            return format_name
    raise InputError(
        f"The name of {file} does not say that it is Parquet, CSV, NDJSON or Arrow IPC. Leave it "
        "out with a glob, or open it with polars and pass the frame."
    )


def partition_values(files: Sequence[Path]) -> dict[str, pl.Series]:
    """For each folder name of the form key=value, the value for each file."""
    pairs = [
        {key: value for key, sign, value in map(_split, file.parent.parts) if key and sign}
        for file in files
    ]
    values = {}
    for key in dict.fromkeys(key for pair in pairs for key in pair):
        text = pl.Series(key, [pair.get(key) for pair in pairs], pl.String)
        text = text.replace("__HIVE_DEFAULT_PARTITION__", None)
        dates = text.str.to_date("%Y-%m-%d", strict=False)
        values[key] = dates if dates.null_count() == text.null_count() else typed_values(text)
    return values


def _split(folder: str) -> tuple[str, str, str]:
    key, sign, value = folder.partition("=")
    return unquote(key), sign, unquote(value)
