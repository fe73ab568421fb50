"""A target's actions that counts happen to lack, where an observation is rare."""

from dataclasses import replace

import numpy as np

from fdvf_fast.errors import Notice
from fdvf_fast.logs.counts import Frequencies
from fdvf_fast.logs.dataset import Target
from fdvf_fast.logs.vocabulary import Cells

ROWS_PER_ACTION = 50
"""An observation with so many rows for each action lacks one by design, and not by chance."""
NEGLIGIBLE = 0.01
"""Decisions an episode."""
MOST_SHARE = 0.25
"""Of the decisions that the target changes."""


def completed(target: Target, frequencies: Frequencies, cells: Cells, episodes: int) -> Target:
    """With the logged actions in place of those never counted, if they are a small part of what the
    target changes. The counted columns must be the observation, so that their codes are cells."""
    table, periods = target.table, frequencies.period[-1] + 1
    if table is None or (len(table) > 1 and periods < len(frequencies.period)):
        return target
    logged = frequencies.table(frequencies.share)
    rows = cells.totals(frequencies.table(frequencies.counts))
    kept = table * (logged > 0)
    missing = np.maximum(1 - cells.totals(kept), 0) * (rows > 0)
    lost = missing * rows
    changed = np.sum(rows * cells.totals(np.maximum(logged - kept, 0)))
    barred = lost[rows >= ROWS_PER_ACTION * cells.n_actions].sum()
    if (
        barred > NEGLIGIBLE * episodes
        or not NEGLIGIBLE * episodes < lost.sum() <= MOST_SHARE * changed
    ):
        return target
    filled = np.where(
        logged > 0,
        kept + missing[:, cells.observation] * logged,
        table * (rows == 0)[:, cells.observation],
    )
    share = float(lost.sum() / changed)
    notice = Notice(
        "uncounted_actions",
        f"For {share:.1%} of the decisions that policy {target.name!r} changes, its action was "
        "never counted with that observation, so the logged actions stand in. The interval allows "
        "for these decisions mattering as much as the others.",
        "Log more episodes, or merge rare observations.",
    )
    filled = filled if periods == 1 else filled[frequencies.period]
    return replace(target, table=filled, notices=(*target.notices, notice), unseen_share=share)
