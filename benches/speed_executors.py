"""The rows of the speed table that use an executor."""

import multiprocessing
import threading
import time
from collections.abc import Iterator
from concurrent.futures import Future, ProcessPoolExecutor
from typing import Any

import numpy as np

import fdvf_fast as ff
from speed_logs import Log
from speed_runs import Bench, Row, agree


class Counting(ProcessPoolExecutor):
    tasks = 0

    def submit(self, *arguments: Any, **keywords: Any) -> Future[Any]:
        self.tasks += 1
        return super().submit(*arguments, **keywords)


def timed(bench: Bench, log: Log, executor: Any = None) -> tuple[float, list[float]]:
    folder = bench.folder(log)
    target, start = np.load(folder / "target.npy"), time.perf_counter()
    found = ff.evaluate(folder / "log", target, executor=executor, progress=False)
    return time.perf_counter() - start, [found.value, found.stderr]


def tasks(bench: Bench) -> Iterator[Row]:
    counts = []
    for steps in 100, 10:
        with Counting(2, multiprocessing.get_context("spawn")) as pool:
            timed(bench, Log(episodes=2_000_000 // steps, steps=steps), pool)
            counts.append(pool.tasks)
    ratio, measures = counts[0] / counts[1], (*(f"{count} tasks" for count in counts), "", "")
    work, against = "`auto` on a process pool, 100 steps", "10 steps, as many rows"
    yield Row(work, against, measures, f"{ratio:.3g}× the tasks", "≤ 1.5×", ratio <= 1.5)


def dask(bench: Bench) -> Iterator[Row]:
    import psutil
    from distributed import Client, LocalCluster

    log = Log(episodes=20_000, steps=200)
    alone, expected = min(timed(bench, log) for _ in range(2))
    settings = {"host": "127.0.0.1", "dashboard_address": "127.0.0.1:0", "silence_logs": 50}
    with (
        LocalCluster(n_workers=2, threads_per_worker=1, **settings) as cluster,
        Client(cluster) as client,
    ):
        undisturbed = min(timed(bench, log, client)[0] for _ in range(2))
        victim = psutil.Process(next(iter(cluster.workers.values())).pid)
        timer = threading.Timer(undisturbed / 2, victim.kill)
        timer.start()
        seconds, found = timed(bench, log, client)
        timer.cancel()
        killed = not victim.is_running()
    agree(found, expected, rtol=1e-10)
    yield Row(
        "`auto` on Dask, 20,000 × 200, one of 2 workers killed",
        "one process, the same result",
        (f"{seconds:.3g} s", f"{alone:.3g} s", "", ""),
        f"{seconds / alone:.3g}× the time" if killed else "ended before the kill",
        "≤ 3×",
        killed and seconds <= 3 * alone,
    )
