"""Sequential regression on a summary of the past, with a doubly robust correction at each step.

Going backward, y = r + γU′ is regressed on a summary x of the history and on the action, giving q.
Then U = q(π) + c·μ(y − q(A)), which with c = 1 is unbiased if either q or μ is right (Bang & Robins
2005). U is passed back as it is, or else as its regression on x, which keeps weights from
multiplying. That regression loses what x misses of earlier actions' effects, so x may also hold
fading sums of the earlier μ − 1, which are the weights to first order. Dropping out is one more
action, which every policy sets to staying. Going forward, the regressions' adjoints give each
row's weight. The score is the first step's U plus all weighted residuals, so that errors in the
slopes count only at second order.
"""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from typing import NamedTuple

import numpy as np

from fdvf_fast._native import engine
from fdvf_fast.arrays import Flags, Floats, Singles, by_column
from fdvf_fast.behavior.history import Described, History
from fdvf_fast.behavior.inferred import SAMPLE_ROWS, history_of
from fdvf_fast.behavior.staying import Staying
from fdvf_fast.engine.covariance import Columns, Influence, JointCovariance
from fdvf_fast.engine.study import Study, View
from fdvf_fast.engine.tasks import Task, both
from fdvf_fast.logs.dataset import LOGGING_POLICY, Target
from fdvf_fast.methods.fit import Fit

ROUGH_ROWS = 25_000
PRIOR_ROWS = 3.0
"""Each slope is shrunk as if so many more rows had shown none."""
SHARED_ROWS = 200.0
"""A step's slopes are drawn to those of its neighbour, as by up to so many of that step's rows."""


class Variant(NamedTuple):
    name: str
    corrected: bool
    """This is c."""
    decay: float | None = None
    """The sum of the earlier μ − 1 fades at this rate."""
    multiplies: bool = False
    """Whether U is passed back as it is, which makes the estimate unbiased if μ is right."""


VARIANTS = (
    Variant("regression", False),
    Variant("weighted by the step", True),
    Variant("weighted by recent steps", True, 0.5),
    Variant("weighted by all steps", True, 1.0),
    Variant("doubly robust", True, multiplies=True),
)
"""Each assumes less than the one before it."""
_DECAYS = [variant.decay for variant in VARIANTS if variant.decay]


_Blocks = Sequence[Singles]
"""Regressors lie side by side in a few arrays, of which the last holds the fading sums."""


class _Inputs(NamedTuple):
    """One target's ratio μ and regressors in some rows."""

    ratio: Floats
    known: _Blocks
    logged: _Blocks
    """These add the logged action to the `known`, and `expected` its mean under the target."""
    expected: _Blocks


@dataclass(frozen=True)
class _Table:
    """A view's rows, laid out for the regressions."""

    view: View
    history: History
    rows: Described
    known: Singles
    """These are a constant and x, which starts with the scores."""
    kept: Floats
    """This is 1{stayed} / P(staying), and 0 where an episode ends."""
    at_risk: Flags | None
    """If the log has cut-offs, this marks the rows after which the episode did not end."""
    stayed: Singles
    """This is the product of `kept` over the earlier steps, as a multiple of its step's mean."""

    @staticmethod
    def of(history: History, staying: Staying, view: View) -> "_Table":
        view = View(view.shard, replace(view.scope, inflation=staying.inflation))
        rows = history.describe(view)
        kept, at_risk, stayed = staying.weights(view.shard, rows)
        known = [np.ones_like(stayed), history.scores(rows), rows.seen[:, history.leading]]
        known += [stayed - 1] * staying.is_modelled
        return _Table(view, history, rows, by_column(*known), kept, at_risk, stayed)

    def under(self, target: Target, decays: Floats) -> list[tuple[slice, _Inputs]]:
        """Gives each step's rows, with their inputs."""
        shard, logged, actions = self.view.shard, self.rows.action, self.history.actions
        ratio = engine.rows(self.view, target.on(shard))[1]
        mean = actions.under(target, shard)
        action = ratio[:, None] * logged if mean is None else mean[: len(logged)]
        forced = self.history.predictors.vocabulary.forced_cells[shard.cell[: len(logged)], None]
        tilt = (ratio - 1).astype(np.float32)[:, None]
        sums = by_column(*(engine.faded(self.view, tilt, d, False) for d in decays))
        sums *= self.stayed[:, None]

        def with_action(action: Singles) -> _Blocks:
            return self.known, action, *((a * self.known.T[1:3]).T for a in action.T[:2]), sums

        action = by_column(action)
        np.copyto(action, logged, where=forced)
        parts = (self.known, sums), with_action(by_column(logged)), with_action(action)
        return [
            (rows, _Inputs(ratio[rows], *([block[rows] for block in part] for part in parts)))
            for rows in self.steps()
        ]

    def steps(self) -> list[slice]:
        shard, scope = self.view
        return [shard.rows(step) for step in range(min(shard.steps, scope.steps))]


@dataclass
class _Regression:
    """Least squares at each step, for each variant. It keeps the slopes that it first fits."""

    variants: Sequence[Variant]
    slopes: dict[int, Floats] = field(default_factory=dict)
    neighbour: tuple[Floats, Floats] | None = None
    """These are the precision and the slopes at the step that was fitted last."""

    def of(self, step: int, inputs: _Blocks, outcomes: Floats, weight: Floats) -> Floats:
        if step not in self.slopes:
            joined = np.hstack(inputs, dtype=float)
            self.solve(step, joined, joined.T @ (weight * outcomes), weight)
        return self.slopes[step]

    def solve(self, step: int, inputs: Floats, products: Floats, weight: Floats) -> Floats:
        """`products` are those of the inputs with the outcomes, by variant and then by horizon."""
        gram, width = inputs.T @ (weight * inputs), inputs.shape[1]
        if self.neighbour is not None:
            prior, slopes = self.neighbour
            gram, products = gram + prior, products + prior @ slopes
        rows, mass = float(np.count_nonzero(weight)), max(gram[0, 0], 1e-300)
        # Each step has its own constant, which is never shrunk.
        centred = gram - np.outer(gram[0], gram[0] / mass)
        centred[0] = centred[:, 0] = 0
        rows += (self.neighbour is not None) * SHARED_ROWS
        ridge = PRIOR_ROWS / max(rows, 1) * centred.diagonal() + 1e-7 * gram.diagonal() + 1e-200
        ridge[0] = 1e-200
        ridges = np.tile(ridge, (len(self.variants), 1))
        unused = [[decay != each.decay for decay in _DECAYS] for each in self.variants]
        ridges[:, -len(_DECAYS) :][np.array(unused)] = 1e200
        by_variant = products.reshape(width, len(ridges), -1).transpose(1, 0, 2)
        solved = np.linalg.solve(gram + ridges[:, None] * np.eye(width), by_variant)
        self.slopes[step] = solved.transpose(1, 0, 2).reshape(width, -1)
        self.neighbour = centred * min(SHARED_ROWS / max(rows, 1), 1), self.slopes[step]
        return self.slopes[step]


class _Regressions:
    """All that is fitted for one target. The first table that it scores is its sample."""

    def __init__(self, target: Target, decays: Floats, variants: Sequence[Variant]) -> None:
        self.target, self.decays = target, decays
        self.corrected, self.multiplies = np.array(
            [(v.corrected, v.multiplies) for v in variants]
        ).T
        self.staying, self.outcome, self.value = (_Regression(variants) for _ in range(3))
        self.outcome_adjoint, self.value_adjoint = _Regression(variants), _Regression(variants)

    def scores(self, table: _Table, counts: Floats) -> Floats:
        """Gives [variants × horizons, episodes]. `counts` tells which steps each horizon sums."""
        (shard, scope), horizons = table.view, counts.shape[1]
        counts, reward = np.tile(counts, len(self.corrected)), table.rows.reward[:, None]
        scores = np.zeros((shard.episodes, counts.shape[1]), order="F")
        if self.target.on_policy and table.at_risk is None:
            for step, rows in enumerate(table.steps()):
                scores[: shard.alive(step)] += reward[rows] * (scope.discount**step * counts[step])
            return scores.T
        steps = list(enumerate(table.under(self.target, self.decays)))
        weights = shard.weights[:, None]
        if not self.value.slopes:
            self._fit_adjoints(table, steps, weights)
        corrected, multiplies = self.corrected.repeat(horizons), self.multiplies.repeat(horizons)
        passed = pseudo = scores[:0]
        for step, (rows, (ratio, known, logged, expected)) in reversed(steps):
            weight, onward = weights[: len(ratio)], np.zeros_like(scores[: len(ratio)])
            onward[: len(passed)] = passed
            if table.at_risk is not None:
                paid = table.history.paid(reward[rows])
                kept, after = table.kept[rows, None], [*logged[:-1], paid, logged[-1]]
                imputed = _times(after, self.staying.of(step, after, onward, weight * kept))
                onward = table.at_risk[rows, None] * (imputed + kept * (onward - imputed))
            outcome = (counts[step, :, None] * reward[rows, 0]).T + scope.discount * onward
            slopes = self.outcome.of(step, logged, outcome, weight)
            residual = outcome - _times(logged, slopes)
            pseudo = _times(expected, slopes) + corrected * residual * ratio[:, None]
            misfit = pseudo - _times(known, self.value.of(step, known, pseudo, weight))
            misfit[:, multiplies] = 0
            for inputs, adjoint, error in (
                (logged, self.outcome_adjoint, residual),
                (known, self.value_adjoint, misfit),
            ):
                on_error = scope.discount**step * adjoint.slopes[step].repeat(horizons, axis=1)
                scores[: len(ratio)] += _times(inputs, on_error) * error
            passed = pseudo - misfit
        return (scores + pseudo).T

    def _fit_adjoints(
        self, table: _Table, steps: Sequence[tuple[int, tuple[slice, _Inputs]]], weights: Floats
    ) -> None:
        """Finds the weights that the regressions put on each row, from the first step on."""
        carried = np.ones((len(weights), len(self.corrected)))
        for step, (rows, (ratio, known, *acted)) in steps:
            weight, carried = weights[: len(ratio)], carried[: len(ratio)]
            logged, expected = (np.hstack(blocks, dtype=float) for blocks in acted)
            forgets = ~self.multiplies * (step > 0)
            projected = _times(known, self.value_adjoint.of(step, known, carried * forgets, weight))
            on_value = np.where(forgets, projected, carried)
            by_ratio = self.corrected * ratio[:, None] * on_value
            unmet = expected.T @ (weight * on_value) - logged.T @ (weight * by_ratio)
            carried = by_ratio + logged @ self.outcome_adjoint.solve(step, logged, unmet, weight)
            carried *= table.kept[rows, None]


def _times(inputs: _Blocks, slopes: Floats) -> Floats:
    return engine.combined(inputs, slopes[:, None]).T


def _influence(
    history: History,
    staying: Staying,
    fits: Sequence[_Regressions],
    counts: Floats,
    view: View,
    members: tuple[int, int],
) -> Columns:
    pieces = (View(part, view.scope) for _, part in view.shard.pieces(*members))
    tables = (_Table.of(history, staying, piece) for piece in pieces)
    return Columns(np.hstack([np.vstack([fit.scores(t, counts) for fit in fits]) for t in tables]))


@dataclass(frozen=True)
class Adjusted:
    """Every variant's value, for each target and then the logging policy, at some horizons."""

    influence: Influence
    shape: tuple[int, int]
    """This counts the variants and the horizons."""
    corrects_dropout: bool
    past_matters: bool
    """Whether earlier steps foretell the rewards beyond what the observation does."""

    @staticmethod
    def of(
        study: Study,
        horizons: Sequence[int] = (),
        variants: Sequence[Variant] = VARIANTS,
        *,
        rough: bool = False,
    ) -> "Task[Adjusted]":
        """The whole horizon follows those that are given.

        A `rough` fit has a small sample, and takes cut-offs to be at random.
        """
        rows = ROUGH_ROWS if rough else SAMPLE_ROWS
        (history, _), sample = yield from both(history_of(study, rows), study.sample(rows))
        staying = Staying(history, sample.inflation)
        staying = staying if rough else (yield from Staying.of(study, history, sample))
        counts = np.less.outer(np.arange(sample.steps), [*horizons, np.inf]).astype(float)
        table = _Table.of(history, staying, sample.view)
        # A sum over more steps than about the root of the episodes would bias the slopes.
        decays = np.minimum(_DECAYS, 1 - 0.5 / study.episodes**0.5)
        fits = [
            _Regressions(target, decays, variants) for target in (*study.targets, LOGGING_POLICY)
        ]
        centres = np.array([fit.scores(table, counts).mean(1) for fit in fits])
        against = np.tile(np.arange(centres.size)[-centres.shape[1] :], len(fits))
        kernel = partial(_influence, history, staying, fits, counts)
        influence = Influence(kernel, centres.ravel(), against=against)
        shape = len(variants), counts.shape[1]
        return Adjusted(influence, shape, staying.is_trusted, history.past_matters)

    def value(self, joint: JointCovariance, lane: int, variant: int, horizon: int = -1) -> Fit:
        """Lane −1 is the logging policy, and horizon −1 the whole one."""
        columns = np.arange(len(self.influence.centre)).reshape(-1, *self.shape)
        contrast = joint.contrast(self.influence, columns[lane, variant, horizon])
        return Fit(
            joint.mean_of(contrast),
            contrast,
            needs_memoryless_logging=False,
            needs_memoryless_target=False,
            corrects_dropout=self.corrects_dropout,
        )
