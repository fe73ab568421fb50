"""The importance-sampling family: `is`, `pdis`, `dr`, and their self-normalised forms."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Literal

import numpy as np

from fdvf_fast.arrays import Floats
from fdvf_fast.checks import support
from fdvf_fast.engine.covariance import Influence, JointCovariance
from fdvf_fast.engine.steps import TargetSolution, solve_tables
from fdvf_fast.engine.study import Study
from fdvf_fast.engine.tasks import Task
from fdvf_fast.engine.weights import QTables, Terms, WeightSums, weight_sums, weighted_terms
from fdvf_fast.findings import Kind
from fdvf_fast.logs.dataset import LOGGING_POLICY, Target
from fdvf_fast.methods.fit import Fit, Method, PendingFit
from fdvf_fast.methods.wide import wide_lanes

# Past this mean log-weight, the fourth moments behind a standard error overflow.
LARGEST_LOG_WEIGHT = 100.0
ENOUGH_EFFECTIVE_EPISODES = 100
NEGLIGIBLE_DISCOUNT = 0.01


@dataclass(frozen=True)
class Importance(Method):
    """With Wₕ = μ₁⋯μₕ, `is` is Ê[W_H·Σγʰr] and `pdis` is Σγʰ·Ê[Wₕrₕ] (Precup et al. 2000). `dr`
    weighs the residuals of `fqe` so (Jiang & Li 2016). `normalised` divides by Ê[Wₕ]."""

    form: Literal["is", "pdis", "dr"]
    normalised: bool

    @property
    def label(self) -> str:
        return "w" * self.normalised + self.form

    def plan(self, study: Study, compared: bool) -> Task[PendingFit]:
        return self.draft(study, study.targets)

    def draft(
        self, study: Study, targets: Sequence[Target], *, logger: bool = False
    ) -> Task[PendingFit]:
        """With `logger`, the last target is the logging policy, and others are set against it."""
        study.require_whole_horizon()
        if self.form == "dr" and study.is_wide:
            return (yield from self._on_features(study, targets, logger))
        tables = (yield from solve_tables(study, targets)) if self.form == "dr" else None
        terms: Terms = "returns" if self.form == "is" else "rewards"
        terms = terms if tables is None else QTables.of(study, tables)
        sums = yield from weight_sums(study, targets, terms)
        log_mean = sums.log_mass - np.log(study.mass[0])
        overflows = (log_mean.max(0) > LARGEST_LOG_WEIGHT) & (not self.normalised)
        normalised = overflows | self.normalised
        log_factor = -np.where(normalised & (log_mean > -np.inf), log_mean, 0.0)
        if self.form != "is":
            log_factor += _log_discounts(study)[:, None]
        value = (np.exp(log_factor + log_mean) * sums.mean_term).sum(0)
        # The influence of a ratio of two means is centred on 0, and not on its value.
        centre = np.where(normalised, 0.0, value)
        if tables is not None:
            value, centre = value + tables.value, centre + tables.value
        kernel = partial(weighted_terms, targets, terms, log_factor, sums.mean_term * normalised)
        influence = Influence(kernel, centre, against=np.full(len(targets), -1) if logger else None)

        def fit(joint: JointCovariance, lane: int) -> Fit:
            contrast = joint.contrast(influence, lane)
            is_whole = self.form == "is"
            found = _weighted_fit(study, sums, lane, float(value[lane]), contrast, is_whole)
            findings = [Kind.WEIGHTS_OVERFLOW(label=self.label)] * bool(overflows[lane])
            if tables is not None:
                # The residuals come from the rows behind the table, so they correct no empty cell.
                reach, stderr = support.Reach.of(study, tables, lane), joint.stderr(contrast)
                findings += support.empty_cells(reach.unseen_decisions, reach.guess, stderr)
            return replace(found, findings=[*found.findings, *findings])

        lanes = range(len(targets))
        return PendingFit([influence], lambda joint: [fit(joint, lane) for lane in lanes])

    def _on_features(
        self, study: Study, targets: Sequence[Target], logger: bool
    ) -> Task[PendingFit]:
        wide = yield from wide_lanes(study, targets, logger=logger, normalised=self.normalised)
        lanes, sums = wide.weighted, (yield from weight_sums(study, targets, "rewards"))

        def fit(joint: JointCovariance, lane: TargetSolution) -> Fit:
            contrast = lane.contrast(joint)
            return _weighted_fit(study, sums, lane.index, joint.mean_of(contrast), contrast, False)

        return PendingFit([lanes[0].influence], lambda joint: [fit(joint, lane) for lane in lanes])


def logged_mean(study: Study) -> Task[PendingFit]:
    def plan() -> Task[PendingFit]:
        draft = yield from Importance("pdis", normalised=True).draft(study, [LOGGING_POLICY])
        return replace(draft, finish=lambda joint: [_as_logged(*draft.finish(joint))])

    return study.shared("logged mean", plan)


def _as_logged(fit: Fit) -> Fit:
    """The logged mean has no weights, and so no findings on them."""
    return replace(fit, findings=(), label="logged mean")


def _log_discounts(study: Study) -> Floats:
    return np.arange(study.steps) * np.log(max(study.discount, 1e-300))


def _weighted_fit(
    study: Study, sums: WeightSums, lane: int, value: float, contrast: Floats, whole: bool
) -> Fit:
    """Adds what the weights show. The effective sample size is the last step's if the `whole`
    return is weighed at once, or else that of the worst step that counts."""
    counted = _log_discounts(study) >= np.log(NEGLIGIBLE_DISCOUNT)
    last = study.steps - 1 if whole else int(np.flatnonzero(counted)[-1])
    sizes, episodes = sums.effective_sample_size[:, lane], float(study.step_counts.effective[0])
    size = float(sizes[last] if whole else sizes[counted].min())
    means = np.exp(np.minimum(sums.log_mass[:, lane] - np.log(study.mass[0]), LARGEST_LOG_WEIGHT))
    findings = []
    if size < max(min(ENOUGH_EFFECTIVE_EPISODES, episodes / 4), min(10, episodes - 0.5)):
        findings.append(Kind.FEW_EFFECTIVE(size=size, episodes=study.episodes))
    elif abs(means[last] - 1) > 0.02 + 4 * means[last] * _ratio_noise(study, sizes[last]):
        findings.append(Kind.WEIGHTS_OFF_ONE(mean=means[last]))
    steps = {"mean_weight": means, "effective_sample_size": sizes}
    details = {"effective_sample_size": size}
    return Fit(value, contrast, findings, 0.0, steps, details, None, False, False)


def _ratio_noise(study: Study, size: float) -> float:
    return float(np.sqrt(max(1 / size - 1 / study.step_counts.effective[0], 0)))
