"""JSON: an object on each line, or one array of objects."""

import glob
import io
import json
from collections.abc import Iterator
from typing import NoReturn

import polars as pl

from fdvf_fast import _native
from fdvf_fast.errors import InputError
from fdvf_fast.sources.faults import LibraryError
from fdvf_fast.sources.formats import table
from fdvf_fast.sources.formats.decoding import Text
from fdvf_fast.sources.formats.table import FileTable, Request, Scan
from fdvf_fast.sources.paths import File

MAX_ARRAY_BYTES = 1 << 29
"""An array is parsed in memory, which takes over ten times its size."""


def open_json(file: File, request: Request) -> FileTable | None:
    options = {"infer_schema_length": None, **request.options}
    text = Text(file, table.take_option(options, "encoding", str))
    start = next(filter(None, (piece.lstrip() for piece in text)), b"")
    if not start:
        return None
    if start.startswith(b"["):
        return _open_array(file, text, options)
    path = file.path
    # Polars reads on past the limit on expansion, so the whole file goes by here first.
    for _ in text:
        pass
    if text.recoded or text.marked:
        with open(path := request.new_path(), "wb") as copy:
            copy.writelines(text)
    # This reader cannot be told that a path is no pattern.
    pattern = glob.escape(str(path))
    try:
        schema = table.scanned(file, pattern, Scan(pl.scan_ndjson, options)).schema
    except LibraryError:
        for number, line in enumerate(_lines(text), 1):
            if line.strip():
                _check(line, file, number)
        raise
    # Given the schema, polars does not read the whole file again to find it.
    added = options.get("row_index_name"), options.get("include_file_paths")
    options["schema"] = {name: dtype for name, dtype in schema.items() if name not in added}
    return FileTable(file, schema, Scan(pl.scan_ndjson, options), pattern, guess=text.guess)


def _open_array(file: File, text: Text, options: dict[str, object]) -> FileTable | None:
    whole = io.BytesIO()
    for piece in text:
        whole.write(piece)
        if max(whole.tell(), file.path.stat().st_size) > MAX_ARRAY_BYTES:
            raise InputError(
                f"{file} is a JSON array above the limit of {MAX_ARRAY_BYTES >> 20} MiB. Save it "
                "with an object on each line, which has no limit."
            )
    try:
        frame = table.call_reader(pl.read_json, whole.getvalue(), options, file)
    except LibraryError:
        _check(whole.getvalue(), file, 1)
        raise
    return FileTable(file, frame.schema, frame, guess=text.guess) if frame.width else None


def _lines(text: Text) -> Iterator[bytes]:
    rest = b""
    for piece in text:
        *lines, rest = (rest + piece).split(b"\n")
        yield from lines
        if len(rest) > _native.text.MAX_RECORD_BYTES:
            return
    yield rest


def _check(document: bytes, file: File, line: int) -> None:
    """Finds the line of a fault, which polars does not tell."""

    def refuse_constant(name: str) -> NoReturn:
        raise json.JSONDecodeError(f"{name} must be written as null", text, text.index(name))

    text = document.decode(errors="replace")
    try:
        json.loads(text, parse_constant=refuse_constant)
    except json.JSONDecodeError as error:
        raise InputError(
            f"Line {line + error.lineno - 1} of {file} is not JSON: {error.msg}. The file must "
            "hold an object on each line, or one array of objects."
        ) from error
    except (RecursionError, ValueError):
        return
