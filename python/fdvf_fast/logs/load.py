"""Reading logs and policies into a dataset."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from concurrent.futures import Executor
from contextlib import ExitStack, contextmanager
from copy import copy
from dataclasses import replace
from functools import partial
from typing import TypeAlias

import polars as pl

from fdvf_fast.errors import InputError
from fdvf_fast.logs.build import CELL, COUNTED, SEGMENT
from fdvf_fast.logs.dataset import Dataset
from fdvf_fast.logs.episodes import refuse_respelled
from fdvf_fast.logs.ingest import ingest
from fdvf_fast.logs.learners import trained
from fdvf_fast.logs.logs import ColumnLike, Logs, check_column, named_columns
from fdvf_fast.logs.metrics import RewardsLike, named_metrics, summed_columns
from fdvf_fast.logs.observation import (
    as_wide,
    first_rows,
    is_plainly_label,
    looks_countable,
    tabled_columns,
)
from fdvf_fast.logs.plan import Plan, declared_names, make_plan
from fdvf_fast.logs.policy_arrays import refuse_rows_of_the_log
from fdvf_fast.logs.policy_tables import MAX_ENTRIES
from fdvf_fast.logs.reading import Summary, apply_codes
from fdvf_fast.logs.scan import scan_log
from fdvf_fast.logs.segments import segment_names, split_segments
from fdvf_fast.logs.steps import check_origins, date_format_of
from fdvf_fast.logs.targets import BEHAVIOR, CodedLog, apply_policies
from fdvf_fast.logs.vocabulary import in_order, make_cells, sorted_labels
from fdvf_fast.logs.wide import is_countable
from fdvf_fast.policies.policy import Counts, Policy, PolicyLike, as_policy
from fdvf_fast.policies.rules import Rule
from fdvf_fast.sources.columns import Column, nan_as_null
from fdvf_fast.sources.faults import POLARS_ERRORS, explained
from fdvf_fast.sources.headers import Expected, require_column
from fdvf_fast.sources.opening import SourceLike, open_source
from fdvf_fast.sources.source import Source, Uses

__all__ = ["BehaviorLike", "LogsLike", "PolicyLike", "RewardsLike", "load"]

LogsLike: TypeAlias = Logs | SourceLike
BehaviorLike: TypeAlias = PolicyLike | Counts


@contextmanager
def load(
    logs: LogsLike,
    targets: Mapping[str, PolicyLike] = {},
    *,
    behavior: BehaviorLike | None = None,
    horizon: int | None = None,
    rewards: RewardsLike | None = None,
    by: ColumnLike | None = None,
    numbers: Mapping[str, pl.Expr] = {},
    labels: Mapping[str, pl.Expr | str] = {},
    chosen_by: Sequence[str] = (),
    seed: int = 0,
    executor: Executor | None = None,
    progress: Callable[[int], None] | None = None,
) -> Iterator[Dataset]:
    """Reads, checks and codes a log; its shards are freed on exit.

    `numbers` become float64 shard columns, and `labels` coded ones, under their keys. Rows past
    `horizon` are left out. `progress` is called with the number of rows read so far.
    """
    logs = logs if isinstance(logs, Logs) else Logs(logs)
    if not isinstance(targets, Mapping):
        raise InputError("The targets must be a dict from names to policies.")
    policies = {name: as_policy(policy) for name, policy in targets.items()}
    logging = behavior if behavior is None or isinstance(behavior, Counts) else as_policy(behavior)
    metrics = named_metrics(logs, rewards)
    if by is not None:
        check_column("by", by)
    report = _rising(progress)
    with ExitStack() as files, ExitStack() as stack, ExitStack() as reading:
        # Whatever else polars makes of unusual types is bad input too.
        reading.enter_context(explained("read the log and the policies", POLARS_ERRORS))
        expected = Expected(named_columns(logs, with_propensity=behavior is None))
        source = files.enter_context(
            open_source(logs.source, logs.read_options, "The log", expected)
        )
        columns = summed_columns(metrics)
        given = policies | ({BEHAVIOR: logging} if isinstance(logging, Policy) else {})
        learners, parts = trained(
            logs, source, {name: own for name, own in given.items() if own._learner}, seed
        )
        order, policies = (
            list(policies),
            {name: own for name, own in policies.items() if name not in learners} | parts,
        )
        policies = {name: _bound(policy, logs, source) for name, policy in policies.items()}
        logging = _bound(logging, logs, source) if isinstance(logging, Policy) else logging
        planned = partial(
            make_plan,
            logs,
            source,
            policies,
            logging,
            horizon=horizon,
            rewards=columns,
            by=by,
            numbers=numbers,
            labels=labels,
            chosen_by=chosen_by,
        )
        by_step, wide, tabled = True, None, None
        while True:
            stack.close()
            plan = planned(by_step=by_step, wide=wide)
            frame = scan_log(source, plan)
            if wide is None and tabled is None and not is_plainly_label(frame, plan):
                head, tabled = (
                    first_rows(frame, plan),
                    tabled_columns(plan, [*policies.values(), logging]),
                )
                if not looks_countable(head, plan, tabled):
                    wide = as_wide(head, plan, tabled)
                    continue
            plan = replace(plan, date_format=date_format_of(frame, plan.step))
            if executor is not None and not plan.episode and source.disorder([]):
                # Workers share out the rows by number, and each would number them differently.
                frame = frame.lazy().collect()
            store, summary = stack.enter_context(ingest(frame, plan, executor, report))
            if not summary.rows_read:
                raise InputError(f"{source.owner} is empty.")
            if source.file_count > 1 and plan.episode:
                refuse_respelled(frame, plan, int(summary.alive[0]))
            notices = check_origins(summary.origins, summary.alive, plan)
            final = {key: sorted_labels(parts) for key, parts in summary.labels.items()}
            # The first rows can mislead, as in a log that is sorted by step.
            if (
                wide is None
                and tabled is not None
                and not _is_label(final[CELL], plan, summary, tabled)
            ):
                wide = as_wide(head, plan, tabled)
            elif _rules_fit_tables(
                [*policies.values(), logging], plan, summary, final[CELL].height
            ):
                break
            else:
                by_step = False
        store.prepare(apply_codes, {key: (rows, in_order(rows)) for key, rows in final.items()})
        segments: tuple[str, ...] = ()
        if plan.segment is not None:
            segments = segment_names(final[SEGMENT].to_series(), plan.segment)
            store.prepare(split_segments)
        cells = make_cells(final[CELL], plan.action.name)
        titled = {f"Policy {name!r}": policy for name, policy in policies.items()}
        for title, policy in (*titled.items(), ("The behavior policy", logging)):
            if isinstance(policy, Policy):
                refuse_rows_of_the_log(policy, title, cells, summary.rows_read, summary.alive)
        origin = summary.origins.lowest if summary.origins else 0
        log = CodedLog(
            frame, plan, store, cells, summary.alive, origin, final.get(COUNTED), summary.unlogged
        )
        checked, findings = apply_policies(log, policies, logging, learners, order)
        reading.close()
        yield Dataset(
            store=store,
            vocabulary=cells.vocabulary,
            alive=summary.alive,
            censored=summary.censored,
            horizon=plan.horizon,
            reward_names=tuple(plan.rewards),
            fields=wide.fields if wide else (),
            joined=tuple(column.name for column in plan.joined),
            metrics=metrics,
            segments=segments,
            cluster=plan.cluster.title if plan.cluster else None,
            weight=plan.weight.title if plan.weight else None,
            targets=tuple(
                replace(target, notices=(*findings, *target.notices)) for target in checked
            ),
            labels={key: final[key].to_series().alias(key) for key in labels},
            notices=tuple(notices),
            propensity_notices=tuple(findings),
            logger_remembers=any(notice.code == "propensity_history" for notice in findings),
        )


def _bound(policy: Policy, logs: Logs, source: Source) -> Policy:
    """A model with what it leaves to the log: its features, and its actions."""
    if policy._model is None:
        return policy
    model = policy._model.on(declared_names(logs, source))
    if model.needs_actions:
        action = Column.of(logs.action)
        for name in action.reads or ():
            require_column(name, source.header, source.owner, "Name the right one with action=.")
        rows = source.scan(action.reads or source.header, Uses(action.reads or ())).lazy()
        distinct = rows.select(action.expression.unique()).collect(engine="streaming").to_series()
        model = replace(model, actions=nan_as_null(distinct).drop_nulls().sort())
    bound = copy(policy)
    bound._model = model
    return bound


def _is_label(cells: pl.DataFrame, plan: Plan, summary: Summary, tabled: set[str]) -> bool:
    seen = cells.select(plan.observation_names).unique()
    return plan.counted == () or is_countable(seen, int(summary.alive.sum()), tabled)


def _rules_fit_tables(
    policies: list[Policy | Counts | None], plan: Plan, summary: Summary, cells: int
) -> bool:
    """A rule that reads the step is a table only if steps count alike in all episodes."""
    rules = [Rule.of(policy, "") for policy in policies if isinstance(policy, Policy)]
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
