"""The minimax estimators over a linear class with its own coefficients at each step."""

from collections.abc import Sequence

import numpy as np

from fdvf_fast.arrays import Floats
from fdvf_fast.checks import residuals
from fdvf_fast.checks.stability import stability
from fdvf_fast.engine import tally
from fdvf_fast.engine.covariance import JointCovariance
from fdvf_fast.engine.design import Design
from fdvf_fast.engine.moments import moments
from fdvf_fast.engine.steps import Functions, lanes_of, solve_steps
from fdvf_fast.engine.steps import Solution as Fitted
from fdvf_fast.engine.study import Study
from fdvf_fast.engine.tasks import Task, early
from fdvf_fast.logs.dataset import Target
from fdvf_fast.methods.fit import Fit, PendingFit
from fdvf_fast.methods.minimax.equations import Backup, Equation
from fdvf_fast.methods.minimax.linear import (
    LinearClass,
    bias_allowance,
    solution_details,
    solution_findings,
)
from fdvf_fast.methods.minimax.solve import Solution
from fdvf_fast.methods.minimax.sums import StepSums, dense_sums, is_tabular, sparse_sums

# A mean with so much mass behind it stays as it is when a row is left out.
_FIXED = 2.0**200
# The features of all the targets that share a pass, squared, times the steps.
_ENTRIES_AT_ONCE = 1 << 24


def stepwise(study: Study, settings: LinearClass) -> Task[PendingFit]:
    study.require_whole_horizon()
    yield from early(tally.rewards(study), tally.aims(study, study.targets))
    design = (yield from settings.features.design(study, pooled=False)).by_cell(study)
    pairs = int(np.minimum(design.history.width * design.future.width, study.alive).sum())
    settings.refuse_oversized(
        design, study.steps, study.steps, pairs if is_tabular(design) else None
    )
    entries = (
        pairs
        if is_tabular(design)
        else study.steps * (design.history.width + design.future.width) ** 2
    )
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
        sums = yield from sparse_sums(study, design, targets, None)
    else:
        found = yield from moments(study, design, targets, may_stream=False)
        sums = [dense_sums(found, step) for step in range(study.steps)]
        # A minimax fit spends its spare directions on a misfit, so its own loss does not show one.
        (checks,) = lanes_of(study, [(yield from solve_steps(found))])
    features = np.array([max(own.history.rank, own.future.rank) for own in sums])

    def draft(index: int) -> PendingFit:
        ratio_square = tally.ratio_square(study, aims[index])
        equations = [_equation(study, settings, sums, step, index) for step in range(study.steps)]
        solution = settings.solve(rewards, equations, sums[0].future.ones, ratio_square)
        squares = solution.system.squares_by_step(solution.weights)
        own = slice(index, index + 1)
        functions = _functions(design, sums, solution)
        fitted = Fitted(
            design,
            targets[own],
            aims[own],
            np.array([solution.value]),
            functions,
            squares[:, None],
            {},
        )
        ((lane,),), bias = lanes_of(study, [fitted]), bias_allowance(solution)
        steps = {
            "loss": solution.losses,
            "ridge": solution.system.ridge,
            "features": features,
            "weight_second_moment": squares,
        }
        known = solution_findings(solution, ratio_square) + stability(study, squares, features)
        details = solution_details(solution)

        def finish(joint: JointCovariance) -> list[Fit]:
            score = residuals.remembering_score(lane, joint, bias)
            findings = known + residuals.actions_predict(score)
            for check in checks[own]:
                findings += residuals.misfit(
                    study, check, *residuals.misfit_ratios(study, check, joint)
                )
            return [
                Fit(
                    lane.value,
                    lane.contrast(joint),
                    findings,
                    bias,
                    steps,
                    details | {"state_test_z": score},
                    lane.probe(joint),
                )
            ]

        return PendingFit([lane.influence, *(check.influence for check in checks[own])], finish)

    return [draft(index) for index in range(len(targets))]


def _equation(
    study: Study, settings: LinearClass, sums: Sequence[StepSums], step: int, index: int
) -> Equation:
    own, inflation = sums[step], study.inflation[step]
    ratios, reward, cut, going_on = own.scalars[index].T
    # A next value counts as inflation·V′, plus this multiple of its mean for those that were cut
    # off.
    imputed = (cut + (1 - inflation) * going_on)[:, None] * (inflation != 1)
    backup = Backup(reward, np.zeros((len(reward), 0)), imputed, np.zeros((0, 1)))
    if step + 1 < len(sums):
        after = sums[step + 1].future
        following = own.history.between(own.following[index] * (study.discount * inflation), after)
        backup = Backup(reward, following, study.discount * imputed, after.ones[:, None])
    rows = float(study.step_counts.effective[step])
    return settings.equation(
        (own.history, own.future), own.current, backup, ratios, rows, study.reach[step]
    )


def _functions(design: Design, sums: Sequence[StepSums], solution: Solution) -> Functions:
    """For δ = μ(y − ȳ) + ȳ − V."""
    system, steps = solution.system, len(sums)
    coordinates = [*system.split(solution.tame_values[:, None]), np.zeros((0, 1))]
    values, weights = (
        np.zeros((steps, design.future.width, 1)),
        np.zeros((steps, design.history.width + design.future.width, 1)),
    )
    controls, means = np.zeros((steps, design.cells, 4, 1)), np.zeros((steps + 1, 1, 1))
    for step, (own, weight) in enumerate(
        zip(sums, system.split_moments(solution.weights[:, None]), strict=True)
    ):
        _put(values[step], own.future.whitener.unwhiten(coordinates[step]))
        _put(weights[step], own.history.whitener.unwhiten(weight))
        level = system.equations[step].backup.level_at(np.ones(1), coordinates[step + 1]).item()
        controls[step, :, :, 0] = level * _FIXED, _FIXED, 0, 1
        means[step] = own.future.ones @ coordinates[step]
    none = np.zeros((steps, 0, 1))
    return Functions(values, weights, controls.reshape(steps, -1, 1), means[1:], none, none)


def _put(padded: Floats, coefficients: Floats) -> None:
    padded[: len(coefficients)] = coefficients
