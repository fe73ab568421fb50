"""Telling that a file's code page was guessed wrong, by texts that the user expects in it."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress

import polars as pl

from fdvf_fast.errors import InputError
from fdvf_fast.sources.formats.decoding import Text
from fdvf_fast.sources.formats.table import FileTable

_PAGES = (
    *("utf-8", "cp1252", "cp1250", "cp1251", "cp1253", "cp1254", "cp1255", "cp1256", "cp1257"),
    *("cp874", "cp932", "cp949", "cp950", "gb18030", "euc_jp", "iso8859_2", "iso8859_15"),
    *("koi8_r", "mac_roman", "cp850", "cp852", "cp866"),
)


def texts_in(*given: object) -> Iterator[str]:
    """Yields the texts in expressions, in frames, and in this package's objects that hold them."""
    left = list(given)
    while left:
        match item := left.pop():
            case str():
                yield item
            case pl.Expr():
                left += [pl.select(item)] if item.meta.is_literal() else item.meta.pop()
            case pl.Series() if not item.dtype.is_numeric():
                left += item.unique().to_list()
            case Mapping():
                left += item.items()
            case list() | tuple() | pl.DataFrame():
                left.extend(item)
            case _ if type(item).__module__.startswith("fdvf_fast."):
                left += vars(item).values()


def refuse_misread(tables: Sequence[FileTable], texts: set[str]) -> None:
    """Refuses a guessed code page if one of the texts is absent, but shows under another page."""
    labels = sorted(text for text in texts if not text.isascii())
    for table in tables if labels else ():
        misread: dict[str, tuple[str, str]] = {}
        for label, page in ((label, page) for label in labels for page in _PAGES):
            with suppress(UnicodeError):
                misread.setdefault(label.encode(page).decode(str(table.guess)), (label, page))
        found: set[str] = set()
        for piece in Text(table.file, table.guess):
            text = pl.Series([piece.decode()])
            found.update(text.str.extract_many([*labels, *misread], overlapping=True)[0].unique())
        for written, (label, page) in misread.items():
            if written in found and label not in found:
                raise InputError(
                    f"{table.file} has {written!r} and no {label!r}, so its encoding is not "
                    f'{table.guess}, as was guessed. Set read_options={{"encoding": "{page}"}}.'
                )
