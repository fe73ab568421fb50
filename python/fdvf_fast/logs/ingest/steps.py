"""The step column orders an episode's rows, and shows which are repeated, missing or cut off."""

from collections.abc import Sequence
from typing import NamedTuple, NoReturn

import numpy as np
import polars as pl

from fdvf_fast import _native
from fdvf_fast.arrays import Indices, Integers
from fdvf_fast.errors import InputError
from fdvf_fast.findings import Finding, Kind
from fdvf_fast.logs.ingest.episodes import ScatteredError, episode_name
from fdvf_fast.logs.ingest.times import DateFormat, find_date_format, parse_times, period_of
from fdvf_fast.logs.schema.plan import Plan
from fdvf_fast.sources import columns
from fdvf_fast.sources.columns import EPISODE, Column, at_sorted_rows, is_text, physical
from fdvf_fast.sources.faults import shown
from fdvf_fast.sources.source import FILE, Frame
from fdvf_fast.sources.text import parse_numbers

STEP = "__fdvf_step"
_SIGNED = pl.Int8 | pl.Int16 | pl.Int32 | pl.Int64
SAMPLED_EPISODES = 1000
"""So many episodes of each block are looked at."""
LEAST_SHARE = 0.05
EXCESS = 2.0
"""Episodes end at every step, so the last one counts only if it has this many times its share."""


class FirstStep(NamedTuple):
    """The episode `example` starts at this step. If it is a block's lowest, `episodes` do so."""

    step: int
    episodes: int
    example: str


def date_format_of(frame: Frame, step: Column | None) -> DateFormat | None:
    """Finds how the log writes its steps, if they are dates in text."""
    step = step and (_ranked_column(step) or step)
    if step is None or not step.row_wise:
        return None
    schema = frame.collect_schema()
    if not step.accepts(schema):
        return None
    dtype = pl.LazyFrame(schema=schema).select(step.expression).collect_schema().dtypes()[0]
    return find_date_format(frame, step) if _is_spelled(dtype) else None


def _ranked_column(step: Column) -> Column | None:
    """Gives the column that the step ranks, if ranking is all that it does."""
    for name in step.reads or ():
        ranks = pl.col(name).rank("dense"), pl.col(name).rank("ordinal")
        if any(map(step.expression.meta.eq, ranks)):
            return Column.of(name)
    return None


def given_steps(frame: pl.DataFrame, step: Column, plan: Plan) -> pl.Series:
    """Evaluates the step. Ranked text is parsed first, or "12" would come before "4"."""
    if (ranked := _ranked_column(step)) and is_text(frame[ranked.name].dtype):
        frame = frame.with_columns(step_keys(frame, ranked, plan).alias(ranked.name))
    return step.evaluate(frame, plan.header)


def step_keys(frame: pl.DataFrame, step: Column, plan: Plan) -> pl.Series:
    """Gives the steps as numbers or times, and refuses a gap among them."""
    given = frame.get_column(STEP) if STEP in frame else given_steps(frame, step, plan)
    steps, remedy = given, ""
    if _is_spelled(given.dtype) and not given.has_nulls():
        steps = _parsed(given.cast(pl.String).str.strip_chars(), plan.date_format)
        remedy = (
            " Steps are numbers, or dates and times written alike; weekdays and other names have "
            "no order. If the rows are in order, pass step=None. For an unusual format, pass "
            f'step={step.code}.str.to_datetime("%d/%m/%Y %H:%M") with your own.'
        )
    if steps.dtype.is_decimal():
        steps = steps.cast(pl.Float64)
    if steps.dtype.is_float():
        steps = steps.cast(pl.Float64)
        steps = steps.set(~steps.is_finite().fill_null(False), None)
    if steps.has_nulls():
        row = int(steps.is_null().arg_true()[0])
        raise InputError(
            f"The step, {step.title}, is {shown(given[row])} in "
            f"{episode_name(frame[EPISODE][row], plan)}.{remedy}"
        )
    if steps.dtype.is_integer() and not isinstance(steps.dtype, _SIGNED):
        steps = steps.cast(pl.Int64, strict=False)
    if steps.has_nulls() or not columns.is_narrow(physical(steps).dtype):
        raise InputError(f"The step, {step.title}, of type {given.dtype!s:.80}, cannot order rows.")
    return steps


def _is_spelled(dtype: pl.DataType) -> bool:
    """Tells whether steps must be parsed. An Enum has an order, unless it spells numbers."""
    if isinstance(dtype, pl.Enum):
        return not parse_numbers(dtype.categories, {}).has_nulls()
    return is_text(dtype)


def _parsed(text: pl.Series, date_format: DateFormat | None) -> pl.Series:
    if date_format is not None:
        return parse_times(text, date_format)
    integers = text.cast(pl.Int64, strict=False)
    return parse_numbers(text, {}) if integers.has_nulls() else integers


def sortable(steps: pl.Series) -> Integers:
    """Gives integers that sort as the steps do."""
    if steps.dtype.is_float():
        bits = (steps.to_numpy() + 0.0).view(np.int64)
        return np.where(bits < 0, bits ^ np.iinfo(np.int64).max, bits)
    return physical(steps).cast(pl.Int64).to_numpy()


def refuse_wrapping(
    frame: pl.DataFrame, steps: pl.Series, episodes: Indices, step: Column, plan: Plan
) -> None:
    """Refuses to sort steps that start again. Rows are in the log's order, episodes numbered."""
    if ranked := _ranked_column(step):
        step, steps = ranked, frame[ranked.name]
        steps = step_keys(frame.drop(STEP), step, plan) if is_text(steps.dtype) else steps
    if not (period := period_of(steps)) and not steps.dtype.is_numeric():
        return
    numbers = physical(steps).cast(pl.Float64).to_numpy()
    counted = not ranked and (steps.dtype.is_integer() or steps.n_unique() == np.ptp(numbers) + 1)
    if rows := _native.data.find_wrap(episodes, int(episodes.max()) + 1, numbers, period, counted):
        before, after = frame.get_column(step.name, default=steps).gather(list(rows))
        raise InputError(
            f"The step, {step.title}, goes from {shown(before)} to {shown(after)} in "
            f"{episode_name(frame[EPISODE][rows[0]], plan)}. It may start again there, as at "
            "midnight, at New Year or from 1.9 to 1.10. If the rows are in order, pass step=None. "
            "If not, write the whole date or, if the steps never start again, sort the log by them."
        )


def check_steps(
    frame: pl.DataFrame, bounds: Integers, plan: Plan, *, regrouped: bool
) -> tuple[list[FirstStep], list[pl.DataFrame]]:
    """Refuses a repeated or missing step, and tells at which steps episodes start and stop.

    Before regrouping, either fault may be rows that are out of place.
    """
    if plan.step is None:
        if FILE in frame:
            _refuse_spread(frame, bounds, plan)
        return [], []
    steps = step_keys(frame, plan.step, plan)
    if steps.dtype.is_float() and _counts_steps(steps.to_numpy(), bounds):
        steps = steps.cast(pl.Int64)
    counted = steps.dtype.is_integer()
    is_signed = isinstance(physical(steps).dtype, _SIGNED)
    keys = columns.chunks(physical(steps)) if is_signed else [sortable(steps)]
    firsts, broken = _native.data.first_steps(keys, bounds, counted)
    if broken is not None:
        if not regrouped:
            raise ScatteredError
        _refuse_break(frame, steps, broken, plan.step, plan)
    origins: list[FirstStep] = []
    for episode in map(int, (firsts.argmin(), firsts.argmax()) if counted else ()):
        step, name = int(firsts[episode]), episode_name(frame[EPISODE][int(bounds[episode])], plan)
        origins.append(FirstStep(step, 0 if origins else int(np.sum(firsts == step)), name))
    return origins, [sampled_spans(steps, bounds)]


def _counts_steps(steps: np.ndarray, bounds: Integers) -> bool:
    """Tells whether floats are step numbers, as after a trip through pandas, and not times."""
    if np.any(steps != np.floor(steps)) or np.abs(steps).max() >= 2.0**53:
        return False
    gaps = np.delete(np.diff(steps), bounds[1:-1] - 1)
    return len(gaps) > 0 and bool(np.mean(gaps == 1) >= 0.5)


def _refuse_break(
    frame: pl.DataFrame, steps: pl.Series, row: int, step: Column, plan: Plan
) -> NoReturn:
    episode = episode_name(frame[EPISODE][row], plan)
    if steps[row] == steps[row - 1]:
        raise InputError(
            f"Step {shown(steps[row])} is repeated in {episode} ({step.title}). Remove duplicate "
            "rows or, if labels are reused, name more columns with episode=[...]."
            + " Numbers do not tell 1.1 from 1.10: write 1.01."
            * steps.dtype.is_float()
        )
    raise InputError(
        f"Step {steps[row - 1] + 1} is missing from {episode}: {step.title} goes from "
        f"{steps[row - 1]} to {steps[row]}. If these are times, and no row is missing, pass "
        f"{_ranked(step)}."
    )


def _refuse_spread(frame: pl.DataFrame, bounds: Integers, plan: Plan) -> None:
    changes = _native.data.changes([frame[FILE].to_numpy().view(np.int32)])
    inside = changes[~np.isin(changes, bounds)]
    if len(inside):
        episode = episode_name(frame[EPISODE][int(inside[0])], plan)
        raise InputError(
            f"step=None means row order, which is undefined for {episode}: its rows are in "
            "several files. Name the column that orders them with step=."
        )


def _ranked(step: Column) -> str:
    return f'step={step.code}.rank("dense")'


def check_origins(origins: Sequence[FirstStep], alive: Integers, plan: Plan) -> list[Finding]:
    """Refuses episodes that lack their first steps, where most start at 0 or 1."""
    if plan.step is None or len({origin.step for origin in origins}) < 2:
        return []
    low, _, early = min(origins, key=lambda origin: origin.step)
    high, _, late = max(origins, key=lambda origin: origin.step)
    if low in (0, 1) and 2 * sum(count for step, count, _ in origins if step == low) >= alive[0]:
        raise InputError(
            f"Step {low} is missing from {late}: {plan.step.title} starts at {high} there, and at "
            f"{low} in most episodes. If episodes do start at different steps, pass "
            f"{_ranked(plan.step)}."
        )
    starts = f"{early} at {low}, {late} at {high}"
    return [Kind.UNEVEN_STARTS(starts=starts, ranked=_ranked(plan.step))] * (len(alive) > 1)


def sampled_spans(steps: pl.Series, bounds: Integers) -> pl.DataFrame:
    """Gives the first and last step of some episodes, their rows, and how many each stands for."""
    stride = len(bounds) // SAMPLED_EPISODES | 1
    starts, ends = bounds[:-1:stride], bounds[1::stride]
    first, last = at_sorted_rows(steps, starts), at_sorted_rows(steps, ends - 1)
    weight = (len(bounds) - 1) / len(starts)
    return pl.DataFrame({"first": first, "last": last, "rows": ends - starts, "weight": weight})


def cut_by_export(samples: Sequence[pl.DataFrame], plan: Plan) -> list[Finding]:
    """Looks for episodes that started late, and stop together where the log does."""
    if not samples or plan.truncated is not None or plan.step is None:
        return []
    spans = pl.concat(samples, how="vertical_relaxed")
    first, last, rows, weight = (physical(part).cast(pl.Float64).to_numpy() for part in spans)
    # Steps that count down to 0 end together by design.
    if rows.max() == 1 or last.max() <= 0:
        return []
    pace = np.median((last - first)[rows > 1] / (rows[rows > 1] - 1))
    steps_early = (last.max() - last) / pace
    cut_short = (rows < min(plan.horizon or np.inf, rows.max())) & (first >= first.min() + pace)
    at_end, just_before = cut_short & (steps_early < 1), (steps_early >= 1) & (steps_early < 2)
    share, usual = (np.average(chosen, weights=weight) for chosen in (at_end, just_before))
    if share < max(LEAST_SHARE, EXCESS * usual) or at_end.sum() < 3 + just_before.sum():
        return []
    return [Kind.EXPORT_DATE(share=share, last=shown(spans["last"][int(last.argmax())]))]
