"""A comparison against one baseline, as it is shown, and the few sentences that sum it up."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import TypeAlias

from fdvf_fast.errors import Notice
from fdvf_fast.logs.dataset import LOGGING_POLICY
from fdvf_fast.results.decision import Decision
from fdvf_fast.results.record import Record
from fdvf_fast.wording import number, percent, span

MOST_HEADLINE_NAMES = 3
MOST_NAMES = 6


class Name(str):
    """A user's label, which a page sets apart from the words around it."""


Sentence: TypeAlias = list[str]


@dataclass(frozen=True)
class Overview:
    estimates: Sequence[Record]
    """The whole log's first, then by reward and by policy."""
    decisions: Sequence[Decision]
    joint: bool
    could_be_best: frozenset[str]

    def on(self, reward: str, segment: str | None = None) -> list[Decision]:
        return [
            d
            for d in self.decisions
            if (d.estimate.reward, d.estimate.segment) == (reward, segment)
        ]

    @property
    def rewards(self) -> list[str]:
        return list(dict.fromkeys(estimate.reward for estimate in self.estimates))

    @property
    def segments(self) -> list[str]:
        return list(dict.fromkeys(e.segment for e in self.estimates if e.segment is not None))

    @property
    def ranked(self) -> list[Decision]:
        """On the first metric, best first, and those without a verdict last."""
        return sorted(
            self.on(self.rewards[0]),
            key=lambda d: (1, 0) if d.obstacle else (0, -d.sign * d.difference.value),
        )

    def headline(self) -> Sentence:
        aims = self.on(self.rewards[0])
        if not aims:
            return ["There is no other policy to set against the baseline."]
        baseline, verdicts = baseline_name(aims[0].difference.baseline), [d.verdict for d in aims]
        against = [Name(baseline), *[" on ", Name(self.rewards[0])] * (len(self.rewards) > 1), "."]
        better = [d.estimate.policy for d in self.ranked if d.verdict == "better"]
        only, unjudged = (
            Name(aims[0].estimate.policy) if len(aims) == 1 else None,
            verdicts.count("no verdict"),
        )
        if unjudged == len(aims):
            return [
                "This log gives no verdict on whether ",
                only or "any policy",
                " beats ",
                *against,
            ]
        rest = f" There is no verdict on {unjudged} of the {len(aims)}." * bool(unjudged)
        if len(better) > MOST_HEADLINE_NAMES:
            return [f"{len(better)} of {len(aims)} policies are better than ", *against, rest]
        if better:
            return [
                *_listed(better),
                " is" if len(better) == 1 else " are",
                " better than ",
                *against,
                rest,
            ]
        if only is None:
            return ["No policy is shown to be better than ", *against, rest]
        relations = {"worse": " is worse than ", "within margin": " is within the margin of "}
        return [only, relations.get(verdicts[0], " is not clearly different from "), *against]

    def advice(self) -> list[Sentence]:
        """By how much, which guard-rails hold, and what to do next."""
        judged = [decision for decision in self.ranked if not decision.obstacle]
        if not judged:
            return [
                ["Next: do not act on these numbers. Follow the remedies in the warnings."]
            ] * bool(self.decisions)
        better = [decision for decision in judged if decision.verdict == "better"]
        safe = [decision for decision in better if not self._rails(decision, holding=False)]
        lead = (safe or better or judged)[0]
        gap, name = lead.difference, Name(lead.estimate.policy)
        size = number(gap.value, gap.stderr, signed=True)
        interval = (
            f"{percent(gap.estimate.level)} interval {span(gap.interval, gap.stderr, signed=True)}"
        )
        lines: list[Sentence] = [[name, f" changes {gap.estimate._unit} by {size} ({interval})."]]
        rivals = [d.estimate.policy for d in safe[1:] if d.estimate.policy in self.could_be_best]
        if rivals:
            lines[0] += [" ", *_listed(rivals), " could be as good."]
        for holding, words in (
            (True, "Its guard-rails hold on "),
            (False, "Its guard-rails are not shown to hold on "),
        ):
            if rails := self._rails(lead, holding=holding):
                lines.append([words, *_listed(rails), "."])
        if safe and (passed_over := [d.estimate.policy for d in better[: better.index(lead)]]):
            lines.append(
                [
                    *_listed(passed_over),
                    " would gain more, but with a guard-rail that is not shown to hold.",
                ]
            )
        own = [d for d in self.decisions if d.estimate.policy == name and d.verdict == "worse"]
        if harmed := [
            d.estimate.reward
            for d in own
            if d.estimate.segment is None and d.margin is None and d is not lead
        ]:
            lines.append(["It is worse on ", *_listed(harmed), "."])
        if harmed := [
            str(d.estimate.segment)
            for d in own
            if d.estimate.segment is not None and d.estimate.reward == gap.estimate.reward
        ]:
            lines.append(["By segment, it is worse in ", *_listed(harmed), "."])
        return [*lines, ["Next: ", *self._next(lead, bool(safe))]]

    def _next(self, lead: Decision, safe: bool) -> Sentence:
        name, baseline = Name(lead.estimate.policy), Name(baseline_name(lead.difference.baseline))
        if safe:
            return [name, " is the one to try live."]
        if lead.verdict == "within margin" and not self._rails(lead, holding=False):
            return [
                name,
                " can take the place of ",
                baseline,
                " within the margins, with no clear gain.",
            ]
        if lead.verdict == "worse":
            return ["keep ", baseline, "."]
        return ["keep ", baseline, " for now. More episodes would narrow the intervals."]

    def _rails(self, lead: Decision, *, holding: bool) -> list[str]:
        own = (
            d
            for d in self.decisions
            if (d.estimate.policy, d.estimate.segment) == (lead.estimate.policy, None)
        )
        return [d.estimate.reward for d in own if d.margin is not None and d.passes == holding]

    def warnings(self) -> list[tuple[Notice, str]]:
        """Each distinct warning with what it concerns, the gravest first."""
        concerned: dict[Notice, list[Record]] = {}
        for estimate in self.estimates:
            for notice in estimate.warnings:
                concerned.setdefault(notice, []).append(estimate)
        of_values = set(concerned)
        for decision in self.decisions:
            for notice in decision.difference.warnings:
                if notice not in of_values:
                    concerned.setdefault(notice, []).append(decision.estimate)
        gravest_first = sorted(concerned, key=lambda notice: not notice.unreliable)
        return [
            (
                notice,
                "the difference for " * (notice not in of_values) + self._scope(concerned[notice]),
            )
            for notice in gravest_first
        ]

    def _scope(self, some: Sequence[Record]) -> str:
        if len(some) >= len(self.estimates):
            return "all estimates"
        parts = []
        for word, field in ("", "policy"), ("by ", "method"), ("on ", "reward"), ("in ", "segment"):
            named = list(dict.fromkeys(getattr(estimate, field) for estimate in some))
            policies = {estimate.policy for estimate in some}
            rivals = {getattr(e, field) for e in self.estimates if e.policy in policies or not word}
            targets = rivals - {LOGGING_POLICY.name}
            if not word and set(named) >= targets and len(targets) > 1:
                parts.append("all policies")
            elif len(named) < len(rivals) or not word:
                parts.append(
                    word
                    + "".join(_listed("the whole log" if name is None else name for name in named))
                )
        return " ".join(parts)


def baseline_name(baseline: Record) -> str:
    return "the logging policy" if baseline.policy == LOGGING_POLICY.name else baseline.policy


def _listed(labels: Iterable[str]) -> Sentence:
    names: list[str] = [Name(label) for label in labels]
    if len(names) > MOST_NAMES:
        names[MOST_NAMES - 1 :] = [f"{len(names) - MOST_NAMES + 1} more"]
    joints = ["", *[", "] * (len(names) - 2), " and "]
    return [part for pair in zip(joints, names, strict=False) for part in pair]
