"""What `learn` returns."""

from __future__ import annotations

import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any

import polars as pl

from fdvf_fast.errors import InputError, Notice
from fdvf_fast.policies.fitted import LearnedForm
from fdvf_fast.policies.learned import TablePolicy, TreePolicy
from fdvf_fast.policies.policy import Policy
from fdvf_fast.policies.saved import as_text
from fdvf_fast.results.comparison import Comparison
from fdvf_fast.results.files import replacing
from fdvf_fast.results.group import Group
from fdvf_fast.results.plain import plain
from fdvf_fast.results.words import text
from fdvf_fast.results.words.summary import Heading, Summarised, Summary, warning
from fdvf_fast.results.words.table import Column, Table

if TYPE_CHECKING:
    from matplotlib.axes import Axes

MOST_RULES = 40
_KEPT = "Nothing better than the logging policy was found, so keep it."
_HELD_OUT = "Every episode was judged under a policy that was learned without it."


@dataclass(frozen=True)
class Gain:
    """Of learning, over the logging policy, in the first metric's own units and sign."""

    value: float
    stderr: float
    interval: tuple[float, float]
    reliable: bool
    warnings: tuple[Notice, ...]


class Learned(Summarised):
    """It prints as rules, with what learning gains."""

    def __init__(
        self, rules: TablePolicy | TreePolicy, groups: list[Group], keeps_logging: bool
    ) -> None:
        self._rules, self._comparison, self.keeps_logging = rules, Comparison(groups), keeps_logging

    @property
    def policy(self) -> Policy:
        """Fitted on the whole log, so evaluating it there would overstate its gain."""
        return Policy(LearnedForm.of(self._rules))

    @property
    def gain(self) -> Gain:
        gap = self._comparison._decisions(None, False)[0].difference
        return Gain(gap.value, gap.stderr, gap.interval, gap.usable, gap.warnings)

    def verdicts(self) -> pl.DataFrame:
        """The cross-fitted change in each metric."""
        return self._comparison.verdicts()

    def to_polars(self) -> pl.DataFrame:
        """The policy's table, or a row for each leaf."""
        return self._rules.to_polars()

    def to_expr(self, action: Any = None) -> pl.Expr:
        """A polars expression for the likeliest action or, given an action, for its probability."""
        if action is None:
            return self._rules.likeliest().alias("action")
        if action not in self._rules.actions:
            raise InputError(f"The action {action!r} is not among {list(self._rules.actions)}.")
        return self._rules.probability(action).alias("probability")

    def to_dict(self) -> dict[str, Any]:
        """Ready for `json.dumps`."""
        found = {"gain": self.gain, "keeps_logging": self.keeps_logging, "policy": self.to_polars()}
        return plain(found | {"decisions": self._comparison.to_dict()["decisions"]})

    def save(self, path: str | os.PathLike[str]) -> Path:
        """Writes the policy as JSON text, which `Policy(path)` and `--target` read."""
        with replacing(path) as file:
            file.write(as_text(self._rules).encode())
        return Path(path)

    def plot(self, *, ax: Axes | None = None) -> Axes:
        """Draws the tree, or the table's commonest rows, on `ax` or a new pyplot figure."""
        # Importing matplotlib takes longer than most evaluations.
        from fdvf_fast.results.pages import plots, policy_chart

        return plots.shown(policy_chart.PolicyChart.of(self._rules), ax)

    def report(self, path: str | os.PathLike[str], *, title: str = "Learned policy") -> Path:
        """Writes one self-contained HTML page."""
        from fdvf_fast.results.pages import policy_chart, report

        chart, overview = policy_chart.PolicyChart.of(self._rules), self._comparison._overview(None)
        rules = report.rules(chart, _rule_table(self._rules.rules()), _HELD_OUT)
        with replacing(path) as file:
            file.write(
                report.page(
                    title, report.of_comparison(overview, rules, _KEPT * self.keeps_logging)
                ).encode()
            )
        return Path(path)

    def _summary(self, whole: bool = False) -> Summary:
        overview, rules = self._comparison._overview(None), self._rules.rules()
        lines = (
            [_KEPT]
            if self.keeps_logging
            else [line[0].upper() + line[1:] for line in text.opening(overview)]
        )
        shown = (
            rules
            if whole or len(rules) <= MOST_RULES
            else sorted(rules, key=lambda rule: -rule[2])[:MOST_RULES]
        )
        rest = [f"... and {len(rules) - len(shown):,} rarer ones, in .to_polars()."] * (
            len(shown) < len(rules)
        )
        title = (
            "The logging policy, as nearly as these rules can give it"
            if self.keeps_logging
            else "Rules"
        )
        first = overview.estimates[0]
        return Summary(
            [
                lines,
                [Heading(title), _rule_table(shown), *rest],
                [
                    Heading("What learning gains"),
                    text.decision_table(overview.decisions),
                    _HELD_OUT,
                ],
                [
                    f"Value: {text.question(overview.estimates)}.",
                    f"Log: {first.log}.",
                    *first.log._observation,
                ],
                [
                    warning(notice)
                    for notice in dict.fromkeys(
                        n for d in overview.decisions for n in d.difference.warnings
                    )
                ],
            ]
        )


def _rule_table(rules: Sequence[tuple[str, Mapping[Any, float], float]]) -> Table:
    return Table(
        [
            Column("if", [rule for rule, _, _ in rules]),
            Column("take", [text.choice(chances) for _, chances, _ in rules]),
            Column("share of decisions", [f"{share:.1%}" for *_, share in rules], numeric=True),
        ]
    )
