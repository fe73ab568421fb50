from collections.abc import Sequence

from fdvf_fast.arrays import Codes, Floats, Singles

TRAITS: int
MOST_CLASSES: int

def smooth(
    model: Sequence[Singles],
    rows: object,
    tilts: Singles,
    counts: Sequence[Floats],
    pulls: Singles,
    draws: tuple[Singles, Codes] | None = None,
) -> float: ...
