"""The default method on workers."""

import os
import subprocess
import sys
import tempfile
from concurrent.futures.process import BrokenProcessPool
from functools import partial

import numpy as np
import pytest
from worlds import steered

import executors
import fdvf_fast as ff
from estimates import codes, rungs
from fdvf_fast.logs.schema import plan
from fdvf_fast.model.examples import random_model

MODEL = random_model(4, 8, 3, seed=1, stickiness=0.85, hidden_reward=1.0, terminal_probability=0.02)


@pytest.fixture(autouse=True, scope="module")
def small_shards():
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(plan, "SHARD_ROWS", 5000)
        yield


@pytest.fixture(scope="module")
def settings(tmp_path_factory, small_shards):
    """By the rungs that they take: a file, a target, and the answer in this process."""
    found = {}
    for name, shape in {"beliefs": (4000, 12), "pooled beliefs": (400, 60)}.items():
        logs, target, _ = steered(MODEL, *shape)
        path = tmp_path_factory.mktemp("logs") / "log.parquet"
        logs.write_parquet(path, row_group_size=3000)
        found[name] = path, target, ff.evaluate(path, target)
        assert any(rung.startswith(name) for rung in rungs(found[name][2]))
    return found


@pytest.fixture(scope="module")
def client(tmp_path_factory):
    with executors.dask_cluster(tmp_path_factory.mktemp("dask")) as (_, client):
        yield client


@pytest.fixture(scope="module")
def processes():
    with executors.process_pool() as pool:
        yield pool


def assert_the_same_on(executor, path, target, expected):
    """Workers add up their own shards first, which moves the last bits."""
    found = ff.evaluate(path, target, executor=executor)
    assert list(rungs(found)) == list(rungs(expected)) and codes(found) == codes(expected)
    numbers = [
        [e.value, e.stderr, *e.interval, *e.diagnostics.ladder["value"]] for e in (found, expected)
    ]
    np.testing.assert_allclose(*numbers, rtol=0, atol=1e-6 * expected.stderr, equal_nan=False)


@pytest.mark.parametrize("name", ["beliefs", "pooled beliefs"])
@pytest.mark.parametrize("executor", ["client", "processes"])
def test_workers_give_the_answer_of_one_process(settings, name, executor, request):
    assert_the_same_on(request.getfixturevalue(executor), *settings[name])


def watch(executor, monkeypatch, before=lambda count: None):
    """A list that grows with each task. A task first runs what `before` gives for its number."""
    tasks, submit = [], executor.submit

    def counted(function, *arguments, **keywords):
        tasks.append(function)
        if first := before(len(tasks)):
            function = partial(executors.after, first, function)
        return submit(function, *arguments, **keywords)

    monkeypatch.setattr(executor, "submit", counted)
    return tasks


@pytest.mark.parametrize("executor", ["client", "processes"])
def test_the_number_of_tasks_does_not_grow_with_the_horizon(executor, request, monkeypatch):
    executor, counts = request.getfixturevalue(executor), []
    tasks, model = watch(executor, monkeypatch), random_model(4, 8, 3, seed=1, stickiness=0.85)
    for shape in (6000, 10), (600, 100):
        logs, target, _ = steered(model, *shape)
        estimate = ff.evaluate(logs, target, executor=executor)
        assert any(rung.startswith("beliefs") for rung in rungs(estimate))
        counts.append(len(tasks) - sum(counts))
    assert 0 < counts[1] <= 1.5 * counts[0] <= 45


def test_a_dask_worker_killed_in_the_last_pass_changes_nothing(
    settings, client, tmp_path, monkeypatch
):
    with monkeypatch.context() as patch:
        tasks = watch(client, patch)
        assert_the_same_on(client, *settings["beliefs"])
    fuse, before = tmp_path / "fuse", set(client.run(os.getpid).values())
    fuse.touch()
    again = watch(client, monkeypatch, lambda n: n == len(tasks) and partial(executors.blow, fuse))
    assert_the_same_on(client, *settings["beliefs"])
    assert not fuse.exists() and len(again) == len(tasks) + 1
    client.wait_for_workers(2)
    assert len(before - set(client.run(os.getpid).values())) == 1
    assert not any(client.run(executors.held_runs).values())


def test_a_pool_that_loses_a_worker_says_so_and_leaves_no_files(settings, tmp_path, monkeypatch):
    """Such a pool takes no more tasks, so nothing can be run again."""
    fuse, folder = tmp_path / "fuse", tmp_path / "temporary"
    fuse.touch()
    folder.mkdir()
    monkeypatch.setattr(tempfile, "tempdir", str(folder))
    with executors.process_pool(1) as pool, pytest.raises(BrokenProcessPool):
        watch(pool, monkeypatch, lambda count: count == 4 and partial(executors.blow, fuse))
        ff.evaluate(*settings["beliefs"][:2], executor=pool)
    assert not fuse.exists() and list(folder.iterdir()) == []


def test_an_adaptive_cluster_with_no_workers_yet(settings, tmp_path):
    with executors.dask_cluster(tmp_path, count=0) as (cluster, client):
        cluster.adapt(minimum=0, maximum=2, interval="50ms", wait_count=2)
        assert not client.nthreads()
        assert_the_same_on(client, *settings["beliefs"])


FORKED = """
import multiprocessing, sys
from concurrent.futures import ProcessPoolExecutor
import fdvf_fast as ff
import polars as pl

path, target = sys.argv[1], [[0.2, 0.3, 0.5]] * 8
ff.evaluate(path, target, "fdvf")  # Starts the threads that a fork would lack.
for source in path, pl.read_parquet(path):
    with ProcessPoolExecutor(2, multiprocessing.get_context("fork")) as pool:
        try:
            ff.evaluate(source, target, executor=pool)
        except ff.InputError as error:
            print(error)
"""


@pytest.mark.skipif(not hasattr(os, "fork"), reason="this system cannot fork")
def test_forked_workers_are_refused(settings):
    """In a process of its own, so that a hang ends in a failure."""
    command = [sys.executable, "-c", FORKED, settings["beliefs"][0]]
    lines = subprocess.check_output(command, text=True, timeout=120).splitlines()
    assert len(lines) == 2
    assert all("forks of this process" in line and '"spawn"' in line for line in lines)
