"""Cumulative importance weights, summed per step on a log scale so that nothing overflows."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from typing import Literal, NamedTuple, TypeAlias

import numpy as np

from fdvf_fast._native import engine
from fdvf_fast.arrays import Floats
from fdvf_fast.engine import tally
from fdvf_fast.engine.covariance import Columns
from fdvf_fast.engine.steps import Solution
from fdvf_fast.engine.study import Study, View
from fdvf_fast.engine.tasks import Task
from fdvf_fast.logs.dataset import LOGGING_POLICY, Target


class QTables(NamedTuple):
    """The tables of `fqe`, by step and cell, which turn rewards into residuals."""

    values: Floats
    q: Floats
    controls: Floats
    imputed: Floats

    @staticmethod
    def of(study: Study, tables: Solution) -> "QTables":
        functions = tables.functions
        values = functions.values.take(study.vocabulary.cell_observation, axis=1)
        sums = functions.controls.reshape(*values.shape[:2], 4, -1)[:, :, :2].copy()
        return QTables(values, tables.extras["q"], sums, functions.imputed)


Terms: TypeAlias = Literal["rewards", "returns"] | QTables
"""What the weights weigh. An episode's return counts at its end."""


@dataclass(frozen=True)
class WeightSums:
    """Sums [steps, lanes] over all episodes. One that has ended keeps its weight, and adds 0."""

    log_mass: Floats
    log_squares: Floats
    mean_term: Floats
    """The weighted mean of the term; 0 where no weight is left."""

    def __add__(self, other: "WeightSums") -> "WeightSums":
        log_mass = np.logaddexp(self.log_mass, other.log_mass)
        some = np.where(log_mass > -np.inf, log_mass, 0.0)
        mean = sum(part.mean_term * np.exp(part.log_mass - some) for part in (self, other))
        log_squares = np.logaddexp(self.log_squares, other.log_squares)
        return WeightSums(log_mass, log_squares, np.asarray(mean))

    @property
    def effective_sample_size(self) -> Floats:
        some = self.log_mass > -np.inf
        return np.exp(2 * self.log_mass - np.where(some, self.log_squares, 0.0))


def weight_sums(study: Study, targets: Sequence[Target], terms: Terms) -> Task[WeightSums]:
    is_logged_mean = list(targets) == [LOGGING_POLICY] and terms == "rewards"
    if is_logged_mean and not study.step_counts.censored.any():
        return _unweighted(study)
    key = "weights", *targets, terms if isinstance(terms, str) else "residuals"
    return study.shared(key, partial(study.sum, _sums, targets, terms))


def _unweighted(study: Study) -> Task[WeightSums]:
    """Every ratio is 1, so the tally has the sums already."""
    mean = ((yield from tally.rewards(study)).mean * study.reach)[:, None]
    masses = study.mass[0], study.step_counts.squares[0]
    log_mass, log_squares = (np.full(mean.shape, np.log(mass)) for mass in masses)
    return WeightSums(log_mass, log_squares, mean)


def _sums(view: View, targets: Sequence[Target], terms: Terms) -> WeightSums:
    sums = engine.importance_sums(view, [target.on(view.shard) for target in targets], terms)
    scale, mass, squares, total, ended, ended_squares = sums.transpose(1, 0, 2)
    with np.errstate(divide="ignore", invalid="ignore", over="ignore"):
        log_mass = _with_ended(np.log(mass) + scale, np.log(ended) + scale)
        log_squares = _with_ended(np.log(squares) + 2 * scale, np.log(ended_squares) + 2 * scale)
        # A return is weighed against the mass of the last step.
        whole = np.broadcast_to(log_mass[-1], total.shape) if terms == "returns" else log_mass
        mean = np.sign(total) * np.exp(np.log(np.abs(total)) + scale - whole)
    mean = np.where(whole > -np.inf, mean, 0.0)
    if terms == "returns":
        mean = mean.sum(0) * (np.arange(len(mean)) == len(mean) - 1)[:, None]
    return WeightSums(log_mass, log_squares, mean)


def _with_ended(alive: Floats, ending: Floats) -> Floats:
    ended = np.logaddexp.accumulate(ending)
    return np.logaddexp(alive, np.vstack([np.full(ended.shape[1], -np.inf), ended[:-1]]))


def weighted_terms(
    targets: Sequence[Target],
    terms: Terms,
    log_factor: Floats,
    centre: Floats,
    view: View,
    members: tuple[int, int],
) -> Columns:
    """Each episode's Σₕ exp(log_factor)·W·(term − centre), plus the model's first value."""
    chances = [target.on(view.shard) for target in targets]
    columns = np.zeros((len(targets), members[1] - members[0]))
    engine.importance_influence(view, members, chances, terms, log_factor, centre, columns)
    return Columns(columns)
