"""The probe: a test for effects that come late, or build up over an episode.

Any fitted value function can miss them. If it misses none, its residuals under the logging policy
owe nothing to earlier actions. So their sum against each earlier μ − 1 is, to first order, what it
misses of the target's gain.
"""

import numpy as np

from fdvf_fast.checks.residuals import normal_score
from fdvf_fast.engine.steps import Test
from fdvf_fast.findings import Finding, Kind

# In standard errors: from where the probe widens the interval, and from where it is a fault.
ALLOWED_FROM = 2.0
FAULT_FROM = 3.5


def judged(
    probe: Test, value: float, bias: float, units: int, bound: float = np.inf
) -> tuple[float, float, list[Finding]]:
    """The z-score of the fit's bias, the allowance that it needs, and any finding. `bound` is the
    most that another estimate shows that bias to be."""
    score = -normal_score(probe, value, 0.0, units)
    if not abs(score) > ALLOWED_FROM:
        return score, bias, []
    fault = bound == np.inf and abs(normal_score(probe, value, 0.0, units, bias)) > FAULT_FROM
    findings = [
        Kind.DELAYED_EFFECTS(way="low" if probe.gap > 0 else "high", size=abs(probe.gap))
    ] * fault
    return score, max(bias, min(abs(probe.gap), bound)), findings
