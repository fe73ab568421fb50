"""Targets side by side in vector lanes, and one step of a shard as the kernels take it."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from fdvf_fast._native import moments
from fdvf_fast.arrays import Codes, Flags, Floats, Integers
from fdvf_fast.logs.dataset import Nudged, Target
from fdvf_fast.store.shard import Shard
from fdvf_fast.store.store import Scratch
from fdvf_fast.study import Scope, Study

LANES = 4
LOGGING_POLICY = Target("logging policy", column="")


def probability_of(shard: Shard, target: Target, rows: slice | Integers = slice(None)) -> Floats:
    """The target's probability of the action in each of these rows."""
    table, column = target.table, target.column
    if table is not None:
        if len(table) == 1:
            return table[0].take(shard.cell[rows])
        places = np.arange(*rows.indices(len(shard.cell))) if isinstance(rows, slice) else rows
        return table[shard.starts.searchsorted(places, "right") - 1, shard.cell[rows]]
    if isinstance(column, Nudged):
        logged = shard.propensity(rows)
        return logged + column.share * (probability_of(shard, column.toward, rows) - logged)
    return shard.columns[column][rows] if column else shard.propensity(rows)


class StepArrays(NamedTuple):
    cell: Codes
    reward: Floats
    propensity: Floats | None
    """None if `table` is already divided by it."""
    table: Floats | None
    columns: list[Floats]
    continuing: int
    discount: float
    censored: Flags | None
    inflation: float
    imputed: list[float]


@dataclass(frozen=True)
class StepInputs:
    """What travels to a shard so that it can back up one step."""

    scope: Scope
    step: int
    table: Floats | None
    by_row: tuple[Target, ...]
    inflation: float
    imputed: Floats

    @property
    def lanes(self) -> int:
        return len(self.imputed)

    def arrays(self, shard: Shard, scratch: Scratch) -> StepArrays:
        scope = self.scope
        rows = scope.rows(shard, self.step)
        table, propensity = self.table, None
        if table is not None and shard.cell_propensity is not None:
            table = table / shard.cell_propensity[:, None]
        else:
            propensity = shard.propensity(rows)
        return StepArrays(
            shard.cell[rows],
            scope.reward(shard, scratch)[rows],
            propensity,
            table,
            [probability_of(shard, target, rows) for target in self.by_row],
            scope.alive(shard, self.step + 1),
            scope.discount,
            shard.censored,
            self.inflation,
            self.imputed.tolist(),
        )


@dataclass(frozen=True)
class Lanes:
    """One target, or `LANES` of them, all tables or all columns."""

    study: Study
    targets: tuple[Target, ...]

    def __len__(self) -> int:
        return len(self.targets)

    def table(self, step: int) -> Floats | None:
        """[cells, lanes]: each target's probability of each cell's action."""
        tables = [target.table for target in self.targets if target.table is not None]
        rows = [table[step if len(table) > 1 else 0] for table in tables]
        return np.column_stack(rows) if rows else None

    def inputs(self, step: int, imputed: Floats | None = None) -> StepInputs:
        return StepInputs(
            self.study.scope,
            step,
            self.table(step),
            tuple(target for target in self.targets if target.table is None),
            float(self.study.inflation[step]),
            np.zeros(len(self)) if imputed is None else imputed,
        )


def in_lanes(study: Study, targets: Sequence[Target]) -> Iterator[tuple[list[int], Lanes]]:
    """Groups of targets, with their positions. A group is padded by repeating its last target."""
    for tabular in True, False:
        kind = [i for i, target in enumerate(targets) if (target.table is not None) == tabular]
        for first in range(0, len(kind), LANES):
            group = kind[first : first + LANES]
            padded = group if len(group) == 1 else (group + group[-1:] * LANES)[:LANES]
            yield group, Lanes(study, tuple(targets[index] for index in padded))


def ratio_square(study: Study, target: Target) -> float:
    """Ê[μ²] on a few steps: the factor by which each step inflates a weight's second moment."""

    def measure() -> float:
        steps = np.unique(np.linspace(0, study.steps - 1, 6).astype(int))
        inputs = [Lanes(study, (target,)).inputs(step) for step in steps]
        return float(study.store.sum(_sum_ratio_squares, inputs) / study.alive[steps].sum())

    return study.shared(("ratio square", target.name), measure)


def _sum_ratio_squares(shard: Shard, scratch: Scratch, steps: list[StepInputs]) -> float:
    total = 0.0
    for inputs in steps:
        ratios = np.empty((shard.alive(inputs.step), 1))
        moments.ratios(inputs.arrays(shard, scratch), ratios)
        total += float(np.vdot(ratios, ratios))
    return total
