"""Steps that are dates and times, written as text."""

import re
from typing import TypeAlias

import polars as pl

from fdvf_fast import _native
from fdvf_fast.errors import InputError
from fdvf_fast.sources.columns import Column
from fdvf_fast.sources.faults import explained
from fdvf_fast.sources.source import Frame, batches
from fdvf_fast.sources.text import MONTH_AND_YEAR, are_months, parse_numbers

DateFormat: TypeAlias = str
"""A format lists a date's fields, with spaces between. It is empty for a time of day alone."""

_RECENT_YEAR, _RIVAL_YEARS = 2024, 8
_DAY = {"ms": 864e5, "us": 864e8, "ns": 864e11}
_FORMATS = (
    *("", "%Y %m %d", "%d %m %Y", "%m %d %Y", "%d %m %y", "%m %d %y", "%y %m %d"),
    *("%d %B %Y", "%B %d %Y", "%Y %B %d", "%d %B %y", "%B %d %y"),
    *("%Y %m", "%m %Y", "%B %Y", "%Y %B", "%B %d", "%B %y", "%d %B", "%B"),
    *("%Y Q%m", "Q%m %Y", "%Y W%j"),
)


def parse_times(text: pl.Series, form: DateFormat) -> pl.Series:
    """Parses text as times in UTC, with null where it does not fit the format."""
    return pl.Series(text.name, _native.text.parse_times(text, form).view("datetime64[ns]"))


def period_of(steps: pl.Series) -> float | None:
    """Gives a day for times without a date, or a year for yearless dates, in the steps' unit."""
    if steps.dtype == pl.Time:
        return _DAY["ns"]
    if not isinstance(steps.dtype, pl.Date | pl.Datetime):
        return None
    first, last = steps.gather([steps.arg_min() or 0, steps.arg_max() or 0]).dt.date()
    day = _DAY[steps.dtype.time_unit] if isinstance(steps.dtype, pl.Datetime) else 1
    return day * (1 if first == last else 366) if last.year <= 1900 else None


def find_date_format(frame: Frame, step: Column) -> DateFormat | None:
    """Finds the format that fits the whole step column, or None if the steps are not dates.

    Where several fit, any will do if they put the dates in the same order.
    """
    text = frame.lazy().select(step.expression.cast(pl.String).str.strip_chars()).drop_nulls()
    with explained("read the log"):
        first = text.head(1).collect().to_series()
    if first.is_empty():
        return None
    example, is_number = first[0], bool(parse_numbers(first).count())
    if is_number and not re.match(MONTH_AND_YEAR, example):
        return None
    formats = [form for form in _FORMATS if parse_times(first, form).count()]
    if len(formats) < 2 and not is_number:
        return formats[0] if formats else None
    found = (_native.text.written_dates(batch.to_series()) for batch in batches(text))
    written = pl.Series(list(set().union(*found)))
    if is_number and not are_months(written):
        return None
    dates = {form: parse_times(written, form) for form in formats}
    fitting = {form: found for form, found in dates.items() if not found.has_nulls()}
    if not fitting:
        # The best one leaves the odd cell to be refused with its episode.
        return min(formats, key=lambda form: dates[form].null_count())
    best, *others = fitting
    # Read with its day as the year, a date is often decades old: that is no rival.
    starts = {form: found.dt.year().sort()[0] for form, found in fitting.items()}
    yearless = starts[best] == _native.text.NO_YEAR
    earliest = (_RECENT_YEAR if yearless else starts[best]) - _RIVAL_YEARS
    rivals = [form for form in others if starts[form] >= earliest]
    for rival in rivals:
        if not dates[best].rank("dense").equals(dates[rival].rank("dense")):
            parse = f"step={step.code}.str.to_datetime"
            one, another = (f'{parse}("{_spelled(form, example)}")' for form in (best, rival))
            raise InputError(
                f"The step, {step.title}, has dates like {example!r}, which can be read in two "
                f"ways that order the rows differently. Pass {one} or {another}."
            )
    # Jan-24 is how Excel writes a month.
    return rivals[0] if rivals and yearless and "-" in example else best


def _spelled(form: DateFormat, example: str) -> str:
    """Writes the format as polars takes it, with the example's separators and time of day."""
    cut = len(_native.text.written_dates(pl.Series([example]))[0])
    fields = iter(form.split())
    date = re.sub(r"\d+|[A-Za-z]+", lambda word: next(fields, word[0]), example[:cut])
    rest = re.sub(r"[+-]\d\d:?\d\d$", "%z", re.sub(r"(?i)[ap]m", "%p", example[cut:]))
    parts = iter(["%I" if "%p" in rest else "%H", "%M", "%S"])
    return date + re.sub(r"\d+", lambda _: next(parts, ""), re.sub(r"\.\d+", "%.f", rest))
