"""Signs that a fitted recursion has exploded, or has too few episodes for its features."""

from collections.abc import Mapping

import numpy as np

from fdvf_fast.arrays import Floats
from fdvf_fast.errors import Notice
from fdvf_fast.study import Study

WEIGHT_LIMIT = 100.0
EPISODES_PER_FEATURE = 5
EPISODES_PER_STEP = 2


def stability_notices(study: Study, steps: Mapping[str, Floats]) -> tuple[Notice, ...]:
    notices = []
    # A step counts as far as episodes reach it, so a thin tail alone raises no alarm.
    reach = study.alive / study.episodes
    weights = float(np.max(steps["weight_second_moment"] * reach))
    if not weights <= WEIGHT_LIMIT:
        notices.append(
            Notice(
                "unstable_recursion",
                f"The weights' second moment reaches {weights:.3g}: the history and the future "
                "tell too little of the hidden state, and errors compound over the steps.",
                'Use method="auto", other features, or a shorter horizon.',
                unreliable=True,
            )
        )
    crowded = study.alive < EPISODES_PER_FEATURE * steps["features"]
    if study.alive[crowded].sum() > 0.05 * study.alive.sum():
        notices.append(
            Notice(
                "too_many_features",
                f"{np.count_nonzero(crowded)} steps have fewer than {EPISODES_PER_FEATURE} "
                "episodes for each feature.",
                'Shorten the window, pool the steps with stationary=True, or use method="auto".',
                unreliable=True,
            )
        )
    return tuple(notices)


def horizon_notices(study: Study) -> tuple[Notice, ...]:
    """Over H steps of n episodes the fits' biases add up as H/n, and their noise only as √(H/n)."""
    weights = study.discount ** np.arange(study.steps) * study.alive / study.episodes
    steps = float(weights.sum() ** 2 / (weights**2).sum())
    if study.episodes >= EPISODES_PER_STEP * steps:
        return ()
    return (
        Notice(
            "too_many_features",
            f"About {steps:,.0f} steps are each fitted to at most {study.episodes:,} episodes, so "
            "their small biases can add up to more than the interval allows for.",
            'Pool the steps with stationary=True, shorten the horizon, or use method="auto".',
            unreliable=True,
        ),
    )
