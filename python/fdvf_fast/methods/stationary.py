"""The stationary form of `fdvf`: one backup, fitted to the rows of all steps, and repeated.

With k steps to go the value is φᵀθₖ, where θₖ = t + Tθₖ₋₁ and θ₀ = 0. Over an endless horizon θ is
the fixed point (Uehara et al. 2022). The backup is that of `identify`, on the response
Y = μ(y − q) + Σₐ π(a|o) q(o,a). It keeps constants exactly, so noise in Ê[μ] does not compound.
"""

from collections.abc import Sequence
from copy import copy
from dataclasses import replace

import numpy as np

from fdvf_fast.arrays import Floats
from fdvf_fast.errors import InputError
from fdvf_fast.features.design import CELL, Block, FeatureFamily, PooledDesign, Side, constant
from fdvf_fast.features.limits import MAX_BYTES, refuse_oversized
from fdvf_fast.logs.dataset import Target
from fdvf_fast.methods.cells import sum_by_observation
from fdvf_fast.methods.endings import some_end
from fdvf_fast.methods.fit import Fit
from fdvf_fast.methods.gram import Gram
from fdvf_fast.methods.identify import Identification
from fdvf_fast.methods.pool import Pool, refuse_changing
from fdvf_fast.methods.pooled_errors import (
    Function,
    PooledErrors,
    PoolTotals,
    Residuals,
    fewest_combinations,
)
from fdvf_fast.methods.pooled_faults import (
    dropped_notice,
    endless_error,
    pooled_notices,
    unmatched_error,
)
from fdvf_fast.methods.reach import sparse_notices
from fdvf_fast.store.shard import Shard
from fdvf_fast.store.store import Scratch
from fdvf_fast.study import Study

# How much the backup may magnify a value over the horizon.
GROWTH_LIMIT = 3.0
FEW_DIRECTIONS = 12


def fit_stationary(
    study: Study, features: FeatureFamily, targets: Sequence[Target], horizon: int | None
) -> list[Fit]:
    """A fit for each target. The horizon may pass the log's last step, and None is endless."""
    for target in targets:
        refuse_changing(target)
    with features.pooled(study) as design:
        width = design.future.width
        refuse_oversized(features, design.history.width, width, 1, 0)
        if horizon is not None and 64 * horizon * (width + study.vocabulary.cells) > MAX_BYTES:
            raise InputError(
                f"A horizon of {horizon:,} steps is too long to hold {width:,} coefficients for "
                "each. Shorten it, or pass a discount with horizon=None."
            )
        regression = _Regression(study, design)
        return [_Backup(regression, target).fit(horizon) for target in targets]


class _Regression:
    """All that no target enters. The regressors z are ψ, then φ, whose last feature is 1."""

    def __init__(self, study: Study, design: PooledDesign) -> None:
        cells = study.vocabulary.cells
        self.study, self.pool = study, Pool.of(study, design.reach)
        self.history, self.future = design.history, design.future + constant(cells)
        self.regressors = self.history + self.future
        self.cells = Side.of(Block("indicator", CELL, 0, cells))
        self.following = self.future.shifted(1)
        square, self.by_cell, first, steps = study.store.sum(
            _sum_regressors, self.pool, self.regressors, self.future, self.cells
        )
        rows, split = float(square[-1, -1]), self.history.width
        self.totals = PoolTotals(rows, float(first[-1]), steps / rows)
        self.first = first / first[-1]
        self.square = square / rows
        upper, lower = self.square[:split], self.square[split:]
        gram = Gram(upper[:, :split], upper[:, split:], lower[:, split:], rows)
        self.identification = Identification.of(gram)
        # A feature that occurs only in last steps has no coefficient. Carrying the mean on the
        # constant gives such rows an average value, whichever features the pivoting has kept.
        whitener, mean = self.identification.future, self.square[split:, -1]
        ones = whitener.unwhiten(whitener.whiten(mean[:, None]))[:, 0]
        identity = np.eye(self.future.width)
        self.lift = identity + np.outer(identity[-1] - ones, mean)

    def without_weakest(self) -> "_Regression":
        """With plain regression along the weakest identified direction; of many, along half."""
        smaller, solve = copy(self), self.identification
        kept = (solve.rank + 1) // 2 if solve.rank > FEW_DIRECTIONS else solve.rank - 1
        smaller.identification = replace(
            solve,
            history_directions=solve.history_directions[:, :kept],
            future_directions=solve.future_directions[:, :kept],
            correlations=solve.correlations[:kept],
        )
        return smaller

    def value(self, projections: Floats) -> Floats:
        return self.lift @ self.identification.value(*np.split(projections, [self.history.width]))

    def weight(self, wanted: Floats) -> Floats:
        return np.vstack(self.identification.weight(self.lift.T @ wanted))


class _Backup:
    """One target's backup. Its matrices act on [1, θ], for y = r + γφ′ᵀθ."""

    def __init__(self, regression: _Regression, target: Target) -> None:
        self.regression, self.target = regression, target
        study, rows = regression.study, regression.totals.rows
        sides = regression.regressors, regression.cells, regression.following
        backed_up, weighted = study.store.sum(_sum_backups, regression.pool, target, *sides)
        backed_up[:, 1:] *= study.discount
        backed_up, by_cell = np.split(backed_up, [regression.regressors.width])
        mass = weighted[-1]
        if not mass.any():
            raise unmatched_error(target)
        self.mean = backed_up[-1] / mass.sum()
        level = regression.by_cell.sum(1) - weighted.sum(1)
        projections = (backed_up + np.outer(level, self.mean)) / rows
        # q leans toward the mean by one row's weight, so that it exists in every cell.
        self.mass = mass + 1
        self.advantage = np.zeros_like(by_cell)
        """q less the mean. It stays 0 where the other actions' probabilities are not known."""
        self.slope = np.zeros_like(weighted)
        """The derivative of Ê[zY] in q."""
        self.probability = np.zeros((len(mass), 1))
        if target.table is not None:
            self.probability = target.table[0][:, None]
            self.advantage = (by_cell + self.mean) / self.mass[:, None] - self.mean
            expected = self.probability * sum_by_observation(study.vocabulary, regression.by_cell.T)
            self.slope = (expected.T - weighted) / rows
        self.projections = projections + self.slope @ self.advantage
        self.matrix = regression.value(self.projections)

    def fit(self, horizon: int | None) -> Fit:
        limit = 1 + 1e-9 if horizon is None else GROWTH_LIMIT ** (1 / horizon)
        identified, radius = self.regression.identification.rank, self._radius()
        # No true backup grows. The usual cause is a direction that passed the noise edge by chance.
        while radius > limit and self.regression.identification.rank > 1:
            self.regression = self.regression.without_weakest()
            self.matrix = self.regression.value(self.projections)
            radius = self._radius()
        regression, study = self.regression, self.regression.study
        with np.errstate(all="ignore"):
            values, before, wanted = (
                self._endless(radius) if horizon is None else self._run(horizon)
            )
            value = float(regression.first @ values[:, 0])
            first_value = Function(regression.future, values[:, :1])
            weights = regression.weight(wanted)
            means = regression.square[-1] @ weights
            visits = weights.sum(1)
            second_moment = float(visits @ regression.square @ visits / means.sum() ** 2)
            mixing = fewest_combinations(regression.identification.future.whiten(wanted))
            residuals = self._residuals(values @ mixing, before @ mixing, weights @ mixing)
            errors = PooledErrors.of(
                study,
                regression.pool,
                regression.totals,
                self.target,
                value,
                first_value,
                residuals,
                means @ mixing,
            )
        features = regression.identification.future.rank
        growing = radius > limit
        notices = pooled_notices(regression.totals, features, second_moment, means.sum(), growing)
        if not growing and (dropped := identified - regression.identification.rank):
            notices.append(dropped_notice(dropped, identified))
        unseen = self._unseen_share() * abs(means.sum())
        guess = unseen * study.pooled_reward_moments[1]
        notices += sparse_notices(study, unseen, guess, errors.influence)
        details = errors.details | {
            "horizon": horizon,
            "pooled_rows": regression.totals.rows,
            "features": features,
            "identified_rank": regression.identification.rank,
            "weight_second_moment": second_moment,
            "spectral_radius": radius,
        }
        return Fit("fdvf", value, errors.influence, (*notices, *errors.notices), details=details)

    def _unseen_share(self) -> float:
        """Of the target's decisions at the pooled rows, those in cells that have no row."""
        if self.target.table is None:
            return 0.0
        rows = self.regression.by_cell[-1][:, None]
        at_observation = sum_by_observation(self.regression.study.vocabulary, rows)
        return 1 - float((self.probability * at_observation)[rows > 0].sum() / rows.sum())

    def _radius(self) -> float:
        return float(np.abs(np.linalg.eigvals(self.matrix[:, 1:])).max())

    def _run(self, horizon: int) -> tuple[Floats, Floats, Floats]:
        """A column per step: θ, the next step's [1, θ], and the target's mean of φ, discounted."""
        values = np.zeros((horizon + 1, self.matrix.shape[1]))
        values[:, 0] = 1
        wanted = np.tile(self.regression.first, (horizon, 1))
        transition = np.ascontiguousarray(self.matrix[:, 1:])
        for step in reversed(range(horizon)):
            values[step, 1:] = self.matrix @ values[step + 1]
        for step in range(1, horizon):
            wanted[step] = wanted[step - 1] @ transition
        return values[:-1, 1:].T, values[1:].T, wanted.T

    def _endless(self, radius: float) -> tuple[Floats, Floats, Floats]:
        study = self.regression.study
        if study.discount == 1 and (abs(radius - 1) < 1e-9 or not some_end(study)):
            raise endless_error()
        system = np.eye(len(self.matrix)) - self.matrix[:, 1:]
        try:
            values = np.linalg.solve(system, self.matrix[:, :1]).astype(np.float64)
            wanted = np.linalg.solve(system.T, self.regression.first[:, None]).astype(np.float64)
        except np.linalg.LinAlgError as error:
            raise endless_error() from error
        return values, np.vstack([[1.0], values]), wanted

    def _residuals(self, values: Floats, following: Floats, weights: Floats) -> Residuals:
        regression, study = self.regression, self.regression.study
        mean, advantage = self.mean @ following, self.advantage @ following
        expected = mean + sum_by_observation(study.vocabulary, self.probability * advantage)
        tabular = self.target.table is not None
        return Residuals(
            Function(regression.regressors, weights),
            Function(regression.cells + regression.future, np.vstack([expected, -values])),
            following[0],
            Function(
                regression.cells + regression.following,
                np.vstack([-mean - advantage, study.discount * following[1:]]),
            ),
            self.slope.T @ weights * (regression.totals.rows / self.mass[:, None]),
            self.mass if tabular else None,
        )


def _sum_regressors(
    shard: Shard, scratch: Scratch, pool: Pool, regressors: Side, future: Side, cells: Side
) -> tuple[Floats, Floats, Floats, float]:
    square = np.zeros((regressors.width, regressors.width))
    by_cell, first, steps = np.zeros((regressors.width, cells.width)), np.zeros(future.width), 0.0
    for rows in pool.transitions(shard, scratch):
        matrix = rows.matrix(regressors)
        square += matrix.square(rows.weight)
        by_cell += matrix.cross(rows.matrix(cells), rows.weight)
        steps += float(rows.weight @ rows.step)
    for rows in pool.first_rows(shard, scratch):
        first += rows.matrix(future).totals(rows.weight[:, None])[:, 0]
    return square, by_cell, first, steps


def _sum_backups(
    shard: Shard,
    scratch: Scratch,
    pool: Pool,
    target: Target,
    regressors: Side,
    cells: Side,
    following: Side,
) -> tuple[Floats, Floats]:
    """Σμ·[z, cell]·[r, φ′]ᵀ and Σμ·z·cellᵀ."""
    backed_up = np.zeros((regressors.width + cells.width, 1 + following.width))
    weighted = np.zeros((regressors.width, cells.width))
    for rows in pool.transitions(shard, scratch):
        ratio = rows.weight * rows.ratio(target)
        matrices, after = (rows.matrix(regressors), rows.matrix(cells)), rows.matrix(following)
        for matrix, part in zip(matrices, np.split(backed_up, [regressors.width]), strict=True):
            part[:, :1] += matrix.totals((ratio * rows.reward)[:, None])
            part[:, 1:] += matrix.cross(after, ratio)
        weighted += matrices[0].cross(matrices[1], ratio)
    return backed_up, weighted
