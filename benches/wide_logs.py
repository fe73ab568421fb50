"""Accuracy on logs of many columns: `python benches/wide_logs.py [--groups ...] [--episodes N]`.

The gain is the RMSE of `wpdis` over that of the default. A run is missed if it is marked reliable
and its interval, widened by the error of the Monte Carlo truth, misses that truth.
No setting was chosen on the worlds of this file.
"""

import argparse
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import cache, cached_property
from typing import Any

import numpy as np
import polars as pl
from scipy.special import expit, softmax

import fdvf_fast as ff
from fdvf_fast.arrays import Floats
from running import gathered, shared_module, show

Random = np.random.Generator


@dataclass
class World:
    start: Callable[[Random, int], Floats]
    see: Callable[[Random, Floats], Floats]
    prefer: Callable[[Floats], tuple[Floats, Floats]]
    """The logits of the logging policy and of the target."""
    move: Callable[[Random, Floats, Any], tuple[Floats, Floats, Any]]
    """The next state, the reward, and whether the episode goes on."""
    steps: int = 24
    labels: int = 0
    """How many columns, the last, are labels."""

    def _walk(self, episodes: int, random: Random, policy: int) -> Iterator[dict[str, Any]]:
        episode, state = np.arange(episodes), self.start(random, episodes)
        for step in range(self.steps):
            seen = self.see(random, state)
            logits = self.prefer(np.nan_to_num(seen))
            chances = [
                (1 - even) * softmax(logit, axis=1) + even / logit.shape[1]
                for logit, even in zip(logits, (0.3, 0.05), strict=True)
            ]
            action = (np.log(chances[policy]) + random.gumbel(size=chances[0].shape)).argmax(1)
            state, reward, goes_on = self.move(random, state, action)
            kinds = "x" * (seen.shape[1] - self.labels) + "c" * self.labels
            yield {
                "episode": episode,
                "step": np.full(len(episode), step),
                **{f"{kind}{j}": seen[:, j] for j, kind in enumerate(kinds)},
                "action": action,
                "reward": reward,
                "propensity": chances[0][np.arange(len(action)), action],
                **{f"target_{j}": chance for j, chance in enumerate(chances[1].T)},
            }
            goes_on = np.broadcast_to(goes_on, len(episode))
            episode, state = episode[goes_on], state[goes_on]

    def sample(self, episodes: int, seed: int) -> pl.DataFrame:
        rows = pl.concat(map(pl.DataFrame, self._walk(episodes, np.random.default_rng(seed), 0)))
        labels = pl.col(r"^c\d+$").cast(pl.Int64).cast(pl.String)
        return rows.fill_nan(None).with_columns(labels).sort("episode", "step")

    def value(self, policy: int, episodes: int = 100_000) -> tuple[float, float]:
        """Of the logging policy, 0, or the target, 1, with its standard error."""
        returns = np.zeros(episodes)
        for rows in self._walk(episodes, np.random.default_rng([1, 1]), policy):
            returns[rows["episode"]] += rows["reward"]
        return float(returns.mean()), float(returns.std() / np.sqrt(episodes))

    @cached_property
    def target_value(self) -> tuple[float, float]:
        return self.value(1)


def _sensors(states: int, columns: int, size: float, seed: int) -> Floats:
    return size * np.random.default_rng(seed).normal(size=(states, columns))


def _noisy(random: Random, means: Floats, noise: float = 1.0) -> Floats:
    return means + noise * random.normal(size=means.shape)


def machine() -> World:
    """Wear grows with the load, behind 12 sensors with gaps. Actions: run, push, service."""
    sensors = _sensors(1, 12, 0.5, 1)

    def see(random: Random, wear: Floats) -> Floats:
        seen = _noisy(random, np.sqrt(wear) @ sensors * 1.5)
        return np.where(random.random(seen.shape) < 0.1, np.nan, seen)

    def prefer(seen: Floats) -> tuple[Floats, Floats]:
        worn = seen @ sensors[0] / (1.5 * sensors[0] @ sensors[0])
        return np.outer(seen[:, 0], [0, 0.2, -0.1]), np.outer(worn - 0.9, [0, -2.5, 2.5])

    def move(random: Random, wear: Floats, action: Any) -> tuple[Floats, Floats, bool]:
        output = np.array([1, 1.5, 0.4])[action] * np.exp(-wear[:, 0] / 2)
        added = np.array([0.15, 0.4, 0])[action] * random.exponential(size=len(action))
        return (
            (wear[:, 0] * np.where(action == 2, 0.5, 1) + added)[:, None],
            _noisy(random, output, 0.5),
            True,
        )

    return World(lambda random, count: random.exponential(size=(count, 1)), see, prefer, move)


def patient(steps: int = 24, columns: int = 8) -> World:
    """Severity and side effects behind lab values with heavy tails. The very ill drop out."""
    labs = _sensors(2, columns, 0.55, 2)

    def prefer(seen: Floats) -> tuple[Floats, Floats]:
        severity, dose = (seen @ np.linalg.pinv(labs))[:, 0], np.array([-1, 0, 1])
        return np.outer(0.15 * severity - 0.2, dose), np.outer(0.6 + 1.1 * severity, dose)

    def move(random: Random, state: Floats, action: Any) -> tuple[Floats, Floats, Any]:
        well = expit(1 - state[:, 0] - 0.5 * state[:, 1] ** 2)
        drift = state * [0.9, 0.7] + np.outer(action, [-0.17, 0.15]) + [0.17, 0]
        stays = random.random(len(action)) > expit(state[:, 0] - 4.5)
        return _noisy(random, drift, 0.3), 1.0 * (random.random(len(action)) < well), stays

    return World(
        lambda random, count: random.normal(size=(count, 2)) * [1, 0.3],
        lambda random, state: state @ labs + random.standard_t(4, (len(state), columns)),
        prefer,
        move,
        steps,
    )


def tastes() -> World:
    """Five tastes that now and then change, behind nine columns of six labels. Three offers."""
    leaning, liking = _sensors(5, 54, 0.7, 3).reshape(5, 9, 6), _sensors(5, 3, 1.0, 4)

    def see(random: Random, taste: Any) -> Floats:
        return (leaning[taste] + random.gumbel(size=(len(taste), 9, 6))).argmax(2).astype(float)

    def prefer(seen: Floats) -> tuple[Floats, Floats]:
        votes = leaning[:, np.arange(4), seen[:, :4].astype(int)].sum(2).T
        return np.outer(seen[:, 8] < 2, [0.4, 0, 0]), 2.2 * softmax(votes, axis=1) @ liking

    def move(random: Random, taste: Any, action: Any) -> tuple[Floats, Floats, bool]:
        bought = random.random(len(taste)) < expit(liking[taste, action])
        changes = random.random(len(taste)) < np.where(bought, 0.2, 0.05)
        return np.where(changes, (taste + action + 1) % 5, taste), 1.0 * bought, True

    return World(lambda random, count: random.integers(5, size=count), see, prefer, move, labels=9)


def pupil(steps: int = 24, columns: int = 40, actions: int = 4) -> World:
    """Three skills behind a bent embedding. Each lesson trains them in its own mix."""
    embedding, lessons = _sensors(3, columns, 0.3, 5), np.abs(_sensors(actions, 3, 0.12, 6))

    def prefer(seen: Floats) -> tuple[Floats, Floats]:
        skill = seen @ np.linalg.pinv(embedding)
        return 0.15 * seen[:, :actions], 9 * (1 - skill) @ lessons.T

    def move(random: Random, skill: Floats, action: Any) -> tuple[Floats, Floats, bool]:
        learned = _noisy(random, 0.9 * skill + lessons[action] * (1.5 - np.tanh(skill)), 0.2)
        return learned, _noisy(random, np.tanh(skill).sum(1), 0.8), True

    return World(
        lambda random, count: 0.7 * random.normal(size=(count, 3)),
        lambda random, skill: _noisy(random, np.tanh(skill @ embedding), 0.8),
        prefer,
        move,
        steps,
    )


HELD_OUT = {world.__name__: world() for world in (machine, patient, tastes, pupil)}
PANELS = {
    "1,542 × 21, 8 columns": (patient(21, 8), 1542),
    "6,000 × 5, 50 columns, 7 actions": (pupil(5, 50, 7), 6000),
    "9 × 21, 8 columns": (patient(21, 8), 9),
}


BREAKING = ("streak", "cartpole")


def worlds(group: str) -> dict[str, Any]:
    if group == "held-out":
        return HELD_OUT
    given = shared_module("rich").WORLDS
    return {
        name: world for name, world in given.items() if (name in BREAKING) == (group == "breaking")
    }


def described(rows: pl.DataFrame | pl.LazyFrame) -> tuple[ff.Logs, ff.Policy]:
    chances = [name for name in rows.collect_schema() if name.startswith("target_")]
    policy = ff.Policy(probabilities={action: pl.col(name) for action, name in enumerate(chances)})
    return ff.Logs(rows, observation=pl.col(r"^[xc]\d+$")), policy


def run(job: tuple[str, str, int, int]) -> list[dict[str, Any]]:
    group, name, episodes, seed = job
    world = worlds(group)[name]
    auto, weighted = ff.compare(*_named(world.sample(episodes, seed)), ["auto", "wpdis"])
    truth, slack = world.target_value if group == "held-out" else shared_module("rich").TRUTHS[name]
    error, half = auto.value - truth, (auto.interval[1] - auto.interval[0]) / 2
    return [
        {
            "group": group,
            "world": name,
            "error": error,
            "wpdis": weighted.value - truth,
            "half_width": half,
            "reliable": auto.reliable,
            "missed": auto.reliable and abs(error) > np.hypot(half, 2 * slack),
            "leader": auto.diagnostics.details["leading_rung"],
        }
    ]


@cache
def _gain(panel: str) -> float:
    world = PANELS[panel][0]
    return world.target_value[0] - world.value(0)[0]


def verdict(job: tuple[str, int]) -> list[dict[str, Any]]:
    (world, episodes), gain = PANELS[job[0]], _gain(job[0])
    found = ff.compare(*_named(world.sample(episodes, job[1]))).verdicts().row(0, named=True)
    right, wrong = ("better", "worse")[:: 1 if gain > 0 else -1]
    answered = found["verdict"] != "no verdict"
    return [
        {
            "panel": job[0],
            "gain": gain,
            "answered": answered,
            "right": found["verdict"] == right,
            "wrong": found["verdict"] == wrong,
            "missed": answered and not found["lower"] <= gain <= found["upper"],
        }
    ]


def _named(rows: pl.DataFrame) -> tuple[ff.Logs, dict[str, ff.Policy]]:
    logs, policy = described(rows)
    return logs, {"new": policy}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    groups = ["usual", "breaking", "held-out", "panels"]
    parser.add_argument("--groups", nargs="+", choices=groups, default=[*groups])
    parser.add_argument("--only", default="", help="worlds whose names hold this")
    parser.add_argument("--episodes", type=int, default=5000)
    parser.add_argument("--seeds", type=int, default=30)
    parser.add_argument("--first-seed", type=int, default=0)
    options = parser.parse_args()
    seeds = range(options.first_seed, options.first_seed + options.seeds)
    if "panels" in options.groups:
        options.groups.remove("panels")
        runs = gathered(verdict, [(name, seed) for name in PANELS for seed in seeds])
        show(runs.group_by("panel", maintain_order=True).mean())
    if not options.groups:
        return
    runs = gathered(
        run,
        [
            (group, name, options.episodes, seed)
            for group in options.groups
            for name in worlds(group)
            if options.only in name
            for seed in seeds
        ],
    )
    by_world = (
        runs.group_by("group", "world", maintain_order=True)
        .agg(
            pl.col("reliable", "missed").mean(),
            pl.median("half_width"),
            pl.col("wpdis").pow(2).mean().sqrt(),
            rmse=pl.col("error").pow(2).mean().sqrt(),
            bias=pl.mean("error"),
            leader=pl.col("leader").mode().sort().first(),
        )
        .with_columns(gain=pl.col("wpdis") / pl.col("rmse"))
    )
    by_group = by_world.group_by("group", maintain_order=True).agg(
        pl.col("reliable", "missed").mean(), pl.col("gain").log().mean().exp()
    )
    show(by_world, by_group)


if __name__ == "__main__":
    main()
