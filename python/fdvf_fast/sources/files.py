"""Files as one table."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from itertools import groupby

import polars as pl

from fdvf_fast.errors import InputError
from fdvf_fast.sources.amounts import with_plain_numbers
from fdvf_fast.sources.columns import is_text
from fdvf_fast.sources.faults import LibraryError, explained
from fdvf_fast.sources.formats.decoding import refuse_misread
from fdvf_fast.sources.formats.registry import open_tables
from fdvf_fast.sources.formats.table import FileTable, Request, Role, Scan, Spelling, frame_of
from fdvf_fast.sources.headers import find_column, literal, require_column, stored_column
from fdvf_fast.sources.paths import File, partition_values
from fdvf_fast.sources.source import FILE, Frame, Source, Uses, batches
from fdvf_fast.sources.text import typed_columns


class FileSource(Source):
    def __init__(self, files: Sequence[File], request: Request, owner: str) -> None:
        self.owner = f"{owner} {files[0]}" if len(files) == 1 else owner
        self._tables = open_tables(files, request)
        if not self._tables:
            raise InputError(f"{self.owner} is empty.")
        self.file_count = len(self._tables)
        reader = getattr(self._tables[0].rows, "reader", None)
        self.counts_quickly = reader in (pl.scan_parquet, pl.scan_ipc)
        self.nests = self._tables[0].spelling is None
        self._partitions = partition_values([table.file for table in self._tables])
        given = [request.options.get(option) for option in ("schema", "schema_overrides")]
        self._declared = [name for types in given if isinstance(types, Mapping) for name in types]
        # Files may spell a header differently, which is no ambiguity.
        headers = [tuple(table.schema) for table in self._tables]
        self._headers = list(dict.fromkeys(headers + [tuple(keys) for keys in self._partitions]))
        self.header = list(dict.fromkeys(literal(n) for names in self._headers for n in names))
        self._scanned: list[str] = []
        self.refuse_misread([*request.expected.names, *request.expected.labels])

    def has(self, name: str) -> bool:
        return any(find_column(name, header, self.owner) is not None for header in self._headers)

    def scan(self, names: Sequence[str], uses: Uses, *, number_files: bool = False) -> Frame:
        self._scanned = list(names)
        columns = [self._columns(index, names) for index in range(self.file_count)]
        self._tables = [_loaded(*pair, uses) for pair in zip(self._tables, columns, strict=True)]
        types = {name: self._common_type(name, columns, name in uses.labels) for name in names}
        firsts, scans = zip(*self._scans(columns, types, number_files), strict=True)
        in_files = (name for name in names if any(isinstance(of[name], str) for of in columns))
        stored = [n for n in in_files if find_column(n, self._declared, self.owner) is None]
        spellings = [self._spelling(index, columns[index]) for index in firsts]
        if spellings[0] is None:
            frame = pl.concat(scans, how="vertical_relaxed")
            # JSON keeps accents as they were typed.
            composed = [name for name in stored if name in uses.labels and types[name] == pl.String]
            normal = [pl.col(name).str.normalize("NFC") for name in composed]
            return frame if self.counts_quickly else frame.with_columns(normal)
        plain = with_plain_numbers(scans, [s for s in spellings if s], stored, uses, self.owner)
        frame = pl.concat(plain, how="vertical_relaxed")
        schema = frame.collect_schema()
        text = [name for name in stored if schema[name] == pl.String and name not in uses.unparsed]
        surveyed = batches(frame.select(text)) if text else ()
        return frame.with_columns(typed_columns(surveyed, uses.labels, uses.steps))

    def refuse_misread(self, texts: Iterable[str]) -> None:
        if guessed := [table for table in self._tables if table.guess]:
            refuse_misread(guessed, set(texts))

    def hint(self, message: str) -> str:
        """Says how the files were read, if that may be what an error message complains of."""
        for table in self._tables:
            if table.guess and not message.isascii() and "encoding" not in message:
                return (
                    f" {table.file} was read as {table.guess}. If letters look wrong, name its "
                    'encoding, as in read_options={"encoding": "cp1250"}.'
                )
            names = [name for name in table.labelled if name in message]
            if names and "value_labels" not in message:
                return (
                    f" Column {names[0]!r} of {table.file} has value labels. For its codes, set "
                    'read_options={"value_labels": False}.'
                )
        return ""

    def refuse_broken_file(self) -> None:
        """After a failure, reads each file alone to tell which it was."""
        for index, table in enumerate(self._tables):
            columns = self._columns(index, self._scanned).items()
            stored = [stored_column(held, name) for name, held in columns if isinstance(held, str)]
            for _ in batches(frame_of([table]).select(stored), str(table.file)):
                pass

    def _columns(self, index: int, names: Sequence[str]) -> dict[str, str | pl.Series]:
        """Maps each name to the column that one file stores, or else to its partition's value."""
        header, values = self._tables[index].schema.names(), self._partitions[index]
        owner = f"The file {self._tables[index].file}"
        columns: dict[str, str | pl.Series] = {}
        for name in names:
            key = find_column(name, list(values), owner)
            in_path = key is not None and find_column(name, header, owner) is None
            columns[name] = values[key] if key and in_path else require_column(name, header, owner)
        return columns

    def _common_type(
        self, name: str, columns: Sequence[Mapping[str, str | pl.Series]], is_label: bool
    ) -> pl.DataType:
        files: dict[pl.DataType, File] = {}
        for table, of_file in zip(self._tables, columns, strict=True):
            column = of_file[name]
            dtype = table.schema[column] if isinstance(column, str) else column.dtype
            files.setdefault(dtype, table.file)
        (first, *others) = files
        if is_label and pl.Float32() in files and pl.Float64() in files:
            # Widened to 64 bits, a 32-bit 0.1 is another label than the 64-bit 0.1.
            raise _clash(name, files, pl.Float32(), pl.Float64())
        common = first
        for other in others:
            pair = [pl.String() if is_text(dtype) else dtype for dtype in (common, other)]
            frames = [pl.LazyFrame(schema={name: dtype}) for dtype in pair]
            try:
                with explained("join the files"):
                    common = pl.concat(frames, how="vertical_relaxed").collect().dtypes[0]
            except LibraryError as error:
                raise _clash(name, files, first, other) from error
            if common.is_nested() and not all(d.is_nested() or d == pl.Null for d in pair):
                raise _clash(name, files, first, other)
        return common

    def _scans(
        self,
        columns: Sequence[Mapping[str, str | pl.Series]],
        types: Mapping[str, pl.DataType],
        number_files: bool,
    ) -> Iterator[tuple[int, pl.LazyFrame]]:
        """Yields a scan for each run of like files, with the index of the run's first file."""

        def likeness(index: int) -> object:
            table = self._tables[index]
            if number_files or not isinstance(table.rows, Scan):
                return index
            values = [part.item() for part in columns[index].values() if not isinstance(part, str)]
            return table.schema, table.rows, table.spelling, values

        for _, run in groupby(range(self.file_count), likeness):
            first, *others = run
            table = self._tables[first]
            frame = frame_of([self._tables[index] for index in (first, *others)])
            selection = [pl.lit(first, pl.UInt32).alias(FILE)] * number_files
            for name, found in columns[first].items():
                if isinstance(found, str):
                    column, dtype = stored_column(found, name), table.schema[found]
                else:
                    column, dtype = pl.lit(found.item(), found.dtype).alias(name), found.dtype
                selection.append(column if dtype == types[name] else column.cast(types[name]))
            # Selecting nothing but partition values would give one row.
            yield first, frame.with_columns(selection).select(*types, *[FILE] * number_files)

    def _spelling(self, index: int, columns: Mapping[str, str | pl.Series]) -> Spelling | None:
        """Gives a file's spelling of numbers, under the column names that were asked for."""
        if (spelling := self._tables[index].spelling) is None:
            return None
        stored = {name: found for name, found in columns.items() if isinstance(found, str)}
        return replace(spelling, plain=frozenset(n for n in stored if stored[n] in spelling.plain))


def _loaded(table: FileTable, columns: Mapping[str, str | pl.Series], uses: Uses) -> FileTable:
    def role(name: str) -> Role:
        if name in uses.steps or name in uses.flags:
            return "code"
        return "amount" if name in uses.numbers else "action" if name in uses.actions else "label"

    if table.load is None:
        return table
    rows = table.load({held: role(name) for name, held in columns.items() if isinstance(held, str)})
    return replace(table, rows=rows, schema=pl.Schema({**table.schema, **rows.schema}))


def _clash(
    name: str, files: Mapping[pl.DataType, File], one: pl.DataType, other: pl.DataType
) -> InputError:
    return InputError(
        f"Column {name!r} is {one} in {files[one]} and {other} in {files[other]}, so its values "
        "would not match. Save both in one type."
    )
