"""The probe: a test for effects that come late, or build up over an episode.

Any fitted value function can miss them. If it misses none, its residuals under the logging policy
owe nothing to earlier actions. So their sum against each earlier μ − 1 is, to first order, what it
misses of the target's gain.
"""

from fdvf_fast.checks.residuals import TEST_LIMIT, normal_score
from fdvf_fast.engine.steps import Test
from fdvf_fast.findings import Finding, Kind


def missed_effects(probe: Test, value: float, units: int) -> list[Finding]:
    if not abs(normal_score(probe, value, 0.0, units)) > TEST_LIMIT:
        return []
    return [Kind.DELAYED_EFFECTS(way="low" if probe.gap > 0 else "high", size=abs(probe.gap))]
