"""Cumulative importance weights, summed per step on a log scale so that nothing overflows."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from fdvf_fast._native import moments
from fdvf_fast.arrays import Codes, Flags, Floats, Integers
from fdvf_fast.logs.dataset import Target
from fdvf_fast.methods.lanes import probability_of
from fdvf_fast.store.shard import Shard
from fdvf_fast.store.store import Scratch
from fdvf_fast.study import Scope, Study


class _Episodes(NamedTuple):
    starts: Integers
    cell: Codes
    reward: Floats
    propensity: Floats | None
    """None if `target` is already divided by it."""
    censored: Flags | None
    target: Floats
    discount: float
    inflation: Floats


@dataclass(frozen=True)
class Weighting:
    """A target's weights, and the term that they weigh: the reward, or a model's residual."""

    scope: Scope
    target: Target
    inflation: Floats
    model: tuple[Floats, Floats] | None

    @staticmethod
    def of(study: Study, target: Target, model: tuple[Floats, Floats] | None) -> "Weighting":
        return Weighting(study.scope, target, study.inflation, model)

    def accumulate(
        self, shard: Shard, scratch: Scratch, key: str, log_factor: Floats, centre: Floats
    ) -> Floats:
        """Leaves each episode's Σₕ exp(log_factor)·W·(term − centre) and last log-weight in the
        scratch, and returns the kernel's sums per step."""
        scope, target = self.scope, self.target.table
        propensity = None
        if target is None:
            target, propensity = probability_of(shard, self.target), shard.propensity()
        elif shard.cell_propensity is None:
            propensity = shard.propensity()
        else:
            target = target / shard.cell_propensity
        episodes = _Episodes(
            scope.starts(shard),
            shard.cell,
            scope.reward(shard, scratch),
            propensity,
            shard.censored,
            target,
            scope.discount,
            self.inflation,
        )
        influence = scratch.create(key + "influence", (shard.episodes, 1))[:, 0]
        log_weights = scratch.create(key + "log_weights", shard.episodes)
        sums = np.zeros((scope.steps, 6))
        request = log_factor, centre, influence
        moments.importance_sums(episodes, self.model, request, log_weights, sums)
        return sums


@dataclass(frozen=True)
class WeightSums:
    """Per step, over all episodes. One that has ended keeps its last weight, with terms of 0."""

    log_mass: Floats
    log_squares: Floats
    mean_term: Floats
    """The weighted mean of the term; 0 where no weight is left."""

    @staticmethod
    def of(
        study: Study, weighting: Weighting, key: str, log_factor: Floats, centre: Floats
    ) -> "WeightSums":
        log_mass, log_squares = np.full((2, study.steps), -np.inf)
        mean_term = np.zeros(study.steps)
        with np.errstate(divide="ignore", invalid="ignore"):
            for sums in study.store.map(_accumulate, weighting, key, log_factor, centre):
                scale, mass, squares, total, ended, ended_squares = sums.T
                part = _with_ended(np.log(mass) + scale, np.log(ended) + scale)
                merged = np.logaddexp(log_mass, part)
                own = np.sign(total) * np.exp(np.log(np.abs(total)) + scale - merged)
                mean_term = np.where(
                    merged > -np.inf, mean_term * np.exp(log_mass - merged) + own, 0
                )
                log_mass = merged
                part = _with_ended(np.log(squares) + 2 * scale, np.log(ended_squares) + 2 * scale)
                log_squares = np.logaddexp(log_squares, part)
        return WeightSums(log_mass, log_squares, mean_term)

    @property
    def effective_sample_size(self) -> Floats:
        some = self.log_mass > -np.inf
        return np.exp(2 * self.log_mass - np.where(some, self.log_squares, 0.0))


def _with_ended(alive: Floats, ending: Floats) -> Floats:
    ended_before = np.append(-np.inf, np.logaddexp.accumulate(ending)[:-1])
    return np.logaddexp(alive, ended_before)


def _accumulate(
    shard: Shard,
    scratch: Scratch,
    weighting: Weighting,
    key: str,
    log_factor: Floats,
    centre: Floats,
) -> Floats:
    return weighting.accumulate(shard, scratch, key, log_factor, centre)
