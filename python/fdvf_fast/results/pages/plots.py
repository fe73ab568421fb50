"""This module picks the chart for each kind of result."""

import math
from collections.abc import Sequence

import numpy as np
import polars as pl
from matplotlib.axes import Axes

from fdvf_fast.errors import InputError
from fdvf_fast.logs.dataset import LOGGING_POLICY
from fdvf_fast.results.decision import Decision, Difference
from fdvf_fast.results.intervals import confidence_interval
from fdvf_fast.results.pages.charts import LINE_COLOURS, Chart, Curve, Curves, Intervals, Row
from fdvf_fast.results.pages.policy_chart import PolicyChart as PolicyChart
from fdvf_fast.results.record import Record
from fdvf_fast.results.words.overview import Overview, baseline_name
from fdvf_fast.wording import GENERAL_TERMS, Terms, percent

_WEIGHTS = {
    "weight_second_moment": "mean squared weight (1 on-policy)",
    "mean_weight": "mean weight (should be 1)",
}
_COVERAGE = {
    "episodes": "episodes that reach the step",
    "effective_sample_size": "effective episodes",
    "identified_rank": "directions of the hidden state identified",
}


def shown(chart: Chart, ax: Axes | None) -> Axes:
    if ax is None:
        # Only here, since pyplot picks a backend, which writing a file must not do.
        from matplotlib import pyplot

        _, ax = pyplot.subplots(figsize=chart.size, dpi=130, layout="constrained")
    chart.draw(ax)
    return ax


def of_estimate(estimate: Record, kind: str | None) -> Chart:
    charts = estimate_charts(estimate)
    kind = kind or ("ladder" if "ladder" in charts else "value")
    if kind not in charts:
        raise InputError(f"This {estimate.method} estimate can plot {list(charts)}, not {kind!r}.")
    return charts[kind]


def of_comparison(overview: Overview, reward: str, segment: str | None, kind: str) -> Chart:
    charts: dict[str, Chart] = {"values": values(overview.values(reward, segment))}
    if overview.decisions:
        charts["differences"] = differences(overview.on(reward, segment))
    if overview.decisions and overview.segments:
        rows = zip(*(overview.on(reward, part) for part in (None, *overview.segments)), strict=True)
        charts["segments"] = differences([d for by_segment in rows for d in by_segment], True)
    if overview.curves:
        charts["steps"] = curves(overview, overview.curve(reward, segment))[0]
    if kind not in charts:
        needs = " That needs compare(..., by_step=True)." * (kind == "steps")
        raise InputError(f"This comparison can plot {list(charts)}, not {kind!r}.{needs}")
    return charts[kind]


def estimate_charts(estimate: Record) -> dict[str, Chart]:
    """Gives the charts for which the estimate's method has readings, by their kinds."""
    charts: dict[str, Chart] = {"value": values([estimate])}
    if estimate.diagnostics.ladder.height:
        charts["ladder"] = _ladder(estimate)
    for kind, labels in ("weights", _WEIGHTS), ("coverage", _COVERAGE):
        if lines := _lines(estimate.diagnostics.steps, labels, estimate.log.terms):
            step = estimate.log.terms.step
            charts[kind] = Curves(f"{kind.capitalize()} by {step}", step, lines, logarithmic=True)
    return charts


def values(estimates: Sequence[Record]) -> Intervals:
    logged = [e.value for e in estimates if e.policy == LOGGING_POLICY.name]
    rows = [_value_row(estimate, f"{estimate.policy}, {estimate.method}") for estimate in estimates]
    return Intervals("Estimated values", _axis(estimates[0]), rows, next(iter(logged), math.nan))


def curves(overview: Overview, gaps: Sequence[Difference]) -> tuple[Curves, Curves]:
    """Draws the leading policies' gains as the horizon grows, and their values."""

    def line(points: Sequence[Difference | Record], at: Sequence[Record]) -> Curve:
        figures = np.array([(point.value, *point.interval) for point in points], float).T
        horizons = np.array([estimate.horizon for estimate in at], float)
        return Curve(at[0].policy, horizons, figures, all(point.reliable for point in points))

    gains, totals, first = [], [], gaps[0]
    for decision in overview.ranked[: len(LINE_COLOURS) - 1]:
        curve = [gap for gap in gaps if gap.estimate.policy == decision.estimate.policy]
        estimates, baselines = [gap.estimate for gap in curve], [gap.baseline for gap in curve]
        gains.append(line(curve, estimates))
        totals.append(line(estimates, estimates))
    totals.append(line(baselines, baselines))
    axis, unit = overview.terms("steps counted"), first.estimate._unit
    return (
        Curves(f"Change from {baseline_name(first.baseline)}", axis, gains, unit, reference=0.0),
        Curves("Estimated values", axis, totals, unit),
    )


def differences(decisions: Sequence[Decision], by_segment: bool = False) -> Intervals:
    def row(gap: Difference, decision: Decision) -> Row:
        where = "whole log" if gap.estimate.segment is None else gap.estimate.segment
        label = f"{gap.estimate.policy}, {where if by_segment else gap.estimate.method}"
        doubt = "methods disagree" * bool(decision.dissent) if gap.usable else "unreliable"
        verdict = decision.verdict * (gap is decision.difference)
        return Row(label, gap.value, gap.interval, doubt or verdict, trusted=not doubt)

    rows = [row(gap, d) for d in decisions for gap in (d.difference, *d.others * (not by_segment))]
    first = decisions[0].difference
    title, margin = f"Change from {baseline_name(first.baseline)}", decisions[0].margin
    title += f", by {first.estimate.log.terms.segment}" * by_segment
    limit = math.nan if margin is None else -decisions[0].sign * margin
    return Intervals(title, _axis(first.estimate), rows, reference=0.0, limit=limit)


def model_coverage(steps: pl.DataFrame) -> Curves:
    """Draws the frame that `Coverage.to_polars()` gives."""
    labels = {name: name for name in ("belief_l2", "belief_linf", "outcome_l2", "outcome_linf")}
    return Curves("Coverage coefficients by step", "step", _lines(steps, labels), logarithmic=True)


def _ladder(estimate: Record) -> Intervals:
    rows = []
    for rung, value, stderr, weight, _ in estimate.diagnostics.ladder.fill_null(math.nan).rows():
        interval = confidence_interval(value, stderr, estimate.level, math.inf)
        used = round(weight, 2) > 0
        note = f"{weight:.0%} of the answer" if used else "not used"
        rows.append(Row(estimate.log.terms(rung), value, interval, note, used, muted=not used))
    rows.append(_value_row(estimate, "answer"))
    return Intervals(f"What {estimate.method} tried", _axis(estimate), rows, estimate.value)


def _value_row(estimate: Record, label: str) -> Row:
    trusted, muted = estimate.reliable, estimate.policy == LOGGING_POLICY.name
    note = "" if trusted else "unreliable"
    return Row(label, estimate.value, estimate.interval, note, trusted, muted)


def _axis(estimate: Record) -> str:
    return f"{estimate._unit}, with {percent(estimate.level)} intervals"


def _lines(
    steps: pl.DataFrame, labels: dict[str, str], terms: Terms = GENERAL_TERMS
) -> list[Curve]:
    found = {labels[n]: steps[n].cast(pl.Float64).to_numpy() for n in labels if n in steps}
    return [Curve(terms(name), range(len(y)), np.tile(y, (3, 1))) for name, y in found.items()]
