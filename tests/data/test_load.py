"""Logs of every shape become the shards that a plain reading gives."""

from datetime import datetime

import numpy as np
import polars as pl
import pytest
from hypothesis import given
from hypothesis import strategies as st

import fdvf_fast as ff
from fdvf_fast.loading import load
from fdvf_fast.logs.schema import plan
from log_twin import (
    TARGET,
    as_table,
    loaded_episodes,
    make_log,
    numbers_of,
    plain_episodes,
    read,
    shards_of,
)

LOG = make_log([3, 1, 4, 4, 2, 6, 1, 3])
EXPECTED = plain_episodes(LOG)
col = pl.col

ORDERS = {
    "episode": lambda log: log,
    "backwards": lambda log: log.sort("episode", "step", descending=[True, False]),
    "date": lambda log: log.sort("step", "episode"),
    "shuffled": lambda log: log.sample(fraction=1.0, shuffle=True, seed=1),
    "last row astray": lambda log: pl.concat([log.tail(1), log.head(-1)]),
}
EPISODES = {
    "int32": col("episode").cast(pl.Int32) - 3,
    "uint64": col("episode").cast(pl.UInt64) + pl.lit(2**63, pl.UInt64),
    "float": col("episode") / 2,
    "text": pl.format("user {}", "episode"),
    "categorical": pl.format("user {}", "episode").cast(pl.Categorical),
    "date": col("episode").cast(pl.Date),
}


@given(
    lengths=st.lists(st.integers(1, 7), min_size=1, max_size=150),
    order=st.sampled_from(list(ORDERS)),
    episode=st.sampled_from(list(EPISODES)),
    chunk=st.integers(3, 200),
    limits=st.sampled_from([(7, 32), (100, 128), (1 << 16, 1 << 21)]),
    horizon=st.none() | st.integers(1, 8),
    budget=st.sampled_from(["0", "100"]),
)
def test_shards_match_a_plain_reading(lengths, order, episode, chunk, limits, horizon, budget):
    log = make_log(lengths)
    stored = ORDERS[order](log).with_columns(EPISODES[episode].alias("episode"))
    stored = pl.concat(stored.iter_slices(chunk), rechunk=False)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(plan, "SHARD_EPISODES", limits[0])
        patch.setattr(plan, "SHARD_ROWS", limits[1])
        patch.setenv("FDVF_FAST_MEMORY_MB", budget)
        with load(stored, {"target": TARGET}, horizon=horizon) as (dataset,):
            assert loaded_episodes(dataset) == plain_episodes(log, horizon=horizon)
            kept = np.minimum(lengths, horizon or 99)
            assert dataset.alive.tolist() == [np.sum(kept > step) for step in range(kept.max())]
            shards = shards_of(dataset)
    assert max(shard.episodes for shard in shards) <= limits[0]
    assert all(np.all(np.diff(shard.starts, 2) <= 0) for shard in shards)
    assert len(set(np.concatenate([shard.episode_hash for shard in shards]))) == len(lengths)


@pytest.mark.parametrize("size", [200, 300, 70_000])
def test_codes_are_as_narrow_as_the_alphabet_and_in_numeric_order(size):
    labels = np.random.default_rng(0).permutation(size) * 1000 - 5000
    log = pl.DataFrame({"observation": labels, "action": 0, "reward": labels * 1.0})
    with load(ff.Logs(log, episode=None, propensity=1)) as (dataset,):
        vocabulary = dataset.vocabulary.observations.to_series().to_numpy()
        assert np.array_equal(vocabulary, np.sort(labels))
        for shard in shards_of(dataset):
            assert shard.cell.itemsize == {200: 1, 300: 2, 70_000: 4}[size]
            assert np.array_equal(vocabulary[shard.cell], shard.rewards[0])
            assert shard.rewards[0].flags.c_contiguous and not shard.cell.flags.writeable


WRITERS = {
    "parquet": pl.DataFrame.write_parquet,
    "csv": pl.DataFrame.write_csv,
    "ndjson": pl.DataFrame.write_ndjson,
    "arrow": pl.DataFrame.write_ipc,
}


@pytest.mark.parametrize("suffix", WRITERS)
def test_a_file_a_folder_a_glob_and_a_list(tmp_path, suffix):
    WRITERS[suffix](LOG, tmp_path / f"log[1].{suffix}")
    assert read(tmp_path / f"log[1].{suffix}") == EXPECTED
    files = []
    for (step,), rows in LOG.group_by("step"):
        files.append(tmp_path / "days" / f"step={step}" / f"part.{suffix}")
        files[-1].parent.mkdir(parents=True)
        WRITERS[suffix](rows.drop("step"), files[-1])
    (tmp_path / "days" / "_SUCCESS").touch()
    for source in (tmp_path / "days", str(tmp_path / "days" / "*" / f"*.{suffix}"), files):
        assert read(source) == EXPECTED


def test_files_may_differ_in_column_order_width_and_case(tmp_path):
    LOG.head(9).cast({"episode": pl.Int32, "action": pl.UInt8}).write_parquet(
        tmp_path / "a.parquet"
    )
    later = LOG.tail(-9).select(reversed(LOG.columns)).rename({"reward": "Reward"})
    later.with_columns(note=pl.lit("x")).write_parquet(tmp_path / "b.parquet")
    LOG.clear().write_parquet(tmp_path / "c.parquet")
    assert read(tmp_path) == EXPECTED


def test_lazy_and_pandas_frames():
    assert read(LOG.lazy()) == EXPECTED
    frame = LOG.to_pandas().astype({"action": "category"}).assign(junk=object())
    assert numbers_of(read(frame, as_table(TARGET).to_pandas())) == numbers_of(EXPECTED)
    assert read(LOG.to_pandas().set_index(["episode", "step"])) == EXPECTED


KINDS = {
    "text": lambda labels: pl.format("label {}", labels),
    "categorical": lambda labels: pl.format("label {}", labels).cast(pl.Categorical),
    "enum": lambda labels: labels.cast(pl.String).cast(pl.Enum(["2", "0", "1"])),
    "float": lambda labels: (labels / 10).cast(pl.Float32),
    "negative": lambda labels: (labels * -60).cast(pl.Int8),
    "date": lambda labels: labels.cast(pl.Date),
    "decimal": lambda labels: labels.cast(pl.Decimal(10, 2)),
    "list": lambda labels: pl.concat_list(labels, labels),
    "struct": lambda labels: pl.struct(labels),
}


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("order", ["episode", "shuffled"])
def test_labels_of_any_kind(kind, order, monkeypatch):
    monkeypatch.setattr(plan, "SHARD_ROWS", 16)
    relabel = [KINDS[kind](col(name)).alias(name) for name in ("observation", "action")]
    log, table = ORDERS[order](LOG).with_columns(relabel), as_table(TARGET).with_columns(relabel)
    with load(log, {"target": table}) as (dataset,):
        assert dataset.vocabulary.cells == 6
        chances = [dataset.targets[0].table[0, shard.cell] for shard in shards_of(dataset)]
        rewards = [shard.rewards[0] for shard in shards_of(dataset)]
    found = sorted(zip(np.concatenate(rewards), np.concatenate(chances), strict=True))
    assert found == sorted((row[2], row[4]) for episode in EXPECTED for row in episode)


def test_negative_zero_is_zero():
    log = LOG.with_columns(observation=pl.Series([0.0, -0.0] * 12))
    with load(log) as (dataset,):
        assert dataset.vocabulary.observations.height == 1


def test_observations_and_episodes_of_several_columns():
    split = {"odd": col("observation") % 2 == 1, "size": pl.format("s{}", col("observation") // 2)}
    log = LOG.with_columns(**split, user=col("episode") // 3, visit=col("episode") % 3)
    table = as_table(TARGET).with_columns(**split).drop("observation")
    for rows in (log, ORDERS["shuffled"](log)):
        for observation in (["odd", "size"], col("odd", "size")):
            logs = ff.Logs(rows, episode=["user", "visit"], observation=observation)
            assert numbers_of(read(logs, table)) == numbers_of(EXPECTED)


@pytest.mark.parametrize("order", ["episode", "shuffled"])
@pytest.mark.parametrize(
    "step",
    [
        col("step") + 1,
        col("step").cast(pl.UInt8) + 126,
        col("step") * 1.0,
        col("step") * 2.5 - 4,
        col("step") * 60.0,
        pl.lit(datetime(2024, 1, 30)) + pl.duration(hours=17 * col("step")),
        (pl.lit(datetime(2024, 1, 30)) + pl.duration(days=col("step"))).cast(pl.String),
        (col("step") + 7).cast(pl.String),
    ],
    ids=str,
)
def test_steps_of_any_kind(step, order):
    assert read(ORDERS[order](LOG).with_columns(step=step)) == EXPECTED


def test_integer_times_are_ranked_on_request():
    log = ORDERS["shuffled"](LOG).with_columns(step=col("step") ** 2 + 100 * col("episode"))
    assert read(ff.Logs(log, step=col("step").rank("dense"))) == EXPECTED


def test_row_order_serves_as_the_step(tmp_path, monkeypatch):
    monkeypatch.setattr(plan, "SHARD_ROWS", 8)
    for order in ("episode", "date"):
        assert read(ff.Logs(ORDERS[order](LOG).drop("step"), step=None)) == EXPECTED
    for (half,), rows in LOG.drop("step").group_by(col("episode") % 2):
        rows.write_parquet(tmp_path / f"{half}.parquet")
    assert read(ff.Logs(tmp_path, step=None)) == EXPECTED
    LOG.drop("step").head(1).write_parquet(tmp_path / "2.parquet")
    with pytest.raises(ff.InputError, match="undefined for episode 0"):
        read(ff.Logs(tmp_path, step=None))


def test_without_episodes_each_row_is_one():
    episodes = read(ff.Logs(LOG.drop("episode", "step"), episode=None))
    assert episodes == sorted([row] for episode in EXPECTED for row in episode)


@pytest.mark.parametrize("order", ["episode", "date"])
def test_expressions_see_whole_episodes_in_step_order(order, monkeypatch):
    monkeypatch.setattr(plan, "SHARD_ROWS", 8)
    rewards = {"plain": "reward", "to come": col("reward").cum_sum(reverse=True)}
    with load(
        ORDERS[order](LOG),
        horizon=3,
        rewards=rewards,
        numbers={"length": pl.len()},
        labels={
            "before": pl.format("a{}", col("action").shift(fill_value=9)),
            "episode": "episode",
        },
    ) as (dataset,):
        assert dataset.reward_names == ("plain", "to come")
        assert dataset.labels["before"].to_list() == ["a0", "a1", "a9"]
        for shard in shards_of(dataset):
            for step in range(shard.steps):
                for row in range(shard.starts[step], shard.starts[step + 1]):
                    episode = LOG.filter(episode=int(shard.columns["episode"][row]))
                    assert shard.rewards[1][row] == pytest.approx(episode["reward"][step:].sum())
                    assert shard.columns["length"][row] == episode.height
                    before = dataset.labels["before"][int(shard.columns["before"][row])]
                    assert before == f"a{episode['action'][step - 1] if step else 9}"


def test_a_step_with_no_choice_has_its_own_observation():
    free = col("step") != 1
    log = LOG.with_columns(free=free, propensity=pl.when(free).then("propensity"))
    expected = [
        [(*row[:3], 1.0, 1.0) if step == 1 else row for step, row in enumerate(episode)]
        for episode in EXPECTED
    ]
    logs = ff.Logs(log, available="free")
    assert read(logs) == sorted(expected)
    with load(logs, {"target": TARGET}) as (dataset,):
        forced = log.filter(~free).select("observation", "action").n_unique()
        assert dataset.vocabulary.observations.height == 3 + forced
        assert np.all(np.diff(dataset.vocabulary.cell_observation.astype(int)) >= 0)


@pytest.mark.parametrize("flag", [pl.lit(True), col("step") == col("step").max()], ids=str)
def test_an_episode_is_censored_only_if_cut_before_the_horizon(flag):
    logs = ff.Logs(LOG, truncated=flag & col("episode").is_in([1, 2, 4, 5]))
    for horizon, censored in [(None, [1, 1, 0, 1, 0, 1]), (4, [1, 1, 0, 0]), (1, [0])]:
        with load(logs, horizon=horizon) as (dataset,):
            (shard,) = shards_of(dataset)
            assert dataset.censored.tolist() == censored
            assert (shard.censored is None) == (horizon == 1)


def test_hashes_do_not_depend_on_how_the_log_is_stored(tmp_path):
    def hashes(logs):
        with load(logs) as (dataset,):
            return sorted(shards_of(dataset)[0].episode_hash)

    LOG.write_csv(tmp_path / "log.csv")
    twins = [tmp_path / "log.csv", LOG.reverse(), LOG.cast({"episode": pl.Float32})]
    assert all(hashes(twin) == hashes(LOG) for twin in twins)


def test_one_long_episode_costs_only_its_own_rows():
    log = make_log([2] * 1000 + [100_000] + [2] * 1000)
    with load(log, {"target": TARGET}) as (dataset,):
        (shard,) = shards_of(dataset)
        assert dataset.steps == 100_000 and len(shard.cell) == log.height
        assert dataset.targets[0].table.shape == (1, 6)
        assert np.array_equal(
            shard.rewards[0][shard.starts[:-1]], log.filter(episode=1000)["reward"]
        )


def test_progress_reaches_the_number_of_rows():
    seen = []
    with load(pl.concat(ORDERS["date"](LOG).iter_slices(5)).lazy(), progress=seen.append):
        assert max(seen) == LOG.height


def test_the_open_bandit_log_as_it_stands(shared):
    logs = ff.Logs(
        shared / "data" / "open-bandit" / "bts-men.csv",
        episode=None,
        observation="position",
        action="item_id",
        reward="click",
        propensity="propensity_score",
    )
    items = pl.DataFrame({"item_id": range(34), "probability": 1 / 34})
    table = items.join(pl.DataFrame({"position": [1, 2, 3]}), how="cross")
    for target in (np.full((4, 34), 1 / 34), items, table):
        assert ff.evaluate(logs, target, "is").value == pytest.approx(0.0030086, abs=5e-8)
        assert ff.evaluate(logs, target, "wis").value == pytest.approx(0.0031894, abs=5e-8)


@pytest.mark.parametrize("order", ["episode", "step"])
def test_a_log_that_fits_one_block_is_halved_for_two_threads(order):
    with load(make_log([20] * 7000).sort(order, maintain_order=True)) as (dataset,):
        assert dataset.store.map(lambda shard: shard.episodes) == [3500, 3500]
