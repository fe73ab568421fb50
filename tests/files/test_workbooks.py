"""What only workbooks have: merged cells, formulas and hidden sheets."""

import polars as pl
import pytest
import xlsxwriter

import fdvf_fast as ff
from log_twin import make_log, plain_episodes, read

LOG = make_log([3] * 10).with_columns(pl.col("observation").first().over("episode"))
EXPECTED = plain_episodes(LOG)


def fill(book, rows=LOG, merged=(), top=0, left=0, name=None):
    """Adds a sheet in which the `merged` columns have one cell for each episode."""
    sheet = book.add_worksheet(name)
    sheet.write_row(top, left, rows.columns)
    for place, column in enumerate(rows, left):
        if column.name not in merged:
            sheet.write_column(top + 1, place, column)
        for row in range(0, rows.height, 3) if column.name in merged else ():
            sheet.merge_range(top + 1 + row, place, top + 3 + row, place, column[row])
    return sheet


@pytest.fixture
def path(tmp_path):
    return tmp_path / "log.xlsx"


@pytest.mark.parametrize(("top", "left", "title"), [(0, 0, ""), (3, 2, ""), (3, 2, "May")])
def test_a_merged_label_holds_for_each_of_its_rows(path, top, left, title):
    with xlsxwriter.Workbook(path) as book:
        sheet = fill(book, LOG, ["episode", "observation"], top, left)
        if title:
            sheet.merge_range(1, 1, 1, 6, title)
    assert read(path) == EXPECTED


def test_a_merged_reward_is_refused_until_it_is_unmerged(path):
    with xlsxwriter.Workbook(path) as book:
        fill(book, merged=["reward"])
    with pytest.raises(ff.InputError, match=r"'reward' .* merged cells in row 3.*Unmerge"):
        read(path)
    with pytest.raises(ff.InputError, match="merged cells"):
        read(ff.Logs(path, reward=pl.col("reward").fill_null(0)))
    with xlsxwriter.Workbook(path) as book:
        fill(book)
    assert read(path) == EXPECTED


def test_a_formula_needs_its_value(path):
    def write(value):
        with xlsxwriter.Workbook(path) as book:
            fill(book).write_formula(2, 2, "=C2", None, value)

    write("")
    with pytest.raises(ff.InputError, match=r"'observation' .* never calculated"):
        read(path)
    write(LOG["observation"][0])
    assert read(path) == EXPECTED


def test_a_hidden_copy_gives_way_and_a_visible_one_is_asked_about(path):
    def write(hidden):
        with xlsxwriter.Workbook(path) as book:
            old = fill(book, LOG.head(6), name="Old")
            fill(book, name="New").activate()
            if hidden:
                old.hide()

    write(hidden=True)
    assert read(path) == EXPECTED
    write(hidden=False)
    with pytest.raises(ff.InputError, match="sheet_name"):
        read(path)
    assert read(ff.Logs(path, read_options={"sheet_name": "New"})) == EXPECTED
