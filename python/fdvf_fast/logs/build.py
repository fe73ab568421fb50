"""From a block of whole episodes to a shard: evaluate, validate, code, transpose."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import polars as pl

from fdvf_fast.arrays import Singles
from fdvf_fast.logs.episode_values import censored, cluster_hashes, of_episodes, sample_weights
from fdvf_fast.logs.episodes import Block, ScatteredError, episode_hashes
from fdvf_fast.logs.plan import Plan, summed_part
from fdvf_fast.logs.row_chances import Applied, propensities
from fdvf_fast.logs.rows import Allocate, Coded, Rows
from fdvf_fast.logs.steps import Origins, check_steps
from fdvf_fast.logs.wide import WIDE, Field
from fdvf_fast.sources.columns import EPISODE, Column, at_sorted_rows, is_narrow
from fdvf_fast.store.shard import Shard

CELL = "__fdvf_cell"
COUNTED = "__fdvf_counted"
SEGMENT = "__fdvf_segment"
ANY = "__fdvf_any"
"""Stands for the observation in cells that have none of its columns."""
ACTION = "__fdvf_action"
AVAILABLE = "__fdvf_available"


@dataclass(frozen=True)
class Draft:
    """A shard whose codes are still its own."""

    shard: Shard
    labels: dict[str, pl.DataFrame]
    """For `CELL` and each coded column, the labels of each code."""
    origins: Origins | None
    span: tuple[int, int] | None
    """The first and last episode label, if the labels are integers that increase."""
    unlogged: dict[str, dict[object, str]]
    """For each target's column, the actions that it takes and this shard lacks, each with a
    place."""


def build(block: Block, plan: Plan, allocate: Allocate, *, regrouped: bool) -> Draft:
    episodes = at_sorted_rows(block.frame.get_column(EPISODE), block.bounds[:-1])
    hashes, span = episode_hashes(episodes), _span(episodes)
    if not regrouped and span is None and has_repeats(hashes):
        raise ScatteredError
    origins = check_steps(block, plan, regrouped=regrouped)
    rows = Rows(block, plan, allocate)
    units = hashes if plan.cluster is None else cluster_hashes(rows, plan.cluster)
    coded = _coded(rows)
    columns: dict[str, np.ndarray] = {key: rows.arranged_codes(coded[key]) for key in coded}
    columns |= {key: rows.numbers(column, "feature") for key, column in plan.numbers.items()}
    unlogged = {}
    for key, rule in plan.rules.items():
        applied = Applied(rows, rule, units)
        columns[key], unlogged[key] = rows.arranged(applied.probability()), applied.unlogged()
    if plan.wide is not None:
        columns[WIDE] = _matrix(rows, plan.wide.fields)
    order = rows.arrangement.order()
    if plan.segment is not None:
        segments = of_episodes(rows, rows.labels(plan.segment), plan.segment, "segment")
        coded[SEGMENT] = Coded.of([segments])
        columns[SEGMENT] = coded[SEGMENT].codes[order]
    cut = censored(rows)
    rewards = tuple(rows.numbers(own, summed_part(key)) for key, own in plan.rewards.items())
    row_propensity, cell_propensity = propensities(rows, coded[CELL], units)
    shard = Shard(
        starts=rows.arrangement.starts(),
        cell=columns.pop(CELL),
        rewards=rewards,
        row_propensity=row_propensity,
        cell_propensity=cell_propensity,
        episode_hash=hashes[order],
        censored=cut[order] if cut is not None and cut.any() else None,
        columns=columns,
        weight=None if plan.weight is None else sample_weights(rows, plan.weight)[order],
        cluster_hash=None if plan.cluster is None else units[order],
    )
    labels = {key: coded[key].labels for key in coded}
    return Draft(shard, labels, origins, span, unlogged)


def _coded(rows: Rows) -> dict[str, Coded]:
    plan, choice = rows.plan, [rows.action.alias(ACTION)]
    if rows.available is not None:
        choice.append(rows.available.alias(AVAILABLE))
    seen = [rows.seen[name] for name in plan.cell_names]
    coded = {CELL: Coded.of((seen or [pl.Series(ANY, np.zeros(rows.count, np.int8))]) + choice)}
    coded |= {key: Coded.of([rows.labels(column)]) for key, column in plan.labels.items()}
    if plan.counted is not None:
        strata = [*map(rows.labels, plan.counted)] or [rows.seen[n] for n in plan.declared_names]
        coded[COUNTED] = Coded.of([own.alias(str(at)) for at, own in enumerate(strata)] + choice)
    return coded


def _matrix(rows: Rows, fields: Sequence[Field]) -> Singles:
    """[rows, values], in the shard's order."""
    parts = [field.stored(rows.seen[field.name]) for field in fields]
    out = rows.allocate(rows.count * sum(field.width for field in fields), np.float32)
    if not rows.arrangement.singles(parts, out):
        for field, part in zip(fields, parts, strict=True):
            if (wrong := pl.Series(np.count_nonzero(np.isinf(part), axis=1) > 0)).any():
                need = "finite, or null where it is not known"
                rows.refuse(
                    wrong, rows.seen[field.name], Column.of(field.name), "observation", need
                )
    return out.reshape(rows.count, -1)


def has_repeats(hashes: np.ndarray) -> bool:
    ordered = np.sort(hashes)
    return bool(np.any(ordered[1:] == ordered[:-1]))


def _span(episodes: pl.Series) -> tuple[int, int] | None:
    if not (episodes.dtype.is_integer() and is_narrow(episodes.dtype)):
        return None
    labels = episodes.to_numpy()
    return (int(labels[0]), int(labels[-1])) if np.all(labels[1:] > labels[:-1]) else None
