"""Every method that can be asked for by name is listed here."""

from fdvf_fast.errors import InputError
from fdvf_fast.methods.auto.method import Auto
from fdvf_fast.methods.fdvf import FDVF
from fdvf_fast.methods.fit import Method
from fdvf_fast.methods.fitted_model import FittedModel
from fdvf_fast.methods.importance import Importance
from fdvf_fast.methods.minimax.methods import Minimax, WeightedMinimax
from fdvf_fast.methods.tabular import Tabular

METHODS: dict[str, Method] = {
    "auto": Auto(),
    "fdvf": FDVF(),
    "model": FittedModel(),
    "minimax": Minimax(),
    "weighted_minimax": WeightedMinimax(),
    "is": Importance("is", normalised=False),
    "wis": Importance("is", normalised=True),
    "pdis": Importance("pdis", normalised=False),
    "wpdis": Importance("pdis", normalised=True),
    "dr": Importance("dr", normalised=False),
    "wdr": Importance("dr", normalised=True),
    "fqe": Tabular(),
    "mis": Tabular(by_observation=True),
}


def resolve(method: str | Method) -> Method:
    if isinstance(method, Method):
        return method
    if isinstance(method, str) and method in METHODS:
        return METHODS[method]
    raise InputError(
        f"Unknown method {method!r}. Use one of {', '.join(METHODS)}, or settings such as "
        "FDVF(Lags(history=2, future=2))."
    )
