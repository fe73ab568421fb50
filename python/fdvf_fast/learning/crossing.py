"""Learning for each fold and for the whole log, each as far as held-out episodes support."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import combinations
from typing import Generic, Protocol, TypeVar

import numpy as np

from fdvf_fast.arrays import Floats
from fdvf_fast.learning.goal import Goal
from fdvf_fast.progress import Progress
from fdvf_fast.threads import ordered_map

Candidate = TypeVar("Candidate")


class PathLearner(Protocol[Candidate]):
    def path(self, folds: Sequence[int]) -> list[Candidate]:
        """Learns on these folds a fixed number of policies, ever further from the logging one."""

    def gains(self, folds: Sequence[int], candidates: Sequence[Candidate]) -> Floats:
        """Gives the gains [metrics, candidates] over the logging policy, on these folds."""


@dataclass(frozen=True)
class Crossed(Generic[Candidate]):
    """The policies that were learned. Where there is none, the logging policy is kept."""

    whole: Candidate | None
    by_fold: dict[int, Candidate]
    """Each was learned, and chosen, without its fold."""
    variation: Floats
    """For each metric, this is how far the policies' gains lie apart."""


def crossed(
    learner: PathLearner[Candidate], goal: Goal, folds: Sequence[int], progress: Progress
) -> Crossed[Candidate]:
    """Learns a policy on all the folds, and one without each fold.

    Where to stop is chosen on paths that leave out one more fold, so it needs four folds or more.
    """
    outs = [out for size in range(3) for out in combinations(folds, size)]
    progress.start("Learning", len(outs))

    def explored(out: tuple[int, ...]) -> tuple[list[Candidate], dict[int, Floats]]:
        path = learner.path([fold for fold in folds if fold not in out])
        found = {fold: learner.gains([fold], path) for fold in out}
        progress.done += 1
        return path, found

    paths = dict(zip(outs, ordered_map(explored, outs), strict=True))

    def chosen(out: tuple[int, ...]) -> Candidate | None:
        held_out = [
            paths[tuple(sorted((*out, fold)))][1][fold] for fold in folds if fold not in out
        ]
        place = goal.choose(np.nan_to_num(np.array(held_out), nan=-np.inf))
        return None if place is None else paths[out][0][place]

    picks = [chosen(()), *(chosen((fold,)) for fold in folds)]
    gains = np.zeros((len(goal.signs), len(picks)))
    if moved := [pick for pick in picks if pick is not None]:
        gains[:, [pick is not None for pick in picks]] = learner.gains(folds, moved)
    by_fold = {fold: pick for fold, pick in zip(folds, picks[1:], strict=True) if pick is not None}
    return Crossed(picks[0], by_fold, np.sqrt(np.mean((gains[:, 1:] - gains[:, :1]) ** 2, axis=1)))
