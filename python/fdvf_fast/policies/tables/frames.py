"""A policy may be given as a frame or a file, with a row for each observation and action."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
import polars as pl
from scipy.sparse import csr_array

from fdvf_fast.arrays import Hashes
from fdvf_fast.logs.schema.plan import POSITION_COLUMN, observed
from fdvf_fast.policies.form import Choices, Form, LoggedLabels, OpenLog
from fdvf_fast.policies.spelling import composed, shared_codes
from fdvf_fast.policies.tables.reading import ACTION, POSITION, PROBABILITY, TableReader
from fdvf_fast.sources.columns import Column
from fdvf_fast.sources.faults import described
from fdvf_fast.sources.labels import intern


@dataclass(frozen=True, eq=False)
class FrameTable(Form):
    """The table is looked up by its `keys`: some observation columns, and perhaps `POSITION`.

    Once it is read, `entries` has those columns, `ACTION` and `PROBABILITY`.
    """

    source: Any
    read_options: Mapping[str, Any] = field(default_factory=dict)
    reader: TableReader | None = None
    keys: tuple[str, ...] = ()
    entries: pl.DataFrame = field(default_factory=pl.DataFrame)

    @property
    def columns(self) -> Sequence[Column]:
        return [POSITION_COLUMN if key == POSITION else observed(key) for key in self.keys]

    @property
    def breadth(self) -> int:
        return self.entries[ACTION].n_unique()

    def for_log(self, log: OpenLog, title: str) -> Form:
        reader = TableReader(self.source, self.read_options, title, log.plan)
        return replace(self, reader=reader, keys=reader.keys())

    def for_labels(self, labels: LoggedLabels) -> Form:
        assert self.reader is not None
        entries = self.reader.read(labels.actions())
        return replace(self, source=None, reader=None, entries=entries)

    def choose(self, values: Sequence[pl.Series], units: Hashes) -> Choices:
        entries = self.entries
        asked = pl.DataFrame(dict(zip(self.keys, values, strict=True)))
        wanted, line = np.zeros(len(units), np.int64), np.zeros(entries.height, np.int64)
        if self.keys:
            wanted, line = shared_codes(composed(asked), entries.select(self.keys))
        action, first_rows = intern([entries[ACTION]], entries.height)
        matrix = csr_array((entries[PROBABILITY].to_numpy(), (line, action)))

        def fault(at: int) -> str:
            if POSITION in asked and (step := asked[POSITION][at]) not in entries[POSITION]:
                starts_later = (entries[POSITION] > step).all()
                remedy = "its steps count from 0" if starts_later else "set horizon="
                return f"does not cover step {step} ({remedy})"
            spare = np.flatnonzero(~np.isin(line, wanted))
            if POSITION in asked or not len(spare):
                return "does not cover"
            label = described(entries.select(self.keys), int(spare[0]))
            return (
                f"has {label}, which the log never has: spell them alike, or add a row. It does "
                "not cover"
            )

        row = np.where(wanted < matrix.shape[0], wanted, -1)
        return Choices(entries[ACTION][first_rows].alias("action"), matrix, row, fault)

    def __repr__(self) -> str:
        return "Policy(table=...)"
