"""The columns that folders named key=value stand for."""

from collections.abc import Sequence
from urllib.parse import unquote

import polars as pl

from fdvf_fast.sources.headers import literal
from fdvf_fast.sources.paths import File
from fdvf_fast.sources.text import typed_values

_TIME = r"^\d{4}-\d\d-\d\d[ T]\d\d:\d\d:\d\d(\.\d{1,6})?$"


def partition_values(files: Sequence[File]) -> list[dict[str, pl.Series]]:
    """Gives each file's value of each key, in the type that all the key's values have."""
    written = [
        {literal(unquote(key)): unquote(value) for key, sign, value in pairs if key and sign}
        for pairs in ((folder.partition("=") for folder in file.folders) for file in files)
    ]
    keys = dict.fromkeys(key for pairs in written for key in pairs)
    columns = {key: _typed([pairs.get(key) for pairs in written]) for key in keys}
    return [
        {key: columns[key].slice(index, 1) for key in pairs} for index, pairs in enumerate(written)
    ]


def _typed(values: Sequence[str | None]) -> pl.Series:
    text = pl.Series("value", values, pl.String).replace("__HIVE_DEFAULT_PARTITION__", None)
    times = text.str.to_date("%Y-%m-%d", strict=False)
    if text.str.contains(_TIME).all():
        times = text.str.replace("T", " ").str.to_datetime("%Y-%m-%d %H:%M:%S%.f", strict=False)
    return times if times.null_count() == text.null_count() < len(text) else typed_values(text)
