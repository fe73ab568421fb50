"""The two minimax estimators are named and set up through these classes."""

from collections.abc import Mapping
from dataclasses import KW_ONLY, dataclass, field
from numbers import Real
from typing import ClassVar

import numpy as np
import polars as pl

from fdvf_fast.engine.design import FeatureFamily
from fdvf_fast.engine.study import Study
from fdvf_fast.engine.tasks import Task, together
from fdvf_fast.errors import InputError
from fdvf_fast.features.lags import Lags
from fdvf_fast.methods.fit import Method, PendingFit
from fdvf_fast.methods.minimax.candidates import Candidates
from fdvf_fast.methods.minimax.finite import finite
from fdvf_fast.methods.minimax.linear import LinearClass, pooled, stepwise
from fdvf_fast.model.checks import whole_number

MOST_GROUPS = 1000


@dataclass(frozen=True)
class _MinimaxPair(Method):
    features: FeatureFamily | Candidates = field(default_factory=Lags)
    _: KW_ONLY
    stationary: bool = False
    ridge: float | None = None
    centre: bool = True
    _weighted: ClassVar[bool]

    def __post_init__(self) -> None:
        name, ridge = type(self).__name__, self.ridge
        if not isinstance(self.features, FeatureFamily | Candidates):
            raise InputError(
                f"{name} takes features such as Lags(), or Candidates, not {self.features!r}."
            )
        if isinstance(self.features, Candidates) and (self.stationary or ridge is not None):
            raise InputError(f"{name}: stationary and ridge apply to features, not to Candidates.")
        if ridge is not None and not (isinstance(ridge, Real) and 0 <= float(ridge) < np.inf):
            raise InputError(f"{name}: ridge must be a number from 0, or None, not {ridge!r}.")

    @property
    def needs_audit(self) -> bool:
        return not self.stationary

    @property
    def pools_steps(self) -> bool:
        return self.stationary

    def number_columns(self) -> Mapping[str, pl.Expr]:
        return self.features.number_columns()

    def plan(self, study: Study, compared: bool) -> Task[PendingFit]:
        features, weighted, centre = self.features, self._weighted, bool(self.centre)
        if isinstance(features, Candidates):
            study.require_labels("Candidates")
            groups = int(getattr(self, "median_of_means", None) or 1)
            tasks = (finite(study, features, t, weighted, centre, groups) for t in study.targets)
            return PendingFit.joined((yield from together(tasks)))
        linear = LinearClass(features, weighted, self.ridge, centre)
        task = pooled(study, linear, compared) if self.stationary else stepwise(study, linear)
        return (yield from task)


@dataclass(frozen=True)
class Minimax(_MinimaxPair):
    """V minimises the largest Σₕ Ê[δₕξ(τₕ) − ξ(τₕ)²/2] over ξ (Zhang & Jiang 2024, Eq. 5).

    The residual is δₕ = μₕ(rₕ + γV(fₕ₊₁)) − V(fₕ), and the estimate is Ê[V(f₁)].

    Args:
        features: the linear classes of V and of ξ, or finite ones as `Candidates`.
        stationary: pool the rows of all steps.
        ridge: the penalty on each step's variance of V; by default one over the step's rows.
        centre: take δ as μ(y − ȳ) + ȳ − V, where ȳ is the step's μ-weighted mean of y = r + γV′.
            With `ridge=0, centre=False` the estimator is the paper's to the letter.
    """

    label, _weighted = "minimax", False


@dataclass(frozen=True)
class WeightedMinimax(_MinimaxPair):
    """V minimises the largest Σₕ |Ê[w(τₕ)δₕ]| over weights w (Zhang & Jiang 2024, Eq. 13).

    A linear class of w has Ê[w²] ≤ 1 at each step. The settings are those of `Minimax`, and:

    Args:
        median_of_means: for `Candidates`, each Ê is the median over this many groups of episodes.
    """

    _: KW_ONLY
    median_of_means: int | None = None
    label, _weighted = "weighted_minimax", True

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.median_of_means is not None:
            whole_number("median_of_means", self.median_of_means, 1, MOST_GROUPS)
            if not isinstance(self.features, Candidates):
                raise InputError(
                    "median_of_means applies to Candidates only: over a linear class its loss is "
                    "not convex."
                )
