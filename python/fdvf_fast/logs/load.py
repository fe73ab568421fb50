"""Reading logs and policies into a dataset."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from concurrent.futures import Executor
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from functools import partial
from typing import TypeAlias

import polars as pl

from fdvf_fast.errors import InputError
from fdvf_fast.logs.build import CELL, COUNTED, SEGMENT
from fdvf_fast.logs.coded_log import CodedLog
from fdvf_fast.logs.dataset import Dataset
from fdvf_fast.logs.lineup import Lineup
from fdvf_fast.logs.logs import ColumnLike, Logs, check_column, named_columns
from fdvf_fast.logs.metrics import Metric, RewardsLike, named_metrics, summed_columns
from fdvf_fast.logs.plan import make_plan
from fdvf_fast.logs.policy_arrays import refuse_rows_of_the_log
from fdvf_fast.logs.propensities import fill_propensities
from fdvf_fast.logs.reading import apply_codes
from fdvf_fast.logs.review import reviewed
from fdvf_fast.logs.segments import segment_names, split_segments
from fdvf_fast.logs.settling import Settled, settled
from fdvf_fast.logs.targets import make_targets
from fdvf_fast.logs.vocabulary import in_order, make_cells
from fdvf_fast.policies.policy import Counts, PolicyLike, as_policy
from fdvf_fast.sources.code_pages import texts_in
from fdvf_fast.sources.faults import POLARS_ERRORS, explained
from fdvf_fast.sources.headers import Expected
from fdvf_fast.sources.opening import SourceLike, open_source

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
    expected = Expected(named_columns(logs, with_propensity=behavior is None))
    with ExitStack() as stack:
        # Whatever else polars makes of unusual types is bad input too.
        with explained("read the log and the policies", POLARS_ERRORS):
            opened = open_source(logs.source, logs.read_options, "The log", expected)
            source = stack.enter_context(opened)
            source.refuse_misread(texts_in(logs, policies, logging, metrics, by))
            lineup = Lineup.of(logs, source, policies, logging, seed)
            planned = partial(
                make_plan,
                logs,
                source,
                lineup.fixed,
                lineup.behavior,
                horizon=horizon,
                rewards=summed_columns(metrics),
                by=by,
                numbers=numbers,
                labels=labels,
                chosen_by=chosen_by,
            )
            given = [policy for _, policy in lineup.titled()]
            read = stack.enter_context(settled(source, planned, given, executor, progress))
            dataset = _dataset(read, lineup, metrics)
        yield dataset


def _dataset(read: Settled, lineup: Lineup, metrics: Mapping[str, Metric]) -> Dataset:
    frame, plan, store, summary, labels, notices = read
    store.prepare(apply_codes, {key: (rows, in_order(rows)) for key, rows in labels.items()})
    segments: tuple[str, ...] = ()
    if plan.segment is not None:
        segments = segment_names(labels[SEGMENT].to_series(), plan.segment)
        store.prepare(split_segments)
    cells = make_cells(labels[CELL], plan.action.name)
    for title, policy in lineup.titled():
        refuse_rows_of_the_log(policy, title, cells, summary.rows_read, summary.alive)
    origin = summary.origins.lowest if summary.origins else 0
    log = CodedLog(
        frame, plan, store, cells, summary.alive, origin, labels.get(COUNTED), summary.unlogged
    )
    targets, findings = reviewed(log, make_targets(log, lineup), fill_propensities(log, lineup))
    return Dataset(
        store=store,
        vocabulary=cells.vocabulary,
        alive=summary.alive,
        censored=summary.censored,
        horizon=plan.horizon,
        reward_names=tuple(plan.rewards),
        fields=plan.wide.fields if plan.wide else (),
        joined=tuple(column.name for column in plan.joined),
        metrics=metrics,
        segments=segments,
        cluster=plan.cluster.title if plan.cluster else None,
        weight=plan.weight.title if plan.weight else None,
        targets=tuple(replace(own, notices=(*findings, *own.notices)) for own in targets),
        labels={key: labels[key].to_series().alias(key) for key in plan.labels},
        notices=tuple(notices),
        propensity_notices=tuple(findings),
        logger_remembers=any(notice.code == "propensity_history" for notice in findings),
    )
