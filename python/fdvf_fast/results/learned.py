"""What `learn` returns."""

from __future__ import annotations

import os
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any

import polars as pl

from fdvf_fast.errors import InputError, Notice
from fdvf_fast.policies.learned import LearnedPolicy, Rule
from fdvf_fast.policies.policy import Policy
from fdvf_fast.policies.saved import as_text
from fdvf_fast.results.comparison import Comparison
from fdvf_fast.results.files import replacing
from fdvf_fast.results.group import Group
from fdvf_fast.results.plain import plain
from fdvf_fast.results.words import text
from fdvf_fast.results.words.summary import Heading, Summarised, Summary, warning
from fdvf_fast.results.words.table import PrintedColumn, Table
from fdvf_fast.stored import Stored

if TYPE_CHECKING:
    from matplotlib.axes import Axes

MOST_RULES = 40
_KEPT = "Nothing better than the logging policy was found, so keep it."
_UNMET = "No policy was shown to keep to every margin. The logging policy, which is kept, does not."
_IMITATED = "The logging policy, as nearly as these rules can give it"
_HELD_OUT = "Every episode was judged under a policy that was learned without it."


@dataclass(frozen=True)
class Gain(Stored):
    """What learning gains over the logging policy, in the first metric's own units and sign."""

    value: float
    stderr: float
    interval: tuple[float, float]
    reliable: bool
    warnings: tuple[Notice, ...]


class Learned(Summarised, Stored):
    """The result of `learn`: a policy, and what learning it gains on held-out episodes."""

    def __init__(self, rules: LearnedPolicy, groups: list[Group]) -> None:
        self._rules, self._comparison = rules, Comparison(groups)

    @property
    def policy(self) -> Policy:
        """The policy was fitted on this log, so evaluating it there would overstate its gain."""
        return Policy(self._rules)

    @property
    def keeps_logging(self) -> bool:
        """Whether nothing better than the logging policy was found."""
        return self._rules.keeps_logging

    @property
    def gain(self) -> Gain:
        gap = self._comparison._decisions(None, False)[0].difference
        return Gain(gap.value, gap.stderr, gap.interval, gap.usable, gap.warnings)

    def verdicts(self) -> pl.DataFrame:
        """Gives the cross-fitted change in each metric."""
        return self._comparison.verdicts()

    def to_polars(self) -> pl.DataFrame:
        """Gives the policy's table, or a row for each leaf."""
        return self._rules.to_polars()

    def to_expr(self, action: Any = None) -> pl.Expr:
        """Gives a polars expression for the likeliest action, or for one action's probability.

        It is null where the policy has nothing to say: in a row with no choice, for an observation
        that a table lacks, and where the logging policy is kept.
        """
        return self._rules.to_expr(action).alias("action" if action is None else "probability")

    def to_sql(self, action: Any = None) -> str:
        """Gives `to_expr(action)` as a standard SQL `CASE` expression over the log's columns."""
        return self._rules.to_sql(action)

    def to_dict(self) -> dict[str, Any]:
        """Gives the gain, the rules and the verdicts, ready for `json.dumps`."""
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
        try:
            sql = self._why_kept() or self.to_sql()
        except InputError as error:
            sql = str(error)
        rules = report.rules(chart, _rule_table(self._rules.rules()), _HELD_OUT, sql)
        sections = report.of_comparison(overview, rules, self._why_kept())
        return report.write(path, title, sections)

    def _summary(self, whole: bool = False) -> Summary:
        overview, rules = self._comparison._overview(None), self._rules.rules()
        opening = [line[0].upper() + line[1:] for line in text.opening(overview)]
        title, rest = "Rules", []
        if self.keeps_logging:
            opening, title = [self._why_kept()], _IMITATED
        if len(rules) > MOST_RULES and not whole:
            rest = [f"... and {len(rules) - MOST_RULES:,} rarer ones, in .to_polars()."]
            rules = sorted(rules, key=lambda rule: -rule.share)[:MOST_RULES]
        table = text.decision_table(overview.decisions)
        gains: list[str | Table] = [Heading("What learning gains"), table, _HELD_OUT]
        notices = (notice for each in overview.decisions for notice in each.difference.warnings)
        listing: list[str | Table] = [Heading(title), _rule_table(rules), *rest]
        warnings = list(map(warning, dict.fromkeys(notices)))
        return Summary([opening, listing, gains, text.facts(overview.estimates), warnings])

    def _why_kept(self) -> str:
        """Says that the logging policy is kept, or nothing if it is not."""
        unmet = any((group.margin or 0) < 0 for group in self._comparison._groups)
        return (_UNMET if unmet else _KEPT) * self.keeps_logging


def _rule_table(rules: Sequence[Rule]) -> Table:
    asked = PrintedColumn("if", [rule for rule, _, _ in rules])
    taken = PrintedColumn("take", [text.choice(chances) for _, chances, _ in rules])
    shares = [f"{share:.1%}" for *_, share in rules]
    return Table([asked, taken, PrintedColumn("share of decisions", shares, numeric=True)])
