"""One policy's estimated value."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, Literal

import polars as pl
from scipy.special import stdtrit

from fdvf_fast.errors import Notice
from fdvf_fast.results import summary
from fdvf_fast.results.plain import plain
from fdvf_fast.wording import counted

if TYPE_CHECKING:
    from matplotlib.axes import Axes

_LADDER = {
    "rung": pl.String,
    "value": pl.Float64,
    "stderr": pl.Float64,
    "weight": pl.Float64,
    "verdict": pl.String,
}


def confidence_interval(
    value: float, stderr: float, level: float, freedom: float
) -> tuple[float, float]:
    half = float(stdtrit(freedom, (1 + level) / 2)) * stderr
    return value - half, value + half


@dataclass(frozen=True)
class LogSummary:
    """Episodes that stop before the horizon were taken to have ended, unless `censored`."""

    episodes: int
    rows: int
    shortest: int
    longest: int
    censored: int
    reaches_horizon: bool = False
    """Whether the longest episodes were counted only up to the horizon."""

    def __str__(self) -> str:
        same = self.shortest == self.longest
        lengths = f"{self.shortest:,} to " * (not same) + counted(self.longest, "step")
        text = f"{counted(self.episodes, 'episode')} of {lengths}"
        text += " within the horizon" * self.reaches_horizon
        if self.censored:
            text += f"; {self.censored:,} were cut off"
        if self.censored == self.episodes or (same and self.reaches_horizon):
            return text
        short = "the other short ones" if self.censored else "the short ones"
        whole = "the others" if self.censored else "all"
        return f"{text}; {whole if same else short} were taken to have ended"


@dataclass(frozen=True, eq=False, repr=False)
class Diagnostics:
    steps: pl.DataFrame
    """A row per step, with the readings that the method has."""
    details: Mapping[str, Any]
    """Further findings, by name."""

    @property
    def ladder(self) -> pl.DataFrame:
        """A row per estimator that `auto` tried, with its share of the answer and the reason.

        It is empty for the other methods.
        """
        rungs = self.details.get("ladder", ())
        rows = [[rung[name] for name in _LADDER] for rung in rungs]
        return pl.DataFrame(rows, schema=_LADDER, orient="row")

    def __repr__(self) -> str:
        return summary.of_diagnostics(self).text()

    def _repr_html_(self) -> str:
        return summary.of_diagnostics(self).html()


@dataclass(frozen=True, repr=False)
class Estimate:
    """What `evaluate` returns. It prints as a summary."""

    value: float
    stderr: float
    """NaN if the method has none; a warning then says why."""
    interval: tuple[float, float]
    method: str
    warnings: tuple[Notice, ...]
    policy: str
    reward: str
    level: float
    horizon: int | None
    discount: float
    log: LogSummary
    diagnostics: Diagnostics = field(compare=False)

    @property
    def reliable(self) -> bool:
        """False whenever there is evidence that the interval may miss."""
        return not any(notice.unreliable for notice in self.warnings)

    @property
    def effective_sample_size(self) -> float | None:
        """For weighted methods: how many unweighted episodes would be as informative."""
        return self.diagnostics.details.get("effective_sample_size")

    def to_dict(self) -> dict[str, Any]:
        """Every field and `reliable`, ready for `json.dumps`. NaN is None, and infinity "inf"."""
        return {"reliable": self.reliable} | plain(self)

    def plot(
        self,
        kind: Literal["value", "ladder", "weights", "coverage"] | None = None,
        *,
        ax: Axes | None = None,
    ) -> Axes:
        """Draws a chart on `ax`, or on a new pyplot figure.

        "value" is the estimate with its interval, and "ladder" adds the estimators that `auto`
        tried; the default is the ladder if there is one. "weights" and "coverage" go by step.
        """
        # Importing matplotlib takes longer than most evaluations.
        from fdvf_fast.results import plots

        return plots.shown(plots.of_estimate(self, kind), ax)

    def __repr__(self) -> str:
        return summary.of_estimate(self).text()

    def _repr_html_(self) -> str:
        return summary.of_estimate(self).html()
