"""The future-dependent value function, fitted backward by instrumental-variable regression."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import KW_ONLY, dataclass, field, replace

import numpy as np
import polars as pl

from fdvf_fast.arrays import Floats
from fdvf_fast.errors import InputError, Notice
from fdvf_fast.features.design import Block, Design, FeatureFamily
from fdvf_fast.features.lags import Lags
from fdvf_fast.features.limits import refuse_oversized
from fdvf_fast.logs.dataset import Target
from fdvf_fast.methods.endings import pooled_horizon
from fdvf_fast.methods.fit import Fit, Influence, Method, step_readings
from fdvf_fast.methods.gram import GramWalk, StepTables
from fdvf_fast.methods.identify import Identification
from fdvf_fast.methods.lanes import LOGGING_POLICY, in_lanes
from fdvf_fast.methods.residual_test import misfit_notices, misfit_ratios, residual_tests
from fdvf_fast.methods.stability import horizon_notices, stability_notices
from fdvf_fast.methods.stationary import fit_stationary
from fdvf_fast.methods.support import support_notices
from fdvf_fast.methods.sweep import Linear, fit_values, weigh_errors
from fdvf_fast.study import Study
from fdvf_fast.threads import ordered_map

SMALL_SOLVE = 100
"""Features, on both sides together."""
SOLVE_BYTES = 1 << 28
"""The memory for solves that run ahead."""


@dataclass(frozen=True)
class FutureSolver:
    design: Design
    identification: Identification

    @property
    def blocks(self) -> tuple[Block, ...]:
        return self.design.history.blocks + self.design.future.blocks

    def value(self, projections: Floats) -> Linear:
        future = self.design.future
        return Linear(
            future.blocks, future.spread(self.identification.value(*self._split(projections)))
        )

    def misfit(self, projections: Floats) -> Floats:
        return self.identification.misfit(*self._split(projections))

    def _split(self, projections: Floats) -> tuple[Floats, Floats]:
        history, future = self.design.history, self.design.future
        by_history, by_future = np.split(projections, [history.raw_width])
        return history.collect(by_history), future.collect(by_future)

    def weight(self, wanted: Floats) -> Linear:
        history, future = self.design.history, self.design.future
        on_history, on_future = self.identification.weight(future.collect(wanted))
        return Linear(
            self.blocks, np.vstack([history.spread(on_history), future.spread(on_future)])
        )


def solvers_for(study: Study, designs: Sequence[Design]) -> list[FutureSolver]:
    """Each step's solve. No target enters it, so all targets share it."""
    return solvers_for_each(study, [designs])[0]


def solvers_for_each(
    study: Study, families: Sequence[Sequence[Design]]
) -> list[list[FutureSolver]]:
    """The solves of several sets of designs, which share the tables that they have in common."""

    def problems() -> Iterator[tuple[StepTables, Design]]:
        walk = GramWalk(study)
        for designs in reversed(list(zip(*families, strict=True))):
            walk.step_back(list(designs))
            yield from ((walk.tables(), design) for design in reversed(designs))

    def solve(problem: tuple[StepTables, Design]) -> FutureSolver:
        tables, design = problem
        return FutureSolver(design, Identification.of(tables.gram(design)))

    # Solves run beside the passes of the steps before, unless they are too small to hand over.
    widest = max(d.history.width + d.future.width for designs in families for d in designs)
    ahead = 0 if widest < SMALL_SOLVE else SOLVE_BYTES // (24 * widest**2)
    solvers = list(ordered_map(solve, problems(), ahead))[::-1]
    return [solvers[first :: len(families)] for first in range(len(families))]


def fit_targets(
    study: Study,
    solvers: Sequence[FutureSolver],
    targets: Sequence[Target],
    test_residuals: bool = False,
) -> list[Fit]:
    identifications = [solver.identification for solver in solvers]
    shared = {
        "identified_rank": np.array([part.rank for part in identifications]),
        "features": np.array([part.future.rank for part in identifications]),
    }
    fits: dict[int, Fit] = {}
    for positions, lanes in in_lanes(study, targets):
        fitted = fit_values(lanes, solvers)
        readings = weigh_errors(study, fitted, solvers, np.zeros(len(lanes)))
        tests = residual_tests(lanes, fitted, solvers, readings) if test_residuals else None
        misfits = [
            solver.misfit(step.projections) for solver, step in zip(solvers, fitted, strict=True)
        ]
        spare = np.array([part.history.rank - part.rank for part in identifications])
        overall, worst = misfit_ratios(study, np.array(misfits), spare, readings)
        for lane, position in enumerate(positions):
            value = float(readings.first_value[lane])
            steps = shared | step_readings(readings, lane)
            notices = stability_notices(study, steps)
            if all(notice.code != "too_many_features" for notice in notices):
                notices += horizon_notices(study)
            notices += support_notices(study, fitted, lane)
            details = {"misfit_ratio": float(overall[lane])}
            details["step_misfit_ratio"] = float(worst[lane])
            details |= {} if tests is None else {"residual_test_z": tests[lane]}
            influence = Influence(readings.key, lane)
            fits[position] = Fit("fdvf", value, influence, notices, steps=steps, details=details)
    return [fits[position] for position in sorted(fits)]


def feature_notices(study: Study, designs: Sequence[Design]) -> list[tuple[Notice, ...]]:
    """For each target, whether these features can hold a value function, whoever fits it."""
    fits = fit_targets(study, solvers_for(study, designs), study.targets)
    for key in {fit.influence.key for fit in fits if fit.influence}:
        study.store.drop(key)
    return [misfit_notices(study, *pair) for pair in zip(study.targets, fits, strict=True)]


@dataclass(frozen=True)
class FDVF(Method):
    """A value function of the future at each step, with the history as its instrument."""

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
    def pools_steps(self) -> bool:
        return self.stationary

    def logging_fit(self, study: Study) -> Fit | None:
        if not self.stationary:
            return None
        return fit_stationary(study, self.features, [LOGGING_POLICY], pooled_horizon(study))[0]

    def fit(self, study: Study) -> list[Fit]:
        if self.stationary:
            return fit_stationary(study, self.features, study.targets, pooled_horizon(study))
        with self.features.designs(study) as designs:
            history = max(design.history.width for design in designs)
            future = max(design.future.width for design in designs)
            refuse_oversized(self.features, history, future, study.steps, 0)
            fits = fit_targets(study, solvers_for(study, designs), study.targets)
        return [
            replace(fit, notices=fit.notices + misfit_notices(study, target, fit))
            for target, fit in zip(study.targets, fits, strict=True)
        ]
