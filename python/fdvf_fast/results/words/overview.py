"""An overview is a comparison against one baseline, in the order in which it is shown."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple, TypeAlias

from fdvf_fast.errors import Notice
from fdvf_fast.findings import Kind
from fdvf_fast.logs.dataset import LOGGING_POLICY
from fdvf_fast.results.decision import Decision, Difference, standing
from fdvf_fast.results.record import Record
from fdvf_fast.wording import Terms

MOST_NAMES = 6


class Name(str):
    """A page sets a user's label apart from the words around it."""


Sentence: TypeAlias = list[str]


class Concern(NamedTuple):
    """One warning stands for all of its kind. `likewise` is a sentence on the others."""

    notice: Notice
    scope: str
    likewise: str


@dataclass(frozen=True)
class Overview:
    estimates: Sequence[Record]
    """These are ordered by segment, with the whole log first, then by reward and by policy."""
    decisions: Sequence[Decision]
    joint: bool
    could_be_best: frozenset[str]
    curves: Sequence[Difference]
    """These are the differences at each horizon, if they were asked for."""

    def on(self, reward: str | None = None, segment: str | None = None) -> list[Decision]:
        """Lists the decisions in one segment, on one reward or else on all."""
        inside = (d for d in self.decisions if d.estimate.segment == segment)
        return [d for d in inside if reward in (None, d.estimate.reward)]

    def values(self, reward: str | None = None, segment: str | None = None) -> list[Record]:
        """Lists the estimates in one segment, of one reward or else of all."""
        return [e for e in self.estimates if e.segment == segment and reward in (None, e.reward)]

    def curve(self, reward: str, segment: str | None = None) -> list[Difference]:
        wanted = reward, segment
        return [gap for gap in self.curves if (gap.estimate.reward, gap.estimate.segment) == wanted]

    @property
    def terms(self) -> Terms:
        return self.estimates[0].log.terms

    @cached_property
    def rewards(self) -> list[str]:
        return list(dict.fromkeys(estimate.reward for estimate in self.estimates))

    @cached_property
    def segments(self) -> list[str]:
        return list(dict.fromkeys(e.segment for e in self.estimates if e.segment is not None))

    @cached_property
    def ranked(self) -> list[Decision]:
        """Orders the decisions on the first metric as `Comparison.rank` orders their policies."""
        aims = self.on(self.rewards[0])
        return sorted(aims, key=lambda d: standing(d.sign, d.difference.value, not d.obstacle))

    def concerns(self) -> list[Concern]:
        """Groups the warnings. The whole log's come first, and among them the gravest."""
        noted = [(e, notice) for e in self.estimates for notice in _telling(e, e.warnings)]
        gaps = (decision.difference for decision in self.decisions)
        noted += [(g.estimate, notice) for g in gaps for notice in _telling(g.estimate, g.warnings)]
        noted.sort(key=lambda pair: (pair[0].segment is not None, not pair[1].unreliable))
        families: dict[tuple[bool, str], dict[Notice, list[Record]]] = {}
        for estimate, notice in noted:
            family = families.setdefault((notice.unreliable, notice.code), {})
            family.setdefault(notice, []).append(estimate)
        return list(map(self._concern, families.values()))

    def _concern(self, family: dict[Notice, list[Record]]) -> Concern:
        notice, some = next(iter(family.items()))
        named = set(map(id, some))
        rest = [e for others in family.values() for e in others if id(e) not in named]
        scope = self._scope(some)
        if not any(notice in estimate.warnings for estimate in some):
            scope = f"the difference for {scope}"
        elif notice.unreliable and not any(d.obstacle for d in self.decisions):
            scope = f"{scope}; no verdict rests on it"
        return Concern(notice, scope, f"Likewise for {self._scope(rest)}." if rest else "")

    def _scope(self, some: Sequence[Record]) -> str:
        if len(set(map(id, some))) >= len(self.estimates):
            return "all estimates"
        parts, policies = [], {estimate.policy for estimate in some}
        for word, field in ("", "policy"), ("by ", "method"), ("on ", "reward"), ("in ", "segment"):
            named = list(dict.fromkeys(getattr(estimate, field) for estimate in some))
            rivals = {getattr(e, field) for e in self.estimates if e.policy in policies or not word}
            targets = rivals - {LOGGING_POLICY.name}
            if not word and set(named) >= targets and len(targets) > 1:
                parts.append("all policies")
            elif field == "segment" and len(named) == len(self.segments) > 1 and None not in named:
                parts.append(f"in every {self.terms.segment}")
            elif len(named) < len(rivals) or not word:
                names = listed("the whole log" if name is None else name for name in named)
                parts.append(word + "".join(names))
        return " ".join(parts)


def _telling(estimate: Record, notices: tuple[Notice, ...]) -> tuple[Notice, ...]:
    """Keeps only the warning of a tiny segment's size, from which its other faults follow."""
    tiny = tuple(n for n in notices if Kind.of(n) is Kind.TINY_SAMPLE)
    return tiny if tiny and estimate.segment is not None else notices


def baseline_name(baseline: Record) -> str:
    return "the logging policy" if baseline.policy == LOGGING_POLICY.name else baseline.policy


def listed(labels: Iterable[str]) -> Sentence:
    names: list[str] = [Name(label) for label in labels]
    if len(names) > MOST_NAMES:
        names[MOST_NAMES - 1 :] = [f"{len(names) - MOST_NAMES + 1} more"]
    joints = ["", *[", "] * (len(names) - 2), " and "]
    return [part for pair in zip(joints, names, strict=False) for part in pair]
