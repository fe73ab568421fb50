"""Excel workbooks."""

from collections.abc import Mapping
from functools import partial
from typing import Any

import fastexcel
import polars as pl

from fdvf_fast import _native
from fdvf_fast.errors import InputError
from fdvf_fast.sources.faults import POLARS_ERRORS, explained, listed
from fdvf_fast.sources.formats import table
from fdvf_fast.sources.formats.packing import opened_zip
from fdvf_fast.sources.formats.table import FileTable, Request, Role, Spelling
from fdvf_fast.sources.headers import COPY_MARK, TITLE_ROWS, check_title, literal
from fdvf_fast.sources.paths import File

MAX_BYTES = 1 << 31
"""A workbook may unpack to this many bytes."""
MAX_CELLS = 50_000_000
"""A sheet may span this many cells from A1. Each takes memory, even if it is empty."""


def open_workbook(file: File, request: Request) -> FileTable | None:
    kinds = {"sheet_name": str, "skip_lines": int, "decimal_comma": bool}
    sheet, title_rows, decimal_comma = table.take_options(request.options, file, **kinds)
    with opened_zip(file) as archive:
        if sum(member.file_size for member in archive.infolist()) > MAX_BYTES:
            _refuse_size(file, f"unpacks to more than the limit of {MAX_BYTES >> 30} GiB")
    with explained(f"read {file}", (OSError, fastexcel.FastExcelError, *POLARS_ERRORS)):
        surveys = _native.text.survey_workbook(file.path)
        for survey in surveys.values():
            if survey.rows * survey.columns > MAX_CELLS:
                span = f"{survey.rows:,} rows and {survey.columns:,} columns"
                _refuse_size(file, f"spans {span}, above the limit of {MAX_CELLS:,} cells")
        book = fastexcel.read_excel(file.path)
        if sheet is not None and sheet not in book.sheet_names:
            raise InputError(f"{file} has no sheet {sheet!r}, only {listed(book.sheet_names)}.")
        found = _find_table(book, book.sheet_names if sheet is None else [sheet], request, file)
        if found is None:
            return None
        sheet, top = found
        if title_rows is None:
            check_title(top, title_rows := len(top) - 1, f"The file {file}")
        frame, places = _read(book, sheet, title_rows)
    load = partial(_columns, frame, places, surveys[sheet], title_rows + 1, file)
    spelling = Spelling("", decimal_comma=decimal_comma)
    return FileTable(file, frame.schema, frame, spelling=spelling, load=load)


def _columns(
    frame: pl.DataFrame,
    places: Mapping[str, int],
    survey: "_native.text.Sheet",
    first_row: int,
    file: File,
    roles: Mapping[str, Role],
) -> pl.DataFrame:
    """Gives the columns without blank rows, and with a merged cell's value in each of its rows."""
    filled = (
        pl.col(name).str.strip_chars() != "" if dtype == pl.String else pl.col(name).is_not_null()
        for name, dtype in frame.schema.items()
    )
    kept = frame.select(pl.any_horizontal(filled)).to_series().arg_true().to_numpy()
    columns = []
    for name, role in (roles or {frame.columns[0]: "label"}).items():
        if places[name] in survey.uncalculated:
            raise InputError(
                f"Column {name!r} of {file} has formulas that were never calculated. Open the "
                "workbook in a spreadsheet program, recalculate it and save it."
            )
        sources = survey.sources(places[name], first_row, frame.height)[kept]
        # An outcome that is merged down an episode's rows must not count at every step.
        if (doubtful := sources != kept if role == "amount" else sources < 0).any():
            raise InputError(
                f"Column {name!r} of {file} has merged cells in row "
                f"{first_row + kept[doubtful][0] + 1}, whose value may be meant once or for each. "
                "Unmerge them, and write in each cell what belongs to it."
            )
        columns.append(table.narrowed(frame[name].gather(sources)))
    return pl.DataFrame(columns)


def _find_table(
    book: fastexcel.ExcelReader, sheets: list[str], request: Request, file: File
) -> tuple[str, list[tuple[Any, ...]]] | None:
    """Finds the sheet that names most of the expected columns, and its rows down to the header.

    A hidden sheet, such as an old copy, gives way to a visible one that names as many.
    """
    tops, scores = {}, {}
    for name in sheets:
        load = partial(book.load_sheet, name, header_row=None, skip_rows=0)
        top = load(n_rows=TITLE_ROWS, dtypes="string")
        if top.width:
            rows = pl.DataFrame(top).rows()
            header, score = request.expected.header_row(rows)
            scores[name] = (score, top.visible == "visible")
            tops[name] = rows[: header + 1]
    best = [name for name, score in scores.items() if score == max(scores.values())]
    if len(best) > 1:
        raise InputError(
            f"The sheets {listed(best)} of {file} could each be the table. Put all its rows on "
            f'one sheet, or set read_options={{"sheet_name": "{best[0]}"}}.'
        )
    return (best[0], tops[best[0]]) if best else None


def _read(
    book: fastexcel.ExcelReader, sheet: str, header: int
) -> tuple[pl.DataFrame, dict[str, int]]:
    """Reads the rows below the header, and gives each column's place in the sheet."""
    options: dict[str, Any] = {"schema_sample_rows": None, "duplicate_column_separator": COPY_MARK}
    load = partial(book.load_sheet, sheet, header_row=header, **options)
    loaded = load()
    columns = [column.alias(literal(column.name)) for column in pl.DataFrame(loaded)]
    text = {place: column for place, column in enumerate(columns) if column.dtype == pl.String}
    parsed = {place: column.cast(pl.Float64, strict=False) for place, column in text.items()}
    mixed = [place for place, numbers in parsed.items() if numbers.count()]
    # In a column that also holds text, the library rounds numbers to nine decimals.
    exact = pl.DataFrame(load(dtypes=dict.fromkeys(mixed, "float"))).get_columns() if mixed else []
    for place in mixed:
        rounded = (parsed[place] != exact[place]).fill_null(False)
        columns[place] = exact[place].cast(pl.String).zip_with(rounded, columns[place])
    places = {literal(info.name): info.absolute_index for info in loaded.selected_columns}
    return pl.DataFrame(columns), places


def _refuse_size(file: File, fault: str) -> None:
    raise InputError(f"The workbook {file} {fault}. Save the table as CSV, which has no limit.")
