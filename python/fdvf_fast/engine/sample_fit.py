"""Fitting value functions and weights to a sample, for the whole log to be scored by them.

The score V(f₁) + Σₕ wₕ(Yₕ − V(fₕ)) is doubly robust, so its bias is the product of the errors in V
and w. With n of N episodes and d features, that is about d·√N / n standard errors.
"""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from fdvf_fast.engine import tally
from fdvf_fast.engine.design import Design, Selection
from fdvf_fast.engine.moments import moments
from fdvf_fast.engine.steps import Solution, solve_steps
from fdvf_fast.engine.study import Study
from fdvf_fast.engine.tasks import Task, both, together
from fdvf_fast.logs.dataset import Target

EPISODES_PER_ROOT = 20
"""The sample has this many episodes for each root of the log's episodes times the features."""
ROWS_PER_CELL = 50
EVENTS_PER_STEP = 500
"""A reward that is mostly 0 must be earned so often at each step of the sample."""
LARGEST_SHARE = 0.5
"""A larger sample saves too little, and the whole log is used."""
STEADY_WEIGHTS = 25.0
"""Weights with a larger second moment on the sample show that it was too small."""


def solutions_for(
    study: Study,
    design: Design,
    targets: Sequence[Target],
    selections: Sequence[Selection | None],
    *,
    roughly: bool = False,
) -> Task[list[Solution]]:
    """Solves for each selection of the design's features, on a sample where one will do."""

    def solved(episodes: Study) -> Task[list[Solution]]:
        found = yield from moments(episodes, design, targets, roughly=roughly)
        return (yield from together(solve_steps(found, selection) for selection in selections))

    share = yield from _share_needed(study, design)
    if share <= LARGEST_SHARE:
        sample = yield from study.share_of_episodes(share)
        if sample.steps == study.steps:
            solutions = yield from solved(sample)
            squares = [solution.weight_square.T * study.reach for solution in solutions]
            if np.max(squares) <= STEADY_WEIGHTS:
                return [replace(solution, sample=sample) for solution in solutions]
    return (yield from solved(study))


def _share_needed(study: Study, design: Design) -> Task[float]:
    rewards, counts = yield from both(tally.rewards(study), tally.counts(study))
    episodes, features = study.step_counts.effective[0], design.future.width
    needs = [
        EPISODES_PER_ROOT * np.sqrt(features / episodes),
        ROWS_PER_CELL * np.count_nonzero(counts) / study.rows * (design.cells > 1),
        features / study.alive[-1],
    ]
    if size := rewards.event_size:
        needs.append(EVENTS_PER_STEP * study.steps * size**2 / rewards.squares.sum())
    # Designs of about one width share a sample.
    return float(2 ** (np.ceil(2 * np.log2(max(needs))) / 2))
