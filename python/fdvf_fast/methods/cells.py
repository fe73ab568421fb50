"""The table q(o,a) of one step: the μ-weighted mean of y = r + γV′ in each cell."""

from dataclasses import dataclass

import numpy as np

from fdvf_fast.arrays import Floats
from fdvf_fast.logs.dataset import Vocabulary


def sum_by_observation(vocabulary: Vocabulary, by_cell: Floats) -> Floats:
    """For each cell, the sum of `by_cell` [cells, lanes] over the cells of its observation."""
    observation = vocabulary.cell_observation
    return np.column_stack([np.bincount(observation, lane)[observation] for lane in by_cell.T])


def ratio_or(numerator: Floats, denominator: Floats, otherwise: Floats | float) -> Floats:
    positive = denominator > 0
    return np.where(positive, numerator / np.where(positive, denominator, 1.0), otherwise)


@dataclass(frozen=True)
class CellTable:
    """Σμy and Σμ per cell and lane, and the target's probability of each cell's action.

    Without probabilities, a cell stands for its whole observation.
    """

    vocabulary: Vocabulary
    total: Floats
    mass: Floats
    probability: Floats | None
    ratio_sums: Floats
    """[2, lanes]: the step's Σμ and Σμ²."""
    mean: Floats
    """[lanes]: the step's μ-weighted mean."""

    @staticmethod
    def of(
        vocabulary: Vocabulary,
        sums: Floats,
        squares: Floats,
        probability: Floats | None,
        unmatched: Floats | float,
    ) -> "CellTable":
        total, mass = sums[:, 0], sums[:, 1]
        step_mass = mass.sum(0)
        mean = ratio_or(total.sum(0), step_mass, unmatched)
        if probability is None:
            total, mass = (sum_by_observation(vocabulary, part) for part in (total, mass))
        return CellTable(vocabulary, total, mass, probability, np.array([step_mass, squares]), mean)

    @property
    def step_mass(self) -> Floats:
        return self.ratio_sums[0]

    def control_variate(self) -> Floats:
        """The kernels' table for Y = μ(y − q) + Σₐ π(a|o) q(o,a), with q left out in both terms.

        q leans toward the step's mean by one row's weight, so that it exists in every cell.
        """
        if self.probability is None:
            return self.controls(np.zeros_like(self.mass), np.ones_like(self.mass))
        own = self.probability * ((self.total + self.mean) / (self.mass + 1) - self.mean)
        others = sum_by_observation(self.vocabulary, own) - own
        return self.controls(others + (1 - self.probability) * self.mean, self.probability)

    def controls(self, offset: Floats, share: Floats) -> Floats:
        """The kernels' table for Y = μ(y − q) + offset + share·q."""
        return np.stack([self.total + self.mean, self.mass + 1, offset, share], axis=1)
