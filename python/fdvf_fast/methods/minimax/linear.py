"""What the linear fits share, whether by step or pooled: settings, size limits and warnings."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from fdvf_fast.arrays import Floats
from fdvf_fast.engine.design import Design, FeatureFamily
from fdvf_fast.engine.tally import Rewards
from fdvf_fast.errors import InputError
from fdvf_fast.features.limits import MAX_BYTES, MAX_FEATURES, SPARSE_BYTES_PER_ENTRY
from fdvf_fast.findings import Finding, Kind
from fdvf_fast.methods.minimax.equations import Backup, Equation, Matrix, Space
from fdvf_fast.methods.minimax.solve import Solution, minimise
from fdvf_fast.methods.minimax.systems import System

# The weights may leave this much of the target's features unmatched, as a multiple of what
# sampling noise leaves, and as a share of their own second moment.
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
        self,
        spaces: tuple[Space, Space],
        current: Matrix,
        backup: Backup,
        ratios: Floats,
        rows: float,
        share: float,
        endless: bool = False,
    ) -> Equation:
        """`ratios` is Ê[ψμ], and every mean is over `rows` rows."""
        history, future = spaces
        if self.centre:
            backup = backup.centred(history.ones, ratios)
        free = future.ones / np.linalg.norm(future.ones) * self.centre
        ridge = 1 / rows if self.ridge is None else self.ridge
        return Equation(backup, current, rows, share, ridge, free, endless)

    def solve(
        self, rewards: Rewards, equations: Sequence[Equation], first: Floats, ratio_square: float
    ) -> Solution:
        """`ratio_square` is Ê[μ²]."""
        mean, deviation = rewards.pooled().mean[0], rewards.pooled().deviation[0]
        noise = (1 + ratio_square) * np.array([_hidden_ridge(part) for part in equations])
        try:
            system = System.of(equations)
            return minimise(system, first, self.weighted, deviation or abs(mean) or 1, noise)
        except np.linalg.LinAlgError as error:
            raise InputError(
                f"The equations of {self.features} are too ill-conditioned to solve. Look for "
                "tiny propensities, or pass a larger ridge."
            ) from error

    def refuse_oversized(self, design: Design, steps: int, kinds: int, entries: int | None) -> None:
        """`kinds` counts the distinct equations, and `entries` those of any sparse matrices."""
        history, future = design.history.width, design.future.width
        if entries is None:
            size = 8 * (
                kinds * (history**2 + 4 * history * future + 4 * future**2) + 2 * steps * future**2
            )
            if max(history, future) <= MAX_FEATURES and size <= MAX_BYTES:
                return
        elif (size := SPARSE_BYTES_PER_ENTRY * entries) <= MAX_BYTES:
            return
        raise InputError(
            f"{self.features} is too large for this log: up to {history:,} history and "
            f"{future:,} future features at each of {steps:,} steps need about "
            f"{size / 2**30:,.1f} GiB, and the limits are {MAX_BYTES >> 30} GiB and "
            f'{MAX_FEATURES:,} dense features. Shorten the window or the horizon, or use "fdvf".'
        )


def _hidden_ridge(equation: Equation) -> float:
    """The ridge that noise in Ê[ψφᵀ] amounts to, by the Marchenko–Pastur law.

    Spare instruments and spare future features both add to it, by their number over the rows.
    """
    fewer, more = np.sort(equation.current.shape) / equation.rows
    spare = more - fewer + equation.ridge
    return float(spare + np.sqrt(spare**2 + 4 * equation.ridge * fewer)) / 2 - equation.ridge


def solution_details(solution: Solution) -> dict[str, Any]:
    return {
        "loss": float(solution.losses.sum()),
        "rounds": solution.rounds,
        "converged": solution.converged,
        "attenuation": solution.attenuation,
    }


def bias_allowance(solution: Solution) -> float:
    """A ridge k shrinks a signal s by k/(s + k): 1 + 2k/s times what a second dose does."""
    noise = float(np.average(solution.noise, weights=solution.system.shares))
    return (1 + 2 * min(noise / WEAK_SIGNAL, 2)) * abs(solution.attenuation)


def solution_findings(solution: Solution, ratio_square: float) -> list[Finding]:
    findings = [Kind.SOLVER_STOPPED(rounds=solution.rounds)] * (not solution.converged)
    system = solution.system
    rows = np.array([equation.rows for equation in system.equations])
    unmatched = system.sum_by_step(solution.unmatched**2) / system.shares
    carried = system.shares * system.squares_by_step(solution.weights)
    noise = UNMATCHED_OVER_NOISE * ratio_square * np.bincount(system.column_step) / rows
    return findings + [Kind.NOT_IDENTIFIED()] * bool(
        unmatched.sum() > carried @ (noise + UNMATCHED_SHARE)
    )
