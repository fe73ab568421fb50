"""A target's actions that counts happen to lack, where an observation is rare."""

from dataclasses import replace

import numpy as np

from fdvf_fast.behavior.counts import Frequencies
from fdvf_fast.findings import Kind
from fdvf_fast.logs.dataset import Dataset, Target

MOST_ENTRIES = 1 << 22
"""Counts with more periods × cells are too large to lay out as a table."""
ROWS_PER_ACTION = 50
"""An observation with so many rows for each action lacks one by design, and not by chance."""
NEGLIGIBLE = 0.01
"""Decisions an episode."""
MOST_SHARE = 0.25
"""Of the decisions that the target changes."""


def completed(target: Target, frequencies: Frequencies, dataset: Dataset) -> Target:
    """With the logged actions in place of those never counted, if they are a small part of what the
    target changes. The counted columns must be the observation, so that their codes are cells."""
    table, periods = target.table, frequencies.period[-1] + 1
    cells, episodes = dataset.vocabulary, dataset.episodes
    if table is None or periods * cells.cells > MOST_ENTRIES:
        return target
    if len(table) > 1 and periods < len(frequencies.period):
        return target
    logged = frequencies.table(frequencies.share)
    rows = cells.totals(frequencies.table(frequencies.counts))
    kept = table * (logged > 0)
    missing = np.maximum(1 - cells.totals(kept), 0) * (rows > 0)
    lost = missing * rows
    changed = np.sum(rows * cells.totals(np.maximum(logged - kept, 0)))
    barred = lost[rows >= ROWS_PER_ACTION * len(cells.actions)].sum()
    if (
        barred > NEGLIGIBLE * episodes
        or not NEGLIGIBLE * episodes < lost.sum() <= MOST_SHARE * changed
    ):
        return target
    filled = np.where(
        logged > 0,
        kept + missing[:, cells.cell_observation] * logged,
        table * (rows == 0)[:, cells.cell_observation],
    )
    share = float(lost.sum() / changed)
    finding = Kind.UNCOUNTED_ACTIONS(share=share, name=target.name)
    filled = filled if periods == 1 else filled[frequencies.period]
    return replace(target, table=filled, findings=(*target.findings, finding), unseen_share=share)
