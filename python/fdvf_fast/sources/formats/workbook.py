"""Excel workbooks."""

import re
from collections.abc import Iterable, Iterator
from typing import Any

import fastexcel
import polars as pl

from fdvf_fast.errors import InputError
from fdvf_fast.sources.faults import POLARS_ERRORS, explained, listed
from fdvf_fast.sources.formats.packing import member_chunks, opened_zip
from fdvf_fast.sources.formats.table import Request, Spelling, Table, take_option
from fdvf_fast.sources.headers import COPY_MARK, TITLE_ROWS, check_title, literal
from fdvf_fast.sources.paths import File

MAX_BYTES = 1 << 31
"""Unpacked."""
MAX_CELLS = 50_000_000
"""From A1 to a sheet's last row and column: each takes memory, even if it is empty."""
_EXACT = 1e15
"""Excel keeps 15 digits."""
_FILLED_CELL = r'<(?:\w+:)?c\s[^>]*?\br="[A-Z]+\d+"(?:[^>]*[^/])?>'


def open_workbook(file: File, request: Request) -> Table | None:
    options = dict(request.options)
    sheet = take_option(options, "sheet_name", str)
    title_rows = take_option(options, "skip_lines", int)
    decimal_comma = take_option(options, "decimal_comma", bool)
    if options:
        raise InputError(
            f"A workbook has no option {min(options)!r}, only sheet_name, skip_lines and "
            "decimal_comma."
        )
    _check_size(file)
    with explained(f"read {file}", (fastexcel.FastExcelError, *POLARS_ERRORS)):
        book = fastexcel.read_excel(file.path)
        if sheet is not None and sheet not in book.sheet_names:
            raise InputError(f"{file} has no sheet {sheet!r}, only {listed(book.sheet_names)}.")
        found = _find_table(book, book.sheet_names if sheet is None else [sheet], request, file)
        if found is None:
            return None
        sheet, top = found
        if title_rows is None:
            check_title(top, title_rows := len(top) - 1, f"The file {file}")
        frame = _read(book, sheet, title_rows)
    filled = (
        pl.col(name).str.strip_chars() != "" if dtype == pl.String else pl.col(name).is_not_null()
        for name, dtype in frame.schema.items()
    )
    frame = frame.filter(pl.any_horizontal(filled)) if frame.width else frame
    frame = pl.DataFrame([_narrowed(column) for column in frame])
    return Table(file, frame.schema, frame, spelling=Spelling("", decimal_comma=decimal_comma))


def _find_table(
    book: fastexcel.ExcelReader, sheets: list[str], request: Request, file: File
) -> tuple[str, list[tuple[Any, ...]]] | None:
    """The sheet that names most of the expected columns, and its rows down to the header."""
    tops, scores = {}, {}
    for name in sheets:
        top = book.load_sheet(
            name, header_row=None, skip_rows=0, n_rows=TITLE_ROWS, dtypes="string"
        )
        if top.width:
            rows = pl.DataFrame(top).rows()
            header, scores[name] = request.expected.header_row(rows)
            tops[name] = rows[: header + 1]
    best = [name for name, score in scores.items() if score == max(scores.values())]
    if len(best) > 1:
        raise InputError(
            f"The sheets {listed(best)} of {file} could each be the table. Put all its rows on "
            f'one sheet, or set read_options={{"sheet_name": "{best[0]}"}}.'
        )
    return (best[0], tops[best[0]]) if best else None


def _read(book: fastexcel.ExcelReader, sheet: str, header: int) -> pl.DataFrame:
    def load(**types: Any) -> list[pl.Series]:
        loaded = book.load_sheet(
            sheet,
            header_row=header,
            schema_sample_rows=None,
            duplicate_column_separator=COPY_MARK,
            **types,
        )
        return [column.alias(literal(column.name)) for column in pl.DataFrame(loaded)]

    columns = load()
    parsed = {
        place: column.cast(pl.Float64, strict=False)
        for place, column in enumerate(columns)
        if column.dtype == pl.String
    }
    mixed = [place for place, numbers in parsed.items() if numbers.count()]
    # In a column that also holds text, the library rounds numbers to nine decimals.
    exact = load(dtypes=dict.fromkeys(mixed, "float")) if mixed else []
    for place in mixed:
        rounded = (parsed[place] != exact[place]).fill_null(False)
        columns[place] = exact[place].cast(pl.String).zip_with(rounded, columns[place])
    return pl.DataFrame(columns)


def _narrowed(column: pl.Series) -> pl.Series:
    """A workbook stores integers as floats, and dates as times."""
    if column.dtype.is_float() and ((column == column.floor()) & (column.abs() < _EXACT)).all():
        return column.cast(pl.Int64)
    if column.dtype == pl.Datetime and (column == column.dt.truncate("1d")).all():
        return column.dt.date()
    return column


def _check_size(file: File) -> None:
    with opened_zip(file) as archive:
        if sum(member.file_size for member in archive.infolist()) > MAX_BYTES:
            _refuse_size(file, f"unpacks to more than the limit of {MAX_BYTES >> 30} GiB")
        for member in archive.infolist():
            if re.search(r"worksheets/[^/]+\.xml$", member.filename, re.IGNORECASE):
                rows, columns = 0, 0
                for last_row, last_column in _corners(member_chunks(archive, member, file)):
                    rows, columns = max(rows, last_row), max(columns, last_column)
                    if rows * columns > MAX_CELLS:
                        span = f"{rows:,} rows and {columns:,} columns"
                        _refuse_size(file, f"spans {span}, above the limit of {MAX_CELLS:,} cells")


def _corners(sheet: Iterable[bytes]) -> Iterator[tuple[int, int]]:
    """The last row and column with a value, in each piece of a sheet.

    The size that a sheet declares will not do: it counts cells that only have a format.
    """
    rest = b""
    for chunk in sheet:
        xml = pl.Series([(rest + chunk).decode("latin-1")])
        cells = xml.str.extract_all(_FILLED_CELL)[0].str.extract(r'\br="(\w+)"')
        rest = chunk[-1000:]
        if len(cells):
            letters = cells.str.strip_chars_end("0123456789").unique()
            last = max(letters, key=lambda name: (len(name), name))
            column = sum(26**at * (ord(c) - ord("@")) for at, c in enumerate(last[::-1]))
            yield int(cells.str.extract(r"(\d+)").cast(pl.Int64).sort()[-1]), column


def _refuse_size(file: File, fault: str) -> None:
    raise InputError(f"The workbook {file} {fault}. Save the table as CSV, which has no limit.")
