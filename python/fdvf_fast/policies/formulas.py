"""The columns of a learned policy that `Logs` works out, and how to find them again later."""

from dataclasses import dataclass

import polars as pl

from fdvf_fast.errors import InputError
from fdvf_fast.logs.schema.plan import Plan
from fdvf_fast.sources.columns import Column
from fdvf_fast.stored import Stored


@dataclass(frozen=True, eq=False)
class Formula(Stored):
    """How a column was worked out from the log that a policy was learned on."""

    text: str
    reads: tuple[str, ...] = ()
    shadows: bool = False
    """Whether that log had another column of the same name."""
    source: str | pl.Expr | None = None
    """This is None if it reads other rows, or came from a saved policy, which holds no code."""

    @staticmethod
    def of(column: Column, shadows: bool = False) -> "Formula":
        reads = column.reads or ()
        source = reads[0] if column.is_stored else column.source if column.row_wise else None
        return Formula(str(column.expression.meta.undo_aliases()), reads, shadows, source)

    def required_source(self) -> str | pl.Expr:
        if self.source is None:
            raise InputError(
                f"The policy reads {self.text:.120}, which it cannot work out from one row. Add it "
                "to the log as a column with its own .alias(), and learn on that."
            )
        return self.source


def formulas_of(plan: Plan) -> dict[str, Formula]:
    """Gives a formula for each expression in the observation, and for each remembered column."""
    formulas = {
        column.name: Formula.of(column, shadows=not plan.is_added(column.name))
        for column in plan.observation
        if not isinstance(column.source, str)
    }
    texts = {column.name: Formula.of(column).text for column in (*plan.observation, plan.action)}
    lags = {lag: Formula(f"{texts[name]}.shift({by})") for lag, (name, by) in plan.lags.items()}
    return formulas | lags


def column_in(plan: Plan, name: str, learned: Formula | None, title: str) -> Column:
    """Finds in a later log what `name` meant in the log that the policy was learned on."""
    if learned is None or (name in plan.header and not learned.shadows and name not in _made(plan)):
        return Column.of(name)
    if (later := formulas_of(plan).get(name)) and later.text == learned.text:
        return _made(plan)[name] if later.shadows else Column.of(name)
    if learned.source is not None:
        return Column.of(learned.source)
    raise InputError(
        f"{title} was learned with {name!r} standing for {learned.text:.120}. Give Logs the same "
        "expression in observation=, with the same .alias() and memory=."
    )


def _made(plan: Plan) -> dict[str, Column]:
    return {part.name: part for part in plan.observation if not isinstance(part.source, str)}
