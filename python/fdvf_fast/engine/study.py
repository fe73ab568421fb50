"""One question put to a dataset: a segment, a metric, a discount and the steps that count."""

from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import Any, NamedTuple, TypeVar, cast

import numpy as np

from fdvf_fast.arrays import Floats, Integers, ratio_or
from fdvf_fast.engine.step_counts import LEAST_WEIGHT, StepCounts
from fdvf_fast.engine.tasks import PassRequest, Promise, Task, run
from fdvf_fast.errors import InputError
from fdvf_fast.logs.dataset import Dataset
from fdvf_fast.store.shard import Shard
from fdvf_fast.store.store import HeldStore, merged

Result = TypeVar("Result")

# Steps that under this share of the episodes reach are folded into one, if there are more of them.
LONGEST_TAIL_BY_SHARE = {1e-3: 100, 1e-2: 1000}
MOST_CUT_SHARE = 1e-2
THIN_EPISODES = 30
USUAL_SAMPLE_ROWS = 250_000
# A sample has at least about so many episodes, however long they are.
FEWEST_SAMPLED = 50
# For a sample of a log with many columns.
MOST_WIDE_ROWS = 150_000
MOST_WIDE_VALUES = 1 << 24
LEAST_SEGMENT_SHARE = 0.2


@dataclass(frozen=True)
class Scope:
    """What a pass needs to know of its study."""

    segment: int | None
    metric: int
    discount: float
    inflation: Floats
    """Per step, the episodes that had a next step for each one whose next step was logged."""
    cut: int | None = None
    """The horizon, if the shards go on past it."""
    weight_scale: float | None = None
    projection: Callable[[Shard], Shard] | None = None

    @property
    def steps(self) -> int:
        return len(self.inflation)

    def view(self, shard: Shard) -> "View":
        if self.weight_scale is not None and shard.weight is not None:
            weight = np.maximum(shard.weight * self.weight_scale, LEAST_WEIGHT)
            shard = replace(shard, weight=weight)
        return self.steps_of(shard)

    def steps_of(self, shard: Shard) -> "View":
        shard = shard if self.projection is None else self.projection(shard)
        return View(shard if self.cut is None else shard.first_steps(self.cut), self)


class View(NamedTuple):
    """A shard as the kernels take it. They fold any rewards past the last step into that step."""

    shard: Shard
    scope: Scope


class Study:
    """The rows of one question. `alive` counts each step's episodes, and `mass` is their weight."""

    def __init__(
        self,
        dataset: Dataset,
        step_counts: StepCounts,
        metric: int,
        discount: float,
        seed: int,
        cut: int | None = None,
        whole: "Study | None" = None,
        root: "Study | None" = None,
    ) -> None:
        self.dataset, self.store, self.vocabulary = dataset, dataset.store, dataset.vocabulary
        self.targets = dataset.targets
        self.step_counts = step_counts = step_counts.first_steps(cut)
        self.discount, self.seed = discount, seed
        self.whole = whole or self
        """The study of all segments, whose fitted features this one shares."""
        self.root: Study = root or (self if whole is None else whole.root)
        """This is the study of all segments and the first metric, in which the log is checked."""
        self.episodes, self.longest = int(step_counts.alive[0]), len(step_counts.alive)
        self.steps = _steps_before_thin_tail(step_counts.alive)
        self.alive, self.mass = step_counts.alive[: self.steps], step_counts.mass[: self.steps]
        continuing = np.append(self.mass[1:], 0)
        inflation = 1 + ratio_or(step_counts.censored_mass[: self.steps], continuing, 0.0)
        segment, scale = step_counts.segment, step_counts.scale
        self.scope = Scope(segment, metric, discount, inflation, cut, scale, dataset.projection)
        self._shared: dict[Hashable, Promise[Any]] = {}

    @property
    def inflation(self) -> Floats:
        return self.scope.inflation

    @property
    def is_wide(self) -> bool:
        """Whether the observation is many columns, and not the label in each cell."""
        return bool(self.dataset.fields)

    def require_labels(self, user: object) -> None:
        if self.is_wide:
            raise InputError(
                f"{user} needs an observation that is a few labels, and this log's has numbers, or "
                'too many combinations. Use method="auto", or FDVF(Beliefs()).'
            )

    @property
    def rows(self) -> int:
        return int(self.alive.sum())

    @property
    def reach(self) -> Floats:
        """The share of the episodes that reach each step."""
        return self.mass / self.mass[0]

    @property
    def runs_past_log(self) -> bool:
        """Tells whether the horizon lies past the log, whose longest episodes were cut off."""
        return bool(self.step_counts.censored[-1] and self.steps == self.longest)

    def cut_off_before(self, steps: int) -> "Study":
        """Gives the study of so many steps, in which shorter episodes count as cut off."""
        counts = self.step_counts.first_steps(steps)
        lost, lost_mass = (np.append(-np.diff(part), 0) for part in (counts.alive, counts.mass))
        projection = partial(_cut_off, self.dataset.projection)
        return Study(
            replace(self.dataset, horizon=steps, projection=projection),
            replace(counts, censored=lost, censored_mass=lost_mass),
            *(self.scope.metric, self.discount, self.seed, steps),
            None if self.whole is self else self.whole,
            self.root,
        )

    def shared(self, name: Hashable, make: Callable[[], Task[Result]]) -> Task[Result]:
        """The result of the task that `make` starts, worked out once for all methods."""
        if name not in self._shared:
            self._shared[name] = Promise(make())
        return self._shared[name].wait()

    def finished(self, name: Hashable) -> Any:
        """The result of a shared task, if some method has asked for it."""
        return run(self._shared[name].wait()) if name in self._shared else None

    def sum(self, function: Callable[..., Result], *args: Any) -> Task[Result]:
        """The merged `function(view, *args)` of each shard."""
        return self.sum_blocks(partial(_each_view, function), *args)

    def sum_blocks(self, function: Callable[..., Result], *args: Any) -> Task[Result]:
        """The merged `function(views, *args)` of each block, for sums too large to start often."""
        request = PassRequest(self.store, partial(_on_block, self.scope, function, args))
        yield [request]
        return cast(Result, request.result)

    def sample(self, rows: int = USUAL_SAMPLE_ROWS, *, learning: bool = False) -> "Task[Sample]":
        """Draws about so many rows, as whole episodes that are chosen by their hashes."""
        if values := sum(field.width for field in self.dataset.fields):
            rows = min(rows, rows if learning else MOST_WIDE_ROWS, MOST_WIDE_VALUES // values)
        return self.shared(("sample", rows), partial(self._sample, rows))

    def _sample(self, rows: float) -> "Task[Sample]":
        # Segments together draw little more than the whole log does.
        rows *= max(self.rows / self.whole.rows, LEAST_SEGMENT_SHARE)
        share = max(rows / self.rows, FEWEST_SAMPLED / self.episodes)
        # A few large clusters cannot be kept whole in a bounded sample.
        by_unit = share * self.step_counts.units >= FEWEST_SAMPLED
        parts = yield from self.sum(_draw, min(int(share * 2**64), 2**64 - 1), by_unit)
        return Sample(self, Shard.joined(parts))

    def share_of_episodes(self, share: float, fewest: int) -> "Task[Sample]":
        """Draws a sample that stays in its shards. Long episodes are drawn more often, and weigh
        less, if a step would otherwise have under `fewest`."""
        chances = np.clip(fewest / self.alive, share, 1.0)
        return Sample(self, *(yield from self.sum(_draw_by_length, chances)))

    def require_whole_horizon(self) -> None:
        """Fits by step cannot see past a step at which the longest episodes were cut off."""
        cut = self.step_counts.censored[self.steps - 1]
        unseen = cut > 0
        if self.steps < self.longest:
            # A folded tail is thin only if its few episodes do not stand for many that were cut.
            seen = self.step_counts.alive[self.steps]
            lost = ((seen + cut) * self.inflation.prod() - seen) / self.episodes
            unseen = self.discount**self.steps * lost > MOST_CUT_SHARE
        if unseen:
            raise InputError(
                f"The longest episodes were cut off after {self.steps} steps, so the log says "
                f"too little of later ones. Pass horizon={self.steps} or less, or pool the steps "
                "with method=FDVF(Lags(), stationary=True) and a horizon or a discount."
            )


class Sample(Study):
    """Some of a study's episodes, in memory, with that study's steps."""

    def __init__(self, study: Study, *parts: Shard) -> None:
        """Passes over several `parts` run on as many threads."""
        dataset = replace(study.dataset, store=HeldStore(*parts), projection=None)
        step_counts = merged(StepCounts.of_shard(part, None) for part in parts)
        super().__init__(dataset, step_counts, study.scope.metric, study.discount, study.seed)
        self.steps = min(study.steps, self.longest)
        self.alive, self.mass = step_counts.alive[: self.steps], step_counts.mass[: self.steps]
        self.scope = replace(self.scope, inflation=study.inflation[: self.steps])
        self._parts = parts

    @cached_property
    def shard(self) -> Shard:
        return self._parts[0] if len(self._parts) == 1 else Shard.joined(self._parts)

    @property
    def view(self) -> View:
        return View(self.shard, self.scope)

    @property
    def starts(self) -> Integers:
        return self.shard.starts[: self.steps + 1]

    def part(self, rows: int) -> "Sample":
        return self if rows >= self.rows else run(self.sample(rows))

    @property
    def cell(self) -> Any:
        return self.shard.cell[: self.starts[-1]]

    @property
    def reward(self) -> Floats:
        return self.shard.rewards[self.scope.metric][: self.starts[-1]]

    def places(self) -> tuple[Integers, Integers]:
        """Each row's step and episode."""
        return replace(self.shard, starts=self.starts).places()


def _steps_before_thin_tail(alive: Integers) -> int:
    steps = len(alive)
    for share, longest in LONGEST_TAIL_BY_SHARE.items():
        thick = int(np.count_nonzero(alive >= min(THIN_EPISODES, share * alive[0])))
        steps = thick if len(alive) - thick > longest else steps
    return steps


def _cut_off(projection: Callable[[Shard], Shard] | None, shard: Shard) -> Shard:
    shard = shard if projection is None else projection(shard)
    return replace(shard, censored=np.ones(shard.episodes, bool))


def _on_block(
    scope: Scope, function: Callable[..., Any], args: Any, shards: Sequence[Shard]
) -> Any:
    views = [scope.view(shard) for shard in shards if scope.segment in (None, shard.segment)]
    return function(views, *args) if views else None


def _each_view(function: Callable[..., Any], views: Sequence[View], *args: Any) -> Any:
    return merged(function(view, *args) for view in views)


def _draw(view: View, highest: int, by_unit: bool) -> list[Shard]:
    hashes = view.shard.unit_hash if by_unit else view.shard.episode_hash
    chosen = np.flatnonzero(hashes <= np.uint64(highest))
    return [view.shard.take(chosen)] if len(chosen) else []


def _draw_by_length(view: View, chances: Floats) -> list[Shard]:
    shard = view.shard
    chance = chances.take(shard.lengths(np.arange(shard.episodes)) - 1, mode="clip")
    chosen = np.flatnonzero(shard.episode_hash <= chance * 2.0**64)
    if chances[-1] > chances[0]:
        shard = replace(shard, weight=shard.weights * chances[0] / chance)
    return [shard.take(chosen)] if len(chosen) else []
