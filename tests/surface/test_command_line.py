import json
import os
import shlex
import subprocess
import sys

import polars as pl
import pytest
from polars.testing import assert_frame_equal
from surface_cases import MODEL, PROMOTE, SUPPORT, UNIFORM, log

import fdvf_fast as ff
from fdvf_fast import api
from fdvf_fast.cli.main import main


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    log().write_csv("log.csv")
    for name, source in ("a.csv", SUPPORT), ("b.csv", PROMOTE), ("m.pomdp", MODEL):
        (tmp_path / name).write_bytes(source.read_bytes())
    return tmp_path


@pytest.fixture
def run(capsys):
    def run(line, code=0):
        assert main(shlex.split(line)) == code, capsys.readouterr().err
        out, err = capsys.readouterr()
        if code:
            assert out == "" and err.count("\n") == 1 and err.startswith("fdvf-fast: error: ")
            return err
        return json.loads(out, parse_constant=pytest.fail) if "--json" in line else out

    return run


def value(logs=None, target=SUPPORT, method="wpdis", **keywords):
    found = ff.evaluate(log() if logs is None else logs, target, method, **keywords)
    return pytest.approx(found.value, rel=1e-12)


WPDIS = "--method wpdis --json"


def test_evaluate_gives_the_library_s_answer(run):
    found = run(f"evaluate log.csv --target a.csv {WPDIS} --horizon 4 --discount 0.9 --level 0.8")
    assert found["value"] == value(horizon=4, discount=0.9)
    assert (found["policy"], found["level"], found["reliable"]) == ("a", 0.8, True)
    found = run("evaluate log.csv --target a.csv --method fdvf --lags 2 --json")
    assert found["value"] == value(method=ff.FDVF(ff.Lags(2, 2)))


def test_one_command_turns_a_log_and_two_tables_into_the_report(run, folder):
    printed = run("compare log.csv --target a.csv --target new=b.csv --report out.html --title Q3")
    assert "Against the logging policy, by auto" in printed and "\nnew " in printed
    page = (folder / "out.html").read_text("utf-8")
    assert "<title>Q3</title>" in page and "<svg" in page


def test_compare_takes_rewards_methods_and_a_baseline(run):
    line = "compare log.csv --target a.csv --target b.csv --reward reward,observation --baseline b"
    found = run(f"{line} --method wpdis,fqe --by-step --sample-size observation=0.5 --json")
    assert [(row["policy"], row["reward"]) for row in found["sample_size"]] == [
        ("a", "observation")
    ]
    assert found["by_step"][5]["difference"] == found["decisions"][0]["difference"]
    assert len(found["estimates"]) == 8
    assert [(d["policy"], d["baseline"], d["reward"]) for d in found["decisions"]] == [
        ("a", "b", "reward"),
        ("a", "b", "observation"),
    ]


def test_columns_of_other_names(run):
    names = {"episode": "user, id", "step": "t", "action": "arm", "reward": "sales"}
    log().rename(names).with_columns(logp=pl.col("propensity").log()).drop("propensity").write_csv(
        "other.csv"
    )
    pl.read_csv(SUPPORT).rename({"action": "arm"}).write_csv("a.csv")
    line = f"""evaluate other.csv --target a.csv {WPDIS} --episode '"user, id"'"""
    line += " --action arm --reward sales"
    assert run(f"{line} --step t --log-propensity logp")["value"] == value()
    assert run(f"{line} --no-step --propensity {1 / 3}")["value"] == value()
    assert run(f"{line} --step t --behavior-counts")["value"] == value(behavior=ff.Counts())
    assert "inferred" in str(run(f"{line} --step t --behavior-inferred --horizon 1")["warnings"])
    assert run(f"{line} --step t --behavior a.csv")["value"] == value(behavior=SUPPORT)


def test_rules_read_the_log_s_columns(run):
    rich = (
        log()
        .with_columns(best=pl.lit(1), p0=0.2, p1=0.5, p2=0.3)
        .with_columns(own=pl.col("action").replace_strict({0: 0.2, 1: 0.5, 2: 0.3}))
    )
    rich.write_csv("rich.csv")
    rules = (
        "--target-action best --target-probability own --target-probabilities mix=0:p0,1:p1,2:p2"
    )
    found = {e["policy"]: e["value"] for e in run(f"compare rich.csv {rules} {WPDIS}")["estimates"]}
    mixed = value(target=[[0.2, 0.5, 0.3]] * 4)
    assert found == {"best": value(target=[[0, 1, 0]] * 4), "own": mixed, "mix": mixed}
    line = f"evaluate rich.csv {WPDIS} --horizon 1 --target-rule"
    up = value(target=ff.Policy(action=(pl.col("action") + 1).clip(0, 2)), horizon=1)
    assert run(f"{line} 'CASE WHEN action = 2 THEN 2 ELSE action + 1 END'")["value"] == up
    assert run(f"{line} 'up=LEAST(action + 1, 2)'")["value"] == up


def test_a_spreadsheet_s_files_need_no_flag(run, folder):
    text = "März\n\n" + log().write_csv(separator=";", decimal_comma=True)
    (folder / "semi.csv").write_text(text, "cp1252")
    wide = pl.read_csv(SUPPORT).pivot("action", index="observation", values="probability")
    wide.write_excel("wide.xlsx")
    assert run(f"evaluate semi.csv --target wide.xlsx {WPDIS}")["value"] == value()
    flags = "--separator ';' --decimal-comma --skip-lines 2 --policy-separator ,"
    assert run(f"evaluate semi.csv --target a.csv {WPDIS} {flags}")["value"] == value()


def test_a_column_s_name_is_no_pattern(run):
    log().rename({"reward": "*"}).with_columns(pl.lit(1).alias("^a.*$")).write_csv("odd.csv")
    found = run(f"evaluate odd.csv --reward * --target-action ^a.*$ {WPDIS}")
    assert (found["reward"], found["value"]) == ("*", value(target=[[0, 1, 0]] * 4))


LAST = pl.col("step") == 5
DOUBTS = {
    "--missing-reward 0": (
        lambda: log().with_columns(pl.when(LAST).then("reward")).write_csv(),
        pl.col("reward") * LAST,
    ),
    "--read-option quote_char=None": (
        lambda: log().with_columns(note=pl.lit("@big")).write_csv().replace("@", '"', 1),
        "reward",
    ),
    "--read-option decimal_comma=False": (
        lambda: log().with_columns(reward=pl.lit("1,250"), propensity=1).write_csv(),
        pl.lit(1250),
    ),
    "--decimal-comma": (
        lambda: log().with_columns(reward=pl.lit("1,250"), propensity=1).write_csv(),
        pl.lit(1.25),
    ),
}


@pytest.mark.parametrize("remedy", DOUBTS)
def test_errors_name_the_flags_that_mend_them(run, folder, remedy):
    text, reward = DOUBTS[remedy]
    (folder / "odd.csv").write_text(text())
    line = f"evaluate odd.csv --target a.csv --behavior a.csv {WPDIS}"
    assert remedy in run(line, 1)
    expected = value(ff.Logs(log(), reward=reward), behavior=SUPPORT)
    assert run(f"{line} {remedy}")["value"] == expected


def test_a_missing_column_is_answered_with_flags(run):
    log().drop("episode").write_csv("bare.csv")
    assert "with --episode, or set --no-episode" in run("evaluate bare.csv --target a.csv", 1)


@pytest.mark.parametrize(
    ("line", "code", "words"),
    [
        ("", 2, "COMMAND"),
        ("evaluate log.csv", 2, "--target FILE"),
        ("evaluate log.csv --target a.csv --target b.csv", 2, "use compare"),
        ("evaluate log.csv --target a.csv --horizon x", 2, "--horizon"),
        ("evaluate log.csv --target a.csv --horizon 2 --horizon 3", 2, "twice"),
        ("evaluate log.csv --target a.csv --lags 2", 2, "needs --method fdvf"),
        ("evaluate log.csv --target a.csv --report log.csv", 2, "must end in .html"),
        ("evaluate log.csv --target a.csv --report no/r.html", 1, "does not exist"),
        ("evaluate log.csv --target a.csv --method best", 1, "'best'"),
        ("evaluate log.csv --target a.csv --level 95", 1, "level"),
        ("evaluate log.csv --target a.csv --read-option colour=red", 1, "colour"),
        ("evaluate 'no\nlog.csv' --target a.csv", 1, "No file"),
        ("compare log.csv --target x=a.csv --target x=b.csv", 2, "named 'x'"),
        ("compare log.csv --target a.csv --baseline b", 2, "baseline 'b'"),
        ("compare log.csv --target-probabilities p0,p1", 2, "ACTION:COLUMN"),
        ("simulate m.pomdp --episodes 5 --horizon 2 --behavior a.csv -o a.csv", 2, "inputs"),
        ("simulate m.pomdp --episodes 0 --horizon 2", 1, "episodes"),
        ("simulate log.csv --episodes 5 --horizon 2", 1, "log.csv"),
    ],
)
def test_errors_take_one_line(run, line, code, words):
    assert words in run(line, code)


@pytest.mark.parametrize("suffix", ["csv", "tsv", "parquet", "ndjson", "arrow"])
def test_simulate_writes_what_evaluate_reads(run, suffix):
    line = f"simulate m.pomdp --episodes 3000 --horizon 6 --seed 1 -o out.{suffix} --json"
    assert run(line) == {"output": f"out.{suffix}", "episodes": 3000, "rows": 18000}
    assert run(f"evaluate out.{suffix} --target a.csv {WPDIS}")["value"] == value()


def test_simulate_prints_csv(run):
    printed = run("simulate m.pomdp --episodes 30000 --horizon 3 --behavior a.csv --states")
    expected = ff.read_pomdp(MODEL).simulate(SUPPORT, 30000, 3, states=True)
    assert_frame_equal(pl.read_csv(printed.encode()), expected, check_dtypes=False)


def test_coverage(run, folder):
    found = run("coverage m.pomdp --target a.csv --horizon 3 --json --plot c.svg")
    expected = ff.coverage(ff.read_pomdp(MODEL), UNIFORM, SUPPORT, 3).to_polars()
    assert [step["belief_l2"] for step in found["steps"]] == expected["belief_l2"].to_list()
    assert "outcome_linf" in (folder / "c.svg").read_text("utf-8")


def test_an_interrupt_is_quiet(monkeypatch, capsys):
    def interrupted(*_, **__):
        raise KeyboardInterrupt

    monkeypatch.setattr(api, "compare", interrupted)
    assert main(["evaluate", "log.csv", "--target", "a.csv"]) == 130
    assert capsys.readouterr() == ("", "")


@pytest.mark.skipif(os.name != "posix", reason="needs POSIX pipes")
def test_a_closed_pipe_is_quiet():
    reader, writer = os.pipe()
    os.close(reader)
    line = [sys.executable, "-m", "fdvf_fast", "simulate", MODEL, "--episodes=9", "--horizon=9"]
    ended = subprocess.run(line, stdout=writer, stderr=subprocess.PIPE)
    os.close(writer)
    assert (ended.returncode, ended.stderr) == (141, b"")


def test_times_order_the_rows(run):
    day = pl.date(2024, 1, 29) + pl.duration(days=pl.col("step"))
    timed = log().with_columns(clock=pl.col("step") ** 2, day=day.dt.strftime("%d/%m/%Y"))
    timed.drop("step").reverse().write_csv("timed.csv")
    line = f"evaluate timed.csv --target a.csv {WPDIS}"
    assert run(f"{line} --time clock")["value"] == value()
    assert run(f"{line} --step day --date-format %d/%m/%Y")["value"] == value()
    assert "pass --time 'clock'." in run(f"{line} --step clock", 1)
    assert run(f"{line} --step day")["value"] == value()
    unclear = pl.format("{}/{}/2024", pl.col("step") % 2 + 1, pl.col("step") // 2 + 1)
    log().with_columns(step=unclear).write_csv("timed.csv")
    assert 'Pass --date-format "%d/%m/%Y" or --date-format "%m/%d/%Y".' in run(line, 1)


@pytest.mark.parametrize("command", ["", "evaluate", "compare", "simulate", "coverage"])
def test_help(capsys, command):
    with pytest.raises(SystemExit, match="0"):
        main([*command.split(), "--help"])
    assert capsys.readouterr().out.startswith(f"usage: fdvf-fast {command}")
