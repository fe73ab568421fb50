"""The kernels of the learned feature map, against plain twins."""

from dataclasses import replace
from itertools import combinations_with_replacement

import numpy as np
import polars as pl
import pytest

import shop
from fdvf_fast._native import engine
from fdvf_fast.engine.sampled import SampleRows
from fdvf_fast.engine.step_counts import StepCounts
from fdvf_fast.engine.study import Study
from fdvf_fast.engine.tasks import run
from fdvf_fast.hidden_states.predictive import STATE, fitted_state
from fdvf_fast.loading import load
from fdvf_fast.logs.encode.wide import WIDE

# The kernels work in single precision.
SINGLE = {"rtol": 1e-3, "atol": 1e-3}


@pytest.fixture(scope="module", params=[150, 2500], ids=["in folds", "in one"])
def state(request):
    rows = shop.log(request.param, leaving=0.1)
    rows = rows.with_columns(pl.when(pl.col("age") > 25).then(pl.col("visits", "plan")).name.keep())
    with load(shop.described(rows)) as (dataset,):
        return run(fitted_state(Study(dataset, StepCounts.of_dataset(dataset)[0], 0, 1.0, 0)))


def scrambled(table, seed):
    """So that every entry counts."""
    return np.random.default_rng(seed).normal(0, 0.2, table.shape).astype(np.float32)


def faded(rows, numbers, decay, ahead):
    grid = np.zeros((rows.step.max() + 1, rows.episode.max() + 1, numbers.shape[1]))
    grid[rows.step, rows.episode] = numbers
    step = np.arange(len(grid))
    lag = step - step[:, None] if ahead else step[:, None] - step - 1
    return np.tensordot((lag >= 0) * decay ** np.maximum(lag, 0), grid, 1)[rows.step, rows.episode]


def expanded(states, part):
    factors = states[:, : part.crossed].clip(-3.5, 3.5).T
    products = [a * b for a, b in combinations_with_replacement(factors, 2)]
    return np.column_stack([states[:, : part.kept], *products, np.ones(len(states))])


def test_the_directions_are_linear_in_the_coded_columns(state):
    rows, coding, fitted = (
        SampleRows(state.sample),
        state.reduction.coding,
        state.reduction.directions,
    )
    table = np.vstack([scrambled(fitted.map, 0), scrambled(fitted.additions, 1)])
    table[:-1][~coding.used] = 0
    maker = replace(fitted, map=table[: len(fitted.map)], additions=table[len(fitted.map) :])
    features = coding.features(state.sample.shard.columns[WIDE])
    by_fold = (features @ table[:-1][coding.used] + table[-1]).reshape(rows.count, -1, 16)
    fold = state.sample.shard.unit_hash[rows.episode] % np.uint64(by_fold.shape[1])
    assert (by_fold.shape[1] > 1) == (state.sample.episodes < 1000)
    np.testing.assert_allclose(rows.made(maker), by_fold[np.arange(rows.count), fold], **SINGLE)


@pytest.mark.parametrize("decay", [0.0, 0.6, 1.0])
def test_fading_sums(state, decay):
    rows = SampleRows(state.sample)
    numbers = scrambled(np.empty((rows.count, 3)), 0)
    for made, ahead in (rows.before, False), (rows.ahead, True):
        np.testing.assert_allclose(
            made(numbers, decay), faded(rows, numbers, decay, ahead), **SINGLE
        )


def test_the_predictive_state_is_a_map_of_fading_sums(state):
    rows, sample, fitted = SampleRows(state.sample), state.sample, state.maker
    past, future, known = (
        part._replace(map=scrambled(part.map, seed), kept=5, crossed=3)
        for seed, part in enumerate([fitted.past, fitted.future, fitted.known])
    )
    seen, action = rows.made(fitted.steps.seen), fitted.steps.actions[sample.cell]
    reward = (sample.reward[:, None] - fitted.steps.centre) / fitted.steps.scale
    steps = np.hstack([seen, action, action * reward])
    before, after = (
        sum(
            faded(rows, steps, decay, ahead) @ part.map[:, place * STATE :][:, :STATE]
            for place, decay in enumerate(part.decays)
        )
        for part, ahead in ((past, False), (future, True))
    )
    states = before, after, np.hstack([before, seen]) @ known.map
    maker = replace(fitted, past=past, future=future, known=known)
    found = engine.features(sample.view, maker.on(sample.shard))
    for made, *twin in zip(found, states, (past, future, known), strict=True):
        np.testing.assert_allclose(made, expanded(*twin), **SINGLE)
