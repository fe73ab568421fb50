"""Keeping a learned policy to the actions that were tried."""

from dataclasses import dataclass

import numpy as np

from fdvf_fast.arrays import Flags, Floats, Integers, ratio_or
from fdvf_fast.checks.review import review
from fdvf_fast.engine.study import Study
from fdvf_fast.engine.tasks import run
from fdvf_fast.store.shard import Shard

FEWEST_EFFECTIVE_ROWS = 5
SHORTFALL = 3.0
"""An action may be taken so many standard errors less often than its propensities say."""
MISSED_BY_CHANCE = 7.0
"""Rows that should take an action so many times never take it about once in a thousand logs."""


@dataclass(frozen=True)
class Barred:
    """Pairs of a row of the `shard` that was checked, and an action that it could not take."""

    shard: Shard
    rows: Integers
    actions: Integers

    @staticmethod
    def of(study: Study) -> "Barred":
        checked = run(review(study))
        return Barred(checked.decisions.shard, *checked.barred())

    def rules_out(self, entry: Integers, logged_share: Floats) -> Flags:
        """Tells which entries of a policy are barred, given each pair's entry, or −1 for none.

        A propensity of 1 is proof. A region that was only found to lack an action takes in a few
        neighbours that lack it by chance, so an entry must miss it more often than chance would.
        """
        is_certain = self.shard.propensity(self.rows) >= 1 - 1e-12
        pairs = np.bincount(entry + 1, None, len(logged_share) + 1)[1:]
        certain = np.bincount(entry + 1, is_certain, len(logged_share) + 1)[1:]
        return (certain > 0) | (pairs * logged_share > MISSED_BY_CHANCE)


def is_tried(rows: Floats, inverse: Floats, squares: Floats) -> Flags:
    """Tells whether an action could be taken throughout some rows.

    `inverse` and `squares` sum 1 / propensity and its square over the rows that took it. If it
    could, the first comes to about the number of rows.
    """
    enough = ratio_or(inverse**2, squares, 0.0) >= FEWEST_EFFECTIVE_ROWS
    return enough & (inverse + SHORTFALL * np.sqrt(np.maximum(squares - inverse, 0)) >= 0.98 * rows)


def is_steady(counts: Floats, inverse: Floats, squares: Floats) -> Flags:
    """Tells from the same sums whether the rows that took an action all have one propensity."""
    return counts * squares <= inverse**2 * (1 + 1e-9)
