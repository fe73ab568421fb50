"""A policy may be given as a frame or a file, which is read, checked and looked up here."""

from collections.abc import Mapping, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass, field, replace
from itertools import filterfalse
from typing import Any

import numpy as np
import polars as pl
from scipy.sparse import csr_array

from fdvf_fast.arrays import Hashes
from fdvf_fast.errors import InputError
from fdvf_fast.logs.schema.plan import POSITION_COLUMN, Plan, observed
from fdvf_fast.policies.form import Choices, Form, LoggedLabels, OpenLog, sums_to_one
from fdvf_fast.policies.spelling import composed, shared_codes
from fdvf_fast.sources.columns import Column, is_text, nan_as_null, unwrapped
from fdvf_fast.sources.faults import described, explained, listed, shown
from fdvf_fast.sources.headers import Expected, find_column, is_unnamed, plain, require_column
from fdvf_fast.sources.labels import intern
from fdvf_fast.sources.opening import open_source
from fdvf_fast.sources.source import Source, Uses
from fdvf_fast.sources.text import parse_numbers

POSITION = "__fdvf_position"
ACTION = "__fdvf_action"
PROBABILITY = "__fdvf_probability"
_PROBABILITY = "a number in [0, 1]"
_NEEDS = (
    "It needs the observation columns, and either the action column and `probability`, or a "
    "column for each action, named by its label."
)


@dataclass(frozen=True, eq=False)
class FrameTable(Form):
    """The table is looked up by its `keys`: some observation columns, and perhaps `POSITION`.

    Once it is read, `entries` has those columns, `ACTION` and `PROBABILITY`.
    """

    source: Any
    read_options: Mapping[str, Any] = field(default_factory=dict)
    title: str = ""
    observation: tuple[str, ...] = ()
    spellings: Mapping[str, Sequence[str]] = field(default_factory=dict)
    """Each column may go by any of these names in the table."""
    keys: tuple[str, ...] = ()
    entries: pl.DataFrame = field(default_factory=pl.DataFrame)

    @property
    def columns(self) -> Sequence[Column]:
        return [POSITION_COLUMN if key == POSITION else observed(key) for key in self.keys]

    @property
    def breadth(self) -> int:
        return self.entries[ACTION].n_unique()

    def for_log(self, log: OpenLog, title: str) -> Form:
        observation = tuple(column.name for column in log.plan.observation)
        table = replace(self, title=title, observation=observation, spellings=_spellings(log.plan))
        with table._opened() as source:
            names = _find_columns(source, table.spellings)
        return replace(table, keys=tuple(key for key in names if key not in (ACTION, PROBABILITY)))

    def for_labels(self, labels: LoggedLabels) -> Form:
        return replace(self, source=None, entries=self._read(labels.actions()))

    def choose(self, values: Sequence[pl.Series], units: Hashes) -> Choices:
        entries = self.entries
        asked = pl.DataFrame(dict(zip(self.keys, values, strict=True)))
        wanted, line = np.zeros(len(units), np.int64), np.zeros(entries.height, np.int64)
        if self.keys:
            wanted, line = shared_codes(composed(asked), entries.select(self.keys))
        action, first_rows = intern([entries[ACTION]], entries.height)
        matrix = csr_array((entries[PROBABILITY].to_numpy(), (line, action)))

        def fault(at: int) -> str:
            if POSITION in asked and (step := asked[POSITION][at]) not in entries[POSITION]:
                starts_later = (entries[POSITION] > step).all()
                remedy = "its steps count from 0" if starts_later else "set horizon="
                return f"does not cover step {step} ({remedy})"
            spare = np.flatnonzero(~np.isin(line, wanted))
            if POSITION in asked or not len(spare):
                return "does not cover"
            label = described(entries.select(self.keys), int(spare[0]))
            remedy = "spell them alike, or add a row"
            return f"has {label}, which the log never has: {remedy}. It does not cover"

        row = np.where(wanted < matrix.shape[0], wanted, -1)
        return Choices(entries[ACTION][first_rows].alias("action"), matrix, row, fault)

    def __repr__(self) -> str:
        return "Policy(table=...)"

    def _opened(self, actions: Sequence[str] = ()) -> AbstractContextManager[Source]:
        names = [name for key in self.spellings if key != POSITION for name in self.spellings[key]]
        return open_source(self.source, self.read_options, self.title, Expected(names, actions))

    def _read(self, actions: pl.Series) -> pl.DataFrame:
        """Reads its keys, `ACTION` and `PROBABILITY`.

        The columns of a wide table are told from others by being named after the `actions`.
        """
        with self._opened([] if actions.dtype.is_nested() else list(map(str, actions))) as source:
            names = _find_columns(source, self.spellings)
            named, read = filterfalse(is_unnamed, source.header), list(names.values())
            unread = [name for name in named if find_column(name, read, source.owner) is None]
            wide = ACTION not in names and PROBABILITY not in names
            labels = _action_labels(unread, actions) if wide else {}
            if labels:
                given, unread = _lengthened(source, names, labels, unread)
                names |= {ACTION: given.columns[-2], PROBABILITY: given.columns[-1]}
            absent = [name for name in self.observation if name not in names]
            # A table may ignore part of the observation, unless a column may be a misspelling.
            for key in [ACTION, PROBABILITY, *(absent if unread else ())]:
                if key not in names:
                    name, logged = self.spellings[key][0], listed(actions.drop_nulls())
                    remedy = f"{_NEEDS} The actions are {logged}."
                    require_column(name, source.header, source.owner, remedy)
                    raise InputError(f"{source.owner} uses column {name!r} twice. {_NEEDS}")
            if not labels:
                numbers = [names[key] for key in (PROBABILITY, POSITION) if key in names]
                given = _collected(source, list(names.values()), numbers)
        ignored = f" It has no column {listed(absent)}." if absent else ""
        if unread:
            ignored += (
                f" Its columns {listed(unread)} are not read: they are not part of the "
                "observation, and the position in the episode must be called `step`."
            )
        keys = given.drop(names[PROBABILITY])
        return _normalised(_checked(given, names, source), keys, names[ACTION], source, ignored)


def _spellings(plan: Plan) -> dict[str, list[str]]:
    spellings = {name: [name] for name in plan.declared_names}
    spellings[ACTION] = [plan.action.name, "action"]
    if len(plan.observation) == 1:
        spellings[plan.observation[0].name].append("observation")
    for name, (remembered, lag) in plan.lags.items():
        earlier = spellings[ACTION if remembered == plan.action.name else remembered]
        spellings[name] = [f"{spelling}_lag{lag}" for spelling in earlier]
    return spellings | {PROBABILITY: ["probability"], POSITION: ["step"]}


def _find_columns(source: Source, spellings: Mapping[str, Sequence[str]]) -> dict[str, str]:
    """Finds the table's name for each column that may be read."""
    names: dict[str, str] = {}
    for key, options in spellings.items():
        for name in options:
            if key not in names and name not in names.values() and source.has(name):
                names[key] = name
    return names


def _collected(source: Source, names: Sequence[str], numbers: Sequence[str]) -> pl.DataFrame:
    labels = [name for name in names if name not in numbers]
    scan = source.scan(names, Uses(labels, numbers, numbers))
    with explained(f"read {source.owner}"):
        given = scan if isinstance(scan, pl.DataFrame) else scan.collect()
    if given.is_empty():
        raise InputError(f"{source.owner} is empty.")
    plain_columns = (unwrapped(given, name, dtype) for name, dtype in given.schema.items())
    return given.with_columns(column for column in plain_columns if column is not None)


def _action_labels(columns: Sequence[str], actions: pl.Series) -> dict[str, str]:
    """Finds the columns that are named after known actions, each with its action as text."""
    if not columns or actions.dtype.is_nested():
        return {}
    if not is_text(actions.dtype):
        text = [column.strip() for column in columns]
        if actions.dtype.is_float():
            text = [header.replace(",", ".") for header in text]
        # Times as text, so that a header such as "notes" is no fault.
        known = actions.cast(pl.String) if actions.dtype.is_temporal() else actions
        ours, theirs = shared_codes(known.to_frame(), pl.DataFrame({"header": text}))
        places = np.flatnonzero(np.isin(theirs, ours)).tolist()
        return {columns[place]: text[place] for place in places}
    spelled: dict[str, list[str]] = {}
    for label in actions.drop_nulls():
        spelled.setdefault(plain(label), []).append(label)
    alike = {column: spelled.get(plain(column), []) for column in columns}
    return {name: same[0] if len(same) == 1 else name for name, same in alike.items() if same}


def _lengthened(
    source: Source, names: Mapping[str, str], labels: Mapping[str, str], others: Sequence[str]
) -> tuple[pl.DataFrame, list[str]]:
    """Makes a wide table long, ending with action and probability, and lists the unread columns.

    Other columns of probabilities are actions that were never logged, if the rows need them.
    """
    position = [names[POSITION]] if POSITION in names else []
    given = _collected(source, [*names.values(), *others], [*position, *others])
    # An empty cell leaves an action out.
    cells = {name: _numbers(given[name]).set(_is_empty(given[name]), 0) for name in others}
    totals = np.sum([cells[name].to_numpy() for name in labels], axis=0)
    if not sums_to_one(totals, len(labels)).all():
        sound = (name for name in others if cells[name].is_between(0, 1).fill_null(False).all())
        extra = {name: name.strip() for name in sound if name not in labels}
        more = np.sum([totals, *(cells[name].to_numpy() for name in extra)], axis=0)
        if np.all(sums_to_one(more, len(labels) + len(extra)) | (more == 0)):
            labels = {**labels, **extra}
    keys = given.select(names.values())
    for name in labels:
        _refuse_cell(_is_no_probability(cells[name]), given[name], keys, source, _PROBABILITY)
    rows = np.tile(np.arange(given.height), len(labels))
    action = pl.Series("action", list(labels.values())).gather(np.arange(len(rows)) // given.height)
    probability = pl.concat([cells[name].alias("probability") for name in labels])
    long = pl.DataFrame([*(column.gather(rows) for column in keys), action, probability])
    return long, [name for name in others if name not in labels]


def _is_empty(values: pl.Series) -> pl.Series:
    if is_text(values.dtype):
        return values.cast(pl.String).str.strip_chars().fill_null("") == ""
    return nan_as_null(values).is_null()


def _is_no_probability(numbers: pl.Series) -> pl.Series:
    return ~numbers.is_between(0, 1 + 1e-6).fill_null(False)


def _refuse_cell(
    wrong: pl.Series, values: pl.Series, keys: pl.DataFrame, source: Source, need: str
) -> None:
    for row in wrong.arg_true()[:1]:
        where = f", in the row {described(keys, row)}" if keys.width else ""
        raise InputError(
            f"{source.owner} has {shown(values[row])} in column {values.name!r}{where}. "
            f"It must be {need}."
        )


def _checked(given: pl.DataFrame, names: Mapping[str, str], source: Source) -> pl.DataFrame:
    """Checks each cell, and gives the columns their standard names and types."""
    keys = given.drop(names[PROBABILITY])

    def refuse(wrong: pl.Series, key: str, need: str) -> None:
        _refuse_cell(wrong, given[names[key]], keys, source, need)

    frame = pl.DataFrame({key: nan_as_null(given[name]) for key, name in names.items()})
    refuse(frame[ACTION].is_null(), ACTION, "a label")
    probability = _numbers(frame[PROBABILITY])
    refuse(_is_no_probability(probability), PROBABILITY, _PROBABILITY)
    if POSITION in frame:
        position = _numbers(frame[POSITION])
        whole = (position == position.floor()) & position.is_between(0, 2**32)
        refuse(~whole.fill_null(False), POSITION, "a position in the episode, from 0")
        frame = frame.with_columns(position.cast(pl.Int64))
    return composed(frame.drop(ACTION)).with_columns(frame[ACTION], probability)


def _numbers(values: pl.Series) -> pl.Series:
    if is_text(values.dtype):
        return parse_numbers(values.cast(pl.String)).alias(values.name)
    if values.dtype.is_numeric() or values.dtype == pl.Boolean:
        return values.cast(pl.Float64)
    return pl.Series(values.name, [None] * len(values), pl.Float64)


def _normalised(
    frame: pl.DataFrame, keys: pl.DataFrame, action: str, source: Source, ignored: str
) -> pl.DataFrame:
    """Checks that each observation has one distribution, and takes the rounding out of its sum."""
    entries, first_rows = intern(frame.drop(PROBABILITY), frame.height)
    if len(first_rows) < frame.height:
        row = int(np.flatnonzero(first_rows[entries] != np.arange(frame.height))[0])
        if None in keys.row(row):
            ignored += " An empty cell is a label too: if cells are merged, fill each."
        raise InputError(f"{source.owner} has two rows for {described(keys, row)}.{ignored}")
    groups, first_rows = intern(frame.drop(ACTION, PROBABILITY), frame.height)
    probability = frame[PROBABILITY].to_numpy()
    totals = np.bincount(groups, probability).astype(np.float64)
    wrong = np.flatnonzero(~sums_to_one(totals, int(np.bincount(groups).max())) & (totals > 0))
    if len(wrong):
        row = int(first_rows[wrong[0]])
        where = f" for {described(keys.drop(action), row)}" if keys.width > 1 else ""
        raise InputError(
            f"{source.owner} has probabilities that sum to {totals[wrong[0]]:.9g}, not 1,{where}. "
            f"Rounded ones need six decimals.{ignored}".replace(",.", ".")
        )
    # Zeros only, as for a terminal state, leave the observation uncovered.
    covered = totals[groups] > 0
    if not covered.any():
        raise InputError(f"{source.owner} has probabilities that sum to 0, not 1.")
    scaled = probability / np.where(covered, totals[groups], 1.0)
    return frame.with_columns(pl.Series(PROBABILITY, scaled)).filter(covered)
