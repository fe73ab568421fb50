"""The manual's examples run, and its lists agree with the source."""

import argparse
import ast
import re
import runpy
import shlex
import shutil
import sys

import pytest
from matplotlib import pyplot
from surface_cases import EXAMPLES, ROOT

import fdvf_fast as ff
from fdvf_fast.cli.main import main
from fdvf_fast.cli.parser import make_parser
from fdvf_fast.diagnostics.findings import Kind
from fdvf_fast.features import limits
from fdvf_fast.hidden_states import given, grouping, search
from fdvf_fast.logs import policy_tables as tables
from fdvf_fast.methods.registry import METHODS
from fdvf_fast.model import policy_forms
from fdvf_fast.results import report

PAGES = {
    path.relative_to(ROOT).as_posix(): path.read_text("utf-8")
    for path in [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]
}


def blocks(page, language):
    return re.findall(rf"^```{language}\n(.*?)^```", PAGES[page], re.DOTALL | re.MULTILINE)


def commands(page):
    return re.findall(r"^fdvf-fast (.*)", "".join(blocks(page, "sh")), re.MULTILINE)


@pytest.fixture
def clone(tmp_path, monkeypatch):
    shutil.copytree(EXAMPLES, tmp_path / "examples")
    monkeypatch.chdir(tmp_path)
    pyplot.switch_backend("agg")
    yield tmp_path
    pyplot.close("all")


@pytest.mark.parametrize("page", [page for page in PAGES if blocks(page, "python")])
def test_python_blocks_run(page, clone):
    names = {"__name__": "__main__"}
    for position, block in enumerate(blocks(page, "python"), 1):
        exec(compile(block, f"{page}, block {position}", "exec"), names)
    assert names["ff"] is ff


@pytest.mark.parametrize("page", [page for page in PAGES if commands(page)])
def test_commands_run(page, clone):
    for command in commands(page):
        assert main(shlex.split(command)) == 0, command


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


def test_the_limits_are_those_of_the_source():
    listed = re.findall(r"\| ([\d,]+) \|$", PAGES["docs/limits.md"], re.MULTILINE)
    assert [int(number.replace(",", "")) for number in listed] == [
        limits.MAX_FEATURES,
        limits.MAX_BYTES >> 30,
        tables.MAX_ENTRIES,
        search.MOST_CELLS,
        grouping.MOST_OBSERVATIONS,
        given.MOST_STATES,
        policy_forms.MAX_ENTRIES,
        search.MOST_STATES,
        report.MOST_CHARTED,
    ]


@pytest.fixture
def script(monkeypatch, capsys):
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
    rows = "true value", "fitted Q-evaluation", "importance sampling", "future-dependent value"
    policies = list(zip(*(numbers(text, row) for row in rows), strict=True))
    assert len(policies) == 2
    for (truth,), fqe, sampled, fdvf in policies:
        assert abs(fqe[0] - truth) > 10 * (fqe[3] - fqe[2])
        assert sampled[3] - sampled[2] > 5 * (fdvf[3] - fdvf[2])
        assert fdvf[0] == pytest.approx(truth, rel=0.03)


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
