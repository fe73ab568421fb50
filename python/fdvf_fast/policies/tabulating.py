"""A policy that reads only the observation and the step, as a table over the log's cells."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
import polars as pl
from scipy.sparse import csr_array

from fdvf_fast.arrays import Floats, Integers
from fdvf_fast.errors import InputError
from fdvf_fast.logs.plan import Plan, step_names
from fdvf_fast.logs.policy_arrays import indices_below
from fdvf_fast.logs.policy_frames import ACTION, POSITION, PROBABILITY, read_policy_frame
from fdvf_fast.logs.vocabulary import Cells
from fdvf_fast.policies.model_answers import ModelError
from fdvf_fast.policies.policy import Policy
from fdvf_fast.policies.rules import Rule
from fdvf_fast.sources.columns import EPISODE
from fdvf_fast.sources.faults import described, listed, shown
from fdvf_fast.sources.labels import action_codes, composed, shared_codes

MAX_ENTRIES = 1 << 26
"""The most steps × cells in one table."""


@dataclass(frozen=True)
class Distributions:
    """All of a policy's probabilities, for actions that were not logged too."""

    matrix: csr_array
    """A column for each logged action, then one for all others. The last row is empty."""
    row: Integers
    """[1 or steps, observations]: the row of `matrix`; -1 where the policy says nothing."""
    unlogged: str
    """For messages: the actions that it takes and the log never has, beside the log's."""


@dataclass(frozen=True)
class Table:
    probability: Floats
    """[1 or up to steps, cells]; NaN where the policy gives none. The last row serves on."""
    fault: Callable[[int, int], str]
    """Why there is no probability for a step and cell."""
    distributions: Distributions | None


def make_table(
    policy: Policy, title: str, cells: Cells, plan: Plan, steps: int, origin: int
) -> Table:
    """`origin` is the value of the log's step column in an episode's first row."""
    if (rule := Rule.of(policy, title)) is not None:
        table = _from_rule(rule, cells, plan, steps, origin)
    elif policy._array is not None:
        table = _from_array(policy._array, title, cells, plan, steps)
    else:
        frame = read_policy_frame(policy, title, plan, cells.vocabulary.actions)
        table = _from_frame(frame, title, cells, steps)
    table.probability[:, cells.forced] = 1.0
    return table


def _tabulated(
    entries: tuple[Floats, Integers, Integers],
    row: Integers,
    cells: Cells,
    fault: Callable[[int, int], str],
    labels: pl.Series,
) -> Table:
    """`entries` are probabilities, with the row and the action code of each; `labels` name them."""
    probability, rows, actions = entries
    taken = (actions == cells.n_actions) & (probability > 0) & np.isin(rows, row)
    never = labels.filter(taken).unique(maintain_order=True)
    unlogged = (
        f" The log never has the action {listed(never)}, only "
        f"{listed(cells.vocabulary.actions.drop_nulls())}: if that is a slip, spell them alike."
    ) * bool(len(never))
    if len(row) * cells.vocabulary.cells > MAX_ENTRIES:
        raise InputError(
            f"A policy that varies over {len(row):,} steps, for {cells.vocabulary.cells:,} pairs "
            "of observation and action, is too large to tabulate. Set a shorter horizon=."
        )
    shape = (int(max(rows.max(initial=-1), row.max())) + 2, cells.n_actions + 1)
    matrix = csr_array((probability, (rows, actions)), shape)
    matrix.eliminate_zeros()
    of_cell = row[:, cells.observation]
    logged = np.broadcast_to(cells.action, of_cell.shape)
    table = np.asarray(matrix[of_cell.ravel(), logged.ravel()]).reshape(of_cell.shape)
    return Table(np.where(of_cell < 0, np.nan, table), fault, Distributions(matrix, row, unlogged))


def _from_array(array: Floats, title: str, cells: Cells, plan: Plan, steps: int) -> Table:
    if len(plan.observation) > 1:
        raise InputError(
            f"{title} is an array, but the observation has several columns. Give it as a frame "
            "with those columns, the action and `probability`."
        )
    by_step, (height, width) = array.ndim == 3, array.shape[-2:]
    observation = indices_below(cells.vocabulary.observations.to_series(), height)
    action = indices_below(cells.vocabulary.actions, width)
    used, position = np.unique(observation, return_inverse=True)
    chosen = array.reshape(-1, height, width)[:steps, used]
    totals = chosen.sum(axis=-1)
    row = np.where((totals > 0) & (used >= 0), np.arange(totals.size).reshape(totals.shape), -1)
    if by_step and len(row) < steps:
        row = np.vstack([row, np.full(len(used), -1)])
    code = np.full(width + 1, cells.n_actions)
    code[action] = np.arange(cells.n_actions)
    rows, columns = np.nonzero(chosen.reshape(-1, width))
    probability = chosen.reshape(-1, width)[rows, columns] / totals.ravel()[rows]

    def fault(step: int, cell: int) -> str:
        shape = f"{title} is an array of shape {list(array.shape)}, indexed by codes from 0, so it"
        if action[cells.action[cell]] < 0:
            return f"{shape} does not cover {cells.taken(cells.action[cell])}"
        if by_step and step >= len(array):
            return f"{shape} needs horizon={len(array)} or less: it does not cover step {step}"
        seen = cells.seen(cells.observation[cell])
        if observation[cells.observation[cell]] < 0:
            return f"{shape} does not cover the observation {seen}"
        return f"{title} has probabilities that sum to 0, not 1, for the observation {seen}"

    entries = probability, rows, code[columns]
    table = _tabulated(entries, row[:, position], cells, fault, pl.Series(columns))
    table.probability[:, action[cells.action] < 0] = np.nan
    return table


def _from_frame(frame: pl.DataFrame, title: str, cells: Cells, steps: int) -> Table:
    names = [name for name in frame.columns if name not in (POSITION, ACTION, PROBABILITY)]
    logged = cells.vocabulary.observations
    by_step = POSITION in frame
    position = frame[POSITION].to_numpy() if by_step else np.zeros(frame.height, np.int64)
    covered = min(int(position.max()) + 2, steps) if by_step else 1
    ours, theirs = np.zeros(logged.height, np.int64), np.zeros(frame.height, np.int64)
    if names:
        ours, theirs = shared_codes(composed(logged.select(names)), frame.select(names))
    kinds = int(max(ours.max(), theirs.max())) + 1
    keys, rows = np.unique(np.minimum(position, covered) * kinds + theirs, return_inverse=True)
    wanted = np.arange(covered)[:, None] * kinds + ours
    found = np.searchsorted(keys, wanted).clip(max=len(keys) - 1)

    def fault(step: int, cell: int) -> str:
        if by_step and step not in position:
            remedy = "its steps count from 0" if step < position.min() else "set horizon="
            return f"{title} does not cover step {step} ({remedy})"
        spare = np.flatnonzero(~np.isin(theirs, ours))
        hint = ""
        if len(spare):
            unlogged = described(frame.select(names), int(spare[0]))
            hint = f" (it has {unlogged}, which the log never has: spell them alike, or add a row)"
        seen = cells.seen(cells.observation[cell])
        return f"{title} does not cover the observation {seen}{hint}"

    actions = action_codes(cells.vocabulary.actions, frame[ACTION].alias("action"))
    entries = (frame[PROBABILITY].to_numpy(), rows, actions)
    return _tabulated(
        entries, np.where(keys[found] == wanted, found, -1), cells, fault, frame[ACTION]
    )


def _from_rule(rule: Rule, cells: Cells, plan: Plan, steps: int, origin: int) -> Table:
    """Evaluated on every step of every observation or, if it reads the action, of every cell."""
    per_cell = rule.kind == "logged_probability"
    points = cells.vocabulary.observations
    if per_cell:
        points = points[cells.observation].with_columns(cells.vocabulary.actions[cells.action])
    # A rule need not be defined where there is no choice.
    free = np.flatnonzero(~(cells.forced if per_cell else cells.forced_observation))
    clocks = (rule.reads & step_names(plan.step, plan.added)) - set(points.columns)
    covered = steps if clocks else 1
    row = np.full((covered, points.height), -1)
    row[:, free] = np.arange(covered * len(free)).reshape(covered, -1)
    position = np.repeat(np.arange(covered), len(free))
    grid = points[np.tile(free, covered)].with_columns(
        pl.Series(name, position + (0 if name in plan.added else origin))
        for name in {EPISODE, *clocks}
    )
    try:
        values = rule.answers([column.evaluate(grid) for column in rule.columns])
    except ModelError as error:
        failed = np.where(row == error.row, np.nan, 1.0)[:, cells.observation]
        cause = str(error)
        return Table(
            failed,
            lambda step, cell: f"{cause} for the observation {cells.seen(cells.observation[cell])}",
            None,
        )

    def fault(step: int, cell: int) -> str:
        observation = cells.observation[cell]
        at = row[min(step, covered - 1), cell if per_cell else observation]
        return f"{rule.fault(values, int(at))} for the observation {cells.seen(observation)}"

    if per_cell:
        probability = np.append(rule.probability_of(values, pl.Series()), 1.0)[row]
        _refuse_excess(probability, rule.title, cells)
        return Table(probability, fault, None)
    choices = rule.choices(values)
    rows, columns = np.nonzero(choices.valid[:, None] & (choices.probability > 0))
    which = choices.which[rows, columns]
    actions = action_codes(cells.vocabulary.actions, choices.actions)[which]
    entries = (choices.probability[rows, columns], rows, actions)
    valid_row = np.where(np.append(choices.valid, False)[row], row, -1)
    return _tabulated(entries, valid_row, cells, fault, choices.actions.gather(which))


def _refuse_excess(probability: Floats, title: str, cells: Cells) -> None:
    totals = cells.totals(np.nan_to_num(probability))
    step, observation = np.unravel_index(totals.argmax(), totals.shape)
    if totals[step, observation] > 1 + 1e-6 + 5e-7 * cells.n_actions:
        raise InputError(
            f"{title} has probabilities that sum to {shown(totals[step, observation])}, more than "
            f"1, over the actions logged with the observation {cells.seen(int(observation))}. "
            "logged_probability= is the probability of each row's own action."
        )
