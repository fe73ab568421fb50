"""What is to be learned: the first metric is the aim, and the others' margins are guard-rails."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import TypeVar

import numpy as np

from fdvf_fast.arrays import Floats
from fdvf_fast.logs.dataset import Dataset
from fdvf_fast.logs.metrics import denominator_key

Candidate = TypeVar("Candidate")

SPENT_MARGIN = 0.6
"""Learning aims to use this share of a margin, which leaves the rest for its own error."""
RAIL_NOISE = 2.0
"""Held-out episodes must show that a guard-rail holds by this many standard errors."""
EVIDENT = 1.5
"""They must show a gain of this many standard errors."""
CAUTION = 0.5
"""This many standard errors count against each candidate's gain, which favours the nearer ones."""
_PRICES = 0.1 * 1.5 ** np.arange(14)


@dataclass(frozen=True)
class Goal:
    """Its arrays have an entry for the aim, then for each guard-rail; more is better in all."""

    columns: list[int]
    """It needs these of the log's summed columns."""
    signs: Floats
    margins: Floats
    above: list[int]
    below: list[int | None]
    """These give each metric's numerator and denominator, as places among `columns`."""

    @staticmethod
    def of(dataset: Dataset) -> "Goal":
        metrics = [
            pair
            for place, pair in enumerate(dataset.metrics.items())
            if not place or pair[1].margin is not None
        ]
        keys = [name for name, _ in metrics] + [
            denominator_key(name) for name, metric in metrics if metric.per is not None
        ]
        return Goal(
            [dataset.reward_names.index(key) for key in keys],
            np.array([1.0 if metric.greater_is_better else -1.0 for _, metric in metrics]),
            np.array([np.inf, *(metric.margin for _, metric in metrics[1:])], float),
            list(range(len(metrics))),
            [
                None if metric.per is None else keys.index(denominator_key(name))
                for name, metric in metrics
            ],
        )

    def worth(self, sums: Floats) -> Floats:
        """Gives the metrics from the values of the columns, which run along the first axis."""
        pairs = zip(self.signs, self.above, self.below, strict=True)
        return np.array(
            [
                sign * sums[top] / (1 if bottom is None else sums[bottom])
                for sign, top, bottom in pairs
            ]
        )

    def slopes(self, sums: Floats, slopes: Floats) -> Floats:
        """Gives the metrics' slopes from the values of the columns and their slopes."""
        return np.array(
            [
                sign
                * (
                    slopes[top]
                    if bottom is None
                    else (slopes[top] - sums[top] / sums[bottom] * slopes[bottom]) / sums[bottom]
                )
                for sign, top, bottom in zip(self.signs, self.above, self.below, strict=True)
            ]
        )

    def priced_steps(
        self, step: Callable[[Floats], tuple[Candidate, Floats]], sizes: Floats
    ) -> list[tuple[Candidate, Floats]]:
        """Calls `step` with rising prices on the guard-rails, until it keeps to them all.

        It takes a weight for each metric, and gives a candidate with its expected gains. `sizes`
        are those of the metrics' slopes.
        """
        raised, steps = np.zeros(len(sizes), np.int64), []
        for _ in _PRICES:
            prices = np.append(1.0, np.append(0, _PRICES)[raised[1:]])
            steps.append(step(prices * sizes[0] / np.maximum(sizes, 1e-300)))
            if not (broken := steps[-1][1] < -SPENT_MARGIN * self.margins).any():
                break
            raised += broken
        return steps

    def affordable(self, gains: Floats) -> float:
        """Gives the share of a move with these gains that the guard-rails allow."""
        return 1 / max(1.0, float(np.nan_to_num(-gains / (SPENT_MARGIN * self.margins)).max()))

    def choose(self, gains: Floats) -> int | None:
        """Picks by held-out gains [folds, metrics, candidates], if any is worth a move."""
        if len(gains) < 2:
            return None
        mean, noise = gains.mean(0), gains.std(0, ddof=1) / np.sqrt(len(gains))
        safe = np.all(mean - RAIL_NOISE * noise > -self.margins[:, None], axis=0)
        if not (safe & (mean[0] > EVIDENT * noise[0]) & (mean[0] > 0)).any():
            return None
        return int(np.argmax(np.where(safe, mean[0] - CAUTION * noise[0], -np.inf)))
