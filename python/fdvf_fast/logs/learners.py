"""Policies that are trained on the log itself: one for each fold, joined into one column."""

from collections.abc import Iterable, Mapping
from copy import copy
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import polars as pl

from fdvf_fast.errors import InputError
from fdvf_fast.logs.dataset import Target
from fdvf_fast.logs.episodes import episode_hashes
from fdvf_fast.logs.logs import Logs
from fdvf_fast.logs.plan import make_plan
from fdvf_fast.logs.scan import whole_log
from fdvf_fast.policies.folds import Folds
from fdvf_fast.policies.models import is_model
from fdvf_fast.policies.policy import Policy, as_policy, holds_policy
from fdvf_fast.sources.columns import EPISODE, nan_as_null
from fdvf_fast.sources.source import Source
from fdvf_fast.store.local import LocalStore
from fdvf_fast.store.lookup import at_rows
from fdvf_fast.store.shard import Shard


@dataclass(frozen=True)
class Trained:
    folds: Folds
    names: Mapping[int, str]
    """For each fold that has episodes, what its policy is called."""


class Trainer:
    """It holds the whole log, as users' training code needs it."""

    def __init__(self, logs: Logs, source: Source, seed: int, taken: Iterable[str]) -> None:
        plan = make_plan(logs, source, {}, None)
        rows, part = whole_log(source, plan), "episode" if plan.cluster is None else "cluster"
        units = rows[EPISODE] if plan.cluster is None else plan.cluster.evaluate(rows, plan.header)
        if (missing := nan_as_null(units).is_null()).any():
            raise InputError(f"The {part} is null in row {missing.arg_true()[0] + 1} of the log.")
        self._rows, self._hashes = rows.drop(EPISODE), episode_hashes(units)
        self._seed, self._taken = seed, set(taken)
        self.policies: dict[str, Policy] = {}
        """Those of all the folds so far, under names that are not `taken`."""

    def train(self, name: str, learner: Policy, *, as_behavior: bool = False) -> Trained:
        assert learner._learner is not None
        # The training code may call `learn`, whose folds must cut across these.
        train, folds = learner._learner[0], Folds(learner._learner[1], ~self._seed)
        fold, names = folds.of(self._hashes), {}
        if fold.size == 0 or fold.min() == fold.max():
            raise InputError(
                f"{name!r} is cross-fitted, which needs more episodes, or more clusters."
            )
        for own in np.unique(fold).tolist():
            part = f"{name}, fold {own + 1}"
            while part in self._taken or part in self.policies:
                part += " "
            policy = copy(_policy_from(train, self._rows.filter(fold != own), part, as_behavior))
            policy._fold, names[own], self.policies[part] = (folds, own), part, policy
        return Trained(folds, names)


def _policy_from(train: Any, rows: pl.DataFrame, name: str, as_behavior: bool) -> Policy:
    try:
        given = train(rows)
    except Exception as error:
        raise InputError(
            f"Training {name!r} raised {type(error).__name__} ({error!s:.300})."
        ) from error
    try:
        if is_model(given):
            # Propensities of 0 and 1 would be of no use.
            chances = as_behavior and hasattr(given, "predict_proba")
            return Policy.from_model(given, output="probabilities" if chances else "action")
        policy = as_policy(given.policy if holds_policy(given) else given)
    except InputError as error:
        raise InputError(f"Training {name!r} returned no policy. {error}") from error
    if policy._learner is not None:
        raise InputError(f"Training {name!r} returned another learner, and should return a policy.")
    return policy


def join_folds(
    store: LocalStore, folds: Folds, parts: Mapping[int, Target], column: str | None
) -> None:
    """Into a column, or with None into the propensities."""
    store.rewrite(_joined, folds, parts, column)


def _joined(shard: Shard, folds: Folds, parts: Mapping[int, Target], column: str | None) -> Shard:
    chances, fold = np.ones(len(shard.cell)), folds.of(shard.unit_hash)[shard.places()[1]]
    columns = dict(shard.columns)
    for own, part in parts.items():
        given = columns.pop(str(part.column)) if part.table is None else at_rows(part.table, shard)
        np.copyto(chances, given, where=fold == own)
    if column is None:
        return replace(shard, columns=columns).with_row_propensity(chances)
    return replace(shard, columns=columns | {column: chances})
