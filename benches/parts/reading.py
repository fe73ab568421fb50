"""Time and peak memory of reading a log in several forms, against another version of the library.

python benches/parts/reading.py [--rows 20000000] [--forms csv parquet] [--against FOLDER]

FOLDER holds the other version's `fdvf_fast` package, built for this Python.
"""

import argparse
import json
import os
import resource
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path
from typing import IO

import numpy as np
import polars as pl

import fdvf_fast as ff
from fdvf_fast.model.examples import random_model, random_policy

MODEL, STEPS = random_model(), 20
BEHAVIOR, TARGET = random_policy(MODEL, 0, exploration=0.8), random_policy(MODEL, 1)
EPISODES_AT_ONCE = 100_000
Writer = Callable[[pl.DataFrame, IO[bytes], bool], None]


def _plain(log: pl.DataFrame, file: IO[bytes], first: bool) -> None:
    log.write_csv(file, include_header=first)


def _text(log: pl.DataFrame, file: IO[bytes], first: bool) -> None:
    worded = log.with_columns(
        episode=pl.format("user {}", "episode"),
        step=pl.datetime(2024, 1, 1) + pl.duration(minutes=pl.col("episode") + pl.col("step")),
        note=pl.lit("late, again"),
    )
    _plain(worded, file, first)


def _inch_marks(log: pl.DataFrame, file: IO[bytes], first: bool) -> None:
    item = pl.when(pl.col("episode") % 1000 == 999).then(pl.lit('27"')).otherwise(pl.lit("cable"))
    log.with_columns(item=item).write_csv(file, include_header=first, quote_style="never")


def _european(log: pl.DataFrame, file: IO[bytes], first: bool) -> None:
    log.write_csv(file, include_header=first, separator=";", decimal_comma=True)


CLEAN: dict[str, Writer] = {"csv": _plain, "text": _text}
TEXT_FORMS = CLEAN | {"inches": _inch_marks, "european": _european}
FORMS = ("parquet", *TEXT_FORMS)


def write_log(folder: Path, rows: int, form: str) -> Path:
    def part(first: int) -> pl.DataFrame:
        log = MODEL.simulate(
            BEHAVIOR, min(EPISODES_AT_ONCE, rows // STEPS - first), STEPS, seed=first
        )
        noise = np.random.default_rng(first).normal(0, 0.3, log.height)
        episode, reward = pl.col("episode").cast(pl.Int64) + first, pl.col("reward") + noise
        return log.with_columns(episode, reward.round(4), pl.col("propensity").round(6))

    parts = map(part, range(0, rows // STEPS, EPISODES_AT_ONCE))
    if form == "parquet":
        pl.concat(parts).write_parquet(path := folder / "log.parquet")
        return path
    with open(path := folder / "log.csv", "wb") as file:
        for index, log in enumerate(parts):
            TEXT_FORMS[form](log, file, index == 0)
    return path


def peak_bytes() -> int:
    status = Path("/proc/self/status")
    if not status.exists():
        return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
    # Linux's getrusage would include the peak of the process that started this one.
    return 1024 * int(status.read_text().split("VmHWM:")[1].split()[0])


def measure_here(log: str) -> dict[str, float]:
    wall, cpu = time.perf_counter(), time.process_time()
    estimate = ff.evaluate(log, TARGET, "pdis", progress=False)
    return {
        "seconds": round(time.perf_counter() - wall, 2),
        "cpu_seconds": round(time.process_time() - cpu, 2),
        "peak_mb": round(peak_bytes() / 1e6),
        "value": estimate.value,
    }


def measure(log: Path, package: str | None) -> dict[str, float]:
    """In a fresh process, so that the peak is this run's alone."""
    environment = os.environ | ({"PYTHONPATH": package} if package else {})
    command = [sys.executable, __file__, "--measure", str(log)]
    result: dict[str, float] = json.loads(subprocess.check_output(command, env=environment))
    return result


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", type=int, nargs="+", default=[20_000_000])
    parser.add_argument("--forms", nargs="+", choices=FORMS, default=FORMS)
    parser.add_argument("--against", metavar="FOLDER", help="it reads the clean forms too")
    parser.add_argument("--repeats", type=int, default=3, help="the least of each figure is kept")
    parser.add_argument("--measure", help=argparse.SUPPRESS)
    options = parser.parse_args()
    if options.measure:
        print(json.dumps(measure_here(options.measure)))
        return
    for rows in options.rows:
        for form in options.forms:
            packages = {"this": None}
            if options.against and form in ("parquet", *CLEAN):
                packages["other"] = options.against
            with tempfile.TemporaryDirectory() as folder:
                log = write_log(Path(folder), rows, form)
                # In turn, so that a busy machine slows both alike.
                runs = [
                    {name: measure(log, package) for name, package in packages.items()}
                    for _ in range(options.repeats)
                ]
            best = {
                name: {key: min(run[name][key] for run in runs) for key in runs[0][name]}
                for name in packages
            }
            if len({figures["value"] for figures in best.values()}) > 1:
                raise SystemExit(f"The versions disagree on {form}: {best}")
            print(json.dumps({"rows": rows, "form": form, **best}), flush=True)


if __name__ == "__main__":
    main()
