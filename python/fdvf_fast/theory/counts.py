"""The histories or futures that have positive probability are counted without being listed.

Which cells can extend a path depends only on the support of its vector, so paths are counted by
support. Where supports are too many, their union stands in for all, which gives an upper bound.
"""

from dataclasses import dataclass
from functools import lru_cache, partial
from typing import Any

import numpy as np

from fdvf_fast.arrays import Flags, Floats, sums_by
from fdvf_fast.model.tables import at
from fdvf_fast.theory.setting import Setting

_FLAGS_PER_LEVEL = 4_000_000
_FLAGS_IN_ALL = 100_000_000
_BEYOND_LISTING = 13
"""Past 10 to this power, a count only goes into a refusal."""


@dataclass(frozen=True)
class PathCounts:
    """There is a count for each length from 0. Futures that end early count up to the horizon."""

    log10: Floats
    exact: Flags

    @property
    def paths(self) -> Floats:
        return np.asarray(10 ** np.minimum(self.log10, 200))

    def describe(self, length: int) -> str:
        power = float(self.log10[length])
        count = f"{10**power:,.0f}" if power < 12 else f"{10 ** (power % 1):.1f}e{power // 1:.0f}"
        return count if self.exact[length] else f"up to {count}"


def count_paths(setting: Setting, futures: bool, longest: int) -> PathCounts:
    tables = setting.tables
    supports = (np.ones(tables.states, bool) if futures else tables.initial > 0)[None]
    counts, power = np.ones(1), 0.0
    log10, exact = np.zeros(longest + 1), np.ones(longest + 1, bool)
    width, spent = tables.observations * tables.actions * tables.states, 0
    # Long horizons ask the same question at every step.
    extend = lru_cache(4)(partial(_extended, setting, futures))
    settled = tables.settled(setting.behavior)
    for length in range(1, longest + 1):
        step = setting.horizon - length if futures else length - 1
        if futures and length > 1 and tables.terminal.any():
            counts = np.append(counts * 10 ** min(power, 0), 10 ** -max(power, 0))
            supports, power = np.vstack([supports, tables.terminal]), max(power, 0)
        crowded = len(supports) * width > _FLAGS_PER_LEVEL or spent > _FLAGS_IN_ALL
        if len(supports) > 1 and (crowded or power > _BEYOND_LISTING):
            supports, counts = np.atleast_2d(supports.any(axis=0)), counts.sum(keepdims=True)
            exact[length:] = False
        spent += len(supports) * width
        supports, parent, child = extend(min(step, settled), supports.tobytes())
        counts = sums_by(child, counts[parent], len(supports))
        total = counts.sum()
        power += np.log10(total) if total else 0.0
        log10[length] = power if total else -np.inf
        counts = counts / (total or 1)
    return PathCounts(log10, exact)


def _extended(setting: Setting, futures: bool, step: int, packed: bytes) -> tuple[Any, ...]:
    """Gives the distinct supports one step longer, and the parent and child of each extension."""
    tables, states = setting.tables, setting.tables.states
    supports, emits = np.frombuffer(packed, bool).reshape(-1, states), tables.emission(step).T > 0
    parents, found = [], []
    for action, moves in enumerate(at(tables.moves, step)):
        seen = emits[at(setting.behavior, step)[:, action] > 0]
        before = (moves @ (1.0 * supports.T)).T > 0 if futures else supports
        grown = (before[:, None, :] & seen).reshape(-1, states)
        if not futures:
            grown = ((1.0 * grown) @ moves > 0) & setting.live
        possible = np.flatnonzero(grown.any(axis=1))
        parents.append(possible // max(len(seen), 1))
        found.append(np.packbits(grown[possible], axis=1))
    rows = np.ascontiguousarray(np.concatenate(found))
    keys = rows.view(f"V{rows.shape[1]}").ravel()
    _, first, child = np.unique(keys, return_index=True, return_inverse=True)
    children = np.unpackbits(rows[first], axis=1, count=states).astype(bool)
    return children, np.concatenate(parents), child
