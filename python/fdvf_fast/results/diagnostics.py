"""Diagnostics say how an estimate was reached."""

import math
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Any

import polars as pl

from fdvf_fast.results.words.summary import Heading, Summarised, Summary
from fdvf_fast.results.words.table import PrintedColumn, Table
from fdvf_fast.stored import Stored
from fdvf_fast.wording import Terms, counted, number

_TEXT, _NUMBER = pl.String, pl.Float64
_LADDER = {"rung": _TEXT, "value": _NUMBER, "stderr": _NUMBER, "weight": _NUMBER, "verdict": _TEXT}
_COLUMNS = {"column": _TEXT, "read_as": _TEXT, "missing": _NUMBER, "state_share": _NUMBER}
_COLUMNS |= {"least_support": _NUMBER, "where": _TEXT}
MOST_COLUMNS_SHOWN = 10


@dataclass(frozen=True, eq=False, repr=False)
class Diagnostics(Summarised, Stored):
    steps: pl.DataFrame
    """This has a row for each step, with the readings that the method has."""
    details: Mapping[str, Any]
    """These are further readings, by name."""

    @property
    def ladder(self) -> pl.DataFrame:
        """Lists the estimators that `auto` tried, each with its share of the answer and why."""
        return pl.DataFrame(list(self.details.get("ladder", ())), schema=_LADDER)

    @property
    def columns(self) -> pl.DataFrame:
        """Gives a row for each column of the observation, if it has many.

        `state_share` is its part in what the log says of the hidden state. `least_support` is the
        effective share of the rows, from 0 to 1, `where` the target strays most from the log.
        """
        return pl.DataFrame(list(self.details.get("columns", ())), schema=_COLUMNS)

    def _summary(self) -> Summary:
        simple = {name: v for name, v in self.details.items() if isinstance(v, str | int | float)}
        findings = [
            f"{name}: {number(v) if isinstance(v, float) else v}" for name, v in simple.items()
        ]
        others = [name for name in self.details if name not in simple]
        findings += [f"Also in .details: {', '.join(others)}"] * bool(others)
        ranges = [
            (c.name, c[0], c.min(), c.max()) for c in self.steps.drop("step").cast(pl.Float64)
        ]
        frame = pl.DataFrame(ranges, ["reading", "first step", "least", "most"], orient="row")
        title = Heading(f"Readings over {counted(self.steps.height, 'step')} (.steps)")
        return Summary([list(self._story(Terms())), [title, Table.of(frame, "{:,.6g}")], findings])

    def _story(self, terms: Terms) -> Iterator[str | Table]:
        """Tells which estimators were tried, and which columns say most of the hidden state."""
        if rows := self.ladder.fill_null(math.nan).rows():
            rungs, values, errors, weights, reasons = zip(*rows, strict=True)
            yield Heading("Estimators that were tried")
            columns = [
                PrintedColumn("estimator", list(map(terms, rungs))),
                PrintedColumn("value", list(map(number, values, errors)), numeric=True),
                PrintedColumn("stderr", list(map(number, errors, errors)), numeric=True),
                PrintedColumn("share", [f"{weight:.0%}" for weight in weights], numeric=True),
                PrintedColumn("why", list(map(terms, reasons))),
            ]
            yield Table(columns)
        if self.columns.height:
            ranked = self.columns.sort("state_share", descending=True, maintain_order=True)
            shown = ranked.head(MOST_COLUMNS_SHOWN).drop("least_support", "where")
            titles = {"read_as": "read as", "state_share": "share of the hidden state"}
            yield Heading("Columns")
            yield Table.of(shown.rename(titles), "{:.0%}")
            thinnest = ranked.drop_nulls("least_support").sort("least_support", maintain_order=True)
            for name, *_, support, where in thinnest.head(1).rows():
                yield (
                    f"The policy strays most from the log where {name} is {where}: there, the log "
                    f"is worth {support:.0%} of its rows."
                )
