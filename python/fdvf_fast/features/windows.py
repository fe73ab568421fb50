"""One feature for each distinct run of steps in the log: the papers' tabular class."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import KW_ONLY, dataclass
from typing import Literal

import numpy as np
from numpy.typing import NDArray

from fdvf_fast.arrays import Integers, code_type
from fdvf_fast.errors import InputError
from fdvf_fast.features.design import Block, Design, FeatureFamily, PooledDesign, Side
from fdvf_fast.features.limits import MAX_BYTES, SPARSE_BYTES_PER_ENTRY
from fdvf_fast.store.shard import Shard
from fdvf_fast.store.store import Scratch
from fdvf_fast.study import Scope, Study

Hashes = NDArray[np.uint64]
Direction = Literal["history", "future"]

_ODD = np.uint64(0x9E3779B97F4A7C15)
# What a window holds where the episode has no step.
_NOTHING, _CUT_OFF = np.uint64(0), np.uint64(1)


@dataclass(frozen=True)
class Windows(FeatureFamily):
    """The last `history` steps and the next `future` steps, crossed. None takes all of them.

    A step is its observation and action, and with `rewards` its reward, which should then take few
    values. Without `rewards` a future of k steps leaves out the k-th action, which tells nothing.
    """

    history: int | None = 2
    future: int | None = 2
    _: KW_ONLY
    rewards: bool = False

    def __post_init__(self) -> None:
        for name, steps, least in ("history", self.history, 0), ("future", self.future, 1):
            if steps is not None and (not isinstance(steps, int | np.integer) or steps < least):
                raise InputError(
                    f"Windows: {name} must be a whole number from {least}, or None, not {steps!r}."
                )

    @contextmanager
    def designs(self, study: Study) -> Iterator[list[Design]]:
        with self._sides(study, pooled=False) as (histories, futures):
            yield [Design(*sides) for sides in zip(histories, futures, strict=True)]

    @contextmanager
    def pooled(self, study: Study) -> Iterator[PooledDesign]:
        if self.future is None:
            raise InputError(
                "Pooling steps needs a future of fixed length: give Windows a number for future."
            )
        with self._sides(study, pooled=True) as ((history,), (future,)):
            yield PooledDesign(history, future, int(self.future))

    @contextmanager
    def _sides(self, study: Study, pooled: bool) -> Iterator[tuple[list[Side], list[Side]]]:
        self._refuse_oversized(study, pooled)
        key = study.new_key()
        yield (
            self._code(study, "history", pooled, key + "history/"),
            self._code(study, "future", pooled, key + "future/"),
        )
        study.store.drop(key)

    def _code(self, study: Study, direction: Direction, pooled: bool, key: str) -> list[Side]:
        """Numbers the windows that occur, at each step or over all."""
        observation = study.vocabulary.cell_observation
        arguments = study.scope, self, direction, observation, pooled, key
        seen = [np.empty(0, np.uint64)] * (1 if pooled else study.steps)
        for parts in study.store.map(_hash_windows, *arguments):
            seen = [_distinct(np.append(*pair)) for pair in zip(seen, parts, strict=True)]
        study.store.run(_number_windows, study.scope, seen, pooled, key)
        return [
            Side.of(Block("indicator", key + "codes", step, len(windows)))
            for step, windows in enumerate(seen)
        ]

    def _refuse_oversized(self, study: Study, pooled: bool) -> None:
        vocabulary, step = study.vocabulary, np.arange(study.steps)
        lengths = (
            np.minimum(step, study.steps if self.history is None else self.history),
            np.minimum(study.steps - step, self.future or study.steps),
        )
        # One more symbol for the episode's edge. Rewards can make every window distinct.
        symbols = np.inf if self.rewards else vocabulary.cells + 1.0
        with np.errstate(over="ignore"):
            possible = symbols ** np.array(lengths)
        windows = np.minimum(possible, study.alive).sum()
        if pooled:
            windows = np.minimum(possible.max(1), study.alive.sum()).sum()
        size = windows * SPARSE_BYTES_PER_ENTRY / 2
        if size > MAX_BYTES:
            raise InputError(
                f"{self} is too large for this log: up to {windows:,.0f} distinct windows need "
                f"about {size / 2**30:,.1f} GiB, and the limit is {MAX_BYTES >> 30} GiB. Shorten "
                "the windows, or use Lags(), whose size grows only linearly with them."
            )


def _distinct(hashes: Hashes) -> Hashes:
    ordered = np.sort(hashes)
    return ordered[np.append(True, ordered[1:] != ordered[:-1])[: len(ordered)]]


def _mixed(values: Hashes) -> Hashes:
    """A bijection that scatters nearby values, so that windows collide only by chance."""
    values = values + _ODD
    for shift in 32, 29:
        values = (values ^ (values >> np.uint64(shift))) * _ODD
    return values ^ (values >> np.uint64(32))


def _extended(windows: Hashes, symbols: Hashes) -> Hashes:
    return _mixed(windows * _ODD + symbols)


def _ranges(starts: Integers, scope: Scope, pooled: bool) -> list[slice]:
    edges = np.pad(starts, (0, scope.steps + 1 - len(starts)), "edge")
    return [slice(None)] if pooled else [slice(*edges[h : h + 2]) for h in range(scope.steps)]


def _hash_windows(
    shard: Shard,
    scratch: Scratch,
    scope: Scope,
    windows: Windows,
    direction: Direction,
    observation: NDArray[np.uint32],
    pooled: bool,
    key: str,
) -> list[Hashes]:
    starts = scope.starts(shard)
    rows, alive = int(starts[-1]), np.diff(starts)
    symbols = _mixed(shard.cell[:rows].astype(np.uint64))
    if windows.rewards:
        # Adding 0 makes −0 the same reward as 0.
        symbols = _extended(symbols, _mixed((scope.reward(shard, scratch) + 0.0).view(np.uint64)))
    episode = np.arange(rows) - np.repeat(starts[:-1], alive)
    # Each row's neighbour, or an entry past the rows that holds the episode's edge.
    hashes = np.append(np.full(rows, _NOTHING), [_NOTHING, _CUT_OFF])
    if direction == "history":
        length, order = windows.history, list(range(len(alive)))
        neighbour = np.append(np.full(alive[0], rows), episode[alive[0] :])
        neighbour[alive[0] :] += np.repeat(starts[:-2], alive[1:])
        symbols = np.append(symbols, _NOTHING)[neighbour]
    else:
        length, order = windows.future, list(reversed(range(len(alive))))
        edge = rows if shard.censored is None else rows + shard.censored[episode]
        goes_on = episode < np.repeat(np.append(alive[1:], 0), alive)
        neighbour = np.where(goes_on, episode + np.repeat(starts[1:], alive), edge)
    if length is None or length > scope.steps:
        for own in map(shard.rows, order):
            hashes[own] = _extended(hashes[neighbour[own]], symbols[own])
    else:
        if direction == "future":
            last = observation[shard.cell[:rows]].astype(np.uint64)
            hashes[:rows], length = _mixed(symbols if windows.rewards else ~last), length - 1
        for _ in range(length):
            hashes[:rows] = _extended(hashes[neighbour], symbols)
    scratch.create(key + "hashes", rows, np.uint64)[:] = hashes[:rows]
    return [_distinct(hashes[:rows][own]) for own in _ranges(starts, scope, pooled)]


def _number_windows(
    shard: Shard, scratch: Scratch, scope: Scope, seen: list[Hashes], pooled: bool, key: str
) -> None:
    hashes = scratch.read(key + "hashes")
    codes = scratch.create(key + "codes", len(hashes), code_type(max(map(len, seen))))
    for own, windows in zip(_ranges(scope.starts(shard), scope, pooled), seen, strict=True):
        codes[own] = windows.searchsorted(hashes[own])
    scratch.drop(key + "hashes")
