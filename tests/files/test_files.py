"""Which files make a log, the columns in their paths, and formats other than CSV."""

import datetime
import gzip
import zipfile
from concurrent.futures import ThreadPoolExecutor

import polars as pl
import pytest
import xlsxwriter

import fdvf_fast as ff
from fdvf_fast.loading import load
from fdvf_fast.logs.schema import plan
from fdvf_fast.sources.formats import json, packing
from log_twin import TARGET, as_table, make_log, numbers_of, plain_episodes, read

col = pl.col
LOG = make_log([1] * 40)
EXPECTED = plain_episodes(LOG)
TABLE = as_table(TARGET)


def put(path, rows=LOG):
    path.parent.mkdir(parents=True, exist_ok=True)
    {".csv": rows.write_csv, ".parquet": rows.write_parquet}.get(path.suffix, rows.write_ipc)(path)
    return path


def rows_in(source):
    """Without episodes, nothing but the reader stands in the way of doubled rows."""
    return read(ff.Logs(source, episode=None))


@pytest.mark.parametrize("pattern", ["", "*", "**", "**/*.csv", "*/*.csv", "*/**/part*"])
def test_folders_and_globs_pass_over_the_same_files(tmp_path, pattern):
    root = tmp_path / "_runs" / ".kept"
    put(root / "_day=1" / "part.csv")
    for hidden in ("_temporary/part.csv", ".old/part.csv", "a/_part.csv", "a/~$part.csv"):
        put(root / hidden)
    for litter in ("Thumbs.db", "desktop.ini", "README.md", "a_$folder$"):
        (root / litter).write_text("x")
    assert rows_in(f"{root}/{pattern}") == EXPECTED


def test_a_pattern_may_spell_out_a_hidden_name(tmp_path):
    put(tmp_path / "_part1.csv")
    assert rows_in(f"{tmp_path}/_part*.csv") == EXPECTED


def test_brackets_are_a_name_where_there_is_one(tmp_path):
    put(tmp_path / "run[1]" / "log[2]a.csv")
    put(tmp_path / "run[1]" / "log2a.csv", LOG.head(1))
    put(tmp_path / "run1" / "log2a.csv", LOG.head(2))
    assert rows_in(f"{tmp_path}/run[1]/log[2]*.csv") == EXPECTED
    assert len(rows_in(f"{tmp_path}/run[12]/*.csv")) == 2


@pytest.mark.parametrize("pattern", ["", "**/*.csv"])
def test_links_lead_to_each_file_once(tmp_path, pattern):
    root = tmp_path / "log"
    put(root / "day=1" / "part.csv", LOG.head(30))
    put(tmp_path / "elsewhere" / "part.csv", LOG.tail(10))
    links = {"a latest": "day=1", "day=1/up": "..", "b.csv": "day=1/part.csv", "c": "../elsewhere"}
    for name, target in links.items():
        (root / name).symlink_to(target)
    assert rows_in(f"{root}/{pattern}") == EXPECTED


@pytest.mark.parametrize(
    ("spoil", "message"),
    [
        (lambda part: (part.parents[1] / "day=2").symlink_to("day=1"), "twice, also as"),
        (lambda part: part.with_name("b.csv").hardlink_to(part), "twice, also as"),
        (lambda part: part.with_name("b.csv").symlink_to("gone"), "b.csv leads to no file"),
        (lambda part: part.with_name("b.csv").touch(), "b.csv is empty"),
        (lambda part: part.with_name("b.csv").write_text("\n\n"), "b.csv is empty"),
        (lambda part: part.with_name("a.csv.gz").write_bytes(gzip.compress(b"x")), "twice"),
    ],
)
def test_a_doubtful_file_is_refused_by_name(tmp_path, spoil, message):
    spoil(put(tmp_path / "day=1" / "a.csv"))
    with pytest.raises(ff.InputError, match=message):
        rows_in(tmp_path)


def test_a_path_may_go_up_from_a_link(tmp_path):
    put(tmp_path / "a" / "log.csv").with_name("b").mkdir()
    put(tmp_path / "log.csv", LOG.head(1))
    (tmp_path / "link").symlink_to("a/b")
    assert rows_in(tmp_path / "link" / ".." / "log.csv") == EXPECTED


def test_an_empty_part_of_a_finished_job_is_no_fault(tmp_path):
    put(tmp_path / "day=1" / "a.csv").with_name("b.csv").touch()
    (tmp_path / "_SUCCESS").touch()
    assert rows_in(tmp_path) == EXPECTED
    put(tmp_path / "day=1" / "a.parquet").with_name("b.parquet").touch()
    with pytest.raises(ff.InputError, match=r"b\.parquet is empty"):
        rows_in(f"{tmp_path}/*/*.parquet")


def test_damage_inside_one_of_many_files_is_named(tmp_path):
    put(tmp_path / "a.parquet")
    whole = put(path := tmp_path / "b.parquet").read_bytes()
    path.write_bytes(whole[:4] + b"\xff" * 300 + whole[304:])
    with pytest.raises(ff.InputError, match=r"Could not read .*b\.parquet"):
        read(tmp_path)


@pytest.mark.parametrize(
    ("marker", "reader"),
    [("_delta_log/0.json", "scan_delta"), ("metadata/v1.metadata.json", "scan_iceberg")],
)
def test_tables_that_keep_old_files_are_refused(tmp_path, marker, reader):
    files = [put(tmp_path / "table" / "data" / f"{name}.parquet") for name in "ab"]
    put(tmp_path / "table" / marker)
    for source in (tmp_path, tmp_path / "table" / "data", f"{tmp_path}/**/*.parquet", files):
        with pytest.raises(ff.InputError, match=reader):
            rows_in(source)
    assert rows_in(files[0]) == EXPECTED


def test_only_folders_below_the_path_are_partitions(tmp_path):
    root = tmp_path / "step=7" / "seed=1"
    for (seen,), rows in TABLE.group_by("observation"):
        put(root / "policy" / f"observation={seen}" / "t.csv", rows.drop("observation"))
    for policy in (root / "policy", f"{root}/policy/*/*.csv", put(root / "whole.csv", TABLE)):
        assert read(LOG, policy) == EXPECTED


@pytest.mark.parametrize(
    "labels",
    [
        [0.1234567890123, 0.1234567890124],
        [2**62, 2**62 + 1],
        ["007", "7"],
        ["9" * 20, "9" * 19 + "8"],
        [False, True],
        [None, 1],
        ["a/b", "a=b"],
        [datetime.date(2024, 1, 1), datetime.date(2024, 1, 2)],
        [datetime.datetime(2024, 1, 1, 8, 0, 0, 1), datetime.datetime(2024, 1, 1, 8, 0, 0, 2)],
    ],
    ids=str,
)
def test_partition_values_keep_their_type_and_digits(tmp_path, labels):
    log = LOG.with_columns(observation=pl.Series(labels).gather(LOG["action"]))
    log.write_parquet(tmp_path, partition_by="observation")
    for file in tmp_path.glob("*/*"):
        put(file, pl.read_parquet(file.read_bytes()).drop("observation"))
    with pl.Config(float_precision=1), load(tmp_path) as (dataset,):
        found = dataset.vocabulary.observations.to_series()
    assert found.equals(log["observation"].unique().sort(), check_dtypes=True)


def test_a_file_outside_the_partitions_is_refused(tmp_path):
    put(tmp_path / "observation=1" / "a.csv", LOG.drop("observation"))
    put(tmp_path / "b.csv", LOG.drop("observation"))
    with pytest.raises(ff.InputError, match=r"b\.csv has no column 'observation'"):
        rows_in(tmp_path)


@pytest.mark.parametrize("suffix", [".parquet", ".arrow"])
@pytest.mark.parametrize("other", [pl.Enum(["2", "1", "0", "9"]), pl.Categorical, pl.String])
def test_files_may_code_their_labels_differently(tmp_path, suffix, other):
    text = LOG.cast({"observation": pl.String})
    put(tmp_path / f"a{suffix}", text.head(9).cast({"observation": pl.Enum(["0", "1", "2"])}))
    put(tmp_path / f"b{suffix}", text.tail(-9).cast({"observation": other}))
    assert numbers_of(read(tmp_path)) == numbers_of(EXPECTED)


def test_types_that_cannot_meet_name_their_files(tmp_path):
    put(tmp_path / "a.parquet")
    put(tmp_path / "b.parquet", LOG.with_columns(pl.concat_list("action", "action")))
    with pytest.raises(ff.InputError, match=r"'action' is Int64 in .*a\.parquet and List.*b\.parq"):
        rows_in(tmp_path)


def test_each_file_has_its_own_dialect(tmp_path, monkeypatch):
    monkeypatch.setattr(plan, "SHARD_ROWS", 8)
    put(tmp_path / "a.csv", LOG.head(9))
    text = LOG.tail(-9).write_csv(separator=";", decimal_comma=True)
    (tmp_path / "b.csv").write_text("Saved again\n" + text, "utf-16")
    with ThreadPoolExecutor(2) as workers:
        assert read(tmp_path) == read(tmp_path, executor=workers) == EXPECTED


def with_title(rows, path):
    with xlsxwriter.Workbook(path) as book:
        book.add_worksheet("Notes").write("A1", "reward")
        book.add_worksheet("Empty")
        (sheet := book.add_worksheet("Data")).write("B2", "Export of May")
        sheet.write_blank("XFD1048576", None, book.add_format({"bold": True}))
        for place, row in enumerate([rows.columns, *rows.rows()]):
            sheet.write_row(3 + place + (place > 2), 1, row)


def in_zip(rows, path):
    with zipfile.ZipFile(path, "w") as archive:
        for (action,), part in rows.group_by("action"):
            archive.writestr(f"action={action}/t.csv", part.drop("action").write_csv())


WRITERS = {
    "t.xlsx": pl.DataFrame.write_excel,
    "titled.xlsx": with_title,
    "text.xlsx": lambda rows, path: rows.cast(pl.String).write_excel(path),
    "array.json": pl.DataFrame.write_json,
    "powershell.json": lambda rows, path: path.write_text("\r\n" + rows.write_json(), "utf-16"),
    "marked.jsonl": lambda rows, path: path.write_text(rows.write_ndjson(), "utf-8-sig"),
    "stream.arrow": pl.DataFrame.write_ipc_stream,
    "t.arrows": pl.DataFrame.write_ipc_stream,
    "parts.zip": in_zip,
}


@pytest.mark.parametrize("name", WRITERS)
def test_other_formats_give_the_clean_result(tmp_path, name):
    WRITERS[name](LOG, tmp_path / name)
    WRITERS[name](TABLE, tmp_path / f"policy {name}")
    assert read(tmp_path / name, tmp_path / f"policy {name}") == EXPECTED


@pytest.mark.parametrize("name", ["t.csv", "t.xlsx"])
def test_rows_above_the_header_are_not_taken_for_a_title(tmp_path, name):
    text = LOG.cast(pl.String)
    header = pl.DataFrame([text.columns], text.columns, orient="row")
    rows = pl.concat([text.head(2), header, text.tail(-2)])
    write = rows.write_csv if name == "t.csv" else rows.write_excel
    write(path := tmp_path / name, include_header=False)
    with pytest.raises(ff.InputError, match=r'data above its header.*"skip_lines": 2'):
        read(path)
    assert read(ff.Logs(path, read_options={"skip_lines": 2})) == plain_episodes(LOG.tail(-2))


def test_a_workbook_s_sheets_are_told_apart_by_their_columns(tmp_path):
    with xlsxwriter.Workbook(path := tmp_path / "t.xlsx") as book:
        for name, rows in {"policy": TABLE, "May": LOG, "June": LOG.head(1)}.items():
            rows.write_excel(book, name)
    with pytest.raises(ff.InputError, match=r"'May', 'June'.*sheet_name"):
        read(path, path)
    assert read(ff.Logs(path, read_options={"sheet_name": "May"}), path) == EXPECTED


def test_a_workbook_s_numbers_keep_their_digits_beside_text(tmp_path):
    with xlsxwriter.Workbook(path := tmp_path / "t.xlsx") as book:
        sheet = book.add_worksheet()
        for place, reward in enumerate(["reward", 1e-12, "0,5", 0.123456789012]):
            sheet.write_row(place, 0, [reward, *(("observation", "action"), (0, 0))[place > 0]])
    found = read(ff.Logs(path, episode=None, propensity=1))
    assert [row[2] for (row,) in found] == [1e-12, 0.123456789012, 0.5]


@pytest.mark.parametrize("name", WRITERS)
def test_a_file_cut_short_is_refused_by_name(tmp_path, name):
    WRITERS[name](LOG, path := tmp_path / name)
    path.write_bytes(path.read_bytes()[:-30])
    with pytest.raises(ff.InputError, match=name):
        read(path)


def test_broken_json_is_refused_by_line(tmp_path):
    lines = LOG.write_ndjson().splitlines()
    lines[6] = lines[6].replace('"step":0', '"step":NaN')
    (tmp_path / "t.jsonl").write_text("\n".join(lines))
    (tmp_path / "t.json").write_text("[" + ",\n".join(lines) + "]")
    for path in tmp_path.iterdir():
        with pytest.raises(ff.InputError, match=f"Line 7 of .*{path.name} is not JSON: NaN"):
            read(path)


def test_input_past_a_limit_is_refused(tmp_path, monkeypatch):
    monkeypatch.setattr(packing, "FREE_BYTES", 1 << 20)
    monkeypatch.setattr(json, "MAX_ARRAY_BYTES", 1000)
    bomb = b"observation,action\n" + b"0,0\n" * (1 << 20)
    (tmp_path / "t.csv.gz").write_bytes(gzip.compress(bomb))
    with zipfile.ZipFile(tmp_path / "t.zip", "w", zipfile.ZIP_DEFLATED) as archive:
        archive.writestr("t.csv", bomb)
    with xlsxwriter.Workbook(tmp_path / "t.xlsx") as book:
        book.add_worksheet().write("A1", 1)
        book.worksheets()[0].write("XFD1048576", 1)
    LOG.write_json(tmp_path / "t.json")
    for path in tmp_path.iterdir():
        with pytest.raises(ff.InputError, match=f"{path.name} .*above the limit"):
            read(path)


@pytest.mark.parametrize("name", ["^a.*$", "*", 'say "a"', "a.b[0]"])
@pytest.mark.parametrize("part", LOG.columns)
@pytest.mark.parametrize("kind", ["frame", "lazy", "t.csv", "t.parquet"])
def test_a_name_is_never_a_pattern(tmp_path, name, part, kind):
    def stored(rows, folder):
        rows = rows.reverse().rename({part: name}, strict=False)
        return {"frame": rows, "lazy": rows.lazy()}[kind] if "." not in kind else put(folder, rows)

    log = make_log([3, 1, 4, 2])
    logs = ff.Logs(stored(log, tmp_path / kind), **{part: name})
    assert read(logs, stored(TABLE, tmp_path / "policy" / kind)) == plain_episodes(log)
