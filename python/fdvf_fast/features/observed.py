"""Features under which `fdvf` is fitted Q-evaluation: ψ = 1, and φ is what is known now."""

from dataclasses import dataclass, replace

from fdvf_fast.engine.design import Design, FeatureFamily, Side
from fdvf_fast.engine.study import Study
from fdvf_fast.engine.tasks import Task
from fdvf_fast.hidden_states.predictive import fitted_state


@dataclass(frozen=True)
class Observed(FeatureFamily):
    def design(self, study: Study, pooled: bool) -> Task[Design]:
        vocabulary = study.vocabulary
        constant = Side.constant(vocabulary.cells)
        if study.is_wide:
            maker = (yield from fitted_state(study)).maker
            known = maker.known.side(2, not pooled)
            return replace(maker.design(study), history=constant, future=known, reach=1)
        # Pooled, the observation carries the value. At one step, nothing follows that needs it.
        observed = Side.of("indicator", None, vocabulary.cell_observation)
        future = observed if study.steps > 1 else constant
        return Design(constant, future, study.inflation, vocabulary.cells)
