"""Small logs of a shop whose customers have a hidden mood, with their true values."""

from functools import cache

import numpy as np
import polars as pl

import fdvf_fast as ff

LOGGER = np.array([[0.6, 0.4], [0.5, 0.5], [0.4, 0.6]])
MORE = np.array([[0.3, 0.7], [0.2, 0.8], [0.1, 0.9]])
LESS = np.array([[0.85, 0.15], [0.8, 0.2], [0.7, 0.3]])
TARGETS = {"more": MORE, "less": LESS}

# By mood, and then by observation or action.
SIGNS = np.array([[0.6, 0.3, 0.1], [0.1, 0.3, 0.6]])
CHEER = np.array([[0.2, 0.4], [0.7, 0.85]])
SPEND = np.array([[0.0, 0.4], [1.0, 1.4]])
REFUND = np.array([[0.1, 0.2], [0.1, 0.2]])

POOLED = ff.FDVF(ff.Lags(1, 1), stationary=True)
METHODS = ["auto", "wpdis", "fqe", "dr", "fdvf", ff.Minimax(ff.Lags(1, 1)), POOLED]


def name_of(method):
    return method if isinstance(method, str) else method.label


@cache
def shop(episodes=600, steps=4, seed=0, users=60):
    """Each user has a lasting level of spending. `w` and `country` belong to an episode."""
    random = np.random.default_rng(seed)
    user = random.integers(users, size=episodes)
    level, mood = random.normal(0, 0.5, users)[user], random.integers(2, size=episodes)
    basics = {
        "episode": np.arange(episodes),
        "user": user,
        "w": random.integers(1, 4, episodes),
        "country": random.choice(["de", "fr"], episodes),
    }
    rows = []
    for step in range(steps):
        seen = (random.random((episodes, 1)) > SIGNS[mood].cumsum(1)[:, :2]).sum(1)
        action = (random.random(episodes) < LOGGER[seen, 1]).astype(int)
        columns = {
            "step": np.full(episodes, step),
            "observation": seen,
            "action": action,
            "propensity": LOGGER[seen, action],
            "reward": SPEND[mood, action] + level + random.normal(0, 0.5, episodes),
            "refund": (random.random(episodes) < REFUND[mood, action]).astype(float),
            "orders": 1.0 + random.poisson(0.5 + action),
        }
        rows.append(pl.DataFrame(basics | columns))
        mood = (random.random(episodes) < CHEER[mood, action]).astype(int)
    return pl.concat(rows).sort("episode", "step")


def true_value(policy, steps=4, rewards=SPEND):
    moods, total = np.full(2, 0.5), 0.0
    for _ in range(steps):
        taken = moods[:, None] * (SIGNS @ policy)
        total += (taken * rewards).sum()
        cheered = (taken * CHEER).sum()
        moods = np.array([1 - cheered, cheered])
    return total


def figures(frame):
    return frame.select(pl.selectors.float()).to_numpy()


@cache
def trial(seed=0, stray=0):
    """37 people with about 200 decisions each. One in five has no choice, and `stray` steps are
    added to the first person's."""
    random = np.random.default_rng(seed)
    lengths = random.integers(150, 251, 37)
    lengths[0] += stray
    who, mood, rows = np.arange(37), random.integers(2, size=37), []
    for step in range(lengths.max()):
        seen = (random.random((37, 1)) > SIGNS[mood].cumsum(1)[:, :2]).sum(1)
        free = random.random(37) < 0.8
        action = (free & (random.random(37) < LOGGER[seen, 1])).astype(int)
        columns = {
            "episode": who,
            "step": np.full(37, step),
            "observation": seen,
            "free": free,
            "action": action,
            "propensity": np.where(free, LOGGER[seen, action], 1.0),
            "reward": SPEND[mood, action] + random.normal(0, 1, 37),
        }
        rows.append(pl.DataFrame(columns).filter(step < lengths))
        mood = (random.random(37) < CHEER[mood, action]).astype(int)
    return pl.concat(rows).sort("episode", "step")
