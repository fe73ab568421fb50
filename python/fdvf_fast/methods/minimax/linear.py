"""A minimax fit over a linear class has coefficients for each step, or pools all steps' moments."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from scipy.sparse import issparse

from fdvf_fast._native import engine
from fdvf_fast.arrays import Floats
from fdvf_fast.checks import residuals
from fdvf_fast.checks.endings import endless_error, pooled_horizon, some_end
from fdvf_fast.checks.stability import pooled_stability, stability
from fdvf_fast.engine import tally
from fdvf_fast.engine.covariance import JointCovariance
from fdvf_fast.engine.design import Design, FeatureFamily
from fdvf_fast.engine.moments import moments
from fdvf_fast.engine.pooling import Residuals, pooled_design, pooled_lanes, unmatched_error
from fdvf_fast.engine.steps import Functions, Solution, lanes_of, solve_steps
from fdvf_fast.engine.study import Study
from fdvf_fast.engine.tally import Rewards
from fdvf_fast.engine.tasks import Task, early
from fdvf_fast.errors import InputError
from fdvf_fast.features.limits import MAX_BYTES, MAX_FEATURES, SPARSE_BYTES_PER_ENTRY
from fdvf_fast.findings import Kind
from fdvf_fast.logs.dataset import LOGGING_POLICY, Target
from fdvf_fast.methods.fit import Fit, PendingFit
from fdvf_fast.methods.minimax.equations import Basis, Equation, Matrix, StepSums, is_tabular
from fdvf_fast.methods.minimax.solve import DenseSystem, Minimum, SparseSystem, minimise
from fdvf_fast.methods.stationary import tested

# The weights may leave this much of the target's features unmatched, as a multiple of what
# sampling noise leaves, and as a share of their second moment.
UNMATCHED_OVER_NOISE = 1.5
UNMATCHED_SHARE = 1e-3
# A squared canonical correlation that is weak, but not unusual.
WEAK_SIGNAL = 0.1
# A mean with so much mass behind it stays as it is when a row is left out.
_FIXED = 2.0**200
# The features of all the targets that share a pass, squared, times the steps.
_ENTRIES_AT_ONCE = 1 << 24


@dataclass(frozen=True)
class LinearClass:
    features: FeatureFamily
    weighted: bool
    ridge: float | None
    centre: bool

    def equation(
        self, sums: StepSums, target: int, next_value: tuple[Matrix, Floats, Floats], rows: float
    ) -> Equation:
        """Makes a target's equation. `next_value` is N, l and r, with γÊ[ψμV′] = (N + l·rᵀ)·θ′."""
        (ratios, reward, _, _), (following, left, right) = sums.scalars[target].T, next_value
        free = sums.future.ones / np.linalg.norm(sums.future.ones) * self.centre
        ridge = 1 / rows if self.ridge is None else float(self.ridge)
        left, right = left[:, None], right[:, None]
        equation = Equation(reward, following, left, right, sums.current, rows, ridge, free)
        return equation.centred(sums.history.ones, ratios) if self.centre else equation

    def solve(
        self, rewards: Rewards, equations: Sequence[Equation], first: Floats, ratio_square: float
    ) -> tuple[Minimum, Fit]:
        """Minimises the loss, and starts the fit. `first` is Ê[φ(f₁)], and `ratio_square` Ê[μ²]."""
        mean, deviation = rewards.pooled().mean[0], rewards.pooled().deviation[0]
        noise = (1 + ratio_square) * np.array([_hidden_ridge(part) for part in equations])
        system = (SparseSystem if issparse(equations[0].current) else DenseSystem)(equations)
        try:
            minimum = minimise(system, first, self.weighted, deviation or abs(mean) or 1, noise)
        except np.linalg.LinAlgError as error:
            raise InputError(
                f"The equations of {self.features} are too ill-conditioned to solve. Look for "
                "tiny propensities, or pass a larger ridge."
            ) from error
        findings = [Kind.SOLVER_STOPPED(rounds=minimum.rounds)] * (not minimum.converged)
        findings += [Kind.NOT_IDENTIFIED()] * _leaves_unmatched(minimum, ratio_square)
        # A ridge k shrinks a signal s by k/(s + k): 1 + 2k/s times what a second dose does.
        doses = 1 + 2 * min(float(np.average(noise, weights=system.shares)) / WEAK_SIGNAL, 2)
        details = {
            "loss": float(minimum.losses.sum()),
            "rounds": minimum.rounds,
            "converged": minimum.converged,
            "attenuation": minimum.attenuation,
        }
        bias = doses * abs(minimum.attenuation)
        return minimum, Fit(minimum.value, None, findings, bias, details=details)

    def refuse_oversized(self, design: Design, steps: int, distinct: int, entries: int) -> None:
        """Refuses a fit that is too large, given its `distinct` equations and tabular `entries`."""
        history, future, tabular = design.history.width, design.future.width, is_tabular(design)
        dense = 8 * (distinct * (history + 2 * future) ** 2 + 2 * steps * future**2)
        size = SPARSE_BYTES_PER_ENTRY * entries if tabular else dense
        if size <= MAX_BYTES and (tabular or max(history, future) <= MAX_FEATURES):
            return
        raise InputError(
            f"{self.features} is too large for this log: up to {history:,} history and "
            f"{future:,} future features at each of {steps:,} steps need about "
            f"{size / 2**30:,.1f} GiB, and the limits are {MAX_BYTES >> 30} GiB and "
            f'{MAX_FEATURES:,} dense features. Shorten the window or the horizon, or use "fdvf".'
        )


def _hidden_ridge(equation: Equation) -> float:
    """Gives the ridge that noise in Ê[ψφᵀ] amounts to, by the Marchenko–Pastur law.

    Spare instruments and spare future features both add to it, by their number over the rows.
    """
    fewer, more = np.sort(equation.current.shape) / equation.rows
    spare = more - fewer + equation.ridge
    return float(spare + np.sqrt(spare**2 + 4 * equation.ridge * fewer)) / 2 - equation.ridge


def _leaves_unmatched(minimum: Minimum, ratio_square: float) -> bool:
    system = minimum.system
    rows = np.array([equation.rows for equation in system.equations])
    unmatched = system.sum_by_step(minimum.unmatched**2) / system.shares
    carried = system.shares * system.squares_by_step(minimum.weights)
    noise = UNMATCHED_OVER_NOISE * ratio_square * np.bincount(system.column_step) / rows
    return bool(unmatched.sum() > carried @ (noise + UNMATCHED_SHARE))


def stepwise(study: Study, settings: LinearClass) -> Task[PendingFit]:
    study.require_whole_horizon()
    yield from early(tally.rewards(study), tally.aims(study, study.targets))
    design = (yield from settings.features.design(study, pooled=False)).by_cell(study)
    history, future = design.history.width, design.future.width
    pairs = int(np.minimum(history * future, study.alive).sum())
    settings.refuse_oversized(design, study.steps, study.steps, pairs)
    entries = pairs if is_tabular(design) else study.steps * (history + future) ** 2
    size, drafts = max(_ENTRIES_AT_ONCE // entries, 1), []
    for first in range(0, len(study.targets), size):
        drafts += yield from _drafts(study, settings, design, study.targets[first : first + size])
    return PendingFit.joined(drafts)


def _drafts(
    study: Study, settings: LinearClass, design: Design, targets: Sequence[Target]
) -> Task[list[PendingFit]]:
    rewards, aims = (yield from tally.rewards(study)), (yield from tally.aims(study, targets))
    checks = []
    if is_tabular(design):
        sums = yield from StepSums.sparse(study, design, targets, None)
    else:
        found = yield from moments(study, design, targets, may_stream=False)
        sums = [StepSums.dense(found, step) for step in range(study.steps)]
        # A minimax fit spends its spare directions on a misfit, so its loss does not show one.
        (checks,) = lanes_of(study, [(yield from solve_steps(found))])
    features = np.array([max(step.history.rank, step.future.rank) for step in sums])

    def draft(index: int) -> PendingFit:
        ratio_square, one = tally.ratio_square(study, aims[index]), slice(index, index + 1)
        equations = [_equation(study, settings, sums, step, index) for step in range(study.steps)]
        minimum, fit = settings.solve(rewards, equations, sums[0].future.ones, ratio_square)
        squares = minimum.system.squares_by_step(minimum.weights)
        value, functions = np.array([minimum.value]), _functions(design, sums, minimum)
        solution = Solution(design, targets[one], aims[one], value, functions, squares[:, None], {})
        ((lane,),) = lanes_of(study, [solution])
        steps = {
            "loss": minimum.losses,
            "ridge": minimum.system.ridge,
            "features": features,
            "weight_second_moment": squares,
        }
        known = [*fit.findings, *stability(study, squares, features)]

        def finish(joint: JointCovariance) -> list[Fit]:
            score = residuals.remembering_score(lane, joint, fit.bias)
            findings = known + residuals.actions_predict(score)
            for check in checks[one]:
                ratios = residuals.misfit_ratios(study, check, joint)
                findings += residuals.misfit(study, check, *ratios)
            details = {**fit.details, "state_test_z": score}
            contrast, probe = lane.contrast(joint), lane.probe(joint)
            return [Fit(lane.value, contrast, findings, fit.bias, steps, details, probe)]

        return PendingFit([lane.influence, *(check.influence for check in checks[one])], finish)

    return [draft(index) for index in range(len(targets))]


def _equation(
    study: Study, settings: LinearClass, sums: Sequence[StepSums], step: int, index: int
) -> Equation:
    now, inflation, discount = sums[step], study.inflation[step], study.discount
    _, _, cut, going_on = now.scalars[index].T
    # A next value counts as inflation·V′, plus this multiple of its mean for the cut-off episodes.
    imputed = (cut + (1 - inflation) * going_on) * (inflation != 1)
    following, ones = np.zeros((len(cut), 0)), np.zeros(0)
    if step + 1 < len(sums):
        after, scaled = sums[step + 1].future, now.following[index] * (discount * inflation)
        following, ones = now.history.between(scaled, after), after.ones
    rows = float(study.step_counts.effective[step])
    equation = settings.equation(now, index, (following, discount * imputed, ones), rows)
    return replace(equation, share=study.reach[step])


def _functions(design: Design, sums: Sequence[StepSums], minimum: Minimum) -> Functions:
    """Writes the fit as the engine scores it, with δ = μ(y − ȳ) + ȳ − V."""
    system, steps = minimum.system, len(sums)
    coordinates = [*system.split(minimum.tame_values[:, None]), np.zeros((0, 1))]
    values = np.zeros((steps, design.future.width, 1))
    weights = np.zeros((steps, design.history.width + design.future.width, 1))
    controls, means = np.zeros((steps, design.cells, 4, 1)), np.zeros((steps + 1, 1, 1))
    for step, weight in enumerate(system.split_moments(minimum.weights[:, None])):
        past, ahead = sums[step].history.whitener.T, sums[step].future.whitener.T
        values[step, : ahead.shape[0]] = ahead @ coordinates[step]
        weights[step, : past.shape[0]] = past @ weight
        level = system.equations[step].level_at(np.ones(1), coordinates[step + 1]).item()
        controls[step, :, :, 0] = level * _FIXED, _FIXED, 0, 1
        means[step] = sums[step].future.ones @ coordinates[step]
    none = np.zeros((steps, 0, 1))
    return Functions(values, weights, controls.reshape(steps, -1, 1), means[1:], none, none)


def pooled(study: Study, settings: LinearClass, compared: bool) -> Task[PendingFit]:
    """With no horizon there is one θ, and the two losses share a minimiser (Uehara et al. 2022).

    A finite horizon has a θ for each number of steps to go, and the same moments in every equation.
    """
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
        (sums,) = yield from StepSums.sparse(study, design, targets, pool)
    else:
        sums = StepSums.dense((yield from moments(study, design, targets, pool=pool)), 0)
    rewards, aims = (yield from tally.rewards(study)), (yield from tally.aims(study, targets))
    ones, first = sums.future.ones, sums.future.whitener @ sums.first
    first += (1 - first @ ones) * ones
    fits, functions = [], []
    for index, (target, aim) in enumerate(zip(targets, aims, strict=True)):
        if not sums.scalars[index][:, 0].any():
            raise unmatched_error(target)
        equations = [_pooled_equation(study, settings, sums, index, horizon is None)] * steps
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


def _pooled_equation(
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
    values = minimum.tame_values.reshape(len(equations), -1).T
    weights = minimum.weights.reshape(len(equations), -1).T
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
