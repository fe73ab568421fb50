"""Signs that a fitted recursion has exploded, or has too few episodes for its features."""

import numpy as np

from fdvf_fast.arrays import Floats, Integers
from fdvf_fast.engine.pooling import Totals
from fdvf_fast.engine.study import Study
from fdvf_fast.engine.tally import Rewards
from fdvf_fast.findings import Finding, Kind

WEIGHT_LIMIT = 100.0
EPISODES_PER_FEATURE = 5
EPISODES_PER_STEP = 2
# An unstable fit has failed if its error is so many times all that the rewards could add up to.
FAILED_ERROR = 10.0


def stability(study: Study, weight_square: Floats, features: Integers) -> list[Finding]:
    findings = []
    # A step counts as far as episodes reach it, so a thin tail alone raises no alarm.
    moment = float(np.max(weight_square * study.reach))
    if not moment <= WEIGHT_LIMIT:
        findings.append(Kind.UNSTABLE(moment=moment))
    crowded = study.alive < EPISODES_PER_FEATURE * features
    if study.alive[crowded].sum() > 0.05 * study.rows:
        count = np.count_nonzero(crowded)
        findings.append(Kind.CROWDED_STEPS(steps=count, least=EPISODES_PER_FEATURE))
    return findings


def many_steps(study: Study) -> list[Finding]:
    """Over H steps of n episodes the fits' biases add up as H/n, and their noise only as √(H/n)."""
    weights = study.discount ** np.arange(study.steps) * study.reach
    steps = float(weights.sum() ** 2 / (weights**2).sum())
    if study.episodes >= EPISODES_PER_STEP * steps:
        return []
    return [Kind.MANY_STEPS(steps=steps, episodes=study.episodes)]


def pooled_stability(
    totals: Totals, features: int, moment: float, steps: float, growing: bool
) -> list[Finding]:
    """`moment` is that of the weight summed over `steps` steps, scaled to a mean of 1."""
    findings = [Kind.GROWING()] * growing
    # Even the logging policy's own weight is large where a short horizon picks out early rows.
    if not growing and not moment <= WEIGHT_LIMIT + totals.rows / totals.first_rows / max(steps, 1):
        findings.append(Kind.UNSTABLE(moment=moment))
    if totals.rows < EPISODES_PER_FEATURE * features:
        findings.append(Kind.CROWDED_POOL(rows=totals.rows, features=features))
    return findings


def has_failed(rewards: Rewards, steps: float, value: float, stderr: float) -> bool:
    size = float(np.max(np.abs(rewards.mean) + 3 * rewards.deviation))
    return not max(abs(value), stderr) <= FAILED_ERROR * size * steps
