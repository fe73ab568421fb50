"""The columns that a plan reads, from a source, in the shapes and types that it needs."""

import re
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace

import polars as pl

from fdvf_fast.errors import InputError
from fdvf_fast.logs.schema.plan import Plan
from fdvf_fast.sources.columns import EPISODE, Column, nan_as_null, unwrapped
from fdvf_fast.sources.faults import RESHAPE, explained
from fdvf_fast.sources.headers import is_unnamed, require_column
from fdvf_fast.sources.source import FILE, Frame, Source, Uses

Readers = Mapping[str, Sequence[tuple[str, Column]]]
"""It maps each column of the log to the expressions that read it, and the parts they play."""

_NUMBERS = ("reward", "outcome", "denominator", "propensity", "sample_weight", "probability")
_LABELS = ("observation", "action", "cluster", "by")
_REMEDIES = {
    "episode": "Name the right one with episode=, or set episode=None if each row is an episode.",
    "step": "Name the right one with step=, or set step=None to use the order of the rows.",
    "propensity": (
        "Name the right one with propensity=, pass the logging policy as behavior=, or estimate "
        "it with behavior=ff.Inferred()."
    ),
    "reward": "Name the right one with reward=, or in rewards= if that is given.",
    "denominator": "Name the right one with per=.",
    "probability": "",
    "joined": "",
    "": "",
}


def scan_log(source: Source, plan: Plan) -> Frame:
    """Scans the columns that the plan reads, and adds the episode's label as `EPISODE`."""
    readers = _readers(source, plan)
    if source.is_query and plan.episode:
        _refuse_row_order(plan)
    by_file = bool(plan.episode) and plan.step is None and source.file_count > 1
    frame = source.scan(list(readers), _uses(readers), number_files=by_file)
    frame = _without_wrapping(frame, readers)
    _refuse_nesting(frame, readers)
    only_episode = (n for n, uses in readers.items() if {part for part, _ in uses} == {"episode"})
    return _with_episode(frame, plan).drop(set(only_episode) - {FILE})


def whole_log(source: Source, plan: Plan) -> pl.DataFrame:
    """Reads all the log's columns into memory, and adds the episode's label as `EPISODE`."""
    readers = _readers(source, replace(plan, propensity=None))
    if not plan.episode:
        source.hold()
    names = dict.fromkeys(name for name in source.header if not is_unnamed(name))
    frame = source.scan(list(names | dict(readers)), replace(_uses(readers), unparsed=()))
    with explained("read the log"):
        return _with_episode(frame, plan).lazy().collect()


def _with_episode(frame: Frame, plan: Plan) -> Frame:
    if not plan.episode:
        return frame.with_row_index(EPISODE)
    parts = [part.expression.alias(part.name) for part in plan.episode]
    with explained(f"evaluate {plan.episode[0].title} as the episode"):
        label = parts[0] if len(parts) == 1 else pl.struct(parts)
        frame = frame.with_columns(label.alias(EPISODE))
        frame.collect_schema()
    return frame


def _readers(source: Source, plan: Plan) -> Readers:
    readers: dict[str, list[tuple[str, Column]]] = {}
    for part, column in plan.columns():
        for name in source.header if column.reads is None else column.reads:
            if not plan.is_added(name) or part in ("episode", "step", "observation", "action"):
                readers.setdefault(name, []).append((part, column))
    _refuse_hindsight(readers)
    present = {name: uses for name, uses in readers.items() if source.has(name)}
    for name in (name for name in readers if name not in present):
        if present and source.nests:
            # A row for each episode has no step column, and that is the lesser fault.
            frame = source.scan(list(present), _uses(present))
            _refuse_nesting(_without_wrapping(frame, present), present)
        part = readers[name][0][0]
        remedy = _REMEDIES.get(part, f"Name the right one with {part}=.")
        if part in ("episode", "step", "action") and _has_numbered_columns(source.header):
            remedy += f" {RESHAPE}"
        require_column(name, source.header, source.owner, remedy)
    if not source.header:
        raise InputError(f"{source.owner} is empty.")
    return readers or {source.header[0]: []}


def _refuse_hindsight(readers: Readers) -> None:
    """Refuses to choose or split by an outcome, which even its earlier rows may give away."""
    for name, uses in readers.items():
        is_outcome = any(part == "outcome" and column.is_stored for part, column in uses)
        if is_outcome and any(part in ("observation", "joined", "by") for part, _ in uses):
            raise InputError(
                f"Column {name!r} is an outcome, and is known only at the episode's end. Keep it "
                "out of the observation, the policies and by=."
            )


def _has_numbered_columns(header: Sequence[str]) -> bool:
    stems = [re.sub(r"\d+", "0", name) for name in header]
    return len(set(stems)) < len(stems)


def _uses(readers: Readers) -> Uses:
    def only(*parts: str) -> set[str]:
        return {name for name, uses in readers.items() if all(part in parts for part, _ in uses)}

    def serving(test: Callable[[str, Column], bool]) -> set[str]:
        return {name for name, uses in readers.items() if any(test(*use) for use in uses)}

    def is_label(part: str, column: Column) -> bool:
        return part == "episode" or (part in _LABELS and column.is_stored)

    def is_number(part: str, column: Column) -> bool:
        """Tells whether to parse amounts. An expression that parses text gets it as written."""
        floats = dict.fromkeys(column.reads or (), pl.Float64())
        parses = re.search(r"\.str\.|String", str(column.source)) or not column.row_wise
        return part in _NUMBERS and (column.is_stored or (not parses and column.accepts(floats)))

    labels = serving(is_label)
    computed = serving(lambda _, column: not isinstance(column.source, str))
    return Uses(
        labels,
        numbers=serving(is_number) - labels,
        unparsed=only(*_NUMBERS[:-1]) - computed,
        steps=serving(lambda part, _: part == "step"),
        flags=serving(lambda part, column: part in ("available", "truncated") and column.is_stored),
        actions=serving(lambda part, column: part == "action" and column.is_stored),
        identifiers=only("episode", "cluster") - computed,
    )


def _refuse_row_order(plan: Plan) -> None:
    if by_position := [column for column in plan.episode if not column.row_wise]:
        need, remedy = f"The episode, {by_position[0].title},", "episodes with episode="
    elif plan.step is None or not (plan.step.reads or plan.step.row_wise):
        need, remedy = "Without a column of steps, a log", "steps with step="
    else:
        return
    raise InputError(
        f"{need} depends on row order, which a query does not promise. Name the column of the "
        f"{remedy}. If the query does keep its order, pass its rows: query.collect() in polars, "
        "query.pl() in DuckDB."
    )


def _without_wrapping(frame: Frame, readers: Readers) -> Frame:
    """Flattens columns of shape [N, 1], unless an expression takes them apart itself."""
    schema = frame.collect_schema()
    for name, uses in readers.items():
        if (plain := unwrapped(frame, name, schema[name])) is None:
            continue
        bare = frame.with_columns(plain)
        after = bare.collect_schema()
        if all(column.accepts(after) or not column.accepts(schema) for _, column in uses):
            frame = bare
    return frame


def _refuse_nesting(frame: Frame, readers: Readers) -> None:
    schema = frame.collect_schema()
    lists = [name for name in readers if isinstance(schema[name], pl.List | pl.Array)]
    for name, uses in readers.items():
        for part, column in uses:
            if part == "reward" and column.is_stored and isinstance(schema[name], pl.Struct):
                raise InputError(
                    f"The reward, {column.title}, holds objects, and must be a number in each "
                    'row. If pandas saved the log as JSON, save it with orient="records".'
                )
            is_number = part in ("step", "reward", "outcome", "propensity")
            if is_number and column.is_stored and name in lists:
                raise InputError(
                    f"The {part}, {column.title}, holds lists, and must be a number in each row. "
                    "If a row is a whole episode, give each step a row of its own: open the log "
                    f"with polars, and pass or save frame.explode({lists!r})."
                )


def logged_actions(source: Source, plan: Plan) -> pl.Series:
    """Scans the log for its distinct actions, and sorts them."""
    readers = _readers(source, plan)
    names = plan.action.reads or source.header
    rows = source.scan(names, _uses(readers)).lazy()
    with explained("read the log"):
        distinct = rows.select(plan.action.expression.unique()).collect(engine="streaming")
    return nan_as_null(distinct.to_series()).drop_nulls().sort()
