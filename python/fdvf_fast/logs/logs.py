"""The description of a log: where it is, and which column plays which part."""

from collections.abc import Mapping, Sequence
from dataclasses import KW_ONLY, dataclass, field
from numbers import Integral, Real
from typing import Any, Literal, TypeAlias

import polars as pl

from fdvf_fast.errors import InputError
from fdvf_fast.sources.columns import Column
from fdvf_fast.sources.faults import RESHAPE
from fdvf_fast.sources.opening import SourceLike, check_source

ColumnLike: TypeAlias = str | pl.Expr

LONGEST_MEMORY = 100


@dataclass(frozen=True, eq=False)
class Logs:
    """A log with a row per step. Nothing is read until it is evaluated.

    Each part is a column's name or a polars expression. Expressions see one whole episode at a
    time, in step order; only `episode` sees the log as it is stored.

    Args:
        source: A path, folder, glob or list of paths (Parquet, CSV, JSON, Arrow, .xlsx, .zip,
            Stata, SAS or SPSS); a polars or pandas frame; a dict of arrays; or an Arrow stream.
        episode: What identifies an episode: one column or several. None makes each row one.
        step: What orders an episode's rows. Integers must be consecutive. None means row order.
        observation: What the policies see: one column or several. Null is a label too.
        action: The action taken. It may be null where there was no choice.
        reward: The reward that followed it.
        outcome: In place of `reward`, a result that counts once, at the episode's end. Its column
            may repeat it, or be null before. False says that rewards which repeat are to be summed.
        propensity: The probability that the logging policy gave the action taken, or one number
            for all rows. A `behavior=` replaces it, but `Inferred` only fills its gaps.
        available: False where there was no choice: every policy takes the logged action.
        truncated: True on the last row of an episode that would have gone on.
        cluster: The independent unit, such as the user, where several episodes share one.
        sample_weight: An episode's survey or subsampling weight, of any scale.
        memory: How many earlier steps the policies remember. Each observation column and the
            action column `x` add `x_lag1` to `x_lag{memory}` to the observation; these are null
            before the start of the episode.
        read_options: Keywords for polars' reader, for a file that can be read in two ways.
    """

    source: SourceLike = field(repr=False)
    _: KW_ONLY
    episode: ColumnLike | Sequence[ColumnLike] | None = "episode"
    step: ColumnLike | None = "step"
    observation: ColumnLike | Sequence[ColumnLike] = "observation"
    action: ColumnLike = "action"
    reward: ColumnLike = "reward"
    outcome: ColumnLike | Literal[False] | None = None
    propensity: ColumnLike | float = "propensity"
    available: ColumnLike | None = None
    truncated: ColumnLike | None = None
    cluster: ColumnLike | None = None
    sample_weight: ColumnLike | None = None
    memory: int = 0
    read_options: Mapping[str, Any] = field(default_factory=dict)

    def __post_init__(self) -> None:
        check_source(self.source, self.read_options)
        for part in ("episode", "step", "available", "truncated", "cluster", "sample_weight"):
            if getattr(self, part) is not None:
                check_column(part, getattr(self, part), several=part == "episode")
        for part in ("observation", "action", "reward"):
            check_column(part, getattr(self, part), several=part == "observation")
        if self.outcome is not None and self.outcome is not False:
            check_column("outcome", self.outcome)
            if not (isinstance(self.reward, str) and self.reward == "reward"):
                raise InputError(
                    "Give reward= or outcome=, not both. To compare on both, keep outcome=, and "
                    "list the two columns in rewards=."
                )
        if not isinstance(self.propensity, Real):
            check_column("propensity", self.propensity)
        elif not 0 < float(self.propensity) <= 1:
            raise InputError(f"propensity={self.propensity!r} is outside (0, 1].")
        if not is_count(self.memory, least=0):
            raise InputError(f"memory={self.memory!r} is not a whole number of steps, 0 or more.")
        if self.memory > LONGEST_MEMORY:
            raise InputError(
                f"memory= takes up to {LONGEST_MEMORY} steps, not {self.memory}. Give the "
                "observation a summary of the past instead, such as "
                "pl.col(name).shift().cum_sum()."
            )


def measured(logs: Logs) -> ColumnLike:
    """Gives the log's outcome if it has one, and otherwise its reward."""
    return logs.outcome if isinstance(logs.outcome, str | pl.Expr) else logs.reward


def named_columns(logs: Logs, *, with_propensity: bool) -> set[str]:
    """Names the columns that the parts of a log read."""
    parts = [logs.observation, logs.action, measured(logs), logs.available, logs.truncated]
    parts += [logs.cluster, logs.sample_weight]
    parts += [logs.episode, logs.step] * (logs.episode is not None)
    if with_propensity and isinstance(logs.propensity, str | pl.Expr):
        parts.append(logs.propensity)
    columns = (column for part in parts if part is not None for column in as_list(part))
    return {name for column in columns for name in Column.of(column).reads or ()}


def as_list(columns: ColumnLike | Sequence[ColumnLike]) -> list[ColumnLike]:
    return [columns] if isinstance(columns, str | pl.Expr) else list(columns)


def check_column(part: str, value: object, *, several: bool = False) -> None:
    columns = value if several and isinstance(value, list | tuple) else [value]
    if not columns or not all(isinstance(column, str | pl.Expr) for column in columns):
        also = ", or a list of them" if several else ""
        hint = f" {RESHAPE}" * (not several and isinstance(value, list | tuple))
        raise InputError(
            f"{part}= takes a column's name or a polars expression{also}, not {value!r:.80}.{hint}"
        )


def is_count(value: object, *, least: int) -> bool:
    return isinstance(value, Integral) and not isinstance(value, bool) and int(value) >= least
