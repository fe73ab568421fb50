"""The belief matrix B and the outcome matrix O are listed from a model."""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field
from functools import cached_property, partial
from typing import Any, TypeAlias

import numpy as np
import polars as pl
from scipy.sparse import csc_array, hstack

from fdvf_fast._native import theory
from fdvf_fast.arrays import Floats, Indices
from fdvf_fast.errors import InputError
from fdvf_fast.theory.sources import Enumeration, Gathered

PathColumns: TypeAlias = "csc_array[np.float64]"

NONE = np.iinfo(np.uint32).max
"""This is the cell of a step after an episode's end."""
MAX_BYTES = 4 << 30
_NUMBERS_PER_BATCH = 1 << 19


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
