"""The paper's coefficients and estimators on a model: python examples/paper.py [MODEL.pomdp]"""

import sys

import fdvf_fast as ff
from fdvf_fast.model.examples import random_policy, uniform_policy

path = sys.argv[1] if len(sys.argv) > 1 else "examples/subscription.pomdp"
model, horizon = ff.read_pomdp(path), 6
behavior, target = uniform_policy(model), random_policy(model, seed=2)
print(ff.coverage(model, behavior, target, horizon))

logs = model.simulate(behavior, episodes=10_000, horizon=horizon)
print(ff.compare(logs, {"target": target}, ["minimax", "weighted_minimax", "pdis", "fqe"]))
print(f"true value {model.value(target, horizon):.3f}")
