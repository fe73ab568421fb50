"""A log and a policy as people save them give the clean result, with or without options."""

import gzip
import io
import re
import zipfile

import polars as pl
import pytest

import fdvf_fast as ff
from fdvf_fast.loading import load
from fdvf_fast.sources.formats.packing import zstd
from log_twin import TARGET, as_table, make_log, numbers_of, plain_episodes, read

LOG = make_log([3, 1, 4, 4, 2, 6, 1, 3] * 8)
EXPECTED = numbers_of(plain_episodes(LOG))
TEXTS = {"log": LOG.write_csv(), "policy": as_table(TARGET).write_csv()}
col = pl.col


def read_with(tmp_path, which, text, name="table.csv", **options):
    path = tmp_path / name
    path.write_bytes(text.encode() if isinstance(text, str) else text)
    if which == "log":
        return numbers_of(read(ff.Logs(path, read_options=options), as_table(TARGET)))
    return numbers_of(read(LOG, ff.Policy(path, read_options=options)))


def header(change):
    return lambda text: change(text[: text.index("\n")]) + text[text.index("\n") :]


def integers(spelling):
    return lambda text: re.sub(r"(?<![\d.])(\d+)(?![\d.])", spelling, text)


def empty_row(text):
    return "," * text[: text.index("\n")].count(",") + "\n"


def zipped(members):
    with zipfile.ZipFile(buffer := io.BytesIO(), "w", zipfile.ZIP_DEFLATED) as archive:
        for name, text in members.items():
            archive.writestr(name, text)
    return buffer.getvalue()


SUFFIXES = {"zip": ".zip", "zstd": ".zst", "gzip": ".gz"}
HARMLESS = {
    "byte-order mark": lambda text: "\ufeff" + text,
    "CRLF": lambda text: text.replace("\n", "\r\n"),
    "no last newline": str.rstrip,
    "upper-case header": header(str.upper),
    "spaces in the header": header(lambda line: " " + line.title().replace(",", " , ")),
    "spaces after commas": lambda text: text.replace(",", ", "),
    "all quoted": lambda text: re.sub(r"([^,\n]+)", r'"\1"', text),
    "blank lines": lambda text: "\n" + text.replace("\n", "\n\n", 3) + "  \n\n",
    "rows of commas": lambda text: text + empty_row(text) * 3,
    "empty columns": lambda text: text.replace("\n", ",,\n"),
    "an index column": lambda text: "," + text.rstrip().replace("\n", "\n5,"),
    "1.0 for 1": integers(r"\1.0"),
    "007 for 7": integers(r"00\1"),
    "CRCRLF": lambda text: text.replace("\n", "\r\r\n"),
    "mixed line ends": lambda text: text.replace("\n", "\r\n", 3),
    "an end mark": lambda text: text + "\x1a",
    "pipes": lambda text: text.replace(",", "|"),
    "spaces before quotes": lambda text: re.sub(r"([^,\n]+)", r' "\1" ', text),
    "quoted decimal commas": lambda text: re.sub(r"(-?\d+)\.(\d+)", r'"\1,\2"', text),
    "percentages": lambda text: text.replace(",0.25\n", ",25%\n"),
    "details above": lambda text: "Action,export\nStep,2\n,\n" + text,
    "groups above": lambda text: "Keys,,Values" + empty_row(text)[2:] + text,
    "UTF-16": lambda text: text.replace(",", "\t").encode("utf-16"),
    "UTF-16, big end first": lambda text: ("\ufeff" + text).encode("utf-16-be"),
    "a title in cp1252": lambda text: ("Données\r" + text.replace("\n", "\r")).encode("cp1252"),
    "zip": lambda text: zipped({"May/t.csv": text, "__MACOSX/May/._t.csv": "\0\5"}),
    "zstd": lambda text: zstd.compress(european(text).encode()),
    "gzip": lambda text: gzip.compress(text.encode()),
}


@pytest.mark.parametrize("which", TEXTS)
@pytest.mark.parametrize("change", HARMLESS)
def test_harmless_differences_change_nothing(tmp_path, which, change):
    name = "table.csv" + SUFFIXES.get(change, "")
    assert read_with(tmp_path, which, HARMLESS[change](TEXTS[which]), name) == EXPECTED


def european(text):
    return text.replace(",", ";").replace(".", ",")


DESCRIBED = {
    "semicolons": (lambda text: text.replace(",", ";"), {"separator": ";"}),
    "tabs": (lambda text: text.replace(",", "\t"), {"separator": "\t"}),
    "decimal commas": (european, {"separator": ";", "decimal_comma": True}),
    "1,0 for 1": (
        lambda text: european(integers(r"\1.0")(text)),
        {"separator": ";", "decimal_comma": True},
    ),
    "a title": (lambda text: "Export of May\n\n" + text, {"skip_lines": 2}),
    "a title with a comma": (lambda text: "Export, May\n" + text, {"skip_lines": 1}),
    "a padded title": (lambda text: "Export" + empty_row(text) + text, {"skip_lines": 1}),
    "a separator line": (lambda text: "sep=,\n" + text, {"skip_lines": 1}),
    "carriage returns": (lambda text: text.replace("\n", "\r"), {"eol_char": "\r"}),
    "spare separators": (
        lambda text: text.replace("\n", ",\n").replace(",\n", "\n", 1),
        {"truncate_ragged_lines": True},
    ),
}


@pytest.mark.parametrize("which", TEXTS)
@pytest.mark.parametrize("change", DESCRIBED)
def test_options_are_not_needed_and_still_work(tmp_path, which, change):
    rewrite, options = DESCRIBED[change]
    assert read_with(tmp_path, which, rewrite(TEXTS[which])) == EXPECTED
    assert read_with(tmp_path, which, rewrite(TEXTS[which]), **options) == EXPECTED


@pytest.mark.parametrize(
    ("rewrite", "options"),
    [
        (lambda text: "# a, b\n" + text.replace("\n", '\n# "\n', 2), {"comment_prefix": "#"}),
        (lambda text: text.replace("\n", "\n\nunits\n", 1), {"skip_rows_after_header": 2}),
        (lambda text: text + "Total,1\n", {"n_rows": LOG.height}),
        (lambda text: '"a\nb"\n\n' + text, {"skip_rows": 2}),
        (lambda text: text.partition("\n")[2], {"has_header": False, "new_columns": LOG.columns}),
        (lambda text: text.replace("e", "X", 3), {"new_columns": LOG.columns}),
        (lambda text: text.replace("\n", "~"), {"eol_char": "~"}),
        (lambda text: text.replace(",", " "), {"separator": " "}),
        (lambda text: text.replace("\n", ",'a,\"b'\n"), {"quote_char": "'"}),
        (lambda text: text.encode("utf-16-le"), {"encoding": "utf-16-le"}),
        (lambda text: text.encode().replace(b"\n", b",\xff\n"), {"encoding": "utf8-lossy"}),
        (lambda text: text.replace("5\n", "5,x\n"), {"truncate_ragged_lines": True}),
        (european, {"decimal_comma": True, "schema_overrides": {"reward": pl.Float64}}),
        (str, {"schema": LOG.schema}),
    ],
    ids=lambda value: "+".join(value) if isinstance(value, dict) else "",
)
def test_the_other_options_of_polars_reader_work(tmp_path, rewrite, options):
    assert read_with(tmp_path, "log", rewrite(TEXTS["log"]), **options) == EXPECTED


@pytest.mark.parametrize("which", TEXTS)
def test_a_tsv_file_needs_no_option(tmp_path, which):
    assert read_with(tmp_path, which, TEXTS[which].replace(",", "\t"), "table.tsv") == EXPECTED


@pytest.mark.parametrize("which", TEXTS)
@pytest.mark.parametrize(
    ("rewrite", "message"),
    [
        (lambda text: text.encode("utf-16-le"), "utf-16-le"),
        (lambda text: text + text, "'(reward|step|probability)'"),
        (lambda text: text + "Total" + empty_row(text), "null"),
        (lambda text: text[: text.rindex(",")], r"Line \d+ of .*table.csv has \d cells"),
        (lambda text: text.replace(",0.25\n", ",1/4\n"), "'1/4'"),
        (lambda text: gzip.compress(text.encode())[:-12], "Could not read .*table.csv"),
        (lambda text: text.replace("\n", ",action\n"), "more than one column"),
        (lambda text: text[: text.index("\n") + 1], "empty"),
    ],
)
def test_a_damaged_file_is_refused(tmp_path, which, rewrite, message):
    with pytest.raises(ff.InputError, match=message):
        read_with(tmp_path, which, rewrite(TEXTS[which]))


def labels_of(tmp_path, labels, **options):
    rows = "".join(f"{label};0;1\n" for label in labels)
    (tmp_path / "log.csv").write_text("observation;action;reward\n" + rows)
    options = {"separator": ";", **options}
    with load(ff.Logs(tmp_path / "log.csv", episode=None, propensity=1, read_options=options)) as (
        log,
    ):
        return log.vocabulary.observations.to_series().to_list()


@pytest.mark.parametrize(
    ("written", "labels"),
    [
        (["10", "9", "9.0"], [9, 10]),
        (["7"] * 500 + ["007"], ["007", "7"]),
        (["1"] * 500 + ["1.5"], [1.0, 1.5]),
        (["1"] * 500 + ["x"], ["1", "x"]),
        (["1.1", "1.10"], ["1.1", "1.10"]),
        (["9" * 20, "9" * 19 + "8"], ["9" * 19 + "8", "9" * 20]),
        (["TRUE", "false"], [False, True]),
        (["NA", "EU", " EU"], ["EU", "NA"]),
        (["yes", "no"], ["no", "yes"]),
        (["10%", "5%"], ["10%", "5%"]),
        (["1,5", "2"], [1.5, 2.0]),
        (["1,5", "1,2,3"], ["1,2,3", "1,5"]),
        (["e\u0301", "\u00e9"], ["\u00e9"]),
    ],
)
def test_a_column_is_typed_by_all_its_values(tmp_path, written, labels):
    found = labels_of(tmp_path, written)
    assert found == labels and type(found[0]) is type(labels[0])


def test_a_missing_number_is_null_unless_declared(tmp_path):
    assert labels_of(tmp_path, ["1", "NA", ""]) == [None, 1]
    assert labels_of(tmp_path, ["1", "NA"], schema_overrides={"observation": pl.String}) == [
        "1",
        "NA",
    ]


@pytest.mark.parametrize("gap", [".", ".a", "._", "#NULL!", "-", "?", "n.a."])
def test_a_mark_for_a_gap_leaves_a_measurement_a_number(tmp_path, gap):
    numbers = [20.5 + whole for whole in range(20)]
    assert labels_of(tmp_path, [*numbers, gap]) == [None, *numbers]


def test_a_dash_beside_a_few_numbers_is_a_label(tmp_path):
    assert labels_of(tmp_path, ["-", "1", "2"]) == ["-", "1", "2"]


@pytest.mark.parametrize(
    ("written", "labels"),
    [
        (["665", "1,978.5"], [665, 1978.5]),
        (["665", "1.978", "1.000.000"], [665, 1978, 1_000_000]),
        (["665", "1 978", "."], [None, 665, 1978]),
        (["665", "1'978"], [665, 1978]),
    ],
)
def test_thousands_are_marked_in_observations_too(tmp_path, written, labels):
    assert labels_of(tmp_path, written) == labels


@pytest.mark.parametrize(("cell", "numbers"), [("1,978", [1.978, 1978]), ("1.978", [1978, 1.978])])
def test_an_observation_with_two_readings_needs_the_option(tmp_path, cell, numbers):
    with pytest.raises(ff.InputError, match=f"'{cell}'.*thousands.*decimal_comma"):
        labels_of(tmp_path, ["0", cell])
    for is_so, number in zip((True, False), numbers, strict=True):
        assert labels_of(tmp_path, ["0", cell], decimal_comma=is_so) == [0, number]


def test_a_rule_reads_thousands_in_a_column_of_its_own(tmp_path):
    log = LOG.with_columns(income=col("observation") * 900)
    spelled = log.with_columns(income=pl.Series([f"{amount:,}" for amount in log["income"]]))
    spelled.write_csv(tmp_path / "log.csv")
    policy = ff.Policy(action=(col("income") > 1000).cast(pl.Int8))
    assert numbers_of(read(tmp_path / "log.csv", policy)) == numbers_of(read(log, policy))


@pytest.mark.parametrize("separator", ",;\t|")
def test_the_separator_is_the_one_that_yields_the_columns(tmp_path, separator):
    others = "".join(f"{other} S{other} M" * 5 for other in ",;\t|" if other != separator)
    text = TEXTS["log"].replace(",", separator).replace("\n", f"{separator}1\n")
    text = text.replace(f"{separator}1\n", f"{separator}size ({others})\n", 1)
    assert read_with(tmp_path, "log", text) == EXPECTED


def rewards_of(tmp_path, cells, propensity="1", separator=";", reward="reward", **options):
    rows = [["observation", "action", "reward", "propensity"]]
    rows += [["0", "0", f'"{cell}"', f'"{propensity}"'] for cell in cells]
    (path := tmp_path / "log.csv").write_text("\n".join(map(separator.join, rows)), "utf-8")
    logs = ff.Logs(path, episode=None, reward=reward, read_options=options)
    return [row[2] for (row,) in read(logs, [[1]])]


@pytest.mark.parametrize(
    ("cells", "propensity", "numbers"),
    [
        (["1,234", "0,125"], "1", [0.125, 1.234]),
        (["1,234", "12,345.5"], "1", [1234, 12345.5]),
        (["1.234", "1.234.567,0"], "1", [1234, 1234567]),
        (["1,234", "7"], "0,5", [1.234, 7]),
        (["1,234", "7"], "0.5", [7, 1234]),
        (["1.234", "7"], "0,5", [7, 1234]),
        (["1.234", "7"], "0.5", [1.234, 7]),
        (["0.5", "1,5"], "1", [0.5, 1.5]),
        (["1\u00a0234,5", "1'000", "1,5E-3"], "1", [0.0015, 1000, 1234.5]),
        (["12,34,567.5"], "1", [1234567.5]),
        (["($1,234.50)", "-$2", "$ (3)", " $-  ", "$4 "], "1", [-1234.5, -3, -2, 0, 4]),
        (["\u22122,5 €", "3,5-", "1.000,00 €"], "1", [-3.5, -2.5, 1000]),
        (["2.5-", "3"], "1", [-2.5, 3]),
        (["7%", "-0.1 %"], "50%", [-0.001, 0.07]),
        (["yes", "N", "WAHR"], "1", [0, 1, 1]),
    ],
)
@pytest.mark.parametrize("separator", ",;")
def test_numbers_as_a_spreadsheet_shows_them(tmp_path, cells, propensity, numbers, separator):
    assert rewards_of(tmp_path, cells, propensity, separator) == numbers


def test_a_late_cell_decides_the_mark(tmp_path):
    assert rewards_of(tmp_path, ["1,234"] * 2000 + ["2,000.5"])[0] == 1234


@pytest.mark.parametrize(("cell", "numbers"), [("1,234", [1.234, 1234]), ("1.234", [1234, 1.234])])
def test_a_number_with_two_readings_needs_the_option(tmp_path, cell, numbers):
    with pytest.raises(ff.InputError, match=f"'{cell}'.*decimal_comma"):
        rewards_of(tmp_path, [cell])
    assert [
        rewards_of(tmp_path, [cell], decimal_comma=is_so)[0] for is_so in (True, False)
    ] == numbers


@pytest.mark.parametrize("odd", ["€2", "1,2,3", "(5", "-(5)", "5 kg", "-", "1 2"])
def test_an_amount_that_is_no_number_is_named(tmp_path, odd):
    with pytest.raises(ff.InputError, match="one currency" if "€" in odd else re.escape(repr(odd))):
        rewards_of(tmp_path, ["$0,5", odd])


def test_an_expression_gets_amounts_unless_it_parses_them(tmp_path):
    assert rewards_of(tmp_path, ["$1,5", ""], reward=col("reward").fill_null(0) * 2) == [0, 3]
    parsed = col("reward").cast(pl.String).str.strip_chars("%").cast(pl.Float64) / 100
    assert rewards_of(tmp_path, ["50%"], reward=parsed) == [0.5]


def test_a_comma_between_labels_is_no_decimal_mark(tmp_path):
    (path := tmp_path / "log.tsv").write_text("observation\taction\treward\n1,2\t0\t0.5\n")
    with load(ff.Logs(path, episode=None, propensity=1)) as (log,):
        assert log.vocabulary.observations.item() == "1,2"


@pytest.mark.parametrize(
    ("label", "encoding"),
    [
        *((word, "cp1252") for word in ("café", "£5", "20°", "µg", "größer", "don’t", "€")),
        ("перезвонить", "cp1251"),
        ("電話をかけてください", "cp932"),
        ("打电话", "gbk"),
        ("전화", "cp949"),
    ],
)
def test_labels_in_windows_encodings(tmp_path, monkeypatch, label, encoding):
    monkeypatch.setattr("fdvf_fast.sources.formats.packing.CHUNK_BYTES", 1000)
    text = "observation,action,reward\n" + "a,0,1\n" * 500 + f"{label},0,1\n" * 200
    (path := tmp_path / "log.csv").write_text(text, encoding)
    with load(ff.Logs(path, episode=None, propensity=1)) as (log,):
        assert log.vocabulary.observations.to_series().to_list() == sorted(["a", label])


def test_a_point_is_not_read_where_the_comma_is_the_decimal_mark(tmp_path):
    text = european(TEXTS["log"]).replace(str(LOG["reward"][0]).replace(".", ","), "1.234", 1)
    with pytest.raises(ff.InputError, match=r"'1\.234'.*thousands"):
        read_with(tmp_path, "log", text, separator=";", decimal_comma=True)


def test_log_probabilities_are_read_through_an_expression(tmp_path):
    LOG.with_columns(col("propensity").log()).write_csv(tmp_path / "log.csv")
    with pytest.raises(ff.InputError, match=r"pl.col\('propensity'\).exp\(\)"):
        read(tmp_path / "log.csv")
    episodes = read(ff.Logs(tmp_path / "log.csv", propensity=col("propensity").exp()))
    assert sum(row[3] for episode in episodes for row in episode) == pytest.approx(
        LOG["propensity"].sum(), rel=1e-12
    )


def test_date_partitions_of_csv_files_order_the_steps(tmp_path):
    for (step,), rows in LOG.group_by("step"):
        (folder := tmp_path / f"day=2024-02-{2 * step + 7:02}").mkdir()
        rows.drop("step").write_csv(folder / "part.csv")
    assert numbers_of(read(ff.Logs(tmp_path, step="day"))) == EXPECTED
