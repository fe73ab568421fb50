"""Has a fitted model memorised the log that it is judged on?

A stand-in learns the model's choices on one half of the episodes, and makes them on the other. It
keeps a gain that comes from the columns. It loses one that comes from knowing which logged actions
happened to go well.
"""

import numpy as np

from fdvf_fast.arrays import Floats, Integers
from fdvf_fast.behavior.classifier import boosted_trees
from fdvf_fast.behavior.decisions import Decisions
from fdvf_fast.findings import Finding, Kind
from fdvf_fast.logs.dataset import Target

MOST_ROWS = 20_000
MOST_ACTIONS = 16
CLEAR = 4.0
"""In standard errors, this is how clear the gain must be, and the part of it that is lost."""
LOST_SHARE = 0.25
"""A stand-in is imperfect, so it may lose this share of a real gain."""


def memorised(decisions: Decisions, target: Target) -> list[Finding]:
    actions, shard = len(decisions.vocabulary.actions), decisions.shard
    if target.distribution is None or target.table is not None or actions > MOST_ACTIONS:
        return []
    favourite = target.distribution.expected(shard, np.eye(actions + 1)).argmax(1)
    outcomes = [
        decisions.centred(values)
        for metric, rewards in enumerate(shard.rewards)
        for values in (rewards, decisions.return_to_come(metric))
    ]
    outcomes = [values / max(np.abs(values).max(), 1e-300) for values in outcomes]

    def weights(chosen: Integers) -> Floats:
        return decisions.mass * (decisions.action == chosen) / decisions.propensity

    gains = [(weights(favourite) - decisions.mass) * values for values in outcomes]
    if not any(abs(decisions.z_score(gain)) > CLEAR for gain in gains):
        return []
    lost = weights(favourite) - weights(_imitated(decisions, favourite))
    for gain, values in zip(gains, outcomes, strict=True):
        share = lost @ values / gain.sum() if abs(decisions.z_score(gain)) > CLEAR else 0.0
        if share > LOST_SHARE and abs(decisions.z_score(lost * values)) > CLEAR:
            return [Kind.MEMORISED(name=target.name, share=min(share, 1.0))]
    return []


def _imitated(decisions: Decisions, chosen: Integers) -> Integers:
    columns = decisions.predictors.observed
    values = np.column_stack([decisions.predictors.observation(decisions.shard), decisions.step])
    # Labels are stored as hashes, and trees can set them apart by their ranks.
    for place in (at for at, column in enumerate(columns) if not column.ordered):
        values[:, place] = np.unique(values[:, place], return_inverse=True)[1]
    imitated = chosen.copy()
    for half in (decisions.half, ~decisions.half):
        rows = np.flatnonzero(half & (decisions.mass > 0))
        rows = rows[:: len(rows) // MOST_ROWS + 1]
        if len(np.unique(chosen[rows])) > 1 and not half.all():
            imitated[~half] = boosted_trees(values[rows], chosen[rows]).predict(values[~half])
    return imitated
