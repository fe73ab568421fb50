"""Which chart shows each kind of result."""

import math
from collections.abc import Callable, Mapping, Sequence

import polars as pl
from matplotlib.axes import Axes

from fdvf_fast.arrays import Floats
from fdvf_fast.errors import InputError
from fdvf_fast.logs.dataset import LOGGING_POLICY
from fdvf_fast.results.decision import Decision, Difference
from fdvf_fast.results.intervals import confidence_interval
from fdvf_fast.results.pages.charts import BLUE, GREY, RED, Chart, Intervals, Lines, Row
from fdvf_fast.results.record import Record
from fdvf_fast.results.words.overview import Overview, baseline_name
from fdvf_fast.wording import percent

_WEIGHTS = {
    "weight_second_moment": "mean squared weight (1 on-policy)",
    "mean_weight": "mean weight (should be 1)",
}
_COVERAGE = {
    "episodes": "episodes that reach the step",
    "effective_sample_size": "effective episodes",
    "identified_rank": "directions of the hidden state identified",
}
_COEFFICIENTS = ("belief_l2", "belief_linf", "outcome_l2", "outcome_linf")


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
    estimates = [e for e in overview.estimates if (e.reward, e.segment) == (reward, segment)]
    charts: dict[str, Callable[[], Chart]] = {"values": lambda: values(estimates)}
    if overview.decisions:
        charts["differences"] = lambda: differences(overview.on(reward, segment))
    if overview.decisions and overview.segments:
        by_policy = zip(
            *(overview.on(reward, own) for own in (None, *overview.segments)), strict=True
        )
        charts["segments"] = lambda: differences([d for own in by_policy for d in own], True)
    if kind not in charts:
        raise InputError(f"This comparison can plot {list(charts)}, not {kind!r}.")
    return charts[kind]()


def estimate_charts(estimate: Record) -> dict[str, Chart]:
    """Those for which the method has readings."""
    charts: dict[str, Chart] = {"value": values([estimate])}
    steps = estimate.diagnostics.steps
    if estimate.diagnostics.ladder.height:
        charts["ladder"] = _ladder(estimate)
    if weights := _series(steps, _WEIGHTS):
        charts["weights"] = Lines("Weights by step", weights, logarithmic=True)
    charts["coverage"] = Lines("Coverage by step", _series(steps, _COVERAGE), logarithmic=True)
    return charts


def values(estimates: Sequence[Record]) -> Intervals:
    logged = [e.value for e in estimates if e.policy == LOGGING_POLICY.name]
    rows = [_value_row(estimate, f"{estimate.policy}, {estimate.method}") for estimate in estimates]
    return Intervals("Estimated values", _axis(estimates[0]), rows, next(iter(logged), math.nan))


def differences(decisions: Sequence[Decision], by_segment: bool = False) -> Intervals:
    def row(gap: Difference, decision: Decision) -> Row:
        own = gap.estimate
        where = "whole log" if own.segment is None else own.segment
        label = f"{own.policy}, {where if by_segment else own.method}"
        if gap.usable and not decision.dissent:
            return Row(
                label, gap.value, gap.interval, note=decision.verdict * (gap is decision.difference)
            )
        note = "methods disagree" if gap.usable else "unreliable"
        return Row(label, gap.value, gap.interval, RED, trusted=False, note=note)

    rows = [
        row(gap, d) for d in decisions for gap in (d.difference, *(() if by_segment else d.others))
    ]
    first = decisions[0].difference
    title, margin = f"Change from {baseline_name(first.baseline)}", decisions[0].margin
    limit = math.nan if margin is None else -decisions[0].sign * margin
    return Intervals(title, _axis(first.estimate), rows, reference=0.0, limit=limit)


def model_coverage(steps: pl.DataFrame) -> Lines:
    """From `Coverage.to_polars()`."""
    series = _series(steps, dict(zip(_COEFFICIENTS, _COEFFICIENTS, strict=True)))
    return Lines("Coverage coefficients by step", series, logarithmic=True, size=(4.4, 3.4))


def _ladder(estimate: Record) -> Intervals:
    rows = []
    for rung, value, stderr, weight, _ in estimate.diagnostics.ladder.fill_null(math.nan).rows():
        interval = confidence_interval(value, stderr, estimate.level, math.inf)
        if round(weight, 2) > 0:
            rows.append(Row(rung, value, interval, note=f"{weight:.0%} of the answer"))
        else:
            rows.append(Row(rung, value, interval, GREY, trusted=False, note="not used"))
    rows.append(_value_row(estimate, "answer"))
    return Intervals(f"What {estimate.method} tried", _axis(estimate), rows, estimate.value)


def _value_row(estimate: Record, label: str) -> Row:
    if not estimate.reliable:
        return Row(label, estimate.value, estimate.interval, RED, trusted=False, note="unreliable")
    colour = GREY if estimate.policy == LOGGING_POLICY.name else BLUE
    return Row(label, estimate.value, estimate.interval, colour)


def _axis(estimate: Record) -> str:
    return f"{estimate._unit}, with {percent(estimate.level)} intervals"


def _series(steps: pl.DataFrame, labels: Mapping[str, str]) -> dict[str, Floats]:
    present = (name for name in labels if name in steps)
    return {labels[name]: steps[name].cast(pl.Float64).to_numpy() for name in present}
