"""Learning a shallow tree: each round fits one to the rows' scores, and moves toward it."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial

import numpy as np
from numpy.typing import NDArray

from fdvf_fast._native import engine
from fdvf_fast.arrays import Flags, Floats, Integers, ratio_or, sums_by
from fdvf_fast.engine.study import Sample, Study
from fdvf_fast.engine.tasks import run, together
from fdvf_fast.learning.bins import Binned, Values, binned
from fdvf_fast.learning.evidence import Sampled, design_for
from fdvf_fast.learning.goal import Goal
from fdvf_fast.learning.support import Barred, is_steady, is_tried
from fdvf_fast.logs.dataset import LOGGING_POLICY, Target
from fdvf_fast.policies.folds import Folds
from fdvf_fast.policies.learned import TreePolicy
from fdvf_fast.policies.trees import Leaf, Node, Split
from fdvf_fast.store.shard import Shard

ROUNDS = 4
MOVE = 0.4
"""The next scores are taken at this share of the way to each round's tree."""
PENALTY = 1.0
"""A split must gain this many standard errors of its node's scores."""
PESSIMISM = 0.1
"""An action loses this share of a typical outcome where it was not tried."""
SAMPLE_ROWS = 500_000
BARRED_NOISE = 10.0
FEWEST_BARRED = 50
MOST_SEARCHES = 3
MOST_DEPTH = 6


@dataclass(frozen=True)
class Grown:
    """A tree whose questions are about bins, which can be asked of any shard."""

    values: Values
    nodes: list[tuple[Binned, int] | None]
    """Each split has a column and a mask of bins, and comes before its sides. A leaf is None."""
    table: Floats
    """This has the probabilities as [leaves, actions]."""
    shares: Floats
    cell_action: Integers
    """This gives each cell's action, or −1 where there is no choice."""

    def leaf_of(self, shard: Shard, asked: Integers) -> Integers:
        """Finds the leaf of each of the shard's rows that are `asked`."""
        nodes, found, count = iter(self.nodes), np.zeros(len(shard.cell), np.int64), 0

        def walk(rows: Integers) -> None:
            nonlocal count
            if (node := next(nodes)) is None:
                found[rows], count = count, count + 1
                return
            column, (yes, flipped) = node[0], node[0].sides(node[1])
            first = (
                np.uint32(yes) >> column.bins(self.values.column(shard, column.place)[rows]) & 1
            ) != flipped
            walk(rows[first])
            walk(rows[~first])

        walk(asked)
        return found[asked]

    def __call__(self, shard: Shard) -> Floats:
        """Gives its probability of each row's action."""
        action = self.cell_action[shard.cell]
        leaf = self.leaf_of(shard, np.arange(len(action)))
        return np.where(action < 0, 1.0, self.table[leaf, action])

    def toward(self, other: "Grown", share: float) -> "Grown":
        return replace(self, table=(1 - share) * self.table + share * other.table)

    def root(self) -> Node:
        nodes, leaves = (
            iter(self.nodes),
            zip(self.table.tolist(), self.shares.tolist(), strict=True),
        )

        def built() -> Node:
            if (node := next(nodes)) is None:
                chances, share = next(leaves)
                return Leaf(tuple(chances), share)
            (yes, flipped), sides = node[0].sides(node[1]), (built(), built())
            first, second = sides
            if (
                isinstance(first, Leaf)
                and isinstance(second, Leaf)
                and first.probabilities == second.probabilities
            ):
                return Leaf(first.probabilities, first.share + second.share)
            return Split(node[0].question(yes), *(sides[::-1] if flipped else sides))

        return built()


class TreeLearner:
    """It grows trees on a sample of the log, and judges them on any of the folds."""

    def __init__(
        self,
        studies: Sequence[Study],
        goal: Goal,
        folds: Folds,
        features: Sequence[str] | None,
        depth: int,
    ) -> None:
        self._studies, self._goal, self._depth = studies, goal, depth
        self._designs = run(together(map(design_for, studies)))
        self._sample = run(studies[0].sample(SAMPLE_ROWS, learning=True))
        self._fold = folds.of(self._sample.shard.unit_hash)
        self.folds = np.unique(self._fold).tolist()
        self._values, self._columns = binned(studies[0], self._sample.shard, features)
        vocabulary = studies[0].vocabulary
        free = ~vocabulary.forced[vocabulary.cell_observation]
        chosen, codes = np.unique(vocabulary.cell_action[free], return_inverse=True)
        self._actions, self._cell_action = vocabulary.actions[chosen], np.full(vocabulary.cells, -1)
        self._cell_action[free] = codes
        gaps = Barred.of(studies[0])
        kept = np.isin(gaps.actions, chosen)
        self._barred = Barred(gaps.shard, gaps.rows[kept], chosen.searchsorted(gaps.actions[kept]))

    def _evidence(self, folds: Sequence[int]) -> list[Sampled]:
        chosen = np.isin(self._fold, folds)
        return Sampled.of_each(self._studies, self._designs, self._sample, chosen)

    def path(self, folds: Sequence[int]) -> list[Grown]:
        evidence, goal = self._evidence(folds), self._goal
        sample = evidence[0].sample
        shard, free = sample.shard, np.flatnonzero(self._cell_action[sample.cell] >= 0)
        bins = np.vstack(
            [self._bins(shard, free), self._bins(self._barred.shard, self._barred.rows)]
        )
        action, propensity = self._cell_action[shard.cell[free]], shard.propensity()
        chances, scores = propensity, np.zeros((len(goal.signs), len(free)))
        path: list[Grown] = []
        worths: list[Floats] = []

        def step(prices: Floats) -> tuple[tuple[Grown, Grown], Floats]:
            trees = self._grown(sample, free, bins, action, prices @ scores)
            return trees, worths[-1] - worths[0] + fresh @ (trees[1](shard) - chances)[free]

        for turn in range(ROUNDS):
            target = Target("", column=partial(_given, chances))
            sums, weights, outcomes = map(
                np.array, zip(*(part.scores(target) for part in evidence), strict=True)
            )
            worths.append(goal.worth(sums))
            outcomes += PESSIMISM * outcomes.std(1, keepdims=True)
            fresh = np.nan_to_num(
                goal.slopes(sums, (weights * outcomes)[:, free] / propensity[free])
            )
            # Later scores count for more, as they come from nearer the tree.
            scores += (fresh - scores) * 2 / (turn + 2)
            # As a price rises, trees leap from well outside a guard-rail to well inside it, so part
            # of the way to one outside can be the best.
            steps = [
                (trees, gains, goal.affordable(gains))
                for trees, gains in goal.priced_steps(step, scores.std(1))
            ]
            (logged, best), _, share = max(steps, key=lambda step: step[1][0] * step[2])
            path += [logged.toward(best, share / 2), logged.toward(best, share)]
            chances = chances + MOVE * (path[-1](shard) - chances)
        return path

    def _bins(self, shard: Shard, rows: Integers) -> NDArray[np.uint8]:
        return np.column_stack(
            [
                column.bins(self._values.column(shard, column.place)[rows])
                for column in self._columns
            ]
        )

    def _grown(
        self,
        sample: Sample,
        free: Integers,
        bins: NDArray[np.uint8],
        action: Integers,
        scores: Floats,
    ) -> tuple[Grown, Grown]:
        """Grows a tree, and gives it with the logged actions in its leaves, and with the best."""
        ordered, count = [not column.field.is_label for column in self._columns], len(self._actions)
        # Rows that bar an action cost it, together, as much as it could gain in all the others.
        stake = np.abs(np.bincount(action, scores)).max() + BARRED_NOISE * np.linalg.norm(scores)
        barred = self._barred.actions
        costs, ignored = np.zeros(len(barred)), np.ones(len(barred), bool)
        for _ in range(MOST_SEARCHES):
            costs[ignored] -= stake / max(np.count_nonzero(ignored), FEWEST_BARRED)
            rows = bins, np.append(action, barred).astype(np.uint32), np.append(scores, costs)
            found = engine.grow_tree(rows, ordered, count, self._depth, PENALTY)
            nodes = [node and (self._columns[node[0]], node[1]) for node in found]
            logged, sums, allowed = self._leaves(sample, free, nodes, scores)
            # The search may have paid for a few such rows, so those cost more in the next one.
            leaf = logged.leaf_of(self._barred.shard, self._barred.rows)
            paid = sums + sums_by(leaf * count + barred, costs, sums.size).reshape(sums.shape)
            ignored = (paid.argmax(1)[leaf] == barred) & ~allowed[leaf, barred]
            if not ignored.any():
                break
        sums[~allowed] = -np.inf
        is_best = sums.argmax(1)[:, None] == np.arange(count)
        best = np.where(np.isfinite(sums).any(1, keepdims=True), is_best, logged.table)
        return logged, replace(logged, table=best)

    def _leaves(
        self, sample: Sample, free: Integers, nodes: list[tuple[Binned, int] | None], scores: Floats
    ) -> tuple[Grown, Floats, Flags]:
        """Gives the tree of logged shares, and each leaf's scores and the actions it may take."""
        shape, shard = (nodes.count(None), len(self._actions)), sample.shard
        tree = Grown(self._values, nodes, np.zeros(shape), np.zeros(shape[0]), self._cell_action)
        entry = tree.leaf_of(shard, free) * shape[1] + self._cell_action[shard.cell[free]]
        inverse = 1 / shard.propensity(free)
        weight = (
            np.ones(len(free)) if shard.weight is None else shard.weight[shard.places()[1][free]]
        )
        mass, totals, squares, noise, sums = (
            sums_by(entry, part, int(np.prod(shape))).reshape(shape)
            for part in (
                weight,
                weight * inverse,
                weight * inverse**2,
                (weight * inverse) ** 2,
                scores,
            )
        )
        rows, barred = mass.sum(1, keepdims=True), self._barred
        barred_entry = tree.leaf_of(barred.shard, barred.rows) * shape[1] + barred.actions
        allowed = ~barred.rules_out(barred_entry, ratio_or(mass, rows, 0.0).ravel()).reshape(shape)
        table = np.where(
            is_steady(mass, totals, squares).all(1, keepdims=True),
            ratio_or(mass, totals, 0.0),
            mass,
        )
        table *= allowed | ~(allowed * table).any(1, keepdims=True)
        table = ratio_or(table, table.sum(1, keepdims=True), 1 / shape[1])
        tree = replace(tree, table=table, shares=rows.ravel() / rows.sum())
        return tree, sums, is_tried(rows, totals, noise) & allowed

    def gains(self, folds: Sequence[int], candidates: Sequence[Grown]) -> Floats:
        evidence = self._evidence(folds)
        targets = [
            LOGGING_POLICY,
            *(
                Target("", column=partial(_given, tree(evidence[0].sample.shard)))
                for tree in candidates
            ),
        ]
        worth = self._goal.worth(np.array([part.values_of(targets) for part in evidence]))
        return worth[:, 1:] - worth[:, :1]

    def chances(self, tree: Grown) -> Callable[[Shard], Floats]:
        return tree

    def start(self) -> Grown:
        """Gives the single leaf that is nearest to the logging policy."""
        free = np.flatnonzero(self._cell_action[self._sample.cell] >= 0)
        return self._leaves(self._sample, free, [None], np.zeros(len(free)))[0]

    def policy(self, tree: Grown) -> TreePolicy:
        return TreePolicy(self._actions, tree.root())


def _given(chances: Floats, shard: Shard) -> Floats:
    return chances
