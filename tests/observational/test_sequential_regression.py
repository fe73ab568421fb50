"""The sequential regression against a plain one, whose influence is found by nudging weights."""

import numpy as np
import pytest
from studies import TREAT, logs_of, visits

from fdvf_fast.behavior.staying import Staying
from fdvf_fast.engine.step_counts import StepCounts
from fdvf_fast.engine.study import Study
from fdvf_fast.engine.tasks import run
from fdvf_fast.loading import load
from fdvf_fast.methods import adjusted

DISCOUNT = 0.9


def plain_value(table, steps, variant, weight):
    unused = [at - 2 for at, decay in enumerate((0.5, 1.0)) if decay != variant.decay]

    def slopes(inputs, outcome):
        root = np.sqrt(weight[: len(outcome)])
        return np.linalg.lstsq(inputs * root[:, None], outcome * root, rcond=1e-5)[0]

    passed = np.zeros(0)
    for rows, (ratio, *inputs) in reversed(steps):
        known, logged, expected = (np.delete(np.hstack(part), unused, axis=1) for part in inputs)
        outcome = table.rows.reward[rows] + DISCOUNT * np.pad(passed, (0, len(ratio) - len(passed)))
        fit = slopes(logged, outcome)
        pseudo = expected @ fit + variant.corrected * ratio * (outcome - logged @ fit)
        passed = pseudo if variant.multiplies else known @ slopes(known, pseudo)
    return np.average(passed, weights=weight)


def test_values_and_influences_are_those_of_plain_regressions(monkeypatch):
    monkeypatch.setattr(adjusted, "PRIOR_ROWS", 0)
    monkeypatch.setattr(adjusted, "SHARED_ROWS", 0)
    rows = visits(500, 4, lasting=1.0, leaving=0.2)
    with load(logs_of(rows, truncated=None, propensity="p"), {"new": TREAT}) as (dataset,):
        study = Study(dataset, StepCounts.of_dataset(dataset)[0], 0, DISCOUNT, 0)
        history, sample = run(adjusted.history_of(study))
        table = adjusted._Table.of(history, Staying(history, sample.inflation), sample.view)
    (target,), decays = dataset.targets, np.array([0.5, 1.0])
    scores = adjusted._Regressions(target, decays, adjusted.VARIANTS).scores(table, np.ones((4, 1)))
    steps, nudge = table.under(target, decays), 1e-4 * np.random.default_rng(0).normal(size=500)
    for variant, score in zip(adjusted.VARIANTS, scores, strict=True):
        value = plain_value(table, steps, variant, np.ones(500))
        assert score.mean() == pytest.approx(value, rel=1e-3)
        moved = plain_value(table, steps, variant, 1 + nudge) - value
        assert np.mean(nudge * (score - value)) == pytest.approx(moved, rel=0.02)
