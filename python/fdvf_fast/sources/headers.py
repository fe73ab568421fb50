"""Matching the names that are asked for with the names that a table has."""

import re
from collections.abc import Sequence

from fdvf_fast.errors import InputError
from fdvf_fast.sources.faults import listed

_COPY = re.compile(r"_duplicated_\d+$")
_TITLE = ' If a title stands above a file\'s header, set read_options={"skip_lines": n}.'


def find_column(name: str, header: Sequence[str], owner: str) -> str | None:
    """The column called `name`, or else called so but for case and spaces."""
    matches = [column for column in header if name == column or name == _COPY.sub("", column)]
    matches = matches or [column for column in header if plain(column) == plain(name)]
    if len(matches) > 1:
        raise InputError(
            f"{owner} has more than one column that could be {name!r}: {listed(matches)}. "
            "Rename or remove one."
        )
    return matches[0] if matches else None


def require_column(name: str, header: Sequence[str], owner: str, remedy: str = "") -> str:
    column = find_column(name, header, owner)
    if column is None:
        titles = [column for column in header if _COPY.sub("", column)]
        raise InputError(
            f"{owner} has no column {name!r}; its columns are {listed(header, 30)}. "
            f"{_misread(header) or remedy + _TITLE * (len(titles) <= 3)}".strip()
        )
    return column


def plain(name: str) -> str:
    return "_".join(name.casefold().split())


def _misread(header: Sequence[str]) -> str:
    """The reader option that a garbled header calls for."""
    text = ",".join(header)
    if "\0" in text or "\ufffd" in text:
        return (
            "The file is not UTF-8 text: save it so, or pass the frame from "
            'pl.read_csv(path, encoding="utf-16") with its own encoding.'
        )
    if "\r" in text:
        return 'Its lines end in a carriage return: set read_options={"eol_char": "\\r"}.'
    if text.startswith("sep="):
        return f'Set read_options={{"skip_lines": 1, "separator": "{text[4:5] or ","}"}}.'
    for separator, spelling in ((";", ";"), ("\t", "\\t"), ("|", "|"), (",", ",")):
        if any(column.count(separator) > (separator == ",") for column in header):
            return f'If that is its separator, set read_options={{"separator": "{spelling}"}}.'
    return ""
