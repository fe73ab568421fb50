"""A shop whose customers' hidden mood shows through numbers and labels, rolled out in NumPy.

Helping costs now and lifts the mood. Selling pays in a good mood, and wears it down.
"""

from functools import cache

import numpy as np
import polars as pl

import fdvf_fast as ff

ACTIONS = ["help", "sell", "wait"]
PLANS = ["free", "plus", "team"]
COLUMNS = ["spend", "age", "plan", "visits"]
STEPS = 5
RULE = pl.when(pl.col("spend") > 0).then(pl.lit("sell")).otherwise(pl.lit("help"))

_LIFT, _WEAR = np.array([0.7, 0.0, 0.1]), np.array([0.0, 0.3, 0.1])
_PAY = np.array([[-0.2, 0.0, 0.0], [0.3, 2.0, 0.5]])


def logging(seen):
    lean = 0.1 * np.tanh(seen["spend"].to_numpy())[:, None]
    return 1 / 3 + lean * [-1, 1, 0]


def rolled_out(episodes, seed=0, choose=logging, *, leaving=0.0, useless=False, steps=STEPS):
    """`choose` gives [rows, actions] of probabilities."""
    random = np.random.default_rng(seed)
    happy, alive, parts = random.integers(2, size=episodes), np.ones(episodes, bool), []
    for step in range(steps):
        seen = pl.DataFrame(
            {
                "spend": 2 * happy - 1 + 0.8 * random.normal(size=episodes),
                "age": random.integers(18, 80, episodes),
                "plan": np.array(PLANS)[happy + random.integers(2, size=episodes)],
                "visits": random.exponential(size=episodes),
            }
        )
        chances = choose(seen)
        action = (random.random((episodes, 1)) > chances.cumsum(1)[:, :-1]).sum(1)
        effect = np.ones_like(action) if useless else action
        part = seen.with_columns(
            episode=np.arange(episodes),
            step=step,
            action=np.array(ACTIONS)[action],
            propensity=chances[np.arange(episodes), action],
            reward=_PAY[happy, effect] + 0.5 * random.normal(size=episodes),
            complaints=(effect == 1) * random.random(episodes),
        )
        parts.append(part.filter(alive))
        happy = happy ^ (random.random(episodes) < np.where(happy, _WEAR[effect], _LIFT[effect]))
        alive = alive & (random.random(episodes) >= leaving * (2 - happy))
    return pl.concat(parts).sort("episode", "step")


@cache
def log(episodes=600, seed=0, **settings):
    return rolled_out(episodes, seed, **settings)


def described(frame, observation=COLUMNS, **parts):
    return ff.Logs(frame, observation=observation, **parts)


def true_value(chances=None, column="reward", **settings):
    """Of an expression for the action, or one for each action's probability, to within 0.02."""
    if isinstance(chances, pl.Expr):
        chances = [chances == action for action in ACTIONS]

    def choose(seen):
        given = (chance.alias(action) for chance, action in zip(chances, ACTIONS, strict=True))
        return seen.with_columns(given).select(ACTIONS).cast(pl.Float64).to_numpy()

    episodes = 20_000
    rows = rolled_out(episodes, 99, logging if chances is None else choose, **settings)
    return rows[column].sum() / episodes


def weighed_by_hand(frame, chance):
    """Per-decision importance sampling, from the target's probability of each logged action."""
    ratio = (pl.lit(pl.Series(chance)) / pl.col("propensity")).alias("ratio")
    weighed = pl.col("ratio").cum_prod().over("episode") * pl.col("reward")
    return frame.with_columns(ratio).select(weighed.sum()).item() / frame["episode"].n_unique()
