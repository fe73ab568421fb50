"""Bytes become text in a guessed code page, which the texts that the user expects may disprove."""

import codecs
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress

import polars as pl

from fdvf_fast import _native
from fdvf_fast.errors import InputError
from fdvf_fast.sources.formats.packing import chunks
from fdvf_fast.sources.formats.table import FileTable
from fdvf_fast.sources.paths import File

# By these names the web, and so the detector, means Windows' wider code pages.
_WINDOWS = {
    "Big5": "cp950",
    "EUC-KR": "cp949",
    "GBK": "gb18030",
    "Shift_JIS": "cp932",
    "windows-874": "cp874",
}
_PAGES = (
    *("utf-8", "cp1252", "cp1250", "cp1251", "cp1253", "cp1254", "cp1255", "cp1256", "cp1257"),
    *("cp874", "cp932", "cp949", "cp950", "gb18030", "euc_jp", "iso8859_2", "iso8859_15"),
    *("koi8_r", "mac_roman", "cp850", "cp852", "cp866"),
)


def guess_encoding(lines: bytes) -> str:
    name = _native.text.guess_encoding(lines)
    return codecs.lookup(_WINDOWS.get(name, name)).name


class Text:
    """It yields a file as pieces of UTF-8. The first that is not ASCII decides the encoding."""

    def __init__(self, file: File, encoding: str | None) -> None:
        self._file, self._encoding, self._errors = file, encoding, "strict"
        if encoding == "utf8-lossy":
            self._encoding, self._errors = "utf-8", "replace"
        self.recoded = False
        """It is true if the pieces so far differ from the file by more than a byte-order mark."""
        self.marked = False
        self.guess: str | None = None
        """This is the code page that the detector guessed, or None if the file is Unicode."""
        try:
            "".encode(self._encoding or "ascii")
        except LookupError as error:
            raise InputError(f"The reader refuses the encoding: {error}.") from error

    def __iter__(self) -> Iterator[bytes]:
        line, decoder = 1, None
        try:
            for index, piece in enumerate(chunks(self._file)):
                if self._encoding is None and not piece.isascii():
                    self._encoding = guess_encoding(piece)
                    self.guess = None if self._encoding.startswith("utf") else self._encoding
                if self._encoding is not None:
                    decoder = decoder or codecs.getincrementaldecoder(self._encoding)(self._errors)
                    text = decoder.decode(piece)
                    if self._errors != "strict" or codecs.lookup(self._encoding).name != "utf-8":
                        piece, self.recoded = text.encode(), True
                if index == 0 and piece.startswith(codecs.BOM_UTF8):
                    piece, self.marked = piece.removeprefix(codecs.BOM_UTF8), True
                yield piece
                line += piece.count(b"\n")
            if decoder is not None:
                yield decoder.decode(b"", final=True).encode()
        except UnicodeError as error:
            if isinstance(error, UnicodeDecodeError):
                line += error.object.count(b"\n", 0, error.start)
            raise InputError(
                f"Line {line} of {self._file} is not {self._encoding} text. Mend that line or, if "
                "the whole file is written otherwise, name its encoding, as in "
                'read_options={"encoding": "cp1252"}.'
            ) from error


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
