"""From checked fits to results: intervals, and findings in words."""

from collections.abc import Sequence
from itertools import combinations

import numpy as np
import polars as pl

from fdvf_fast.answers.checked import Checked
from fdvf_fast.diagnostics.columns import column_readings
from fdvf_fast.engine.spread import Spread
from fdvf_fast.engine.study import Study
from fdvf_fast.errors import Notice
from fdvf_fast.hidden_states.predictive import State
from fdvf_fast.logs.dataset import LOGGING_POLICY, Target
from fdvf_fast.logs.metrics import Metric
from fdvf_fast.methods.fit import Fit
from fdvf_fast.results.diagnostics import Diagnostics
from fdvf_fast.results.estimate import Estimate
from fdvf_fast.results.group import Group
from fdvf_fast.results.intervals import confidence_interval
from fdvf_fast.results.record import LogSummary
from fdvf_fast.sources.columns import Column


def assemble(study: Study, label: str, level: float, found: Checked) -> Group:
    dataset, spread, count = study.dataset, found.spread, len(found.values)
    name, segment = dataset.reward_names[study.scope.metric], study.census.segment
    targets, metric, log = [*study.targets, LOGGING_POLICY], dataset.metrics[name], _summary(study)

    state = study.finished(State) if study.scope.metric == 0 else None

    def notices(fit: Fit, concerned: Sequence[Target]) -> tuple[Notice, ...]:
        if fit.exact:
            return ()
        own = (finding.notice(named=label != "auto") for finding in fit.findings)
        given = (notice for target in concerned for notice in target.notices)
        return tuple(dict.fromkeys([*dataset.notices, *given, *own]))

    def estimate(target: Target, fit: Fit) -> Estimate:
        stderr = fit.stderr(spread)
        alive = study.alive[: min(map(len, fit.steps.values()), default=study.steps)]
        steps = {"step": np.arange(len(alive)), "episodes": alive}
        details = dict(fit.details)
        if state is not None and target is not LOGGING_POLICY:
            details["columns"] = column_readings(state, target)
        return Estimate(
            float(fit.value),
            stderr,
            confidence_interval(fit.value, stderr, level, _freedom(spread, fit, False)),
            fit.label or label,
            notices(fit, [target]),
            target.name,
            name,
            level,
            None if dataset.horizon is None else int(dataset.horizon),
            study.discount,
            log,
            Diagnostics(pl.DataFrame(steps | dict(fit.steps)), details),
            None if segment is None else dataset.segments[segment],
            _per(metric),
        )

    arrays, warnings = np.zeros((5, count, count)), {}
    gains = np.zeros((count, len(spread.mean)))
    for pair in combinations(range(count), 2):
        fit = found.contrast(*pair)
        stderr = fit.stderr(spread)
        figures = stderr, *(fit.weak or (fit.noise(spread), stderr)), _freedom(spread, fit, True)
        arrays[:, *pair], arrays[:, *pair[::-1]] = (
            (fit.value, *figures),
            (0.0 - fit.value, *figures),
        )
        warnings[pair] = notices(fit, [targets[index] for index in pair])
        if pair[1] == count - 1 and fit.mix is not None:
            gains[pair[0]] = fit.mix
    gaps, stderrs, weak_noise, weak_stderrs, freedom = arrays
    return Group(
        tuple(map(estimate, targets, found.values)),
        *(gaps, stderrs, weak_noise, weak_stderrs, freedom),
        warnings,
        spread.covariance_of(gains),
        1 if metric.greater_is_better else -1,
        None if metric.margin is None else float(metric.margin),
    )


def _freedom(spread: Spread, fit: Fit, gaps: bool) -> float:
    return max(
        spread.units - 1.0 if fit.mix is None else spread.freedom_of(fit.mix, gaps=gaps), 2.0
    )


def _per(metric: Metric) -> str | None:
    if metric.per is None or isinstance(metric.per, str | pl.Expr):
        return None if metric.per is None else Column.of(metric.per).name
    return "step" if metric.per == 1 else f"1/{metric.per:g} step"


def _summary(study: Study) -> LogSummary:
    census, dataset = study.census, study.dataset
    return LogSummary(
        study.episodes,
        int(census.alive.sum()),
        int(np.count_nonzero(census.alive == study.episodes)),
        study.longest,
        int(census.censored.sum()),
        bool(study.longest == study.dataset.horizon),
        None if census.clusters is None else census.units,
        census.scale is not None,
        tuple((field.name, field.kind) for field in dataset.fields)
        or tuple((name, "label") for name in study.vocabulary.observations.columns),
        dataset.joined,
    )
