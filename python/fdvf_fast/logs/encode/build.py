"""From a block of whole episodes to a shard: evaluate, validate, code, transpose."""

import sys
from collections.abc import Sequence
from dataclasses import dataclass, field

import numpy as np
import polars as pl

from fdvf_fast import _native
from fdvf_fast.arrays import Floats, Integers, Singles
from fdvf_fast.logs.dataset import UNKNOWN_PROPENSITY
from fdvf_fast.logs.encode import episode_values
from fdvf_fast.logs.encode.block import Block, Coded
from fdvf_fast.logs.encode.episode_values import SEGMENT, RewardFacts, of_episodes, sample_weights
from fdvf_fast.logs.encode.vocabulary import ACTION, ANY, AVAILABLE
from fdvf_fast.logs.encode.wide import WIDE, Field
from fdvf_fast.logs.ingest.episodes import episode_hashes
from fdvf_fast.logs.ingest.steps import FirstStep, check_steps
from fdvf_fast.logs.schema.plan import Plan
from fdvf_fast.sources.columns import EPISODE, Column, at_sorted_rows, chunks, is_narrow
from fdvf_fast.store.shard import Shard

CELL = "__fdvf_cell"
COUNTED = "__fdvf_counted"


def cell_key(observation: int) -> str:
    """Names the coded column that holds the cells of one of a plan's observations."""
    return f"{CELL}{observation or ''}"


@dataclass
class ReadTotals:
    """It records what has been read, apart from the shards. Its lists grow block by block."""

    rows: int = 0
    alive: Integers = field(default_factory=lambda: np.zeros(0, np.int64))
    censored: Integers = field(default_factory=lambda: np.zeros(0, np.int64))
    origins: list[FirstStep] = field(default_factory=list)
    """Each block whose steps are integers adds its lowest and its highest first step."""
    calendar: list[pl.DataFrame] = field(default_factory=list)
    spans: list[tuple[int, int] | None] = field(default_factory=list)
    """Each block adds its first and last episode label, if those are integers that increase."""
    rewards: dict[str, list[RewardFacts]] = field(default_factory=dict)
    labels: dict[str, list[tuple[int, pl.DataFrame]]] = field(default_factory=dict)
    """For each coded column, this has each share's number and the labels that it met."""

    def add(self, other: "ReadTotals") -> None:
        for name, part in vars(other).items():
            total = getattr(self, name)
            if isinstance(part, dict):
                total = {key: total.get(key, []) + part[key] for key in part} or total
            elif isinstance(part, np.ndarray):
                total = np.pad(total, (0, max(len(part) - len(total), 0)))
                total[: len(part)] += part
            else:
                total += part
            setattr(self, name, total)


def build(
    frame: pl.DataFrame, bounds: Integers, plan: Plan, *, regrouped: bool
) -> tuple[Shard, ReadTotals]:
    """Turns whole episodes into a shard, whose codes follow the order in which labels appear."""
    episodes = at_sorted_rows(frame.get_column(EPISODE), bounds[:-1])
    hashes = episode_hashes(episodes)
    origins, calendar = check_steps(frame, bounds, plan, regrouped=regrouped)
    rows = Block(frame, bounds, plan)
    units = hashes if plan.cluster is None else episode_values.cluster_hashes(rows, plan.cluster)
    coded = _coded(rows)
    columns: dict[str, np.ndarray] = {key: rows.arranged(coded[key].codes) for key in coded}
    for key, column in plan.numbers.items():
        columns[key] = rows.moved(*rows.numbers(column, "feature"), column, "feature")
    for derived in plan.derived:
        for key, made in derived.encode(rows, np.repeat(units, np.diff(rows.bounds))).items():
            if isinstance(made, Coded):
                coded[key] = made
            columns[key] = rows.arranged(made.codes if isinstance(made, Coded) else made)
    if plan.fields:
        columns[WIDE] = _matrix(rows, plan.fields)

    order = slice(None) if rows.count == len(hashes) else rows.arrangement.order().astype(np.intp)
    if plan.segment is not None:
        segments = of_episodes(rows, rows.labels(plan.segment), plan.segment, "segment")
        coded[SEGMENT] = Coded.of([segments])
        columns[SEGMENT] = coded[SEGMENT].codes[order]
    cut = episode_values.censored(rows)
    summed = {key: episode_values.summed_column(rows, key, coded[CELL]) for key in plan.rewards}
    row_propensity, cell_propensity = _propensities(rows, coded[CELL])
    shard = Shard(
        starts=rows.arrangement.starts(),
        cell=columns.pop(CELL),
        rewards=tuple(rewards for rewards, _ in summed.values()),
        row_propensity=row_propensity,
        cell_propensity=cell_propensity,
        episode_hash=hashes[order],
        censored=cut[order] if cut is not None and cut.any() else None,
        columns=columns,
        weight=None if plan.weight is None else sample_weights(rows, plan.weight)[order],
        cluster_hash=None if plan.cluster is None else units[order],
    )
    alive, labels = np.diff(shard.starts), {key: [(0, coded[key].labels)] for key in coded}
    lost = np.zeros(0, np.int64) if cut is None else rows.lengths[cut] - 1
    facts = {key: [facts] for key, (_, facts) in summed.items()}
    counts = frame.height, alive, np.bincount(lost, minlength=len(alive))
    return shard, ReadTotals(*counts, origins, calendar, [_span(episodes)], facts, labels)


def _coded(rows: Block) -> dict[str, Coded]:
    plan = rows.plan
    choice = [pl.zeros(rows.count, pl.Int8, eager=True) if plan.dosed else rows.action]
    choice[0] = choice[0].alias(ACTION)
    if rows.available is not None:
        choice.append(rows.available.alias(AVAILABLE))
    coded = {}
    for index, observation in enumerate(plan.observations):
        seen = [rows.seen[name] for name in observation.coded]
        seen = seen or [pl.Series(ANY, np.zeros(rows.count, np.int8))]
        coded[cell_key(index)] = Coded.of(seen + choice)
    coded |= {key: Coded.of([rows.labels(column)]) for key, column in plan.labels.items()}
    if plan.counted is not None:
        strata = [*map(rows.labels, plan.counted)] or [rows.seen[n] for n in plan.declared_names]
        coded[COUNTED] = Coded.of([part.alias(str(at)) for at, part in enumerate(strata)] + choice)
    return coded


def _propensities(rows: Block, cells: Coded) -> tuple[Floats, None] | tuple[None, Floats]:
    """Gives the propensity of each row or, if that says as much, of each cell."""
    given = rows.plan.propensity
    if given is None and rows.plan.infers:
        given = UNKNOWN_PROPENSITY
    if not isinstance(given, Column):
        if given is None or rows.available is None:
            return None, np.full(len(cells.first_rows), given or 1.0)
        return rows.arranged(np.where(rows.available.to_numpy(), given, 1.0)), None
    values, numbers = rows.numbers(given, "propensity")
    if rows.plan.infers:
        numbers = numbers.fill_nan(None).fill_null(UNKNOWN_PROPENSITY)
    if rows.available is not None:
        numbers = numbers.set(~rows.available, 1.0)
    if not numbers.has_nulls():
        by_cell = _native.data.shared_values(cells.codes, cells.first_rows, chunks(numbers))
        if by_cell is not None and sys.float_info.min <= by_cell.min() <= by_cell.max() <= 1:
            return None, by_cell
    return rows.moved(values, numbers, given, "propensity"), None


def _matrix(rows: Block, fields: Sequence[Field]) -> Singles:
    """Gives the values of a wide observation as [rows, values], in the shard's order."""
    parts = [field.stored(rows.seen[field.name]) for field in fields]
    out = np.empty(rows.count * sum(field.width for field in fields), np.float32)
    if not rows.arrangement.singles(parts, out):
        for name, part in zip((wide.name for wide in fields), parts, strict=True):
            if (wrong := pl.Series(np.count_nonzero(np.isinf(part), axis=1) > 0)).any():
                need = "finite, or null where it is not known"
                rows.refuse(wrong, rows.seen[name], Column.of(name), "observation", need)
    return out.reshape(rows.count, -1)


def _span(episodes: pl.Series) -> tuple[int, int] | None:
    if not (episodes.dtype.is_integer() and is_narrow(episodes.dtype)):
        return None
    labels = episodes.to_numpy()
    return (int(labels[0]), int(labels[-1])) if np.all(labels[1:] > labels[:-1]) else None
