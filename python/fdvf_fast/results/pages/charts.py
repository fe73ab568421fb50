"""Charts have two shapes: intervals in rows, and lines over steps."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple, Protocol

import numpy as np
from matplotlib.axes import Axes
from matplotlib.ticker import FuncFormatter, MaxNLocator, NullFormatter

from fdvf_fast.arrays import Floats
from fdvf_fast.wording import shortened

# Okabe and Ito's colours, which colour-blind readers can tell apart.
BLUE, RED, GREY, FAINT = "#0072b2", "#d55e00", "#7a828c", "#e6e8eb"
LINE_COLOURS = (BLUE, "#e69f00", "#009e73", "#cc79a7", "#56b4e9", RED, "#000000")
WIDTH_INCHES = 4.4
"""A chart of this width is legible when it is scaled to a phone."""
LABEL_COLUMNS = 58
FARTHEST_SPANS = 20.0
"""To take in a doubted row, the axis goes at most so many spans beyond the trusted ones."""
LARGEST_DRAWN = 1e100
_ROUND_STEPS = [1, 2, 5, 10]
# Labels are users' text, never TeX.
PLAIN_TEXT: dict[str, Any] = {"parse_math": False, "usetex": False}


class Row(NamedTuple):
    label: str
    value: float
    interval: tuple[float, float]
    note: str = ""
    """This follows the label, and is never cut."""
    trusted: bool = True
    """A row that is not trusted is drawn hollow and dotted, and may not stretch the axis."""
    muted: bool = False


@dataclass(frozen=True)
class Intervals:
    title: str
    axis: str
    rows: Sequence[Row]
    reference: float = math.nan
    """A solid vertical line is drawn here."""
    limit: float = math.nan
    """A dashed vertical line is drawn here."""

    @property
    def size(self) -> tuple[float, float]:
        return WIDTH_INCHES, 0.95 + 0.42 * len(self.rows)

    def draw(self, ax: Axes) -> None:
        left, right = self._limits()
        for place, row in enumerate(self.rows):
            note, colour = row.note, GREY if row.muted else BLUE if row.trusted else RED
            ax.axhline(place, color=FAINT, lw=0.8, zorder=0)
            if left <= row.value <= right:
                face = colour if row.trusted else "white"
                ax.plot(row.value, place, "o", color=colour, mfc=face, ms=6, zorder=3)
            elif not math.isnan(row.value):
                edge, arrow = (left, "<") if row.value < left else (right, ">")
                ax.plot(edge, place, arrow, color=colour, mfc="white", clip_on=False)
                note += f"{', ' * bool(note)}off scale at {row.value:.3g}"
            ends = np.clip(row.interval, left, right)
            ax.plot(ends, [place] * 2, color=colour, ls="-" if row.trusted else ":", lw=2)
            note = f" ({note})" * bool(note)
            label = shortened(row.label, max(LABEL_COLUMNS - len(note), 16)) + note
            backing = {"facecolor": "white", "edgecolor": "none", "pad": 0.6, "alpha": 0.85}
            text = ax.text(0.005, place - 0.24, label, size=9, bbox=backing, **PLAIN_TEXT)
            text.set(transform=ax.get_yaxis_transform(), in_layout=False)
        if left <= self.reference <= right:
            ax.axvline(self.reference, color=GREY, lw=1, zorder=1)
        if left <= self.limit <= right:
            ax.axvline(self.limit, color=RED, lw=1, ls="--", zorder=1)
        ax.set(xlim=(left, right), ylim=(len(self.rows) - 0.6, -0.7), yticks=[])
        ax.xaxis.set_major_locator(MaxNLocator(6, steps=_ROUND_STEPS))
        ax.ticklabel_format(axis="x", useOffset=False)
        ax.spines["left"].set_visible(False)
        _frame(ax, self.title, self.axis)

    def _limits(self) -> tuple[float, float]:
        def drawable(rows: Sequence[Row]) -> list[float]:
            points = (point for row in rows for point in (row.value, *row.interval))
            return [point for point in points if abs(point) < LARGEST_DRAWN]

        everything = drawable(self.rows)
        kept = drawable([row for row in self.rows if row.trusted]) or everything
        kept += [line for line in (self.reference, self.limit) if abs(line) < LARGEST_DRAWN]
        kept = kept or [0.0]
        least, most = min(kept), max(kept)
        reach = FARTHEST_SPANS * (most - least) or math.inf
        kept += [point for point in everything if least - reach <= point <= most + reach]
        least, most = min(kept), max(kept)
        margin = max(0.05 * (most - least), 1e-6 * abs(most)) or 1.0
        return least - margin, most + margin


class Curve(NamedTuple):
    """`figures` has three rows: the values, and the ends of a band that a trusted line shows."""

    label: str
    steps: Any
    figures: Floats
    trusted: bool = True


@dataclass(frozen=True)
class Curves:
    title: str
    axis: str
    lines: Sequence[Curve]
    unit: str = ""
    reference: float = math.nan
    logarithmic: bool = False

    @property
    def size(self) -> tuple[float, float]:
        return WIDTH_INCHES, 2.5 + 0.2 * len(self.lines)

    def draw(self, ax: Axes) -> None:
        shown: list[float] = []
        for line, colour in zip(self.lines, LINE_COLOURS, strict=False):
            values, lower, upper = line.figures
            drawable = np.abs(values) < LARGEST_DRAWN
            if self.logarithmic:
                drawable &= values > 1 / LARGEST_DRAWN
            note = " (gaps are off scale)" * (not drawable.all())
            # A legend would skip a label that starts with an underscore.
            label = " " + shortened(line.label, 36) + (note if line.trusted else " (unreliable)")
            style = "o" * (len(line.steps) <= 40) + ("-" if line.trusted else ":")
            drawn = np.where(drawable, values, np.nan)
            ax.plot(line.steps, drawn, style, color=colour, label=label, ms=2.5, lw=1.5)
            if line.trusted:
                ax.fill_between(line.steps, lower, upper, drawable, fc=colour, alpha=0.15)
            shown.extend(values[drawable])
        if not math.isnan(self.reference):
            ax.axhline(self.reference, color=GREY, lw=1, zorder=1)
        if self.logarithmic and shown and max(shown) > 30 * min(shown):
            ax.set(yscale="log", ylim=(min(shown) / 2, max(shown) * 2))
            ax.yaxis.set_minor_formatter(NullFormatter())
        elif self.logarithmic:
            ax.set_ylim(0, 1.1 * max(shown, default=1.0))
        ax.yaxis.set_major_formatter(FuncFormatter(lambda value, _: f"{value:,.6g}"))
        ax.xaxis.set_major_locator(MaxNLocator(7, steps=_ROUND_STEPS, integer=True, min_n_ticks=1))
        ax.grid(axis="y", color=FAINT)
        ax.set_ylabel(shortened(self.unit, 30), size=9, **PLAIN_TEXT)
        legend = ax.legend(fontsize=8.5, frameon=False, loc=2, bbox_to_anchor=(-0.02, -0.22))
        for text in legend.get_texts():
            text.set(**PLAIN_TEXT)
        _frame(ax, self.title, self.axis)


class Chart(Protocol):
    @property
    def title(self) -> str: ...

    @property
    def size(self) -> tuple[float, float]: ...

    def draw(self, ax: Axes) -> None: ...


def _frame(ax: Axes, title: str, axis: str) -> None:
    ax.set_title(shortened(title, 48), loc="left", size=10, weight="bold", **PLAIN_TEXT)
    ax.set_xlabel(shortened(axis, LABEL_COLUMNS), size=9, **PLAIN_TEXT)
    ax.tick_params(labelsize=9)
    ax.spines[["top", "right"]].set_visible(False)
