"""The labels in a log or a policy are translated to a model's codes here."""

from typing import NamedTuple

import numpy as np
import polars as pl

from fdvf_fast.arrays import Indices
from fdvf_fast.errors import InputError
from fdvf_fast.logs.encode.vocabulary import Vocabulary
from fdvf_fast.policies.spelling import comparable

CellCodes = tuple[Indices, Indices]
"""Each of a log's cells has a code for the model's observation, and one for its action."""


class Codebook(NamedTuple):
    """A model's observations or actions go by codes below `size`, or by the `names` in its file."""

    size: int
    names: tuple[str, ...] | None = None

    def codes(self, labels: pl.Series, kind: str, owner: str) -> Indices:
        size, names = self
        if names and "" in names and labels.has_nulls():
            # The blank before the first action is an empty cell in a file.
            text = labels.cast(pl.String).fill_null("")
            labels = labels.fill_null(names.index("")) if labels.dtype.is_numeric() else text
        numbers = distinct = labels.unique(maintain_order=True)
        if not distinct.dtype.is_integer():
            numbers = comparable(distinct, pl.Series([0]))[0]
        codes = numbers.cast(pl.Int64, strict=False)
        if names and not distinct.dtype.is_numeric():
            named = distinct.cast(pl.String).replace_strict(names, range(size), default=None)
            codes = named.cast(pl.Int64).fill_null(codes)
        for unknown in distinct.filter(~codes.is_between(0, size - 1).fill_null(False))[:1]:
            raise InputError(
                f"{owner} has the {kind} {unknown!r}, but the model's {kind}s are numbered from 0"
                f" to {size - 1}" + (", or go by their names" if names else "")
            )
        return labels.replace_strict(distinct, codes).to_numpy().astype(np.uint32)


def cell_codes(vocabulary: Vocabulary, observations: Codebook, actions: Codebook) -> CellCodes:
    logged = vocabulary.observations
    if logged.width != 1:
        raise InputError(f"a model has one observation, but the log's are {logged.columns}")
    seen = observations.codes(logged.to_series(), "observation", "the log")
    taken = actions.codes(vocabulary.actions, "action", "the log")
    return seen[vocabulary.cell_observation], taken[vocabulary.cell_action]
