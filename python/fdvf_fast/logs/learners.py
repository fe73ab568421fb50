"""Policies that are trained on the log itself: one for each fold, joined into one column."""

from collections.abc import Mapping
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
from fdvf_fast.policies.policy import Policy, as_policy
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


def trained(
    logs: Logs, source: Source, learners: Mapping[str, Policy], seed: int
) -> tuple[dict[str, Trained], dict[str, Policy]]:
    """For each learner; and the policies of all their folds."""
    if not learners:
        return {}, {}
    plan = make_plan(logs, source, {}, None)
    rows = whole_log(source, plan)
    units = (
        rows[EPISODE]
        if plan.cluster is None
        else nan_as_null(plan.cluster.evaluate(rows, plan.header))
    )
    if units.has_nulls():
        raise InputError(
            f"The {'episode' if plan.cluster is None else 'cluster'} is null in row "
            f"{units.is_null().arg_true()[0] + 1} of the log."
        )
    hashes, found, policies = episode_hashes(units), {}, {}
    for name, learner in learners.items():
        assert learner._learner is not None
        train, folds = learner._learner[0], Folds(learner._learner[1], seed)
        fold = folds.of(hashes)
        names = {own: f"{name}, fold {own + 1}" for own in np.unique(fold).tolist()}
        if len(names) < 2:
            raise InputError(
                f"{name!r} is cross-fitted, which needs more episodes, or more clusters."
            )
        for own, part in names.items():
            policies[part] = copy(_policy_from(train, rows.filter(fold != own).drop(EPISODE), part))
            policies[part]._fold = folds, own
        found[name] = Trained(folds, names)
    return found, policies


def _policy_from(train: Any, rows: pl.DataFrame, name: str) -> Policy:
    try:
        given = train(rows)
    except Exception as error:
        raise InputError(
            f"Training {name!r} raised {type(error).__name__} ({error!s:.300})."
        ) from error
    # What `learn` returns holds its policy.
    given = (
        own
        if isinstance(
            own := getattr(given, "policy", None) if hasattr(given, "gain") else None, Policy
        )
        else given
    )
    is_model = not isinstance(given, pl.DataFrame | pl.LazyFrame) and (
        hasattr(type(given), "predict") or callable(given)
    )
    try:
        policy = Policy.from_model(given) if is_model else as_policy(given)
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
