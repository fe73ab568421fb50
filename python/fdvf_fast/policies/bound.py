"""The policies of one evaluation, made ready for a log: learners trained, models bound."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from functools import cache, partial

import polars as pl

from fdvf_fast.logs.learners import Trained, Trainer
from fdvf_fast.logs.logs import Logs
from fdvf_fast.logs.plan import declared_names
from fdvf_fast.policies.policy import Counts, Policy
from fdvf_fast.sources.columns import Column, nan_as_null
from fdvf_fast.sources.headers import require_column
from fdvf_fast.sources.source import Source, Uses


@dataclass(frozen=True)
class Lineup:
    names: tuple[str, ...]
    """Of the targets, as they were given."""
    fixed: Mapping[str, Policy]
    """The targets that are no learners, and the policy of each learner's folds."""
    learners: Mapping[str, Trained]
    behavior: Policy | Counts | None
    behavior_learner: Trained | None

    @staticmethod
    def of(
        logs: Logs,
        source: Source,
        targets: Mapping[str, Policy],
        behavior: Policy | Counts | None,
        seed: int,
    ) -> "Lineup":
        trainer = cache(partial(Trainer, logs, source, seed, targets))
        actions = cache(partial(_logged_actions, logs, source))

        def bound(policy: Policy) -> Policy:
            return policy._bound(declared_names(logs, source), actions) if policy._model else policy

        learners = {
            name: trainer().train(name, own) for name, own in targets.items() if own._learner
        }
        logger = None
        if isinstance(behavior, Policy) and behavior._learner:
            logger = trainer().train("behavior", behavior, as_behavior=True)
        fixed = {name: own for name, own in targets.items() if not own._learner}
        fixed |= trainer().policies if learners or logger else {}
        return Lineup(
            tuple(targets),
            {name: bound(policy) for name, policy in fixed.items()},
            learners,
            bound(behavior) if isinstance(behavior, Policy) else behavior,
            logger,
        )

    def titled(self) -> Iterator[tuple[str, Policy]]:
        """Every policy, with what messages call it."""
        yield from ((f"Policy {name!r}", policy) for name, policy in self.fixed.items())
        if isinstance(self.behavior, Policy):
            yield "The behavior policy", self.behavior


def _logged_actions(logs: Logs, source: Source) -> pl.Series:
    action = Column.of(logs.action)
    for name in action.reads or ():
        require_column(name, source.header, source.owner, "Name the right one with action=.")
    rows = source.scan(action.reads or source.header, Uses(action.reads or ())).lazy()
    distinct = rows.select(action.expression.unique()).collect(engine="streaming").to_series()
    return nan_as_null(distinct).drop_nulls().sort()
