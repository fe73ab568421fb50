"""A decision says whether a policy beats a baseline, where the estimates can tell."""

import math
from dataclasses import dataclass
from typing import Literal, TypeAlias

from fdvf_fast.errors import Notice
from fdvf_fast.results.record import Record
from fdvf_fast.wording import number, span

Verdict: TypeAlias = Literal[
    "better", "within margin", "short of margin", "worse", "no clear difference", "no verdict"
]

# Policies that act alike can differ by rounding, with a standard error that is smaller still.
ROUNDING = 1e-9


@dataclass(frozen=True)
class Difference:
    """This is one policy's value less another's, from the same episodes and the same method."""

    estimate: Record
    baseline: Record
    value: float
    stderr: float
    interval: tuple[float, float]
    warnings: tuple[Notice, ...]

    @property
    def reliable(self) -> bool:
        return not any(notice.unreliable for notice in self.warnings)

    @property
    def usable(self) -> bool:
        return self.reliable and all(map(math.isfinite, self.interval))

    @property
    def rounding(self) -> float:
        size = abs(self.baseline.value)
        return ROUNDING * size if math.isfinite(size) else 0.0

    def excludes(self, other: "Difference") -> bool:
        (lower, upper), (other_lower, other_upper) = self.interval, other.interval
        return max(lower, other_lower) - min(upper, other_upper) > self.rounding


@dataclass(frozen=True)
class Decision:
    """The first method decides. The others can only withhold its verdict, by contradicting it."""

    difference: Difference
    others: list[Difference]
    sign: int
    """This is 1 if more is better, and −1 if less is."""
    margin: float | None
    precision: float
    """Gains and values are all rounded as for this standard error, so that they add up."""

    @property
    def estimate(self) -> Record:
        return self.difference.estimate

    @property
    def figures(self) -> tuple[str, str]:
        """Writes the gain and its interval. Without a verdict, a sign would be read as one."""
        gap, precision = self.difference, self.precision * bool(self.difference.stderr)
        size = number(gap.value, precision, signed=True)
        ends = span(gap.interval, max(precision, gap.stderr / 10), signed=True)
        return ("", "") if self.obstacle else (size, ends)

    @property
    def dissent(self) -> list[str]:
        """Lists the reliable methods whose intervals do not meet the deciding one's."""
        usable = (other for other in self.others if other.usable)
        return [other.estimate.method for other in usable if other.excludes(self.difference)]

    @property
    def verdict(self) -> Verdict:
        difference = self.difference
        if self.obstacle:
            return "no verdict"
        worst, best = sorted(self.sign * end for end in difference.interval)
        if worst > difference.rounding:
            return "better" if worst > -(self.margin or 0) else "short of margin"
        if self.margin is not None and worst > -self.margin:
            return "within margin"
        return "worse" if best < -difference.rounding else "no clear difference"

    @property
    def passes(self) -> bool:
        """Tells whether the metric's guard-rail holds, if it has one."""
        return self.margin is None or self.verdict in ("better", "within margin")

    @property
    def breaks_margin(self) -> bool:
        """Tells whether the whole interval is on the bad side of the margin."""
        best = max(self.sign * end for end in self.difference.interval)
        return self.margin is not None and not self.obstacle and best < -self.margin

    @property
    def obstacle(self) -> str:
        """Says why there is no verdict, and is empty if there is one."""
        difference = self.difference
        if not difference.reliable:
            of_baseline = difference.estimate.reliable and not difference.baseline.reliable
            return "the " + "baseline's " * of_baseline + "estimate is unreliable"
        if not difference.usable:
            return "the method gives no interval"
        if self.dissent:
            return f"{difference.estimate.method} is contradicted by {', '.join(self.dissent)}"
        return ""


def standing(sign: int, gain: float, judged: bool) -> tuple[bool, float]:
    """Sorts policies by their gains, best first, and puts those that were not judged last."""
    return not judged, math.inf if math.isnan(gain) else -sign * gain
