"""A learned policy, drawn as an outline that reads from the top."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from matplotlib.axes import Axes

from fdvf_fast.policies.learned import LearnedPolicy, TreePolicy
from fdvf_fast.policies.trees import Leaf, Node, leaves
from fdvf_fast.results.pages.charts import (
    BLUE,
    FAINT,
    GREY,
    LABEL_COLUMNS,
    PLAIN_TEXT,
    WIDTH_INCHES,
)
from fdvf_fast.results.words.text import choice
from fdvf_fast.wording import shortened

MOST_ROWS = 16
_INDENT = 0.05


class _Line(NamedTuple):
    depth: int
    condition: str
    action: str
    """This is empty where the lines below it go on."""
    share: float


@dataclass(frozen=True)
class PolicyChart:
    title: str
    lines: Sequence[_Line]

    @staticmethod
    def of(policy: LearnedPolicy) -> "PolicyChart":
        if not isinstance(policy, TreePolicy) or isinstance(policy.root, Leaf):
            rules = sorted(policy.rules(), key=lambda rule: -rule.share)
            lines = [
                _Line(0, rule, choice(chances), share) for rule, chances, share in rules[:MOST_ROWS]
            ]
            return PolicyChart(
                "The commonest rules" if len(rules) > MOST_ROWS else "The rules", lines
            )

        def walk(node: Node, depth: int) -> Iterator[_Line]:
            if not isinstance(node, Leaf):
                for answer, side in (True, node.yes), (False, node.no):
                    action = (
                        choice(dict(zip(policy.actions, side.probabilities, strict=True)))
                        if isinstance(side, Leaf)
                        else ""
                    )
                    yield _Line(
                        depth,
                        node.question.words(answer),
                        action,
                        sum(leaf.share for _, leaf in leaves(side)),
                    )
                    yield from walk(side, depth + 1)

        return PolicyChart("The tree", list(walk(policy.root, 0)))

    @property
    def size(self) -> tuple[float, float]:
        return WIDTH_INCHES, 0.6 + 0.24 * sum(1 + bool(line.action) for line in self.lines)

    def draw(self, ax: Axes) -> None:
        place = 0.0
        above: dict[int, float] = {}
        for depth, condition, action, share in self.lines:
            left, columns = _INDENT * (depth + 0.5), LABEL_COLUMNS - 4 * depth
            if depth:
                ax.plot(
                    [left - 0.8 * _INDENT] * 2 + [left - 0.01],
                    [above[depth - 1] + 0.4, place, place],
                    color=GREY,
                    lw=0.8,
                )
            above[depth] = place
            ax.text(left, place, shortened(condition, columns), size=9, va="center", **PLAIN_TEXT)
            if action:
                place += 0.9
                ax.barh(place, share * (0.88 - left), 0.75, left + 0.02, color=FAINT)
                ax.text(
                    left + 0.03,
                    place,
                    shortened(f"take {action}", columns - 12),
                    size=9,
                    va="center",
                    color=BLUE,
                    weight="bold",
                    **PLAIN_TEXT,
                )
                ax.text(1, place, f"{share:.0%}", size=9, va="center", ha="right", color=GREY)
            place += 1.1
        ax.set(xlim=(0, 1), ylim=(place - 0.5, -0.6))
        ax.set_axis_off()
        ax.set_title(
            f"{self.title}, with each share of decisions", loc="left", size=10, weight="bold"
        )
