"""The backward sweep that fits a value function per step, and the forward one that weighs it.

The estimate is linear in each step's response, so an episode's influence on it is
V(f₁) + Σₕ Wₕ(Yₕ − V(fₕ)), where the weights Wₕ come from the same solves, transposed.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Protocol

import numpy as np

from fdvf_fast._native import moments
from fdvf_fast.arrays import Floats
from fdvf_fast.features.design import Block, BlockArrays, block_arrays
from fdvf_fast.methods.cells import CellTable
from fdvf_fast.methods.lanes import Lanes, StepInputs
from fdvf_fast.store.shard import Shard
from fdvf_fast.store.store import Scratch
from fdvf_fast.study import Scope, Study


@dataclass(frozen=True)
class Linear:
    """A function of the raw features of some blocks, with coefficients [raw, lanes]."""

    blocks: tuple[Block, ...]
    coefficients: Floats

    @staticmethod
    def zero(lanes: int) -> "Linear":
        return Linear((), np.zeros((0, lanes)))

    def arrays(
        self, shard: Shard, scratch: Scratch, scope: Scope, step: int
    ) -> tuple[list[BlockArrays], Floats]:
        blocks = block_arrays(self.blocks, shard, scratch, scope, step)
        return blocks, np.ascontiguousarray(self.coefficients)


class Weigher(Protocol):
    def weight(self, wanted: Floats) -> Linear:
        """A weight w whose Ê[w·feature] is `wanted`, for each raw feature of the step's value."""


class Solver(Weigher, Protocol):
    @property
    def blocks(self) -> tuple[Block, ...]:
        """The features that the response is projected on."""

    def value(self, projections: Floats) -> Linear:
        """The value function, from Ê[Y·feature] for each raw feature of `blocks`."""


@dataclass(frozen=True)
class FittedStep:
    inputs: StepInputs
    controls: Floats
    value: Linear
    ratio_sums: Floats
    """[2, lanes]: Σμ and Σμ²."""
    projections: Floats
    """What the value was solved from; empty for a table."""


@dataclass(frozen=True)
class Readings:
    """Per step and lane, over the episodes alive; the influences are in the scratch at `key`."""

    key: str
    weight_square: Floats
    residual_square: Floats
    least_value: Floats
    most_value: Floats
    first_value: Floats
    """[lanes]: the mean of V(f₁)."""


class Backward:
    """The state of a backward sweep."""

    def __init__(self, lanes: Lanes) -> None:
        self.lanes = lanes
        self.study = lanes.study
        self.key = self.study.new_key()
        self.study.store.run(_start_backward, self.key, len(lanes))

    def back_up(
        self, step: int, next_value: Linear, by_observation: bool = False
    ) -> tuple[StepInputs, CellTable]:
        """Forms y = r + γV′ on every shard, and returns its table."""
        study = self.study
        imputed = None
        if study.inflation[step] != 1:
            total = study.store.sum(_sum_values, study.scope, step + 1, next_value)
            imputed = total / study.alive[step + 1]
        inputs = self.lanes.inputs(step, imputed)
        cells = study.vocabulary.cells
        sums, squares = study.store.sum(_back_up, inputs, next_value, self.key, cells)
        unmatched = np.zeros(len(self.lanes))
        if not sums[:, 1].any(axis=0).all():
            unmatched = study.store.sum(_sum_backed_up, inputs, self.key) / study.alive[step]
        probability = None if by_observation else inputs.table
        return inputs, CellTable.of(study.vocabulary, sums, squares, probability, unmatched)

    def project(self, inputs: StepInputs, controls: Floats, blocks: tuple[Block, ...]) -> Floats:
        """Turns y into the response Y, and returns Ê[Y·feature]."""
        totals = self.study.store.sum(_respond, inputs, controls, blocks, self.key)
        return totals / self.study.alive[inputs.step]

    def close(self) -> None:
        self.study.store.drop(self.key)


def fit_values(lanes: Lanes, solvers: Sequence[Solver]) -> list[FittedStep]:
    sweep = Backward(lanes)
    value, steps = Linear.zero(len(lanes)), []
    for step, solver in reversed(list(enumerate(solvers))):
        inputs, table = sweep.back_up(step, value)
        controls = table.control_variate()
        projections = sweep.project(inputs, controls, solver.blocks)
        value = solver.value(projections)
        steps.append(FittedStep(inputs, controls, value, table.ratio_sums, projections))
    sweep.close()
    return steps[::-1]


def weigh_errors(
    study: Study, steps: Sequence[FittedStep], weighers: Sequence[Weigher], memory: Floats
) -> Readings:
    """`memory` is, per lane, the share of each weight that is the last one times its ratio."""
    key, work = study.new_key(), study.new_key()
    first_value, totals = study.store.sum(_start_forward, study.scope, steps[0].value, key, work)
    readings = np.empty((4, len(steps), len(memory)))
    for step, (fitted, weigher) in enumerate(zip(steps, weighers, strict=True)):
        weight = weigher.weight(totals * (1 - memory) / study.alive[step])
        next_value = steps[step + 1].value if step + 1 < len(steps) else Linear.zero(len(memory))
        arguments = fitted.inputs, fitted.controls, weight, memory, next_value, key, work
        totals, parts = np.zeros_like(next_value.coefficients), []
        for part, part_totals in study.store.map(_weigh, *arguments):
            totals += part_totals
            parts.append(part)
        by_shard = np.array(parts)
        readings[:2, step] = by_shard[:, :2].sum(0) / study.alive[step]
        readings[2:, step] = by_shard[:, 2].min(0), by_shard[:, 3].max(0)
    study.store.drop(work)
    squares, residuals, least, most = readings
    return Readings(key, squares, residuals, least, most, first_value / study.episodes)


def _start_backward(shard: Shard, scratch: Scratch, key: str, lanes: int) -> None:
    scratch.create(key + "values", (shard.episodes, lanes))


def _sum_values(shard: Shard, scratch: Scratch, scope: Scope, step: int, value: Linear) -> Floats:
    values = np.empty((scope.alive(shard, step), value.coefficients.shape[1]))
    moments.predict(value.arrays(shard, scratch, scope, step), values)
    total: Floats = values.sum(0)
    return total


def _back_up(
    shard: Shard,
    scratch: Scratch,
    inputs: StepInputs,
    next_value: Linear,
    key: str,
    cells: int,
) -> tuple[Floats, Floats]:
    sums = np.zeros((cells, 2, inputs.lanes))
    squares = moments.back_up(
        inputs.arrays(shard, scratch),
        next_value.arrays(shard, scratch, inputs.scope, inputs.step + 1),
        scratch.write(key + "values"),
        sums,
    )
    return sums, np.array(squares)


def _sum_backed_up(shard: Shard, scratch: Scratch, inputs: StepInputs, key: str) -> Floats:
    total: Floats = scratch.read(key + "values")[: shard.alive(inputs.step)].sum(0)
    return total


def _respond(
    shard: Shard,
    scratch: Scratch,
    inputs: StepInputs,
    controls: Floats,
    blocks: tuple[Block, ...],
    key: str,
) -> Floats:
    totals = np.zeros((sum(block.width for block in blocks), inputs.lanes))
    moments.respond(
        inputs.arrays(shard, scratch),
        controls,
        block_arrays(blocks, shard, scratch, inputs.scope, inputs.step),
        scratch.read(key + "values"),
        totals,
    )
    return totals


def _start_forward(
    shard: Shard, scratch: Scratch, scope: Scope, value: Linear, key: str, work: str
) -> tuple[Floats, Floats]:
    shape = shard.episodes, value.coefficients.shape[1]
    values, carry = scratch.create(work + "values", shape), scratch.create(work + "carry", shape)
    function = value.arrays(shard, scratch, scope, 0)
    moments.predict(function, values)
    carry[:] = 1
    scratch.create(key, shape)[:] = values
    return values.sum(0), moments.project(function[0], carry)


def _weigh(
    shard: Shard,
    scratch: Scratch,
    inputs: StepInputs,
    controls: Floats,
    weight: Linear,
    memory: Floats,
    next_value: Linear,
    key: str,
    work: str,
) -> tuple[Floats, Floats]:
    totals = np.zeros(next_value.coefficients.shape)
    readings = moments.weigh(
        inputs.arrays(shard, scratch),
        controls,
        (*weight.arrays(shard, scratch, inputs.scope, inputs.step), memory.tolist()),
        next_value.arrays(shard, scratch, inputs.scope, inputs.step + 1),
        (scratch.write(work + "values"), scratch.write(work + "carry"), scratch.write(key)),
        totals,
    )
    return readings, totals
