"""Value functions by step, with the weights that give each episode's influence on them."""

from collections.abc import Sequence
from dataclasses import dataclass, fields, replace
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from fdvf_fast._native import engine
from fdvf_fast.arrays import Floats, Integers
from fdvf_fast.engine import tally
from fdvf_fast.engine.covariance import Columns, Influence, JointCovariance
from fdvf_fast.engine.design import Design, Selection, Side
from fdvf_fast.engine.moments import Moments, rounds
from fdvf_fast.engine.study import Scope, Study, View
from fdvf_fast.engine.tasks import Task, early, together
from fdvf_fast.logs.dataset import Target

INTERPLAY_LIMIT = 3.0
"""A target's residuals count in its probe once they lie so many standard errors from 0."""


class StepTotals(NamedTuple):
    scope: Scope
    alive: Floats
    effective: Floats
    mean_reward: Floats


def _question(study: Study) -> Task[StepTotals]:
    rewards = yield from tally.rewards(study)
    effective = study.step_counts.effective[: study.steps]
    return StepTotals(study.scope, study.mass, effective, rewards.mean)


@dataclass(frozen=True)
class Functions:
    """Each array is [steps, …, lanes], and has a lane for each target."""

    values: Floats
    weights: Floats
    """These are the weight's coefficients on ψ, then on φ."""
    controls: Floats
    """For Y = μ(y − q) + offset + share·q, each cell has q's Σμy and Σμ, the offset and share."""
    imputed: Floats
    """The next step's mean value."""
    removed: Floats
    """The coefficients of the controls that are taken out of y, and that are added to Y."""
    restored: Floats


@dataclass(frozen=True)
class Solution:
    design: Design
    targets: Sequence[Target]
    aims: Sequence[tally.RatioSums]
    value: Floats
    functions: Functions
    weight_square: Floats
    """This is Ê[w²], as [steps, lanes]."""
    extras: dict[str, Any]
    """This holds whatever else its solver gives."""
    sample: Study | None = None
    """It was fitted to these episodes, if not to all of its study."""

    @staticmethod
    def of(
        design: Design,
        targets: Sequence[Target],
        aims: Sequence[tally.RatioSums],
        found: dict[str, Any],
    ) -> "Solution":
        functions = Functions(*(found.pop(field.name) for field in fields(Functions)))
        value, squares = found.pop("value"), found.pop("weight_square")[:, 0]
        return Solution(design, targets, aims, value, functions, squares, found)

    def of_sample(self, sample: Study) -> "Solution":
        """Marks it as fitted to a sample, so that no row is left out of its cell's mean."""
        controls = self.functions.controls.copy()
        controls[:, 0::4] /= np.maximum(controls[:, 1::4], 1)
        controls[:, 1::4] = 1
        return replace(self, functions=replace(self.functions, controls=controls), sample=sample)


class Controls(NamedTuple):
    free: int
    """y is regressed on so many of the controls, of which the first is a constant."""
    removed: Floats
    """[controls, lanes]: known coefficients, as in `Functions`."""
    restored: Floats

    @staticmethod
    def of(design: Design, lanes: int) -> "Controls":
        none = np.zeros((design.controls.width, lanes))
        return Controls(design.controls.width, none, none)


def solve_steps(
    found: Moments, selection: Selection | None = None, controls: Controls | None = None
) -> Task[Solution]:
    """Solves by instrumental variables. The solution's extras are `misfit` and `ranks`."""
    design, question = found.design, (yield from _question(found.study))
    settings = selection or design.selection(), controls or Controls.of(design, len(found.aims))
    solved = engine.solve_steps(question, design, found.aims, found.source, *settings)
    return Solution.of(design, found.targets, found.aims, solved)


def solve_tables(study: Study, targets: Sequence[Target], by_action: bool = True) -> Task[Solution]:
    """Fitted Q-evaluation, or without `by_action` marginalised importance sampling. Its extras are
    `q` and `visits`."""
    key = "tables", *targets, by_action
    return study.shared(key, partial(_tables, study, targets, by_action))


def _tables(study: Study, targets: Sequence[Target], by_action: bool) -> Task[Solution]:
    study.require_whole_horizon()
    yield from early(tally.aims(study, targets), tally.counts(study), tally.rewards(study))
    vocabulary = study.vocabulary
    aims = yield from tally.aims(study, targets)
    aims = [aim._replace(by_action=aim.by_action and by_action) for aim in aims]
    history = Side.of("indicator", None, vocabulary.cells)
    future = Side.of("indicator", None, vocabulary.cell_observation)
    design = Design(history, future, np.zeros(study.steps), vocabulary.cells)
    source: Any = rounds(study, design, targets)
    if tally.has_moves(study):
        source = yield from together(tally.tally(study, target) for target in targets)
    question, counts = (yield from _question(study)), (yield from tally.counts(study))
    solved = engine.solve_tabular(question, design, aims, counts, source)
    return Solution.of(design, targets, aims, solved)


@dataclass(frozen=True)
class Readings:
    """What the score pass saw of the episodes alive at each step, as [steps, lanes]."""

    residual_squares: Floats
    least_value: Floats
    most_value: Floats

    def __add__(self, other: "Readings") -> "Readings":
        return Readings(
            self.residual_squares + other.residual_squares,
            np.minimum(self.least_value, other.least_value),
            np.maximum(self.most_value, other.most_value),
        )


@dataclass(frozen=True)
class _Tested(Functions):
    memory: Floats
    probed: Integers
    divisors: Floats
    sampled: bool


class Test(NamedTuple):
    """A mean that is 0 if the fit is right, and its standard error."""

    gap: float
    stderr: float


@dataclass(frozen=True)
class TargetSolution:
    """One target of one solution, among those of an influence."""

    solution: Solution
    index: int
    influence: Influence
    column: int
    memory: float

    @property
    def value(self) -> float:
        return float(self.solution.value[self.index])

    def estimate(self, joint: JointCovariance) -> float:
        """Gives the value or, after a fit to a sample, the mean score of the whole log."""
        return self.value if self.solution.sample is None else joint.mean_of(self.contrast(joint))

    @property
    def aim(self) -> tally.RatioSums:
        return self.solution.aims[self.index]

    @property
    def weight_square(self) -> Floats:
        return self.solution.weight_square[:, self.index]

    def contrast(self, joint: JointCovariance) -> Floats:
        return joint.contrast(self.influence, self.column)

    def readings(self, joint: JointCovariance) -> Readings:
        parts = vars(joint.readings[self.influence]).values()
        return Readings(*(part[:, self.column] for part in parts))

    def remembered(self, joint: JointCovariance) -> Test:
        """How far weights that remember more of the earlier actions move the estimate."""
        return Test(*(float(part[self.column]) for part in joint.tests[self.influence]))

    def probe(self, joint: JointCovariance) -> Test:
        """The effect on the logging policy's residuals of each step toward the target: to first
        order, what the fit misses of the gain. The target's own residuals are noisier, but show
        how actions interplay, so they are used where they clearly show more."""
        means, errors = np.reshape(joint.tests[self.influence], (2, 3, -1))[:, 1:, self.column]
        chosen = int(abs(means[1]) > max(abs(means[0]), INTERPLAY_LIMIT * errors[1]))
        return Test(float(means[chosen]), float(errors[chosen]))


def memory_for(ratio_square: float) -> float:
    """The share of an importance weight to keep from step to step, so that it stays bounded."""
    return min(0.5, 0.8 / float(np.sqrt(max(ratio_square, 1.0))))


def lanes_of(
    study: Study,
    solutions: Sequence[Solution],
    *,
    logger: bool = False,
    weighted: Floats | None = None,
) -> list[list[TargetSolution]]:
    """Gives each target of solutions on one design, which share a walk over its features.

    With `logger`, the last target of each is the logging policy, which the others are set against.
    `weighted` adds the first solution again, with importance weights on its residuals: they are
    divided by these [steps, targets] on the way from each step to the next.
    """
    solutions = [*solutions, *[solutions[0]] * (weighted is not None)]
    sizes = [len(solution.targets) for solution in solutions]
    firsts = np.cumsum([0, *sizes])
    against = np.repeat(firsts[1:] - 1, sizes) if logger else np.arange(firsts[-1])
    memory = [memory_for(tally.ratio_square(study, aim)) for part in solutions for aim in part.aims]
    functions = (vars(solution.functions).values() for solution in solutions)
    arrays = [np.concatenate(parts, -1) for parts in zip(*functions, strict=True)]
    divisors, plain = np.ones((study.steps, len(memory))), len(memory)
    if weighted is not None:
        plain -= sizes[0]
        memory[plain:], divisors[:, plain:] = [1.0] * sizes[0], weighted
    sampled = solutions[0].sample is not None
    fit = _Tested(*arrays, np.array(memory), against, divisors, sampled)  # type: ignore[call-arg, arg-type]
    targets = [target for solution in solutions for target in solution.targets]
    kernel = partial(_influence, solutions[0].design, targets, fit, plain)
    centre = np.concatenate([solution.value for solution in solutions])
    influence = Influence(kernel, centre, 3 * len(centre), against)
    return [
        [
            TargetSolution(part, index, influence, first + index, memory[first + index])
            for index in range(size)
        ]
        for part, first, size in zip(solutions, firsts.tolist(), sizes, strict=False)
    ]


def _influence(
    design: Design,
    targets: Sequence[Target],
    fit: _Tested,
    plain: int,
    view: View,
    members: tuple[int, int],
) -> Columns:
    bound = [target.on(view.shard) for target in targets]
    columns, readings = engine.step_influence(view, members, design.on(view.shard), bound, fit)
    columns[0, plain:] += columns[1, plain:]
    tests = columns[1:].reshape(-1, columns.shape[2])
    return Columns(columns[0], tests, Readings(*readings.transpose(1, 0, 2)))
