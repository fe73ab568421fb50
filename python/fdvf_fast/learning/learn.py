"""The entry point: learn a policy, and cross-fit what learning gains."""

from collections.abc import Callable, Mapping, Sequence
from concurrent.futures import Executor
from dataclasses import replace
from functools import partial

import numpy as np

from fdvf_fast.answers.schedule import answer, checked_settings, steady_arithmetic
from fdvf_fast.arrays import Floats
from fdvf_fast.engine.step_counts import StepCounts
from fdvf_fast.engine.study import Study
from fdvf_fast.errors import InputError
from fdvf_fast.learning.crossing import Crossed, PathLearner, crossed
from fdvf_fast.learning.evidence import FoldedSample
from fdvf_fast.learning.goal import LIKELY, Goal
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
        rewards: As for `compare`. The first is the aim, and the others' margins are guard-rails. A
            negative one is a budget, which is kept even at a cost to the aim.
        method: What estimates the gain. The other keywords are those of `evaluate`.
    """
    settings = checked_settings(horizon, discount, level, seed, compared=True)
    judge = resolve(method)
    names = None if features is None else checked_features(features)
    if max_depth is not None and not (is_count(max_depth, least=1) and max_depth <= MOST_DEPTH):
        raise InputError(
            f"max_depth must be a whole number from 1 to {MOST_DEPTH}, or None, not {max_depth!r}."
        )
    # Few folds are each made of several parts.
    outer = Folds(folds, settings.seed).count
    parts = Folds(outer * -(-INNER_FOLDS // outer), settings.seed)
    with (
        progress_line(progress) as line,
        steady_arithmetic(),
        load(
            logs,
            horizon=horizon,
            numbers=judge.number_columns(),
            features=names or (),
            progress=line.read,
            behavior=behavior,
            rewards=rewards,
            executor=executor,
            seed=settings.seed,
        ) as (dataset,),
    ):
        line.start("Describing the hidden state")
        step_counts, goal = StepCounts.of_dataset(dataset)[0], Goal.of(dataset)
        _refuse_unlearnable(dataset, step_counts)
        columns = map(dataset.reward_names.index, goal.keys)
        studies = [Study(dataset, step_counts, at, settings.discount, seed) for at in columns]
        studies[0].require_whole_horizon()
        if dataset.plan.infers:
            # The columns that only explain the logged action are not the policy's to choose by.
            names = names or dataset.plan.declared_names
        for_tables = max_depth is None and not dataset.fields
        evidence = FoldedSample(studies, parts, for_tables=for_tables)
        learner: PathLearner
        if for_tables:
            names = names or dataset.vocabulary.observations.columns
            learner = TableLearner(studies[0], goal, names)
        else:
            depth = int(max_depth or DEFAULT_DEPTH)
            learner = TreeLearner(studies[0], evidence.sample, goal, names, depth)
        found = crossed(learner, evidence, goal, line)
        if evidence.can_grow and not found.is_clear:
            evidence = FoldedSample(studies, parts, for_tables=True, whole=True)
            found = crossed(learner, evidence, goal, line)
        line.start("Estimating the gain")
        chances = partial(_cross_fitted, parts, found.by_fold)
        dataset.store.rewrite(_with_column, chances)
        target = Target(NAME, column=chances, on_policy=not found.by_fold, cross_fitted=True)
        label = method if isinstance(method, str) else judge.label
        judged = replace(dataset, targets=(target,), store=line.counting(dataset.store))
        groups = answer([judged], [NAME], [(label, judge)], settings, studies)
        return _result(dataset, goal, learner, found, groups)


def _refuse_unlearnable(dataset: Dataset, step_counts: StepCounts) -> None:
    if dataset.dosed:
        raise InputError(
            "learn chooses among a few actions, and this log's action is a dose of any size. Round "
            "it to a few levels in action=, or compare changes to it with Policy(action=...)."
        )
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


def _cross_fitted(folds: Folds, by_fold: Mapping[int, Target], shard: Shard) -> Floats:
    """Gives each row's probability under its fold's policy, from its column if it has one."""
    if _COLUMN in shard.columns:
        return shard.columns[_COLUMN]
    column, fold_of_row = shard.propensity().copy(), folds.of(shard.unit_hash)[shard.places()[1]]
    for fold, target in by_fold.items():
        np.copyto(column, target.chance(shard), where=fold_of_row == fold)
    return column


def _with_column(shard: Shard, chances: Callable[[Shard], Floats]) -> Shard:
    return replace(shard, columns={**shard.columns, _COLUMN: chances(shard)})


def _result(
    dataset: Dataset, goal: Goal, learner: PathLearner, found: Crossed, groups: list[Group]
) -> Learned:
    """Gives the policy of the whole log, with errors widened by how far the folds' differ."""
    by_name = dict(zip(dataset.metrics, groups, strict=False))
    if not dataset.estimated:
        # The search's held-out gains stand on logged propensities, so no bias counts against them.
        by_name = {name: replace(group, leeways=None) for name, group in by_name.items()}
    intervals = [by_name[name].difference(0, 1, LIKELY).interval for name in goal.names]
    moved = found.whole if goal.is_met(intervals) else None
    variation = dict(zip(goal.names, found.variation, strict=True))
    widened = [
        replace(group, stderrs=np.hypot(group.stderrs, variation.get(group.first.reward, 0.0)))
        for group in groups
    ]
    returned, plan = moved or learner.start(), dataset.plan
    policy = returned.policy()
    policy = replace(
        policy,
        formulas=tuple(pair for pair in formulas_of(plan).items() if pair[0] in policy.names),
        available=Formula.of(plan.available) if plan.available else None,
        keeps_logging=not moved,
        is_stand_in=not (moved or is_logging_policy(returned.target(), dataset)),
    )
    return Learned(policy, widened)
