"""What is known against each candidate, apart from how it agrees with the others."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from fdvf_fast.checks import endings, support
from fdvf_fast.checks.review import review
from fdvf_fast.engine import tally
from fdvf_fast.engine.covariance import JointCovariance
from fdvf_fast.engine.gains import Gains, GainTerm
from fdvf_fast.engine.steps import Test, solve_tables
from fdvf_fast.engine.study import Study
from fdvf_fast.engine.tasks import Task, both
from fdvf_fast.methods.auto import candidates
from fdvf_fast.methods.auto.candidates import DOUBTS, FAULTS, Candidate, Doubt, Estimator, Fault
from fdvf_fast.methods.auto.fitting import Fitted
from fdvf_fast.methods.fit import Fit

DOUBT_FROM = 2.7
"""A drift or a test of residuals raises a doubt from so many standard errors."""
LONGEST_RUN, FEWEST_RUNS = 0.75, 100


def candidate(fitted: Fitted, value: Fit, logging: Fit, joint: JointCovariance) -> Candidate:
    """Gives an estimator's gain, with any doubt or fault that its own checks found."""
    gain = value - logging
    if value.probe and logging.probe:
        # The two probes share their noise as they share their bias.
        gap = value.probe.gap - logging.probe.gap
        size, noise = max(value.probe, logging.probe, key=lambda test: abs(test.gap))
        gain = replace(gain, probe=Test(gap, noise * min(abs(gap) / max(abs(size), 1e-300), 1)))
    found = [finding.kind for finding in gain.findings]
    predicted = abs(value.details.get("residual_test_z", 0)) > DOUBT_FROM
    doubt = fitted.doubt or (Doubt.RESIDUALS if predicted else None)
    doubt = next((DOUBTS[kind] for kind in found if kind in DOUBTS), doubt)
    fault = overflow(gain, joint) or next((FAULTS[kind] for kind in found if kind in FAULTS), None)
    name = value.label or fitted.name or fitted.estimator.value.title
    return Candidate(fitted.estimator, name, gain, logging, doubt, fault)


def overflow(gain: Fit, joint: JointCovariance) -> Fault | None:
    is_finite = abs(gain.value) < 1e70 and (gain.noise(joint) < 1e70 or joint.units < 2)
    return None if is_finite else Fault.OVERFLOWED


@dataclass(frozen=True)
class Signs:
    """What the log itself shows against some kinds of estimate."""

    study: Study
    logger_remembers: bool
    comes_late: bool
    """Whether the reward is booked at the end."""
    tilts: Sequence[float]
    """This is the deviation of each target's μ."""
    outliving: Sequence[bool]
    """Whether each target outlives the logged episodes, in a log whose steps were pooled."""

    @staticmethod
    def of(study: Study, fitted: Sequence[Fitted]) -> "Task[Signs]":
        aims, rewards = yield from both(tally.aims(study, study.targets), tally.rewards(study))
        outliving, step = [False] * len(aims), support.first_thin_step(study)
        estimators = {each.estimator for each in fitted}
        if {Estimator.FQE, Estimator.POOLED_FQE} <= estimators and step and not study.is_wide:
            tables = yield from solve_tables(study, study.targets)
            reaches = (support.Reach.of(study, tables, lane) for lane in range(len(aims)))
            outliving = [bool(support.outliving(study, reach, step)) for reach in reaches]
        is_outcome = study.dataset.is_outcome(study.scope.metric)
        remembers = (yield from review(study)).logger_remembers
        comes_late = is_outcome or bool(endings.final_outcome(study, rewards))
        tilts = [np.sqrt(tally.tilt_square(study, aim)) for aim in aims]
        return Signs(study, remembers, comes_late, tilts, outliving)

    def held_against(
        self, found: Sequence[Candidate], joint: JointCovariance, lane: int, direct: Gains | None
    ) -> list[Candidate]:
        builds_up = direct and (self.comes_late or self._drifts(joint, lane, direct))
        sees_more = direct and self.study.targets[lane].sees_more
        outlives = self.outliving[lane] and any(each.gain.pooled for each in found)
        regressed = any(each.estimator is Estimator.REGRESSION and not each.doubt for each in found)

        def judged(each: Candidate) -> Candidate:
            if self.logger_remembers and each.gain.needs_memoryless_logging:
                each = replace(each, doubt=each.doubt or Doubt.LOGGER_REMEMBERS)
            if builds_up and each.estimator in candidates.SHORT_SIGHTED:
                each = replace(each, doubt=each.doubt or Doubt.BUILDS_UP)
            if regressed and each.estimator in candidates.WINDOWS:
                each = replace(each, doubt=each.doubt or Doubt.ROUGHER)
            if sees_more and each.gain.needs_memoryless_target:
                return replace(each, fault=Fault.SEES_MORE)
            is_outlived = outlives and not each.gain.pooled
            return replace(each, fault=Fault.OUTLIVED) if is_outlived else each

        return list(map(judged, found))

    def has_runs(self, lane: int, steps: int | None) -> bool:
        """Tells whether the log follows the target for so many steps often enough to be weighed.

        Without such runs an estimate is far off, and seems precise. A run that spans most of an
        episode is importance sampling, which has checks of its own.
        """
        if steps is None:
            return True
        effective = self.study.step_counts.effective.sum() / (1 + self.tilts[lane] ** 2) ** steps
        return steps < LONGEST_RUN * self.study.steps and effective >= FEWEST_RUNS

    def _drifts(self, joint: JointCovariance, lane: int, direct: Gains) -> bool:
        """Tells whether the rewards drift, and by enough to hide an effect that lasts."""
        study, trend, step = self.study, direct.trend(joint), np.arange(self.study.steps)
        # This would be the gain, if the target's tilt had caused all of the drift.
        hidden = abs(trend.gap) * self.tilts[lane] * (study.discount**step * study.reach @ step)
        noise = joint.stderr(direct.contrasts(joint, lane)[GainTerm.WHOLE])
        return bool(abs(trend.gap) > DOUBT_FROM * trend.stderr and hidden > noise)
