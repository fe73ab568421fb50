"""Sequential regression on a summary of the past, with a doubly robust correction at each step.

Going backward, y = r + γU′ is regressed on the scores x of the history and on the action, giving q.
Then U = q(π) + c·μ(y − q(A)), which with c = 1 is unbiased if either q or μ is right (Bang & Robins
2005). A share λ of U is passed back as it is, and the rest as its regression on x, so the weights
remember earlier actions only as far as λ lets them. Dropping out is one more action, which every
policy sets to staying. Going forward, the regressions' adjoints give each episode's influence.
"""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from fdvf_fast._native import engine
from fdvf_fast.arrays import Flags, Floats
from fdvf_fast.behavior.classifier import logistic
from fdvf_fast.behavior.history import Described, History
from fdvf_fast.behavior.inferred import SAMPLE_ROWS, row_weights
from fdvf_fast.engine.covariance import Columns, Influence, JointCovariance
from fdvf_fast.engine.study import Sample, Study, View
from fdvf_fast.engine.tasks import Task
from fdvf_fast.logs.dataset import LOGGING_POLICY, Target
from fdvf_fast.methods.fit import Fit
from fdvf_fast.store.shard import Shard

PRIOR_ROWS = 5.0
"""Each slope is shrunk as if so many more rows had shown none."""
LEAST_STAYING = 0.05
FEWEST_CUT_OFF = 20
"""With fewer cut-offs in the sample, they are taken to be at random."""


class Variant(NamedTuple):
    """These are c and λ."""

    corrected: float
    memory: float


VARIANTS = (Variant(0, 0), Variant(1, 0), Variant(1, 0.5), Variant(1, 0.8))


def history_of(study: Study) -> Task[tuple[History, Sample]]:
    """Fits the summary of the past once for each metric, on a sample of all segments."""

    def fitted() -> Task[tuple[History, Sample]]:
        sample = yield from study.whole.sample(SAMPLE_ROWS)
        return History.of(sample), sample

    return study.whole.shared(History, fitted)


@dataclass(frozen=True)
class _Regressors:
    """It lays out a view's rows for the regressions."""

    history: History
    forced_cells: Flags
    steps: int
    dropout: Any = None
    """This classifier tells whether a row that did not end its episode was the last one logged."""

    def of(self, view: View) -> "_Table":
        shard, scope = view
        view = View(shard, replace(scope, inflation=scope.inflation[: self.steps]))
        rows = self.history.describe(view)
        known = np.column_stack([np.ones(len(rows.step), np.float32), self.history.scores(rows)])
        goes_on, cut = _leaving(shard, rows, self.steps)
        kept = goes_on * scope.inflation[rows.step]
        if self.dropout is not None:
            staying = self.dropout.predict_proba(self._after(rows))[:, 0]
            kept = goes_on / np.maximum(staying, LEAST_STAYING)
        return _Table(view, self, rows, known, kept, goes_on | cut if cut.any() else None)

    def with_dropout(self, sample: Sample) -> "_Regressors":
        rows = self.history.describe(sample.view)
        goes_on, cut = _leaving(sample.shard, rows, self.steps)
        if min(cut.sum(), goes_on.sum()) < FEWEST_CUT_OFF:
            return self
        known = (self._after(rows), cut * 1, row_weights(sample.shard, rows))
        return replace(self, dropout=logistic(*(part[goes_on | cut] for part in known), 1))

    def _after(self, rows: Described) -> np.ndarray:
        centre, scale = self.history.reward_scale
        paid = ((rows.reward - centre) / scale).clip(-5, 5)
        return np.column_stack([rows.features, rows.action, paid, 3 * rows.periods(self.steps)])


def _leaving(shard: Shard, rows: Described, steps: int) -> tuple[Flags, Flags]:
    """Tells which rows have a next one, and after which the episode was cut off."""
    goes_on = rows.episode < np.append(np.diff(shard.starts[: steps + 1]), 0)[rows.step + 1]
    cut = np.zeros(shard.episodes, bool) if shard.censored is None else shard.censored
    return goes_on, ~goes_on & cut[rows.episode] & (rows.step < steps - 1)


@dataclass
class _Table:
    view: View
    regressors: _Regressors
    rows: Described
    known: np.ndarray
    """These are a constant and the scores x."""
    kept: Floats
    """This is 1{stayed} / P(staying), and 0 where an episode ends."""
    at_risk: Flags | None

    def with_action(self, action: np.ndarray) -> np.ndarray:
        varying = (action[:, :2, None] * self.known[:, None, 1:3]).reshape(len(action), -1)
        return np.hstack([self.known, action, varying])

    def under(self, target: Target) -> tuple[Floats, np.ndarray]:
        """Gives μ, and the mean of the regressors under the target."""
        shard, logged = self.view.shard, self.rows.action
        ratio = engine.rows(self.view, target.on(shard))[1]
        action = self.regressors.history.actions.under(target, shard)
        action = ratio[:, None] * logged if action is None else action[: len(logged)]
        forced = self.regressors.forced_cells[shard.cell[: len(logged)], None]
        return ratio, self.with_action(np.where(forced, logged, action).astype(np.float32))

    def steps(self) -> list[slice]:
        shard = self.view.shard
        return [shard.rows(step) for step in range(min(shard.steps, self.regressors.steps))]


@dataclass
class _Slopes:
    """It fits a regression the first time that it is asked for it, and keeps it."""

    weight: Floats | None
    fitted: dict[tuple[str, int], Floats] = field(default_factory=dict)

    def __call__(
        self, key: tuple[str, int], inputs: np.ndarray, right: Floats, rows: Any = 1.0
    ) -> Floats:
        """`right` gives the outcomes, or for an adjoint their products with the inputs."""
        if key not in self.fitted:
            weight = rows * (1.0 if self.weight is None else self.weight[: len(inputs)])
            weighted = inputs.T * (weight * np.ones(len(inputs)))
            ridge = np.diag(np.append(1e-9, np.full(len(weighted) - 1, PRIOR_ROWS)))
            products = right if key[0] == "adjoint" else weighted @ right
            self.fitted[key] = np.linalg.solve(weighted @ inputs + ridge, products)
        return self.fitted[key]


def _scores(table: _Table, target: Target, slopes: _Slopes, counts: Floats) -> Floats:
    """Gives [variants × horizons, episodes]. `counts` tells which steps each horizon sums."""
    (ratio, expected), logged = table.under(target), table.with_action(table.rows.action)
    corrected, memory = np.array(VARIANTS, float).T.repeat(counts.shape[1], axis=1)
    discount, steps = table.view.scope.discount, table.steps()
    if not slopes.fitted:
        _fit_adjoints(table, ratio, expected, logged, slopes)
    scores = np.zeros((table.view.shard.episodes, len(memory)))
    passed = pseudo = scores[:0]
    for step, rows in reversed(list(enumerate(steps))):
        inputs, known, reward = logged[rows], table.known[rows], table.rows.reward[rows, None]
        onward = np.zeros((len(inputs), len(memory)))
        onward[: len(passed)] = passed
        if table.at_risk is not None:
            kept = table.kept[rows]
            imputed = inputs @ slopes(("staying", step), inputs, onward, kept)
            onward = table.at_risk[rows, None] * (imputed + kept[:, None] * (onward - imputed))
        outcome = reward * np.tile(counts[step], len(VARIANTS)) + discount * onward
        slope = slopes(("outcome", step), inputs, outcome)
        residual = outcome - inputs @ slope
        pseudo = expected[rows] @ slope + corrected * ratio[rows, None] * residual
        misfit = pseudo - known @ slopes(("value", step), known, pseudo)
        on_residual, on_misfit = (
            (part @ slopes.fitted["adjoint", 2 * step + at]).repeat(counts.shape[1], axis=1)
            for at, part in enumerate((inputs, known))
        )
        scores[: len(inputs)] += on_residual * residual + on_misfit * misfit
        passed = pseudo - (1 - memory) * misfit
    return (scores + pseudo).T


def _fit_adjoints(
    table: _Table, ratio: Floats, expected: np.ndarray, logged: np.ndarray, slopes: _Slopes
) -> None:
    """Finds the weights that the regressions put on each row, from the first step on."""
    corrected, memory = np.array(VARIANTS, float).T
    carried = np.ones((table.view.shard.episodes, len(VARIANTS)))
    for step, rows in enumerate(table.steps()):
        inputs, known, carried = logged[rows], table.known[rows], carried[: rows.stop - rows.start]
        mass = 1.0 if slopes.weight is None else slopes.weight[: len(known), None]
        forgotten = (1 - memory) * (step > 0)
        projected = known @ slopes(
            ("adjoint", 2 * step + 1), known, known.T @ (mass * carried) * forgotten
        )
        on_value = (1 - forgotten) * carried + projected
        by_ratio = corrected * ratio[rows, None] * on_value
        unmet = expected[rows].T @ (mass * on_value) - inputs.T @ (mass * by_ratio)
        carried = by_ratio + inputs @ slopes(("adjoint", 2 * step), inputs, unmet)
        carried *= table.view.scope.discount * table.kept[rows, None]


def _influence(
    regressors: _Regressors,
    fits: Sequence[tuple[Target, _Slopes]],
    counts: Floats,
    view: View,
    members: tuple[int, int],
) -> Columns:
    found = []
    for _, part in view.shard.pieces(*members):
        table = regressors.of(View(part, view.scope))
        found.append(np.vstack([_scores(table, *fit, counts) for fit in fits]))
    return Columns(np.hstack(found))


@dataclass(frozen=True)
class Adjusted:
    """Every variant's value, for each target and then the logging policy, at some horizons."""

    influence: Influence
    horizons: int

    @staticmethod
    def of(study: Study, horizons: Sequence[int] = ()) -> "Task[Adjusted]":
        """The whole horizon follows those that are given."""
        (history, _), sample = (
            (yield from history_of(study)),
            (yield from study.sample(SAMPLE_ROWS)),
        )
        regressors = _Regressors(history, study.vocabulary.forced_cells, sample.steps)
        regressors = regressors.with_dropout(sample)
        counts = np.arange(sample.steps)[:, None] < np.array([*horizons, np.inf])
        table, fits, centres = regressors.of(sample.view), [], []
        for target in (*study.targets, LOGGING_POLICY):
            slopes = _Slopes(sample.shard.weight)
            centres.append(_scores(table, target, slopes, 1.0 * counts).mean(1))
            fits.append((target, _Slopes(None, slopes.fitted)))
        centre = np.concatenate(centres)
        against = np.tile(np.arange(len(centre))[-len(centres[0]) :], len(fits))
        kernel = partial(_influence, regressors, fits, 1.0 * counts)
        return Adjusted(Influence(kernel, centre, against=against), counts.shape[1])

    def value(self, joint: JointCovariance, lane: int, variant: int, horizon: int = -1) -> Fit:
        """Lane −1 is the logging policy, and horizon −1 the whole one."""
        columns = np.arange(len(self.influence.centre)).reshape(-1, len(VARIANTS), self.horizons)
        contrast = joint.contrast(self.influence, columns[lane, variant, horizon])
        needs = {"needs_memoryless_logging": False, "needs_memoryless_target": False}
        return Fit(joint.mean_of(contrast), contrast, corrects_dropout=True, **needs)  # type: ignore[arg-type]
