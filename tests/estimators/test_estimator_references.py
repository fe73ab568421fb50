"""Public models and logs, and an outside implementation."""

import importlib.util
import json
import sys
from pathlib import Path

import numpy as np
import pytest
from threadpoolctl import threadpool_limits

import fdvf_fast as ff

pytestmark = pytest.mark.usefixtures("unaudited")


def module_at(path):
    specification = importlib.util.spec_from_file_location(f"reference_{path.stem}", path)
    module = sys.modules[specification.name] = importlib.util.module_from_spec(specification)
    specification.loader.exec_module(module)
    return module


def reference_case(shared, index, episodes):
    case = json.loads((shared / "cases/accuracy.json").read_text())[index]
    behavior, target = np.array(case["behavior"]), np.array(case["target"])
    logs = ff.read_pomdp(shared / case["model"]).simulate(behavior, episodes, case["horizon"])
    return case, logs, behavior, target


@pytest.mark.parametrize("index", range(20))
def test_agreement_with_the_prototype(shared, index):
    case, logs, behavior, target = reference_case(shared, index, 5000)
    prototype = module_at(shared / "cases/prototype.py")
    ordered = logs.sort("step", "episode")
    o, a, r = (
        ordered[name].to_numpy().reshape(case["horizon"], -1)
        for name in ("observation", "action", "reward")
    )
    arrays = o.astype(int), a.astype(int), r, behavior, target
    baselines = prototype.baselines(*arrays)
    *others, estimate = ff.compare(logs, {"t": target}, ["is", "wis", "pdis", "wpdis", "fdvf"])
    for other in others:
        assert other.value == pytest.approx(baselines[other.method], rel=1e-9)
    with threadpool_limits(1):
        value, stderr = prototype.fdvf(*arrays)
    # The two differ in their control variates, which here leave the episode's own row out.
    nearer = abs(estimate.value - case["value"]) <= abs(value - case["value"])
    assert abs(estimate.value - value) < 0.5 * stderr or nearer
    assert 0.95 * stderr < estimate.stderr < 1.5 * stderr


@pytest.fixture(scope="module")
def sepsis(shared):
    icu_sepsis = module_at(Path(__file__).parents[2] / "examples/icu_sepsis.py")
    setting = icu_sepsis.load(shared / "data/icu-sepsis")
    return setting, setting.model.simulate(setting.expert, 300_000, icu_sepsis.HORIZON, seed=0)


def test_icu_sepsis_on_policy(sepsis):
    setting, logs = sepsis
    for estimate in ff.compare(logs, {"expert": setting.expert}, ["wis", "pdis", "wdr", "fqe"]):
        assert abs(estimate.value - 0.781845) < 3 * estimate.stderr < 0.005
        assert all(notice.code != "hidden_state" for notice in estimate.warnings)


def test_icu_sepsis_half_expert_half_optimal(sepsis):
    setting, logs = sepsis
    estimate = ff.evaluate(logs, setting.half_and_half, "fqe")
    exact = setting.model.value(setting.half_and_half, 500)
    assert abs(estimate.value - exact) < 3 * estimate.stderr < 0.02


def test_open_bandit_logs(shared):
    logs = ff.Logs(
        shared / "data/open-bandit/bts-men.csv",
        episode=None,
        observation="position",
        action="item_id",
        reward="click",
        propensity="propensity_score",
    )
    target = ff.Policy(probabilities=dict.fromkeys(range(34), 1 / 34))
    values = [estimate.value for estimate in ff.compare(logs, {"uniform": target}, ["is", "wis"])]
    assert values == pytest.approx([0.0030086, 0.0031894], abs=5e-8)


@pytest.mark.parametrize("index", [12, 13])
def test_the_unstable_recursion_of_4x4_is_flagged(shared, index):
    case, logs, _, target = reference_case(shared, index, 50_000)
    assert "4x4" in case["model"]
    assert not ff.evaluate(logs, target, "fdvf").reliable
