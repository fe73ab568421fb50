"""Models from files in Cassandra's `.pomdp` format."""

from __future__ import annotations

import os
from pathlib import Path
from typing import Any

import numpy as np
import scipy

from fdvf_fast import _native
from fdvf_fast.errors import InputError
from fdvf_fast.model.pomdp import POMDP
from fdvf_fast.model.tables import Rewards, Sparse, Tables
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
    discount = parsed["discount"]
    model = POMDP._from_tables(_tables(parsed), 1.0 if discount is None else discount)
    states, actions, observations = parsed["names"]
    if observations and parsed["starts_blank"]:
        observations.insert(0, "")
    model.state_names = tuple(states) or None
    model.action_names = tuple(actions) or None
    model.observation_names = tuple(observations) or None
    return model


def _tables(parsed: _native.model.FileModel) -> Tables:
    states, observations = len(parsed["initial"]), parsed["observations"]
    emissions = [_sparse(parsed["emission"], observations)]
    if parsed["starts_blank"]:
        blank = np.ones(states), np.zeros(states), np.arange(states + 1)
        emissions.insert(0, _sparse(blank, observations))
    arrival = _sparse(parsed["arrival_reward"], observations)
    return Tables(
        initial=parsed["initial"],
        emissions=tuple(emissions),
        transitions=(_sparse(parsed["transition"], states),),
        rewards=Rewards(
            transition=(parsed["transition_reward"],), arrival=arrival if arrival.nnz else None
        ),
        terminal=np.zeros(states, bool),
        origin=parsed["origin"].astype(np.int64),
    )


def _sparse(parts: tuple[Any, Any, Any], width: int) -> Sparse:
    values, columns, starts = parts
    indexed = values, columns.astype(np.int32), starts.astype(np.int32)
    return scipy.sparse.csr_array(indexed, shape=(len(starts) - 1, width))
