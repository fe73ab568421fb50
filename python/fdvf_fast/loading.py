"""Reading a log and its policies into datasets."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from concurrent.futures import Executor
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from functools import cache, partial
from itertools import product
from typing import TypeAlias

import polars as pl

from fdvf_fast.behavior.changes import with_change_ratios
from fdvf_fast.behavior.filling import from_counts, from_policy
from fdvf_fast.behavior.inferred import with_inferred
from fdvf_fast.logs.coded_log import CodedLog, read_log
from fdvf_fast.logs.dataset import Dataset
from fdvf_fast.logs.logs import ColumnLike, Logs, as_list, check_column, named_columns
from fdvf_fast.logs.metrics import Metric, RewardsLike, named_metrics, summed_columns
from fdvf_fast.logs.schema.plan import expanded, make_plan
from fdvf_fast.logs.schema.scan import whole_log
from fdvf_fast.policies.bound import Binding, BoundPolicy
from fdvf_fast.policies.form import OpenLog
from fdvf_fast.policies.policy import Counts, EstimatedBehavior, Inferred, PolicyLike, form_of
from fdvf_fast.policies.targets import as_target, is_logging_policy
from fdvf_fast.sources.columns import Column
from fdvf_fast.sources.faults import POLARS_ERRORS, explained
from fdvf_fast.sources.formats.decoding import texts_in
from fdvf_fast.sources.headers import Expected
from fdvf_fast.sources.opening import SourceLike, open_source
from fdvf_fast.sources.source import Source

LogsLike: TypeAlias = Logs | SourceLike
BehaviorLike: TypeAlias = PolicyLike | EstimatedBehavior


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
    labels: Mapping[str, ColumnLike] = {},
    features: Sequence[str] = (),
    seed: int = 0,
    executor: Executor | None = None,
    progress: Callable[[int], None] = lambda rows: None,
) -> Iterator[list[Dataset]]:
    """Reads, checks and codes a log, and gives a dataset for each observation that targets see.

    Nearly always there is one. `numbers` become float64 shard columns, and `labels` coded ones,
    under their keys. Rows past `horizon` are left out. `features` are the columns that a policy is
    to be learned on. `progress` is told the rows read so far. The shards are freed on exit.
    """
    logs = logs if isinstance(logs, Logs) else Logs(logs)
    forms = {name: form_of(policy) for name, policy in targets.items()}
    logging = None if isinstance(behavior, EstimatedBehavior | None) else form_of(behavior)
    if infers := isinstance(behavior, Inferred):
        named = [column for column in behavior.columns if isinstance(column, str)]
        computed = [column for column in behavior.columns if not isinstance(column, str)]
        if computed:
            logs = replace(logs, observation=[*as_list(logs.observation), *computed])
        features = [*features, *named]
    metrics = named_metrics(logs, rewards)
    if by is not None:
        check_column("by", by)
    expected = Expected(named_columns(logs, with_propensity=behavior is None))

    with ExitStack() as stack:
        # Whatever else polars makes of unusual types is bad input too.
        with explained("read the log and the policies", POLARS_ERRORS):
            opened = open_source(logs.source, logs.read_options, "The log", expected)
            source = stack.enter_context(opened)
            source.refuse_misread(texts_in(logs, forms, logging, metrics, by))
            summed = summed_columns(logs, metrics)
            plan = make_plan(logs, source, horizon=horizon, rewards=summed, by=by)
            plan = replace(plan, numbers={key: Column.of(given) for key, given in numbers.items()})
            plan = replace(plan, labels={key: Column.of(given) for key, given in labels.items()})
            if behavior is not None and not (infers and _is_logged(logs, source)):
                plan = replace(plan, propensity=None)
            counted = expanded(behavior.columns, source) if isinstance(behavior, Counts) else None
            plan = replace(plan, counted=counted, infers=infers)

            unread = OpenLog(plan, seed, cache(partial(whole_log, source, plan)))
            bound = [BoundPolicy.of(forms[key], unread, key, f"Policy {key!r}") for key in forms]
            logger = None
            if logging is not None:
                unread = replace(unread, as_behavior=True)
                logger = BoundPolicy.of(logging, unread, "", "The behavior policy")
            binding = Binding(source, plan, bound, logger, features)

            attempt = stack.enter_context(ExitStack())
            log = attempt.enter_context(read_log(source, binding.plan(), executor, progress))
            while not binding.suits(log):
                attempt.close()
                log = attempt.enter_context(read_log(source, binding.plan(), executor, progress))
            binding.refuse_misread_expressions(log)
            datasets = _datasets(log, binding, metrics)
        yield datasets


def _datasets(log: CodedLog, binding: Binding, metrics: Mapping[str, Metric]) -> list[Dataset]:
    datasets = []
    for dataset, observation in zip(log.datasets(metrics), log.plan.observations, strict=True):
        policies = (policy for policy in binding.targets if policy.observation == observation)
        targets = tuple(as_target(policy, log, dataset) for policy in policies)
        datasets.append(replace(dataset, targets=targets))
    if binding.behavior is not None:
        datasets = from_policy(binding.behavior, log, datasets)
    elif log.plan.counted is not None:
        datasets = from_counts(log, datasets)
    elif log.plan.infers:
        datasets = with_inferred(datasets)
    found = []
    for dataset, changes in product(datasets, (False, True)):
        if targets := tuple(target for target in dataset.targets if target.changes == changes):
            finish = with_change_ratios if changes else _with_copies_marked
            found.append(finish(replace(dataset, targets=targets)))
    return found or datasets


def _is_logged(logs: Logs, source: Source) -> bool:
    """Tells whether the log has propensities. Only the default column may be absent."""
    is_default = isinstance(logs.propensity, str) and logs.propensity == "propensity"
    return not is_default or source.has("propensity")


def _with_copies_marked(dataset: Dataset) -> Dataset:
    """Marks the targets that are copies of the logging policy."""
    marked = (replace(t, on_policy=is_logging_policy(t, dataset)) for t in dataset.targets)
    return replace(dataset, targets=tuple(marked))
