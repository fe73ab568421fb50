"""The speed table, as Markdown: each row is the ratio of two runs on the same machine.

python benches/speed.py [--only default methods ...] [--rows 20000000] [--folder KEPT_LOGS]
"""

import argparse
import json
import os
import platform
import subprocess
import sys
import tempfile
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from importlib.metadata import version
from pathlib import Path
from typing import NamedTuple

import numpy as np

from running import SHARED

HEADER = "work", "against", "its measure", "the other's", "ratio", "at most", "met"
SIX_LOGS = "slow_level", "churn", "logger_saw_more", "export", "columns", "one_step"
THREADS = "POLARS_MAX_THREADS", *(f"{name}_NUM_THREADS" for name in ("RAYON", "OMP", "OPENBLAS"))
DECODING = "polars, only decoding"


class Run(NamedTuple):
    seconds: float
    cpu_seconds: float
    gigabytes: float
    """This is the process's peak memory."""
    answers: list[float]


class Row(NamedTuple):
    work: str
    against: str
    ours: float
    theirs: float
    goal: float
    unit: str = "s"

    def cells(self) -> tuple[str, ...]:
        ratio = self.ours / self.theirs
        measures = (f"{measure:.3g} {self.unit}" for measure in (self.ours, self.theirs))
        met = "yes" if ratio <= self.goal else "**no**"
        return self.work, self.against, *measures, f"{ratio:.3g}×", f"{self.goal:g}×", met


class Skipped(Exception):
    """A row's peer or log is not there."""


@dataclass
class Bench:
    options: argparse.Namespace
    folder: Path
    runs: dict[tuple[object, ...], Run] = field(default_factory=dict)

    def run(
        self,
        work: str,
        log: str = "slow_level",
        rows: float = 0,
        threads: int = 2,
        python: str = "",
    ) -> Run:
        """Runs in a fresh process, since thread pools are sized once and a peak never falls."""
        if log in (*SIX_LOGS[1:], "messy") and not SHARED.is_dir():
            raise Skipped("../shared is absent")
        rows = int(rows or self.options.rows)
        key = work, log, rows, threads, python
        if key not in self.runs:
            folder = self.folder / f"{log}-{rows}"
            script = "-B", Path(__file__).with_name("speed_work.py")
            if not (folder / "done").exists():
                subprocess.check_call([sys.executable, *script, "write", folder, log, str(rows)])
            environment = os.environ | dict.fromkeys(THREADS, str(threads))
            if python:
                environment.pop("PYTHONPATH", None)
            command = [python or sys.executable, *script, work, folder]
            output = subprocess.check_output(command, env=environment, text=True)
            self.runs[key] = Run(*json.loads(output.splitlines()[-1]))
        return self.runs[key]


def agree(ours: Run, theirs: Run, stderrs: float) -> None:
    """Stops unless two values lie within so many of the first one's standard errors."""
    if not abs(ours.answers[0] - theirs.answers[0]) <= stderrs * ours.answers[1]:
        raise SystemExit(f"The answers disagree: {ours.answers} against {theirs.answers}.")


def against_decoding(bench: Bench, work: str, log: str, goal: float, rows: float = 0) -> Row:
    decoding, ours = (bench.run(name, log, rows) for name in ("decode", work))
    name = f"`{work}`, {log}, {decoding.answers[0]:,} rows"
    return Row(name, DECODING, ours.seconds, decoding.seconds, goal)


def default(bench: Bench) -> Iterator[Row]:
    rows = []
    for log in bench.options.logs:
        rows.append(against_decoding(bench, "auto", log, 18))
        yield rows[-1]
    ours, theirs = np.exp(np.log([(row.ours, row.theirs) for row in rows]).mean(0))
    yield Row("`auto`, their geometric mean", DECODING, ours, theirs, 12)


def large(bench: Bench) -> Iterator[Row]:
    yield against_decoding(bench, "auto", "slow_level", 8, 10 * bench.options.rows)


def methods(bench: Bench) -> Iterator[Row]:
    for method, goal in ("fdvf", 5), ("wpdis", 2):
        yield against_decoding(bench, method, "slow_level", goal)
    agree(bench.run("wpdis"), bench.run("auto"), 5)


def messy(bench: Bench) -> Iterator[Row]:
    yield against_decoding(bench, "auto", "messy", 6, 0.24 * bench.options.rows)


def memory(bench: Bench) -> Iterator[Row]:
    many, few = 5 * bench.options.rows, bench.options.rows // 2
    ours, theirs = (bench.run("auto", rows=rows).gigabytes for rows in (many, few))
    yield Row(f"peak memory at {many:,} rows", f"{few:,} rows", ours, theirs, 1.3, "GB")
    yield Row("the same", "a fixed limit", ours, 1.2, 1, "GB")


def small(bench: Bench) -> Iterator[Row]:
    if not bench.options.released:
        raise Skipped("--released names no Python with an earlier release")
    ours, theirs = (
        bench.run("auto", rows=40_000, python=path) for path in ("", bench.options.released)
    )
    agree(ours, theirs, 3)
    yield Row("`auto`, 40,000 rows", "the earlier release", ours.seconds, theirs.seconds, 0.5)


def heavy_tail(bench: Bench) -> Iterator[Row]:
    ours, theirs = (bench.run("auto", log, 200_000).cpu_seconds for log in ("zipf", "slow_level"))
    yield Row("200,000 rows with Zipf lengths", "equal lengths", ours, theirs, 5, "CPU s")


def questions(bench: Bench) -> Iterator[Row]:
    for work, goal in ("5 metrics", 1.5), ("20 policies", 3), ("10 segments", 2):
        agree(bench.run("auto"), bench.run(work), 1)
        yield Row(work, "one", bench.run(work).seconds, bench.run("auto").seconds, goal)


def actions(bench: Bench) -> Iterator[Row]:
    rows = bench.options.rows / 10
    ours, theirs = (bench.run("auto", f"{count}_actions", rows).seconds for count in (1000, 100))
    yield Row(f"1,000 actions, {rows:,.0f} rows", "100", ours, theirs, 10)


def threads(bench: Bench) -> Iterator[Row]:
    ours, theirs = bench.run("auto"), bench.run("auto", threads=1)
    agree(ours, theirs, 0)
    yield Row("two threads", "one, with the same bits", ours.seconds, theirs.seconds, 0.6)


def extras(bench: Bench) -> Iterator[Row]:
    for work, goal in ("clusters", 2), ("learn", 5), ("dask", 3):
        yield Row(work, "a plain `auto`", bench.run(work).seconds, bench.run("auto").seconds, goal)


def unlogged(bench: Bench) -> Iterator[Row]:
    for work, goal in ("inferred", 10), ("by_step", 2):
        yield Row(work, "a plain `auto`", bench.run(work).seconds, bench.run("auto").seconds, goal)
    many, few = 2 * bench.options.rows, bench.options.rows // 2
    ours, theirs = (bench.run("inferred", rows=rows).gigabytes for rows in (many, few))
    yield Row(f"inferred: peak memory at {many:,} rows", f"{few:,} rows", ours, theirs, 1.3, "GB")


def peers(bench: Bench) -> Iterator[Row]:
    others = [("pdis", "numpy_pdis", 0.5, ""), ("pdis", "plain_numpy_pdis", 0.5, "")]
    others += [("fdvf", "prototype_fdvf", 0.04, "")] * SHARED.is_dir()
    others += [("pdis+dr", "scope_rl", 0.1, bench.options.peers)] * bool(bench.options.peers)
    for method, peer, goal, python in others:
        rows, count = (bench.options.rows / 5, 1) if method == "fdvf" else (0, 2)
        ours = bench.run(method, "arrays", rows, count)
        theirs = bench.run(peer, "arrays", rows, count, python)
        agree(ours, theirs, 1 if method == "fdvf" else 1e-3)
        yield Row(f"`{method}`, in memory", f"`{peer}`", ours.seconds, theirs.seconds, goal)


USUAL = default, large, methods, messy, memory, small, heavy_tail, questions, actions
GROUPS: dict[str, Callable[[Bench], Iterator[Row]]] = {
    group.__name__: group for group in (*USUAL, threads, extras, unlogged, peers)
}


def hardware() -> str:
    description = Path("/proc/cpuinfo")
    lines = description.read_text().splitlines() if description.exists() else []
    names = [line.split(":")[1].strip() for line in lines if line.startswith("model name")]
    size = os.sysconf("SC_PAGE_SIZE") * os.sysconf("SC_PHYS_PAGES") / 2**30
    packages = ", ".join(f"{name} {version(name)}" for name in ("numpy", "scipy", "polars"))
    return (
        f"{names[0] if names else platform.machine()}, {os.cpu_count()} cores, {size:.0f} GiB; "
        f"{platform.system()}, Python {platform.python_version()}, {packages}"
    )


def show(*cells: str) -> None:
    print("| " + " | ".join(cells + ("",) * (len(HEADER) - len(cells))) + " |", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    usual = [group.__name__ for group in USUAL]
    parser.add_argument("--only", nargs="+", choices=GROUPS, default=usual)
    parser.add_argument("--logs", nargs="+", choices=SIX_LOGS, default=SIX_LOGS, help="for default")
    parser.add_argument("--rows", type=int, default=20_000_000)
    parser.add_argument("--released", help="the Python of an environment with an earlier release")
    parser.add_argument("--peers", help="the Python of an environment that has scope-rl")
    parser.add_argument("--folder", type=Path, help="keeps the logs for another run")
    options = parser.parse_args()
    print(f"On two threads unless stated. Hardware: {hardware()}.\n")
    show(*HEADER)
    show(*["---"] * len(HEADER))
    with tempfile.TemporaryDirectory() as folder:
        bench = Bench(options, options.folder or Path(folder))
        for name in options.only:
            try:
                for row in GROUPS[name](bench):
                    show(*row.cells())
            except Skipped as reason:
                show(name, f"skipped: {reason}")


if __name__ == "__main__":
    main()
