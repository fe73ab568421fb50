"""The cells and links that features are made of, with observations merged if there are many."""

from dataclasses import dataclass
from functools import reduce

import numpy as np
from numpy.typing import NDArray

from fdvf_fast._native import moments
from fdvf_fast.arrays import Codes, Flags, Integers, code_type
from fdvf_fast.features.design import CELL
from fdvf_fast.store.shard import Shard
from fdvf_fast.store.store import Scratch
from fdvf_fast.study import Scope, Study

Indices = NDArray[np.uint32]


@dataclass(frozen=True, eq=False)
class Alphabet:
    """A per-row column of codes, each standing for an observation and an action."""

    source: str
    observation: Indices
    action: Indices

    @staticmethod
    def of_cells(study: Study) -> "Alphabet":
        vocabulary = study.vocabulary
        return study.shared(
            CELL, lambda: Alphabet(CELL, vocabulary.cell_observation, vocabulary.cell_action)
        )

    @property
    def size(self) -> int:
        return len(self.observation)

    @property
    def observations(self) -> int:
        return int(self.observation.max()) + 1

    @property
    def actions(self) -> int:
        return int(self.action.max()) + 1

    def codes(self, shard: Shard, scratch: Scratch) -> Codes:
        return shard.cell if self.source == CELL else scratch.read(self.source)


@dataclass(frozen=True, eq=False)
class Links:
    """A per-row column of codes for the row's action together with the next observation."""

    source: str
    action: Integers
    ends: Flags
    """Per code: whether it stands for an action that no observation follows."""

    @staticmethod
    def of(study: Study, alphabet: Alphabet) -> "Links":
        def make() -> Links:
            seen = reduce(np.logical_or, study.store.map(_mark_links, study.scope, alphabet))
            action, arrival = np.divmod(np.flatnonzero(seen), alphabet.observations + 1)
            codes = np.maximum(np.cumsum(seen) - 1, 0).astype(code_type(len(action)))
            key = study.new_key()
            study.store.run(_recode_links, study.scope, alphabet, codes, key)
            return Links(key, action, arrival == 0)

        return study.shared(("links", alphabet), make)

    @property
    def size(self) -> int:
        return len(self.action)


def _links(
    shard: Shard, scratch: Scratch, scope: Scope, alphabet: Alphabet
) -> tuple[Integers, Codes, Indices, Indices]:
    leaving = alphabet.action * np.uint32(alphabet.observations + 1)
    arriving = alphabet.observation + np.uint32(1)
    return scope.starts(shard), alphabet.codes(shard, scratch), leaving, arriving


def _mark_links(shard: Shard, scratch: Scratch, scope: Scope, alphabet: Alphabet) -> Flags:
    seen = np.zeros(alphabet.actions * (alphabet.observations + 1), np.bool_)
    moments.mark_links(_links(shard, scratch, scope, alphabet), seen)
    return seen


def _recode_links(
    shard: Shard, scratch: Scratch, scope: Scope, alphabet: Alphabet, codes: Codes, key: str
) -> None:
    out = scratch.create(key, int(scope.starts(shard)[-1]), codes.dtype)
    moments.recode_links(_links(shard, scratch, scope, alphabet), (codes, out))
