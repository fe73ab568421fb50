"""The policies that `learn` returns: a tree, or a table."""

from abc import abstractmethod
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np
import polars as pl
from scipy.sparse import csr_array

from fdvf_fast.arrays import Floats, Hashes, Integers
from fdvf_fast.errors import InputError
from fdvf_fast.policies import matching, trees
from fdvf_fast.policies.form import Choices, Form, OpenLog, Origin
from fdvf_fast.policies.formulas import Formula, column_in
from fdvf_fast.policies.rules import LoggedProbabilityRule
from fdvf_fast.policies.spelling import action_codes
from fdvf_fast.sources.columns import Column
from fdvf_fast.sources.faults import explained, listed
from fdvf_fast.sources.labels import intern
from fdvf_fast.stored import Stored
from fdvf_fast.wording import counted


class Rule(NamedTuple):
    """A condition in words, each action's probability under it, and its share of the log."""

    condition: str
    chances: dict[Any, float]
    share: float


@dataclass(frozen=True, eq=False, kw_only=True)
class LearnedPolicy(Form, Stored):
    """A policy of numbered rules. One expression finds a row's rule for `choose` and `to_expr`."""

    formulas: tuple[tuple[str, Formula], ...] = ()
    """These of its `names` were not stored in the log, but worked out."""
    available: Formula | None = None
    """It was learned, and judged, only where this is true."""
    keeps_logging: bool = False
    is_stand_in: bool = False
    """Whether it keeps a logging policy that its rules only approximate."""
    bound: tuple[Column, ...] | None = None
    """These are its `names` in the log that it is being evaluated on."""

    @property
    @abstractmethod
    def names(self) -> list[str]:
        """The names of the columns that its rules ask about."""

    @abstractmethod
    def chances(self) -> tuple[pl.Series, Floats]:
        """Gives its actions, and their probabilities as [rules, actions]."""

    @abstractmethod
    def rule_number(self, values: Mapping[str, pl.Expr]) -> pl.Expr:
        """Finds each row's rule from an expression for each name. It is null if none applies."""

    @abstractmethod
    def sql_tests(self, columns: Mapping[str, str]) -> Iterable[Sequence[str]]:
        """Writes each rule's tests in SQL. The first rule whose tests all hold is the row's."""

    @abstractmethod
    def conditions(self) -> list[tuple[str, float]]:
        """Gives each rule's condition in words, and its share of the logged decisions."""

    @abstractmethod
    def to_polars(self) -> pl.DataFrame: ...

    def rules(self) -> list[Rule]:
        actions, chances = self.chances()
        return [
            Rule(words or "always", dict(zip(actions, row, strict=True)), share)
            for (words, share), row in zip(self.conditions(), chances.tolist(), strict=True)
        ]

    @property
    def columns(self) -> Sequence[Column]:
        return self.bound or [Column.of(name) for name in self.names]

    @property
    def breadth(self) -> int:
        return len(self.chances()[0])

    @property
    def origin(self) -> Origin:
        return Origin.LEARNED

    def for_log(self, log: OpenLog, title: str) -> Form:
        plan, flag = log.plan, self.available
        if self.is_stand_in:
            if plan.propensity is None or log.whole is None:
                raise InputError(
                    f"{title} keeps the logging policy, which its rules only approximate, and "
                    "there are no logged propensities to stand for it. Pass that policy itself."
                )
            logged = plan.propensity
            rule = logged.expression if isinstance(logged, Column) else pl.lit(logged)
            return LoggedProbabilityRule(rule)
        if flag and flag.reads and plan.available is None and set(flag.reads) <= set(plan.header):
            raise InputError(
                f"{title} was learned only for the rows that had a choice, by {flag.text:.120}. "
                "Mark them in this log too, with available=."
            )
        formulas = dict(self.formulas)
        bound = (column_in(plan, name, formulas.get(name), title) for name in self.names)
        return replace(self, bound=tuple(bound))

    def choose(self, values: Sequence[pl.Series], units: Hashes) -> Choices:
        given = dict(zip(self.names, map(pl.lit, values), strict=True))
        with explained(f"read {listed(self.names)} as when the policy was learned"):
            numbers = pl.select(self.rule_number(given).fill_null(-1)).to_series()
        actions, chances = self.chances()
        row = np.broadcast_to(numbers.to_numpy(), len(units)).astype(np.int64)
        return Choices(actions, csr_array(chances), row, lambda at: "does not cover")

    def to_expr(self, action: Any) -> pl.Expr:
        values = {name: Column.of(self._source(name)).expression for name in self.names}
        answers, rule = self._answers(action), self.rule_number(values)
        by_rule = dict(enumerate(answers))
        answer = rule.replace_strict(by_rule, default=None, return_dtype=answers.dtype)
        if self.available is None:
            return answer
        flag = Column.of(self.available.required_source()).expression
        return pl.when(matching.is_true(flag)).then(answer)

    def to_sql(self, action: Any) -> str:
        columns = {name: _sql_column(self._source(name)) for name in self.names}
        flags = [_sql_column(self.available.required_source())] if self.available else []
        lines = ["CASE"]
        for tests, answer in zip(self.sql_tests(columns), self._answers(action), strict=True):
            condition = " AND ".join([*map(matching.sql_is_true, flags), *tests]) or "1 = 1"
            lines.append(f"  WHEN {condition} THEN {matching.sql_value(answer)}")
        return "\n".join([*lines, "END"])

    def _source(self, name: str) -> str | pl.Expr:
        """Gives what to evaluate for a name, on rows that are laid out like the log's."""
        formula = dict(self.formulas).get(name)
        if formula is None or (formula.source is None and not formula.shadows):
            return name
        return formula.required_source()

    def _answers(self, action: Any) -> pl.Series:
        """Gives each rule's likeliest action or, given an action, its probability of that."""
        actions, chances = self.chances()
        if action is None:
            return actions.clear(len(chances)) if self.keeps_logging else actions[chances.argmax(1)]
        narrow = isinstance(action, float) and actions.dtype == pl.Float32
        given = pl.Series([action], dtype=pl.Float32 if narrow else None)
        if (place := action_codes(actions, given)[0]) == len(actions):
            raise InputError(f"The action {action!r} is not among {actions.to_list()}.")
        answers = pl.Series(chances[:, place])
        return answers.clear(len(answers)) if self.is_stand_in else answers

    def __repr__(self) -> str:
        kept = " for the logging policy" * self.keeps_logging
        return f"Policy(learned, with {counted(len(self.chances()[1]), 'rule')}{kept})"


def _sql_column(source: str | pl.Expr) -> str:
    if isinstance(source, str):
        return matching.sql_quoted(source, '"')
    raise InputError(
        f"The policy reads the polars expression {source!s:.120}, which cannot be written in SQL. "
        "Add it to the log as a column, and learn on that."
    )


@dataclass(frozen=True, eq=False, repr=False)
class TreePolicy(LearnedPolicy):
    """A decision tree, whose rules are its leaves."""

    actions: pl.Series
    root: trees.Node

    @property
    def names(self) -> list[str]:
        return sorted({asked.column for path, _ in trees.leaves(self.root) for asked, _ in path})

    def chances(self) -> tuple[pl.Series, Floats]:
        return self.actions, np.array([leaf.probabilities for _, leaf in trees.leaves(self.root)])

    def rule_number(self, values: Mapping[str, pl.Expr]) -> pl.Expr:
        paths = (path for path, _ in trees.leaves(self.root))
        tests = ([q.expression(values[q.column]) for q, yes in path if yes] for path in paths)
        return pl.coalesce(pl.when(True, *each).then(at) for at, each in enumerate(tests))

    def sql_tests(self, columns: Mapping[str, str]) -> Iterable[Sequence[str]]:
        for path, _ in trees.leaves(self.root):
            yield [asked.sql(columns[asked.column]) for asked, yes in path if yes]

    def conditions(self) -> list[tuple[str, float]]:
        return [
            (" and ".join(asked.words(yes) for asked, yes in path), leaf.share)
            for path, leaf in trees.leaves(self.root)
        ]

    def to_polars(self) -> pl.DataFrame:
        """Gives a row for each leaf, with its likeliest action."""
        (conditions, _, shares), chances = zip(*self.rules(), strict=True), self.chances()[1]
        likeliest = {"action": self.actions[chances.argmax(1)], "probability": chances.max(1)}
        return pl.DataFrame({"rule": conditions, **likeliest, "share": shares})


@dataclass(frozen=True, eq=False, repr=False)
class TablePolicy(LearnedPolicy):
    """A table, with a rule for each distinct observation."""

    table: pl.DataFrame
    """This has the observation's columns, `action` and `probability`."""
    shares: tuple[float, ...]
    """These are the rules' shares of the logged decisions, in order."""

    @property
    def names(self) -> list[str]:
        return self.table.columns[:-2]

    def _observations(self) -> tuple[pl.DataFrame, Integers]:
        """Gives each rule's observation, and the rule of each row of the table."""
        rule, first_rows = intern(self.table[self.names], self.table.height)
        return self.table[first_rows][self.names], rule.astype(np.int64)

    def chances(self) -> tuple[pl.Series, Floats]:
        actions = self.table["action"].unique().sort()
        chances = np.zeros((len(self.shares), len(actions)))
        places = self._observations()[1], action_codes(actions, self.table["action"])
        chances[places] = self.table["probability"]
        return actions, chances

    def rule_number(self, values: Mapping[str, pl.Expr]) -> pl.Expr:
        if not self.names:
            return pl.lit(0)
        seen = self._observations()[0]
        distinct = [labels.drop_nulls().unique(maintain_order=True) for labels in seen]

        def key(value_of: Callable[[str], pl.Expr]) -> pl.Expr:
            places = (matching.place_among(value_of(labels.name), labels) for labels in distinct)
            return pl.concat_str(places, separator=",")

        keys = seen.select(key(pl.col)).to_series().to_list()
        return key(values.__getitem__).replace_strict(keys, list(range(len(keys))), default=None)

    def sql_tests(self, columns: Mapping[str, str]) -> Iterable[Sequence[str]]:
        def tests(labels: pl.Series) -> Iterable[str]:
            column = columns[labels.name]
            gap = matching.sql_is_missing(column, labels.to_list())
            for at, label in enumerate(labels):
                yield gap if label is None else matching.sql_is_among(column, labels[at : at + 1])

        return zip(*map(tests, self._observations()[0]), strict=True) if self.names else [()]

    def conditions(self) -> list[tuple[str, float]]:
        rows = self._observations()[0].rows() if self.names else [()]
        words = (" and ".join(map(_in_words, self.names, row)) for row in rows)
        return list(zip(words, self.shares, strict=True))

    def to_polars(self) -> pl.DataFrame:
        return self.table.filter(pl.col("probability") > 0)


def _in_words(name: str, label: object) -> str:
    if label is None or isinstance(label, bool):
        return f"{name} is {'missing' if label is None else str(label).lower()}"
    return f"{name} is {label!r}" if isinstance(label, str) else f"{name} is {label}"
