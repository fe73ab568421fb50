"""The coverage coefficients of each step are found here, with their standard errors.

A first pass has given the second moments. A second pass over the same paths finds the maxima
and, for a sample, the noise: to first order each figure moves by a form lᵀ dΣ r in a moment's
error, which is a sum over episodes.
"""

from collections.abc import Iterator
from functools import partial
from typing import NamedTuple

import numpy as np

from fdvf_fast._native import theory
from fdvf_fast.arrays import Floats
from fdvf_fast.theory.moments import NearestSolution, PathMoments, Spectrum
from fdvf_fast.theory.sources import Sampling, Source

# A sampled Σ_R has a noisy range, which a covered vector may miss by this many errors.
_CHANCE_MISS = 4
# The Rust `Probe` gives each step's maxima in these columns.
_HISTORY_MAXIMA = {"max_abs_weight": 0, "max_cumulative_weight": 4}
_FUTURE_MAXIMA = {
    "max_abs_weighted": 0,
    "max_abs_pseudo_inverse": 1,
    "max_abs_reward_weighted": 2,
    "max_abs_importance": 3,
    "outcome_regularity": 5,
}


class Figure(NamedTuple):
    """A sample gives no standard error for a maximum, or for an infinite value."""

    value: float
    stderr: float | None = 0.0
    method: str = "exact"
    lower_bound: bool = False


class _Estimated(NamedTuple):
    """The error of this figure is ±leftᵀ dΣ right, in Σ_R if it is `rewarded`."""

    value: float
    left: Floats
    right: Floats
    rewarded: bool = False
    voids: tuple[str, ...] = ()  # the figures that are infinite unless this one is 0


class _StepProbe(NamedTuple):
    """This is what the second pass is asked at one step, and what is known without it."""

    estimated: dict[str, _Estimated]
    thetas: Floats  # [3, S]: the vectors whose products with a path are maximised
    whitening: Floats
    exact: dict[str, float]
    infinite: list[str]


def coverage_figures(histories: PathMoments, futures: PathMoments) -> list[dict[str, Figure]]:
    # Futures are the more numerous, so a request that is too large fails on them, at once.
    outcomes = [step for source in futures.sources for step in _second_pass(futures, source)]
    beliefs = [step for source in histories.sources for step in _second_pass(histories, source)]
    return [belief | outcome for belief, outcome in zip(beliefs, outcomes, strict=True)]


def _history_probe(moments: PathMoments, source: Source, step: int) -> _StepProbe:
    weights, (behavior, target) = moments.weights(step), source.setting.occupancies[step]
    gap, offset = weights.gap, weights.offset
    estimated = {
        "belief_l2": _Estimated(target.sum() + gap.sum() + gap @ offset, offset, offset),
        "belief_linf": _largest_entry(weights),
        "belief_uncovered": _uncovered(weights, "belief_l2", "belief_linf", "max_abs_weight"),
        "sigma_min_belief": _smallest_value(weights.spectrum),
        "iv": _conversion_ratio(moments.matrices[0, step], behavior),
    }
    with np.errstate(divide="ignore", over="ignore"):
        exact = {"latent_ratio": (target[target > 0] / behavior[target > 0]).max(initial=0)}
    exact["action_ratio"] = source.setting.action_ratio(step, (target > 0) | (behavior > 0))
    thetas = np.outer([1, 0, 0], weights.theta)
    return _StepProbe(estimated, thetas, thetas[:0], exact, [])


def _future_probe(moments: PathMoments, source: Source, step: int) -> _StepProbe:
    weighted, rewarded = moments.weighted(step), moments.reward_weighted(step)
    setting, inverse = source.setting, moments.pseudo_inverse(step)
    centre, offset = setting.values[step, 1] - weighted.gap, weighted.offset
    missed = _uncovered(rewarded, "outcome_linf", "max_abs_reward_weighted")
    estimated = {
        "outcome_l2": _Estimated(centre @ centre + weighted.gap @ offset, offset, offset),
        "outcome_linf": _largest_entry(rewarded)._replace(rewarded=True),
        "outcome_uncovered": _uncovered(weighted, "outcome_l2", "max_abs_weighted"),
        "outcome_reward_uncovered": missed._replace(rewarded=True),
        "sigma_min_outcome": _smallest_value(weighted.spectrum),
    }
    # A sample's masses have the scale taken out already.
    log_scale, values = setting.outcome_grams[1][step], inverse.spectrum.values
    scale = 1 if isinstance(source, Sampling) else np.exp(-log_scale)
    thetas = np.array([weighted.theta, scale * inverse.theta, rewarded.theta])
    smallest = values[-1] if values[-1] > 4 * np.finfo(float).eps * values[0] else 0.0
    exact = {"sigma_min_outcome_matrix": np.sqrt(smallest) * np.exp(log_scale / 2)}
    infinite = ["max_abs_pseudo_inverse"] if inverse.uncovered else []
    if setting.unsupported[step:].any():
        infinite += ["max_abs_importance"]
    if setting.tables.rewards.noise:
        infinite += ["max_abs_importance", "max_abs_reward_weighted"]
    # The triangular factor gives the same norms for half the work.
    whitening = np.linalg.qr(weighted.spectrum.root(-0.5)).R
    return _StepProbe(estimated, thetas, whitening, exact, infinite)


def _largest_entry(solution: NearestSolution) -> _Estimated:
    state = int(np.abs(solution.theta).argmax())
    inverse_row = solution.spectrum.inverse_row(state)
    return _Estimated(abs(solution.theta[state]), inverse_row, solution.offset)


def _uncovered(solution: NearestSolution, *voids: str) -> _Estimated:
    direction = solution.outside / (solution.uncovered or 1)
    return _Estimated(solution.uncovered, direction, solution.offset, voids=voids)


def _smallest_value(spectrum: Spectrum) -> _Estimated:
    return _Estimated(spectrum.values[-1], spectrum.left[:, -1], spectrum.right[:, -1])


def _conversion_ratio(belief: Floats, occupancy: Floats) -> _Estimated:
    """IV over all residual vectors is the root of the top eigenvalue of (diag d^b, Σ_H)."""
    visited, nothing = occupancy > 0, np.zeros_like(occupancy)
    if not visited.any():
        return _Estimated(0.0, nothing, nothing)
    scale = 1 / np.sqrt(np.where(visited, occupancy, np.inf))
    spectrum = Spectrum(belief * scale * scale[:, None], visited)
    if spectrum.rank < visited.sum():
        return _Estimated(np.inf, nothing, nothing)
    smallest, direction = spectrum.values[-1], scale * spectrum.left[:, -1]
    return _Estimated(smallest**-0.5, direction * smallest**-1.5 / 2, direction)


def _second_pass(moments: PathMoments, source: Source) -> Iterator[dict[str, Figure]]:
    probe_at = _future_probe if source.futures else _history_probe
    probes = [probe_at(moments, source, step) for step in source.steps]
    sampled, rights, lefts = isinstance(source, Sampling), [], []
    for probe in probes:
        noisy = list(probe.estimated.values()) if sampled else []
        rows = [probe.thetas, *(figure.right for figure in noisy), probe.whitening]
        rights.append(np.ascontiguousarray(np.vstack(rows)))
        lefts.append(np.vstack([probe.thetas[:0], *(figure.left for figure in noisy)]))
    questions = theory.Questions(source.steps.start, rights, lefts, [f.rewarded for f in noisy])
    found = source.run(partial(theory.Visitor.probe, questions))
    stderrs = np.zeros((len(probes), len(probes[0].estimated)))
    if isinstance(source, Sampling):
        stderrs = source.stderr(*found["sums"].reshape(*stderrs.shape, 2).transpose(2, 0, 1))
    maxima, unknown = found["maxima"].reshape(len(probes), -1), None if sampled else 0.0
    for probe, errors, largest in zip(probes, stderrs, maxima, strict=True):
        figures = {name: Figure(value) for name, value in probe.exact.items()}
        for name, column in (_FUTURE_MAXIMA if source.futures else _HISTORY_MAXIMA).items():
            figures[name] = Figure(largest[column], unknown, source.method, sampled)
        infinite = probe.infinite
        for (name, figure), error in zip(probe.estimated.items(), errors, strict=True):
            figures[name] = Figure(figure.value, error, source.method)
            if figure.value > _CHANCE_MISS * error * figure.rewarded:
                infinite += figure.voids
            if np.isinf(figure.value):
                infinite.append(name)
        yield figures | dict.fromkeys(infinite, Figure(np.inf, unknown, source.method))
