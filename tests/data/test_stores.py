"""Spilled shards and shards on workers give what shards in memory give, and leave nothing."""

import errno
import signal
import tempfile
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from functools import partial

import numpy as np
import polars as pl
import psutil
import pytest

import executors
import fdvf_fast as ff
from fdvf_fast.loading import load
from fdvf_fast.logs.schema import plan
from fdvf_fast.store.space import ArraySpace
from fdvf_fast.store.store import LocalStore
from log_twin import TARGET, make_log, read, shards_of

LOG = make_log(np.random.default_rng(0).integers(1, 9, 6000))


@pytest.fixture(autouse=True)
def spill(tmp_path_factory, monkeypatch):
    """Small shards, and a folder for temporary files that must end up empty."""
    folder = tmp_path_factory.mktemp("spill")
    monkeypatch.setattr(plan, "SHARD_ROWS", 5000)
    monkeypatch.setattr(tempfile, "tempdir", str(folder))
    yield folder
    left = [*map(str, folder.iterdir()), *open_files(folder)]
    assert [path for path in left if "dask-scratch-space" not in path] == []


def open_files(folder):
    process = psutil.Process()
    held = [*process.open_files(), *getattr(process, "memory_maps", list)()]
    return [file.path for file in held if file.path.startswith(str(folder))]


@pytest.fixture(scope="module")
def sources(tmp_path_factory):
    folder = tmp_path_factory.mktemp("logs")
    named = LOG.with_columns(episode=pl.format("user {}", "episode"))
    LOG.write_parquet(folder / "log.parquet", row_group_size=3000)
    named.write_csv(folder / "log.csv")
    named.write_parquet(folder / "days", partition_by="step")
    return {
        "parquet": folder / "log.parquet",
        "csv": folder / "log.csv",
        "dates": folder / "days",
        "frame": LOG,
        "shuffled": LOG.sample(fraction=1.0, shuffle=True, seed=0),
        "halves": pl.concat([LOG.filter(step=0), LOG.remove(step=0)]).lazy(),
    }


@pytest.fixture(scope="module")
def client(tmp_path_factory):
    with executors.dask_cluster(tmp_path_factory.mktemp("dask")) as (_, client):
        yield client


@pytest.fixture(scope="module")
def processes():
    with executors.process_pool() as pool:
        yield pool


def walk(source, executor=None, between=lambda store, step: ()):
    """What each of some passes gave for each shard."""
    with load(source, {"target": TARGET}, executor=executor) as (dataset,):
        store = dataset.store
        return [store.map(executors.step_rows, step, *between(store, step)) for step in range(5)]


def assert_same(found, expected):
    assert len(expected[0]) > 2
    for passes in zip(found, expected, strict=True):
        assert all(np.array_equal(*pair) for pair in zip(*passes, strict=True))


@pytest.mark.parametrize("source", ["parquet", "dates"])
def test_spilled_shards_give_the_same_bits(sources, source, spill, monkeypatch):
    expected = walk(sources[source])
    monkeypatch.setenv("FDVF_FAST_MEMORY_MB", "0")
    assert_same(walk(sources[source]), expected)
    with load(sources[source]) as (dataset,):
        shards = shards_of(dataset)
        assert open_files(spill) and not shards[0].cell.flags.writeable


def test_an_array_on_disk_keeps_its_values_while_it_is_held():
    with closing(ArraySpace(0)) as space:
        slots = space.keep(np.full(5001, 7, np.uint8)), space.keep(np.ones((2500, 2)))
        first, second = map(space.reader(), slots)
    assert np.all(first == 7) and np.array_equal(second, np.ones((2500, 2)))
    assert second.flags.aligned and not second.flags.writeable


def test_the_thread_count_does_not_change_the_shards(sources, monkeypatch):
    monkeypatch.setenv("RAYON_NUM_THREADS", "1")
    expected = walk(sources["dates"])
    monkeypatch.setenv("RAYON_NUM_THREADS", "3")
    assert_same(walk(sources["dates"]), expected)


@pytest.mark.parametrize("source", ["frame", "shuffled"])
def test_an_error_or_an_interrupt_leaves_no_files(sources, source, monkeypatch):
    def interrupt(rows):
        if rows > 20_000:
            signal.raise_signal(signal.SIGINT)

    monkeypatch.setenv("FDVF_FAST_MEMORY_MB", "0")
    monkeypatch.setattr("fdvf_fast.sources.source._BATCH_ROWS", 1000)
    with pytest.raises(KeyboardInterrupt):
        read(sources[source], progress=interrupt)
    spoilt = sources[source].with_columns(pl.when(pl.col("episode") < 5999).then("reward"))
    with pytest.raises(ff.InputError, match="episode 5999"):
        read(spoilt)


def test_a_full_disk_is_explained(monkeypatch):
    def full(**options):
        raise OSError(errno.ENOSPC, "No space left on device")

    monkeypatch.setenv("FDVF_FAST_MEMORY_MB", "0")
    monkeypatch.setattr(tempfile, "TemporaryFile", full)
    with pytest.raises(OSError, match=r"No space left.*TMPDIR") as raised:
        read(LOG)
    assert raised.value.errno == errno.ENOSPC


@pytest.mark.parametrize("source", ["parquet", "csv", "dates", "frame", "shuffled", "halves"])
@pytest.mark.parametrize("executor", ["client", "processes"])
def test_workers_hold_the_same_shards(sources, source, executor, request):
    assert_same(walk(sources[source], request.getfixturevalue(executor)), walk(sources[source]))


def test_other_executors_and_the_whole_estimate(sources, client):
    keywords = {"behavior": ff.Counts(), "horizon": 6}
    expected = ff.evaluate(sources["dates"], TARGET, "fdvf", **keywords)
    with ThreadPoolExecutor(3) as threads:
        for executor in (threads, client.get_executor()):
            found = ff.evaluate(sources["dates"], TARGET, "fdvf", executor=executor, **keywords)
            assert (found.value, found.stderr) == pytest.approx(
                (expected.value, expected.stderr), rel=1e-10
            )


def test_large_items_run_side_by_side(monkeypatch):
    monkeypatch.setenv("RAYON_NUM_THREADS", "2")
    both = threading.Barrier(2, timeout=60)

    def meet(item):
        if item < 2:
            both.wait()
        return item

    store = LocalStore(ArraySpace(0))
    assert list(store.on_threads(meet, range(9), large=True)) == list(range(9))


@pytest.mark.parametrize("executor", ["client", "processes"])
def test_errors_come_back_from_workers(executor, request):
    executor = request.getfixturevalue(executor)
    with pytest.raises(ff.InputError, match="episode 5999"):
        read(LOG.with_columns(pl.when(pl.col("episode") < 5999).then("reward")), executor=executor)
    with pytest.raises(ff.InputError, match="empty"):
        read(LOG.clear(), executor=executor)

    def fail(store, step):
        if step == 2:
            with pytest.raises(ArithmeticError):
                store.map(executors.fail)
        return ()

    assert_same(walk(LOG, executor, fail), walk(LOG))


@pytest.mark.parametrize("source", ["parquet", "dates"])
def test_a_killed_worker_changes_nothing(sources, source, client, tmp_path):
    def kill(store, step):
        if step != 3:
            return ()
        owners = set(store.map(executors.process))
        assert len(owners) == 2
        if source == "dates":
            psutil.Process(owners.pop()).kill()
            return ()
        (tmp_path / "fuse").touch()
        return [tmp_path / "fuse"]

    client.wait_for_workers(2)
    assert_same(walk(sources[source], client, kill), walk(sources[source]))
    assert not any(client.run(executors.held_runs).values())


@pytest.mark.parametrize("executor", ["client", "processes"])
def test_sums_come_back_fit_for_the_kernels(executor, request):
    """Dask leaves arrays wherever they fell in its message, and kernels refuse misaligned ones."""
    with load(LOG, executor=request.getfixturevalue(executor)) as (dataset,):
        sums = [dataset.store.reduce(partial(executors.ones, size=3**k))[0] for k in range(11)]
    assert [array.ctypes.data % array.itemsize for array in sums] == [0] * 11


def test_shards_come_back_whole_from_a_worker(processes):
    with load(LOG, executor=processes) as (dataset,):
        assert sum(len(shard.cell) for shard in shards_of(dataset)) == LOG.height


def test_dask_s_executor_serves_like_any_other(client):
    assert read(LOG, executor=client.get_executor()) == read(LOG)


def test_a_function_reaches_the_workers_unless_it_holds_what_cannot_travel(processes):
    lock = threading.Lock()
    plain = ff.Policy.from_model(lambda rows: rows["observation"] % 2)
    locked = pl.col("reward").map_batches(lambda x: lock and x, pl.Float64, is_elementwise=True)
    assert read(LOG, plain, executor=processes) == read(LOG, plain)
    with pytest.raises(ff.InputError, match="leave out executor="):
        read(ff.Logs(LOG, reward=locked), executor=processes)
    assert read(ff.Logs(LOG, reward=locked)) == read(LOG)
