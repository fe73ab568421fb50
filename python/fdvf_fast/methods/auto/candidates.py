"""The estimates that `auto` chooses among, which of them check which, and what may be wrong."""

from dataclasses import dataclass
from enum import Enum
from itertools import combinations, pairwise
from typing import NamedTuple

from fdvf_fast.engine.gains import GainTerm
from fdvf_fast.findings import Kind
from fdvf_fast.methods.fit import Fit


class Description(NamedTuple):
    title: str
    assumes: str
    terms: tuple[GainTerm, ...] = ()
    """A direct estimate of the gain is the sum of these terms."""


_ADDS, _WHOLE = "effects add up", GainTerm.WHOLE


class Estimator(Enum):
    FQE = Description("fqe", "the observation is the state")
    REGRESSION = Description("sequential regression", "the columns and their past are the state")
    CORRECTED = Description("sequential regression, weighted", "what the columns miss adds up")
    BELIEFS = Description("beliefs", "fitted features hold the state")
    RETURNS = Description("beliefs, returns", "features or later rewards show the state")
    LAGS = Description("lags, returns", "the steps on either side show the state")
    POOLED_FQE = Description("pooled fqe", "the observation is the state, and steps are alike")
    POOLED_BELIEFS = Description("pooled beliefs", "features hold the state, and steps are alike")
    POOLED_LAGS = Description("pooled lags of 3", "lags show the state, and steps are alike")
    SMOOTHED = Description("direct, smoothed", f"{_ADDS}, and fade", (GainTerm.SMOOTHED,))
    NEAR = Description("direct, 3 steps", f"{_ADDS}, and show in 3 steps", (GainTerm.NEAR,))
    MIDDLE = Description("direct, 8 steps", f"{_ADDS}, and show in 8 steps", (GainTerm.MIDDLE,))
    WHOLE = Description("direct", _ADDS, (_WHOLE,))
    RUNS_OF_2 = Description(
        "direct, runs of 3", "only 3 steps act together", (_WHOLE, GainTerm.RUNS_OF_2)
    )
    RUNS_OF_4 = Description(
        "direct, runs of 5", "only 5 steps act together", (_WHOLE, GainTerm.RUNS_OF_4)
    )
    RUNS_OF_8 = Description(
        "direct, runs of 9", "only 9 steps act together", (_WHOLE, GainTerm.RUNS_OF_8)
    )
    PAIRS = Description(
        "direct, pairs", "steps act together in pairs", (_WHOLE, GainTerm.SECOND_ORDER)
    )
    WEIGHTS = Description("importance weights", "only that the propensities are right")
    ENDINGS = Description("direct, with endings", _ADDS, (_WHOLE,))

    @property
    def is_direct(self) -> bool:
        return bool(self.value.terms)

    @property
    def is_model(self) -> bool:
        return not self.is_direct and self is not Estimator.WEIGHTS


_E = Estimator
WINDOWS = _E.SMOOTHED, _E.NEAR, _E.MIDDLE
RUNS = {_E.RUNS_OF_2: 3, _E.RUNS_OF_4: 5, _E.RUNS_OF_8: 9}
"""Each weighs so many decisions together: the present one, and 2, 4 or 8 before it."""
LADDERS = (
    (_E.FQE, _E.BELIEFS, _E.RETURNS, _E.LAGS),
    (_E.REGRESSION, _E.CORRECTED),
    (_E.POOLED_FQE, _E.POOLED_BELIEFS, _E.POOLED_LAGS),
    (*WINDOWS, _E.WHOLE, *RUNS),
    (*WINDOWS, _E.WHOLE, _E.PAIRS),
)
"""Along each ladder the estimates assume less, and are noisier."""
CHECKS = {pair for ladder in LADDERS for pair in combinations(ladder, 2)} | {
    (checked, top)
    for top in (_E.WEIGHTS, _E.ENDINGS)
    for checked in _E
    if checked not in (top, _E.ENDINGS)
}
"""The second of each pair checks the first."""
STEPS_TOWARD_TRUTH = {
    pair
    for ladder in (WINDOWS, (_E.WHOLE, *RUNS), (_E.WHOLE, _E.PAIRS), LADDERS[0][1:], LADDERS[2][1:])
    for pair in combinations(ladder, 2)
}
"""The second of each pair only weakens the first one's assumption, so part of a gap may be left."""
LONGER_RUNS = set(pairwise(RUNS))
SHORT_SIGHTED = {*WINDOWS, _E.FQE, _E.REGRESSION, _E.BELIEFS, *LADDERS[2]}
"""These miss an effect that builds up unseen."""


class Doubt(Enum):
    """Evidence, other than a gap to a check, that an estimate is biased."""

    NOT_A_STATE = "the observation is not a state"
    EMPTY_CELLS = "many of its cells are empty"
    OUTGROWN = "the log may need more states than its model has"
    RESIDUALS = "earlier actions predict its residuals"
    LOGGER_REMEMBERS = "the logging policy may remember earlier steps"
    APPROXIMATE = "its features only approximate the state"
    SMALL_LOG = "the log is small"
    BUILDS_UP = "the rewards drift or come late, so effects may be building up"
    ROUGHER = "the sequential regression follows the state more closely"
    FAILED_CHECK = "it failed a check of its own"


class Fault(Enum):
    """The reason why an estimate checks no other. Only an exploded one may still be weighed."""

    OVERFLOWED = "it overflowed"
    EXPLODED = "its weights exploded"
    CROWDED = "it has too many features for the episodes"
    WEIGHTS_OFF = "its weights do not average 1"
    OUTLIVED = "the target's episodes would outlast the logged ones"
    SEES_MORE = "the target sees more than the observation"


FAULTS = {
    Kind.UNSTABLE: Fault.EXPLODED,
    Kind.GROWING: Fault.EXPLODED,
    Kind.CROWDED_STEPS: Fault.CROWDED,
    Kind.MANY_STEPS: Fault.CROWDED,
    Kind.CROWDED_POOL: Fault.CROWDED,
    Kind.WEIGHTS_OFF_ONE: Fault.WEIGHTS_OFF,
}
DOUBTS = {
    Kind.HIDDEN_STATE: Doubt.NOT_A_STATE,
    Kind.ACTIONS_PREDICT: Doubt.NOT_A_STATE,
    Kind.SPARSE_CELLS: Doubt.EMPTY_CELLS,
    Kind.DRIFT: Doubt.FAILED_CHECK,
    Kind.FINAL_OUTCOME: Doubt.FAILED_CHECK,
    Kind.DIRECTIONS_DROPPED: Doubt.FAILED_CHECK,
}


@dataclass(frozen=True)
class Candidate:
    """One estimator's answer for one target."""

    estimator: Estimator
    name: str
    gain: Fit
    logging: Fit
    """This is the value that the estimator gives the logging policy."""
    doubt: Doubt | None = None
    fault: Fault | None = None
