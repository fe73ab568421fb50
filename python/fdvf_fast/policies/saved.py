"""The text file that holds a learned policy."""

import json
import os
from collections.abc import Mapping
from dataclasses import asdict, replace
from types import NoneType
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
_FLAG, _LIST, _TEXT = (bool,), (list,), (str,)
_SETTINGS = {"keeps_logging": _FLAG, "is_stand_in": _FLAG}
_FORMULA = {"text": _TEXT, "reads": _LIST, "shadows": _FLAG}
_QUESTION: dict[str, tuple[type, ...]] = {"column": _TEXT, "labels": _LIST, "unlike": _LIST}
_QUESTION |= {"index": (int, NoneType), "limit": (int, float, NoneType)}
_QUESTION |= {"if_missing": _FLAG, "has_gaps": _FLAG, "has_few_values": _FLAG}


def as_text(policy: LearnedPolicy) -> str:
    """Writes a policy as JSON. Its formulas are only described, so that the file holds no code."""

    def described(formula: Formula) -> dict[str, Any]:
        return {key: getattr(formula, key) for key in _FORMULA}

    stored: dict[str, Any] = {"format": FORMAT, "version": VERSION}
    stored |= {key: getattr(policy, key) for key in _SETTINGS}
    stored["formulas"] = {name: described(formula) for name, formula in policy.formulas}
    stored["available"] = policy.available and described(policy.available)
    with explained("write the policy's labels as JSON", (ValueError, *POLARS_ERRORS)):
        if isinstance(policy, TreePolicy):
            stored |= {"actions": written(policy.actions), "tree": asdict(policy.root)}
        elif isinstance(policy, TablePolicy):
            table = {column.name: written(column) for column in policy.table}
            stored |= {"table": table, "shares": policy.shares}
        return json.dumps(stored, indent=1, default=str, allow_nan=False) + "\n"


def read_learned(source: object) -> LearnedPolicy | None:
    """Reads a file in this format, whatever its name. For any other source, it gives None."""
    if not (isinstance(source, str | os.PathLike) and os.path.isfile(os.path.expanduser(source))):
        return None
    try:
        with open(os.path.expanduser(source), "rb") as file:
            # The format's name is not first if a tool has sorted the keys.
            opening = file.read(_OPENING_BYTES)
            is_ours = FORMAT.encode() in opening.replace(b"\0", b"")
            return _policy(json.loads(opening + file.read())) if is_ours else None
    except (*_FAULTS, *POLARS_ERRORS) as error:
        cause = f"it has no entry {error}" if isinstance(error, KeyError) else f"{error!s:.200}"
        raise InputError(f"Could not read the policy in {source}: {cause}.") from error


def _policy(stored: dict[str, Any]) -> LearnedPolicy:
    if (version := stored["version"]) not in (1, VERSION):
        raise ValueError(f"it has version {version!r:.20}, and this fdvf_fast reads 1 to {VERSION}")
    policy = _table(stored) if "table" in stored else _tree(stored)
    chances = policy.chances()[1]
    if not ((chances >= 0).all() and sums_to_one(chances.sum(1), chances.shape[1]).all()):
        raise ValueError("a rule has numbers that are not probabilities that sum to 1")
    if version == 1:
        return policy
    entries, flag = _typed(stored, {"formulas": (dict,)})["formulas"], stored["available"]
    formulas = tuple((name, Formula(**_typed(entry, _FORMULA))) for name, entry in entries.items())
    available = None if flag is None else Formula(**_typed(flag, _FORMULA))
    return replace(policy, formulas=formulas, available=available, **_typed(stored, _SETTINGS))


def _table(stored: dict[str, Any]) -> TablePolicy:
    columns = dict(stored["table"])
    last = {name: columns.pop(name) for name in ("action", "probability")}
    policy = TablePolicy(pl.DataFrame(columns | last, strict=False), tuple(stored["shares"]))
    if any(each.null_count() != stored["table"][each.name].count(None) for each in policy.table):
        raise ValueError("a column of its table has values of several kinds")
    return policy


def _tree(stored: dict[str, Any]) -> TreePolicy:
    actions = _typed(stored, {"actions": _LIST})["actions"]
    if len(set(actions)) < len(actions):
        raise ValueError("an action is listed twice")

    def node(entry: dict[str, Any]) -> Node:
        if "question" not in entry:
            if type(chances := entry["probabilities"]) is not list or len(chances) != len(actions):
                raise ValueError("a leaf needs a probability for each action")
            return Leaf(tuple(map(float, chances)), float(entry["share"]))
        asked = _typed({"unlike": [], "has_few_values": False} | entry["question"], _QUESTION)
        if asked["limit"] != asked["limit"]:
            raise ValueError("a limit is NaN")
        return Split(Question(**asked), node(entry["yes"]), node(entry["no"]))

    return TreePolicy(pl.Series("action", actions), node(stored["tree"]))


def _typed(stored: dict[str, Any], kinds: Mapping[str, tuple[type, ...]]) -> dict[str, Any]:
    """Takes entries of the given types, since in an edited file "false" must not pass for true."""
    for key, allowed in kinds.items():
        if type(stored[key]) not in allowed:
            raise ValueError(f"{key!r} cannot be {json.dumps(stored[key]):.60}")
    # A series refuses a list whose values are of several kinds.
    return {k: tuple(pl.Series(stored[k])) if list in kinds[k] else stored[k] for k in kinds}
