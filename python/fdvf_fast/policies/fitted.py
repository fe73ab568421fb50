"""Fitted models and learned policies, as forms."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import polars as pl

from fdvf_fast.arrays import Hashes
from fdvf_fast.policies.form import Choices, Form, LoggedLabels, OpenLog, Origin
from fdvf_fast.policies.learned import TablePolicy, TreePolicy
from fdvf_fast.policies.models.model import Model
from fdvf_fast.policies.rules import ProbabilityRule
from fdvf_fast.sources.columns import Column
from fdvf_fast.wording import counted


@dataclass(frozen=True, eq=False)
class ModelForm(Form):
    model: Model

    @property
    def columns(self) -> Sequence[Column]:
        return [Column.of(name) for name in self.model.features or ()]

    @property
    def breadth(self) -> int:
        model = self.model
        return 1 if model.output == "action" and not model.epsilon else len(model.actions)

    @property
    def origin(self) -> Origin:
        return Origin.FITTED

    def for_log(self, log: OpenLog, title: str) -> Form:
        features = self.model.features or tuple(log.plan.declared_names)
        return ModelForm(replace(self.model, features=features))

    def for_labels(self, labels: LoggedLabels) -> Form:
        return ModelForm(self.model.bound((), labels.actions))

    def choose(self, values: Sequence[pl.Series], units: Hashes) -> Choices:
        found = self.model.choose(pl.DataFrame(dict(zip(self.model.features, values, strict=True))))
        if isinstance(found, pl.Series):
            return Choices.certain(found)
        return Choices.drawn(self.model.actions, found)

    def __repr__(self) -> str:
        return f"Policy.from_model({self.model.title})"


@dataclass(frozen=True, eq=False)
class LearnedForm(ProbabilityRule):
    count: int = 0

    @staticmethod
    def of(rules: TablePolicy | TreePolicy) -> "LearnedForm":
        plain = ProbabilityRule.of({own: rules.probability(own) for own in rules.actions})
        return LearnedForm(plain.actions, plain.rules, len(rules.rules()))

    @property
    def origin(self) -> Origin:
        return Origin.LEARNED

    def __repr__(self) -> str:
        return f"Policy(learned, with {counted(self.count, 'rule')})"
