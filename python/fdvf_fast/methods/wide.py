"""The fits to a log with many columns, which all share its predictive state and one set of sums."""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from typing import NamedTuple

import numpy as np

from fdvf_fast.checks.residuals import TEST_LIMIT
from fdvf_fast.engine.covariance import JointCovariance
from fdvf_fast.engine.design import Selection
from fdvf_fast.engine.returns import Returns
from fdvf_fast.engine.sample_fit import solutions_for
from fdvf_fast.engine.steps import TargetSolution, lanes_of
from fdvf_fast.engine.study import Study
from fdvf_fast.engine.tasks import Task, both
from fdvf_fast.engine.weights import weight_sums
from fdvf_fast.findings import Kind
from fdvf_fast.hidden_states.predictive import fitted_state
from fdvf_fast.logs.dataset import Target
from fdvf_fast.methods.fdvf import instrumental_fit
from fdvf_fast.methods.fit import Fit


class WideLanes(NamedTuple):
    regressed: list[TargetSolution]
    """Fitted Q-evaluation on what is known before the action."""
    state: list[TargetSolution]
    returns: list[TargetSolution]
    """With the rewards to come among the future's features."""
    weighted: list[TargetSolution]
    """The first, with its residuals weighed by importance."""


def wide_lanes(
    study: Study, targets: Sequence[Target], *, logger: bool, normalised: bool = True
) -> Task[WideLanes]:
    key = "wide", *targets, logger, normalised
    return study.shared(key, partial(_lanes, study, targets, logger, normalised))


def _lanes(
    study: Study, targets: Sequence[Target], logger: bool, normalised: bool
) -> Task[WideLanes]:
    study.require_whole_horizon()
    state, sums = yield from both(fitted_state(study), weight_sums(study, targets, "rewards"))
    plain = state.maker.design(study)
    design = (yield from Returns.of(study)).added_to(plain)
    first_known = design.future.width
    design = replace(design, future=design.future + design.controls)
    known = np.arange(design.future.width) >= first_known
    regression = Selection(np.arange(design.history.width) == 0, known, design.edge)
    selections = regression, design.selection(plain.future.width), design.selection(first_known)
    solutions = yield from solutions_for(study, design, targets, selections)
    growth = np.exp(np.diff(sums.log_mass, axis=0, prepend=np.log(study.mass[0])))
    divisors = np.where(normalised & (growth > 0), growth, 1.0)
    return WideLanes(*lanes_of(study, solutions, logger=logger, weighted=divisors))


def regressed_fit(
    study: Study, lane: TargetSolution, check: TargetSolution, joint: JointCovariance
) -> Fit:
    """Its features only approximate the state, so it is known no better than `check` knows it."""
    fit = instrumental_fit(study, lane, joint)
    score = fit.details["residual_test_z"]
    findings = [*fit.findings, *[Kind.HIDDEN_STATE(score=abs(score))] * (abs(score) > TEST_LIMIT)]
    gap = fit - Fit(check.estimate(joint), check.contrast(joint))
    bias = np.hypot(gap.value, gap.noise(joint))
    return replace(fit, findings=findings, bias=float(bias), details={"state_test_z": score})
