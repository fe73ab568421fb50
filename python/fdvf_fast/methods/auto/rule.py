"""The one rule by which `auto` weighs its candidates, and widens their mean's interval.

Its assumption is that an estimate's bias is at most a share of the gain, unless the log shows more.

1. A candidate's bias is what a gap to one that assumes less shows beyond noise (Goldenshluger &
   Lepski 2011). One that is doubted is known only as well as its nearest sound check.
2. Its weight falls as a power of noise² + bias² + (share · gain)².
3. The mean's bias, over the gain, gives the ratio by which the interval's ends go out.
"""

from collections.abc import Collection, Sequence
from typing import NamedTuple

import numpy as np
from scipy.special import ndtri, stdtrit

from fdvf_fast.arrays import Flags, Floats
from fdvf_fast.methods.auto.candidates import (
    CHECKS,
    LONGER_RUNS,
    RUNS,
    STEPS_TOWARD_TRUTH,
    WINDOWS,
    Estimator,
)


class Constants(NamedTuple):
    """`benches/constants.py` sets these."""

    chance_gap: float = 2.1
    """A gap of so many paired standard errors may be noise."""
    selection: float = 0.5
    """Noise that the gaps brought in counts this much more, since chance makes such gaps too."""
    sharpness: float = 1.5
    """A weight falls as this power of the mean squared error."""
    share: float = 0.72
    """The bias may be this share of the gain, times the share of decisions that change."""
    saving_share: float = 0.25
    """This share is added, times the part of the plain direct estimate's noise that is saved."""
    model_noise: float = 0.6
    """For a model, which its checks vouch for, that bias is at most this multiple of its noise."""
    feature_share: float = 0.08
    """Features of many columns add this share, since they only ever approximate the state."""
    gap_left: float = 0.15
    """An estimate that closes a gap is taken to have left this share of it."""
    doubt: float = 1.5
    """A doubted estimate's bias is this multiple of its distance from a sound one."""
    effective_episodes: float = 150.0
    """The noise of weights that rest on so few episodes is taken to be twice what it seems."""
    understated: float = 2.2
    """The noise of a model whose weights exploded is taken to be this many times what it seems."""


CONSTANTS = Constants()
LEAST_WEIGHT = 1e-3
"""A smaller weight is none, so that an exact estimate stays exact."""


class Evidence(NamedTuple):
    """What the rule knows of the usable candidates for one target's gain."""

    estimators: Sequence[Estimator]
    gains: Floats
    covariance: Floats
    freedom: Floats
    doubted: Flags
    exploded: Flags
    probes: Floats
    """Each row has what a model's residuals show that it misses, and the noise of that."""
    distance: float
    """This is the share of decisions that the target changes."""
    episodes: float
    effective_episodes: float
    """The importance weights rest on so many episodes."""
    is_wide: bool


class Weighing(NamedTuple):
    weights: Floats
    biases: Floats
    ratio: float
    selection: float
    """This is added to the noise, in quadrature, because the weights depend on the estimates."""
    slack: float
    """Where the bias that shows is greater than the gain, even its sign is unsure by this much."""


def weigh(evidence: Evidence, constants: Constants = CONSTANTS) -> Weighing:
    kinds, gains, covariance = evidence[:3]
    caution = _caution(evidence, constants)
    noise = np.sqrt(covariance.diagonal()) * caution
    shown, bias, moving = _biases(evidence, constants, caution)
    direct, model = np.array([(kind.is_direct, kind.is_model) for kind in kinds]).T
    features = constants.feature_share * evidence.is_wide
    shares = evidence.distance * (constants.share * direct + features * model)

    def weighed(size: float, bias: Floats = bias) -> Floats:
        errors = np.maximum(noise**2 + bias**2 + (shares * size) ** 2, 1e-300)
        weights = (errors.min() / errors) ** constants.sharpness
        weights *= weights >= LEAST_WEIGHT
        return weights / weights.sum()

    weights = weighed(abs(float(weighed(0) @ gains)))
    size = max(abs(float(weights @ gains)), 1e-150)
    blind = weighed(size, np.where(evidence.doubted, bias, 0))
    mixed, quietest = (
        max(float(each @ covariance @ each), 0.0) ** 0.5 for each in (weights, blind)
    )
    selection = np.sqrt((mixed + constants.selection * max(mixed - quietest, 0)) ** 2 - mixed**2)
    reach = size + 2 * mixed
    plain = noise @ _among(evidence, [Estimator.WHOLE])
    saving = constants.saving_share * (np.maximum(1 - noise / plain, 0) if plain else 0)
    unseen = np.minimum(
        constants.share * evidence.distance + saving, constants.model_noise * noise / size
    )
    ratio = 1 + weights @ (
        shares + direct * saving + model * unseen + np.maximum(bias, moving) / reach
    )
    return Weighing(
        weights, bias, float(ratio), float(selection), max(float(weights @ shown) - size, 0)
    )


def _caution(evidence: Evidence, constants: Constants) -> Floats:
    """Gives the factor by which each noise may be understated, where few episodes make it."""
    caution = stdtrit(np.fmax(evidence.freedom, 2), 0.975) / ndtri(0.975)
    episodes, effective = evidence.episodes, max(evidence.effective_episodes, 1)
    thin = min(constants.effective_episodes, episodes / 4) * max(1 / effective - 1 / episodes, 0)
    caution *= np.where(evidence.exploded, constants.understated, 1)
    return caution * (1 + thin * _among(evidence, [Estimator.WEIGHTS]))


def _biases(
    evidence: Evidence, constants: Constants, caution: Floats
) -> tuple[Floats, Floats, Floats]:
    """Gives each candidate's bias as shown, and with any doubt, and how far it may still move."""
    gains, doubted, limit = evidence.gains, evidence.doubted, constants.chance_gap
    whole, pairs, longest, weights = (
        _among(evidence, [kind])
        for kind in (Estimator.WHOLE, Estimator.PAIRS, Estimator.RUNS_OF_8, Estimator.WEIGHTS)
    )
    runs, model = _among(evidence, RUNS), np.array([kind.is_model for kind in evidence.estimators])
    variances, gaps = evidence.covariance.diagonal(), np.subtract.outer(gains, gains)
    apart = np.maximum(np.add.outer(variances, variances) - 2 * evidence.covariance, 0)
    apart *= np.maximum.outer(caution, caution) ** 2
    clear, distances = np.sqrt(np.maximum(gaps**2 - limit**2 * apart, 0)), np.sqrt(gaps**2 + apart)

    # Runs and pairs each miss what the other sees. The one that adds more to the plain sum checks.
    added, rivals = (
        np.abs(gains - gains @ whole) - np.sqrt(variances) * caution,
        np.outer(runs, pairs),
    )
    checks = _related(evidence, CHECKS) | (rivals | rivals.T) & np.less.outer(added, added)
    checks &= ~evidence.exploded
    left = constants.gap_left * (clear * _related(evidence, STEPS_TOWARD_TRUTH)).max(0)
    # Early and late effects that cancel are each biased by the share, and their sum by more.
    early = _among(evidence, WINDOWS) & (clear @ whole > 0)
    cancelled = (early * (np.abs(gains) + clear @ whole)).max() - abs(gains @ whole)
    left = np.maximum(
        left, constants.share * evidence.distance * cancelled * (whole | runs | pairs)
    )
    probed = np.sqrt(np.maximum(evidence.probes**2 @ [1, -(limit**2)], 0))
    shown = np.max([(clear * checks).max(1), left, probed], axis=0)
    # Long runs check the models too, as far as their own bias cannot explain the gap.
    excused = shown + constants.share * evidence.distance * np.abs(gains) * ~longest
    shown = np.maximum(
        shown, ((clear - excused) * np.outer(model, _among(evidence, [*RUNS][1:]))).max(1)
    )
    # An estimate shares the assumptions of its checks, and so their bias.
    shown = np.maximum(shown, (checks * ~weights * shown).max(1))

    sound = checks & ~doubted | np.outer(model, longest)
    sound |= np.outer(model & ~(sound & model).any(1), whole)
    nearest = np.hypot(distances, shown * whole).min(1, where=sound, initial=np.inf)
    doubts = np.where(doubted & sound.any(1), constants.doubt * nearest, 0)
    # An estimate that moved as its runs grew may move as much again, unless a check shows less.
    moved = (clear * _related(evidence, LONGER_RUNS)).max(0)
    moving = np.minimum(moved, distances.min(1, where=checks & ~pairs, initial=np.inf))
    return shown, np.maximum(shown, doubts), moving


def _among(evidence: Evidence, wanted: Collection[Estimator]) -> Flags:
    return np.array([kind in wanted for kind in evidence.estimators])


def _related(evidence: Evidence, pairs: Collection[tuple[Estimator, Estimator]]) -> Flags:
    kinds = evidence.estimators
    return np.array([[(one, other) in pairs for other in kinds] for one in kinds])
