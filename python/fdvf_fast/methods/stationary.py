"""The stationary form of `fdvf`: one backup, fitted to the rows of all steps, and repeated."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from fdvf_fast.checks import residuals, support
from fdvf_fast.checks.endings import endless_error, final_outcome, some_end
from fdvf_fast.checks.stability import pooled_stability
from fdvf_fast.engine import pooling, tally
from fdvf_fast.engine.covariance import JointCovariance
from fdvf_fast.engine.design import FeatureFamily
from fdvf_fast.engine.moments import moments
from fdvf_fast.engine.pooling import PooledLane, pooled_design, pooled_lanes, solve_pooled
from fdvf_fast.engine.study import Study
from fdvf_fast.engine.tasks import Task
from fdvf_fast.errors import InputError
from fdvf_fast.features.limits import MAX_BYTES, refuse_oversized
from fdvf_fast.findings import Kind
from fdvf_fast.logs.dataset import Target
from fdvf_fast.methods.fit import Fit, PendingFit


def stationary(
    study: Study,
    features: FeatureFamily,
    targets: Sequence[Target],
    horizon: int | None,
    *,
    logger: bool = False,
) -> Task[PendingFit]:
    """Fits one backup to all steps. The horizon may pass the log's end, and None is endless."""
    design, pool = yield from pooled_design(study, features, targets)
    width = design.future.width
    refuse_oversized(features, study, (design.history.width, width), True)
    if horizon is not None and 64 * horizon * width > MAX_BYTES:
        raise InputError(
            f"A horizon of {horizon:,} steps is too long to hold {width:,} coefficients for "
            "each. Shorten it, or pass a discount with horizon=None."
        )
    endless = horizon is None and study.discount == 1
    if endless and not some_end(study):
        raise endless_error()
    found = yield from moments(study, design, targets, pool=pool)
    totals, solved = pooling.totals_of(found), solve_pooled(found, horizon)
    if horizon is None and any(
        not np.isfinite(fit.value) or (endless and abs(solver["radius"] - 1) < 1e-9)
        for fit, solver in solved
    ):
        raise endless_error()
    fits = [fit for fit, _ in solved]
    lanes = yield from pooled_lanes(study, (design, pool, totals), targets, fits, logger=logger)
    rewards = yield from tally.rewards(study)

    def fit(index: int, joint: JointCovariance) -> Fit:
        (functions, solver), lane = solved[index], lanes[index]
        figures = solver["features"], solver["second_moment"], solver["steps"], solver["growing"]
        findings = pooled_stability(totals, *figures)
        if not solver["growing"] and (dropped := solver["identified"] - solver["rank"]):
            identified = solver["identified"]
            findings.append(Kind.DIRECTIONS_DROPPED(dropped=dropped, identified=identified))
        unseen = solver["unseen_share"] * abs(solver["steps"])
        guess = unseen * rewards.pooled().deviation[0]
        findings += support.empty_cells(unseen, guess, joint.stderr(lane.contrast(joint)))
        details: dict[str, Any] = {
            "horizon": horizon,
            "pooled_rows": totals.rows,
            "features": solver["features"],
            "identified_rank": solver["rank"],
            "weight_second_moment": solver["second_moment"],
            "spectral_radius": solver["radius"],
        }
        untested = Fit(functions.value, None, findings, details=details)
        untested = replace(untested, pooled=True, pooled_horizon=horizon)
        return tested(study, untested, lane, rewards, joint)

    return PendingFit(
        [lanes[0].influence], lambda joint: [fit(index, joint) for index in range(len(lanes))]
    )


def tested(
    study: Study,
    fit: Fit,
    lane: PooledLane,
    rewards: tally.Rewards,
    joint: JointCovariance,
) -> Fit:
    """Adds a fit's influence, and tests of what pooling assumes, which look past its allowance."""
    contrast, (*tests, probe) = lane.contrast(joint), lane.tests(joint)
    drift, state = (
        residuals.normal_score(test, fit.value, joint.stderr(contrast), joint.units, fit.bias)
        for test in tests
    )
    findings = [*fit.findings, *final_outcome(study, rewards)]
    findings += [Kind.DRIFT(score=drift)] * bool(abs(drift) > residuals.TEST_LIMIT)
    findings += residuals.actions_predict(state)
    details = {"drift_test_z": drift, "state_test_z": state, **fit.details}
    return replace(fit, contrast=contrast, findings=findings, details=details, probe=probe)
