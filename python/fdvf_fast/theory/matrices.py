"""The belief matrix B and the outcome matrix O are built over a model's paths, or over a log's."""

from collections import deque
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from functools import cached_property, partial
from typing import Any, TypeAlias

import numpy as np
import polars as pl
from scipy.sparse import csc_array, hstack

from fdvf_fast import _native
from fdvf_fast._native import theory
from fdvf_fast.arrays import Codes, Floats, Indices, code_type
from fdvf_fast.errors import InputError
from fdvf_fast.loading import load
from fdvf_fast.logs.dataset import Dataset
from fdvf_fast.logs.encode.vocabulary import Vocabulary
from fdvf_fast.model.checks import whole_number
from fdvf_fast.model.tables import cell_codes
from fdvf_fast.store.shard import Shard
from fdvf_fast.theory.functions import check_whole_futures, paths_only
from fdvf_fast.theory.setting import Setting
from fdvf_fast.theory.sources import Enumeration, Gathered
from fdvf_fast.threads import ordered_map

PathColumns: TypeAlias = "csc_array[np.float64]"

NONE = np.iinfo(np.uint32).max
"""This is the cell of a step after an episode's end."""
MAX_BYTES = 4 << 30
_NUMBERS_PER_BATCH = 1 << 19
_STATE = "state"
_LARGEST_STATE_CODE = 1_000_000


@dataclass(frozen=True, eq=False)
class PathMatrix:
    """`matrix` is B or O at one step: each column is a belief b(τ), or an outcome vector u(f)."""

    step: int
    matrix: PathColumns
    _describe: Callable[[], pl.DataFrame] = field(repr=False)

    @cached_property
    def index(self) -> pl.DataFrame:
        """It has a row per column, with `observation_t` and `action_t` for each step t of the path.

        They are null after an episode's end. From a model, histories have their `probability`
        and futures the `reward` R⁺, or its mean given the future under a flat prior on the state.
        From a log, paths have their number of `episodes`.
        """
        return self._describe()


def columns_of(parts: tuple[Floats, Indices, Indices], rows: int) -> PathColumns:
    values, indices, starts = parts
    if len(values) > np.iinfo(np.int32).max:
        raise InputError(f"the matrix would have {len(values):,} entries, above the limit of 2³¹")
    compressed = values, indices.view(np.int32), starts.view(np.int32)
    return csc_array(compressed, shape=(rows, len(starts) - 1))


def batches(source: Enumeration) -> Iterator[Gathered]:
    """Lists the paths of the source's one step, in the form that the Rust `Listing` gives."""
    size = max(_NUMBERS_PER_BATCH // (source.setting.tables.states + source.length), 1)
    listing = partial(theory.Visitor.listing, source.futures, source.steps[0], size)
    return (batch for batch in source.stream(listing) if len(batch["masses"]))


def path_matrix(source: Enumeration, parts: Iterable[Gathered]) -> PathMatrix:
    """Joins some of the source's batches."""
    tables, futures, step = source.setting.tables, source.futures, source.steps[0]
    vectors: list[Any] = [csc_array((tables.states, 0))]
    cells, summaries = [np.zeros((0, source.length), np.uint32)], [np.zeros(0)]
    for batch in parts:
        vectors.append(columns_of(batch["vectors"], tables.states))
        cells.append(batch["cells"].reshape(len(batch["masses"]), source.length))
        summaries.append(batch["rewards" if futures else "masses"])
    summary = pl.Series("reward" if futures else "probability", np.concatenate(summaries))
    index = partial(_index, np.concatenate(cells), step if futures else 0, tables.actions, summary)
    return PathMatrix(step, hstack(vectors, format="csc"), index)


def _index(cells: Indices, first_step: int, actions: int, summary: pl.Series) -> pl.DataFrame:
    columns = []
    for step, by_path in enumerate(cells.T, first_step):
        codes = pl.Series(by_path).replace(NONE, None).cast(pl.Int64)
        columns.append((codes // actions).cast(pl.Int32).alias(f"observation_{step}"))
        columns.append((codes % actions).cast(pl.Int32).alias(f"action_{step}"))
    return pl.DataFrame([*columns, summary])


def whole_matrix(source: Enumeration) -> PathMatrix:
    length = source.length
    size = source.counts.paths[length] * 12 * (source.setting.tables.states + length + 1)
    if size > MAX_BYTES:
        raise InputError(
            f"the matrix of step {source.steps[0]} has {source.counts.describe(length)} columns,"
            f" which could take {size / 2**30:,.1f} GiB, above the limit of {MAX_BYTES >> 30} GiB:"
            " take them in batches from `histories` or `futures`"
        )
    return path_matrix(source, batches(source))


@dataclass(frozen=True)
class Matrices:
    """B and O have a row for each of the `states`, and a column for each distinct logged path."""

    beliefs: Mapping[int, PathMatrix]
    outcomes: Mapping[int, PathMatrix]
    states: pl.Series


class _Tree:
    """A log's histories or futures share prefixes or suffixes, and are grown a step at a time."""

    def __init__(self, futures: bool, cells: list[Codes], vocabulary: Vocabulary) -> None:
        self.futures, self.cells, self.vocabulary = futures, cells, vocabulary
        self.grouping = _native.theory.Grouping()
        self.paths = 0

    def grow(self, wanted: set[int]) -> Iterator[int]:
        """Yields each step on the way to those wanted, with `grouping` at that step."""
        last = len(self.cells) - 1
        for step in range(last, min(wanted) - 1, -1) if self.futures else range(max(wanted) + 1):
            self.paths = self.grouping.extend(self.added_cells(step), self.vocabulary.cells)
            yield step

    def added_cells(self, step: int) -> Codes:
        cells = self.cells[step]
        if self.futures:
            return cells
        return self.cells[step - 1][: len(cells)] if step else np.zeros_like(cells)

    def count(self, states: Codes, rows: int) -> PathColumns:
        # NumPy backs large blocks with huge pages, which spares most of the page faults.
        most = min(len(states), self.paths * rows)
        values = np.empty(most)
        indices, starts = np.split(np.empty(most + self.paths + 1, np.uint32), [most])
        self.grouping.count_states(self.futures, states, rows, (values, indices, starts))
        return columns_of((values[: starts[-1]], indices[: starts[-1]], starts), rows)

    def matrix(self, step: int, columns: PathColumns) -> PathMatrix:
        index = partial(_logged_index, self.futures, self.cells, self.vocabulary, step)
        return PathMatrix(step, columns, index)


def _logged_index(
    futures: bool, cells: list[Codes], vocabulary: Vocabulary, step: int
) -> pl.DataFrame:
    """Grows the tree again, which costs no more than the index does, and spares storing it."""
    tree = _Tree(futures, cells, vocabulary)
    deque(tree.grow({step}), 0)
    _, examples, episodes = map(pl.Series, tree.grouping.describe())
    actions = vocabulary.actions.gather(vocabulary.cell_action)
    labels = vocabulary.observations[vocabulary.cell_observation].with_columns(actions)
    columns = []
    for shown in range(step, len(cells)) if futures else range(step):
        codes = pl.Series(cells[shown]).gather(examples, null_on_oob=True)
        columns += [column.gather(codes).alias(f"{column.name}_{shown}") for column in labels]
    return pl.DataFrame([*columns, episodes.alias("episodes")])


def count_matrices(
    logs: Any,
    state: str | pl.Expr = "state",
    *,
    horizon: int | None = None,
    steps: Iterable[int] | None = None,
) -> Matrices:
    """Counts B and O as frequencies, from a log that records its hidden state.

    A column of B holds the shares of a history's episodes in each state. A row of O holds the
    shares of a state's episodes that go on to each future, and is empty if it has none. States
    that are small whole numbers are row numbers; other labels take rows in sorted order.
    """
    with load(paths_only(logs), horizon=horizon, labels={_STATE: state}) as (dataset,):
        check_whole_futures(dataset, None)
        wanted = _wanted_steps(steps, dataset)
        cells, states = _by_step(dataset, _STATE)
        labels = dataset.labels[_STATE]
    if labels.dtype.is_integer() and labels.is_between(0, _LARGEST_STATE_CODE).all():
        rows = labels.to_numpy()
        labels = pl.int_range(int(rows.max()) + 1, eager=True).alias(_STATE)
        if len(rows) < len(labels):
            states = [rows.astype(code_type(len(labels)))[codes] for codes in states]

    def counted(futures: bool) -> Iterator[None]:
        tree = _Tree(futures, cells, dataset.vocabulary)
        for step in tree.grow(wanted):
            if step in wanted:
                found[futures][step] = tree.matrix(step, tree.count(states[step], len(labels)))
            yield

    # The two trees grow side by side, a step to a task, so that Ctrl-C is never kept waiting.
    found: tuple[dict[int, PathMatrix], ...] = {}, {}
    sides = counted(False), counted(True)
    for _ in range(dataset.steps):
        deque(ordered_map(lambda side: next(side, None), sides), 0)
    return Matrices(found[0], dict(sorted(found[1].items())), labels)


def restrict_matrices(setting: Setting, logs: Any, steps: Iterable[int] | None) -> Matrices:
    tables = setting.tables
    with load(paths_only(logs), horizon=setting.horizon) as (dataset,):
        check_whole_futures(dataset, setting)
        wanted, (cells,) = _wanted_steps(steps, dataset), _by_step(dataset)
        codes = cell_codes(dataset.vocabulary, *tables.codebooks)

    def computed(futures: bool) -> dict[int, PathMatrix]:
        tree, found = _Tree(futures, cells, dataset.vocabulary), {}
        vectors, masses = tables.initial[None], np.ones(1)
        for step in tree.grow(wanted):
            if 8 * tables.states * tree.paths > MAX_BYTES:
                raise InputError(
                    f"step {step} has {tree.paths:,} distinct paths of {tables.states} states,"
                    f" above the limit of {MAX_BYTES >> 30} GiB: pass fewer episodes"
                )
            if futures or step:
                parents, examples, _ = tree.grouping.describe()
                added = tree.added_cells(step)[examples]
                extend, at = setting.native.extend, step - (not futures)
                vectors, factors = extend(futures, at, vectors, parents, added, codes)
                masses = np.append(masses, 1.0)[np.minimum(parents, len(masses))] * factors
            if step in wanted:
                parts = _native.theory.compress(vectors, masses if futures else None)
                found[step] = tree.matrix(step, columns_of(parts, tables.states))
        return dict(sorted(found.items()))

    return Matrices(computed(False), computed(True), pl.Series(_STATE, tables.origin))


def _wanted_steps(steps: Iterable[int] | None, dataset: Dataset) -> set[int]:
    if steps is None:
        return set(range(dataset.steps))
    if not isinstance(steps, Iterable) or not (given := list(steps)):
        raise InputError(f"steps must list at least one step, not {steps!r}")
    return {whole_number("a step", step, 0, dataset.steps - 1) for step in given}


def _copied(shard: Shard, keys: tuple[str, ...]) -> tuple[Any, list[Codes]]:
    columns = shard.cell, *(shard.columns[key] for key in keys)
    return np.array(shard.starts), [np.array(column) for column in columns]


def _by_step(dataset: Dataset, *keys: str) -> list[list[Codes]]:
    """Splits the cells and the named columns of all shards by step, longest episodes first."""
    parts = dataset.store.map(_copied, keys)
    starts = np.append(0, np.cumsum(dataset.alive))
    merged = [np.empty(starts[-1], column.dtype) for column in parts[0][1]]
    # Episodes of one length stay together, in the order of their shards.
    next_free = np.append(dataset.alive[1:], 0)
    for offsets, columns in parts:
        alive = np.append(np.diff(offsets), 0)
        for last in np.flatnonzero(np.diff(alive)):
            first, count = alive[last + 1], alive[last] - alive[last + 1]
            sources, targets = offsets[: last + 1] + first, starts[: last + 1] + next_free[last]
            for source, target in zip(sources, targets, strict=True):
                for whole, column in zip(merged, columns, strict=True):
                    whole[target : target + count] = column[source : source + count]
            next_free[last] += count
    return [np.split(whole, starts[1:-1]) for whole in merged]
