"""Every segment, metric and method, sharing each pass over the log."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import cache, partial, reduce
from itertools import product
from numbers import Integral, Real
from operator import or_

import numpy as np
from threadpoolctl import ThreadpoolController

from fdvf_fast.answers.assemble import assemble
from fdvf_fast.answers.checked import Checked, Context, checked, ratio, refused
from fdvf_fast.answers.horizons import Horizons, along
from fdvf_fast.confounding.readings import readings
from fdvf_fast.engine.covariance import joint_covariance
from fdvf_fast.engine.step_counts import StepCounts
from fdvf_fast.engine.study import Study
from fdvf_fast.engine.tasks import Task, both, ready, run, together, unless_refused
from fdvf_fast.errors import InputError
from fdvf_fast.logs.dataset import Dataset
from fdvf_fast.logs.metrics import denominator_key
from fdvf_fast.methods.audit import audited
from fdvf_fast.methods.fit import Method, PendingFit
from fdvf_fast.methods.importance import logged_mean
from fdvf_fast.results.group import Group

_blas = cache(ThreadpoolController)


@dataclass(frozen=True)
class Settings:
    discount: float
    level: float
    seed: int
    compared: bool
    """Whether the logging policy's value, and differences, are wanted."""
    by_step: bool = False
    """Whether the first method's answers are wanted at growing horizons too."""


def checked_settings(
    horizon: object, discount: object, level: object, seed: object, *, compared: bool
) -> Settings:
    if horizon is not None and not (isinstance(horizon, Integral) and int(horizon) >= 1):
        raise InputError(f"horizon must be a whole number from 1, or None, not {horizon!r}.")
    if not (isinstance(discount, Real) and 0 <= float(discount) <= 1):
        raise InputError(f"discount must lie between 0 and 1, not {discount!r}.")
    if not (isinstance(level, Real) and 0 < float(level) < 1):
        raise InputError(f"level must lie strictly between 0 and 1, such as 0.95, not {level!r}.")
    if not (isinstance(seed, Integral) and int(seed) >= 0):
        raise InputError(f"seed must be a whole number from 0, not {seed!r}.")
    return Settings(float(discount), float(level), int(seed), compared)


@contextmanager
def steady_arithmetic() -> Iterator[None]:
    """The solves are small: threaded BLAS would slow them, and change results. An estimate that
    overflows carries a notice, which says more than NumPy's warning."""
    with _blas().limit(limits=1, user_api="blas"), np.errstate(over="ignore", invalid="ignore"):
        yield


def answer(
    datasets: Sequence[Dataset],
    names: Sequence[str],
    methods: Sequence[tuple[str, Method]],
    settings: Settings,
    fitted: Sequence[Study] = (),
) -> list[Group]:
    """Answers for the whole log and then for each segment, by each metric and method.

    `names` gives the order of the targets, and `methods` come with their labels. The features of
    any `fitted` studies of this log are used again.
    """
    first, segment_counts = datasets[0], StepCounts.of_dataset(datasets[0])
    # Rows past the horizon are read if a method pools steps, and the others must not see them.
    beyond = any(method.pools_steps for _, method in methods)

    @cache
    def study(seen: int, part: int, metric: int, cut: int | None) -> Study:
        earlier = next((study for study in fitted if study.scope.metric == metric), None)
        whole = study(seen, 0, metric, cut) if part else earlier
        root = study(seen, 0, 0, cut).root if metric else None
        question = segment_counts[part], metric, settings.discount, settings.seed, cut
        return Study(datasets[seen], *question, whole, root)

    def drafted(part: int, name: str, label: str, method: Method) -> Task[Task[Group]]:
        keys = [name, *[denominator_key(name)] * (first.metrics[name].per is not None)]
        metrics = map(first.reward_names.index, keys)
        asked = [(seen, part, metric) for metric in metrics for seen in range(len(datasets))]
        within = [study(*question, first.horizon if beyond else None) for question in asked]
        studies = [study(*question, None) for question in asked] if method.pools_steps else within
        curved = within if settings.by_step and label == methods[0][0] else ()
        finish = partial(assemble, studies[: len(datasets)], names, label, settings.level)
        try:
            if segment_counts[part].scale == 0:
                raise InputError("Its sample weights are all 0.")
            drafting = together(_draft(each, method, settings.compared) for each in studies)
            drafts, curves = yield from both(drafting, together(map(Horizons.of, curved)))
        except InputError as error:
            if not part:
                raise
            return ready(finish(refused(studies, error)))
        return _finished(drafts, curves, len(datasets), finish)

    questions = product(range(len(segment_counts)), first.metrics, methods)
    # Every fit is planned before any is scored, so that all share the last pass.
    scoring = run(together(drafted(part, name, *method) for part, name, method in questions))
    return run(together(scoring))


def _draft(study: Study, method: Method, compared: bool) -> Task[tuple[Context, PendingFit]]:
    by_step = not method.pools_steps
    known = study.shared(("context", by_step), lambda: Context.of(study, by_step))
    ahead = unless_refused(logged_mean(study)) if compared and by_step else ready(None)
    (context, _), draft = yield from both(both(known, ahead), audited(method, study, compared))
    if compared and not draft.has_logging:
        draft = PendingFit.joined([draft, (yield from logged_mean(study))])
    if compared:
        yield from study.shared(readings, partial(readings, study))
    return context, draft


def _finished(
    drafts: Sequence[tuple[Context, PendingFit]],
    curves: Sequence[Horizons],
    datasets: int,
    finish: "partial[Group]",
) -> Task[Group]:
    """All datasets share one covariance, as do a ratio's two sums."""
    scopes = {
        influence: draft.scopes.get(influence, context.study.scope)
        for context, draft in drafts
        for influence in draft.influences
    }
    scopes |= {curve.adjusted.influence: curve.study.scope for curve in curves}
    joint = yield from joint_covariance(drafts[0][0].study, list(scopes), scopes)

    def group(parts: Sequence[Checked]) -> Group:
        if denominators := parts[datasets:]:
            parts = list(map(ratio, parts, denominators))
        return finish(reduce(or_, parts))

    found = [checked(context, draft, joint) for context, draft in drafts]
    whole = group(found)
    return replace(whole, by_step=along(whole, found, curves, group)) if curves else whole
