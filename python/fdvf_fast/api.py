"""The two entry points are `evaluate` and `compare`."""

from collections.abc import Mapping, Sequence
from concurrent.futures import Executor
from dataclasses import replace
from typing import Any

from fdvf_fast.answers.schedule import Settings, answer, checked_settings, steady_arithmetic
from fdvf_fast.errors import InputError
from fdvf_fast.loading import BehaviorLike, LogsLike, load
from fdvf_fast.logs.dataset import LOGGING_POLICY
from fdvf_fast.logs.logs import ColumnLike
from fdvf_fast.logs.metrics import RewardsLike
from fdvf_fast.methods.fit import Method
from fdvf_fast.methods.registry import resolve
from fdvf_fast.policies.policy import PolicyLike
from fdvf_fast.progress import progress_line
from fdvf_fast.results.comparison import Comparison
from fdvf_fast.results.estimate import Estimate
from fdvf_fast.results.group import Group

MOST_TARGETS = 200


def evaluate(
    logs: LogsLike,
    target: PolicyLike,
    method: str | Method = "auto",
    *,
    behavior: BehaviorLike | None = None,
    horizon: int | None = None,
    discount: float = 1.0,
    level: float = 0.95,
    seed: int = 0,
    executor: Executor | None = None,
    progress: bool | None = None,
) -> Estimate:
    """Estimates the expected discounted sum of an episode's first `horizon` rewards under `target`.

    Standard errors treat episodes, or the log's clusters, as independent. Bad input raises
    `InputError`.

    Args:
        logs: A `Logs`, or a path or frame with the default columns.
        target: A `Policy`, or an array, frame or file that `Policy` takes.
        method: A method's name, or settings such as `FDVF(Lags(history=2, future=2))`.
        behavior: The logging policy, or `Counts()`, for logs without propensities.
        horizon: How many steps count. None counts them all.
        discount: The factor on each later step's reward.
        level: The interval's confidence level.
        seed: For the methods that sample. The same seed gives the same result.
        executor: A `concurrent.futures.Executor` whose workers read the log and hold it.
        progress: None shows a progress line on long work in a terminal or a notebook. True
            always shows it, and False never.
    """
    settings = checked_settings(horizon, discount, level, seed, compared=False)
    reading = {"behavior": behavior, "executor": executor}
    (group,) = _run(logs, {"target": target}, [method], settings, horizon, progress, reading)
    return group.estimates[0]


def compare(
    logs: LogsLike,
    targets: Mapping[str, PolicyLike],
    methods: Sequence[str | Method] = ("auto",),
    *,
    rewards: RewardsLike | None = None,
    by: ColumnLike | None = None,
    baseline: str | None = None,
    by_step: bool = False,
    behavior: BehaviorLike | None = None,
    horizon: int | None = None,
    discount: float = 1.0,
    level: float = 0.95,
    seed: int = 0,
    executor: Executor | None = None,
    progress: bool | None = None,
) -> Comparison:
    """Evaluates each named target by each method, for each of `rewards`, reading the log once.

    The first of `methods` gives the verdicts. `rewards` is a list of columns, or a dict from
    names to columns, expressions or `Metric`s. `by` is a column or expression, constant within an
    episode, whose segments are each evaluated beside the whole log. `baseline` names the target
    that the result sets the others against, in place of the logging policy. `by_step` adds what
    `Comparison.by_step` needs. The other keywords are those of `evaluate`.
    """
    targets, baseline = _named(targets), None if baseline is None else str(baseline)
    if baseline not in (None, LOGGING_POLICY.name, *targets):
        raise InputError(f"The baseline {baseline!r} is not among the targets {list(targets)}.")
    methods = [methods] if isinstance(methods, str | Method) else list(methods or ())
    if not methods:
        raise InputError("methods must name at least one method.")
    settings = checked_settings(horizon, discount, level, seed, compared=True)
    if by_step not in (True, False):
        raise InputError(f"by_step must be True or False, not {by_step!r:.80}.")
    settings = replace(settings, by_step=bool(by_step))
    reading = {"behavior": behavior, "executor": executor, "rewards": rewards, "by": by}
    return Comparison(_run(logs, targets, methods, settings, horizon, progress, reading), baseline)


def _run(
    logs: LogsLike,
    targets: Mapping[str, PolicyLike],
    names: Sequence[str | Method],
    settings: Settings,
    horizon: int | None,
    progress: bool | None,
    reading: Mapping[str, Any],
) -> list[Group]:
    methods = [resolve(name) for name in names]
    labels = _distinct_labels(names)
    # A method that pools steps learns from the rows past the horizon too.
    read = None if any(method.pools_steps for method in methods) else horizon
    numbers = {key: column for method in methods for key, column in method.number_columns().items()}
    reading = {"horizon": read, "numbers": numbers, "seed": settings.seed, **reading}
    with (
        progress_line(progress) as line,
        steady_arithmetic(),
        load(logs, targets, progress=line.read, **reading) as loaded,
    ):
        line.start(f"Estimating by {', '.join(labels)}")
        datasets = [replace(d, horizon=horizon, store=line.counting(d.store)) for d in loaded]
        return answer(datasets, list(targets), list(zip(labels, methods, strict=True)), settings)


def _named(targets: Mapping[str, PolicyLike]) -> dict[str, PolicyLike]:
    """Checks the targets' names. Fits are cached by name, so no two may share one."""
    if not isinstance(targets, Mapping) or not targets:
        raise InputError('targets must name at least one policy, as in {"new": policy}.')
    if len(targets) > MOST_TARGETS:
        raise InputError(f"compare takes up to {MOST_TARGETS} policies, not {len(targets):,}.")
    named = {str(name): policy for name, policy in targets.items()}
    if len(named) < len(targets):
        raise InputError(f"Two targets have the same name as text: {list(targets)!r:.200}.")
    if LOGGING_POLICY.name in named:
        raise InputError(f"The name {LOGGING_POLICY.name!r} is taken: call that target otherwise.")
    return named


def _distinct_labels(names: Sequence[str | Method]) -> list[str]:
    """Labels each method as it was asked for, or by all its settings if two would share a label."""
    labels = [name if isinstance(name, str) else name.label for name in names]
    return [
        label if isinstance(name, str) or labels.count(label) == 1 else repr(name)
        for name, label in zip(names, labels, strict=True)
    ]
