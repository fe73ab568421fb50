"""What a method is, and what it returns for each target."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
import polars as pl

from fdvf_fast.arrays import Floats
from fdvf_fast.engine.covariance import Influence, JointCovariance
from fdvf_fast.engine.steps import TargetSolution, Test
from fdvf_fast.engine.study import Scope, Study
from fdvf_fast.engine.tasks import Task
from fdvf_fast.findings import Finding
from fdvf_fast.results.intervals import Leeway


@dataclass(frozen=True)
class Fit:
    value: float
    contrast: Floats | None
    """Its influence, as a weight for each column of the spread. None if it has no standard
    error."""
    findings: Sequence[Finding] = ()
    bias: float = 0.0
    """This much bias of either sign is allowed for as if it were noise."""
    steps: Mapping[str, Floats] = field(default_factory=dict)
    """Readings, one per step."""
    details: Mapping[str, Any] = field(default_factory=dict)
    """Further findings, by name."""
    probe: Test | None = None
    """What it misses of the gain, to first order. None if it is unbiased."""
    needs_memoryless_logging: bool = True
    needs_memoryless_target: bool = True
    """Whether the target must choose from the observation alone."""
    label: str = ""
    """What results call it, if not by the method's name."""
    exact: bool = False
    """Whether it is the difference of two policies that act alike."""
    corrects_dropout: bool = False
    """Whether it allows for cut-offs that depend on what was logged."""
    pooled: bool = False
    """Whether one backup was fitted to the rows of all steps."""
    pooled_horizon: int | None = None
    """A pooled fit sums so many steps, and None is all."""
    ratio: float = 1.0
    """Its mean distance from `origin` may be this many times too large or too small."""
    origin: float = 0.0
    """This is 0 for a gain, and the logging policy's value for a value."""
    slack: tuple[float, float] = (0.0, 0.0)
    """The interval's lower and upper ends go this much further out, at every level."""
    bounds: tuple[float, float] = (-np.inf, np.inf)
    """The truth cannot lie outside these."""

    def noise(self, joint: JointCovariance) -> float:
        return np.nan if self.contrast is None else joint.stderr(self.contrast)

    def stderr(self, joint: JointCovariance) -> float:
        return float(np.hypot(self.noise(joint), self.bias))

    @property
    def leeway(self) -> Leeway:
        return Leeway(self.ratio, *self.slack, self.origin)

    def added_to(self, baseline: "Fit", joint: JointCovariance) -> "Fit":
        """Turns a gain into a value, whose interval reaches as much further as the gain's does."""
        plain = self.value - 2 * self.stderr(joint), self.value + 2 * self.stderr(joint)
        lower, upper = self.leeway.widened(plain)
        return replace(self, ratio=1.0, slack=(plain[0] - lower, upper - plain[1])) + baseline

    def __mul__(self, factor: float) -> "Fit":
        below, above = self.slack if factor >= 0 else self.slack[::-1]
        return replace(
            self,
            value=factor * self.value,
            contrast=None if self.contrast is None else factor * self.contrast,
            bias=abs(factor) * self.bias,
            origin=factor * self.origin,
            slack=(abs(factor) * below, abs(factor) * above),
        )

    __rmul__ = __mul__

    def __sub__(self, other: "Fit") -> "Fit":
        return self + other * -1

    def __add__(self, other: "Fit") -> "Fit":
        """The sum has the findings and assumptions of both, and the first one's readings."""
        return replace(
            self,
            value=self.value + other.value,
            contrast=None
            if self.contrast is None or other.contrast is None
            else self.contrast + other.contrast,
            findings=[*self.findings, *other.findings],
            bias=float(np.hypot(self.bias, other.bias)),
            ratio=max(self.ratio, other.ratio),
            origin=sum(fit.origin if fit.ratio > 1 else fit.value for fit in (self, other))
            * (max(self.ratio, other.ratio) > 1),
            slack=(self.slack[0] + other.slack[0], self.slack[1] + other.slack[1]),
            needs_memoryless_logging=self.needs_memoryless_logging
            or other.needs_memoryless_logging,
            needs_memoryless_target=self.needs_memoryless_target or other.needs_memoryless_target,
        )


@dataclass(frozen=True)
class PendingFit:
    """Fits that wait for the spread of their influences."""

    influences: Sequence[Influence]
    finish: Callable[[JointCovariance], list[Fit]]
    """One for each target. A method whose question is not the logged mean return adds the logging
    policy's own, if it was asked for."""
    has_logging: bool = False
    gain: Callable[[JointCovariance, int], Fit] | None = None
    """This gives a target's gain, for a method that can do better than to subtract two values."""
    scopes: Mapping[Influence, Scope] = field(default_factory=dict)
    """These are the scopes of any influences that come from another study than its own."""

    @staticmethod
    def joined(drafts: Sequence["PendingFit"]) -> "PendingFit":
        """The fits of one after those of another."""
        influences = [influence for draft in drafts for influence in draft.influences]
        return PendingFit(
            influences, lambda joint: [fit for draft in drafts for fit in draft.finish(joint)]
        )


class Method(ABC):
    """An estimator. Instances are frozen settings."""

    @abstractmethod
    def plan(self, study: Study, compared: bool) -> Task[PendingFit]:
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


def step_readings(lane: TargetSolution, joint: JointCovariance) -> dict[str, Floats]:
    readings = lane.readings(joint)
    return {
        "weight_second_moment": lane.weight_square,
        "least_value": readings.least_value,
        "most_value": readings.most_value,
    }
