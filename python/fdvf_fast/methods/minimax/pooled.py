"""A stationary minimax fit over a linear class pools the moments of all steps.

An endless horizon has one θ, and then the two losses have the same minimiser (Uehara et al. 2022).
A finite one has a θ for each number of steps to go, and the same moments in every equation.
"""

from dataclasses import replace
from typing import Any

import numpy as np

from fdvf_fast._native import engine
from fdvf_fast.arrays import Floats
from fdvf_fast.checks.endings import endless_error, pooled_horizon, some_end
from fdvf_fast.checks.stability import pooled_stability
from fdvf_fast.engine import tally
from fdvf_fast.engine.design import Design
from fdvf_fast.engine.moments import moments
from fdvf_fast.engine.pooling import Residuals, pooled_design, pooled_lanes, unmatched_error
from fdvf_fast.engine.study import Study
from fdvf_fast.engine.tasks import Task, early
from fdvf_fast.logs.dataset import LOGGING_POLICY
from fdvf_fast.methods.fit import Fit, PendingFit
from fdvf_fast.methods.minimax.equations import Basis, Equation
from fdvf_fast.methods.minimax.linear import LinearClass
from fdvf_fast.methods.minimax.solve import Minimum
from fdvf_fast.methods.minimax.sums import StepSums, dense_sums, is_tabular, sparse_sums
from fdvf_fast.methods.stationary import tested


def pooled(study: Study, settings: LinearClass, compared: bool) -> Task[PendingFit]:
    targets = [*study.targets, *[LOGGING_POLICY] * compared]
    yield from early(tally.rewards(study), tally.aims(study, targets))
    design, pool = yield from pooled_design(study, settings.features, targets)
    design, horizon = design.by_cell(study), pooled_horizon(study)
    steps = horizon or 1
    entries = steps * min(design.history.width * design.future.width, study.rows)
    settings.refuse_oversized(design, steps, 1, entries)
    if horizon is None and study.discount == 1 and not some_end(study):
        raise endless_error()
    if is_tabular(design):
        (sums,) = yield from sparse_sums(study, design, targets, pool)
    else:
        sums = dense_sums((yield from moments(study, design, targets, pool=pool)), 0)
    rewards, aims = (yield from tally.rewards(study)), (yield from tally.aims(study, targets))
    ones, first = sums.future.ones, sums.future.whitener @ sums.first
    first += (1 - first @ ones) * ones
    fits, functions = [], []
    for index, (target, aim) in enumerate(zip(targets, aims, strict=True)):
        if not sums.scalars[index][:, 0].any():
            raise unmatched_error(target)
        equations = [_equation(study, settings, sums, index, horizon is None)] * steps
        minimum, fit = settings.solve(rewards, equations, first, tally.ratio_square(study, aim))
        fits.append(_with_readings(fit, sums, minimum, horizon))
        functions.append(_residuals(study, design, sums, minimum, first))
    lanes = yield from pooled_lanes(study, (design, pool, sums.totals), targets, functions)
    parts = list(zip(fits, lanes, strict=True))
    return PendingFit(
        [lanes[0].influence],
        lambda joint: [tested(study, fit, lane, rewards, joint) for fit, lane in parts],
        has_logging=compared,
    )


def _equation(
    study: Study, settings: LinearClass, sums: StepSums, index: int, endless: bool
) -> Equation:
    going_on, ones = sums.scalars[index][:, 3], sums.future.ones
    following = sums.history.between(sums.following[index] * study.discount, sums.future)
    # Next futures that the features miss are given the mean value; see `_coefficients`.
    missed = study.discount * going_on - following @ ones
    rows = sums.totals.rows * study.step_counts.effective[0] / study.mass[0]
    return replace(settings.equation(sums, index, (following, missed, ones), rows), endless=endless)


def _with_readings(fit: Fit, sums: StepSums, minimum: Minimum, horizon: int | None) -> Fit:
    visits = minimum.weights.reshape(horizon or 1, -1).sum(0)
    steps = float(sums.history.ones @ visits)
    moment = float(visits @ visits / steps**2) if steps else np.inf
    features = max(sums.history.rank, sums.future.rank)
    findings = [*fit.findings, *pooled_stability(sums.totals, features, moment, steps, steps < 0)]
    details = {
        **fit.details,
        "horizon": horizon,
        "pooled_rows": sums.totals.rows,
        "features": features,
        "ridge": minimum.system.equations[0].ridge,
        "weight_second_moment": moment,
    }
    return replace(fit, findings=findings, details=details, pooled=True, pooled_horizon=horizon)


def _coefficients(future: Basis, coordinates: Floats) -> Floats:
    """The constant that ends φ carries the mean, for the features that only last steps have."""
    means = future.ones @ coordinates
    return np.vstack([future.whitener.T @ (coordinates - np.outer(future.ones, means)), means])


def _residuals(
    study: Study, design: Design, sums: StepSums, minimum: Minimum, first: Floats
) -> Residuals:
    equations = minimum.system.equations
    values, weights = (
        part.reshape(len(equations), -1).T for part in (minimum.tame_values, minimum.weights)
    )
    following = values if equations[0].endless else np.pad(values[:, 1:], ((0, 0), (0, 1)))
    mixing = engine.fewest_combinations(np.ascontiguousarray(weights))
    reward, on_history = mixing.sum(0), sums.history.whitener.T @ (weights @ mixing)
    level = np.tile(equations[0].level_at(reward, following @ mixing), (design.cells, 1))
    none = np.zeros((0, len(reward)))
    parts = (
        _coefficients(sums.future, values[:, :1]),
        np.pad(on_history, ((0, design.future.width), (0, 0))),
        sums.history.ones @ weights @ mixing,
        _coefficients(sums.future, values @ mixing),
        reward,
        study.discount * _coefficients(sums.future, following @ mixing),
        *(level, level, 0 * level, none, none, none),
    )
    arrays: Any = map(np.ascontiguousarray, parts)
    return Residuals(float(first @ values[:, 0]), *arrays)
