"""Numbers as spreadsheets show them, such as 0,5 or 25% or ($1,234.50), spelled plainly.

Only a cell like 1,234 can be read in two ways. The other cells of its column decide it, or else
those of the other columns of numbers.
"""

from collections.abc import Sequence
from dataclasses import dataclass, field

import polars as pl

from fdvf_fast.errors import InputError
from fdvf_fast.sources.faults import listed
from fdvf_fast.sources.formats.table import Spelling
from fdvf_fast.sources.source import Uses, batches
from fdvf_fast.sources.text import MISSING, PLACEHOLDERS

_OTHER = {".": ",", ",": "."}
_SPACES = "'’ \u00a0\u202f"
_CURRENCY = r"(?:[A-Z]{0,2}\p{Sc}|kr\.?|zł|Kč|Ft|CHF|EUR|GBP|USD)"
_DIGITS = rf"[.,]?[0-9](?:[0-9.,{_SPACES}]*[0-9])?[.,]?(?:[eE][+-]?[0-9]+)?"
_SIGNED = rf"(?:{_CURRENCY}\s*)?[-+−]?\s*(?:{_CURRENCY}\s*)?{_DIGITS}\s*(?:%|{_CURRENCY})?"
_UNSIGNED = rf"(?:{_CURRENCY}\s*)?{_DIGITS}\s*(?:%|{_CURRENCY})?"
_AMOUNT = rf"^(?:{_SIGNED}|(?:{_CURRENCY}\s*)?\({_UNSIGNED}\)|{_UNSIGNED}-)$"
_NEGATIVE = r"^[^0-9]*[-−(]|-$"
_ACCOUNTING_ZERO = rf"^(?:{_CURRENCY}\s*-|-\s*{_CURRENCY})$"
_BARE = r"^[-+]?[0-9]+(?:[.,][0-9]+)?(?:[eE][+-]?[0-9]+)?$"
_FIRST_ROWS = 1000


def _written_with(mark: str) -> str:
    """Gives a pattern for numbers whose decimal mark, if they have one, is `mark`."""
    gap = f"[{_OTHER[mark]}{_SPACES}]"
    # India groups by twos, above the thousands.
    whole = rf"[0-9]*|[1-9][0-9]{{0,2}}(?:{gap}[0-9]{{3}})+|[1-9][0-9]?(?:,[0-9][0-9])+,[0-9]{{3}}"
    return rf"^[-+]?(?:{whole})(?:[{mark}][0-9]*)?(?:[eE][+-]?[0-9]+)?$"


@dataclass
class _Cells:
    """It records what the cells of one column show of how they write numbers."""

    name: str
    is_number: bool
    """If this is false, the column is converted only if all of it is numbers without units."""
    marks: set[str] = field(default_factory=set)
    """These are the decimal marks of the cells that have only one reading."""
    grouped: bool = False
    """It is true if a cell with only one reading separates its thousands."""
    two_ways: dict[str, str] = field(default_factory=dict)
    """It maps each mark to a cell that can be read in two ways, such as 1,234."""
    currencies: set[str] = field(default_factory=set)
    bare: bool = True
    spaced: bool = False
    foreign: bool = False

    def add(self, text: pl.Series) -> None:
        cells = digits = text.drop_nulls()
        if not cells.str.contains(_BARE).all():
            self.bare = False
            cells = cells.str.strip_chars()
            cells = digits = cells.filter(~cells.is_in(["", *MISSING, *PLACEHOLDERS]))
            self.spaced |= cells.str.contains(f"[0-9][{_SPACES}][0-9]").any()
            if self.is_number:
                cells = cells.filter(cells.str.contains(_AMOUNT))
                self.currencies.update(cells.str.extract(f"({_CURRENCY})").drop_nulls().unique())
                digits = cells.str.extract(f"({_DIGITS})")
        fits = {mark: digits.str.contains(_written_with(mark)) for mark in _OTHER}
        self.foreign |= not (fits["."] | fits[","]).all()
        for mark, other in _OTHER.items():
            has_mark = digits.str.contains(mark, literal=True)
            if (fits[mark] & ~fits[other]).any():
                self.marks.add(mark)
            self.grouped |= (has_mark & fits[other] & ~fits[mark]).any()
            if (two_ways := has_mark & fits[mark] & fits[other]).any():
                self.two_ways.setdefault(mark, cells.filter(two_ways)[0])

    def converted(self, mark: str) -> pl.Expr:
        """Respells the numbers. Other cells stay, to be refused where their row is known."""
        text = pl.col(self.name)
        if self.bare and _OTHER[mark] not in self.two_ways:
            return text.str.replace(",", ".", literal=True) if "," in {mark, *self.marks} else text
        text = text.str.strip_chars()
        digits = text.str.extract(f"({_DIGITS})")
        plain = pl.coalesce(
            pl.when(digits.str.contains(_written_with(reading))).then(
                digits.str.replace_all(f"[{_OTHER[reading]}{_SPACES}]", "").str.replace(",", ".")
            )
            for reading in (mark, _OTHER[mark])
        )
        # An exponent divides exactly, where 0.01 times the number would not.
        exponent = pl.when(text.str.contains("%")).then(pl.lit("e-2")).otherwise(pl.lit(""))
        sign = pl.when(text.str.contains(_NEGATIVE)).then(pl.lit("-")).otherwise(pl.lit(""))
        amount = pl.when(text.str.contains(_AMOUNT)).then(sign + plain + exponent)
        zero = pl.when(text.str.contains(_ACCOUNTING_ZERO)).then(pl.lit("0"))
        return pl.coalesce(amount, zero, text).alias(self.name)


def with_plain_numbers(
    scans: Sequence[pl.LazyFrame],
    spellings: Sequence[Spelling],
    names: Sequence[str],
    uses: Uses,
    owner: str,
) -> list[pl.LazyFrame]:
    """Respells the numbers in each scan. Files with one separator are taken to write alike."""
    conversions = {}
    for separator in {spelling.separator for spelling in spellings}:
        alike = [index for index, each in enumerate(spellings) if each.separator == separator]
        plain = frozenset.intersection(*(spellings[index].plain for index in alike))
        spelling = Spelling(separator, plain, spellings[0].decimal_comma)
        frame = pl.concat([scans[index] for index in alike], how="vertical_relaxed")
        conversions[separator] = _conversions(frame, spelling, names, uses, owner)
    pairs = zip(scans, spellings, strict=True)
    return [scan.with_columns(conversions[spelling.separator]) for scan, spelling in pairs]


def _conversions(
    frame: pl.LazyFrame, spelling: Spelling, names: Sequence[str], uses: Uses, owner: str
) -> list[pl.Expr]:
    columns = _surveyed(frame, spelling, names, uses)
    given = {None: None, True: ",", False: "."}[spelling.decimal_comma]
    shown = {mark for column in columns if column.is_number for mark in column.marks}
    if not shown and spelling.separator != ",":
        shown = {mark for column in columns if not column.foreign for mark in column.marks}
    usual = given or _only(shown)
    conversions = []
    for column in columns:
        mark = given or _only(column.marks) or usual
        if column.is_number:
            _refuse_doubts(column, mark, spelling, owner)
            conversions.append(column.converted(mark or "."))
        elif not column.foreign and len(column.marks) < 2:
            if mark is None and column.name not in uses.identifiers:
                _refuse_doubts(column, mark, spelling, owner)
            # Without other evidence, 1,5 may be a list, but 1,234.5 is a number.
            is_amount = column.grouped or column.spaced
            unplain = usual == "," or (usual and "," in column.two_ways)
            if is_amount or (unplain and column.marks <= {usual}):
                conversions.append(column.converted(mark or "."))
    return conversions


def _surveyed(
    frame: pl.LazyFrame, spelling: Spelling, names: Sequence[str], uses: Uses
) -> list[_Cells]:
    """Surveys the columns that may hold numbers, unless all of them are spelled plainly."""
    schema = frame.collect_schema()
    text = [name for name in names if schema[name] == pl.String]
    # Semicolons suggest decimal commas, with which the plain 1.234 has a second reading.
    plain = () if spelling.separator == ";" or spelling.decimal_comma else spelling.plain
    if all(name in plain for name in text):
        return []
    first_rows = frame.select(text).head(_FIRST_ROWS).collect()
    columns = [_Cells(name, name in uses.numbers) for name in text]
    for column in columns:
        column.add(first_rows[column.name])
    columns = [column for column in columns if column.is_number or not column.foreign]
    if all(column.name in plain for column in columns):
        return []
    for batch in batches(frame.select(column.name for column in columns)):
        for column in columns:
            column.add(batch[column.name].unique(maintain_order=True))
    return columns


def _only(marks: set[str]) -> str | None:
    return min(marks) if len(marks) == 1 else None


def _refuse_doubts(column: _Cells, mark: str | None, spelling: Spelling, owner: str) -> None:
    if len(column.currencies) > 1:
        raise InputError(
            f"{owner} has amounts in {listed(sorted(column.currencies))} in column "
            f"{column.name!r}. Convert them to one currency."
        )
    for sign, cell in column.two_ways.items():
        fault = f"{owner} has {cell!r} in column {column.name!r}, where the {sign!r} may"
        if mark is None and (sign == "," or spelling.separator == ";" or column.marks):
            raise InputError(
                f"{fault} mark decimals or thousands. If decimals are written as in 0,5, set "
                'read_options={"decimal_comma": True}; if as in 0.5, set '
                'read_options={"decimal_comma": False}.'
            )
        if mark not in (None, sign) and column.marks and not column.grouped:
            raise InputError(
                f"{fault} mark thousands, though no other cell does, or be a slip for {mark!r}. "
                "Write the column without separators of thousands, and with one decimal mark."
            )
