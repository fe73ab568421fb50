"""Signs that a target goes where a fit is thin: to cells or steps that the log hardly has."""

from dataclasses import dataclass

import numpy as np

from fdvf_fast.arrays import Floats
from fdvf_fast.engine.steps import Solution
from fdvf_fast.engine.study import Study
from fdvf_fast.findings import Finding, Kind

# In standard errors: how far the guesses for empty cells may be able to move an estimate.
GUESS_LIMIT = 1.0
FEW_EPISODES = 20
# The target's chance of passing the step that few episodes pass, and its multiple of the log's.
OUTLIVING_CHANCE = 0.05
OUTLIVING_RATIO = 3.0


@dataclass(frozen=True)
class Reach:
    """Where a target goes, as `fqe` sees it."""

    survival: Floats
    """Per step, its discounted chance of getting there."""
    unseen_share: Floats
    unseen_decisions: float
    """Those of an episode that fall in empty cells."""
    guess: float
    """About how far the values given to those cells can move the estimate."""

    @staticmethod
    def of(study: Study, tables: Solution, lane: int) -> "Reach":
        total, unseen, guess = tables.extras["visits"][..., lane].T
        alive = study.reach
        return Reach(total * alive, unseen, float(unseen @ alive), float(guess @ alive))


def empty_cells(unseen: float, guess: float, stderr: float, most: float = np.inf) -> list[Finding]:
    """`unseen` and `guess` are as in `Reach`."""
    harmless = unseen <= 1e-9 or (unseen <= most and not guess > GUESS_LIMIT * stderr)
    return [] if harmless else [Kind.SPARSE_CELLS(unseen=unseen)]


def first_thin_step(study: Study) -> int | None:
    """The first step that few episodes reach, in a log that starts with many."""
    step = int(np.count_nonzero(study.step_counts.alive >= FEW_EPISODES))
    return min(step, study.steps - 1) if 0 < step < study.longest else None


def outliving(study: Study, reach: Reach, step: int) -> list[Finding]:
    logged = study.reach[step] * study.inflation[:step].prod()
    chance = reach.survival[step]
    if chance <= max(OUTLIVING_CHANCE, OUTLIVING_RATIO * logged * study.discount**step):
        return []
    return [Kind.OUTLIVES_LOG(episodes=study.alive[step], step=step, chance=min(chance, 1))]
