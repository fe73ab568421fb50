"""The `.pomdp` reader: public files, generated ones, and broken ones."""

import csv
import random
import subprocess
import sys

import numpy as np
import polars as pl
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose

import fdvf_fast as ff
from fdvf_fast.model.examples import uniform_policy
from fdvf_fast.model.pomdp import tables_of

DOORS = """\
# Peek for a hint, or open a door.
discount: 0.9
values: reward
states: left right
actions: peek open
observations: dim bright
start: 0.25 .75
T: peek identity
T: open : * reset
O: peek
0.8 0.2
0.3 0.7
O: open uniform
R: peek : * : * : * -1
R: open : left : * : * 1e1
R: open : right : * : bright -4
"""


@pytest.fixture(scope="module")
def read(tmp_path_factory):
    path = tmp_path_factory.mktemp("models") / "model.pomdp"

    def read(text):
        path.write_bytes(text if isinstance(text, bytes) else text.encode())
        return ff.read_pomdp(path)

    return read


def test_public_files(shared):
    folder = shared / "data" / "pomdp"
    rows = list(csv.DictReader((folder / "index.tsv").read_text().splitlines(), delimiter="\t"))
    assert len(rows) > 80
    for row in rows:
        if row["status"] == "invalid" or row["notes"].startswith("OO"):
            cause = "'OO:'" if row["status"] == "dialect" else "sums to|no 'observations:'"
            with pytest.raises(ff.InputError, match=cause) as refusal:
                ff.read_pomdp(folder / row["file"])
            assert refusal.match(r"line \d+|row of action .* and state")
            continue
        model = ff.read_pomdp(folder / row["file"])
        states, actions, observations = (int(row[size]) for size in "SAO")
        sizes = model.n_states, model.n_actions, model.n_observations
        assert sizes == (states, actions, observations + 1 if observations else states)
        if row["uniform_value_20"]:
            expected = pytest.approx(float(row["uniform_value_20"]), rel=1e-4, abs=1e-12)
            assert model.value(uniform_policy(model), 20) == expected, row["file"]


def test_a_small_file(read):
    model = read(DOORS)
    assert (model.discount, model.state_names) == (0.9, ("left", "right"))
    assert model.observation_names == ("", "dim", "bright")
    assert model.value(uniform_policy(model), 3) == pytest.approx(3 * (-1 + 2.5 - 1.5) / 2)
    assert model.value(ff.Policy(action=pl.lit("open")), 2) == pytest.approx(2)
    assert read(DOORS.replace("reward", "cost")).value([[1, 0]] * 3, 2) == pytest.approx(2)

    log = model.simulate(uniform_policy(model), episodes=20_000, horizon=3, states=True)
    assert ((log["observation"] == 0) == (log["step"] == 0)).all()
    log = log.with_columns(seen=pl.col("observation").shift(-1)).filter(pl.col("step") < 2)
    paid = log.filter(action=1).select("state", "seen", "reward").unique()
    assert set(paid.rows()) == {(0, 1, 10), (0, 2, 10), (1, 1, 0), (1, 2, -4)}
    assert (log.filter(action=0, state=0)["seen"] == 1).mean() == pytest.approx(0.8, abs=0.03)


def test_states_are_split_only_where_the_action_changes_what_they_emit(read):
    assert tables_of(read(DOORS)).states == 4
    assert tables_of(read(DOORS + "O: open 0.8 0.2 0.3 0.7")).states == 2
    assert tables_of(read(DOORS + "T: open : * 1 0")).states == 3


@pytest.mark.parametrize(
    ("line", "expected"),
    [
        ("", [1, 1, 1]),
        ("start: uniform", [1, 1, 1]),
        ("start: 0", [1, 0, 0]),
        ("start: c", [0, 0, 1]),
        ("start: 0 1 0", [0, 1, 0]),
        ("start: 2.5e-1 25E-2 +.5", [1, 1, 2]),
        ("start: a c", [1, 0, 1]),
        ("start include: 1 c", [0, 1, 1]),
        ("start exclude : b", [1, 0, 1]),
    ],
)
def test_every_form_of_start(read, line, expected):
    model = read(f"states: a b c {line} actions: 1 observations: 1 T:0 identity O:0 uniform")
    assert_allclose(tables_of(model).initial, np.divide(expected, sum(expected)))


def test_a_file_without_observations_shows_its_state(read):
    model = read("states: 2 actions: 1 start: 0 T: 0 0 1 1 0 R: 0 0 5 7 0 R: 0 : 1 : 0 9")
    log = model.simulate([[1], [1]], episodes=1, horizon=3)
    assert log.select("observation", "reward").rows() == [(0, 5), (1, 9), (0, 5)]


@pytest.mark.parametrize(
    "text",
    [
        DOORS.replace("\n", "\r\n"),
        DOORS.replace("\n", "\r"),
        "\ufeff" + DOORS,
        b"# caf\xe9\n" + DOORS.encode(),
        DOORS.replace(" : ", ":").replace(" ", "\t"),
        DOORS.replace("* -1", "* : - 1"),
        DOORS.replace("* -1", "*-1"),
        DOORS.replace("0.3 0.7", "0.3+0.7").replace("* -1\n", "*-1"),
        DOORS.replace("O: open uniform", "O:1uniform").replace("T: peek identity", "T:0identity"),
        DOORS.encode("utf-16"),
        DOORS.replace("T: peek identity", "T: * : * : * 9.7 T: peek identity"),
    ],
)
def test_the_same_model_written_otherwise(read, text):
    logs = [read(form).simulate([[0.5, 0.5]] * 3, 30, 3) for form in (text, DOORS)]
    assert logs[0].equals(logs[1])


def written_model(seed):
    """Random statements, and the dense tables that overwriting in order leaves."""
    pick = np.random.default_rng(seed)
    sizes = dict(zip("sao", pick.integers(1, 4, 3), strict=True))
    axes = {"T": "ass", "O": "aso", "R": "asso"}
    tables = {name: np.zeros([sizes[axis] for axis in axes[name]]) for name in axes}
    lines = [
        f"{title}: " + " ".join(f"{axis}{code}" for code in range(sizes[axis]))
        for axis, title in zip("sao", ("states", "actions", "observations"), strict=True)
    ]

    def write(name, indices, values):
        words = [
            "*" if code is None else pick.choice([f"{axis}{code}", str(code)])
            for axis, code in zip(axes[name], indices, strict=False)
        ]
        lines.append(f"{name}: {' : '.join(words)} {' '.join(map(str, np.ravel(values)))}")
        tables[name][tuple(slice(None) if code is None else code for code in indices)] = values

    for name in pick.choice(list(axes), pick.integers(25)):
        shape = tables[name].shape
        given = pick.integers(len(shape) - 2, len(shape) + 1)
        indices = [None if pick.random() < 0.4 else pick.integers(size) for size in shape[:given]]
        values = pick.integers(-2, 3, shape[given:])
        write(name, indices, values if name == "R" else values.clip(0) / 8)
    # One cell of each row makes up its sum, so the others show what the statements left.
    for name in "TO":
        for row in np.ndindex(tables[name].shape[:2]):
            column = pick.integers(tables[name].shape[2])
            write(name, [*row, column], 1 - np.delete(tables[name][row], column).sum())
    return "\n".join(lines), tables["T"], tables["O"], tables["R"]


@settings(max_examples=150)
@given(st.integers(0, 2**32))
def test_generated_files_match_dense_overwriting(read, seed):
    text, transition, emission, reward = written_model(seed)
    model = read(text)
    actions, states, observations = emission.shape
    policy = np.random.default_rng(seed).dirichlet(np.ones(actions), observations + 1)
    chosen, value = np.outer(np.full(states, 1 / states), policy[0]), 0.0
    for _ in range(4):
        joint = np.einsum("sa,ast,ato->asto", chosen, transition, emission)
        value += (joint * reward).sum()
        chosen = joint.sum(axis=(0, 1)) @ policy[1:]
    assert model.value(policy, 4) == pytest.approx(value, abs=1e-12)

    log = model.simulate(policy, episodes=30, horizon=4, states=True)
    rows = np.flatnonzero(log["step"] < 3)
    action, state, seen = (log[name].to_numpy() for name in ("action", "state", "observation"))
    paid = reward[action[rows], state[rows], state[rows + 1], seen[rows + 1] - 1]
    assert (log["reward"].to_numpy()[rows] == paid).all()


@pytest.mark.parametrize(
    ("old", "new", "cause"),
    [
        (
            "0.3 0.7",
            "0.3 0.8",
            "line 10: the 'O:' row of action 'peek' and state 'right' sums to 1.1",
        ),
        ("0.3 0.7", "-0.3 1.3", "line 10: .* negative probability -0.3"),
        ("0.3 0.7", "0.3", "line 13: expected number 4 of 4 for the 'O:' on line 10, found 'O'"),
        ("0.3 0.7", "0.3 0.7 0", "line 12: expected 'T:', 'O:' or 'R:', found '0'"),
        ("0.3 0.7", "0,3 0,7", "line 12: .* found '0,3'"),
        ("1e1", "1-1", "line 15: expected 'T:', 'O:' or 'R:', found '-1'"),
        ("0.3 0.7", "0.3.7", "line 12: .* found '0.3.7'"),
        ("open : left", "open : left-1", "line 15: unknown state 'left-1'"),
        ("1e1", "nan", "line 15: .* found 'nan'"),
        ("1e1", "1e999", "line 15: .* found '1e999'"),
        ("T: peek identity", "", "'T:' row of action 'peek' and state 'left' sums to 0.*no line"),
        ("open : left", "open : middle", "line 15: unknown state 'middle'"),
        ("open : left", "2 : left", "line 15: unknown action '2'"),
        ("R: peek : * : * : * -1", "R: peek 1 1", "line 14: 'R:' needs an action and a state"),
        ("left right", "left left", "line 4: the state name 'left' is declared twice"),
        ("left right", "1 0", "line 4: the state name '1' reads as another index"),
        ("left right", "0", "line 4: 'states:' must declare from 1"),
        ("left right", "2.5", "line 4: expected a whole number"),
        ("states: left right", "", "expected 'states:' in the header"),
        ("0.25 .75", "0.25 0.7", "line 7: the start probabilities sum to 0.95"),
        ("start: 0.25 .75", "start exclude: *", "line 7: 'start' leaves no state"),
        ("0.9", "1.5", "line 2: the discount 1.5"),
        ("reward", "utility", "line 3: expected 'reward' or 'cost'"),
        ("values: reward", "discount: 1", "line 3: 'discount' is declared twice"),
        ("O: open uniform", "start: left", "line 13: 'start:' must come before"),
        ("O: open uniform", "OO: open uniform", "line 13: 'OO:'"),
        ("observations: dim bright", "", "line 10: 'O:' needs 'observations:'"),
        (DOORS, "", "found the end of the file"),
    ],
)
def test_broken_files_are_refused_with_cause_and_place(read, old, new, cause):
    with pytest.raises(ff.InputError, match=cause):
        read(DOORS.replace(old, new))


def test_a_path_that_cannot_be_read(tmp_path):
    for path in (tmp_path / "absent.pomdp", tmp_path, None):
        with pytest.raises(ff.InputError, match=str(path)[-4:]):
            ff.read_pomdp(path)


def test_mutated_files_are_refused_or_give_a_working_model(read):
    pick, loaded = random.Random(0), 0
    words = DOORS.replace(":", " : ").replace("\n", " \n ").split(" ")
    spare = [*words, "-", "1e308", "-0", "4294967295", "99999999999999999999", "\0", "é", "include"]
    for _ in range(1200):
        mutant = words.copy()
        for _ in range(pick.randint(1, 3)):
            place = pick.randrange(len(mutant) + 1)
            mutant[place : place + pick.choice([0, 1, 1, 2, 30])] = pick.sample(
                spare, pick.randint(0, 2)
            )
        try:
            model = read(" ".join(mutant))
        except ff.InputError:
            continue
        loaded += 1
        assert_allclose(tables_of(model).transition(0).sum(axis=2), 1)
        assert model.simulate(uniform_policy(model), 2, 3)["reward"].is_finite().all()
    assert 25 < loaded < 1000


UNDER_A_CAP = """
import resource, sys
from pathlib import Path
import fdvf_fast as ff

used = int(Path("/proc/self/statm").read_text().split()[0]) * resource.getpagesize()
resource.setrlimit(resource.RLIMIT_AS, (used + 2**28,) * 2)
for path in sys.argv[1:]:
    try:
        ff.read_pomdp(path)
    except ff.InputError as error:
        print(error)
"""


@pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")
def test_declared_sizes_are_refused_before_they_take_memory(tmp_path):
    huge = {
        "states: 4000000000 actions: 1 observations: 1": "limit of 1000000",
        f"states: 1 actions: 1 observations: {10**40}": "limit of 1000000",
        "states: 1000000 actions: 1000 observations: 1": "limit of 10000000 pairs",
        "states: 100000 actions: 2 observations: 1 T: * uniform": "'T:' has at least",
        "states: 9000 actions: 1 observations: 900000 T: * identity O: * uniform": "'O:' has at",
        "states: 1000000 actions: 1 observations: 1 T: 0 1 0": "number 3 of 1000000000000",
        "states: 1000000 actions: 1 observations: 1000000 R: 0 : 0 1": "number 2 of",
        "states: 1000000 actions: 10 observations: 1": "no line sets it",
        "states: 1000000 actions: 10 observations: 99 T: * identity O: * uniform": "'O:' has at",
    }
    paths = [tmp_path / f"{number}.pomdp" for number in range(len(huge))]
    for path, text in zip(paths, huge, strict=True):
        path.write_text(text)
    output = subprocess.check_output([sys.executable, "-c", UNDER_A_CAP, *paths], text=True)
    for line, cause in zip(output.splitlines(), huge.values(), strict=True):
        assert cause in line


def test_touching_tokens_and_names_with_signs(read):
    head = "states: a-1 a+1 actions: 2observations: 1 T:*identity O:*uniform "
    model = read(head + "R:0:a-1:*:0-2 R:0:a+1:*:*5e-1R:1:0-1-2R:1:1:1+3")
    assert model.value([[1, 0]] * 2, 1) == (-2 + 0.5) / 2
    assert model.value([[0, 1]] * 2, 1) == (-1 + 3) / 2


def test_long_rows_may_be_rounded_to_six_decimals(read):
    def model(chance):
        row = f"{chance} " * 300
        return read(f"states: 300 actions: 1 start: {row} T: 0 : * {row} R: 0 : * : 7 300")

    assert model(0.003333).value(np.ones((300, 1)), 2) == pytest.approx(2, rel=1e-12)
    with pytest.raises(ff.InputError, match=r"sum to 0\.9996"):
        model(0.003332)
    row = np.full(300, 0.003333)
    arrays = ff.POMDP(row, np.tile(row, (1, 300, 1)), np.ones((300, 1)), [[1.0]])
    assert arrays.value([[1]], 2) == pytest.approx(2, rel=1e-12)


def test_a_wide_table_names_the_model_s_actions(read, tmp_path):
    (tmp_path / "wide.csv").write_text("observation;Peek;open\n;1;\ndim;0,25;0,75\nbright;;1\n")
    model = read(DOORS)
    assert model.value(tmp_path / "wide.csv", 3) == model.value([[1, 0], [0.25, 0.75], [0, 1]], 3)
