"""Linear fits by step and pooled ones share their settings, size limits and warnings."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from scipy.sparse import issparse

from fdvf_fast.arrays import Floats
from fdvf_fast.engine.design import Design, FeatureFamily
from fdvf_fast.engine.tally import Rewards
from fdvf_fast.errors import InputError
from fdvf_fast.features.limits import MAX_BYTES, MAX_FEATURES, SPARSE_BYTES_PER_ENTRY
from fdvf_fast.findings import Kind
from fdvf_fast.methods.fit import Fit
from fdvf_fast.methods.minimax.equations import Equation, Matrix, StepSums, is_tabular
from fdvf_fast.methods.minimax.solve import DenseSystem, Minimum, SparseSystem, minimise

# The weights may leave this much of the target's features unmatched, as a multiple of what
# sampling noise leaves, and as a share of their second moment.
UNMATCHED_OVER_NOISE = 1.5
UNMATCHED_SHARE = 1e-3
# A squared canonical correlation that is weak, but not unusual.
WEAK_SIGNAL = 0.1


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
