"""A log and a policy as people save them give the clean result, or name the option to set."""

import gzip
import re

import polars as pl
import pytest
from log_twin import TARGET, as_table, make_log, numbers_of, plain_episodes, read

import fdvf_fast as ff
from fdvf_fast.logs.load import load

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
    "gzip": lambda text: gzip.compress(text.encode()),
}


@pytest.mark.parametrize("which", TEXTS)
@pytest.mark.parametrize("change", HARMLESS)
def test_harmless_differences_change_nothing(tmp_path, which, change):
    name = "table.csv.gz" if change == "gzip" else "table.csv"
    assert read_with(tmp_path, which, HARMLESS[change](TEXTS[which]), name) == EXPECTED


def european(text):
    return text.replace(",", ";").replace(".", ",")


AMBIGUOUS = {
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
@pytest.mark.parametrize("change", AMBIGUOUS)
def test_the_message_names_the_option_that_reads_the_file(tmp_path, which, change):
    rewrite, needed = AMBIGUOUS[change]
    options = {}
    for option, value in needed.items():
        with pytest.raises(ff.InputError, match=option):
            read_with(tmp_path, which, rewrite(TEXTS[which]), **options)
        options[option] = value
    assert read_with(tmp_path, which, rewrite(TEXTS[which]), **options) == EXPECTED


@pytest.mark.parametrize("which", TEXTS)
def test_a_tsv_file_needs_no_option(tmp_path, which):
    assert read_with(tmp_path, which, TEXTS[which].replace(",", "\t"), "table.tsv") == EXPECTED


@pytest.mark.parametrize("which", TEXTS)
@pytest.mark.parametrize(
    ("rewrite", "message"),
    [
        (lambda text: text.encode("utf-16"), "UTF-8"),
        (lambda text: text + text, "'(reward|step|probability)'"),
        (lambda text: text + "Total" + empty_row(text), "null"),
        (lambda text: text[: text.rindex(",")], "null"),
        (lambda text: text.replace(",0.25\n", ",25%\n"), "'25%'"),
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
    with load(
        ff.Logs(tmp_path / "log.csv", episode=None, propensity=1, read_options=options)
    ) as log:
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
    ],
)
def test_a_column_is_typed_by_all_its_values(tmp_path, written, labels):
    found = labels_of(tmp_path, written)
    assert found == labels and type(found[0]) is type(labels[0])


def test_a_missing_number_is_not_a_label_unless_declared(tmp_path):
    with pytest.raises(ff.InputError, match="null in the episode in row 2"):
        labels_of(tmp_path, ["1", "NA"])
    assert labels_of(tmp_path, ["1", "NA"], schema_overrides={"observation": pl.String}) == [
        "1",
        "NA",
    ]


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
