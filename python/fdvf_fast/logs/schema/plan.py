"""What to read from a log and what to compute from it, settled before any row is read."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from itertools import product
from typing import Any, NamedTuple

import polars as pl

from fdvf_fast.errors import InputError
from fdvf_fast.logs.encode.wide import Field
from fdvf_fast.logs.ingest.times import DateFormat
from fdvf_fast.logs.logs import ColumnLike, Logs, as_list, is_count, measured
from fdvf_fast.logs.metrics import Metric, denominator_key
from fdvf_fast.sources.columns import Column
from fdvf_fast.sources.faults import explained
from fdvf_fast.sources.source import Source, Uses
from fdvf_fast.wording import Terms, noun_in

SHARD_EPISODES = 1 << 16
SHARD_ROWS = 1 << 21
SHARD_VALUES = 1 << 23

POSITION = "step"
"""Rules call the position in the episode by this name, where the log has no such column."""
POSITION_COLUMN = Column.of("__fdvf_position")
"""This is the position in the episode, from 0, whatever columns the log has."""
OBSERVED = "__fdvf_observed/"


def observed(name: str) -> Column:
    """Names a column of the observation as a table sees it: after any expression that makes it."""
    return Column.of(OBSERVED + name)


@dataclass(frozen=True)
class Observation:
    """One way of taking a row's observation. Policies that read other columns get another."""

    names: tuple[str, ...]
    coded: tuple[str, ...]
    """These columns make up the cells, together with the action."""
    fields: tuple[Field, ...] = ()
    """A wide observation has a field for each column, and one that is a label has none."""


class Derived(NamedTuple):
    """Shard columns that are worked out from `inputs`, by `encode(rows, units)`."""

    inputs: Sequence[Column]
    encode: Callable[..., Mapping[str, Any]]


@dataclass(frozen=True)
class Plan:
    """All that is needed to turn whole episodes into a shard, here or on a worker."""

    header: tuple[str, ...]
    episode: tuple[Column, ...]
    step: Column | None
    observation: tuple[Column, ...]
    action: Column
    memory: int
    rewards: Mapping[str, Column]
    at_end: Mapping[str, bool | None]
    """This tells whether each of the rewards is an outcome, or None where the user did not say."""
    propensity: Column | float | None
    """This is None where the propensities are filled in after reading."""
    available: Column | None
    truncated: Column | None
    cluster: Column | None
    weight: Column | None
    segment: Column | None
    outcomes: frozenset[str]
    """These columns are known only once the action is."""
    added: frozenset[str]
    """Expressions may read these names, though the log lacks them: aliases, lags and the step."""
    horizon: int | None
    counts_quickly: bool
    shard_episodes: int
    most_rows: int

    numbers: Mapping[str, Column] = field(default_factory=dict)
    labels: Mapping[str, Column] = field(default_factory=dict)
    counted: tuple[Column, ...] | None = None
    """Actions are to be counted within these columns, or within the observation if it is empty."""
    infers: bool = False
    """It is true if missing propensities are to be inferred."""
    dosed: bool = False
    """It is true if the action is kept as a number, and not as a label."""
    joined: tuple[Column, ...] = ()
    """These columns join some observation, because a policy chooses by them."""
    observations: tuple[Observation, ...] = ()
    derived: tuple[Derived, ...] = ()
    date_format: DateFormat | None = None
    """For steps that are dates in text, this is settled once the log can be scanned."""

    @property
    def declared_names(self) -> list[str]:
        """Names the observation's columns, as `Logs` gives them, and their lags."""
        return [column.name for column in self.observation] + list(self.lags)

    @property
    def lags(self) -> dict[str, tuple[str, int]]:
        return _lags([*self.observation, self.action], self.memory)

    @property
    def fields(self) -> tuple[Field, ...]:
        """Lists the fields of all wide observations, which a shard holds side by side."""
        named = {field.name: field for seen in self.observations for field in seen.fields}
        return tuple(named.values())

    @property
    def shard_rows(self) -> int:
        values = sum(field.width for field in self.fields)
        return min(self.most_rows, SHARD_VALUES // max(values, 1))

    @property
    def clocks(self) -> set[str]:
        """Gives the names under which a policy may read the step."""
        stored = {self.step.source} if self.step and isinstance(self.step.source, str) else set()
        return stored | ({POSITION} & self.added) | {POSITION_COLUMN.name}

    @property
    def terms(self) -> Terms:
        """Results use the names of the episode's, the step's and the segments' columns."""
        parts = {"episode": self.episode[0] if len(self.episode) == 1 else None, "step": self.step}
        words = {part: noun_in(c.name) for part, c in parts.items() if c and c.is_stored}
        if self.segment and self.segment.name != "literal":
            words["segment"] = self.segment.name
        return Terms(**{part: word for part, word in words.items() if word})

    def is_added(self, name: str) -> bool:
        return name in self.added or name == POSITION_COLUMN.name or name.startswith(OBSERVED)

    def part_of(self, key: str) -> str:
        """Says what messages call the summed column with this key."""
        if self.at_end[key]:
            return "outcome"
        return "denominator" if key.startswith(denominator_key("")) else "reward"

    def columns(self) -> list[tuple[str, Column]]:
        """Lists every column that is evaluated, with the keyword that named it."""
        parts: dict[str, Sequence[Column | float | None]] = {
            "episode": self.episode,
            "step": [self.step],
            "observation": self.observation,
            "action": [self.action],
            "joined": self.joined,
            **{
                part: [column for key, column in self.rewards.items() if self.part_of(key) == part]
                for part in ("reward", "outcome", "denominator")
            },
            "propensity": [self.propensity],
            "available": [self.available],
            "truncated": [self.truncated],
            "cluster": [self.cluster],
            "sample_weight": [self.weight],
            "by": [self.segment],
            "": [*self.numbers.values(), *self.labels.values(), *(self.counted or ())],
        }
        inputs = (column for derived in self.derived for column in derived.inputs)
        pairs = ((part, column) for part, columns in parts.items() for column in columns)
        named = [(part, column) for part, column in pairs if isinstance(column, Column)]
        return named + [("probability" if column.is_amount else "", column) for column in inputs]

    @property
    def row_wise(self) -> bool:
        """Tells whether a row is right or wrong whatever the rest of its episode holds."""
        positions = {POSITION_COLUMN.name} | ({POSITION} & self.added)
        if self.horizon or self.truncated or self.memory or any(self.at_end.values()):
            return False
        columns = (column for part, column in self.columns() if part != "episode")
        return all(each.row_wise and positions.isdisjoint(each.reads or ()) for each in columns)


def make_plan(
    logs: Logs,
    source: Source,
    *,
    horizon: int | None = None,
    rewards: Mapping[str, Metric] = {},
    by: ColumnLike | None = None,
) -> Plan:
    """Finds the columns that play each part. What policies need is added to the plan later."""
    if horizon is not None and not is_count(horizon, least=1):
        raise InputError(f"horizon={horizon!r} is not a whole number of steps, 1 or more.")
    observation, action = expanded(logs.observation, source), Column.of(logs.action)
    lags = _lags([*observation, action], logs.memory)
    names = [*(column.name for column in (*observation, action)), *lags]
    for name in names:
        if names.count(name) > 1:
            raise InputError(
                f"Two of the observation and action columns are called {name!r}. "
                "Give an expression another name with .alias()."
            )
    stored = {column.name for column in (*observation, action) if isinstance(column.source, str)}
    added = frozenset(name for name in {*names, POSITION} - stored if not source.has(name))
    for name in lags:
        if name not in added:
            raise InputError(f"memory= adds a column {name!r}, which the log already has.")

    given = logs.propensity
    summed = {key: Column.of(metric.column) for key, metric in rewards.items()}
    return Plan(
        header=tuple(source.header),
        episode=() if logs.episode is None else expanded(logs.episode, source),
        step=None if logs.episode is None else _optional(logs.step),
        observation=observation,
        action=action,
        memory=int(logs.memory),
        rewards=summed,
        at_end={key: metric.outcome for key, metric in rewards.items()},
        propensity=Column.of(given) if isinstance(given, str | pl.Expr) else float(given),
        available=_optional(logs.available),
        truncated=_optional(logs.truncated),
        cluster=_optional(logs.cluster),
        weight=_optional(logs.sample_weight),
        segment=_optional(by),
        outcomes=_outcome_names(logs, summed.values()),
        added=added,
        horizon=None if horizon is None else int(horizon),
        counts_quickly=source.counts_quickly,
        shard_episodes=SHARD_EPISODES,
        most_rows=SHARD_ROWS,
    )


def expanded(columns: ColumnLike | Sequence[ColumnLike], source: Source) -> tuple[Column, ...]:
    """Replaces selectors such as `pl.col("a", "b")` by the columns that they name."""
    found: list[ColumnLike] = []
    for column in as_list(columns):
        if isinstance(column, pl.Expr) and column.meta.has_multiple_outputs():
            with explained(f"evaluate {column}"):
                whole = source.scan(source.header, Uses()).lazy()
                names = whole.select(column).collect_schema().names()
            if not names or not column.meta.is_column_selection():
                raise InputError(f"{column} must name columns, or give exactly one.")
            found += names
        else:
            found.append(column)
    return tuple(map(Column.of, found))


def _outcome_names(logs: Logs, summed: Iterable[Column]) -> frozenset[str]:
    """Names the columns that follow from the action. An expression of several may read others."""
    given = logs.action, measured(logs), logs.propensity, logs.truncated
    columns = [*summed, *(Column.of(part) for part in given if isinstance(part, str | pl.Expr))]
    single = (column for column in columns if column.row_wise and len(column.reads or ()) == 1)
    names = {name for column in single for name in column.reads or ()}
    return frozenset({Column.of(logs.action).name, *names})


def _optional(column: ColumnLike | None) -> Column | None:
    return None if column is None else Column.of(column)


def _lags(columns: Sequence[Column], memory: int) -> dict[str, tuple[str, int]]:
    """Gives each memory column the column that it remembers, and from how many steps ago."""
    pairs = product(range(1, memory + 1), (column.name for column in columns))
    return {f"{name}_lag{lag}": (name, lag) for lag, name in pairs}
