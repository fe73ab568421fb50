"""Estimators that take the observation for the state: `fqe` and `mis`."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from fdvf_fast.arrays import Floats
from fdvf_fast.errors import Notice
from fdvf_fast.features.design import CELL, Block
from fdvf_fast.logs.dataset import Target
from fdvf_fast.methods.cells import CellTable, ratio_or, sum_by_observation
from fdvf_fast.methods.fit import Fit, Influence, Method, step_readings
from fdvf_fast.methods.history_test import HISTORY_TEST_LIMIT, history_test
from fdvf_fast.methods.lanes import Lanes, ratio_square
from fdvf_fast.methods.reach import Reach, Visits, sparse_notices
from fdvf_fast.methods.residual_test import residual_tests
from fdvf_fast.methods.support import support_notices
from fdvf_fast.methods.sweep import Backward, FittedStep, Linear, Readings, weigh_errors
from fdvf_fast.study import Study

STATE_TEST_LIMIT = 3.5
# The target's decisions per episode that may fall in empty cells before the fit is distrusted.
UNSEEN_LIMIT = 0.05
FEW_ROWS = 3


class TabularStep:
    """v(o) = Σₐ π(a|o) q(o,a). An empty cell takes its observation's mean, or else the step's."""

    def __init__(self, table: CellTable, step: int, episodes: int) -> None:
        self.table = table
        self._blocks = (Block("indicator", CELL, step, table.vocabulary.cells),)
        self._episodes = episodes
        self.visits = Visits(0.0, 0.0, 0.0)
        """What the last `weight` found."""

    def _by_observation(self, by_cell: Floats) -> Floats:
        return sum_by_observation(self.table.vocabulary, by_cell)

    def _shares(self) -> tuple[Floats, Floats, Floats]:
        """Per cell: its share of v(o), the share of its observation's mean, and that mean's Σμ."""
        table = self.table
        if table.probability is None:
            return np.zeros_like(table.mass), np.ones_like(table.mass), table.mass
        seen = table.probability * (table.mass > 0)
        return seen, 1 - self._by_observation(seen), self._by_observation(table.mass)

    @property
    def is_full(self) -> bool:
        """Whether every action of the target has rows, at every observation."""
        _, rest, mass = self._shares()
        return bool((mass > 0).all() and (rest < 1e-12).all())

    @property
    def q(self) -> Floats:
        return ratio_or(self.table.total, self.table.mass, self.table.mean)

    @cached_property
    def value(self) -> Linear:
        table = self.table
        if table.probability is None:
            return Linear(self._blocks, self.q)
        seen, rest, mass = self._shares()
        mean = ratio_or(self._by_observation(table.total), mass, table.mean)
        return Linear(self._blocks, self._by_observation(seen * self.q) + rest * mean)

    def weight(self, wanted: Floats) -> Linear:
        table = self.table
        seen, rest, mass = self._shares()
        visits = self._by_observation(wanted) * self._episodes
        unmatched = (wanted * (mass == 0)).sum(0)
        self.visits = self._visits(wanted, rest, mass)
        weight = visits * (ratio_or(seen, table.mass, 0.0) + ratio_or(rest, mass, 0.0))
        step_mass = table.step_mass
        return Linear(self._blocks, weight + ratio_or(unmatched * self._episodes, step_mass, 0.0))

    def _visits(self, wanted: Floats, rest: Floats, mass: Floats) -> Visits:
        table = self.table
        if table.probability is None:
            # A weighted mean of very few rows is nearly their plain mean, whatever the target.
            typical = ratio_or(table.ratio_sums[1], table.step_mass, 1.0).clip(min=1)
            rest = (mass < FEW_ROWS * typical) * (1 - 1 / typical)
        unmatched = float(wanted[mass == 0].sum())
        borrowed = max(float((wanted * rest)[mass > 0].sum()), 0.0)
        # How far an empty cell may lie from the mean that it is given: as far as full ones do.
        from_step = _spread(self.q - table.mean, table.mass)
        shared = table.mass * (table.mass < mass)
        own = ratio_or(self._by_observation(table.total), mass, 0.0)
        from_observation = _spread(self.q - own, shared) if shared.any() else from_step
        guess = unmatched * from_step + borrowed * from_observation
        return Visits(float(wanted.sum()), unmatched + borrowed, guess)


def _spread(gaps: Floats, weights: Floats) -> float:
    return float(np.sqrt((weights * gaps**2).sum() / max(weights.sum(), 1e-300)))


@dataclass(frozen=True)
class TabularFit:
    tables: list[TabularStep]
    steps: list[FittedStep]

    def weigh(self, study: Study) -> tuple[Readings, Reach]:
        readings = weigh_errors(study, self.steps, self.tables, np.zeros(1))
        return readings, Reach.of(study, [table.visits for table in self.tables])

    @staticmethod
    def of(study: Study, target: Target, by_observation: bool = False) -> "TabularFit":
        def make() -> TabularFit:
            sweep = Backward(Lanes(study, (target,)))
            value, tables, steps = Linear.zero(1), [], []
            for step in reversed(range(study.steps)):
                inputs, table = sweep.back_up(step, value, by_observation)
                tables.append(TabularStep(table, step, int(study.alive[step])))
                value = tables[-1].value
                controls = table.controls(value.coefficients, np.zeros_like(table.mass))
                steps.append(FittedStep(inputs, controls, value, table.ratio_sums, np.empty(0)))
            sweep.close()
            return TabularFit(tables[::-1], steps[::-1])

        # Kept for the latest target only: with large alphabets the tables are large.
        return study.latest(("tabular", target.name, by_observation), make)


def reach_of(study: Study, target: Target) -> Reach:
    """Where the target goes, as `fqe` sees it."""

    def find() -> Reach:
        readings, reach = TabularFit.of(study, target).weigh(study)
        study.store.drop(readings.key)
        return reach

    return study.shared(("reach", target.name), find)


@dataclass(frozen=True)
class Tabular(Method):
    """Fitted Q-evaluation, or with `by_observation` marginalised importance sampling (Xie et al.
    2019) with its weights normalised within each observation."""

    by_observation: bool = False

    @property
    def label(self) -> str:
        return "mis" if self.by_observation else "fqe"

    def fit(self, study: Study) -> list[Fit]:
        return [self.fit_target(study, target) for target in study.targets]

    def fit_target(self, study: Study, target: Target) -> Fit:
        fitted = TabularFit.of(study, target, self.by_observation)
        readings, reach = fitted.weigh(study)
        if not self.by_observation:
            study.shared(("reach", target.name), lambda: reach)
        (state_test,) = residual_tests(
            Lanes(study, (target,)), fitted.steps, fitted.tables, readings
        )
        history = history_test(study)
        # The logging policy's own value needs no state.
        matters = abs(ratio_square(study, target) - 1) > 1e-9
        hidden = abs(state_test) > STATE_TEST_LIMIT or (matters and history > HISTORY_TEST_LIMIT)
        worst_weights = float(np.max(readings.weight_square[:, 0] * study.alive) / study.episodes)
        notices = _state_notices(max(abs(state_test), history)) if hidden else ()
        influence = Influence(readings.key)
        notices += sparse_notices(
            study, reach.unseen_decisions, reach.guess, influence, UNSEEN_LIMIT
        )
        if fitted.tables[0].table.probability is None:
            # Means by observation would hide the actions that the log lacks.
            notices += support_notices(study, fitted.steps, 0)
        return Fit(
            self.label,
            float(readings.first_value[0]),
            influence,
            notices,
            steps=step_readings(readings, 0) | {"unseen_share": reach.unseen_share},
            details={
                "state_test_z": state_test,
                "history_test_z": history,
                "unseen_decisions": reach.unseen_decisions,
                "effective_sample_size": study.episodes
                / max(worst_weights * ratio_square(study, target), 1.0),
            },
            needs_memoryless_logging=False,
        )


def _state_notices(score: float) -> tuple[Notice, ...]:
    return (
        Notice(
            "hidden_state",
            "Earlier steps predict the outcome beyond what the observation tells "
            f"(z = {score:.1f}), so the observation is not a state and this value may be biased.",
            'Use method="auto" or "fdvf".',
            unreliable=True,
        ),
    )
