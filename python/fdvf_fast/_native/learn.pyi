from fdvf_fast.arrays import Floats, Indices, Integers

def expectations(
    chain: object,
    rows: tuple[Integers, Indices],
    episodes: Indices,
    log_likelihood: Floats,
    counts: tuple[Floats, Floats, Floats] | None = None,
    rewards: tuple[Floats, Floats] | None = None,
) -> None: ...
def train(model: object, rows: object, seed: int) -> tuple[list[Floats], Floats]: ...
def em_step(model: object, rows: object, prior: float) -> tuple[list[Floats], float]: ...
