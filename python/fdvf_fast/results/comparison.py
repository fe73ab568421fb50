"""A comparison holds several policies, metrics, methods and segments, from one log."""

from __future__ import annotations

import math
import os
from collections.abc import Iterable, Iterator, Sequence
from numbers import Real
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal

import polars as pl

from fdvf_fast.errors import InputError
from fdvf_fast.results import unlogged
from fdvf_fast.results.decision import Decision, Difference, standing
from fdvf_fast.results.estimate import Estimate
from fdvf_fast.results.group import Group
from fdvf_fast.results.plain import plain
from fdvf_fast.results.words import text
from fdvf_fast.results.words.overview import Overview
from fdvf_fast.results.words.summary import Summarised, Summary
from fdvf_fast.stored import Stored

if TYPE_CHECKING:
    from matplotlib.axes import Axes

_FIGURES = "value difference stderr lower upper difference_lower difference_upper"
_TYPES: dict[str, Any] = dict.fromkeys(_FIGURES.split(), pl.Float64)
_TYPES |= dict.fromkeys(["robustness", "benchmark_strength"], pl.Float64)
_TYPES |= dict.fromkeys(["episodes", "horizon"], pl.Int64)
_TYPES |= dict.fromkeys(["reliable", "could_be_best", "passes"], pl.Boolean)


class Comparison(Summarised, Stored):
    """`compare` returns this. It prints as a summary, and iterates over its estimates.

    A `baseline` names one of the policies, or "logging policy"; None is the one that `compare` was
    given. With `joint`, the intervals of one metric and segment hold for all policies at once.
    After `by=`, each frame has a column `segment`, which is null for the whole log.
    """

    _baseline: str | None = None

    def __init__(self, groups: list[Group], baseline: str | None = None) -> None:
        self._groups, self._baseline = groups, baseline

    def __iter__(self) -> Iterator[Estimate]:
        for group in self._groups:
            yield from group.estimates[:-1]

    def __len__(self) -> int:
        return sum(len(group.estimates) - 1 for group in self._groups)

    def estimate(
        self,
        policy: str,
        method: str | None = None,
        reward: str | None = None,
        segment: str | None = None,
    ) -> Estimate:
        """Finds one estimate. "logging policy" names the logging policy's.

        `method` and `reward` can be left out where the comparison has only one.
        """
        groups = self._chosen(reward, segment)
        group = groups[_position("method", method, [group.first.method for group in groups])]
        return group.estimates[_position("policy", policy, [e.policy for e in group.estimates])]

    def to_polars(self) -> pl.DataFrame:
        """Gives the values, with a row for each policy, reward and method."""
        rows = [
            (e.segment, e.policy, e.reward, e.method, e.value, e.stderr, *e.interval, e.reliable)
            for e in self
        ]
        return self._frame(rows, "policy reward method value stderr lower upper reliable")

    def differences(self, baseline: str | None = None, *, joint: bool = False) -> pl.DataFrame:
        """Gives the gains over the baseline, with a row for each policy, reward and method.

        Both sides come from the same episodes, so the noise that they share cancels.
        """
        gaps = [gap for g in self._groups for gap in g.differences(self._base(baseline), joint)]
        rows = [(*_names(gap), gap.value, gap.stderr, *gap.interval, gap.reliable) for gap in gaps]
        columns = "policy baseline reward method difference stderr lower upper reliable"
        return self._frame(rows, columns)

    def verdicts(self, baseline: str | None = None, *, joint: bool = True) -> pl.DataFrame:
        """Judges each policy and reward by the first method. `obstacle` explains a `no verdict`."""
        pairs = ((d, d.difference) for d in self._decisions(baseline, joint))
        rows = [
            (*_names(gap), d.verdict, gap.value, gap.stderr, *gap.interval, d.obstacle or None)
            for d, gap in pairs
        ]
        columns = "policy baseline reward method verdict difference stderr lower upper obstacle"
        return self._frame(rows, columns)

    def by_step(self, baseline: str | None = None) -> pl.DataFrame:
        """Gives each policy's value and gain as the horizon grows, by the first method.

        Each interval holds on its own. The last horizon is the whole one, and null if endless.
        """
        if not self._groups[0].by_step:
            raise InputError("by_step() needs compare(..., by_step=True).")
        rows = []
        for gap in self._curves(baseline):
            e, reliable = gap.estimate, gap.estimate.reliable and gap.reliable
            value = e.segment, e.policy, e.reward, e.horizon, e.value, e.stderr, *e.interval
            gain = (0.0, 0.0, 0.0) if e is gap.baseline else (gap.value, *gap.interval)
            rows.append((*value, *gain, reliable))
        gains = "difference difference_lower difference_upper reliable"
        return self._frame(rows, f"policy reward horizon value stderr lower upper {gains}")

    def sensitivity(
        self, strength: float | None = None, baseline: str | None = None
    ) -> pl.DataFrame:
        """Tells how strong an unlogged cause must be to take each verdict away.

        A strength is the share that it explains, at every step, of what is left of the return to
        come and of the weights. `robustness` is the least that does it, and 0 without a verdict.
        `lower` and `upper` allow for `strength`, by default that of the strongest logged column.
        """
        if not (strength is None or (isinstance(strength, Real) and 0 <= float(strength) < 1)):
            raise InputError(f"strength must be a share from 0 to under 1, not {strength!r}.")
        if not any(map(unlogged.reading, self)):
            raise InputError(
                "There is no unlogged cause to size: true propensities allow for all that the "
                "logging policy saw. sensitivity() is for estimated ones, from this release on."
            )
        rows = [
            (d.estimate.segment, d.estimate.policy, d.estimate.reward, *unlogged.row(d, strength))
            for d in self._decisions(baseline, True)
        ]
        names = "policy reward robustness lower upper benchmark benchmark_strength"
        return self._frame(rows, names)

    def rank(self, reward: str | None = None) -> pl.DataFrame:
        """Orders the policies by a metric, by default the first. Those without a verdict are last.

        The set marked `could_be_best` holds the best policy with the stated confidence. `passes`
        says that against the baseline, every metric with a margin is `better` or `within margin`.
        """
        return self._rank(reward, None, True)

    def sample_size(
        self,
        gain: float,
        power: float = 0.8,
        baseline: str | None = None,
        reward: str | None = None,
    ) -> pl.DataFrame:
        """Counts the episodes like these that `verdicts()` needs to detect a gain of this size.

        Without `reward`, every metric has a row. A count is null where this log gives no verdict,
        or shows no noise to plan by.
        """
        if not (isinstance(gain, Real) and 0 < abs(gain) < math.inf):
            raise InputError(f"gain must be a number other than 0, not {gain!r}.")
        if not (isinstance(power, Real) and 0 < float(power) < 1):
            raise InputError(f"power must lie between 0 and 1, such as 0.8, not {power!r}.")
        base, rows = self._base(baseline), []
        for group in self._deciding(reward):
            others = (gap.estimate for gap in group.differences(base, False))
            counts = zip(others, group.episodes_needed(gain, power, base), strict=True)
            rows += [(e.segment, e.policy, e.reward, episodes) for e, episodes in counts]
        return self._frame(rows, "policy reward episodes")

    def to_dict(self, baseline: str | None = None, *, joint: bool = True) -> dict[str, Any]:
        """Gives the verdicts, ranks, differences and estimates, ready for `json.dumps`."""
        warnings = ({"warnings": d.difference.warnings} for d in self._decisions(baseline, joint))
        decisions = zip(self.verdicts(baseline, joint=joint).to_dicts(), warnings, strict=True)
        return {
            "baseline": self._groups[0].estimates[self._base(baseline)].policy,
            "decisions": plain([row | more for row, more in decisions]),
            "rank": plain(self._rank(None, baseline, joint)),
            "differences": plain(self.differences(baseline)),
            "estimates": [estimate.to_dict() for estimate in self],
            "logging_policy": [group.estimates[-1].to_dict() for group in self._groups],
        } | ({"by_step": plain(self.by_step(baseline))} if self._groups[0].by_step else {})

    def plot(
        self,
        kind: Literal["values", "differences", "segments", "steps"] = "values",
        *,
        reward: str | None = None,
        baseline: str | None = None,
        segment: str | None = None,
        ax: Axes | None = None,
    ) -> Axes:
        """Draws one reward's values or its gains, which may go by segment or by step.

        Without `ax`, it opens a new pyplot figure.
        """
        # Importing matplotlib takes longer than most evaluations.
        from fdvf_fast.results.pages import plots

        first = self._chosen(reward, segment)[0].first
        chart = plots.of_comparison(self._overview(baseline), first.reward, first.segment, kind)
        return plots.shown(chart, ax)

    def report(
        self,
        path: str | os.PathLike[str],
        *,
        baseline: str | None = None,
        joint: bool = True,
        title: str = "Policy evaluation",
    ) -> Path:
        """Writes one self-contained HTML page, which opens with the decision."""
        from fdvf_fast.results.pages import report

        return report.write(path, title, report.of_comparison(self._overview(baseline, joint)))

    def _summary(self) -> Summary:
        return text.of_comparison(self._overview(None))

    def _overview(self, baseline: str | None, joint: bool = True) -> Overview:
        shown: list[Estimate] = []
        for groups in self._by_question().values():
            *targets, logging = zip(*(group.estimates for group in groups), strict=True)
            shown += [estimate for by_method in targets for estimate in by_method]
            # The logging policy's mean return is shown once.
            shown += {estimate.method: estimate for estimate in reversed(logging)}.values()
        *policies, _ = (estimate.policy for estimate in self._groups[0].estimates)
        best = frozenset(p for at, p in enumerate(policies) if self._groups[0].could_be_best(at))
        curves = [gap for gap in self._curves(baseline) if gap.estimate is not gap.baseline]
        return Overview(shown, self._decisions(baseline, joint), joint, best, curves)

    def _base(self, baseline: str | None) -> int:
        """Finds the baseline's place among each group's estimates."""
        policies = [estimate.policy for estimate in self._groups[0].estimates]
        baseline = self._baseline if baseline is None else baseline
        return _position("baseline", policies[-1] if baseline is None else baseline, policies)

    def _by_question(self) -> dict[tuple[str | None, str], list[Group]]:
        """Gives each segment and reward its groups, one for each method."""
        found: dict[tuple[str | None, str], list[Group]] = {}
        for group in self._groups:
            found.setdefault((group.first.segment, group.first.reward), []).append(group)
        return found

    def _chosen(self, reward: str | None, segment: str | None) -> list[Group]:
        questions = self._by_question()
        rewards = [name for part, name in questions if part is None]
        if segment is not None:
            segments = [part for part, name in questions if part is not None and name == rewards[0]]
            segment = segments[_position("segment", segment, segments)]
        return questions[segment, rewards[_position("reward", reward, rewards)]]

    def _deciding(self, reward: str | None) -> list[Group]:
        """Lists the first method's groups in every segment, for one reward or else for all."""
        name = reward and self._chosen(reward, None)[0].first.reward
        return [g[0] for (_, r), g in self._by_question().items() if name in (None, r)]

    def _decisions(self, baseline: str | None, joint: bool) -> list[Decision]:
        decisions, base = [], self._base(baseline)
        for groups in self._by_question().values():
            gaps = [group.differences(base, joint) for group in groups]
            errors = [gap.stderr for gap in gaps[0] if gap.usable and gap.stderr > gap.rounding]
            rule = groups[0].sign, groups[0].margin, min(errors, default=0.0)
            decisions += [Decision(gap, others, *rule) for gap, *others in zip(*gaps, strict=True)]
        return decisions

    def _curves(self, baseline: str | None) -> Iterator[Difference]:
        base = self._base(baseline)
        for group in self._groups:
            for index in range(len(group.estimates) - 1):
                yield from (at.difference(index, base, group.first.level) for at in group.by_step)

    def _rank(self, reward: str | None, baseline: str | None, joint: bool) -> pl.DataFrame:
        decisions, base, rows = self._decisions(baseline, joint), self._base(baseline), []
        failing = {(d.estimate.segment, d.estimate.policy) for d in decisions if not d.passes}
        judged = {id(d.estimate): not d.obstacle for d in decisions}
        for group in self._deciding(self._groups[0].first.reward if reward is None else reward):
            order = sorted(
                (standing(group.sign, group.gaps[at, base], judged.get(id(e), e.reliable)), at, e)
                for at, e in enumerate(group.estimates[:-1])
            )
            for place, (_, at, e) in enumerate(order):
                best, passes = group.could_be_best(at), (e.segment, e.policy) not in failing
                rows.append((e.segment, e.policy, e.value, best or place == 0, passes))
        return self._frame(rows, "policy value could_be_best passes")

    def _frame(self, rows: Iterable[tuple[object, ...]], names: str) -> pl.DataFrame:
        """Builds a frame from rows that each start with their segment."""
        schema = {name: _TYPES.get(name, pl.String) for name in ("segment", *names.split())}
        frame = pl.DataFrame(rows, schema=schema, orient="row")
        return frame.drop("segment") if self._groups[-1].first.segment is None else frame


def _names(gap: Difference) -> tuple[str | None, ...]:
    e = gap.estimate
    return e.segment, e.policy, gap.baseline.policy, e.reward, e.method


def _position(part: str, name: object, names: Sequence[str]) -> int:
    if name is None and len(names) > 1:
        raise InputError(f"Say which {part}, with {part}=: one of {list(names)}.")
    if name is not None and str(name) not in names:
        raise InputError(f"The {part} {name!r} is not among {list(names)}.")
    return 0 if name is None else names.index(str(name))
