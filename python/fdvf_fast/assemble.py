"""From fits to estimates: standard errors, intervals, and the warnings that any method can earn."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
import polars as pl

from fdvf_fast.diagnostics import general, support
from fdvf_fast.diagnostics.findings import Finding, Kind, kinds
from fdvf_fast.diagnostics.stability import has_failed
from fdvf_fast.engine import tally
from fdvf_fast.engine.spread import Spread
from fdvf_fast.engine.steps import solve_tables
from fdvf_fast.engine.study import Study
from fdvf_fast.engine.tasks import Task, both, ready, unless_refused
from fdvf_fast.logs.dataset import LOGGING_POLICY, Target
from fdvf_fast.methods.fit import Fit
from fdvf_fast.results.comparison import Group
from fdvf_fast.results.estimate import Diagnostics, Estimate, LogSummary, confidence_interval


@dataclass(frozen=True)
class Context:
    """What the warnings of every method need to know of a study."""

    study: Study
    rewards: tally.Rewards
    folded_return: float
    outliving: dict[Target, list[Finding]]

    @staticmethod
    def of(study: Study, by_step: bool) -> "Task[Context]":
        step = support.first_thin_step(study) if by_step else None
        fitted = ready(None) if step is None else unless_refused(solve_tables(study, study.targets))
        totals = both(tally.rewards(study), general.folded_return(study))
        (rewards, folded), tables = yield from both(totals, fitted)
        outliving = {
            target: support.outliving(study, support.Reach.of(study, tables, lane), step)
            for lane, target in enumerate(study.targets)
            if tables is not None and step is not None
        }
        return Context(study, rewards, folded, outliving)


def assemble(
    context: Context, spread: Spread, fits: Sequence[Fit], labels: Sequence[str], level: float
) -> Group:
    """The fits are the targets', and perhaps then the logging policy's."""
    study = context.study
    fits = [_unless_failed(context, spread, fit) for fit in fits]
    known = [index for index, fit in enumerate(fits) if fit.mix is not None]
    covariance = np.full((len(fits), len(fits)), np.nan)
    if known:
        covariance[np.ix_(known, known)] = spread.covariance_of(
            np.array([fits[index].mix for index in known])
        )
    most = max(study.census.units - 1.0, 1.0)
    freedom = np.array([most if fit.mix is None else spread.freedom_of(fit.mix) for fit in fits])
    bias = np.array([fit.bias for fit in fits])
    stderrs = np.hypot(np.sqrt(np.maximum(covariance.diagonal(), 0)), bias)
    dataset, estimates = study.dataset, []
    parts = zip(
        [*study.targets, LOGGING_POLICY], fits, labels, stderrs.tolist(), freedom, strict=False
    )
    for target, fit, label, stderr, degrees in parts:
        findings = [*fit.findings, *_findings(context, target, fit, stderr, degrees)]
        notices = (finding.notice(named=labels[0] != "auto") for finding in findings)
        steps = {"step": np.arange(study.steps), "episodes": study.alive}
        estimates.append(
            Estimate(
                float(fit.value),
                stderr,
                confidence_interval(fit.value, stderr, level, max(degrees, 2.0)),
                label,
                (*dataset.notices, *target.notices, *notices),
                target.name,
                dataset.reward_names[study.scope.metric],
                level,
                None if dataset.horizon is None else int(dataset.horizon),
                study.discount,
                _summary(study),
                Diagnostics(pl.DataFrame(steps | dict(fit.steps)), fit.details),
            )
        )
    return Group(tuple(estimates), covariance, bias, np.maximum(freedom, 2.0))


def _unless_failed(context: Context, spread: Spread, fit: Fit) -> Fit:
    if fit.mix is None or not kinds(fit.findings) & {Kind.UNSTABLE, Kind.GROWING}:
        return fit
    study, steps = context.study, fit.details.get("horizon", context.study.steps)
    steps = steps or max(study.steps, 1 / (1 - study.discount) if study.discount < 1 else 0)
    if not has_failed(context.rewards, steps, fit.value, spread.stderr(fit.mix)):
        return fit
    return replace(fit, value=np.nan, mix=None, findings=[Kind.FAILED(), *fit.findings])


def _summary(study: Study) -> LogSummary:
    census = study.census
    shortest = int(np.count_nonzero(census.alive == study.episodes))
    rows, censored = int(census.alive.sum()), int(census.censored.sum())
    return LogSummary(
        study.episodes,
        rows,
        shortest,
        study.longest,
        censored,
        bool(study.longest == study.dataset.horizon),
    )


def _findings(
    context: Context, target: Target, fit: Fit, stderr: float, freedom: float
) -> list[Finding]:
    study = context.study
    findings = general.of_log(study, context.folded_return, stderr)
    findings += general.of_horizon(study, fit.details.get("horizon", study.longest))
    findings += [Kind.LOGGING_MEMORY()] * (
        study.dataset.logger_remembers and fit.needs_memoryless_logging
    )
    if fit.mix is not None:
        findings += general.of_spread(fit.value, stderr, freedom, study.census.units)
    findings += [Kind.TARGET_SEES_MORE()] * (
        target.sees_more and fit.needs_memoryless_target and study.steps > 1
    )
    return findings if fit.pooled else findings + context.outliving.get(target, [])
