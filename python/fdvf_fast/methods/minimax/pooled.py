"""The minimax estimators over a linear class, with the moments of all steps pooled.

An endless horizon has one θ, and then the two losses have the same minimiser (Uehara et al. 2022).
A finite one has a θ for each number of steps to go, and the same moments in every equation.
"""

from collections.abc import Sequence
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
from fdvf_fast.logs.dataset import Target
from fdvf_fast.methods.fit import Fit, PendingFit
from fdvf_fast.methods.minimax.equations import Backup, Equation, Space
from fdvf_fast.methods.minimax.linear import (
    LinearClass,
    bias_allowance,
    solution_details,
    solution_findings,
)
from fdvf_fast.methods.minimax.solve import Solution
from fdvf_fast.methods.minimax.sums import StepSums, dense_sums, is_tabular, sparse_sums
from fdvf_fast.methods.stationary import tested


def pooled(study: Study, settings: LinearClass, targets: Sequence[Target]) -> Task[PendingFit]:
    yield from early(tally.rewards(study), tally.aims(study, targets))
    design, pool = yield from pooled_design(study, settings.features, targets)
    design, horizon = (
        design.by_cell(study),
        pooled_horizon(study),
    )
    steps = horizon or 1
    entries = steps * min(design.history.width * design.future.width, study.rows)
    settings.refuse_oversized(design, steps, 1, entries if is_tabular(design) else None)
    if horizon is None and study.discount == 1 and not some_end(study):
        raise endless_error()
    if is_tabular(design):
        (sums,) = yield from sparse_sums(study, design, targets, pool)
    else:
        sums = dense_sums((yield from moments(study, design, targets, pool=pool)), 0)
    rewards, aims = (yield from tally.rewards(study)), (yield from tally.aims(study, targets))
    ones, first = sums.future.ones, sums.future.whitener.whiten(sums.first[:, None])[:, 0]
    first += (1 - first @ ones) * ones
    fits, functions = [], []
    for index, (target, aim) in enumerate(zip(targets, aims, strict=True)):
        if not sums.scalars[index][:, 0].any():
            raise unmatched_error(target)
        equation, ratio_square = (
            _equation(study, settings, sums, index, horizon is None),
            tally.ratio_square(study, aim),
        )
        solution = settings.solve(rewards, [equation] * steps, first, ratio_square)
        fits.append(_fit(sums, solution, ratio_square, horizon))
        functions.append(_residuals(study, design, sums, solution, first))
    lanes = yield from pooled_lanes(study, (design, pool, sums.totals), targets, functions)
    parts = list(zip(fits, lanes, aims, strict=True))
    return PendingFit(
        [lanes[0].influence],
        lambda joint: [tested(study, fit, lane, (aim, rewards), joint) for fit, lane, aim in parts],
    )


def _equation(
    study: Study, settings: LinearClass, sums: StepSums, index: int, endless: bool
) -> Equation:
    ratios, reward, _, going_on = sums.scalars[index].T
    following, ones = (
        sums.history.between(sums.following[index] * study.discount, sums.future),
        sums.future.ones,
    )
    # Next futures that the features miss are given the mean value; see `_coefficients`.
    missed = study.discount * going_on - following @ ones
    backup = Backup(reward, following, missed[:, None], ones[:, None])
    rows = sums.totals.rows * study.step_counts.effective[0] / study.mass[0]
    return settings.equation(
        (sums.history, sums.future), sums.current, backup, ratios, rows, 1.0, endless
    )


def _fit(sums: StepSums, solution: Solution, ratio_square: float, horizon: int | None) -> Fit:
    visits = solution.weights.reshape(horizon or 1, -1).sum(0)
    steps = float(sums.history.ones @ visits)
    moment = float(visits @ visits / steps**2) if steps else np.inf
    features = max(sums.history.rank, sums.future.rank)
    findings = solution_findings(solution, ratio_square) + pooled_stability(
        sums.totals, features, moment, steps, steps < 0
    )
    details = solution_details(solution) | {
        "horizon": horizon,
        "pooled_rows": sums.totals.rows,
        "features": features,
        "ridge": solution.system.equations[0].ridge,
        "weight_second_moment": moment,
    }
    fit = Fit(solution.value, None, findings, bias_allowance(solution), details=details)
    return replace(fit, pooled=True, pooled_horizon=horizon)


def _coefficients(future: Space, coordinates: Floats) -> Floats:
    """The constant that ends φ carries the mean, since a feature that occurs only in last steps has
    no coefficient."""
    means = future.ones @ coordinates
    return np.vstack([future.whitener.unwhiten(coordinates - np.outer(future.ones, means)), means])


def _residuals(
    study: Study, design: Design, sums: StepSums, solution: Solution, first: Floats
) -> Residuals:
    equations = solution.system.equations
    values, weights = (
        part.reshape(len(equations), -1).T for part in (solution.tame_values, solution.weights)
    )
    following = values if equations[0].endless else np.pad(values[:, 1:], ((0, 0), (0, 1)))
    mixing = engine.fewest_combinations(np.ascontiguousarray(weights))
    reward, on_history = mixing.sum(0), sums.history.whitener.unwhiten(weights @ mixing)
    level = np.tile(equations[0].backup.level_at(reward, following @ mixing), (design.cells, 1))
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
