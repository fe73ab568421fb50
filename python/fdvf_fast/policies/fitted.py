"""Learned policies, as forms."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

from fdvf_fast.policies.form import Origin
from fdvf_fast.policies.learned import TablePolicy, TreePolicy
from fdvf_fast.policies.rules import ProbabilityRule
from fdvf_fast.sources.columns import Column
from fdvf_fast.wording import counted


@dataclass(frozen=True, eq=False)
class LearnedForm(ProbabilityRule):
    count: int = 0

    @staticmethod
    def of(rules: TablePolicy | TreePolicy) -> "LearnedForm":
        plain = ProbabilityRule.of({own: rules.probability(own) for own in rules.actions})
        return LearnedForm(plain.actions, plain.rules, len(rules.rules()))

    @property
    def columns(self) -> Sequence[Column]:
        # Polars cannot tell that a lookup reads only its row.
        return [replace(column, row_wise=True) for column in super().columns]

    @property
    def origin(self) -> Origin:
        return Origin.LEARNED

    def __repr__(self) -> str:
        return f"Policy(learned, with {counted(self.count, 'rule')})"
