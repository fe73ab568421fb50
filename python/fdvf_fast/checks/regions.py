"""Finding rows in which an action is taken more, or less, often than its propensities say.

A region is all rows that meet up to three conditions, each on one column. The kernel finds the
strongest condition, and evidence counts only beyond what so wide a search would find by chance.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from enum import IntEnum

import numpy as np

from fdvf_fast._native import engine
from fdvf_fast.arrays import Flags, Floats, Indices, Integers, Singles, ratio_or, sums_by
from fdvf_fast.behavior.decisions import Decisions
from fdvf_fast.behavior.predictors import Predictor

FALSE_ALARMS = 1e-3
"""At most this share of sound logs have a region of one kind."""
MOST_CONDITIONS = 3
SPANS = 100
"""A column's spans overlap, and count as so many separate tests."""
PROMISING = 5.0
"""A region with less evidence is not narrowed further."""


class Departure(IntEnum):
    EXCESS = 0
    SHORTFALL = 1


@dataclass(frozen=True)
class Region:
    """Some rows in which one action's weight, 1{action taken} / propensity, averages `mean`."""

    action: int
    rows: Flags
    conditions: tuple[str, ...]
    mean: float

    @property
    def where(self) -> str:
        return " where " * bool(self.conditions) + " and ".join(self.conditions)


@dataclass(frozen=True)
class RegionSearch:
    """Some rows, each with an action, one over its propensity, and a mass that may be 0."""

    decisions: Decisions
    action: Indices
    inverse: Floats
    mass: Floats
    scale: Floats
    """For each action, this is the size of its large weights."""
    columns: Sequence[Predictor]
    values: Singles

    @staticmethod
    def of(decisions: Decisions, action: Indices, inverse: Floats, mass: Floats) -> "RegionSearch":
        size = np.minimum(inverse, 1e30)
        cubes, squares = (sums_by(action, mass * size**power) for power in (3, 2))
        # An action that was seldom taken may have weights larger than any that it shows.
        scale = np.maximum(ratio_or(cubes, squares, 1.0), mass @ size / max(mass.sum(), 1e-300))
        columns = decisions.predictors.columns
        return RegionSearch(decisions, action, inverse, mass, scale, columns, decisions.values)

    @staticmethod
    def by_rates(
        decisions: Decisions, event: Indices, mass: Floats, strata: Integers | None = None
    ) -> "RegionSearch":
        """Takes some event for the action, and its rate within each stratum for its propensity."""
        strata = np.zeros(len(event), np.int64) if strata is None else strata
        keys = 2 * strata + event
        counts, rows = sums_by(keys, mass)[keys], sums_by(strata, mass)[strata]
        return RegionSearch.of(decisions, event, ratio_or(rows, counts, 1.0), mass)

    def only_last_column(self) -> "RegionSearch":
        return replace(self, columns=self.columns[-1:], values=self.values[-1:])

    def with_column(self, name: str, values: Floats) -> "RegionSearch":
        stacked = np.vstack([self.values, values], dtype=np.float32)
        return replace(self, columns=[*self.columns, Predictor(name)], values=stacked)

    def among(self, rows: Flags) -> "RegionSearch":
        return replace(self, mass=self.mass * rows)

    def weights(self, action: int) -> Floats:
        return self.inverse * (self.action == action)

    def spans(self) -> Floats:
        """Gives [columns, actions, departures, (evidence, low, high)]."""
        return engine.strongest_spans(self, self.values, [part.ordered for part in self.columns])

    def overall(self, departure: Departure) -> Region | None:
        """Tests all the rows at once."""
        everywhere = np.zeros((1, len(self.mass)), np.float32)
        evidence = engine.strongest_spans(self, everywhere, [True])[0, :, departure, 0]
        action = int(evidence.argmax())
        return self._confirmed(departure, action, self.mass > 0, (), evidence[action])

    def narrowed(self, departure: Departure, action: int, spans: Floats) -> Region | None:
        """Starts from the strongest of the `spans`, and adds conditions while they add evidence."""
        rows, conditions, strongest, found = self.mass > 0, tuple[str, ...](), PROMISING, None
        for depth in range(MOST_CONDITIONS):
            spans = self.among(rows).spans() if depth else spans
            place = int(spans[:, action, departure, 0].argmax())
            evidence, low, high = spans[place, action, departure]
            if not evidence > 1.1 * strongest:
                break
            values, strongest = self.values[place], evidence
            within = np.isnan(values) if np.isnan(low) else (low <= values) & (values <= high)
            rows = rows & within
            conditions += (self.columns[place].words(low, high),)
            found = self._confirmed(departure, action, rows, conditions, evidence) or found
        return found

    def _confirmed(
        self,
        departure: Departure,
        action: int,
        rows: Flags,
        conditions: tuple[str, ...],
        evidence: float,
    ) -> Region | None:
        """The kernel takes rows to be independent, which those of one unit may not be."""
        needed = np.log(len(self.scale) / FALSE_ALARMS)
        needed += len(conditions) * np.log(SPANS * len(self.columns))
        if not evidence > needed:
            return None
        mass, weights = self.mass * rows, self.weights(action)
        mean = float(mass @ weights / mass.sum())
        gap = mass.sum() * (abs(mean - 1) - (self.decisions.slack - 1) * min(mean, 1))
        by_unit = sums_by(self.decisions.unit, mass * (weights - mean))
        # A few units cannot show their own noise, and each of them may be one draw.
        is_clustered = self.decisions.shard.cluster_hash is not None
        if is_clustered and np.count_nonzero(by_unit) > 1 and departure is Departure.EXCESS:
            by_unit = sums_by(self.decisions.unit, mass * (weights - 1))
        if not gap * abs(gap) > 2 * needed * (by_unit @ by_unit):
            return None
        return Region(action, rows, conditions, mean)
