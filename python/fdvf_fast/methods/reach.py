"""Signs that a target goes where the log is thin: into empty cells, or past its last episodes."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from fdvf_fast.arrays import Floats
from fdvf_fast.errors import Notice
from fdvf_fast.methods.fit import Influence, spread_of
from fdvf_fast.study import Study

# In standard errors: how far the guesses for empty cells may be able to move an estimate.
GUESS_LIMIT = 1.0
FEW_EPISODES = 20
# The target's chance of passing the step that few episodes pass, and its multiple of the log's.
OUTLIVING_CHANCE = 0.05
OUTLIVING_RATIO = 3.0


class Visits(NamedTuple):
    """The target's discounted visits to one step, for each logged row there."""

    total: float
    unseen: float
    """Those in empty cells."""
    guess: float
    """About how far the values given to those cells can move the estimate."""


@dataclass(frozen=True)
class Reach:
    survival: Floats
    """Per step, the target's discounted chance of getting there."""
    unseen_share: Floats
    unseen_decisions: float
    guess: float

    @staticmethod
    def of(study: Study, visits: Sequence[Visits]) -> "Reach":
        total, unseen, guess = np.array(visits).T
        alive = study.alive / study.episodes
        return Reach(total * alive, unseen, float(unseen @ alive), float(guess @ alive))


def sparse_notices(
    study: Study, unseen: float, guess: float, influence: Influence, most_unseen: float = np.inf
) -> tuple[Notice, ...]:
    """`unseen` and `guess` are as in `Visits`, summed over an episode."""
    if unseen <= 1e-9:
        return ()
    stderr = spread_of(study.store, study.episodes, [influence]).stderr[0]
    if unseen <= most_unseen and not guess > GUESS_LIMIT * stderr:
        return ()
    return (
        Notice(
            "sparse_cells",
            f"The target makes {unseen:.2g} decisions an episode whose observation and action the "
            "fit had no rows for; they were given an average outcome.",
            'Merge observations, log more episodes, or use method="auto" or "wpdis".',
            unreliable=True,
        ),
    )


def first_thin_step(study: Study) -> int | None:
    """The first step that few episodes reach, in a log that starts with many."""
    step = int(np.count_nonzero(study.dataset.alive >= FEW_EPISODES))
    return min(step, study.steps - 1) if 0 < step < study.dataset.steps else None


def outliving_notices(study: Study, reach: Reach, step: int) -> tuple[Notice, ...]:
    logged = study.alive[step] / study.episodes * study.inflation[:step].prod()
    chance = reach.survival[step]
    if chance <= max(OUTLIVING_CHANCE, OUTLIVING_RATIO * logged * study.discount**step):
        return ()
    return (
        Notice(
            "outlives_log",
            f"Only {study.alive[step]:,} logged episodes last more than {step:,} steps, but about "
            f"{min(chance, 1):.0%} of the target's would, so its later rewards are not seen.",
            f"Pass horizon={step}, or pool the steps with FDVF(stationary=True).",
            unreliable=True,
        ),
    )
