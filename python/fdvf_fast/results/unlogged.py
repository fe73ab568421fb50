"""How strong a cause that the log lacks must be to take a verdict away."""

import math
from typing import Any

from fdvf_fast.results.decision import Decision, Difference
from fdvf_fast.results.record import Record
from fdvf_fast.results.words.overview import Name, Sentence

LARGE_RATIO = 10


def strength_of(bias: float) -> float:
    """Solves s / √(1 − s) = `bias` for the strength s."""
    return 2 / (1 + math.hypot(1, 2 / bias)) if bias > 0 else 0.0


def reading(estimate: Record) -> dict[str, Any]:
    """Gives the stored benchmark and scales, which only estimated propensities have."""
    return dict(estimate.diagnostics.details.get("sensitivity", {}))


def scale(gap: Difference) -> float:
    """Gives Σ σν. For policies that see different columns, the sum of theirs bounds it."""
    one, other = (reading(side).get("scales", {}) for side in (gap.estimate, gap.baseline))
    if gap.baseline.policy in one:
        return float(one[gap.baseline.policy])
    return float(sum(list(scales.values())[-1] for scales in (one, other) if scales))


def robustness(decision: Decision) -> float:
    """Gives the least strength that takes the verdict away, or 0 where there is none."""
    worst, best = sorted(decision.sign * end for end in decision.difference.interval)
    least = -(decision.margin or 0)
    room = {
        "better": worst - max(least, 0),
        "short of margin": worst,
        "within margin": worst - least,
        "worse": -best,
    }.get(decision.verdict, 0)
    size = scale(decision.difference)
    return strength_of(room / size) if size > 0 else float(room > 0)


def row(decision: Decision, strength: float | None) -> tuple[Any, ...]:
    """Gives the robustness, the bounds at this strength, and the benchmark with its strength."""
    gap = decision.difference
    stored, (lower, upper) = reading(gap.estimate), gap.interval
    benchmark = stored.get("benchmark"), stored.get("benchmark_strength")
    strength = (benchmark[1] or 0.0) if strength is None else strength
    bias = strength / math.sqrt(1 - strength) * scale(gap)
    return robustness(decision), lower - bias, upper + bias, *benchmark


def sentence(decision: Decision) -> Sentence:
    """Sets a verdict's robustness beside the benchmark. It is empty if there is neither."""
    stored, least = reading(decision.estimate), robustness(decision)
    if not (stored and least):
        return []
    words = decision.estimate.log.terms(
        f"To take this verdict away, an unlogged cause would have to explain {_share(least)} of "
        "what is left of both the action and the outcome, at every step"
    )
    if stored["benchmark"] is None:
        return [words + "."]
    column, size = Name(stored["benchmark"]), _share(stored["benchmark_strength"])
    return [words, "; the strongest logged column, ", column, f", explains {size}."]


def _share(share: float) -> str:
    return f"{100 * share:.2g}%" if 1e-4 < share < 0.99 else f"{share:.0%}"
