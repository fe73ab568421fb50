"""Instructions, threads and the way propensities are stored change no bit of a result."""

import os
import subprocess
import sys
from pathlib import Path

import numpy as np
import polars as pl
import pytest
from plain_estimators import BASELINES
from ragged import Case, random_log, random_policy
from threadpoolctl import threadpool_limits

import fdvf_fast as ff
from fdvf_fast._native import data, moments
from fdvf_fast.logs import plan
from fdvf_fast.logs.load import load
from fdvf_fast.methods.registry import resolve
from fdvf_fast.model import examples


def results():
    log = random_log(0, 9000, 10, (16, 4), ending=0.05, censoring=0.02)
    policies = [random_policy(log, seed, kind) for seed, kind in enumerate(["table", "steps"])]
    case = Case(log, [*policies, random_policy(log, 2, "rows")], 0.95, shards=7)
    with threadpool_limits(1):
        found = [case.estimates(resolve(name)) for name in [*BASELINES, "fdvf"]]
    random = np.random.default_rng(0)
    blocks = [(None, k, None, 0.0, random.normal(size=(999, k)).astype("f4")) for k in (5, 19)]
    blocks.append((random.integers(9, size=999, dtype="u1"), 9, random.normal(size=999), 0.1, None))
    found += moments.cross(blocks, [(0, 1, 0), (1, 1, 0), (1, 2, 0), (2, 0, 0)], 999)
    for lanes in 1, 4:
        found.append(np.empty((999, lanes)))
        moments.predict((blocks, random.normal(size=(42, lanes))), found[-1])
        found.append(moments.project(blocks, found[-1]))
    return np.concatenate([part.ravel() for part in found]).tobytes().hex()


def results_with(**settings):
    path = os.pathsep.join(str(Path(entry).resolve()) for entry in sys.path)
    inherited = {key: value for key, value in os.environ.items() if key != "FDVF_FAST_PORTABLE"}
    environment = inherited | settings | {"PYTHONPATH": path}
    return subprocess.check_output([sys.executable, __file__], env=environment, text=True)


def test_threads_and_instructions_change_no_bit():
    reference = results_with(RAYON_NUM_THREADS="1")
    assert np.isfinite(np.frombuffer(bytes.fromhex(reference))).all()
    assert results_with(RAYON_NUM_THREADS="3") == reference
    assert results_with(RAYON_NUM_THREADS="1", FDVF_FAST_PORTABLE="1") == reference


def by_cell(shard, scratch):
    return shard.cell_propensity is not None


@pytest.mark.parametrize("varying_from", [0, 1500, 3000])
def test_propensities_kept_by_cell_change_no_bit(varying_from, monkeypatch):
    monkeypatch.setattr(plan, "SHARD_EPISODES", 1000)
    model = examples.random_model(3, 5, 3, terminal_probability=0.1, reward_noise=0.5)
    logs = model.simulate(examples.random_policy(model, 1, exploration=0.7), 3000, 6)
    jitter = 1 - 1e-3 * (pl.col("episode") >= varying_from) * (pl.col("episode") % 2)
    logs = logs.with_columns(pl.col("propensity") * jitter)
    with load(logs) as dataset:
        assert sum(dataset.store.map(by_cell)) == varying_from // 1000
    rule = ff.Policy(logged_probability=pl.col("propensity"))
    targets = {str(seed): examples.random_policy(model, seed) for seed in (2, 3)} | {"rule": rule}
    methods = [*BASELINES, "fdvf", ff.FDVF(ff.Lags(1, 1), stationary=True)]
    found = ff.compare(logs, targets, methods, horizon=6).to_polars()
    monkeypatch.setattr(data, "shared_values", lambda *_: None)
    assert ff.compare(logs, targets, methods, horizon=6).to_polars().equals(found)


if __name__ == "__main__":
    print(results())
