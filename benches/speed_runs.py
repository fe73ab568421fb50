"""Timing pieces of work in turns, and making rows of the speed table from their ratios."""

import json
import os
import subprocess
import sys
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from speed_logs import Log

ROUNDS = 2
LONG_SECONDS = 15
THREAD_VARIABLES = ("RAYON", "OMP", "OPENBLAS", "MKL")


@dataclass(frozen=True)
class Run:
    seconds: float
    peak: int
    added: int
    """The peak, less the memory held before the call: the interpreter and the log's columns."""
    answers: list[float]


@dataclass(frozen=True)
class Row:
    work: str
    against: str
    measures: tuple[str, str, str, str]
    result: str
    goal: str
    met: bool

    def cells(self) -> tuple[str, ...]:
        verdict = "yes" if self.met else "**no**"
        return self.work, self.against, *self.measures, self.result, self.goal, verdict


@dataclass(frozen=True)
class Work:
    name: str
    log: Log
    threads: int = 2
    python: str = sys.executable


class Bench:
    def __init__(self, folder: Path, episodes: int, peers: str | None) -> None:
        self.episodes, self.peers = episodes, peers
        self._folder = folder

    def log(self, world: str = "plain", scale: float = 1, form: str = "") -> Log:
        return Log(world, int(scale * self.episodes), form=form)

    def run(self, *works: Work) -> list[Run]:
        """The best run of each. They take turns, so that a busy spell slows them alike."""
        best = [self._once(work) for work in works]
        for _ in range(ROUNDS - 1):
            for index, work in enumerate(works):
                if best[index].seconds < LONG_SECONDS:
                    best[index] = min(best[index], self._once(work), key=lambda run: run.seconds)
        return best

    def _once(self, work: Work) -> Run:
        """In a fresh process, since thread pools are sized once and a peak never falls."""
        script = Path(__file__).with_name("speed_work.py")
        command = [work.python, "-B", script, work.name, self.folder(work.log)]
        variables = ["POLARS_MAX_THREADS", *(f"{k}_NUM_THREADS" for k in THREAD_VARIABLES)]
        environment = os.environ | dict.fromkeys(variables, str(work.threads))
        output = subprocess.check_output(command, env=environment, text=True)
        return Run(**json.loads(output.splitlines()[-1]))

    def folder(self, log: Log) -> Path:
        folder = self._folder / f"{log.world} {log.episodes} {log.steps} {log.form}"
        if not folder.exists():
            log.write(folder)
        return folder


def agree(ours: object, theirs: object, *, rtol: float = 0.0, atol: float = 0.0) -> None:
    if not np.allclose(ours, theirs, rtol=rtol, atol=atol):
        raise SystemExit(f"The answers disagree: {ours} against {theirs}.")


def _measures(ours: Run, other: Run) -> tuple[str, str, str, str]:
    times = (f"{run.seconds:.3g} s" for run in (ours, other))
    return *times, *(f"+{run.added / 1e6:,.0f} MB" for run in (ours, other))


def faster(work: str, against: str, ours: Run, other: Run, goal: float) -> Row:
    ratio = other.seconds / ours.seconds
    result = f"{ratio:.3g}× the speed"
    return Row(work, against, _measures(ours, other), result, f"≥ {goal:g}×", ratio >= goal)


def within(work: str, against: str, ours: Run, other: Run, goal: float) -> Row:
    ratio = ours.seconds / other.seconds
    result = f"{ratio:.3g}× the time" + ", to refuse" * (not ours.answers)
    return Row(work, against, _measures(ours, other), result, f"≤ {goal:g}×", ratio <= goal)


def grown(work: str, against: str, large: Run, small: Run, goal: float) -> Row:
    """For ten times the rows."""
    row, peak = within(work, against, large, small, goal), large.peak / small.peak
    return replace(
        row,
        measures=(*row.measures[:2], *(f"{run.peak / 1e6:,.0f} MB" for run in (large, small))),
        result=f"{row.result}, {peak:.3g}× the peak",
        goal=f"{row.goal}, ≤ 1.5×, < 1.5 GB",
        met=row.met and peak <= 1.5 and large.peak < 1.5e9,
    )
