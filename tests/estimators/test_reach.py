"""`dr` skips the pass that follows the target when its table has no empty cell."""

import pytest

from fdvf_fast.logs.load import load
from fdvf_fast.methods.tabular import TabularFit, reach_of
from fdvf_fast.model.examples import random_model, random_policy, uniform_policy
from fdvf_fast.study import Study


@pytest.mark.parametrize("seed", range(4))
@pytest.mark.parametrize(("episodes", "full"), [(12, False), (3000, True)])
def test_a_table_is_full_when_the_pass_finds_no_unseen_decision(seed, episodes, full):
    model = random_model(3, 4, 3, seed=seed)
    logs = model.simulate(uniform_policy(model), episodes, 5, seed=seed)
    with load(logs, {"target": random_policy(model, seed)}) as dataset:
        study, (target,) = Study(dataset, 0, 1.0, 0), dataset.targets
        assert all(table.is_full for table in TabularFit.of(study, target).tables) == full
        assert (reach_of(study, target).unseen_decisions <= 1e-9) == full
