"""This module writes what results say when they are printed."""

import math
from collections.abc import Mapping, Sequence
from typing import Any

from fdvf_fast.logs.dataset import LOGGING_POLICY
from fdvf_fast.results.decision import Decision, Difference
from fdvf_fast.results.record import Record
from fdvf_fast.results.words.advice import advice, headline
from fdvf_fast.results.words.overview import Overview, baseline_name, listed
from fdvf_fast.results.words.summary import UNRELIABLE, Heading, Summary, warning
from fdvf_fast.results.words.table import PrintedColumn, Table
from fdvf_fast.sources.faults import shown
from fdvf_fast.wording import counted, number, percent, span

MOST_ROWS = 30
MOST_ACTIONS = 4


def of_estimate(estimate: Record) -> Summary:
    stderr, spread = estimate.stderr, "no interval"
    if not math.isnan(stderr):
        spread = f"{_level(estimate)} {span(estimate.interval, stderr)}"
        spread += f", standard error {number(stderr, stderr)}"
    head = f"{estimate.policy}: {number(estimate.value, stderr)} ({spread})"
    trust = "No check found a fault."
    if estimate.policy != LOGGING_POLICY.name:
        trust += " Next: to see whether it beats the logging policy, use compare."
    if not estimate.reliable:
        head = f"{UNRELIABLE} {head}"
        trust = "Do not act on this number: the interval may miss, for the reasons below."
    leader = estimate.diagnostics.ladder.top_k(1, by="weight")["rung"]
    method = f"Method: {', mostly from '.join([estimate.method, *leader])}."
    lines = [Heading(head), trust, method, *facts([estimate])]
    return Summary([lines, [warning(notice) for notice in estimate.warnings]])


def opening(overview: Overview) -> list[str]:
    return ["".join(line) for line in (headline(overview), *advice(overview))]


def of_comparison(overview: Overview, *, whole: bool = False) -> Summary:
    """Sums up a comparison. Long tables keep the leading policies, unless `whole` is set."""
    places = {d.estimate.policy: place for place, d in enumerate(overview.ranked)}

    def section(title: str, table: Table, rows: Sequence[Record], rest: str) -> list[str | Table]:
        def priority(row: int) -> tuple[bool, int]:
            minor = rows[row].segment is not None and rows[row].reward != overview.rewards[0]
            return minor, places.get(rows[row].policy, -1)

        kept = sorted(sorted(range(len(rows)), key=priority)[: None if whole else MOST_ROWS])
        more = [f"... and {counted(len(rows) - len(kept), 'more row')}, in {rest}."]
        return [Heading(title), table.take(kept), *more * (len(kept) < len(rows))]

    def verdicts(title: str, decisions: Sequence[Decision]) -> list[str | Table]:
        rows = [decision.estimate for decision in decisions]
        return section(title, decision_table(decisions), rows, ".verdicts()")

    tables, estimates = [], overview.values()
    if overall := overview.on():
        first = overall[0].difference
        title = f"Against {baseline_name(first.baseline)}, by {first.estimate.method}"
        if overview.joint and len(places) > 1:
            title += ", with intervals that hold for all policies at once"
        tables.append(verdicts(title, overall))
    if by_segment := overview.decisions[len(overall) :]:
        tables.append(verdicts(f"By {overview.terms.segment}", by_segment))
    if overview.curves:
        gaps = [g for aim in overview.rewards[: None if whole else 1] for g in overview.curve(aim)]
        title, rows = overview.terms("The gain so far, by step"), [gap.estimate for gap in gaps]
        title += f", on {overview.rewards[0]}" * (len(overview.rewards) > 1 and not whole)
        tables.append(section(title, curve_table(gaps), rows, ".by_step()"))
    tables.append(section("Values", value_table(estimates, overall), estimates, ".to_polars()"))
    concerns = overview.concerns()
    warnings = [f"{warning(notice, scope)} {more}".rstrip() for notice, scope, more in concerns]
    return Summary([opening(overview), *tables, facts(estimates), warnings])


def choice(chances: Mapping[Any, float]) -> str:
    """Lists the actions that a rule takes, the likeliest first."""
    possible = ((chance, shown(action)) for action, chance in chances.items() if chance > 0)
    taken = sorted(possible, key=lambda pair: -pair[0])
    if len(taken) == 1:
        return taken[0][1]
    rest = f", and {len(taken) - MOST_ACTIONS} more" * (len(taken) > MOST_ACTIONS)
    return ", ".join(f"{action} ({chance:.0%})" for chance, action in taken[:MOST_ACTIONS]) + rest


def facts(estimates: Sequence[Record]) -> list[str]:
    """Says what the values measure, and which log they come from."""
    first = estimates[0]
    per = {estimate.reward: estimate.per for estimate in estimates}
    sums = f"sum{'s' * (len(per) > 1)} of {''.join(listed(map(repr, per)))}"
    steps = "" if first.horizon is None else f", over its first {counted(first.horizon, 'step')}"
    steps += f", discounted by {first.discount:.10g} a step" * (first.discount != 1)
    ratios = "".join(f"; {name!r} is per {unit}" for name, unit in per.items() if unit)
    where = "" if first.segment is None else f", in {first.log.terms.segment} {first.segment}"
    return [
        f"Value: the expected {sums} for {first.log.terms('an episode' + steps)}{ratios}.",
        f"Log{where}: {first.log}.",
        *first.log._observation,
    ]


def value_table(estimates: Sequence[Record], decisions: Sequence[Decision]) -> Table:
    """A value beside a verdict is written as the baseline's plus the gain, each as it is shown."""
    values = {id(estimate): number(estimate.value, estimate.stderr) for estimate in estimates}
    for decision in (decision for decision in decisions if not decision.obstacle):
        gap, precision = decision.difference, decision.precision
        parts = gap.baseline.value, gap.value
        written = sum(float(number(part, precision).replace(",", "")) for part in parts)
        if math.isclose(sum(parts), gap.estimate.value, abs_tol=gap.rounding):
            values[id(gap.estimate)] = number(written, precision)
            values[id(gap.baseline)] = number(gap.baseline.value, precision)
    columns = [
        *_names(estimates),
        PrintedColumn("method", [estimate.method for estimate in estimates]),
        PrintedColumn("value", [values[id(estimate)] for estimate in estimates], numeric=True),
        PrintedColumn("stderr", [number(e.stderr, e.stderr) for e in estimates], numeric=True),
        PrintedColumn(
            _level(estimates[0]), [span(e.interval, e.stderr) for e in estimates], numeric=True
        ),
        PrintedColumn(
            "reliable", ["yes" if e.reliable else f"no: {_faults(e)}" for e in estimates]
        ),
    ]
    return Table(columns, [not estimate.reliable for estimate in estimates])


def decision_table(decisions: Sequence[Decision]) -> Table:
    sizes, ends = zip(*(decision.figures for decision in decisions), strict=True)
    columns = [
        *_names([decision.estimate for decision in decisions]),
        PrintedColumn("difference", [size or "-" for size in sizes], numeric=True),
        PrintedColumn(_level(decisions[0].estimate), [pair or "-" for pair in ends], numeric=True),
        PrintedColumn(
            "verdict", [d.verdict + f": {d.obstacle}" * bool(d.obstacle) for d in decisions]
        ),
    ]
    return Table(columns, [bool(decision.obstacle) for decision in decisions])


def curve_table(gaps: Sequence[Difference]) -> Table:
    """Gives each difference a row with its horizon. An unreliable one shows no figure."""
    first = gaps[0].estimate
    sizes = [number(g.value, g.stderr, signed=True) if g.usable else "-" for g in gaps]
    ends = [span(g.interval, g.stderr, signed=True) if g.usable else "unreliable" for g in gaps]
    columns = [
        *_names([gap.estimate for gap in gaps]),
        PrintedColumn(
            first.log.terms("steps"), [str(g.estimate.horizon or "all") for g in gaps], True
        ),
        PrintedColumn("difference", sizes, numeric=True),
        PrintedColumn(_level(first), ends, numeric=True),
    ]
    return Table(columns, [not gap.usable for gap in gaps])


def _names(estimates: Sequence[Record]) -> list[PrintedColumn]:
    segment = PrintedColumn(estimates[0].log.terms.segment, [str(e.segment) for e in estimates])
    reward = PrintedColumn("reward", [estimate.reward for estimate in estimates])
    return [
        *[segment] * (estimates[0].segment is not None),
        PrintedColumn("policy", [estimate.policy for estimate in estimates]),
        *[reward] * (len(set(reward.cells)) > 1),
    ]


def _level(estimate: Record) -> str:
    return f"{percent(estimate.level)} interval"


def _faults(estimate: Record) -> str:
    return ", ".join(dict.fromkeys(n.code for n in estimate.warnings if n.unreliable))
