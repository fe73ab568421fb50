"""Estimators that take the observation for the state: `fqe` and `mis`."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from fdvf_fast.checks import support
from fdvf_fast.checks.history import HISTORY_TEST_LIMIT, history_test
from fdvf_fast.checks.residuals import TEST_LIMIT, remembering_score
from fdvf_fast.engine.covariance import JointCovariance
from fdvf_fast.engine.steps import TargetSolution, lanes_of, solve_tables
from fdvf_fast.engine.study import Study
from fdvf_fast.engine.tally import ratio_square, tilt_square
from fdvf_fast.engine.tasks import Task, early
from fdvf_fast.findings import Kind
from fdvf_fast.logs.dataset import Target
from fdvf_fast.methods.fit import Fit, Method, PendingFit, step_readings
from fdvf_fast.methods.wide import regressed_fit, wide_lanes

# The target's decisions per episode that may fall in empty cells before the fit is distrusted.
UNSEEN_LIMIT = 0.05


@dataclass(frozen=True)
class Tabular(Method):
    """Fitted Q-evaluation (Le et al. 2019): qₕ(o, a) = Ê[r + γ·Σₐ π·qₕ₊₁ | o, a], going backward.

    `by_observation` makes it marginalised importance sampling (Xie et al. 2019), in which
    vₕ(o) = Ê[μ(r + γvₕ₊₁) | o] / Ê[μ | o].
    """

    by_observation: bool = False

    @property
    def label(self) -> str:
        return "mis" if self.by_observation else "fqe"

    def plan(self, study: Study, compared: bool) -> Task[PendingFit]:
        return self.draft(study, study.targets)

    def draft(
        self, study: Study, targets: Sequence[Target], *, logger: bool = False
    ) -> Task[PendingFit]:
        if self.by_observation:
            study.require_labels("mis")
        if study.is_wide:
            wide = yield from wide_lanes(study, targets, logger=logger)
            pairs = list(zip(wide.regressed, wide.returns, strict=True))
            return PendingFit(
                [wide.state[0].influence],
                lambda joint: [regressed_fit(study, *pair, joint) for pair in pairs],
            )
        yield from early(solve_tables(study, targets, not self.by_observation), history_test(study))
        tables = yield from solve_tables(study, targets, not self.by_observation)
        history = yield from history_test(study)
        (lanes,) = lanes_of(study, [tables], logger=logger)
        shared = [lanes[0].influence]
        return PendingFit(shared, lambda joint: [_fit(study, one, history, joint) for one in lanes])


def _fit(study: Study, lane: TargetSolution, history: float, joint: JointCovariance) -> Fit:
    reach, contrast = support.Reach.of(study, lane.solution, lane.index), lane.contrast(joint)
    state = remembering_score(lane, joint)
    # The logging policy's own value needs no state.
    remembers = tilt_square(study, lane.aim) > 0 and history > HISTORY_TEST_LIMIT
    hidden = abs(state) > TEST_LIMIT or remembers
    findings = [Kind.HIDDEN_STATE(score=max(abs(state), history))] * bool(hidden)
    stderr = joint.stderr(contrast)
    findings += support.empty_cells(reach.unseen_decisions, reach.guess, stderr, UNSEEN_LIMIT)
    inflation = float(np.max(lane.weight_square * study.reach)) * ratio_square(study, lane.aim)
    details = {
        "state_test_z": state,
        "history_test_z": history,
        "unseen_decisions": reach.unseen_decisions,
        "effective_sample_size": float(study.step_counts.effective[0]) / max(inflation, 1.0),
    }
    steps = step_readings(lane, joint) | {"unseen_share": reach.unseen_share}
    fit = Fit(lane.value, contrast, findings, 0.0, steps, details, lane.probe(joint))
    return replace(fit, needs_memoryless_logging=False)
