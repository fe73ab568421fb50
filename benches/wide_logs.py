"""Accuracy on logs of many columns: `python benches/wide_logs.py [--groups ...] [--episodes N]`.

The gain is the RMSE of `wpdis` over that of the default. A run is missed if it is marked reliable
and its interval, widened by the error of the Monte Carlo truth, misses that truth.
"""

import argparse
from functools import cache
from typing import Any

import numpy as np
import polars as pl

import fdvf_fast as ff
from running import gathered, shared_module, show
from wide_worlds import HELD_OUT, PANELS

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
