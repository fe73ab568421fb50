"""Compressed files and zip archives, and the limit on what they expand to."""

import gzip
import sys
import zipfile
import zlib
from collections.abc import Iterator
from contextlib import ExitStack
from pathlib import PurePosixPath
from typing import Any

from fdvf_fast.errors import InputError
from fdvf_fast.sources.faults import explained
from fdvf_fast.sources.formats.table import Request
from fdvf_fast.sources.paths import File, holds_data, unpacked

if sys.version_info >= (3, 14):
    from compression import zstd
else:
    from backports import zstd

CHUNK_BYTES = 1 << 22
MAX_EXPANSION = 500
"""A file may expand to this many times its size, once it passes `FREE_BYTES`."""
FREE_BYTES = 1 << 28
_LINE_REST = 1 << 16
_DAMAGE = (OSError, EOFError, RuntimeError, zlib.error, zstd.ZstdError, zipfile.BadZipFile)


def chunks(file: File) -> Iterator[bytes]:
    """Yields the file's bytes, decompressed, in pieces that end with a line where they can."""
    with explained(f"read {file}", _DAMAGE), ExitStack() as stack:
        packed = stack.enter_context(open(file.path, "rb"))
        stream: Any = packed
        if stream.peek(2).startswith(b"\x1f\x8b"):
            stream = stack.enter_context(gzip.open(stream))
        elif stream.peek(4).startswith(b"\x28\xb5\x2f\xfd"):
            stream = stack.enter_context(zstd.open(stream))
        total = 0
        while chunk := stream.read(CHUNK_BYTES) + stream.readline(_LINE_REST):
            total += len(chunk)
            _check_expansion(file, packed.tell(), total)
            yield chunk


def _check_expansion(file: File, packed: int, size: int) -> None:
    if size > max(FREE_BYTES, MAX_EXPANSION * packed):
        raise InputError(
            f"{file} expands to over {MAX_EXPANSION} times its size, which is above the limit. If "
            "it is a real table, unpack it first."
        )


def opened_zip(file: File) -> zipfile.ZipFile:
    """Opens an archive and checks its declared sizes, past which `zipfile` never reads."""
    with explained(f"read {file}", _DAMAGE), ExitStack() as on_error:
        archive = on_error.enter_context(zipfile.ZipFile(file.path))
        size = sum(member.file_size for member in archive.infolist())
        _check_expansion(file, file.path.stat().st_size, size)
        on_error.pop_all()
    return archive


def unzip(file: File, request: Request) -> list[File]:
    """Unpacks an archive as if it were a folder. Its members' names never become paths."""
    files = []
    with opened_zip(file) as archive:
        for member in sorted(archive.infolist(), key=lambda member: member.filename):
            parts = PurePosixPath(member.filename).parts
            if "_delta_log" in parts:
                raise InputError(f"{file} holds a Delta table. Unpack it, and use pl.scan_delta.")
            if member.is_dir() or not all(map(holds_data, parts)):
                continue
            files.append(unpacked(file, member.filename, request.new_path()))
            with open(files[-1].path, "wb") as copy:
                copy.writelines(member_chunks(archive, member, files[-1]))
    if not files:
        raise InputError(f"The archive {file} holds no table.")
    return files


def member_chunks(archive: zipfile.ZipFile, member: zipfile.ZipInfo, file: File) -> Iterator[bytes]:
    """Yields a member's bytes. The caller writes them, so a full disk is not taken for damage."""
    with explained(f"read {file}", _DAMAGE), archive.open(member) as stream:
        while chunk := stream.read(CHUNK_BYTES):
            yield chunk
