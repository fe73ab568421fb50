from pathlib import Path
from typing import Literal, final

import polars as pl

from fdvf_fast.arrays import Integers

MAX_RECORD_BYTES: int
NO_YEAR: int

@final
class Checker:
    def __new__(cls, given: object, copies: bool) -> Checker: ...
    def feed(self, piece: bytes, last: bool) -> bytes: ...
    @property
    def regular(self) -> bool: ...
    @property
    def kinds(self) -> list[Literal["integer", "plain", "text"]]: ...

@final
class Sheet:
    rows: int
    columns: int
    uncalculated: list[int]
    def sources(self, column: int, first_row: int, rows: int) -> Integers: ...

@final
class Survey:
    few_values: bool
    padded: bool
    has_gaps: bool
    has_accents: bool
    has_zero_fractions: bool
    booleans: bool
    integers: bool
    numbers: bool
    def __new__(
        cls, missing: list[str], placeholders: list[str], keeps_spellings: bool
    ) -> Survey: ...
    def add(self, column: pl.Series) -> None: ...
    def spellings(self) -> list[str]: ...

def guess_encoding(lines: bytes) -> str: ...
def parse_times(column: pl.Series, format: str) -> Integers: ...
def survey_workbook(path: Path) -> dict[str, Sheet]: ...
def written_dates(column: pl.Series) -> list[str]: ...
