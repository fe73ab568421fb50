"""What `auto` does where the log was no clean experiment: it adjusts for all that was logged."""

from dataclasses import dataclass

from fdvf_fast.checks.review import review
from fdvf_fast.engine.covariance import JointCovariance
from fdvf_fast.engine.study import Study
from fdvf_fast.engine.tasks import Task
from fdvf_fast.methods.adjusted import Adjusted
from fdvf_fast.methods.fit import Fit, Method, PendingFit

CHOSEN = 2


def needs_adjusting(study: Study) -> Task[bool]:
    """Tells whether propensities or ratios were estimated, or drop-out follows what was logged."""
    dataset = study.dataset
    if (dataset.plan.infers and dataset.estimated) or any(t.changes for t in study.targets):
        return True
    # Only pooling can see past the log's last step.
    if study.step_counts.censored[-1] and study.steps == study.longest:
        return False
    return bool(dataset.estimated or (yield from review(study)).dropout)


@dataclass(frozen=True)
class Observational(Method):
    @property
    def label(self) -> str:
        return "auto"

    def plan(self, study: Study, compared: bool) -> Task[PendingFit]:
        study.require_whole_horizon()
        adjusted = yield from Adjusted.of(study)

        def finish(joint: JointCovariance) -> list[Fit]:
            lanes = [*range(len(study.targets)), *[-1] * compared]
            return [adjusted.value(joint, lane, CHOSEN) for lane in lanes]

        def gain(joint: JointCovariance, lane: int) -> Fit:
            return adjusted.value(joint, lane, CHOSEN) - adjusted.value(joint, -1, CHOSEN)

        return PendingFit([adjusted.influence], finish, compared, gain)
