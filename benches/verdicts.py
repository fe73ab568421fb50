"""Verdicts on the gain, against its true value: `python benches/verdicts.py [--groups ...]`.

Each figure is a share of the runs. One is answered unless it has no verdict; right or wrong if it
is called better or worse, with or against the gain's sign; and missed if it is answered and its
interval misses the gain. It is far if it misses by over 0.4 of the interval's width.
"""

import argparse
from collections.abc import Callable
from functools import cache, partial
from typing import Any

import numpy as np
import polars as pl
from scipy.special import expit

import fdvf_fast as ff
from running import gathered, shared_module, show
from verdict_regimes import DEVELOPMENT, HELD_OUT, Draw
from wide_logs import World

GROUPS = ["given", "development", "held-out", "runs", "random"]
RANDOM_WORLDS_PER_SEED = 20
_CHANCES = r"^target_\d+$"


def _by_columns(rows: pl.DataFrame, gain: float, observation: Any) -> Draw:
    chances = dict(enumerate(map(pl.col, rows.select(_CHANCES).columns)))
    return Draw(rows, ff.Policy(probabilities=chances), gain, {"observation": observation})


def _random(seed: int) -> Draw:
    world = shared_module("random_worlds").World(seed)
    if "columns" in world.traits:
        return _by_columns(world.sample(), world.gain()[0], world.observation)
    return Draw(world.sample(), world.target, world.gain()[0])


def _given(world: Any, seed: int) -> Draw:
    rows, target, value = world(seed)
    return Draw(rows, target, value - world.value(None))


def _remembering(keep: float, pay: Callable[[Any], Any], logged: float, aimed: float) -> World:
    """Gives a world that pays by a hidden sum of actions, or by their run if `keep` is 1."""

    def move(random: np.random.Generator, state: Any, action: Any) -> tuple[Any, Any, bool]:
        mood, memory = state.T
        reward = 0.4 * mood + pay(memory) + 0.1 * action + random.normal(0, 0.6, len(mood))
        memory = action * (memory + 1) if keep == 1 else keep * memory + (1 - keep) * action
        return (
            np.column_stack([0.85 * mood + random.normal(0, 0.5, len(mood)), memory]),
            reward,
            True,
        )

    return World(
        lambda random, count: random.normal(size=(count, 2)) * [1, 0],
        lambda random, state: 0.6 * state[:, :1] + random.normal(size=(len(state), 4)),
        lambda seen: (
            np.outer(logged + 0.3 * seen[:, 0], [0, 1]),
            np.outer(aimed + 0.4 * seen[:, 1], [0, 1]),
        ),
        move,
    )


RUNS = {
    "run of 3": _remembering(1, lambda run: 0.8 * (run >= 3), -0.8, 1.5),
    "run of 5": _remembering(1, lambda run: -1.0 * (run >= 5), 0, 2.2),
    "run of 8": _remembering(1, lambda run: 1.5 * (run >= 8), 0.2, 2.8),
    "harm grows": _remembering(0.9, lambda dose: -0.9 * dose**2, -0.2, 1.6),
    "harm sets in": _remembering(0.8, lambda dose: -expit(12 * (dose - 0.7)), -0.2, 1.8),
}


@cache
def _gain(name: str) -> float:
    return RUNS[name].value(1, 40_000)[0] - RUNS[name].value(0, 40_000)[0]


def _runs(name: str, seed: int) -> Draw:
    return _by_columns(RUNS[name].sample(5000, seed), _gain(name), pl.col(r"^x\d$"))


def regimes(group: str) -> dict[str, Callable[[int], Draw]]:
    if group == "given":
        worlds = shared_module("regimes").WORLDS
        return {name: partial(_given, world) for name, world in worlds.items() if not world.counts}
    runs = {name: partial(_runs, name) for name in RUNS}
    return {
        "development": DEVELOPMENT,
        "held-out": HELD_OUT,
        "runs": runs,
        "random": {"": _random},
    }[group]


def jobs(groups: list[str], first: int, seeds: int, only: str = "") -> list[tuple[str, str, int]]:
    return [
        (group, name, first + seed)
        for group in groups
        for name in regimes(group)
        for seed in range(seeds * (RANDOM_WORLDS_PER_SEED if group == "random" else 1))
        if only in name
    ]


def judged(group: str, name: str, seed: int, method: str = "auto") -> tuple[dict[str, Any], float]:
    """Gives the row of `verdicts()`, and the true gain."""
    draw = regimes(group)[name](seed)
    result = ff.compare(ff.Logs(draw.rows, **draw.columns), {"new": draw.target}, [method])
    return result.verdicts().row(0, named=True), draw.gain


def run(method: str, job: tuple[str, str, int]) -> list[dict[str, Any]]:
    found, gain = judged(*job, method)
    lower, upper, answered = found["lower"], found["upper"], found["verdict"] != "no verdict"
    called, effect = found["verdict"] in ("better", "worse"), abs(gain) > 1e-9
    right, outside = called and effect and lower * gain > 0, max(lower - gain, gain - upper)
    scores = {
        "answered": answered,
        "right": right if effect else None,
        "wrong": called and not right,
        "missed": answered and outside > 0,
        "far": answered and outside > 0.4 * (upper - lower),
    }
    figures = {"error": found["difference"] - gain, "width": upper - lower}
    return [{"group": job[0], "regime": job[1]} | scores | figures]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--groups", nargs="+", choices=GROUPS, default=GROUPS)
    parser.add_argument("--only", default="", help="regimes whose names hold this")
    parser.add_argument("--method", default="auto")
    parser.add_argument("--seeds", type=int, default=30, help="each is 20 random worlds")
    parser.add_argument("--first-seed", type=int, default=10_000)
    options = parser.parse_args()
    asked = jobs(options.groups, options.first_seed, options.seeds, options.only)
    runs = gathered(partial(run, options.method), asked)
    shares = pl.col("answered", "right", "wrong", "missed", "far").mean()
    by_regime = runs.group_by("group", "regime", maintain_order=True).agg(
        shares, rmse=pl.col("error").pow(2).mean().sqrt(), width=pl.median("width")
    )
    by_group = by_regime.group_by("group", maintain_order=True)
    show(by_regime, by_group.agg(shares, most_missed=pl.max("missed")))


if __name__ == "__main__":
    main()
