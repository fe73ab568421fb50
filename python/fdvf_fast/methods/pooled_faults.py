"""What a pooled fit refuses, and what it warns of."""

from fdvf_fast.errors import InputError, Notice
from fdvf_fast.logs.dataset import Target
from fdvf_fast.methods.pooled_errors import PoolTotals
from fdvf_fast.methods.stability import EPISODES_PER_FEATURE, WEIGHT_LIMIT


def dropped_notice(dropped: int, identified: int) -> Notice:
    return Notice(
        "directions_dropped",
        f"The fitted backup grew without bound, so the weakest {dropped} of its {identified} "
        "directions of hidden state were left to plain regression, which can bias the value.",
        'Shorten the window, or use method="auto".',
        unreliable=True,
    )


def unmatched_error(target: Target) -> InputError:
    return InputError(
        f"No pooled row takes an action that the policy {target.name!r} would take, so the log "
        "says nothing of its value."
    )


def endless_error() -> InputError:
    return InputError(
        "Episodes were cut off, and too few end for their rewards to have a finite sum. "
        "Pass a horizon, or a discount below 1."
    )


def pooled_notices(
    totals: PoolTotals, features: int, second_moment: float, steps: float, growing: bool
) -> list[Notice]:
    """`second_moment` is that of the weight summed over `steps` steps, scaled to a mean of 1."""
    notices, rows = [], totals.rows
    # Even the logging policy's own weight is large where a short horizon picks out early rows.
    if growing or not second_moment <= WEIGHT_LIMIT + rows / totals.first_rows / max(steps, 1):
        sign = f"The weights' second moment reaches {second_moment:.3g}"
        notices.append(
            Notice(
                "unstable_recursion",
                f"{'The fitted backup grows without bound' if growing else sign}: the history and "
                "the future tell too little of the hidden state, and errors compound.",
                'Use method="auto", other features, or a shorter horizon.',
                unreliable=True,
            )
        )
    if rows < EPISODES_PER_FEATURE * features:
        notices.append(
            Notice(
                "too_many_features",
                f"{rows:,.0f} pooled rows are too few for {features:,} features.",
                "Shorten the window, or merge observations.",
                unreliable=True,
            )
        )
    return notices
