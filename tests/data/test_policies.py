"""Arrays, tables and rules, as targets and as the behavior policy."""

import numpy as np
import polars as pl
import pytest

import fdvf_fast as ff
from fdvf_fast.loading import load
from fdvf_fast.logs.schema import plan
from log_twin import (
    TARGET,
    UNIFORM,
    as_table,
    codes_of,
    make_log,
    numbers_of,
    plain_episodes,
    read,
    shards_of,
)

col = pl.col
BEHAVIOR = np.array([[0.5, 0.5], [0.25, 0.75], [0.8, 0.2]])
LOG = make_log([3, 1, 4, 4, 2, 4, 1, 3] * 3, behavior=BEHAVIOR)
EXPECTED = plain_episodes(LOG)
BY_STEP = np.random.default_rng(0).dirichlet([1, 1], size=(4, 3))


def forms(array, observation="observation"):
    treat = col(observation).replace_strict(dict(enumerate(array[:, 1].tolist())))
    return [
        ff.Policy(probabilities={0: 1 - treat, 1: treat}),
        ff.Policy(logged_probability=pl.when(col("action") == 1).then(treat).otherwise(1 - treat)),
    ]


def target_of(logs, policy):
    with load(logs, {"target": policy}) as (dataset,):
        return dataset.targets[0]


@pytest.mark.parametrize("policy", [TARGET.tolist(), as_table(TARGET), *forms(TARGET)])
def test_every_form_gives_the_same_table(policy):
    assert read(LOG, policy) == EXPECTED
    assert target_of(LOG, policy).table.shape == (1, 6)


def test_a_column_that_a_rule_chooses_by_joins_the_observation():
    log, policy = LOG.with_columns(copy="observation"), forms(TARGET, "copy")[0]
    expected = [[((row[0], row[0]), *row[1:]) for row in episode] for episode in EXPECTED]
    assert read(log, policy) == sorted(expected, key=repr)
    target = target_of(log, policy)
    assert target.table.shape == (1, 6)
    assert not target.findings


def test_a_logged_probability_that_reads_another_column_is_a_column_with_a_warning():
    log, policy = LOG.with_columns(copy="observation"), forms(TARGET, "copy")[1]
    assert read(log, policy) == EXPECTED
    target = target_of(log, policy)
    assert target.table is None
    assert [found.kind.value.code for found in target.findings] == ["rule_outside_observation"]


@pytest.mark.parametrize("policy", [BY_STEP, as_table(BY_STEP).reverse()])
def test_a_policy_may_vary_with_the_position(policy):
    log = LOG.with_columns(col("step") + 1)
    assert read(log, policy) == plain_episodes(LOG, BY_STEP)
    assert read(log, policy, horizon=2) == plain_episodes(LOG, BY_STEP, horizon=2)


def test_a_table_need_cover_only_what_occurs_at_each_step():
    log = LOG.with_columns(observation=col("step") % 3)
    table = as_table(BY_STEP).filter(col("observation") == col("step") % 3)
    assert read(log, table) == plain_episodes(log, BY_STEP)


def test_a_rule_reads_the_step_as_the_log_has_it():
    late = np.eye(2)[np.array([0, 0, 1, 1])][:, None].repeat(3, axis=1)
    expected = plain_episodes(LOG, late)
    cases = [
        (LOG.with_columns(col("step") + 1), col("step") >= 3, True),
        (ff.Logs(LOG.drop("step"), step=None), col("step") >= 2, True),
        (LOG.with_columns(col("step") / 2), col("step") >= 1, False),
        (LOG, col("observation").cum_count() >= 3, False),
    ]
    for logs, rule, tabled in cases:
        assert read(logs, ff.Policy(action=rule)) == expected
        assert (target_of(logs, ff.Policy(action=rule)).table is not None) == tabled
    uneven = LOG.with_columns(col("step") + col("episode"))
    chances = [
        row[4] for episode in read(uneven, ff.Policy(action=col("step") > 9)) for row in episode
    ]
    assert sum(chances) == ((uneven["step"] > 9) == uneven["action"]).sum()


def test_a_rule_reads_an_observation_by_its_alias():
    logs = ff.Logs(LOG, observation=(col("observation") > 0).alias("high"))
    expected = numbers_of(plain_episodes(LOG, np.eye(2)[[0, 1, 1]]))
    for rule, cells in [(col("high"), 4), (col("observation") > 0, 6)]:
        assert numbers_of(read(logs, ff.Policy(action=rule))) == expected
        assert target_of(logs, ff.Policy(action=rule)).table.shape == (1, cells)


def test_a_table_may_leave_out_actions_and_observation_columns():
    always = pl.DataFrame({"action": [1], "probability": [1]})
    assert read(LOG, always) == plain_episodes(LOG, np.eye(2)[[1, 1, 1]])


@pytest.mark.parametrize("dtype", [pl.Float64, pl.String, pl.UInt8])
def test_labels_match_across_types(dtype):
    types = {"observation": dtype, "action": pl.Boolean}
    assert read(LOG, as_table(TARGET).cast(types)) == EXPECTED
    for policy in (TARGET, as_table(TARGET)):
        assert numbers_of(read(LOG.cast(types), policy)) == numbers_of(EXPECTED)


def test_accents_match_however_they_are_composed():
    def named(frame, middle):
        return frame.with_columns(col("observation").replace_strict({0: "a", 1: middle, 2: "z"}))

    episodes = read(named(LOG, "e\u0301"), named(as_table(TARGET), "\u00e9"))
    assert numbers_of(episodes) == numbers_of(EXPECTED)


def test_rounding_is_taken_out_of_a_sum():
    thirds = make_log([2] * 30, behavior=np.full((1, 3), 1 / 3))
    for policy in (np.full((1, 3), 0.333333), as_table(np.full((1, 3), 0.333333))):
        assert target_of(thirds, policy).table.sum() == pytest.approx(1, abs=1e-15)


def test_rows_of_zeros_are_allowed_where_the_log_never_goes():
    padded = np.vstack([TARGET, [0, 0]])
    assert read(LOG, padded) == read(LOG, as_table(padded)) == EXPECTED


TABLE = as_table(TARGET)
BAD = [
    (lambda: TARGET * 0.9, "observation 0 sum to 0.9"),
    (
        lambda: TARGET * [[1], [0], [1]],
        "sum to 0, not 1, for the observation observation=1.*episode",
    ),
    (lambda: np.array([[1.5, -0.5]] * 3), "1.5"),
    (lambda: TARGET * np.nan, "nan"),
    (lambda: TARGET[0], "shape"),
    (lambda: TARGET[:2], "observation=2.*episode"),
    (lambda: BY_STEP[:3], "horizon=3"),
    (lambda: {0: [0.5, 0.5]}, "A policy is"),
    (lambda: {"a": 1}, "no column 'action'"),
    (lambda: TARGET.T, "transpose"),
    (lambda: col("observation") > 0, "bare expression"),
    (lambda: ff.Policy(), "exactly one"),
    (lambda: ff.Policy(TARGET, action=col("a")), "exactly one"),
    (lambda: ff.Policy(action="observation"), "polars expressions"),
    (lambda: ff.Counts(), "behavior="),
    (lambda: TABLE.tail(-1), "sum to 0.1, not 1, for observation=0"),
    (lambda: TABLE.tail(-2), "not cover the observation observation=0.*episode"),
    (lambda: pl.concat([TABLE, TABLE.tail(1)]), "two rows for observation=2, action=1"),
    (lambda: TABLE.rename({"observation": "state"}), "no column 'observation'"),
    (lambda: TABLE.rename({"probability": "p"}), "no column 'probability'"),
    (lambda: TABLE.with_columns(probability=None), "null in column 'probability'"),
    (lambda: TABLE.with_columns(action=None), "null in column 'action'"),
    (lambda: TABLE.clear(), "empty"),
    (lambda: as_table(BY_STEP).rename({"step": "t"}), "must be called `step`"),
    (lambda: as_table(BY_STEP).with_columns(col("step") + 1), "count from 0"),
    (lambda: as_table(BY_STEP[:2]), "not cover step 2"),
    (lambda: ff.Policy(action=pl.when(col("observation") > 0).then(1)), "null.*observation=0"),
    (lambda: ff.Policy(action=pl.when(col("reward") > 0).then(1)), "action null in episode"),
    (lambda: ff.Policy(action=col("age")), "no column 'age'"),
    (lambda: ff.Policy(probabilities={0: 0.5, 1: 0.6}), "0.5, 0.6"),
    (lambda: ff.Policy(probabilities={0: col("reward"), 1: 1 - col("reward")}), "in episode"),
    (lambda: ff.Policy(logged_probability=col("reward")), "outside"),
    (lambda: ff.Policy(logged_probability=pl.lit(0.9)), "sum to 1.8"),
]


@pytest.mark.parametrize(("policy", "message"), BAD, ids=[message for _, message in BAD])
def test_a_bad_policy_is_refused(policy, message):
    with pytest.raises(ff.InputError, match=message):
        read(LOG, policy())


def test_labels_that_nearly_match_are_refused():
    log = LOG.with_columns(action=col("action").replace_strict({0: "wait", 1: "Treat"}))
    with pytest.raises(ff.InputError, match=r"'Treat'.*'treat'"):
        read(log, ff.Policy(action=pl.lit("treat")))
    spellings = ["wait", "Treat", "wait.", "Treat", "wait", "Treat"]
    with pytest.raises(ff.InputError, match=r"'wait\.', which the log never has, beside 'wait'"):
        read(log, TABLE.with_columns(action=pl.Series(spellings)))
    log = LOG.with_columns(observation=col("observation").replace_strict({0: "0", 1: "1", 2: "01"}))
    with pytest.raises(ff.InputError, match="'01', '1'"):
        read(log, TABLE)


@pytest.mark.parametrize(
    "behavior", [BEHAVIOR, as_table(BEHAVIOR), *forms(BEHAVIOR), *forms(BEHAVIOR, "copy")]
)
def test_a_behavior_policy_replaces_the_propensities(behavior):
    log = LOG.drop("propensity").with_columns(copy="observation")
    found, expected = map(numbers_of, (read(log, behavior=behavior), EXPECTED))
    assert np.allclose(np.concatenate(found), np.concatenate(expected), rtol=0, atol=1e-15)


def test_a_behavior_policy_may_vary_with_the_step_or_be_a_number():
    propensities = [row[3] for episode in read(LOG, behavior=BY_STEP) for row in episode]
    expected = BY_STEP[LOG["step"], LOG["observation"], LOG["action"]]
    assert np.allclose(sorted(propensities), np.sort(expected), rtol=1e-12)
    assert read(ff.Logs(LOG, propensity=0.5)) == read(LOG, behavior=UNIFORM)


@pytest.mark.parametrize("rule", [pl.lit(0), (col("reward") * 0).cast(pl.Int8)], ids=str)
def test_a_logged_action_that_the_behavior_never_takes_is_refused(rule):
    with pytest.raises(ff.InputError, match=r"probability 0 to .*action 1.* episode"):
        read(LOG, behavior=ff.Policy(action=rule))


def test_memory_adds_the_last_steps_to_the_observation(monkeypatch):
    monkeypatch.setattr(plan, "SHARD_ROWS", 16)
    logs = ff.Logs(LOG.reverse(), memory=2)
    expected = []
    for episode in EXPECTED:
        pairs = [(None, None)] * 2 + [row[:2] for row in episode]
        expected.append(
            [((row[0], *pairs[h + 1], *pairs[h]), *row[1:]) for h, row in enumerate(episode)]
        )
    assert read(logs) == read(logs, TABLE) == sorted(expected, key=repr)


def test_tables_and_rules_can_read_the_memory(tmp_path):
    logs = ff.Logs(LOG, memory=1)
    rule = ff.Policy(action=col("action_lag1").fill_null(0))
    table = pl.DataFrame({"action_lag1": [None, 0, 1], "action": [0, 0, 1], "probability": 1})
    table.write_csv(tmp_path / "repeat.csv")
    for policy in (rule, table, table.to_pandas(), tmp_path / "repeat.csv"):
        assert target_of(logs, policy).table is not None
        for episode in read(logs, policy):
            actions = [0] + [row[1] for row in episode]
            assert [row[4] for row in episode] == [a == b for a, b in zip(actions, actions[1:])]  # noqa: B905, RUF007


@pytest.mark.parametrize("columns", [(), ("half",), ("observation", col("half") > 0)], ids=len)
@pytest.mark.parametrize("sparse", [False, True])
def test_counts_give_the_frequencies_at_each_step_unless_they_are_sparse(
    columns, sparse, monkeypatch
):
    monkeypatch.setattr(plan, "SHARD_ROWS", 16)
    copies = [LOG.with_columns(col("episode") + 100 * k) for k in range(1 if sparse else 2)]
    log = pl.concat(copies).drop("propensity")
    log = log.with_columns(half=col("episode") % 2, free=col("reward") < 1)
    given = [*([] if sparse else ["step"]), "free", *(columns or ["observation"])]
    share = pl.len().over([*given, "action"]) / pl.len().over(given)
    expected = log.select("reward", pl.when("free").then(share).otherwise(1.0))
    with load(ff.Logs(log, available="free"), behavior=ff.Counts(*columns)) as (dataset,):
        shards = shards_of(dataset)
    assert not shards[0].columns
    found = [
        pair for shard in shards for pair in zip(shard.rewards[0], shard.propensity(), strict=True)
    ]
    assert sorted(found) == sorted(expected.rows())
    assert codes_of(log, behavior=ff.Counts(*columns)) == {"estimated_propensities"}


WORDS = col("action").replace_strict({0: "wait", 1: "call back"})
WIDE = pl.DataFrame({"observation": range(3), "wait": TARGET[:, 0], "call back": TARGET[:, 1]})


@pytest.mark.parametrize(
    "table",
    [
        WIDE,
        WIDE.rename({"wait": "Wait ", "call back": "CALL_BACK"}),
        WIDE.with_columns(note=pl.lit("x"), total=1.0, share=0.5),
        WIDE.to_pandas().set_index("observation"),
        WIDE.to_dict(as_series=False),
    ],
    ids=range(5),
)
def test_a_table_may_have_a_column_for_each_action(table):
    assert numbers_of(read(LOG.with_columns(WORDS), table)) == numbers_of(EXPECTED)


def test_a_wide_table_may_have_steps_gaps_and_numbered_actions(tmp_path):
    wide = as_table(BY_STEP).pivot("action", index=["step", "observation"], values="probability")
    wide.write_csv(tmp_path / "wide.csv")
    for log in (LOG, LOG.cast({"action": pl.Boolean}), LOG.cast({"action": pl.Float32})):
        assert read(log, tmp_path / "wide.csv") == plain_episodes(LOG, BY_STEP)
    (tmp_path / "doses.csv").write_text("observation;0;0,5\n0;0,9;0,1\n1;0,25;0,75\n2;0,4;0,6\n")
    assert numbers_of(
        read(LOG.with_columns(col("action") / 2), tmp_path / "doses.csv")
    ) == numbers_of(EXPECTED)
    (tmp_path / "gaps.csv").write_text("Policy\nobservation,0,1\n0,1,\n1,,100%\n2,,1\n")
    assert read(LOG, tmp_path / "gaps.csv") == plain_episodes(LOG, np.eye(2)[[0, 1, 1]])


@pytest.mark.parametrize(
    ("table", "message"),
    [
        (WIDE.rename({"observation": "state"}), "no column 'observation'"),
        (WIDE.with_columns(col("wait") / 2), "sum to 0.55, not 1, for observation=0"),
        (WIDE.with_columns(wait=pl.lit("some")), "'some' in column 'wait'"),
        (WIDE.rename({"wait": "a", "call back": "b"}), "actions are 'call back', 'wait'"),
        (pl.concat([WIDE, WIDE]), "two rows for observation=0"),
    ],
    ids=range(5),
)
def test_a_bad_wide_table_is_refused(table, message):
    with pytest.raises(ff.InputError, match=message):
        read(LOG.with_columns(WORDS), table)


@pytest.mark.parametrize(
    "policy",
    [
        WIDE.rename({"wait": "pause"}),
        TABLE.with_columns(WORDS.replace("wait", "pause")),
        ff.Policy(action=pl.lit("pause")),
    ],
    ids=range(3),
)
def test_an_action_that_the_log_never_has_is_named(policy):
    estimate = ff.evaluate(LOG.with_columns(WORDS), policy, "pdis")
    assert not estimate.reliable
    assert "never has the action 'pause', only 'call back', 'wait'" in str(estimate.warnings)


def test_an_observation_that_the_log_never_has_is_named():
    with pytest.raises(ff.InputError, match=r"observation=7, which the log never.*observation=2"):
        read(LOG, TABLE.with_columns(col("observation").replace(2, 7)))


def test_an_array_with_an_entry_for_each_row_is_refused():
    log = make_log([4] * 100)
    by_row = np.eye(2)[log["observation"].to_numpy() % 2]
    rounds = ff.Logs(log, episode=None)
    cases = [
        (log, by_row),
        (log, by_row[:-9]),
        (log, by_row.reshape(100, 4, 2)),
        (rounds, by_row[:, :, None]),
        (rounds, np.dstack([by_row, 1 - by_row, 0 * by_row])),
        (rounds, np.full((400, 2, 1), 0.5)),
    ]
    for logs, array in cases:
        with pytest.raises(ff.InputError, match="logged_probability"):
            read(logs, array)
    with pytest.raises(ff.InputError, match=r"behavior policy .* array\[:3\]"):
        read(log, behavior=by_row)
    assert read(log, np.full((400, 2), 0.5)) == read(log, UNIFORM)
    assert read(log, np.vstack([TARGET, by_row[:50]])) == plain_episodes(log)


def test_a_row_of_action_labels_is_not_taken_for_the_header(tmp_path):
    log = make_log([2] * 20, behavior=np.full((1, 3), 1 / 3))
    (tmp_path / "t.csv").write_text("step,action,probability\n0,2,1\n1,2,1\n")
    assert read(log, tmp_path / "t.csv") == plain_episodes(log, np.eye(3)[[2]])
