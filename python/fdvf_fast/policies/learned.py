"""A learned policy: a tree, or a table."""

from dataclasses import dataclass
from typing import Any

import polars as pl

from fdvf_fast.policies.trees import Node, expression, leaves
from fdvf_fast.sources.headers import literal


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
            (rule, _likeliest(own), max(own.values()), share) for rule, own, share in self.rules()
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


@dataclass(frozen=True)
class TablePolicy:
    table: pl.DataFrame
    """The observation columns, `action` and `probability`."""
    shares: tuple[float, ...]
    """For each distinct observation, in order."""

    @property
    def names(self) -> list[str]:
        return self.table.columns[:-2]

    @property
    def actions(self) -> tuple[Any, ...]:
        return tuple(self.table["action"].unique().sort())

    def probability(self, action: Any) -> pl.Expr:
        chances = [own.get(action, 0.0) for _, own, _ in self.rules()]
        return self._looked_up(pl.Series(chances))

    def likeliest(self) -> pl.Expr:
        return self._looked_up(pl.Series([_likeliest(own) for _, own, _ in self.rules()]))

    def _looked_up(self, values: pl.Series) -> pl.Expr:
        """Null for an observation that the table lacks."""
        if not self.names:
            return pl.lit(values[0])
        seen = self.table.select(self.names).unique(maintain_order=True)
        own = pl.struct(pl.col(literal(name)).cast(dtype) for name, dtype in seen.schema.items())
        return own.replace_strict(seen.to_struct(), values, default=None)

    def to_polars(self) -> pl.DataFrame:
        return self.table.filter(pl.col("probability") > 0)

    def rules(self) -> list[tuple[str, dict[Any, float], float]]:
        found: dict[str, dict[Any, float]] = {}
        for *seen, action, chance in self.table.iter_rows():
            words = (f"{name} is {_words(own)}" for name, own in zip(self.names, seen, strict=True))
            found.setdefault(" and ".join(words) or "always", {})[action] = chance
        return [
            (rule, own, share)
            for (rule, own), share in zip(found.items(), self.shares, strict=True)
        ]


def _likeliest(chances: dict[Any, float]) -> Any:
    return max(chances, key=chances.__getitem__)


def _words(label: object) -> str:
    if label is None or isinstance(label, bool):
        return {None: "missing", False: "false", True: "true"}[label]
    return repr(label) if isinstance(label, str) else str(label)
