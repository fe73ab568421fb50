"""What to read from a log and what to compute from it, settled before any row is read."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import polars as pl

from fdvf_fast.errors import InputError
from fdvf_fast.logs.joining import joined_names, outcome_names
from fdvf_fast.logs.logs import ColumnLike, Logs, as_list, is_count
from fdvf_fast.logs.metrics import denominator_key
from fdvf_fast.logs.times import DateFormat
from fdvf_fast.logs.wide import Field
from fdvf_fast.policies.policy import Counts, Policy
from fdvf_fast.policies.rules import Rule
from fdvf_fast.sources.columns import Column
from fdvf_fast.sources.faults import explained
from fdvf_fast.sources.source import Source, Uses

SHARD_EPISODES = 1 << 16
SHARD_ROWS = 1 << 21
SHARD_VALUES = 1 << 23
POSITION = "step"
"""What rules call the position in the episode, where the log has no column of that name."""


@dataclass(frozen=True)
class Wide:
    """For an observation of many columns."""

    fields: tuple[Field, ...]
    coded: tuple[str, ...]
    """Those that also make up the cells, since a policy's table lists them."""


@dataclass(frozen=True)
class Plan:
    """All that is needed to turn whole episodes into a shard, here or on a worker."""

    header: tuple[str, ...]
    episode: tuple[Column, ...]
    step: Column | None
    observation: tuple[Column, ...]
    joined: tuple[Column, ...]
    """Further columns that policies choose by."""
    outcomes: frozenset[str]
    """The columns that are known only once the action is."""
    wide: Wide | None
    action: Column
    memory: int
    rewards: Mapping[str, Column]
    propensity: Column | Rule | float | None
    """None if it is filled in once the vocabulary is known."""
    available: Column | None
    truncated: Column | None
    cluster: Column | None
    weight: Column | None
    segment: Column | None
    numbers: Mapping[str, Column]
    labels: Mapping[str, Column]
    rules: Mapping[str, Rule]
    """The targets that are computed row by row, by their shard column."""
    counted: tuple[Column, ...] | None
    added: frozenset[str]
    """Names that the log lacks and expressions may read: aliases, lags and the position."""
    tabled: frozenset[str]
    """What a rule may read and still be a table."""
    horizon: int | None
    counts_quickly: bool
    shard_episodes: int
    shard_rows: int
    date_format: DateFormat | None = None
    """For steps that are dates written as text. It is settled once the log can be scanned."""

    @property
    def observation_names(self) -> list[str]:
        return [*self.declared_names, *(column.name for column in self.joined)]

    @property
    def declared_names(self) -> list[str]:
        return [column.name for column in self.observation] + list(self.lags)

    @property
    def cell_names(self) -> Sequence[str]:
        return self.observation_names if self.wide is None else self.wide.coded

    @property
    def lags(self) -> dict[str, tuple[str, int]]:
        return _lags([*self.observation, self.action], self.memory)

    def columns(self) -> list[tuple[str, Column]]:
        """Every column that is evaluated, with the keyword that named it."""
        parts: dict[str, Sequence[Column | Rule | float | None]] = {
            "episode": self.episode,
            "step": [self.step],
            "observation": self.observation,
            "action": [self.action],
            "joined": self.joined,
            **{
                part: [own for key, own in self.rewards.items() if summed_part(key) == part]
                for part in ("reward", "denominator")
            },
            "propensity": [self.propensity],
            "available": [self.available],
            "truncated": [self.truncated],
            "cluster": [self.cluster],
            "sample_weight": [self.weight],
            "by": [self.segment],
            "": [*self.numbers.values(), *self.labels.values(), *(self.counted or ())],
        }
        rules = [rule for rule in (self.propensity, *self.rules.values()) if isinstance(rule, Rule)]
        return [
            (part, column)
            for part, columns in parts.items()
            for column in columns
            if isinstance(column, Column)
        ] + [
            ("" if rule.kind == "action" or rule.model else "probability", column)
            for rule in rules
            for column in rule.columns
        ]

    @property
    def row_wise(self) -> bool:
        """Whether a row is right or wrong whatever the rest of its episode holds."""
        return (
            self.horizon is None
            and self.truncated is None
            and not self.memory
            and all(
                column.row_wise
                and not (POSITION in self.added and POSITION in (column.reads or ()))
                for part, column in self.columns()
                if part != "episode"
            )
        )


def summed_part(key: str) -> str:
    """What messages call the summed column with this key."""
    return "denominator" if key.startswith(denominator_key("")) else "reward"


def target_column(name: str) -> str:
    return f"target/{name}"


def make_plan(
    logs: Logs,
    source: Source,
    targets: Mapping[str, Policy],
    behavior: Policy | Counts | None,
    *,
    horizon: int | None = None,
    rewards: Mapping[str, Column] = {},
    by: ColumnLike | None = None,
    numbers: Mapping[str, pl.Expr] = {},
    labels: Mapping[str, ColumnLike] = {},
    chosen_by: Sequence[str] = (),
    by_step: bool = True,
    wide: Wide | None = None,
) -> Plan:
    """`by_step` lets a rule that reads the step become a table with a row for each position.
    `chosen_by` names columns that a learned policy may read."""
    if horizon is not None and not is_count(horizon, least=1):
        raise InputError(f"horizon={horizon!r} is not a whole number of steps, 1 or more.")
    observation = _expanded(logs.observation, source)
    action = Column.of(logs.action)
    step = None if logs.step is None or logs.episode is None else Column.of(logs.step)
    names = [column.name for column in (*observation, action)]
    names += _lags([*observation, action], logs.memory)
    for name in names:
        if names.count(name) > 1:
            raise InputError(
                f"Two of the observation and action columns are called {name!r}. "
                "Give an expression another name with .alias()."
            )
    plain = {column.name for column in (*observation, action) if isinstance(column.source, str)}
    added = frozenset(name for name in {*names, POSITION} - plain if not source.has(name))
    for name in names[len(observation) + 1 :]:
        if name not in added:
            raise InputError(f"memory= adds a column {name!r}, which the log already has.")
    clocks = step_names(step, added)
    outcomes = outcome_names(logs, rewards.values())
    observed = set(names) - {action.name}
    joined = joined_names(
        logs, source, [*targets.values(), behavior], chosen_by, observed, outcomes | clocks
    )
    known = ((plain | added) & set(names)) | set(joined)
    if wide is not None:
        known &= {*wide.coded, action.name}
    if by_step:
        known |= clocks
    shadowed = {c.name for c in (*observation, action) if c.name not in (c.reads or ())} - added

    def row_rule(policy: Policy, title: str) -> Rule | None:
        rule = Rule.of(policy, title)
        if rule and (twice := rule.reads & shadowed):
            raise InputError(
                f"{title} reads {min(twice)!r}, which names both a column of the log and an "
                "expression. Give the expression another .alias()."
            )
        return rule if rule and not rule.reads_only(known, action.name) else None

    propensity: Column | Rule | float | None = None
    if isinstance(behavior, Policy):
        propensity = row_rule(behavior, "The behavior policy")
    elif behavior is None:
        given = logs.propensity
        propensity = Column.of(given) if isinstance(given, str | pl.Expr) else float(given)
    rules = {name: row_rule(policy, f"Policy {name!r}") for name, policy in targets.items()}
    return Plan(
        header=tuple(source.header),
        episode=() if logs.episode is None else _expanded(logs.episode, source),
        step=step,
        observation=observation,
        joined=tuple(map(Column.of, joined)),
        outcomes=frozenset(outcomes - observed),
        wide=wide,
        action=action,
        memory=int(logs.memory),
        rewards=rewards,
        propensity=propensity,
        available=_optional(logs.available),
        truncated=_optional(logs.truncated),
        cluster=_optional(logs.cluster),
        weight=_optional(logs.sample_weight),
        segment=_optional(by),
        numbers={key: Column.of(column) for key, column in numbers.items()},
        labels={key: Column.of(column) for key, column in labels.items()},
        rules={target_column(name): rule for name, rule in rules.items() if rule},
        counted=_expanded(behavior._columns, source) if isinstance(behavior, Counts) else None,
        added=added,
        tabled=frozenset(known),
        horizon=None if horizon is None else int(horizon),
        counts_quickly=source.counts_quickly,
        shard_episodes=SHARD_EPISODES,
        shard_rows=SHARD_ROWS
        if wide is None
        else min(SHARD_ROWS, SHARD_VALUES // sum(field.width for field in wide.fields)),
    )


def declared_names(logs: Logs, source: Source) -> list[str]:
    observation = _expanded(logs.observation, source)
    lags = _lags([*observation, Column.of(logs.action)], logs.memory)
    return [column.name for column in observation] + list(lags)


def _optional(column: ColumnLike | None) -> Column | None:
    return None if column is None else Column.of(column)


def step_names(step: Column | None, added: frozenset[str]) -> set[str]:
    """The names under which a rule may read the step."""
    stored = {step.source} if step and isinstance(step.source, str) else set()
    return stored | ({POSITION} & added)


def _lags(columns: Sequence[Column], memory: int) -> dict[str, tuple[str, int]]:
    """For each memory column, the column that it remembers, and from how many steps ago."""
    return {
        f"{column.name}_lag{lag}": (column.name, lag)
        for lag in range(1, memory + 1)
        for column in columns
    }


def _expanded(columns: ColumnLike | Sequence[ColumnLike], source: Source) -> tuple[Column, ...]:
    """With selectors such as `pl.col("a", "b")` replaced by the columns that they name."""
    expanded: list[ColumnLike] = []
    for column in as_list(columns):
        if isinstance(column, pl.Expr) and column.meta.has_multiple_outputs():
            with explained(f"evaluate {column}"):
                whole = source.scan(source.header, Uses()).lazy()
                names = whole.select(column).collect_schema().names()
            if not names or not column.meta.is_column_selection():
                raise InputError(f"{column} must name columns, or give exactly one.")
            expanded += names
        else:
            expanded.append(column)
    return tuple(map(Column.of, expanded))
