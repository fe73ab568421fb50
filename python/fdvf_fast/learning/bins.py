"""The columns that a tree may ask about, each cut into a few bins."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import count

import numpy as np
import polars as pl
from numpy.typing import NDArray

from fdvf_fast.arrays import Floats, Integers, Singles
from fdvf_fast.engine.study import Study
from fdvf_fast.errors import InputError
from fdvf_fast.logs.encode.wide import WIDE, Field
from fdvf_fast.policies.matching import lookalikes
from fdvf_fast.policies.trees import Question
from fdvf_fast.sources.columns import is_text
from fdvf_fast.store.shard import Shard

BINS = 32
GAP = BINS - 1
"""This bin holds missing values. For labels, the one before it holds all the rare ones."""
QUANTILES = 20
_SURVEYED_ROWS = 20_000


@dataclass(frozen=True)
class Binned:
    """One value of the observation, cut into bins."""

    field: Field
    index: int
    source: int | Singles
    """This is its place among a wide row's values, or else its value in each cell."""
    marks: tuple[float, ...] = ()
    """These are the bins' upper limits, in the column's own units, or their labels' keys."""
    has_gaps: bool = False

    def fitted(self, shard: Shard) -> "Binned":
        """Chooses the bins by a survey of the shard's rows."""
        rows = slice(None, None, len(shard.cell) // _SURVEYED_ROWS + 1)
        field, values = self.field, self._values(shard, rows)
        distinct, counts = np.unique(values[values == values], return_counts=True)
        if field.is_label:
            common = distinct[np.argsort(-counts, kind="stable")].tolist()
            marks = sorted([key for key in common if key in field.levels][: GAP - 1])
        else:
            marks = _limits(field, distinct[np.isfinite(distinct)], counts[np.isfinite(distinct)])
        return replace(self, marks=tuple(marks), has_gaps=bool(np.isnan(values).any()))

    def _values(self, shard: Shard, rows: Integers | slice) -> Singles:
        if isinstance(self.source, int):
            return shard.columns[WIDE][rows, self.source]
        return self.source.take(shard.cell[rows])

    def bins(self, shard: Shard, rows: Integers) -> NDArray[np.uint8]:
        values = self._values(shard, rows)
        if self.field.is_label:
            keys = np.array([*self.marks, np.inf], np.float32)
            place = np.minimum(keys.searchsorted(values), len(self.marks))
            found = np.where(keys[place] == values, place, GAP - 1)
        else:
            found = np.searchsorted(self.marks, self.field.in_own_units(values.astype(float)))
        return np.where(np.isnan(values), GAP, found).astype(np.uint8)

    def sides(self, mask: int) -> tuple[int, bool]:
        """Gives the bins that answer yes to the question that splits off the bins in `mask`.

        They may take in empty bins. It also tells whether yes is the side outside the mask.
        """
        if self.field.is_label:
            flipped = bool(mask >> (GAP - 1) & 1)
            return ~mask % 2**BINS if flipped else mask, flipped
        last = (mask % 2**GAP).bit_length() - 1
        if 0 <= last < len(self.marks):
            return mask | (2 << last) - 1, False
        # It only tells gaps from values.
        return 1 << GAP, last >= 0

    def question(self, yes: int) -> Question:
        """Puts the question that the bins in `yes` answer with yes."""
        field, marks = self.field, [mark for bin, mark in enumerate(self.marks) if yes >> bin & 1]
        index = self.index if field.is_array else None
        asked = Question(field.name, index, None, (), bool(yes >> GAP & 1), self.has_gaps)
        if field.is_label:
            labels = tuple(sorted(field.levels[key] for key in marks))
            others = [str(label) for label in field.levels.values() if label not in labels]
            return replace(asked, labels=labels, unlike=lookalikes(others, labels))
        sides = ("false", "true") if field.dtype == pl.Boolean else ()
        few = bool(field.levels)
        return replace(asked, limit=marks[-1], labels=sides, has_few_values=few) if marks else asked


def binned(study: Study, shard: Shard, features: Sequence[str] | None) -> list[Binned]:
    """Cuts into bins each value of the `features`, or of all columns that a tree can ask about."""
    fields, seen = study.dataset.fields, study.vocabulary.observations
    sources: Iterator[int | Singles] = count()
    if not fields:
        fields = tuple(map(Field.of, seen))
        if seen.width == 1 and seen.dtypes[0].is_integer() and seen.n_unique() < GAP:
            # Integers that are the whole observation are codes, whose order means nothing.
            text = Field.of(seen[:, 0].cast(pl.String))
            fields = (replace(text, levels={key: int(code) for key, code in text.levels.items()}),)
        stored = np.hstack([field.stored(seen[field.name]) for field in fields])
        sources = iter(stored[study.vocabulary.cell_observation].T)
    columns = [Binned(field, at, next(sources)) for field in fields for at in range(field.width)]
    allowed = [column for column in columns if features is None or column.field.name in features]
    odd = [column.field for column in allowed if not _can_be_asked(column.field)]
    if odd and (features is not None or len(odd) == len(allowed)):
        raise InputError(
            f"A tree asks about numbers, flags and text, and {odd[0].name!r} is of type "
            f"{odd[0].dtype}. Derive such a column from it, as with .dt.weekday() or .cast()."
        )
    return [column.fitted(shard) for column in allowed if _can_be_asked(column.field)]


def _can_be_asked(field: Field) -> bool:
    """Tells whether a tree may split on it. A rule on the time would not carry over."""
    return is_text(field.dtype) if field.is_label else not field.dtype.is_temporal()


def _limits(field: Field, stored: Singles, counts: Integers) -> list[float]:
    """Finds round numbers between these distinct values, at about even shares of their counts."""
    points = field.in_own_units(stored.astype(float))
    places = np.arange(len(points) - 1)
    if len(points) > QUANTILES:
        shares = np.arange(1, QUANTILES) / QUANTILES
        places = np.intersect1d(places, np.cumsum(counts).searchsorted(shares * counts.sum()))
    reach = max(len(points) // (8 * QUANTILES), 1)
    lows, highs = (points.take(places + shift, mode="clip") for shift in (1 - reach, reach))
    limits = set(map(_shortest, lows.tolist(), highs.tolist()))
    return sorted({_kept_clear(limit, points, field) for limit in limits})


def _kept_clear(limit: float, points: Floats, field: Field) -> float:
    """Moves a limit off a logged value, which rounding to 32 bits or to text could take across."""
    above = points.searchsorted(limit, "right")
    low, high = points[above - 1 : above + 1].tolist()
    rounding = max(abs(limit), abs(limit - field.offset)) * 2.0**-22
    is_whole = field.dtype.is_integer() or field.dtype == pl.Boolean
    if min(limit - low, high - limit) > rounding or (is_whole and rounding < 1):
        return limit
    return _shortest(0.6 * low + 0.4 * high, 0.4 * low + 0.6 * high)


def _shortest(low: float, high: float) -> float:
    """Finds the number with the fewest digits that is at least `low`, and less than `high`."""
    for digits in range(-int(np.log10(max(abs(low), abs(high), 1e-300))) - 1, 320):
        if low <= (found := round((low + high) / 2, digits)) < high:
            return float(found) + 0.0
    return float(low)
