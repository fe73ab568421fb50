"""Every segment, metric and method, sharing each pass over the log."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cache, partial
from numbers import Integral, Real

import numpy as np
from threadpoolctl import ThreadpoolController

from fdvf_fast.answers.assemble import assemble
from fdvf_fast.answers.checked import Context, checked, refused
from fdvf_fast.answers.ratios import ratio
from fdvf_fast.engine.census import Census
from fdvf_fast.engine.spread import spread_of
from fdvf_fast.engine.study import Study
from fdvf_fast.engine.tasks import Task, both, ready, run, together, unless_refused
from fdvf_fast.errors import InputError
from fdvf_fast.logs.dataset import Dataset
from fdvf_fast.logs.metrics import denominator_key
from fdvf_fast.methods.audit import audited
from fdvf_fast.methods.fit import Draft, Method
from fdvf_fast.methods.importance import logged_mean
from fdvf_fast.results.group import Group


@dataclass(frozen=True)
class Settings:
    discount: float
    level: float
    seed: int
    compared: bool
    """Whether the logging policy's value, and differences, are wanted."""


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


@cache
def _blas() -> ThreadpoolController:
    return ThreadpoolController()


def answer(
    dataset: Dataset,
    methods: Sequence[tuple[str, Method]],
    settings: Settings,
    fitted: Sequence[Study] = (),
) -> list[Group]:
    """`methods` come with their labels. The whole log is first, then each segment. The features
    of any `fitted` studies of this log are used again."""
    censuses = Census.of_dataset(dataset)
    # Rows past the horizon are read if a method pools steps, and the others must not see them.
    beyond = any(method.pools_steps for _, method in methods)

    @cache
    def study(part: int, column: str, cut: int | None) -> Study:
        index = dataset.reward_names.index(column)
        whole = (
            study(0, column, cut)
            if part
            else next((own for own in fitted if own.scope.metric == index), None)
        )
        return Study(dataset, censuses[part], index, settings.discount, settings.seed, cut, whole)

    def drafted(part: int, name: str, label: str, method: Method) -> Task[Task[Group]]:
        cut = dataset.horizon if beyond and not method.pools_steps else None
        columns = [name, *[denominator_key(name)] * (dataset.metrics[name].per is not None)]
        studies = [study(part, column, cut) for column in columns]
        finish = partial(assemble, studies[0], label, settings.level)
        try:
            if censuses[part].scale == 0:
                raise InputError("Its sample weights are all 0.")
            drafts = yield from together(_draft(own, method, settings.compared) for own in studies)
        except InputError as error:
            if not part:
                raise
            return ready(finish(refused(studies[0], error, settings.compared)))
        return _finished(drafts, finish)

    questions = (
        drafted(part, name, *method)
        for part in range(len(censuses))
        for name in dataset.metrics
        for method in methods
    )
    return run(together(run(together(questions))))


def _draft(study: Study, method: Method, compared: bool) -> Task[tuple[Context, Draft]]:
    by_step = not method.pools_steps
    known = study.shared(("context", by_step), lambda: Context.of(study, by_step))
    ahead = unless_refused(logged_mean(study)) if compared and by_step else ready(None)
    (context, _), draft = yield from both(both(known, ahead), audited(method, study, compared))
    if compared and not draft.has_logging:
        draft = Draft.joined([draft, (yield from logged_mean(study))])
    return context, draft


def _finished(drafts: Sequence[tuple[Context, Draft]], finish: "partial[Group]") -> Task[Group]:
    """A ratio's two sums share one spread."""
    scopes = {
        influence: draft.scope or context.study.scope
        for context, draft in drafts
        for influence in draft.influences
    }
    spread = yield from spread_of(drafts[0][0].study, list(scopes), scopes)
    own, *denominator = (checked(context, draft, spread) for context, draft in drafts)
    return finish(ratio(own, denominator[0]) if denominator else own)
