"""Each kernel of the loader against plain NumPy."""

import re

import numpy as np
import polars as pl
from hypothesis import given
from hypothesis import strategies as st

from fdvf_fast._native import data as kernels
from fdvf_fast._native import text

SEEDS = st.integers(0, 2**32)
WIDTHS = st.sampled_from([np.int8, np.int16, np.int32, np.int64])


def chunked(values, rng):
    return np.split(values, np.sort(rng.integers(len(values) + 1, size=rng.integers(4))))


def ragged(rng, episodes):
    lengths = (
        rng.integers(1, 6, episodes)
        if rng.random() < 0.5
        else np.full(episodes, rng.integers(1, 6))
    )
    bounds = np.append(0, lengths.cumsum())
    return (
        bounds,
        np.repeat(np.arange(episodes), lengths),
        np.arange(bounds[-1]) - np.repeat(bounds[:-1], lengths),
    )


@given(SEEDS, st.integers(1, 5000), st.lists(WIDTHS, max_size=3), st.sampled_from([2, 90, 2**62]))
def test_intern(seed, rows, widths, spread):
    rng = np.random.default_rng(seed)
    drift = np.arange(rows) // 700 * rng.integers(-9, 9)
    columns = [(rng.integers(spread, size=rows) + drift).astype(width) for width in widths]
    codes, first_rows = kernels.intern([chunked(column, rng) for column in columns], rows)
    table = np.column_stack([np.zeros(rows, np.int64), *columns])
    _, firsts, inverse = np.unique(table, axis=0, return_index=True, return_inverse=True)
    assert np.array_equal(first_rows, np.sort(firsts))
    assert np.array_equal(first_rows[codes], firsts[inverse.ravel()])


@given(SEEDS, st.integers(1, 300), WIDTHS)
def test_changes_and_first_steps(seed, episodes, width):
    rng = np.random.default_rng(seed)
    bounds, episode, position = ragged(rng, episodes)
    assert np.array_equal(kernels.changes(chunked(episode.astype(width), rng)), bounds[1:-1])
    step = (position + rng.integers(-3, 4, episodes)[episode]).astype(width)
    step[rng.integers(len(step))] += rng.integers(-1, 2)
    for consecutive in (True, False):
        wrong = np.diff(step) != 1 if consecutive else np.diff(step) <= 0
        broken = np.flatnonzero(wrong & (position[1:] > 0)) + 1
        firsts, found = kernels.first_steps(chunked(step, rng), bounds, consecutive)
        assert found == (broken[0] if len(broken) else None)
        assert len(broken) or np.array_equal(firsts, step[bounds[:-1]])


@given(SEEDS, st.integers(1, 300))
def test_arrangement(seed, episodes):
    rng = np.random.default_rng(seed)
    bounds, episode, position = ragged(rng, episodes)
    order = np.lexsort((episode, -np.diff(bounds)[episode], position))
    arrangement = kernels.Arrangement(bounds)
    assert np.array_equal(arrangement.order(), episode[order[:episodes]])
    assert np.array_equal(np.diff(arrangement.starts()), np.bincount(position))
    values, out = rng.random(len(order)), np.empty(len(order))
    assert arrangement.numbers(chunked(values, rng), 0, 1, out)
    assert np.array_equal(out, values[order])
    codes, moved = (
        rng.integers(9999, size=len(order), dtype=np.uint16),
        np.empty(len(order), np.uint16),
    )
    arrangement.codes(codes, moved)
    assert np.array_equal(moved, codes[order])
    values[rng.integers(len(values))] = rng.choice([np.nan, -0.1, 1.1])
    assert not arrangement.numbers(chunked(values, rng), 0, 1, out)


@given(SEEDS, st.integers(1, 3000), st.integers(1, 40))
def test_grouping_recoding_and_ranges(seed, rows, count):
    rng = np.random.default_rng(seed)
    groups, steps = rng.integers(count, size=rows, dtype=np.uint32), rng.permutation(rows) - 9
    order, bounds = kernels.group_rows(groups, count, None)
    assert np.array_equal(order, np.argsort(groups, kind="stable"))
    assert np.array_equal(np.diff(bounds), np.bincount(groups, minlength=count))
    assert np.array_equal(kernels.group_rows(groups, count, steps)[0], np.lexsort((steps, groups)))

    table, out = rng.integers(256, size=count, dtype=np.uint8), np.empty(rows, np.uint8)
    kernels.recode(groups, table, out)
    assert np.array_equal(out, table[groups])

    values = rng.random(rows)
    parts = [values[groups == group] for group in range(count)]
    plain = [[len(part), part.min(initial=np.inf), part.max(initial=-np.inf)] for part in parts]
    assert np.array_equal(kernels.ranges(groups, values, count), np.ravel(plain))


@given(SEEDS, st.integers(1, 9000), st.sampled_from([1, 40, 300]), st.booleans())
def test_shared_values(seed, rows, count, spoiled):
    rng = np.random.default_rng(seed)
    codes, first_rows = kernels.intern([[rng.integers(count, size=rows)]], rows)
    values = rng.random(count)[codes]
    values[rng.integers(rows)] *= 1 + spoiled * 2**-52
    found = kernels.shared_values(codes, first_rows, chunked(values, rng))
    if np.array_equal(values[first_rows][codes], values):
        assert np.array_equal(found, values[first_rows])
    else:
        assert found is None


def test_text_hashes_are_xxh3():
    """Folds follow these hashes, so they must never change."""
    assert kernels.text_hashes(pl.Series(["", "abc"]), 0).tolist() == [
        0x2D06800538D394C2,
        0x78AF5F94892F3950,
    ]


@given(st.lists(st.sampled_from([None, "", "a", "é", "a" * 13, "a" * 12 + "b"]), min_size=2))
def test_text_kernels_see_through_slices_and_chunks(texts):
    half = len(texts) // 2
    parts = pl.Series(["x", *texts[:half]]).slice(1), pl.Series(texts[half:], dtype=pl.String)
    column = pl.concat(parts, rechunk=False)
    changes = [row for row in range(1, len(texts)) if texts[row] != texts[row - 1]]
    assert kernels.text_changes(column).tolist() == changes
    kernels.text_codes(column, codes := np.empty(len(texts), np.int32))
    assert codes.tolist() == [list(dict.fromkeys(texts)).index(text) for text in texts]
    alone = [kernels.text_hashes(pl.Series([text], dtype=pl.String), 7)[0] for text in texts]
    assert kernels.text_hashes(column, 7).tolist() == alone


def test_mix_is_splitmix64():
    bits = np.arange(1000, dtype=np.uint64) + np.uint64(0x9E3779B97F4A7C15)
    for shift, factor in ((30, 0xBF58476D1CE4E5B9), (27, 0x94D049BB133111EB), (31, 1)):
        bits = (bits ^ (bits >> np.uint64(shift))) * np.uint64(factor)
    assert np.array_equal(kernels.mix(np.arange(1000, dtype=np.uint64)), bits)


@given(SEEDS, st.integers(1, 200))
def test_wide_values_are_narrowed_and_arranged(seed, episodes):
    rng = np.random.default_rng(seed)
    bounds, episode, position = ragged(rng, episodes)
    values = rng.choice([0.1, -7.0, 1e300, np.nan, np.inf], bounds[-1] + 3)
    pieces = [pl.Series(part, nan_to_null=True) for part in chunked(values, rng)]
    kernels.narrow(pl.concat(pieces)[3:], 2.0, 4.0, found := np.empty(bounds[-1], np.float32))
    plain = np.where(np.isinf(values), values, np.minimum((values - 2) / 4, 2.0**64))[3:]
    assert np.array_equal(found, plain.astype(np.float32), equal_nan=True)

    parts = [found[:, None], rng.random((bounds[-1], 3), np.float32)]
    out = np.empty((bounds[-1], 4), np.float32)
    assert kernels.Arrangement(bounds).singles(parts, out.ravel()) != np.isinf(found).any()
    order = np.lexsort((episode, -np.diff(bounds)[episode], position))
    assert np.array_equal(out, np.hstack(parts)[order], equal_nan=True)


@given(st.lists(st.text("019.e+- ", max_size=5), min_size=1, max_size=3))
def test_a_survey_knows_numbers_as_patterns_do(cells):
    survey = text.Survey([], [], True)
    survey.add(pl.Series(cells))
    values = [cell.strip() for cell in cells if cell.strip()]
    number = r"[+-]?((0|[1-9]\d*)(\.\d*)?|\.\d+)(e[+-]?\d+)?"
    assert survey.numbers == all(re.fullmatch(number, value) for value in values)
    whole = r"[+-]?(0|[1-9]\d*)(\.0*)?"
    assert survey.integers == all(re.fullmatch(whole, value) for value in values)
    assert survey.padded == (values != cells)
