"""Verdicts on the gain, against its exact value: `python benches/verdicts.py [--groups ...]`.

Each figure is a share of the runs. One is answered unless it has no verdict; right or wrong if it
is called better or worse, with or against the gain's sign; and missed if it is answered and its
interval misses the gain. The first-order estimator of the reference cases runs on the same logs.
"""

import argparse
from collections.abc import Callable
from functools import cache, partial
from typing import Any

import numpy as np
import polars as pl
from scipy.special import stdtrit

import fdvf_fast as ff
from running import SHARED, gathered, shared_module, show
from verdict_regimes import DEVELOPMENT, HELD_OUT, Draw


@cache
def regimes(group: str) -> dict[str, Callable[[int], Draw]]:
    if group != "given":
        return {"development": DEVELOPMENT, "held-out": HELD_OUT}[group]

    def draw(world: Any, logged: float, seed: int) -> Draw:
        rows, target, value = world(seed)
        return Draw(rows.drop("propensity") if world.counts else rows, target, value - logged)

    worlds = shared_module("regimes").WORLDS
    return {name: partial(draw, world, world.value(None)) for name, world in worlds.items()}


def first_order(draw: Draw) -> tuple[float, float]:
    prototype = shared_module("prototype_gain")
    terms = pl.Series("term", prototype.first_order(prototype.Log(draw.rows, draw.target)))
    episodes = draw.rows.filter(step=0).with_columns(
        terms, unit=draw.columns.get("cluster", "episode"), w=draw.columns.get("sample_weight", 1.0)
    )
    sums, weights = (
        episodes.group_by("unit")
        .agg((pl.col("term") * pl.col("w")).sum(), pl.sum("w"))
        .to_numpy()
        .T[1:]
    )
    value, units = sums.sum() / weights.sum(), len(sums)
    half = (
        stdtrit(units - 1, 0.975)
        * np.std(sums - value * weights, ddof=1)
        * np.sqrt(units)
        / weights.sum()
    )
    return value - half, value + half


def run(job: tuple[str, str, int, str]) -> list[dict[str, Any]]:
    group, name, seed, method = job
    draw = regimes(group)[name](seed)
    counted = "propensity" not in draw.rows
    logs, behavior = ff.Logs(draw.rows, **draw.columns), ff.Counts() if counted else None
    found = (
        ff.compare(logs, {"new": draw.target}, [method], behavior=behavior)
        .verdicts()
        .row(0, named=True)
    )
    answers = {method: (found["lower"], found["upper"], found["verdict"] != "no verdict")}
    if SHARED.is_dir() and not counted:
        answers["first order"] = *first_order(draw), True
    rows = []
    for estimator, (lower, upper, answered) in answers.items():
        called, effect = answered and (lower > 0 or upper < 0), abs(draw.gain) > 1e-9
        right = called and effect and lower * draw.gain > 0
        scores = {
            "answered": answered,
            "right": right if effect else None,
            "wrong": called and not right,
            "missed": answered and not lower <= draw.gain <= upper,
        }
        figures = {"error": (lower + upper) / 2 - draw.gain, "half_width": (upper - lower) / 2}
        kind = "confounded" if counted else group
        rows.append({"group": kind, "regime": name, "estimator": estimator} | scores | figures)
    return rows


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    groups = ["given", "development", "held-out"]
    parser.add_argument("--groups", nargs="+", choices=groups, default=groups)
    parser.add_argument("--only", default="", help="regimes whose names hold this")
    parser.add_argument("--method", default="auto")
    parser.add_argument("--seeds", type=int, default=60)
    parser.add_argument("--first-seed", type=int, default=0)
    options = parser.parse_args()
    seeds = range(options.first_seed, options.first_seed + options.seeds)
    names = [
        (group, name) for group in options.groups for name in regimes(group) if options.only in name
    ]
    runs = gathered(run, ((*name, seed, options.method) for name in names for seed in seeds))
    shares = pl.col("answered", "right", "wrong", "missed").mean()
    by_regime = runs.group_by("group", "regime", "estimator", maintain_order=True).agg(
        shares, rmse=pl.col("error").pow(2).mean().sqrt(), half_width=pl.median("half_width")
    )
    by_group = by_regime.group_by("group", "estimator", maintain_order=True).agg(
        shares, most_missed=pl.max("missed")
    )
    show(by_regime.filter(estimator=options.method).drop("estimator"), by_group)


if __name__ == "__main__":
    main()
