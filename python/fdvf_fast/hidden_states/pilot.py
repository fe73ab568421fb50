"""A bounded sample of whole episodes, chosen by their hashes."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from fdvf_fast.arrays import Codes, Flags, Floats, Integers
from fdvf_fast.features.alphabet import Alphabet
from fdvf_fast.store.shard import Shard
from fdvf_fast.store.store import Scratch
from fdvf_fast.study import Scope, Study, episode_lengths

PILOT_ROWS = 1_500_000

_Sample = tuple[Integers, NDArray[np.uint64], Flags, Codes, Floats]


@dataclass(frozen=True)
class Pilot:
    """Laid out as a shard is, with episodes of one length in order of hash."""

    starts: Integers
    codes: Codes
    reward: Floats
    censored: Flags
    hashes: NDArray[np.uint64]

    @property
    def episodes(self) -> int:
        return len(self.censored)

    @property
    def lengths(self) -> Integers:
        return episode_lengths(self.starts)

    @staticmethod
    def of(study: Study, alphabet: Alphabet, size: int = PILOT_ROWS) -> "Pilot":
        """About `size` rows, and at least some dozens of episodes."""
        share = size / int(study.alive.sum())
        share = max(share, 50 / study.episodes)
        limit = min(int(share * 2**64), 2**64 - 1)
        parts = zip(*study.store.map(_sample, study.scope, alphabet, limit), strict=True)
        lengths, hashes, censored, codes, reward = (np.concatenate(part) for part in parts)
        order = np.lexsort((hashes, -lengths))
        alive = len(lengths) - np.cumsum(np.bincount(lengths))[:-1]
        starts = np.append(0, np.cumsum(alive))
        step, episode = ragged_indices(alive)
        rows = (np.cumsum(lengths) - lengths)[order][episode] + step
        return Pilot(starts, codes[rows], reward[rows], censored[order], hashes[order])


def ragged_indices(sizes: Integers) -> tuple[Integers, Integers]:
    """For runs of the given sizes, end to end: each entry's run, and its place in the run."""
    run = np.repeat(np.arange(len(sizes)), sizes)
    return run, np.arange(len(run)) - np.repeat(np.cumsum(sizes) - sizes, sizes)


def _sample(
    shard: Shard, scratch: Scratch, scope: Scope, alphabet: Alphabet, limit: int
) -> _Sample:
    """The chosen episodes, one after another."""
    chosen = np.flatnonzero(shard.episode_hash <= np.uint64(limit))
    lengths = episode_lengths(scope.starts(shard))[chosen]
    episode, step = ragged_indices(lengths)
    rows = shard.starts[step] + chosen[episode]
    censored = np.zeros(len(chosen), np.bool_) if shard.censored is None else shard.censored[chosen]
    codes, reward = alphabet.codes(shard, scratch)[rows], scope.reward(shard, scratch)[rows]
    return lengths, shard.episode_hash[chosen], censored, codes, reward
