"""Accuracy on logs of many columns: `python benches/wide_logs.py [--groups ...] [--episodes N]`.

The gain is the RMSE of `wpdis` over that of the default. A run is missed if it is marked reliable
and its interval, widened by the error of the Monte Carlo truth, misses that truth.
"""

import argparse
from typing import Any

import numpy as np
import polars as pl

import fdvf_fast as ff
from running import gathered, shared_module, show

BREAKING = ("streak", "cartpole")


def worlds(group: str) -> dict[str, Any]:
    if group == "held-out":
        from wide_worlds import HELD_OUT

        return HELD_OUT
    given = shared_module("rich").WORLDS
    return {
        name: world for name, world in given.items() if (name in BREAKING) == (group == "breaking")
    }


def described(rows: pl.DataFrame) -> tuple[ff.Logs, ff.Policy]:
    chances = rows.select(pl.col("^target_.*$")).columns
    policy = ff.Policy(probabilities={action: pl.col(name) for action, name in enumerate(chances)})
    return ff.Logs(rows, observation=pl.col(r"^[xc]\d+$")), policy


def run(job: tuple[str, str, int, int]) -> list[dict[str, Any]]:
    group, name, episodes, seed = job
    world = worlds(group)[name]
    auto, weighted = ff.compare(*_named(world.sample(episodes, seed)), ["auto", "wpdis"])
    error, half = auto.value - world.truth, (auto.interval[1] - auto.interval[0]) / 2
    slack = shared_module("rich").TRUTHS[name][1] if group != "held-out" else world.slack
    return [
        {
            "group": group,
            "world": name,
            "error": error,
            "wpdis": weighted.value - world.truth,
            "half_width": half,
            "reliable": auto.reliable,
            "missed": auto.reliable and abs(error) > np.hypot(half, 2 * slack),
            "leader": auto.diagnostics.details["leading_rung"],
        }
    ]


def _named(rows: pl.DataFrame) -> tuple[ff.Logs, dict[str, ff.Policy]]:
    logs, policy = described(rows)
    return logs, {"new": policy}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    groups = ["usual", "breaking", "held-out"]
    parser.add_argument("--groups", nargs="+", choices=groups, default=groups)
    parser.add_argument("--episodes", type=int, default=5000)
    parser.add_argument("--seeds", type=int, default=30)
    parser.add_argument("--first-seed", type=int, default=0)
    options = parser.parse_args()
    seeds = range(options.first_seed, options.first_seed + options.seeds)
    runs = gathered(
        run,
        [
            (group, name, options.episodes, seed)
            for group in options.groups
            for name in worlds(group)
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
