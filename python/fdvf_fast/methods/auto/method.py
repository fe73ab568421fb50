"""`auto`: which rungs to fit, and whether their blend can be trusted."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from math import isclose

import numpy as np

from fdvf_fast.errors import InputError, Notice
from fdvf_fast.logs.dataset import Target
from fdvf_fast.methods.auto.ladder import TRUSTED_GAP, Ladder, Rung
from fdvf_fast.methods.auto.pooled import POOLED, must_pool, pooled_rungs, should_pool
from fdvf_fast.methods.auto.probe import probed
from fdvf_fast.methods.auto.rungs import DOUBTS, belief_rungs, lag_rungs, tabular_rungs
from fdvf_fast.methods.fit import Fit, Method
from fdvf_fast.methods.lanes import LOGGING_POLICY
from fdvf_fast.study import Study

# The top rung assumes nothing, so it is taken outright if at most this much noisier than `fqe`.
CHEAP_SAFETY = 1.3
ROUNDING = 1e-10
TESTS = ("state_test_z", "history_test_z", "residual_test_z")


@dataclass(frozen=True)
class Auto(Method):
    @property
    def label(self) -> str:
        return "auto"

    def logging_fit(self, study: Study) -> Fit | None:
        return _pooled(study, [LOGGING_POLICY])[0] if must_pool(study) else None

    def fit(self, study: Study) -> list[Fit]:
        if must_pool(study):
            return _pooled(study, study.targets)
        ends = [tabular_rungs(study, target) for target in study.targets]
        fits = {}
        for index, target in enumerate(study.targets):
            if rungs := _settled(study, target, *ends[index]):
                fits[index] = _conclude(study, target, rungs)
            elif should_pool(study):
                with suppress(InputError):
                    (fits[index],) = _pooled(study, [target])
        if rest := [index for index in range(len(ends)) if index not in fits]:
            targets = [study.targets[index] for index in rest]
            fits |= zip(rest, _by_step(study, targets, [ends[i] for i in rest]), strict=True)
        return [fits[index] for index in sorted(fits)]


def _settled(study: Study, target: Target, foot: Rung, top: Rung) -> list[Rung] | None:
    """The two ends with one of them set aside, if no rung between them could do better."""
    quiet, noisy = Ladder(study, [foot, top]).spread.stderr
    if study.steps == 1 or (not top.fault and noisy <= CHEAP_SAFETY * quiet):
        reason = f"{top.name} is nearly as precise, and assumes less"
        return [replace(foot, fault=reason), replace(top, fault="")]
    if target.sees_more and not top.fault:
        return [replace(foot, fault="the target sees more than the observation"), top]
    if not (foot.fault or foot.doubt) and isclose(foot.fit.value, top.fit.value, rel_tol=ROUNDING):
        return [foot, replace(top, fault="fqe leaves it no residual to correct")]
    return None


def _pooled(study: Study, targets: Sequence[Target]) -> list[Fit]:
    pairs = zip(targets, pooled_rungs(study, targets), strict=True)
    fits = [_conclude(study, target, rungs) for target, rungs in pairs]
    return [replace(fit, notices=(*fit.notices, POOLED)) for fit in fits]


def _by_step(study: Study, targets: list[Target], ends: list[tuple[Rung, Rung]]) -> list[Fit]:
    with belief_rungs(study, targets) as middles:
        # Lag windows need no model, so they stand in where the beliefs have no stable check.
        unchecked = [index for index, rungs in enumerate(middles) if not rungs or rungs[-1].fault]
        lags = lag_rungs(study, [targets[index] for index in unchecked]) if unchecked else []
        for index, rungs in zip(unchecked, lags, strict=True):
            middles[index] += rungs
        return [
            _conclude(study, target, [foot, *middle, top])
            for target, (foot, top), middle in zip(targets, ends, middles, strict=True)
        ]


def _conclude(study: Study, target: Target, rungs: list[Rung]) -> Fit:
    ladder = Ladder(study, rungs)
    blend = ladder.descend()
    fit, leading = ladder.fit(blend), int(blend.weights.argmax())
    leader = rungs[leading]
    # The ladder has weighed a doubt if the leader was checked by a rung that is free of it.
    checks = [] if np.isnan(ladder.gaps[leading]) else rungs[leading + 1 :]
    weighed = {
        code
        for code in DOUBTS
        if any(all(notice.code != code for notice in rung.fit.notices) for rung in checks)
    }
    if fit.pooled:
        # Pooled rungs share their empty cells, so none checks another for them.
        weighed.discard("sparse_cells")
    notices = [notice for notice in fit.notices if notice.code not in weighed]
    notices += [
        notice
        for notice in {n.code: n for rung in rungs for n in rung.fit.notices}.values()
        if notice.code == "ratios_off_one" and all(notice.code != own.code for own in notices)
    ]
    notices += _distrust(ladder, leading)
    tests = {
        name: rung.fit.details[name] for rung in rungs for name in TESTS if name in rung.fit.details
    }
    choice = f"{leader.name} carries {blend.weights[leading]:.0%} of the answer."
    verdict = fit.details["ladder"][leading]["verdict"]
    details = {**fit.details, **tests, "choice": f"{choice} {verdict}"}
    fit = replace(fit, notices=tuple(notices), details=details)
    # Importance sampling, which the probe needs, cannot see past the log's last step.
    return fit if must_pool(study) else probed(ladder, leading, target, fit)


def _distrust(ladder: Ladder, leading: int) -> list[Notice]:
    leader, checked = ladder.rungs[leading], not np.isnan(ladder.gaps[leading])
    remedy = "Log more episodes, shorten the horizon, or add telling columns to the observation."
    if leader.fault:
        message = f"No method is stable on this log. {leader.name} was used, though {leader.fault}."
        return [Notice("no_stable_method", message, remedy, unreliable=True)]
    if leader.unbiased:
        return []
    checked = checked and any(not rung.fault for rung in ladder.rungs[leading + 1 :])
    if leader.doubt and not checked:
        message = f"No stable method could check {leader.name}, and {leader.doubt}."
        return [Notice("unchecked", message, remedy, unreliable=True)]
    refuted = [
        rung
        for rung, gap in zip(ladder.rungs[1:leading], ladder.gaps[1:leading], strict=True)
        if rung.doubt and abs(gap) > TRUSTED_GAP
    ]
    if refuted and not checked:
        message = f"Methods that allow for a hidden state disagree, and {refuted[0].doubt}."
        return [Notice("methods_disagree", message, remedy, unreliable=True)]
    return []
