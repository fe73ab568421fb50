"""A log that has been read and coded, before policies are set against it."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from concurrent.futures import Executor
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import partial

import numpy as np
import polars as pl

from fdvf_fast import _native
from fdvf_fast.arrays import Codes, Integers, code_type
from fdvf_fast.errors import InputError
from fdvf_fast.findings import Finding
from fdvf_fast.logs.dataset import Dataset
from fdvf_fast.logs.encode import episode_values
from fdvf_fast.logs.encode.build import CELL, cell_key
from fdvf_fast.logs.encode.episode_values import SEGMENT, RewardFacts, segment_names
from fdvf_fast.logs.encode.vocabulary import Vocabulary, sorted_labels
from fdvf_fast.logs.encode.wide import WIDE, Field
from fdvf_fast.logs.ingest.episodes import find_episode, refuse_respelled
from fdvf_fast.logs.ingest.reading import NUMBERS, SHARE, ingest
from fdvf_fast.logs.ingest.steps import check_origins, cut_by_export, date_format_of
from fdvf_fast.logs.metrics import Metric
from fdvf_fast.logs.schema.plan import Plan
from fdvf_fast.logs.schema.scan import scan_log
from fdvf_fast.sources.labels import Registry
from fdvf_fast.sources.source import Frame, Source
from fdvf_fast.store.shard import Shard
from fdvf_fast.store.store import Projected, Store

_ALL_VALUES = f"{WIDE}/all"


@dataclass(frozen=True)
class CodedLog:
    """The shards of a log, with the labels behind their codes and the rows that they came from."""

    frame: Frame
    plan: Plan
    store: Store
    labels: Mapping[str, pl.DataFrame]
    """For each coded column, this has the labels of its codes, which are sorted."""
    rows: int
    alive: Integers
    censored: Integers
    first_step: int
    """The step column has this value in an episode's first row, if it counts steps."""
    steps_alike: bool
    """It is true if the step column is the position plus `first_step`, in every episode."""
    findings: Sequence[Finding]
    reward_facts: Mapping[str, RewardFacts]

    def place(self, step: int, episode_hash: int) -> str:
        """Says where a row is, for a message."""
        episode = find_episode(self.frame, self.plan, episode_hash)
        return f"in {episode}, at position {step} (counting from 0)"

    def datasets(self, metrics: Mapping[str, Metric]) -> list[Dataset]:
        """Gives the log as each of the plan's observations shows it, as yet without targets."""
        plan, segments = self.plan, tuple[str, ...]()
        if plan.segment is not None:
            segments = segment_names(self.labels[SEGMENT].to_series(), plan.segment)
            self.store.rewrite(episode_values.split_by_segment)
        if len(plan.observations) > 1:
            self.store.rewrite(_with_all_observations)

        def dataset(index: int) -> Dataset:
            observation, projection = plan.observations[index], None
            if len(plan.observations) > 1:
                places = _places(observation.fields, plan.fields)
                projection = partial(_projected, cell_key(index), places)
            return Dataset(
                store=self.store if projection is None else Projected(self.store, projection),
                plan=plan,
                vocabulary=Vocabulary.of(self.labels[cell_key(index)], plan.action.name),
                alive=self.alive,
                censored=self.censored,
                horizon=plan.horizon,
                reward_names=tuple(plan.rewards),
                labels={key: self.labels[key].to_series().alias(key) for key in plan.labels},
                findings=tuple(self.findings),
                dosed=plan.dosed,
                metrics=metrics,
                reward_facts=self.reward_facts,
                segments=segments,
                fields=observation.fields,
                joined=observation.names[len(plan.declared_names) :],
                projection=projection,
            )

        return [dataset(index) for index in range(len(plan.observations))]


@contextmanager
def read_log(
    source: Source, plan: Plan, executor: Executor | None, progress: Callable[[int], None]
) -> Iterator[CodedLog]:
    """Reads, checks and codes the columns that the plan names. The shards are freed on exit."""
    frame = scan_log(source, plan)
    plan = replace(plan, date_format=date_format_of(frame, plan.step))
    if executor is not None and not plan.episode and source.is_query:
        # Workers share out the rows by number, and each would number them differently.
        frame = frame.lazy().collect()
    with ingest(frame, plan, executor, progress) as (store, totals):
        if not totals.rows:
            raise InputError(f"{source.owner} is empty.")
        if source.file_count > 1 and plan.episode:
            refuse_respelled(frame, plan, int(totals.alive[0]))
        findings = check_origins(totals.origins, totals.alive, plan)
        findings += cut_by_export(totals.calendar, plan)
        labels, codes = {}, {}
        for key, shares in totals.labels.items():
            labels[key], registry = sorted_labels([met for _, met in shares]), Registry()
            width = code_type(len(registry.add(labels[key])))
            codes[key] = {share: registry.add(met).astype(width) for share, met in shares}
        store.rewrite(_recoded, codes, labels[CELL].height)
        first_steps = {origin.step for origin in totals.origins}
        yield CodedLog(
            frame,
            plan,
            store,
            labels,
            totals.rows,
            totals.alive,
            totals.censored,
            first_step=min(first_steps, default=0),
            steps_alike=len(first_steps) == 1 and len(totals.origins) == 2 * len(totals.spans),
            findings=findings,
            reward_facts={key: RewardFacts.of_log(facts) for key, facts in totals.rewards.items()},
        )


def _recoded(shard: Shard, codes: Mapping[str, Mapping[int, Codes]], cells: int) -> Shard:
    """Replaces a shard's own codes by the log's, given the log's code for each share's labels."""
    columns = {**shard.columns, CELL: shard.cell}
    share = int(columns.pop(SHARE)[0])
    tables = {key: codes[key][share][columns.pop(NUMBERS + key)] for key in codes}
    for key, table in tables.items():
        out = np.empty(columns[key].shape, table.dtype)
        _native.data.recode(columns[key].ravel(), table, out.ravel())
        columns[key] = out
    recoded = replace(shard, cell=columns.pop(CELL), columns=columns)
    if shard.cell_propensity is None:
        return recoded
    by_cell = np.ones(cells)
    by_cell[tables[CELL]] = shard.cell_propensity
    return recoded.with_cell_propensity(by_cell)


def _places(fields: Sequence[Field], among: Sequence[Field]) -> list[int]:
    """Finds the columns that some fields take up in the matrix of all fields."""
    ends = np.cumsum([field.width for field in among]).tolist()
    end_of = {field.name: end for field, end in zip(among, ends, strict=True)}
    return [end_of[field.name] - back for field in fields for back in range(field.width, 0, -1)]


def _with_all_observations(shard: Shard) -> Shard:
    """Keeps the first observation's cells and all the values where a projection leaves them be."""
    columns = {_ALL_VALUES if key == WIDE else key: shard.columns[key] for key in shard.columns}
    return replace(shard, columns=columns | {CELL: shard.cell.copy()})


def _projected(key: str, places: list[int], shard: Shard) -> Shard:
    if shard.cell is shard.columns[key]:
        return shard
    columns = dict(shard.columns)
    if places:
        columns[WIDE] = columns[_ALL_VALUES].take(places, axis=1)
    by_row = shard.with_row_propensity(shard.propensity())
    return replace(by_row, cell=columns[key], columns=columns)
