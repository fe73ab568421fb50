"""Paths name a log's files, by folders, globs and links, and columns, by folders like key=value."""

import os
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from fnmatch import fnmatch
from pathlib import Path
from urllib.parse import unquote

import polars as pl

from fdvf_fast.errors import InputError
from fdvf_fast.sources.faults import explained
from fdvf_fast.sources.headers import literal
from fdvf_fast.sources.text import typed_values

COMPRESSED = (".gz", ".zst", ".zstd", ".zlib")
_WILDCARD = re.compile(r"[*?]|\[.+\]")
_LITTER = re.compile(r"\..*|~\$.*|_[^=]*|.*\.md|.*_\$folder\$|thumbs\.db|desktop\.ini", re.I | re.S)
_TABLE_FORMATS = {
    "_delta_log": ("a Delta", "pl.scan_delta"),
    "metadata/*.metadata.json*": ("an Iceberg", "pl.scan_iceberg"),
    ".hoodie": ("a Hudi", "a Hudi reader"),
}
_TIME = r"^\d{4}-\d\d-\d\d[ T]\d\d:\d\d:\d\d(\.\d{1,6})?$"


@dataclass(frozen=True)
class File:
    name: Path
    """This is where the user has the file. It is absolute, so that any worker finds it."""
    path: Path
    """This is where the file's bytes are, which for a member of an archive is a copy."""
    folders: tuple[str, ...]
    """These folders lie between the path that was given and the file."""

    def __str__(self) -> str:
        return str(self.name)


def find_files(patterns: Sequence[str | os.PathLike[str]]) -> list[File]:
    with explained("list the files", (OSError, ValueError)):
        found = [_expand(os.path.expanduser(pattern)) for pattern in patterns]
        # A shell expands a glob into a list, whose paths differ in their partitions.
        roots = [root for root, _ in found]
        top = Path(os.path.commonpath(roots)) if len({root.anchor for root in roots}) == 1 else None
        files = [
            File(path, path, path.parent.relative_to(top or root).parts)
            for root, paths in found
            for path in _once_each(paths, root)
        ]
        _refuse_repeats(files)
        if len(files) > 1 or not os.path.isfile(os.path.expanduser(patterns[0])):
            _refuse_table_formats(files)
    return files


def holds_data(name: str) -> bool:
    """Tells data from the markers, checksums, locks, notes and unfinished work beside it."""
    return _LITTER.fullmatch(name) is None


def unpacked(archive: File, member: str, copy: Path) -> File:
    parts = [part for part in member.split("/") if part]
    folders = (*archive.folders, *parts[:-1])
    return replace(archive, name=archive.name.joinpath(*parts), path=copy, folders=folders)


def _expand(pattern: str) -> tuple[Path, list[Path]]:
    """Gives the last folder that the pattern spells out, and the files that it names."""
    whole = Path(pattern).absolute()
    # After a link, `..` leads above the link's target.
    up = next((path for path in (whole, *whole.parents) if path.name == ".."), None)
    whole = whole if up is None else up.resolve() / whole.relative_to(up)
    root = next(path for path in (whole, *whole.parents) if os.path.lexists(path))
    rest = whole.relative_to(root).parts
    files = sorted(set(_matches(root, rest, frozenset()))) if pattern else []
    if not files:
        remote = " For remote storage, pass a polars lazy frame." if "://" in pattern else ""
        raise InputError(f"No file was found at {pattern!r}.{remote}")
    return root if root.is_dir() else root.parent, files


def _matches(path: Path, parts: Sequence[str], above: frozenset[Path]) -> Iterator[Path]:
    """Yields the files at `path / parts`, and in the folders there."""
    if not path.is_dir():
        if not path.exists() and not parts:
            raise InputError(f"The link {path} leads to no file. Mend it or remove it.")
        yield from [path] if not parts or parts == ("**",) else []
        return
    if (real := path.resolve()) in above:
        return
    part, rest = (parts[0], parts[1:]) if parts else ("*", parts)
    if part == "**":
        yield from _matches(path, rest, above)
        part, rest = "*", parts
    if part != "*" and os.path.lexists(path / part):
        names = [part]
    elif _WILDCARD.search(part):
        # As in a shell, a pattern finds hidden names only by spelling out how they start.
        names = [n for n in os.listdir(path) if holds_data(n) or n[0] == part[0] in "._"]
        # Brackets are part of a name if there is one that has them.
        spelled = [name for name in names if fnmatch(name, part.replace("[", "[[]"))]
        names = spelled or [name for name in names if fnmatch(name, part)]
    else:
        names = []
    for name in names:
        yield from _matches(path / name, rest, above | {real})


def _identity(path: Path) -> object:
    status = path.stat()
    return (status.st_dev, status.st_ino) if status.st_ino else path.resolve()


def _once_each(paths: Sequence[Path], root: Path) -> list[Path]:
    """Leaves out links such as `latest`, which only lead to another of the files."""
    if len(set(map(_identity, paths))) == len(paths):
        return list(paths)
    real_root, targets = root.resolve(), {path: path.resolve() for path in paths}
    unlinked = {path for path in paths if targets[path] == real_root / path.relative_to(root)}
    direct = {targets[path]: set(path.parts) for path in unlinked}

    def is_alias(path: Path) -> bool:
        target = targets[path]
        if target not in direct or path in unlinked:
            return False
        return all(folder in direct[target] for folder in path.parent.parts if "=" in folder)

    return [path for path in paths if not is_alias(path)]


def _refuse_repeats(files: Sequence[File]) -> None:
    seen: dict[object, File] = {}
    for file in files:
        path = file.path
        for key in (_identity(path), path.with_suffix("") if path.suffix in COMPRESSED else path):
            if (first := seen.setdefault(key, file)) is not file:
                again = "" if first.name == file.name else f", also as {file}"
                raise InputError(
                    f"The file {first} is named twice{again}, so its rows would count twice. "
                    "Leave one out."
                )


def _refuse_table_formats(files: Sequence[File]) -> None:
    """Refuses Delta tables and their like, which keep replaced rows beside the live ones."""
    folders = {file.path.parent for file in files if file.path.suffix == ".parquet"}
    real = {folder.resolve() for folder in folders}
    for folder in sorted(real.union(*(folder.parents for folder in real))):
        for marker, (kind, reader) in _TABLE_FORMATS.items():
            if any(folder.glob(marker)):
                raise InputError(
                    f"{folder} is {kind} table, whose files also hold rows that were replaced or "
                    f"deleted. Open it with {reader}, and pass that frame or a file saved from it."
                )


def partition_values(files: Sequence[File]) -> list[dict[str, pl.Series]]:
    """Gives each file's value of each key, in the type that all the key's values have."""
    written = [
        {literal(unquote(key)): unquote(value) for key, sign, value in pairs if key and sign}
        for pairs in ((folder.partition("=") for folder in file.folders) for file in files)
    ]
    keys = dict.fromkeys(key for pairs in written for key in pairs)
    columns = {key: _typed([pairs.get(key) for pairs in written]) for key in keys}
    return [{key: columns[key].slice(at, 1) for key in pairs} for at, pairs in enumerate(written)]


def _typed(values: Sequence[str | None]) -> pl.Series:
    text = pl.Series("value", values, pl.String).replace("__HIVE_DEFAULT_PARTITION__", None)
    times = text.str.to_date("%Y-%m-%d", strict=False)
    if text.str.contains(_TIME).all():
        times = text.str.replace("T", " ").str.to_datetime("%Y-%m-%d %H:%M:%S%.f", strict=False)
    return times if times.null_count() == text.null_count() < len(text) else typed_values(text)
