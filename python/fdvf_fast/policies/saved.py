"""The text file that holds a learned policy."""

import json
import os
from dataclasses import asdict, replace
from typing import Any

import polars as pl

from fdvf_fast.errors import InputError
from fdvf_fast.policies.form import sums_to_one
from fdvf_fast.policies.formulas import Formula
from fdvf_fast.policies.learned import LearnedPolicy, TablePolicy, TreePolicy
from fdvf_fast.policies.matching import written
from fdvf_fast.policies.trees import Leaf, Node, Question, Split
from fdvf_fast.sources.faults import POLARS_ERRORS, explained

FORMAT, VERSION = "fdvf_fast policy", 2
_OPENING_BYTES = 1 << 16
_FAULTS = (OSError, ValueError, LookupError, TypeError, ArithmeticError, RecursionError)


def as_text(policy: LearnedPolicy) -> str:
    stored: dict[str, Any] = {"format": FORMAT, "version": VERSION}
    stored |= {"keeps_logging": policy.keeps_logging, "is_stand_in": policy.is_stand_in}
    stored["formulas"] = {name: _without_code(formula) for name, formula in policy.formulas}
    stored["available"] = policy.available and _without_code(policy.available)
    with explained("write the policy's labels as JSON", (ValueError, *POLARS_ERRORS)):
        if isinstance(policy, TreePolicy):
            stored |= {"actions": written(policy.actions), "tree": asdict(policy.root)}
        elif isinstance(policy, TablePolicy):
            table = {column.name: written(column) for column in policy.table}
            stored |= {"table": table, "shares": policy.shares}
        return json.dumps(stored, indent=1, default=str, allow_nan=False) + "\n"


def _without_code(formula: Formula) -> dict[str, Any]:
    return {"text": formula.text, "reads": formula.reads, "shadows": formula.shadows}


def read_learned(source: object) -> LearnedPolicy | None:
    """Reads a file in this format, whatever its name. For any other source, it gives None."""
    if not isinstance(source, str | os.PathLike):
        return None
    try:
        path = os.path.expanduser(source)
        if not (os.path.isfile(path) and _names_the_format(path)):
            return None
        with open(path, "rb") as file:
            stored = json.loads(file.read())
        if stored["version"] not in (1, VERSION):
            raise InputError(
                f"{source} has version {stored['version']!r:.20} of the policy format, and this "
                f"fdvf_fast reads versions 1 and {VERSION}."
            )
        policy = _table(stored) if "table" in stored else _tree(stored)
        _refuse_bad_chances(policy)
        return policy if stored["version"] == 1 else _with_settings(policy, stored)
    except InputError:
        raise
    except (*_FAULTS, *POLARS_ERRORS) as error:
        cause = f"it has no entry {error}" if isinstance(error, KeyError) else f"{error!s:.200}"
        raise InputError(f"Could not read the policy in {source}: {cause}.") from error


def _names_the_format(path: str) -> bool:
    """Looks for the format's name, which is not first if a tool has sorted the keys."""
    with open(path, "rb") as file:
        return FORMAT.encode() in file.read(_OPENING_BYTES).replace(b"\0", b"")


def _refuse_bad_chances(policy: LearnedPolicy) -> None:
    chances = policy.chances()[1]
    if not ((chances >= 0).all() and sums_to_one(chances.sum(1), chances.shape[1]).all()):
        raise ValueError("a rule has numbers that are not probabilities that sum to 1")


def _with_settings(policy: LearnedPolicy, stored: dict[str, Any]) -> LearnedPolicy:
    def formula(entry: dict[str, Any]) -> Formula:
        reads = tuple(_typed(entry, "reads", list))
        return Formula(_typed(entry, "text", str), reads, _typed(entry, "shadows", bool))

    formulas = _typed(stored, "formulas", dict).items()
    return replace(
        policy,
        formulas=tuple((name, formula(entry)) for name, entry in formulas),
        available=None if stored["available"] is None else formula(stored["available"]),
        keeps_logging=_typed(stored, "keeps_logging", bool),
        is_stand_in=_typed(stored, "is_stand_in", bool),
    )


def _table(stored: dict[str, Any]) -> TablePolicy:
    columns = dict(stored["table"])
    last = {name: columns.pop(name) for name in ("action", "probability")}
    policy = TablePolicy(pl.DataFrame(columns | last, strict=False), tuple(stored["shares"]))
    if policy.table.null_count().row(0) != tuple(
        values.count(None) for values in (columns | last).values()
    ):
        raise ValueError("a column of its table has values of several kinds")
    return policy


def _tree(stored: dict[str, Any]) -> TreePolicy:
    actions = tuple(_typed(stored, "actions", list))
    if len(set(actions)) < len(actions):
        raise ValueError("an action is listed twice")
    return TreePolicy(pl.Series("action", actions), _node(stored["tree"], len(actions)))


def _node(stored: dict[str, Any], actions: int) -> Node:
    if "question" not in stored:
        if len(_typed(stored, "probabilities", list)) != actions:
            raise ValueError("a leaf needs a probability for each action")
        return Leaf(tuple(map(float, stored["probabilities"])), float(stored["share"]))
    asked, absent = {"unlike": [], "has_few_values": False} | stored["question"], type(None)
    limit = _typed(asked, "limit", int, float, absent)
    if limit != limit:
        raise ValueError("a limit is NaN")
    question = Question(
        _typed(asked, "column", str),
        _typed(asked, "index", int, absent),
        None if limit is None else float(limit),
        tuple(pl.Series(_typed(asked, "labels", list))),
        _typed(asked, "if_missing", bool),
        _typed(asked, "has_gaps", bool),
        tuple(map(str, _typed(asked, "unlike", list))),
        _typed(asked, "has_few_values", bool),
    )
    return Split(question, _node(stored["yes"], actions), _node(stored["no"], actions))


def _typed(stored: dict[str, Any], key: str, *kinds: type) -> Any:
    """Checks an entry's type, since in an edited file "false" must not be read as true."""
    if type(stored[key]) not in kinds:
        raise ValueError(f"{key!r} cannot be {json.dumps(stored[key]):.60}")
    return stored[key]
