from collections.abc import Sequence

from fdvf_fast.arrays import Floats

_Blocks = Sequence[object]
_Values = tuple[_Blocks | None, Floats]

PANEL: int

def residual_sums(
    rows: tuple[Floats, Floats, Floats | None, float],
    now: _Values,
    next: _Values,
    history: _Blocks,
    panels: int,
) -> tuple[Floats, Floats]: ...
def times(blocks: _Blocks, rows: int, coefficients: Floats) -> Floats: ...
def totals(blocks: _Blocks, vector: Floats) -> Floats: ...
def cross(left: _Blocks, right: _Blocks, rows: int, weights: Floats | None) -> Floats: ...
