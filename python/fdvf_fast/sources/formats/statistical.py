"""The files of Stata, SAS and SPSS, which pyreadstat reads."""

from collections.abc import Mapping
from functools import cache
from typing import Any

import polars as pl

from fdvf_fast.errors import InputError
from fdvf_fast.sources.faults import POLARS_ERRORS, explained
from fdvf_fast.sources.formats.table import FileTable, Request, Role, narrowed, take_options
from fdvf_fast.sources.paths import File
from fdvf_fast.sources.text import parse_numbers

READERS = {".dta": "dta", ".sas7bdat": "sas7bdat", ".xpt": "xport", ".sav": "sav", ".zsav": "sav"}
_XPORT_RECORD_BYTES = 80
_LABELLED = ("action", "label")


def open_statistical(file: File, request: Request) -> FileTable:
    encoding, named = take_options(request.options, file, encoding=str, value_labels=bool)
    try:
        import pyreadstat
    except ImportError as error:
        raise InputError(f"Reading {file} needs an extra: pip install pyreadstat.") from error
    kind = READERS.get(file.name.suffix.lower())
    # That format does not count its rows, so the reader takes a cut for the end.
    if kind is None or (kind == "xport" and file.path.stat().st_size % _XPORT_RECORD_BYTES):
        raise InputError(
            f"The file {file} is compressed or cut short. Unpack it, or copy it again."
        )

    def read(**options: Any) -> Any:
        reader = getattr(pyreadstat, f"read_{kind}")
        with explained(f"read {file}", (Exception, *POLARS_ERRORS)):
            return reader(file.path, encoding=encoding, output_format="polars", **options)

    facts = read(metadataonly=True)[1]
    labels = {} if named is False else facts.variable_value_labels
    # The reader knows only some of the ways in which Stata shows a day.
    days = [form for form in facts.original_variable_types.values() if str(form).startswith("%td")]
    stored = cache(lambda *names: read(usecols=list(names), extra_date_formats=days)[0])

    def load(roles: Mapping[str, Role]) -> pl.DataFrame:
        for name, role in roles.items():
            if role == "action" and named is None and labels.get(name):
                _refuse_crossed(name, labels[name], file)
        used = {name: labels.get(name, {}) for name, role in roles.items() if role in _LABELLED}
        types, columns = facts.readstat_variable_types, stored(*roles or facts.column_names[:1])
        return pl.DataFrame(_typed(c, types[c.name], used.get(c.name, {})) for c in columns)

    empty = pl.DataFrame(schema=facts.column_names)
    return FileTable(file, empty.schema, empty, labelled=tuple(labels), load=load)


def _refuse_crossed(name: str, labels: Mapping[Any, str], file: File) -> None:
    """Refuses codes such as 1 for No and 2 for Yes, since a policy's 1 also stands for Yes."""
    numbers = parse_numbers(pl.Series(list(labels.values())))
    for (code, label), number in zip(labels.items(), numbers, strict=True):
        if number != code and number in labels:
            raise InputError(
                f"In column {name!r} of {file}, the action {number:g} could mean {label!r} or "
                f'{labels[number]!r}. Set read_options={{"value_labels": True}} if the policies '
                'name labels, or read_options={"value_labels": False} if they name codes.'
            )


def _typed(column: pl.Series, stored_as: str, labels: Mapping[Any, str]) -> pl.Series:
    """Value labels replace the codes only if each code has one, and no two have the same."""
    if column.dtype == pl.String:
        column = column.replace("", None)
    names = {code: labels.get(code) for code in column.unique().drop_nulls()} if labels else {}
    if names and len(set(names.values()) - {None}) == len(names):
        return column.replace_strict(names, default=None, return_dtype=pl.String)
    # The reader widens Stata's usual type, after which its 0.1 would equal no other 0.1.
    is_single = stored_as == "float" and column.dtype.is_float()
    return narrowed(column.cast(pl.Float32) if is_single else column)
