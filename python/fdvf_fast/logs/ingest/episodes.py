"""Episodes in a stream of rows: their hashes, their bounds, and blocks of whole ones."""

from collections.abc import Iterable, Iterator

import numpy as np
import polars as pl

from fdvf_fast import _native
from fdvf_fast.arrays import Hashes, Integers
from fdvf_fast.errors import InputError
from fdvf_fast.logs.schema.plan import Plan
from fdvf_fast.sources import columns
from fdvf_fast.sources.columns import EPISODE, Column, is_narrow, is_text, nan_as_null, physical
from fdvf_fast.sources.faults import explained, listed, shown
from fdvf_fast.sources.source import Frame, batches

Blocks = Iterator[tuple[pl.DataFrame, Integers]]
"""Each block has the rows of one shard, of which episode i has `bounds[i]:bounds[i + 1]`."""

_SPELLED_NUMBER = r"^0*([0-9]+?)(\.0*)?$"
_NUMBER = "__fdvf_number"
_COMPARED_EPISODES = 100_000
_HALVED_ROWS, _HALVED_EPISODES = 1 << 17, 1 << 9


class ScatteredError(Exception):
    """The rows turn out not to be in episode order, so they must be regrouped."""


def episode_hashes(labels: pl.Series, seed: int = 0) -> Hashes:
    """Hashes each label, alike whatever its width or encoding, and in every process."""
    if isinstance(labels.dtype, pl.Struct):
        hashes = np.full(len(labels), seed, np.uint64)
        for field in labels.struct.unnest():
            hashes = _native.data.mix(hashes ^ episode_hashes(field, seed))
        return hashes
    if is_text(labels.dtype) or not is_narrow(physical(labels).dtype):
        return _native.data.text_hashes(columns.as_text(labels), seed)
    values = physical(labels).to_numpy()
    if values.dtype.kind == "f":
        values = values.astype(np.float64)
        whole = (values == np.floor(values)) & (np.abs(values) < 2.0**53)
        values = np.where(whole, np.where(whole, values, 0).astype(np.int64), values.view(np.int64))
    return _native.data.mix(values.astype(np.int64, copy=False).view(np.uint64))


def label_changes(labels: pl.Series) -> Integers:
    """Finds the rows whose label differs from that of the row before."""
    if isinstance(labels.dtype, pl.String):
        return _native.data.text_changes(labels)
    if isinstance(labels.dtype, pl.Struct):
        return np.unique(np.concatenate([label_changes(part) for part in labels.struct.unnest()]))
    return _native.data.changes(columns.integer_keys(labels))


def checked_batches(frame: Frame, plan: Plan, first_row: int = 0) -> Iterator[pl.DataFrame]:
    """Yields the log's batches, and refuses a row that does not name its episode."""
    for batch in batches(frame, rows=plan.shard_rows // 4):
        labels = batch.get_column(EPISODE)
        parts = labels.struct.unnest().get_columns() if len(plan.episode) > 1 else [labels]
        for column, part in zip(plan.episode, parts, strict=False):
            known = nan_as_null(part)
            if known.has_nulls():
                row = int(known.is_null().arg_true()[0])
                raise InputError(
                    f"The episode, {column.title}, is {shown(part[row])} in row "
                    f"{first_row + row + 1} of the log, counting from 1 without the header."
                )
            if part.dtype.is_float():
                _refuse_inexact(part, column)
        if batch.height:
            yield batch
        first_row += batch.height


def _refuse_inexact(labels: pl.Series, column: Column) -> None:
    large = labels.filter(labels.abs() > 2.0 ** (53 if labels.dtype == pl.Float64 else 24))
    if len(large):
        raise InputError(
            f"The episode, {column.title}, has the {labels.dtype} label {shown(large[0])}. Floats "
            "so large merge neighbouring labels: store them as integers or text, in every file."
        )


def ordered_blocks(stream: Iterable[pl.DataFrame], plan: Plan, first_row: int) -> Blocks:
    """Cuts rows that come episode by episode into blocks.

    The log is cut where the first episode starts after each multiple of `shard_rows`. That depends
    neither on the batches nor on where reading began, so workers cut it as one process does.
    """
    held: list[pl.DataFrame] = []
    starts = [np.array([first_row])]
    row, size = first_row, plan.shard_rows
    for batch in stream:
        labels = batch.get_column(EPISODE)
        if plan.episode:
            before_it = [part.get_column(EPISODE).tail(1) for part in held[-1:]]
            found = label_changes(pl.concat([*before_it, labels], rechunk=False))
            found += row - bool(held)
        else:
            found = np.arange(row + (not held), row + batch.height)
        held.append(batch)
        row += batch.height
        while len(found) and found[-1] >= (cut := (first_row // size + 1) * size):
            before = int(np.searchsorted(found, cut))
            bounds = np.concatenate([*starts, found[: before + 1]]) - first_row
            frame = pl.concat(held, rechunk=False)
            yield from even_blocks(frame, bounds, plan)
            held, first_row = [frame.slice(bounds[-1])], int(found[before])
            starts, found = [found[before : before + 1]], found[before + 1 :]
            del frame
        starts.append(found)
    if held:
        bounds = np.concatenate([*starts, [row]]) - first_row
        yield from even_blocks(pl.concat(held, rechunk=False), bounds, plan, row < size)


def even_blocks(frame: pl.DataFrame, bounds: Integers, plan: Plan, is_all: bool = False) -> Blocks:
    """Cuts whole episodes into as few blocks as the limit allows, with equally many in each.

    If they are all of the log, and not very few, they make at least two, for two threads.
    """
    episodes = len(bounds) - 1
    # Single rows would make blocks so small that handling them costs more than their rows.
    count = -(-episodes // (plan.shard_episodes * (8 if episodes == bounds[-1] else 1)))
    if is_all and bounds[-1] >= _HALVED_ROWS and episodes >= _HALVED_EPISODES:
        count = max(count, 2)
    for index in range(count):
        part = bounds[index * episodes // count : (index + 1) * episodes // count + 1]
        yield frame.slice(part[0], part[-1] - part[0]), part - part[0]


def episode_start(frame: Frame, row: int, rows: int) -> int:
    """Finds the first row from `row` on that starts an episode, or gives `rows` if none does."""
    window = 1 << 12
    while row < rows:
        with explained("read the log"):
            labels = frame.lazy().select(EPISODE).slice(row - 1, window + 1).collect().to_series()
        found = label_changes(labels)
        if len(found):
            return row - 1 + int(found[0])
        row, window = row + window, min(8 * window, 1 << 22)
    return rows


def refuse_respelled(frame: Frame, plan: Plan, episodes: int) -> None:
    """Refuses labels such as "007" and "7": a file that was saved again would split episodes."""
    if not all(isinstance(column.source, str) for column in plan.episode):
        return
    labels = frame.lazy().select(EPISODE)
    labels = labels.unnest(EPISODE) if len(plan.episode) > 1 else labels
    with explained("read the log"):
        first = labels.head(1).collect().cast({pl.Categorical: pl.String})
    text = (part for part in first if part.dtype == pl.String)
    spelled = [part.name for part in text if part.str.contains(_SPELLED_NUMBER).all()]
    if not spelled:
        return
    plain = pl.col(spelled).cast(pl.String).str.replace(_SPELLED_NUMBER, "$1")
    number = pl.struct(plain, pl.exclude(spelled)).alias(_NUMBER)
    # A whole file is respelled at once, so a sample shows it, in bounded memory.
    one_in = episodes // _COMPARED_EPISODES + 1
    numbered = (batch.unique().with_columns(number) for batch in batches(labels))
    sample = (rows.filter(episode_hashes(rows[_NUMBER]) % one_in == 0) for rows in numbered)
    distinct = pl.concat(sample).unique()
    twins = distinct.filter(pl.col(_NUMBER).is_duplicated()).sort(_NUMBER, *spelled).drop(_NUMBER)
    if twins.height:
        one, other = (listed(row) for row in twins.head(2).rows())
        parts = ", ".join(f"pl.col({part.name!r}).cast(pl.String)" for part in plan.episode)
        raise InputError(
            f"The episodes {one} and {other} differ only in how a number is spelled. Spell it "
            f"alike in all files or, if they are different episodes, pass episode=[{parts}]."
        )


def episode_name(label: object, plan: Plan) -> str:
    if not plan.episode and isinstance(label, int):
        return f"the episode in row {label + 1}"
    return f"episode {shown(label)}"


def find_episode(frame: Frame, plan: Plan, episode_hash: int) -> str:
    """Names the episode with this hash. Shards keep no labels, so it reads the log again."""
    for batch in batches(frame.select(EPISODE)):
        labels = batch.to_series()
        rows = np.flatnonzero(episode_hashes(labels) == np.uint64(episode_hash))
        if len(rows):
            return episode_name(labels[int(rows[0])], plan)
    return "an episode that is no longer in the log"
