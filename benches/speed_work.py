"""One process of the speed table. It writes a log, or times some work and prints that as JSON.

python benches/speed_work.py write FOLDER LOG ROWS
python benches/speed_work.py WORK FOLDER

Only NumPy is imported up front, so that a peer's environment can run it.
"""

import json
import resource
import sys
import time
from pathlib import Path
from typing import Any

import numpy as np

import speed_peers
from speed_peers import COLUMNS, STEPS, Timed

MOST_RUNS = 5
ENOUGH_SECONDS = 5.0
ROWS_A_FILE = 20_000_000
"""A larger log repeats these rows, under other episode numbers."""


def slow_level(rows: int, actions: int = 4) -> tuple[Any, dict[str, Any], Any]:
    """A hidden level drifts slowly behind 15 noisy observations, and the next one is the reward."""
    import polars as pl

    import fdvf_fast as ff

    level, eye = np.arange(8), np.eye(8)
    up, down = eye[np.minimum(level + 1, 7)], eye[np.maximum(level - 1, 0)]
    moves = [
        0.75 * eye + rise * up + (0.25 - rise) * down for rise in np.linspace(0, 0.25, actions)
    ]
    seen = np.exp(-(((2 * level[:, None] - np.arange(15)) / 2.5) ** 2) / 2)
    seen /= seen.sum(1, keepdims=True)
    model = ff.POMDP(np.full(8, 1 / 8), moves, seen, np.zeros((15, actions)))
    behavior = np.full((15, actions), 1 / actions)
    frame = model.simulate(behavior, rows // STEPS, STEPS + 1)
    reward = pl.col("observation").shift(-1) / 14 - 0.05 * pl.col("action") / actions
    frame = frame.with_columns(reward=reward).filter(pl.col("step") < STEPS)
    return frame, {}, 0.6 * behavior + 0.4 * np.eye(actions)[-1]


def made(log: str, rows: int) -> tuple[Any, dict[str, Any], Any]:
    """Gives a frame, the keywords of `Logs`, and a target; from the reference cases if present."""
    import polars as pl

    import fdvf_fast as ff
    from running import SHARED, shared_module

    level = shared_module("large_logs").slow_level if SHARED.is_dir() else slow_level
    if log in ("slow_level", "arrays"):
        return level(rows)
    if log.endswith("_actions"):
        return level(rows, actions=int(log.removesuffix("_actions")))
    if log == "zipf":
        frame, keywords, target = level(rows)
        ends = np.random.default_rng(0).zipf(1.7, rows).clip(max=20_000).cumsum()
        frame = frame.with_columns(episode=ends.searchsorted(np.arange(rows), "right"))
        return frame.with_columns(step=pl.int_range(pl.len()).over("episode")), keywords, target
    if log == "messy":
        frame = shared_module("rich").WORLDS[log].sample(rows // 24, 0)
        chances = map(pl.col, frame.select("^target_.*$").columns)
        keywords = {"observation": frame.select(r"^[xc]\d+$").columns}
        return frame, keywords, ff.Policy(probabilities=dict(enumerate(chances)))
    return shared_module("large_logs").LOGS[log](rows)


def write(folder: Path, log: str, rows: int) -> None:
    import polars as pl

    folder.mkdir(parents=True, exist_ok=True)
    frame, _, target = made(log, min(rows, ROWS_A_FILE))
    for copy in range(max(rows // ROWS_A_FILE, 1)):
        part = frame.with_columns(pl.col("episode").cast(int) + copy * rows) if copy else frame
        part.write_parquet(folder / f"{copy:03}.parquet")
    if log == "arrays":
        behavior = np.full_like(target, 1 / target.shape[1])
        columns = {name: frame[name].to_numpy() for name in COLUMNS}
        np.savez(folder / "arrays.npz", target=target, behavior=behavior, **columns)
    (folder / "done").write_text(log)


def library(work: str, folder: Path) -> Timed:
    """`work` is "decode", "learn", methods joined by "+", or a variant of the default."""
    import polars as pl

    import fdvf_fast as ff

    log, source = (folder / "done").read_text(), str(folder / "*.parquet")
    if work == "decode":
        return lambda: [sum(map(len, pl.scan_parquet(source).collect_batches()))]
    _, keywords, target = made(log, 4000)
    if work == "clusters":
        keywords["cluster"] = pl.col("episode") * 7
    logs = ff.Logs(pl.read_parquet(source) if log == "arrays" else source, **keywords)
    if work == "learn":
        return lambda: [ff.learn(logs, progress=False).gain.value]
    targets, options = {"new": target}, {}
    if work == "20 policies":
        random = np.random.default_rng(0)
        targets |= {str(index): random.permuted(target, axis=1) for index in range(19)}
    elif work == "5 metrics":
        reward, action = pl.col("reward"), pl.col("action")
        metrics = reward, reward**2, reward > 0.5, reward - 0.1 * action, pl.col("observation")
        options["rewards"] = dict(zip("abcde", metrics, strict=True))
    elif work == "10 segments":
        options["by"] = (pl.col("episode") % 10).alias("group")
    elif work == "inferred":
        logs = ff.Logs(pl.scan_parquet(source).drop("propensity"), **keywords)
        options["behavior"] = ff.Inferred()
    elif work == "by_step":
        options["by_step"] = True
    elif work == "dask":
        from distributed import Client

        settings = {"host": "127.0.0.1", "dashboard_address": "127.0.0.1:0", "silence_logs": 50}
        options["executor"] = Client(n_workers=2, threads_per_worker=1, **settings)
    methods = work.split("+") if not options and work not in ("20 policies", "clusters") else "auto"

    def run() -> list[float]:
        result = ff.compare(logs, targets, methods, progress=False, **options)
        result.verdicts()
        first = next(iter(result))
        return [first.value, first.stderr]

    return run


def peak_bytes() -> int:
    """Linux's `ru_maxrss` starts from the parent's, so its own count is read where there is one."""
    status = Path("/proc/self/status")
    if not status.exists():
        return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
    return 1024 * int(status.read_text().split("VmHWM:")[1].split()[0])


def measure(work: str, folder: Path) -> tuple[float, float, float, list[float]]:
    """Gives the best seconds and CPU seconds, the first run's peak in GB, and the answers."""
    peer = getattr(speed_peers, work, None)
    run = peer(dict(np.load(folder / "arrays.npz"))) if peer else library(work, folder)
    seconds, cpu_seconds, peak = [], [], 0
    while len(seconds) < MOST_RUNS and sum(seconds) < ENOUGH_SECONDS:
        start, cpu_start = time.perf_counter(), time.process_time()
        answers = run()
        seconds.append(time.perf_counter() - start)
        cpu_seconds.append(time.process_time() - cpu_start)
        peak = peak or peak_bytes()
    return min(seconds), min(cpu_seconds), peak / 1e9, answers


if __name__ == "__main__":
    if sys.argv[1] == "write":
        write(Path(sys.argv[2]), sys.argv[3], int(sys.argv[4]))
    else:
        print(json.dumps(measure(sys.argv[1], Path(sys.argv[2]))))
