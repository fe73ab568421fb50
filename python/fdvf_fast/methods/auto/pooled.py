"""The rungs for logs of few, long episodes, or of episodes that stop short of the horizon."""

from collections.abc import Sequence
from contextlib import suppress
from functools import partial

from fdvf_fast.errors import InputError, Notice
from fdvf_fast.features.beliefs import Beliefs
from fdvf_fast.features.lags import Lags
from fdvf_fast.features.observed import Observed
from fdvf_fast.logs.dataset import Target
from fdvf_fast.methods.auto.ladder import NOT_A_STATE, Rung
from fdvf_fast.methods.auto.rungs import judged
from fdvf_fast.methods.endings import (
    closing_notices,
    ends_steadily,
    has_fixed_end,
    pooled_horizon,
    unless_endless,
)
from fdvf_fast.methods.history_test import HISTORY_TEST_LIMIT, history_test
from fdvf_fast.methods.stability import horizon_notices
from fdvf_fast.methods.stationary import fit_stationary
from fdvf_fast.study import Study

FEW_EPISODES = 500
LONG_EPISODES = 15

POOLED = Notice(
    "steps_pooled",
    "The steps were pooled, which assumes that neither the system nor the logging policy changes "
    "over an episode.",
    'If they do, add what changes to the observation, or use method="wdr".',
)


def must_pool(study: Study) -> bool:
    return bool(study.dataset.censored[-1]) and study.steps == study.dataset.steps


def should_pool(study: Study) -> bool:
    few = study.episodes < FEW_EPISODES or bool(horizon_notices(study))
    long = study.alive.sum() >= LONG_EPISODES * study.episodes
    return bool(few and long and ends_steadily(study) and not closing_notices(study))


def _chosen_horizon(study: Study) -> int | None:
    """Pooling by choice must not change the question, so it stops where the episodes must end."""
    steps = study.dataset.steps if has_fixed_end(study) else study.dataset.horizon
    return None if steps is None else unless_endless(int(steps), study.discount)


def pooled_rungs(study: Study, targets: Sequence[Target]) -> list[list[Rung]]:
    """Raises `InputError` if no rung can be fitted."""
    hidden = history_test(study) > HISTORY_TEST_LIMIT
    families = [
        ("pooled fqe", Observed(), NOT_A_STATE * hidden or "the log is small"),
        ("pooled beliefs", Beliefs(), ""),
        ("pooled lags of 3", Lags(3, 3), ""),
    ]
    horizon = pooled_horizon(study) if must_pool(study) else _chosen_horizon(study)
    ladders: list[list[Rung]] = [[] for _ in targets]
    for index, (name, features, doubt) in enumerate(families):
        # A rung that is too large is left out, unless that would leave none.
        with suppress(*([InputError] if ladders[0] or index < len(families) - 1 else [])):
            refit = partial(fit_stationary, study, features, horizon=horizon)
            for ladder, fit in zip(ladders, refit(targets), strict=True):
                ladder.append(judged(study, name, fit, refit, doubt))
    return ladders
