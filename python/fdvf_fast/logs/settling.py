"""Reading a log, and reading it again if what it holds calls for another plan."""

from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Executor
from contextlib import contextmanager
from dataclasses import replace
from typing import NamedTuple, Protocol

import polars as pl

from fdvf_fast.errors import InputError, Notice
from fdvf_fast.logs.build import CELL
from fdvf_fast.logs.episodes import refuse_respelled
from fdvf_fast.logs.ingest import ingest
from fdvf_fast.logs.observation import (
    as_wide,
    first_rows,
    is_plainly_label,
    looks_countable,
    tabled_columns,
)
from fdvf_fast.logs.plan import Plan, Wide
from fdvf_fast.logs.policy_tables import MAX_ENTRIES
from fdvf_fast.logs.reading import Summary
from fdvf_fast.logs.scan import scan_log
from fdvf_fast.logs.steps import check_origins, date_format_of
from fdvf_fast.logs.vocabulary import sorted_labels
from fdvf_fast.logs.wide import is_countable
from fdvf_fast.policies.policy import Policy
from fdvf_fast.policies.rules import Rule
from fdvf_fast.sources.source import Frame, Source
from fdvf_fast.store.cluster import ClusterStore
from fdvf_fast.store.local import LocalStore


class Planner(Protocol):
    def __call__(self, *, by_step: bool, wide: Wide | None) -> Plan: ...


class Settled(NamedTuple):
    frame: Frame
    plan: Plan
    store: LocalStore | ClusterStore
    """Its shards still have codes of their own."""
    summary: Summary
    labels: dict[str, pl.DataFrame]
    """For each coded column, all of them, sorted."""
    notices: list[Notice]


@contextmanager
def settled(
    source: Source,
    planned: Planner,
    policies: Sequence[Policy],
    executor: Executor | None,
    progress: Callable[[int], None] | None,
) -> Iterator[Settled]:
    report, by_step, wide = _rising(progress), True, None
    plan = planned(by_step=by_step, wide=wide)
    frame, head, tabled = scan_log(source, plan), None, set[str]()
    if not is_plainly_label(frame, plan):
        head, tabled = first_rows(frame, plan), tabled_columns(plan, policies)
        wide = None if looks_countable(head, plan, tabled) else as_wide(head, plan, tabled)
    while True:
        if wide is not plan.wide or not by_step:
            plan = planned(by_step=by_step, wide=wide)
            frame = scan_log(source, plan)
        with _read(source, frame, plan, executor, report) as log:
            cells = log.labels[CELL]
            # The first rows can mislead, as in a log that is sorted by step.
            if head is not None and not wide and not _is_label(cells, plan, log.summary, tabled):
                wide = as_wide(head, plan, tabled)
            elif _rules_fit_tables(policies, plan, log.summary, cells.height):
                yield log
                return
            else:
                by_step = False


@contextmanager
def _read(
    source: Source,
    frame: Frame,
    plan: Plan,
    executor: Executor | None,
    report: Callable[[int], None],
) -> Iterator[Settled]:
    plan = replace(plan, date_format=date_format_of(frame, plan.step))
    if executor is not None and not plan.episode and source.is_query:
        # Workers share out the rows by number, and each would number them differently.
        frame = frame.lazy().collect()
    with ingest(frame, plan, executor, report) as (store, summary):
        if not summary.rows_read:
            raise InputError(f"{source.owner} is empty.")
        if source.file_count > 1 and plan.episode:
            refuse_respelled(frame, plan, int(summary.alive[0]))
        notices = check_origins(summary.origins, summary.alive, plan)
        labels = {key: sorted_labels(parts) for key, parts in summary.labels.items()}
        yield Settled(frame, plan, store, summary, labels, notices)


def _is_label(cells: pl.DataFrame, plan: Plan, summary: Summary, tabled: set[str]) -> bool:
    seen = cells.select(plan.observation_names).unique()
    return plan.counted == () or is_countable(seen, int(summary.alive.sum()), tabled)


def _rules_fit_tables(policies: Sequence[Policy], plan: Plan, summary: Summary, cells: int) -> bool:
    """A rule that reads the step is a table only if steps count alike in all episodes."""
    rules = [Rule.of(policy, "") for policy in policies]
    tabled = [rule for rule in rules if rule and rule.reads_only(plan.tabled, plan.action.name)]
    clocks = {name for rule in tabled for name in rule.reads} - {
        *plan.observation_names,
        plan.action.name,
    }
    if clocks and len(summary.alive) * cells > MAX_ENTRIES:
        return False
    alike = summary.counted_steps and summary.origins is not None and summary.origins.later is None
    return clocks <= plan.added or alike


def _rising(progress: Callable[[int], None] | None) -> Callable[[int], None]:
    """A log that turns out to be scattered is read again, which must not wind the count back."""
    most = 0

    def report(rows: int) -> None:
        nonlocal most
        if progress is not None and rows > most:
            most = rows
            progress(rows)

    return report
