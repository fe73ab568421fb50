"""The two losses are minimised over a linear class by reweighted least squares.

With ℓₕ² = shareₕ·(‖mₕ‖² + ridgeₕ·‖Pθₕ‖²), `minimax` minimises Σℓₕ²/2 and `weighted_minimax` Σℓₕ.
Each round of the second is the first with step h weighted by 1/ℓₕ, which never raises its loss.
"""

from dataclasses import dataclass

import numpy as np

from fdvf_fast.arrays import Floats
from fdvf_fast.methods.minimax.systems import Inverse, System

MOST_ROUNDS = 300
MOST_REFINEMENTS = 30
# A round that promises less than this share of the loss is the last. With a ridge, the looser one
# already puts the value within a small part of its standard error.
TOLERANCE = 1e-11
TOLERANCE_WITH_RIDGE = 1e-8
# The normal equations are singular. Damping makes them definite; each round starts from the true
# gradient, so the damping leaves no bias, and rounds from zero end at the least norm.
DAMPING = 1e-9
DAMPING_OF_ROUNDING = 1e-13
# Some ℓₕ are exactly 0 at the optimum, so they are floored: at a share of the reward's scale, or
# of what the ridge charges for a function of that scale.
NORM_FLOOR = 1e-8
NORM_FLOOR_WITH_RIDGE = 0.1


@dataclass(frozen=True)
class Minimum:
    """The minimiser θ of a loss gives the value, and the weights w that its error is made of.

    For any V, the value is Ê[V(f₁)] + Σₕ Ê[wₕδₕ(V)] − `unmatched`ᵀθ(V), with the same weights.
    The least loss fits the noise in the moments, so its residuals would overstate the standard
    error several times. They are taken at `tame_values`, under a ridge as large as that noise.
    """

    system: System
    value: float
    tame_values: Floats
    attenuation: float  # how far that ridge moves the value, as the noise does already
    weights: Floats  # in each step's basis of ψ
    unmatched: Floats  # the part of the target's mean of φ that the weights do not reproduce
    losses: Floats  # each step's term of the paper's loss, which has no ridge
    rounds: int
    converged: bool


def minimise(
    system: System, first: Floats, weighted: bool, reward_scale: float, noise: Floats
) -> Minimum:
    """Minimises a loss. `first` is Ê[φ(f₁)], and `noise` is what sampling adds to each MₕᵀMₕ."""
    shares = system.shares
    values, weights = np.zeros(len(system.column_step)), shares
    floor = reward_scale * np.maximum(NORM_FLOOR, NORM_FLOOR_WITH_RIDGE * np.sqrt(system.ridge))
    tolerance = TOLERANCE_WITH_RIDGE if system.ridge.any() else TOLERANCE
    inverse = _inverse(system, weights, system.ridge)
    moments, rounds, converged, reweighing = system.reward, 0, False, False
    while not converged and rounds < (MOST_ROUNDS if reweighing else MOST_REFINEMENTS):
        rounds += 1
        penalised = system.penalised(values)
        squares = system.squares_by_step(moments) + system.ridge * system.sum_by_step(penalised**2)
        rounding = 1e-12 * (reward_scale + np.abs(values).max())
        if reweighing:
            weights = np.sqrt(shares / np.maximum(squares, np.maximum(floor, 100 * rounding) ** 2))
            weights /= weights.max()
            inverse = _inverse(system, weights, system.ridge)
        gradient = system.transposed_times(weights[system.row_step] * moments)
        gradient += (weights * system.ridge)[system.column_step] * penalised
        step, reached = inverse(gradient, 0.1 if reweighing else 1e-5)
        values = values - step
        moments = system.reward + system.times(values)
        converged = gradient @ step <= weights @ (tolerance * squares + rounding**2)
        if not reached:
            converged = False
            break
        # Least squares is the start; once it has settled, or has had its chance, reweighing begins.
        if weighted and not reweighing and len(shares) > 1 and (converged or rounds == 3):
            converged, reweighing = False, True
    wanted = np.zeros_like(values)
    wanted[: len(first)] = first
    adjoint, reached = inverse(wanted, 1e-5)
    del inverse
    matching = weights[system.row_step] * system.times(adjoint)
    # The ridge is doubled too, so that its pull is counted.
    extra = system.ridge + noise
    pull = (weights * extra)[system.column_step] * system.penalised(values)
    shrinkage, tamed = _inverse(system, weights, system.ridge + extra)(pull, 1e-5)
    squares = shares * system.squares_by_step(moments)
    return Minimum(
        system,
        float(wanted @ values),
        values - shrinkage,
        -float(wanted @ shrinkage),
        -matching / shares[system.row_step],
        wanted - system.transposed_times(matching),
        np.sqrt(squares) if weighted else squares / 2,
        rounds,
        bool(converged and reached and tamed),
    )


def _inverse(system: System, weights: Floats, ridge: Floats) -> Inverse:
    before = np.append(0.0, weights[:-1])
    damping = weights * np.maximum(DAMPING - ridge, 0) + DAMPING_OF_ROUNDING * (weights + before)
    return system.inverse(weights, ridge, damping)
