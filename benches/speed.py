"""The speed table, as Markdown: each row is a ratio of two runs whose answers agree.

python benches/speed.py [--rows pdis threads ...] [--episodes 1000000] [--peers PYTHON]
"""

import argparse
import os
import platform
import tempfile
from collections.abc import Callable, Iterator
from dataclasses import replace
from importlib.metadata import version
from pathlib import Path

import numpy as np

from running import SHARED
from speed_executors import dask, tasks
from speed_logs import TARGETS, Log
from speed_peers import STEPS
from speed_runs import Bench, Row, Work, agree, faster, grown, within

HEADER = "work", "against", "time", "its time", "memory", "its memory", "result", "goal", "met"
KINDS = "plain", "slow level"
DECODING = "polars, only decoding"


class Skipped(Exception):
    """A row's peer or log is not there."""


def _require_shared() -> None:
    if not SHARED.is_dir():
        raise Skipped("../shared is absent")


def parquet(bench: Bench) -> Iterator[Row]:
    goals = {"auto": 20, "fdvf": 5, "wpdis": 1.5}
    for kind in KINDS:
        decode, *runs = bench.run(*(Work(name, bench.log(kind)) for name in ("decode", *goals)))
        agree(decode.answers[0], bench.episodes * STEPS)
        agree(
            runs[0].answers[0],
            runs[2].answers[0],
            atol=5 * np.hypot(*(run.answers[1] for run in runs[::2])),
        )
        for (method, goal), run in zip(goals.items(), runs, strict=True):
            yield within(f"`{method}`, {kind}", DECODING, run, decode, goal)


def pdis(bench: Bench) -> Iterator[Row]:
    log = bench.log(form="arrays")
    ours, *others = bench.run(
        *(Work(name, log) for name in ("pdis", "numpy_pdis", "plain_numpy_pdis"))
    )
    for other, kind in zip(others, ("tuned by hand", "with `cumprod`"), strict=True):
        agree(ours.answers[0], other.answers[0], rtol=1e-9)
        yield faster("`pdis` with its interval", f"chunked NumPy, {kind}", ours, other, 2)


def scope_rl(bench: Bench) -> Iterator[Row]:
    if bench.peers is None:
        raise Skipped("--peers names no Python with scope-rl")
    log = bench.log(form="arrays")
    ours, other = bench.run(Work("pdis+dr", log), Work("scope_rl", log, python=bench.peers))
    agree(ours.answers[:2], other.answers, rtol=1e-6)
    yield faster("`pdis` and `dr` with intervals", "scope-rl's point estimates", ours, other, 10)


def prototype(bench: Bench) -> Iterator[Row]:
    _require_shared()
    log = bench.log(scale=0.2, form="arrays")
    ours, other = bench.run(Work("fdvf", log, 1), Work("prototype_fdvf", log, 1))
    # The two differ in their control variates, which here leave the episode's own row out.
    agree(ours.answers, other.answers, atol=0.1 * other.answers[1])
    work = f"`fdvf`, {log.episodes:,} episodes, one thread"
    yield faster(work, "the NumPy and SciPy prototype", ours, other, 25)


def questions(bench: Bench) -> Iterator[Row]:
    asked = {
        "auto:targets": (f"{TARGETS} targets", 3),
        "auto:segments": ("ten segments", 2),
        "auto:clusters": (f"{bench.episodes:,} clusters", 2),
        "learn": ("learning a table, five folds", 5),
    }
    for kind in KINDS:
        plain, *runs = bench.run(*(Work(name, bench.log(kind)) for name in ("auto", *asked)))
        for (work, goal), run in zip(asked.values(), runs, strict=True):
            yield within(f"{work}, {kind}", "a plain `auto`", run, plain, goal)


def threads(bench: Bench) -> Iterator[Row]:
    ours, other = bench.run(Work("auto", bench.log()), Work("auto", bench.log(), 1))
    agree(ours.answers, other.answers)
    yield faster("`auto` on 2 threads", "1 thread, the same bits", ours, other, 1.7)


def stray(bench: Bench) -> Iterator[Row]:
    ours, other = bench.run(Work("fdvf", bench.log(form="stray")), Work("fdvf", bench.log()))
    agree(ours.answers, other.answers, atol=0.1 * other.answers[1])
    yield within("`fdvf` with one more episode, of 100,000 steps", "without it", ours, other, 2)


def shapes(bench: Bench) -> Iterator[Row]:
    log = Log(episodes=10_000)
    works = {
        "`auto`, lengths with a heavy tail": Work("auto", replace(log, form="heavy tail")),
        "`auto`, `memory=500` on 6 steps": Work("auto:memory", Log(episodes=33_333, steps=6)),
    } | {
        f"`fdvf`, {world}": Work("fdvf", replace(log, world=world))
        for world in ("70 observations", "160 observations", "40 actions")
    }
    plain, *runs = bench.run(Work("auto", log), *works.values())
    for work, run in zip(works, runs, strict=True):
        yield within(work, "`auto` on 200,000 plain rows", run, plain, 5)


def growth(bench: Bench) -> Iterator[Row]:
    for kind, form in ("plain", ""), ("slow level", ""), ("plain", "dates"):
        logs = [bench.log(kind, scale, form) for scale in (5, 0.5)]
        large, small = bench.run(*(Work("auto", log) for log in logs))
        agree(large.answers[0], small.answers[0], atol=4 * small.answers[1])
        work = f"`auto`, {kind}{', by date' * bool(form)}, {logs[0].episodes:,} episodes"
        yield grown(work, f"{logs[1].episodes:,}", large, small, 12)


def large(bench: Bench) -> Iterator[Row]:
    for kind in KINDS:
        log = bench.log(kind, 10)
        ours, other = bench.run(Work("auto", log), Work("decode", log))
        yield within(f"`auto`, {kind}, {log.episodes:,} episodes", DECODING, ours, other, 10)


def wide(bench: Bench) -> Iterator[Row]:
    _require_shared()
    log, few = bench.log("messy", 0.2), bench.log("messy", 0.02)
    ours, decode, tree, small, wider = bench.run(
        *(Work(name, log) for name in ("auto", "decode", "learn:tree")),
        *(Work("auto", own) for own in (few, replace(few, form="wider"))),
    )
    work = f"`auto`, 30 columns, {log.episodes:,} episodes"
    yield within(work, DECODING, ours, decode, 6)
    yield grown(work, f"{few.episodes:,}", ours, small, 12)
    yield within(f"`auto`, 300 columns, {few.episodes:,} episodes", "30 columns", wider, small, 12)
    yield within(f"learning a tree of depth 2, {log.episodes:,} episodes", "`auto`", tree, ours, 15)


_ROWS = parquet, pdis, scope_rl, prototype, questions, threads, stray, shapes, growth, large, wide
ROWS: dict[str, Callable[[Bench], Iterator[Row]]] = {
    row.__name__: row for row in (*_ROWS, tasks, dask)
}


def hardware() -> str:
    description = Path("/proc/cpuinfo")
    lines = description.read_text().splitlines() if description.exists() else []
    names = [line.split(":")[1].strip() for line in lines if line.startswith("model name")]
    memory = os.sysconf("SC_PAGE_SIZE") * os.sysconf("SC_PHYS_PAGES") / 2**30
    packages = ", ".join(f"{name} {version(name)}" for name in ("numpy", "scipy", "polars"))
    return (
        f"{names[0] if names else platform.machine()}, {os.cpu_count()} cores, {memory:.0f} GiB; "
        f"{platform.system()}, Python {platform.python_version()}, {packages}"
    )


def show(*cells: str) -> None:
    print("| " + " | ".join(cells + ("",) * (len(HEADER) - len(cells))) + " |", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", nargs="+", choices=ROWS, default=list(ROWS))
    parser.add_argument("--episodes", type=int, default=1_000_000)
    parser.add_argument("--peers", help="the Python of an environment that has scope-rl")
    parser.add_argument("--folder", type=Path, help="keeps the logs for another run")
    options = parser.parse_args()
    os.environ.update(RAYON_NUM_THREADS="2", POLARS_MAX_THREADS="2")
    print(f"{options.episodes:,} episodes × {STEPS} steps, on two threads unless stated.")
    print(f"Hardware: {hardware()}.\n")
    show(*HEADER)
    show(*["---"] * len(HEADER))
    with tempfile.TemporaryDirectory() as folder:
        bench = Bench(options.folder or Path(folder), options.episodes, options.peers)
        for name in options.rows:
            try:
                for row in ROWS[name](bench):
                    show(*row.cells())
            except Skipped as reason:
                show(name, f"skipped: {reason}")


if __name__ == "__main__":
    main()
