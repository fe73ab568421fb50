"""This module holds the facts of one estimate, and of the log that it came from."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

from fdvf_fast.errors import Notice
from fdvf_fast.results.diagnostics import Diagnostics
from fdvf_fast.results.plain import plain
from fdvf_fast.stored import Stored
from fdvf_fast.wording import GENERAL_TERMS, Terms, counted

_MOST_NAMES = 8


def _some(names: Sequence[str]) -> str:
    rest = len(names) - _MOST_NAMES
    return ", ".join(names[:_MOST_NAMES]) + f" and {rest:,} more" * (rest > 0)


@dataclass(frozen=True)
class LogSummary(Stored):
    """Episodes that stop before the horizon were taken to have ended, unless `censored`."""

    episodes: int
    rows: int
    shortest: int
    longest: int
    censored: int
    reaches_horizon: bool = False
    """This is true if the longest episodes were counted only up to the horizon."""
    clusters: int | None = None
    weighted: bool = False
    columns: tuple[tuple[str, str], ...] = ()
    """These are the observation's columns, each with how it was read."""
    joined: tuple[str, ...] = ()
    """These columns joined the observation, because a policy chooses by them."""
    terms: Terms = GENERAL_TERMS

    @property
    def _observation(self) -> list[str]:
        """Describes the observation in a sentence, or in none if it is one label."""
        kinds: dict[str, list[str]] = {}
        for name, kind in self.columns:
            kinds.setdefault(kind, []).append(name)
        if len(self.columns) <= 1 and set(kinds) <= {"label"}:
            return []
        plurals = (k.replace("array", "arrays") if "array" in k else k + "s" for k in kinds)
        parts = [f"{_some(names)} as {k}" for k, names in zip(plurals, kinds.values(), strict=True)]
        joined = f" Policies choose by {_some(self.joined)}, which joined it." * bool(self.joined)
        return [f"Observation: {'; '.join(parts)}.{joined}"]

    def __str__(self) -> str:
        same = self.shortest == self.longest
        lengths = f"{self.shortest:,} to " * (not same) + counted(self.longest, "step")
        text = f"{counted(self.episodes, 'weighted ' * self.weighted + 'episode')} of {lengths}"
        text += " within the horizon" * self.reaches_horizon
        if self.clusters is not None:
            text += f", in {counted(self.clusters, 'cluster')}"
        if self.censored:
            text += f"; {self.censored:,} were cut off"
        if self.censored < self.episodes and not (same and self.reaches_horizon):
            short = "the other short ones" if self.censored else "the short ones"
            whole = "the others" if self.censored else "all"
            text += f"; {whole if same else short} were taken to have ended"
        return self.terms(text)


@dataclass(frozen=True, repr=False)
class Record:
    value: float
    stderr: float
    """This is NaN if the method has none, and a warning then says why."""
    interval: tuple[float, float]
    method: str
    warnings: tuple[Notice, ...]
    policy: str
    reward: str
    level: float
    horizon: int | None
    discount: float
    log: LogSummary
    diagnostics: Diagnostics = field(compare=False)
    segment: str | None = None
    """This is None for the whole log."""
    per: str | None = None
    """A ratio divides the reward by this."""

    @property
    def reliable(self) -> bool:
        """This is false whenever there is evidence that the interval may miss."""
        return not any(notice.unreliable for notice in self.warnings)

    @property
    def effective_sample_size(self) -> float | None:
        """So many unweighted episodes would be as informative, if the method uses weights."""
        return self.diagnostics.details.get("effective_sample_size")

    def to_dict(self) -> dict[str, Any]:
        """Gives every field and `reliable` for `json.dumps`. NaN is None, and infinity "inf"."""
        return {"reliable": self.reliable} | plain(self)

    @property
    def _unit(self) -> str:
        return f"{self.reward} per {self.per or self.log.terms.episode}"
