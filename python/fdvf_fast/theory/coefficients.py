"""`coverage` returns its coefficients in this class."""

from collections.abc import Mapping, Sequence

import polars as pl

from fdvf_fast.theory.figures import Figure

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
