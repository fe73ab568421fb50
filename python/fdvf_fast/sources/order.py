"""Whether a lazy query gives its rows in a fixed order.

Polars has no call that tells, so this reads the plan that it prints. The tests of this module are
among the reasons for the upper bound on polars.
"""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field

import polars as pl

from fdvf_fast.sources.faults import explained
from fdvf_fast.sources.headers import stored_column

_JOIN = re.compile(r"([A-Z ]+) JOIN:")
_UNORDERED = re.compile(r"([A-Z ]+)\[maintain_order: false")
_METHODS = {"AGGREGATE": "group_by", "MERGE SORTED": "merge_sorted"}
# The printed plan leaves out a join's maintain_order; the serialized one has it.
_JOIN_ORDER = re.compile(rb"\xaemaintain_order[\xa4-\xa9](None|Left|Right)")
_SORT_KEYS = re.compile(r'\[(col\("[^"]*"\)(?:, )?)+\]$')


@dataclass
class _Node:
    text: str
    children: list["_Node"] = field(default_factory=list)
    keeps: bytes = b"None"
    """For a join, the side whose order it keeps."""


def plan_disorder(frame: pl.LazyFrame, episode: Sequence[str]) -> str | None:
    """The step of the query that leaves the rows of an episode in no fixed order, if any."""
    plan = _tree(frame.explain(optimized=False))
    joins = list(_joins(plan))
    if joins:
        with explained("tell whether the lazy frame keeps its order", (Exception,)):
            sides = _JOIN_ORDER.findall(frame.serialize())
        if len(sides) == len(joins):
            for join, side in zip(joins, sides, strict=True):
                join.keeps = b"Left" if join.text.startswith("ASOF") else side
    return _disorder(plan, frame, episode)


def _tree(plan: str) -> _Node:
    """Each line's children are indented below it, and a join's are its two sides."""
    root = _Node("")
    stack = [(-1.0, root)]
    for line in filter(str.strip, plan.splitlines()):
        text = line.strip()
        is_side = text.startswith(("LEFT PLAN", "RIGHT PLAN"))
        # Some lines start with a space of their own.
        depth = (len(line) - len(line.lstrip())) // 2 + 0.5 * is_side
        while stack[-1][0] >= depth:
            stack.pop()
        stack[-1][1].children.append(node := _Node(text))
        stack.append((depth, node))
    return root


def _joins(node: _Node) -> Iterator[_Node]:
    """In the order in which they are serialized: each after its inputs."""
    for child in node.children:
        yield from _joins(child)
    if _JOIN.fullmatch(node.text):
        yield node


def _disorder(node: _Node, frame: pl.LazyFrame, episode: Sequence[str]) -> str | None:
    inputs = node.children
    if _JOIN.fullmatch(node.text):
        if node.keeps == b"None":
            return 'its join keeps no order. Give the join maintain_order="left"'
        inputs = [side for side in inputs if side.text.startswith(node.keeps.decode().upper())]
    elif found := _UNORDERED.match(node.text):
        method = _METHODS.get(found[1], found[1].lower())
        return f"its {method} keeps no order. Give it maintain_order=True"
    below = next(filter(None, (_disorder(child, frame, episode) for child in inputs)), None)
    if not node.text.startswith("SORT BY"):
        return below
    stable = "maintain_order: true" in node.text
    if (stable and below is None) or not _has_ties(node.text, frame, episode):
        return None
    return below or "its sort leaves ties in no order. Give the sort maintain_order=True"


def _has_ties(sort: str, frame: pl.LazyFrame, episode: Sequence[str]) -> bool:
    """Keys that the frame no longer has cannot be checked, and are taken to order the rows."""
    found = _SORT_KEYS.search(sort)
    keys = re.findall(r'col\("([^"]*)"\)', found[0]) if found else []
    if not keys or not set(keys) <= set(frame.collect_schema()):
        return False
    rows = frame.select(stored_column(key, str(at)) for at, key in enumerate([*episode, *keys]))
    with explained("read the log"):
        return bool(rows.collect().is_duplicated().any())


def relation_disorder(plan: str) -> str | None:
    """The same for DuckDB, whose printed plan has the last step first."""
    steps = r"\b(order.by|top.n)\b|(?:\b|_)(join|group.by|window|cross.product)\b"
    found = re.search(steps, plan, re.IGNORECASE)
    if found is None or found[1]:
        return None
    return f"its {found[2].lower()} keeps no order. End the query with ORDER BY"
