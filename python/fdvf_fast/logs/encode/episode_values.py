"""An episode has one cluster, weight, segment and outcome, and may have been cut off.

Each segment gets shards of its own, so that one pass serves them all.
"""

from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np
import polars as pl

from fdvf_fast import _native
from fdvf_fast.arrays import Flags, Floats, Hashes
from fdvf_fast.errors import InputError
from fdvf_fast.logs.encode.block import Block, Coded
from fdvf_fast.logs.ingest.episodes import episode_hashes
from fdvf_fast.sources.columns import Column, at_sorted_rows, chunks, is_text
from fdvf_fast.sources.faults import POLARS_ERRORS, shown
from fdvf_fast.sources.text import MISSING
from fdvf_fast.store.shard import Shard

SEGMENT = "__fdvf_segment"
MOST_SEGMENTS = 200
NO_SEGMENT = "(missing)"
_FIRST_EPISODES = 64


def of_episodes(rows: Block, values: pl.Series, column: Column, part: str) -> pl.Series:
    """Gives the one value that each episode has, and refuses an episode with two."""
    first, runs = rows.bounds[:-1], values.rle_id()
    changing = runs.gather(first) != runs.gather(rows.bounds[1:] - 1)
    if changing.any():
        start = int(first[changing.arg_true()[0]])
        wrong = (runs > runs[start]).fill_null(False)
        need = f"the same throughout an episode, and this one starts with {shown(values[start])}"
        rows.refuse(wrong, values, column, part, need)
    return at_sorted_rows(values, first)


def cluster_hashes(rows: Block, column: Column) -> Hashes:
    labels = rows.labels(column)
    if labels.has_nulls():
        need = "a label; an episode that shares nothing with others needs one of its own"
        rows.refuse(labels.is_null(), labels, column, "cluster", need)
    return episode_hashes(of_episodes(rows, labels, column, "cluster"))


def sample_weights(rows: Block, column: Column) -> Floats:
    values, numbers = rows.numbers(column, "sample weight")
    wrong = ~((numbers >= 0) & numbers.is_finite()).fill_null(False)
    if wrong.any():
        rows.refuse(wrong, values, column, "sample weight", "a finite number, 0 or more")
    return of_episodes(rows, numbers, column, "sample weight").to_numpy()


def censored(rows: Block) -> Flags | None:
    """Tells for each episode whether it was cut off before the horizon."""
    column = rows.plan.truncated
    if column is None:
        return None
    flags = rows.flags(column, "truncated=").to_numpy()
    short = rows.lengths < (rows.plan.horizon or np.inf)
    last = flags[rows.bounds[1:] - 1]
    early = flags & np.repeat(short & ~last, np.diff(rows.bounds))
    if early.any():
        need = "true on the last row too, since an episode is cut off after its last row"
        rows.refuse(pl.Series(early), rows.values(column), column, "flag truncated=", need)
    return np.asarray(last & short)


def refuse_many(count: int, column: Column) -> None:
    if count > MOST_SEGMENTS:
        raise InputError(
            f"by= takes up to {MOST_SEGMENTS} segments, and {column.title} has at least {count:,} "
            "values. Group them into fewer."
        )


def segment_names(labels: pl.Series, column: Column) -> tuple[str, ...]:
    refuse_many(len(labels), column)
    try:
        names = labels.cast(pl.String).to_list()
    except POLARS_ERRORS:
        # Polars has no text for durations, lists, or bytes that are not UTF-8.
        names = [None if label is None else str(label) for label in labels.to_list()]
    missing = NO_SEGMENT
    while missing in names:
        missing += "*"
    return tuple(missing if name is None else name for name in names)


def split_by_segment(shard: Shard) -> list[Shard]:
    columns = dict(shard.columns)
    codes, whole = columns.pop(SEGMENT), replace(shard, columns=columns)
    present = np.flatnonzero(np.bincount(codes)).tolist()
    return [replace(whole.take(np.flatnonzero(codes == code)), segment=code) for code in present]


class RewardFacts(NamedTuple):
    """Reading finds out these facts about each summed column."""

    last_outcome: int = 0
    """An outcome other than 0 comes after as many as this many steps."""
    repeats: float = 0.0
    """So many rows repeat an episode's unusual reward. It is -inf if a reward ever changes."""

    @staticmethod
    def of_log(blocks: Sequence["RewardFacts"]) -> "RewardFacts":
        last_outcomes, repeats = zip(*blocks, strict=True)
        return RewardFacts(max(last_outcomes), sum(repeats))


def summed_column(rows: Block, key: str, cells: Coded) -> tuple[Floats, RewardFacts]:
    """Gives the rewards of one summed column, in the shard's order."""
    column, at_end = rows.plan.rewards[key], rows.plan.at_end[key]
    if at_end:
        return _outcome_at_end(rows, column)
    values, numbers = rows.numbers(column, part := rows.plan.part_of(key))
    rewards = rows.moved(values, numbers, column, part)
    return rewards, RewardFacts(repeats=_repeats(rows, numbers, cells) if at_end is None else 0.0)


def _outcome_at_end(rows: Block, column: Column) -> tuple[Floats, RewardFacts]:
    whole = rows.whole()
    values, numbers = whole.numbers(column, "outcome")
    unreadable = numbers.is_infinite().fill_null(False)
    if is_text(values.dtype):
        written = ~values.cast(pl.String).str.strip_chars().is_in(["", *MISSING]).fill_null(True)
        unreadable |= written & numbers.is_null()
    if unreadable.any():
        whole.refuse(unreadable, values, column, "outcome", "a finite number")
    given, firsts, lasts = numbers.to_numpy(), whole.bounds[:-1], whole.bounds[1:] - 1
    outcomes = np.fmax.reduceat(given, firsts)
    if (differs := given < np.repeat(outcomes, rows.lengths)).any():
        other = outcomes[np.searchsorted(lasts, differs.argmax())]
        need = (
            f"null or the same throughout an episode, and this one also has {shown(other)}. For "
            f"the value in the last row, pass outcome={column.code}.last(). To sum all rows, name "
            "it by reward="
        )
        whole.refuse(pl.Series(differs), values, column, "outcome", need)
    cut = np.zeros(len(lasts), bool)
    if (truncated := rows.plan.truncated) is not None:
        cut = whole.flags(truncated, "truncated=").to_numpy()[lasts]
    if (missing := np.isnan(outcomes) & ~cut).any():
        need = (
            "known in some row of each episode. If a missing one means 0, pass "
            f"outcome={column.code}.max().fill_null(0). If the episode was lost before its end, "
            "mark it by truncated="
        )
        whole.refuse(pl.Series(np.repeat(missing, rows.lengths)), values, column, "outcome", need)
    # An episode that was cut off ends one step later at the earliest.
    last_outcome = (rows.lengths + cut)[np.abs(outcomes) > 0].max(initial=0)
    rewards = np.zeros(rows.count)
    reached = ~cut & (rows.lengths == np.diff(rows.bounds))
    rewards[rows.bounds[1:][reached] - 1] = outcomes[reached]
    return rows.arranged(rewards), RewardFacts(int(last_outcome))


def _repeats(rows: Block, rewards: pl.Series, cells: Coded) -> float:
    """Counts the evidence that a reward is an outcome which was copied into every row.

    The commonest value is no evidence, nor is a price that the observation and action settle.
    """
    if rows.count == len(rows.lengths):
        return 0.0
    for bounds in rows.bounds[:_FIRST_EPISODES], rows.bounds:
        given, firsts = rewards.head(int(bounds[-1])).to_numpy(), bounds[:-1]
        if np.any(given != np.repeat(given[firsts], np.diff(bounds))):
            return -np.inf
    if _native.data.shared_values(cells.codes, cells.first_rows, chunks(rewards)) is not None:
        return 0.0
    by_value = np.bincount(np.unique(given[firsts], return_inverse=True)[1], np.diff(bounds) - 1)
    return float(by_value.sum() - by_value.max())
