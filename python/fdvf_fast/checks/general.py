"""Findings that any method can earn."""

from typing import Any

import numpy as np

from fdvf_fast.arrays import Floats
from fdvf_fast.checks.endings import has_fixed_end, share_past_log
from fdvf_fast.engine.study import Study, View
from fdvf_fast.engine.tasks import Task
from fdvf_fast.findings import Finding, Kind
from fdvf_fast.wording import counted

SMALL_SAMPLE = 500
TOO_FEW_UNITS = 20
FEWEST_DEGREES_OF_FREEDOM = 4
MOST_PAST_LOG = 0.15
"""Where episodes end, at most this share of the steps that count may lie past the log."""
NEGLIGIBLE_SHARE = 0.02
FEWEST_REPEATS = 3
"""A rare reward may repeat a few times by chance, and never be seen to change."""


def later_return(study: Study, step: int) -> Task[tuple[float, float]]:
    """For an episode of the log, the mean return from this step on, and its mean size."""
    if step == study.longest:
        return 0.0, 0.0
    total, size = (yield from study.sum(_later_return, step)) / study.mass[0]
    return float(total), float(size)


def _later_return(view: View, first: int) -> Floats:
    shard, scope = view
    if shard.steps <= first:
        return np.zeros(2)
    tail = slice(shard.starts[first], shard.starts[-1])
    step, episode = (part[tail] for part in shard.places())
    returns: Any = np.bincount(episode, scope.discount**step * shard.rewards[scope.metric][tail])
    returns = returns if shard.weight is None else returns * shard.weight[: len(returns)]
    return np.array([returns.sum(), np.abs(returns).sum()])


def of_log(study: Study) -> list[Finding]:
    step_counts, findings = study.step_counts, []
    units, noun = step_counts.units, "episode" if step_counts.clusters is None else "cluster"
    if step_counts.scale is not None and (effective := round(step_counts.effective[0])) < units:
        units, noun = effective, "effective episode"
    if units < SMALL_SAMPLE:
        kind = Kind.TINY_SAMPLE if units < TOO_FEW_UNITS else Kind.SMALL_SAMPLE
        findings.append(kind(units=study.dataset.plan.terms(counted(units, noun))))
    if step_counts.censored.any():
        findings.append(Kind.CENSORED(episodes=step_counts.censored.sum()))
    dataset = study.dataset
    facts = dataset.reward_facts[name := dataset.reward_names[study.scope.metric]]
    if facts.repeats >= FEWEST_REPEATS:
        findings.append(Kind.REPEATED_REWARD(name=name))
    if facts.last_outcome > (steps := dataset.horizon or dataset.steps):
        findings.append(Kind.OUTCOME_PAST_HORIZON(steps=counted(steps, "step")))
    return findings


def of_thin_tail(study: Study, folded: float, stderr: float) -> list[Finding]:
    """`folded` is the size of the late rewards that count as they were logged."""
    if study.steps == study.longest:
        return []
    kind = Kind.THIN_TAIL if folded <= stderr else Kind.HEAVY_THIN_TAIL
    return [kind(episodes=study.step_counts.alive[study.steps], steps=study.steps, size=folded)]


def of_horizon(study: Study, summed: int | None) -> list[Finding]:
    """Looks for a value that rests on steps past the log's last. It sums `summed` steps."""
    horizon, steps, step_counts = study.dataset.horizon, study.longest, study.step_counts
    if summed != steps:
        share = share_past_log(study, summed)
        return [Kind.VALUE_PAST_LOG(share=share, steps=steps)] * bool(share > MOST_PAST_LOG)
    # Episodes that stop together were more likely cut off than ended.
    share = float(step_counts.alive[-1] / study.episodes)
    if horizon is None or horizon <= steps or study.dataset.plan.truncated:
        return []
    if not has_fixed_end(study) or share * study.discount**steps < NEGLIGIBLE_SHARE:
        return []
    logged = study.dataset.plan.terms(counted(steps, "step"))
    return [Kind.HORIZON_PAST_LOG(steps=logged, share=share, horizon=horizon)]


def of_spread(value: float, stderr: float, freedom: float, units: int) -> list[Finding]:
    if units > 1 and not np.isfinite([value, stderr]).all():
        return [Kind.OVERFLOW()]
    if stderr <= 1e-11 * abs(value):
        return [Kind.NO_VARIATION()]
    return [Kind.HEAVY_TAIL()] * bool(freedom < FEWEST_DEGREES_OF_FREEDOM < units - 1)
