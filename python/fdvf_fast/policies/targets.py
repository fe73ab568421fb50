"""Each policy as the estimators take it, with the notices that its form earns."""

from typing import TypeAlias

import polars as pl

from fdvf_fast import _native
from fdvf_fast.errors import Notice
from fdvf_fast.logs.coded_log import CodedLog
from fdvf_fast.logs.dataset import Target
from fdvf_fast.logs.learners import Trained, join_folds
from fdvf_fast.logs.lineup import Lineup
from fdvf_fast.logs.plan import step_names, target_column
from fdvf_fast.logs.policy_tables import Distributions
from fdvf_fast.policies.policy import Policy
from fdvf_fast.policies.rules import Rule
from fdvf_fast.sources.faults import listed, shown
from fdvf_fast.sources.labels import action_codes
from fdvf_fast.store.shard import Shard

Tabled: TypeAlias = tuple[Target, Distributions | None]
"""With all its probabilities, if it is a table."""

_UNTRAINED = Notice(
    "model_taken_as_untrained",
    "The model is taken not to have been trained on this log. If it was, its gain is overstated.",
    "To judge a model on the log that it learns from, use Policy.from_learner.",
)
_UNLEARNED = Notice(
    "model_taken_as_untrained",
    "The policy is taken not to have been learned from this log. If it was, its gain is "
    "overstated.",
    "On that log, go by the gain that learn reports, which is cross-fitted.",
)


def make_targets(log: CodedLog, lineup: Lineup) -> list[Tabled]:
    return [
        (_cross_fitted(log, lineup, name), None)
        if name in lineup.learners
        else _target(log, name, lineup.fixed[name])
        for name in lineup.names
    ]


def fold_targets(log: CodedLog, lineup: Lineup, learner: Trained) -> dict[int, Target]:
    return {fold: _target(log, own, lineup.fixed[own])[0] for fold, own in learner.names.items()}


def _cross_fitted(log: CodedLog, lineup: Lineup, name: str) -> Target:
    learner, column = lineup.learners[name], target_column(name)
    parts = fold_targets(log, lineup, learner)
    log.store.prepare(join_folds, learner.folds, parts, column)
    notices = {notice.code: notice for part in parts.values() for notice in part.notices}
    sees_more = any(part.sees_more for part in parts.values())
    return Target(name, None, column, tuple(notices.values()), sees_more, cross_fitted=True)


def _target(log: CodedLog, name: str, policy: Policy) -> Tabled:
    column, title = target_column(name), f"Policy {name!r}"
    notices = []
    if policy._fold is None and (policy._model or policy._learned):
        notices.append(_UNTRAINED if policy._model else _UNLEARNED)
    if (rule := log.plan.rules.get(column)) is None:
        table, distributions = log.table(policy, title)
        if policy._model and distributions:
            notices += _foreign_in_table(log, title, distributions)
        return Target(name, table, notices=tuple(notices)), distributions
    outside, sees_more = _outside_observation(log, rule), False
    if outside:
        # With many columns every row is its own observation, so only the rule's form can tell.
        sees_more = (
            rule.kind != "logged_probability"
            if log.plan.wide
            else any(log.store.map(_varies_in_cells, column, log.cells.vocabulary.cells))
        )
    notices += outside + _foreign_in_rows(log, title, column)
    return Target(name, column=column, notices=tuple(notices), sees_more=sees_more), None


def _outside_observation(log: CodedLog, rule: Rule) -> list[Notice]:
    plan = log.plan
    known = {*plan.observation_names, *step_names(plan.step, plan.added), plan.action.name}
    if rule.model and (later := sorted(rule.reads & plan.outcomes)):
        message = f"{rule.title} reads {listed(later)}, which is known only after the action."
        remedy = "Fit the model on what is known before it: no policy can be run on more."
        return [Notice("rule_outside_observation", message, remedy, unreliable=True)]
    if plan.wide and rule.reads_only(known, plan.action.name):
        return []
    outside = sorted(rule.reads - known)
    message = (
        f"{rule.title} reads more than one row's observation"
        f"{': ' + listed(outside) if outside else ''}. Named methods other than importance "
        "sampling assume that a policy sees nothing else."
    )
    remedy = "Add what it chooses by to observation=, or set Logs(memory=m) for earlier steps."
    return [Notice("rule_outside_observation", message, remedy)]


def _foreign(title: str, action: str, place: str) -> Notice:
    return Notice(
        "no_overlap",
        f"{title} takes {action} {place}, and the log never has it.",
        "No log can show its effect. Keep the policy to actions that were tried, and spell them "
        "alike. If a model answers in codes, give their labels as actions=.",
        unreliable=True,
    )


def _foreign_in_rows(log: CodedLog, title: str, column: str) -> list[Notice]:
    if not (places := log.unlogged.get(column)):
        return []
    actions = log.cells.vocabulary.actions
    foreign = action_codes(actions, pl.Series(list(places), strict=False)) == len(actions)
    found = [pair for pair, never in zip(places.items(), foreign, strict=True) if never]
    return [_foreign(title, f"the action {shown(action)}", place) for action, place in found[:1]]


def _foreign_in_table(log: CodedLog, title: str, distributions: Distributions) -> list[Notice]:
    if not distributions.unlogged:
        return []
    unknown = distributions.matrix[:, [log.cells.n_actions]].toarray().ravel()[distributions.row]
    found = log.find((unknown > 1e-4)[:, log.cells.observation] & ~log.cells.forced)
    return [_foreign(title, "an action", found[2])] if found else []


def _varies_in_cells(shard: Shard, column: str, cells: int) -> bool:
    def varies(rows: slice) -> bool:
        found = _native.data.ranges(shard.cell[rows], shard.columns[column][rows], cells)
        _, least, greatest = found.reshape(-1, 3).T
        # Probabilities that were stored in a column may have been rounded.
        return bool((greatest - least > 1e-4).any())

    steps = (shard.rows(step) for step in range(shard.steps) if shard.alive(step) > 1)
    return varies(slice(None)) and any(map(varies, steps))
