"""The columns that a tree may ask about, each cut into a few bins."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import polars as pl
from numpy.typing import NDArray

from fdvf_fast.arrays import Floats, Integers, Singles
from fdvf_fast.engine.study import Study
from fdvf_fast.errors import InputError
from fdvf_fast.logs.encode.wide import WIDE, Field
from fdvf_fast.policies.trees import Question
from fdvf_fast.sources.columns import is_text
from fdvf_fast.store.shard import Shard

BINS = 32
GAP = BINS - 1
"""The bin of a missing value. For labels, the one before it holds all that are not named."""
QUANTILES = 20
_SURVEYED_ROWS = 20_000


@dataclass(frozen=True)
class Values:
    """How to get a shard's observations as [rows, values]."""

    by_cell: Singles | None

    @staticmethod
    def of(study: Study) -> "tuple[Values, Sequence[Field]]":
        if study.is_wide:
            return Values(None), study.dataset.fields
        seen = study.vocabulary.observations
        if seen.width == 1 and seen.dtypes[0].is_integer() and seen.n_unique() < GAP:
            # Integers that are the whole observation are codes, whose order means nothing.
            seen = seen.cast(pl.String)
        fields = [Field.of(column) for column in seen]
        stored = np.hstack([field.stored(seen[field.name]) for field in fields])
        return Values(stored[study.vocabulary.cell_observation]), fields

    def column(self, shard: Shard, place: int) -> Singles:
        return (
            shard.columns[WIDE][:, place]
            if self.by_cell is None
            else self.by_cell[:, place].take(shard.cell)
        )


@dataclass(frozen=True)
class Binned:
    field: Field
    index: int
    place: int
    """Among a row's values."""
    marks: tuple[float, ...]
    """The upper limit of each bin but the last, in the column's own units; or each one's label
    key."""
    has_gaps: bool

    @staticmethod
    def of(field: Field, index: int, place: int, values: Singles) -> "Binned":
        values = values[:: len(values) // _SURVEYED_ROWS + 1]
        distinct, counts = np.unique(values[values == values], return_counts=True)
        if field.is_label:
            common = distinct[np.argsort(-counts, kind="stable")].tolist()
            marks = sorted([key for key in common if key in field.levels][: GAP - 1])
        else:
            marks = _limits(field.in_own_units(distinct.astype(float)), counts)
        return Binned(field, index, place, tuple(marks), bool(np.isnan(values).any()))

    def bins(self, values: Singles) -> NDArray[np.uint8]:
        if self.field.is_label:
            keys = np.array([*self.marks, np.inf], np.float32)
            place = np.minimum(keys.searchsorted(values), len(self.marks))
            found = np.where(keys[place] == values, place, GAP - 1)
        else:
            found = self.field.as_stored(np.array(self.marks)).searchsorted(values)
        return np.where(np.isnan(values), GAP, found).astype(np.uint8)

    def question(self, mask: int) -> tuple[Question, int, bool]:
        """For the bins in `mask`. Also the bins that answer it with yes, which may take in empty
        ones, and whether those are the others."""
        index = self.index if self.field.is_array else None
        flipped = self.field.is_label and bool(mask >> (GAP - 1) & 1)
        mask = ~mask % 2**BINS if flipped else mask
        if_missing, known = bool(mask >> GAP & 1), mask % 2**GAP
        if self.field.is_label:
            labels = sorted(
                self.field.levels[key] for bin, key in enumerate(self.marks) if known >> bin & 1
            )
            return (
                Question(self.field.name, None, None, tuple(labels), if_missing, self.has_gaps),
                mask,
                flipped,
            )
        last = known.bit_length() - 1
        if last < 0 or last >= len(self.marks):
            # It only tells gaps from values.
            return Question(self.field.name, index, None, (), True, True), 1 << GAP, last >= 0
        sides = ("false", "true") if self.field.dtype == pl.Boolean else ()
        return (
            Question(self.field.name, index, self.marks[last], sides, if_missing, self.has_gaps),
            mask | (2 << last) - 1,
            False,
        )


def binned(
    study: Study, shard: Shard, features: Sequence[str] | None
) -> tuple[Values, list[Binned]]:
    values, fields = Values.of(study)
    allowed = [own for own in fields if features is None or own.name in features]
    odd = [own for own in allowed if not _can_be_asked(own)]
    if odd and (features is not None or odd == allowed):
        raise InputError(
            f"A tree asks about numbers, flags and text, and {odd[0].name!r} is of type "
            f"{odd[0].dtype}. Derive such a column from it, as with .dt.weekday() or .cast()."
        )
    firsts = np.cumsum([0, *(field.width for field in fields)]).tolist()
    return values, [
        Binned.of(field, index, first + index, values.column(shard, first + index))
        for field, first in zip(fields, firsts, strict=False)
        if (features is None or field.name in features) and _can_be_asked(field)
        for index in range(field.width)
    ]


def _can_be_asked(field: Field) -> bool:
    """A rule on the time would not carry over to a later one."""
    return is_text(field.dtype) if field.is_label else not field.dtype.is_temporal()


def _limits(points: Floats, counts: Integers) -> list[float]:
    """Round numbers between these distinct values, at about even shares of their counts."""
    places = np.arange(len(points) - 1)
    if len(points) > QUANTILES:
        shares = np.arange(1, QUANTILES) / QUANTILES
        places = np.intersect1d(places, np.cumsum(counts).searchsorted(shares * counts.sum()))
    reach = max(len(points) // (8 * QUANTILES), 1)
    lows, highs = (points.take(places + shift, mode="clip") for shift in (1 - reach, reach))
    return sorted(set(map(_shortest, lows.tolist(), highs.tolist())))


def _shortest(low: float, high: float) -> float:
    """The number with the fewest digits that is at least `low`, and less than `high`."""
    for digits in range(-int(np.log10(max(abs(low), abs(high), 1e-300))) - 1, 320):
        if low <= (found := round((low + high) / 2, digits)) < high:
            return float(found) + 0.0
    return float(low)
