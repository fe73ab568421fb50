"""The text file that holds a learned policy."""

import json
import os
from dataclasses import asdict
from typing import Any

import polars as pl

from fdvf_fast.errors import InputError
from fdvf_fast.policies.learned import TablePolicy, TreePolicy
from fdvf_fast.policies.trees import Leaf, Node, Question, Split
from fdvf_fast.sources.faults import POLARS_ERRORS, explained

FORMAT, VERSION = "fdvf_fast policy", 1
_OPENING_BYTES = 1 << 16
_FAULTS = (OSError, ValueError, LookupError, TypeError, ArithmeticError, RecursionError)


def as_text(policy: TreePolicy | TablePolicy) -> str:
    with explained("write the policy's labels as JSON", (ValueError, *POLARS_ERRORS)):
        stored: dict[str, Any] = {"format": FORMAT, "version": VERSION}
        if isinstance(policy, TreePolicy):
            stored |= {"actions": policy.actions, "tree": asdict(policy.root)}
        else:
            table = {own.name: _written(own) for own in policy.table}
            stored |= {"table": table, "shares": policy.shares}
        return json.dumps(stored, indent=1, default=str, allow_nan=False) + "\n"


def _written(values: pl.Series) -> list[Any]:
    if values.dtype == pl.Float32:
        # Through text, a 32-bit 0.1 is the 64-bit 0.1, which is how labels are matched.
        return values.cast(pl.String).cast(pl.Float64).to_list()
    as_it_is = values.dtype.is_numeric() or values.dtype.is_nested() or values.dtype == pl.Boolean
    return (values if as_it_is else values.cast(pl.String)).to_list()


def read_learned(source: object) -> TreePolicy | TablePolicy | None:
    """None unless the source is a file in this format, whatever its name."""
    if not isinstance(source, str | os.PathLike):
        return None
    try:
        path = os.path.expanduser(source)
        if not (os.path.isfile(path) and _names_the_format(path)):
            return None
        with open(path, "rb") as file:
            stored = json.loads(file.read())
        if stored["version"] != VERSION:
            raise InputError(
                f"{source} has version {stored['version']!r:.20} of the policy format, and this "
                f"fdvf_fast reads version {VERSION}."
            )
        return _table(stored) if "table" in stored else _tree(stored)
    except InputError:
        raise
    except (*_FAULTS, *POLARS_ERRORS) as error:
        cause = f"it has no entry {error}" if isinstance(error, KeyError) else f"{error!s:.200}"
        raise InputError(f"Could not read the policy in {source}: {cause}.") from error


def _names_the_format(path: str) -> bool:
    """Not always first, since a tool may have sorted the keys."""
    with open(path, "rb") as file:
        return FORMAT.encode() in file.read(_OPENING_BYTES).replace(b"\0", b"")


def _table(stored: dict[str, Any]) -> TablePolicy:
    columns = dict(stored["table"])
    last = {name: columns.pop(name) for name in ("action", "probability")}
    policy = TablePolicy(pl.DataFrame(columns | last, strict=False), tuple(stored["shares"]))
    if policy.table.null_count().row(0) != tuple(
        own.count(None) for own in (columns | last).values()
    ):
        raise ValueError("a column of its table has values of several kinds")
    return policy


def _tree(stored: dict[str, Any]) -> TreePolicy:
    actions = tuple(_typed(stored, "actions", list))
    if len(set(actions)) < len(actions):
        raise ValueError("an action is listed twice")
    return TreePolicy(actions, _node(stored["tree"], len(actions)))


def _node(stored: dict[str, Any], actions: int) -> Node:
    if "question" not in stored:
        if len(_typed(stored, "probabilities", list)) != actions:
            raise ValueError("a leaf needs a probability for each action")
        return Leaf(tuple(map(float, stored["probabilities"])), float(stored["share"]))
    own, absent = stored["question"], type(None)
    limit = _typed(own, "limit", int, float, absent)
    if limit != limit:
        raise ValueError("a limit is NaN")
    question = Question(
        _typed(own, "column", str),
        _typed(own, "index", int, absent),
        None if limit is None else float(limit),
        tuple(map(str, _typed(own, "labels", list))),
        _typed(own, "if_missing", bool),
        _typed(own, "has_gaps", bool),
    )
    return Split(question, _node(stored["yes"], actions), _node(stored["no"], actions))


def _typed(stored: dict[str, Any], key: str, *kinds: type) -> Any:
    """In a file that was edited, "false" must not be read as true."""
    if type(stored[key]) not in kinds:
        raise ValueError(f"{key!r} cannot be {json.dumps(stored[key]):.60}")
    return stored[key]
