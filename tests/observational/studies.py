"""Small studies without an experiment, whose gains are known."""

import numpy as np
import polars as pl
from scipy.special import expit

import fdvf_fast as ff

col = pl.col
TREAT = ff.Policy(action=pl.lit(1))


def visits(episodes, steps, seed=0, *, lasting=0.0, leaving=0.0, always=False):
    """Treating pays 1 at once and `lasting` a step later. Severity times sex steers both the
    treatment and the reward. With `leaving`, those who did badly drop out."""
    random, parts = np.random.default_rng(seed), []
    sex, frailty = random.integers(2, size=episodes), random.normal(size=episodes)
    here, before = np.ones(episodes, bool), np.zeros(episodes)
    for step in range(steps):
        severity = random.normal(size=episodes)
        chance = expit(0.8 * severity * (2 * sex - 1))
        action = 1 * ((random.random(episodes) < chance) | always)
        reward = action + lasting * before + 2 * severity * (2 * sex - 1)
        reward += random.normal(size=episodes) + 2 * frailty * (leaving > 0)
        lost = (random.random(episodes) < leaving * (reward < 0)) & (step < steps - 1)
        columns = {"episode": np.arange(episodes), "step": step, "severity": severity, "sex": sex}
        columns |= {"action": action, "reward": reward, "lost": lost}
        parts.append(
            pl.DataFrame(columns | {"p": np.where(action, chance, 1 - chance)}).filter(here)
        )
        here, before = here & ~lost, action
    return pl.concat(parts)


def logs_of(rows, *more, **roles):
    return ff.Logs(rows, **{"observation": ["severity", "sex", *more], "truncated": "lost"} | roles)


def judged(logs, policies, **keywords):
    """Gives each policy's row of the verdicts, with its warnings' codes and words."""
    result = ff.compare(logs, policies, **{"behavior": ff.Inferred()} | keywords)
    rows = {row["policy"]: row for row in result.verdicts(joint=False).rows(named=True)}
    for name, row in rows.items():
        warnings = result.estimate(name).warnings
        row |= {"codes": {w.code for w in warnings}, "said": " ".join(w.message for w in warnings)}
    return rows


def finds(row, gain, stderr):
    """Tells whether it is answered, and within 3 standard errors, which are below `stderr`."""
    error = abs(row["difference"] - gain)
    return row["verdict"] != "no verdict" and error <= 3 * row["stderr"] < 3 * stderr
