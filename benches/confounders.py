"""Logged causes of hard shapes, in one-step logs: `python benches/confounders.py`.

Treating does nothing, so any verdict of better or worse is wrong. `naive` is the gain that the
treated rows alone would show.
"""

import argparse
from collections.abc import Callable
from itertools import product
from typing import Any

import numpy as np
import polars as pl
from scipy.special import expit

import fdvf_fast as ff
from running import gathered, show

Random = np.random.Generator
Drawn = tuple[Any, np.ndarray]
"""These are the observation's columns, and the cause of both the treatment and the reward."""


def stores(random: Random, rows: int) -> Drawn:
    store = random.integers(rows // 20, size=rows)
    return [store], random.normal(size=rows)[store]


def few_large_stores(random: Random, rows: int) -> Drawn:
    store = random.zipf(1.3, rows) % (rows // 10)
    return [store.astype(str), random.normal(size=rows)], random.normal(size=rows)[store]


def days(random: Random, rows: int) -> Drawn:
    day = random.integers(365, size=rows)
    cause = 1.5 * (day % 7 > 4) + 0.3 * random.normal(size=365)[day]
    return [np.datetime64("2024-01-01") + day], cause - 0.4


def crossed_labels(random: Random, rows: int) -> Drawn:
    labels = random.integers(12, size=(2, rows))
    return [*labels.astype(str), random.normal(size=rows)], random.normal(size=(12, 12))[*labels]


def skewed(random: Random, rows: int) -> Drawn:
    scores = random.normal(size=(30, rows))
    return np.exp(2.5 * scores), scores[:3].sum(0) / 1.7


def many_columns(random: Random, rows: int) -> Drawn:
    values = random.normal(size=(150, rows))
    return values, values.sum(0) / 12


def transformed(random: Random, rows: int) -> Drawn:
    """The columns are those of Kang & Schafer (2007)."""
    a, b, c, d = random.normal(size=(4, rows))
    seen = np.exp(a / 2), b / (1 + np.exp(a)) + 10, (a * c / 25 + 0.6) ** 3, (b + d + 20) ** 2
    return seen, (2 * a + b + c + d) / 2.6


def wave(random: Random, rows: int) -> Drawn:
    values = random.normal(size=(3, rows))
    return values, np.sin(5 * values[0])


def parity(random: Random, rows: int) -> Drawn:
    flags = random.integers(2, size=(6, rows))
    return flags, flags[:3].sum(0) % 2 * 2.0 - 1


def ratio(random: Random, rows: int) -> Drawn:
    values = np.exp(0.7 * random.normal(size=(4, rows)))
    return values, 2.0 * (values[0] > 1.3 * values[1]) - 0.8


def places(random: Random, rows: int) -> Drawn:
    place, towns = random.random((2, rows)), random.random((30, 2, 1))
    cause = random.normal(size=30) @ np.exp(-100 * ((place - towns) ** 2).sum(1))
    return place, ((cause - cause.mean()) / cause.std()).clip(-2.5, 2.5)


def gaps(random: Random, rows: int) -> Drawn:
    values = np.where(random.random((5, rows)) < 0.3, np.nan, random.normal(size=(5, rows)))
    return values, np.nan_to_num(values, nan=1).sum(0) / 2 - 0.7


LEVELS = stores, few_large_stores, days, crossed_labels
SHAPES = skewed, many_columns, transformed, wave, parity, ratio, places, gaps


def run(job: tuple[int, Callable[[Random, int], Drawn], int]) -> list[dict[str, Any]]:
    rows, draw, seed = job
    values, cause = draw(random := np.random.default_rng([seed, *draw.__name__.encode()]), rows)
    treated, reward = random.random(rows) < expit(0.8 * cause), cause + random.normal(size=rows)
    columns = {f"x{at}": column for at, column in enumerate(values)}
    frame = pl.DataFrame(columns | {"action": 1 * treated, "reward": reward})
    logs = ff.Logs(frame, observation=list(columns), episode=None, step=None)
    everyone = {"all": ff.Policy(action=pl.lit(1))}
    result = ff.compare(logs, everyone, behavior=ff.Inferred(), progress=False)
    found = result.verdicts().row(0, named=True)
    figures = {"naive": reward[treated].mean() - reward.mean(), "bias": found["difference"]}
    figures |= {"stderr": found["stderr"], "answered": found["verdict"] != "no verdict"}
    wrong = found["verdict"] in ("better", "worse")
    return [{"rows": rows, "case": draw.__name__, **figures, "wrong": wrong}]


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", type=int, nargs="+", default=[2000, 20_000])
    parser.add_argument("--seeds", type=int, nargs=2, default=[1000, 1020], help="first and end")
    flags = parser.parse_args()
    runs = gathered(run, product(flags.rows, LEVELS + SHAPES, range(*flags.seeds)))
    by_size = runs.drop("case").group_by("rows", maintain_order=True).mean()
    show(runs.group_by("rows", "case", maintain_order=True).mean(), by_size)
