"""What results say when they are printed."""

import math
from collections.abc import Mapping, Sequence
from typing import Any

from fdvf_fast.logs.dataset import LOGGING_POLICY
from fdvf_fast.results.decision import Decision
from fdvf_fast.results.record import Record
from fdvf_fast.results.words.advice import advice, headline
from fdvf_fast.results.words.overview import Overview, baseline_name, listed
from fdvf_fast.results.words.summary import UNRELIABLE, Heading, Summary, warning
from fdvf_fast.results.words.table import Column, Table
from fdvf_fast.sources.faults import shown
from fdvf_fast.wording import counted, number, percent, span

MOST_ROWS = 30
MOST_ACTIONS = 4


def of_estimate(estimate: Record) -> Summary:
    figures = estimate.value, estimate.stderr, estimate.interval, estimate.level
    head = f"{estimate.policy}: {with_interval(*figures)}"
    trust = "No check found a fault."
    if estimate.policy != LOGGING_POLICY.name:
        trust += " Next: to see whether it beats the logging policy, use compare."
    if not estimate.reliable:
        head = f"{UNRELIABLE} {head}"
        trust = "Do not act on this number: the interval may miss, for the reasons below."
    leader = estimate.diagnostics.details.get("leading_rung")
    method = f"Method: {estimate.method}" + f", mostly from {leader}" * bool(leader) + "."
    log = "Log" if estimate.segment is None else f"Segment {estimate.segment}"
    facts = [
        Heading(head),
        trust,
        f"Value: {question([estimate])}.",
        method,
        f"{log}: {estimate.log}.",
        *estimate.log._observation,
    ]
    return Summary([facts, [warning(notice) for notice in estimate.warnings]])


def with_interval(
    value: float,
    stderr: float,
    interval: tuple[float, float],
    level: float,
    *,
    signed: bool = False,
) -> str:
    spread = "no interval"
    if not math.isnan(stderr):
        spread = f"{percent(level)} interval {span(interval, stderr, signed=signed)}"
        spread += f", standard error {number(stderr, stderr)}"
    return f"{number(value, stderr, signed=signed)} ({spread})"


def opening(overview: Overview) -> list[str]:
    return ["".join(line) for line in (headline(overview), *advice(overview))]


def of_comparison(overview: Overview, *, whole: bool = False) -> Summary:
    """Long tables are cut to the leading policies, unless the `whole` is wanted."""
    places = {d.estimate.policy: place for place, d in enumerate(overview.ranked)}

    def kept(rows: Sequence[Record]) -> list[int]:
        def priority(row: int) -> tuple[bool, int]:
            own = rows[row]
            minor = own.segment is not None and own.reward != overview.rewards[0]
            return minor, places.get(own.policy, -1)

        return sorted(sorted(range(len(rows)), key=priority)[: None if whole else MOST_ROWS])

    def section(title: str, table: Table, rows: Sequence[Record], rest: str) -> list[str | Table]:
        table = table.take(kept(rows))
        left_out = len(rows) - table.height
        more = [f"... and {counted(left_out, 'more row')}, in {rest}."]
        return [Heading(title), table, *more * bool(left_out)]

    def verdicts(title: str, decisions: Sequence[Decision]) -> list[str | Table]:
        rows = [decision.estimate for decision in decisions]
        return section(title, decision_table(decisions), rows, ".verdicts()")

    tables = []
    if overall := [d for d in overview.decisions if d.estimate.segment is None]:
        first = overall[0].difference
        title = f"Against {baseline_name(first.baseline)}, by {first.estimate.method}"
        if overview.joint and len(places) > 1:
            title += ", with intervals that hold for all policies at once"
        tables.append(verdicts(title, overall))
    if by_segment := overview.decisions[len(overall) :]:
        tables.append(verdicts("By segment", by_segment))
    estimates = [estimate for estimate in overview.estimates if estimate.segment is None]
    tables.append(section("Values", value_table(estimates), estimates, ".to_polars()"))
    log = estimates[0].log
    facts = [f"Value: {question(estimates)}.", f"Log: {log}.", *log._observation]
    warnings = [
        f"{warning(notice, scope)} {likewise}".rstrip()
        for notice, scope, likewise in overview.concerns()
    ]
    return Summary([opening(overview), *tables, facts, warnings])


def choice(chances: Mapping[Any, float]) -> str:
    """The actions that are taken, the likeliest first."""
    taken = sorted(
        ((chance, shown(action)) for action, chance in chances.items() if chance > 0),
        key=lambda pair: -pair[0],
    )
    if len(taken) == 1:
        return taken[0][1]
    rest = f", and {len(taken) - MOST_ACTIONS} more" * (len(taken) > MOST_ACTIONS)
    return ", ".join(f"{action} ({chance:.0%})" for chance, action in taken[:MOST_ACTIONS]) + rest


def question(estimates: Sequence[Record]) -> str:
    """What the values measure."""
    first = estimates[0]
    per = {estimate.reward: estimate.per for estimate in estimates}
    ratios = "".join(f"; {name!r} is per {own}" for name, own in per.items() if own)
    steps = "an episode"
    if first.horizon is not None:
        steps += f"'s first {counted(first.horizon, 'step')}"
    discount = f", discounted by {first.discount:.10g} a step" * (first.discount != 1)
    names = "".join(listed(map(repr, per)))
    return f"the expected sum{'s' * (len(per) > 1)} of {names} over {steps}{discount}{ratios}"


def value_table(estimates: Sequence[Record]) -> Table:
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
    estimates = [decision.estimate for decision in decisions]
    columns = [
        *_names(estimates),
        Column("difference", gaps, numeric=True),
        Column(_level(estimates[0]), spans, numeric=True),
        Column("verdict", verdicts),
    ]
    return Table(columns, [bool(decision.obstacle) for decision in decisions])


def _names(estimates: Sequence[Record]) -> list[Column]:
    segment, policy, reward = (
        Column(name, [getattr(estimate, name) for estimate in estimates])
        for name in ("segment", "policy", "reward")
    )
    return [
        *[segment] * (estimates[0].segment is not None),
        policy,
        *[reward] * (len(set(reward.cells)) > 1),
    ]


def _level(estimate: Record) -> str:
    return f"{percent(estimate.level)} interval"


def _faults(estimate: Record) -> str:
    return ", ".join(dict.fromkeys(n.code for n in estimate.warnings if n.unreliable))
