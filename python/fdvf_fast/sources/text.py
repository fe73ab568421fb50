"""The types of columns read as text.

Polars types a CSV column by its first rows, and reads "007" as 7. Here a column is a number only
if all of it is, and if reading it so merges no labels.
"""

from collections.abc import Mapping
from dataclasses import dataclass, field
from string import ascii_letters

import polars as pl

MISSING = [
    *("NA", "N/A", "#N/A", "n/a", "<NA>", "NaN", "nan", "NULL", "null", "None", "\\N"),
    *("#NULL!", "#DIV/0!", "#VALUE!", "#NUM!", "#REF!"),
    # As SAS and Stata print them.
    *(f".{letter}" for letter in ["", "_", *ascii_letters]),
]
PLACEHOLDERS = ["-", "--", "–", "—", "?", "na", "n.a.", "NAN", "none", "missing", "unknown"]
"""These mark gaps in a measurement, but are labels beside a few numbers, as in -, 1 and 2."""
MONTH_AND_YEAR = r"^((0?[1-9]|1[0-2])\.(19|20)\d\d|(19|20)\d\d\.(0?[1-9]|1[0-2]))$"
_INTEGER = r"^[+-]?(0|[1-9][0-9]*)$"
_DECIMAL = r"^[+-]?(((0|[1-9][0-9]*)(\.[0-9]*)?|\.[0-9]+)([eE][+-]?[0-9]+)?|[iI]nf)$"
_ZERO_FRACTION = r"\.0*$"
_TRUTH = {"true": 1.0, "false": 0.0}
_ANSWERS = _TRUTH | {"yes": 1.0, "no": 0.0}
FLAG_WORDS = (
    _ANSWERS
    | dict.fromkeys(["y", "t", "wahr", "vrai", "verdadero", "verdadeiro", "vero", "waar"], 1.0)
    | dict.fromkeys(["n", "f", "falsch", "faux", "falso", "onwaar"], 0.0)
)
"""Columns that cannot be labels also take initials, and Excel's words in other languages."""
_MAX_SPELLINGS = 1 << 17
_FEW_NUMBERS = 12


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
    short, tenth, month_first = (
        text.str.contains(p).any() for p in (r"\.\d$", r"\.10$", r"\d{4}$")
    )
    return bool((month_first or (short and tenth)) and text.str.contains(MONTH_AND_YEAR).all())


@dataclass
class Survey:
    """It records what all the values of a text column have in common."""

    is_label: bool
    is_step: bool = False
    _decomposed: bool = False
    _padded: bool = False
    _marked: bool = False
    _fractions: bool = False
    _placeholders: bool = False
    _distinct: int = 0
    """This is the most distinct values that one batch has, apart from gaps."""
    _boolean: bool = True
    _integer: bool = True
    _decimal: bool = True
    _spellings: pl.Series = field(default_factory=lambda: pl.Series(dtype=pl.String))

    def add(self, text: pl.Series) -> None:
        written = text.unique().drop_nulls()
        if len(written) and written.cast(pl.Int64, strict=False).cast(pl.String).equals(written):
            # The usual case, and by far the quickest to tell: plain integers.
            self._distinct, self._boolean = max(self._distinct, len(written)), False
            return
        values = written.str.strip_chars()
        self._padded |= not values.equals(written) or (values == "").any()
        self._decomposed |= self.is_label and not values.str.normalize("NFC").equals(values)
        present = values.filter(~values.is_in(["", *MISSING, *PLACEHOLDERS]))
        self._marked |= len(present) < len(values)
        self._placeholders |= values.is_in(PLACEHOLDERS).any()
        self._distinct = max(self._distinct, len(present))
        self._boolean = self._boolean and present.str.to_lowercase().is_in(list(_TRUTH)).all()
        if not self._decimal:
            return
        whole = present.str.replace(_ZERO_FRACTION, "")
        self._fractions |= not whole.equals(present)
        integers = whole.filter(whole.str.contains(_INTEGER))
        self._integer &= len(integers) == len(whole)
        too_long = integers.cast(pl.Int64, strict=False).has_nulls()
        self._integer &= not too_long
        # Identifiers too long for an integer would merge as floats.
        self._decimal = not too_long and present.str.contains(_DECIMAL).all()
        if (self.is_label or self.is_step) and len(self._spellings) < _MAX_SPELLINGS:
            self._spellings = pl.concat([self._spellings, whole]).unique()

    def typed(self, name: str) -> pl.Expr:
        """Gives the column as booleans, integers, floats or trimmed text."""
        text = pl.col(name)
        if self._padded:
            text = text.str.strip_chars().replace("", None)
        if self._decomposed:
            text = text.str.normalize("NFC")
        known = text.replace(MISSING + PLACEHOLDERS, None) if self._marked else text
        if self._distinct <= _FEW_NUMBERS * self._placeholders:
            return text
        if self._boolean:
            return known.str.to_lowercase() == "true"
        if self._decimal and self._integer:
            whole = known.str.replace(_ZERO_FRACTION, "") if self._fractions else known
            return whole.cast(pl.Int64)
        if not self._decimal or (self.is_step and are_months(self._spellings)):
            return text
        merges = self._spellings.cast(pl.Float64).n_unique() < len(self._spellings)
        return text if self.is_label and merges else known.cast(pl.Float64)


def typed_values(text: pl.Series) -> pl.Series:
    """Finds the type of labels that are all at hand, such as partitions' names, and casts them."""
    survey = Survey(is_label=True)
    survey.add(text)
    return text.to_frame().select(survey.typed(text.name)).to_series()
