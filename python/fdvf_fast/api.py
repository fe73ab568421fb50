"""The two entry points: `evaluate` and `compare`."""

from collections.abc import Mapping, Sequence
from concurrent.futures import Executor
from dataclasses import replace
from functools import cache, partial
from numbers import Integral, Real

import numpy as np
from threadpoolctl import ThreadpoolController

from fdvf_fast.assemble import Context, assemble
from fdvf_fast.engine.census import Census
from fdvf_fast.engine.spread import spread_of
from fdvf_fast.engine.study import Study
from fdvf_fast.engine.tasks import Task, both, ready, run, together, unless_refused
from fdvf_fast.errors import InputError
from fdvf_fast.logs.dataset import LOGGING_POLICY
from fdvf_fast.logs.load import BehaviorLike, LogsLike, PolicyLike, RewardsLike, load
from fdvf_fast.methods.fit import Draft, Method
from fdvf_fast.methods.importance import Importance
from fdvf_fast.methods.registry import resolve
from fdvf_fast.progress import progress_line
from fdvf_fast.results.comparison import Comparison, Group
from fdvf_fast.results.estimate import Estimate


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

    Standard errors treat episodes as the independent unit. Bad input raises `InputError`.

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
    settings = behavior, horizon, discount, level, seed, executor, progress
    (group,) = _run(logs, {"target": target}, [method], None, *settings, with_logging=False)
    return group.estimates[0]


def compare(
    logs: LogsLike,
    targets: Mapping[str, PolicyLike],
    methods: Sequence[str | Method] = ("auto",),
    *,
    rewards: RewardsLike | None = None,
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
    names to columns or expressions. The other keywords are those of `evaluate`.
    """
    targets = _named(targets)
    methods = [methods] if isinstance(methods, str | Method) else list(methods or ())
    if not methods:
        raise InputError("methods must name at least one method.")
    settings = behavior, horizon, discount, level, seed, executor, progress
    return Comparison(_run(logs, targets, methods, rewards, *settings, with_logging=True))


def _run(
    logs: LogsLike,
    targets: Mapping[str, PolicyLike],
    names: Sequence[str | Method],
    rewards: RewardsLike | None,
    behavior: BehaviorLike | None,
    horizon: int | None,
    discount: float,
    level: float,
    seed: int,
    executor: Executor | None,
    progress: bool | None,
    *,
    with_logging: bool,
) -> list[Group]:
    _check_settings(horizon, discount, level, seed)
    methods = [resolve(name) for name in names]
    labels = _distinct_labels(names)
    # A method that pools steps learns from the rows past the horizon too, which the others must not
    # see.
    beyond = horizon is not None and any(method.pools_steps for method in methods)
    numbers = {key: column for method in methods for key, column in method.number_columns().items()}
    with progress_line(progress) as line:
        source = load(
            logs,
            targets,
            behavior=behavior,
            horizon=None if beyond else horizon,
            rewards=rewards,
            numbers=numbers,
            executor=executor,
            progress=line.read,
        )
        # The solves are small: threaded BLAS would slow them, and change results. An estimate that
        # overflows carries a notice, which says more than NumPy's warning.
        with (
            source as loaded,
            _blas().limit(limits=1, user_api="blas"),
            np.errstate(over="ignore", invalid="ignore"),
        ):
            dataset = replace(loaded, horizon=horizon, store=line.counting(loaded.store))
            line.start(f"Estimating by {', '.join(labels)}")
            census = Census.of_dataset(dataset)

            @cache
            def study(metric: int, cut: int | None) -> Study:
                return Study(dataset, census, metric, float(discount), int(seed), cut)

            tasks = [
                (
                    study(metric, horizon if beyond and not method.pools_steps else None),
                    method,
                    label,
                )
                for metric in range(len(dataset.reward_names))
                for method, label in zip(methods, labels, strict=True)
            ]
            drafts = run(together(_draft(own, method, with_logging) for own, method, _ in tasks))
            groups = (
                _group(*draft, label, float(level))
                for draft, (_, _, label) in zip(drafts, tasks, strict=True)
            )
            return run(together(groups))


def _draft(study: Study, method: Method, compared: bool) -> Task[tuple[Context, Draft, bool]]:
    """With whether the logged mean was added."""
    by_step = not method.pools_steps
    known = study.shared(("context", by_step), lambda: Context.of(study, by_step))
    mean = partial(Importance("pdis", normalised=True).draft, study, [LOGGING_POLICY])
    ahead = unless_refused(mean()) if compared and by_step else ready(None)
    (context, logged), draft = yield from both(both(known, ahead), method.plan(study, compared))
    if not compared or draft.has_logging:
        return context, draft, False
    return context, Draft.joined([draft, logged or (yield from mean())]), True


def _group(
    context: Context, draft: Draft, with_mean: bool, label: str, level: float
) -> Task[Group]:
    spread = yield from spread_of(context.study, draft.influences)
    fits = draft.finish(spread)
    return assemble(
        context,
        spread,
        fits,
        [label] * (len(fits) - with_mean) + ["logged mean"] * with_mean,
        level,
    )


@cache
def _blas() -> ThreadpoolController:
    return ThreadpoolController()


def _named(targets: Mapping[str, PolicyLike]) -> dict[str, PolicyLike]:
    """Fits are cached by a policy's name, so no two may share one."""
    if not isinstance(targets, Mapping) or not targets:
        raise InputError('targets must name at least one policy, as in {"new": policy}.')
    named = {str(name): policy for name, policy in targets.items()}
    if len(named) < len(targets):
        raise InputError(f"Two targets have the same name as text: {list(targets)!r:.200}.")
    if LOGGING_POLICY.name in named:
        raise InputError(f"The name {LOGGING_POLICY.name!r} is taken: call that target otherwise.")
    return named


def _distinct_labels(names: Sequence[str | Method]) -> list[str]:
    """The name that each method was asked by; all its settings, where two would share a label."""
    labels = [name if isinstance(name, str) else name.label for name in names]
    return [
        label if isinstance(name, str) or labels.count(label) == 1 else repr(name)
        for name, label in zip(names, labels, strict=True)
    ]


def _check_settings(horizon: object, discount: object, level: object, seed: object) -> None:
    if horizon is not None and not (isinstance(horizon, Integral) and int(horizon) >= 1):
        raise InputError(f"horizon must be a whole number from 1, or None, not {horizon!r}.")
    if not (isinstance(discount, Real) and 0 <= float(discount) <= 1):
        raise InputError(f"discount must lie between 0 and 1, not {discount!r}.")
    if not (isinstance(level, Real) and 0 < float(level) < 1):
        raise InputError(f"level must lie strictly between 0 and 1, such as 0.95, not {level!r}.")
    if not (isinstance(seed, Integral) and int(seed) >= 0):
        raise InputError(f"seed must be a whole number from 0, not {seed!r}.")
