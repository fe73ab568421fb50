"""A learned policy is drawn as an outline that reads from the top."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any, NamedTuple

from matplotlib.axes import Axes

from fdvf_fast.policies.learned import LearnedPolicy, TreePolicy
from fdvf_fast.policies.trees import Leaf, Node, leaves
from fdvf_fast.results.pages import charts
from fdvf_fast.results.words.text import choice
from fdvf_fast.wording import shortened

MOST_ROWS = 16
_INDENT = 0.05


class _Branch(NamedTuple):
    depth: int
    condition: str
    action: str
    """This is empty where the lines below it go on."""
    share: float


@dataclass(frozen=True)
class PolicyChart:
    title: str
    lines: Sequence[_Branch]

    @staticmethod
    def of(policy: LearnedPolicy) -> "PolicyChart":
        if not isinstance(policy, TreePolicy) or isinstance(policy.root, Leaf):
            rules = sorted(policy.rules(), key=lambda rule: -rule.share)
            lines = [_Branch(0, rule, choice(chances), share) for rule, chances, share in rules]
            title = "The commonest rules" if len(rules) > MOST_ROWS else "The rules"
            return PolicyChart(title, lines[:MOST_ROWS])

        def walk(node: Node, depth: int) -> Iterator[_Branch]:
            if isinstance(node, Leaf):
                return
            for answer, side in (True, node.yes), (False, node.no):
                chances = side.probabilities if isinstance(side, Leaf) else ()
                action = choice(dict(zip(policy.actions, chances, strict=False)))
                share = sum(leaf.share for _, leaf in leaves(side))
                yield _Branch(depth, node.question.words(answer), action, share)
                yield from walk(side, depth + 1)

        return PolicyChart("The tree", list(walk(policy.root, 0)))

    @property
    def size(self) -> tuple[float, float]:
        return charts.WIDTH_INCHES, 0.6 + 0.24 * sum(1 + bool(line.action) for line in self.lines)

    def draw(self, ax: Axes) -> None:
        write: Any = partial(ax.text, size=9, va="center", **charts.PLAIN_TEXT)
        place = 0.0
        above: dict[int, float] = {}
        for depth, condition, action, share in self.lines:
            left, columns = _INDENT * (depth + 0.5), charts.LABEL_COLUMNS - 4 * depth
            if depth:
                elbow = [left - 0.8 * _INDENT] * 2 + [left - 0.01]
                ax.plot(elbow, [above[depth - 1] + 0.4, place, place], color=charts.GREY, lw=0.8)
            above[depth] = place
            write(left, place, shortened(condition, columns))
            if action:
                place += 0.9
                ax.barh(place, share * (0.88 - left), 0.75, left + 0.02, color=charts.FAINT)
                taken = shortened(f"take {action}", columns - 12)
                write(left + 0.03, place, taken, color=charts.BLUE, weight="bold")
                write(1, place, f"{share:.0%}", ha="right", color=charts.GREY)
            place += 1.1
        ax.set(xlim=(0, 1), ylim=(place - 0.5, -0.6))
        ax.set_axis_off()
        title = f"{self.title}, with each share of decisions"
        ax.set_title(title, loc="left", size=10, weight="bold")
