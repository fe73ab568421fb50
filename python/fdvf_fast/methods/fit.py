"""What a method is, and what it returns for each target."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
import polars as pl

from fdvf_fast.arrays import Floats
from fdvf_fast.engine.spread import Influence, Spread
from fdvf_fast.engine.steps import Lane, Test
from fdvf_fast.engine.study import Scope, Study
from fdvf_fast.engine.tasks import Task
from fdvf_fast.findings import Finding


@dataclass(frozen=True)
class Fit:
    value: float
    mix: Floats | None
    """Its influence, as a weight for each column of the spread. None if it has no standard
    error."""
    findings: Sequence[Finding] = ()
    bias: float = 0.0
    """How much bias the interval must allow for."""
    steps: Mapping[str, Floats] = field(default_factory=dict)
    """Readings, one per step."""
    details: Mapping[str, Any] = field(default_factory=dict)
    """Further findings, by name."""
    probe: Test | None = None
    """What it misses of the gain, to first order. None if it is unbiased."""
    needs_memoryless_logging: bool = True
    needs_memoryless_target: bool = True
    """Whether the target must choose from the observation alone."""
    weak: tuple[float, float] | None = None
    """Its noise and its standard error, if they would be others for a gain that barely shows."""
    label: str = ""
    """What results call it, if not by the method's name."""
    exact: bool = False
    """Whether it is the difference of two policies that act alike."""

    def noise(self, spread: Spread) -> float:
        return np.nan if self.mix is None else spread.stderr(self.mix)

    def stderr(self, spread: Spread) -> float:
        return float(np.hypot(self.noise(spread), self.bias))

    def scaled(self, factor: float) -> "Fit":
        mix = None if self.mix is None else factor * self.mix
        return replace(self, value=factor * self.value, mix=mix, bias=abs(factor) * self.bias)

    def minus(self, other: "Fit") -> "Fit":
        return replace(
            self,
            value=self.value - other.value,
            mix=None if self.mix is None or other.mix is None else self.mix - other.mix,
            findings=[*self.findings, *other.findings],
            bias=float(np.hypot(self.bias, other.bias)),
            needs_memoryless_logging=self.needs_memoryless_logging
            or other.needs_memoryless_logging,
            needs_memoryless_target=self.needs_memoryless_target or other.needs_memoryless_target,
        )

    @property
    def pooled(self) -> bool:
        return "pooled_rows" in self.details


@dataclass(frozen=True)
class Draft:
    """Fits that wait for the spread of their influences."""

    influences: Sequence[Influence]
    finish: Callable[[Spread], list[Fit]]
    """One for each target. A method whose question is not the logged mean return adds the logging
    policy's own, if it was asked for."""
    has_logging: bool = False
    gain: Callable[[Spread, int], Fit] | None = None
    """This gives a target's gain, for a method that can do better than to subtract two values."""
    scope: Scope | None = None
    """That of its influences, if not its study's."""

    @staticmethod
    def joined(drafts: Sequence["Draft"]) -> "Draft":
        """The fits of one after those of another."""
        influences = [influence for draft in drafts for influence in draft.influences]
        return Draft(
            influences, lambda spread: [fit for draft in drafts for fit in draft.finish(spread)]
        )


class Method(ABC):
    """An estimator. Instances are frozen settings."""

    @abstractmethod
    def plan(self, study: Study, compared: bool) -> Task[Draft]:
        """All but the last pass. `compared` asks for the logging policy's value too."""

    @property
    @abstractmethod
    def label(self) -> str:
        """What results call it."""

    @property
    def pools_steps(self) -> bool:
        """Whether it learns from the rows past the horizon too."""
        return False

    @property
    def needs_audit(self) -> bool:
        """Whether it can be biased in ways that its own checks miss."""
        return False

    def number_columns(self) -> Mapping[str, pl.Expr]:
        """Further columns to read from the log, by their keys in `Shard.columns`."""
        return {}


def step_readings(lane: Lane, spread: Spread) -> dict[str, Floats]:
    readings = lane.readings(spread)
    return {
        "weight_second_moment": lane.weight_square,
        "least_value": readings.least_value,
        "most_value": readings.most_value,
    }
