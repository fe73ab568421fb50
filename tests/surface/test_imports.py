"""Imports run one way. Those inside functions and under TYPE_CHECKING count too."""

import ast
from graphlib import CycleError, TopologicalSorter

import pytest
from surface_cases import ROOT

PACKAGE = "fdvf_fast"


def imports_under(root):
    """For each module, the modules that it imports. The extension imports nothing."""
    paths = {
        ".".join(path.relative_to(root).with_suffix("").parts).removesuffix(".__init__"): path
        for path in sorted((root / PACKAGE).rglob("*.py"))
    }
    known = {*paths, f"{PACKAGE}._native"}
    graph = {}
    for module, path in paths.items():
        found = set()
        for node in ast.walk(ast.parse(path.read_text("utf-8"))):
            if isinstance(node, ast.Import):
                found |= {alias.name for alias in node.names}
            elif isinstance(node, ast.ImportFrom):
                above = path.relative_to(root).parts[: -node.level or 0]
                source = ".".join([*above, *filter(None, [node.module])])
                named = (f"{source}.{alias.name}" for alias in node.names)
                found |= {name if name in known else source for name in named}
        graph[module] = found & set(paths)
    return graph


def circles(graph):
    """Enough of them that the graph without their first links has none."""
    graph, found = {module: sorted(imported) for module, imported in graph.items()}, []
    while True:
        try:
            TopologicalSorter(graph).prepare()
        except CycleError as error:
            circle = error.args[1]
        else:
            return found
        found.append(circle)
        graph[circle[1]].remove(circle[0])


def by_folder(graph):
    """The package's own `__init__` imports everything, and is no layer."""
    folders = {}
    for module, imported in graph.items():
        if module != PACKAGE:
            home = module.split(".")[1]
            others = {name.split(".")[1] for name in imported - {PACKAGE}} - {home}
            folders.setdefault(home, set()).update(others)
    return folders


@pytest.fixture(scope="module")
def graph():
    return imports_under(ROOT / "python")


@pytest.mark.parametrize(
    "line",
    [
        "import fdvf_fast.first",
        "from fdvf_fast import first",
        "from . import first",
        "def late():\n    from fdvf_fast.first import name",
        "if TYPE_CHECKING:\n    from .first import name",
    ],
)
def test_a_circle_is_found_however_it_is_written(tmp_path, line):
    (tmp_path / PACKAGE).mkdir()
    (tmp_path / PACKAGE / "first.py").write_text("from fdvf_fast.second import name")
    (tmp_path / PACKAGE / "second.py").write_text(line)
    (circle,) = circles(imports_under(tmp_path))
    assert set(circle) == {"fdvf_fast.first", "fdvf_fast.second"}


def test_no_circle_of_modules_or_of_folders(graph):
    assert circles(graph) + circles(by_folder(graph)) == []
