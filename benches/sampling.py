"""What fitting on a sample costs, against a fit on the whole log: `python benches/sampling.py`.

`gap` is the difference between the two gains, in the whole fit's standard errors. `error` is the
ratio of their standard errors.
"""

import argparse
from itertools import count, islice
from typing import Any
from unittest.mock import patch

import polars as pl

import fdvf_fast as ff
from fdvf_fast.engine import sample_fit
from running import gathered, shared_module, show

MOST_STEPS = 20


def run(job: tuple[int, int]) -> list[dict[str, Any]]:
    seed, episodes = job
    world = shared_module("random_worlds").World(seed)
    rows, keywords, target = shared_module("large_logs").drawn(seed)(
        episodes * len(world.sample(episodes=2000)) // 2000
    )

    def gain() -> tuple[float, float]:
        verdicts = ff.compare(ff.Logs(rows, **keywords), {"new": target}).verdicts()
        return verdicts.select("difference", "stderr").row(0)

    sampled = gain()
    with patch.object(sample_fit, "LARGEST_SHARE", 0):
        whole = gain()
    found = {"gap": (sampled[0] - whole[0]) / whole[1], "error": sampled[1] / whole[1]}
    return [{"seed": seed, "traits": ", ".join(sorted(world.traits)), "rows": len(rows)} | found]


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--first-seed", type=int, default=20_000)
    parser.add_argument("--worlds", type=int, default=12)
    parser.add_argument("--episodes", type=int, default=1_000_000)
    flags, drawn = parser.parse_args(), shared_module("random_worlds").World
    seeds = (seed for seed in count(flags.first_seed) if 1 < drawn(seed).steps <= MOST_STEPS)
    runs = gathered(run, [(seed, flags.episodes) for seed in islice(seeds, flags.worlds)])
    show(runs, runs.select((pl.col("gap") ** 2).mean().sqrt(), pl.col("error").log().mean().exp()))
