"""What is to be learned: the first metric is the aim, and the others' margins are guard-rails."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from fdvf_fast.arrays import Floats
from fdvf_fast.logs.dataset import Dataset
from fdvf_fast.logs.metrics import denominator_key

RAIL_NOISE = 2.0
"""Held-out episodes must show that a margin holds by this many standard errors."""
EVIDENT = 1.5
"""They must show a gain of this many standard errors."""
CAUTION = 0.5
"""This many standard errors count against each candidate's gain, which favours the nearer ones."""
LIKELY = 0.383
"""At this level an interval spans half a standard error each way, and any bias allowed for."""
RESERVES = np.array([5.0, 3.0, 10.0])
"""Candidates stay so many standard errors inside the guard-rails. A search follows the first."""


@dataclass(frozen=True)
class Goal:
    """Its arrays have an entry for the aim, then for each guard-rail; more is better in all."""

    names: list[str]
    keys: list[str]
    """It needs these of the log's summed columns: the metrics, and then any denominators."""
    signs: Floats
    bounds: Floats
    """These are the least gains that the margins allow."""

    @staticmethod
    def of(dataset: Dataset) -> "Goal":
        aim, *others = dataset.metrics
        names = [aim, *(name for name in others if dataset.metrics[name].margin is not None)]
        metrics = [dataset.metrics[name] for name in names]
        return Goal(
            names,
            names + [key for key in map(denominator_key, names) if key in dataset.reward_names],
            np.array([1.0 if metric.greater_is_better else -1.0 for metric in metrics]),
            np.array([-np.inf if metric.margin is None else -metric.margin for metric in metrics]),
        )

    @property
    def must_move(self) -> bool:
        """Whether a guard-rail asks for an improvement, and so rules out the logging policy."""
        return bool((self.bounds[1:] > 0).any())

    def _below(self, columns: Floats, otherwise: float) -> Floats:
        """Gives each metric's denominator, from an array that has a row for each key."""
        given, absent = dict(zip(self.keys, columns, strict=True)), 0 * columns[0] + otherwise
        return np.array([given.get(denominator_key(name), absent) for name in self.names])

    def worth(self, values: Sequence[float] | Sequence[Floats]) -> Floats:
        """Gives the metrics from the values of the keys, which run along the first axis."""
        sums = np.array(values)
        return (self.signs * (sums[: len(self.names)] / self._below(sums, 1)).T).T

    def slopes(self, values: Sequence[float], slopes: Floats) -> Floats:
        """Gives the metrics' slopes from the keys' values and slopes, by the quotient rule."""
        above = self.signs[:, None] * slopes[: len(self.names)]
        above -= self.worth(values)[:, None] * self._below(slopes, 0)
        return np.nan_to_num(above / self._below(np.array(values), 1)[:, None])

    def floors(self, pilot: Floats) -> Floats:
        """Gives the gains [reserves, guard-rails] to seek, so that held-out episodes confirm them.

        `pilot` has the gains [folds, metrics] of a policy that sought the bounds themselves.
        """
        (mean, noise), bounds = np.nan_to_num(mean_and_noise(pilot[:, 1:])), self.bounds[1:]
        reserves = RESERVES[:, None] * np.hypot(noise, 0.01 * bounds)
        return bounds + np.maximum(bounds - mean, 0) + reserves

    def choose(self, gains: Floats) -> int | None:
        """Picks by held-out gains [folds, metrics, candidates], if any is worth a move."""
        mean, noise = mean_and_noise(gains)
        safe = np.all(mean - RAIL_NOISE * noise > self.bounds[:, None], axis=0)
        if not (safe & (self.must_move | (mean[0] > EVIDENT * noise[0]))).any():
            return None
        return int(np.argmax(np.where(safe, mean[0] - CAUTION * noise[0], -np.inf)))

    def is_met(self, intervals: Sequence[tuple[float, float]]) -> bool:
        """Tells whether the final intervals of the changes, at `LIKELY`, bear a move out."""
        worst, best = np.sort(self.signs[:, None] * intervals).T
        return bool((self.must_move or worst[0] > 0) and not (best < self.bounds).any())


def mean_and_noise(by_fold: Floats) -> Floats:
    """Gives the mean over the folds, and its standard error, which is NaN for a single fold."""
    return np.array([by_fold.mean(0), by_fold.std(0) / np.sqrt(len(by_fold) - 1)])
