"""Learning for each fold and for the whole log, each as far as held-out episodes support."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import combinations
from typing import Any, Protocol

import numpy as np

from fdvf_fast.arrays import Floats
from fdvf_fast.learning.evidence import FoldedSample
from fdvf_fast.learning.goal import Goal, mean_and_noise
from fdvf_fast.logs.dataset import Target
from fdvf_fast.policies.learned import LearnedPolicy
from fdvf_fast.progress import Progress
from fdvf_fast.threads import ordered_map

CLEAR = 15.0
"""More episodes would add little to a held-out gain of so many standard errors."""


class Proposal(Protocol):
    """A table or a tree, as a search holds it."""

    def target(self) -> Target: ...

    def policy(self) -> LearnedPolicy: ...


class PathLearner(Protocol):
    def path(self, episodes: Any, floors: Floats) -> Sequence[Proposal]:
        """Learns a fixed number of policies, ever further from the logging one.

        Each row of `floors` has least gains for the guard-rails, and gets policies of its own.
        """

    def start(self) -> Proposal:
        """Gives the policy of its kind that is nearest to the logging one."""


@dataclass(frozen=True)
class Crossed:
    """The policies that were learned. Where there is none, the logging policy is kept."""

    whole: Proposal | None
    by_fold: dict[int, Target]
    """Each was learned, and chosen, without its fold."""
    variation: Floats
    """For each metric, this is how far the policies' gains lie apart."""
    is_clear: bool


def crossed(
    learner: PathLearner, evidence: FoldedSample, goal: Goal, progress: Progress
) -> Crossed:
    """Learns a policy on all the folds, and one without each fold.

    Where to stop is chosen on paths that leave out one more fold, so it needs four folds or more.
    """
    folds, floors = evidence.folds, goal.bounds[None, 1:]
    outs = [out for size in range(3) for out in combinations(folds, size)]
    progress.start("Learning", len(outs))

    def gains(judges: Sequence[int], candidates: Sequence[Proposal]) -> Floats:
        targets = [candidate.target() for candidate in candidates]
        worth = goal.worth([episodes.values(targets) for episodes in evidence.of(judges)])
        return worth[:, 1:] - worth[:, :1]

    if floors.size:
        pilot = learner.path(evidence.of(folds), floors)[-1:]
        floors = goal.floors(np.array([gains([fold], pilot)[:, 0] for fold in folds]))

    def explored(out: tuple[int, ...]) -> tuple[Sequence[Proposal], dict[int, Floats]]:
        path = learner.path(evidence.of([fold for fold in folds if fold not in out]), floors)
        found = {fold: gains([fold], path) for fold in out}
        progress.done += 1
        return path, found

    paths = dict(zip(map(frozenset, outs), ordered_map(explored, outs), strict=True))

    def held_out(*out: int) -> Floats:
        return np.array([paths[frozenset({*out, fold})][1][fold] for fold in set(folds) - {*out}])

    def chosen(*out: int) -> Proposal | None:
        place = goal.choose(held_out(*out))
        return None if place is None else paths[frozenset(out)][0][place]

    picks = [chosen(), *map(chosen, folds)]
    picked = np.zeros((len(goal.names), len(picks)))
    if moved := [pick for pick in picks if pick]:
        picked[:, list(map(bool, picks))] = gains(folds, moved)
    by_fold = {fold: pick.target() for fold, pick in zip(folds, picks[1:], strict=True) if pick}
    variation = np.nan_to_num(np.sqrt(np.mean((picked[:, 1:] - picked[:, :1]) ** 2, axis=1)))
    mean, noise = mean_and_noise(held_out()[:, 0])[:, goal.choose(held_out()) or 0]
    return Crossed(picks[0], by_fold, variation, all(picks) and abs(mean) > CLEAR * noise)
