"""The theory is a function of a model, its two policies and a horizon, which form a setting."""

from dataclasses import dataclass, fields
from functools import cached_property
from itertools import islice
from typing import Any

import numpy as np

from fdvf_fast import _native
from fdvf_fast.arrays import Flags, Floats
from fdvf_fast.errors import InputError
from fdvf_fast.model.policies import StateChain
from fdvf_fast.model.tables import Tables, at

MAX_HORIZON = 10_000
MAX_NUMBERS = 30_000_000
"""This bounds any one dense stack of tables, such as an S × S matrix for each step."""


@dataclass(frozen=True, eq=False)
class Setting:
    """Steps count from 0. Whatever is indexed by state is 0 at terminal states."""

    tables: Tables
    behavior: Floats  # [1 or H, O, A], as is the target
    target: Floats
    horizon: int
    discount: float
    shift: float

    @property
    def live(self) -> Flags:
        return ~self.tables.terminal

    @cached_property
    def ratios(self) -> Floats:
        """The ratio μ [1 or H, O, A] is 0 for an action that the behavior policy never takes."""
        return self.target / np.where(self.behavior > 0, self.behavior, np.inf)

    @cached_property
    def native(self) -> "_native.theory.Setting":
        terms = self.behavior, self.ratios, self.horizon, self.discount, self.shift
        return _native.theory.Setting(self.tables.native, *terms)

    @cached_property
    def occupancies(self) -> Floats:
        """These are the state distributions d^b and d^e, as an array [H, 2, S]."""
        chains = (StateChain(self.tables, policy) for policy in (self.behavior, self.target))
        return np.stack([list(islice(chain.occupancies(), self.horizon)) for chain in chains], 1)

    @cached_property
    def values(self) -> Floats:
        """These are the state values V^b and V^e, as an array [H + 1, 2, S]."""
        chains = (StateChain(self.tables, policy) for policy in (self.behavior, self.target))
        terms = self.horizon, self.discount, self.shift
        return np.stack([list(chain.state_values(*terms))[::-1] for chain in chains], 1)

    @cached_property
    def outcome_grams(self) -> tuple[Floats, Floats]:
        """O Oᵀ shrinks exponentially, so it is held as matrices [H, S, S] and their log scales.

        Unlike Σ_F it has no 1/Z, and so obeys a recursion that is exact at any horizon:
        G_h = Σ_a (Σ_o π_b(a|o)² E[·,o] E[·,o]ᵀ) ∘ (T[a] G_{h+1} T[a]ᵀ).
        """
        terminal = self.tables.terminal
        shape = self.horizon, len(terminal), len(terminal)
        check_numbers("matrices O Oᵀ", *shape)
        grams, log_scales = np.zeros(shape), np.zeros(self.horizon)
        later = [(np.ones(shape[1:]), 0.0)]
        ended = [(np.outer(terminal, terminal).astype(float), 0.0)] if terminal.any() else []
        for step in reversed(range(self.horizon)):
            parts = [(self._step_back(step, gram), scale) for gram, scale in later]
            sized = [(g / g.trace(), np.log(g.trace()) + scale) for g, scale in parts if g.any()]
            log_scales[step] = max(size for _, size in sized)
            grams[step] = sum(gram * np.exp(size - log_scales[step]) for gram, size in sized)
            later = [(grams[step], log_scales[step]), *ended]
        return grams, log_scales

    def _step_back(self, step: int, later: Floats) -> Floats:
        emission, gram = self.tables.emission(step), np.zeros_like(later)
        for action, moves in enumerate(at(self.tables.moves, step)):
            chances = emission * at(self.behavior, step)[:, action]
            gram += (chances @ chances.T) * np.asarray(moves @ (moves @ later).T)
        return gram

    def action_ratio(self, step: int, states: Flags) -> float:
        """Gives the largest μ among the observations that these states emit."""
        met = (1.0 * states) @ at(self.tables.emissions, step) > 0
        behavior, target = at(self.behavior, step)[met], at(self.target, step)[met]
        if (target[behavior == 0] > 0).any():
            return np.inf
        return float(at(self.ratios, step)[met].max(initial=0))

    @cached_property
    def unsupported(self) -> Flags:
        """This marks the steps at which the target can take an action that is never logged."""
        return np.isinf([self.action_ratio(step, self.live) for step in range(self.horizon)])

    def __getstate__(self) -> dict[str, Any]:
        # The native copy does not pickle; it is built again where it is needed.
        return {field.name: getattr(self, field.name) for field in fields(self)}


def check_numbers(what: str, *shape: int) -> None:
    if np.prod(shape, dtype=float) > MAX_NUMBERS:
        raise InputError(
            f"the {what} would hold {' × '.join(f'{size:,}' for size in shape)} numbers,"
            f" above the theory's limit of {MAX_NUMBERS:,}"
        )
