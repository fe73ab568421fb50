"""A policy that reads only the observation and the step, as a table over the log's cells."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import polars as pl
from scipy.sparse import csr_array, vstack

from fdvf_fast.arrays import Floats, Integers
from fdvf_fast.errors import InputError
from fdvf_fast.logs.coded_log import CodedLog
from fdvf_fast.logs.dataset import Dataset, Distribution, Target
from fdvf_fast.logs.encode.vocabulary import Vocabulary
from fdvf_fast.logs.schema.plan import OBSERVED
from fdvf_fast.policies.form import ChoiceError, Form, LoggedLabels
from fdvf_fast.sources.columns import EPISODE
from fdvf_fast.sources.faults import shown
from fdvf_fast.store.shard import Shard, at_rows
from fdvf_fast.store.store import first_marked

MAX_ENTRIES = 1 << 26
"""A table has at most this many steps × cells. Beyond that, a policy is asked row by row."""


@dataclass(frozen=True)
class TableDistribution(Distribution):
    """All of a table's probabilities, for actions that were not logged too."""

    matrix: csr_array
    row: Integers
    """For each of [1 or steps, cells], this is the row of `matrix`."""

    def expected(self, shard: Shard, values: Floats) -> Floats:
        return (self.matrix @ values)[at_rows(self.row, shard)]


def tabulated(form: Form, name: str, title: str, log: CodedLog, dataset: Dataset) -> Target:
    """Asks the form about every observation, or every cell, and at every step if it reads that."""
    vocabulary = dataset.vocabulary
    chosen = np.unique(vocabulary.cell_action[~vocabulary.forced_cells])
    if not len(chosen):
        return Target(name, np.ones((1, vocabulary.cells)))
    seen, actions = vocabulary.observations, vocabulary.actions[chosen]
    form = form.for_labels(LoggedLabels(lambda: actions, seen, log.rows, dataset.alive))
    grid, of_cell = _grid(form, log, vocabulary, dataset.steps)

    def refusal(cause: object, step: int, cell: int, episode: Any = None) -> InputError:
        joint = "" if str(cause).endswith("cover") else " for"
        observation = vocabulary.seen(vocabulary.cell_observation[cell])
        place = "" if episode is None else f", which occurs {log.place(step, episode)}"
        return InputError(f"{title} {cause}{joint} the observation {observation}{place}.")

    try:
        values = [column.evaluate(grid) for column in form.columns]
        choices = form.choose(values, np.zeros(grid.height, np.uint64))
    except ChoiceError as error:
        failed = of_cell == error.row
        at = first_marked(dataset.store, failed) or np.argwhere(failed)[0]
        raise refusal(error, *at) from error.__cause__
    # A policy may leave out the steps at which an observation does not occur.
    answer = np.append(choices.row, -1)
    if found := first_marked(dataset.store, (answer[of_cell] < 0) & (of_cell >= 0)):
        step, cell, _ = found
        raise refusal(choices.fault(int(of_cell[min(step, len(of_cell) - 1), cell])), *found)

    row, distribution = answer[of_cell], None
    if choices.names_actions:
        matrix = choices.among(vocabulary.actions, whole_log=True)
        # Observations without an answer get a last row, which is empty.
        matrix = vstack([matrix, csr_array((1, matrix.shape[1]))], format="csr")
        logged = np.broadcast_to(vocabulary.cell_action, row.shape)
        table = np.asarray(matrix[row.ravel(), logged.ravel()]).reshape(row.shape)
        distribution = TableDistribution(choices.actions, matrix, row)
    else:
        table = choices.matrix.data[row]
    table = np.where(row < 0, vocabulary.forced_cells, table)
    if distribution is None:
        _refuse_excess(table, title, vocabulary)
    table = table[:1].copy() if np.all(table == table[0]) else table
    return Target(name, table, distribution=distribution)


def _grid(
    form: Form, log: CodedLog, vocabulary: Vocabulary, steps: int
) -> tuple[pl.DataFrame, Integers]:
    """Lists the rows to ask about, and the place among them of each of [1 or steps, cells].

    There is a row for each observation or, if the form reads the action, for each cell. A cell with
    no choice has the place −1, since a policy need not be defined there.
    """
    points, forced = vocabulary.observations, vocabulary.forced
    if form.reads_logged_action:
        points, forced = points[vocabulary.cell_observation], vocabulary.forced_cells
        points = points.with_columns(vocabulary.actions[vocabulary.cell_action])
    looked_up = [name for name in form.reads if name.startswith(OBSERVED)]
    points = points.with_columns(points[name[len(OBSERVED) :]].alias(name) for name in looked_up)
    clocks, free = form.reads - set(points.columns), np.flatnonzero(~forced)
    covered = steps if clocks else 1
    place = np.full((covered, points.height), -1)
    place[:, free] = np.arange(covered * len(free)).reshape(covered, -1)
    position = np.repeat(np.arange(covered), len(free))
    grid = points[np.tile(free, covered)].with_columns(
        pl.Series(name, position + (0 if log.plan.is_added(name) else log.first_step))
        for name in {EPISODE, *clocks}
    )
    return grid, place if form.reads_logged_action else place[:, vocabulary.cell_observation]


def _refuse_excess(table: Floats, title: str, vocabulary: Vocabulary) -> None:
    totals = vocabulary.totals(table)
    step, observation = np.unravel_index(totals.argmax(), totals.shape)
    if totals[step, observation] > 1 + 1e-6 + 5e-7 * len(vocabulary.actions):
        raise InputError(
            f"{title} has probabilities that sum to {shown(totals[step, observation])}, more than "
            f"1, over the actions logged with the observation {vocabulary.seen(int(observation))}. "
            "logged_probability= is the probability of each row's own action."
        )
