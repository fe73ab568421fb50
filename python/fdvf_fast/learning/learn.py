"""The entry point: learn a policy, and cross-fit what learning gains."""

from collections.abc import Callable, Mapping, Sequence
from concurrent.futures import Executor
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from fdvf_fast.answers.schedule import answer, checked_settings, steady_arithmetic
from fdvf_fast.arrays import Floats
from fdvf_fast.engine.step_counts import StepCounts
from fdvf_fast.engine.study import Study
from fdvf_fast.errors import InputError
from fdvf_fast.learning.crossing import Crossed, crossed
from fdvf_fast.learning.goal import Goal
from fdvf_fast.learning.tables import TableLearner
from fdvf_fast.learning.trees import MOST_DEPTH, TreeLearner
from fdvf_fast.loading import BehaviorLike, LogsLike, load
from fdvf_fast.logs.dataset import Dataset, Target
from fdvf_fast.logs.logs import is_count
from fdvf_fast.logs.metrics import RewardsLike
from fdvf_fast.methods.fit import Method
from fdvf_fast.methods.registry import resolve
from fdvf_fast.policies.folds import Folds
from fdvf_fast.policies.formulas import Formula, formulas_of
from fdvf_fast.policies.models.model import checked_features
from fdvf_fast.policies.targets import is_logging_policy
from fdvf_fast.progress import progress_line
from fdvf_fast.results.group import Group
from fdvf_fast.results.learned import Learned
from fdvf_fast.store.shard import Shard

DEFAULT_DEPTH = 2
FEWEST_UNITS = 20
INNER_FOLDS = 4
"""With fewer folds, leaving one out would leave too few to learn on and to hold out."""
NAME = "the learned policy"
_COLUMN = "learned"


def learn(
    logs: LogsLike,
    features: str | Sequence[str] | None = None,
    *,
    max_depth: int | None = None,
    folds: int = 5,
    seed: int = 0,
    rewards: RewardsLike | None = None,
    method: str | Method = "auto",
    behavior: BehaviorLike | None = None,
    horizon: int | None = None,
    discount: float = 1.0,
    level: float = 0.95,
    executor: Executor | None = None,
    progress: bool | None = None,
) -> Learned:
    """Learns a policy that beats the logging one, and estimates by how much on held-out episodes.

    Args:
        logs: A `Logs`, or a path or frame with the default columns.
        features: The columns that the policy may choose by. By default, the observation.
        max_depth: The depth of a tree. By default, it learns a table if the observation is a set of
            labels, and otherwise a tree of depth 2.
        folds: Each fold's episodes judge a policy that was learned without them.
        seed: It draws the folds.
        rewards: As for `compare`. The first is the aim, and the others' margins are guard-rails.
        method: What estimates the gain. The other keywords are those of `evaluate`.
    """
    settings, judge = (
        checked_settings(horizon, discount, level, seed, compared=True),
        resolve(method),
    )
    names = None if features is None else checked_features(features)
    if max_depth is not None and not (is_count(max_depth, least=1) and max_depth <= MOST_DEPTH):
        raise InputError(
            f"max_depth must be a whole number from 1 to {MOST_DEPTH}, or None, not {max_depth!r}."
        )
    # Few folds are each made of several parts.
    outer = Folds(folds, settings.seed).count
    parts = Folds(outer * -(-INNER_FOLDS // outer), settings.seed)
    reading: dict[str, Any] = {
        "behavior": behavior,
        "rewards": rewards,
        "executor": executor,
        "seed": settings.seed,
    }
    with (
        progress_line(progress) as line,
        load(
            logs,
            horizon=horizon,
            numbers=judge.number_columns(),
            features=names or (),
            progress=line.read,
            **reading,
        ) as (dataset,),
        steady_arithmetic(),
    ):
        line.start("Describing the hidden state")
        step_counts, goal = StepCounts.of_dataset(dataset)[0], Goal.of(dataset)
        _refuse_unlearnable(dataset, step_counts)
        studies = [
            Study(dataset, step_counts, column, settings.discount, settings.seed)
            for column in goal.columns
        ]
        studies[0].require_whole_horizon()
        learner: Any
        if max_depth is None and not dataset.fields:
            learner = TableLearner(
                studies, goal, parts, names or dataset.vocabulary.observations.columns
            )
        else:
            learner = TreeLearner(studies, goal, parts, names, int(max_depth or DEFAULT_DEPTH))
        found = crossed(learner, goal, learner.folds, line)
        line.start("Estimating the gain")
        chances = {fold: learner.chances(candidate) for fold, candidate in found.by_fold.items()}
        dataset.store.rewrite(_with_column, parts, chances)
        target = Target(
            NAME,
            column=partial(_cross_fitted, parts, chances),
            on_policy=not chances,
            cross_fitted=True,
        )
        label = method if isinstance(method, str) else judge.label
        groups = answer(
            [replace(dataset, targets=(target,), store=line.counting(dataset.store))],
            [NAME],
            [(label, judge)],
            settings,
            studies,
        )
        return _result(dataset, goal, learner, found, groups)


def _refuse_unlearnable(dataset: Dataset, step_counts: StepCounts) -> None:
    if step_counts.units < FEWEST_UNITS:
        units = "episodes" if step_counts.clusters is None else "clusters"
        raise InputError(
            f"Learning holds episodes out to judge by, so it needs {FEWEST_UNITS} {units}, and the "
            f"log has {step_counts.units}."
        )
    if dataset.vocabulary.forced.all():
        raise InputError(
            "No step of the log had a choice, so there is nothing to learn. Check available=."
        )


def _cross_fitted(
    folds: Folds, chances: Mapping[int, Callable[[Shard], Floats]], shard: Shard
) -> Floats:
    """Gives each row's probability under its fold's policy, from its column if it has one."""
    if _COLUMN in shard.columns:
        return shard.columns[_COLUMN]
    column, fold_of_row = shard.propensity().copy(), folds.of(shard.unit_hash)[shard.places()[1]]
    for fold, chance in chances.items():
        np.copyto(column, chance(shard), where=fold_of_row == fold)
    return column


def _with_column(
    shard: Shard, folds: Folds, chances: Mapping[int, Callable[[Shard], Floats]]
) -> Shard:
    return replace(shard, columns={**shard.columns, _COLUMN: _cross_fitted(folds, chances, shard)})


def _result(
    dataset: Dataset, goal: Goal, learner: Any, found: Crossed[Any], groups: list[Group]
) -> Learned:
    """Gives the policy of the whole log, with errors widened by how far the folds' differ."""
    first = groups[0]
    # A move that held-out episodes hardly favour is more likely noise than gain.
    keeps = found.whole is None or not first.sign * first.gaps[0, 1] > first.stderrs[0, 1] / 2
    variation = dict(
        zip(
            (dataset.reward_names[column] for column in goal.columns),
            np.nan_to_num(found.variation),
            strict=False,
        )
    )
    widened = [
        replace(group, stderrs=np.hypot(group.stderrs, variation.get(group.first.reward, 0.0)))
        for group in groups
    ]
    returned = learner.start() if keeps else found.whole
    policy, plan = learner.policy(returned), dataset.plan
    described = Target(NAME, column=learner.chances(returned))
    policy = replace(
        policy,
        formulas=tuple(pair for pair in formulas_of(plan).items() if pair[0] in policy.names),
        available=plan.available and Formula.of(plan.available),
        keeps_logging=keeps,
        is_stand_in=keeps and not is_logging_policy(described, dataset),
    )
    return Learned(policy, widened)
