"""How an estimate was reached."""

import math
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import polars as pl

from fdvf_fast.results.words.summary import Heading, Summarised, Summary
from fdvf_fast.results.words.table import Column, Table
from fdvf_fast.stored import Stored
from fdvf_fast.wording import counted, number

_LADDER = {
    "rung": pl.String,
    "value": pl.Float64,
    "stderr": pl.Float64,
    "weight": pl.Float64,
    "verdict": pl.String,
}
_COLUMNS = {
    "column": pl.String,
    "read_as": pl.String,
    "missing": pl.Float64,
    "state_share": pl.Float64,
    "least_support": pl.Float64,
    "where": pl.String,
}
MOST_COLUMNS_SHOWN = 10


@dataclass(frozen=True, eq=False, repr=False)
class Diagnostics(Summarised, Stored):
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

    @property
    def columns(self) -> pl.DataFrame:
        """For an observation of many columns, a row for each.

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
        ladder: list[str | Table] = [
            Heading("Estimators that were tried (.ladder)"),
            ladder_table(self),
        ]
        steps = self.steps.drop("step")
        ranges = [
            Column("reading", steps.columns),
            Column("first step", [number(float(c[0])) for c in steps], numeric=True),
            Column("least", [number(float(c.to_numpy().min())) for c in steps], numeric=True),
            Column("most", [number(float(c.to_numpy().max())) for c in steps], numeric=True),
        ]
        title = Heading(f"Readings over {counted(steps.height, 'step')} (.steps)")
        readings: list[str | Table] = [title, Table(ranges)]
        columns: list[str | Table] = [Heading("Columns (.columns)"), *column_story(self)]
        return Summary(
            [
                ladder * bool(self.ladder.height),
                columns * bool(self.columns.height),
                readings,
                findings,
            ]
        )


def ladder_table(diagnostics: Diagnostics) -> Table:
    ladder = diagnostics.ladder.fill_null(math.nan)
    values = [number(*pair) for pair in ladder.select("value", "stderr").rows()]
    columns = [
        Column("estimator", ladder["rung"].to_list()),
        Column("value", values, numeric=True),
        Column("stderr", [number(stderr, stderr) for stderr in ladder["stderr"]], numeric=True),
        Column("share", [f"{weight:.0%}" for weight in ladder["weight"]], numeric=True),
        Column("why", ladder["verdict"].to_list()),
    ]
    return Table(columns)


def column_story(diagnostics: Diagnostics) -> list[str | Table]:
    """The columns that say most of the hidden state, and where the log's support is thinnest."""
    columns = diagnostics.columns.sort("state_share", descending=True, maintain_order=True)
    shown = columns.head(MOST_COLUMNS_SHOWN)
    table = [
        Column("column", shown["column"].to_list()),
        Column("read as", shown["read_as"].to_list()),
        Column("missing", [f"{share:.0%}" for share in shown["missing"]], numeric=True),
        Column(
            "share of the hidden state",
            [f"{share:.0%}" for share in shown["state_share"]],
            numeric=True,
        ),
    ]
    thinnest = (
        columns.drop_nulls("least_support").sort("least_support", maintain_order=True).head(1)
    )
    return [
        Table(table),
        *(
            f"The policy strays most from the log where {name} is {where}: there, the log is worth "
            f"{support:.0%} of its rows."
            for name, support, where in thinnest.select("column", "least_support", "where").rows()
        ),
    ]
