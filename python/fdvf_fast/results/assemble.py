"""From fits to estimates: standard errors, intervals, and the warnings that any method can earn."""

from collections.abc import Sequence

import numpy as np
import polars as pl

from fdvf_fast.errors import Notice
from fdvf_fast.logs.dataset import Dataset, Target
from fdvf_fast.methods.fit import Fit, spread_of
from fdvf_fast.methods.lanes import LOGGING_POLICY
from fdvf_fast.methods.reach import first_thin_step, outliving_notices
from fdvf_fast.methods.tabular import reach_of
from fdvf_fast.results.comparison import Group
from fdvf_fast.results.estimate import Diagnostics, Estimate, LogSummary, confidence_interval
from fdvf_fast.results.wording import counted
from fdvf_fast.study import Study

SMALL_SAMPLE = 500
TOO_FEW_EPISODES = 20
FEWEST_DEGREES_OF_FREEDOM = 4


def assemble(study: Study, targets: Sequence[Target], fits: Sequence[Fit], level: float) -> Group:
    known = [index for index, fit in enumerate(fits) if fit.influence is not None]
    covariance = np.full((len(fits), len(fits)), np.nan)
    freedom = np.full(len(fits), max(study.episodes - 1.0, 1.0))
    if known:
        influences = [fit.influence for fit in fits if fit.influence is not None]
        spread = spread_of(study.store, study.episodes, influences)
        covariance[np.ix_(known, known)] = spread.covariance
        freedom[known] = spread.freedom
    bias = np.array([fit.bias for fit in fits])
    stderrs = np.hypot(np.sqrt(covariance.diagonal()), bias)
    dataset, estimates = study.dataset, []
    for target, fit, stderr, degrees in zip(targets, fits, stderrs, freedom, strict=True):
        general = _notices(study, fit, stderr, degrees) + _target_notices(study, target, fit)
        steps = {"step": np.arange(study.steps), "episodes": study.alive}
        estimates.append(
            Estimate(
                float(fit.value),
                float(stderr),
                confidence_interval(fit.value, float(stderr), level, max(degrees, 2.0)),
                fit.method,
                (*dataset.notices, *target.notices, *fit.notices, *general),
                target.name,
                dataset.reward_names[study.scope.metric],
                level,
                None if dataset.horizon is None else int(dataset.horizon),
                study.discount,
                _summary(dataset),
                Diagnostics(pl.DataFrame(steps | dict(fit.steps)), fit.details),
            )
        )
    return Group(tuple(estimates), covariance, bias, np.maximum(freedom, 2.0))


def _summary(dataset: Dataset) -> LogSummary:
    shortest = int(np.count_nonzero(dataset.alive == dataset.episodes))
    rows, censored = int(dataset.alive.sum()), int(dataset.censored.sum())
    reaches_horizon = bool(dataset.steps == dataset.horizon)
    return LogSummary(dataset.episodes, rows, shortest, dataset.steps, censored, reaches_horizon)


def _notices(study: Study, fit: Fit, stderr: float, freedom: float) -> list[Notice]:
    notices = []
    if study.episodes < SMALL_SAMPLE:
        notices.append(
            Notice(
                "small_sample",
                f"With {counted(study.episodes, 'episode')}, intervals can cover less often than "
                "they claim.",
                "Read the interval as a rough guide, or log more episodes.",
                unreliable=study.episodes < TOO_FEW_EPISODES,
            )
        )
    if study.steps < study.dataset.steps:
        notices.append(
            Notice(
                "thin_tail",
                f"Only {study.dataset.alive[study.steps]} episodes pass {study.steps:,} steps, too "
                "few to reweigh, so their later rewards count as logged; they add up to "
                f"{study.folded_return:.3g} an episode of the log.",
                f"If those episodes are strays, remove them or pass horizon={study.steps}.",
                unreliable=not study.folded_return <= stderr,
            )
        )
    if study.dataset.censored.any():
        notices.append(
            Notice(
                "censored",
                f"{study.dataset.censored.sum():,} episodes were cut off. The estimate assumes "
                "that when an episode was cut off has nothing to do with how it was going.",
                "If late starters differ from early ones, keep only episodes with a full horizon.",
            )
        )
    notices.extend(_horizon_notices(study.dataset, fit))
    remembers = any(notice.code == "propensity_history" for notice in study.dataset.notices)
    if remembers and fit.needs_memoryless_logging:
        notices.append(
            Notice(
                "logging_memory",
                "This estimate is biased if the logging policy remembers earlier steps, as its "
                "propensities suggest. It holds if they only follow the hidden state.",
                'Set Logs(memory=m), or compare with method="wdr".',
                unreliable=True,
            )
        )
    if fit.influence is not None:
        notices.extend(_spread_notices(fit.value, stderr, freedom, study.episodes))
    return notices


def _target_notices(study: Study, target: Target, fit: Fit) -> list[Notice]:
    notices = []
    if target.sees_more and fit.needs_memoryless_target and study.steps > 1:
        notices.append(
            Notice(
                "target_sees_more",
                "The target's probabilities differ between rows of one step, observation and "
                "action, which biases this estimate.",
                'Add what it reads to observation=, set Logs(memory=m), or use method="wdr".',
                unreliable=True,
            )
        )
    step = first_thin_step(study)
    if step is not None and target is not LOGGING_POLICY and not fit.pooled:
        notices.extend(outliving_notices(study, reach_of(study, target), step))
    return notices


def _horizon_notices(dataset: Dataset, fit: Fit) -> list[Notice]:
    """Episodes that all stop at one step were more likely cut off than ended."""
    beyond = dataset.horizon is not None and dataset.horizon > dataset.steps
    summed = fit.details.get("horizon", dataset.steps)
    if not beyond or dataset.alive[-1] < dataset.episodes or summed != dataset.steps:
        return []
    return [
        Notice(
            "horizon_past_log",
            f"Every episode has {counted(dataset.steps, 'step')} and is taken to have ended there, "
            f"so horizon={dataset.horizon} adds nothing.",
            "If the episodes went on, mark them with truncated=, or use stationary=True.",
        )
    ]


def _spread_notices(value: float, stderr: float, freedom: float, episodes: int) -> list[Notice]:
    if episodes > 1 and not np.isfinite([value, stderr]).all():
        message = "The estimate overflowed."
        return [Notice("overflow", message, 'Use method="auto" or "wdr".', unreliable=True)]
    if stderr <= 1e-11 * abs(value):
        return [
            Notice(
                "no_variation",
                "Every episode gives the same answer, so the log cannot show how wrong it may be: "
                "an outcome that was never logged could change it.",
                "Check the reward column, and that some episodes follow the target.",
                unreliable=True,
            )
        ]
    if freedom < FEWEST_DEGREES_OF_FREEDOM < episodes - 1:
        return [
            Notice(
                "heavy_tail",
                "One or two episodes make most of the variance, so the standard error is a guess.",
                "Look for outlying rewards or tiny propensities, or log more episodes.",
                unreliable=True,
            )
        ]
    return []
