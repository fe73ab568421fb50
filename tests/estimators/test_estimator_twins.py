"""Every estimator against its plain twin: values and standard errors."""

from functools import partial

import numpy as np
import plain_estimators as plain
import pytest
from fdvf_fast.features.design import Block, Design, Side
from fdvf_fast.methods.lanes import Lanes
from fdvf_fast.methods.sweep import fit_values, weigh_errors
from hypothesis import given
from hypothesis import strategies as st
from ragged import cases
from threadpoolctl import threadpool_limits

from fdvf_fast import FDVF, Lags
from fdvf_fast.methods.fdvf import solvers_for
from fdvf_fast.methods.fit import Influence, spread_of
from fdvf_fast.methods.registry import resolve


@pytest.fixture(autouse=True, scope="module")
def one_blas_thread():
    with threadpool_limits(1):
        yield


@pytest.mark.parametrize("name", plain.BASELINES)
@given(case=cases())
def test_baseline(name, case):
    expected = [plain.BASELINES[name](case.log, policy, case.discount) for policy in case.policies]
    np.testing.assert_allclose(case.estimates(resolve(name)), expected, rtol=1e-9, atol=1e-10)


@given(case=cases(episodes=(900, 60)), history=st.integers(0, 4), future=st.integers(1, 4))
def test_fdvf(case, history, future):
    features = partial(plain.lag_features, case.log, history=history, future=future)
    expected = [plain.fdvf(case.log, policy, case.discount, features) for policy in case.policies]
    found = case.estimates(FDVF(Lags(history, future)))
    np.testing.assert_allclose(found, expected, rtol=1e-6, atol=1e-7)


def _store_matrix(shard, scratch, key, matrix, alive):
    members = (shard.episode_hash * np.uint64(pow(0x9E3779B97F4A7C15, -1, 1 << 64))).astype(int)
    rows = matrix[:, members][alive[:, members]]
    scratch.create(key, rows.shape, np.float32)[:] = rows


@given(
    case=cases(episodes=(600,), kinds=("steps",)),
    width=st.sampled_from([3, 8, 13]),
    shares=st.sampled_from([[0.35], [0.0, 0.35, 0.7, 1.0]]),
)
def test_fdvf_with_memory_and_dense_blocks(case, width, shares):
    log, study = case.log, case.study()
    noise = np.random.default_rng(width).normal(size=(2, log.steps, log.episodes, width))
    signal = np.stack([np.roll(log.reward, 1, 0) * (log.length > 0), log.reward])
    past, ahead = (noise + signal[..., None]).astype(np.float32)
    for key, matrix in ("past", past), ("ahead", ahead):
        study.store.run(_store_matrix, key, matrix, log.alive)

    def features(step):
        psi, phi = plain.lag_features(log, step, 2, 2)
        alive = log.alive[step][:, None]
        return np.hstack([psi, past[step] * alive]), np.hstack([phi, ahead[step] * alive])

    with Lags(2, 2).designs(study) as designs:
        designs = [
            Design(
                design.history + Side.of(Block("dense", "past", step, width)),
                design.future + Side.of(Block("dense", "ahead", step, width)),
            )
            for step, design in enumerate(designs)
        ]
        solvers, memory = solvers_for(study, designs), np.array(shares)
        lanes = Lanes(study, study.targets[:1] * len(memory))
        readings = weigh_errors(study, fit_values(lanes, solvers), solvers, memory)
    influences = [Influence(readings.key, lane) for lane in range(len(memory))]
    stderr = spread_of(study.store, study.episodes, influences).stderr
    expected = [plain.fdvf(log, case.policies[0], case.discount, features, t) for t in shares]
    found = np.column_stack([readings.first_value, stderr])
    np.testing.assert_allclose(found, expected, rtol=1e-6, atol=1e-7)
