"""Learning a shallow tree: each round fits one to the rows' scores, and moves toward it."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import count

import numpy as np
import polars as pl
from numpy.typing import NDArray

from fdvf_fast._native import engine
from fdvf_fast.arrays import Flags, Floats, Integers, ratio_or, sums_by
from fdvf_fast.engine.study import Sample, Study
from fdvf_fast.learning.bins import Binned, binned
from fdvf_fast.learning.evidence import Sampled
from fdvf_fast.learning.goal import Goal
from fdvf_fast.learning.support import Barred, is_steady, is_tried
from fdvf_fast.logs.dataset import Target
from fdvf_fast.policies.learned import TreePolicy
from fdvf_fast.policies.trees import Leaf, Node, Split
from fdvf_fast.store.shard import Shard

ROUNDS = 4
MOVE = 0.4
"""The next scores are taken at this share of the way to each round's tree."""
PENALTY = 1.0
"""A split must gain this many standard errors of its node's scores."""
PESSIMISM = 0.1
PRICINGS = 3
"""A round grows at most so many trees, each at the guard-rails' prices that the others set."""
HIGHEST_PRICE = 1000.0
BARRED_NOISE = 10.0
FEWEST_BARRED = 50
MOST_SEARCHES = 3
MOST_DEPTH = 6


@dataclass(frozen=True)
class Grown:
    """A tree whose questions are about bins, which can be asked of any shard."""

    actions: pl.Series
    cell_action: Integers
    """This gives each cell's place among the `actions`, or −1 where there is no choice."""
    nodes: Sequence[tuple[Binned, int] | None]
    """Each split has a column and a mask of bins, and comes before its sides. A leaf is None."""
    table: Floats
    """This has the probabilities as [leaves, actions]."""
    shares: Floats

    def leaf_of(self, shard: Shard, asked: Integers) -> Integers:
        """Finds the leaf of each of the shard's rows that are `asked`."""
        nodes, found, numbers = iter(self.nodes), np.zeros(len(shard.cell), np.int64), count()

        def walk(rows: Integers) -> None:
            if (node := next(nodes)) is None:
                found[rows] = next(numbers)
                return
            yes, flipped = node[0].sides(node[1])
            first = (np.uint32(yes) >> node[0].bins(shard, rows) & 1) != flipped
            walk(rows[first])
            walk(rows[~first])

        walk(asked)
        return found[asked]

    def chances(self, shard: Shard) -> Floats:
        """Gives its probability of each row's action."""
        action = self.cell_action[shard.cell]
        leaf = self.leaf_of(shard, np.arange(len(action)))
        return np.where(action < 0, 1.0, self.table[leaf, action])

    def target(self) -> Target:
        return Target("", column=self.chances)

    def policy(self) -> TreePolicy:
        nodes = iter(self.nodes)
        leaves = map(Leaf, map(tuple, self.table.tolist()), self.shares.tolist())

        def built() -> Node:
            if (node := next(nodes)) is None:
                return next(leaves)
            (yes, flipped), sides = node[0].sides(node[1]), (built(), built())
            match sides:
                case Leaf(first, share), Leaf(second, rest) if first == second:
                    return Leaf(first, share + rest)
            return Split(node[0].question(yes), *(sides[::-1] if flipped else sides))

        return TreePolicy(self.actions, built())


@dataclass(frozen=True)
class _Leaves:
    """A tree with the logged shares in its leaves, and what each leaf may take instead."""

    logged: Grown
    allowed: Flags
    entry: Integers
    """This gives the place in the tree's table of each row that had a choice."""

    def sums(self, scores: Floats) -> Floats:
        return sums_by(self.entry, scores, self.allowed.size)

    def best(self, scores: Floats, needed: Floats) -> tuple[float, Grown, Floats]:
        """Finds the probabilities that collect most of the aim's scores, and `needed` of the rest.

        It solves a linear program, and gives its value, the tree, and each guard-rail's price.
        """
        from scipy.optimize import linprog  # It is slow to import.

        (leaves, actions), rails = self.allowed.shape, len(needed)
        sizes = np.abs(scores).sum(1) + 1e-100
        sums = np.array(list(map(self.sums, scores))) / sizes[:, None]
        most = np.where(self.allowed.any(1, keepdims=True), self.allowed, self.logged.table)
        # A guard-rail that no table can keep is missed at a price, so that the tree gets nearer.
        found = linprog(
            np.append(-sums[0], np.full(rails, HIGHEST_PRICE)),
            -np.hstack([sums[1:], np.eye(rails)]),
            -np.clip(np.nan_to_num(needed / sizes[1:]), -1, 1),
            np.pad(np.eye(leaves).repeat(actions, 1), ((0, 0), (0, rails))),
            np.ones(leaves),
            [(0, top) for top in np.append(most, np.full(rails, np.inf))],
        )
        assert found.x is not None and found.fun is not None, found.message
        table = found.x[: most.size].reshape(most.shape).round(6).clip(0)
        tree = replace(self.logged, table=table / table.sum(1, keepdims=True))
        return -found.fun, tree, -found.ineqlin.marginals * sizes[0] / sizes[1:]


class TreeLearner:
    """It grows trees of a given depth on the rows of a sample."""

    def __init__(
        self, study: Study, sample: Sample, goal: Goal, features: Sequence[str] | None, depth: int
    ) -> None:
        self._sample, self._goal, self._depth = sample, goal, depth
        self._columns = binned(study, sample.shard, features)
        vocabulary, gaps = study.vocabulary, Barred.of(study)
        chosen = np.unique(vocabulary.cell_action[~vocabulary.forced_cells])
        codes = np.where(vocabulary.forced_cells, -1, chosen.searchsorted(vocabulary.cell_action))
        self._bare = Grown(vocabulary.actions[chosen], codes, (), np.zeros(0), np.zeros(0))
        kept = np.isin(gaps.actions, chosen)
        self._barred = Barred(gaps.shard, gaps.rows[kept], chosen.searchsorted(gaps.actions[kept]))

    def start(self) -> Grown:
        free = np.flatnonzero(self._bare.cell_action[self._sample.cell] >= 0)
        return self._leaves(self._sample.shard, free, [None]).logged

    def path(self, episodes: Sequence[Sampled], floors: Floats) -> list[Grown]:
        goal, sample, barred = self._goal, episodes[0].study, self._barred
        shard, free = sample.shard, np.flatnonzero(self._bare.cell_action[sample.cell] >= 0)
        parts = (shard, free), (barred.shard, barred.rows)
        bins = np.vstack([np.stack([each.bins(*at) for each in self._columns], 1) for at in parts])
        chances, scores = shard.propensity().copy(), np.zeros((len(goal.names), len(free)))
        prices, path = np.zeros(floors.shape[1]), []
        for turn in range(ROUNDS):
            scored = (part.by_row(chances, PESSIMISM) for part in episodes)
            values, slopes, *_ = zip(*scored, strict=True)
            if not turn:
                logged = goal.worth(values)
            fresh = goal.slopes(values, np.array(slopes)[:, free])
            # Later scores count for more, as they come from nearer the tree.
            scores += (fresh - scores) * 2 / (turn + 2)
            # To first order, a tree gains what these chances do, and the change in its scores.
            needed = floors - (goal.worth(values) - logged - fresh @ chances[free])[1:]
            counted, tried = np.vstack([scores[:1], fresh[1:]]), []
            for pricing in range(PRICINGS):
                leaves = self._grown(shard, free, bins, np.append(1.0, prices) @ scores)
                value, tree, marginal = leaves.best(counted, needed[0])
                tried.append((value, tree, leaves))
                if np.allclose(marginal, prices, rtol=0.05, atol=0):
                    break
                prices += (marginal - prices) / (1 + bool(turn or pricing))
            _, tree, leaves = max(tried, key=lambda found: found[0])
            path.append(replace(tree, table=(tree.table + leaves.logged.table) / 2))
            path += [*(leaves.best(counted, row)[1] for row in needed[1:]), tree]
            chances[free] += MOVE * (tree.table.take(leaves.entry) - chances[free])
        return path

    def _grown(
        self, shard: Shard, free: Integers, bins: NDArray[np.uint8], scores: Floats
    ) -> _Leaves:
        """Grows a tree on the scores of the `free` rows. `bins` has those, then the barred ones."""
        ordered = [not column.field.is_label for column in self._columns]
        action, barred = self._bare.cell_action[shard.cell[free]], self._barred.actions
        actions, taken = len(self._bare.actions), np.append(action, barred).astype(np.uint32)
        # Rows that bar an action cost it, together, as much as it could gain in all the others.
        stake = np.abs(np.bincount(action, scores)).max() + BARRED_NOISE * np.linalg.norm(scores)
        costs, ignored = np.zeros(len(barred)), np.ones(len(barred), bool)
        for _ in range(MOST_SEARCHES):
            costs[ignored] -= stake / max(np.count_nonzero(ignored), FEWEST_BARRED)
            rows = bins, taken, np.append(scores, costs)
            found = engine.grow_tree(rows, ordered, actions, self._depth, PENALTY)
            leaves = self._leaves(shard, free, [n and (self._columns[n[0]], n[1]) for n in found])
            # The search may have paid for a few such rows, so those cost more in the next one.
            leaf = leaves.logged.leaf_of(self._barred.shard, self._barred.rows)
            charged = sums_by(leaf * actions + barred, costs, leaves.allowed.size)
            paid = leaves.sums(scores) + charged
            is_taken = paid.reshape(-1, actions).argmax(1)[leaf] == barred
            if not (ignored := is_taken & ~leaves.allowed[leaf, barred]).any():
                break
        return leaves

    def _leaves(
        self, shard: Shard, free: Integers, nodes: list[tuple[Binned, int] | None]
    ) -> _Leaves:
        tree, barred = replace(self._bare, nodes=nodes), self._barred
        shape = nodes.count(None), len(tree.actions)
        entry = tree.leaf_of(shard, free) * shape[1] + tree.cell_action[shard.cell[free]]
        inverse = 1 / shard.propensity(free)
        weight = 1.0 if shard.weight is None else shard.weight[shard.places()[1][free]]
        mass, totals, squares, noise = (
            sums_by(entry, weight * part, shape[0] * shape[1]).reshape(shape)
            for part in (np.ones(len(free)), inverse, inverse**2, weight * inverse**2)
        )
        rows = mass.sum(1, keepdims=True)
        barred_entry = tree.leaf_of(barred.shard, barred.rows) * shape[1] + barred.actions
        allowed = ~barred.rules_out(barred_entry, ratio_or(mass, rows, 0.0).ravel()).reshape(shape)
        steady = is_steady(mass, totals, squares).all(1, keepdims=True)
        table = np.where(steady, ratio_or(mass, totals, 0.0), mass)
        table *= allowed | ~(allowed * table).any(1, keepdims=True)
        table = ratio_or(table, table.sum(1, keepdims=True), 1 / shape[1])
        logged = replace(tree, table=table, shares=rows.ravel() / rows.sum())
        return _Leaves(logged, is_tried(rows, totals, noise) & allowed, entry)
