"""`auto` fits several candidates for each gain, and weighs them by one rule.

`candidates` declares them, `fitting` fits those that a log calls for, `rule` weighs them, and
`answer` explains the result. A value is the logging policy's value plus the gain.
"""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cache

import numpy as np

from fdvf_fast.checks import endings
from fdvf_fast.checks.history import history_test
from fdvf_fast.checks.review import review
from fdvf_fast.engine import tally
from fdvf_fast.engine.covariance import JointCovariance
from fdvf_fast.engine.gains import Gains
from fdvf_fast.engine.steps import Test
from fdvf_fast.engine.study import Study
from fdvf_fast.engine.tasks import Task, both, early
from fdvf_fast.findings import Kind
from fdvf_fast.logs.dataset import LOGGING_POLICY
from fdvf_fast.methods.auto import fitting
from fdvf_fast.methods.auto.answer import gain_from
from fdvf_fast.methods.auto.candidates import (
    DOUBTS,
    FAULTS,
    SHORT_SIGHTED,
    Candidate,
    Doubt,
    Estimator,
    Fault,
)
from fdvf_fast.methods.auto.question import bounded, even_trial
from fdvf_fast.methods.fit import Fit, Method, PendingFit
from fdvf_fast.methods.importance import logged_mean
from fdvf_fast.methods.observational import Observational, needs_adjusting

DOUBT_FROM = 2.7
"""A drift or a test of residuals raises a doubt from so many standard errors."""


@dataclass(frozen=True)
class Auto(Method):
    @property
    def label(self) -> str:
        return "auto"

    def plan(self, study: Study, compared: bool) -> Task[PendingFit]:
        samples = [each.sample(fitting.SAMPLE_ROWS) for each in (study, study.whole)]
        yield from early(tally.rewards(study), tally.aims(study, study.targets), *samples)
        adjusts = yield from needs_adjusting(study)
        pending = yield from (Observational().plan if adjusts else _plan)(study, compared)
        return (yield from bounded(study, pending))


def _plan(asked: Study, compared: bool) -> Task[PendingFit]:
    trial = yield from even_trial(asked)
    study, scale = trial or (asked, 1.0)
    yield from early(tally.logging_table(study), history_test(study))
    targets = [
        *study.targets,
        replace(LOGGING_POLICY, table=(yield from tally.logging_table(study))),
    ]
    logged = direct = with_endings = None
    if study.step_counts.censored[-1] and study.steps == study.longest:
        # Only pooling can see past the log's last step, and nothing can check it there.
        fitted = yield from fitting.pooled(study, targets, endings.pooled_horizon(study))
    elif study.steps == 1:
        fitted, logged = yield from both(fitting.ends(study, targets), logged_mean(study))
        fitted = fitted[1:]
    else:
        modelled = both(fitting.ends(study, targets), fitting.models(study, targets))
        plain = both(logged_mean(asked), fitting.direct(study))
        ((table, weights), models), (logged, direct) = yield from both(modelled, plain)
        pooled = [
            t for each in models if each.estimator is Estimator.POOLED_FQE for t in each.targets
        ]
        fitted = [replace(table, needless_for=pooled), *models, weights]
        with_endings = (yield from fitting.direct(asked)) if trial else None
    aims, rewards = yield from both(tally.aims(study, study.targets), tally.rewards(study))
    remembers = (yield from review(study)).logger_remembers
    comes_late = study.dataset.is_outcome(study.scope.metric) or bool(
        endings.final_outcome(study, rewards)
    )

    @cache
    def finished(joint: JointCovariance) -> list[list[Fit]]:
        return [each.pending.finish(joint) for each in fitted]

    @cache
    def baseline(joint: JointCovariance) -> Fit:
        if logged is not None:
            return logged.finish(joint)[0]
        nothing = Fit(0.0, np.zeros(len(joint.mean)))
        pairs = zip(fitted, finished(joint), strict=True)
        values = [_candidate(each, fits[-1], nothing, joint) for each, fits in pairs]
        return gain_from(study, joint, values, nothing, 0.0)

    def candidates(joint: JointCovariance, lane: int) -> Iterator[Candidate]:
        target = study.targets[lane]
        for each, fits in zip(fitted, finished(joint), strict=True):
            if target in each.targets and target not in each.needless_for:
                found = _candidate(each, fits[each.targets.index(target)], fits[-1], joint)
                if remembers and found.gain.needs_memoryless_logging:
                    found = replace(found, doubt=found.doubt or Doubt.LOGGER_REMEMBERS)
                if direct and target.sees_more and found.gain.needs_memoryless_target:
                    found = replace(found, fault=Fault.SEES_MORE)
                yield (
                    replace(found, gain=found.gain * scale, logging=baseline(joint))
                    if trial
                    else found
                )
        for estimator in Estimator:
            gains = with_endings if estimator is Estimator.ENDINGS else direct
            if gains and estimator.is_direct:
                yield _direct(
                    estimator, gains, lane, joint, baseline(joint), scale if gains is direct else 1
                )

    @cache
    def gain(joint: JointCovariance, lane: int) -> Fit:
        found = list(candidates(joint, lane))
        if direct is None:
            tilt = np.sqrt(tally.tilt_square(study, aims[lane]))
            return gain_from(study, joint, found, baseline(joint), min(tilt / 2, 1))
        if comes_late or fitting.builds_up(study, direct, lane, aims[lane])(joint) > DOUBT_FROM:
            found = [
                replace(each, doubt=each.doubt or Doubt.BUILDS_UP)
                if each.estimator in SHORT_SIGHTED
                else each
                for each in found
            ]
        fit = gain_from(study, joint, found, baseline(joint), direct.distance(joint, lane))
        if trial:
            # The gain was scaled to the lengths that were logged, so it goes no further than they.
            fit = replace(
                fit, findings=[*fit.findings, Kind.LENGTHS_FIXED()], pooled_horizon=asked.longest
            )
        return fit

    def finish(joint: JointCovariance) -> list[Fit]:
        gains = (gain(joint, lane) for lane in range(len(study.targets)))
        return [each.added_to(baseline(joint), joint) for each in gains] + [
            baseline(joint)
        ] * compared

    scopes = {influence: study.scope for each in fitted for influence in each.pending.influences}
    scopes |= {
        each.influence: of.scope for each, of in ((direct, study), (with_endings, asked)) if each
    }
    return PendingFit(
        [*scopes, *(logged.influences if logged else ())], finish, compared, gain, scopes
    )


def _candidate(
    fitted: fitting.Fitted, value: Fit, logging: Fit, joint: JointCovariance
) -> Candidate:
    gain = value - logging
    if value.probe and logging.probe:
        # The two probes share their noise as they share their bias.
        gap = value.probe.gap - logging.probe.gap
        size, noise = max(value.probe, logging.probe, key=lambda test: abs(test.gap))
        gain = replace(gain, probe=Test(gap, noise * min(abs(gap) / max(abs(size), 1e-300), 1)))
    found = [finding.kind for finding in gain.findings]
    predicted = abs(value.details.get("residual_test_z", 0)) > DOUBT_FROM
    doubt = fitted.doubt or (Doubt.RESIDUALS if predicted else None)
    return Candidate(
        fitted.estimator,
        value.label or fitted.name or fitted.estimator.value.title,
        gain,
        logging,
        next((DOUBTS[kind] for kind in found if kind in DOUBTS), doubt),
        _overflow(gain, joint) or next((FAULTS[kind] for kind in found if kind in FAULTS), None),
    )


def _direct(
    estimator: Estimator, gains: Gains, lane: int, joint: JointCovariance, logged: Fit, scale: float
) -> Candidate:
    contrast = scale * gains.contrasts(joint, lane)[list(estimator.value.terms)].sum(0)
    gain = Fit(joint.mean_of(contrast), contrast, needs_memoryless_target=False)
    return Candidate(estimator, estimator.value.title, gain, logged, None, _overflow(gain, joint))


def _overflow(gain: Fit, joint: JointCovariance) -> Fault | None:
    return (
        None
        if max(abs(gain.value), 1) * gain.noise(joint) < 1e150 or joint.units < 2
        else Fault.OVERFLOWED
    )
