"""The symbols that features are made of: the log's cells, or fewer if observations are merged."""

from dataclasses import dataclass

import numpy as np

from fdvf_fast.arrays import Indices
from fdvf_fast.logs.encode.vocabulary import Vocabulary


@dataclass(frozen=True, eq=False)
class Alphabet:
    """Each symbol stands for an observation and an action."""

    table: Indices
    """[folds, cells]: the symbol of each cell, for the episodes of each fold."""
    observation: Indices
    action: Indices
    is_cells: bool = False

    @staticmethod
    def of_cells(vocabulary: Vocabulary) -> "Alphabet":
        table = np.arange(vocabulary.cells, dtype=np.uint32)[None]
        return Alphabet(table, vocabulary.cell_observation, vocabulary.cell_action, True)

    @property
    def size(self) -> int:
        return len(self.observation)

    @property
    def observations(self) -> int:
        return int(self.observation.max()) + 1

    @property
    def actions(self) -> int:
        return int(self.action.max()) + 1
