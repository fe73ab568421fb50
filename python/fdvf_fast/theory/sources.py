"""A source runs a visitor over the paths of some steps: over all of them, or over a sample.

Work is cut by its size alone and merged in order, so threads never change a result. Python
regains control several times a second, so that Ctrl-C works.
"""

from collections import deque
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import cached_property, lru_cache, partial
from typing import Any

import numpy as np

from fdvf_fast._native import theory
from fdvf_fast.arrays import Flags, Floats, Integers, sums_by
from fdvf_fast.errors import InputError
from fdvf_fast.model.policies import StateChain
from fdvf_fast.model.tables import at
from fdvf_fast.theory.setting import MAX_NUMBERS, Setting
from fdvf_fast.threads import ordered_map

_FLAGS_PER_LEVEL = 4_000_000
_FLAGS_IN_ALL = 100_000_000
_BEYOND_LISTING = 13
"""Past 10 to this power, a count only goes into a refusal."""
Gathered = dict[str, Any]
NewVisitor = Callable[[], theory.Visitor]

# Work is counted in multiplications: see `path_cost`.
MAX_WORK = 2e12  # An exact request beyond this is refused.
AUTO_WORK = 1e10  # `auto` lists every path if that takes no more than this.
PARTIAL_WORK = 2e8  # Otherwise it lists the steps that take this much, and samples the others.
_WORK_PER_CALL = 2e8
_MAX_SHARES = 64
_NUMBERS_PER_WALK = 1 << 20
_FEWEST_PER_STATE = 4
_BATCH = 256  # The Rust sampler steps so many episodes together.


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
    """Counts the histories or futures that have positive probability, without listing them.

    Which cells can extend a path depends only on the support of its vector, so paths are counted by
    support. Where supports are too many, their union stands in for all, which gives an upper bound.
    """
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


def path_cost(setting: Setting) -> int:
    return setting.tables.states**2 + 24


@dataclass(frozen=True)
class Enumeration:
    """This source walks through every history or future of its steps, depth first."""

    setting: Setting
    futures: bool
    steps: range
    counts: PathCounts
    method = "exact"

    @property
    def length(self) -> int:
        """This is the length of the longest paths."""
        return self.setting.horizon - self.steps[0] if self.futures else self.steps[-1]

    def run(self, new_visitor: NewVisitor) -> Gathered:
        visitors = [new_visitor() for _ in range(self._shares())]
        deque(self._advance(visitors), 0)
        return _merge(visitor.take() for visitor in visitors)

    def stream(self, new_visitor: NewVisitor) -> Iterator[Gathered]:
        """Yields what each visitor holds, every time that it pauses."""
        for visitor in self._advance([new_visitor() for _ in range(min(self._shares(), 16))]):
            yield visitor.take()

    def _shares(self) -> int:
        states, levels = self.setting.tables.states, self.length + 1
        work = self.counts.paths[:levels].sum() * path_cost(self.setting)
        blocks = min(_NUMBERS_PER_WALK, levels * 600 * (3 * states + 4 + levels))
        room = MAX_NUMBERS // (2 * len(self.steps) * states**2 + 2 * blocks)
        return int(max(1, min(work // 5e7, room, _MAX_SHARES)))

    def _advance(self, visitors: list[theory.Visitor]) -> Iterator[theory.Visitor]:
        paths = self.counts.paths[: self.length + 1]
        plenty = np.flatnonzero(paths >= 64 * len(visitors))
        level = max(int(plenty[0] if len(plenty) else paths.argmax()), 1)
        native, shares = self.setting.native, len(visitors)
        budget = int(_WORK_PER_CALL / 2 // path_cost(self.setting)) + 1
        running = [
            (native.walk(self.futures, self.length, (share, shares, level), visitor), visitor)
            for share, visitor in enumerate(visitors)
        ]
        while running:
            done = list(ordered_map(lambda pair: pair[0].advance(pair[1], budget), running))
            yield from (visitor for _, visitor in running)
            running = [pair for pair, finished in zip(running, done, strict=True) if not finished]


@dataclass(frozen=True)
class Sampling:
    """Histories come from ordinary episodes. Futures must be seen from every state at every
    step, so their episodes start evenly over the states, and more start wherever few arrive."""

    setting: Setting
    futures: bool
    steps: range
    samples: int
    seed: int
    method = "monte_carlo"

    @cached_property
    def episodes(self) -> Integers:
        """This counts the episodes that have started by each step."""
        if not self.futures:
            return np.full(len(self.steps), self.samples)
        return self._plan[0][:: self.setting.tables.states][1:]

    def stderr(self, sums: Floats, squares: Floats) -> Floats:
        """Gives the standard errors of sums [steps, …] over episodes, from their terms' squares.

        It ignores that starts are stratified, which errs on the large side.
        """
        count = self.episodes.reshape(-1, *[1] * (sums.ndim - 1))
        return np.asarray(np.sqrt(np.maximum(squares - sums**2 / count, 0) * count / (count - 1)))

    def run(self, new_visitor: NewVisitor) -> Gathered:
        native, total = self.setting.native, int(self.episodes[-1])
        size = max(int(_WORK_PER_CALL // (self.setting.horizon * path_cost(self.setting))), 8)
        size = min(size, max(total // 16, 2 * _BATCH))
        size = size - size % _BATCH or size

        def part(first: int) -> Gathered:
            visitor, episodes = new_visitor(), (first, min(first + size, total))
            if self.futures:
                native.sample_futures(visitor, self.seed, episodes, self._plan)
            else:
                native.sample_histories(visitor, self.seed, episodes, total)
            return visitor.take()

        return _merge(ordered_map(part, range(0, total, size)))

    @cached_property
    def _plan(self) -> tuple[Integers, Floats, Floats]:
        """The sampler takes the running count of starts, the expected crowds, and mass gains."""
        each = -(-self.samples // int(self.setting.live.sum()))
        floor = max(each // 2, 1)
        starts, crowds = self._top_up(each, floor)
        while starts[1:].sum() > self.samples / 2 and floor > _FEWEST_PER_STATE:
            floor = max(floor // 2, _FEWEST_PER_STATE)
            starts, crowds = self._top_up(each, floor)
        scales = np.append(self.setting.outcome_grams[1], 0)
        return np.append(0, np.cumsum(starts)), crowds, np.exp(np.diff(scales))

    def _top_up(self, each: int, floor: int) -> tuple[Integers, Floats]:
        setting = self.setting
        chain = StateChain(setting.tables, setting.behavior)
        starts = np.zeros((len(self.steps), setting.tables.states), np.int64)
        crowds, arriving = np.zeros(starts.shape), np.zeros(starts.shape[1])
        for step in self.steps:
            wanted = (floor if step else each) * setting.live
            starts[step] = np.ceil(np.maximum(wanted - arriving, 0))
            crowds[step] = arriving + starts[step]
            arriving = crowds[step] @ chain.step(step)[0]
        return starts, crowds


Source = Enumeration | Sampling


def enumeration(setting: Setting, futures: bool, steps: range) -> Enumeration:
    """Plans a walk through every path of these steps, or refuses if it could not finish."""
    length = setting.horizon - steps[0] if futures else steps[-1]
    counts = count_paths(setting, futures, length)
    limit = MAX_WORK / path_cost(setting)
    if counts.paths.sum() > limit:
        level = int(counts.log10.argmax())
        step = setting.horizon - level if futures else level
        raise InputError(
            f"step {step} has {counts.describe(level)} {'futures' if futures else 'histories'},"
            f" and at most {limit:.1e} paths can be listed with {setting.tables.states} states:"
            " shorten the horizon, or use Monte Carlo where it is offered"
        )
    return Enumeration(setting, futures, steps, counts)


def choose_sources(
    setting: Setting, futures: bool, method: str, samples: int, seed: int
) -> list[Source]:
    """Chooses sources that cover every step once, in order, by the `method` of `Problem`."""
    horizon = setting.horizon
    if method == "exact":
        return [enumeration(setting, futures, range(horizon))]
    if method == "monte_carlo":
        return [Sampling(setting, futures, range(horizon), samples, seed)]
    counts = count_paths(setting, futures, horizon - (not futures))
    work = np.cumsum(counts.paths)[int(futures) :] * path_cost(setting)
    listed = horizon if work[-1] <= AUTO_WORK else int((work <= PARTIAL_WORK).sum())
    border = horizon - listed if futures else listed
    early, late = range(border), range(border, horizon)
    exact = Enumeration(setting, futures, late if futures else early, counts)
    sampled = Sampling(setting, futures, early if futures else late, samples, seed)
    ordered: list[Source] = [sampled, exact] if futures else [exact, sampled]
    return [source for source in ordered if source.steps]


def _merge(parts: Iterator[Gathered]) -> Gathered:
    total = next(parts)
    for part in parts:
        total["sums"] += part["sums"]
        if "maxima" in total:
            np.maximum(total["maxima"], part["maxima"], out=total["maxima"])
    return total
