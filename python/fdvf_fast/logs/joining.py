"""The columns that join the observation, because a policy chooses by them."""

from collections.abc import Iterable, Iterator, Sequence, Set

import polars as pl

from fdvf_fast.errors import InputError
from fdvf_fast.logs.logs import Logs, as_list
from fdvf_fast.policies.learned import TablePolicy
from fdvf_fast.policies.policy import Counts, Policy
from fdvf_fast.policies.rules import Rule
from fdvf_fast.sources.columns import Column
from fdvf_fast.sources.source import Source


def outcome_names(logs: Logs, summed: Iterable[Column]) -> set[str]:
    """The columns that follow from the action. An expression of several may read others too."""
    given = logs.action, logs.reward, logs.propensity, logs.truncated
    columns = [*summed, *(Column.of(own) for own in given if isinstance(own, str | pl.Expr))]
    stored = (own for own in columns if own.row_wise and len(own.reads or ()) == 1)
    return {Column.of(logs.action).name, *(name for own in stored for name in own.reads or ())}


def joined_names(
    logs: Logs,
    source: Source,
    policies: Sequence[Policy | Counts | None],
    chosen_by: Sequence[str],
    observed: Set[str],
    barred: Set[str],
) -> list[str]:
    """`chosen_by` are the columns that a policy is to be learned on."""
    others = [logs.available, *([] if logs.episode is None else as_list(logs.episode))]
    barred = barred | {Column.of(own).name for own in others if isinstance(own, str)}
    for name in chosen_by:
        if name in barred - observed:
            raise InputError(
                f"features= has {name!r}, which a policy cannot choose by: it is the step, the "
                "episode, or known only after the action."
            )
    read = {*chosen_by, *_read_by(policies, source, Column.of(logs.action))}
    return sorted(read - barred - observed)


def _read_by(
    policies: Sequence[Policy | Counts | None], source: Source, action: Column
) -> Iterator[str]:
    """But for the rules that read the action, whose other columns may follow from it."""
    for policy in policies:
        if not isinstance(policy, Policy):
            continue
        if isinstance(policy._learned, TablePolicy):
            yield from filter(source.has, policy._learned.names)
        elif (
            (rule := Rule.of(policy, ""))
            and rule.kind != "logged_probability"
            and all(column.row_wise for column in rule.columns)
            and not rule.reads & {action.name, *(action.reads or ())}
        ):
            yield from rule.reads
