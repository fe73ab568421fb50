"""Numbers and labels as they are shown to people."""

import math
import unicodedata

SMALLEST_PLAIN, LARGEST_PLAIN = 1e-7, 1e10


def number(value: float, stderr: float = math.nan, *, signed: bool = False) -> str:
    """Rounded at the second digit of its standard error, so that no digit shown is mere noise."""
    sign = "+" * (signed and (value != 0 or stderr > 0))
    if math.isnan(value):
        return "n/a"
    if math.isinf(value) or not (math.isfinite(stderr) and stderr > 1e-12 * abs(value)):
        return f"{value:{sign}z,.6g}"
    place = math.floor(math.log10(stderr)) - 1
    if stderr >= SMALLEST_PLAIN and max(abs(value), stderr) < LARGEST_PLAIN:
        return f"{value:{sign}z,.{max(-place, 0)}f}"
    digits = math.floor(math.log10(abs(value) or stderr)) - place
    return f"{value:{sign}z.{max(digits, 1)}e}"


def span(interval: tuple[float, float], stderr: float, *, signed: bool = False) -> str:
    if any(map(math.isnan, interval)):
        return "n/a"
    return " to ".join(number(end, stderr, signed=signed) for end in interval)


def percent(share: float) -> str:
    return f"{100 * share:.7g}%"


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'s' * (count != 1)}"


def printable(text: str) -> str:
    """Spells out characters that would steer a terminal, or reorder the text around them."""
    return "".join(ascii(char)[1:-1] if _steers(char) else char for char in text)


def _steers(char: str) -> bool:
    reorders = "\u202a" <= char <= "\u202e" or "\u2066" <= char <= "\u2069"
    return reorders or unicodedata.category(char) in ("Cc", "Cs", "Zl", "Zp")


def width(text: str) -> int:
    """The columns that a terminal gives it."""
    visible = (char for char in text if not unicodedata.combining(char))
    return sum(1 + (unicodedata.east_asian_width(char) in "WF") for char in visible)


def shortened(text: str, columns: int) -> str:
    """Cut in the middle, since similar labels tend to differ at their ends."""
    text = printable(text)
    if width(text) <= columns:
        return text
    kept = (columns - 1) // 2
    while width(cut := f"{text[:kept]}…{text[-kept:]}") > columns:
        kept -= 1
    return cut
