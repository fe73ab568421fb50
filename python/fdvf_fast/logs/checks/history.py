"""Does the step before tell anything about the logging policy, once the observation is known?"""

import numpy as np
from scipy.sparse import csr_array

from fdvf_fast.arrays import Floats
from fdvf_fast.errors import Notice
from fdvf_fast.logs.build import COUNTED
from fdvf_fast.logs.checks.bounds import deviation, threshold
from fdvf_fast.logs.checks.sample import Sample, Tally
from fdvf_fast.logs.counts import Frequencies
from fdvf_fast.logs.vocabulary import Cells
from fdvf_fast.sources.labels import intern_arrays

_MAX_PRODUCTS = 1 << 21


def check_propensity_history(sample: Sample, tally: Tally, cells: Cells) -> list[Notice]:
    later = sample.step > 0
    if tally.tabular or not later.any():
        return []
    cell, strata = sample.cell[later], tally.pair[tally.of_row[later]]
    propensity = sample.propensity[later]
    for name, past in _pasts(sample, cells).items():
        if any(_depends(strata, past, kind, propensity) for kind in (cells.action[cell], cell)):
            return [
                Notice(
                    "propensity_history",
                    f"For the same step, observation and action, the propensities vary with the "
                    f"previous {name}: the logging policy saw more than the observation.",
                    "No action is needed if the propensities are true. To sharpen the estimate, "
                    "add what it saw to the observation, or set Logs(memory=m).",
                )
            ]
    return []


def check_counts(
    sample: Sample, frequencies: Frequencies, cells: Cells, names: str
) -> list[Notice]:
    notices = [
        Notice(
            "estimated_propensities",
            f"The propensities are the actions' frequencies {frequencies.where}, given {names}. "
            "This assumes that the logging policy saw nothing else; if it did, the value is "
            "biased, and the interval does not show it.",
            "Log the propensities, or give Counts everything that the logging policy saw.",
        )
    ]
    later = sample.step > 0
    if not later.any():
        return notices
    code = sample.columns[COUNTED][later]
    strata = intern_arrays(sample.step[later], frequencies.stratum[code])[0]
    kinds, ones = (cells.action[sample.cell[later]], code), np.ones(len(code))
    for name, past in _pasts(sample, cells).items():
        if any(_depends(strata, past, kind, ones) for kind in kinds):
            message = (
                f"The previous {name} still predicts the action, given the step and {names}: the "
                "logging policy saw more than was counted on."
            )
            remedy = "Add what it saw to Counts, or log the propensities."
            return [*notices, Notice("counts_miss_history", message, remedy, unreliable=True)]
    return notices


def check_fitted(sample: Sample, cells: Cells) -> list[Notice]:
    """For propensities from a model. If they are right, 1{action = a} / propensity averages 1 after
    any past."""
    notices = [
        Notice(
            "estimated_propensities",
            "The propensities come from a model. This assumes that it is right, and that the "
            "logging policy saw nothing else; if not, the value is biased, and the interval does "
            "not show it.",
            "Log the propensities, or give the model everything that the logging policy saw.",
        )
    ]
    later = sample.step > 0
    if not later.any():
        return notices
    weights = 1 / sample.propensity[later]
    # The test is for values within 1 of their means, and a few large weights need not set the
    # scale.
    weights = np.minimum(weights / np.quantile(weights, 0.999), 1)
    for name, past in _pasts(sample, cells).items():
        if _depends(sample.step[later], past, cells.action[sample.cell[later]], weights):
            message = (
                f"The previous {name} still predicts the action: the logging policy saw more "
                "than the model does."
            )
            return [
                *notices,
                Notice("counts_miss_history", message, notices[0].remedy, unreliable=True),
            ]
    return notices


def _pasts(sample: Sample, cells: Cells) -> dict[str, np.ndarray]:
    """Codes for the step before each row that has one."""
    later = sample.step > 0
    previous, reward = sample.previous_cell[later], sample.previous_reward[later]
    return {
        "action": cells.action[previous],
        "observation": cells.observation[previous],
        "reward": np.sign(reward - np.median(reward)).astype(np.int8) + 1,
    }


def _depends(strata: np.ndarray, past: np.ndarray, kind: np.ndarray, values: Floats) -> bool:
    """Whether, for some past and kind, the rows' `values` sum to more or less than chance allows.

    Chance shuffles the pasts within each stratum, which gives each sum a known mean and variance.
    """
    strata, past, kind = (np.asarray(codes, np.int64) for codes in (strata, past, kind))
    size = np.bincount(strata).astype(np.float64)
    height, pasts, kinds = len(size), int(past.max()) + 1, int(kind.max()) + 1
    present = csr_array((np.ones(len(past)), (strata, past)), (height, pasts))
    sums = csr_array((values, (strata, kind)), (height, kinds))
    if np.diff(present.indptr).astype(np.int64) @ np.diff(sums.indptr) > _MAX_PRODUCTS:
        # With thousands of actions, pasts share a few buckets, which keeps the products small.
        return pasts > 8 and _depends(strata, past % (pasts // 4), kind, values)
    spread = csr_array((values**2, (strata, kind)), (height, kinds))
    n = np.repeat(size, np.diff(sums.indptr))
    spread.data = np.maximum(spread.data - sums.data**2 / n, 0)
    sums.data /= n
    gap = (csr_array((values, (past, kind)), (pasts, kinds)) - present.T @ sums).tocoo()
    n = np.repeat(size, np.diff(present.indptr))
    present.data *= (n - present.data) / (n * np.maximum(n - 1, 1))
    if gap.nnz == 0:
        return False
    variance = np.asarray(csr_array(present.T @ spread)[gap.row, gap.col])
    return bool(deviation(gap.data, variance).max() > threshold(6.0 * pasts * kinds))
