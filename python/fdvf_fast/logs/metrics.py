"""What is measured, and which way is better."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import KW_ONLY, dataclass
from numbers import Real
from typing import TypeAlias

import polars as pl

from fdvf_fast.errors import InputError
from fdvf_fast.logs.logs import ColumnLike, Logs, check_column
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
    """

    column: ColumnLike
    _: KW_ONLY
    greater_is_better: bool = True
    margin: float | None = None
    per: ColumnLike | float | None = None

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
        if not (self.per is None or isinstance(self.per, str | pl.Expr) or _is_positive(self.per)):
            raise InputError(f"per takes a column, an expression or 1, not {self.per!r:.80}.")


RewardsLike: TypeAlias = (
    ColumnLike | Metric | Sequence[ColumnLike | Metric] | Mapping[str, ColumnLike | Metric]
)


def _is_positive(value: object, sign: int = 1) -> bool:
    is_number = isinstance(value, Real) and not isinstance(value, bool)
    return is_number and 0 < sign * float(value) < math.inf  # type: ignore[arg-type]


def named_metrics(logs: Logs, rewards: RewardsLike | None) -> dict[str, Metric]:
    if rewards is None:
        stored = isinstance(Column.of(logs.reward).source, str)
        return {_name(logs.reward) if stored else "reward": Metric(logs.reward)}
    given = rewards.values() if isinstance(rewards, Mapping) else rewards
    items = list(given) if isinstance(rewards, Mapping | list | tuple) else [rewards]  # type: ignore[arg-type]
    check_column(
        "rewards",
        [item.column if isinstance(item, Metric) else item for item in items],
        several=True,
    )
    metrics = [item if isinstance(item, Metric) else Metric(item) for item in items]  # type: ignore[arg-type]
    names = list(
        map(str, rewards)
        if isinstance(rewards, Mapping)
        else (_name(metric.column) for metric in metrics)
    )
    if len(set(names)) < len(names):
        raise InputError("rewards= names a metric twice. Use a dict to give each its own name.")
    return dict(zip(names, metrics, strict=True))


def denominator_key(name: str) -> str:
    return f"\0per {name}"


def summed_columns(metrics: Mapping[str, Metric]) -> dict[str, Column]:
    """Each metric's own, then the denominators."""
    columns = {name: metric.column for name, metric in metrics.items()}
    for name, metric in metrics.items():
        if (per := metric.per) is not None:
            columns[denominator_key(name)] = (
                per if isinstance(per, str | pl.Expr) else pl.lit(float(per))
            )
    return {key: Column.of(column) for key, column in columns.items()}


def _name(column: ColumnLike) -> str:
    return column if isinstance(column, str) else Column.of(column).name
