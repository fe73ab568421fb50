"""Models are read from files in Cassandra's `.pomdp` format."""

import os
from pathlib import Path
from typing import Any

import numpy as np
from scipy.sparse import csr_array

from fdvf_fast import _native
from fdvf_fast.errors import InputError
from fdvf_fast.model.pomdp import POMDP
from fdvf_fast.model.tables import RewardTerms, Sparse, Tables
from fdvf_fast.sources.formats.decoding import guess_encoding

MAX_FILE_BYTES = 1 << 28


def read_pomdp(path: str | os.PathLike[str]) -> POMDP:
    """Reads a model in Cassandra's format.

    Observation 0 is the blank seen before the first action, and the file's observations follow.
    In a file without `observations:`, the observation is the state and there is no blank. Costs
    are negated. The file's discount is kept as `model.discount`, and is 1 where it has none.
    """
    try:
        size = Path(path).stat().st_size
        if size > MAX_FILE_BYTES:
            raise ValueError(f"the file has {size:,} bytes, above the limit of {MAX_FILE_BYTES:,}")
        encoding = guess_encoding(Path(path).read_bytes())
        text = Path(path).read_text(encoding, errors="backslashreplace")
        parsed = _native.model.read(text.removeprefix("\ufeff"))
    except (OSError, TypeError, ValueError) as error:
        raise InputError(f"{path}: {error}") from error
    model = POMDP.__new__(POMDP)
    model._tables, model.state_names = _tables(parsed), tuple(parsed["names"][0]) or None
    model.discount = 1.0 if parsed["discount"] is None else parsed["discount"]
    return model


def _tables(parsed: "_native.model.FileModel") -> Tables:
    states, observations = len(parsed["initial"]), parsed["observations"]
    emissions = [_sparse(parsed["emission"], observations)]
    _, action_names, observation_names = map(tuple, parsed["names"])
    if parsed["starts_blank"]:
        blank = np.ones(states), np.zeros(states), np.arange(states + 1)
        emissions.insert(0, _sparse(blank, observations))
        observation_names = observation_names and ("", *observation_names)
    paid, arrival = parsed["transition_reward"], _sparse(parsed["arrival_reward"], observations)
    return Tables(
        initial=parsed["initial"],
        emissions=tuple(emissions),
        transitions=(_sparse(parsed["transition"], states),),
        rewards=RewardTerms(transition=(paid,), arrival=arrival if arrival.nnz else None),
        terminal=np.zeros(states, bool),
        origin=parsed["origin"].astype(np.int64),
        action_names=action_names or None,
        observation_names=observation_names or None,
    )


def _sparse(parts: tuple[Any, Any, Any], width: int) -> Sparse:
    values, columns, starts = parts
    indexed = values, columns.astype(np.int32), starts.astype(np.int32)
    return csr_array(indexed, shape=(len(starts) - 1, width))
