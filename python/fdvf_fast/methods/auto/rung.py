"""One estimate on `auto`'s ladder, with what is known against it."""

from dataclasses import dataclass, replace
from enum import Enum

import numpy as np

from fdvf_fast.arrays import Floats
from fdvf_fast.engine.covariance import JointCovariance
from fdvf_fast.engine.steps import Test
from fdvf_fast.findings import Kind
from fdvf_fast.methods.auto import rules
from fdvf_fast.methods.fit import Fit


class Doubt(Enum):
    """Evidence from outside the ladder that a rung is biased. Each value says it in words."""

    NOT_A_STATE = "the observation is not a state"
    EMPTY_CELLS = "many of its cells are empty"
    OUTGROWN = "the log may need more states than its model has"
    RESIDUALS = "earlier actions predict its residuals"
    LOGGER_REMEMBERS = "the logging policy may remember earlier steps"
    APPROXIMATE = "its features only approximate the state"
    SMALL_LOG = "the log is small"


class Fault(Enum):
    """Why a rung is not used."""

    EXPLODED = "its weights exploded"
    CROWDED = "it has too many features for the episodes"
    FEW_EFFECTIVE = "its weights rest on too few episodes"
    WEIGHTS_OFF = "its weights do not average 1"
    HEAVY_TAIL = "a few episodes make most of its variance"
    NEEDLESS = "weighting is nearly as precise, and assumes less"
    SEES_MORE = "the target sees more than the observation"
    SPARE = "it was fitted for another target"
    EXACT = "fqe leaves it no residual to correct"


FAULTS = {
    Kind.UNSTABLE: Fault.EXPLODED,
    Kind.GROWING: Fault.EXPLODED,
    Kind.CROWDED_STEPS: Fault.CROWDED,
    Kind.MANY_STEPS: Fault.CROWDED,
    Kind.CROWDED_POOL: Fault.CROWDED,
    Kind.FEW_EFFECTIVE: Fault.FEW_EFFECTIVE,
    Kind.WEIGHTS_OFF_ONE: Fault.WEIGHTS_OFF,
}
DOUBTS = {
    Kind.HIDDEN_STATE: Doubt.NOT_A_STATE,
    Kind.ACTIONS_PREDICT: Doubt.NOT_A_STATE,
    Kind.SPARSE_CELLS: Doubt.EMPTY_CELLS,
}


@dataclass(frozen=True)
class Rung:
    name: str
    fit: Fit
    doubt: Doubt | None = None
    fault: Fault | None = None
    most_kept: float = 1.0
    """Its greatest weight against a rung that has a model too."""

    @staticmethod
    def judged(name: str, fit: Fit, joint: JointCovariance, doubt: Doubt | None = None) -> "Rung":
        found = [finding.kind for finding in fit.findings]
        fault = next((FAULTS[kind] for kind in found if kind in FAULTS), None)
        enough = min(rules.LEAST_FREEDOM, joint.units / 4)
        if not fault and not joint.freedom_of(np.asarray(fit.contrast)) >= enough:
            fault = Fault.HEAVY_TAIL
        return Rung(
            name, fit, next((DOUBTS[kind] for kind in found if kind in DOUBTS), doubt), fault
        )

    def __sub__(self, other: "Rung") -> "Rung":
        fit = self.fit - other.fit
        if fit.probe and other.fit.probe:
            # The two probes share their noise as they share their bias.
            gap, (size, noise) = (
                fit.probe.gap - other.fit.probe.gap,
                max(fit.probe, other.fit.probe, key=lambda test: abs(test.gap)),
            )
            fit = replace(fit, probe=Test(gap, noise * min(abs(gap) / max(abs(size), 1e-300), 1)))
        return replace(
            self, fit=fit, doubt=self.doubt or other.doubt, fault=self.fault or other.fault
        )

    @property
    def contrast(self) -> Floats:
        return np.asarray(self.fit.contrast)

    @property
    def unbiased(self) -> bool:
        return self.fit.probe is None
