"""A small log of the example model, and results made by hand."""

from functools import cache
from pathlib import Path

import numpy as np
import polars as pl

import fdvf_fast as ff
from fdvf_fast.errors import Notice
from fdvf_fast.results.estimate import Diagnostics, Estimate, LogSummary
from fdvf_fast.stored import restore

ROOT = Path(__file__).resolve().parents[2]
EXAMPLES = ROOT / "examples"
MODEL = EXAMPLES / "subscription.pomdp"
SUPPORT, PROMOTE = EXAMPLES / "support_first.csv", EXAMPLES / "promote_first.csv"
UNIFORM = np.full((4, 3), 1 / 3)
DOUBT = Notice("made_up", "Something is wrong.", "Mend it.", unreliable=True)
CAUTION = Notice("mild", "Something is odd.", "Look at it.")
LADDER = [
    {"rung": "first", "value": 1e9, "stderr": np.inf, "weight": 0.0, "verdict": "It exploded."},
    {"rung": "second", "value": 2.0, "stderr": 0.1, "weight": 1.0, "verdict": "It agrees."},
]


@cache
def log(episodes=3000, horizon=6):
    return ff.read_pomdp(MODEL).simulate(UNIFORM, episodes, horizon, seed=1)


def estimate(policy, value, stderr=0.1, warnings=(), method="auto", reward="reward", **details):
    steps = pl.DataFrame({"step": [0, 1], "episodes": [900, 800], "mean_weight": [1.0, np.inf]})
    interval = value - 2 * stderr, value + 2 * stderr
    summary = LogSummary(900, 1700, 1, 2, 0)
    named = method, tuple(warnings), policy, reward
    return Estimate(
        value, stderr, interval, *named, 0.95, None, 1.0, summary, Diagnostics(steps, details)
    )


def comparison(*by_method, logged=None):
    """Each argument is one method's estimates. They are independent, and the log earns 1."""
    groups = []
    for estimates in by_method:
        baseline = logged or estimate(
            "logging policy", 1.0, 0.01, (), "logged mean", estimates[0].reward
        )
        estimates = (*estimates, baseline)
        covariance = np.diag([each.stderr**2 for each in estimates])
        bias, freedom = np.zeros(len(estimates)), np.full(len(estimates), 899.0)
        fields = {"estimates": estimates, "covariance": covariance}
        groups.append(restore("Group", 0, fields | {"bias": bias, "freedom": freedom}))
    return ff.Comparison(groups)
