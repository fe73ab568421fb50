"""Finding episodes that an export cut off, from the steps at which they start and stop."""

from collections.abc import Sequence

import numpy as np
import polars as pl

from fdvf_fast.arrays import Integers
from fdvf_fast.findings import Finding, Kind
from fdvf_fast.logs.schema.plan import Plan
from fdvf_fast.sources.columns import at_sorted_rows, physical
from fdvf_fast.sources.faults import shown

SAMPLED_EPISODES = 1000
"""So many episodes of each block are looked at."""
LEAST_SHARE = 0.05
EXCESS = 2.0
"""Episodes end at every step, so the last one counts only if it has this many times its share."""


def sampled_spans(steps: pl.Series, bounds: Integers) -> pl.DataFrame:
    """Gives the first and last step of some episodes, their rows, and how many each stands for."""
    stride = len(bounds) // SAMPLED_EPISODES | 1
    starts, ends = bounds[:-1:stride], bounds[1::stride]
    first, last = at_sorted_rows(steps, starts), at_sorted_rows(steps, ends - 1)
    weight = (len(bounds) - 1) / len(starts)
    return pl.DataFrame({"first": first, "last": last, "rows": ends - starts, "weight": weight})


def cut_by_export(samples: Sequence[pl.DataFrame], plan: Plan) -> list[Finding]:
    """Looks for episodes that started late, and stop together where the log does."""
    if not samples or plan.truncated is not None or plan.step is None:
        return []
    spans = pl.concat(samples, how="vertical_relaxed")
    first, last, rows, weight = (physical(part).cast(pl.Float64).to_numpy() for part in spans)
    # Steps that count down to 0 end together by design.
    if rows.max() == 1 or last.max() <= 0:
        return []
    pace = np.median((last - first)[rows > 1] / (rows[rows > 1] - 1))
    steps_early = (last.max() - last) / pace
    cut_short = (rows < min(plan.horizon or np.inf, rows.max())) & (first >= first.min() + pace)
    at_end, just_before = cut_short & (steps_early < 1), (steps_early >= 1) & (steps_early < 2)
    share, usual = (np.average(chosen, weights=weight) for chosen in (at_end, just_before))
    if share < max(LEAST_SHARE, EXCESS * usual) or at_end.sum() < 3 + just_before.sum():
        return []
    return [Kind.EXPORT_DATE(share=share, last=shown(spans["last"][int(last.argmax())]))]
