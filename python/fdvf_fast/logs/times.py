"""Steps that are dates and times, written as text."""

import re
from dataclasses import dataclass

import polars as pl

from fdvf_fast.errors import InputError
from fdvf_fast.sources.columns import Column
from fdvf_fast.sources.faults import explained
from fdvf_fast.sources.source import Frame, batches
from fdvf_fast.sources.text import parse_numbers

_ISO = r"^\d{4}-\d\d-\d\d([ T]\d\d:\d\d(:\d\d(\.\d+)?)?(Z|[+-]\d\d:?\d\d)?)?$"
_CLOCK = (
    r"(?i)(?:^|[\s,]+|T)(?P<hour>[0-9]{1,3})"
    r"(?::(?P<minute>[0-5][0-9])(?::(?P<second>[0-6][0-9](?:[.,][0-9]+)?))?"
    r"(?:\s*(?P<half>[ap])\.?m\.?)?|\s*(?P<bare_half>[ap])\.?m\.?)"
    r"\s*(?:Z|UTC|GMT|(?P<sign>[+-])(?P<zone>[0-9]{2})(?::?(?P<zone_minute>[0-9]{2}))?)?$"
)
_WEEKDAY = r"(?i)^(mon|tue|wed|thu|fri|sat|sun)[a-z]*[,. ]*"
_MONTH_POINT_YEAR = r"(0[1-9]|1[0-2])\.(19|20)\d\d"
_SHAPES = {
    "%Y": r"\d{4}",
    "%y": r"\d\d",
    "%m": r"\d\d?",
    "%d": r"\d\d?",
    "%j": r"\d\d?",
    "%B": r"[A-Za-z]{3,}",
    " ": " ",
}
# Only the order matters, so a quarter may stand for a month, and a week for a day of the year.
_FORMATS = (
    *("", "%Y %m %d", "%d %m %Y", "%m %d %Y", "%d %m %y", "%m %d %y", "%y %m %d"),
    *("%d %B %Y", "%B %d %Y", "%Y %B %d", "%d %B %y", "%B %d %y"),
    *("%Y %m", "%m %Y", "%B %Y", "%Y %B", "%B %y", "%B %d", "%Y Q%m", "Q%m %Y", "%Y W%j"),
)


@dataclass(frozen=True)
class DateFormat:
    fields: str
    """With one space in place of any separator. Empty for a time of day alone."""

    def dates(self, words: pl.Series) -> pl.Series:
        """Null where they are not in this format."""
        shape = re.sub(r"%.| ", lambda field: _SHAPES[field[0]], self.fields)
        words = words.set(~words.str.contains(f"^{shape}$").fill_null(False), None)
        fields = self.fields
        for field, value, given in (("%Y", 2000, "Yy"), ("%m", 1, "mBj"), ("%d", 1, "dj")):
            if not re.search(f"%[{given}]", self.fields):
                words, fields = words + f" {value}", f"{fields} {field}"
        return words.str.to_date(fields, strict=False)

    def times(self, text: pl.Series) -> pl.Series:
        """In UTC; null where the text is no time."""
        if text.head(1).str.contains(_ISO).all():
            try:
                times = text.str.to_datetime(time_unit="ns", time_zone="UTC", strict=False)
            except pl.exceptions.ComputeError:
                times = text.clear(len(text))
            if not times.has_nulls():
                return times
        return self.times_by_parts(text)

    def times_by_parts(self, text: pl.Series) -> pl.Series:
        written = _date_part(text)
        distinct = written.unique()
        dates = written.replace_strict(distinct, self.dates(_words(distinct)))

        def part(name: str) -> pl.Expr:
            return pl.col(name).str.replace(",", ".").cast(pl.Float64).fill_null(0)

        half = pl.coalesce("half", "bare_half").str.to_lowercase()
        hour = (
            pl.when(half.is_null())
            .then(part("hour"))
            .when(part("hour") <= 12)
            .then(part("hour") % 12 + 12 * (half == "p"))
        )
        west = pl.when(pl.col("sign") == "-").then(1).otherwise(-1)
        minutes = 60 * (hour + west * part("zone")) + part("minute") + west * part("zone_minute")
        clock = ((60 * minutes + part("second")) * 1e9).round().cast(pl.Int64)
        midnight = pl.lit(dates).cast(pl.Datetime("ns", "UTC"), strict=False)
        parts = text.str.extract_groups(_CLOCK).struct.unnest()
        return parts.select(midnight + clock.cast(pl.Duration("ns"))).to_series()


def _date_part(text: pl.Series) -> pl.Series:
    return text.str.replace(_CLOCK, "")


def _words(dates: pl.Series) -> pl.Series:
    dates = dates.str.replace(_WEEKDAY, "").str.replace(r"(\d)([QW])", "$1 $2")
    return dates.str.replace_all(r"[-/.,\s]+", " ").str.strip_chars()


def find_date_format(frame: Frame, step: Column) -> DateFormat | None:
    """The one that fits the whole column; None if the steps are not dates.

    Where several fit, any will do if they put the dates in the same order.
    """
    text = frame.lazy().select(step.expression.cast(pl.String).str.strip_chars()).drop_nulls()
    with explained("read the log"):
        first = text.head(1).collect().to_series()
    if first.is_empty() or (
        parse_numbers(first).count() and not re.fullmatch(_MONTH_POINT_YEAR, first[0])
    ):
        return None
    # A short year comes first only between dashes.
    known = (fields for fields in _FORMATS if fields != "%y %m %d" or "-" in _date_part(first)[0])
    formats = [form for form in map(DateFormat, known) if form.times_by_parts(first).count()]
    if len(formats) < 2:
        return formats[0] if formats else None
    written = pl.concat(_date_part(batch.to_series()).unique() for batch in batches(text)).unique()
    dates = {form: form.dates(_words(written)) for form in formats}
    # If none fits, the best one leaves the odd cell to be refused with its episode.
    fewest = min(found.null_count() for found in dates.values())
    best, *others = (form for form in formats if dates[form].null_count() == fewest)
    for other in others if not fewest else ():
        if not dates[best].rank("dense").equals(dates[other].rank("dense")):
            one, another = (
                f'step=pl.col({step.name!r}).str.to_datetime("{_spelled(form, first[0])}")'
                for form in (best, other)
            )
            raise InputError(
                f"The step, {step.title}, has dates like {first[0]!r}, which can be read in two "
                f"ways that order the rows differently. Pass {one} or {another}."
            )
    return best


def _spelled(form: DateFormat, example: str) -> str:
    """The format as polars takes it, with the example's own separators and time of day."""
    clock = re.search(_CLOCK, example)
    cut = clock.start() if clock else len(example)
    fields = iter(form.fields.split())
    date = re.sub(r"\d+|[A-Za-z]+", lambda word: next(fields, word[0]), example[:cut])
    rest = re.sub(r"[+-]\d\d:?\d\d$", "%z", re.sub(r"(?i)[ap]m", "%p", example[cut:]))
    parts = iter(["%I" if "%p" in rest else "%H", "%M", "%S"])
    return date + re.sub(r"\d+", lambda _: next(parts, ""), re.sub(r"\.\d+", "%.f", rest))
