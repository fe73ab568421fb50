"""The audit checks a named method against `auto`.

A window that is too short biases a fit in ways that its residuals hardly show, until the log is
large. On a smaller log a second, sharper estimate is cheap, and shows it.
"""

from dataclasses import replace

from fdvf_fast.engine.covariance import JointCovariance
from fdvf_fast.engine.study import Study
from fdvf_fast.engine.tasks import Task, unless_refused
from fdvf_fast.findings import Kind
from fdvf_fast.methods.auto.method import Auto
from fdvf_fast.methods.fit import Fit, Method, PendingFit

MOST_ROWS = 2_000_000
# A gap counts if it is beyond chance, in paired standard errors, and harmful, in the fit's: a
# smaller one leaves the other estimate inside the fit's interval.
REAL_GAP, HARMFUL_GAP = 2.3, 1.5


def audited(method: Method, study: Study, compared: bool) -> Task[PendingFit]:
    draft = yield from method.plan(study, compared)
    if not (method.needs_audit and study.steps > 1 and study.rows <= MOST_ROWS):
        return draft
    check = yield from unless_refused(study.shared(audited, lambda: Auto().plan(study, False)))
    if check is None:
        return draft

    def finish(joint: JointCovariance) -> list[Fit]:
        pairs = zip(draft.finish(joint), check.finish(joint), strict=True)
        return [_judged(joint, *pair) for pair in pairs]

    influences = [*draft.influences, *check.influences]
    return replace(draft, influences=influences, finish=finish, scopes=check.scopes)


def _judged(joint: JointCovariance, fit: Fit, check: Fit) -> Fit:
    gap = fit - replace(check, bias=check.leeway.allowance(check.value))
    if any(finding.unreliable for finding in gap.findings):
        return fit
    floors = REAL_GAP * gap.stderr(joint), HARMFUL_GAP * fit.stderr(joint), 1e-9 * abs(fit.value)
    if not all(abs(gap.value) > floor for floor in floors):
        return fit
    finding = Kind.CONTRADICTED(way="high" if gap.value > 0 else "low", size=abs(gap.value))
    return replace(fit, findings=[*fit.findings, finding])
