"""How a log's episodes end, and so which steps a pooled fit sums over.

Pooling knows only a steady chance of ending. It would run on past an end that comes at one step,
and it fits no rewards of the last steps before such an end.
"""

import numpy as np

from fdvf_fast.engine.study import Study
from fdvf_fast.engine.tally import Rewards
from fdvf_fast.errors import InputError
from fdvf_fast.findings import Finding, Kind

CLOSING_STEPS = 4
CLOSING_GAP = 4.5
"""In standard errors, between the mean reward of a closing step and that of the steps before."""
CLOSING_SQUARES = 4.0
"""A closing step's mean square, as a multiple of the largest before."""


def pooled_horizon(study: Study) -> int | None:
    """The steps that the value sums over; None for all, however many."""
    step_counts, steps = study.step_counts, study.longest
    horizon, cut = study.dataset.horizon, step_counts.censored[-1]
    if cut and (horizon is None or horizon > steps) and _end_together(study):
        raise InputError(
            f"Of the episodes with {steps} steps, {cut:,} are marked as cut off but "
            f"{step_counts.alive[-1] - cut:,} as ended, far more than at the steps before. If they "
            f"end there, pass horizon={steps}. If they go on, mark all with truncated=."
        )
    if horizon is None:
        return None if study.discount < 1 or step_counts.censored.any() else steps
    return unless_endless(int(horizon), study.discount)


def unless_endless(steps: int, discount: float) -> int | None:
    """None if the discount leaves nothing of the steps after these."""
    return None if discount**steps < 1e-16 else steps


def some_end(study: Study) -> bool:
    """Whether any episode is seen to end, short of the last step and without being cut off."""
    return bool((study.step_counts.ended[: study.steps - 1] > 0).any())


def share_past_log(study: Study, horizon: int | None) -> float:
    """Gives the share of an episode's discounted steps that come after the log's last.

    Pooling takes the chance of ending to stay as it was. But those who are quick to leave leave
    first, and no test can show how slowly the rest go. It is 0 if none are seen to end.
    """
    step_counts, steps = study.step_counts, study.longest
    if not some_end(study) or (horizon is not None and horizon <= steps):
        return 0.0
    staying = 1 - step_counts.ended[:-1].sum() / step_counts.alive[:-1].sum()
    lasting = float(study.discount * staying)
    unsummed = 0.0 if horizon is None else lasting**horizon
    return (lasting**steps - unsummed) / (1 - unsummed)


def endless_error() -> InputError:
    return InputError(
        "Episodes were cut off, and too few end for their rewards to have a finite sum. "
        "Pass a horizon, or a discount below 1."
    )


def ends_steadily(study: Study) -> bool:
    """Whether one chance of ending, at every step but the last, gives the lengths that are seen."""
    alive, ended = study.step_counts.alive[:-1], study.step_counts.ended[:-1]
    seen = np.cumprod(1 - ended / alive)
    steady = (1 - ended.sum() / max(alive.sum(), 1)) ** np.arange(1, len(alive) + 1)
    # Kolmogorov's test, at about the 1% level; a smaller gap than the floor does little harm.
    return bool(np.abs(seen - steady).max(initial=0) <= max(1.5 / study.episodes**0.5, 0.05))


def has_fixed_end(study: Study) -> bool:
    """Whether the last step is where episodes stop, and not just the longest that chance gave."""
    return not study.step_counts.censored[-1] and (not some_end(study) or _end_together(study))


def _end_together(study: Study) -> bool:
    alive, ended = study.step_counts.alive, study.step_counts.ended
    before = slice(-1 - CLOSING_STEPS, -1)
    expected = alive[-1] * ended[before].sum() / max(alive[before].sum(), 1)
    return bool(ended[-1] > 2 * expected + 4 * np.sqrt(expected) + 3)


def final_outcome(study: Study, rewards: Rewards) -> list[Finding]:
    """Whether the steps before a fixed end pay differently."""
    closing = min(CLOSING_STEPS, study.steps // 3)
    if not closing or not has_fixed_end(study) or study.episodes < 2:
        return []
    means, deviations = rewards.mean, rewards.deviation
    recent = slice(-2 * closing, -closing)
    gaps = means - means[recent].mean()
    variances = deviations**2 + np.mean(deviations[recent] ** 2)
    noise = np.sqrt(variances / study.step_counts.effective[: study.steps])
    shifted = np.abs(gaps) > CLOSING_GAP * noise + 1e-9 * np.abs(means)
    squares = deviations**2 + gaps**2
    spread = squares > CLOSING_SQUARES * squares[:-closing].max() + 1e-18 * means**2
    return [Kind.FINAL_OUTCOME()] * bool((shifted | spread)[-closing:].any())
