"""The programs that the speed table compares with. Each takes the log's columns and the policies,
and returns a function to time. Only NumPy is imported up front, so any environment can run it.
"""

import importlib.util
from collections.abc import Callable
from pathlib import Path

import numpy as np

STEPS = 20
COLUMNS = ("episode", "step", "observation", "action", "reward", "propensity")
PROTOTYPE = Path(__file__).resolve().parents[2] / "shared/cases/prototype.py"
# Small enough that a chunk's temporaries stay in cache.
CHUNK_ROWS = 4096 * STEPS

Arrays = dict[str, np.ndarray]
Timed = Callable[[], list[float]]


def numpy_pdis(log: Arrays) -> Timed:
    """Trusts the rows to be valid, in order, and in episodes of one length."""
    table, actions = log["target"].ravel(), log["target"].shape[1]

    def run() -> list[float]:
        total = 0.0
        for start in range(0, len(log["reward"]), CHUNK_ROWS):
            rows = slice(start, start + CHUNK_ROWS)
            ratio = table.take(log["observation"][rows] * actions + log["action"][rows])
            ratio /= log["propensity"][rows]
            # A loop over the steps beats cumprod along so short an axis.
            weights = ratio.reshape(-1, STEPS)
            for step in range(1, STEPS):
                weights[:, step] *= weights[:, step - 1]
            total += np.einsum("i,i", ratio, log["reward"][rows])
        return [total * STEPS / len(log["reward"])]

    return run


def plain_numpy_pdis(log: Arrays) -> Timed:
    """The same, as it is usually written."""

    def run() -> list[float]:
        total = 0.0
        for start in range(0, len(log["reward"]), CHUNK_ROWS):
            observation, action, reward, propensity = (
                log[name][start : start + CHUNK_ROWS].reshape(-1, STEPS)
                for name in ("observation", "action", "reward", "propensity")
            )
            weights = np.cumprod(log["target"][observation, action] / propensity, axis=1)
            total += (weights * reward).sum()
        return [total * STEPS / len(log["reward"])]

    return run


def prototype_fdvf(log: Arrays) -> Timed:
    """Turning the log into the step-major arrays that it takes is not timed."""
    specification = importlib.util.spec_from_file_location("prototype", PROTOTYPE)
    prototype = importlib.util.module_from_spec(specification)
    specification.loader.exec_module(prototype)
    columns = [
        log[name].reshape(-1, STEPS).T.copy() for name in ("observation", "action", "reward")
    ]
    return lambda: list(prototype.fdvf(*columns, log["behavior"], log["target"], lags=4))


def fitted_q(log: Arrays) -> np.ndarray:
    """[step, observation, action], for scope-rl, which takes its Q-function as an input."""
    target = log["target"]
    q, value = np.zeros((STEPS, *target.shape)), 0.0
    for step in reversed(range(STEPS)):
        observation = log["observation"][step::STEPS]
        cell = observation * target.shape[1] + log["action"][step::STEPS]
        total = np.bincount(cell, log["reward"][step::STEPS] + value, target.size)
        q[step] = (total / np.bincount(cell, minlength=target.size).clip(1)).reshape(target.shape)
        value = (q[step] * target).sum(1)[observation]
    return q


def scope_rl(log: Arrays) -> Timed:
    """Fitting Q, and expanding it and the target to a row for each logged row, are not timed."""
    from scope_rl.ope.discrete import DoublyRobust, PerDecisionImportanceSampling

    q = fitted_q(log)[np.arange(STEPS), log["observation"].reshape(-1, STEPS)]
    tables = {
        "evaluation_policy_action_dist": log["target"][log["observation"]],
        "state_action_value_prediction": q.reshape(-1, q.shape[-1]),
    }

    def run() -> list[float]:
        rows = {"action": log["action"], "reward": log["reward"], "pscore": log["propensity"]}
        return [
            estimator.estimate_policy_value(step_per_trajectory=STEPS, **rows, **tables)
            for estimator in (PerDecisionImportanceSampling(), DoublyRobust())
        ]

    return run
