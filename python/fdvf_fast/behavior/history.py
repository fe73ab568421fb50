"""What was known before each logged action, as numbers that models of actions and outcomes share.

They are the observation's features, and fading means of the earlier observations, actions and
rewards. A few scores sum them up: the mixes that foretell the rewards to come, and the action.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from scipy.special import chdtrc

from fdvf_fast._native import engine
from fdvf_fast.arrays import Floats, Integers, Singles, by_column, left_over, ratio_or, sums_by
from fdvf_fast.behavior.predictors import FOLDS, Predictors, folds_of
from fdvf_fast.engine.sampled import SampleRows
from fdvf_fast.engine.study import Sample, View
from fdvf_fast.hidden_states.columns import Coding
from fdvf_fast.logs.dataset import DOSE, LOGGING_POLICY, Target
from fdvf_fast.store.shard import Shard

DECAYS = (0.0, 0.6, 0.9, 1.0)
KNOTS = np.array([-0.7, 0, 0.7], np.float32)
"""A number's line may bend at these standard scores."""
RAMP = 0.3
"""It may also rise apart over a span so long, where the log shows that."""
MOST_BENT, MOST_ACTIONS, MOST_PERIODS, MOST_LEADING = 16, 8, 24, 12
MOST_PAIRS, PAIR_SCORE = 8, 3.5
"""So many products of features, and ramps, are added if they stand out by so many errors."""
PAST_LEVEL = 0.001
"""Each test of the past has this level, which leaves room for the regressions' own misfit."""
_MOST_PAIRED, _SEARCHED_ROWS = 32, 30_000


@dataclass(frozen=True)
class ActionNumbers:
    """An action as a few standard scores: a number and its square, or indicators of labels."""

    by_action: Floats
    """This has a row for each of the log's actions, and a last one for all others."""
    cell_action: np.ndarray
    dose_scale: tuple[float, float] | None

    @staticmethod
    def of(sample: Sample) -> "ActionNumbers":
        labels, cell_action = sample.vocabulary.actions, sample.vocabulary.cell_action
        if sample.dataset.dosed:
            doses = sample.shard.columns[DOSE]
            return ActionNumbers(np.zeros((2, 2)), cell_action, (doses.mean(), doses.std() or 1.0))
        shares = sums_by(cell_action[sample.cell], size=len(labels) + 1) / sample.rows
        table = np.eye(len(shares))[:, np.argsort(-shares, kind="stable")[1:MOST_ACTIONS]]
        table = table[:, : max(len(labels) - 1, 1)]
        if labels.dtype.is_numeric() and len(labels) > MOST_ACTIONS / 2:
            numbers = np.append(labels.cast(float).fill_null(0), 0)
            table = np.column_stack([numbers, (numbers - shares @ numbers) ** 2, table])
        table = table[:, :MOST_ACTIONS] - shares @ table[:, :MOST_ACTIONS]
        return ActionNumbers(ratio_or(table, np.sqrt(shares @ table**2), 0.0), cell_action, None)

    def logged(self, shard: Shard, doses: str = DOSE) -> Singles:
        if self.dose_scale is None:
            return self.by_action.astype(np.float32)[self.cell_action].take(shard.cell, axis=0)
        scores = ((shard.columns[doses] - self.dose_scale[0]) / self.dose_scale[1]).clip(-4, 4)
        return np.stack([scores, (scores**2 - 1) / 2], axis=1, dtype=np.float32)

    def under(self, target: Target, shard: Shard) -> Singles | None:
        """Gives their mean under a target, if its chances of all actions are known."""
        if target.new_doses is not None:
            return self.logged(shard, target.new_doses)
        if target.distribution is None:
            return None
        return target.distribution.expected(shard, self.by_action).astype(np.float32)


@dataclass(frozen=True)
class Described:
    """Each array has a row for each row of a view."""

    step: Integers
    episode: Integers
    fold: Integers
    reward: Floats
    action: Singles
    values: Singles
    """These are the observation's columns as they are, for trees."""
    seen: Singles
    past: Singles

    @property
    def features(self) -> Singles:
        return np.hstack([self.seen, self.past])

    def choices(self, view: View) -> Singles:
        """Gives the action's numbers and, where episodes were cut off, the rows after which."""
        cut = [view.shard.leaving(view.scope.steps)[1]] if view.scope.inflation.max() > 1 else []
        return by_column(self.action, *cut)

    def periods(self, steps: int) -> Singles:
        """Gives indicators of the step, or of runs of steps if there are many."""
        count = min(steps, MOST_PERIODS)
        return np.eye(count, dtype=np.float32).take(self.step * count // steps, 1, mode="clip").T


@dataclass(frozen=True)
class History:
    """It describes any rows of a log, by maps that were fitted to a sample without their fold."""

    predictors: Predictors
    coding: Coding
    actions: ActionNumbers
    reward_scale: tuple[float, float]
    ramps: Sequence[tuple[int, float]] = ()
    pairs: Sequence[tuple[int, int]] = ()
    """The products of these features of the observation are features too."""
    seen_map: Floats | None = None
    score_map: Floats | None = None
    leading: Sequence[int] = ()
    """These features of the observation tell most of the rewards to come."""
    past_matters: bool = False
    removed: float = 0.0
    """Trees took out a bias of so many of the sample's standard errors."""

    @staticmethod
    def of(sample: Sample, predictors: Predictors) -> "History":
        rows, kinds = SampleRows(sample), [(p.is_label, p.is_derived) for p in predictors.observed]
        coding = Coding.of(predictors.observation(sample.shard), *np.transpose(kinds))
        scale = float(sample.reward.mean()), float(sample.reward.std()) or 1.0
        history = History(predictors, coding, ActionNumbers.of(sample), scale)
        found = history.describe(sample.view)
        # Where episodes differ in length, the mean reward is what staying is worth.
        centre = scale[0] * (sample.alive[-1] == sample.episodes)
        reward = (found.reward[:, None] - centre) / scale[1]
        later = [rows.ahead(reward, decay * sample.discount) for decay in (0.0, 0.6, 1.0)]
        outcomes = np.hstack([*later, rows.ahead(np.ones_like(reward), 0.8)])
        lone, told = found.seen.shape[1], np.hstack([outcomes[:, ::2], found.action[:, :2]])
        if ramps := _steep(rows, found.seen, history.bent, told):
            history = replace(history, ramps=ramps)
            found = history.describe(sample.view)
        pairs = _interacting(rows, found.seen, told)
        history = replace(history, pairs=pairs)
        found = history.describe(sample.view)
        seen_map = _score_maps(rows, found.fold, found.seen, outcomes, found.action)
        history = replace(history, seen_map=seen_map)
        # The past is summed up from the scores of what was seen, so it comes only now.
        found = history.describe(sample.view)
        promise = found.seen @ seen_map[:-1, :, 2].mean(1, dtype=np.float32)
        matters = sample.steps > 1 and _past_matters(rows, found, promise)
        outcome_map = np.insert(seen_map, np.full(found.past.shape[1], -1), 0, axis=0)
        if matters:
            outcome_map = _score_maps(rows, found.fold, found.features, outcomes, found.action)
        action_map = _score_maps(rows, found.fold, found.features, found.action[:, :2])
        # Given a fit with a row's own action, no feature says more of it, however noisy the slopes.
        # Beside the fit without it, that would give the action away, so the last is no regressor.
        maps = outcome_map, action_map.mean(1, keepdims=True).repeat(FOLDS, 1), action_map[..., :1]
        history = replace(history, score_map=np.dstack(maps))
        # Squares and bends are left to the scores.
        plain = np.append(np.flatnonzero(~coding.is_square), np.arange(lone, found.seen.shape[1]))
        seen, returns = rows.centred(found.seen[:, plain]), rows.centred(outcomes[:, 2:3])
        telling = ratio_or(rows.moments(seen, returns)[:, 0] ** 2, (seen**2).mean(0), 0.0)
        leading = plain[np.argsort(-telling, kind="stable")[: min(MOST_LEADING, rows.count // 40)]]
        return replace(history, leading=leading.tolist(), past_matters=matters)

    @property
    def bent(self) -> int:
        """So many of the first features are numbers whose lines may bend."""
        is_number, own = (
            self.coding.lines[1] > 0,
            [not p.is_derived for p in self.predictors.observed],
        )
        return int(is_number.sum() * (is_number[own].sum() <= MOST_BENT))

    def paid(self, reward: Floats) -> Singles:
        """Gives rewards as a column of standard scores."""
        return by_column((reward - self.reward_scale[0]) / self.reward_scale[1])

    def describe(self, view: View) -> Described:
        shard = replace(view.shard, starts=view.shard.starts[: view.scope.steps + 1])
        step, episode = shard.places()
        values, fold = self.predictors.observation(shard), folds_of(shard, episode)
        seen = self.coding.features(values)
        bends = (np.maximum(seen[:, : self.bent] - knot, 0) for knot in KNOTS)
        seen = by_column(seen, *bends, *_ramps(seen, self.ramps))
        if self.pairs:
            seen = by_column(seen, *(seen[:, i] * seen[:, j] for i, j in self.pairs))
        reward = engine.rows(view, LOGGING_POLICY.on(None))[0]
        action, past = self.actions.logged(shard)[: len(step)], seen[:, :0]
        if self.seen_map is not None and view.scope.steps > 1:
            is_narrow = seen.shape[1] <= MOST_ACTIONS
            shown = seen if is_narrow else _scores([seen], self.seen_map[..., ::2], fold)
            signals = by_column(shown, action[:, :4], self.paid(reward).clip(-5, 5)).T
            past = np.empty((len(DECAYS), *signals.shape), np.float32)
            for decay, means in zip(DECAYS, past, strict=True):
                means[:] = [engine.faded(view, signal, decay, False)[:, 0] for signal in signals]
                means *= np.float32(1 - decay or 1 / (step + 1))
            past = past.reshape(-1, len(step)).T
        return Described(step, episode, fold, reward, action, values, seen, past)

    def scores(self, rows: Described) -> Singles:
        """Gives the few numbers by which outcomes are regressed at each step."""
        assert self.seen_map is not None and self.score_map is not None
        of_both = _scores([rows.seen, rows.past], self.score_map[..., :-1], rows.fold)
        return np.hstack([of_both, _scores([rows.seen], self.seen_map[..., ::2], rows.fold)])

    def misfit(self, sample: Sample) -> tuple[Described, Floats, Floats]:
        """Gives the choices, the reward and the return as rows, and what scores leave of them."""
        rows, found = SampleRows(sample), self.describe(sample.view)
        paid, scores = self.paid(found.reward), rows.centred(self.scores(found))
        chosen = rows.centred(found.choices(sample.view))
        outcomes = rows.centred(np.hstack([paid, rows.ahead(paid, sample.discount)]))
        left = np.c_[left_over(chosen, scores), left_over(outcomes, np.c_[scores, chosen])]
        return found, np.vstack([chosen.T, outcomes.T], dtype=float).copy(), left.T.copy()

    def action_score(self, rows: Described) -> Singles:
        """Gives the score that foretells the action, or its first indicator."""
        assert self.score_map is not None
        return _scores([rows.seen, rows.past], self.score_map[..., -1:], rows.fold)[:, 0]


def _scores(features: Sequence[Singles], maps: Floats, fold: Integers) -> Singles:
    """`maps` is [features and a constant, folds, scores]."""
    constant = np.ones((len(fold), 1), np.float32)
    return engine.combined([*features, constant], maps, fold).astype(np.float32).T


def _ramps(seen: Singles, ramps: Sequence[tuple[int, float]]) -> list[Singles]:
    return [((seen[:, column] - start) / RAMP).clip(0, 1) for column, start in ramps]


def _steep(rows: SampleRows, seen: Singles, numbers: int, outcomes: Singles) -> list[Any]:
    """Adds ramps one by one, while they foretell what is left of some outcome."""
    some, found = slice(None, None, rows.count // _SEARCHED_ROWS + 1), list[Any]()
    tried = [(column, RAMP * start) for column in range(numbers) for start in range(-7, 7)]
    inputs = np.insert(seen[some].astype(float), 0, 1, axis=1)
    both = np.vstack([*_ramps(seen[some], tried), rows.centred(outcomes)[some].T], dtype=float)
    both = np.ascontiguousarray(left_over(both.T, inputs).T)
    ramps, left = np.split(both, [len(tried)])
    while tried and len(found) < MOST_PAIRS:
        noise = ramps**2 @ left.T**2 + 1e-2 * left.var(1) + 1e-6
        squares = ((ramps @ left.T) ** 2 / noise).max(1)
        if squares.max() < PAIR_SCORE**2:
            break
        found.append(tried[best := squares.argmax()])
        both -= np.outer(both @ ramps[best], ramps[best] / (ramps[best] @ ramps[best]))
    return found


def _interacting(rows: SampleRows, seen: Singles, outcomes: Singles) -> list[tuple[int, int]]:
    """Adds products of features one by one, while they foretell what is left of some outcome."""
    some = slice(None, None, rows.count // _SEARCHED_ROWS + 1)
    seen, left = (rows.centred(part)[some].astype(float) for part in (seen, outcomes))
    telling = (ratio_or(seen.T @ left, np.outer(seen.std(0), left.std(0)), 0.0) ** 2).sum(1)
    chosen = np.argsort(-telling, kind="stable")[: min(_MOST_PAIRED, len(seen) // 10)]
    inputs = seen = seen[:, chosen]
    pairs: list[tuple[int, int]] = []
    while len(chosen) > 1 and len(pairs) < MOST_PAIRS:
        left = left_over(left, inputs)
        sums = np.array([seen.T @ (seen * part[:, None]) for part in left.T])
        noise = np.array([seen.T**2 @ (seen * part[:, None]) ** 2 for part in left.T])
        squares = np.triu((sums**2 / (noise + 1e-6)).max(0), 1)
        if squares.max() < PAIR_SCORE**2:
            break
        one, other = np.unravel_index(squares.argmax(), squares.shape)
        pairs.append((int(chosen[one]), int(chosen[other])))
        product = seen[:, one] * seen[:, other]
        inputs = np.column_stack([inputs, product - product.mean()])
    return pairs


def _past_matters(rows: SampleRows, found: Described, promise: Singles) -> bool:
    """Tests whether the past foretells the reward, or the next row's `promise`, beyond the present.

    It is a score test that allows for uneven noise (Wooldridge 1990).
    """
    later, following = slice(rows.sample.episodes, rows.count), np.zeros((rows.count, 2))
    following[rows.sample.shard.earlier_rows()[later]] = np.vander(promise[later], 2)
    acted = found.action[:, :1] * promise[:, None]
    parts = found.seen, found.action, acted, found.reward, following, found.past
    centred = rows.centred(np.column_stack(parts).astype(np.float32))
    for outcome, end in enumerate(rows.sample.starts[[-1, -2, -2]]):
        present, told = np.hsplit(centred[later.start : end], [-3 - found.past.shape[1]])
        left = left_over(told, present)
        if left[:, outcome] @ left[:, outcome] > 1e-8 * told[:, outcome] @ told[:, outcome]:
            terms = left[:, 3:] * left[:, [outcome]]
            mix, _, rank, _ = np.linalg.lstsq(terms.T @ terms, terms.sum(0), 1e-9)
            if chdtrc(rank, mix @ terms.sum(0)) < PAST_LEVEL:
                return True
    return False


def _score_maps(
    rows: SampleRows, fold: Integers, features: Singles, outcomes: Singles, *beside: Singles
) -> Floats:
    """Regresses outcomes on features within steps, beside any others, and without each fold."""
    means = rows.means(inputs := np.hstack([features, *beside]))
    inputs, outcomes = rows.centred(inputs, means), rows.centred(outcomes)
    parts = [fold == held_out for held_out in range(FOLDS)]
    grams = np.array([rows.moments(inputs[part]) for part in parts])
    crosses = np.array([rows.moments(inputs[part], outcomes[part]) for part in parts])
    gram, width = grams.sum(0), features.shape[1]
    ridge = np.diag((2 * len(gram) / rows.count + 1e-4) * gram.diagonal() + 1e-9)
    # The folds must agree on each step's mean score, which nothing within the steps settles.
    between = np.atleast_2d(np.cov(means.T, aweights=rows.sample.mass, bias=True))
    agreed = crosses.sum(0) + between @ np.linalg.solve(gram + ridge, crosses.sum(0))
    slopes = np.linalg.solve(gram - grams + ridge + between, agreed - crosses)[:, :width]
    size = np.sqrt(np.einsum("fis,ij,fjs->s", slopes, gram[:width, :width], slopes) / FOLDS)
    slopes = ratio_or(slopes, size * (size > 1e-5), 0.0).transpose(1, 0, 2)
    constant = -np.tensordot(features.mean(0, dtype=float), slopes, 1)
    return np.concatenate([slopes, constant[None]])
