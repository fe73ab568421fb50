"""What results say about themselves, once for terminals and notebooks alike."""

from __future__ import annotations

import math
import textwrap
from collections.abc import Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING

from fdvf_fast.errors import Notice
from fdvf_fast.logs.dataset import LOGGING_POLICY
from fdvf_fast.results.markup import Html, tag
from fdvf_fast.results.table import Column, Table
from fdvf_fast.wording import counted, number, percent, printable, span

if TYPE_CHECKING:
    from fdvf_fast.results.decision import Decision
    from fdvf_fast.results.estimate import Diagnostics, Estimate

_WRAPPER = textwrap.TextWrapper(
    100, subsequent_indent="  ", break_long_words=False, break_on_hyphens=False
)
MOST_NAMES = 6
UNRELIABLE = "UNRELIABLE"
# No colour but a translucent one, so that it suits a notebook's light and dark themes.
_NOTEBOOK_STYLE = Html(
    ".fdvf-fast th,.fdvf-fast td{text-align:left!important}"
    ".fdvf-fast .number{text-align:right!important;white-space:nowrap}"
    ".fdvf-fast .doubtful td{background:#e69f0033}"
)


class Heading(str):
    """A line that stands out."""


@dataclass(frozen=True)
class Summary:
    sections: Sequence[Sequence[str | Table]]

    def text(self) -> str:
        return "\n\n".join("\n".join(map(_text, parts)) for parts in self.sections if parts)

    def html(self) -> Html:
        parts = (_html(part) for section in self.sections for part in section)
        return tag("div.fdvf-fast", tag("style", _NOTEBOOK_STYLE), parts)


def _text(part: str | Table) -> str:
    if isinstance(part, Table):
        return part.text()
    if isinstance(part, Heading):
        return printable(part)
    return _WRAPPER.fill(printable(part))


def _html(part: str | Table) -> Html:
    if isinstance(part, Table):
        return part.html()
    return tag("p", tag("strong", part) if isinstance(part, Heading) else part)


def of_estimate(estimate: Estimate) -> Summary:
    stderr = estimate.stderr
    spread = "no interval"
    if not math.isnan(stderr):
        spread = f"{percent(estimate.level)} interval {span(estimate.interval, stderr)}"
        spread += f", standard error {number(stderr, stderr)}"
    head = f"{estimate.policy}: {number(estimate.value, stderr)} ({spread})"
    method = f"Method: {estimate.method}. {estimate.diagnostics.details.get('choice', '')}"
    lines = [Heading(head if estimate.reliable else f"{UNRELIABLE} {head}")]
    trust = "Reliable: no check found a reason to doubt the interval."
    if not estimate.reliable:
        trust = "Do not act on this number: the interval may miss, for the reasons below."
    facts = [trust, f"Value: {question([estimate])}.", method.strip(), f"Log: {estimate.log}."]
    return Summary([lines + facts, [_warning(notice) for notice in estimate.warnings]])


def of_comparison(estimates: Sequence[Estimate], decisions: Sequence[Decision]) -> Summary:
    verdicts: list[str | Table] = []
    if decisions:
        first = decisions[0].difference
        title = f"Against {baseline_name(first.baseline)}, by {first.estimate.method}"
        verdicts = [Heading(title), decision_table(decisions)]
    return Summary(
        [
            verdicts,
            [Heading("Values"), value_table(estimates)],
            [f"Value: {question(estimates)}.", f"Log: {estimates[0].log}."],
            [_warning(notice, scope) for notice, scope in gathered_warnings(estimates)],
        ]
    )


def of_diagnostics(diagnostics: Diagnostics) -> Summary:
    findings = [
        f"{name}: {number(value) if isinstance(value, float) else value}"
        for name, value in diagnostics.details.items()
        if isinstance(value, str | int | float)
    ]
    others = [
        name for name, v in diagnostics.details.items() if not isinstance(v, str | int | float)
    ]
    findings += [f"Also in .details: {', '.join(others)}"] * bool(others)
    ladder: list[str | Table] = [Heading("Ladder (.ladder)"), ladder_table(diagnostics)]
    steps = diagnostics.steps.drop("step")
    ranges = [
        Column("reading", steps.columns),
        Column("first step", [number(float(c[0])) for c in steps], numeric=True),
        Column("least", [number(float(c.to_numpy().min())) for c in steps], numeric=True),
        Column("most", [number(float(c.to_numpy().max())) for c in steps], numeric=True),
    ]
    title = Heading(f"Readings over {counted(steps.height, 'step')} (.steps)")
    readings: list[str | Table] = [title, Table(ranges, [False] * steps.width)]
    return Summary([ladder * bool(diagnostics.ladder.height), readings, findings])


def question(estimates: Sequence[Estimate]) -> str:
    """What the values measure."""
    first = estimates[0]
    rewards = " or ".join(map(repr, dict.fromkeys(estimate.reward for estimate in estimates)))
    steps = "an episode"
    if first.horizon is not None:
        steps += f"'s first {counted(first.horizon, 'step')}"
    discount = f", discounted by {first.discount:.10g} a step" * (first.discount != 1)
    return f"the expected sum of {rewards} over {steps}{discount}"


def baseline_name(baseline: Estimate) -> str:
    return "the logging policy" if baseline.policy == LOGGING_POLICY.name else baseline.policy


def value_table(estimates: Sequence[Estimate]) -> Table:
    columns = [
        *_names(estimates),
        Column("method", [estimate.method for estimate in estimates]),
        Column("value", [number(e.value, e.stderr) for e in estimates], numeric=True),
        Column("stderr", [number(e.stderr, e.stderr) for e in estimates], numeric=True),
        Column(_level(estimates[0]), [span(e.interval, e.stderr) for e in estimates], numeric=True),
        Column("reliable", ["yes" if e.reliable else f"no: {_faults(e)}" for e in estimates]),
    ]
    return Table(columns, [not estimate.reliable for estimate in estimates])


def decision_table(decisions: Sequence[Decision]) -> Table:
    """A difference without a verdict is left out, lest its sign be read as one."""
    gaps, spans, verdicts = [], [], []
    for decision in decisions:
        gap, obstacle = decision.difference, decision.obstacle
        gaps.append("-" if obstacle else number(gap.value, gap.stderr, signed=True))
        spans.append("-" if obstacle else span(gap.interval, gap.stderr, signed=True))
        verdicts.append(decision.verdict + f": {obstacle}" * bool(obstacle))
    estimates = [decision.difference.estimate for decision in decisions]
    columns = [
        *_names(estimates),
        Column("difference", gaps, numeric=True),
        Column(_level(estimates[0]), spans, numeric=True),
        Column("verdict", verdicts),
    ]
    return Table(columns, [bool(decision.obstacle) for decision in decisions])


def ladder_table(diagnostics: Diagnostics) -> Table:
    ladder = diagnostics.ladder.fill_null(math.nan)
    values = [number(*pair) for pair in ladder.select("value", "stderr").rows()]
    columns = [
        Column("rung", ladder["rung"].to_list()),
        Column("value", values, numeric=True),
        Column("stderr", [number(stderr, stderr) for stderr in ladder["stderr"]], numeric=True),
        Column("share", [f"{weight:.0%}" for weight in ladder["weight"]], numeric=True),
        Column("why", ladder["verdict"].to_list()),
    ]
    return Table(columns, [False] * ladder.height)


def gathered_warnings(estimates: Sequence[Estimate]) -> list[tuple[Notice, str]]:
    """Each distinct warning with the estimates that it concerns, the gravest first."""
    concerned: dict[Notice, list[Estimate]] = {}
    for estimate in estimates:
        for notice in estimate.warnings:
            concerned.setdefault(notice, []).append(estimate)
    gravest_first = sorted(concerned, key=lambda notice: not notice.unreliable)
    return [(notice, _scope(concerned[notice], estimates)) for notice in gravest_first]


def _scope(some: Sequence[Estimate], estimates: Sequence[Estimate]) -> str:
    if len(some) >= len(estimates):
        return "all estimates"
    names = []
    for policy in dict.fromkeys(estimate.policy for estimate in some):
        own = [estimate for estimate in some if estimate.policy == policy]
        if len(own) >= sum(estimate.policy == policy for estimate in estimates):
            names.append(policy)
        else:
            several = _several_rewards(estimates)
            names += [f"{policy} by {e.method}" + f" on {e.reward}" * several for e in own]
    rest = len(names) - MOST_NAMES
    return ", ".join(names[:MOST_NAMES]) + f" and {rest} more" * (rest > 0)


def _warning(notice: Notice, scope: str = "") -> str:
    kind = UNRELIABLE if notice.unreliable else "Warning"
    return f"{kind}{f' ({scope})' * bool(scope)}: {notice}"


def _names(estimates: Sequence[Estimate]) -> list[Column]:
    reward = Column("reward", [estimate.reward for estimate in estimates])
    policy = Column("policy", [estimate.policy for estimate in estimates])
    return [policy, reward] if _several_rewards(estimates) else [policy]


def _several_rewards(estimates: Sequence[Estimate]) -> bool:
    return len({estimate.reward for estimate in estimates}) > 1


def _level(estimate: Estimate) -> str:
    return f"{percent(estimate.level)} interval"


def _faults(estimate: Estimate) -> str:
    return ", ".join(dict.fromkeys(n.code for n in estimate.warnings if n.unreliable))
