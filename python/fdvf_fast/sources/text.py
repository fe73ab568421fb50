"""The types of columns read as text.

Polars types a CSV column by its first rows, and reads "007" as 7. Here a column is a number only
if all of it is, and if reading it so merges no labels.
"""

from collections.abc import Collection, Iterable, Mapping
from string import ascii_letters

import polars as pl

from fdvf_fast import _native

MISSING = [
    *("NA", "N/A", "#N/A", "n/a", "<NA>", "NaN", "nan", "NULL", "null", "None", "\\N"),
    *("#NULL!", "#DIV/0!", "#VALUE!", "#NUM!", "#REF!"),
    # As SAS and Stata print them.
    *(f".{letter}" for letter in ["", "_", *ascii_letters]),
]
PLACEHOLDERS = ["-", "--", "–", "—", "?", "na", "n.a.", "NAN", "none", "missing", "unknown"]
"""These mark gaps in a measurement, but are labels beside a few numbers, as in -, 1 and 2."""
MONTH_AND_YEAR = r"^((0?[1-9]|1[0-2])\.(19|20)\d\d|(19|20)\d\d\.(0?[1-9]|1[0-2]))$"
_ZERO_FRACTION = r"\.0*$"
_ANSWERS = {"true": 1.0, "false": 0.0, "yes": 1.0, "no": 0.0}
FLAG_WORDS = (
    _ANSWERS
    | dict.fromkeys(["y", "t", "wahr", "vrai", "verdadero", "verdadeiro", "vero", "waar"], 1.0)
    | dict.fromkeys(["n", "f", "falsch", "faux", "falso", "onwaar"], 0.0)
)
"""Columns that cannot be labels also take initials, and Excel's words in other languages."""


def parse_numbers(text: pl.Series, words: Mapping[str, float] = _ANSWERS) -> pl.Series:
    """Gives the numbers that the texts spell, with true and yes as 1, and null for the rest."""
    numbers = text.cast(pl.Float64, strict=False)
    if numbers.null_count() == text.null_count():
        return numbers
    text = text.str.strip_chars()
    truth = text.str.to_lowercase().replace_strict(words, default=None, return_dtype=pl.Float64)
    return text.cast(pl.Float64, strict=False).fill_null(truth)


def are_months(text: pl.Series) -> bool:
    """Tells whether these are months that numbers would misorder, such as 2024.9 and 2024.10."""
    endings = r"\.\d$", r"\.10$", r"\d{4}$"
    short, tenth, month_first = (text.str.contains(ending).any() for ending in endings)
    return bool((month_first or (short and tenth)) and text.str.contains(MONTH_AND_YEAR).all())


def typed_columns(
    stream: Iterable[pl.DataFrame], labels: Collection[str], steps: Collection[str] = ()
) -> list[pl.Expr]:
    """Surveys batches of text columns, and gives each as booleans, numbers or trimmed text."""
    surveys: dict[str, _native.text.Survey] = {}
    for column in (column for batch in stream for column in batch):
        if (name := column.name) not in surveys:
            surveys[name] = _native.text.Survey(MISSING, PLACEHOLDERS, name in {*labels, *steps})
        surveys[name].add(column.drop_nulls())
    return [_typed(name, surveys[name], name in labels, name in steps) for name in surveys]


def _typed(name: str, survey: "_native.text.Survey", is_label: bool, is_step: bool) -> pl.Expr:
    text = pl.col(name).str.strip_chars().replace("", None) if survey.padded else pl.col(name)
    if is_label and survey.has_accents:
        text = text.str.normalize("NFC")
    known = text.replace(MISSING + PLACEHOLDERS, None) if survey.has_gaps else text
    if survey.few_values or not (survey.booleans or survey.numbers):
        return text
    if survey.booleans:
        return known.str.to_lowercase() == "true"
    if survey.integers:
        whole = known.str.replace(_ZERO_FRACTION, "") if survey.has_zero_fractions else known
        return whole.cast(pl.Int64)
    spellings = pl.Series(survey.spellings(), dtype=pl.String)
    merges = is_label and spellings.cast(pl.Float64).n_unique() < len(spellings)
    return text if merges or (is_step and are_months(spellings)) else known.cast(pl.Float64)


def typed_values(text: pl.Series) -> pl.Series:
    """Finds the type of labels that are all at hand, such as partitions' names, and casts them."""
    return text.to_frame().select(typed_columns([text.to_frame()], [text.name])).to_series()
