"""Arguments of type `object` are read by attribute: see rust/bindings/src/engine."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from fdvf_fast.arrays import Floats, Indices

_Many = Sequence[object]
_Members = tuple[int, int]
_Layout = tuple[bool, bool]

def reward_moments(view: object) -> Floats: ...
def tally(
    view: object, target: object, observation: Indices, sums: Floats, moves: Floats
) -> None: ...
def sums_size(design: object, layout: _Layout, aims: _Many) -> int: ...
def add_sums(
    view: object, design: object, layout: _Layout, aims: _Many, pool: object, out: Floats
) -> None: ...
def add_round(view: object, design: object, targets: _Many, round: object, out: Floats) -> None: ...
def importance_sums(view: object, targets: _Many, terms: object) -> Floats: ...
def importance_influence(
    view: object,
    members: _Members,
    targets: _Many,
    terms: object,
    log_factor: Floats,
    centre: Floats,
    out: Floats,
) -> None: ...
def step_influence(
    view: object, members: _Members, design: object, targets: _Many, fit: object
) -> tuple[Floats, Floats]: ...
def pooled_influence(
    view: object, members: _Members, design: object, pool: object, totals: object, fits: _Many
) -> Floats: ...
def rows(view: object, target: object, pool: object = None) -> list[Floats]: ...
def features(view: object, family: object) -> list[NDArray[Any]]: ...
def window_hashes(view: object, window: object) -> NDArray[np.uint64]: ...
def tokens(view: object, tokenizer: object) -> Indices: ...
def solve_tabular(
    question: object, design: object, aims: _Many, counts: Floats, source: object
) -> dict[str, Any]: ...
def solve_steps(
    question: object,
    design: object,
    aims: _Many,
    source: object,
    selection: object,
    controls: object,
) -> dict[str, Any]: ...
def solve_pooled(
    question: object,
    design: object,
    aims: _Many,
    source: object,
    selection: object,
    controls: object,
) -> list[dict[str, Any] | None]: ...
def read_sums(
    design: object, aims: _Many, source: object, step: int
) -> tuple[Floats, Floats, list[float], float]: ...
def fewest_combinations(weights: Floats) -> Floats: ...

class Whitener:
    def __init__(self, gram: Floats) -> None: ...
    def whiten(self, moments: Floats) -> Floats: ...
    def unwhiten(self, coordinates: Floats) -> Floats: ...
