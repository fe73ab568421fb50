"""How often each stated confidence holds: `python benches/guarantees.py [CHECK ...]`.

Every figure is a mean over the runs, against exact values.
"""

import argparse
from collections.abc import Callable, Iterator
from dataclasses import replace
from typing import Any

import numpy as np
import polars as pl

import fdvf_fast as ff
from accuracy import GROUPS
from running import gathered, show
from verdict_regimes import Regime, inert, mood, with_kinds

Readings = Iterator[tuple[str, float]]


def covered(regime: Regime, seed: int) -> Readings:
    draw = regime(seed)
    result = ff.compare(ff.Logs(draw.rows, **draw.columns), {"new": draw.target}, ["auto", "wpdis"])
    for frame, name, truth in (
        (result.to_polars(), "value", regime.value(draw.target)),
        (result.differences(), "gain", draw.gain),
    ):
        for row in frame.rows(named=True):
            yield f"{row['method']}: the {name} is covered", row["lower"] <= truth <= row["upper"]


def clusters(seed: int) -> Readings:
    """40 users of 25 episodes."""
    return covered(
        replace(with_kinds(mood(1000, 6), [-1, 0, 1], [-0.3, 0.1, 0.5]), visits=25), seed
    )


def oversampling(seed: int) -> Readings:
    return covered(replace(with_kinds(mood(1500, 6), [-0.5, 1], [0, 0.4]), oversampled=4), seed)


def _policies(count: int, spread: float) -> dict[str, np.ndarray]:
    chances = 0.5 + np.random.default_rng(0).uniform(-spread, spread, (count, 5))
    return {
        f"p{index}": np.column_stack([1 - chance, chance]) for index, chance in enumerate(chances)
    }


def useless(seed: int) -> Readings:
    """12 policies, where actions do nothing."""
    for episodes, steps in (1000, 15), (60, 60):
        rows = with_kinds(inert(mood(episodes, steps)), [-1, 0, 1])(seed).rows
        result = ff.compare(rows, _policies(12, 0.45))
        for joint in True, False:
            called = result.verdicts(joint=joint)["verdict"].is_in(["better", "worse"])
            yield (
                f"{episodes} × {steps}, joint={joint}: any is called better or worse",
                called.any(),
            )


def best(seed: int) -> Readings:
    regime, policies = mood(1000, 15), _policies(12, 0.45)
    ranks = ff.compare(regime(seed).rows, policies).rank()
    winner = max(policies, key=lambda name: regime.value(policies[name]))
    yield (
        "the best is among those that could be",
        ranks.filter(policy=winner)["could_be_best"].item(),
    )
    yield "how many could be", ranks["could_be_best"].sum()


def power(seed: int) -> Readings:
    """A pilot of 400 episodes plans a log for 80% power."""
    regimes = {
        "a lasting gain": mood(400, 20),
        "a cost now, and a lasting gain": mood(400, 10, cost=0.12),
        "a gain at once": replace(inert(mood(400, 10)), pay=mood(1, 1, cost=-0.08).pay),
        "one step": replace(mood(400, 1), pay=mood(1, 1, cost=-0.3).pay),
    }
    for name, regime in regimes.items():
        pilot, target = regime(seed), {"new": regime.target}
        planned = ff.compare(pilot.rows, target).sample_size(pilot.gain)["episodes"].item()
        found = ff.compare(replace(regime, episodes=planned)(seed + 10**6).rows, target).verdicts()
        yield f"{name}: it is detected", found["verdict"].item() == "better"
        yield f"{name}: it is covered", found["lower"].item() <= pilot.gain <= found["upper"].item()


def trial(seed: int) -> Readings:
    """37 people, of 150 to 250 decisions, a fifth of them without a choice."""
    random, regime = np.random.default_rng(seed), mood(37, 250)
    # A further observation, which says nothing of the state, stands for having no choice.
    regime = replace(
        regime,
        emission=np.column_stack([0.8 * regime.emission, np.full(4, 0.2)]),
        logger=np.array([[[0.4, 0.6]] * 5 + [[1.0, 0.0]]]),
        target=np.vstack([regime.target, [1, 0]]),
    )
    lengths = np.arange(150, 251, 5)
    gain = np.mean(
        [
            (cut := replace(regime, steps=int(n))).value(cut.target) - cut.value(cut.logger)
            for n in lengths
        ]
    )
    rows = regime(seed).rows.filter(
        pl.col("step") < pl.lit(pl.Series(random.choice(lengths, 37))).gather("episode")
    )
    found = (
        ff.compare(ff.Logs(rows, available=pl.col("observation") < 5), {"new": regime.target})
        .verdicts()
        .row(0, named=True)
    )
    yield "it is answered", found["verdict"] != "no verdict"
    yield "the gain is covered", found["lower"] <= gain <= found["upper"]
    yield "it is right", found["verdict"] == ("better" if gain > 0 else "worse")


def small_logs(seed: int) -> Readings:
    """Public models at 37 episodes of 210 steps."""
    cases = {case.name: case for group in ("reference", "development") for case in GROUPS[group]()}
    for name in "gym-pomdps/loadunload, skewed", "cheese.95", "paint.95", "mini-hall2.intact":
        case = replace(cases[name], episodes=37, horizon=210)
        estimate = ff.evaluate(case.logs(seed), case.target)
        yield (
            f"{name}: reliable and missed",
            estimate.reliable and not estimate.interval[0] <= case.value <= estimate.interval[1],
        )


def counts(seed: int) -> Readings:
    """ICU-Sepsis without its propensities, at 20,000 episodes."""
    case = replace(GROUPS["sepsis"]()[0], episodes=20_000)
    model, behavior, _ = case.setting()
    found = (
        ff.compare(case.logs(seed), {"new": case.target}, behavior=ff.Counts())
        .verdicts()
        .row(0, named=True)
    )
    yield "it is called better, as it is", found["verdict"] == "better"
    yield (
        "the gain is covered",
        found["lower"] <= case.value - model.value(behavior, case.horizon) <= found["upper"],
    )


CHECKS: dict[str, tuple[Callable[[int], Readings], int]] = {
    check.__name__: (check, runs)
    for check, runs in [
        (clusters, 500),
        (oversampling, 500),
        (useless, 300),
        (best, 200),
        (power, 200),
        (trial, 100),
        (small_logs, 40),
        (counts, 20),
    ]
}


def run(job: tuple[str, int]) -> list[dict[str, Any]]:
    return [
        {"check": job[0], "figure": name, "mean": float(value)}
        for name, value in CHECKS[job[0]][0](job[1])
    ]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("checks", nargs="*", metavar="CHECK", help=", ".join(CHECKS))
    parser.add_argument("--share", type=float, default=1.0, help="of the usual number of runs")
    options = parser.parse_args()
    jobs = [
        (name, seed)
        for name in options.checks or CHECKS
        for seed in range(round(options.share * CHECKS[name][1]))
    ]
    show(
        gathered(run, jobs)
        .group_by("check", "figure", maintain_order=True)
        .agg(pl.mean("mean"), runs=pl.len())
    )


if __name__ == "__main__":
    main()
