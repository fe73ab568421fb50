"""This module writes numbers, labels and the log's words as people should see them."""

import math
import re
import unicodedata
from dataclasses import dataclass

from fdvf_fast.stored import Stored

SMALLEST_PLAIN, LARGEST_PLAIN = 1e-7, 1e10
# A field such as {steps} and a keyword such as step= are not prose.
_GENERAL_WORD = re.compile(r"(?<![{\w])(an? )?([Ee]pisode|[Ss]tep)(s?)\b(?!=)")
_NUMBERING = {"id", "key", "uuid", "no", "nr", "num", "number", "idx", "index", "name", "code"}
_NOT_COUNTABLE = {"time", "timestamp", "date", "datetime", "clock", "created", "seq", "sequence"}


@dataclass(frozen=True)
class Terms(Stored):
    """These are the log's own words for an episode, a step and a segment."""

    episode: str = "episode"
    step: str = "step"
    segment: str = "segment"

    def __call__(self, prose: str) -> str:
        """Puts the log's words into a sentence, which must not hold a user's labels yet."""

        def replaced(match: re.Match[str]) -> str:
            article, word, plural = match.groups("")
            noun = self.step if word.lower() == "step" else self.episode
            if plural:
                noun = re.sub("(?<=[^aeiou])y$", "ie", re.sub("(s|x|ch|sh)$", r"\1e", noun)) + "s"
            if article:
                article = "an " if re.match("[aeio]|hour", noun) else "a "
            return article + (noun.capitalize() if word.istitle() else noun)

        return _GENERAL_WORD.sub(replaced, prose)


GENERAL_TERMS = Terms()


def noun_in(column: str) -> str | None:
    """Finds "customer" in `customer_id` or `CustomerID`. A name such as `t` or `date` has none."""
    words = re.split(r"[ _.-]+|(?<=[a-z])(?=[A-Z])", column)
    noun = " ".join(word.lower() for word in words if word.lower() not in _NUMBERING)
    noun = re.sub("id$|(?<=[^sui])(?<!ie)s$", "", noun)
    return noun if re.fullmatch("[a-z]{3,16}", noun) and noun not in _NOT_COUNTABLE else None


def number(value: float, stderr: float = math.nan, *, signed: bool = False) -> str:
    """Rounds a value at the second digit of its standard error, so that no digit is mere noise."""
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
    """Counts the columns that a text takes up in a terminal."""
    visible = (char for char in text if not unicodedata.combining(char))
    return sum(1 + (unicodedata.east_asian_width(char) in "WF") for char in visible)


def shortened(text: str, columns: int) -> str:
    """Cuts a label in the middle, since similar labels tend to differ at their ends."""
    text = printable(text)
    if width(text) <= columns:
        return text
    kept = (columns - 1) // 2
    while width(cut := f"{text[:kept]}…{text[-kept:]}") > columns:
        kept -= 1
    return cut
