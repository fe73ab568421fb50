"""The one check of a log: its propensities, its drop-out, and each target's overlap with it."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from fdvf_fast.arrays import Integers
from fdvf_fast.behavior.decisions import Decisions
from fdvf_fast.checks import propensities
from fdvf_fast.checks.dropout import dropout_region
from fdvf_fast.checks.memorised import memorised
from fdvf_fast.checks.overlap import MOST_COMPARED_ACTIONS, Overlap, ratios_off_one, untried_regions
from fdvf_fast.checks.regions import Region, RegionSearch
from fdvf_fast.engine import tally
from fdvf_fast.engine.study import Study
from fdvf_fast.engine.tasks import Task, aside, both, ready
from fdvf_fast.findings import Finding, Kind
from fdvf_fast.logs.dataset import Dataset, Target

SAMPLE_ROWS = 1 << 16


@dataclass(frozen=True)
class LogChecks:
    """What a sample of the log shows, whichever targets are judged on it."""

    decisions: Decisions
    untried: Sequence[Region]
    of_log: Sequence[Finding]
    """These findings hold for every policy, the logging one too."""
    of_propensities: Sequence[Finding]
    """These hold for every policy but the logging one."""
    dropout: str | None
    """If being cut off depends on what was logged, this says how."""
    logger_remembers: bool
    """Whether the propensities vary with the step before."""

    def barred(self) -> tuple[Integers, Integers]:
        """Lists pairs of a row of the sample and an action that could not be taken there."""
        decisions = self.decisions
        certain = np.flatnonzero((decisions.propensity >= 1 - 1e-12) & (decisions.mass > 0))
        common = np.argsort(-np.bincount(decisions.action), kind="stable")[:MOST_COMPARED_ACTIONS]
        pairs = [(certain[decisions.action[certain] != action], action) for action in common]
        pairs += [(np.flatnonzero(region.rows), region.action) for region in self.untried]
        actions = [np.full(len(rows), action) for rows, action in pairs]
        return np.concatenate([rows for rows, _ in pairs]), np.concatenate(actions)


def review(study: Study) -> Task[LogChecks]:
    """Checks the log once for all its metrics and segments."""
    return study.root.shared(LogChecks, lambda: _review(study.root))


def target_findings(study: Study, target: Target) -> Task[list[Finding]]:
    """Gives all that the log's checks find for one target, in this study's segment."""
    if target.on_policy:
        return [*(yield from review(study)).of_log]
    judged = study.root.shared(("overlap", target), lambda: _judged(study.root, target))
    (findings, has_gaps), (aim,) = yield from both(judged, tally.aims(study, [target]))
    if not (has_gaps or any(finding.unreliable for finding in findings)):
        return [*findings, *ratios_off_one(study, aim)]
    return findings


def _review(study: Study) -> Task[LogChecks]:
    sample = yield from study.sample(SAMPLE_ROWS)
    return (yield from aside(lambda: _checked(study.dataset, Decisions(sample))))


def _checked(dataset: Dataset, decisions: Decisions) -> LogChecks:
    of_log, of_propensities, untried = list(dataset.findings), [dataset.estimated], []
    if dataset.dosed or (dataset.plan.infers and dataset.estimated):
        # No test can show this where the propensities are inferred from the observation itself.
        paid = {reward.name for reward in dataset.plan.rewards.values() if reward.is_stored}
        seen = sorted(paid.intersection(dataset.plan.declared_names))
        of_propensities += [Kind.REWARD_OBSERVED(name=name) for name in seen]
    memory = None
    if decisions.mass.any():
        inverse = 1 / decisions.propensity
        search = RegionSearch.of(decisions, decisions.action, inverse, decisions.mass)
        spans = search.spans()
        fault = propensities.mismatch(search, spans, estimated=dataset.estimated is not None)
        untried = [] if fault else untried_regions(search, spans)
        if not (fault or dataset.estimated) and len(decisions.predictors.observed) > 1:
            certain = decisions.propensity >= 1
            barred = np.any([certain, *(region.rows for region in untried)], axis=0)
            fault = propensities.leaked_reward(search, barred)
        # With many columns, the cells do not hold what the logging policy saw.
        if not (fault or dataset.fields or dataset.estimated):
            memory = propensities.remembered(decisions)
        of_propensities += [fault, memory]
    found = [finding for finding in of_propensities if finding]
    dropout = dropout_region(decisions)
    return LogChecks(decisions, untried, of_log, found, dropout, memory is not None)


def _judged(study: Study, target: Target) -> Task[tuple[list[Finding], bool]]:
    log, (aim,) = yield from both(review(study), tally.aims(study, [target]))
    findings = [*log.of_log, *log.of_propensities, *target.findings]
    # The ratio of a change was checked when it was inferred.
    if target.changes or any(finding.unreliable for finding in log.of_propensities):
        return findings, True
    overlap = yield from study.shared(
        Overlap, lambda: ready(Overlap(study, log.decisions, log.untried))
    )
    gaps, unreached = overlap.check(target, aim)
    if target.fitted and not gaps:
        gaps = memorised(log.decisions, target)
    return findings + gaps, unreached
