"""No row of a CSV file is lost, whatever its dialect and its text cells hold."""

import csv
import io

import polars as pl
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import fdvf_fast as ff
from fdvf_fast.sources.formats import delimited, packing
from fdvf_fast.sources.headers import Expected
from fdvf_fast.sources.opening import open_source
from fdvf_fast.sources.source import Uses

NAMES = ["episode", "reward", "note", "item"]
CELLS = st.text("ab é,;\t|\"'\\#\r\n", max_size=8).map(lambda text: f"x{text}y") | st.sampled_from(
    ['"', '""', '"a"', ",", ";", "a\n\nb", '",x', 'x",', "\\", '\\"', "C:\\dir\\", '27"']
)


def rows_of(path, names=NAMES, **options):
    with open_source(path, options, "The log", Expected(names)) as source:
        frame = source.scan(names, Uses(labels=["note", "item"], numbers=["reward"]))
        return frame.lazy().collect().rows()


def written(rows, separator, line_end, quoting=csv.QUOTE_MINIMAL):
    lines = []
    for row in rows:
        # With CRLF as its line end, the writer quotes a cell that holds either.
        csv.writer(line := io.StringIO(), delimiter=separator, quoting=quoting).writerow(row)
        lines.append(line.getvalue()[:-2])
    return line_end.join(lines)


@settings(max_examples=150)
@given(
    cells=st.lists(st.tuples(st.integers(-9999, 9999), CELLS, CELLS), min_size=1, max_size=25),
    order=st.permutations(range(4)),
    separator=st.sampled_from(",;\t|"),
    line_end=st.sampled_from(["\n", "\r\n", "\r"]),
    quoting=st.sampled_from([csv.QUOTE_MINIMAL, csv.QUOTE_ALL]),
    mark=st.sampled_from(".,"),
    title=st.sampled_from([[], [["Export"], []], [["Rewards, by episode", "", "", ""]]]),
    encoding=st.sampled_from(["utf-8", "utf-8-sig", "utf-16"]),
    ends_line=st.booleans(),
)
def test_every_row_comes_back_in_any_dialect(
    tmp_path_factory, cells, order, separator, line_end, quoting, mark, title, encoding, ends_line
):
    rows = [(row, cents / 100, note, item) for row, (cents, note, item) in enumerate(cells)]
    shown = [NAMES] + [(a, f"{b:.2f}".replace(".", mark), c, d) for a, b, c, d in rows]
    table = title + [[row[place] for place in order] for row in shown]
    text = written(table, separator, line_end, quoting) + line_end * ends_line
    (path := tmp_path_factory.getbasetemp() / "dialect.csv").write_bytes(text.encode(encoding))
    assert rows_of(path) == rows


def checked(text, size):
    """What the kernel makes of a text that comes in pieces of this size."""
    layout = delimited._Layout(",", '"', False, "#", True, 0, 0, None, True)
    checker = ff._native.text.Checker(layout, True)
    try:
        pieces = [checker.feed(text[at : at + size], False) for at in range(0, len(text), size)]
        return b"".join([*pieces, checker.feed(b"", True)]), checker.regular, checker.kinds
    except ValueError as error:
        return error.args


@settings(max_examples=1000)
@given(st.lists(st.sampled_from([*'a1,,"" \\#\n\n\r', "\r\n", '","']), max_size=14).map("".join))
def test_the_kernel_on_any_text(body):
    text = f"a,b\n{body}".encode()
    whole = checked(text, len(text))
    assert whole == checked(text, 1)
    if isinstance(whole[0], bytes):
        copy = list(csv.reader(io.StringIO(whole[0].decode(), newline=""), strict=True))
        for source in [whole[0], *[text] * whole[1]]:
            found = pl.read_csv(source, infer_schema=False).fill_null("").rows()
            assert list(map(list, found)) == copy[1:]


def log_with(tmp_path, notes, separator=","):
    rows = [NAMES] + [[str(row), "0.5", notes.get(row, "a"), "b"] for row in range(300)]
    (path := tmp_path / "log.csv").write_text("".join(separator.join(row) + "\n" for row in rows))
    return path


@pytest.mark.parametrize("separator", ",\t")
@pytest.mark.parametrize(
    ("cell", "text"),
    [
        ('27" monitor', '27" monitor'),
        ('27"', '27"'),
        ('"Best" seller', '"Best" seller'),
        ('"27\\" monitor"', '27" monitor'),
        ('"{\\"a\\":1,\\"b\\":\\"x\\"}"', '{"a":1,"b":"x"}'),
        ("a\rb", "a\rb"),
    ],
)
def test_stray_marks_are_text(tmp_path, monkeypatch, cell, text, separator):
    monkeypatch.setattr(packing, "CHUNK_BYTES", 500)
    rows = rows_of(log_with(tmp_path, {100: cell, 250: cell}, separator))
    assert rows == [(row, 0.5, text if row in (100, 250) else "a", "b") for row in range(300)]


@pytest.mark.parametrize(
    ("notes", "fault"),
    [
        ({100: '"big'}, "not closed"),
        ({100: '"big', 250: '"small'}, "not closed"),
        ({100: '"big', 250: '27"'}, "look like rows"),
        ({100: '"', 101: '"'}, "look like rows"),
    ],
)
def test_a_quote_that_would_swallow_rows_is_refused(tmp_path, notes, fault):
    path = log_with(tmp_path, notes)
    with pytest.raises(ff.InputError, match=f'Line 102 of .*log.csv .*{fault}.*"quote_char": None'):
        rows_of(path)
    assert [row[2] for row in rows_of(path, quote_char=None)] == [
        notes.get(row, "a") for row in range(300)
    ]


def test_quotes_around_rows_may_be_declared_real(tmp_path):
    assert len(rows_of(log_with(tmp_path, {100: '"big', 250: '27"'}), quote_char='"')) == 150


@pytest.mark.parametrize(("line", "cells"), [("1,2,3", 3), ("1,2,3,4,5", 5), ("1,2,3,4,", 5)])
@pytest.mark.parametrize("line_end", ["\n", "\r\n", "\r"])
def test_a_ragged_line_is_refused_by_number(tmp_path, line, cells, line_end):
    lines = ["Title", "", ",".join(NAMES), '0,1,"two', 'lines",b', "", line, "2,1,a,b"]
    (path := tmp_path / "log.csv").write_bytes(line_end.join(lines).encode())
    with pytest.raises(ff.InputError, match=f"Line 7 of .*log.csv has {cells} cells .* have 4"):
        rows_of(path)
    assert len(rows_of(path, truncate_ragged_lines=True)) == 3


def test_text_full_of_other_separators_does_not_decide_the_dialect(tmp_path):
    rows = [(row, 0.5, "so; and, so\n" * 500 + "end", "1|2|3|4|5|6|7") for row in range(3)]
    for separator in ",;\t":
        table = [["By: me; you, and | them"], [*NAMES, "Price, EUR"], *([*row, 1] for row in rows)]
        (path := tmp_path / "log.csv").write_text(written(table, separator, "\n"))
        assert rows_of(path) == rows


def test_a_row_is_blank_only_if_all_its_cells_are(tmp_path):
    (path := tmp_path / "log.csv").write_text("episode,reward,note\n1,1,a\n,,\n,,Total\n")
    assert rows_of(path, ["episode", "reward"]) == [(1, 1), (None, None)]


def test_a_clean_file_is_read_in_place_and_copies_are_removed(tmp_path, monkeypatch):
    (spill := tmp_path / "spill").mkdir()
    monkeypatch.setattr("tempfile.tempdir", str(spill))
    for cell, copies in [('"a, ""b"""', 0), ('27"', 1)]:
        with open_source(log_with(tmp_path, {5: cell}), {}, "The log", Expected()):
            assert len(list(spill.glob("*/*"))) == copies
        assert not list(spill.iterdir())


def test_an_endless_row_is_refused(tmp_path):
    (path := tmp_path / "log.csv").write_text('episode,reward\n1,"' + "x" * (65 << 20))
    with pytest.raises(ff.InputError, match=r"Line 2 .* limit of 64 MiB"):
        rows_of(path)
