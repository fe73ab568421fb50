"""The columns that a tree may ask about, each cut into a few bins."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from fdvf_fast.arrays import Singles
from fdvf_fast.engine.study import Study
from fdvf_fast.logs.wide import WIDE, Field
from fdvf_fast.policies.trees import Question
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
            marks = sorted(
                [key for key in common if isinstance(field.levels.get(key), str)][: GAP - 1]
            )
        else:
            places = np.arange(len(distinct) - 1)
            if len(distinct) > QUANTILES:
                places = np.intersect1d(
                    places,
                    np.cumsum(counts).searchsorted(
                        np.arange(1, QUANTILES) / QUANTILES * counts.sum()
                    ),
                )
            points = distinct.astype(float) + field.offset
            reach = max(len(distinct) // (8 * QUANTILES), 1)
            marks = sorted(
                {
                    _shortest(
                        points[max(at + 1 - reach, 0)], points[min(at + reach, len(points) - 1)]
                    )
                    for at in places
                }
            )
        return Binned(field, index, place, tuple(marks), bool(np.isnan(values).any()))

    def bins(self, values: Singles) -> NDArray[np.uint8]:
        if self.field.is_label:
            keys = np.array([*self.marks, np.inf], np.float32)
            place = np.minimum(keys.searchsorted(values), len(self.marks))
            found = np.where(keys[place] == values, place, GAP - 1)
        else:
            found = (
                (np.array(self.marks) - self.field.offset).astype(np.float32).searchsorted(values)
            )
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
        return (
            Question(self.field.name, index, self.marks[last], (), if_missing, self.has_gaps),
            mask | (2 << last) - 1,
            False,
        )


def binned(
    study: Study, shard: Shard, features: Sequence[str] | None
) -> tuple[Values, list[Binned]]:
    values, fields = Values.of(study)
    firsts = np.cumsum([0, *(field.width for field in fields)]).tolist()
    return values, [
        Binned.of(field, index, first + index, values.column(shard, first + index))
        for field, first in zip(fields, firsts, strict=False)
        if (features is None or field.name in features) and not field.is_time
        for index in range(field.width)
    ]


def _shortest(low: float, high: float) -> float:
    """The number with the fewest digits that is at least `low`, and less than `high`."""
    for digits in range(-int(np.log10(max(abs(low), abs(high), 1e-300))) - 1, 320):
        if low <= (found := round((low + high) / 2, digits)) < high:
            return float(found) + 0.0
    return float(low)
