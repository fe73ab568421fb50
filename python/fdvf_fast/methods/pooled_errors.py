"""The influence of each episode on a pooled estimate, and tests of what pooling assumes."""

from dataclasses import dataclass

import numpy as np
from scipy.special import ndtri, stdtr

from fdvf_fast.arrays import Floats
from fdvf_fast.errors import Notice
from fdvf_fast.features.design import Side
from fdvf_fast.logs.dataset import Target
from fdvf_fast.methods.endings import closing_notices
from fdvf_fast.methods.fit import Influence, spread_of
from fdvf_fast.methods.pool import Pool, PooledRows
from fdvf_fast.methods.support import ratio_notices
from fdvf_fast.store.shard import Shard
from fdvf_fast.store.store import Scratch
from fdvf_fast.study import Study

TEST_LIMIT = 3.5
REMEMBERED_STEPS = 4
# Steps' weights are replaced by fewer combinations, down to this share of the largest.
WEIGHT_PRECISION = 1e-5


@dataclass(frozen=True)
class Function:
    """Linear functions of pooled features: `coefficients` has a column for each."""

    side: Side
    coefficients: Floats

    def on(self, rows: PooledRows) -> Floats:
        return rows.matrix(self.side).times(self.coefficients)


@dataclass(frozen=True)
class Residuals:
    """Several δ = `plain` + μ·(`reward`·r + `backed_up`), and the weight that each has."""

    weight: Function
    plain: Function
    reward: Floats
    backed_up: Function
    cell_weight: Floats | None = None
    """[cells, functions]: further weight on the μ term, where it is taken from cell means."""
    cell_mass: Floats | None = None
    """[cells]: the Σμ behind those means, so that a row can be left out of its own."""

    def on(self, rows: PooledRows, ratio: Floats) -> tuple[Floats, Floats]:
        """Per row: Σ weight·δ, and each δ."""
        weight = self.weight.on(rows)
        if self.cell_mass is not None:
            mass = self.cell_mass[rows.cells()]
            ratio = ratio * mass / np.maximum(mass - rows.weight * ratio, 1)
        weighted = ratio[:, None] * (rows.reward[:, None] * self.reward + self.backed_up.on(rows))
        residual = weighted + self.plain.on(rows)
        total = np.einsum("ij,ij->i", weight, residual)
        if self.cell_weight is not None:
            total += np.einsum("ij,ij->i", self.cell_weight[rows.cells()], weighted)
        return total, residual


@dataclass(frozen=True)
class PoolTotals:
    """The weighted counts of transitions and of first rows, and the transitions' mean step."""

    rows: float
    first_rows: float
    mean_step: float


@dataclass(frozen=True)
class PooledErrors:
    influence: Influence
    drift_z: float
    """Residuals against the step."""
    memory_z: float
    """Residuals against the importance weight of the last few actions."""
    support: tuple[Notice, ...]

    @staticmethod
    def of(
        study: Study,
        pool: Pool,
        totals: PoolTotals,
        target: Target,
        value: float,
        first_value: Function,
        residuals: Residuals,
        mean_weights: Floats,
        bias: float = 0.0,
    ) -> "PooledErrors":
        """`bias` is what the interval allows for already, so that the tests look past it."""
        key, tests = study.new_key(), study.new_key()
        total, squares, rows = study.store.sum(_sum_ratios, pool, target)[:, None]
        ratio_square = float(squares[0] / rows[0])
        scales = study.episodes / totals.first_rows, study.episodes / totals.rows
        start = value, first_value, scales[0]
        probes = mean_weights, totals.mean_step or 1.0, memory_for(ratio_square)
        study.store.run(_weigh, pool, target, start, residuals, probes, scales[1], key, tests)
        spread = spread_of(
            study.store, study.episodes, [Influence(key), Influence(tests), Influence(tests, 1)]
        )
        study.store.drop(tests)
        # Residuals that are only rounding must not look significant.
        rounding = 1e-6 * spread.stderr[0] + 1e-9 * abs(value)
        errors = spread.stderr[1:] + rounding + 1e-300
        drift = normal_score(spread.mean[1], errors[0], bias, study.episodes)
        remembered = normal_score(spread.mean[2], errors[1], bias, study.episodes)
        support = ratio_notices(study, total, squares, rows) + closing_notices(study)
        return PooledErrors(Influence(key), drift, remembered, support)

    @property
    def details(self) -> dict[str, float]:
        return {"drift_test_z": self.drift_z, "state_test_z": self.memory_z}

    @property
    def notices(self) -> list[Notice]:
        notices = list(self.support)
        if abs(self.drift_z) > TEST_LIMIT:
            notices.append(
                Notice(
                    "not_stationary",
                    f"Early and late steps disagree (z = {self.drift_z:.1f}), but pooling takes "
                    "the process and both policies to be the same at every step.",
                    "Mark episodes that were cut off with truncated=, put what changes into the "
                    "observation, or drop stationary=True.",
                    unreliable=True,
                )
            )
        return notices + memory_notices(self.memory_z)


def memory_for(ratio_square: float) -> float:
    """The share of an importance weight to keep from step to step, so that it stays bounded."""
    return min(0.5, 0.8 / float(np.sqrt(max(ratio_square, 1.0))))


def memory_notices(score: float) -> list[Notice]:
    if not abs(score) > TEST_LIMIT:
        return []
    return [
        Notice(
            "hidden_state",
            "Earlier actions predict the outcome beyond what the features tell "
            f"(z = {score:.1f}), so this value is biased.",
            'Lengthen the window, or use method="auto".',
            unreliable=True,
        )
    ]


def fewest_combinations(weights: Floats) -> Floats:
    """An orthonormal M [steps, few] with weights·M·Mᵀ ≈ weights [features, steps].

    Weights settle geometrically over the steps, so a sum of weight × residual over hundreds of
    steps is a sum over a few combinations of them.
    """
    if not np.isfinite(weights).all():
        return np.full((weights.shape[1], 1), np.nan)
    _, sizes, combinations = np.linalg.svd(weights, full_matrices=False)
    return combinations[: max(np.count_nonzero(sizes > WEIGHT_PRECISION * sizes[0]), 1)].T


def normal_score(gap: float, stderr: float, allowed: float, episodes: int) -> float:
    """The z that is as extreme as the t statistic of the part of a gap beyond `allowed`."""
    if episodes < 2 or not np.isfinite([gap, stderr, allowed]).all():
        return float("nan")
    ratio = max(abs(gap) - allowed, 0.0) / stderr
    tail = float(stdtr(episodes - 1, -ratio))
    return float(np.copysign(-ndtri(tail) if tail > 0 else ratio, gap))


def _sum_ratios(shard: Shard, scratch: Scratch, pool: Pool, target: Target) -> Floats:
    sums = np.zeros(3)
    for rows in pool.transitions(shard, scratch):
        ratio = rows.ratio(target)
        sums += rows.weight @ ratio, rows.weight @ ratio**2, rows.weight.sum()
    return sums


def _weigh(
    shard: Shard,
    scratch: Scratch,
    pool: Pool,
    target: Target,
    start: tuple[float, Function, float],
    residuals: Residuals,
    probes: tuple[Floats, float, float],
    scale: float,
    key: str,
    tests_key: str,
) -> None:
    value, first_value, first_scale = start
    mean_weights, mean_step, memory = probes
    influence = scratch.create(key, (shard.episodes, 1))[:, 0]
    tests = scratch.create(tests_key, (shard.episodes, 2))
    influence += value
    with np.errstate(all="ignore"):
        for rows in pool.first_rows(shard, scratch):
            influence += first_scale * rows.by_episode(first_value.on(rows)[:, 0] - value)
        for rows in pool.transitions(shard, scratch):
            ratio = rows.ratio(target)
            total, residual = residuals.on(rows, ratio)
            influence += scale * rows.by_episode(total)
            remembered = np.ones(len(rows))
            for lag in range(REMEMBERED_STEPS, 0, -1):
                remembered = rows.ratio(target, -lag) * (memory * remembered + 1 - memory)
            unweighted = scale * (residual @ mean_weights)
            tests[:, 0] += rows.by_episode((rows.step / mean_step - 1) * unweighted)
            tests[:, 1] += rows.by_episode((remembered - 1) * unweighted)
