"""Bytes to text."""

import codecs
from collections.abc import Iterator

from fdvf_fast import _native
from fdvf_fast.errors import InputError
from fdvf_fast.sources.formats.packing import chunks
from fdvf_fast.sources.paths import File

# By these names the web, and so the detector, means Windows' wider code pages.
_WINDOWS = {
    "Big5": "cp950",
    "EUC-KR": "cp949",
    "GBK": "gb18030",
    "Shift_JIS": "cp932",
    "windows-874": "cp874",
}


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
