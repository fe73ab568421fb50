"""The coverage coefficients, and the error rates of Zhang & Jiang's Theorems 2, 9 and 10."""

import math
import sys
from collections.abc import Mapping, Sequence

import polars as pl

from fdvf_fast.errors import InputError
from fdvf_fast.model.checks import real_number, whole_number
from fdvf_fast.theory.figures import Figure
from fdvf_fast.theory.residuals import ClassCoverage

# The figures come in this order. Those that are marked have a column for their standard error.
_FIGURES = {
    "belief_l2": True,
    "belief_linf": True,
    "outcome_l2": True,
    "outcome_regularity": False,
    "outcome_linf": True,
    "latent_ratio": False,
    "action_ratio": False,
    "sigma_min_belief": True,
    "sigma_min_outcome": True,
    "sigma_min_outcome_matrix": False,
    "iv": True,
    "belief_uncovered": False,
    "outcome_uncovered": False,
    "outcome_reward_uncovered": False,
    "max_abs_weight": False,
    "max_cumulative_weight": False,
    "max_abs_importance": False,
    "max_abs_pseudo_inverse": False,
    "max_abs_weighted": False,
    "max_abs_reward_weighted": False,
}
_SMALLER_IS_WORSE = "sigma_min_belief", "sigma_min_outcome", "sigma_min_outcome_matrix"
_CAVEAT = "holds up to an unstated constant, for rewards in [0, 1]; not a confidence interval"


class Coverage:
    """It tells how well a behavior policy covers a target in a model, at each step.

    `figures` has a row per step and figure: its value, its standard error, its method ("exact" or
    "monte_carlo"), and whether it is a sampled maximum, and so only a lower bound.
    """

    def __init__(self, steps: Sequence[Mapping[str, Figure]]) -> None:
        rows = [(h, name, *found[name]) for h, found in enumerate(steps) for name in _FIGURES]
        types = pl.Int64, pl.String, pl.Float64, pl.Float64, pl.String, pl.Boolean
        schema = dict(zip(("step", "figure", *Figure._fields), types, strict=True))
        self.horizon, self.figures = len(steps), pl.DataFrame(rows, schema, orient="row")

    def to_polars(self) -> pl.DataFrame:
        """Gives a row per step, counted from 0, with each figure and then how it was found."""

        def column(figure: str, field: str) -> pl.Expr:
            return pl.col(field).filter(figure=figure)

        return self.figures.select(
            column("belief_l2", "step"),
            **{name: column(name, "value") for name in _FIGURES},
            **{f"{name}_stderr": column(name, "stderr") for name in _FIGURES if _FIGURES[name]},
            belief_method=column("belief_l2", "method"),
            outcome_method=column("outcome_l2", "method"),
            outcome_regularity_is_lower_bound=column("outcome_regularity", "lower_bound"),
        )

    def worst(self) -> pl.DataFrame:
        """Gives the row of `figures` at which each figure is worst."""
        sign = pl.when(pl.col("figure").is_in(_SMALLER_IS_WORSE)).then(-1).otherwise(1)
        worst = pl.all().get((sign * pl.col("value")).arg_max())
        return self.figures.group_by("figure", maintain_order=True).agg(worst)

    def __repr__(self) -> str:
        lines = [f"Coverage over {self.horizon} steps, with each figure at its worst step"]
        for row in self.worst().iter_rows(named=True):
            value = ("≥ " if row["lower_bound"] else "") + f"{row['value']:.4g}"
            if row["stderr"]:
                value += f" ± {row['stderr']:.2g}"
            lines.append(f"  {row['figure']:<26}{value:<24}step {row['step']:<6}{row['method']}")
        return "\n".join(lines)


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
