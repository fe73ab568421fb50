"""The HTML report gives the decision, then how far to trust it, and then the evidence."""

import math
import os
from collections.abc import Iterator, Sequence
from importlib.resources import files
from itertools import pairwise
from pathlib import Path
from typing import NamedTuple

from fdvf_fast.results import unlogged
from fdvf_fast.results.decision import Decision
from fdvf_fast.results.files import replacing
from fdvf_fast.results.pages import plots, weighting
from fdvf_fast.results.pages.charts import Chart
from fdvf_fast.results.pages.images import inline_figure
from fdvf_fast.results.words import advice, text
from fdvf_fast.results.words.markup import Content, Html, tag
from fdvf_fast.results.words.overview import Concern, Name, Overview, Sentence, baseline_name
from fdvf_fast.results.words.summary import as_html
from fdvf_fast.results.words.table import Table
from fdvf_fast.wording import counted, percent

MOST_OPEN_ROWS = 8
"""Further rows are folded away, so that the decision and its warnings stay near the top."""
MOST_CHARTED = 4
"""Policies past this many get no charts of their own, to keep the page light."""
MOST_OPEN_WARNINGS = 4
MOST_ACROSS = 5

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


class _GridColumn(NamedTuple):
    name: str
    note: str
    decisions: Sequence[Decision]


def write(path: str | os.PathLike[str], title: str, sections: Content) -> Path:
    style = Html(files(__package__).joinpath("report.css").read_text("utf-8"))
    footer = tag("footer", "Estimated from logs by fdvf_fast. No policy here was run.")
    head = tag("head", _HEAD, tag("title", title), tag("style", style))
    body = tag("body", tag("main", tag("p.title", title), sections, footer))
    with replacing(path) as file:
        file.write(f"<!doctype html>\n{tag('html', head, body, lang='en')}\n".encode())
    return Path(path)


def of_comparison(overview: Overview, rules: Content = "", headline: str = "") -> Content:
    """A `headline` takes the place of the comparison's headline and advice."""
    lines = [tag("p", _sentence(line)) for line in advice.advice(overview) if not headline]
    return [
        tag("h1", headline or _sentence(advice.headline(overview))),
        tag("div.advice", lines) if lines else "",
        _verdicts(overview) if overview.decisions else "",
        tag("p.quiet", " ".join(text.facts(overview.values()))),
        rules,
        _trust(overview),
        weighting.section([decision.estimate for decision in overview.ranked]),
        _steps(overview) if overview.curves else "",
        _segments(overview) if overview.decisions and overview.segments else "",
        _by_reward(overview, "The estimates", (_estimates(overview, r) for r in overview.rewards)),
        tag("section.working", _diagnostics(overview)),
    ]


def rules(chart: Chart, table: Table, note: str, sql: str) -> Html:
    return tag(
        "section",
        tag("h2", "The policy"),
        tag("div.figures", inline_figure(chart, note)),
        _folded("All rules", table.html(), shown=table.height <= MOST_OPEN_ROWS),
        _folded("As SQL", tag("pre", [[line, Html("\n")] for line in sql.split("\n")])),
    )


def _sentence(parts: Sentence) -> Content:
    return [tag("bdi.name", part) if isinstance(part, Name) else part for part in parts]


def _folded(title: Content, *content: Content, shown: bool = False) -> Html:
    return tag("details", tag("summary", title), content, **({"open": ""} if shown else {}))


def _by_reward(overview: Overview, title: str, parts: Iterator[Content], note: str = "") -> Html:
    """Makes a section with a part for each reward. Only the first is open, if it is short."""
    is_short = len(overview.ranked) <= MOST_OPEN_ROWS
    folded = (
        _folded(tag("bdi.name", reward), part, shown=is_short and reward == overview.rewards[0])
        for reward, part in zip(overview.rewards, parts, strict=True)
    )
    return tag("section", tag("h2", title), tag("p.quiet", note), folded)


def _grids(
    corner: str, labels: Sequence[tuple[str, str]], columns: Sequence[_GridColumn], shown: int
) -> Iterator[Content]:
    """Sets decisions in as few tables as fit the page. Each row's label is a name and a note."""

    def label(name: str, note: str) -> Content:
        return tag("bdi.name", name), " ", tag("span.detail", note)

    count = math.ceil(len(columns) / MOST_ACROSS)
    for first, end in pairwise(len(columns) * part // count for part in range(count + 1)):
        some = columns[first:end]
        titles = corner, *(label(column.name, column.note) for column in some)
        head = tag("thead", tag("tr", (tag("th", title, scope="col") for title in titles)))
        rows = [
            tag("tr", tag("td", label(*pair)), (_cell(c.decisions[row], c.name) for c in some))
            for row, pair in enumerate(labels)
        ]
        cut = len(rows) if len(rows) <= shown + 2 else shown
        yield tag("table.grid", head, tag("tbody", rows[:cut]))
        if rest := rows[cut:]:
            yield _folded(f"{len(rest)} more", tag("table.grid", head, tag("tbody", rest)))


def _cell(decision: Decision, column: str) -> Html:
    (size, ends), verdict = decision.figures, decision.verdict
    detail = tag("span.detail", ends or decision.obstacle)
    lines = tag("strong", size), " ", tag("span.badge", verdict), " ", detail
    return tag("td." + verdict.replace(" ", "-"), lines, data_title=column)


def _verdicts(overview: Overview) -> Content:
    policies = [decision.estimate.policy for decision in overview.ranked]

    def column(reward: str) -> _GridColumn:
        decisions = sorted(overview.on(reward), key=lambda d: policies.index(d.estimate.policy))
        first = decisions[0]
        note = f"per {first.estimate.per or overview.terms.episode}"
        note += ", less is better" * (first.sign < 0)
        note += "" if first.margin is None else f", margin\N{NO-BREAK SPACE}{first.margin:g}"
        return _GridColumn(reward, note, decisions)

    note = _key(overview)
    if overview.joint and len(policies) > 1:
        note += " A column's intervals hold for all policies at once."
    shown = max(MOST_OPEN_ROWS, policies.index(advice.leader(overview).estimate.policy) + 1)
    labels, columns = [(policy, "") for policy in policies], list(map(column, overview.rewards))
    return _grids("policy", labels, columns, shown), tag("p.quiet", note)


def _key(overview: Overview) -> str:
    gap = overview.decisions[0].difference
    baseline, level = baseline_name(gap.baseline), percent(gap.estimate.level)
    return f"Each figure is the change from {baseline}, with its {level} interval."


def _segments(overview: Overview) -> Html:
    terms, policies = overview.terms, [decision.estimate.policy for decision in overview.ranked]
    sizes = {estimate.segment: estimate.log.episodes for estimate in overview.estimates}
    labels = [(name, terms(counted(sizes[name], "episode"))) for name in overview.segments]
    found = {(e.reward, e.policy, e.segment): d for d in overview.decisions for e in [d.estimate]}

    def grids(reward: str) -> Content:
        columns = [
            _GridColumn(policy, "", [found[reward, policy, name] for name in overview.segments])
            for policy in policies
        ]
        return _grids(terms.segment, labels, columns, 2 * MOST_OPEN_ROWS)

    note = f"{_key(overview)} Each row is judged alone, so among many, some verdicts are chance."
    return _by_reward(overview, f"By {terms.segment}", map(grids, overview.rewards), note)


def _steps(overview: Overview) -> Html:
    def part(reward: str) -> Content:
        gaps = overview.curve(reward)
        captions = "Each point sums the steps so far.", "Each point's interval holds on its own."
        figures = map(inline_figure, plots.curves(overview, gaps), map(overview.terms, captions))
        return tag("div.figures", figures), _folded("As a table", text.curve_table(gaps).html())

    return _by_reward(overview, overview.terms("By step"), map(part, overview.rewards))


def _outcome(overview: Overview) -> str:
    """Sums up what the checks did to the verdicts."""
    overall, within = overview.on(), f" by {overview.terms.segment}"
    lines = [
        f"{unjudged} of the {counted(len(some), 'comparison')}{where} got no verdict."
        for some, where in ((overall, ""), (overview.decisions[len(overall) :], within))
        if (unjudged := sum(bool(decision.obstacle) for decision in some))
    ]
    if any(decision.dissent for decision in overview.decisions):
        lines.append("Some methods contradict each other, so at least one of them is wrong.")
    passed = "Every verdict passed its checks, which can still miss a fault."
    return " ".join(lines) or passed * bool(overall)


def _concern(concern: Concern) -> Html:
    notice, scope, likewise = concern
    return tag(
        "li" + ".grave" * bool(notice.unreliable),
        tag("strong", "Unreliable: " if notice.unreliable else "Caution: "),
        tag("bdi", scope),
        tag("p", notice.message, " ", likewise),
        tag("p.quiet", notice.remedy, " ", tag("code", notice.code)),
    )


def _trust(overview: Overview) -> Html:
    items = list(map(_concern, overview.concerns()))
    units = "Episodes" if overview.estimates[0].log.clusters is None else "Clusters"
    assumptions = (
        "Whatever else the logging policy saw is too weak to matter, since its propensities were "
        "estimated."
        if any(map(unlogged.reading, overview.estimates))
        else "The propensities are the probabilities with which the actions were really chosen.",
        f"{units} are independent of one another, and the future will resemble the logged period.",
        "No policy was chosen or trained on the episodes that it is judged on.",
    )
    shown, rest = items[:MOST_OPEN_WARNINGS], items[MOST_OPEN_WARNINGS:]
    return tag(
        "section",
        tag("h2", "What was taken on trust"),
        tag("ul", (tag("li", overview.terms(assumption)) for assumption in assumptions)),
        tag("p", _outcome(overview)),
        tag("ul.warnings", shown),
        [_folded(counted(len(rest), "more warning"), tag("ul.warnings", rest))] * bool(rest),
    )


def _estimates(overview: Overview, reward: str) -> Content:
    estimates, decided = overview.values(reward), overview.on(reward)
    charts = [(plots.values(estimates), "The vertical line is the logging policy's value.")]
    if decided:
        caption = "Both sides come from the same episodes, so the noise that they share cancels."
        charts.insert(0, (plots.differences(decided), overview.terms(caption)))
    figures = tag("div.figures", (inline_figure(*chart) for chart in charts))
    return figures, text.value_table(estimates, decided).html()


def _diagnostics(overview: Overview) -> Iterator[Html]:
    if overview.ranked:
        yield tag("h2", "How each value was reached")
    for position, estimate in enumerate(decision.estimate for decision in overview.ranked):
        charts = plots.estimate_charts(estimate) if position < MOST_CHARTED else {}
        drawn = [
            (charts[k], overview.terms(words)) for k, words in _CAPTIONS.items() if k in charts
        ]
        how = f", by {estimate.method}" + " (unreliable)" * (not estimate.reliable)
        yield _folded(
            [tag("bdi.name", estimate.policy), how],
            tag("div.figures", (inline_figure(*chart) for chart in drawn)),
            map(as_html, estimate.diagnostics._story(overview.terms)),
        )
