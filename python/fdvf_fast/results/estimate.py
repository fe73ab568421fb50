"""An estimate is one policy's value, with its interval and its warnings."""

from __future__ import annotations

from typing import TYPE_CHECKING, Literal

from fdvf_fast.results.diagnostics import Diagnostics
from fdvf_fast.results.record import LogSummary, Record
from fdvf_fast.results.words import text
from fdvf_fast.results.words.summary import Summarised, Summary
from fdvf_fast.stored import Stored

if TYPE_CHECKING:
    from matplotlib.axes import Axes

# Stored results name all three under this module.
__all__ = ["Diagnostics", "Estimate", "LogSummary"]


class Estimate(Record, Summarised, Stored):
    """`evaluate` returns this estimate of one policy's value. It prints as a summary."""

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
        from fdvf_fast.results.pages import plots

        return plots.shown(plots.of_estimate(self, kind), ax)

    def _summary(self) -> Summary:
        return text.of_estimate(self)
