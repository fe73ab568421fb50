"""Forcing each layout of the engine's sums, whatever the size of the log."""

from contextlib import contextmanager

import numpy as np
import pytest

from fdvf_fast._native import engine
from fdvf_fast.engine import moments, tally

SETTINGS = {
    "by cell": [(moments, "ROWS_PER_CELL", 0)],
    "by target": [(moments, "ROWS_PER_CELL", np.inf), (moments, "MOST_KEPT_TERMS", np.inf)],
    "streamed": [(moments, "MOST_KEPT_TERMS", 0), (tally, "MOST_MOVES", 0)],
    "tallied": [],
}
KERNELS = {"add_sums": None, "add_round": "streamed", "tally": "tallied"}


@contextmanager
def forced(layout):
    """Fails unless the layout's kernel ran, since a test would otherwise pass on another."""
    used = set()

    def watched(kernel, name):
        def run(*arguments):
            used.add(name or ("by cell" if arguments[2].by_cell else "by target"))
            return kernel(*arguments)

        return run

    with pytest.MonkeyPatch.context() as patch:
        for setting in SETTINGS[layout]:
            patch.setattr(*setting)
        for kernel, name in KERNELS.items():
            patch.setattr(engine, kernel, watched(getattr(engine, kernel), name))
        yield
    assert layout in used, f"Nothing was summed {layout}."
    assert layout == "streamed" or "streamed" not in used
