"""The columns that a plan reads, from a source, in the shapes and types that it needs."""

import re
from collections.abc import Mapping, Sequence

import polars as pl

from fdvf_fast.errors import InputError
from fdvf_fast.logs.plan import Plan
from fdvf_fast.sources.columns import EPISODE, Column, is_text, unwrapped
from fdvf_fast.sources.faults import explained
from fdvf_fast.sources.headers import require_column
from fdvf_fast.sources.source import FILE, Frame, Source, Uses
from fdvf_fast.sources.text import FLAG_WORDS, parse_numbers

Readers = Mapping[str, Sequence[tuple[str, Column]]]
"""For each column of the log, what reads it, and as which part."""

_NUMBERS = ("reward", "propensity", "probability")
_FIRST_ROWS = 1000
_REMEDIES = {
    "episode": "Name the right one with episode=, or set episode=None if each row is an episode.",
    "step": "Name the right one with step=, or set step=None to use the order of the rows.",
    "propensity": (
        "Name the right one with propensity=, pass the logging policy as behavior=, or estimate "
        "it with behavior=ff.Counts()."
    ),
    "probability": "",
    "": "",
}


def scan_log(source: Source, plan: Plan) -> Frame:
    """The columns that the plan reads, and the episode's label as `EPISODE`."""
    readers = _readers(source, plan)
    _refuse_disorder(source, plan)
    by_file = bool(plan.episode) and plan.step is None and source.file_count > 1
    frame = source.scan(list(readers), _uses(readers), number_files=by_file)
    frame = _with_flags(_without_wrapping(frame, readers), readers)
    _refuse_lists(frame, readers)
    if not plan.episode:
        return frame.with_row_index(EPISODE)
    parts = [part.expression.alias(part.name) for part in plan.episode]
    with explained(f"evaluate {plan.episode[0].title} as the episode"):
        frame = frame.with_columns(
            (parts[0] if len(parts) == 1 else pl.struct(parts)).alias(EPISODE)
        )
        frame.collect_schema()
    only_episode = (n for n, own in readers.items() if {part for part, _ in own} == {"episode"})
    return frame.drop(set(only_episode) - {FILE})


def _readers(source: Source, plan: Plan) -> Readers:
    readers: dict[str, list[tuple[str, Column]]] = {}
    for part, column in plan.columns():
        for name in source.header if column.reads is None else column.reads:
            if name not in plan.added or part in ("episode", "step", "observation", "action"):
                readers.setdefault(name, []).append((part, column))
    present = {name: own for name, own in readers.items() if source.has(name)}
    for name in (name for name in readers if name not in present):
        if present and source.nests:
            # A row for each episode has no step column, and that is the lesser fault.
            frame = source.scan(list(present), _uses(present))
            _refuse_lists(_without_wrapping(frame, present), present)
        part = readers[name][0][0]
        remedy = _REMEDIES.get(part, f"Name the right one with {part}=.")
        require_column(name, source.header, source.owner, remedy)
    if not source.header:
        raise InputError(f"{source.owner} is empty.")
    return readers or {source.header[0]: []}


def _uses(readers: Readers) -> Uses:
    def is_label(part: str, column: Column) -> bool:
        return part == "episode" or (part in ("observation", "action") and column.is_stored)

    def is_number(part: str, column: Column) -> bool:
        """An expression that takes the text apart itself must get it as it is written."""
        floats = dict.fromkeys(column.reads or (), pl.Float64())
        parses = re.search(r"\.str\.|String", str(column.source)) or not column.row_wise
        return part in _NUMBERS and (column.is_stored or (not parses and column.accepts(floats)))

    labels = {name for name, own in readers.items() if any(is_label(*use) for use in own)}
    numbers = {name for name, own in readers.items() if any(is_number(*use) for use in own)}
    unparsed = {
        name
        for name, own in readers.items()
        if all(part in _NUMBERS[:2] and isinstance(column.source, str) for part, column in own)
    }
    return Uses(labels, numbers - labels, unparsed)


def _refuse_disorder(source: Source, plan: Plan) -> None:
    by_position = [column for column in plan.episode if not column.row_wise]
    if not by_position and (not plan.episode or (plan.step is not None and plan.step.reads)):
        return
    stored = [name for column in plan.episode for name in column.reads or ()]
    if cause := source.disorder([] if by_position else stored):
        if by_position:
            need = f"The episode, {by_position[0].title}, depends on row order"
        else:
            need = "step=None means row order"
        other = "" if by_position else ", or name the column that orders the rows with step="
        raise InputError(f"{need}, which this query does not keep: {cause}{other}.")


def _expressions(own: Sequence[tuple[str, Column]]) -> list[Column]:
    return [column for _, column in own if not column.is_stored]


def _without_wrapping(frame: Frame, readers: Readers) -> Frame:
    """Columns of shape [N, 1] as plain ones, unless an expression takes them apart itself."""
    schema = frame.collect_schema()
    for name, own in readers.items():
        if (plain := unwrapped(frame, name)) is None:
            continue
        bare = frame.with_columns(plain)
        after = bare.collect_schema()
        if all(column.accepts(after) or not column.accepts(schema) for column in _expressions(own)):
            frame = bare
    return frame


def _with_flags(frame: Frame, readers: Readers) -> Frame:
    """Columns of yes and no as booleans, where expressions need that."""
    schema = frame.collect_schema()
    text = [name for name in readers if is_text(schema[name])]
    failing = [c for name in text for c in _expressions(readers[name]) if not c.accepts(schema)]
    names = [name for name in text if any(name in (column.reads or ()) for column in failing)]
    if not names:
        return frame
    first_rows = frame.lazy().select(pl.col(names).cast(pl.String)).head(_FIRST_ROWS).collect()
    words = {word: bool(value) for word, value in FLAG_WORDS.items()}
    flags = [
        cells.name
        for cells in first_rows
        if parse_numbers(cells.str.replace(r"\d", "?"), FLAG_WORDS).count() == cells.count()
    ]
    types = {**schema, **dict.fromkeys(flags, pl.Boolean())}
    if not all(column.accepts(types) for name in flags for column in _expressions(readers[name])):
        return frame
    lowered = pl.col(flags).cast(pl.String).str.strip_chars().str.to_lowercase()
    return frame.with_columns(lowered.replace_strict(words, return_dtype=pl.Boolean))


def _refuse_lists(frame: Frame, readers: Readers) -> None:
    schema = frame.collect_schema()
    lists = [name for name in readers if isinstance(schema[name], pl.List | pl.Array)]
    for name in lists:
        for part, column in readers[name]:
            if part in ("step", "reward", "propensity") and column.is_stored:
                raise InputError(
                    f"The {part}, {column.title}, holds lists, and must be a number in each row. "
                    "If a row is a whole episode, give each step a row of its own: open the log "
                    f"with polars, and pass or save frame.explode({lists!r})."
                )
