"""The first pass: sums by step and cell, which need no features."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from typing import NamedTuple

import numpy as np

from fdvf_fast._native import engine
from fdvf_fast.arrays import Floats, Indices, ratio_or
from fdvf_fast.engine.study import Study, View
from fdvf_fast.engine.tasks import Task, early, together
from fdvf_fast.logs.dataset import LOGGING_POLICY, Probabilities, Target

MOST_MOVES = 1 << 22
"""With more entries in a table of moves by step, cell and next observation, `fqe` streams."""
# Less than this share of a mean, or of 1, is only rounding.
ROUNDING = 1e-12
ANY_TABLE = Target("any table", np.ones((1, 1)))


@dataclass(frozen=True)
class Rewards:
    """For each step, the weight of its rows, and their rewards' mean, deviations and range."""

    mass: Floats
    mean: Floats
    squares: Floats
    least: Floats
    most: Floats

    def __add__(self, other: "Rewards") -> "Rewards":
        mass = self.mass + other.mass
        share, gap = ratio_or(other.mass, mass, 0.0), other.mean - self.mean
        squares = self.squares + other.squares + gap**2 * self.mass * share
        least, most = np.minimum(self.least, other.least), np.maximum(self.most, other.most)
        return Rewards(mass, self.mean + gap * share, squares, least, most)

    @property
    def deviation(self) -> Floats:
        deviation = np.sqrt(ratio_or(self.squares, self.mass, 0.0))
        return np.where(deviation > ROUNDING * np.abs(self.mean), deviation, 0.0)

    def pooled(self) -> "Rewards":
        """Gives each step the moments of the rows of all steps."""
        mean = np.average(self.mean, weights=self.mass)
        squares = self.deviation**2 + (self.mean - mean) ** 2
        ones = np.ones(len(self.mass))
        moments = mean, np.average(squares, weights=self.mass), self.least.min(), self.most.max()
        return Rewards(ones, *(moment * ones for moment in moments))

    @property
    def event_size(self) -> float:
        """How far a reward lies from the nearer end of their range, weighted by that distance.

        For a rare event this is the event's size, and for other rewards it is small.
        """
        room = self.mass @ np.minimum(self.mean - self.least, self.most - self.mean)
        return float(self.mass @ self.deviation**2 / room) if room > 0 else 0.0

    @property
    def centre(self) -> Floats:
        """Gives the mean reward, or NaN where the reward does not vary."""
        return np.where(self.deviation > 0, self.mean, np.nan)


def rewards(study: Study) -> Task[Rewards]:
    return study.shared("rewards", partial(study.sum, _rewards))


def _rewards(view: View) -> Rewards:
    return Rewards(*engine.reward_moments(view).T.copy())


class Tally(NamedTuple):
    """For a ratio ρ, Σwρ·[1, ρ, r, cut off] by step and cell, and Σwρ by next observation too."""

    sums: Floats
    moves: Floats


def has_moves(study: Study) -> bool:
    return study.steps * study.vocabulary.cells * study.vocabulary.n_observations <= MOST_MOVES


def tally(study: Study, target: Target) -> Task[Tally]:
    """ρ is μ, or for tables one over the propensity, so that they all share one tally."""
    ratio_of = target if target.table is None else None

    def count() -> Task[Tally]:
        observation = study.vocabulary.cell_observation
        following = (study.vocabulary.n_observations if study.steps > 1 else 1) * has_moves(study)
        return Tally(*(yield from study.sum_blocks(summed, ratio_of, observation, following)))

    return study.shared(("tally", ratio_of), count)


def summed(
    views: Sequence[View], target: Target | None, observation: Indices, following: int
) -> tuple[Floats, Floats]:
    shape = views[0].scope.steps, len(observation)
    sums, moves = np.zeros((*shape, 4)), np.zeros((*shape, following))
    for view in views:
        engine.tally(view, target and target.on(view.shard), observation, sums, moves)
    return sums, moves


def counts(study: Study) -> Task[Floats]:
    """Gives the weight of each cell's rows, as [steps, cells]."""
    return np.ascontiguousarray((yield from tally(study, LOGGING_POLICY)).sums[..., 0])


class RatioSums(NamedTuple):
    """A target with its Σwμ and Σwμ², each [steps, cells], as the kernels take it."""

    target: Probabilities
    by_action: bool
    """Whether its chances of all actions are used. If not, a cell stands for its observation."""
    mass: Floats
    squares: Floats
    observation: Indices

    def merged(self) -> "RatioSums":
        """Counts all cells as one."""
        mass, squares = (part.sum(1, keepdims=True) for part in (self.mass, self.squares))
        return RatioSums(self.target, False, mass, squares, np.zeros(1, np.uint32))


def aim_from(sums: Floats, target: Target, observation: Indices) -> RatioSums:
    factor = 1.0 if target.table is None else target.table[: len(sums)]
    mass, squares = sums[..., 0] * factor, sums[..., 1] * factor**2
    return RatioSums(target.on(None), target.table is not None, mass, squares, observation)


def aims(study: Study, targets: Sequence[Target]) -> Task[list[RatioSums]]:
    def aim(target: Target) -> Task[RatioSums]:
        sums = (yield from tally(study, target)).sums
        return aim_from(sums, target, study.vocabulary.cell_observation)

    return together(study.shared(("aim", target), partial(aim, target)) for target in targets)


def ratio_square(study: Study, aim: RatioSums) -> float:
    """Gives Ê[μ²], the factor by which each step inflates a weight's second moment."""
    return float(aim.squares.sum() / study.mass.sum())


def tilt_square(study: Study, aim: RatioSums) -> float:
    """Gives Ê[(μ − 1)²], which is 0 for the logging policy."""
    tilt = float((aim.squares.sum() - 2 * aim.mass.sum()) / study.mass.sum()) + 1
    return tilt if tilt > ROUNDING else 0.0


def logging_table(study: Study) -> Task[Floats | None]:
    """Gives the propensities as [1, cells], if each cell has a single one."""
    yield from early(counts(study), tally(study, ANY_TABLE))
    rows = (yield from counts(study)).sum(0)
    inverse, squares = (yield from tally(study, ANY_TABLE)).sums.sum(0).T[:2]
    single = np.all(rows * squares <= inverse**2 * (1 + 1e-9))
    return ratio_or(rows, inverse, 0.0)[None] if single else None


def is_even(study: Study) -> Task[bool]:
    """Whether all rows of a cell have one weight and one propensity."""
    unweighted = np.array_equal(study.step_counts.squares, study.step_counts.alive)
    return unweighted and (yield from logging_table(study)) is not None
