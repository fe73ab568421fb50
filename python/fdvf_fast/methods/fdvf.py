"""The future-dependent value function, fitted by instrumental-variable regression."""

from collections.abc import Mapping, Sequence
from dataclasses import KW_ONLY, dataclass, field, replace

import polars as pl

from fdvf_fast.checks import late_effects, residuals, stability
from fdvf_fast.checks.endings import pooled_horizon
from fdvf_fast.engine import tally
from fdvf_fast.engine.covariance import JointCovariance
from fdvf_fast.engine.design import FeatureFamily
from fdvf_fast.engine.sample_fit import solutions_for
from fdvf_fast.engine.steps import TargetSolution, lanes_of
from fdvf_fast.engine.study import Study
from fdvf_fast.engine.tasks import Task, early
from fdvf_fast.errors import InputError
from fdvf_fast.features.lags import Lags
from fdvf_fast.features.limits import refuse_oversized
from fdvf_fast.findings import Finding, Kind, kinds
from fdvf_fast.logs.dataset import LOGGING_POLICY, Target
from fdvf_fast.methods.fit import Fit, Method, PendingFit, step_readings
from fdvf_fast.methods.stationary import stationary


@dataclass(frozen=True)
class FDVF(Method):
    """A future-dependent value function (Uehara et al. 2023; Zhang & Jiang 2024).

    Going backward, Vₕ = θᵀφ solves Ê[ψ·(μ(r + γVₕ₊₁) − Vₕ)] = 0, and the value is Ê[V₁].
    """

    features: FeatureFamily = field(default_factory=Lags)
    _: KW_ONLY
    stationary: bool = False

    def __post_init__(self) -> None:
        if not isinstance(self.features, FeatureFamily):
            raise InputError(f"FDVF takes features such as Lags(), not {self.features!r}.")

    @property
    def label(self) -> str:
        return "fdvf"

    def number_columns(self) -> Mapping[str, pl.Expr]:
        return self.features.number_columns()

    @property
    def needs_audit(self) -> bool:
        return not self.stationary

    @property
    def pools_steps(self) -> bool:
        return self.stationary

    def plan(self, study: Study, compared: bool) -> Task[PendingFit]:
        with_logging = compared and self.stationary
        targets = [*study.targets, *[LOGGING_POLICY] * with_logging]
        yield from early(tally.rewards(study), tally.aims(study, targets))
        if not self.stationary:
            return (yield from self._by_step(study, targets))
        draft = yield from stationary(study, self.features, targets, pooled_horizon(study))
        return replace(draft, has_logging=with_logging)

    def _by_step(self, study: Study, targets: Sequence[Target]) -> Task[PendingFit]:
        study.require_whole_horizon()
        design = yield from self.features.design(study, pooled=False)
        refuse_oversized(self.features, study, (design.history.width, design.future.width), False)
        (lanes,) = lanes_of(study, (yield from solutions_for(study, design, targets, [None])))

        def fit(lane: TargetSolution, joint: JointCovariance) -> Fit:
            found = instrumental_fit(study, lane, joint)
            ratios = found.details["misfit_ratio"], found.details["step_misfit_ratio"]
            findings = residuals.misfit(study, lane, *ratios)
            findings += residuals.actions_predict(found.details["residual_test_z"])
            findings += late_effects.missed_effects(lane.probe(joint), found.value, joint.units)
            return replace(found, findings=[*found.findings, *findings])

        return PendingFit([lanes[0].influence], lambda joint: [fit(lane, joint) for lane in lanes])


def instability(study: Study, lane: TargetSolution) -> list[Finding]:
    """Gives the findings that a solve shows before the log is scored."""
    findings = stability.stability(study, lane.weight_square, lane.solution.extras["ranks"][:, 2])
    crowded = Kind.CROWDED_STEPS in kinds(findings)
    return findings if crowded else findings + stability.many_steps(study)


def instrumental_fit(study: Study, lane: TargetSolution, joint: JointCovariance) -> Fit:
    identified, _, features = lane.solution.extras["ranks"].T
    steps = {"identified_rank": identified, "features": features} | step_readings(lane, joint)
    overall, worst = residuals.misfit_ratios(study, lane, joint)
    details = {"misfit_ratio": overall, "step_misfit_ratio": worst}
    details["residual_test_z"] = residuals.remembering_score(lane, joint)
    findings = instability(study, lane)
    value, contrast = lane.estimate(joint), lane.contrast(joint)
    return Fit(value, contrast, findings, 0.0, steps, details, lane.probe(joint))
