"""Kinds of log for the verdict benchmark, each with the exact gain over its logging policy.

Whatever a logger or a reward remembers is folded into the hidden state, so that one forward
recursion gives every value.
"""

from collections.abc import Callable
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
import polars as pl

from fdvf_fast.arrays import Floats

Noise = Callable[[np.random.Generator, Floats], Floats]


@dataclass(frozen=True)
class Draw:
    rows: pl.DataFrame
    target: Any
    gain: float
    columns: dict[str, Any] = field(default_factory=dict)
    """Keywords of `Logs`."""


def gaussian(deviation: float) -> Noise:
    return lambda random, mean: mean + deviation * random.standard_normal(len(mean))


def binary(random: np.random.Generator, mean: Floats) -> Floats:
    return (random.random(len(mean)) < mean).astype(float)


def counts(random: np.random.Generator, mean: Floats) -> Floats:
    return random.poisson(mean * random.gamma(1.0, 1.0, len(mean))).astype(float)


def lognormal(random: np.random.Generator, mean: Floats) -> Floats:
    return mean * random.lognormal(-0.72, 1.2, len(mean))


def _pick(random: np.random.Generator, chances: Floats) -> np.ndarray:
    return (random.random((len(chances), 1)) > chances.cumsum(1)[:, :-1]).sum(1)


@dataclass(frozen=True)
class Regime:
    episodes: int
    steps: int
    start: Floats
    emission: Floats
    """[states, observations]"""
    move: Floats
    """[actions, states, states]; rows that sum to less than 1 end episodes."""
    pay: Floats
    """[states, actions], or one such table for each step."""
    target: Floats
    logger: Floats
    """[states or 1, observations or 1, actions]"""
    noise: Noise = field(default=gaussian(1.0))
    adapts: bool = False
    """Whether the logger leans toward what has paid so far, in ten batches."""
    kinds: int = 1
    """States come in this many equal blocks, which an episode never leaves."""
    visits: int = 1
    """Episodes of one user, who keeps their kind."""
    oversampled: float = 1.0
    """How much more often the last kind is logged."""

    def value(self, policy: Floats) -> float:
        acting = (self.emission[..., None] * policy).sum(1)
        states, total = self.start, 0.0
        for step in range(self.steps):
            total += states @ (acting * self._pay(step)).sum(1)
            states = np.einsum("s,sa,ast->t", states, acting, self.move)
        return float(total)

    def _pay(self, step: int) -> Floats:
        return self.pay[step] if self.pay.ndim == 3 else self.pay

    def __call__(self, seed: int) -> Draw:
        random = np.random.default_rng([seed, 12])
        by_kind = self.start.reshape(self.kinds, -1)
        odds = np.append(np.ones(self.kinds - 1), self.oversampled)
        logged = by_kind.sum(1) * odds
        kind = random.choice(self.kinds, self.episodes // self.visits, p=logged / logged.sum())
        kind = np.repeat(kind, self.visits)
        first = kind * by_kind.shape[1] + _pick(random, (by_kind.T / by_kind.sum(1)).T[kind])
        logger, parts, values = self.logger, [], []
        for batch in np.array_split(np.arange(self.episodes), 10 if self.adapts else 1):
            parts.append(self._run(random, batch, first[batch], logger))
            values.append(self.value(logger))
            logger = self._adapted(pl.concat(parts)) if self.adapts else logger
        rows, columns = pl.concat(parts).sort("episode", "step"), {}
        if self.visits > 1:
            rows, columns = (
                rows.with_columns(user=pl.col("episode") // self.visits),
                {"cluster": "user"},
            )
        if self.oversampled != 1:
            rows = rows.with_columns(weight=1 / odds[kind][rows["episode"]])
            columns["sample_weight"] = "weight"
        return Draw(rows, self.target, self.value(self.target) - float(np.mean(values)), columns)

    def _run(
        self, random: np.random.Generator, who: np.ndarray, state: np.ndarray, logger: Floats
    ) -> pl.DataFrame:
        logger = np.broadcast_to(logger, (*self.emission.shape, len(self.move)))
        move = np.concatenate([self.move, 1 - self.move.sum(2, keepdims=True)], axis=2)
        parts = []
        for step in range(self.steps):
            seen = _pick(random, self.emission[state])
            action = _pick(random, logger[state, seen])
            columns = {"episode": who, "step": np.full(len(who), step), "observation": seen}
            columns["action"], columns["propensity"] = action, logger[state, seen, action]
            columns["reward"] = self.noise(random, self._pay(step)[state, action])
            parts.append(pl.DataFrame(columns))
            state = _pick(random, move[action, state])
            who, state = who[state < len(self.start)], state[state < len(self.start)]
        return pl.concat(parts)

    def _adapted(self, rows: pl.DataFrame) -> Floats:
        cell = rows["observation"].to_numpy() * len(self.move) + rows["action"].to_numpy()
        sums, sizes = (np.bincount(cell, w, self.target.size) for w in (rows["reward"], None))
        best = (sums / np.maximum(sizes, 1)).reshape(self.target.shape).argmax(1)
        return 0.4 * np.eye(len(self.move))[best] + 0.6 / len(self.move)


def _coin(chances: list[float]) -> Floats:
    return np.column_stack([1 - np.array(chances), chances])


def _walk(levels: int, up: list[float], down: list[float]) -> Floats:
    """A step up or down with each action's chances."""
    states = np.arange(levels)
    above, below = (np.eye(levels)[np.clip(states + way, 0, levels - 1)] for way in (1, -1))
    return np.array(
        [
            u * above + d * below + (1 - u - d) * np.eye(levels)
            for u, d in zip(up, down, strict=True)
        ]
    )


def _blurred(levels: int, observations: int, blur: float) -> Floats:
    gaps = np.linspace(0, 1, levels)[:, None] - np.linspace(0, 1, observations)
    chances = np.exp(-((gaps / blur) ** 2) / 2)
    return chances / chances.sum(1, keepdims=True)


def mood(episodes: int, steps: int, *, pace: float = 1.0, cost: float = 0.05) -> Regime:
    """Four hidden levels. A prompt costs a little now, and lifts the level."""
    return Regime(
        episodes,
        steps,
        np.array([0.3, 0.3, 0.25, 0.15]),
        _blurred(4, 5, 0.35),
        _walk(4, [0.12 * pace, 0.22 * pace], [0.22 * pace, 0.17 * pace]),
        np.linspace(0, 2, 4)[:, None] - cost * np.arange(2),
        _coin([0.9, 0.85, 0.75, 0.6, 0.4]),
        np.full((1, 1, 2), 0.5),
    )


def with_kinds(regime: Regime, shifts: list[float], effects: list[float] | None = None) -> Regime:
    """Lasting kinds of user, which shift the reward and what the last action adds to it."""
    kinds, last = len(shifts), np.eye(len(regime.move))[-1]
    changes = zip(shifts, effects or [0.0] * kinds, strict=True)
    return replace(
        regime,
        start=np.tile(regime.start, kinds) / kinds,
        emission=np.tile(regime.emission, (kinds, 1)),
        move=np.array([np.kron(np.eye(kinds), table) for table in regime.move]),
        pay=np.concatenate([regime.pay + shift + effect * last for shift, effect in changes], -2),
        kinds=kinds,
    )


def with_memory(regime: Regime, follow: np.ndarray, pay: Floats) -> Regime:
    """A further hidden part, which starts at 0, moves to `follow[part, action]`, and adds `pay`."""
    parts, states = len(follow), len(regime.start)
    return replace(
        regime,
        start=np.kron(np.eye(parts)[0], regime.start),
        emission=np.tile(regime.emission, (parts, 1)),
        move=np.array(
            [np.kron(np.eye(parts)[to], m) for to, m in zip(follow.T, regime.move, strict=True)]
        ),
        pay=np.tile(regime.pay, (parts, 1)) + np.repeat(pay, states, axis=0),
    )


def inert(regime: Regime) -> Regime:
    same = np.zeros(len(regime.move), int)
    return replace(regime, move=regime.move[same], pay=regime.pay[..., same])


def delayed(episodes: int, steps: int, delay: int, size: float) -> Regime:
    """A prompt costs now, and pays once, `delay` steps later, with no sign in between."""
    recent = np.arange(1 << delay)
    follow = (2 * recent[:, None] + np.arange(2)) % len(recent)
    pay = size * (recent[:, None] >> (delay - 1)) - 0.4 * size * np.arange(2)
    return with_memory(inert(mood(episodes, steps)), follow, pay)


def dosed(episodes: int, steps: int, now: float, lasting: Callable[[Floats], Floats]) -> Regime:
    """A prompt pays `now`; the share of the horizon that has had one pays `lasting`, for good."""
    dose = np.arange(steps + 1)
    follow = np.minimum(dose[:, None] + np.arange(2), steps)
    plain = replace(
        inert(mood(episodes, steps)), pay=np.linspace(0.5, 1.5, 4)[:, None] * np.ones(2)
    )
    return with_memory(plain, follow, lasting(dose / steps)[:, None] + now * np.arange(2))


def rewarding_runs(episodes: int, steps: int, length: int, prize: float) -> Regime:
    """A prompt costs a little, and each step after `length` of them in a row pays `prize`."""
    run = np.arange(length + 1)
    follow = np.column_stack([0 * run, np.minimum(run + 1, length)])
    pay = prize * (run[:, None] == length) - 0.05 * np.arange(2)
    return with_memory(inert(mood(episodes, steps)), follow, pay)


def over_time(regime: Regime, change: Callable[[Floats, Floats], Floats]) -> Regime:
    """`change` takes the table of rewards and the share of the horizon that has gone."""
    gone = np.linspace(0, 1, regime.steps)[:, None, None]
    return replace(regime, pay=change(regime.pay, gone))


def leaving(regime: Regime, chances: Floats) -> Regime:
    """`chances` is [actions, states]."""
    return replace(regime, move=regime.move * (1 - chances)[..., None])


def three_arms(episodes: int, steps: int) -> Regime:
    return replace(
        mood(episodes, steps),
        move=_walk(4, [0.12, 0.2, 0.1], [0.2, 0.16, 0.24]),
        pay=np.linspace(0, 2, 4)[:, None] + np.array([0, -0.05, 0.15]),
        target=0.6 * np.eye(3)[[1, 1, 1, 0, 2]] + 0.4 / 3,
        logger=np.array([[[0.4, 0.3, 0.3]]]),
    )


def habitual(episodes: int, steps: int) -> Regime:
    """The logger tends to repeat its last action."""
    regime = with_memory(mood(episodes, steps), np.array([[0, 1], [0, 1]]), np.zeros((2, 2)))
    return replace(regime, logger=np.repeat(_coin([0.35, 0.65]), 4, axis=0)[:, None])


def scored(episodes: int, steps: int) -> Regime:
    """The logger reads a lasting score that the log does not hold."""
    regime = with_kinds(mood(episodes, steps), [-0.7, 0, 0.7])
    return replace(regime, logger=np.repeat(_coin([0.7, 0.5, 0.3]), 4, axis=0)[:, None])


def _arbitrary(episodes: int, steps: int, seed: int) -> Regime:
    random = np.random.default_rng(seed)
    common = random.dirichlet(np.ones(5), 5)
    move = 0.6 * np.eye(5) + 0.25 * common + 0.15 * random.dirichlet(np.full(5, 0.3), (3, 5))
    emission, pay = random.dirichlet(np.full(6, 0.7), 5), random.normal(0, 0.15, (5, 3))
    pay += random.normal(0, 0.7, (5, 1))
    uniform = np.full((6, 3), 1 / 3)
    regime = Regime(episodes, steps, np.full(5, 0.2), emission, move, pay, uniform, uniform)
    changed = [
        [
            regime.value(np.where(np.arange(6)[:, None] == seen, action, uniform))
            for action in np.eye(3)
        ]
        for seen in range(6)
    ]
    return replace(regime, target=0.5 * np.eye(3)[np.argmax(changed, axis=1)] + 0.5 * uniform)


_PROMPT = np.arange(2)
_CLICKS = 0.2 + 0.12 * np.arange(4)[:, None]

DEVELOPMENT: dict[str, Callable[[int], Draw]] = {
    "mood 300 × 25": mood(300, 25),
    "three arms 60 × 100": three_arms(60, 100),
    "slow 500 × 50": mood(500, 50, pace=0.3, cost=0.0),
    "no carry-over 300 × 20": replace(
        inert(mood(300, 20)), pay=_CLICKS + 0.07 * _PROMPT, noise=binary
    ),
    "delayed by 4, 2,000 × 20": delayed(2000, 20, 4, 0.6),
    "delayed by 5, small, 300 × 30": delayed(300, 30, 5, 1.0),
    "delayed by 5, large, 300 × 30": delayed(300, 30, 5, 5.0),
    "delayed by 8, 1,000 × 30": delayed(1000, 30, 8, 2.0),
    "runs of 4, 2,000 × 20": rewarding_runs(2000, 20, 4, 1.0),
    "runs of 6, 400 × 40": rewarding_runs(400, 40, 6, 2.0),
    "threshold 4,000 × 20": dosed(4000, 20, 0.2, lambda dose: -6 * np.maximum(dose - 0.6, 0)),
    "habit 1,500 × 30": dosed(1500, 30, -0.15, lambda dose: 0.8 * dose),
    "wearing off 150 × 60": dosed(150, 60, 0.2, lambda dose: -0.9 * dose),
    "final outcome 3,000 × 10": over_time(
        mood(3000, 10, cost=0), lambda pay, t: 3 * pay * (t == 1)
    ),
    "weekly 400 × 28": over_time(mood(400, 28), lambda pay, t: pay + 0.6 * np.sin(24 * t)),
    "adaptive logger 2,000 × 15": replace(mood(2000, 15), adapts=True),
    "scored logger 1,500 × 20": scored(1500, 20),
    "pushy 3,000 × 25": leaving(
        replace(inert(mood(3000, 25)), pay=np.linspace(0.5, 1.5, 4)[:, None] + 0.15 * _PROMPT),
        np.outer([0.04, 0.09], [1.5, 1.1, 0.8, 0.6]),
    ),
    "200 users × 10 visits": replace(
        with_kinds(mood(2000, 6), [-1, 0, 1], [-0.3, 0.1, 0.5]), visits=10
    ),
    "no effect, drifting 250 × 40": over_time(
        replace(inert(mood(250, 40)), noise=counts), lambda pay, t: (pay + 0.3) * (1 + t)
    ),
}

HELD_OUT: dict[str, Callable[[int], Draw]] = {
    "arbitrary 800 × 15": _arbitrary(800, 15, 5),
    "arbitrary 50 × 150": _arbitrary(50, 150, 6),
    "habitual logger 1,000 × 20": habitual(1000, 20),
    "saturating 2,000 × 24": dosed(2000, 24, 0.3, lambda dose: -2.2 * dose**2),
    "oversampled 1,500 × 12": replace(
        with_kinds(mood(1500, 12), [0, 0.5, 1.5], [0.1, 0.1, -0.2]), oversampled=4.0
    ),
    "spending 2,500 × 12": replace(
        mood(2500, 12), pay=np.linspace(0.3, 2, 4)[:, None] * np.ones(2), noise=lognormal
    ),
    "no effect, kinds 45 × 90": with_kinds(inert(mood(45, 90)), [-1, 0, 1]),
}
"""No rule or constant was chosen by looking at these."""
