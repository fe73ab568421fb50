"""The minimax estimators over a linear class, with the moments of all steps pooled.

An endless horizon has one θ, and then the two losses have the same minimiser (Uehara et al. 2022).
A finite one has a θ for each number of steps to go, and the same moments in every equation.
"""

from collections.abc import Sequence

import numpy as np
from scipy import sparse

from fdvf_fast.arrays import Floats
from fdvf_fast.features.design import PooledDesign, Side, constant
from fdvf_fast.logs.dataset import Target
from fdvf_fast.methods.endings import pooled_horizon, some_end
from fdvf_fast.methods.fit import Fit
from fdvf_fast.methods.minimax.equations import Backup, Equation, Matrix, Space, is_tabular
from fdvf_fast.methods.minimax.linear import (
    LinearClass,
    bias_allowance,
    solution_details,
    solution_notices,
)
from fdvf_fast.methods.pool import Pool, refuse_changing
from fdvf_fast.methods.pooled_errors import (
    Function,
    PooledErrors,
    PoolTotals,
    Residuals,
    fewest_combinations,
)
from fdvf_fast.methods.pooled_faults import endless_error, pooled_notices, unmatched_error
from fdvf_fast.store.shard import Shard
from fdvf_fast.store.store import Scratch
from fdvf_fast.study import Study


def fit_pooled(
    study: Study, settings: LinearClass, label: str, targets: Sequence[Target]
) -> list[Fit]:
    for target in targets:
        refuse_changing(target)
    with settings.features.pooled(study) as design:
        problem = _Problem(study, settings, design)
        return [problem.fit(label, target) for target in targets]


class _Problem:
    def __init__(self, study: Study, settings: LinearClass, design: PooledDesign) -> None:
        self.study, self.settings, self.design = study, settings, design
        self.horizon = pooled_horizon(study)
        self.steps = self.horizon or 1
        self.tabular = is_tabular(design.history, design.future)
        widths = design.history.width, design.future.width
        entries = self.steps * min(widths[0] * widths[1], int(study.alive.sum()))
        settings.refuse_oversized(
            widths[0], widths[1], self.steps, 1, entries if self.tabular else None
        )
        self.pool = Pool.of(study, design.reach)
        if self.horizon is None and study.discount == 1 and not some_end(study):
            raise endless_error()
        counts, means, first, cross, grams = study.store.sum(
            _sum_features, self.pool, design, self.tabular
        )
        rows = float(counts[0])
        self.totals = PoolTotals(rows, float(counts[1]), counts[2] / rows)
        self.history, self.future = (
            Space.of(side, mean / rows, None if self.tabular else gram / rows)
            for side, mean, gram in zip((design.history, design.future), means, grams, strict=True)
        )
        self.current = self.history.between(cross / rows, self.future)
        ones = self.future.ones
        self.first = self.future.whitener.whiten(first[:, None] / counts[1])[:, 0]
        self.first += (1 - self.first @ ones) * ones
        self.constant = constant(study.vocabulary.cells)
        self.value_side = design.future + self.constant

    def fit(self, label: str, target: Target) -> Fit:
        study, rows = self.study, self.totals.rows
        equation, ratio_square = self._equation(target)
        solution = self.settings.solve(study, [equation] * self.steps, self.first, ratio_square)
        values = solution.tame_values.reshape(self.steps, -1).T
        following = values if equation.endless else np.pad(values[:, 1:], ((0, 0), (0, 1)))
        weights = solution.weights.reshape(self.steps, -1).T
        mixing = fewest_combinations(weights)
        mixed = (part @ mixing for part in (values, following, weights))
        bias = bias_allowance(solution)
        errors = PooledErrors.of(
            study,
            self.pool,
            self.totals,
            target,
            float(self.first @ values[:, 0]),
            Function(self.value_side, self._coefficients(values[:, :1])),
            self._residuals(equation.backup, mixing.sum(0), *mixed),
            self.history.ones @ weights @ mixing,
            bias,
        )
        visits = weights.sum(1)
        steps = float(self.history.ones @ visits)
        second_moment = float(visits @ visits / steps**2) if steps else np.inf
        features = max(self.history.rank, self.future.rank)
        notices = (
            *solution_notices(solution, ratio_square),
            *pooled_notices(self.totals, features, second_moment, steps, growing=steps < 0),
            *errors.notices,
        )
        details = solution_details(solution) | errors.details
        details |= {
            "horizon": self.horizon,
            "pooled_rows": rows,
            "features": features,
            "ridge": equation.ridge,
            "weight_second_moment": second_moment,
        }
        return Fit(label, solution.value, errors.influence, notices, bias, details=details)

    def _equation(self, target: Target) -> tuple[Equation, float]:
        """With Ê[μ²]."""
        study, rows, ones = self.study, self.totals.rows, self.future.ones
        arguments = self.pool, target, self.design, self.constant.shifted(1), self.tabular
        totals, following, squares = study.store.sum(_sum_backups, *arguments)
        if not totals[:, 1].any():
            raise unmatched_error(target)
        reward, ratios, going_on = self.history.whitener.whiten(totals / rows).T
        following = self.history.between(following * (study.discount / rows), self.future)
        # Next futures that the features miss are given the mean value; see `_coefficients`.
        missed = study.discount * going_on - following @ ones
        backup = Backup(reward, following, missed[:, None], ones[:, None])
        spaces, endless = (self.history, self.future), self.horizon is None
        equation = self.settings.equation(spaces, self.current, backup, ratios, rows, 1.0, endless)
        return equation, squares / rows

    def _coefficients(self, coordinates: Floats) -> Floats:
        """On `value_side`. The constant carries the mean, since a feature that occurs only in
        last steps has no coefficient."""
        means = self.future.ones @ coordinates
        centred = coordinates - np.outer(self.future.ones, means)
        return np.vstack([self.future.whitener.unwhiten(centred), means])

    def _residuals(
        self, backup: Backup, reward: Floats, values: Floats, following: Floats, weights: Floats
    ) -> Residuals:
        level = backup.level_at(reward, following)
        plain = -self._coefficients(values)
        plain[-1] += level
        backed_up = np.vstack([self.study.discount * self._coefficients(following), -level])
        return Residuals(
            Function(self.design.history, self.history.whitener.unwhiten(weights)),
            Function(self.value_side, plain),
            reward,
            Function(self.value_side.shifted(1) + self.constant, backed_up),
        )


def _sum_features(
    shard: Shard, scratch: Scratch, pool: Pool, design: PooledDesign, tabular: bool
) -> tuple[Floats, list[Floats], Floats, Matrix, list[Floats]]:
    """The counts of `PoolTotals`; Σψ and Σφ; Σφ(f₁); Σψφᵀ; and Σψψᵀ and Σφφᵀ unless tabular."""
    sides: tuple[Side, Side] = design.history, design.future
    counts, first = np.zeros(3), np.zeros(design.future.width)
    means = [np.zeros(side.width) for side in sides]
    grams = [np.zeros((0, 0) if tabular else (side.width, side.width)) for side in sides]
    cross = _zeros(design, tabular)
    for rows in pool.transitions(shard, scratch):
        history, future = matrices = [rows.matrix(side) for side in sides]
        cross += (history.sparse_cross if tabular else history.cross)(future, rows.weight)
        for mean, gram, matrix in zip(means, grams, matrices, strict=True):
            mean += matrix.totals(rows.weight[:, None])[:, 0]
            if not tabular:
                gram += matrix.square(rows.weight)
        counts += np.array([rows.weight.sum(), 0, rows.weight @ rows.step])
    for rows in pool.first_rows(shard, scratch):
        first += rows.matrix(design.future).totals(rows.weight[:, None])[:, 0]
        counts[1] += rows.weight.sum()
    return counts, means, first, cross, grams


def _sum_backups(
    shard: Shard,
    scratch: Scratch,
    pool: Pool,
    target: Target,
    design: PooledDesign,
    going_on: Side,
    tabular: bool,
) -> tuple[Floats, Matrix, float]:
    """Σψμ·[r, 1, whether there is a next step], Σψμφ′ᵀ and Σμ²."""
    squares = 0.0
    totals, following = np.zeros((design.history.width, 3)), _zeros(design, tabular)
    for rows in pool.transitions(shard, scratch):
        ratio = rows.weight * rows.ratio(target)
        history, after = rows.matrix(design.history), rows.matrix(design.future.shifted(1))
        following += (history.sparse_cross if tabular else history.cross)(after, ratio)
        goes_on = rows.matrix(going_on).times(np.ones((1, 1)))[:, 0]
        totals += history.totals(np.column_stack([ratio * rows.reward, ratio, ratio * goes_on]))
        squares += float(ratio @ (ratio / rows.weight))
    return totals, following, squares


def _zeros(design: PooledDesign, tabular: bool) -> Matrix:
    shape = design.history.width, design.future.width
    return sparse.csr_array(shape) if tabular else np.zeros(shape)
