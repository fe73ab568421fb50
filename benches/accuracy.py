"""Accuracy against exact values: `python benches/accuracy.py [--groups ...] [--seeds 20]`.

Prints, for each case and method, the RMSE, the intervals' coverage and width, the share of runs
marked unreliable and the time; then each method's totals, and `auto` against the baselines.
"""

import argparse
import time
from pathlib import Path
from typing import Any

import polars as pl

import fdvf_fast as ff
from accuracy_cases import GROUPS, Case
from running import gathered, show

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
