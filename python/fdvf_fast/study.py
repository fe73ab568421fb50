"""One question put to a dataset: a reward metric, a discount, and the steps that count."""

from collections.abc import Callable, Hashable
from dataclasses import dataclass
from functools import cached_property
from itertools import count
from typing import Any, TypeVar, cast

import numpy as np

from fdvf_fast._native import moments
from fdvf_fast.arrays import Floats, Integers
from fdvf_fast.errors import InputError
from fdvf_fast.logs.dataset import Dataset
from fdvf_fast.store.shard import Shard
from fdvf_fast.store.store import Scratch

Shared = TypeVar("Shared")

# Steps that almost no episode reaches are folded into one, if there are more than this many.
LONGEST_THIN_TAIL = 100
THIN_SHARE = 1e-3
THIN_EPISODES = 30


@dataclass(frozen=True)
class Scope:
    """What a pass needs to know of its study. Scratch keys of the study start with `prefix`."""

    metric: int
    steps: int
    discount: float
    prefix: str

    def starts(self, shard: Shard) -> Integers:
        return shard.starts[: self.steps + 1]

    def rows(self, shard: Shard, step: int) -> slice:
        if step >= self.steps or step + 1 >= len(shard.starts):
            return slice(0, 0)
        return slice(shard.starts.item(step), shard.starts.item(step + 1))

    def alive(self, shard: Shard, step: int) -> int:
        rows = self.rows(shard, step)
        return int(rows.stop - rows.start)

    def reward(self, shard: Shard, scratch: Scratch) -> Floats:
        if shard.steps > self.steps:
            return scratch.read(self.prefix + "reward")
        return shard.rewards[self.metric]


class Study:
    """A dataset seen through one metric, with whatever its estimators share."""

    def __init__(self, dataset: Dataset, metric: int, discount: float, seed: int) -> None:
        self.dataset = dataset
        self.store = dataset.store
        self.vocabulary = dataset.vocabulary
        self.targets = dataset.targets
        self.episodes = dataset.episodes
        self.discount = discount
        self.seed = seed
        self.steps = _steps_before_thin_tail(dataset.alive)
        self.alive = dataset.alive[: self.steps]
        self.scope = Scope(metric, self.steps, discount, f"{metric}/")
        self._keys = count()
        self._shared: dict[Hashable, Any] = {}
        self._latest: tuple[Hashable, Any] | None = None
        self.folded_return = 0.0
        """The size, per episode of the log, of the returns that were folded in unweighted."""
        if self.steps < dataset.steps:
            total = self.store.sum(_fold_tail, self.scope)
            self.folded_return = discount**self.steps * total / self.episodes

    def new_key(self) -> str:
        """A scratch key that is no prefix of another."""
        return f"{self.scope.prefix}{next(self._keys)}/"

    def shared(self, name: Hashable, make: Callable[[], Shared]) -> Shared:
        """The result of `make`, worked out once for all estimators."""
        if name not in self._shared:
            self._shared[name] = make()
        return cast(Shared, self._shared[name])

    def latest(self, name: Hashable, make: Callable[[], Shared]) -> Shared:
        """Like `shared`, but only the last result is kept."""
        if self._latest is None or self._latest[0] != name:
            self._latest = None
            self._latest = name, make()
        return cast(Shared, self._latest[1])

    @cached_property
    def reward_moments(self) -> tuple[Floats, Floats]:
        """Each step's mean reward and its deviation, which is 0 if only rounding."""
        rows, mean, squares = np.zeros((3, self.steps))
        for part_rows, part in self.store.map(_reward_moments, self.scope):
            share = part_rows / np.maximum(rows + part_rows, 1)
            gap = part[:, 0] - mean
            squares += part[:, 1] + gap**2 * rows * share
            mean += gap * share
            rows += part_rows
        deviation = np.sqrt(squares / rows)
        return mean, np.where(deviation > 1e-12 * np.abs(mean), deviation, 0.0)

    @cached_property
    def pooled_reward_moments(self) -> tuple[float, float]:
        """As `reward_moments`, over the rows of all steps."""
        means, deviations = self.reward_moments
        mean = float(np.average(means, weights=self.alive))
        deviation = np.sqrt(np.average(deviations**2 + (means - mean) ** 2, weights=self.alive))
        return mean, float(deviation) if deviation > 1e-12 * abs(mean) else 0.0

    @cached_property
    def inflation(self) -> Floats:
        """Per step, the episodes that had a next step for each one whose next step was logged."""
        censored = self.dataset.censored[: self.steps]
        continuing = np.append(self.alive[1:], 0)
        inflation = np.where(continuing > 0, 1 + censored / np.maximum(continuing, 1), 1.0)
        if self.steps == self.dataset.steps:
            unseen = censored[-1] > 0
        else:
            # A folded tail is thin only if its few episodes do not stand for many that were cut.
            share = (self.dataset.alive[self.steps] + censored[-1]) / self.episodes
            unseen = self.discount**self.steps * share * inflation.prod() > 10 * THIN_SHARE
        if unseen:
            raise InputError(
                f"The longest episodes were cut off after {self.steps} steps, so the log says "
                f"too little of later ones. Pass horizon={self.steps} or less, or pool the steps "
                "with method=FDVF(Lags(), stationary=True) and a horizon or a discount."
            )
        return inflation


def episode_lengths(starts: Integers) -> Integers:
    alive = np.diff(starts)
    return np.repeat(np.arange(len(alive), 0, -1), np.diff(alive[::-1], prepend=0))


def _steps_before_thin_tail(alive: Integers) -> int:
    thick = int(np.count_nonzero(alive >= min(THIN_EPISODES, THIN_SHARE * alive[0])))
    return thick if len(alive) - thick > LONGEST_THIN_TAIL else len(alive)


def _fold_tail(shard: Shard, scratch: Scratch, scope: Scope) -> float:
    """Adds the return after the last step kept to that step's reward."""
    if shard.steps <= scope.steps:
        return 0.0
    logged = shard.rewards[scope.metric]
    tail = np.zeros(shard.alive(scope.steps))
    moments.add_returns(shard.starts, logged, scope.steps, scope.discount, tail)
    reward = scratch.create(scope.prefix + "reward", int(shard.starts[scope.steps]))
    reward[:] = logged[: len(reward)]
    reward[shard.rows(scope.steps - 1)][: len(tail)] += scope.discount * tail
    return float(np.abs(tail).sum())


def _reward_moments(shard: Shard, scratch: Scratch, scope: Scope) -> tuple[Floats, Floats]:
    starts = scope.starts(shard)
    rows, out = np.zeros(scope.steps), np.zeros((scope.steps, 2))
    rows[: len(starts) - 1] = np.diff(starts)
    moments.reward_moments(starts, scope.reward(shard, scratch), out)
    return rows, out
