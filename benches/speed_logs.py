"""The logs that speed is measured on."""

from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import polars as pl

import fdvf_fast as ff
from fdvf_fast.arrays import Floats
from fdvf_fast.model.examples import random_model, random_policy
from running import shared_module
from speed_peers import COLUMNS, STEPS

TARGETS = 20
ROWS_A_FILE = 10_000_000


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


WORLDS = {
    "plain": plain,
    "slow level": slow_level,
    "70 observations": lambda: plain(observations=70),
    "160 observations": lambda: plain(observations=160),
    "40 actions": lambda: plain(actions=40),
}


@dataclass(frozen=True)
class Log:
    world: str = "plain"
    """One of `WORLDS`, or "messy", which has 30 columns."""
    episodes: int = 1_000_000
    steps: int = STEPS
    form: str = ""
    """"arrays" adds NumPy files, "dates" gives each step a partition, "stray" adds an episode of
    100,000 steps, "heavy tail" cuts the rows anew, and "wider" has ten times the columns."""

    def write(self, folder: Path) -> None:
        (folder / "log").mkdir(parents=True)
        if self.world == "messy":
            return self._write_messy(folder / "log")
        world, most = WORLDS[self.world](), ROWS_A_FILE // self.steps
        arrays = {"behavior": world.behavior, "target": world.targets[0], "targets": world.targets}
        for first in range(0, self.episodes, most):
            rows = world.log(min(most, self.episodes - first), self.steps, seed=first)
            rows = rows.with_columns(pl.col("episode").cast(pl.Int64) + first)
            rows = _heavy_tailed(rows) if self.form == "heavy tail" else rows
            for step in range(self.steps if self.form == "dates" else 0):
                day = folder / f"log/date=2025-01-{step + 1:02}"
                day.mkdir(exist_ok=True)
                rows.gather_every(self.steps, step).write_parquet(day / f"{first:010}.parquet")
            if self.form != "dates":
                rows.write_parquet(folder / f"log/{first:010}.parquet")
        if self.form == "stray":
            # Its rewards are small enough to leave the answer as it is.
            rows.head(100_000).with_columns(
                pl.col("episode") * 0 + self.episodes,
                pl.int_range(pl.len(), dtype=rows["step"].dtype).alias("step"),
                pl.col("reward") / 100_000,
            ).write_parquet(folder / "log/stray.parquet")
        if self.form == "arrays":
            rows = pl.read_parquet(folder / "log")
            arrays |= {name: rows[name].to_numpy() for name in COLUMNS}
        for name, array in arrays.items():
            np.save(folder / f"{name}.npy", array)

    def _write_messy(self, folder: Path) -> None:
        world, random = shared_module("rich").WORLDS["messy"], np.random.default_rng(0)
        for first in range(0, self.episodes, 50_000):
            rows = world.sample(min(50_000, self.episodes - first), first)
            noise = range(30, 300 if self.form == "wider" else 0)
            rows.with_columns(
                pl.col("episode") + first,
                *(pl.Series(f"x{j}", random.normal(size=rows.height)) for j in noise),
            ).write_parquet(folder / f"{first:010}.parquet")


def _heavy_tailed(rows: pl.DataFrame) -> pl.DataFrame:
    """The same rows, as episodes with Pareto lengths. The first has a tenth of them."""
    lengths = np.ceil(4 * np.random.default_rng(0).pareto(1.1, rows.height)).astype(int)
    lengths[0] = rows.height
    starts = np.append(0, lengths.clip(1, rows.height // 10).cumsum())
    episode = starts.searchsorted(np.arange(rows.height), "right") - 1
    return rows.with_columns(episode=episode, step=np.arange(rows.height) - starts[episode])
