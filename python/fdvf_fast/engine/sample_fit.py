"""Fitting value functions and weights to a sample, for the whole log to be scored by them.

The score V(f₁) + Σₕ wₕ(Yₕ − V(fₕ)) is doubly robust, so its bias is the product of the errors in V
and w. With n of N episodes and d features, that is about √(d·N·E[μ²]) / n standard errors.
"""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from fdvf_fast.engine import tally
from fdvf_fast.engine.design import NOISE_EDGE, Design, Selection
from fdvf_fast.engine.moments import Moments, moments
from fdvf_fast.engine.steps import Solution, solve_steps
from fdvf_fast.engine.study import Study
from fdvf_fast.engine.tasks import Task, both, together
from fdvf_fast.logs.dataset import Target

EPISODES_PER_ROOT = 10
"""The sample has this many episodes for each unit of √(d·N·E[μ²])."""
LEAST_ROWS = 750_000
ROWS_PER_CELL = 20
EVENTS_PER_STEP = 200
"""A reward that is mostly 0 must be earned so often at each step of the sample."""
EPISODES_PER_FEATURE = 20
"""At a late step that few episodes reach, the sample keeps so many of them, or all."""
USUAL_WEIGHT_SQUARE = 4.0
"""Weights with a larger second moment are fitted again, to a larger sample."""
NEEDED_DIRECTION = 1.3
"""Directions matter to a target if they raise its weights' second moment by this factor."""
LARGEST_SHARE = 0.5
"""A sample as large as this saves too little, and the whole log is used."""


def solutions_for(
    study: Study,
    design: Design,
    targets: Sequence[Target],
    selections: Sequence[Selection | None],
    *,
    roughly: bool = False,
) -> Task[list[Solution]]:
    """Solves for each selection of the design's features, on a sample where one will do."""

    def solved(found: Moments) -> Task[list[Solution]]:
        return together(solve_steps(found, selection) for selection in selections)

    features = design.future.width
    ratios = yield from tally.aims(study, targets)
    ratio_square = max(tally.ratio_square(study, aim) for aim in ratios)
    usual = EPISODES_PER_ROOT * np.sqrt(features * ratio_square * study.steps / study.rows)
    share = np.maximum(usual, (yield from _share_for_rare_rows(study, design)))
    while share < LARGEST_SHARE:
        sample = yield from study.share_of_episodes(share, EPISODES_PER_FEATURE * features)
        found = yield from moments(sample, design, targets, roughly=roughly)
        solutions = yield from solved(found)
        square = np.max([solution.weight_square.T * study.reach for solution in solutions])
        needed = usual * np.sqrt(square / USUAL_WEIGHT_SQUARE)
        if (yield from _hides_a_direction(found, selections[-1], solutions[-1])):
            needed = np.maximum(needed, 3 * share)
        if needed <= 1.5 * share:
            return [solution.of_sample(sample) for solution in solutions]
        share = needed
    return (yield from solved((yield from moments(study, design, targets, roughly=roughly))))


def _hides_a_direction(found: Moments, selection: Selection | None, fit: Solution) -> Task[bool]:
    """Whether a direction just fails to be identified, and a target's weights would need it.

    The whole log would identify it, and leaving it to regression can cost several standard errors.
    """
    selection = selection or found.design.selection()
    # Streamed sums would be made anew, and a raised edge means that chance gives more.
    if callable(found.source) or selection.edge > NOISE_EDGE:
        return False
    lenient = yield from solve_steps(found, replace(selection, edge=1.0))
    squares, usual = (found.study.mass @ each.weight_square for each in (lenient, fit))
    return bool(np.any(squares > NEEDED_DIRECTION * usual))


def _share_for_rare_rows(study: Study, design: Design) -> Task[float]:
    rewards, counts = yield from both(tally.rewards(study), tally.counts(study))
    size = rewards.event_size
    events = rewards.squares.sum() / size**2 if size else np.inf
    share = max(
        LEAST_ROWS / study.whole.rows,
        ROWS_PER_CELL * np.count_nonzero(counts) / study.rows * (design.cells > 1),
        EVENTS_PER_STEP * np.count_nonzero(rewards.deviation) / events,
    )
    return float(share)
