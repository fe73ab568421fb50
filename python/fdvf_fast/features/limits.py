"""How many features the dense solves can take."""

from fdvf_fast.engine.study import Study
from fdvf_fast.errors import InputError

MAX_FEATURES = 4096
"""On either side of one step: a solve of this size takes about half a minute."""
MAX_BYTES = 4 << 30
SPARSE_BYTES_PER_ENTRY = 300
"""For each distinct pair of a history and a future: its matrices, and the solver's vectors."""
SLOW_SOLVES = 4e10
"""Steps × features³: about a second. Slower solves need episodes enough to be worth the wait."""
EPISODES_PER_SLOW_FEATURE = 20
# A table of two steps' cells holds four numbers an entry, and a window keeps dozens of them.
_TABLE_BYTES_PER_PAIR = 32 * 32


def refuse_oversized(
    features: object, study: Study, widths: tuple[int, int], pooled: bool, cells: int = 0
) -> None:
    """`widths` are those of the history and the future, and `cells` that of their widest term."""
    (history, future), steps = widths, 1 if pooled else study.steps
    size = 8 * (3 * (history + future) ** 2 + steps * future**2)
    size += _TABLE_BYTES_PER_PAIR * cells**2 * (not pooled)
    rows = study.rows if pooled else study.episodes
    if max(widths) > MAX_FEATURES or size > MAX_BYTES:
        reason = (
            f"need about {size / 2**30:,.1f} GiB, and the limits are {MAX_FEATURES:,} features and "
            f"{MAX_BYTES >> 30} GiB"
        )
    elif steps * sum(widths) ** 3 > SLOW_SOLVES and rows < EPISODES_PER_SLOW_FEATURE * max(widths):
        reason = (
            f"are slow to solve, which takes {EPISODES_PER_SLOW_FEATURE} "
            f"{'rows' if pooled else 'episodes'} for each to be worth it, and the log has {rows:,}"
        )
    else:
        return
    raise InputError(
        f"{features} is too large for this log: {history:,} history and {future:,} future features "
        f'at each of {steps:,} steps {reason}. Shorten the window, or use method="auto".'
    )
