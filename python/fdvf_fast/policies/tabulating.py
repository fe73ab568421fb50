"""A policy that reads only the observation and the step, as a table over the log's cells."""

from dataclasses import dataclass

import numpy as np
import polars as pl
from scipy.sparse import csr_array, vstack

from fdvf_fast.arrays import Floats, Indices, Integers
from fdvf_fast.errors import InputError
from fdvf_fast.logs.coded_log import CodedLog
from fdvf_fast.logs.dataset import Dataset, Distribution, Target
from fdvf_fast.logs.encode.vocabulary import Vocabulary
from fdvf_fast.logs.schema.plan import OBSERVED
from fdvf_fast.policies.form import ChoiceError, Choices, Form, LoggedLabels
from fdvf_fast.sources.columns import EPISODE
from fdvf_fast.sources.faults import shown
from fdvf_fast.store.lookup import at_rows, first_marked
from fdvf_fast.store.shard import Shard

MAX_ENTRIES = 1 << 26
"""A table has at most this many steps × cells. Beyond that, a policy is asked row by row."""


@dataclass(frozen=True)
class TableDistribution(Distribution):
    """All of a table's probabilities, for actions that were not logged too."""

    matrix: csr_array
    row: Integers
    """For each of [1 or steps, observations], this is the row of `matrix`."""
    cell_observation: Indices

    def expected(self, shard: Shard, values: Floats) -> Floats:
        return (self.matrix @ values)[at_rows(self.row[:, self.cell_observation], shard)]


def tabulated(form: Form, name: str, title: str, log: CodedLog, dataset: Dataset) -> Target:
    """Asks the form about every observation, or every cell, and at every step if it reads that."""
    vocabulary = dataset.vocabulary
    chosen = np.unique(vocabulary.cell_action[~vocabulary.forced_cells])
    if not len(chosen):
        return Target(name, np.ones((1, vocabulary.cells)))
    labels = LoggedLabels(
        lambda: vocabulary.actions[chosen], vocabulary.observations, log.rows, dataset.alive
    )
    form = form.for_labels(labels)
    grid, grid_row = _grid(form, log, vocabulary, dataset.steps)
    of_cell = grid_row if form.reads_logged_action else grid_row[:, vocabulary.cell_observation]

    def refusal(cause: object, step: int, cell: int) -> str:
        seen = vocabulary.seen(vocabulary.cell_observation[cell])
        joint = "" if str(cause).endswith("cover") else " for"
        return f"{title} {cause}{joint} the observation {seen}"

    def refuse_where_logged(marks: np.ndarray, error: ChoiceError | None = None) -> None:
        if found := first_marked(dataset.store, marks):
            step, cell, episode = found
            cause = error or choices.fault(int(of_cell[min(step, len(of_cell) - 1), cell]))
            place = log.place(step, episode)
            raise InputError(f"{refusal(cause, step, cell)}, which occurs {place}.") from (
                error and error.__cause__
            )

    try:
        values = [column.evaluate(grid) for column in form.columns]
        choices = form.choose(values, np.zeros(grid.height, np.uint64))
    except ChoiceError as error:
        refuse_where_logged(of_cell == error.row, error)
        step, cell = np.argwhere(of_cell == error.row)[0]
        raise InputError(f"{refusal(error, step, cell)}.") from error.__cause__
    # A policy may leave out the steps at which an observation does not occur.
    answer = np.append(choices.row, -1)
    refuse_where_logged((answer[of_cell] < 0) & (of_cell >= 0))

    table, distribution = _table(choices, answer[of_cell], answer[grid_row], vocabulary)
    if distribution is None:
        _refuse_excess(table, title, vocabulary)
    table = table[:1].copy() if np.all(table == table[0]) else table
    return Target(name, table, distribution=distribution)


def _grid(
    form: Form, log: CodedLog, vocabulary: Vocabulary, steps: int
) -> tuple[pl.DataFrame, Integers]:
    """Lists the rows to ask about, and the place among them of each [1 or steps, point].

    A point is an observation or, for a form that reads the action, a cell. One with no choice has
    the place −1, since a policy need not be defined there.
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
    return grid, place


def _table(
    choices: Choices, of_cell: Integers, of_observation: Integers, vocabulary: Vocabulary
) -> tuple[Floats, TableDistribution | None]:
    """Looks up each cell's probability, given the rows of `choices` that answer for it."""
    row, distribution = np.maximum(of_cell, 0), None
    if choices.names_actions:
        matrix = choices.among(vocabulary.actions, whole_log=True)
        logged = np.broadcast_to(vocabulary.cell_action, row.shape)
        table = np.asarray(matrix[row.ravel(), logged.ravel()]).reshape(row.shape)
        # Observations without an answer get a last row, which is empty.
        matrix = vstack([matrix, csr_array((1, matrix.shape[1]))], format="csr")
        distribution = TableDistribution(
            choices.actions, matrix, of_observation, vocabulary.cell_observation
        )
    else:
        table = choices.matrix.data[row]
    return np.where(of_cell < 0, vocabulary.forced_cells, table), distribution


def _refuse_excess(table: Floats, title: str, vocabulary: Vocabulary) -> None:
    totals = vocabulary.totals(table)
    step, observation = np.unravel_index(totals.argmax(), totals.shape)
    if totals[step, observation] > 1 + 1e-6 + 5e-7 * len(vocabulary.actions):
        raise InputError(
            f"{title} has probabilities that sum to {shown(totals[step, observation])}, more than "
            f"1, over the actions logged with the observation {vocabulary.seen(int(observation))}. "
            "logged_probability= is the probability of each row's own action."
        )
