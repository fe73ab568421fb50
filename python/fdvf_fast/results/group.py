"""One metric's estimates by one method in one segment, and the differences among them."""

from collections.abc import Mapping
from dataclasses import dataclass, field

import numpy as np
from scipy.special import ndtri

from fdvf_fast.arrays import Floats
from fdvf_fast.errors import Notice
from fdvf_fast.results.decision import Difference
from fdvf_fast.results.estimate import Estimate
from fdvf_fast.results.intervals import Leeway, confidence_interval, joint_level
from fdvf_fast.stored import Stored


@dataclass(frozen=True)
class Group(Stored):
    """Each target, then the logging policy. Entry (i, j) of an array is about i's value less
    j's."""

    estimates: tuple[Estimate, ...]
    gaps: Floats
    stderrs: Floats
    """These are the noise, with any bias that is allowed for as noise."""
    noise: Floats
    planning_stderrs: Floats
    """A sample size is planned by these, which older releases stored apart from `stderrs`."""
    freedom: Floats
    notices: Mapping[tuple[int, int], tuple[Notice, ...]]
    """These are for i < j. A pair that is left out has the warnings of both its gains."""
    covariance: Floats
    """Of the gains over any common baseline."""
    sign: int = 1
    margin: float | None = None
    leeways: Floats | None = None
    """Each entry has the ratio of a difference's `Leeway`, and its reach below and above."""
    by_step: tuple["Group", ...] = ()
    """These answer the same question at growing horizons, if that was asked for."""
    _levels: dict[tuple[int, bool], float] = field(default_factory=dict, init=False, repr=False)
    """The joint levels found so far: each takes many draws."""

    @property
    def first(self) -> Estimate:
        return self.estimates[0]

    def differences(self, base: int, joint: bool) -> list[Difference]:
        """Of each other target."""
        level = self._level(base, joint)
        return [self.difference(index, base, level) for index in self._others(base)]

    def difference(self, index: int, base: int, level: float) -> Difference:
        gap, stderr = float(self.gaps[index, base]), float(self.stderrs[index, base])
        leeway = self._leeway(index, base)
        plain = confidence_interval(gap, stderr, level, self.freedom[index, base])
        interval, stderr = leeway.widened(plain), float(np.hypot(stderr, leeway.allowance(gap)))
        notices = self.notices.get((min(index, base), max(index, base)))
        if notices is None:
            last = len(self.estimates) - 1
            notices = tuple(dict.fromkeys(self.notices[index, last] + self.notices[base, last]))
        pair = self.estimates[index], self.estimates[base]
        return Difference(*pair, gap, stderr, interval, notices)

    def could_be_best(self, index: int) -> bool:
        """Hsu's comparisons with the best: no other target is shown to beat it."""
        others, tail = self._others(index), 1 - self.first.level

        def beaten(level: float) -> bool:
            rivals = (self.difference(other, index, max(level, 0.0)) for other in others)
            usable = (gap for gap in rivals if gap.usable)
            return any(min(self.sign * end for end in g.interval) > g.rounding for g in usable)

        # The exact level is slow to find, and lies between these two.
        if not beaten(1 - 2 * tail):
            return True
        if beaten(1 - 2 * tail / len(others)):
            return False
        return not beaten(self._level(index, True, one_sided=True))

    def episodes_needed(self, gain: float, power: float, base: int) -> list[int | None]:
        """Counts the episodes for a verdict on each other target. None means the log cannot say."""
        found: list[int | None] = []
        critical = ndtri((1 + self._level(base, True)) / 2)
        for index, gap in zip(self._others(base), self.differences(base, True), strict=True):
            noise = self.noise[index, base]
            if not (gap.usable and noise > 0):
                found.append(None)
                continue
            detectable = critical * self.planning_stderrs[index, base] + ndtri(power) * noise
            # The estimate may understate the gain, by up to its ratio. Half of that is planned for.
            understated = self._leeway(index, base).ratio
            episodes = self.first.log.episodes * understated * (max(detectable, 0) / gain) ** 2
            found.append(max(int(np.ceil(episodes)), 1) if episodes < 2**62 else None)
        return found

    def _leeway(self, index: int, base: int) -> Leeway:
        return Leeway() if self.leeways is None else Leeway(*self.leeways[index, base].tolist())

    def _others(self, base: int) -> list[int]:
        return [index for index in range(len(self.estimates) - 1) if index != base]

    def _level(self, base: int, joint: bool, *, one_sided: bool = False) -> float:
        if not joint:
            return self.first.level
        if (base, one_sided) not in self._levels:
            found = joint_level(self._of_gains(base), self.first.level, one_sided=one_sided)
            self._levels[base, one_sided] = found
        return self._levels[base, one_sided]

    def _of_gains(self, base: int) -> Floats:
        """The covariance of the other targets' gains over this one."""
        others, whole = self._others(base), self.covariance
        with np.errstate(invalid="ignore", over="ignore"):
            shared = whole[others, base]
            among = whole[np.ix_(others, others)]
            return np.asarray(among - shared - shared[:, None] + whole[base, base])
