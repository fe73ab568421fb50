"""Several policies, metrics, methods and segments, evaluated on one log."""

from __future__ import annotations

import math
import os
from collections.abc import Iterator, Mapping, Sequence
from numbers import Real
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal

import polars as pl

from fdvf_fast.errors import InputError
from fdvf_fast.results.decision import Decision, Difference
from fdvf_fast.results.estimate import Estimate
from fdvf_fast.results.files import replacing
from fdvf_fast.results.group import Group
from fdvf_fast.results.plain import plain
from fdvf_fast.results.words import text
from fdvf_fast.results.words.overview import Overview
from fdvf_fast.results.words.summary import Summarised, Summary
from fdvf_fast.stored import Stored

if TYPE_CHECKING:
    from matplotlib.axes import Axes

_FIGURES = ("value", "difference", "stderr", "lower", "upper")
_TYPES: dict[str, Any] = dict.fromkeys(_FIGURES, pl.Float64) | {"episodes": pl.Int64}
_TYPES |= dict.fromkeys(["reliable", "could_be_best", "passes"], pl.Boolean)


class Comparison(Summarised, Stored):
    """What `compare` returns. It prints as a summary, and iterates over its estimates.

    Wherever a `baseline` is taken, it names one of the policies; None is the logging policy. With
    `joint`, the intervals of one metric and segment hold for all policies at once. After `by=`,
    each frame has a column `segment`, which is null for the whole log.
    """

    def __init__(self, groups: list[Group]) -> None:
        self._groups = groups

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
        """One estimate; "logging policy" names that policy's own.

        `method` and `reward` can be left out where the comparison has only one.
        """
        groups = self._chosen(reward, segment)
        estimates = groups[
            _position("method", method, [group.first.method for group in groups])
        ].estimates
        return estimates[_position("policy", policy, [estimate.policy for estimate in estimates])]

    def to_polars(self) -> pl.DataFrame:
        """A row per policy, reward and method."""
        rows = [
            (e.segment, e.policy, e.reward, e.method, e.value, e.stderr, *e.interval, e.reliable)
            for e in self
        ]
        return self._frame(rows, "policy reward method value stderr lower upper reliable")

    def differences(self, baseline: str | None = None, *, joint: bool = False) -> pl.DataFrame:
        """Each policy's gain over the baseline, with a row per policy, reward and method.

        Both come from the same episodes, so the noise that they share cancels. `auto` estimates the
        gain itself, so it need not equal the difference of its two values.
        """
        gaps = [gap for group in self._groups for gap in _differences(group, baseline, joint)]
        rows = [(*_names(gap), gap.estimate.method, *_figures(gap), gap.reliable) for gap in gaps]
        return self._frame(
            rows, "policy baseline reward method difference stderr lower upper reliable"
        )

    def verdicts(self, baseline: str | None = None, *, joint: bool = True) -> pl.DataFrame:
        """A row per policy and reward, by the first method. `obstacle` explains a `no verdict`."""
        rows = [
            (
                *_names(d.difference),
                d.estimate.method,
                d.verdict,
                *_figures(d.difference),
                d.obstacle or None,
            )
            for d in self._decisions(baseline, joint)
        ]
        return self._frame(
            rows, "policy baseline reward method verdict difference stderr lower upper obstacle"
        )

    def rank(self, reward: str | None = None) -> pl.DataFrame:
        """The policies by one metric, best first, and the unreliable last. By default, the first.

        The set marked `could_be_best` holds the best policy with the stated confidence. `passes`
        says that every metric with a margin is `better` or `within margin`.
        """
        failing = {
            (d.estimate.segment, d.estimate.policy)
            for d in self._decisions(None, True)
            if not d.passes
        }
        rows = []
        for segment in dict.fromkeys(group.first.segment for group in self._groups):
            group = self._chosen(
                self._groups[0].first.reward if reward is None else reward, segment
            )[0]
            order = [
                (not e.reliable, math.isnan(e.value), -group.sign * e.value, i)
                for i, e in enumerate(group.estimates[:-1])
            ]
            for place, (*_, index) in enumerate(sorted(order)):
                own, best = group.estimates[index], place == 0 or group.could_be_best(index)
                rows.append(
                    (segment, own.policy, own.value, best, (segment, own.policy) not in failing)
                )
        return self._frame(rows, "policy value could_be_best passes")

    def sample_size(self, gain: float, power: float = 0.8) -> pl.DataFrame:
        """How many episodes like these it takes for `verdicts()` to detect a gain of this size.

        It is null where this log gives no verdict, or shows no noise to plan by.
        """
        if not (isinstance(gain, Real) and 0 < abs(gain) < math.inf):
            raise InputError(
                f"gain must be a number other than 0, in the metric's units, not {gain!r}."
            )
        if not (isinstance(power, Real) and 0 < float(power) < 1):
            raise InputError(
                f"power must lie strictly between 0 and 1, such as 0.8, not {power!r}."
            )
        rows = [
            (estimate.segment, estimate.policy, estimate.reward, episodes)
            for group, *_ in self._by_question().values()
            for estimate, episodes in zip(
                group.estimates, group.episodes_needed(gain, power), strict=False
            )
        ]
        return self._frame(rows, "policy reward episodes")

    def to_dict(self, baseline: str | None = None, *, joint: bool = True) -> dict[str, Any]:
        """The verdicts, ranks, differences and estimates, ready for `json.dumps`."""
        warnings = ({"warnings": d.difference.warnings} for d in self._decisions(baseline, joint))
        decisions = zip(self.verdicts(baseline, joint=joint).to_dicts(), warnings, strict=True)
        return {
            "decisions": plain([row | more for row, more in decisions]),
            "rank": plain(self.rank()),
            "differences": plain(self.differences(baseline)),
            "estimates": [estimate.to_dict() for estimate in self],
            "logging_policy": [group.estimates[-1].to_dict() for group in self._groups],
        }

    def plot(
        self,
        kind: Literal["values", "differences", "segments"] = "values",
        *,
        reward: str | None = None,
        baseline: str | None = None,
        segment: str | None = None,
        ax: Axes | None = None,
    ) -> Axes:
        """Draws one reward's estimates, their differences, or those in every segment, on `ax` or a
        new pyplot figure."""
        # Importing matplotlib takes longer than most evaluations.
        from fdvf_fast.results.pages import plots

        first = self._chosen(reward, segment)[0].first
        return plots.shown(
            plots.of_comparison(self._overview(baseline), first.reward, first.segment, kind), ax
        )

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

        page = report.page(title, report.of_comparison(self._overview(baseline, joint)))
        with replacing(path) as file:
            file.write(page.encode())
        return Path(path)

    def _summary(self) -> Summary:
        return text.of_comparison(self._overview(None))

    def _overview(self, baseline: str | None, joint: bool = True) -> Overview:
        shown: list[Estimate] = []
        for groups in self._by_question().values():
            *targets, logging = zip(*(group.estimates for group in groups), strict=True)
            shown += [estimate for by_method in targets for estimate in by_method]
            # The logging policy's mean return is shown once.
            shown += {estimate.method: estimate for estimate in logging}.values()
        first = self._groups[0]
        best = frozenset(
            e.policy for index, e in enumerate(first.estimates[:-1]) if first.could_be_best(index)
        )
        return Overview(shown, self._decisions(baseline, joint), joint, best)

    def _by_question(self) -> Mapping[tuple[str | None, str], list[Group]]:
        found: dict[tuple[str | None, str], list[Group]] = {}
        for group in self._groups:
            found.setdefault((group.first.segment, group.first.reward), []).append(group)
        return found

    def _chosen(self, reward: str | None, segment: str | None) -> list[Group]:
        """One for each method."""
        questions = self._by_question()
        rewards = [name for own, name in questions if own is None]
        if segment is not None:
            segments = [own for own, name in questions if own is not None and name == rewards[0]]
            segment = segments[_position("segment", segment, segments)]
        return questions[segment, rewards[_position("reward", reward, rewards)]]

    def _decisions(self, baseline: str | None, joint: bool) -> list[Decision]:
        return [
            Decision(first, others, groups[0].sign, groups[0].margin)
            for groups in self._by_question().values()
            for first, *others in zip(
                *(_differences(g, baseline, joint) for g in groups), strict=True
            )
        ]

    def _frame(self, rows: Sequence[tuple[object, ...]], names: str) -> pl.DataFrame:
        """Each row starts with its segment."""
        schema = {name: _TYPES.get(name, pl.String) for name in ("segment", *names.split())}
        frame = pl.DataFrame(rows, schema=schema, orient="row")
        return frame.drop("segment") if self._groups[-1].first.segment is None else frame


def _differences(group: Group, baseline: str | None, joint: bool) -> list[Difference]:
    policies = [estimate.policy for estimate in group.estimates]
    base = len(policies) - 1 if baseline is None else _position("baseline", baseline, policies)
    return group.differences(base, joint)


def _names(gap: Difference) -> tuple[str | None, ...]:
    return gap.estimate.segment, gap.estimate.policy, gap.baseline.policy, gap.estimate.reward


def _figures(gap: Difference) -> tuple[float, ...]:
    return gap.value, gap.stderr, *gap.interval


def _position(part: str, name: object, names: Sequence[str]) -> int:
    if name is None and len(names) > 1:
        raise InputError(f"Say which {part}, with {part}=: one of {list(names)}.")
    if name is not None and str(name) not in names:
        raise InputError(f"The {part} {name!r} is not among {list(names)}.")
    return 0 if name is None else names.index(str(name))
