"""Do the propensities agree with how often actions are taken?

If they are right, the weight 1{action = a} / propensity has mean 1 wherever `a` can be taken, and
never more.
"""

from itertools import product

import numpy as np

from fdvf_fast.arrays import Floats
from fdvf_fast.errors import Notice
from fdvf_fast.logs.checks.bounds import deviation, excess, shortfall, threshold, winnings
from fdvf_fast.logs.checks.sample import Tally
from fdvf_fast.logs.vocabulary import Cells
from fdvf_fast.sources.labels import Indices, intern_arrays


def mismatch(finding: str) -> Notice:
    return Notice(
        "propensity_mismatch",
        f"The propensities disagree with the logged actions: {finding}.",
        "A propensity is the probability of the action taken in its row: 1 - P(treat) where there "
        "was no treatment. Check too that no rows were filtered out by action, and that steps with "
        "no choice are marked with available=.",
        unreliable=True,
    )


def check_frequencies(tally: Tally, cells: Cells) -> list[Notice]:
    finding = _too_often(tally, cells) or _too_seldom(tally, cells) or _miscalibrated(tally, cells)
    return [mismatch(finding)] if finding else []


def _finding(tally: Tally, cells: Cells, rows: np.ndarray, trials: float, where: str) -> str:
    taken = tally.count[rows].sum()
    logged = taken / np.sum(tally.count[rows] / tally.propensity[rows])
    return (
        f"{cells.taken(tally.action[rows][0])} is taken in {taken / trials:.1%} of {trials:,.0f} "
        f"rows{where}, but its propensity is about {logged:.3g}"
    )


def _too_often(tally: Tally, cells: Cells) -> str | None:
    gains = winnings(1 / np.maximum(tally.propensity, 1e-300), tally.count)
    groupings: list[tuple[Indices, bool, bool]] = [
        (tally.observation, True, False),
        (np.zeros_like(tally.observation), False, False),
        (tally.stratum, True, True),
        (tally.step.astype(np.uint32), False, True),
    ]
    for group, by_observation, by_step in groupings:
        test, firsts = intern_arrays(group, tally.action)
        sizes = _sums(group, tally.count)
        trials = sizes[group[firsts]]
        evidence = excess(np.array([np.bincount(test, gain) for gain in gains]), trials)
        # Actions that were never logged are tests too; there may be 1 / propensity of them.
        actions = np.maximum(cells.n_actions, 1 / np.maximum(tally.propensity[firsts], 1e-100))
        margin = evidence - threshold(np.count_nonzero(sizes) * actions)
        worst = int(margin.argmax())
        if margin[worst] > 0:
            row = firsts[worst]
            where = f" with {cells.seen(tally.observation[row])}" * by_observation
            where += f" at step {tally.step[row]}" * by_step
            return _finding(tally, cells, test == worst, trials[worst], where)
    return None


def _too_seldom(tally: Tally, cells: Cells) -> str | None:
    """Only for a table of propensities: where they vary, some may be 0 and never be logged."""
    if not tally.tabular:
        return None
    # An action counts at the steps at which it is seen, since it may be barred at the others.
    trials = np.zeros(len(tally.count))
    trials[tally.first_of_pair] = np.bincount(tally.stratum, tally.count)[
        tally.stratum[tally.first_of_pair]
    ]
    weights = tally.count / np.maximum(tally.propensity, 1e-300)
    for test, by_observation in ((tally.cell, True), (tally.action, False)):
        sizes = np.bincount(test, trials)
        evidence = shortfall(_sums(test, weights), sizes.astype(np.float64), 1 / tally.floor)
        worst = int(evidence.argmax())
        if evidence[worst] > threshold(int(np.count_nonzero(sizes))):
            where = f" with {cells.seen(cells.observation[worst])}" if by_observation else ""
            return _finding(tally, cells, test == worst, sizes[worst], where)
    return None


def _miscalibrated(tally: Tally, cells: Cells) -> str | None:
    """With two actions, every row gives the probability of both, so calibration can be tested."""
    logged = np.unique(tally.action)
    if len(logged) != 2:
        return None
    taken = tally.action == logged[1]
    chance = np.where(taken, tally.propensity, 1 - tally.propensity)
    # The bands overlap, so that rounding cannot sort rows into them by their action.
    for centre, group in product((0.0, 0.5, 1.0), (np.zeros_like(tally.action), tally.observation)):
        band = np.maximum(1 - 2 * np.abs(chance - centre), 0)
        weight = tally.count * band
        gap = np.abs(_sums(group, weight * (taken - chance)))
        gap = np.maximum(gap - 0.01 * _sums(group, tally.count * (band > 0)), 0)
        evidence = deviation(gap, _sums(group, weight * band * chance * (1 - chance)))
        worst = int(evidence.argmax())
        if evidence[worst] > threshold(6 * len(gap)):
            weight = np.where(group == worst, weight, 0)
            return (
                f"where they give {cells.taken(logged[1])} a probability of about "
                f"{np.average(chance, weights=weight):.3g}, it is taken in "
                f"{np.average(taken, weights=weight):.1%} of rows"
            )
    return None


def _sums(groups: np.ndarray, values: Floats) -> Floats:
    return np.bincount(groups, values).astype(np.float64)
