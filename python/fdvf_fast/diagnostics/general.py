"""Findings that any method can earn."""

import numpy as np

from fdvf_fast.diagnostics.findings import Finding, Kind
from fdvf_fast.engine.study import Study, View
from fdvf_fast.engine.tasks import Task
from fdvf_fast.wording import counted

SMALL_SAMPLE = 500
TOO_FEW_UNITS = 20
FEWEST_DEGREES_OF_FREEDOM = 4


def folded_return(study: Study) -> Task[float]:
    """The size, for an episode of the log, of the returns that were folded in unweighted."""
    if study.steps == study.longest:
        return 0.0
    return (yield from study.sum(_folded_return)) / float(study.mass[0])


def _folded_return(view: View) -> float:
    shard, scope = view
    if shard.steps <= scope.steps:
        return 0.0
    tail = slice(shard.starts[scope.steps], shard.starts[-1])
    step, episode = (part[tail] for part in shard.places())
    returns = np.abs(np.bincount(episode, scope.discount**step * shard.rewards[scope.metric][tail]))
    return float(returns.sum() if shard.weight is None else returns @ shard.weight[: len(returns)])


def of_log(study: Study, folded: float, stderr: float) -> list[Finding]:
    census, findings = study.census, []
    if census.units < SMALL_SAMPLE:
        kind = Kind.TINY_SAMPLE if census.units < TOO_FEW_UNITS else Kind.SMALL_SAMPLE
        findings.append(
            kind(units=counted(census.units, "episode" if census.clusters is None else "cluster"))
        )
    if study.steps < study.longest:
        kind = Kind.THIN_TAIL if folded <= stderr else Kind.HEAVY_THIN_TAIL
        findings.append(kind(episodes=census.alive[study.steps], steps=study.steps, size=folded))
    if census.censored.any():
        findings.append(Kind.CENSORED(episodes=census.censored.sum()))
    return findings


def of_horizon(study: Study, summed: int | None) -> list[Finding]:
    """Episodes that all stop at one step were more likely cut off than ended."""
    horizon = study.dataset.horizon
    beyond = horizon is not None and horizon > study.longest
    if not beyond or study.census.alive[-1] < study.episodes or summed != study.longest:
        return []
    return [Kind.HORIZON_PAST_LOG(steps=counted(study.longest, "step"), horizon=horizon)]


def of_spread(value: float, stderr: float, freedom: float, units: int) -> list[Finding]:
    if units > 1 and not np.isfinite([value, stderr]).all():
        return [Kind.OVERFLOW()]
    if stderr <= 1e-11 * abs(value):
        return [Kind.NO_VARIATION()]
    return [Kind.HEAVY_TAIL()] * bool(freedom < FEWEST_DEGREES_OF_FREEDOM < units - 1)
