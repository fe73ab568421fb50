"""Features that add up over the steps of a window."""

from dataclasses import dataclass, replace

import numpy as np

from fdvf_fast.arrays import Indices, Integers
from fdvf_fast.engine import tally
from fdvf_fast.engine.alphabet import Alphabet
from fdvf_fast.engine.design import Design, FeatureFamily, FeatureKernel, Side
from fdvf_fast.engine.study import Study
from fdvf_fast.engine.tasks import Task
from fdvf_fast.errors import InputError
from fdvf_fast.features.beliefs import Beliefs
from fdvf_fast.features.limits import refuse_oversized


@dataclass(frozen=True, eq=False)
class _Links(FeatureKernel):
    """A code for the row's action together with the next observation, or with none."""

    kind = "links"
    leaving: Indices
    arriving: Indices


@dataclass(frozen=True)
class Lags(FeatureFamily):
    """The last `history` steps and the next `future` steps, added rather than crossed.

    ψ has, for each past step, an indicator of its observation and action, and its reward in the
    slot of its action. φ has an indicator of the observation now; for each later step, an
    indicator of its observation and the action before; and each step's reward in its action's slot.
    """

    history: int = 4
    future: int = 4

    def __post_init__(self) -> None:
        for name, lags, least in ("history", self.history, 0), ("future", self.future, 1):
            if not isinstance(lags, int | np.integer) or lags < least:
                raise InputError(f"Lags: {name} must be a whole number from {least}, not {lags!r}.")

    def design(self, study: Study, pooled: bool) -> Task[Design]:
        if study.is_wide and self == Lags():
            # The default features of every method. Many columns have no indicators to add up.
            return Beliefs().design(study, pooled)
        study.require_labels(self)
        return self.design_over(study, Alphabet.of_cells(study.vocabulary), pooled)

    def widths(self, study: Study, alphabet: Alphabet) -> tuple[int, int]:
        """How many history and future features a step has."""
        (back, ahead), actions = self._lengths(study), alphabet.actions
        leads = (ahead - 1) * alphabet.observations * actions
        return back * (alphabet.size + actions), alphabet.observations + ahead * actions + leads

    def design_over(self, study: Study, alphabet: Alphabet, pooled: bool) -> Task[Design]:
        (back, ahead), arrivals = self._lengths(study), alphabet.observations + 1
        widest = max(alphabet.size * (back > 0), alphabet.actions * arrivals * (ahead > 1))
        refuse_oversized(self, study, self.widths(study, alphabet), pooled, widest)
        rewards = yield from tally.rewards(study)
        centre = (rewards.pooled() if pooled else rewards).centre
        design = Design(Side(), Side(), centre, study.vocabulary.cells, reach=ahead)
        design, symbols = design.with_symbols(alphabet)
        action, nothing = alphabet.action.astype(np.int64), np.full(alphabet.size, -1)
        history = Side()
        for lag in range(back, 0, -1):
            history += _paired(symbols, np.arange(alphabet.size), action, -lag)
        if not (pooled and back):
            history += _paired(symbols, np.zeros_like(action), nothing, opening=back > 0)
        seen = alphabet.observation.astype(np.int64)
        future = _paired(symbols, seen, nothing if ahead > 1 else action)
        if ahead > 1:
            leaving = alphabet.action[alphabet.table] * np.uint32(arrivals)
            arriving = alphabet.observation[alphabet.table] + np.uint32(1)
            design, links = design.making(_Links(leaving, arriving))
            # A link tells its row's action, so one term serves a reward and the next indicator.
            taken, arrival = np.divmod(np.arange(alphabet.actions * arrivals), arrivals)
            levels = np.where(arrival > 0, np.cumsum(arrival > 0) - 1, -1)
            for lead in range(ahead):
                shown = levels if lead < ahead - 1 else np.full(len(taken), -1)
                future += _paired(links, shown, taken, lead)
        design = replace(design, history=history, future=future)
        return design.with_starts() if pooled else design

    def _lengths(self, study: Study) -> tuple[int, int]:
        return min(int(self.history), study.steps - 1), min(int(self.future), study.steps)


def _paired(
    column: int | None, levels: Integers, slots: Integers, offset: int = 0, *, opening: bool = False
) -> Side:
    """Features for the codes' `levels`, then for the reward in its `slots`."""
    slots = np.where(slots >= 0, levels.max() + 1 + slots, -1)
    features = np.column_stack([levels, slots]).ravel()
    return Side.of("paired", column, features, offset, opening=opening)
