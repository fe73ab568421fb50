"""The minimax estimators over a linear class with its own coefficients at each step."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from fdvf_fast._native import moments
from fdvf_fast.arrays import Floats
from fdvf_fast.features.design import Design, Side
from fdvf_fast.logs.dataset import Target
from fdvf_fast.methods.fdvf import feature_notices
from fdvf_fast.methods.fit import Fit, Influence, spread_of
from fdvf_fast.methods.gram import GramWalk
from fdvf_fast.methods.lanes import Lanes, StepInputs
from fdvf_fast.methods.matrix import FeatureMatrix
from fdvf_fast.methods.minimax.equations import Backup, Equation, Matrix, Space, is_tabular
from fdvf_fast.methods.minimax.linear import (
    LinearClass,
    bias_allowance,
    solution_details,
    solution_notices,
)
from fdvf_fast.methods.minimax.solve import Solution
from fdvf_fast.methods.pooled_errors import memory_for, memory_notices, normal_score
from fdvf_fast.methods.stability import stability_notices
from fdvf_fast.methods.support import ratio_notices
from fdvf_fast.store.shard import Shard
from fdvf_fast.store.store import Scratch
from fdvf_fast.study import Scope, Study


@dataclass(frozen=True)
class _Step:
    """All that no target enters."""

    history: Space
    future: Space
    current: Matrix


@dataclass(frozen=True)
class _Functions:
    """One step's V and w, as the shards need them."""

    inputs: StepInputs
    design: Design
    value: Floats
    weight: Floats
    level: float
    mean_value: float
    mean_weight: float


def fit_stepwise(study: Study, settings: LinearClass, label: str) -> list[Fit]:
    with settings.features.designs(study) as designs:
        tabular = all(is_tabular(design.history, design.future) for design in designs)
        widths = [(design.history.width, design.future.width) for design in designs]
        pairs = np.minimum(np.prod(widths, axis=1), study.alive)
        history, future = np.max(widths, axis=0).tolist()
        entries = int(pairs.sum()) if tabular else None
        settings.refuse_oversized(history, future, study.steps, study.steps, entries)
        # A minimax fit spends its spare directions on a misfit, so its own loss does not show one.
        doubts = [()] * len(study.targets) if tabular else feature_notices(study, designs)
        steps = _steps(study, designs, tabular)
        fits = [
            _fit_target(study, settings, label, designs, steps, target, tabular)
            for target in study.targets
        ]
    return [
        replace(fit, notices=fit.notices + more) for fit, more in zip(fits, doubts, strict=True)
    ]


def _steps(study: Study, designs: Sequence[Design], tabular: bool) -> list[_Step]:
    sums = study.store.sum(_sum_features, study.scope, designs, tabular)
    walk, steps = GramWalk(study), []
    for step, design in reversed(list(enumerate(designs))):
        by_history, by_future, cross = (part / study.alive[step] for part in sums[step])
        grams: tuple[Floats | None, Floats | None] = None, None
        if not tabular:
            walk.step_back([design])
            gram = walk.gram(design)
            grams, cross = (gram.history, gram.future), gram.cross
        history = Space.of(design.history, by_history, grams[0])
        future = Space.of(design.future, by_future, grams[1])
        steps.append(_Step(history, future, history.between(cross, future)))
    return steps[::-1]


def _fit_target(
    study: Study,
    settings: LinearClass,
    label: str,
    designs: Sequence[Design],
    steps: Sequence[_Step],
    target: Target,
    tabular: bool,
) -> Fit:
    lanes = Lanes(study, (target,))
    inputs = [lanes.inputs(step) for step in range(study.steps)]
    sums, ratio_sums = study.store.sum(_sum_backups, inputs, designs, tabular)
    equations = [_equation(study, settings, steps, step, *sums[step]) for step in range(len(sums))]
    ratio_square = float(ratio_sums[1].sum() / study.alive.sum())
    solution = settings.solve(study, equations, steps[0].future.ones, ratio_square)
    value, system = solution.value, solution.system

    functions = _functions(inputs, designs, steps, solution)
    key, test = study.new_key(), study.new_key()
    study.store.run(_weigh, functions, memory_for(ratio_square), key, test)
    spread = spread_of(study.store, study.episodes, [Influence(key), Influence(test)])
    study.store.drop(test)
    rounding = 1e-6 * spread.stderr[0] + 1e-9 * abs(value) + 1e-300
    bias = bias_allowance(solution)
    state_test = normal_score(spread.mean[1], spread.stderr[1] + rounding, bias, study.episodes)
    readings = {
        "loss": solution.losses,
        "ridge": system.ridge,
        "features": np.array([max(step.history.rank, step.future.rank) for step in steps]),
        "weight_second_moment": system.squares_by_step(solution.weights),
    }
    notices = (
        *solution_notices(solution, ratio_square),
        *stability_notices(study, readings),
        *ratio_notices(study, ratio_sums[0], ratio_sums[1], study.alive),
        *memory_notices(state_test),
    )
    details = solution_details(solution) | {"state_test_z": state_test}
    return Fit(label, value, Influence(key), notices, bias, readings, details)


def _equation(
    study: Study,
    settings: LinearClass,
    steps: Sequence[_Step],
    step: int,
    totals: Floats,
    following: Matrix,
) -> Equation:
    own, rows = steps[step], int(study.alive[step])
    reward, ratios, imputed = own.history.whitener.whiten(totals / rows).T
    backup = Backup(reward, np.zeros((len(reward), 0)), imputed[:, None], np.zeros((0, 1)))
    if step + 1 < len(steps):
        after = steps[step + 1].future
        factor = study.discount * study.inflation[step] / rows
        following = own.history.between(following * factor, after)
        backup = Backup(reward, following, study.discount * imputed[:, None], after.ones[:, None])
    spaces = own.history, own.future
    return settings.equation(spaces, own.current, backup, ratios, rows, rows / study.episodes)


def _functions(
    inputs: Sequence[StepInputs],
    designs: Sequence[Design],
    steps: Sequence[_Step],
    solution: Solution,
) -> list[_Functions]:
    system = solution.system
    values = [*system.split(solution.tame_values[:, None]), np.zeros((0, 1))]
    weights = system.split_moments(solution.weights[:, None])
    return [
        _Functions(
            inputs[step],
            designs[step],
            own.future.whitener.unwhiten(values[step]),
            own.history.whitener.unwhiten(weights[step]),
            system.equations[step].backup.level_at(np.ones(1), values[step + 1]).item(),
            (own.future.ones @ values[step]).item(),
            (own.history.ones @ weights[step]).item(),
        )
        for step, own in enumerate(steps)
    ]


def _sum_features(
    shard: Shard, scratch: Scratch, scope: Scope, designs: Sequence[Design], tabular: bool
) -> list[tuple[Floats, Floats, Matrix]]:
    """Σψ and Σφ, and Σψφᵀ if it is sparse."""
    sums = []
    for step, design in enumerate(designs):
        history = FeatureMatrix.at(design.history, shard, scratch, scope, step)
        future = FeatureMatrix.at(design.future, shard, scratch, scope, step)
        ones = np.ones((history.rows, 1))
        cross = history.sparse_cross(future, None) if tabular else 0.0
        sums.append((history.totals(ones)[:, 0], future.totals(ones)[:, 0], cross))
    return sums


def _rows(shard: Shard, scratch: Scratch, inputs: StepInputs) -> tuple[Floats, Floats, Floats]:
    """μ, r, and the multiple of the next step's mean value that stands in for censored futures.

    As in the kernels' `Censoring`, a next value V′ counts as inflation·V′ plus that multiple.
    """
    arrays = inputs.arrays(shard, scratch)
    ratio = np.empty((len(arrays.reward), 1))
    moments.ratios(arrays, ratio)
    imputed = np.zeros(len(ratio))
    if inputs.inflation != 1:
        if shard.censored is not None:
            imputed[:] = shard.censored[: len(ratio)]
        imputed[: arrays.continuing] = 1 - inputs.inflation
    return ratio[:, 0], arrays.reward, imputed


def _sum_backups(
    shard: Shard,
    scratch: Scratch,
    inputs: Sequence[StepInputs],
    designs: Sequence[Design],
    tabular: bool,
) -> tuple[list[tuple[Floats, Matrix]], Floats]:
    """Per step Σψμ·[r, 1, imputed] and Σψμφ′ᵀ; then Σμ and Σμ²."""
    scope, sums, ratio_sums = inputs[0].scope, [], np.zeros((2, len(designs)))
    for step, design in enumerate(designs):
        ratio, reward, imputed = _rows(shard, scratch, inputs[step])
        history = FeatureMatrix.at(design.history, shard, scratch, scope, step)
        following: Matrix = 0.0
        if step + 1 < len(designs):
            after = FeatureMatrix.at(designs[step + 1].future, shard, scratch, scope, step)
            following = (history.sparse_cross if tabular else history.cross)(after, ratio)
        totals = history.totals(np.column_stack([ratio * reward, ratio, ratio * imputed]))
        sums.append((totals, following))
        ratio_sums[:, step] = ratio.sum(), ratio @ ratio
    return sums, ratio_sums


def _weigh(
    shard: Shard,
    scratch: Scratch,
    steps: Sequence[_Functions],
    memory: float,
    key: str,
    test_key: str,
) -> None:
    """Leaves each episode's influence, and its residuals against a damped importance weight."""
    scope = steps[0].inputs.scope

    def on(side: Side, coefficients: Floats, step: int) -> Floats:
        return FeatureMatrix.at(side, shard, scratch, scope, step).times(coefficients)[:, 0]

    influence = scratch.create(key, (shard.episodes, 1))[:, 0]
    test = scratch.create(test_key, (shard.episodes, 1))[:, 0]
    remembered, value = np.ones(shard.episodes), on(steps[0].design.future, steps[0].value, 0)
    influence += value
    for step, own in enumerate(steps[: shard.steps]):
        ratio, reward, imputed = _rows(shard, scratch, own.inputs)
        alive, outcome, following = len(ratio), reward - own.level, value
        if step + 1 < len(steps):
            after = steps[step + 1]
            following = on(after.design.future, after.value, step)
            outcome += scope.discount * (
                own.inputs.inflation * following + after.mean_value * imputed
            )
        residual = ratio * outcome + own.level - value[:alive]
        influence[:alive] += on(own.design.history, own.weight, step) * residual
        test[:alive] += own.mean_weight * (remembered[:alive] - 1) * residual
        remembered, value = ratio * (memory * remembered[:alive] + 1 - memory), following
