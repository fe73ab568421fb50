"""One backup, fitted to the rows of all steps and repeated, and each episode's influence on it."""

from collections.abc import Sequence
from dataclasses import dataclass, fields, replace
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from fdvf_fast._native import engine
from fdvf_fast.arrays import Floats
from fdvf_fast.engine import tally
from fdvf_fast.engine.covariance import Columns, Influence, JointCovariance
from fdvf_fast.engine.design import Design, FeatureFamily, Selection, Side
from fdvf_fast.engine.moments import Moments, Pool
from fdvf_fast.engine.steps import Controls, Test, memory_for
from fdvf_fast.engine.study import Study, View
from fdvf_fast.engine.tasks import Task
from fdvf_fast.errors import InputError
from fdvf_fast.logs.dataset import Target


class Totals(NamedTuple):
    """The weighted counts of transitions and of first rows, and the transitions' mean step."""

    rows: float
    first_rows: float
    mean_step: float


@dataclass(frozen=True)
class Residuals:
    """Several δ = μ(reward·r + following·φ′ − baseline) + offset − values·φ, each with its weight.

    The weights of hundreds of steps are combinations of a few, so there is a column for each.
    """

    value: float
    first_value: Floats
    weights: Floats
    mean_weight: Floats
    values: Floats
    reward: Floats
    following: Floats
    baseline: Floats
    """This and the next three have a row for each cell."""
    offset: Floats
    cell_weight: Floats
    """Further weight on the μ term, from which the cells' means were taken."""
    cell_mass: Floats
    removed: Floats
    restored: Floats
    memory: float = 0.0
    probed: int = 0


def pooled_design(
    study: Study, features: FeatureFamily, targets: Sequence[Target]
) -> Task[tuple[Design, Pool]]:
    """Gives a design for all steps at once, whose future ends with a constant."""
    for target in targets:
        if target.table is not None and (target.table != target.table[0]).any():
            raise InputError(
                f"The policy {target.name!r} changes with the step, so steps cannot be pooled. "
                "Drop stationary=True, or put what the policy depends on into the observation."
            )
    design = yield from features.design(study, pooled=True)
    future = design.future + Side.constant(study.vocabulary.cells)
    return replace(design, future=future), Pool.of(study, design.reach)


def totals_of(found: Moments) -> Totals:
    gram, _, first, steps = engine.read_sums(found.design, found.aims, found.source, 0)
    return Totals(float(gram[0, 0]), first[0], steps / gram[0, 0])


def solve_pooled(
    found: Moments,
    horizon: int | None,
    selection: Selection | None = None,
    controls: Controls | None = None,
) -> list[tuple[Residuals, dict[str, Any]]]:
    """Gives each target's residuals, with the solver's readings."""
    study, design = found.study, found.design
    question = study.discount, horizon, float(study.mass[0] / study.step_counts.effective[0])
    settings = selection or design.selection(), controls or Controls.of(design, len(found.aims))
    fits = engine.solve_pooled(question, design, found.aims, found.source, *settings)
    solved = []
    for target, fit in zip(found.targets, fits, strict=True):
        if fit is None:
            raise unmatched_error(target)
        parts = {
            field.name: fit.pop(field.name) for field in fields(Residuals) if field.name in fit
        }
        solved.append((Residuals(**parts), fit))
    return solved


def unmatched_error(target: Target) -> InputError:
    return InputError(
        f"No pooled row takes an action that the policy {target.name!r} would take, so the log "
        "says nothing of its value."
    )


@dataclass(frozen=True)
class PooledLane:
    """One target of a pooled fit, among those of an influence."""

    influence: Influence
    column: int

    def contrast(self, joint: JointCovariance) -> Floats:
        return joint.contrast(self.influence, self.column)

    def tests(self, joint: JointCovariance) -> list[Test]:
        """The residuals against the step, against the importance weight of the last few actions,
        and the probe of `TargetSolution`."""
        means, errors = (part.reshape(-1, 3)[self.column] for part in joint.tests[self.influence])
        return [Test(float(mean), float(error)) for mean, error in zip(means, errors, strict=True)]


def pooled_lanes(
    study: Study,
    where: tuple[Design, Pool, Totals],
    targets: Sequence[Target],
    fits: Sequence[Residuals],
    *,
    logger: bool = False,
) -> Task[list[PooledLane]]:
    """With `logger`, the last target is the logging policy, which the others are set against."""
    design, pool, totals = where
    aims = yield from tally.aims(study, targets)
    against = np.full(len(fits), len(fits) - 1) if logger else np.arange(len(fits))
    fits = [
        replace(fit, memory=memory_for(tally.ratio_square(study, aim)), probed=int(other))
        for fit, aim, other in zip(fits, aims, against, strict=True)
    ]
    scales = study.mass[0] / totals.first_rows, study.mass[0] / totals.rows, totals.mean_step or 1.0
    kernel = partial(_influence, (design, pool, scales), targets, fits)
    influence = Influence(kernel, np.array([fit.value for fit in fits]), 3 * len(fits), against)
    return [PooledLane(influence, column) for column in range(len(fits))]


def _influence(
    where: tuple[Design, Pool, tuple[float, float, float]],
    targets: Sequence[Target],
    fits: Sequence[Residuals],
    view: View,
    members: tuple[int, int],
) -> Columns:
    bound = [(target.on(view.shard), fit) for target, fit in zip(targets, fits, strict=True)]
    columns = engine.pooled_influence(view, members, where[0].on(view.shard), *where[1:], bound)
    return Columns(columns[:, 0], columns[:, 1:].reshape(-1, columns.shape[2]))
