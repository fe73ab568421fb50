"""The one interface behind every form of policy: the columns that it reads, and its choices.

To add a form, subclass `Form` with `columns` and `choose`, and pass an instance to `Policy`.
Give its `breadth` too, or of a row's choices only the logged action's probability may be kept.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from enum import Enum, auto
from typing import Any

import numpy as np
import polars as pl
from scipy.sparse import csr_array

from fdvf_fast import _native
from fdvf_fast.arrays import Floats, Hashes, Integers
from fdvf_fast.errors import InputError
from fdvf_fast.logs.schema.plan import Plan
from fdvf_fast.policies.spelling import action_codes
from fdvf_fast.sources.columns import Column, nan_as_null
from fdvf_fast.sources.faults import listed, shown
from fdvf_fast.sources.labels import intern, intern_narrow

LOGGED = pl.Series("action", [], pl.Null)
"""As `Choices.actions`, this says that the one column is the probability of the logged action."""


def _rounding(terms: int | Integers) -> Any:
    return 1e-6 + 5e-7 * terms


def sums_to_one(totals: Floats, terms: int | Integers) -> np.ndarray:
    """Tells which totals are 1, allowing for terms that were rounded to six decimals."""
    return np.asarray(np.abs(totals - 1) <= _rounding(terms))


@dataclass(frozen=True)
class Choices:
    """A policy's probabilities for a batch: row i takes `actions[j]` with `matrix[row[i], j]`.

    Where the policy gives no answer, `row` is −1, and `fault(i)` says why. Its words follow the
    policy's name in a message.
    """

    actions: pl.Series
    matrix: csr_array
    row: Integers
    fault: Callable[[int], str]

    @staticmethod
    def certain(taken: pl.Series) -> "Choices":
        """Makes the choices of a policy that takes one action in each row. Null is no answer."""
        codes, first_rows = intern([taken], len(taken))
        row = codes.astype(np.int64)
        row[nan_as_null(taken).is_null().to_numpy()] = -1
        count = len(first_rows)
        matrix = csr_array((np.ones(count), np.arange(count), np.arange(count + 1)), (count, count))
        return Choices(
            taken[first_rows], matrix, row, lambda at: f"gives the action {shown(taken[at])}"
        )

    @staticmethod
    def drawn(actions: pl.Series, chances: Floats) -> "Choices":
        """Makes the choices of a policy that draws its action by `chances` [rows, actions]."""
        (count, width), scaled = chances.shape, np.array(chances, float, order="C").ravel()
        row = _native.data.scale_rows(scaled, width, _rounding(width))
        named = np.tile(np.arange(width, dtype=np.int32), count)
        starts = np.arange(0, len(scaled) + 1, width, dtype=np.min_scalar_type(-len(scaled) - 1))

        def fault(at: int) -> str:
            return f"gives {listed(chances[at])}, which are not probabilities that sum to 1,"

        return Choices(actions, csr_array((scaled, named, starts), chances.shape), row, fault)

    @staticmethod
    def of_logged_action(chances: Floats) -> "Choices":
        """Makes the choices of a policy that gives only the probability of each logged action."""
        count = len(chances)
        matrix = csr_array((chances, np.zeros(count, np.int32), np.arange(count + 1)), (count, 1))
        row = np.where((chances >= 0) & (chances <= 1), np.arange(count), -1)
        return Choices(
            LOGGED, matrix, row, lambda at: f"gives the probability {chances[at]}, outside [0, 1],"
        )

    @property
    def names_actions(self) -> bool:
        return len(self.actions) > 0

    def among(self, logged: pl.Series, *, whole_log: bool) -> csr_array:
        """Gives `matrix` with a column for each of the `logged` actions, and one for all others."""
        codes = action_codes(logged, self.actions, whole_log=whole_log).astype(np.int32)
        matrix = self.matrix
        shape = matrix.shape[0], len(logged) + 1
        return csr_array((matrix.data, codes.take(matrix.indices), matrix.indptr), shape)

    def probability_of(self, action: pl.Series) -> Floats:
        """Gives the probability of each row's `action`, or NaN where there is no answer."""
        if not self.names_actions:
            return np.where(self.row < 0, np.nan, self.matrix.data[self.row])
        taken, first_rows = intern_narrow([action], len(action))
        codes = action_codes(action[first_rows], self.actions, whole_log=False).astype(np.uint32)
        return _native.data.probability_of(self._arrays(), codes, taken)

    def by_row(self, breadth: int) -> tuple[np.ndarray, ...]:
        """Lists each row's actions and their probabilities, as two arrays [rows, breadth]."""
        found = _native.data.listed_choices(self._arrays(), breadth)
        return tuple(part.reshape(-1, breadth) for part in found)

    def _arrays(self) -> Any:
        parts = self.matrix.indptr, self.matrix.indices, self.matrix.data, self.row
        return tuple(map(np.ascontiguousarray, parts, (np.int64, np.int32, float, np.int64)))


class ChoiceError(InputError):
    """A policy failed on some rows, such as `row`. Its name and the place are still to be added."""

    def __init__(self, message: str, row: int = 0) -> None:
        super().__init__(message)
        self.row = row


class Origin(Enum):
    """Where a policy came from, which says whether it can have seen the log."""

    WRITTEN = auto()
    FITTED = auto()
    LEARNED = auto()
    CROSS_FITTED = auto()


@dataclass(frozen=True)
class OpenLog:
    """What a policy may ask of a log before the log is read."""

    plan: Plan
    seed: int = 0
    whole: Callable[[], pl.DataFrame] | None = None
    """This reads every row and column. A simulator has no rows to give."""
    as_behavior: bool = False
    """Whether the policy stands for the logging one."""


@dataclass(frozen=True)
class LoggedLabels:
    """What a policy may ask of a log's labels."""

    actions: Callable[[], pl.Series]
    """This gives the distinct actions, sorted. It may have to scan the log."""
    observations: pl.DataFrame = field(default_factory=pl.DataFrame)
    """The distinct observations, like the counts below, are known only once the log is read."""
    rows: int = 0
    alive: Integers = field(default_factory=lambda: np.zeros(1, np.int64))


class Form(ABC):
    """One way of writing a policy. Instances never change, and they pickle."""

    @property
    @abstractmethod
    def columns(self) -> Sequence[Column]:
        """The columns and expressions that it chooses by."""

    @abstractmethod
    def choose(self, values: Sequence[pl.Series], units: Hashes) -> Choices:
        """Gives its choices for some rows, from the `values` of its `columns` in those rows.

        `units` has the hash of each row's episode, or of its cluster if there are clusters.
        """

    def for_log(self, log: OpenLog, title: str) -> "Form":
        """Settles whatever its `columns` depend on. Messages call the policy by `title`."""
        return self

    def for_labels(self, labels: LoggedLabels) -> "Form":
        """Settles whatever its choices depend on, after `for_log` and before `choose`."""
        return self

    @property
    def breadth(self) -> int:
        """The most actions that it names for one row, or 0 if that is not known."""
        return 0

    @property
    def reads_logged_action(self) -> bool:
        """Whether it gives only the probability of the action in each row of the log."""
        return False

    @property
    def origin(self) -> Origin:
        return Origin.WRITTEN

    @property
    def reads(self) -> set[str]:
        """The names of the columns behind its `columns`."""
        return {name for column in self.columns for name in column.reads or ()}
