"""The predictive state of a log with many columns: the few directions in which the past and the
future agree. It plays the part of a belief, and needs only linear algebra."""

from dataclasses import dataclass, replace
from typing import NamedTuple, Self

import numpy as np

from fdvf_fast.arrays import Floats, Singles
from fdvf_fast.engine import tally
from fdvf_fast.engine.design import Design, FeatureKernel, Side, fading_reach
from fdvf_fast.engine.sampled import SampleRows
from fdvf_fast.engine.study import MOST_WIDE_ROWS, Sample, Study
from fdvf_fast.engine.tasks import Task, aside, both
from fdvf_fast.hidden_states.canonical import canonical
from fdvf_fast.hidden_states.columns import DIRECTIONS, Directions, Reduction, reduced
from fdvf_fast.store.shard import Shard

PAST_DECAYS = (0.0, 0.5, 0.8, 0.95)
FUTURE_DECAYS = (0.0, 0.4, 0.7, 0.85)
STATE = 16
ACTION = 8
STEP = DIRECTIONS + 2 * ACTION
KEPT, CROSSED = 12, 4
KEYED = 4
"""So many of the observation's directions join the future, and help to choose those that lead."""
KNOWN, KNOWN_CROSSED = 5, 3
EDGE = 4.0
"""A map that was fitted to the same rows makes chance correlations larger."""


@dataclass(frozen=True, eq=False)
class Steps(FeatureKernel):
    kind = "steps"
    seen: Directions
    actions: Singles
    centre: float
    scale: float

    def on(self, shard: Shard) -> Self:
        return replace(self, seen=self.seen.on(shard))


class _Part(NamedTuple):
    map: Singles
    kept: int
    crossed: int
    decays: tuple[float, ...] = ()

    @property
    def width(self) -> int:
        return self.kept + self.crossed * (self.crossed + 1) // 2 + 1

    def side(self, column: int, constant: bool = True) -> Side:
        """Lists its numbers as features, with their constant first or left out."""
        return Side.of("dense", column, np.roll(np.arange(self.width), -1) - (not constant))


@dataclass(frozen=True, eq=False)
class Predictive(FeatureKernel):
    kind = "predictive"
    outputs = 3
    steps: Steps
    past: _Part
    future: _Part
    known: _Part

    def on(self, shard: Shard) -> Self:
        return replace(self, steps=self.steps.on(shard))

    def design(self, study: Study, pooled: bool = False) -> Design:
        """Pooling adds a constant of its own to the future."""
        sides = self.past.side(0), self.future.side(1, not pooled)
        controls, reach = self.known.side(2), fading_reach(study)
        return Design(*sides, np.zeros(study.steps), 1, (self,), controls, reach, EDGE)


@dataclass(frozen=True)
class State:
    maker: Predictive
    reduction: Reduction
    sample: Sample
    carried: Floats
    """For each of the observation's directions, how much it foretells of the rewards to come."""


def fitted_state(study: Study) -> Task[State]:
    return study.whole.shared(State, lambda: _fitted(study.whole))


def _fitted(study: Study) -> Task[State]:
    sample, rewards = yield from both(study.sample(MOST_WIDE_ROWS), tally.rewards(study))
    return (yield from aside(lambda: _state(study, sample, rewards.pooled())))


def _state(study: Study, sample: Sample, pooled: tally.Rewards) -> State:
    rows = SampleRows(sample)
    centre, scale = float(pooled.mean[0]), float(pooled.deviation[0]) or 1.0
    actions = _action_numbers(study, rows)
    action = actions[sample.cell]
    reward = ((sample.reward - centre) / scale).astype(np.float32)[:, None]
    reduction = reduced(rows, np.hstack([action, action * reward]), study.rows)
    steps = Steps(reduction.directions, actions, centre, scale)
    numbers = rows.made(steps)
    used = np.flatnonzero(numbers.any(0))
    seen, numbers = rows.centred(numbers[:, :DIRECTIONS]), numbers.take(used, axis=1)
    past = rows.centred(np.hstack([rows.before(numbers, decay) for decay in PAST_DECAYS]))
    future = rows.centred(np.hstack([rows.ahead(numbers, decay) for decay in FUTURE_DECAYS]))
    later = [rows.ahead(reward, decay) for decay in (0.0, 0.5, 0.8, 1.0)]
    returns = rows.centred(np.hstack([*later, rows.ahead(action[:, :1], 0.9)]))

    def agreeing(left: Singles, right: Singles, most: int) -> tuple[Singles, Singles]:
        """Directions of each whose correlation is more than chance would give."""
        cross = rows.moments(left, right)
        gram = np.block([[rows.moments(left), cross], [cross.T, rows.moments(right)]])
        ours, theirs, correlations = canonical(gram, left.shape[1])
        edge = 2 * (np.sqrt(left.shape[1]) + np.sqrt(right.shape[1])) ** 2 / rows.count
        count = min(max(np.count_nonzero(correlations**2 > edge), 1), most)
        return ours[:, :count].astype(np.float32), theirs[:, :count].astype(np.float32)

    to_past, to_future = agreeing(past, future, 2 * STATE)
    state, outlook = past @ to_past, future @ to_future
    # The directions that matter to rewards and choices come first, and are the ones multiplied.
    key = agreeing(state, np.hstack([returns, seen[:, :KEYED]]), CROSSED)[0]
    view = agreeing(outlook, state @ key, CROSSED)[0]
    order, future_order = (_led_by(leading)[:, :KEPT] for leading in (key, view))
    state = state @ order
    following = _next(rows, state[:, : key.shape[1]])
    now = agreeing(np.hstack([state, seen]), np.hstack([returns, following]), KNOWN)[0]
    keyed = np.eye(len(to_future), int(np.count_nonzero(used < KEYED)), dtype=np.float32)

    def part(directions: Singles, crossed: int, decays: tuple[float, ...]) -> _Part:
        table = np.zeros((STEP, len(decays), STATE), np.float32)
        by_decay = directions.reshape(len(decays), len(used), -1)
        table[used, :, : directions.shape[1]] = by_decay.swapaxes(0, 1)
        return _Part(table.reshape(STEP, -1), directions.shape[1], crossed, decays)

    known = np.zeros((STATE + DIRECTIONS, STATE), np.float32)
    known[np.r_[: state.shape[1], STATE : len(known)], : now.shape[1]] = now
    maker = Predictive(
        steps,
        part(to_past @ order, key.shape[1], PAST_DECAYS),
        part(np.hstack([to_future @ future_order, keyed]), view.shape[1], FUTURE_DECAYS),
        _Part(known, now.shape[1], min(now.shape[1], KNOWN_CROSSED)),
    )
    return State(maker, reduction, sample, (rows.moments(seen, returns[:, 2:]) ** 2).sum(1))


def _led_by(leading: Singles) -> Singles:
    """Completes orthonormal directions to a basis, with the axes in their order."""
    return np.linalg.qr(np.hstack([leading, np.eye(len(leading), dtype=np.float32)]))[0]


def _next(rows: SampleRows, numbers: Singles) -> Singles:
    """Gives each row the numbers of its next step, or 0."""
    later, found = np.flatnonzero(rows.step > 0), np.zeros_like(numbers)
    found[later - rows.sample.alive[rows.step[later] - 1]] = numbers[later]
    return found


def _action_numbers(study: Study, rows: SampleRows) -> Singles:
    """Gives each cell a 1, then centred indicators of the commonest actions."""
    action = study.vocabulary.cell_action
    shares = np.bincount(action[rows.sample.cell], minlength=action.max() + 1) / rows.count
    common = np.argsort(-shares, kind="stable")[: min(ACTION, len(shares)) - 1]
    numbers = np.zeros((len(action), ACTION), np.float32)
    numbers[:, 0], numbers[:, 1 : 1 + len(common)] = 1, (action[:, None] == common) - shares[common]
    return numbers
