"""The HTML report: the decision, how far to trust it, and then the evidence."""

import math
from collections.abc import Iterator, Sequence
from importlib.resources import files
from itertools import pairwise

from fdvf_fast.results.decision import Decision
from fdvf_fast.results.diagnostics import column_story, ladder_table
from fdvf_fast.results.pages import plots
from fdvf_fast.results.pages.charts import Chart
from fdvf_fast.results.pages.images import inline_figure
from fdvf_fast.results.words import advice, text
from fdvf_fast.results.words.markup import Content, Html, tag
from fdvf_fast.results.words.overview import Concern, Name, Overview, Sentence, baseline_name
from fdvf_fast.results.words.table import Table
from fdvf_fast.wording import counted, number, percent, span

MOST_OPEN_ROWS = 8
"""Further rows are folded away, so that the decision and its warnings stay near the top."""
MOST_CHARTED = 4
"""Policies past this many get no charts of their own, to keep the page light."""
MOST_OPEN_WARNINGS = 4
MOST_METRICS_ACROSS, MOST_SEGMENTS_ACROSS = 5, 10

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
_MARKS = {
    "better": "▲",
    "within margin": "✓",
    "short of margin": "△",
    "worse": "▼",
    "no clear difference": "",
    "no verdict": "?",
}


def page(title: str, sections: Content) -> str:
    style = Html(files(__package__).joinpath("report.css").read_text("utf-8"))
    footer = tag("footer", "Estimated from logs by fdvf_fast. No policy here was run.")
    head = tag("head", _HEAD, tag("title", title), tag("style", style))
    body = tag("body", tag("main", tag("p.title", title), sections, footer))
    return f"<!doctype html>\n{tag('html', head, body, lang='en')}\n"


def of_comparison(overview: Overview, rules: Content = "", headline: str = "") -> Content:
    """A `headline` takes the place of the comparison's own, and of its advice."""
    estimates = [estimate for estimate in overview.estimates if estimate.segment is None]
    return [
        tag("h1", headline or _sentence(advice.headline(overview))),
        ""
        if headline
        else tag("div.advice", (tag("p", _sentence(line)) for line in advice.advice(overview))),
        _verdicts(overview) if overview.decisions else "",
        tag("p.quiet", f"Value: {text.question(estimates)}. Log: {estimates[0].log}."),
        tag("p.quiet", estimates[0].log._observation),
        rules,
        _trust(overview),
        _segments(overview) if overview.decisions and overview.segments else "",
        tag("h2", "The estimates"),
        [_estimates(overview, reward) for reward in overview.rewards],
        tag("section.working", _diagnostics(overview.ranked)),
    ]


def rules(chart: Chart, table: Table, note: str, sql: str) -> Html:
    figure = tag("div.figures", inline_figure(chart, note))
    return tag(
        "section",
        tag("h2", "The policy"),
        figure,
        _folded("All rules", table.html(), shown=table.height <= MOST_OPEN_ROWS),
        _folded("As SQL", tag("pre", [[line, Html("\n")] for line in sql.split("\n")])),
    )


def _sentence(parts: Sentence) -> Content:
    return [tag("bdi.name", part) if isinstance(part, Name) else part for part in parts]


def _folded(title: Content, *content: Content, shown: bool = False) -> Html:
    return tag("details", tag("summary", title), content, **({"open": ""} if shown else {}))


def _grids(
    overview: Overview, columns: Sequence[tuple[Content, str, Sequence[Decision]]], compact: bool
) -> Content:
    """As few as fit the width of a page."""
    count = math.ceil(len(columns) / (MOST_SEGMENTS_ACROSS if compact else MOST_METRICS_ACROSS))
    edges = (len(columns) * part // count for part in range(count + 1))
    return [_grid(overview, columns[first:end], compact) for first, end in pairwise(edges)]


def _grid(
    overview: Overview, columns: Sequence[tuple[Content, str, Sequence[Decision]]], compact: bool
) -> Content:
    """A row per policy, best first. Each column has a heading, a plain name and its decisions."""
    by_policy = [{d.estimate.policy: d for d in decisions} for *_, decisions in columns]
    head = tag(
        "tr", (tag("th", title, scope="col") for title in ("policy", *(c[0] for c in columns)))
    )
    policies = [decision.estimate.policy for decision in overview.ranked]
    rows = [
        tag(
            "tr",
            tag("td", tag("bdi.name", policy)),
            (_cell(own[policy], c[1], compact) for own, c in zip(by_policy, columns, strict=True)),
        )
        for policy in policies
    ]

    def table(some: Sequence[Html]) -> Html:
        return tag("table.grid" + ".compact" * compact, tag("thead", head), tag("tbody", some))

    shown = max(MOST_OPEN_ROWS, policies.index(advice.leader(overview).estimate.policy) + 1)
    if len(rows) <= shown + 2:
        return table(rows)
    return table(rows[:shown]), _folded(f"{len(rows) - shown} more policies", table(rows[shown:]))


def _cell(decision: Decision, column: str, compact: bool) -> Html:
    gap, verdict = decision.difference, decision.verdict
    kind = "td." + verdict.replace(" ", "-")
    # No figure stands beside a `no verdict`: its sign would be read as one.
    size = "" if decision.obstacle else number(gap.value, gap.stderr, signed=True)
    detail = decision.obstacle or span(gap.interval, gap.stderr, signed=True)
    if compact:
        return tag(
            kind,
            f"{size} {_MARKS[verdict]}".strip(),
            data_title=column,
            title=f"{verdict}: {detail}",
        )
    lines = tag("strong", size), " ", tag("span.badge", verdict), " ", tag("span.detail", detail)
    return tag(kind, lines, data_title=column)


def _verdicts(overview: Overview) -> Content:
    def column(reward: str) -> tuple[Content, str, Sequence[Decision]]:
        first, *_ = decisions = overview.on(reward)
        notes = [f"per {first.estimate.per or 'episode'}", *["less is better"] * (first.sign < 0)]
        notes += [] if first.margin is None else [f"margin\N{NO-BREAK SPACE}{first.margin:g}"]
        return [tag("bdi", reward), " ", tag("span.detail", ", ".join(notes))], reward, decisions

    level = percent(overview.estimates[0].level)
    baseline = baseline_name(overview.ranked[0].difference.baseline)
    note = f"Each cell is the change from {baseline}, with its {level} interval."
    if overview.joint and len(overview.ranked) > 1:
        note += " A column's intervals hold for all policies at once."
    return [_grids(overview, list(map(column, overview.rewards)), False), tag("p.quiet", note)]


def _segments(overview: Overview) -> Html:
    def grid(reward: str) -> Html:
        columns = [
            (tag("bdi", name), name, overview.on(reward, name)) for name in overview.segments
        ]
        return _folded(
            tag("bdi.name", reward),
            _grids(overview, columns, True),
            shown=reward == overview.rewards[0],
        )

    sizes = {e.segment: e.log.episodes for e in overview.estimates if e.segment is not None}
    key = ", ".join(f"{mark} {verdict}" for verdict, mark in _MARKS.items() if mark)
    return tag(
        "section",
        tag("h2", "By segment"),
        tag(
            "p.quiet", f"{key}. Each segment is judged alone, so among many, some marks are chance."
        ),
        map(grid, overview.rewards),
        tag(
            "p.quiet",
            "Episodes: ",
            [
                ["; " * bool(i), tag("bdi", name), f" {size:,}"]
                for i, (name, size) in enumerate(sizes.items())
            ],
            ".",
        ),
    )


def _outcome(overview: Overview) -> str:
    """Of the checks."""
    overall = [d for d in overview.decisions if d.estimate.segment is None]
    groups = (overall, ""), (overview.decisions[len(overall) :], " within segments")
    lines = [
        f"{unjudged} of the {counted(len(some), 'comparison')}{where} got no verdict."
        for some, where in groups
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
        "The propensities are the probabilities with which the logged actions were really chosen.",
        f"{units} are independent of one another, and the future will resemble the logged period.",
        "No policy was chosen or trained on the episodes that it is judged on.",
    )
    shown, rest = items[:MOST_OPEN_WARNINGS], items[MOST_OPEN_WARNINGS:]
    return tag(
        "section",
        tag("h2", "What was taken on trust"),
        tag("ul", (tag("li", assumption) for assumption in assumptions)),
        tag("p", _outcome(overview)),
        tag("ul.warnings", shown),
        [_folded(counted(len(rest), "more warning"), tag("ul.warnings", rest))] * bool(rest),
    )


def _estimates(overview: Overview, reward: str) -> Html:
    estimates = [e for e in overview.estimates if (e.reward, e.segment) == (reward, None)]
    figures = [
        inline_figure(plots.values(estimates), "The vertical line is the logging policy's value.")
    ]
    if decided := overview.on(reward):
        caption = "Both sides come from the same episodes, so the noise that they share cancels."
        figures.insert(0, inline_figure(plots.differences(decided), caption))
    parts = tag("div.figures", figures), text.value_table(estimates).html()
    return _folded(
        tag("bdi.name", reward),
        parts,
        shown=reward == overview.rewards[0] and len(decided) <= MOST_OPEN_ROWS,
    )


def _diagnostics(decisions: Sequence[Decision]) -> Iterator[Html]:
    if decisions:
        yield tag("h2", "How each value was reached")
    for position, estimate in enumerate(decision.estimate for decision in decisions):
        diagnostics, charts = estimate.diagnostics, plots.estimate_charts(estimate)
        kinds = [kind for kind in _CAPTIONS if kind in charts and position < MOST_CHARTED]
        yield _folded(
            [
                tag("bdi.name", estimate.policy),
                f", by {estimate.method}",
                " (unreliable)" * (not estimate.reliable),
            ],
            tag("p", diagnostics.details.get("choice", "")),
            tag("div.figures", (inline_figure(charts[kind], _CAPTIONS[kind]) for kind in kinds)),
            ladder_table(diagnostics).html() if "ladder" in charts else "",
            [
                tag("p", part) if isinstance(part, str) else part.html()
                for part in column_story(diagnostics)
                if diagnostics.columns.height
            ],
        )
