"""For a log with many columns: how each was taken, what it says of the hidden state, and where the
target leaves the log's support."""

from typing import Any

import numpy as np

from fdvf_fast._native import engine
from fdvf_fast.arrays import ratio_or
from fdvf_fast.hidden_states.predictive import State
from fdvf_fast.logs.dataset import Target
from fdvf_fast.logs.wide import WIDE, Field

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
        place = int(firsts[index])
        own, levels = values[:, place], coding.keys[coding.places == place]
        regions = {"missing": np.isnan(own)} | {
            field.level(key): own == key for key in levels.tolist()
        }
        if coding.lines[1, place] > 0 and not field.is_array:
            low, high = np.nanquantile(own, [TAIL, 1 - TAIL]).tolist()
            regions |= {
                f"up to {low + field.offset:.4g}": own <= low,
                f"from {high + field.offset:.4g}": own >= high,
            }
        rows, mass, squares = (powers @ np.array(list(regions.values()), np.float32).T).astype(
            float
        )
        # Where the log lacks the target's actions, the ratios fall short of 1.
        support = np.where(
            rows >= LEAST_ROWS,
            ratio_or(mass**2, rows * squares, 0.0) * np.minimum(mass / np.maximum(rows, 1), 1),
            np.inf,
        )
        worst, varies = (
            int(support.argmin()),
            coding.used[np.isin(coding.sources, np.arange(place, firsts[index + 1]))].any(),
        )
        found = bool(np.isfinite(support[worst]) and varies)
        return {
            "column": field.name,
            "read_as": field.kind if varies else "empty" if coding.gaps[place] == 1 else "constant",
            "missing": float(coding.gaps[place]),
            "state_share": float(shares[index] / (shares.sum() or 1)),
            "least_support": float(support[worst]) if found else None,
            "where": list(regions)[worst] if found else None,
        }

    return [reading(*pair) for pair in enumerate(fields)]
