"""The second pass: the moments of a design, for every target at once.

The sums have three layouts, chosen from the data and the request alone, since they differ in their
last bits: by cell, in which no policy enters; by target; or streamed, a round for each step.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from fdvf_fast._native import engine
from fdvf_fast.arrays import Floats
from fdvf_fast.engine.design import Design
from fdvf_fast.engine.study import Study, View
from fdvf_fast.engine.tally import RatioSums, aims, is_even
from fdvf_fast.engine.tasks import Task, run
from fdvf_fast.errors import InputError
from fdvf_fast.logs.dataset import Target

# Sums are started afresh for each block of about a million rows, so larger ones would outweigh it.
MOST_SHARED_BYTES = 1 << 26
# A row of more coded terms costs more in products of their pairs than in rounds.
MOST_KEPT_TERMS = 5
# Sums by cell pay only where a block has about so many rows for each cell of each step.
ROWS_PER_CELL = 8
_BLOCK_EPISODES = 1 << 15


class Layout(NamedTuple):
    by_cell: bool
    leave_out: bool
    """Whether a row is left out of its own cell's mean."""


class Pool(NamedTuple):
    """Which rows are pooled, and with what weight. A future spans `reach` steps."""

    reach: int
    survival: Floats
    """[steps + 1]: the chance that an episode which goes on is still logged at each step."""

    @staticmethod
    def of(study: Study, reach: int) -> "Pool":
        staying = np.where(np.append(study.mass[1:], 0) > 0, 1 / study.inflation, 0.0)
        if study.steps < study.longest:
            # The last step's reward holds a whole folded tail.
            staying[-2:] = 0
        if np.count_nonzero(staying) < reach:
            raise InputError(
                f"Pooling steps needs episodes longer than the future window of {reach} steps, "
                f"and the longest has {study.steps}. Shorten the window, or drop stationary=True."
            )
        return Pool(reach, np.cumprod(np.append(1.0, staying)))


@dataclass(frozen=True)
class Moments:
    study: Study
    design: Design
    targets: Sequence[Target]
    aims: Sequence[RatioSums]
    source: tuple[Layout, Floats] | Callable[[Any, int], Floats]
    """The sums, or how to run a round."""
    pool: Pool | None = None


def kept_bytes(study: Study, design: Design, lanes: Sequence[RatioSums], layout: Layout) -> int:
    """Gives the size of the sums of a fit by step."""
    return 8 * study.steps * engine.sums_size(design, layout, lanes)


def choose_layout(
    study: Study, design: Design, lanes: Sequence[RatioSums], leave_out: bool, pooled: bool = False
) -> Layout:
    """Chooses sums by cell where they are possible and pay."""
    crowded = min(study.rows / study.steps, _BLOCK_EPISODES) >= ROWS_PER_CELL * design.cells
    layout = Layout(True, leave_out)
    tables = any(aim.by_action for aim in lanes)
    if design.is_dense_or_by_cell and tables and not design.controls.width and crowded:
        size = kept_bytes(study, design, [], layout) // (study.steps if pooled else 1)
        if size <= MOST_SHARED_BYTES:
            return layout
    return Layout(False, leave_out)


def moments(
    study: Study,
    design: Design,
    targets: Sequence[Target],
    *,
    pool: Pool | None = None,
    may_stream: bool = True,
    roughly: bool = False,
) -> Task[Moments]:
    """Sums by cell leave a row out of its cell's mean as if it had the cell's average weight. Where
    weights or propensities vary within a cell, they are used only if that may be done `roughly`."""
    lanes = yield from aims(study, targets)
    if design.cells == 1:
        lanes = [aim.merged() for aim in lanes]
    leave_out = pool is None and design.cells > 1
    layout = choose_layout(study, design, lanes, leave_out, pool is not None)
    if layout.by_cell and layout.leave_out and not roughly and not (yield from is_even(study)):
        layout = Layout(False, True)
    coded = all(term.kind != "dense" for term in design.terms) and not design.controls.width
    if may_stream and coded and pool is None:
        wide = kept_bytes(study, design, lanes[:1], layout) > MOST_SHARED_BYTES
        if wide or len(design.terms) > MOST_KEPT_TERMS:
            return Moments(study, design, targets, lanes, rounds(study, design, targets))
    sums = yield from study.sum_blocks(add_sums, design, layout, targets, lanes, pool)
    return Moments(study, design, targets, lanes, (layout, sums), pool)


def rounds(study: Study, design: Design, targets: Sequence[Target]) -> Callable[[Any, int], Floats]:
    return lambda task, size: run(study.sum_blocks(_add_round, design, targets, task, size))


def zeros(size: int) -> Floats:
    """Makes zeros that start a cache line, since a vector across two costs twice as much."""
    room = np.zeros(size + 7)
    return room[-room.ctypes.data % 64 // 8 :][:size]


def add_sums(
    views: Sequence[View],
    design: Design,
    layout: Layout,
    targets: Sequence[Target],
    lanes: Sequence[RatioSums],
    pool: Pool | None,
) -> Floats:
    sums = zeros(engine.sums_size(design, layout, lanes) * (1 if pool else views[0].scope.steps))
    for view in views:
        pairs = zip(lanes, targets, strict=True)
        bound = [aim._replace(target=target.on(view.shard)) for aim, target in pairs]
        engine.add_sums(view, design.on(view.shard), layout, bound, pool, sums)
    return sums


def _add_round(
    views: Sequence[View], design: Design, targets: Sequence[Target], task: Any, size: int
) -> Floats:
    sums = zeros(size)
    for view in views:
        engine.add_round(view, design, [target.on(view.shard) for target in targets], task, sums)
    return sums
