"""Policies against a log that has been read: the targets, the propensities and the warnings."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np
import polars as pl

from fdvf_fast import _native
from fdvf_fast.arrays import Flags, Floats, Integers
from fdvf_fast.errors import InputError, Notice
from fdvf_fast.logs.build import COUNTED
from fdvf_fast.logs.checks.frequencies import check_frequencies
from fdvf_fast.logs.checks.history import check_counts, check_fitted, check_propensity_history
from fdvf_fast.logs.checks.overlap import Overlap
from fdvf_fast.logs.checks.sample import Sample, Tally, draw_sample
from fdvf_fast.logs.checks.uncounted import completed
from fdvf_fast.logs.counts import apply_frequencies, count_actions, drop_counted
from fdvf_fast.logs.dataset import Target
from fdvf_fast.logs.episodes import find_episode
from fdvf_fast.logs.learners import Trained, join_folds
from fdvf_fast.logs.plan import Plan, step_names, target_column
from fdvf_fast.logs.policy_tables import MAX_ENTRIES, Distributions, make_table
from fdvf_fast.logs.vocabulary import Cells
from fdvf_fast.policies.policy import Counts, Policy
from fdvf_fast.sources.faults import listed, shown
from fdvf_fast.sources.labels import action_codes
from fdvf_fast.sources.source import Frame
from fdvf_fast.store.cluster import ClusterStore
from fdvf_fast.store.local import LocalStore
from fdvf_fast.store.lookup import at_rows, first_marked
from fdvf_fast.store.shard import Shard
from fdvf_fast.store.store import Store

BEHAVIOR = "(the behavior policy)"
"""Its name among the learners."""
_BEHAVIOR = "The behavior policy"
_UNTRAINED = Notice(
    "model_taken_as_untrained",
    "The model is taken not to have been trained on this log. If it was, its gain is overstated.",
    "To judge a model on the log that it learns from, use Policy.from_learner.",
)


@dataclass(frozen=True)
class CodedLog:
    frame: Frame
    plan: Plan
    store: LocalStore | ClusterStore
    cells: Cells
    alive: Integers
    origin: int
    counted: pl.DataFrame | None
    """The labels of the shard column `COUNTED`."""
    unlogged: Mapping[str, Mapping[object, str]]
    """As in `Draft`."""


def apply_policies(
    log: CodedLog,
    policies: Mapping[str, Policy],
    behavior: Policy | Counts | None,
    learners: Mapping[str, Trained],
    order: Sequence[str],
) -> tuple[tuple[Target, ...], list[Notice]]:
    """Fills in the propensities; returns the targets in this `order`, and the notices about the
    log. `policies` has those of the learners' folds."""
    store, cells, plan = log.store, log.cells, log.plan
    found = {name: _target(log, name, policy) for name, policy in policies.items()}
    for name, own in learners.items():
        parts = {fold: found.pop(part)[0] for fold, part in own.names.items()}
        column = None if name == BEHAVIOR else target_column(name)
        store.prepare(join_folds, own.folds, parts, column)
        notices = {
            notice.code: notice
            for part in parts.values()
            for notice in part.notices
            if notice is not _UNTRAINED
        }
        sees_more = any(part.sees_more for part in parts.values())
        found[name] = (
            Target(name, None, column, tuple(notices.values()), sees_more, cross_fitted=True),
            None,
        )
    targets = [found[name] for name in order]
    known, frequencies = None, None
    counted = [column.name for column in plan.counted or ()] or plan.declared_names
    if BEHAVIOR in learners:
        _refuse_impossible(log)
    elif isinstance(behavior, Policy) and plan.propensity is None:
        known = _apply_behavior(log, behavior)
    elif log.counted is not None:
        frequencies = count_actions(store, log.counted, log.alive)
        store.prepare(apply_frequencies, frequencies)
        if (
            counted == list(plan.cell_names)
            and (frequencies.period[-1] + 1) * len(frequencies.stratum) <= MAX_ENTRIES // 16
        ):
            targets = [
                (completed(target, frequencies, cells, int(log.alive[0])), own)
                for target, own in targets
            ]

    columns = [str(target.column) for target, _ in targets if target.table is None]
    sample = draw_sample(store, cells, log.alive, [*columns, *[COUNTED] * bool(frequencies)])
    fitted = isinstance(behavior, Policy) and bool(behavior._learner or behavior._model)
    of_log = check_fitted(sample, cells) if fitted else []
    if frequencies is not None:
        of_log = check_counts(sample, frequencies, cells, listed(counted))
        store.prepare(drop_counted)
    if not len(sample.step):
        return tuple(
            replace(target, on_policy=_is_logger(store, sample, target)) for target, _ in targets
        ), of_log
    tally = Tally(sample, cells)
    mismatches = []
    if frequencies is None:
        mismatches = check_frequencies(tally, cells)
        # With many columns, the cells do not hold what the logging policy saw.
        of_log += mismatches + ([] if plan.wide else check_propensity_history(sample, tally, cells))
    overlap = Overlap(
        store,
        cells,
        sample,
        tally,
        episodes=int(log.alive[0]),
        behavior=known,
        counted=frequencies is not None,
        counted_on_observation=set(counted) >= set(plan.cell_names),
        mismatched=bool(mismatches),
    )
    checked = (
        replace(
            target,
            notices=(*target.notices, *overlap.check(target, distributions)),
            on_policy=_is_logger(store, sample, target),
        )
        for target, distributions in targets
    )
    return tuple(checked), of_log


def _target(log: CodedLog, name: str, policy: Policy) -> tuple[Target, Distributions | None]:
    plan, column, title = log.plan, target_column(name), f"Policy {name!r}"
    notices = [_UNTRAINED] * (policy._model is not None)
    if (rule := plan.rules.get(column)) is None:
        table, distributions = _checked_table(log, policy, title)
        return Target(
            name,
            table,
            notices=(
                *notices,
                *_foreign_in_table(log, title, distributions if policy._model else None),
            ),
        ), distributions
    known = {*plan.observation_names, *step_names(plan.step, plan.added)}
    outside = sorted(rule.reads - known - {plan.action.name})
    sees_more = False
    if not (plan.wide and rule.reads_only({*known, plan.action.name}, plan.action.name)):
        notices.append(
            Notice(
                "rule_outside_observation",
                f"{title} reads more than one row's observation"
                f"{': ' + listed(outside) if outside else ''}. Named methods other than importance "
                "sampling assume that a policy sees nothing else.",
                "Add what it chooses by to observation=, or set Logs(memory=m) for earlier steps.",
            )
        )
        # With many columns every row is its own observation, so only the rule's form can tell.
        sees_more = (
            rule.kind != "logged_probability"
            if plan.wide
            else any(log.store.map(_varies_in_cells, column, log.cells.vocabulary.cells))
        )
    if places := log.unlogged.get(column):
        actions = log.cells.vocabulary.actions
        foreign = action_codes(actions, pl.Series(list(places), strict=False)) == len(actions)
        found = [pair for pair, never in zip(places.items(), foreign, strict=True) if never]
        notices += [
            _foreign(title, f"the action {shown(action)}", place) for action, place in found[:1]
        ]
    return Target(name, column=column, notices=tuple(notices), sees_more=sees_more), None


def _foreign(title: str, action: str, place: str) -> Notice:
    return Notice(
        "no_overlap",
        f"{title} takes {action} {place}, and the log never has it.",
        "No log can show its effect. Keep the policy to actions that were tried, and spell them "
        "alike.",
        unreliable=True,
    )


def _foreign_in_table(
    log: CodedLog, title: str, distributions: Distributions | None
) -> list[Notice]:
    if distributions is None or not distributions.unlogged:
        return []
    unknown = distributions.matrix[:, [log.cells.n_actions]].toarray().ravel()[distributions.row]
    found = _find(log, (unknown > 1e-4)[:, log.cells.observation] & ~log.cells.forced)
    return [_foreign(title, "an action", found[2].removeprefix("which occurs "))] if found else []


def _is_logger(store: Store, sample: Sample, target: Target) -> bool:
    table = target.table
    chance = (
        sample.columns[str(target.column)]
        if table is None
        else table[np.minimum(sample.step, len(table) - 1), sample.cell]
    )
    return _equal(chance, sample.propensity) and all(store.map(_equals_propensity, target))


def _equals_propensity(shard: Shard, target: Target) -> bool:
    chance = (
        shard.columns[str(target.column)] if target.table is None else at_rows(target.table, shard)
    )
    return _equal(chance, shard.propensity())


def _equal(chance: Floats, propensity: Floats) -> bool:
    """But for rounding to six decimals."""
    return bool(np.all(np.abs(chance - propensity) <= np.minimum(1e-6, 1e-3 * propensity)))


def _varies_in_cells(shard: Shard, column: str, cells: int) -> bool:
    def varies(rows: slice) -> bool:
        found = _native.data.ranges(shard.cell[rows], shard.columns[column][rows], cells)
        _, least, greatest = found.reshape(-1, 3).T
        # Probabilities that were stored in a column may have been rounded.
        return bool((greatest - least > 1e-4).any())

    steps = (shard.rows(step) for step in range(shard.steps) if shard.alive(step) > 1)
    return varies(slice(None)) and any(map(varies, steps))


def _checked_table(
    log: CodedLog, policy: Policy, title: str
) -> tuple[np.ndarray, Distributions | None]:
    """[1 or steps, cells]. A policy may leave out the steps at which a cell does not occur."""
    steps = len(log.alive)
    table = make_table(policy, title, log.cells, log.plan, steps, log.origin)
    undefined = np.isnan(table.probability)
    if found := _find(log, undefined):
        step, cell, place = found
        raise InputError(f"{table.fault(step, cell)}, {place}.")
    probability = np.where(undefined, 0.0, table.probability)
    if np.all(probability == probability[0]):
        return probability[:1].copy(), table.distributions
    return np.pad(probability, ((0, steps - len(probability)), (0, 0)), "edge"), table.distributions


def _apply_behavior(log: CodedLog, behavior: Policy) -> Distributions | None:
    table, distributions = _checked_table(log, behavior, _BEHAVIOR)
    if found := _find(log, table == 0):
        _, cell, place = found
        raise InputError(
            f"{_BEHAVIOR} gives probability 0 to {log.cells.taken(log.cells.action[cell])} with "
            f"{log.cells.seen(log.cells.observation[cell])}, {place}."
        )
    log.store.prepare(_apply_table, table)
    return distributions


def _refuse_impossible(log: CodedLog) -> None:
    if found := next(filter(None, log.store.map(_first_impossible)), None):
        raise InputError(
            f"{_BEHAVIOR} gives probability 0 to the action that was taken in "
            f"{find_episode(log.frame, log.plan, found[1])}, at position {found[0]} (counting from "
            "0)."
            "Have it return probabilities above 0, as with "
            'Policy.from_model(model, output="probabilities", epsilon=0.01).'
        )


def _first_impossible(shard: Shard) -> tuple[int, int] | None:
    row = int(shard.propensity().argmin())
    step, episode = (int(part[row]) for part in shard.places())
    return None if shard.propensity()[row] > 0 else (step, int(shard.episode_hash[episode]))


def _apply_table(store: LocalStore, table: Floats) -> None:
    store.rewrite(_with_table, table)


def _with_table(shard: Shard, table: Floats) -> Shard:
    if len(table) == 1:
        return shard.with_cell_propensity(table[0])
    return shard.with_row_propensity(at_rows(table, shard))


def _find(log: CodedLog, marks: Flags) -> tuple[int, int, str] | None:
    if (found := first_marked(log.store, marks)) is None:
        return None
    step, cell, episode_hash = found
    episode = find_episode(log.frame, log.plan, episode_hash)
    return step, cell, f"which occurs in {episode}, at position {step} (counting from 0)"
