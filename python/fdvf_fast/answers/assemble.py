"""From checked fits to results: intervals, and findings in words."""

from collections.abc import Iterable, Sequence

import numpy as np
import polars as pl

from fdvf_fast.answers.checked import Checked
from fdvf_fast.arrays import Floats, ratio_or
from fdvf_fast.checks.columns import column_readings
from fdvf_fast.confounding.readings import readings
from fdvf_fast.engine.covariance import JointCovariance
from fdvf_fast.engine.study import Study
from fdvf_fast.errors import Notice
from fdvf_fast.findings import Finding, Kind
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

ALIKE = 2e-6
"""Probabilities that differ by a smaller share give a gap whose variance is lost in rounding."""
_OF_OVERLAP = {Kind.NO_OVERLAP, Kind.THIN_OVERLAP, Kind.NO_MATCH, Kind.RATIOS_OFF_ONE}


def assemble(
    studies: Sequence[Study], names: Sequence[str], label: str, level: float, found: Checked
) -> Group:
    """`studies` ask one question of each dataset, and `names` gives the order of the targets."""
    study_of = {target: study for study in studies for target in study.targets}
    by_name = {target.name: target for target in study_of}
    targets = [by_name[name] for name in names] + [LOGGING_POLICY] * bool(found.gains)
    dataset, joint, segment = studies[0].dataset, found.joint, studies[0].step_counts.segment
    name = dataset.reward_names[studies[0].scope.metric]
    metric, terms = dataset.metrics[name], dataset.plan.terms

    def notices(findings: Iterable[Finding]) -> tuple[Notice, ...]:
        return tuple(dict.fromkeys(finding.notice(label != "auto", terms) for finding in findings))

    def estimate(target: Target) -> Estimate:
        fit, study = found.values[target], study_of.get(target, studies[0])
        stderr = fit.stderr(joint)
        state = study.finished(State) if study.scope.metric == 0 else None
        alive = study.alive[: min(map(len, fit.steps.values()), default=study.steps)]
        steps = {"step": np.arange(len(alive)), "episodes": alive}
        allowance = float(np.hypot(fit.bias, fit.leeway.allowance(fit.value)))
        plain = confidence_interval(fit.value, stderr, level, _freedom(joint, fit, False))
        details = dict(fit.details) | (study.finished(readings) or {}).get(target, {})
        if allowance or label == "auto":
            details |= {"noise": fit.noise(joint), "bias_allowance": allowance}
        if state is not None and target is not LOGGING_POLICY and (fit.steps or fit.details):
            details["columns"] = column_readings(state, target)
        return Estimate(
            float(fit.value),
            float(np.hypot(fit.noise(joint), allowance)),
            tuple(np.clip(fit.leeway.widened(plain), *fit.bounds).tolist()),
            fit.label or label,
            notices(fit.findings),
            target.name,
            name,
            level,
            None if dataset.horizon is None else int(dataset.horizon),
            study.discount,
            _summary(study),
            Diagnostics(pl.DataFrame(steps | dict(fit.steps)), details),
            None if segment is None else dataset.segments[segment],
            _per(metric, terms.step),
        )

    exact = Fit(0.0, np.zeros(len(joint.mean)), exact=True)
    gains = [found.gains.get(target, exact) for target in targets]
    contrasts = [exact.contrast if fit.contrast is None else fit.contrast for fit in gains]
    covariance = joint.covariance_of(np.array(contrasts))
    gaps, noise, stderrs, leeways = _between(gains, covariance, joint)
    freedom = np.array([np.inf if fit.exact else _freedom(joint, fit, True) for fit in gains])
    freedom = np.minimum(np.minimum.outer(freedom, freedom), max(joint.units - 1.0, 2.0))
    warnings = {(lane, len(gains) - 1): notices(fit.findings) for lane, fit in enumerate(gains)}

    scale = np.array([found.values[target].noise(joint) for target in targets])
    for one, other in np.argwhere(np.triu(~(np.abs(gaps) > 1e-3 * scale), 1)).tolist():
        first, second = targets[one], targets[other]
        same_cells = study_of.get(first) is study_of.get(second)
        if _alike(first, second, same_cells, gaps[one, other], noise[one, other], scale[one]):
            gaps[[one, other], [other, one]] = stderrs[[one, other], [other, one]] = 0
            leeways[[one, other], [other, one]] = 1, 0, 0
            # Where both leave the log, it cannot show that they act alike.
            both = (*gains[one].findings, *gains[other].findings)
            warnings[one, other] = notices(found for found in both if found.kind in _OF_OVERLAP)

    return Group(
        tuple(map(estimate, targets)),
        *(gaps, stderrs, noise, stderrs, freedom),
        warnings,
        covariance,
        1 if metric.greater_is_better else -1,
        None if metric.margin is None else float(metric.margin),
        leeways,
    )


def _between(
    gains: Sequence[Fit], covariance: Floats, joint: JointCovariance
) -> tuple[Floats, Floats, Floats, Floats]:
    """Gives each gain less each other, with that difference's noise, standard error and leeway.

    Two gains are taken to share their bias as far as they share their noise.
    """
    figures = [(fit.value, fit.bias, fit.ratio, *fit.slack) for fit in gains]
    values, bias, ratio, below, above = np.array(figures).T
    variance = np.array([fit.noise(joint) for fit in gains]) ** 2
    apart = np.add.outer(variance, variance)
    noise = np.sqrt(np.maximum(apart - 2 * covariance, 0))
    unshared = np.fmin(ratio_or(noise, np.sqrt(apart), 1.0), 1)
    biases = np.maximum(unshared * np.hypot.outer(bias, bias), abs(np.subtract.outer(bias, bias)))
    shifts = np.maximum(np.subtract.outer(below, below), -np.subtract.outer(above, above))
    # The ratio covers the difference. What gains of one sign have in common may be biased too.
    sizes = np.nan_to_num(np.abs(values) * (1 - 1 / ratio))
    common = np.minimum.outer(sizes, sizes) * (np.multiply.outer(values, values) > 0)
    slack = np.maximum(unshared * np.add.outer(below, above), shifts) + unshared * common
    leeways = np.stack([np.maximum.outer(ratio, ratio), slack, slack.T], axis=2)
    return np.subtract.outer(values, values) + 0.0, noise, np.hypot(noise, biases), leeways


def _alike(
    one: Target, other: Target, same_cells: bool, gap: float, noise: float, scale: float
) -> bool:
    """Tells whether two policies act alike in every row. `scale` is the noise of one's value."""
    if same_cells and one.table is not None and other.table is not None:
        return bool(np.allclose(one.table, other.table, ALIKE, 1e-12))
    return bool(scale > 0 and abs(gap) <= 1e-9 * scale and noise <= 1e-6 * scale)


def _freedom(joint: JointCovariance, fit: Fit, gaps: bool) -> float:
    if fit.contrast is None:
        return max(joint.units - 1.0, 2.0)
    return max(joint.freedom_of(fit.contrast, gaps=gaps), 2.0)


def _per(metric: Metric, step: str) -> str | None:
    if metric.per is None or isinstance(metric.per, str | pl.Expr):
        return None if metric.per is None else Column.of(metric.per).name
    return step if metric.per == 1 else f"1/{metric.per:g} {step}"


def _summary(study: Study) -> LogSummary:
    step_counts, dataset = study.step_counts, study.dataset
    return LogSummary(
        study.episodes,
        int(step_counts.alive.sum()),
        int(np.count_nonzero(step_counts.alive == study.episodes)),
        study.longest,
        int(step_counts.censored.sum()),
        bool(study.longest == study.dataset.horizon),
        None if step_counts.clusters is None else step_counts.units,
        step_counts.scale is not None,
        tuple((field.name, field.kind) for field in dataset.fields)
        or tuple((name, "label") for name in study.vocabulary.observations.columns),
        dataset.joined,
        dataset.plan.terms,
    )
