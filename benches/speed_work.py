"""Runs one piece of work of the speed table in this process, and prints its measures as JSON.

python benches/speed_work.py NAME FOLDER
"""

import json
import resource
import sys
import time
from pathlib import Path
from typing import Any

import numpy as np

import speed_peers
from speed_peers import COLUMNS, Arrays, Timed

MOST_RUNS = 5
ENOUGH_SECONDS = 4.0


def memory(field: str) -> int:
    """`VmRSS` or `VmHWM` in bytes. Without /proc, both are the peak so far."""
    status = Path("/proc/self/status")
    if not status.exists():
        return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
    return 1024 * int(status.read_text().split(f"{field}:")[1].split()[0])


def read(folder: Path, columns: tuple[str, ...]) -> Arrays:
    names = *columns, "behavior", "target", "targets"
    return {name: np.load(folder / f"{name}.npy") for name in names}


def library(name: str, folder: Path) -> Timed:
    """`name` is "decode", "learn" or methods joined by "+", perhaps with a variant after ":". The
    log is read from Parquet, unless it has arrays."""
    import polars as pl

    import fdvf_fast as ff
    from wide_logs import described

    methods, _, variant = name.partition(":")
    if methods == "decode":
        return lambda: [pl.read_parquet(folder / "log").height]
    source: Any = folder / "log"
    if (folder / "episode.npy").exists():
        source = pl.DataFrame({column: np.load(folder / f"{column}.npy") for column in COLUMNS})
    if (folder / "targets.npy").exists():
        policies = np.load(folder / "targets.npy")[: None if variant == "targets" else 1]
        logs = ff.Logs(source, cluster=pl.col("episode") * 7 if variant == "clusters" else None)
    else:
        logs, *policies = described(pl.scan_parquet(source))
    options: dict[str, Any] = {"progress": False}
    if variant == "segments":
        options["by"] = (pl.col("episode") % 10).alias("group")

    def run() -> list[float]:
        if methods == "learn":
            found = [ff.learn(logs, max_depth=2 if variant == "tree" else None, **options).gain]
        elif variant in ("targets", "segments") or "+" in methods:
            targets = {str(index): policy for index, policy in enumerate(policies)}
            found = list(ff.compare(logs, targets, methods.split("+"), **options))
        else:
            try:
                own = ff.Logs(source, memory=500) if variant == "memory" else logs
                found = [ff.evaluate(own, policies[0], methods, **options)]
            except ff.InputError:
                return []
        return [own.value for own in found] + [own.stderr for own in found]

    return run


def measure(name: str, folder: Path) -> dict[str, object]:
    peer = getattr(speed_peers, name, None)
    run = peer(read(folder, COLUMNS[2:])) if peer else library(name, folder)
    before = memory("VmRSS")
    # Inputs that only this program needs count toward its memory, though not its time.
    getattr(run, "prepare", lambda: None)()
    seconds, peak = [], 0
    while len(seconds) < MOST_RUNS and sum(seconds) < ENOUGH_SECONDS:
        start = time.perf_counter()
        answers = run()
        seconds.append(time.perf_counter() - start)
        peak = peak or memory("VmHWM")
    return {"seconds": min(seconds), "peak": peak, "added": peak - before, "answers": answers}


if __name__ == "__main__":
    print(json.dumps(measure(sys.argv[1], Path(sys.argv[2]))))
