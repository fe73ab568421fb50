"""CSV and TSV.

Polars loses rows after a stray quote, and fills short rows with nulls. So a kernel first checks the
whole file. Polars then reads it in place or, where the two would differ, reads the kernel's copy.
"""

import csv
import io
import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from itertools import chain, islice
from typing import IO, Any

import polars as pl

from fdvf_fast import _native
from fdvf_fast.errors import InputError
from fdvf_fast.sources.formats.decoding import Text
from fdvf_fast.sources.formats.table import Request, Spelling, Table, call_reader, take_option
from fdvf_fast.sources.headers import TITLE_ROWS, Expected
from fdvf_fast.sources.paths import File

_SEPARATORS = ",;\t|"
_DIALECT_SAMPLE = 1 << 12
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
    """As the kernel takes it."""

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
    """The text below the title, with whatever ends its lines."""

    def __init__(self, file: File, options: dict[str, Any]) -> None:
        self._text = Text(file, take_option(options, "encoding", str))
        self._line_end = (_character(options, "eol_char") or "\n").encode()
        self._returns_in_title = False

    @property
    def changed(self) -> bool:
        return self._text.recoded or self._returns_in_title or self._line_end not in b"\r\n"

    def below(self, title_lines: int) -> Iterator[bytes]:
        for piece in self._text:
            if self._line_end not in b"\r\n":
                piece = piece.replace(self._line_end, b"\n")
            if title_lines:
                title = piece.splitlines(keepends=True)[:title_lines]
                self._returns_in_title |= any(line.endswith(b"\r") for line in title)
                title_lines -= sum(line.endswith((b"\r", b"\n")) for line in title)
                piece = piece[sum(map(len, title)) :]
            if piece:
                yield piece


def open_delimited(file: File, request: Request) -> Table | None:
    options = dict(request.options)
    decimal_comma = take_option(options, "decimal_comma", bool)
    lines = _Lines(file, options)
    layout = _layout(file, lines, options, request)
    checker = _checked(file, lines, layout, None)
    if checker.regular and not lines.changed:
        path = file.path
        dialect = {
            "separator": layout.separator,
            "quote_char": layout.quote,
            "skip_lines": layout.title_lines,
        }
    else:
        path, dialect = request.new_path(), {}
        with open(path, "wb") as copy:
            checker = _checked(file, lines, layout, copy)
    if not checker.kinds:
        return None

    def scan(more: Mapping[str, Any]) -> pl.LazyFrame:
        fixed = {"glob": False, "infer_schema": False, "has_header": layout.has_header}
        keywords = fixed | dialect | dict(more)
        frame: pl.LazyFrame = call_reader(pl.scan_csv, str(path), keywords, file)
        return frame

    table = Table(file, scan(options | {"decimal_comma": bool(decimal_comma)}))
    names, frame = table.schema.names(), table.frame
    kinds = dict(zip(names, checker.kinds, strict=True)) if len(names) == len(checker.kinds) else {}
    if not options:
        # This spares a pass to find their type, and polars parses them as it reads.
        integers = {name: pl.Int64 for name, kind in kinds.items() if kind == "integer"}
        frame = scan({"schema_overrides": integers})
    # Polars leaves a header's doubled quotes doubled.
    frame = frame.rename({name: name.replace('""', '"') for name in names if '""' in name})
    plain = frozenset(name for name, kind in kinds.items() if kind != "text")
    return Table(file, frame, Spelling(layout.separator, plain, decimal_comma))


def _checked(
    file: File, lines: _Lines, layout: _Layout, copy: IO[bytes] | None
) -> "_native.text.Checker":
    """Without a `copy` to write, it stops as soon as one turns out to be needed."""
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
    """Takes from `options` those that say where the cells are."""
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
        separator=_character(options, "separator") or _separator(head, request.expected),
        quote=_character(options, "quote_char") if trusts_quotes else '"',
        trusts_quotes=trusts_quotes,
        comment=take_option(options, "comment_prefix", str) or None,
        has_header=take_option(options, "has_header", bool, True),
        title_lines=skip_lines or 0,
        skipped_rows=take_option(options, "skip_rows_after_header", int, 0),
        most_rows=most_rows,
        evens_rows=take_option(options, "truncate_ragged_lines", bool, False),
    )
    renamed = options.keys() & {"new_columns", "with_column_names", "schema"}
    if skip_rows or (skip_lines is None and layout.has_header and not renamed):
        rows, ends = _first_rows(head, layout, max(skip_rows or 0, TITLE_ROWS))
        above = skip_rows or request.expected.header_row(rows)[0]
        layout.title_lines += ends[min(above, len(rows))]
    return layout


def _separator(head: str, expected: Expected) -> str:
    """That of the header's line. Titles and cells of free text would mislead the detector."""
    lines = re.split("[\r\n]+", head, maxsplit=TITLE_ROWS)[:TITLE_ROWS]
    header = lines[expected.header_row([re.split(f'[{_SEPARATORS}"]', line) for line in lines])[0]]
    present = [separator for separator in _SEPARATORS if separator in header]
    if len(present) < 2:
        return (present or [","])[0]
    # Importing it takes longer than reading a small log.
    import clevercsv

    dialect = clevercsv.Detector().detect(header[:_DIALECT_SAMPLE], delimiters=present)
    return str(dialect.delimiter) if dialect and dialect.delimiter else present[0]


def _first_rows(head: str, layout: _Layout, count: int) -> tuple[list[list[str]], list[int]]:
    """The rows that are no comments, and how many lines stand above each, and above the next."""
    reader = csv.reader(
        io.StringIO(head, newline=""),
        delimiter=layout.separator,
        quotechar=layout.quote,
        quoting=csv.QUOTE_MINIMAL if layout.quote else csv.QUOTE_NONE,
        skipinitialspace=layout.separator != " ",
    )
    kept = (
        row for row in reader if not (layout.comment and row and row[0].startswith(layout.comment))
    )
    rows, ends = [], [0]
    for row in islice(kept, count):
        rows.append(row)
        ends.append(reader.line_num)
    return rows, ends


def _character(options: dict[str, Any], key: str) -> str | None:
    value: str | None = take_option(options, key, str)
    if value and (len(value) > 1 or not value.isascii() or (key != "eol_char" and value in "\r\n")):
        raise InputError(f"The reader refuses {value!r:.80} for {key}: it takes one character.")
    return value or None
