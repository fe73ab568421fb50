"""Policies that are trained on the log itself, and so are cross-fitted."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from itertools import islice
from typing import Any

import numpy as np
import polars as pl
from scipy.sparse import block_diag

from fdvf_fast.arrays import Hashes, Integers
from fdvf_fast.errors import InputError
from fdvf_fast.logs.encode.block import Block
from fdvf_fast.logs.ingest.episodes import episode_hashes
from fdvf_fast.logs.ingest.steps import date_format_of, sortable, step_keys
from fdvf_fast.logs.schema.plan import POSITION, Derived, Plan
from fdvf_fast.policies.folds import Folds
from fdvf_fast.policies.form import ChoiceError, Choices, Form, LoggedLabels, OpenLog, Origin
from fdvf_fast.sources.columns import EPISODE, Column, nan_as_null
from fdvf_fast.sources.labels import intern


@dataclass(frozen=True, eq=False)
class Learner(Form):
    """A user's training code, and then the policy that it gives for each fold of episodes."""

    train: Callable[[pl.DataFrame], Any] | None
    count: int
    as_form: Callable[[Any, bool], Form]
    """This turns what `train` returns into a form, given whether it is for the logging policy."""
    seed: int = 0
    action: Column | None = None
    trained: tuple[tuple[int, Form], ...] = ()

    @property
    def columns(self) -> Sequence[Column]:
        columns = [column for _, form in self.trained for column in form.columns]
        return columns + ([self.action] if self.reads_logged_action and self.action else [])

    @property
    def reads_logged_action(self) -> bool:
        return any(form.reads_logged_action for _, form in self.trained)

    @property
    def breadth(self) -> int:
        breadths = [form.breadth for _, form in self.trained]
        return max(breadths) * all(breadths)

    @property
    def origin(self) -> Origin:
        return Origin.CROSS_FITTED

    def for_log(self, log: OpenLog, title: str) -> Form:
        if log.whole is None:
            raise InputError(
                f"{title} is a learner, and needs a log: pass the policy that it returns"
            )
        # The training code may call `learn`, whose folds must cut across these.
        seed, rows = ~log.seed, log.whole()
        fold = Folds(self.count, seed).of(_unit_hashes(rows, log))
        if fold.size == 0 or fold.min() == fold.max():
            raise InputError(f"{title} is cross-fitted, which needs more episodes or clusters.")
        rows = rows.with_columns(_added_columns(rows, log.plan))
        trained = tuple(
            (out, self._trained(rows.filter(fold != out), log, f"{title}, fold {out + 1},"))
            for out in np.unique(fold).tolist()
        )
        return replace(self, train=None, seed=seed, action=log.plan.action, trained=trained)

    def for_labels(self, labels: LoggedLabels) -> Form:
        trained = tuple((fold, form.for_labels(labels)) for fold, form in self.trained)
        return replace(self, trained=trained)

    def choose(self, values: Sequence[pl.Series], units: Hashes) -> Choices:
        fold_of_row, remaining = Folds(self.count, self.seed).of(units), iter(values)
        parts = []
        for fold, form in self.trained:
            given = list(islice(remaining, len(form.columns)))
            if not len(rows := np.flatnonzero(fold_of_row == fold)):
                continue
            try:
                choices = form.choose([column.gather(rows) for column in given], units[rows])
                if choices.row[at := int(choices.row.argmin())] < 0:
                    raise ChoiceError(choices.fault(at), at)
            except ChoiceError as error:
                message = f"for fold {fold + 1} {error}"
                raise ChoiceError(message, int(rows[error.row])) from error.__cause__
            parts.append((rows, choices))
        return _joined(parts, len(units), values[-1] if self.reads_logged_action else None)

    def _trained(self, rows: pl.DataFrame, log: OpenLog, title: str) -> Form:
        assert self.train is not None
        try:
            given = self.train(rows.drop(EPISODE))
        except Exception as error:
            cause = f"{type(error).__name__} ({error!s:.300})"
            raise InputError(f"{title} raised {cause} in training.") from error
        try:
            form = self.as_form(given, log.as_behavior)
        except InputError as error:
            raise InputError(f"{title} returned no policy from training. {error}") from error
        if isinstance(form, Learner):
            raise InputError(f"{title} returned another learner, and should return a policy.")
        return form.for_log(log, title)

    def __repr__(self) -> str:
        return f"Policy.from_learner(folds={self.count})"


def _added_columns(log: pl.DataFrame, plan: Plan) -> list[pl.Series]:
    """Works out what a policy may read though the log lacks it: aliases, lags and the step."""
    columns = [Column.of(name) for name in sorted(plan.added) if plan.episode or name != POSITION]
    if not columns:
        return []
    plan = replace(plan, horizon=None, derived=(Derived(columns, dict),))
    keys = [intern([log[EPISODE]], log.height)[0].astype(np.int64)]
    if plan.step is not None:
        dated = replace(plan, date_format=date_format_of(log, plan.step))
        keys.insert(0, sortable(step_keys(log, plan.step, dated)))
    order, bounds = np.lexsort(keys), np.append(0, np.bincount(keys[-1]).cumsum())
    rows = Block(log[order], bounds, plan)
    return [rows.values(column).gather(order.argsort()) for column in columns]


def _unit_hashes(rows: pl.DataFrame, log: OpenLog) -> Hashes:
    cluster = log.plan.cluster
    units = rows[EPISODE] if cluster is None else cluster.evaluate(rows, log.plan.header)
    if (missing := nan_as_null(units).is_null()).any():
        part = "episode" if cluster is None else "cluster"
        raise InputError(f"The {part} is null in row {missing.arg_true()[0] + 1} of the log.")
    return episode_hashes(units)


def _joined(parts: list[tuple[Integers, Choices]], count: int, action: pl.Series | None) -> Choices:
    """Puts the folds' choices together. Given the logged `action`, it keeps only their chance."""
    if action is not None:
        chances = np.zeros(count)
        for rows, choices in parts:
            chances[rows] = choices.probability_of(action.gather(rows))
        return Choices.of_logged_action(chances)
    row, first = np.zeros(count, np.int64), 0
    for rows, choices in parts:
        row[rows], first = first + choices.row, first + choices.matrix.shape[0]
    named = [choices.actions.to_frame("action") for _, choices in parts]
    matrix = block_diag([choices.matrix for _, choices in parts], format="csr")
    return Choices(pl.concat(named, how="vertical_relaxed").to_series(), matrix, row, str)
