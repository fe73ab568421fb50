"""The HTML report: the decision, how far to trust it, and then the evidence."""

from collections.abc import Iterator, Sequence
from importlib.resources import files

from fdvf_fast.results import plots, summary
from fdvf_fast.results.decision import Decision
from fdvf_fast.results.estimate import Estimate
from fdvf_fast.results.images import inline_figure
from fdvf_fast.results.markup import Content, Html, joined, tag
from fdvf_fast.wording import counted, number, percent, span

MOST_CHARTED = 12
"""Estimates past this many get their tables only, to keep the page light."""
MOST_HEADLINE_NAMES = 3

_HEAD = Html(
    '<meta charset="utf-8"><meta name="viewport" content="width=device-width, initial-scale=1">'
    '<meta http-equiv="Content-Security-Policy" '
    "content=\"default-src 'none'; style-src 'unsafe-inline'\">"
)
_CAPTIONS = {
    "ladder": "The estimators that were tried, and the answer made from them.",
    "weights": "The larger the weights, the more the estimate rests on a few episodes.",
    "coverage": "How much the log has to say at each step.",
}
_ASSUMPTIONS = (
    "The propensities are the probabilities with which the logged actions were really chosen.",
    "Episodes are independent of one another, and the future will resemble the logged period.",
    "Each interval is for one comparison: among many, some will miss by chance.",
    "More reward counts as better. For a cost, read the verdicts the other way round.",
)


def page(estimates: Sequence[Estimate], decisions: Sequence[Decision], title: str) -> str:
    rewards = list(dict.fromkeys(estimate.reward for estimate in estimates))
    style = Html(files(__package__).joinpath("report.css").read_text("utf-8"))
    body = tag(
        "main",
        tag("p.title", title),
        [_verdicts(_on(decisions, reward), several=len(rewards) > 1) for reward in rewards],
        _trust(estimates, decisions),
        tag("h2", "The estimates"),
        [_charts(estimates, decisions, reward) for reward in rewards],
        summary.value_table(estimates).html(),
        _diagnostics(decisions, several=len(rewards) > 1),
        tag("footer", "Estimated from logs by fdvf_fast. No policy here was run."),
    )
    head = tag("head", _HEAD, tag("title", title), tag("style", style))
    return f"<!doctype html>\n{tag('html', head, tag('body', body), lang='en')}\n"


def _on(decisions: Sequence[Decision], reward: str) -> list[Decision]:
    return [decision for decision in decisions if decision.difference.estimate.reward == reward]


def _name(label: str) -> Html:
    return tag("bdi.name", label)


def _verdicts(decisions: Sequence[Decision], several: bool) -> Html:
    if not decisions:
        return tag("h1", "There is no other policy to set against the baseline.")
    first = decisions[0].difference.estimate
    return tag(
        "section.decision",
        tag("h1", [_name(first.reward), ": "] * several, _headline(decisions)),
        tag("p.context", f"A policy's value is {summary.question([first])}. Log: {first.log}."),
        tag("div.cards", map(_card, decisions)),
    )


def _headline(decisions: Sequence[Decision]) -> Content:
    baseline = _name(summary.baseline_name(decisions[0].difference.baseline))
    verdicts = [decision.verdict for decision in decisions]
    better = [d.difference.estimate.policy for d in decisions if d.verdict == "better"]
    only = _name(decisions[0].difference.estimate.policy) if len(decisions) == 1 else None
    unjudged = verdicts.count("no verdict")
    if unjudged == len(decisions):
        return [
            "This log gives no verdict on whether ",
            only or "any policy",
            " beats ",
            baseline,
            ".",
        ]
    rest = f" There is no verdict on {unjudged} of the {len(decisions)}." * bool(unjudged)
    if len(better) > MOST_HEADLINE_NAMES:
        return [f"{len(better)} of {len(decisions)} policies are better than ", baseline, ".", rest]
    if better:
        names = [
            [", " if 0 < i < len(better) - 1 else " and " * (i > 0), _name(name)]
            for i, name in enumerate(better)
        ]
        return [names, " is" if len(better) == 1 else " are", " better than ", baseline, ".", rest]
    if only:
        relation = "worse than " if verdicts == ["worse"] else "not clearly different from "
        return [only, " is ", relation, baseline, "."]
    return ["No policy is shown to be better than ", baseline, ".", rest]


def _card(decision: Decision) -> Html:
    gap, verdict = decision.difference, decision.verdict
    estimate, baseline = gap.estimate, gap.baseline
    notices = dict.fromkeys([*estimate.warnings, *baseline.warnings])
    head = tag("header", tag("h3", _name(estimate.policy)), tag("span.badge", verdict.capitalize()))
    kind = "article.card." + verdict.replace(" ", "-")
    if decision.obstacle:
        # No figure stands here: its sign would be read as the verdict.
        reasons = (tag("li", notice.message) for notice in notices if notice.unreliable)
        return tag(
            kind,
            head,
            tag("p", f"Do not act on this one: {decision.obstacle}."),
            tag("ul", reasons),
        )
    interval = span(gap.interval, gap.stderr, signed=True)
    worth = [number(each.value, each.stderr) for each in (estimate, baseline)]
    cautions = [tag("li", notice.message) for notice in notices]
    trust = "Reliable, with cautions:" if cautions else "Reliable: no check raised a doubt."
    return tag(
        kind,
        head,
        tag("p", tag("strong.gain", number(gap.value, gap.stderr, signed=True)), " per episode"),
        tag("p", f"{percent(estimate.level)} interval {interval}"),
        tag("p.quiet", f"Value {worth[0]} against {worth[1]}, by {estimate.method}."),
        tag("p.quiet", trust),
        [tag("ul.quiet", cautions)] * bool(cautions),
    )


def _trust(estimates: Sequence[Estimate], decisions: Sequence[Decision]) -> Html:
    doubted = sum(not estimate.reliable for estimate in estimates)
    doubts = []
    if doubted:
        doubts.append(
            f"Unreliable: {doubted} of the {counted(len(estimates), 'estimate')}. "
            "No verdict rests on an unreliable one. "
        )
    if any(decision.dissent for decision in decisions):
        doubts.append("Some methods contradict each other, so at least one of them is wrong.")
    warnings = (
        tag(
            "li" + ".grave" * bool(notice.unreliable),
            tag("strong", "Unreliable: " if notice.unreliable else "Caution: "),
            tag("bdi", scope),
            tag("p", notice.message),
            tag("p.quiet", notice.remedy, " ", tag("code", notice.code)),
        )
        for notice, scope in summary.gathered_warnings(estimates)
    )
    return tag(
        "section",
        tag("h2", "How far to trust it"),
        tag("p", doubts or "No check found a reason to doubt any interval."),
        tag("ul.warnings", warnings),
        tag("p", "Checks can miss a fault, and these points are taken on trust:"),
        tag("ul.quiet", (tag("li", assumption) for assumption in _ASSUMPTIONS)),
    )


def _charts(estimates: Sequence[Estimate], decisions: Sequence[Decision], reward: str) -> Html:
    figures = []
    if decided := _on(decisions, reward):
        caption = "Both sides come from the same episodes, so the noise that they share cancels."
        figures.append(inline_figure(plots.differences(decided), caption))
    values = plots.values([estimate for estimate in estimates if estimate.reward == reward])
    figures.append(inline_figure(values, "The vertical line is the logging policy's value."))
    return tag("div.figures", figures)


def _diagnostics(decisions: Sequence[Decision], several: bool) -> Iterator[Html]:
    if decisions:
        yield tag("h2", "How each estimate was reached")
    for position, decision in enumerate(decisions):
        estimate = decision.difference.estimate
        diagnostics, charts = estimate.diagnostics, plots.estimate_charts(estimate)
        kinds = [kind for kind in _CAPTIONS if kind in charts and position < MOST_CHARTED]
        name = [_name(estimate.policy), [" on ", _name(estimate.reward)] * several]
        parts = [
            tag(
                "summary",
                name,
                f", by {estimate.method}",
                " (unreliable)" * (not estimate.reliable),
            ),
            tag("p", diagnostics.details.get("choice", "")),
            tag("div.figures", (inline_figure(charts[kind], _CAPTIONS[kind]) for kind in kinds)),
            summary.ladder_table(diagnostics).html() if "ladder" in charts else joined(""),
        ]
        yield tag("details", parts, **({} if position else {"open": ""}))
