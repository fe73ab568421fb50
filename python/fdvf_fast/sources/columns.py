"""A column or an expression that the user names, and its values as the kernels take them."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import polars as pl
from numpy.typing import NDArray

from fdvf_fast import _native
from fdvf_fast.errors import InputError
from fdvf_fast.sources.faults import POLARS_ERRORS, explained
from fdvf_fast.sources.headers import literal
from fdvf_fast.sources.text import FLAG_WORDS

EPISODE = "__fdvf_episode"
_VALUE = "__fdvf_value"
_NAME, _EQUALS = r'col\("([^"]*)"\)', r"\) [=!]=v? \("
_COMPARED_WITH_BOOLEAN = f"{_NAME}{_EQUALS}(?:true|false)|(?:true|false){_EQUALS}{_NAME}"
_USED_AS_TEXT = rf'{_NAME}(?:{_EQUALS}"|\.(?:str|is_in|replace))|"{_EQUALS}{_NAME}'
_MAX_CHUNKS = 128


@dataclass(frozen=True)
class Column:
    name: str
    source: str | pl.Expr
    reads: tuple[str, ...] | None
    """These are the columns that it reads, or None for a selector, which may read any."""
    row_wise: bool
    is_amount: bool = False
    """It is true if a policy reads it as a probability, which a file may write as 25%."""

    @staticmethod
    def of(source: str | pl.Expr) -> "Column":
        if isinstance(source, str):
            return Column(literal(source), literal(source), (literal(source),), row_wise=True)
        name = source.meta.output_name(raise_if_undetermined=False) or str(source)
        if source.meta.is_column():
            return Column.of(name)
        reads: tuple[str, ...] | None = tuple(dict.fromkeys(source.meta.root_names()))
        try:
            # Polars calls this method unstable, so nothing else uses it.
            row_wise = source.meta.is_row_separable()
        except pl.exceptions.ColumnNotFoundError:
            # Without a schema, polars cannot tell for a Python function.
            row_wise = False
        except pl.exceptions.PolarsError:
            row_wise, reads = False, None
        return Column(literal(name), source, reads, row_wise)

    @property
    def is_stored(self) -> bool:
        """Tells whether it is a column of the log, under whatever name."""
        return isinstance(self.source, str) or self.source.meta.undo_aliases().meta.is_column()

    @property
    def title(self) -> str:
        if isinstance(self.source, str):
            return f"column {self.source!r}"
        return f"the expression {self.source!s:.120}"

    @property
    def code(self) -> str:
        """Writes it for a remedy. Polars prints no expression as code, so words stand in."""
        name = self.reads[0] if self.reads and self.is_stored else None
        return "(your expression)" if name is None else f"pl.col({name!r})"

    @property
    def expression(self) -> pl.Expr:
        return pl.col(self.source) if isinstance(self.source, str) else self.source

    def accepts(self, types: Mapping[str, pl.DataType]) -> bool:
        """Tells whether it can be evaluated on columns of these types."""
        try:
            pl.DataFrame(schema=types).select(self.expression)
        except (Exception, *POLARS_ERRORS):
            return False
        return True

    def evaluate(self, frame: pl.DataFrame, header: Sequence[str] = ()) -> pl.Series:
        """Evaluates it on whole episodes. A selector sees only the columns in `header`."""
        if isinstance(self.source, str):
            return frame.get_column(self.source)
        expression = self.source if self.row_wise else self.source.over(pl.lit(frame[EPISODE]))
        if self.reads is None:
            frame = pl.DataFrame([frame[name] for name in header])
        with explained(f"evaluate {self.title}"):
            try:
                # Polars finds "yes" unequal to true, where any other use of it as a boolean fails.
                flags = _as_booleans(frame, self._named_by(_COMPARED_WITH_BOOLEAN))
                given = frame.with_columns(flags) if flags else frame
                values = given.with_columns(expression.alias(_VALUE))
            except POLARS_ERRORS:
                names = set(self.reads or ()) - self._named_by(_USED_AS_TEXT)
                if not (flags := _as_booleans(frame, names)):
                    raise
                values = frame.with_columns(flags).with_columns(expression.alias(_VALUE))
        return values.get_column(_VALUE).alias(self.name)

    def _named_by(self, pattern: str) -> set[str]:
        """Finds the column names that the pattern captures in the printed expression."""
        found = {"".join(sides) for sides in re.findall(pattern, str(self.source))}
        return found & set(self.reads or ())


def _as_booleans(frame: pl.DataFrame, names: set[str]) -> list[pl.Series]:
    """Converts those of the named columns that are text, and say only yes and no, to booleans."""
    text = [frame[name].cast(pl.String) for name in names if is_text(frame[name].dtype)]
    words = [column.str.strip_chars().str.to_lowercase() for column in text]
    flags = (column for column in words if column.is_in(list(FLAG_WORDS)).all())
    return [column.replace_strict(FLAG_WORDS, return_dtype=pl.Float64) == 1 for column in flags]


def is_text(dtype: pl.DataType) -> bool:
    return isinstance(dtype, pl.String | pl.Categorical | pl.Enum)


def unwrapped(frame: pl.DataFrame | pl.LazyFrame, name: str, dtype: pl.DataType) -> pl.Expr | None:
    """Unwraps a column that has one value in each row's list, and gives None for any other."""
    column = pl.col(name)
    if isinstance(dtype, pl.Array) and set(dtype.shape) == {1}:
        for _ in dtype.shape:
            column = column.arr.first()
        return column
    if not isinstance(dtype, pl.List):
        return None
    others = frame.lazy().select(column.list.len()).filter(column != 1)
    with explained(f"read column {name!r}"):
        return column.list.first() if others.head(1).collect().is_empty() else None


def nan_as_null(labels: pl.Series) -> pl.Series:
    """Turns NaN into null, since NumPy and pandas mark a missing label with NaN."""
    return labels.fill_nan(None) if labels.dtype.is_float() else labels


def is_narrow(dtype: pl.DataType) -> bool:
    """Tells whether NumPy holds this physical type as it is."""
    return dtype.is_numeric() and not isinstance(dtype, pl.Int128 | pl.UInt128 | pl.Decimal)


def physical(values: pl.Series) -> pl.Series:
    # Polars runs a whole query for this, even where it changes nothing.
    return values if is_narrow(values.dtype) else values.to_physical()


def chunks(values: pl.Series) -> list[NDArray[Any]]:
    """Gives views of the buffers of a column of numbers that has no nulls."""
    parts = values.get_chunks() if values.n_chunks() <= _MAX_CHUNKS else [values]
    return [part.to_numpy() for part in parts]


def at_sorted_rows(values: pl.Series, rows: NDArray[np.integer[Any]]) -> pl.Series:
    """Gathers chunk by chunk, because polars would first copy the chunks into one."""
    values = values.slice(0, int(rows[-1]) + 1)
    if len(values) == len(rows):
        return values
    if values.n_chunks() > _MAX_CHUNKS:
        return values.gather(rows)
    starts = np.cumsum([0, *values.chunk_lengths()])
    groups = np.split(rows, np.searchsorted(rows, starts[1:-1]))
    parts = zip(values.get_chunks(), groups, starts, strict=False)
    pieces = [(chunk, group - start) for chunk, group, start in parts if len(group)]
    if values.dtype.is_integer() and is_narrow(values.dtype) and not values.has_nulls():
        taken = [chunk.to_numpy().take(group) for chunk, group in pieces]
        return pl.Series(values.name, np.concatenate(taken))
    return pl.concat([chunk.gather(group) for chunk, group in pieces], rechunk=True)


def as_text(labels: pl.Series) -> pl.Series:
    """Turns labels of any type into text or bytes, which are equal where the labels are."""
    if isinstance(labels.dtype, pl.Object):
        raise InputError(f"Column {labels.name!r} holds Python objects, which cannot be labels.")
    if isinstance(labels.dtype, pl.String | pl.Binary):
        return labels
    with explained(f"use values of type {labels.dtype} as labels"):
        if labels.dtype.is_nested():
            return labels.to_frame().to_struct().struct.json_encode()
        return labels.cast(pl.String)


def integer_keys(labels: pl.Series) -> list[NDArray[np.signedinteger[Any]]]:
    """Gives integers that are equal where this series' labels are. A null may equal 0."""
    keys = labels if isinstance(labels.dtype, pl.String | pl.Object) else physical(labels)
    if isinstance(keys.dtype, pl.Boolean | pl.Null):
        keys = keys.cast(pl.Int8)
    elif keys.dtype.is_nested():
        with explained(f"use column {labels.name!r} as labels"):
            keys = keys.rank("dense")
    elif not is_narrow(keys.dtype):
        _native.data.text_codes(as_text(keys), codes := np.empty(len(keys), np.int32))
        return [codes]
    if keys.has_nulls():
        keys = keys.fill_null(0)
    return [chunk.view(f"i{chunk.itemsize}") for chunk in chunks(keys)]
