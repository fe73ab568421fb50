"""The manual's examples run, and its lists agree with the source."""

import argparse
import ast
import inspect
import json
import re
import runpy
import shlex
import shutil
import sys
from importlib import import_module

import polars as pl
import pytest
from matplotlib import pyplot
from surface_cases import EXAMPLES, ROOT
from threadpoolctl import threadpool_limits

import fdvf_fast as ff
from fdvf_fast.cli.main import main
from fdvf_fast.cli.parser import make_parser
from fdvf_fast.findings import Kind
from fdvf_fast.methods.registry import METHODS
from fdvf_fast.results.learned import Learned

PAGES = {
    path.relative_to(ROOT).as_posix(): path.read_text("utf-8")
    for path in [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]
}


def blocks(page, language):
    return re.findall(rf"^```{language}\n(.*?)^```", PAGES[page], re.DOTALL | re.MULTILINE)


def commands(page):
    return re.findall(r"^fdvf-fast (.*)", "".join(blocks(page, "sh")), re.MULTILINE)


def run_python(page):
    """The names that its blocks leave."""
    names = {"__name__": "__main__"}
    for position, block in enumerate(blocks(page, "python"), 1):
        exec(compile(block, f"{page}, block {position}", "exec"), names)
    return names


@pytest.fixture(scope="module")
def samples():
    return runpy.run_path(str(EXAMPLES / "sample_data.py"))


@pytest.fixture(scope="module")
def data(samples, tmp_path_factory):
    folder = tmp_path_factory.mktemp("data")
    samples["write"](folder)
    return folder


@pytest.fixture
def clone(data, tmp_path, monkeypatch):
    shutil.copytree(EXAMPLES, tmp_path / "examples")
    shutil.copytree(data, tmp_path / "data")
    monkeypatch.chdir(tmp_path)
    pyplot.switch_backend("agg")
    # On a busy machine, scikit-learn's threads spend their time waiting for each other.
    import_module("sklearn.ensemble")
    with threadpool_limits(1, "openmp"):
        yield tmp_path
    pyplot.close("all")


CHECKED_BELOW = "README.md", "docs/examples.md", "docs/learning.md"


@pytest.mark.parametrize(
    "page", [p for p in PAGES if blocks(p, "python") and p not in CHECKED_BELOW]
)
def test_python_blocks_run(page, clone):
    assert run_python(page)["ff"] is ff


@pytest.mark.parametrize("page", [p for p in PAGES if commands(p) and p not in CHECKED_BELOW])
def test_commands_run(page, clone):
    for command in commands(page):
        assert main(shlex.split(command)) == 0, command


def test_the_readme_reaches_the_verdicts_of_its_picture(clone):
    verdicts = run_python("README.md")["result"].verdicts()
    assert verdicts.select("policy", "verdict").rows() == [
        ("support", "better"),
        ("promote", "worse"),
    ]
    assert (clone / "report.html").stat().st_size


def shop_gain(samples, choose):
    """By running the policy, with the same luck as the logging one."""
    customers = 20_000
    new, old = (samples["shop"](customers, 9, rule)["profit"].sum() for rule in (choose, None))
    return (new - old) / customers


def test_the_boosted_model_gets_its_true_gain(clone, samples):
    (block,) = blocks("docs/examples.md", "python")
    assert (EXAMPLES / "boosted_model.py").read_text("utf-8").endswith(block)
    assert len([line for line in block.splitlines() if line]) < 15
    names = run_python("docs/examples.md")

    def choose(rows):
        rows = rows.cast({pl.String: pl.Categorical})[names["columns"]]
        return 1.0 * (names["model"].predict(rows)[:, None] == samples["OFFERS"])

    profit = names["result"].verdicts().row(0, named=True)
    assert profit["verdict"] == "better"
    assert profit["lower"] < shop_gain(samples, choose) < profit["upper"]
    assert names["result"].rank()["passes"].all()
    assert "boosted" in (clone / "boosted.html").read_text("utf-8")


def test_the_trial_gets_its_true_gain(clone, samples, capsys):
    (command,) = commands("docs/examples.md")
    assert main([*shlex.split(command), "--json"]) == 0
    (found,) = json.loads(capsys.readouterr().out)["decisions"]
    new, old = (
        samples["TRIAL"].value(samples[name], samples["DAYS"])
        for name in ("TRIAL_RULE", "TRIAL_LOGGER")
    )
    assert found["verdict"] == "better"
    assert found["lower"] < new - old < found["upper"]


def keys_of(stored):
    inner = (keys_of(part) for part in stored.values() if isinstance(part, dict))
    return set(stored).union(*inner)


def test_the_learned_tree_gains_what_it_says_and_is_saved_as_described(clone, samples):
    fit = run_python("docs/learning.md")["fit"]

    def choose(rows):
        chances = (fit.to_expr(offer).alias(offer) for offer in samples["OFFERS"].tolist())
        return rows.select(chances).to_numpy()

    assert 0 < fit.gain.interval[0] < shop_gain(samples, choose) < fit.gain.interval[1]
    keys = keys_of(json.loads((clone / "policy.json").read_text("utf-8")))
    assert "question" in keys
    assert keys - quoted_words("docs/files.md") == set()


def quoted_words(*pages):
    spans = re.findall(r"`([^`\n]+)`", "".join(PAGES[page] for page in pages))
    return set(re.findall(r"\w+", " ".join(spans)))


def test_links_lead_somewhere():
    broken = []
    for page, text in PAGES.items():
        for target, anchor in re.findall(r"\]\((?!https?:)([\w./-]*)#?([\w-]*)\)", text):
            path = (ROOT / page).parent / target if target else ROOT / page
            if not path.exists() or (anchor and anchor not in anchors(path)):
                broken.append((page, target, anchor))
    assert broken == []
    assert [page for page in PAGES if f"({page})" not in PAGES["README.md"]] == ["README.md"]


def anchors(path):
    headings = re.findall(r"^#+ (.*)", path.read_text("utf-8"), re.MULTILINE)
    return [re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings]


def test_every_warning_is_listed_with_its_effect():
    in_source = {}
    for kind in Kind:
        in_source.setdefault(kind.value.code, set()).add("yes" if kind.value.unreliable else "no")
    for path in (ROOT / "python").rglob("*.py"):
        for node in ast.walk(ast.parse(path.read_text("utf-8"))):
            made = isinstance(node, ast.Call) and ast.unparse(node.func) == "Notice"
            if made and path.name != "findings.py":
                flags = node.args[3:] + [k.value for k in node.keywords if k.arg == "unreliable"]
                effect = ast.unparse(flags[0]) if flags else "False"
                code = ast.literal_eval(node.args[0])
                effects = in_source.setdefault(code, set())
                effects.add({"True": "yes", "False": "no"}.get(effect, "depends"))
    listed = re.findall(r"^\| `(\w+)` \| (.*?) \|", PAGES["docs/warnings.md"], re.MULTILINE)
    assert {code: word if word in ("yes", "no") else "depends" for code, word in listed} == {
        code: effects.pop() if len(effects) == 1 else "depends"
        for code, effects in in_source.items()
    }


def test_every_method_name_and_flag_is_listed():
    assert [name for name in METHODS if f"`{name}`" not in PAGES["docs/methods.md"]] == []
    assert [name for name in ff.__all__ if f"`{name}`" not in PAGES["docs/api.md"]] == []
    (parsers,) = (a for a in make_parser()._actions if isinstance(a, argparse._SubParsersAction))
    flags = set(re.findall(r"--[a-z-]+[a-z]\b(?!-)", PAGES["docs/cli.md"]))
    options = {flag for p in parsers.choices.values() for flag in p._option_string_actions}
    assert flags == options - {"-h", "--help", "-o"}


@pytest.mark.parametrize(
    ("owner", "pages"),
    [
        (ff.Logs, ["logs", "files"]),
        (ff.Metric, ["comparing"]),
        (ff.Policy, ["comparing", "learning", "files"]),
        (ff.evaluate, ["api"]),
        (ff.compare, ["api"]),
        (ff.Comparison, ["api"]),
        (ff.learn, ["learning", "api"]),
        (Learned, ["learning", "api"]),
    ],
)
def test_every_keyword_and_member_is_described(owner, pages):
    members = {
        name: member for name, member in inspect.getmembers(owner) if not name.startswith("_")
    }
    names = set(members)
    for call in filter(callable, [owner, *members.values()]):
        parameters = inspect.signature(call).parameters.values()
        names |= {keyword.name for keyword in parameters if keyword.default is not keyword.empty}
    assert names - quoted_words(*(f"docs/{page}.md" for page in pages)) == set()


MIB, GIB = 2**20, 2**30
LIMITS = {
    "Policies in": "api.MOST_TARGETS",
    "Segments": "logs.encode.episode_values.MOST_SEGMENTS",
    "Values in": "logs.encode.wide.MOST_VALUES",
    "Steps of": "logs.logs.LONGEST_MEMORY",
    "Folds": "policies.folds.MOST_FOLDS",
    "Depth": "learning.trees.MOST_DEPTH",
    "Features on": "features.limits.MAX_FEATURES",
    "GiB for the solves": "features.limits.MAX_BYTES",
    "table by step": "policies.tabulating.MAX_ENTRIES",
    "to fit a model": "hidden_states.search.MOST_CELLS",
    "Observations, for": "hidden_states.grouping.MOST_OBSERVATIONS",
    "given to": "hidden_states.given.MOST_STATES",
    "may expand": "sources.formats.packing.MAX_EXPANSION",
    "workbook": "sources.formats.workbook.MAX_BYTES",
    "Cells of": "sources.formats.workbook.MAX_CELLS",
    "JSON array": "sources.formats.json.MAX_ARRAY_BYTES",
    "CSV row": "text/table.rs.MAX_RECORD_BYTES",
    "`.pomdp` file": "model.pomdp.MAX_FILE_BYTES",
    "actions or observations": "model/file/mod.rs.MAX_LABELS",
    "× actions": "model/file/mod.rs.MAX_PAIRS",
    "its tables": "model/file/mod.rs.MAX_ENTRIES",
    "policy's table": "model.policies.MAX_ENTRIES",
    "Horizon of": "model.checks.MAX_HORIZON",
    "simulated log": "model.pomdp.MAX_ROWS",
    "Theory": "theory.setting.MAX_HORIZON",
    "second moments": "theory.setting.MAX_NUMBERS",
    "Paths listed": "theory.sources.MAX_WORK",
    "B or O": "theory.matrices.MAX_BYTES",
    "Futures": "theory.residuals.MAX_FUTURES",
    "fitted model": "hidden_states.search.MOST_STATES",
    "audited": "methods.audit.MOST_ROWS",
    "tree is fitted": "learning.evidence.FEWEST_SAMPLED_ROWS",
    "report draws": "results.pages.report.MOST_CHARTED",
}


def constant(place):
    home, _, name = place.rpartition(".")
    if not home.endswith(".rs"):
        return getattr(import_module(f"fdvf_fast.{home}"), name)
    source = (ROOT / "rust/core/src" / home).read_text("utf-8")
    number, shift = re.search(rf"const {name}: \w+ = (\w+)(?: << (\d+))?;", source).groups()
    return int(number) << int(shift or 0)


def test_the_limits_are_those_of_the_source():
    rows = re.findall(r"^\| (.*) \| ([\d,]+) \|$", PAGES["docs/limits.md"], re.MULTILINE)
    for (label, number), (words, place) in zip(rows, LIMITS.items(), strict=True):
        unit = GIB if "GiB " in label else MIB if "MiB " in label else 1
        assert words in label
        assert int(number.replace(",", "")) * unit == constant(place), label


def test_the_architecture_names_every_folder():
    folders = {path.parent.name for path in ROOT.glob("python/fdvf_fast/*/__init__.py")}
    crates = {path.parent.name for path in ROOT.glob("rust/*/Cargo.toml")}
    assert len(folders) > len(crates) > 0
    assert (folders | crates) - quoted_words("docs/architecture.md") == set()


@pytest.fixture
def script(monkeypatch, capsys):
    monkeypatch.syspath_prepend(EXAMPLES)

    def run(name, *arguments):
        monkeypatch.setattr(sys, "argv", [name, *map(str, arguments)])
        runpy.run_path(str(EXAMPLES / name), run_name="__main__")
        return capsys.readouterr().out

    return run


def numbers(text, row):
    """The numbers after `row`, in each line that starts with it."""
    rests = re.findall(rf"^ *{row} +([-+\d].*)", text, re.MULTILINE)
    return [[float(word) for word in re.findall(r"[-+]?\d+\.\d+", rest)] for rest in rests]


def test_the_demo_shows_what_it_says(script):
    text = script("demo.py")
    rows = "the truth", r"auto \(the default\)", "fitted Q-evaluation", "importance sampling"
    policies = list(zip(*(numbers(text, row) for row in rows), strict=True))
    assert len(policies) == 2
    for (truth,), (gain, lower, upper), fqe, sampled in policies:
        assert lower < truth < upper and lower * upper > 0
        assert fqe[0] * truth < 0
        assert abs(sampled[0] - truth) > 5 * abs(gain - truth)
    assert text.count("marked unreliable") == 4


def test_the_papers_estimators_reach_the_true_value(script):
    text = script("paper.py", EXAMPLES / "subscription.pomdp")
    ((truth,),) = numbers(text, "true value")
    for method in "minimax", "weighted_minimax":
        ((value, stderr, *_),) = numbers(text, f"target +{method}")
        assert abs(value - truth) < 3 * stderr < truth / 10
    assert numbers(text, "belief_l2")[0][0] > 1


def test_the_sepsis_example(script, shared):
    text = script("icu_sepsis.py", shared / "data/icu-sepsis")
    ((value, stderr, *_),), (truth,) = (
        numbers(text, "half optimal +auto"),
        numbers(text, "half optimal")[-1],
    )
    assert abs(value - truth) < 4 * stderr < 0.05
    assert re.search(r"^uniform .* no verdict", text, re.MULTILINE)


def test_the_public_model_example(script, shared):
    path = shared / "data/pomdp/pomdp-org/paint.95.POMDP"
    text = script("public_model.py", path, "--episodes", 20_000, "--horizon", 12)
    ((value, stderr, *_),), (truth,) = (
        numbers(text, "improved +auto"),
        numbers(text, "improved")[-1],
    )
    assert abs(value - truth) < 4 * stderr < 0.3
    assert re.search(r"^improved +fqe .* no: hidden_state", text, re.MULTILINE)
