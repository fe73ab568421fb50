"""Reducing an observation of many columns to a few directions.

They are those that foretell rewards, and those that the past foretells, which are the ones that can
carry a hidden state. No target has a say, so that none can move another's answer.
"""

from dataclasses import dataclass, field, replace
from typing import Any, Self

import numpy as np
from scipy.linalg import cho_factor, cho_solve

from fdvf_fast.arrays import Flags, Floats, Integers, Singles, ratio_or
from fdvf_fast.engine.design import FeatureKernel
from fdvf_fast.engine.sampled import SampleRows
from fdvf_fast.hidden_states.canonical import whitener
from fdvf_fast.logs.encode.wide import FEW_LEVELS, WIDE
from fdvf_fast.store.shard import Shard

DIRECTIONS = 16
USEFUL, LASTING = 6, 10
TAIL = 0.005
"""The share of a number's values that is clipped at each end. Only features are, never the data."""
MOST_LEVELS, MOST_LEVELS_IN_ALL, LEAST_LEVEL_ROWS = 64, 768, 3
MOST_SQUARED = 400
"""More values than this enter without their squares and gaps."""
LARGEST_SQUARE = 9.0
RIDGE = 5.0
"""The ridge is this times the features for each row."""
FOLDS = 4
OVERFITTED = 0.003
"""Features for each of the log's rows, from which an episode's map must be fitted to the others."""
_SURVEYED_ROWS = 20_000
_MOST_REMEMBERED = 96


@dataclass(frozen=True, eq=False)
class Coding:
    """How each value of a row becomes features, as the kernel has it."""

    lines: Singles
    places: Integers
    keys: Singles
    gaps: Floats
    """The share of each value that is missing."""

    @staticmethod
    def of(values: Singles, is_label: Flags, is_number: Flags | bool = False) -> "Coding":
        ordered = np.sort(values[:: len(values) // _SURVEYED_ROWS + 1].T)
        known = np.count_nonzero(ordered == ordered, axis=1)
        fresh = np.column_stack([known > 0, ordered[:, 1:] > ordered[:, :-1]])
        is_label = is_label | np.greater(fresh.sum(1) <= FEW_LEVELS, is_number)
        place, first = np.nonzero(fresh & is_label[:, None])
        ends = np.where(np.append(place[1:], -1) == place, np.append(first[1:], 0), known[place])
        rows = ends - first
        by_size = np.lexsort((-rows, place))
        rank = np.empty_like(by_size)
        rank[by_size] = np.arange(len(place)) - place.searchsorted(place)
        is_common = (rank < MOST_LEVELS) & (rows >= LEAST_LEVEL_ROWS)
        kept = np.flatnonzero(is_common & (rows < ordered.shape[1]))
        kept = np.sort(kept[np.argsort(-rows[kept], kind="stable")[:MOST_LEVELS_IN_ALL]])

        tail = (TAIL * known).astype(np.int64)
        places = np.array([tail, known - 1 - tail, 0 * known, known - 1])
        low, high, least, most = ordered[np.arange(len(known)), places].astype(float)
        # A number that is nearly always the same has all that it says in its tails.
        low, high = np.where(low < high, (low, high), (least, most))
        clipped = np.clip(ordered, low[:, None], high[:, None])
        centre = np.nansum(clipped, 1) / np.maximum(known, 1)
        deviation = np.sqrt(np.nansum((clipped - centre[:, None]) ** 2, 1) / np.maximum(known, 1))
        scale = ratio_or(np.ones(len(known)), deviation, 0.0) * ~is_label
        limits = (low - centre) * scale, (high - centre) * scale
        lines = np.nan_to_num([centre * ~is_label, scale, *limits])
        keys = ordered[place[kept], first[kept]]
        return Coding(lines.astype(np.float32), place[kept], keys, 1 - known / ordered.shape[1])

    @property
    def parts(self) -> int:
        return 3 if len(self.gaps) <= MOST_SQUARED else 1

    @property
    def sources(self) -> Integers:
        """The value behind each feature."""
        return np.append(np.tile(np.arange(len(self.gaps)), self.parts), self.places)

    @property
    def used(self) -> Flags:
        """The features that can vary."""
        varies = self.lines[1] > 0
        return np.concatenate([*[varies, varies, self.gaps > 0][: self.parts], self.places >= 0])

    @property
    def is_square(self) -> Flags:
        """For each feature that is used, this tells whether it is the square of a number."""
        return (np.flatnonzero(self.used) // len(self.gaps) == 1) & (self.parts > 1)

    def features(self, values: Singles) -> Singles:
        """Gives each row's features, without those that cannot vary."""
        varies = self.lines[1] > 0
        centre, scale, least, greatest = self.lines[:, varies, None]
        columns = np.ascontiguousarray(values.T)
        scores = np.clip((columns[varies] - centre) * scale, least, greatest)
        scores[scores != scores] = 0
        parts = [scores]
        if self.parts > 1:
            parts += [np.minimum(scores**2, LARGEST_SQUARE), np.isnan(columns[self.gaps > 0])]
        return np.vstack([*parts, columns[self.places] == self.keys[:, None]], dtype=np.float32).T


@dataclass(frozen=True, eq=False)
class Directions(FeatureKernel):
    kind = "columns"
    lines: Singles
    places: Integers
    keys: Singles
    map: Singles
    additions: Singles
    values: Singles = field(default_factory=lambda: np.zeros(0, np.float32))

    def on(self, shard: Shard) -> Self:
        return replace(self, values=shard.columns[WIDE])


@dataclass(frozen=True)
class Reduction:
    directions: Directions
    coding: Coding
    loadings: Floats
    """[values, directions]: each value's share in each direction."""
    fitted: int
    """How many features were fitted to the rows that they are used on."""


def reduced(rows: SampleRows, steps: Singles, log_rows: int) -> Reduction:
    """`steps` has numbers for each row's action, of which the first is 1, then those times its
    reward."""
    sample = rows.sample
    fields, values = sample.dataset.fields, sample.shard.columns[WIDE][: rows.count]
    widths = [column.width for column in fields]
    coding = Coding.of(values, np.repeat([column.is_label for column in fields], widths))
    raw = coding.features(values)
    means = rows.means(raw)
    features = rows.centred(raw, means)
    folds = FOLDS if raw.shape[1] > OVERFITTED * log_rows else 1
    fold = (sample.shard.unit_hash % np.uint64(folds))[rows.episode]
    parts = [slice(None)] if folds == 1 else [fold == index for index in range(folds)]
    grams = [rows.moments(features[part]) for part in parts]
    gram = np.sum(grams, axis=0)
    ridge = np.diag((RIDGE * len(gram) / rows.count + 1e-6) * gram.diagonal() + 1e-12)
    factor: Any = cho_factor(gram + ridge) if len(gram) else None

    def foretold(outcomes: Singles, most: int) -> Singles:
        """Their mixes that the features predict better than chance would, scaled by how well."""
        outcomes = rows.centred(outcomes)
        white = whitener(rows.moments(outcomes))
        cross = rows.moments(features, outcomes) @ white
        squares, mixes = np.linalg.eigh(cross.T @ cho_solve(factor, cross))
        edge = 1.5 * (np.sqrt(len(gram)) + np.sqrt(len(squares))) ** 2 / rows.count
        count = max(np.count_nonzero(squares > edge), most == USEFUL)
        count = min(count, most, np.count_nonzero(squares > 1e-12))
        scaled = white @ mixes[:, ::-1][:, :count] / np.sqrt(squares[::-1][:count])
        return outcomes @ scaled.astype(np.float32)

    weights = np.zeros((folds, len(coding.used), DIRECTIONS))
    loadings = np.zeros((len(coding.gaps), DIRECTIONS))
    if factor is not None:
        wanted = np.hstack([foretold(*pair) for pair in _outcomes(rows, steps, features, gram)])
        crosses = [rows.moments(features[part], wanted[part]) for part in parts]
        cross, found = np.sum(crosses, axis=0), slice(wanted.shape[1])
        whole = weights[0, coding.used, found] = cho_solve(factor, cross)
        for left_out in range(folds * (folds > 1)):
            others = gram - grams[left_out] + ridge, cross - crosses[left_out]
            weights[left_out, coding.used, found] = np.linalg.solve(*others)
        np.add.at(loadings[:, found], coding.sources[coding.used], whole * cross)
    constant = -(sample.mass @ means / rows.mass) @ weights[:, coding.used]
    table = np.hstack(list(np.concatenate([weights, constant[:, None]], axis=1))).astype(np.float32)
    maps = np.split(table, [coding.parts * len(coding.gaps)])
    directions = Directions(coding.lines, coding.places, coding.keys, *maps)
    return Reduction(directions, coding, loadings, len(gram) * (folds == 1))


def _outcomes(
    rows: SampleRows, steps: Singles, features: Singles, gram: Floats
) -> list[tuple[Singles, int]]:
    sample, (action, paid) = rows.sample, np.hsplit(steps, 2)
    reward = paid[:, :1]
    later = [rows.ahead(reward, decay) for decay in (0.5, 0.8, 1.0)]
    found = [(np.hstack([paid, *later, rows.ahead(action[:, :1], 0.9)]), USEFUL)]
    if sample.steps > 1:
        if len(gram) > _MOST_REMEMBERED:
            features = features @ np.linalg.eigh(gram)[1][:, -_MOST_REMEMBERED:].astype(np.float32)
        found.append((rows.before(np.hstack([features, reward]), 0.6), LASTING))
    return found
