"""Off-policy evaluation under hidden state, with future-dependent value functions."""

from fdvf_fast import theory
from fdvf_fast.api import compare, evaluate
from fdvf_fast.errors import InputError
from fdvf_fast.features.beliefs import Beliefs
from fdvf_fast.features.expressions import Features
from fdvf_fast.features.lags import Lags
from fdvf_fast.features.windows import Windows
from fdvf_fast.learning.learn import learn
from fdvf_fast.logs.logs import Logs
from fdvf_fast.logs.metrics import Metric
from fdvf_fast.methods.fdvf import FDVF
from fdvf_fast.methods.minimax.candidates import Candidates
from fdvf_fast.methods.minimax.methods import Minimax, WeightedMinimax
from fdvf_fast.model.pomdp import POMDP, read_pomdp
from fdvf_fast.policies.policy import Counts, Inferred, Policy
from fdvf_fast.results.comparison import Comparison
from fdvf_fast.results.estimate import Estimate
from fdvf_fast.theory.problem import coverage

__all__ = [
    "FDVF",
    "POMDP",
    "Beliefs",
    "Candidates",
    "Comparison",
    "Counts",
    "Estimate",
    "Features",
    "Inferred",
    "InputError",
    "Lags",
    "Logs",
    "Metric",
    "Minimax",
    "Policy",
    "WeightedMinimax",
    "Windows",
    "compare",
    "coverage",
    "evaluate",
    "learn",
    "read_pomdp",
    "theory",
]
