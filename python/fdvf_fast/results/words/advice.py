"""A few sentences sum up a comparison: which policy, by how much, and what to do next."""

from collections.abc import Iterator
from itertools import takewhile

from fdvf_fast.errors import Notice
from fdvf_fast.findings import Kind
from fdvf_fast.results import unlogged
from fdvf_fast.results.decision import Decision
from fdvf_fast.results.words.overview import Name, Overview, Sentence, baseline_name, listed
from fdvf_fast.wording import percent

MOST_HEADLINE_NAMES = 3
_RELATIONS = {
    "worse": " is worse than ",
    "within margin": " is within the margin of ",
    "short of margin": " is not shown to gain the margin that was asked over ",
    "no clear difference": " is not clearly different from ",
}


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
        return [_name(aims[0]), _RELATIONS[aims[0].verdict], *against, end]
    if not better:
        asked = " by the margin that was asked" * ((aims[0].margin or 0) < 0)
        return ["No policy is shown to be better than ", *against, asked + end]
    named = safe or better
    verb, whose = (" is", "its") if len(named) == 1 else (" are", "their")
    if not safe:
        end = f", but {whose} guard-rails are not shown to hold{end}"
    elif _rails(overview, safe[0]):
        end = f", within {whose} guard-rails{end}"
    which = listed(map(_name, named))
    if len(named) > MOST_HEADLINE_NAMES:
        which = [f"{len(named)} of {len(aims)} policies"]
    return [*which, f"{verb} better than ", *against, end]


def advice(overview: Overview) -> Iterator[Sentence]:
    """Says by how much, which guard-rails hold, what was taken on trust, and what to do next."""
    if not overview.ranked:
        return
    lead = leader(overview)
    if lead.obstacle:
        fault = next((notice for notice in lead.difference.warnings if notice.unreliable), None)
        yield ["For ", _name(lead), f": {fault.message if fault else lead.obstacle + '.'}"]
        yield [f"Next: do not act on these numbers. {fault.remedy if fault else ''}".strip()]
        return
    yield _size(overview, lead)
    yield from _side_effects(overview, lead)
    yield from ([notice.message] for notice in _hidden_state(lead))
    yield from filter(None, [unlogged.sentence(lead)])
    yield [f"Taken on trust: {_trusted(lead)}."]
    yield ["Next: ", *_next(overview, lead)]


def leader(overview: Overview) -> Decision:
    """Picks the decision that the advice is about."""
    better, safe = _winners(overview)
    return (safe or better or overview.ranked)[0]


def _winners(overview: Overview) -> tuple[list[Decision], list[Decision]]:
    """Lists those that are better on the first metric, and those of them whose guard-rails hold."""
    better = [decision for decision in overview.ranked if decision.verdict == "better"]
    return better, [d for d in better if all(rail.passes for rail in _rails(overview, d))]


def _size(overview: Overview, lead: Decision) -> Sentence:
    (size, ends), level = lead.figures, percent(lead.estimate.level)
    sentence = [_name(lead), f" changes {lead.estimate._unit} by {size} ({level} interval {ends})."]
    ahead = list(takewhile(lambda d: d is not lead, overview.ranked))
    rivals = [d for d in _winners(overview)[1][1:] if d.estimate.policy in overview.could_be_best]
    for some, words in (
        (rivals, " could be as good."),
        (
            [d for d in ahead if d.verdict != "better"],
            " may gain more, but the log does not show it.",
        ),
        (
            [d for d in ahead if d.verdict == "better"],
            " would gain more, but with a guard-rail that is not shown to hold.",
        ),
    ):
        sentence += [" ", *listed(map(_name, some)), words] * bool(some)
    return sentence


def _side_effects(overview: Overview, lead: Decision) -> Iterator[Sentence]:
    rails, policy, aim = _rails(overview, lead), lead.estimate.policy, lead.estimate.reward
    held, broken = [d for d in rails if d.passes], [d for d in rails if d.breaks_margin]
    unsettled = [d for d in rails if not (d.passes or d.breaks_margin)]
    on_policy = [d for d in overview.decisions if d.estimate.policy == policy and d is not lead]
    others = [d for d in on_policy if d.estimate.segment is None and d.margin is None]
    for words, some in (
        ("Its guard-rails hold on ", held),
        ("It breaks its guard-rails on ", broken),
        ("Its guard-rails are not shown to hold on ", unsettled),
        ("It is worse on ", [d for d in others if d.verdict == "worse"]),
        ("There is no verdict for it on ", [d for d in others if d.obstacle]),
    ):
        if some:
            yield [words, *listed(d.estimate.reward for d in some), "."]
    parts = [d for d in on_policy if d.estimate.segment is not None]
    for words, some in (
        ("is worse", [d for d in parts if d.estimate.reward == aim and d.verdict == "worse"]),
        ("breaks a guard-rail", [d for d in parts if d.breaks_margin]),
    ):
        if some:
            segments = listed(dict.fromkeys(str(d.estimate.segment) for d in some))
            yield [f"By {overview.terms.segment}, it {words} in ", *segments, "."]


def _trusted(lead: Decision) -> str:
    log, kinds = lead.estimate.log, filter(None, map(Kind.of, lead.difference.warnings))
    clauses = [
        *["the propensities are true"] * (not unlogged.reading(lead.estimate)),
        f"{'episodes' if log.clusters is None else 'clusters'} are independent",
        *dict.fromkeys(kind.value.assumes for kind in kinds if kind.value.assumes),
    ]
    return log.terms("; ".join(clauses))


def _hidden_state(lead: Decision) -> list[Notice]:
    """Finds any warning that the interval holds two answers."""
    return [n for n in lead.difference.warnings if Kind.of(n) is Kind.HIDDEN_STATE_SEEN][:1]


def _next(overview: Overview, lead: Decision) -> Sentence:
    name, baseline, rails = _name(lead), _baseline(lead), _rails(overview, lead)
    passes = all(rail.passes for rail in rails)
    if passes and lead.verdict == "better":
        return [name, " is the one to try live."]
    if passes and lead.verdict == "within margin":
        return [name, " can replace ", baseline, " within the margins, with no clear gain."]
    settled = lead.verdict == "worse" or not lead.difference.stderr
    if settled or any(rail.breaks_margin for rail in rails):
        return ["keep ", baseline, "."]
    if any(rail.obstacle for rail in rails):
        return ["keep ", baseline, " for now, and follow the warnings on the guard-rails."]
    more = overview.terms("More episodes would narrow the intervals.")
    more = next((notice.remedy for notice in _hidden_state(lead)), more)
    return ["keep ", baseline, f" for now. {more}"]


def _rails(overview: Overview, lead: Decision) -> list[Decision]:
    """Lists the decisions on the policy's metrics that have a margin, over the whole log."""
    policy = lead.estimate.policy
    return [d for d in overview.on() if d.margin is not None and d.estimate.policy == policy]


def _name(decision: Decision) -> str:
    return Name(decision.estimate.policy)


def _baseline(decision: Decision) -> str:
    return Name(baseline_name(decision.difference.baseline))
