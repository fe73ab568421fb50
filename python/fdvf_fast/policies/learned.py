"""A learned policy, and the text file that holds it."""

import json
import os
from dataclasses import asdict, dataclass
from typing import Any

import polars as pl

from fdvf_fast.errors import InputError
from fdvf_fast.policies.trees import Leaf, Node, Question, Split, expression, leaves
from fdvf_fast.sources.headers import literal

FORMAT, VERSION = "fdvf_fast policy", 1
_OPENING_BYTES = 256


@dataclass(frozen=True)
class TreePolicy:
    actions: tuple[Any, ...]
    root: Node

    def probability(self, action: Any) -> pl.Expr:
        place = self.actions.index(action)
        return expression(self.root, [leaf.probabilities[place] for _, leaf in leaves(self.root)])

    def likeliest(self) -> pl.Expr:
        return expression(self.root, self.to_polars()["action"].to_list())

    def to_polars(self) -> pl.DataFrame:
        """A row for each leaf, with its likeliest action."""
        rows = [
            (
                " and ".join(path) or "always",
                self.actions[leaf.probabilities.index(most := max(leaf.probabilities))],
                most,
                leaf.share,
            )
            for path, leaf in leaves(self.root)
        ]
        return pl.DataFrame(rows, schema=["rule", "action", "probability", "share"], orient="row")

    def rules(self) -> list[tuple[str, dict[Any, float], float]]:
        """Each one's condition, probabilities and share of the logged decisions."""
        return [
            (
                " and ".join(path) or "always",
                dict(zip(self.actions, leaf.probabilities, strict=True)),
                leaf.share,
            )
            for path, leaf in leaves(self.root)
        ]

    def stored(self) -> dict[str, Any]:
        return {"actions": list(self.actions), "tree": asdict(self.root)}


@dataclass(frozen=True)
class TablePolicy:
    table: pl.DataFrame
    """The observation columns, `action` and `probability`."""
    shares: tuple[float, ...]
    """For each distinct observation, in order."""

    @property
    def _names(self) -> list[str]:
        return self.table.columns[:-2]

    @property
    def actions(self) -> tuple[Any, ...]:
        return tuple(self.table["action"].unique().sort())

    def probability(self, action: Any) -> pl.Expr:
        chances = [own.get(action, 0.0) for _, own, _ in self.rules()]
        return self._looked_up(pl.Series(chances))

    def likeliest(self) -> pl.Expr:
        return self._looked_up(
            pl.Series([max(own, key=own.__getitem__) for _, own, _ in self.rules()])
        )

    def _looked_up(self, values: pl.Series) -> pl.Expr:
        """Null for an observation that the table lacks."""
        if not self._names:
            return pl.lit(values[0])
        seen = self.table.select(self._names).unique(maintain_order=True)
        own = pl.struct(pl.col(literal(name)).cast(dtype) for name, dtype in seen.schema.items())
        return own.replace_strict(seen.to_struct(), values, default=None)

    def to_polars(self) -> pl.DataFrame:
        return self.table.clone()

    def rules(self) -> list[tuple[str, dict[Any, float], float]]:
        found: dict[str, dict[Any, float]] = {}
        for *seen, action, chance in self.table.iter_rows():
            words = (
                f"{name} is "
                f"{'missing' if own is None else repr(own) if isinstance(own, str) else own}"
                for name, own in zip(self._names, seen, strict=True)
            )
            found.setdefault(" and ".join(words) or "always", {})[action] = chance
        return [
            (rule, own, share)
            for (rule, own), share in zip(found.items(), self.shares, strict=True)
        ]

    def stored(self) -> dict[str, Any]:
        columns = (
            own
            if own.dtype.is_numeric() or own.dtype.is_nested() or own.dtype == pl.Boolean
            else own.cast(pl.String)
            for own in self.table
        )
        return {"table": {own.name: own.to_list() for own in columns}, "shares": list(self.shares)}


def as_text(policy: TreePolicy | TablePolicy) -> str:
    return (
        json.dumps(
            {"format": FORMAT, "version": VERSION, **policy.stored()},
            indent=1,
            default=str,
            allow_nan=False,
        )
        + "\n"
    )


def read_learned(source: object) -> TreePolicy | TablePolicy | None:
    """None unless the source is a file in this format, whatever its name."""
    if not (isinstance(source, str | os.PathLike) and os.path.isfile(source)):
        return None
    try:
        with open(source, "rb") as file:
            if FORMAT.encode() not in (opening := file.read(_OPENING_BYTES)).replace(b"\0", b""):
                return None
            stored = json.loads(opening + file.read())
        if stored["version"] != VERSION:
            raise InputError(
                f"{source} has version {stored['version']!r:.20} of the policy format. Upgrade "
                "fdvf_fast to read it."
            )
        if "table" in stored:
            return TablePolicy(pl.DataFrame(stored["table"]), tuple(stored["shares"]))
        return TreePolicy(tuple(stored["actions"]), _node(stored["tree"], len(stored["actions"])))
    except InputError:
        raise
    except (
        OSError,
        ValueError,
        KeyError,
        TypeError,
        RecursionError,
        pl.exceptions.PolarsError,
    ) as error:
        raise InputError(
            f"Could not read the policy in {source}: {type(error).__name__}: {error!s:.200}."
        ) from error


def _node(stored: dict[str, Any], actions: int) -> Node:
    if "question" not in stored:
        if len(stored["probabilities"]) != actions:
            raise ValueError("a leaf needs a probability for each action")
        return Leaf(tuple(map(float, stored["probabilities"])), float(stored["share"]))
    own = stored["question"]
    index = None if own["index"] is None else int(own["index"])
    limit = None if own["limit"] is None else float(own["limit"])
    labels = tuple(map(str, own["labels"]))
    question = Question(
        str(own["column"]), index, limit, labels, bool(own["if_missing"]), bool(own["has_gaps"])
    )
    return Split(question, _node(stored["yes"], actions), _node(stored["no"], actions))
