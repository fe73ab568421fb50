"""Instructions, threads, spilling and the way propensities are stored change no bit."""

import json
import os
import subprocess
import sys
from pathlib import Path

import polars as pl
import pytest
from plain_estimators import BASELINES
from ragged import Case, random_log, random_policy

import fdvf_fast as ff
from fdvf_fast._native import data
from fdvf_fast.loading import load
from fdvf_fast.logs.schema import plan
from fdvf_fast.model import examples

THREADS = "RAYON_NUM_THREADS", "POLARS_MAX_THREADS", "OPENBLAS_NUM_THREADS"


def by_segment(log):
    """The default, on weighted clusters that span shards and segments."""
    episode = pl.col("episode")
    logs = ff.Logs(log.frame(), cluster=episode % 211, sample_weight=0.3 + episode % 7)
    targets = {str(seed): random_policy(log, seed).table[0] for seed in (0, 1)}
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(plan, "SHARD_EPISODES", 300)
        return ff.compare(logs, targets, by=episode % 2)


def results():
    """Every reading of every kernel's method, with one lane and with several."""
    log = random_log(0, 2500, 7, (8, 3), ending=0.05, censoring=0.02)
    policies = [random_policy(log, *pair) for pair in enumerate(["greedy", "table", "rows"])]
    models = [examples.random_model(states, 8, 3) for states in (20, 40)]
    methods = [
        *("auto", "fdvf", *BASELINES),
        *(ff.FDVF(ff.Beliefs(model)) for model in models),
        ff.FDVF(ff.Lags(2, 2), stationary=True),
        ff.Minimax(ff.Lags(2, 1)),
    ]
    few = random_log(1, 40, 20)
    comparisons = [
        Case(log, policies, 0.95, shards=4).compare(*methods),
        Case(log, policies[:1], shards=2).compare("fdvf", "wdr", ff.FDVF(ff.Lags(1, 1))),
        Case(few, [random_policy(few, 0)], shards=3).compare("auto"),
        by_segment(random_log(2, 1500, 5, ending=0.05)),
    ]
    return [estimate.to_dict() for comparison in comparisons for estimate in comparison]


def results_with(threads, **settings):
    path = os.pathsep.join(str(Path(entry).resolve()) for entry in sys.path)
    inherited = {key: value for key, value in os.environ.items() if "FDVF_FAST" not in key}
    environment = inherited | dict.fromkeys(THREADS, threads) | settings | {"PYTHONPATH": path}
    return json.loads(subprocess.check_output([sys.executable, __file__], env=environment))


def test_threads_instructions_and_spilling_change_no_bit():
    reference = results_with("1")
    assert all(estimate["stderr"] > 0 for estimate in reference)
    ladders = [estimate["diagnostics"]["details"].get("ladder", []) for estimate in reference]
    fitted = {rung["rung"].split(",")[0] for ladder in ladders for rung in ladder}
    assert {"beliefs", "pooled beliefs"} <= fitted
    assert results_with("3", FDVF_FAST_PORTABLE="1", FDVF_FAST_MEMORY_MB="0") == reference


def by_cell(shard):
    return shard.cell_propensity is not None


@pytest.mark.parametrize("varying_from", [0, 1500, 3000])
def test_propensities_kept_by_cell_change_no_bit(varying_from, monkeypatch):
    monkeypatch.setattr(plan, "SHARD_EPISODES", 1000)
    model = examples.random_model(3, 5, 3, terminal_probability=0.1, reward_noise=0.5)
    logs = model.simulate(examples.random_policy(model, 1, exploration=0.7), 3000, 6)
    jitter = 1 - 1e-3 * (pl.col("episode") >= varying_from) * (pl.col("episode") % 2)
    logs = logs.with_columns(pl.col("propensity") * jitter)
    with load(logs) as (dataset,):
        assert sum(dataset.store.map(by_cell)) == varying_from // 1000
    rule = ff.Policy(logged_probability=pl.col("propensity"))
    targets = {str(seed): examples.random_policy(model, seed) for seed in (2, 3)} | {"rule": rule}
    methods = [*BASELINES, "fdvf", ff.FDVF(ff.Lags(1, 1), stationary=True)]
    found = ff.compare(logs, targets, methods, horizon=6).to_polars()
    monkeypatch.setattr(data, "shared_values", lambda *_: None)
    assert ff.compare(logs, targets, methods, horizon=6).to_polars().equals(found)


if __name__ == "__main__":
    print(json.dumps(results()))
