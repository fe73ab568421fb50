"""The few sentences that sum up a comparison: which policy, by how much, and what to do next."""

from collections.abc import Iterator, Sequence
from itertools import takewhile

from fdvf_fast.results.decision import Decision
from fdvf_fast.results.words.overview import Name, Overview, Sentence, baseline_name, listed
from fdvf_fast.wording import number, percent, span

MOST_HEADLINE_NAMES = 3
_RELATIONS = {
    "worse": " is worse than ",
    "within margin": " is within the margin of ",
    "short of margin": " is not shown to gain as much as was asked over ",
}
_TRUSTED = {
    "model_taken_as_untrained": "the model was not trained on this log",
    "steps_pooled": "nothing changes over an episode",
    "censored": "episodes were not cut off for how they were going",
    "assumes_classes": "one of the candidates is right",
}
"""What a verdict assumes if it has the warning with this code."""


def headline(overview: Overview) -> Sentence:
    aims, aim = overview.ranked, overview.rewards[0]
    if not aims:
        return ["There is no other policy to set against the baseline."]
    against = [_baseline(aims[0]), *[" on ", Name(aim)] * (len(overview.rewards) > 1)]
    better, safe = _winners(overview)
    unjudged, only = sum(bool(d.obstacle) for d in aims), len(aims) == 1
    if unjudged == len(aims):
        subject = _name(aims[0]) if only else "any policy"
        return ["This log gives no verdict on whether ", subject, " beats ", *against, "."]
    end = "." + f" There is no verdict on {unjudged} of the {len(aims)}." * bool(unjudged)
    if not better and only:
        relation = _RELATIONS.get(aims[0].verdict, " is not clearly different from ")
        return [_name(aims[0]), relation, *against, end]
    if not better:
        return ["No policy is shown to be better than ", *against, end]
    if not safe:
        whose = "its" if len(better) == 1 else "their"
        end = f", but {whose} guard-rails are not shown to hold{end}"
    elif _rails(overview, safe[0]):
        against += [", within ", "its" if len(safe) == 1 else "their", " guard-rails"]
    named = safe or better
    which = listed(map(_name, named))
    if len(named) > MOST_HEADLINE_NAMES:
        which = [f"{len(named)} of {len(aims)} policies"]
    return [*which, " is" if len(named) == 1 else " are", " better than ", *against, end]


def advice(overview: Overview) -> list[Sentence]:
    """By how much, which guard-rails hold, what was taken on trust, and what to do next."""
    if not overview.ranked:
        return []
    lead, (better, safe) = leader(overview), _winners(overview)
    if lead.obstacle:
        return _without_verdict(lead)
    lines = [_size(lead, [d for d in safe[1:] if d.estimate.policy in overview.could_be_best])]
    lines += _side_effects(overview, lead)
    if safe and (passed_over := list(takewhile(lambda d: d is not lead, better))):
        rest = " would gain more, but with a guard-rail that is not shown to hold."
        lines.append([*listed(map(_name, passed_over)), rest])
    return [*lines, [f"Taken on trust: {_trusted(lead)}."], ["Next: ", *_next(overview, lead)]]


def leader(overview: Overview) -> Decision:
    """The one that the advice is about."""
    better, safe = _winners(overview)
    return (safe or better or overview.ranked)[0]


def _winners(overview: Overview) -> tuple[list[Decision], list[Decision]]:
    """Those that are better on the first metric, and those of them whose guard-rails hold."""
    better = [decision for decision in overview.ranked if decision.verdict == "better"]
    return better, [decision for decision in better if _passes(overview, decision)]


def _without_verdict(first: Decision) -> list[Sentence]:
    faults = [notice for notice in first.difference.warnings if notice.unreliable]
    reason = faults[0].message if faults else f"{first.obstacle[0].upper()}{first.obstacle[1:]}."
    remedy = f" {faults[0].remedy}" if faults else ""
    return [["For ", _name(first), f": {reason}"], [f"Next: do not act on these numbers.{remedy}"]]


def _size(lead: Decision, rivals: Sequence[Decision]) -> Sentence:
    gap = lead.difference
    size = number(gap.value, gap.stderr, signed=True)
    ends = span(gap.interval, gap.stderr, signed=True)
    level = percent(gap.estimate.level)
    change = f" changes {gap.estimate._unit} by {size} ({level} interval {ends})."
    others = [" ", *listed(map(_name, rivals)), " could be as good."] if rivals else []
    return [_name(lead), change, *others]


def _side_effects(overview: Overview, lead: Decision) -> Iterator[Sentence]:
    rails, aim = _rails(overview, lead), lead.estimate.reward
    held, broken = [d for d in rails if d.passes], [d for d in rails if d.breaks_margin]
    unsettled = [d for d in rails if not (d.passes or d.breaks_margin)]
    own = [d for d in overview.decisions if d.estimate.policy == lead.estimate.policy]
    others = [d for d in own if d.estimate.segment is None and d.margin is None and d is not lead]
    for words, some in (
        ("Its guard-rails hold on ", held),
        ("It breaks its guard-rails on ", broken),
        ("Its guard-rails are not shown to hold on ", unsettled),
        ("It is worse on ", [d for d in others if d.verdict == "worse"]),
        ("There is no verdict for it on ", [d for d in others if d.obstacle]),
    ):
        if some:
            yield [words, *listed(d.estimate.reward for d in some), "."]
    parts = [d for d in own if d.estimate.segment is not None]
    harmed = [d for d in parts if d.estimate.reward == aim and d.verdict == "worse"]
    for words, some in (
        ("By segment, it is worse in ", harmed),
        ("By segment, it breaks a guard-rail in ", [d for d in parts if d.breaks_margin]),
    ):
        if some:
            yield [words, *listed(dict.fromkeys(str(d.estimate.segment) for d in some)), "."]


def _trusted(lead: Decision) -> str:
    codes = {notice.code for notice in lead.difference.warnings}
    clauses = [
        "the logging policy saw only what its propensities were estimated from"
        if "estimated_propensities" in codes
        else "the propensities are true",
        f"{'episodes' if lead.estimate.log.clusters is None else 'clusters'} are independent",
        *(clause for code, clause in _TRUSTED.items() if code in codes),
    ]
    return "; ".join(clauses)


def _next(overview: Overview, lead: Decision) -> Sentence:
    name, baseline, passes = _name(lead), _baseline(lead), _passes(overview, lead)
    if passes and lead.verdict == "better":
        return [name, " is the one to try live."]
    if passes and lead.verdict == "within margin":
        return [name, " can replace ", baseline, " within the margins, with no clear gain."]
    settled = lead.verdict == "worse" or not lead.difference.stderr
    if settled or any(rail.breaks_margin for rail in _rails(overview, lead)):
        return ["keep ", baseline, "."]
    if any(rail.obstacle for rail in _rails(overview, lead)):
        return ["keep ", baseline, " for now, and follow the warnings on the guard-rails."]
    return ["keep ", baseline, " for now. More episodes would narrow the intervals."]


def _rails(overview: Overview, lead: Decision) -> list[Decision]:
    """Its policy's, over the whole log."""
    wanted = lead.estimate.policy, None
    guarded = (decision for decision in overview.decisions if decision.margin is not None)
    return [d for d in guarded if (d.estimate.policy, d.estimate.segment) == wanted]


def _passes(overview: Overview, lead: Decision) -> bool:
    return all(rail.passes for rail in _rails(overview, lead))


def _name(decision: Decision) -> str:
    return Name(decision.estimate.policy)


def _baseline(decision: Decision) -> str:
    return Name(baseline_name(decision.difference.baseline))
