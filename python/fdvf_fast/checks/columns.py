"""For a log with many columns: how each was taken, what it says of the hidden state, and where the
target leaves the log's support."""

from typing import Any

import numpy as np

from fdvf_fast._native import engine
from fdvf_fast.arrays import Flags, Singles, ratio_or
from fdvf_fast.hidden_states.columns import Coding
from fdvf_fast.hidden_states.predictive import State
from fdvf_fast.logs.dataset import Target
from fdvf_fast.logs.encode.wide import FEW_LEVELS, WIDE, Field

TAIL = 0.1
LEAST_ROWS = 100
SURVEYED_ROWS = 30_000


def column_readings(state: State, target: Target) -> list[dict[str, Any]]:
    sample, coding = state.sample, state.reduction.coding
    fields, every = sample.dataset.fields, sample.rows // SURVEYED_ROWS + 1
    firsts = np.cumsum([0, *(field.width for field in fields)])
    carried = np.add.reduceat(np.maximum(state.reduction.loadings, 0), firsts[:-1])
    shares = ratio_or(carried, carried.sum(0), 0.0) @ state.carried
    values = sample.shard.columns[WIDE][: sample.rows : every]
    ratios = engine.rows(sample.view, target.on(sample.shard))[1][::every]
    powers = np.array([np.ones(len(ratios)), ratios, ratios**2], np.float32)

    def reading(index: int, field: Field) -> dict[str, Any]:
        place, end = firsts[index : index + 2].tolist()
        gaps = float(coding.gaps[place:end].mean())
        varies = gaps < 1 and coding.used[np.isin(coding.sources, np.arange(place, end))].any()
        regions = _regions(field, values[:, place], coding, place) if varies else {}
        support, where = _thinnest(regions, powers)
        return {
            "column": field.name,
            "read_as": field.kind if varies else _why_unused(field, gaps),
            "missing": gaps,
            "state_share": float(shares[index] / (shares.sum() or 1)),
            "least_support": support,
            "where": where,
        }

    return [reading(*pair) for pair in enumerate(fields)]


def _why_unused(field: Field, gaps: float) -> str:
    if gaps == 1:
        return "empty"
    return "unused: all labels are rare" if len(field.levels) > FEW_LEVELS else "constant"


def _regions(field: Field, values: Singles, coding: Coding, place: int) -> dict[str, Flags]:
    """Its gaps, its common levels and its tails."""
    levels = coding.keys[coding.places == place].tolist() * (not field.is_array)
    regions = {"missing": np.isnan(values)} | {field.words(key): values == key for key in levels}
    if coding.lines[1, place] > 0 and not (field.is_array or regions["missing"].all()):
        low, high = np.nanquantile(values, [TAIL, 1 - TAIL], method="nearest").tolist()
        regions[f"up to {field.words(low)}"] = values <= low
        regions[f"from {field.words(high)}"] = values >= high
    return regions


def _thinnest(regions: dict[str, Flags], powers: Singles) -> tuple[float | None, str | None]:
    """The least effective share of a region's rows. `powers` are 1, μ and μ²."""
    large = {name: rows for name, rows in regions.items() if np.count_nonzero(rows) >= LEAST_ROWS}
    if not large:
        return None, None
    rows, mass, squares = (powers @ np.array(list(large.values()), np.float32).T).astype(float)
    # Where the log lacks the target's actions, the ratios fall short of 1.
    support = ratio_or(mass**2, rows * squares, 0.0) * np.minimum(mass / rows, 1)
    return float(support.min()), list(large)[support.argmin()]
