"""What is measured, and which way is better."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import KW_ONLY, dataclass, replace
from numbers import Real
from typing import TypeAlias

import polars as pl

from fdvf_fast.errors import InputError
from fdvf_fast.logs.logs import ColumnLike, Logs, check_column, measured
from fdvf_fast.sources.columns import Column


@dataclass(frozen=True, eq=False)
class Metric:
    """A reward with a direction, a guard-rail or a denominator.

    Args:
        column: A column's name or a polars expression.
        greater_is_better: False for a cost. Verdicts and ranks follow it; reported signs never do.
        margin: The loss that is tolerated, in the metric's own units. A negative margin asks for
            an improvement of at least that much.
        per: A column or expression that makes it a ratio of two expected sums, such as revenue per
            order. 1 makes it the mean for a step.
        outcome: True counts it once, at the episode's end. False sums every row, even if each
            episode repeats one value. None follows `Logs(outcome=)`.
    """

    column: ColumnLike
    _: KW_ONLY
    greater_is_better: bool = True
    margin: float | None = None
    per: ColumnLike | float | None = None
    outcome: bool | None = None

    def __post_init__(self) -> None:
        check_column("Metric: column", self.column)
        if self.greater_is_better not in (True, False):
            raise InputError(
                f"greater_is_better must be True or False, not {self.greater_is_better!r}."
            )
        if not (self.margin is None or _is_positive(self.margin) or _is_positive(self.margin, -1)):
            raise InputError(
                "margin is the loss that is tolerated, as a positive number, or the least "
                f"improvement, as a negative one; not {self.margin!r}."
            )
        if not (self.outcome is None or isinstance(self.outcome, bool)):
            raise InputError(f"A Metric's outcome is True or False, not {self.outcome!r:.80}.")
        if not (self.per is None or isinstance(self.per, str | pl.Expr) or _is_positive(self.per)):
            raise InputError(f"per takes a column, an expression or 1, not {self.per!r:.80}.")


RewardsLike: TypeAlias = (
    ColumnLike | Metric | Sequence[ColumnLike | Metric] | Mapping[str, ColumnLike | Metric]
)


def _is_positive(value: object, sign: int = 1) -> bool:
    is_number = isinstance(value, Real) and not isinstance(value, bool)
    return is_number and 0 < sign * float(value) < math.inf  # type: ignore[arg-type]


def named_metrics(logs: Logs, rewards: RewardsLike | None) -> dict[str, Metric]:
    """Names the metrics, and settles which of them are outcomes."""
    if rewards is None:
        column = Column.of(measured(logs))
        unnamed = "outcome" if isinstance(logs.outcome, pl.Expr) else "reward"
        rewards = {column.name if isinstance(column.source, str) else unnamed: measured(logs)}
    given = rewards.values() if isinstance(rewards, Mapping) else rewards
    items = list(given) if isinstance(rewards, Mapping | list | tuple) else [rewards]  # type: ignore[arg-type]
    columns = [item.column if isinstance(item, Metric) else item for item in items]
    check_column("rewards", columns, several=True)
    metrics = [item if isinstance(item, Metric) else Metric(item) for item in items]  # type: ignore[arg-type]
    keys = rewards if isinstance(rewards, Mapping) else [each.column for each in metrics]
    names = [Column.of(key).name if isinstance(key, pl.Expr) else str(key) for key in keys]
    if len(set(names)) < len(names):
        raise InputError("rewards= names a metric twice. Use a dict to give each its own name.")
    for place, metric in enumerate(metrics):
        if metric.outcome is None:
            metrics[place] = replace(metric, outcome=_is_outcome(metric.column, logs))
    return dict(zip(names, metrics, strict=True))


def _is_outcome(given: ColumnLike, logs: Logs) -> bool | None:
    """Tells whether a column is the log's outcome or a function of it, or None if nothing says."""
    if logs.outcome is None or logs.outcome is False:
        return logs.outcome
    column, outcome = Column.of(given), Column.of(logs.outcome)
    if column.expression.meta.undo_aliases().meta.eq(outcome.expression.meta.undo_aliases()):
        return True
    reads, final = set(column.reads or ()), set(outcome.reads or ())
    if not outcome.row_wise or len(final) != 1 or reads.isdisjoint(final):
        return None
    if reads == final and column.row_wise:
        return True
    raise InputError(
        f"A metric, {column.title}, mixes the outcome with other rows or columns. Pass "
        "Metric(..., outcome=True) to count it once, or outcome=False to sum it over the rows."
    )


def denominator_key(name: str) -> str:
    return f"\0per {name}"


def summed_columns(logs: Logs, metrics: Mapping[str, Metric]) -> dict[str, Metric]:
    """Lists the sums that the metrics need: each metric's own, then the denominators."""
    columns = dict(metrics)
    for name, metric in metrics.items():
        if metric.per is not None:
            per = metric.per if isinstance(metric.per, str | pl.Expr) else pl.lit(float(metric.per))
            columns[denominator_key(name)] = Metric(per, outcome=bool(_is_outcome(per, logs)))
    return columns
