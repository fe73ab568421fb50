"""Fitting the candidates that a log calls for, for each target and then the logging policy."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cache, cached_property, partial
from itertools import chain
from math import isclose

from fdvf_fast.checks import endings, support
from fdvf_fast.checks.history import HISTORY_TEST_LIMIT, history_test
from fdvf_fast.checks.stability import many_steps
from fdvf_fast.engine import tally
from fdvf_fast.engine.covariance import JointCovariance, joint_covariance
from fdvf_fast.engine.design import Design, FeatureFamily
from fdvf_fast.engine.gains import Gains
from fdvf_fast.engine.moments import choose_layout, kept_bytes
from fdvf_fast.engine.returns import Returns
from fdvf_fast.engine.sample_fit import solutions_for
from fdvf_fast.engine.steps import TargetSolution, lanes_of, solve_tables
from fdvf_fast.engine.study import USUAL_SAMPLE_ROWS, Study
from fdvf_fast.engine.tasks import Task, both, run, together, unless_refused
from fdvf_fast.features.advantages import Advantages
from fdvf_fast.features.beliefs import Beliefs
from fdvf_fast.features.lags import Lags
from fdvf_fast.features.observed import Observed
from fdvf_fast.findings import Kind, kinds
from fdvf_fast.hidden_states.grouping import compact_alphabet
from fdvf_fast.hidden_states.sizing import sized_model
from fdvf_fast.logs.dataset import Target
from fdvf_fast.methods.adjusted import VARIANTS, Adjusted
from fdvf_fast.methods.auto.candidates import Doubt, Estimator
from fdvf_fast.methods.fdvf import instability, instrumental_fit
from fdvf_fast.methods.fit import Fit, PendingFit
from fdvf_fast.methods.importance import Importance
from fdvf_fast.methods.stationary import stationary
from fdvf_fast.methods.tabular import Tabular
from fdvf_fast.methods.wide import wide_lanes

CHEAP_WEIGHTS = 1.3
"""No model is fitted if importance weights are at most this much noisier than `fqe` on a sample."""
FEW_EPISODES, LONG_EPISODES = 500, 15
"""With fewer episodes, and so many steps, a fit at each step is noisy, so steps are pooled."""
EPISODES_PER_LAG_FEATURE = 20
MOST_SUM_BYTES = 1 << 28
"""A fit whose sums are larger drops its table of cells or, failing that, is left out."""
LEAST_MEAN_WEIGHT = 0.5
"""Weights that average less lack most of the episodes that matter, however small their error."""


@dataclass(frozen=True)
class Fitted:
    """One estimator's fits to some targets, which wait for their covariance."""

    estimator: Estimator
    targets: Sequence[Target]
    pending: PendingFit
    """It gives a fit for each of the targets, of which the last is the logging policy."""
    doubt: Doubt | None = None
    name: str = ""
    needless_for: Sequence[Target] = ()

    @cached_property
    def finish(self) -> Callable[[JointCovariance], list[Fit]]:
        return cache(self.pending.finish)


def is_small_and_long(study: Study) -> bool:
    few = study.episodes < FEW_EPISODES or bool(many_steps(study))
    return few and study.rows >= LONG_EPISODES * study.episodes


def direct(study: Study) -> Task[Gains]:
    advantages, rewards = yield from both(Advantages.of(study), tally.rewards(study))
    unit = advantages.traces.scale / (1 - advantages.fitted_share)
    return Gains.of(study, study.targets, advantages, unit, rewards)


def ends(study: Study, targets: Sequence[Target]) -> Task[list[Fitted]]:
    """Fits `fqe`, and importance weights: `wdr`, unless empty cells could bias that."""
    gaps = study.is_wide
    if not gaps:
        tables = yield from solve_tables(study, targets)
        reaches = (support.Reach.of(study, tables, lane) for lane in range(len(targets)))
        gaps = any(reach.unseen_decisions > 1e-9 for reach in reaches)
    methods = Tabular(), Importance("dr", normalised=True), Importance("pdis", normalised=True)
    drafts = (method.draft(study, targets, logger=True) for method in methods[: 2 + gaps])
    table, *weighted = yield from together(drafts)

    def is_plain(joint: JointCovariance, fits: Sequence[Fit]) -> bool:
        if not study.is_wide:
            return Kind.SPARSE_CELLS in kinds(fits[0].findings)
        # Features that miss the state can make residuals noisier than the rewards.
        quieter = study.steps > 1 and not fits[0].noise(joint) <= fits[1].noise(joint)
        return quieter and bool(fits[1].steps["mean_weight"].min() >= LEAST_MEAN_WEIGHT)

    def finish(joint: JointCovariance) -> list[Fit]:
        lanes = zip(*(pending.finish(joint) for pending in weighted), strict=True)
        picks = ((fits, is_plain(joint, fits)) for fits in lanes)
        return [replace(fits[plain], label=methods[1 + plain].label) for fits, plain in picks]

    weights = PendingFit(PendingFit.joined(weighted).influences, finish)
    return [
        Fitted(Estimator.FQE, targets, table, Doubt.APPROXIMATE if study.is_wide else None),
        Fitted(Estimator.WEIGHTS, targets, weights),
    ]


def ladder(study: Study, targets: Sequence[Target]) -> Task[list[Fitted]]:
    """Fits the two ends, and between them models of the state for the targets that need those."""
    (table, weights), models = yield from both(ends(study, targets), _models_for(study, targets))
    served = (each.targets for each in models if each.estimator is Estimator.POOLED_FQE)
    return [replace(table, needless_for=[*chain(*served)]), *models, weights]


def _models_for(study: Study, targets: Sequence[Target]) -> Task[list[Fitted]]:
    *judged, logging = targets
    easy = [] if study.is_wide else (yield from _settled_by_ends(study, targets))
    hard = [target for target in judged if target not in easy and not target.sees_more]
    return (yield from _models(study, [*hard, logging])) if hard else []


def _settled_by_ends(study: Study, targets: Sequence[Target]) -> Task[list[Target]]:
    """Lists the targets for which weights cost little or `fqe` is exact, as a sample shows."""
    sample = yield from study.sample()
    if (fitted := run(unless_refused(ends(sample, targets)))) is None:
        return []
    joint = run(joint_covariance(sample, PendingFit.joined([f.pending for f in fitted]).influences))

    def is_settled(table: Fit, weights: Fit) -> bool:
        cheap = weights.noise(joint) <= CHEAP_WEIGHTS * table.noise(joint) and not weights.findings
        return cheap or (isclose(table.value, weights.value, rel_tol=1e-10) and not table.findings)

    lanes = zip(targets, *(each.pending.finish(joint) for each in fitted), strict=True)
    return [target for target, *fits in lanes if is_settled(*fits)]


def _models(study: Study, targets: Sequence[Target]) -> Task[list[Fitted]]:
    *judged, logging = targets
    rewards = yield from tally.rewards(study)
    steady = endings.ends_steadily(study) and not endings.final_outcome(study, rewards)
    if is_small_and_long(study) and steady:
        # Pooling by choice must not change the question, so it stops where the episodes must end.
        steps = study.longest if endings.has_fixed_end(study) else study.dataset.horizon
        horizon = None if steps is None else endings.unless_endless(int(steps), study.discount)
        if fitted := (yield from unless_refused(pooled(study, targets, horizon))):
            return fitted
        if len(judged) > 1:
            # A target that cannot be pooled must not change the answers for the others.
            alone = yield from together(_models(study, [target, logging]) for target in judged)
            return [each for fitted in alone for each in fitted]
    return (yield from _of_columns(study, targets) if study.is_wide else _of_labels(study, targets))


def _of_columns(study: Study, targets: Sequence[Target]) -> Task[list[Fitted]]:
    lanes = yield from wide_lanes(study, targets, logger=True)
    fitted = [
        _fitted(study, Estimator.BELIEFS, "predictive state", lanes.state),
        _fitted(study, Estimator.RETURNS, "predictive state, returns", lanes.returns),
    ]
    if study.steps >= LONG_EPISODES or study.rows > USUAL_SAMPLE_ROWS:
        return fitted
    adjusted = yield from Adjusted.of(study, variants=[VARIANTS[0], VARIANTS[-2]])
    places = [*(study.targets.index(target) for target in targets[:-1]), -1]

    def finish(variant: int, joint: JointCovariance) -> list[Fit]:
        return [adjusted.value(joint, lane, variant) for lane in places]

    plain, weighted = (PendingFit([adjusted.influence], partial(finish, each)) for each in (0, 1))
    doubt = Doubt.NOT_A_STATE if adjusted.past_matters else None
    regressed = Fitted(Estimator.REGRESSION, targets, plain, doubt)
    return [regressed, Fitted(Estimator.CORRECTED, targets, weighted, doubt), *fitted]


def _of_labels(study: Study, targets: Sequence[Target]) -> Task[list[Fitted]]:
    """Lag windows need no model, so they stand in where the beliefs have no stable check."""
    fitted, stable = (yield from unless_refused(_beliefs(study, targets))) or ([], [])
    are_stable = len(stable) == len(targets)
    if are_stable or (lags := (yield from unless_refused(_lags(study, targets)))) is None:
        return fitted
    return [*fitted, replace(lags, needless_for=stable if targets[-1] in stable else ())]


def _beliefs(study: Study, targets: Sequence[Target]) -> Task[tuple[list[Fitted], list[Target]]]:
    """Gives the fits without and with the rewards to come, and the targets that are stable."""
    model = yield from sized_model(study)
    plain = model.filter.design(study)
    solved = yield from _solved(study, plain, targets, [plain.future.width, None])
    if solved is None:
        return [], []
    name, doubt = f"beliefs, {model.states} states", Doubt.OUTGROWN if model.outgrown else None
    fitted = [
        replace(_fitted(study, Estimator.BELIEFS, name, solved[0]), doubt=doubt),
        _fitted(study, Estimator.RETURNS, f"{name}, returns", solved[1]),
    ]
    lanes = zip(targets, solved[1], strict=True)
    return fitted, [target for target, lane in lanes if not instability(study, lane)]


def _lags(study: Study, targets: Sequence[Target]) -> Task[Fitted | None]:
    """Fits the longest window that the episodes allow."""
    alphabet = yield from compact_alphabet(study)
    for lags in Lags(2, 2), Lags(1, 1):
        if study.episodes >= EPISODES_PER_LAG_FEATURE * max(lags.widths(study, alphabet)):
            design = yield from lags.design_over(study, alphabet, pooled=False)
            if solved := (yield from _solved(study, design, targets, [None])):
                return _fitted(study, Estimator.LAGS, f"lags of {lags.future}, returns", solved[0])
    return None


def _solved(
    study: Study, plain: Design, targets: Sequence[Target], futures: Sequence[int | None]
) -> Task[list[list[TargetSolution]] | None]:
    """Adds the rewards to come, and fits on each of these numbers of the future's features."""
    design = (yield from Returns.of(study)).added_to(plain)
    aims = yield from tally.aims(study, targets)

    def size(design: Design, aims: Sequence[tally.RatioSums]) -> int:
        return kept_bytes(study, design, aims[-2:], choose_layout(study, design, aims, True))

    if size(design, aims) > MOST_SUM_BYTES:
        # Cells so many are nearly all empty, so one mean for the step does as well.
        design = replace(design, cells=1)
        if size(design, [aim.merged() for aim in aims]) > MOST_SUM_BYTES:
            return None
    selections = [design.selection(width) for width in futures]
    solutions = yield from solutions_for(study, design, targets, selections, roughly=True)
    return lanes_of(study, solutions, logger=True)


def _fitted(
    study: Study, estimator: Estimator, name: str, lanes: Sequence[TargetSolution]
) -> Fitted:
    pending = PendingFit(
        [lanes[0].influence], lambda joint: [instrumental_fit(study, lane, joint) for lane in lanes]
    )
    return Fitted(estimator, lanes[0].solution.targets, pending, name=name)


def pooled(study: Study, targets: Sequence[Target], horizon: int | None) -> Task[list[Fitted]]:
    """Fits one backup to the rows of all steps. It raises `InputError` if none can be fitted."""
    hidden = (yield from history_test(study)) > HISTORY_TEST_LIMIT
    doubt = Doubt.NOT_A_STATE if hidden else Doubt.APPROXIMATE if study.is_wide else Doubt.SMALL_LOG
    families: list[tuple[Estimator, FeatureFamily, Doubt | None, str]] = [
        (Estimator.POOLED_FQE, Observed(), doubt, ""),
        (Estimator.POOLED_BELIEFS, Beliefs(), None, "pooled predictive state" * study.is_wide),
        (Estimator.POOLED_LAGS, Lags(3, 3), None, ""),
    ][: 3 - study.is_wide]
    fit = partial(stationary, study, targets=targets, horizon=horizon, logger=True)
    found = yield from together(unless_refused(fit(features)) for _, features, *_ in families)
    if not any(found):
        yield from fit(Observed())
    return [
        Fitted(estimator, targets, pending, doubt, name)
        for (estimator, _, doubt, name), pending in zip(families, found, strict=True)
        if pending
    ]
