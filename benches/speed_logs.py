"""The logs that speed is measured on."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
import polars as pl

import fdvf_fast as ff
from fdvf_fast.arrays import Floats
from fdvf_fast.model.examples import random_model, random_policy

TARGETS = 20


@dataclass(frozen=True)
class World:
    model: ff.POMDP
    finish: Callable[[pl.DataFrame, int], pl.DataFrame] | None = None
    """Makes a log of so many steps from one that has a step more."""

    @property
    def behavior(self) -> Floats:
        return random_policy(self.model, TARGETS, exploration=0.8)

    @property
    def targets(self) -> Floats:
        return np.array([random_policy(self.model, seed) for seed in range(TARGETS)])

    def log(self, episodes: int, steps: int, seed: int = 0) -> pl.DataFrame:
        rows = self.model.simulate(self.behavior, episodes, steps + bool(self.finish), seed=seed)
        return self.finish(rows, steps) if self.finish else rows


def plain(observations: int = 16, actions: int = 4) -> World:
    return World(random_model(4, observations, actions, reward_noise=0.5))


def slow_level() -> World:
    """A hidden level of 8 values that drifts slowly behind 15 noisy observations. The reward is set
    by the next observation, which tempts a model to describe that too."""
    level, eye = np.arange(8), np.eye(8)
    up, down = eye[np.minimum(level + 1, 7)], eye[np.maximum(level - 1, 0)]
    chances = (0.02, 0.05), (0.05, 0.04), (0.08, 0.02), (0.03, 0.08)
    moves = [rise * up + fall * down + (1 - rise - fall) * eye for rise, fall in chances]
    seen = np.exp(-(((2 * level[:, None] - np.arange(15)) / 2.5) ** 2) / 2)
    model = ff.POMDP(np.full(8, 1 / 8), moves, seen / seen.sum(1, keepdims=True), np.zeros((15, 4)))

    def finish(rows: pl.DataFrame, steps: int) -> pl.DataFrame:
        reward = pl.col("observation").shift(-1) / 14 - 0.03 * pl.col("action")
        return rows.with_columns(reward=reward).filter(pl.col("step") < steps)

    return World(model, finish)


WORLDS = {"plain": plain, "slow level": slow_level}
