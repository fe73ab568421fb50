"""Each moments kernel against dense NumPy algebra."""

import numpy as np
import pytest
from fdvf_fast.methods.lanes import StepArrays
from hypothesis import given
from hypothesis import strategies as st

from fdvf_fast._native import moments

KINDS = st.sampled_from(["indicator", "paired", "dense"])
SEEDS = st.integers(0, 10**6)
ROWS = st.sampled_from([1100, 0, 1, 7, 256, 257])
LANES = st.sampled_from([1, 4])


def close(found, expected):
    np.testing.assert_allclose(found, expected, rtol=1e-10, atol=1e-9)


def random_codes(random, rows):
    size, dtype = [(1, "u1"), (5, "u1"), (64, "u1"), (256, "u1"), (300, "u2"), (9, "u4")][
        random.integers(6)
    ]
    return random.integers(size, size=rows).astype(dtype), size


def random_block(random, kind, rows):
    """A block as the kernels take it, perhaps with ended episodes, and as a matrix."""
    length = rows if random.random() < 0.6 else random.integers(rows + 1)
    codes, size = random_codes(random, length)
    if kind == "dense":
        size = int(random.choice([1, 3, 8, 13, 16, 62, 260]))
        matrix = random.normal(size=(length, size)).astype(np.float32)
        block = None, size, None, 0.0, matrix
    elif kind == "paired":
        values, hot = random.normal(3, 1, length), np.eye(size)[codes]
        matrix = np.stack([hot, hot * (values - 2.5)[:, None]], 2).reshape(length, 2 * size)
        block = codes, size, values, 2.5, None
    else:
        block, matrix = (codes, size, None, 0.0, None), np.eye(size)[codes]
    return block, np.pad(matrix.astype(float), ((0, rows - length), (0, 0)))


def random_linear(random, kinds, rows, lanes):
    parts = [random_block(random, kind, rows) for kind in kinds]
    matrix = np.hstack([np.empty((rows, 0)), *(matrix for _, matrix in parts)])
    return [block for block, _ in parts], random.normal(size=(matrix.shape[1], lanes)), matrix


def random_step(random, rows, lanes):
    """A step, its ratios, and the map from next values to y."""
    cell, cells = random_codes(random, rows)
    reward, propensity = random.normal(size=rows), random.uniform(0.2, 1, rows)
    table, columns = random.random((cells, lanes)), []
    probability = table[cell]
    if random.random() < 0.5:
        table, columns = None, [lane.copy() for lane in probability.T]
    ratio = probability / propensity[:, None]
    if table is not None and random.random() < 0.5:
        ratio, propensity = probability, None
    continuing, imputed = int(random.integers(rows + 1)), random.normal(size=lanes)
    inflation = float(random.choice([1.0, 1.3]))
    stays = (np.arange(rows) < continuing)[:, None]
    cut = (random.random(rows) < 0.5) & ~stays[:, 0] & (inflation > 1)
    step = StepArrays(
        cell, reward, propensity, table, columns, continuing, 0.9, cut, inflation, list(imputed)
    )

    def back_up(value):
        later = np.where(stays, imputed + inflation * (value - imputed), cut[:, None] * imputed)
        return reward[:, None] + 0.9 * later

    return step, cells, ratio, back_up


def next_linear(random, kinds, step, lanes):
    blocks, coefficients, matrix = random_linear(random, kinds, step.continuing, lanes)
    return blocks, coefficients, np.pad(matrix, ((0, len(step.cell) - step.continuing), (0, 0)))


def random_controls(random, cells, lanes):
    controls = random.normal(size=(cells, 4, lanes))
    controls[:, 1] = random.uniform(1, 9, (cells, lanes))
    return controls


def response(controls, cell, ratio, y):
    total, mass, offset, share = controls[cell].transpose(1, 0, 2)
    q = (total - ratio * y) / np.maximum(mass - ratio, 1)
    return ratio * (y - q) + offset + share * q


@pytest.mark.parametrize("left", ["indicator", "paired", "dense"])
@pytest.mark.parametrize("right", ["indicator", "paired", "dense"])
@given(seed=SEEDS, rows=ROWS, weighted=st.booleans())
def test_cross_and_fold(left, right, seed, rows, weighted):
    random = np.random.default_rng(seed)
    blocks, matrices = zip(*(random_block(random, k, rows) for k in (left, right)), strict=True)
    weights = random.random(rows) if weighted else np.ones(rows)
    pairs = [(0, 1, 0), (0, 0, 0), (0, 1, rows // 3)]
    tables = moments.cross(list(blocks), pairs, rows, weights if weighted else None)
    for (i, j, first), table in zip(pairs, tables, strict=True):
        maps = [random.integers(-1, 6, matrices[k].shape[1]) for k in (i, j)]
        merged = [matrices[k] @ np.eye(7)[m, :6] for k, m in zip((i, j), maps, strict=True)]
        found = np.ones((6, 6))
        moments.fold(table, *maps, found)
        close(found, 1 + (merged[0].T * weights)[:, first:] @ merged[1][first:])


@given(seed=SEEDS, rows=ROWS, kinds=st.lists(KINDS, max_size=10), lanes=LANES)
def test_predict_and_project(seed, rows, kinds, lanes):
    random = np.random.default_rng(seed)
    blocks, coefficients, matrix = random_linear(random, kinds, rows, lanes)
    out = np.full((rows, lanes), np.nan)
    moments.predict((blocks, coefficients), out)
    close(out, matrix @ coefficients)
    vector = random.normal(size=(rows, lanes))
    close(moments.project(blocks, vector), matrix.T @ vector)


@given(seed=SEEDS, rows=ROWS, kinds=st.lists(KINDS, max_size=5), lanes=LANES)
def test_ratios_and_back_up(seed, rows, kinds, lanes):
    random = np.random.default_rng(seed)
    step, cells, ratio, back_up = random_step(random, rows, lanes)
    out = np.empty((rows, lanes))
    moments.ratios(step, out)
    close(out, ratio)
    blocks, coefficients, matrix = next_linear(random, kinds, step, lanes)
    sums = np.zeros((cells, 2, lanes))
    close(moments.back_up(step, (blocks, coefficients), out, sums), (ratio**2).sum(0))
    y = back_up(matrix @ coefficients)
    close(out, y)
    close(sums, np.einsum("rc,krl->ckl", np.eye(cells)[step.cell], [ratio * y, ratio]))


@given(seed=SEEDS, rows=ROWS, kinds=st.lists(KINDS, max_size=9), lanes=LANES)
def test_respond(seed, rows, kinds, lanes):
    random = np.random.default_rng(seed)
    step, cells, ratio, _ = random_step(random, rows, lanes)
    blocks, coefficients, matrix = random_linear(random, kinds, rows, lanes)
    controls, totals = random_controls(random, cells, lanes), np.zeros_like(coefficients)
    values = random.normal(size=(rows, lanes))
    expected = response(controls, step.cell, ratio, values)
    moments.respond(step, controls, blocks, values, totals)
    close(totals, matrix.T @ expected)


@given(seed=SEEDS, rows=ROWS, kinds=st.lists(KINDS, max_size=9), lanes=LANES)
def test_weigh(seed, rows, kinds, lanes):
    random = np.random.default_rng(seed)
    step, cells, ratio, back_up = random_step(random, rows, lanes)
    *weight, weight_matrix = random_linear(random, kinds, rows, lanes)
    *later, later_matrix = next_linear(random, kinds[::2], step, lanes)
    controls, memory = random_controls(random, cells, lanes), random.random(lanes)
    value, carry, influence = (random.normal(size=(rows, lanes)) for _ in range(3))
    state, totals = (value.copy(), carry.copy(), influence.copy()), np.zeros_like(later[1])
    readings = moments.weigh(step, controls, (*weight, list(memory)), tuple(later), state, totals)
    weights, next_value = weight_matrix @ weight[1] + memory * carry, later_matrix @ later[1]
    residual = response(controls, step.cell, ratio, back_up(next_value)) - value
    passed_on = 0.9 * step.inflation * ratio * weights
    close(state, [next_value, passed_on, influence + weights * residual])
    close(totals, later_matrix.T @ passed_on)
    extremes = value.min(0, initial=np.inf), value.max(0, initial=-np.inf)
    close(readings, [(weights**2).sum(0), (residual**2).sum(0), *extremes])


@given(seed=SEEDS, steps=st.integers(1, 6), offset=st.sampled_from([0.0, 1e6]))
def test_summaries_of_rewards(seed, steps, offset):
    random = np.random.default_rng(seed)
    alive = np.sort(random.integers(1, 40, steps))[::-1]
    starts = np.append(0, alive.cumsum())
    reward = offset + random.normal(size=starts[-1])
    by_step, out = np.split(reward, starts[1:-1]), np.zeros((steps, 2))
    moments.reward_moments(starts, reward, out)
    close(out, [(part.mean(), part.var() * len(part)) for part in by_step])
    first, returns = steps // 2, np.ones(alive[0])
    moments.add_returns(starts, reward, first, 0.8, returns)
    padded = np.array([np.pad(part, (0, alive[0] - len(part))) for part in by_step[first:]])
    close(returns, 1 + 0.8 ** np.arange(len(padded)) @ padded)


def test_a_code_out_of_range_is_an_error_and_not_a_crash():
    block = np.array([0, 200], np.uint8), 3, np.ones(2), 0.0, None
    with pytest.raises(RuntimeError, match="internal error"):
        moments.predict(([block], np.ones((6, 1))), np.empty((2, 1)))
    with pytest.raises(RuntimeError, match="internal error"):
        moments.project([block], np.ones((2, 1)))
    with pytest.raises(RuntimeError, match="internal error"):
        moments.cross([block], [(0, 0, 0)], 2)
