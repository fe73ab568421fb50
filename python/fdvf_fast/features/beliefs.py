"""Features from a model: what the history and the future each say about its hidden state."""

from dataclasses import dataclass

from fdvf_fast.engine import tally
from fdvf_fast.engine.design import Design, FeatureFamily
from fdvf_fast.engine.study import Study
from fdvf_fast.engine.tasks import Task
from fdvf_fast.errors import InputError
from fdvf_fast.hidden_states.filtering import Filter
from fdvf_fast.hidden_states.given import given_chain
from fdvf_fast.hidden_states.predictive import fitted_state
from fdvf_fast.hidden_states.sizing import sized_model
from fdvf_fast.model.pomdp import POMDP


@dataclass(frozen=True)
class Beliefs(FeatureFamily):
    """ψ is the belief b(τ), and φ the posterior p(f), with the observation and reward now.

    The model only makes features, so it may be wrong if they keep their rank. Without one, a
    model is fitted to the log or, if it has many columns, a predictive state.
    """

    model: POMDP | None = None

    def __post_init__(self) -> None:
        if self.model is not None and not isinstance(self.model, POMDP):
            raise InputError(f"Beliefs takes a POMDP or None, not {type(self.model).__name__}.")

    def design(self, study: Study, pooled: bool) -> Task[Design]:
        if self.model is None and study.is_wide:
            return (yield from fitted_state(study)).maker.design(study, pooled)
        study.require_labels("Beliefs on a given model")
        if self.model is None:
            # A fitted model has already taken the reward as evidence.
            return (yield from sized_model(study)).filter.design(study)
        given, rewards = Filter(*given_chain(self.model, study)), (yield from tally.rewards(study))
        return given.design(study, (rewards.pooled() if pooled else rewards).centre)
