"""Reading a log in a model's own terms."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from dataclasses import replace
from typing import Any

import numpy as np
import polars as pl

from fdvf_fast.arrays import Floats
from fdvf_fast.errors import InputError
from fdvf_fast.loading import load
from fdvf_fast.logs.dataset import Dataset
from fdvf_fast.logs.logs import Logs, as_list
from fdvf_fast.model.labels import model_codes
from fdvf_fast.model.pomdp import POMDP
from fdvf_fast.store.shard import Shard
from fdvf_fast.theory.logged.sweeps import CellCodes
from fdvf_fast.theory.setting import Setting

RowFunction = Callable[[Shard, CellCodes], Iterator[tuple[int, Floats, Floats]]]
"""Yields a step, the values of its rows, and the vectors that they came from."""


def paths_only(logs: Any, *, rewards: bool = False) -> Logs:
    """The theory reads no propensities, and most of it no rewards, so a log need not have them."""
    given = logs if isinstance(logs, Logs) else Logs(logs)
    given = given if rewards else replace(given, reward=pl.lit(0.0), outcome=None)
    return replace(given, propensity=1.0)


def cell_codes(model: POMDP, dataset: Dataset) -> CellCodes:
    vocabulary = dataset.vocabulary
    if vocabulary.observations.width != 1:
        raise InputError(
            f"a model has one observation, but the log's are {vocabulary.observations.columns}"
        )
    known = model.n_observations, model.observation_names
    observations = model_codes(vocabulary.observations[:, 0], "observation", *known, "the log")
    known = model.n_actions, model.action_names
    actions = model_codes(vocabulary.actions, "action", *known, "the log")
    return observations[vocabulary.cell_observation], actions[vocabulary.cell_action]


def check_whole_futures(dataset: Dataset, setting: Setting | None) -> None:
    if dataset.censored.any():
        raise InputError(
            f"{dataset.censored.sum():,} episodes are cut off before the horizon, so their futures"
            f" are unknown: use a horizon of at most {np.flatnonzero(dataset.censored)[0] + 1}"
        )
    if setting is not None and not setting.tables.terminal.any():
        shortest = int((dataset.alive == dataset.episodes).sum())
        if shortest < setting.horizon:
            raise InputError(
                f"the log has episodes of {shortest} steps, but the horizon is {setting.horizon}"
                " and the model has no terminal state"
            )


def evaluate_rows(
    setting: Setting, logs: Any, function: RowFunction, *, whole_futures: bool
) -> pl.DataFrame:
    """The function's values, by episode and then step."""
    logs = paths_only(logs, rewards=whole_futures)
    if logs.available is not None:
        raise InputError("a model has a choice at every step, so available= does not apply")
    columns = [] if logs.episode is None else as_list(logs.episode)
    keys = ["episode"] if len(columns) < 2 else [f"episode_{i}" for i in range(len(columns))]
    with load(logs, horizon=setting.horizon, labels=dict(zip(keys, columns, strict=False))) as (
        data,
    ):
        if whole_futures:
            check_whole_futures(data, setting)
        rows = pl.concat(data.store.map(_rows, function, cell_codes(setting.model, data)))
        if not columns:
            return rows.with_row_index("episode")
        # Codes are in the order of their labels.
        rows = rows.sort(*keys, "step")
        return rows.with_columns(data.labels[key].gather(rows[key]).alias(key) for key in keys)


def _rows(shard: Shard, function: RowFunction, codes: CellCodes) -> pl.DataFrame:
    values, possible = np.empty(len(shard.cell)), np.empty(len(shard.cell), bool)
    for step, part, vectors in function(shard, codes):
        values[shard.rows(step)], possible[shard.rows(step)] = part, vectors.any(axis=1)
    steps = np.repeat(np.arange(shard.steps, dtype=np.int32), np.diff(shard.starts))
    labels = {key: codes for key, codes in shard.columns.items() if key.startswith("episode")}
    return pl.DataFrame({**labels, "step": steps, "value": values, "possible": possible})
