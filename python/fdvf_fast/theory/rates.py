"""The coverage coefficients give the error rates of Zhang & Jiang's Theorems 2, 9 and 10."""

import math
import sys

import polars as pl

from fdvf_fast.errors import InputError
from fdvf_fast.model.checks import real_number, whole_number
from fdvf_fast.theory.coefficients import Coverage
from fdvf_fast.theory.residuals import ClassCoverage

_CAVEAT = "holds up to an unstated constant, for rewards in [0, 1]; not a confidence interval"


def error_rates(
    coverage: Coverage,
    *,
    episodes: int,
    functions: int,
    critics: int,
    failure_probability: float = 0.05,
    class_coverage: ClassCoverage | None = None,
    function_range: float | None = None,
    critic_range: float | None = None,
    approximation_error: float = 0.0,
) -> pl.DataFrame:
    """Gives a row per theorem: how its estimator's error scales, **up to an unstated constant**.

    Args:
        functions: the size of the class 𝒱 of value functions.
        critics: the size of the class of history functions, Ξ or 𝒲.
        class_coverage: IV and Dr of 𝒱. Theorem 2 needs it, and the two ranges.
        function_range: C_𝒱, the largest absolute value in 𝒱.
        critic_range: C_Ξ.
        approximation_error: that of 𝒱 plus that of 𝒲 (Assumption 13), for Theorem 10.
    """
    episodes = whole_number("episodes", episodes, 1, sys.maxsize)
    pairs = whole_number("functions", functions, 1, math.inf)
    pairs *= whole_number("critics", critics, 1, math.inf)
    failure = real_number("failure_probability", failure_probability, sys.float_info.min, 1)
    approximation = real_number("approximation_error", approximation_error, 0)
    worst = dict(coverage.worst().select("figure", "value").iter_rows())
    complexity = math.log(pairs) - math.log(failure)
    noise = math.sqrt(worst["action_ratio"] * complexity / episodes)
    shared = coverage.horizon**2 * (worst["outcome_linf"] + 1) * noise
    rows = [
        (9, "minimax", shared * math.sqrt(worst["belief_l2"])),
        (10, "weighted_minimax", shared * worst["belief_linf"] + approximation),
    ]
    if class_coverage is not None:
        function_range = real_number("function_range", function_range, 0)
        largest = max(function_range + 1, real_number("critic_range", critic_range, 0))
        conversion = float(class_coverage.iv.max()) * float(class_coverage.dr.max())
        rows.insert(0, (2, "minimax", coverage.horizon * largest * conversion * noise))
    elif function_range is not None or critic_range is not None:
        raise InputError("the ranges serve Theorem 2, which needs class_coverage= too")
    # An infinite coefficient voids a theorem, even where another factor is 0.
    table = pl.DataFrame(rows, schema=["theorem", "estimator", "rate"], orient="row")
    return table.with_columns(pl.col("rate").fill_nan(math.inf), note=pl.lit(_CAVEAT))
