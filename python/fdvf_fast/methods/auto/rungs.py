"""The rungs that `auto` fits at each step separately."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from functools import partial

from fdvf_fast.features.beliefs import Beliefs
from fdvf_fast.features.grouping import compact_alphabet
from fdvf_fast.features.lags import Lags
from fdvf_fast.features.limits import fits
from fdvf_fast.features.returns import with_returns
from fdvf_fast.hidden_states.search import MOST_CELLS, Search
from fdvf_fast.logs.dataset import Target
from fdvf_fast.methods.auto.ladder import EXPLODED, NOT_A_STATE, Refit, Rung
from fdvf_fast.methods.fdvf import fit_targets, solvers_for, solvers_for_each
from fdvf_fast.methods.fit import Fit, spread_of
from fdvf_fast.methods.importance import Importance
from fdvf_fast.methods.tabular import Tabular
from fdvf_fast.study import Study

RESIDUAL_TEST_LIMIT = 3.0
# Below these, a rung's standard error is itself too uncertain to check another rung by.
LEAST_EFFECTIVE_EPISODES = 200
LEAST_FREEDOM = 8
EPISODES_PER_LAG_FEATURE = 20

FAULTS = {
    "unstable_recursion": EXPLODED,
    "too_many_features": "it has too many features for the episodes",
    "low_effective_sample": "its weights rest on too few episodes",
    "weights_off_one": "its weights do not average 1",
}
DOUBTS = {
    "hidden_state": NOT_A_STATE,
    "sparse_cells": "many of its cells are empty",
}


def judged(study: Study, name: str, fit: Fit, refit: Refit | None, doubt: str = "") -> Rung:
    """A rung without `refit` is unbiased, and needs no probe."""
    codes = [notice.code for notice in fit.notices]
    fault = next((FAULTS[code] for code in codes if code in FAULTS), "")
    if not fault and fit.influence is not None:
        freedom = spread_of(study.store, study.episodes, [fit.influence]).freedom[0]
        if not freedom >= min(LEAST_FREEDOM, study.episodes / 4):
            fault = "a few episodes make most of its variance"
    doubt = next((DOUBTS[code] for code in codes if code in DOUBTS), doubt)
    return Rung(name, fit, doubt, fault, refit is None, refit)


def tabular_rungs(study: Study, target: Target) -> tuple[Rung, Rung]:
    """`fqe`, the foot of the ladder, and its top: `wdr`, unless empty cells could bias that."""

    def tabular(targets: Sequence[Target]) -> list[Fit]:
        return [Tabular().fit_target(study, other) for other in targets]

    foot = judged(study, "fqe", tabular([target])[0], tabular)
    weighted = Importance("dr", normalised=True).fit_target(study, target)
    if any(notice.code == "sparse_cells" for notice in weighted.notices):
        weighted = Importance("pdis", normalised=True).fit_target(study, target)
    top = judged(study, weighted.method, weighted, None)
    enough = min(LEAST_EFFECTIVE_EPISODES, study.episodes / 4)
    if not top.fault and weighted.details["effective_sample_size"] < enough:
        top = replace(top, fault=FAULTS["low_effective_sample"])
    return foot, top


@contextmanager
def belief_rungs(study: Study, targets: Sequence[Target]) -> Iterator[list[list[Rung]]]:
    """For each target, learned beliefs alone and with the rewards to come."""
    if compact_alphabet(study).size > MOST_CELLS:
        yield [[] for _ in targets]
        return
    search = Search.of(study)
    name = f"beliefs, {search.roomy.states} states"
    with Beliefs().designs(study) as designs:
        solvers = solvers_for_each(study, [designs, with_returns(study, designs)])
        plain, richer = (partial(fit_targets, study, each) for each in solvers)
        yield [
            [
                judged(study, name, first, plain, _doubt(search, first)),
                judged(study, name + ", returns", second, richer),
            ]
            for first, second in zip(
                plain(targets, test_residuals=True), richer(targets), strict=True
            )
        ]


def _doubt(search: Search, fit: Fit) -> str:
    if search.outgrown:
        return "the log may need more states than its model has"
    if abs(fit.details["residual_test_z"]) > RESIDUAL_TEST_LIMIT:
        return "earlier actions predict its residuals"
    return ""


def lag_rungs(study: Study, targets: Sequence[Target]) -> list[list[Rung]]:
    """For each target, the longest lag window that the episodes allow, with the rewards to come."""
    alphabet = compact_alphabet(study)
    for lags in Lags(2, 2), Lags(1, 1):
        widths = lags.widths(study, alphabet)
        affordable = study.episodes >= EPISODES_PER_LAG_FEATURE * max(widths)
        if affordable and fits(*widths, study.steps, alphabet.size):
            solvers = solvers_for(study, with_returns(study, lags.designs_over(study, alphabet)))
            name = f"lags of {lags.future}, returns"
            refit = partial(fit_targets, study, solvers)
            return [[judged(study, name, fit, refit)] for fit in refit(targets)]
    return [[] for _ in targets]
