"""A shard is a block of checked, coded episodes."""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from fdvf_fast.arrays import Codes, Flags, Floats, Integers

PIECE_ROWS, FEWEST_IN_PIECE = 1 << 16, 256
_BY_ROW = ("cell", "row_propensity")
_BY_EPISODE = ("episode_hash", "censored", "weight", "cluster_hash")


@dataclass(frozen=True)
class Shard:
    """It holds episodes by step, longest first: row `starts[h] + i` is episode i at step h.

    Every array is contiguous and read-only.
    """

    starts: Integers
    cell: Codes
    """Each row's pair of observation and action is an index into the vocabulary's cells."""
    rewards: tuple[Floats, ...]
    row_propensity: Floats | None
    """Each row has a propensity here, unless `cell_propensity` holds them."""
    episode_hash: NDArray[np.uint64]
    """Each episode has a well-mixed hash of its label, for folds and pilot samples."""
    censored: Flags | None = None
    """This marks the episodes that were cut off before the horizon. It is None if none was."""
    columns: Mapping[str, NDArray[Any]] = field(default_factory=dict)
    """These further columns have a float64 number, or a label's code, for each row."""
    cell_propensity: Floats | None = None
    """If all rows of each cell share a propensity, it is kept here. That halves the shard."""
    weight: Floats | None = None
    cluster_hash: NDArray[np.uint64] | None = None
    segment: int = 0

    @property
    def steps(self) -> int:
        return len(self.starts) - 1

    @property
    def episodes(self) -> int:
        return int(self.starts[1])

    @property
    def weights(self) -> Floats:
        return np.ones(self.episodes) if self.weight is None else self.weight

    @property
    def unit_hash(self) -> NDArray[np.uint64]:
        """Gives the hash of each episode's independent unit, by which folds are drawn."""
        return self.episode_hash if self.cluster_hash is None else self.cluster_hash

    def with_arrays(self, function: Callable[[Any], Any]) -> "Shard":
        """Applies a function to each of its arrays, as when they move to a file and back."""
        names = ("starts", "cell_propensity", *_BY_ROW, *_BY_EPISODE)
        return replace(
            self,
            rewards=tuple(map(function, self.rewards)),
            columns={key: function(column) for key, column in self.columns.items()},
            **{name: function(held) for name in names if (held := getattr(self, name)) is not None},
        )

    def arrays(self) -> list[Any]:
        found: list[Any] = []
        self.with_arrays(found.append)
        return found

    def rows(self, step: int) -> slice:
        """Gives the rows of `step`, which are none past the longest episode."""
        last = len(self.starts) - 1
        return slice(int(self.starts[min(step, last)]), int(self.starts[min(step + 1, last)]))

    def propensity(self, rows: slice | Integers = slice(None)) -> Floats:
        if self.row_propensity is not None:
            return self.row_propensity[rows]
        return np.take(np.asarray(self.cell_propensity), self.cell[rows])

    def with_row_propensity(self, by_row: Floats) -> "Shard":
        return replace(self, row_propensity=by_row, cell_propensity=None)

    def with_cell_propensity(self, by_cell: Floats) -> "Shard":
        if len(by_cell) > len(self.cell):
            return self.with_row_propensity(by_cell.take(self.cell))
        return replace(self, row_propensity=None, cell_propensity=by_cell)

    def alive(self, step: int) -> int:
        rows = self.rows(step)
        return int(rows.stop - rows.start)

    def lengths(self, episodes: Integers) -> Integers:
        """Gives the number of steps of each of these episodes."""
        return np.searchsorted(-np.diff(self.starts), -episodes, side="left").astype(np.int64)

    def places(self) -> tuple[Integers, Integers]:
        """Gives each row's step and episode."""
        return ragged_indices(np.diff(self.starts))

    def leaving(self, steps: int | None = None) -> tuple[Flags, Flags]:
        """Tells which rows of so many steps have a next one, and after which there was a cut."""
        step, episode = ragged_indices(alive := np.diff(self.starts)[:steps])
        goes_on = episode < np.append(alive, 0)[step + 1]
        return goes_on, ~goes_on & (self.censored is not None and self.censored[episode])

    def place(self, row: int) -> tuple[int, int, int]:
        """Gives a row's step, its cell, and the hash of its episode."""
        step = int(np.searchsorted(self.starts, row, side="right")) - 1
        return step, int(self.cell[row]), int(self.episode_hash[row - self.starts[step]])

    def earlier_rows(self) -> Integers:
        """Gives the row before each in its episode. A first row gets itself."""
        alive = np.diff(self.starts)
        return np.arange(self.starts[-1]) - np.repeat(np.append(0, alive[:-1]), alive)

    def first_steps(self, steps: int) -> "Shard":
        """Cuts the shard at this horizon. Its arrays keep their later rows."""
        if self.steps < steps:
            return self
        censored = self.censored
        if censored is not None:
            censored = censored & (np.arange(self.episodes) >= self.alive(steps - 1))
        return replace(self, starts=self.starts[: steps + 1], censored=censored)

    def take(self, episodes: Integers) -> "Shard":
        """Copies some episodes, which must be given longest first."""
        alive = np.searchsorted(-self.lengths(episodes), -np.arange(self.steps))
        alive = alive[alive > 0]
        step, place = ragged_indices(alive)
        rows = self.starts[step] + episodes[place]
        taken: dict[str, Any] = {
            name: array.take(rows if name in _BY_ROW else episodes)
            for name in _BY_ROW + _BY_EPISODE
            if (array := getattr(self, name)) is not None
        }
        return replace(
            self,
            starts=np.append(0, np.cumsum(alive)),
            rewards=tuple(reward.take(rows) for reward in self.rewards),
            columns={key: column.take(rows, axis=0) for key, column in self.columns.items()},
            **taken,
        )

    def pieces(self, first: int = 0, end: int | None = None) -> "Iterator[tuple[Integers, Shard]]":
        """Copies a run of episodes in pieces that fit the cache, each with its rows' places."""
        end = self.episodes if end is None else end
        while first < end:
            size = max(PIECE_ROWS // int(self.lengths(np.array([first]))[0]), FEWEST_IN_PIECE)
            piece = self.take(np.arange(first, min(first + size, end)))
            step, episode = piece.places()
            yield self.starts[step] + first + episode, piece
            first += size

    @staticmethod
    def joined(shards: Sequence["Shard"]) -> "Shard":
        """Joins shards into one, with the episodes of each length in order of hash."""
        lengths = np.concatenate([shard.lengths(np.arange(shard.episodes)) for shard in shards])
        order = np.lexsort((np.concatenate([shard.episode_hash for shard in shards]), -lengths))
        alive = len(lengths) - np.cumsum(np.bincount(lengths))[:-1]
        starts = np.append(0, np.cumsum(alive))
        ranks = np.split(np.argsort(order), np.cumsum([shard.episodes for shard in shards])[:-1])
        places = zip(map(Shard.places, shards), ranks, strict=True)
        rows = [starts[step] + rank[episode] for (step, episode), rank in places]

        def by_row(parts: Iterable[NDArray[Any]]) -> NDArray[Any]:
            first, *others = parts
            whole = np.empty((starts[-1], *first.shape[1:]), first.dtype)
            for places, part in zip(rows, (first, *others), strict=True):
                whole[places] = part
            return whole

        def by_episode(name: str) -> Any:
            parts = [getattr(shard, name) for shard in shards]
            if all(part is None for part in parts):
                return None
            pairs = zip(shards, parts, strict=True)
            filled = [np.zeros(s.episodes, bool) if part is None else part for s, part in pairs]
            return np.concatenate(filled)[order]

        return Shard(
            starts,
            by_row(shard.cell for shard in shards),
            tuple(map(by_row, zip(*(shard.rewards for shard in shards), strict=True))),
            by_row(shard.propensity() for shard in shards),
            columns={key: by_row(s.columns[key] for s in shards) for key in shards[0].columns},
            **{name: by_episode(name) for name in _BY_EPISODE},
        )


def ragged_indices(sizes: Integers) -> tuple[Integers, Integers]:
    """Lays runs of the given sizes end to end, and gives each entry's run and place in it."""
    run = np.repeat(np.arange(len(sizes)), sizes)
    return run, np.arange(len(run)) - np.repeat(np.cumsum(sizes) - sizes, sizes)


def row_steps(shard: Shard) -> Integers:
    return np.repeat(np.arange(shard.steps), np.diff(shard.starts))


def at_rows(table: NDArray[Any], shard: Shard) -> NDArray[Any]:
    """Gives the table's entry for each row. The table's last row serves all later steps."""
    if len(table) == 1:
        return np.asarray(table[0].take(shard.cell))
    return table.take(np.minimum(row_steps(shard), len(table) - 1) * table.shape[1] + shard.cell)
