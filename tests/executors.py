"""Executors on this machine, and what runs on their workers, which can import this module."""

import multiprocessing
import os
from concurrent.futures import ProcessPoolExecutor
from contextlib import contextmanager, suppress
from pathlib import Path

import numpy as np

from fdvf_fast.store.cluster import _held


def process_pool(count=2):
    return ProcessPoolExecutor(count, multiprocessing.get_context("spawn"))


@contextmanager
def dask_cluster(folder, count=2, **settings):
    """The cluster, and a client of it."""
    # Imported late, so that the workers of a pool need not.
    import distributed

    with (
        distributed.LocalCluster(
            n_workers=count,
            threads_per_worker=1,
            host="127.0.0.1",
            dashboard_address="127.0.0.1:0",
            local_directory=str(folder),
            silence_logs=50,
            **settings,
        ) as cluster,
        distributed.Client(cluster.scheduler_address) as client,
    ):
        yield cluster, client


def blow(fuse):
    """Ends the one process that gets to remove the file."""
    with suppress(FileNotFoundError):
        Path(fuse).unlink()
        os._exit(1)


def after(first, function, *arguments):
    first()
    return function(*arguments)


def step_rows(shard, step, fuse=None):
    if fuse is not None:
        blow(fuse)
    rows = shard.rows(step)
    return np.array([shard.rewards[0][rows], shard.cell[rows] / shard.propensity(rows)])


def ones(shards, size):
    return (np.ones(size),)


def fail(shard):
    raise ArithmeticError


def process(shard):
    return os.getpid()


def held_runs():
    return len(_held)
