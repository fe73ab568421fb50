"""Accuracy against exact values: `python benches/accuracy.py [--groups ...] [--seeds 20]`.

Prints, for each case and method, the RMSE, the intervals' coverage and width, the share of runs
marked unreliable and the time; then each method's totals, and `auto` against the baselines.
"""

import argparse
import json
import sys
import time
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cache, partial
from pathlib import Path
from typing import Any

import numpy as np
import polars as pl

import fdvf_fast as ff
from fdvf_fast.arrays import Floats
from fdvf_fast.model.examples import random_model, uniform_policy
from fdvf_fast.model.pomdp import tables_of
from fdvf_fast.model.tables import Tables, at
from running import SHARED, gathered, show

sys.path.append(str(Path(__file__).resolve().parents[1] / "examples"))
import icu_sepsis

HORIZON = 30

Setting = tuple[ff.POMDP, Floats, Floats]
"""A model, the behavior policy and the target."""


@dataclass(frozen=True)
class Case:
    name: str
    setting: Callable[[], Setting]
    episodes: int = 50_000
    horizon: int = HORIZON

    def logs(self, seed: int) -> pl.DataFrame:
        model, behavior, _ = self.setting()
        return model.simulate(behavior, self.episodes, self.horizon, seed=seed)

    @property
    def target(self) -> Floats:
        return self.setting()[2]

    @property
    def value(self) -> float:
        return self.setting()[0].value(self.target, self.horizon)


def mean_reward(tables: Tables, step: int) -> Floats:
    """Gives the mean [S, O, A] of a model's whole reward."""
    mean = np.repeat(tables.state_reward(step)[:, None, :], tables.observations, axis=1)
    terms = tables.rewards.observation, tables.rewards.emission
    return sum((at(term, step) for term in terms if term), mean)


def improved_policy(model: ff.POMDP, exploration: float) -> Floats:
    """One step of policy improvement on the uniform policy, mixed with uniform actions."""
    tables = tables_of(model)
    live, visits = ~tables.terminal, [tables.initial]
    for step in range(HORIZON - 1):
        visits.append(visits[-1] @ tables.transition(step).mean(0) * live)
    value, gain = np.zeros(tables.states), np.zeros((model.n_observations, model.n_actions))
    for step in reversed(range(HORIZON)):
        q = mean_reward(tables, step) + (tables.transition(step) @ (value * live)).T[:, None]
        gain += np.einsum("s,so,soa->oa", visits[step], tables.emission(step), q)
        value = (tables.emission(step) * q.mean(2)).sum(1)
    greedy = np.eye(model.n_actions)[gain.argmax(1)]
    return (1 - exploration) * greedy + exploration / model.n_actions


def _with_policies(model: ff.POMDP, skewed: bool, exploration: float) -> Setting:
    behavior = uniform_policy(model)
    if skewed:
        favourite = np.random.default_rng(0).integers(model.n_actions, size=model.n_observations)
        behavior = 0.7 * behavior + 0.3 * np.eye(model.n_actions)[favourite]
    return model, behavior, improved_policy(model, exploration)


@cache
def _reference(index: int) -> Setting:
    case = json.loads((SHARED / "cases/accuracy.json").read_text())[index]
    return (
        ff.read_pomdp(SHARED / case["model"]),
        np.array(case["behavior"]),
        np.array(case["target"]),
    )


@cache
def _public(path: str, skewed: bool, exploration: float) -> Setting:
    return _with_policies(ff.read_pomdp(SHARED / "data/pomdp" / path), skewed, exploration)


@cache
def _generated(shape: tuple[int, ...], skewed: bool, exploration: float, **knobs: float) -> Setting:
    return _with_policies(random_model(*shape, **knobs), skewed, exploration)


@cache
def _sepsis(sofa: bool) -> Setting:
    sepsis = icu_sepsis.load(SHARED / "data/icu-sepsis", sofa=sofa)
    return sepsis.model, sepsis.expert, sepsis.half_and_half


def _suffix(skewed: bool, exploration: float) -> str:
    return ", skewed" * skewed + ", deterministic" * (exploration == 0)


def public(path: str, skewed: bool = False, exploration: float = 0.4) -> Case:
    name = path.removeprefix("pomdp-org/").rsplit(".", 1)[0] + _suffix(skewed, exploration)
    return Case(name, partial(_public, path, skewed, exploration))


def generated(
    name: str, *shape: int, skewed: bool = False, exploration: float = 0.4, **knobs: float
) -> Case:
    """`shape` is the states, observations, actions and seed of `random_model`."""
    setting = partial(_generated, shape, skewed, exploration, **knobs)
    return Case(name + _suffix(skewed, exploration), setting)


def reference() -> list[Case]:
    cases = json.loads((SHARED / "cases/accuracy.json").read_text())
    names = [Path(case["model"]).stem + _suffix(case["logging"] != "uniform", 1) for case in cases]
    return [Case(name, partial(_reference, index)) for index, name in enumerate(names)]


def development() -> list[Case]:
    return [
        public("pomdp-org/hallway2.POMDP"),
        public("gym-pomdps/loadunload.pomdp", skewed=True),
        public("lambda-discrepancy/tmaze5.POMDP"),
        public("lambda-discrepancy/fully_observable_tmaze5.POMDP", skewed=True),
        public("pomdp-org/cheng.D4-1.POMDP", exploration=0),
        public("pomdp-org/concert.POMDP", skewed=True),
        public("pomdp-org/ejs1.POMDP"),
        public("pomdp-org/tiger-grid.POMDP"),
        public("pomdp-org/line4-2goals.POMDP"),
        public("zmdp/term3.pomdp", skewed=True),
        generated("plain", 4, 16, 4, 1, reward_noise=0.5),
        generated("seen", 6, 6, 3, 2, observation_noise=0, skewed=True, reward_noise=0.3),
        generated(
            "sticky",
            5,
            3,
            2,
            3,
            stickiness=0.9,
            observation_noise=0.6,
            hidden_reward=0.5,
            reward_noise=1,
        ),
        generated("aliased", 12, 4, 3, 4, skewed=True, hidden_reward=0.7, reward_noise=0.3),
        generated("ending", 4, 8, 3, 5, terminal_probability=0.08, reward_noise=0.2),
        generated("noisy", 3, 5, 2, 6, observation_noise=0.8, exploration=0),
    ]


def held_out() -> list[Case]:
    """No setting of `auto` was chosen by looking at these."""
    return [
        public("pomdp-org/stand-tiger.95.POMDP"),
        public("pomdp-org/cheng.D5-1.POMDP", skewed=True),
        public("pomdp-org/ejs2.POMDP"),
        public("pomdp-org/1d.pomdp", skewed=True, exploration=0),
        public("lambda-discrepancy/tiger-alt-start.POMDP", skewed=True),
        public("lambda-discrepancy/4x3.POMDP"),
        public("lambda-discrepancy/shuttle.POMDP", skewed=True),
        public("zmdp/test05.pomdp"),
        generated("wide", 8, 24, 5, 11, skewed=True, hidden_reward=1, reward_noise=0.5),
        generated("slow", 6, 4, 3, 12, stickiness=0.85, observation_noise=0.5),
        generated("quick", 5, 10, 2, 13, stickiness=0.2, exploration=0, reward_noise=1),
        generated(
            "short", 7, 7, 4, 14, terminal_probability=0.15, hidden_reward=0.5, reward_noise=0.2
        ),
    ]


def sepsis() -> list[Case]:
    return [
        Case(name, partial(_sepsis, sofa), horizon=icu_sepsis.HORIZON)
        for name, sofa in (("ICU-Sepsis", False), ("ICU-Sepsis by SOFA", True))
    ]


def sizes() -> list[Case]:
    by_name = {case.name: case for case in reference() + development()}
    shapes = [(2_000, 30), (10_000, 10), (10_000, 100), (37, 210), (400, 2)]
    chosen = [(name, *shape) for name in ("plain", "paint.95", "cheese.95") for shape in shapes]
    return [
        replace(
            by_name[name],
            name=f"{name}, {episodes:,} × {horizon}",
            episodes=episodes,
            horizon=horizon,
        )
        for name, episodes, horizon in [*chosen, ("plain", 1_000_000, 20)]
    ]


GROUPS = {
    "reference": reference,
    "development": development,
    "held-out": held_out,
    "sepsis": sepsis,
    "sizes": sizes,
}


BASELINES = ["wpdis", "wdr", "fqe"]


def run(job: tuple[str, Case, int, list[str]]) -> list[dict[str, Any]]:
    group, case, seed, methods = job
    logs, truth, rows = case.logs(seed), case.value, []
    for method in methods:
        start = time.process_time()
        try:
            estimate = ff.evaluate(logs, case.target, method)
        except ff.InputError:
            # An explicit method may be too large for a case; it then has no row.
            continue
        lower, upper = estimate.interval
        rows.append(
            {
                "group": group,
                "case": case.name,
                "method": method,
                "seed": seed,
                "error": estimate.value - truth,
                "half_width": (upper - lower) / 2,
                "covers": lower <= truth <= upper,
                "reliable": estimate.reliable,
                "seconds": time.process_time() - start,
                "warnings": " ".join(notice.code for notice in estimate.warnings),
                "rung": estimate.diagnostics.details.get("leading_rung", ""),
            }
        )
    return rows


def by_case(runs: pl.DataFrame) -> pl.DataFrame:
    return runs.group_by("group", "case", "method", maintain_order=True).agg(
        runs=pl.len(),
        rmse=pl.col("error").pow(2).mean().sqrt(),
        coverage=pl.col("covers").mean(),
        half_width=pl.col("half_width").median(),
        unreliable=(~pl.col("reliable")).mean(),
        reliable_and_wrong=(pl.col("reliable") & ~pl.col("covers")).mean(),
        seconds=pl.col("seconds").median(),
    )


def by_method(runs: pl.DataFrame) -> pl.DataFrame:
    """Over the cases of the standard size."""
    return (
        runs.filter(pl.col("group") != "sizes")
        .group_by("method", maintain_order=True)
        .agg(
            runs=pl.len(),
            coverage=pl.col("covers").mean(),
            reliable=pl.col("reliable").mean(),
            coverage_if_reliable=pl.col("covers").filter("reliable").mean(),
            seconds=pl.col("seconds").median(),
        )
    )


def auto_by_case(cases: pl.DataFrame) -> pl.DataFrame:
    best = (
        cases.filter(pl.col("method").is_in(BASELINES))
        .group_by("case")
        .agg(best=pl.col("method").sort_by("rmse").first(), best_rmse=pl.col("rmse").min())
    )
    return (
        cases.filter(method="auto")
        .join(best, on="case", maintain_order="left")
        .with_columns(
            gain=pl.col("best_rmse") / pl.col("rmse"),
            width_over_rmse=pl.col("half_width") / pl.col("rmse"),
        )
        .drop("method", "half_width", "best_rmse")
    )


def auto_by_group(runs: pl.DataFrame, auto: pl.DataFrame) -> pl.DataFrame:
    return (
        runs.filter(method="auto")
        .join(
            auto.select("case", "rmse", "gain", "reliable_and_wrong"),
            on="case",
            maintain_order="left",
        )
        .group_by("group", maintain_order=True)
        .agg(
            cases=pl.col("case").n_unique(),
            mean_gain=pl.col("gain").log().mean().exp(),
            least_gain=pl.col("gain").min(),
            reliable=pl.col("reliable").mean(),
            coverage_if_reliable=pl.col("covers").filter("reliable").mean(),
            most_reliable_and_wrong=pl.col("reliable_and_wrong").max(),
            width_over_rmse=(pl.col("half_width") / pl.col("rmse")).filter("reliable").median(),
        )
    )


def report(runs: pl.DataFrame) -> None:
    cases = by_case(runs)
    tables = [cases, by_method(runs)]
    if {"auto", *BASELINES} <= set(runs["method"]):
        auto = auto_by_case(cases)
        tables += [auto, auto_by_group(runs, auto)]
    show(*tables)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--groups", nargs="+", choices=GROUPS, default=list(GROUPS))
    parser.add_argument(
        "--only", nargs="+", default=[""], help="cases whose names hold any of these"
    )
    parser.add_argument("--methods", nargs="+", default=["auto", "fdvf", *BASELINES])
    parser.add_argument("--seeds", type=int, default=20)
    parser.add_argument("--first-seed", type=int, default=0)
    parser.add_argument("--save", type=Path, help="an NDJSON file for a row of each run")
    options = parser.parse_args()
    cases = [
        (group, case)
        for group in options.groups
        for case in GROUPS[group]()
        if any(part in case.name for part in options.only)
    ]
    seeds = range(options.first_seed, options.first_seed + options.seeds)
    jobs = [(group, case, seed, options.methods) for seed in seeds for group, case in cases]
    runs = gathered(run, jobs)
    if options.save:
        runs.write_ndjson(options.save)
    report(runs)


if __name__ == "__main__":
    main()
