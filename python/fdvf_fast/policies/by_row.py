"""Each row's probability of its action: under a rule that is no table, and as it was logged."""

import sys

import numpy as np
import polars as pl

from fdvf_fast import _native
from fdvf_fast.arrays import Flags, Floats
from fdvf_fast.errors import InputError
from fdvf_fast.logs.episodes import Hashes
from fdvf_fast.logs.rows import Coded, Rows
from fdvf_fast.policies.model_answers import ModelError
from fdvf_fast.policies.rules import Rule
from fdvf_fast.sources.columns import Column, chunks
from fdvf_fast.sources.faults import shown

_PROPENSITY = (sys.float_info.min, 1.0)


class Applied:
    """A rule's answers to some rows. `units` has the hash of each episode's independent unit."""

    def __init__(self, rows: Rows, rule: Rule, units: Hashes) -> None:
        self._rows, self._rule, self._asked = rows, rule, _asked(rows, rule, units)
        given = [rows.values(column) for column in rule.columns]
        try:
            self._answers: list[pl.Series] = rule.answers(given, self._asked)
        except ModelError as error:
            raise InputError(f"{error} {rows.place(error.row)}.") from error.__cause__

    def unlogged(self) -> dict[object, str]:
        found = self._rule.unlogged(self._answers, self._rows.action, self._asked)
        return {action: self._rows.place(row) for action, row in found.items()}

    def probability(self) -> Floats:
        """In the block's order."""
        probability = self._rule.probability_of(self._answers, self._rows.action)
        if self._asked is not None:
            probability = np.where(self._asked, probability, 1.0)
        for row in np.flatnonzero(np.isnan(probability))[:1].tolist():
            raise InputError(f"{self._rule.fault(self._answers, row)} {self._rows.place(row)}.")
        return probability


def _asked(rows: Rows, rule: Rule, units: Hashes) -> Flags | None:
    """The rows at which it must choose; None for all."""
    asked = None if rows.available is None else rows.available.to_numpy()
    if rule.fold is None:
        return asked
    own = np.repeat(rule.fold[0].of(units) == rule.fold[1], np.diff(rows.bounds))
    return own if asked is None else own & asked


def propensities(
    rows: Rows, cells: Coded, units: Hashes
) -> tuple[Floats, None] | tuple[None, Floats]:
    """For each row or, if that says as much, for each cell."""
    given = rows.plan.propensity
    if isinstance(given, Rule):
        probability = Applied(rows, given, units).probability()
        row = int(probability.argmin())
        if probability[row] == 0:
            raise InputError(
                f"{given.title} gives probability 0 to the action {shown(rows.action[row])}, "
                f"which was taken {rows.place(row)}."
            )
        return rows.arranged(probability), None
    if not isinstance(given, Column):
        if given is None or rows.available is None:
            return None, np.full(len(cells.first_rows), given or 1.0)
        return rows.arranged(np.where(rows.available.to_numpy(), given, 1.0)), None
    values = rows.values(given)
    numbers = rows.floats(values, given, "propensity")
    if rows.available is not None:
        numbers = numbers.set(~rows.available, 1.0)
    if not numbers.has_nulls():
        by_cell = _native.data.shared_values(cells.codes, cells.first_rows, chunks(numbers))
        if by_cell is not None and _PROPENSITY[0] <= by_cell.min() <= by_cell.max() <= 1:
            return None, by_cell
    moved = rows.moved(numbers, _PROPENSITY)
    if moved is None:
        wrong = ~numbers.is_between(*_PROPENSITY).fill_null(False)
        need = "the probability of the action taken, in (0, 1]"
        rows.refuse(wrong, values, given, "propensity", need)
    return moved, None
