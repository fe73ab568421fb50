"""Does the log show that episodes were cut off for how they were going?"""

from dataclasses import replace

import numpy as np

from fdvf_fast.arrays import sums_by
from fdvf_fast.behavior.decisions import Decisions
from fdvf_fast.behavior.predictors import Predictor
from fdvf_fast.checks.regions import Departure, RegionSearch


def dropout_region(decisions: Decisions) -> str | None:
    """Describes rows after which episodes are cut off more often than others at the same step."""
    shard, step = decisions.shard, decisions.step
    if shard.censored is None:
        return None
    goes_on, cut = shard.leaving()
    # An episode that ended was in no danger of being cut off.
    mass = decisions.weight * (goes_on | cut)
    mass *= sums_by(step, mass * cut)[step] > 0
    search = RegionSearch.by_rates(decisions, cut.astype(np.uint32), mass, step)
    if not cut.any() or len(search.scale) < 2:
        return None
    now = Predictor("the action", False, decisions.vocabulary.actions), Predictor("the reward")
    values = np.vstack([search.values, decisions.action, shard.rewards[0]], dtype=np.float32)
    search = replace(search, columns=[*search.columns, *now], values=values)
    spans = search.spans()
    for departure in Departure:
        if region := search.narrowed(departure, 1, spans):
            return f"{region.mean:.2g} times as often as others at the same step{region.where}"
    return None
