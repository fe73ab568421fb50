"""Filling in the propensities of a log that has none."""

from typing import NamedTuple

from fdvf_fast.arrays import Floats
from fdvf_fast.errors import InputError
from fdvf_fast.logs.coded_log import CodedLog
from fdvf_fast.logs.counts import Frequencies, apply_frequencies, count_actions
from fdvf_fast.logs.learners import join_folds
from fdvf_fast.logs.lineup import Lineup
from fdvf_fast.logs.policy_tables import Distributions
from fdvf_fast.logs.targets import fold_targets
from fdvf_fast.policies.policy import Policy
from fdvf_fast.store.local import LocalStore
from fdvf_fast.store.lookup import at_rows
from fdvf_fast.store.shard import Shard

_TITLE = "The behavior policy"


class Filled(NamedTuple):
    """Where they came from. With none of these, they were in the log or in a rule's rows."""

    table: Distributions | None = None
    frequencies: Frequencies | None = None
    by_model: bool = False


def fill_propensities(log: CodedLog, lineup: Lineup) -> Filled:
    behavior = lineup.behavior
    if (learner := lineup.behavior_learner) is not None:
        log.store.prepare(join_folds, learner.folds, fold_targets(log, lineup, learner), None)
        _refuse_impossible(log)
        return Filled(by_model=True)
    if isinstance(behavior, Policy):
        table = _apply_behavior(log, behavior) if log.plan.propensity is None else None
        return Filled(table, by_model=behavior._model is not None)
    if log.counted is None:
        return Filled()
    frequencies = count_actions(log.store, log.counted, log.alive)
    log.store.prepare(apply_frequencies, frequencies)
    return Filled(frequencies=frequencies)


def _apply_behavior(log: CodedLog, behavior: Policy) -> Distributions | None:
    table, distributions = log.table(behavior, _TITLE)
    if found := log.find(table == 0):
        _, cell, place = found
        raise InputError(
            f"{_TITLE} gives probability 0 to {log.cells.taken(log.cells.action[cell])} with "
            f"{log.cells.seen(log.cells.observation[cell])}, which occurs {place}."
        )
    log.store.prepare(_apply_table, table)
    return distributions


def _refuse_impossible(log: CodedLog) -> None:
    if found := next(filter(None, log.store.map(_first_impossible)), None):
        raise InputError(
            f"{_TITLE} gives probability 0 to the action that was taken {log.place(*found)}. Have "
            "it return probabilities above 0, as with "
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
