"""One feature for each distinct run of steps in the log: the papers' tabular class."""

from dataclasses import KW_ONLY, dataclass
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from fdvf_fast._native import engine
from fdvf_fast.arrays import Indices, Integers
from fdvf_fast.engine.design import Design, FeatureFamily, FeatureKernel, Side
from fdvf_fast.engine.study import Study, View
from fdvf_fast.engine.tasks import Task, together
from fdvf_fast.errors import InputError
from fdvf_fast.features.limits import MAX_BYTES, SPARSE_BYTES_PER_ENTRY

Hashes = NDArray[np.uint64]


class _Window(NamedTuple):
    ahead: bool
    length: int
    rewards: bool
    observation: Indices
    whole: bool
    """Whether it runs to the episode's edge."""


@dataclass(frozen=True, eq=False)
class Numbered(FeatureKernel):
    """A window's code is its place in `seen[bounds[h]:bounds[h + 1]]`; pooled steps share one
    run."""

    kind = "windows"
    window: _Window
    seen: Hashes
    bounds: Integers

    @property
    def width(self) -> int:
        return int(np.diff(self.bounds).max())


@dataclass(frozen=True)
class _Seen:
    """Distinct pairs of a step and a window's hash, sorted."""

    step: Integers
    hashes: Hashes

    @staticmethod
    def of(step: Integers, hashes: Hashes) -> "_Seen":
        order = np.lexsort((hashes, step))
        step, hashes = step[order], hashes[order]
        fresh = np.append(True, (hashes[1:] != hashes[:-1]) | (step[1:] != step[:-1]))
        return _Seen(step[fresh], hashes[fresh])

    def __add__(self, other: "_Seen") -> "_Seen":
        return _Seen.of(np.append(self.step, other.step), np.append(self.hashes, other.hashes))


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

    def design(self, study: Study, pooled: bool) -> Task[Design]:
        study.require_labels(self)
        if pooled and self.future is None:
            raise InputError(
                "Pooling steps needs a future of fixed length: give Windows a number for future."
            )
        self._refuse_oversized(study, pooled)
        sides = (self._numbered(study, ahead, pooled) for ahead in (False, True))
        families = yield from together(sides)
        history, future = (Side.of("indicator", k, part.width) for k, part in enumerate(families))
        centre, cells = np.zeros(study.steps), study.vocabulary.cells
        return Design(history, future, centre, cells, tuple(families), reach=int(self.future or 1))

    def _numbered(self, study: Study, ahead: bool, pooled: bool) -> Task[Numbered]:
        length = self.future if ahead else self.history
        whole = length is None or length > study.steps
        length = study.steps if length is None or whole else int(length)
        observed = study.vocabulary.cell_observation
        window = _Window(ahead, length, bool(self.rewards), observed, whole)
        seen = yield from study.sum(_seen, window, pooled)
        bounds = seen.step.searchsorted(np.arange((1 if pooled else study.steps) + 1))
        return Numbered(window, seen.hashes, bounds)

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


def _seen(view: View, window: _Window, pooled: bool) -> _Seen:
    hashes = engine.window_hashes(view, window)
    return _Seen.of(view.shard.places()[0][: len(hashes)] * (not pooled), hashes)
