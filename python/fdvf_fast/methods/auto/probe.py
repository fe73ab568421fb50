"""A test of the leading rung on a policy so near the logging one that weighting is precise.

Every rung can miss an effect that comes late, or builds up over an episode. Importance sampling
misses none, and a share s of the way to the target it shows about s of the rung's bias.
"""

from dataclasses import replace

import numpy as np

from fdvf_fast.errors import InputError, Notice
from fdvf_fast.logs.dataset import Nudged, Target
from fdvf_fast.methods.auto.ladder import Ladder, Rung
from fdvf_fast.methods.fit import Fit, spread_of
from fdvf_fast.methods.importance import Importance
from fdvf_fast.methods.lanes import LOGGING_POLICY, ratio_square
from fdvf_fast.methods.pooled_errors import normal_score
from fdvf_fast.study import Study

# The deviation of an episode's log-weight under the probe.
WEIGHT_SPREAD = 0.7
# In standard errors of the gap: from where it widens the interval, and from where it is a fault.
ALLOWED_FROM = 2.0
FAULT_FROM = 3.5


def probed(ladder: Ladder, leading: int, target: Target, fit: Fit) -> Fit:
    """`fit`, with an allowance for the bias that the probe shows."""
    study, leader = ladder.study, ladder.rungs[leading]
    share = _share(study, target)
    if leader.unbiased or leader.fault or share >= 1:
        return fit
    probe = Target(f"{study.new_key()}probe/{target.name}", column=Nudged(target, share))
    gap, noise = _gap(study, leader, probe, share)
    score = normal_score(gap, noise, 0.0, study.episodes)
    bias, notices = fit.bias, fit.notices
    if abs(score) > ALLOWED_FROM:
        # A rung can be wrong near the logging policy and right at the target. One that passes the
        # probe shows which.
        bound, single = np.inf, np.eye(len(ladder.rungs))
        for index, rung in list(enumerate(ladder.rungs))[leading + 1 :]:
            if not rung.fault and abs(_gap(study, rung, probe, share)[0]) < abs(gap) / 2:
                bound = np.hypot(*ladder.gap(single[leading], single[index]))
                break
        bias = max(bias, min(abs(gap), float(bound)))
        if bound == np.inf and abs(normal_score(gap, noise, fit.bias, study.episodes)) > FAULT_FROM:
            notices += (_notice(leader, gap),)
    details = {**fit.details, "probe_z": score, "bias_allowance": bias}
    return replace(fit, bias=bias, notices=notices, details=details)


def _gap(study: Study, rung: Rung, probe: Target, share: float) -> tuple[float, float]:
    """The rung's bias at the target, to first order, and the standard error of that."""
    if rung.refit is None:
        return 0.0, 0.0
    # A pooled fit can be off for the logging policy too, which is not the question here.
    policies = [probe, LOGGING_POLICY] if rung.fit.pooled else [probe]
    try:
        fits = rung.refit(policies)
    except InputError:
        return np.nan, np.nan
    fits += [Importance("pdis", normalised=True).fit_target(study, other) for other in policies]
    signs = np.array([1, -1, -1, 1] if rung.fit.pooled else [1, -1]) / share
    influences = [part.influence for part in fits if part.influence is not None]
    variance = signs @ spread_of(study.store, study.episodes, influences).covariance @ signs
    rounding = 1e-9 * abs(rung.fit.value) + 1e-300
    return float(signs @ [part.value for part in fits]), float(np.sqrt(abs(variance))) + rounding


def _share(study: Study, target: Target) -> float:
    mean_length = float(study.discount ** np.arange(study.steps) @ study.alive) / study.episodes
    # Long episodes carry the largest weights, so they count for more than their number.
    variance = min(2 * mean_length, study.steps) * (ratio_square(study, target) - 1)
    return WEIGHT_SPREAD / float(np.sqrt(max(variance, 1e-300)))


def _notice(leader: Rung, gap: float) -> Notice:
    return Notice(
        "delayed_effects",
        f"Actions have late or lasting effects that {leader.name} misses, so the value may be too "
        f"{'high' if gap > 0 else 'low'} by about {abs(gap):.3g}.",
        "Add what builds up, such as the dose so far, to the observation; or evaluate a target "
        "nearer the logging policy.",
        unreliable=True,
    )
