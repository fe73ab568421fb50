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
    return _WINDOWS.get(name, name)


class Text:
    """A file as pieces of UTF-8. Its first piece that is not ASCII decides the encoding."""

    def __init__(self, file: File, encoding: str | None) -> None:
        self._file, self._encoding, self._errors = file, encoding, "strict"
        if encoding == "utf8-lossy":
            self._encoding, self._errors = "utf-8", "replace"
        self.recoded = False
        """Whether the pieces so far differ from the file's bytes by more than a byte-order mark."""
        self.marked = False
        try:
            "".encode(self._encoding or "ascii")
        except LookupError as error:
            raise InputError(f"The reader refuses the encoding: {error}.") from error

    def __iter__(self) -> Iterator[bytes]:
        try:
            for index, piece in enumerate(self._pieces(self._errors)):
                if index == 0 and piece.startswith(codecs.BOM_UTF8):
                    piece, self.marked = piece.removeprefix(codecs.BOM_UTF8), True
                yield piece
        except UnicodeError as error:
            raise InputError(
                f"Line {self._damaged_line()} of {self._file} is not {self._encoding} text. Mend "
                "that line or, if the whole file is written otherwise, name its encoding, as in "
                'read_options={"encoding": "cp1252"}.'
            ) from error

    def _pieces(self, errors: str) -> Iterator[bytes]:
        decoder = None
        for chunk in chunks(self._file):
            if self._encoding is None and not chunk.isascii():
                self._encoding = guess_encoding(chunk)
            if self._encoding is None:
                yield chunk
                continue
            decoder = decoder or codecs.getincrementaldecoder(self._encoding)(errors)
            text = decoder.decode(chunk)
            same = errors == "strict" and codecs.lookup(self._encoding).name == "utf-8"
            self.recoded |= not same
            yield chunk if same else text.encode()
        if decoder is not None:
            yield decoder.decode(b"", final=True).encode()

    def _damaged_line(self) -> int:
        line = 1
        try:
            for piece in self._pieces("replace"):
                before, mark, _ = piece.partition("\ufffd".encode())
                line += before.count(b"\n")
                if mark:
                    break
        except UnicodeError:
            # Python's UTF-16 needs a byte-order mark, whatever it is told to do with errors.
            pass
        return line
