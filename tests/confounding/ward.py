"""A ward whose patients are well or ill, which a reading shows only in part."""

import numpy as np
import polars as pl
from scipy.special import expit

import fdvf_fast as ff

EFFECT = 0.3
ALWAYS = ff.Policy(action=pl.lit(1))


def ward(episodes=1200, steps=8, *, sees=0.0, habit=0.0, whim=0.0, seed=0):
    """Treatment adds `EFFECT` to the day's score, and does nothing else.

    The staff's log-odds of treating rise by `sees` with illness, and by `habit` after treating.
    A `whim` moves both those odds and the score, afresh each day.
    """
    rng, days = np.random.default_rng(seed), []
    ill, treated = rng.random(episodes) < 0.5, np.zeros(episodes)
    age, ward_number = rng.standard_normal(episodes), rng.integers(2, size=episodes)
    for step in range(steps):
        reading, fancy, noise = rng.standard_normal((3, episodes))
        odds = sees * (ill - 0.5) + habit * (treated - 0.5) + whim * fancy + 0.5 * age
        treated = 1 * (rng.random(episodes) < expit(odds))
        day = {"episode": np.arange(episodes), "step": step, "age": age, "ward": ward_number}
        day |= {"reading": reading + ill, "action": treated, "fancy": fancy}
        day["chance"] = expit(odds * (2 * treated - 1))
        day["reward"] = EFFECT * treated - 2.0 * ill + 0.5 * age + whim * fancy + 0.7 * noise
        days.append(pl.DataFrame(day))
        ill ^= rng.random(episodes) < 0.12
    return pl.concat(days).sort("episode", "step")


def gain_of_always(log):
    return EFFECT * (1 - log["action"]).sum() / log["episode"].n_unique()


def compared(log, targets=None, observation=("reading", "age"), logs=(), **settings):
    logs = ff.Logs(log, step="step", observation=list(observation), **dict(logs))
    settings = {"behavior": ff.Inferred()} | settings
    return ff.compare(logs, targets or {"always": ALWAYS}, **settings)
