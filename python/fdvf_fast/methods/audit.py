"""Checking a named method against `auto`.

A window that is too short biases a fit in ways that its own residuals hardly show, until the log is
large. On a smaller log a second, sharper estimate is cheap, and shows it.
"""

from dataclasses import replace

import numpy as np

from fdvf_fast.engine.covariance import JointCovariance
from fdvf_fast.engine.study import Study
from fdvf_fast.engine.tasks import Task, unless_refused
from fdvf_fast.findings import Kind
from fdvf_fast.methods.auto.method import Auto
from fdvf_fast.methods.fit import Fit, Method, PendingFit

MOST_ROWS = 2_000_000
REAL_GAP = 2.3
"""In paired standard errors."""
HARMFUL_GAP = 1.5
"""In the fit's own: a smaller gap leaves the other estimate inside its interval."""


def audited(method: Method, study: Study, compared: bool) -> Task[PendingFit]:
    if not (method.needs_audit and study.steps > 1 and study.rows <= MOST_ROWS):
        return (yield from method.plan(study, compared))
    draft = yield from method.plan(study, compared)
    check = yield from unless_refused(study.shared("audit", lambda: Auto().plan(study, False)))
    if check is None or check.scope is not None:
        return draft

    def finish(joint: JointCovariance) -> list[Fit]:
        pairs = zip(draft.finish(joint), check.finish(joint), strict=True)
        return [_judged(joint, *pair) for pair in pairs]

    return replace(draft, influences=[*draft.influences, *check.influences], finish=finish)


def _judged(joint: JointCovariance, fit: Fit, check: Fit) -> Fit:
    gap = fit - check
    if any(finding.unreliable for finding in gap.findings):
        return fit
    least = np.max(
        [REAL_GAP * gap.stderr(joint), HARMFUL_GAP * fit.stderr(joint), 1e-9 * abs(fit.value)]
    )
    if not abs(gap.value) > least:
        return fit
    finding = Kind.CONTRADICTED(way="high" if gap.value > 0 else "low", size=abs(gap.value))
    return replace(fit, findings=[*fit.findings, finding])
