"""The rungs that `auto` fits. Each set has a lane for each target, then the logging policy's."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

from fdvf_fast.checks import support
from fdvf_fast.checks.history import HISTORY_TEST_LIMIT, history_test
from fdvf_fast.engine import tally
from fdvf_fast.engine.covariance import Influence, JointCovariance
from fdvf_fast.engine.design import Design, FeatureFamily
from fdvf_fast.engine.moments import choose_layout, kept_bytes
from fdvf_fast.engine.returns import Returns
from fdvf_fast.engine.sample_fit import solutions_for
from fdvf_fast.engine.steps import TargetSolution, lanes_of, solve_tables
from fdvf_fast.engine.study import Study
from fdvf_fast.engine.tasks import Task, together, unless_refused
from fdvf_fast.features.beliefs import Beliefs
from fdvf_fast.features.lags import Lags
from fdvf_fast.features.observed import Observed
from fdvf_fast.findings import Kind, kinds
from fdvf_fast.hidden_states.grouping import compact_alphabet
from fdvf_fast.hidden_states.sizing import sized_model
from fdvf_fast.logs.dataset import Target
from fdvf_fast.methods.auto import rules
from fdvf_fast.methods.auto.rung import Doubt, Fault, Rung
from fdvf_fast.methods.fdvf import instability, instrumental_fit
from fdvf_fast.methods.fit import Fit, PendingFit
from fdvf_fast.methods.importance import Importance
from fdvf_fast.methods.stationary import stationary
from fdvf_fast.methods.tabular import Tabular
from fdvf_fast.methods.wide import wide_lanes


@dataclass(frozen=True)
class Rungs:
    influences: Sequence[Influence]
    finish: Callable[[JointCovariance], list[list[Rung]]]
    """For each rung, from the foot up, each of its lanes."""

    @staticmethod
    def of(name: str, draft: PendingFit, doubt: Doubt | None = None) -> "Rungs":
        return Rungs(
            draft.influences,
            lambda joint: [[Rung.judged(name, fit, joint, doubt) for fit in draft.finish(joint)]],
        )

    def __add__(self, above: "Rungs") -> "Rungs":
        return Rungs(
            [*self.influences, *above.influences],
            lambda joint: self.finish(joint) + above.finish(joint),
        )


NONE = Rungs([], lambda joint: [])


def ends(study: Study, targets: Sequence[Target]) -> Task[Rungs]:
    """`fqe`, the foot of the ladder, and its top: `wdr`, unless empty cells could bias that."""
    gaps = study.is_wide
    if not gaps:
        tables = yield from solve_tables(study, targets)
        gaps = any(
            support.Reach.of(study, tables, lane).unseen_decisions > 1e-9
            for lane in range(len(targets))
        )
    methods = Tabular(), Importance("dr", normalised=True), Importance("pdis", normalised=True)
    foot, *tops = yield from together(
        method.draft(study, targets, logger=True) for method in methods[: 2 + gaps]
    )
    enough = min(rules.LEAST_EFFECTIVE_EPISODES, study.step_counts.effective[0] / 4)

    def top(joint: JointCovariance, lowest: Fit, *fits: Fit) -> Rung:
        sparse = Kind.SPARSE_CELLS in kinds(fits[0].findings)
        if study.is_wide:
            # Features that miss the state can make residuals noisier than the rewards.
            sparse = study.steps > 1 and not fits[0].noise(joint) <= fits[1].noise(joint)
            sparse &= bool(fits[1].steps["mean_weight"].min() >= rules.LEAST_MEAN_WEIGHT)
        rung = Rung.judged(methods[1 + sparse].label, fits[sparse], joint)
        few = not rung.fault and rung.fit.details["effective_sample_size"] < enough
        # An error that is far below that of `fqe` need not be known well.
        sharp = rules.UNDERSTATED * rung.fit.noise(joint) < lowest.noise(joint)
        return replace(rung, fault=Fault.FEW_EFFECTIVE) if few and not sharp else rung

    def finish(joint: JointCovariance) -> list[list[Rung]]:
        lanes = zip(*(draft.finish(joint) for draft in (foot, *tops)), strict=True)
        return [[top(joint, *fits) for fits in lanes]]

    return Rungs.of("fqe", foot, Doubt.APPROXIMATE if study.is_wide else None) + Rungs(
        PendingFit.joined(tops).influences, finish
    )


def between(study: Study, targets: Sequence[Target]) -> Task[Rungs]:
    """Learned beliefs, alone and with the rewards to come. Lag windows need no model, so they stand
    in where the beliefs have no stable check."""
    if study.is_wide:
        lanes = yield from wide_lanes(study, targets, logger=True)
        return _tested(study, "predictive state", lanes.state) + _rungs(
            study, "predictive state, returns", lanes.returns
        )
    beliefs = yield from unless_refused(_beliefs(study, targets))
    rungs, stable = beliefs or (NONE, [False] * len(targets))
    lags = None if all(stable) else (yield from unless_refused(_lags(study, targets)))
    if lags is None:
        return rungs

    def finish(joint: JointCovariance) -> list[list[Rung]]:
        lanes = zip(lags.finish(joint)[0], stable, strict=True)
        spare = Fault.SPARE if stable[-1] else None
        return [[replace(rung, fault=spare) if spare and ok else rung for rung, ok in lanes]]

    return rungs + Rungs(lags.influences, finish)


def _beliefs(study: Study, targets: Sequence[Target]) -> Task[tuple[Rungs, list[bool]] | None]:
    model = yield from sized_model(study)
    plain = model.filter.design(study)
    solved = yield from _solved(study, plain, targets, [plain.future.width, None])
    if solved is None:
        return None
    name = f"beliefs, {model.states} states"

    lower = _tested(study, name, solved[0], Doubt.OUTGROWN if model.outgrown else None)
    stable = [not instability(study, lane) for lane in solved[1]]
    return lower + _rungs(study, name + ", returns", solved[1]), stable


def _tested(
    study: Study, name: str, lanes: Sequence[TargetSolution], doubt: Doubt | None = None
) -> Rungs:
    """In doubt where earlier actions predict its residuals."""

    def rung(lane: TargetSolution, joint: JointCovariance) -> Rung:
        fit = instrumental_fit(study, lane, joint)
        predicted = abs(fit.details["residual_test_z"]) > rules.RESIDUAL_TEST_LIMIT
        return Rung.judged(name, fit, joint, doubt or (Doubt.RESIDUALS if predicted else None))

    return Rungs([lanes[0].influence], lambda joint: [[rung(lane, joint) for lane in lanes]])


def _lags(study: Study, targets: Sequence[Target]) -> Task[Rungs | None]:
    """The longest window that the episodes allow."""
    alphabet = yield from compact_alphabet(study)
    for lags in Lags(2, 2), Lags(1, 1):
        if study.episodes >= rules.EPISODES_PER_LAG_FEATURE * max(lags.widths(study, alphabet)):
            design = yield from lags.design_over(study, alphabet, pooled=False)
            if solved := (yield from _solved(study, design, targets, [None])):
                return _rungs(study, f"lags of {lags.future}, returns", solved[0])
    return None


def _solved(
    study: Study, plain: Design, targets: Sequence[Target], futures: Sequence[int | None]
) -> Task[list[list[TargetSolution]] | None]:
    """With the rewards to come added, and a fit on each of these numbers of the future's
    features."""
    design, aims = (
        (yield from Returns.of(study)).added_to(plain),
        (yield from tally.aims(study, targets)),
    )

    def size(design: Design, aims: Sequence[tally.RatioSums]) -> int:
        return kept_bytes(study, design, aims[-2:], choose_layout(study, design, aims, True))

    if size(design, aims) > rules.MOST_SUM_BYTES:
        # Cells so many are nearly all empty, so one mean for the step does as well.
        design = replace(design, cells=1)
        if size(design, [aim.merged() for aim in aims]) > rules.MOST_SUM_BYTES:
            return None
    selections = [design.selection(width) for width in futures]
    solutions = yield from solutions_for(study, design, targets, selections, roughly=True)
    return lanes_of(study, solutions, logger=True)


def _rungs(study: Study, name: str, lanes: Sequence[TargetSolution]) -> Rungs:
    return Rungs.of(
        name,
        PendingFit(
            [lanes[0].influence],
            lambda joint: [instrumental_fit(study, lane, joint) for lane in lanes],
        ),
    )


def pooled(study: Study, targets: Sequence[Target], horizon: int | None) -> Task[Rungs]:
    """Raises `InputError` if none can be fitted."""
    hidden = (yield from history_test(study)) > HISTORY_TEST_LIMIT
    families = {
        "pooled fqe": (Observed(), Doubt.NOT_A_STATE if hidden else Doubt.SMALL_LOG),
        "pooled beliefs": (Beliefs(), None),
        "pooled lags of 3": (Lags(3, 3), None),
    }

    if study.is_wide:
        families = {
            "pooled fqe": (Observed(), Doubt.APPROXIMATE),
            "pooled predictive state": (Beliefs(), None),
        }

    def fitted(features: FeatureFamily) -> Task[PendingFit]:
        return stationary(study, features, targets, horizon, logger=True)

    drafts = yield from together(
        unless_refused(fitted(features)) for features, _ in families.values()
    )
    if not any(drafts):
        yield from fitted(Observed())
    pairs = zip(families.items(), drafts, strict=True)
    return sum((Rungs.of(name, draft, doubt) for (name, (_, doubt)), draft in pairs if draft), NONE)
