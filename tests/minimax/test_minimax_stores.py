"""Every pass gives the same answer in other processes as in this one."""

from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context

import numpy as np
import polars as pl
import pytest

import fdvf_fast as ff
from fdvf_fast.model import examples

pytestmark = pytest.mark.usefixtures("unaudited")


def test_worker_processes_change_nothing(tmp_path):
    model = examples.random_model(3, 3, 2, terminal_probability=0.1)
    logs = model.simulate(examples.uniform_policy(model), 600, 6)
    for (part,), rows in logs.group_by(pl.col("episode") % 2):
        rows.write_parquet(tmp_path / f"{part}.parquet")
    features = ff.Features("observation", "observation")
    methods = [
        ff.FDVF(features, stationary=True),
        ff.Minimax(ff.Windows(1, 1), stationary=True),
        ff.WeightedMinimax(ff.Windows(2, 1)),
        ff.Minimax(ff.Lags(1, 1)),
        ff.WeightedMinimax(ff.Candidates.from_models([model]), median_of_means=3),
        ff.Minimax(ff.Candidates.from_coefficients(features, np.eye(2), np.eye(2))),
    ]
    targets = {"new": examples.random_policy(model)}
    here = ff.compare(tmp_path, targets, methods).to_polars()
    with ProcessPoolExecutor(2, mp_context=get_context("spawn")) as executor:
        there = ff.compare(tmp_path, targets, methods, executor=executor).to_polars()
    np.testing.assert_allclose(there["value", "stderr"], here["value", "stderr"], rtol=1e-5)
