"""Policies bound to a log: the observation that each sees, and whether a table can hold it."""

from collections.abc import Callable, Sequence, Set
from dataclasses import dataclass, field, replace
from functools import cache, cached_property

import polars as pl

from fdvf_fast.errors import InputError
from fdvf_fast.logs.coded_log import CodedLog
from fdvf_fast.logs.dataset import DOSE
from fdvf_fast.logs.encode.build import cell_key
from fdvf_fast.logs.encode.wide import is_countable
from fdvf_fast.logs.schema import first_rows
from fdvf_fast.logs.schema.plan import OBSERVED, Derived, Observation, Plan
from fdvf_fast.logs.schema.scan import logged_actions, scan_log
from fdvf_fast.policies.by_row import asked_by_row
from fdvf_fast.policies.form import Form, LoggedLabels, OpenLog, Origin
from fdvf_fast.policies.rules import ActionRule
from fdvf_fast.policies.tabulating import MAX_ENTRIES
from fdvf_fast.sources.columns import Column
from fdvf_fast.sources.source import Source

MOST_LABELS = 20
"""An action that takes more numbers is a dose, if it is changed or its propensity is inferred."""
FEW_LABELS = 4
"""Past this, propensities that no target needs are not worth inferring, and it is a dose too."""


@dataclass(eq=False)
class BoundPolicy:
    """One policy, with how a log is to be read for it."""

    name: str
    title: str
    form: Form
    key: str
    """This shard column holds its probabilities, if it is asked row by row."""
    observation: Observation = field(init=False)
    by_row: bool = False
    changes: bool = False
    """Whether it changes the action that the logging policy would have taken."""
    outcomes_read: Set[str] = frozenset()
    """It reads these columns in its own row, though they are known only after the action."""

    @staticmethod
    def of(form: Form, log: OpenLog, name: str, title: str) -> "BoundPolicy":
        key = "behavior" if log.as_behavior else f"target/{name}"
        return BoundPolicy(name, title, form.for_log(log, title), key)

    @property
    def reads(self) -> set[str]:
        return {name.removeprefix(OBSERVED) for name in self.form.reads}

    @property
    def looks_up(self) -> set[str]:
        """The columns that it looks up in a table, which must therefore stay labels."""
        return self.reads - self.form.reads

    @property
    def row_wise(self) -> bool:
        return all(column.row_wise for column in self.form.columns)


class Binding:
    """It works out the plan by which a log is read for some policies.

    Each target sees the log's observation, the columns that the logging policy reads, and those
    that it reads itself. So no target's answer depends on which others are listed.
    """

    def __init__(
        self,
        source: Source,
        plan: Plan,
        targets: Sequence[BoundPolicy],
        behavior: BoundPolicy | None,
        features: Sequence[str] = (),
    ) -> None:
        """`features` are the columns that a policy is to be learned on."""
        self.targets, self.behavior, self._source = targets, behavior, source
        self._policies = [*targets, *filter(None, [behavior])]
        _refuse_outcomes(plan, features)
        for policy in self._policies:
            _refuse_shadowed(plan, policy)

        common = {*features, *(_joining(plan, behavior) if behavior else ())}
        self._common = common - set(plan.declared_names)
        joined = self._common.union(*(_joining(plan, target) for target in targets))
        self._plan = replace(plan, joined=tuple(map(Column.of, sorted(joined))))
        inputs = [Derived(policy.form.columns, dict) for policy in self._policies]
        self._frame = scan_log(source, replace(self._plan, derived=tuple(inputs)))
        self._found_wide: set[Observation] = set()
        self._untabulated: set[BoundPolicy] = set()
        self._actions: Callable[[], pl.Series] = cache(lambda: logged_actions(source, plan))
        for policy in self._policies:
            self._find_outcomes(policy)
        if plan.infers or any(target.changes for target in targets):
            action = self._seen[plan.action.name]
            only_changes = {target.changes for target in targets} == {True}
            most = (
                FEW_LABELS if only_changes and plan.infers and not plan.propensity else MOST_LABELS
            )
            if action.dtype.is_numeric() and action.n_unique() > most:
                self._take_action_as_dose()

    def plan(self) -> Plan:
        """Gives each policy its observation, and asks by row for those that fit no table."""
        seen = cache(self._observation)
        for target in self.targets:
            target.observation = seen(frozenset(_joining(self._plan, target)), *target.looks_up)
        observations = dict.fromkeys(target.observation for target in self.targets)
        observations = observations or {seen(frozenset()): None}
        if self.behavior is not None:
            fitting = (self._fits_table(self.behavior, each) for each in observations)
            self.behavior.observation = next(iter(observations))
            self.behavior.by_row = not all(fitting)
        for target in self.targets:
            target.by_row = target.changes or not self._fits_table(target, target.observation)
        labels = LoggedLabels(self._actions)
        by_row = (policy for policy in self._policies if policy.by_row)
        derived = (asked_by_row(p.form.for_labels(labels), p.title, p.key) for p in by_row)
        return replace(self._plan, observations=tuple(observations), derived=tuple(derived))

    def suits(self, log: CodedLog) -> bool:
        """Tells whether the plan suited the whole log. If not, the next plan is a better one.

        The first rows can mislead, as in a log that is sorted by step.
        """
        before = len(self._found_wide), len(self._untabulated)
        for index, observation in enumerate(log.plan.observations):
            cells = log.labels[cell_key(index)]
            users = [target for target in self.targets if target.observation == observation]
            if not (observation.fields or self._is_label(observation, users, cells, log)):
                self._found_wide.add(observation)
            for policy in (*users, *filter(None, [self.behavior])):
                clocks = policy.reads - {*observation.names, log.plan.action.name}
                too_large = len(log.alive) * cells.height > MAX_ENTRIES
                counts_alike = log.steps_alike or all(map(log.plan.is_added, clocks))
                if clocks and not policy.by_row and (too_large or not counts_alike):
                    self._untabulated.add(policy)
        return before == (len(self._found_wide), len(self._untabulated))

    def refuse_misread_expressions(self, log: CodedLog) -> None:
        if all(column.row_wise for part, column in log.plan.columns() if part != "step"):
            return
        one_step = log.rows == log.alive[0]
        first_rows.refuse_misread_expressions(self._trial, log.plan, one_step)
        for policy in self._policies:
            for column in policy.form.columns:
                first_rows.refuse_reading_ahead(self._trial, column, policy.title)

    @cached_property
    def _head(self) -> pl.DataFrame:
        return first_rows.read(self._frame, self._plan)

    @cached_property
    def _seen(self) -> pl.DataFrame:
        return first_rows.observed_in(self._head, self._plan)

    @cached_property
    def _trial(self) -> first_rows.Trial:
        plan, seen = self._plan, self._seen
        aliases = [seen[name] for name in plan.added if name in seen]
        lags = [seen[name].alias(lag) for lag, (name, _) in plan.lags.items()]
        return first_rows.Trial(self._head.with_columns(*aliases, *lags), plan)

    def _tabled(self, looked_up: Set[str]) -> set[str]:
        names = set(looked_up) | (self.behavior.looks_up if self.behavior else set())
        if self._plan.counted == ():
            names |= first_rows.countable_names(self._seen, self._plan)
        return names

    def _observation(self, joining: frozenset[str], *looked_up: str) -> Observation:
        plan = self._plan
        names = (*plan.declared_names, *sorted(self._common | joining))
        label = Observation(names, names)
        if first_rows.is_plainly_label(self._frame, plan, names):
            return label
        tabled = self._tabled(set(looked_up))
        if set(names) <= tabled or (
            label not in self._found_wide and first_rows.looks_countable(self._seen, names, tabled)
        ):
            return label
        return first_rows.as_wide(self._seen, plan, names, tabled)

    def _is_label(
        self, seen: Observation, users: Sequence[BoundPolicy], cells: pl.DataFrame, log: CodedLog
    ) -> bool:
        if first_rows.is_plainly_label(self._frame, self._plan, seen.names):
            return True
        distinct, rows = cells.select(seen.names).unique(), int(log.alive.sum())
        looked_up = [user.looks_up for user in users] or [set()]
        return all(is_countable(distinct, rows, self._tabled(names)) for names in looked_up)

    def _fits_table(self, policy: BoundPolicy, observation: Observation) -> bool:
        plan = self._plan
        made = {column.name for column in (*plan.observation, plan.action) if not column.is_stored}
        # A rule reads a column as it is stored, even where an expression has taken its name.
        known = {*observation.coded, plan.action.name} - (made - plan.added) | plan.clocks
        known |= {OBSERVED + name for name in observation.coded}
        if not policy.form.reads_logged_action:
            known -= {plan.action.name}
        is_plain = policy.row_wise and policy.form.origin is not Origin.CROSS_FITTED
        return is_plain and policy not in self._untabulated and policy.form.reads <= known

    def _find_outcomes(self, policy: BoundPolicy) -> None:
        plan, action = self._plan, self._plan.action
        acted = {action.name, *(action.reads or ())} - set(plan.declared_names)
        later = (plan.outcomes | acted) - set(plan.declared_names)
        if policy.form.reads_logged_action:
            later -= acted | _names_read(plan.propensity)
        read: set[str] = set()
        for column in policy.form.columns:
            named = later & set(column.reads or ())
            trying = named and not column.row_wise
            read |= self._trial.reads_in_own_row(column, named) if trying else named
        policy.changes = bool(read & acted) and policy.form.origin is Origin.WRITTEN
        if policy.changes and (policy is self.behavior or not isinstance(policy.form, ActionRule)):
            raise InputError(
                f"{policy.title} reads the logged action, {min(read & acted)!r}, which only a "
                "target that is written as Policy(action=...) can change. For the action of the "
                "step before, use .shift()."
            )
        policy.outcomes_read = read - acted if policy.changes else read

    def _take_action_as_dose(self) -> None:
        """Keeps the action as a number, so that every target changes it and needs no propensity."""
        for target in self.targets:
            target.changes = True
        dose = Column.of(self._plan.action.expression.fill_null(0))
        numbers, self.behavior = {**self._plan.numbers, DOSE: dose}, None
        self._policies = list(self.targets)
        unweighted = replace(self._plan, propensity=None, counted=None, infers=False)
        self._plan = replace(unweighted, dosed=True, numbers=numbers)


def _names_read(column: Column | float | None) -> set[str]:
    return set(column.reads or ()) if isinstance(column, Column) else set()


def _unobservable(plan: Plan) -> set[str]:
    """Names the columns that never join an observation."""
    stored = [column for column in (plan.available, *plan.episode) if column and column.is_stored]
    return set(plan.outcomes) | plan.clocks | {column.name for column in stored}


def _joining(plan: Plan, policy: BoundPolicy) -> set[str]:
    """Names the columns that join the observation, because this policy chooses by them."""
    if policy.form.reads_logged_action or not policy.row_wise:
        return set()
    return policy.reads - _unobservable(plan) - set(plan.declared_names)


def _refuse_outcomes(plan: Plan, features: Sequence[str]) -> None:
    for name in set(features) & _unobservable(plan) - set(plan.declared_names):
        raise InputError(
            f"The column {name!r}, in features= or Inferred(), is nothing that a policy can choose "
            "by: it is the step, the episode, or known only after the action."
        )
    if plan.segment is not None and plan.action.name in (plan.segment.reads or ()):
        raise InputError(
            f"by= reads the action, {plan.action.name!r}. Rows that were picked by their action "
            "cannot show what another would have done. Segment by what is known before it."
        )


def _refuse_shadowed(plan: Plan, policy: BoundPolicy) -> None:
    parts = (*plan.observation, plan.action)
    shadowed = {part.name for part in parts if part.name not in (part.reads or ())} - plan.added
    if twice := policy.form.reads & shadowed:
        raise InputError(
            f"{policy.title} reads {min(twice)!r}, which names both a column of the log "
            "and an expression. Give the expression another .alias()."
        )
