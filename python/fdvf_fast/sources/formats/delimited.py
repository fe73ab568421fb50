"""CSV and TSV.

Polars loses rows after a stray quote, and fills short rows with nulls. So a kernel first checks the
whole file. Polars then reads it in place or, where the two would differ, reads the kernel's copy.
"""

import csv
import io
from collections.abc import Iterator
from dataclasses import dataclass, replace
from itertools import chain, islice, tee
from typing import IO, Any

import polars as pl

from fdvf_fast import _native
from fdvf_fast.errors import InputError
from fdvf_fast.sources.formats.decoding import Text
from fdvf_fast.sources.formats.table import FileTable, Request, Scan, Spelling, scanned, take_option
from fdvf_fast.sources.headers import TITLE_ROWS, Expected, check_title
from fdvf_fast.sources.paths import File

_SEPARATORS = ",;\t|"
_HEADER_SAMPLE = 1 << 17
_AS_TEXT = 'if quotes are only text in this file, set read_options={"quote_char": None}'
_FAULTS = {
    "ragged": (
        "has {cells} cells where the others have {width}, split at {separator!r}. Mend or remove "
        "that line; a cell that holds the separator needs quotes. To cut long "
        'lines and fill short ones, set read_options={{"truncate_ragged_lines": True}}'
    ),
    "unclosed": "opens a quote that is not closed at the end of a cell. Mend it or, {as_text}",
    "enclosed": (
        "opens a quote around lines that look like rows. If they are one cell, set "
        'read_options={{"quote_char": "\\""}}; {as_text}'
    ),
    "long": "starts a row above the limit of {limit} MiB. Look for a quote that is not closed",
}


@dataclass
class _Layout:
    """It tells the kernel where the cells of a delimited file are."""

    separator: str
    quote: str | None
    trusts_quotes: bool
    comment: str | None
    has_header: bool
    title_lines: int
    skipped_rows: int
    most_rows: int | None
    evens_rows: bool


class _Lines:
    """It yields the text below a file's title, whatever ends its lines."""

    def __init__(self, file: File, options: dict[str, Any]) -> None:
        self.text = Text(file, take_option(options, "encoding", str))
        self._line_end = (_character(options, "eol_char") or "\n").encode()
        self._returns_in_title = False

    @property
    def changed(self) -> bool:
        return self.text.recoded or self._returns_in_title or self._line_end not in b"\r\n"

    def below(self, title_lines: int) -> Iterator[bytes]:
        for piece in self.text:
            if self._line_end not in b"\r\n":
                piece = piece.replace(self._line_end, b"\n")
            if title_lines:
                title = piece.splitlines(keepends=True)[:title_lines]
                self._returns_in_title |= any(line.endswith(b"\r") for line in title)
                title_lines -= sum(line.endswith((b"\r", b"\n")) for line in title)
                piece = piece[sum(map(len, title)) :]
            if piece:
                yield piece


def open_delimited(file: File, request: Request) -> FileTable | None:
    options = dict(request.options)
    decimal_comma = take_option(options, "decimal_comma", bool)
    lines = _Lines(file, options)
    layout = _layout(file, lines, options, request)
    checker = _checked(file, lines, layout, None)
    dialect: dict[str, Any]
    if checker.regular and not lines.changed:
        path, dialect = file.path, {"separator": layout.separator, "quote_char": layout.quote}
        dialect["skip_lines"] = layout.title_lines
    else:
        path, dialect = request.new_path(), {}
        with open(path, "wb") as copy:
            checker = _checked(file, lines, layout, copy)
    if not checker.kinds:
        return None

    fixed = {"glob": False, "infer_schema": False, "has_header": layout.has_header} | dialect
    given = fixed | options | {"decimal_comma": bool(decimal_comma)}
    table = scanned(file, str(path), Scan(pl.scan_csv, given))
    names = table.schema.names()
    kinds = dict(zip(names, checker.kinds, strict=True)) if len(names) == len(checker.kinds) else {}
    if not options:
        # Polars leaves a header's doubled quotes doubled.
        kinds = {name.replace('""', '"'): kind for name, kind in kinds.items()}
        # Parsing integers as they are read spares a pass to find their type.
        types = {name: pl.Int64 if kind == "integer" else pl.String for name, kind in kinds.items()}
        known = {"new_columns": list(types), "schema_overrides": list(types.values())}
        table = FileTable(file, pl.Schema(types), Scan(pl.scan_csv, fixed | known), table.path)
    plain = frozenset(name for name, kind in kinds.items() if kind != "text")
    spelling = Spelling(layout.separator, plain, decimal_comma)
    return replace(table, spelling=spelling, guess=lines.text.guess)


def _checked(
    file: File, lines: _Lines, layout: _Layout, copy: IO[bytes] | None
) -> "_native.text.Checker":
    """Checks every line. With no `copy` to write, it stops as soon as one is needed."""
    checker = _native.text.Checker(layout, copy is not None)
    for piece in chain(lines.below(layout.title_lines), [b""]):
        try:
            written = checker.feed(piece, not piece)
        except ValueError as error:
            fault, line, cells, width = error.args
            limit = _native.text.MAX_RECORD_BYTES >> 20
            cause = _FAULTS[fault].format(
                cells=cells, width=width, separator=layout.separator, as_text=_AS_TEXT, limit=limit
            )
            raise InputError(f"Line {line} of {file} {cause}.") from None
        if copy is not None:
            copy.write(written)
        elif lines.changed or not checker.regular:
            break
    return checker


def _layout(file: File, lines: _Lines, options: dict[str, Any], request: Request) -> _Layout:
    """Works out where the cells are, and removes the `options` that say so."""
    skip_lines = take_option(options, "skip_lines", int)
    skip_rows = take_option(options, "skip_rows", int)
    head = next(lines.below(skip_lines or 0), b"")[:_HEADER_SAMPLE].decode(errors="ignore")
    if "\0" in head[:8]:
        raise InputError(
            f"{file} is not text, or is UTF-16 without a byte-order mark. For that, set "
            'read_options={"encoding": "utf-16-le"}.'
        )
    trusts_quotes = "quote_char" in options
    most_rows = take_option(dict(options), "n_rows", int)
    layout = _Layout(
        separator=_character(options, "separator") or "",
        quote=_character(options, "quote_char") if trusts_quotes else '"',
        trusts_quotes=trusts_quotes,
        comment=take_option(options, "comment_prefix", str) or None,
        has_header=take_option(options, "has_header", bool, True),
        title_lines=skip_lines or 0,
        skipped_rows=take_option(options, "skip_rows_after_header", int, 0),
        most_rows=most_rows,
        evens_rows=take_option(options, "truncate_ragged_lines", bool, False),
    )
    layout.separator = layout.separator or _separator(head, layout, request.expected)
    renamed = options.keys() & {"new_columns", "with_column_names", "schema"}
    if skip_rows or (skip_lines is None and layout.has_header and not renamed):
        layout.title_lines += _lines_above(_rows(head, layout), skip_rows, request.expected, file)
    return layout


def _lines_above(
    rows: Iterator[tuple[int, list[str]]], skip_rows: int | None, expected: Expected, file: File
) -> int:
    if skip_rows:
        if (found := next(islice(rows, skip_rows, None), None)) is None:
            raise InputError(f"{file} has no header soon after skip_rows. Use skip_lines.")
        return found[0]
    rows, searched = tee(rows)
    header = expected.header_row(row for _, row in islice(searched, TITLE_ROWS))[0]
    if not header:
        return 0
    top = list(islice(rows, header + 1))
    check_title([row for _, row in top], top[-1][0], f"The file {file}")
    return top[-1][0]


def _separator(head: str, layout: _Layout, expected: Expected) -> str:
    """Picks the separator under which a row names most wanted columns, then has most cells."""

    def merit(separator: str) -> tuple[tuple[int, ...], int]:
        rows = islice(_rows(head, replace(layout, separator=separator)), TITLE_ROWS)
        top = [row for _, row in rows] or [[]]
        header, score = expected.header_row(top)
        return score, len(top[header])

    return max(_SEPARATORS, key=merit)


def _rows(head: str, layout: _Layout) -> Iterator[tuple[int, list[str]]]:
    """Yields the rows that are no comments, each with the number of lines above it."""
    reader = csv.reader(
        io.StringIO(head, newline=""),
        delimiter=layout.separator,
        quotechar=layout.quote,
        quoting=csv.QUOTE_MINIMAL if layout.quote else csv.QUOTE_NONE,
        skipinitialspace=layout.separator != " ",
    )
    above = 0
    for row in reader:
        if not (layout.comment and row and row[0].startswith(layout.comment)):
            yield above, row
        above = reader.line_num


def _character(options: dict[str, Any], key: str) -> str | None:
    value: str | None = take_option(options, key, str)
    if value and (len(value) > 1 or not value.isascii() or (key != "eol_char" and value in "\r\n")):
        raise InputError(f"The reader refuses {value!r:.80} for {key}: it takes one character.")
    return value or None
