"""Which chart shows each kind of result."""

import math
from collections.abc import Callable, Mapping, Sequence

import polars as pl
from matplotlib.axes import Axes

from fdvf_fast.arrays import Floats
from fdvf_fast.errors import InputError
from fdvf_fast.logs.dataset import LOGGING_POLICY
from fdvf_fast.results.charts import BLUE, GREY, RED, Chart, Intervals, Lines, Row
from fdvf_fast.results.decision import Decision, Difference
from fdvf_fast.results.estimate import Estimate, confidence_interval
from fdvf_fast.results.summary import baseline_name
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


def of_estimate(estimate: Estimate, kind: str | None) -> Chart:
    charts = estimate_charts(estimate)
    kind = kind or ("ladder" if "ladder" in charts else "value")
    if kind not in charts:
        raise InputError(f"This {estimate.method} estimate can plot {list(charts)}, not {kind!r}.")
    return charts[kind]


def of_comparison(estimates: Sequence[Estimate], decisions: Sequence[Decision], kind: str) -> Chart:
    charts: dict[str, Callable[[], Chart]] = {"values": lambda: values(estimates)}
    if decisions:
        charts["differences"] = lambda: differences(decisions)
    if kind not in charts:
        raise InputError(f"This comparison can plot {list(charts)}, not {kind!r}.")
    return charts[kind]()


def estimate_charts(estimate: Estimate) -> dict[str, Chart]:
    """Those for which the method has readings."""
    charts: dict[str, Chart] = {"value": values([estimate])}
    steps = estimate.diagnostics.steps
    if estimate.diagnostics.ladder.height:
        charts["ladder"] = _ladder(estimate)
    if weights := _series(steps, _WEIGHTS):
        charts["weights"] = Lines("Weights by step", weights, logarithmic=True)
    charts["coverage"] = Lines("Coverage by step", _series(steps, _COVERAGE), logarithmic=True)
    return charts


def values(estimates: Sequence[Estimate]) -> Intervals:
    logged = [e.value for e in estimates if e.policy == LOGGING_POLICY.name]
    rows = [_value_row(estimate, f"{estimate.policy}, {estimate.method}") for estimate in estimates]
    return Intervals("Estimated values", _axis(estimates[0]), rows, next(iter(logged), math.nan))


def differences(decisions: Sequence[Decision]) -> Intervals:
    def row(gap: Difference, decision: Decision) -> Row:
        label = f"{gap.estimate.policy}, {gap.estimate.method}"
        if gap.usable and not decision.dissent:
            return Row(label, gap.value, gap.interval)
        note = "methods disagree" if gap.usable else "unreliable"
        return Row(label, gap.value, gap.interval, RED, trusted=False, note=note)

    rows = [row(gap, d) for d in decisions for gap in (d.difference, *d.others)]
    first = decisions[0].difference
    title = f"Gain over {baseline_name(first.baseline)}"
    return Intervals(title, _axis(first.estimate), rows, reference=0.0)


def model_coverage(steps: pl.DataFrame) -> Lines:
    """From `Coverage.to_polars()`."""
    series = _series(steps, dict(zip(_COEFFICIENTS, _COEFFICIENTS, strict=True)))
    return Lines("Coverage coefficients by step", series, logarithmic=True, size=(4.4, 3.4))


def _ladder(estimate: Estimate) -> Intervals:
    rows = []
    for rung, value, stderr, weight, _ in estimate.diagnostics.ladder.fill_null(math.nan).rows():
        interval = confidence_interval(value, stderr, estimate.level, math.inf)
        if round(weight, 2) > 0:
            rows.append(Row(rung, value, interval, note=f"{weight:.0%} of the answer"))
        else:
            rows.append(Row(rung, value, interval, GREY, trusted=False, note="not used"))
    rows.append(_value_row(estimate, "answer"))
    return Intervals(f"What {estimate.method} tried", _axis(estimate), rows, estimate.value)


def _value_row(estimate: Estimate, label: str) -> Row:
    if not estimate.reliable:
        return Row(label, estimate.value, estimate.interval, RED, trusted=False, note="unreliable")
    colour = GREY if estimate.policy == LOGGING_POLICY.name else BLUE
    return Row(label, estimate.value, estimate.interval, colour)


def _axis(estimate: Estimate) -> str:
    return f"{estimate.reward} per episode, with {percent(estimate.level)} intervals"


def _series(steps: pl.DataFrame, labels: Mapping[str, str]) -> dict[str, Floats]:
    present = (name for name in labels if name in steps)
    return {labels[name]: steps[name].cast(pl.Float64).to_numpy() for name in present}
