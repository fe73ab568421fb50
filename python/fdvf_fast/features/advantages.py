"""What followed each decision, less what was expected before it.

All is linear in a few signals of each row, and is fitted to a sample with the steps pooled. The sum
to the episode's end owes nothing to that fit but less noise. The others cut it short with the
fit's values, which makes them sharper, and blind to effects that come later than the signals show.
"""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from fdvf_fast._native import engine
from fdvf_fast.arrays import Floats, Indices, Singles, ratio_or
from fdvf_fast.engine import tally
from fdvf_fast.engine.design import FeatureKernel
from fdvf_fast.engine.returns import Returns
from fdvf_fast.engine.sampled import SampleRows
from fdvf_fast.engine.study import Sample, Study
from fdvf_fast.engine.tasks import Task, early
from fdvf_fast.hidden_states.grouping import compact_alphabet
from fdvf_fast.hidden_states.predictive import fitted_state
from fdvf_fast.store.shard import Shard

DECAYS = (0.0, 0.4, 0.8)
WINDOWS = ((3, 0.7), (8, 0.85))
"""So many rewards count in full. Then they give way to a fitted value, at this rate."""
SMOOTHER_RIDGE = 0.1
"""As a share of all that the future tells of the state: weaker directions are not amplified."""
SLOWEST_STATE = 0.98
"""The share of the fitted state that may last from one step to the next."""
STRETCH = 1.15
"""The mean over all earlier steps takes up part of a slow state, and so understates its value."""
PRIOR_ROWS = 10

# Where things are in a row of traces, and in its map's outputs: see the kernels.
_STAYS, _REWARD = 1, 7
_SEEN, _SIGNALS, _STATE, _MEANS = np.r_[4:7], np.r_[4:8], np.r_[8:20], np.r_[20:24]
_SURPRISES, _GAIN, _VALUE, _KNOWN, _BASELINES, _OUTPUTS = slice(4), 4, 5, 6, slice(8, 12), 12


@dataclass(frozen=True, eq=False)
class _Scores(FeatureKernel):
    kind = "scores"
    symbols: Indices
    table: Singles


@dataclass(frozen=True, eq=False)
class _Traces(FeatureKernel):
    kind = "traces"
    seen: FeatureKernel
    centre: Floats
    scale: float
    decays: tuple[float, ...] = DECAYS

    def on(self, shard: Shard) -> Self:
        return replace(self, seen=self.seen.on(shard))


@dataclass(frozen=True, eq=False)
class Advantages(FeatureKernel):
    """Advantages by a smoothed state, over each window, and to the end, in units of `scale`."""

    kind = "advantages"
    traces: _Traces
    maps: Singles
    smoother: Singles
    fitted_share: float = 0.0
    """The part of a row's own outcome that its baseline took up, by being fitted to it."""
    windows: tuple[tuple[int, float], ...] = WINDOWS

    def on(self, shard: Shard) -> Self:
        return replace(self, traces=self.traces.on(shard))

    @staticmethod
    def of(study: Study) -> "Task[Advantages]":
        yield from early(study.sample(), tally.rewards(study), compact_alphabet(study))
        sample, rewards = (yield from study.sample()), (yield from tally.rewards(study))
        staying = np.append(study.mass[1:], 0) * study.inflation / study.mass
        worth = engine.sum_backward(rewards.mean[:, None], study.discount * staying, np.eye(1))
        onward = study.discount * np.append(worth[1:, 0], 0)
        of_ending = onward * np.sqrt(staying * np.abs(1 - staying))
        scale = float(np.hypot(rewards.deviation, of_ending).max()) or 1.0
        ending = onward / scale, staying
        seen, fitted = yield from _scores(study, sample, ending, rewards.mean, scale)
        traces = _Traces(seen, rewards.mean, scale)
        rows = SampleRows(sample)
        inputs, means = _centred(rows, traces, study.steps)
        maps, smoother = _state_maps(study, rows, inputs, onward / scale, staying)
        maps[:, 0] -= np.einsum("hi,hio->ho", means, maps)
        gain = -staying * onward / scale, onward / scale, np.ones(study.steps)
        maps[:, [0, _STAYS, _REWARD], _GAIN] = np.column_stack(gain)
        found = Advantages(traces, maps.astype(np.float32), smoother.astype(np.float32, "C"))

        # An outcome's noise grows with the steps that are left, and so may its baseline.
        known, left = np.r_[_SEEN, _STATE, _MEANS], 1 - np.arange(study.steps) / study.steps
        outcomes, levels = _centred(rows, found, study.steps)
        steady = inputs.take(np.asarray(known), axis=1)
        before = np.hstack([steady, steady * left.astype(np.float32)[rows.step, None]])
        slopes = _ridge(rows.moments(before), rows.moments(before, outcomes), 1e-4)
        plain, rising = np.split(slopes, 2)
        slopes = plain + left[:, None, None] * rising
        maps[:, known, _BASELINES] = slopes
        maps[:, 0, _BASELINES] = levels - np.einsum("hi,hio->ho", means[:, known], slopes)
        share = min((fitted + len(known)) / study.rows, 0.5)
        return replace(found, maps=maps.astype(np.float32), fitted_share=share)


def _centred(rows: SampleRows, maker: FeatureKernel, steps: int) -> tuple[Singles, Floats]:
    """Its numbers less their mean at each step, and those means for so many steps."""
    numbers = rows.made(maker)
    means = rows.means(numbers)
    return rows.centred(numbers, means), np.pad(means, ((0, steps - len(means)), (0, 0)), "edge")


def _scores(
    study: Study, sample: Sample, ending: tuple[Floats, Floats], centre: Floats, scale: float
) -> Task[tuple[FeatureKernel, int]]:
    """Gives each observation's mean reward now and soon after, and how many means were fitted."""
    if study.is_wide:
        reduction = (yield from fitted_state(study)).reduction
        return reduction.directions, reduction.fitted
    alphabet, (step, episode) = (yield from compact_alphabet(study)), sample.places()
    table = alphabet.observation[alphabet.table]
    fold = (sample.shard.unit_hash % np.uint64(len(table))).astype(np.int64)
    seen = table[fold[episode], sample.cell]
    sums = Returns(centre, scale, [0.0, 0.7, 0.0, 0.0]).of_sample(sample)
    stays = np.logical_or(*sample.shard.leaving(sample.steps))
    ends = ending[0][step] * (stays - ending[1][step])
    parts = [sums[:, 0], sums[:, 1] - sums[:, 0], ends]
    counts = np.bincount(seen, minlength=alphabet.observations) + PRIOR_ROWS
    scores = [np.bincount(seen, part, len(counts)) / counts for part in parts]
    return _Scores(table, np.column_stack([*scores, 0 * counts]).astype(np.float32)), len(counts)


def _ridge(gram: Floats, right: Floats, strength: float) -> Floats:
    size = gram.diagonal()
    return np.linalg.solve(gram + np.diag(strength * size + 1e-12 * size.max() + 1e-300), right)


def _state_maps(
    study: Study, rows: SampleRows, inputs: Singles, onward: Floats, staying: Floats
) -> tuple[Floats, Floats]:
    """A Kalman filter whose state is the fading means, z′ = F·z + K·s. The mean over all earlier
    steps stands for lasting traits, which actions do not move, so it is only regressed on."""
    gram, strength, width = rows.moments(inputs), max(1 / len(inputs), 1e-5), len(_STATE)
    fading = np.repeat(DECAYS, len(_SIGNALS))
    intake = np.vstack([(1 - decay) * np.eye(len(_SIGNALS)) for decay in DECAYS])

    def regress(given: Indices, wanted: Indices) -> Floats:
        return _ridge(gram[np.ix_(given, given)], gram[np.ix_(given, wanted)], strength)

    def left_over(given: Indices, wanted: Indices) -> Floats:
        return gram[np.ix_(wanted, wanted)] - gram[np.ix_(wanted, given)] @ regress(given, wanted)

    def step_gain(slopes: Floats) -> Floats:
        return slopes[:, -2] + onward[:, None] * slopes[:, -1]

    past, told = np.r_[_STATE, _MEANS], np.r_[_SIGNALS, _STAYS]
    slopes = regress(past, told)[:width]
    expected = slopes[:, :-1]
    move = np.diag(fading) + intake @ expected.T
    move *= min(1, SLOWEST_STATE / np.abs(np.linalg.eigvals(move)).max())
    value = STRETCH * engine.sum_backward(step_gain(slopes), study.discount * staying, move)
    ahead = study.discount * staying[:, None] * np.vstack([value[1:], np.zeros(width)])

    maps = np.zeros((study.steps, len(gram), _OUTPUTS))
    maps[:, _SIGNALS, _SURPRISES], maps[:, _STATE, _SURPRISES] = np.eye(len(_SIGNALS)), -expected
    maps[:, _STATE, _KNOWN] = value
    present = np.r_[_STATE, _SEEN]
    slopes = regress(np.r_[present, _MEANS], told)[: len(present)]
    maps[:, present, _VALUE] = step_gain(slopes) + ahead @ intake @ slopes[:, :-1].T
    maps[:, _STATE, _VALUE] += ahead * fading

    # The surprises to come, weighed so that they measure the state's value without bias.
    evidence = _ridge(left_over(past, _SIGNALS), expected.T, 1e-6).T
    lasting = np.diag(np.outer(DECAYS, DECAYS).ravel())
    ones, signals = np.ones((study.steps, len(lasting))), len(_SIGNALS)
    spans = engine.sum_backward(ones, staying / study.inflation, lasting)
    spans = spans.reshape(-1, len(DECAYS), len(DECAYS)).repeat(signals, 1).repeat(signals, 2)
    information, variety = spans * (evidence @ expected.T), left_over(_MEANS, _STATE)
    seen, direction = variety @ information, value @ variety
    damping = SMOOTHER_RIDGE * np.trace(seen, axis1=1, axis2=2)[:, None, None] + 1e-12
    weights = np.linalg.solve(seen + damping * np.eye(width), direction[..., None])[..., 0]
    reach = np.einsum("hi,hij,hj->h", direction, information, weights)
    weights *= ratio_or(np.einsum("hi,hi->h", direction, value), reach, 0.0)[:, None]
    by_decay = (weights[..., None] * evidence).reshape(study.steps, len(DECAYS), len(_SIGNALS), -1)
    return maps, by_decay.sum(2)
